"""The tables of docs/results/baselines.md: python analysis/baselines.py"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from tables import ACCURACIES, markdown, mean_and_error

import cirq_subpure as sp

STAGES = {"input_purity": "Input purity", "purity": "Purity", "acceptance": "Acceptance"}
# Each with the column of its two-qubit gates, if it has a circuit.
FIDELITIES = {
    "**Round trip**": ("fidelity", "two_qubit_gates"),
    "Constant state": ("constant_fidelity", None),
    "No encoder": ("no_encoder_fidelity", "no_encoder_gates"),
    "Autoencoder": ("autoencoder_fidelity", "autoencoder_gates"),
    "Ceiling": ("autoencoder_ceiling", "ceiling_gates"),
}


def title(run: pd.Series) -> str:
    """What sets a run apart from the others."""
    words = [Path(run["data"]).name.partition(".")[0]]
    if pd.notna(run["classes"]):
        words.append(f"classes {run['classes']}")
    if pd.notna(run["depth"]):
        words.append(f"depth {run['depth']:.0f}")
    if run["ansatz"] == "dense":
        words.append("dense, not fine-tuned" if run["fine_tune"] is False else "dense")
    return ", ".join([*words, f"{run['n_qubits']:.0f} → {run['n_qubits_out']:.0f}"])


def fidelities(runs: pd.DataFrame) -> pd.Series:
    """Each fidelity over the seeds, with the most two-qubit gates that any of them took."""
    cells = {}
    for name, (fidelity, gates) in FIDELITIES.items():
        cost = "" if gates is None else f" [{runs[gates].max():,.0f}]"
        cells[name] = mean_and_error(runs[fidelity]) + cost
    return pd.Series(cells)


def draw_digits(store: sp.Store, runs: pd.DataFrame, path: Path) -> None:
    """The picture of decoded digits."""
    run_id = runs.query("data == 'digits' and ansatz == 'dense' and seed == 0")["run_id"].iloc[-1]
    figure = Figure(figsize=(8, 2.2), layout="constrained")
    sp.plotting.reconstructions(**store.attachment(run_id, "pictures"), ax=figure.subplots())
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/baselines.db")
    parser.add_argument("--picture", type=Path, default=Path("results/digits.png"))
    arguments = parser.parse_args()
    everything = arguments.store.runs().query("status == 'done'")
    runs = everything.dropna(subset="data")
    draw_digits(arguments.store, runs, arguments.picture)
    groups = runs.groupby(runs.apply(title, axis=1).rename("Data, and qubits"), sort=False)
    stages = groups[list(STAGES)].agg(lambda each: mean_and_error(each, runs))
    print(markdown(stages.rename(columns=STAGES).join(groups.apply(fidelities))), end="\n\n")
    print(markdown(groups[list(ACCURACIES)].agg(mean_and_error).rename(columns=ACCURACIES)))
    print("\nFitted depths:", groups["fitted_depth"].agg(list).to_string(), sep="\n")
    print("\nAfter two rounds of the repeated protocol:")
    print(everything[["nested_fidelity", "digits_fidelity"]].apply(mean_and_error).to_string())


if __name__ == "__main__":
    main()
