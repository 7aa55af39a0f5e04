"""Each optimiser from shots alone, at several budgets: python experiments/optimizers.py"""

import argparse
import warnings
from pathlib import Path

from sklearn.exceptions import ConvergenceWarning

import cirq_subpure as sp

PROBLEMS = {"bas:8": 3, "scrambled:4:2": 2, "scrambled:6:3": 3}
GRID = {
    "optimizer": ["auto", "adaptive", "adam", "gd", "spsa", "rotosolve"],
    "budget": [500_000, 1_000_000, 5_000_000],
    # Not the seeds that each optimiser's own settings were tuned on.
    "seed": list(range(100, 110)),
}


def train(data: str, depth: int, optimizer: str, budget: int, seed: int) -> dict[str, float]:
    """Trains within the budget, and scores exactly on held-out samples."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # Small budgets are the point.
    dataset = sp.datasets.resolve(data, seed=seed)
    known, held_out, _ = sp.datasets.split(dataset, seed=seed)
    backend = sp.Sampled(sp.SweepSimulator(seed), max_repetitions=budget)
    encoder = sp.SubsystemEncoder(
        depth=depth, optimizer=optimizer, backend=backend, random_state=seed
    )
    purity = encoder.fit(dataset.X[known]).set_params(backend=None).score(dataset.X[held_out])
    return {"purity": purity, "total_repetitions": backend.spent}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path("results/optimizers.db"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    for data, depth in PROBLEMS.items():
        sp.sweep(GRID, function=train, data=data, depth=depth, **vars(arguments))


if __name__ == "__main__":
    main()
