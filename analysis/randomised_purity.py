"""Two measurements of one purity: python analysis/randomised_purity.py [STORE]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import cirq_subpure as sp

METHODS = {"randomised": "one copy in random bases", "swap_test": "swap test on two copies"}


def main(path="results/randomised_purity.db"):
    runs = sp.Store(path).runs().query("status == 'done'")
    figure, ax = plt.subplots(layout="constrained")
    for (name, label), marker in zip(METHODS.items(), "ox", strict=True):
        ax.errorbar(runs["t"], runs[name], runs[f"{name}_stderr"], fmt=marker, label=label)
    ax.set(xlabel="exponent t of the CZs across the cut", ylabel="purity of A")
    ax.legend(title="± one standard error")
    figure.savefig(Path(path).with_suffix(".png"))
    return ax


if __name__ == "__main__":
    main(*sys.argv[1:])
