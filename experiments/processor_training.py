"""Trains on willow_pink's noisy shots alone, then scores the encoder exactly on held-out samples.

python experiments/processor_training.py [--seeds 5] [--store processors.db]
"""

import argparse
import time

import pandas as pd

import cirq_subpure as sp


def train(seed):
    X, _ = sp.datasets.scrambled_products(4, n_samples=300, random_state=seed)
    backend, start = sp.google.virtual("willow_pink", seed=seed), time.process_time()
    encoder = sp.SubsystemEncoder(backend=backend, random_state=seed).fit(X[:200])
    figures = {"total_repetitions": backend.spent, "cpu_seconds": time.process_time() - start}
    exact = sp.PurityObjective(encoder.ansatz_, X[200:]).estimate(encoder.angles_)
    columns = ["input_purity", "raw_purity", "purity"]
    measured = encoder.evaluate(X[200:])[columns].mean().to_dict()
    return figures | measured | {"exact_purity": exact["purity"].mean()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", default="processors.db")
    options = parser.parse_args()
    store, rows = sp.Store(options.store), []
    for seed in range(options.seeds):
        rows.append(train(seed))
        with store.record({"experiment": "training", "seed": seed}, "scrambled:4") as record:
            record.finish(rows[-1])
    print(pd.DataFrame(rows).rename_axis("seed").round(4).to_string())


if __name__ == "__main__":
    main()
