"""How fast each gradient vanishes: python analysis/barren_plateaus.py [STORE]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats

import cirq_subpure as sp

COSTS = {
    "uncompressed": "classifier, no compression",
    "compressed": "classifier on the compact state",
    "no_encoder": "the same with no encoder",
    "shallow_stage_1": "Stage 1, 2 layers",
    "deep_stage_1": "Stage 1, 2 layers a qubit",
}


def main(path="results/barren_plateaus.db"):
    runs = sp.Store(path).runs().query("status == 'done'")
    sizes = runs.groupby("n_qubits")
    figure, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for (name, label), marker in zip(COSTS.items(), "osx^v", strict=True):
        fit = scipy.stats.linregress(runs["n_qubits"].astype(float), np.log(runs[name]))
        factor = np.exp(-fit.slope)
        print(f"{label}: falls by {factor:.2f} ± {factor * fit.stderr:.2f} a qubit")
        means = sizes[name].mean()
        ax.errorbar(means.index, means, sizes[name].sem(), marker=marker, label=label)
    print(f"The encoders' least held-out purity is {runs['purity'].min():.6f}.")
    ax.set(xlabel="qubits before compression", ylabel="variance of a partial derivative")
    ax.set_yscale("log")
    ax.legend(title="± one standard error over seeds", fontsize="small")
    figure.savefig(Path(path).with_suffix(".png"), dpi=90)
    return ax


if __name__ == "__main__":
    main(*sys.argv[1:])
