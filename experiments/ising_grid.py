"""Trotterised Ising states on a grid: planned, fitted exactly, then measured on two backends."""

import itertools
import sys

import cirq
import sympy

import cirq_subpure as sp


def ising_states(rows, columns, n_times):
    """Two Trotter steps of a quench from |0…0⟩, at several lengths t of a step."""
    qubits, t = cirq.GridQubit.rect(rows, columns, top=4, left=3), sympy.Symbol("t")
    bonds = [(a, b) for a, b in itertools.combinations(qubits, 2) if a.is_adjacent(b)]
    step = [(cirq.X**t).on_each(qubits), (cirq.ZZ**t).on_each(bonds)]
    return sp.PreparedStates(cirq.Circuit(step, step), cirq.Linspace("t", 0.1, 0.3, n_times))


def main(store="results/ising_grid.db", rows=2, columns=2, n_times=8, repetitions=10_000):
    states = ising_states(rows, columns, n_times)
    encoder = sp.SubsystemEncoder(depth=2, train_on="exact", store=store, random_state=0)
    shots = sp.Sampled(sp.SweepSimulator(seed=0), repetitions)
    willow = sp.google.virtual("willow_pink", repetitions, seed=0)

    def fit_and_measure(backend):
        encoder.fit(states, backend=backend).evaluate(states, backend=backend)

    plans = {each.name: sp.plan(fit_and_measure, backend=each) for each in (shots, willow)}
    for name, plan in plans.items():
        print(f"{name}: {plan.repetitions:,} shots in {plan.jobs} jobs, {plan.seconds:.1f} s")
    encoder.fit(states)
    for backend in (shots, willow):
        encoder.evaluate(states, backend=backend)
    return plans


if __name__ == "__main__":
    main(*sys.argv[1:2])
