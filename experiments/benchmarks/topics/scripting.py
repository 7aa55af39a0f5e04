"""Users' own experiments and objects: planned, recorded and resumed."""

import contextlib

import cirq
import numpy as np
import sympy
from cases import Figures, case, median_seconds
from inputs import SEED, new_stores, quench, shots

import cirq_subpure as sp

TOPIC = "Your own experiments"


def scan(backend, n_jobs, n_points):
    """Sends jobs of a circuit that is none of the library's, each at angles of its own."""
    line, t = cirq.LineQubit.range(6), sympy.Symbol("t")
    circuit = cirq.Circuit(
        cirq.ry(t).on_each(line), map(cirq.CZ, line, line[1:]), cirq.measure(line, key="m")
    )
    for angles in np.random.default_rng(SEED).random((n_jobs, n_points)):
        backend.run_sweep(circuit, cirq.Points("t", angles), 1000)


@case("Record {} jobs of {} points", (100, 50))
def experiment(*size):
    stores = new_stores()

    def recorded():
        with sp.experiment("scan", next(stores), backend=shots()) as run:
            scan(run.backend, *size)

    ours = median_seconds(recorded)
    plain = median_seconds(lambda: scan(sp.SweepSimulator(SEED), *size))
    return Figures(ours, f"{ours / plain:.1f}× the sampler's time")


@case("Plan them for willow_pink", (100, 50))
def plan(*size):
    willow = sp.google.virtual("willow_pink")
    return lambda: sp.plan(lambda backend: scan(backend, *size), backend=willow)


@case("Resume them after an interruption", (100, 50))
def resume(*size):
    def attempt():
        paid = sp.Sampled(sp.SweepSimulator(SEED), name="paid")
        with (
            contextlib.suppress(KeyboardInterrupt),
            sp.experiment("scan", "runs.db", backend=paid) as run,
        ):
            scan(run.backend, *size)
            raise KeyboardInterrupt

    attempt()
    return attempt


@case("Run on {2} states of a {0}×{1} lattice", (3, 4, 20))
def run_on_a_lattice(rows, columns, n_times):
    states, stores = quench(cirq.GridQubit.rect(rows, columns), n_times), new_stores()
    ansatz = sp.brick_ansatz(rows * columns, 1, complex_gates=True).circuit
    labels = np.arange(n_times) < n_times / 2
    return lambda: sp.run({"data": states, "labels": labels, "ansatz": ansatz}, next(stores))
