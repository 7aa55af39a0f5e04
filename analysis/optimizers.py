"""The seeds on which each optimiser reached purity 0.99: python analysis/optimizers.py"""

import argparse

from tables import markdown

import cirq_subpure as sp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/optimizers.db")
    runs = parser.parse_args().store.runs()
    reached = runs.assign(reached=runs["purity"] >= 0.99)
    table = reached.pivot_table("reached", ["data", "optimizer"], "budget", aggfunc="sum")
    largest = runs[runs["budget"] == runs["budget"].max()].groupby(["data", "optimizer"])
    table = table.rename(columns="{:,}".format)
    table["median_shots"] = largest["total_repetitions"].median().map("{:,.0f}".format)
    print(markdown(table))


if __name__ == "__main__":
    main()
