"""The paper's experiment, by its own method and with our defaults: python experiments/paper.py"""

import argparse
from pathlib import Path

import cirq_subpure as sp

SEEDS = list(range(10))
# Each data set, with its depth.
IMAGES = {"bas:8": 3, "bas:16": 5}
ENTANGLED = {"scrambled:6:3": 3, "scrambled:8:5": 5}
AS_PUBLISHED = {
    "optimizer": "gd",
    "batch_size": 1000,  # All the samples.
    "classifier_optimizer": "gd",
    "readout": "joint",
    "observable": "z",
}


def check_every_image(store: sp.Store, run_id: str) -> None:
    """Records the worst figures over a run's whole data set, training and test images alike."""
    with sp.experiment("every image", store=store, checked_run=run_id) as run:
        samples = sp.apply(store, run_id, store.settings(run_id)["data"])
        run.record(**{f"worst_{name}": samples[name].min() for name in ("fidelity", "acceptance")})


def record(store: Path, jobs: int) -> None:
    """Records the runs that analysis/paper.py reads."""
    shared = {"store": store, "jobs": jobs, "fold": "per-sample"}
    for data, depth in IMAGES.items():
        fixed = {"data": data, "depth": depth, **shared}
        sp.sweep({"seed": SEEDS}, **AS_PUBLISHED, **fixed)
        grid = {"seed": SEEDS, "readout": ["indexed", "joint"], "observable": ["fitted", "z"]}
        runs = sp.sweep(grid, **fixed)
        for run_id in runs.query("readout == 'indexed' and observable == 'fitted'")["run_id"]:
            check_every_image(sp.Store(store), run_id)
    for data, depth in ENTANGLED.items():
        sp.sweep({"seed": SEEDS}, data=data, depth=depth, **shared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path("results/paper.db"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    record(arguments.store, arguments.jobs)


if __name__ == "__main__":
    main()
