"""The overlap Tr ρσ of two data sets, each a class of digits, by a swap test on every pair."""

import itertools
import sys

import cirq
import numpy as np
import sympy

import cirq_subpure as sp


def loaded(digit, n_samples, prefix):
    """A circuit that loads a class's first images, and its sweep, with symbols of their own."""
    images = sp.datasets.resolve("digits", resize=4, classes=[digit]).X[:n_samples]
    loader = sp.amplitude_loader(sp.amplitude_encode(images))
    renamed = {name: sympy.Symbol(prefix + name) for name in loader.table.names}
    sweep = cirq.Zip(*map(cirq.Points, renamed.values(), loader.table.values.T))
    return cirq.resolve_parameters(loader.circuit, renamed), sweep


def main(store="results/overlap.db", digits=range(10), n_samples=10):
    for seed, (first, second) in enumerate(itertools.combinations_with_replacement(digits, 2)):
        left, lefts = loaded(first, n_samples, "a")
        right, rights = loaded(second, n_samples, "b")
        backend = sp.Sampled(sp.SweepSimulator(seed))
        columns = {"first": first, "second": second, "n_samples": n_samples}
        with sp.experiment("overlap", store, backend=backend, **columns) as run:
            results = run.backend.run_sweep(sp.swap_test(left, right, 4), lefts * rights, 1000)
            counts = sp.Counts.from_bits(np.array([each.measurements["m"] for each in results]))
            pairs = sp.swap_test_purity(counts, range(4))
            # The error is that of the shots: the two data sets are these very images.
            stderr = np.linalg.norm(pairs.stderr) / len(results)
            run.record(overlap=pairs.value.mean(), overlap_stderr=stderr)


if __name__ == "__main__":
    main(*sys.argv[1:2])
