"""The cases of the benchmark. Each returns a call to time, or the figures that it timed itself."""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import cirq_subpure as sp

# Not a seed that any default was chosen on.
SEED = 2718
CASES = {}


def case(title, *variants):
    """Registers a function once for each tuple of arguments, which also fill in the title."""

    def register(function):
        for arguments in variants or [()]:
            CASES[title.format(*arguments)] = functools.partial(function, *arguments)
        return function

    return register


def random_states(n_samples, n_qubits, kind="real"):
    rng = np.random.default_rng(SEED)
    states = rng.normal(size=(n_samples, 2**n_qubits))
    return states if kind == "real" else states + 1j * rng.normal(size=states.shape)


def fitted(data, **settings):
    dataset = sp.datasets.resolve(data, seed=SEED)
    return sp.SubsystemEncoder(random_state=SEED, **settings).fit(dataset.X), dataset.X, dataset.y


def beside(ratios):
    return ", ".join(f"{ratio:,.{int(ratio < 20)}f}× {name}" for name, ratio in ratios.items())


@case(
    "Gradient G: {} qubits, depth {}, {} states",
    (6, 3, 400),
    (8, 5, 1000),
    (12, 6, 256),
    (16, 6, 32),
    (20, 4, 2),
)
def gradient_beside_peers(*size):
    import gradient_peers

    table = gradient_peers.compare(*size, seconds=3).set_index("tool")
    share = f"; {table['peak_share']['ours']:.0%} of peak arithmetic"
    ratios = beside(table["ratio"].drop("ours"))
    return {"seconds": table["ms"]["ours"] / 1000, "peak": "", "beside": ratios + share}


def users_ansatz(n_qubits, depth):
    import cirq
    import sympy

    line, circuit = cirq.LineQubit.range(n_qubits), cirq.Circuit()
    for layer in range(depth):
        own, shared = sympy.symbols(f"a{layer}_:{n_qubits}"), sympy.Symbol(f"b{layer}")
        circuit.append(
            cirq.rx(2 * angle + 1).on(qubit) for angle, qubit in zip(own, line, strict=True)
        )
        circuit.append(cirq.ZZ(a, b) ** shared for a, b in itertools.pairwise(line))
    return sp.Ansatz(circuit)


@case(
    "Gradient: {} qubits, {} ansatz, {} data",
    *(
        (n, *rest)
        for n in (7, 14)
        for rest in (
            ("ladder", "real"),
            ("brick", "real"),
            ("ladder", "complex"),
            ("complex ladder", "complex"),
            ("user's", "complex"),
        )
    ),
)
def gradient_by_ansatz(n_qubits, name, kind):
    def per_gate(ansatz, kind):
        objective = sp.PurityObjective(ansatz, random_states(2 ** (18 - n_qubits), n_qubits, kind))
        call = functools.partial(objective.value_and_gradient, np.arange(len(ansatz.symbols)))
        seconds = np.median(timeit.repeat(call, number=1, repeat=40))
        return seconds, seconds / len(list(ansatz.circuit.all_operations()))

    builders = {"ladder": sp.ladder_ansatz, "brick": sp.brick_ansatz, "user's": users_ansatz}
    builders["complex ladder"] = functools.partial(sp.ladder_ansatz, complex_gates=True)
    # Each twice and in turn, since the first timing in a process runs slow.
    pairs = [(builders[name](n_qubits, 4), kind), (sp.ladder_ansatz(n_qubits, 4), "real")]
    (seconds, own), (_, ladder) = [per_gate(*pair) for pair in pairs * 2][2:]
    return {"seconds": seconds, "beside": f"costs {own / ladder:.1f}× the real ladder a gate"}


@case("Gradient: {} qubits, n_a = {}, depth 3, {} states", (9, 2, 777), (15, 11, 21), (26, 13, 1))
def gradient_by_cut(n_qubits, n_a, n_samples):
    objective = sp.PurityObjective(
        sp.ladder_ansatz(n_qubits), random_states(n_samples, n_qubits), n_a=n_a
    )
    return lambda: objective.value_and_gradient(np.arange(3 * n_qubits))


