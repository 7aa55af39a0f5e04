"""The table of docs/results.md: python analysis/baselines.py"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from tables import markdown, mean_and_error

import cirq_subpure as sp

FIGURES = {
    "input_purity": "Input purity",
    "purity": "Purity",
    "acceptance": "Acceptance",
    "fidelity": "**Round trip**",
    "no_encoder_fidelity": "No encoder",
    "autoencoder_fidelity": "Autoencoder",
    "autoencoder_ceiling": "Ceiling",
    "test_accuracy": "**Accuracy**",
    "baseline_accuracy": "Classical",
}


def title(run: pd.Series) -> str:
    """What sets a run apart from the others."""
    words = [
        Path(run["data"]).name.partition(".")[0],
        f"classes {run['classes']}" * pd.notna(run["classes"]),
    ]
    words += ["dense" if run["ansatz"] == "dense" else f"{run['ansatz']} {run['depth']}"]
    words += [
        "not fine-tuned" * (run["fine_tune"] is False),
        f"{run['n_qubits']:.0f} → {run['n_qubits_out']:.0f}",
    ]
    return ", ".join(filter(None, words))


def draw_digits(store: sp.Store, runs: pd.DataFrame, path: Path) -> None:
    """The README's picture."""
    run_id = runs.query("data == 'digits' and ansatz == 'dense' and seed == 0")["run_id"].iloc[-1]
    figure = Figure(figsize=(8, 2.2), layout="constrained")
    sp.plotting.reconstructions(**store.attachment(run_id, "pictures"), ax=figure.subplots())
    figure.savefig(path, dpi=90, bbox_inches="tight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/baselines.db")
    parser.add_argument("--picture", type=Path, default=Path("results/digits.png"))
    arguments = parser.parse_args()
    everything = arguments.store.runs().query("status == 'done'")
    runs = everything.dropna(subset="data")
    draw_digits(arguments.store, runs, arguments.picture)
    groups = runs.groupby(
        runs.apply(title, axis=1).rename("Data, ansatz and depth, qubits"), sort=False
    )
    print(markdown(groups[list(FIGURES)].agg(mean_and_error).rename(columns=FIGURES)))
    print("\nAfter two rounds of the repeated protocol:")
    print(everything[["nested_fidelity", "digits_fidelity"]].apply(mean_and_error).to_string())
