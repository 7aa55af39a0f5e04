"""The README's picture, of both methods on willow_pink: python analysis/processor_controls.py"""

import sys
from pathlib import Path

from matplotlib import pyplot as plt

import cirq_subpure as sp

PANELS = {
    "Scrambled products": "data == 'scrambled:6:2'",
    "Digits": "data == 'digits' and method == 'autoencoder'",
}


def main(path="results/controls.db"):
    runs = sp.Store(path).runs()
    figure, axes = plt.subplots(1, len(PANELS), figsize=(11, 4.2), layout="constrained")
    for ax, (title, rows) in zip(axes, PANELS.items(), strict=True):
        sp.plotting.fidelity_against_cost(runs.query(rows), ax)
        ax.set(ylim=(0, 1), ylabel=f"{title}: {ax.get_ylabel()}")
    figure.savefig(Path(path).with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