@case("Load {0:,} × {1} from {2}", (200, 12, "CSV"), (100_000, 64, "CSV"), (100_000, 64, "Parquet"))
def load(n_rows, n_columns, kind):
    import pandas as pd

    frame = pd.DataFrame(np.random.default_rng(SEED).normal(size=(n_rows, n_columns)).round(6))
    path = f"table.{kind.lower()}"
    getattr(frame.add_prefix("x"), f"to_{kind.lower()}")(path, index=False)
    # We parse every digit, which pandas does only when asked.
    exactly = {"float_precision": "round_trip"} if kind == "CSV" else {}
    ours, plain = (
        min(timeit.repeat(functools.partial(read, path), number=1, repeat=3))
        for read in (
            sp.datasets.load,
            functools.partial(getattr(pd, f"read_{kind.lower()}"), **exactly),
        )
    )
    return {"seconds": ours, "beside": f"takes {ours / plain:.1f}× as long as pandas alone"}


@case(
    "Fit {}, {} {}",
    ("bas:8", "ladder", 3),
    ("scrambled:8:5", "ladder", 5),
    ("scrambled:11:3", "ladder", 3),
    ("digits", "ladder", 6),
    ("ising:8", "ladder", "auto"),
)
@case("Fit {}, {}", ("digits", "dense", 0))
def fit(data, ansatz, depth):
    X = sp.datasets.resolve(data, seed=SEED).X
    return lambda: sp.SubsystemEncoder(ansatz, depth=depth, random_state=SEED).fit(X)


@case("Fit, evaluate and classify {:,} images of 16×16", (1310,), (13_106,), (131_068,))
def whole_job(n_samples):
    X, y = sp.datasets.bars_and_stripes(16, n_samples, random_state=SEED)

    def job():
        model = sp.CompressedClassifier(sp.SubsystemEncoder(depth=5), random_state=SEED).fit(X, y)
        return model.encoder_.evaluate(X), model.encoder_.transform(X), model.predict(X)

    return job


@case(
    "{}: {:,} states of {} qubits",
    *(
        (method, *size)
        for method in ("transform", "inverse_transform")
        for size in ((100, 5), (20_000, 10))
    ),
)
def transform(method, n_samples, n_qubits):
    X = random_states(n_samples, n_qubits)
    encoder = sp.SubsystemEncoder(restarts=1, max_steps=2, random_state=SEED).fit(X[:100])
    return functools.partial(
        getattr(encoder, method), X if method == "transform" else encoder.transform(X)
    )


@case(
    "Classifier on {}: {} read-out, {}",
    *(
        (data, readout, backend)
        for data, backend in (("bas:8", "exact"), ("digits", "exact"), ("bas:8", "shots"))
        for readout in ("split", "indexed", "joint")
    ),
)
def classify(data, readout, backend):
    encoder, X, y = fitted(data)
    sampled = sp.Sampled(sp.SweepSimulator(SEED)) if backend == "shots" else None
    model = sp.CompressedClassifier(encoder, readout=readout, backend=sampled, random_state=SEED)
    return lambda: model.fit(X, y).predict(X)


@case("Swap tests S: {0} + {0} qubits, depth {1}, a circuit", (6, 3), (8, 5))
def sampler_beside_peers(n_qubits, depth):
    import sampler_peers

    table = sampler_peers.compare(n_qubits, depth, 2).set_index(["tool", "preparation"])
    ratios = {
        f"{tool} ({how})": table["our_speedup"][tool, how]
        for tool, how in (("Lightning", "state"), ("qsim", "gates"), ("cirq.Simulator", "gates"))
    }
    return {
        "seconds": 1 / table["circuits_per_second"].iloc[0],
        "peak": "",
        "beside": beside(ratios),
    }


@case("Swap test: {0} + {0} qubits, a point", (12,))
def large_swap_test(n_qubits):
    import sampler_scale

    return {"seconds": sampler_scale.large(n_qubits)["seconds_per_point"]}


