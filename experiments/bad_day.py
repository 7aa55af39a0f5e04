"""The tests' bad chip, fault by fault. From the root: python -m experiments.bad_day"""

import argparse
import tempfile
import warnings
from pathlib import Path

import cirq
import pandas as pd

import cirq_subpure as sp
from tests.google import bad_chip

DIGITS = {"data": "digits", "train_on": "exact", "baselines": False, "decode": False}
FAULTS = {
    "none": list,
    "slow dephasing": lambda: [bad_chip.SlowDephasing()],
    "drift": lambda: [bad_chip.Drift(gate=0.1, readout=0.2)],
    "crosstalk": lambda: [bad_chip.Crosstalk()],
    "correlated readout": lambda: [bad_chip.CorrelatedReadout()],
}


def digits(method: str, *faults: cirq.NoiseModel, **options: bool) -> tuple[dict, cirq.Circuit]:
    """A paid run's row, and the circuit that its predictions came from."""
    backend = bad_chip.backend_with(*faults, loader_infidelity=0.01, **options)
    with tempfile.TemporaryDirectory() as folder:
        store = sp.Store(Path(folder, "runs.db"))
        row = sp.run({**DIGITS, "method": method, "depth": 3, "backend": backend}, store)
        return row, store.job(row["run_id"], store.jobs()["job_id"].iloc[-1]).to_circuit()


def dead_parts(method: str) -> pd.DataFrame:
    """The accuracy with each qubit of that circuit stuck, and with each of its couplers dead."""
    healthy, circuit = digits(method)
    pairs = {tuple(sorted(op.qubits)) for op in circuit.all_operations() if op.gate == cirq.CZ}
    parts = [*((qubit,) for qubit in sorted(circuit.all_qubits())), *sorted(pairs)]
    rows = {"healthy": (healthy["test_accuracy"], None)}
    for part in parts:
        fault = bad_chip.Stuck(*part) if len(part) == 1 else bad_chip.DeadCoupler(*part)
        row, name = digits(method, fault)[0], "-".join(f"{q.row}_{q.col}" for q in part)
        rows[name] = row["test_accuracy"], f" {name} has" in row["notes"]
    unchecked, _ = digits(method, bad_chip.Stuck(*parts[2]), check=False)
    rows["a stuck qubit, unchecked"] = unchecked["test_accuracy"], None
    return pd.DataFrame(rows, ["accuracy", "named"]).T


def coverage(fault: str, n_draws: int) -> dict[str, float]:
    """Purities of 4 + 4 qubits beside the truth, before and after a fitted encoder."""
    frames = []
    for seed in range(n_draws):
        X, _ = sp.datasets.scrambled_products(4, 2, 48, random_state=seed)
        encoder = sp.SubsystemEncoder(depth=2, random_state=seed).fit(X[6:])
        backend = bad_chip.backend_with(*FAULTS[fault](), seed=seed, repetitions=4000)
        figures = ["input_purity", "purity"]
        measured, truth = (
            encoder.evaluate(X[:6], backend=b, figures=figures) for b in (backend, None)
        )
        for name, error in zip(figures, ("input_purity_stderr", "stderr"), strict=True):
            frames.append(
                pd.DataFrame({"off": measured[name] - truth[name], "stderr": measured[error]})
            )
    every = pd.concat(frames)
    given = every.dropna()
    return {
        "withheld": 1 - len(given) / len(every),
        "mean error": given["off"].abs().mean(),
        "mean stderr": given["stderr"].mean(),
        "covered": (given["off"].abs() <= 1.96 * given["stderr"]).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--methods", nargs="*", default=["fold", "autoencoder"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(
        pd.DataFrame({fault: coverage(fault, arguments.draws) for fault in FAULTS}).T.round(4),
        flush=True,
    )
    for method in arguments.methods:
        print(method, dead_parts(method), sep="\n", flush=True)


if __name__ == "__main__":
    main()
