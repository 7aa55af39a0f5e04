"""The purity of half a register from single copies in random bases, beside the swap test's."""

import sys

import cirq
import numpy as np
import sympy

import cirq_subpure as sp

A, B, T = cirq.LineQubit.range(2), cirq.LineQubit.range(2, 4), sympy.Symbol("t")
STATE = cirq.Circuit(cirq.H.on_each(A + B), (cirq.CZ**T).on_each(zip(A, B, strict=True)))
TURNS = [(cirq.rz(sympy.Symbol(f"z{q.x}"))(q), cirq.ry(sympy.Symbol(f"y{q.x}"))(q)) for q in A]


def purity_in_one_basis(bits):
    """The mean over pairs of different shots of a product: 2 where they agree, and −1 where not."""
    scores = np.where(bits[:, None] == bits, 2, -1).prod(axis=2)
    return scores[~np.eye(len(bits), dtype=bool)].mean()


def main(store="results/randomised_purity.db", times=(0, 0.25, 0.5, 0.75, 1), n_bases=1000):
    circuit, rng = STATE + cirq.Circuit(TURNS, cirq.measure(A, key="a")), np.random.default_rng(0)
    for seed, t in enumerate(times):
        backend = sp.Sampled(sp.SweepSimulator(seed), 10_000)
        # Each qubit is measured along an axis that is uniform on the sphere.
        axes = [cirq.Points(f"z{q.x}", rng.uniform(0, 2 * np.pi, n_bases)) for q in A]
        axes += [cirq.Points(f"y{q.x}", np.arccos(rng.uniform(-1, 1, n_bases))) for q in A]
        with sp.experiment("randomised", store, backend=backend, t=t, n_bases=n_bases) as run:
            results = run.backend.run_sweep(circuit, cirq.Points("t", [t]) * cirq.Zip(*axes), 50)
            found = [purity_in_one_basis(result.measurements["a"]) for result in results]
            run.record(randomised=np.mean(found), randomised_stderr=np.std(found) / n_bases**0.5)
            states = sp.PreparedStates(STATE, {"t": t})
            swap = sp.PurityObjective(cirq.Circuit(), states, backend=run.backend).estimate([])
            run.record(swap_test=swap["purity"].item(), swap_test_stderr=swap["stderr"].item())


if __name__ == "__main__":
    main(*sys.argv[1:2])
