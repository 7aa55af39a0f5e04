"""What noise does to training and to its reading: python analysis/noise_depth_shots.py [STORE]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import cirq_subpure as sp


def main(path="results/noise_depth_shots.db"):
    by_shots = sp.Store(path).runs().query("status == 'done'").groupby("repetitions")
    figure, axes = plt.subplots(
        2, len(by_shots), figsize=(9, 7), sharey=True, squeeze=False, layout="constrained"
    )
    for column, (repetitions, runs) in zip(axes.T, by_shots, strict=True):
        for ax, metric in zip(column, ("purity", "exact_purity"), strict=True):
            sp.plotting.metric_against_setting(runs, metric, "strength", ax, hue="depth")
        column[0].set(title=f"{repetitions:,} shots", xlabel="", ylabel="measured, with noise")
        column[1].set(xlabel="strength of the damping", ylabel="the same encoder, without noise")
    figure.supylabel("held-out purity")
    figure.savefig(Path(path).with_suffix(".png"))
    return axes[0, 0]


if __name__ == "__main__":
    main(*sys.argv[1:])
