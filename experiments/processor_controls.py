"""Whole runs on willow_pink beside their controls: python experiments/processor_controls.py"""

import argparse

import pandas as pd

import cirq_subpure as sp

DIGITS = {"data": "digits", "loader_infidelity": 0.01}
CASES = {
    "scrambled:6:2": {"data": "scrambled:6:2"},
    "digits, autoencoder": {**DIGITS, "method": "autoencoder"},
    "digits, fold": DIGITS,
}
# No default was tuned on these.
FIRST_SEED = 500
FIGURES = "(fidelity|accuracy|per_decode|processor_seconds|n_decoded)$"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", default="results/controls.db")
    options = parser.parse_args()
    grid = {"seed": range(FIRST_SEED, FIRST_SEED + options.seeds)}
    shared = {"backend": "qvm:willow_pink", "train_on": "exact", "store": options.store}
    for case in options.cases:
        runs = sp.sweep(grid, **CASES[case], **shared)
        figures = runs.filter(regex=FIGURES).dropna(axis=1).astype(float)
        table = pd.DataFrame({"mean": figures.mean(), "stderr": figures.sem()})
        print(case, table.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
