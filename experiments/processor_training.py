"""Whole runs from a virtual processor's shots alone, with each encoder then scored exactly.

python experiments/processor_training.py [--seeds 10] [--store processors.db] [case ...]
"""

import argparse

import pandas as pd

import cirq_subpure as sp

CASES = {
    "bas:4": {"data": "bas:4"},
    "scrambled:4:2": {"data": "scrambled:4:2", "depth": 2},
    "bas:8": {"data": "bas:8"},
    "scrambled:5:2": {"data": "scrambled:5:2", "depth": 2},
    "scrambled:6:1": {"data": "scrambled:6:1", "depth": 1},
    "ising:4": {"data": "ising:4"},
    "brick": {"data": "bas:4", "ansatz": "brick"},
    "weber": {"data": "bas:4", "backend": "qvm:weber"},
    "too-deep": {"data": "scrambled:4:2", "depth": 3},
    "digits": {"data": "digits", "resize": 4},
}
# Not the seeds that the schedule was tuned on.
FIRST_SEED = 300


def run(case, seed, store):
    settings = {"backend": "qvm:willow_pink", "seed": seed, "baselines": False} | CASES[case]
    row = sp.run(settings, store)
    dataset = sp.datasets.resolve(settings["data"], seed=seed, resize=settings.get("resize"))
    _, held_out, _ = sp.datasets.split(dataset, seed=seed)
    encoder = sp.load_model(store, row["run_id"]).encoder_
    figures = {name: row[name] for name in ("n_jobs", "n_points", "test_accuracy")}
    purity = encoder.score(dataset.X[held_out])
    return figures | {"minutes": row["processor_seconds"] / 60, "purity": purity}


def summary(runs):
    return {
        "reached_0.99": (runs["purity"] >= 0.99).sum(),
        "mean_purity": runs["purity"].mean(),
        "least_purity": runs["purity"].min(),
        "mean_accuracy": runs["test_accuracy"].mean(),
        **runs[["n_jobs", "n_points", "minutes"]].median(),
        "most_minutes": runs["minutes"].max(),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--store", default="processors.db")
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    table = {
        case: summary(pd.DataFrame([run(case, seed, options.store) for seed in seeds]))
        for case in options.cases
    }
    print(pd.DataFrame(table).T.round(4).to_string())


if __name__ == "__main__":
    main()
