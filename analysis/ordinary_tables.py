"""The default runs in docs/results/baselines.md: python analysis/ordinary_tables.py"""

import argparse
from pathlib import Path

from tables import ACCURACIES, markdown, mean_and_error

import cirq_subpure as sp

FIGURES = {
    "fidelity": "Fold",
    "constant_fidelity": "Constant state",
    "autoencoder_fidelity": "Autoencoder",
    **ACCURACIES,
    "svm_accuracy": "Standardised SVM",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/tables.db")
    runs = parser.parse_args().store.runs().query("status == 'done'")
    names = runs["data"].map(lambda path: Path(path).stem).rename("Table")
    by_seed = runs.groupby([names, "seed"], sort=False)[[*FIGURES, "two_qubit_gates"]].first()
    groups = by_seed.groupby("Table", sort=False)
    table = groups[list(FIGURES)].agg(mean_and_error).rename(columns=FIGURES)
    table.insert(1, "Most two-qubit gates", groups["two_qubit_gates"].max().map("{:.0f}".format))
    print(markdown(table))


if __name__ == "__main__":
    main()
