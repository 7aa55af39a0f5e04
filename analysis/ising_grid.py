"""One encoder's purities on each backend: python analysis/ising_grid.py [STORE]"""

import itertools
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import cirq_subpure as sp


def main(path="results/ising_grid.db"):
    store = sp.Store(path)
    samples = store.samples().merge(store.runs()[["run_id", "backend"]])
    exact = samples[samples["backend"] == "exact"]
    figure, ax = plt.subplots(layout="constrained")
    ax.plot(exact["t"], exact["input_purity"], "k:", label="before the encoder, exact")
    ax.plot(exact["t"], exact["purity"], "k-", label="exact")
    measured = samples.drop(exact.index).groupby("backend")
    for (backend, rows), marker in zip(measured, itertools.cycle("ox")):
        bars = ax.errorbar(rows["t"], rows["purity"], rows["stderr"], fmt=marker, label=backend)
        if "raw_purity" in rows and rows["raw_purity"].notna().any():
            label, color = f"{backend}, without mitigation", bars.lines[0].get_color()
            ax.plot(rows["t"], rows["raw_purity"], "o", color=color, fillstyle="none", label=label)
    ax.set(xlabel="length of a Trotter step, t", ylabel="purity of half the grid")
    ax.set_title("On the training states. Bars are one standard error.", fontsize="small")
    ax.legend()
    figure.savefig(Path(path).with_suffix(".png"))
    return ax


if __name__ == "__main__":
    main(*sys.argv[1:])
