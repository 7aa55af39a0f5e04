"""The method beside its baselines on many data sets: python experiments/baselines.py

MNIST, H₂ and wine are not shipped; each is run if its path is given.
"""

import argparse
from pathlib import Path

import cirq_subpure as sp

SEEDS = {"seed": [0, 1, 2]}
DENSE, AUTOENCODER = {"ansatz": "dense"}, {"method": "autoencoder"}
BUILT_IN = [
    {"data": "scrambled:8:5", "depth": 5},
    {"data": "ising:8"},
    {"data": "noisy-bas:4"},
    {"data": "noisy-bas:8"},
    {"data": "digits", "depth": 3},
    {"data": "digits", "depth": 6, "cost": "fidelity"},
    {"data": "digits"},
    {"data": "digits", **DENSE},
    {"data": "noisy-bas:4", "depth": 5, **AUTOENCODER},
    {"data": "noisy-bas:8", "depth": 12, **AUTOENCODER},
    {"data": "digits", "depth": 4, **AUTOENCODER},
    {"data": "spins:100"},
]


def cases(mnist: Path | None, h2: Path | None, wine: Path | None) -> list[dict[str, object]]:
    """The settings of each row of the table."""
    rows = list(BUILT_IN)
    if mnist:
        images = {"data": mnist, "label": -1, "resize": 16, **DENSE}
        rows += [images, {**images, "classes": "0,1"}]
    if h2:
        rows.append({"data": h2, "test_size": 25})
    if wine:
        rows.append({"data": wine, "label": "quality", **DENSE})
    return rows


def two_rounds(seed: int) -> dict[str, float]:
    """The repeated protocol on states built to allow it, and on digits."""
    nested, _ = sp.datasets.nested_products(400, random_state=seed)
    digits, _ = sp.datasets.digits()
    encoder = sp.SubsystemEncoder("dense", random_state=seed)
    figures = {}
    for name, X in (("nested", nested), ("digits", digits)):
        train, test, _ = sp.datasets.split(sp.datasets.Dataset(X), seed=seed)
        repeated = sp.RepeatedEncoder(encoder, min_fidelity=0, max_rounds=2).fit(X[train])
        figures[f"{name}_fidelity"] = repeated.evaluate(X[test])["fidelity"].mean()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="5,000 rows of 784 pixels, then the digit")
    parser.add_argument("--h2", type=Path, help="H₂ ground states in STO-3G, a row a bond length")
    parser.add_argument("--wine", type=Path, help="winequality-red.csv")
    parser.add_argument("--store", type=Path, default=Path("results/baselines.db"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    shared = {"store": arguments.store, "jobs": arguments.jobs}
    for settings in cases(arguments.mnist, arguments.h2, arguments.wine):
        sp.sweep(SEEDS, **settings, **shared)
    sp.sweep(SEEDS, function=two_rounds, **shared)


if __name__ == "__main__":
    main()
