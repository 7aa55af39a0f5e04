"""The command line, as whole processes."""

import tempfile
from pathlib import Path

import cirq
from cases import case
from inputs import filled_store, new_stores, quench, write_table
from processes import subpure, timed_process

import cirq_subpure as sp

TOPIC = "The command line"
TITLE = "`subpure {}`"


@case(TITLE, ("--help",), ("plan --backend qvm:willow_pink",))
def command(line):
    return timed_process(lambda: subpure(line))


@case(TITLE, ("run",), ("run bas:16 --depth 5 --n-samples 131068",))
@case(TITLE, ("run digits",), target="5 s")
@case(TITLE, ("run digits --method autoencoder",))
@case(TITLE, ("run scrambled:14:1 --n-samples 1500 --depth 1",), target="20 s")
@case(TITLE, ("run --backend shots",))
@case(TITLE, ("run bas:8 --backend qvm:willow_pink",), target="10 s")
@case(
    TITLE,
    ("run digits --backend qvm:willow_pink --train-on exact",),
    ("run scrambled:6:2 --backend qvm:willow_pink --train-on exact",),
    ("run spins:100",),
    ("run xxz:102 --ansatz cone",),
    slow=True,
)
def run(line):
    stores = new_stores()
    return timed_process(lambda: subpure(f"{line} --store {next(stores)}"))


@case("`subpure run`, compiling its kernels")
def first_run():
    stores = new_stores()
    return timed_process(
        lambda: subpure(f"run --store {next(stores)}", NUMBA_CACHE_DIR=tempfile.mkdtemp(dir="."))
    )


@case("`subpure run` on Cirq JSON: {} qubits, {} states", (8, 50))
def run_on_cirq_json(n_qubits, n_times):
    states = quench(cirq.LineQubit.range(n_qubits), n_times)
    sweep = states.parameters.to_dict("records")
    cirq.to_json({"circuit": states.circuit, "sweep": sweep}, "states.json")
    return run("run states.json --depth 2")


@case(TITLE + " of {:,}×{:,}", ("plan table.csv", 10, 200_000), target="5 s")
@case(TITLE + " of {:,}×{:,}", ("run table.csv --depth 1", 10, 200_000), slow=True)
def on_a_table(line, n_rows, n_columns):
    write_table("table.csv", n_rows, n_columns)
    return run(line) if line.startswith("run") else command(line)


@case(TITLE, ("apply RUN digits",), ("report",), ("export tables",))
def on_a_store(line, data="digits"):
    run_id = sp.run({"data": data, "depth": 3}, "runs.db")["run_id"]
    return command(line.replace("RUN", run_id))


@case("`subpure merge` of {:,} runs", (1000,))
def merge(n_runs):
    filled_store("theirs.db", n_runs)
    return run("merge theirs.db")


@case("`subpure sweep`, resuming {:,} finished runs", (1000,))
def finished_sweep(n_runs):
    filled_store("runs.db", n_runs)
    Path("grid.toml").write_text(f'data = "bas:4"\n[grid]\nseed = {list(range(n_runs))}')
    return command("sweep grid.toml")
