"""The overlap of each pair of classes: python analysis/overlap.py [STORE]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import cirq_subpure as sp


def main(path="results/overlap.db"):
    runs = sp.Store(path).runs().query("status == 'done'")
    table = runs.pivot_table("overlap", "first", "second")
    figure, ax = plt.subplots(layout="constrained")
    figure.colorbar(ax.imshow(table.combine_first(table.T)), label="Tr ρσ")
    ax.set_xticks(range(len(table)), table.columns)
    ax.set_yticks(range(len(table)), table.index)
    ax.set(xlabel="digit", ylabel="digit")
    ax.set_title(f"Standard errors are up to {runs['overlap_stderr'].max():.1g}.", fontsize="small")
    figure.savefig(Path(path).with_suffix(".png"))
    return ax


if __name__ == "__main__":
    main(*sys.argv[1:])
