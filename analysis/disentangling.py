"""Held-out losses by the number of training states: python analysis/disentangling.py [STORE]"""

import sys

from tables import markdown

import cirq_subpure as sp

LOSSES = ["train_loss", "test_loss", "product_infidelity", "no_encoder_loss"]
SOLVED = 1e-8


def main(path="results/disentangling.db"):
    runs = sp.Store(path).runs().query("status == 'done'")
    groups = runs.groupby(["shared_angles", "n_qubits", "n_train"])
    medians = groups[LOSSES].median().abs().map("{:.0e}".format)
    solved = groups["test_loss"].agg(lambda loss: f"{(loss < SOLVED).sum()} of {len(loss)}")
    print(markdown(medians.assign(seeds_solved=solved)))


if __name__ == "__main__":
    main(*sys.argv[1:])