@case(
    "Noisy swap test: {0} + {0} qubits, a point", (4, ["density", "qsim"]), (6, ["qsim"]), (8, [])
)
def noisy_swap_test(n_qubits, peers):
    import sampler_scale

    figures = sampler_scale.noisy(n_qubits, peers)
    ours, names = (
        figures["seconds_per_point"],
        {"density": "DensityMatrixSimulator", "qsim": "qsim"},
    )
    ratios = {names[peer]: figures[f"{peer}_seconds_per_point"] / ours for peer in peers}
    return {
        "seconds": ours,
        "peak": f"{figures['peak_megabytes']:,.0f} MB",
        "beside": beside(ratios),
    }


@case("Fit from shots: {}, depth {}", ("scrambled:4:2", 2), ("bas:8", 3))
def fit_from_shots(data, depth):
    return lambda: fitted(data, depth=depth, backend=sp.Sampled(sp.SweepSimulator(SEED)))


@case("Evaluate {} from shots, with the decoder", ("bas:4",), ("bas:8",))
def evaluate_from_shots(data):
    encoder, X, _ = fitted(data)
    return lambda: encoder.evaluate(
        X, backend=sp.Sampled(sp.SweepSimulator(SEED), 2000), decode=True
    )


@case(
    "Compile a swap test of {0} + {0} qubits for {1}",
    (4, "willow_pink"),
    (6, "weber"),
    (8, "willow_pink"),
)
def compile_for(n_qubits, processor):
    loader = sp.amplitude_loader(sp.amplitude_encode(random_states(1, n_qubits)))
    copy = [loader.circuit, sp.ladder_ansatz(n_qubits).circuit]
    return functools.partial(
        sp.google.virtual(processor).compile, sp.swap_test(copy, copy, n_qubits)
    )


@case("Store.{}() of {:,} runs", ("runs", 10), ("runs", 10_000))
def read_store(table, n_runs):
    import sweeps

    return getattr(sweeps.filled("runs.db", n_runs), table)


@case("Store.counts() of a run from shots")
def read_counts():
    sp.run({"backend": "shots", "seed": SEED}, "runs.db")
    return sp.Store("runs.db").counts


@case("The figures of a run")
def figures():
    run_id = sp.run({"seed": SEED}, "runs.db")["run_id"]
    return functools.partial(sp.plotting.save_run_figures, "runs.db", run_id, "figures")


@case("Report of {:,} runs", (10,), (10_000,))
def report(n_runs):
    import sweeps

    return functools.partial(sp.report.write, sweeps.filled("runs.db", n_runs), "report.html")


def subpure(*arguments, **environment):
    command = [sys.executable, "-m", "cirq_subpure", *arguments]
    return subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


@case(
    "subpure {}",
    *(
        (line,)
        for line in (
            "--help",
            "run",
            "run bas:16 --depth 5",
            "run bas:16 --depth 5 --n-samples 131068",
            "run digits --ansatz dense",
            "run --backend shots",
            "run bas:4 --backend qvm:willow_pink",
            "run bas:8 --backend qvm:willow_pink",
            "plan --backend qvm:willow_pink",
        )
    ),
)
def command(line):
    stores = (["--store", f"{i}.db"] * (line != "--help") for i in itertools.count())
    return lambda: subpure(*line.split(), *next(stores))


@case("subpure run, compiling its kernels")
def first_command():
    return lambda: subpure(
        "run", "--store", Path(cache := tempfile.mkdtemp(dir="."), "runs.db"), NUMBA_CACHE_DIR=cache
    )


@case("subpure {}", ("apply RUN digits",), ("report",), ("export tables",))
def command_on_a_store(line):
    run_id = json.loads(subpure("run", "digits", "--json").stdout)["run_id"]
    return lambda: subpure(*line.replace("RUN", run_id).split())


@case("subpure sweep of {} runs of bas:8", (10,), (100,))
def sweep_command(n_runs):
    Path("grid.toml").write_text(f"[grid]\nseed = {list(range(n_runs))}")
    stores = (f"{i}.db" for i in itertools.count())
    return lambda: subpure("sweep", "grid.toml", "--store", next(stores))
