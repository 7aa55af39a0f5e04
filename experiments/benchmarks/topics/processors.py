"""Compiling for Google's processors, and mitigated estimates on their noise models."""

import cirq
import numpy as np
from cases import Figures, case, median_seconds
from inputs import SEED, quench, random_states

import cirq_subpure as sp

TOPIC = "Processors"


def compiling(processor, copy, n_qubits):
    circuit = sp.swap_test(copy, copy, n_qubits)
    # A new backend each time, since one remembers what it has compiled.
    return lambda: sp.google.virtual(processor).compile(circuit)


@case("Compile {0}+{0} qubits for {1}", (6, "weber"), (8, "willow_pink"))
def compile_swap_test(n_qubits, processor):
    loader = sp.amplitude_loader(sp.amplitude_encode(random_states(1, n_qubits)))
    return compiling(processor, [loader.circuit, sp.ladder_ansatz(n_qubits).circuit], n_qubits)


@case("Place two {}×{} lattices", (3, 4))
def compile_lattice(rows, columns):
    grid = cirq.GridQubit.rect(rows, columns)
    line = dict(zip(grid, cirq.LineQubit.range(len(grid)), strict=True))
    return compiling(
        "willow_pink", quench(grid, 1).circuit.unfreeze().transform_qubits(line), len(grid)
    )


@case("{1} mitigated scrambled products, {0}+{0} qubits", (8, 8))
def mitigated_products(n_qubits, n_samples):
    X, _ = sp.datasets.scrambled_products(n_qubits, 1, n_samples=n_samples, random_state=SEED)
    ansatz = sp.ladder_ansatz(n_qubits, 1)
    angles = np.random.default_rng(SEED).uniform(0, 2 * np.pi, len(ansatz.names))

    def estimate():
        backend = sp.google.virtual("willow_pink", 4000, SEED)
        return sp.PurityObjective(ansatz, X, backend=backend).estimate(angles)

    return estimate


@case("{1} twirled, mitigated purities, {0}+{0} qubits", (4, 8))
def mitigated_purities(n_qubits, n_samples):
    X, ansatz = random_states(n_samples, n_qubits), sp.ladder_ansatz(n_qubits, 3)
    angles = np.random.default_rng(SEED).uniform(0, 2 * np.pi, len(ansatz.names))

    def estimate(**switches):
        backend = sp.google.virtual("willow_pink", 4000, SEED, **switches)
        return sp.PurityObjective(ansatz, X, backend=backend).estimate(angles)

    mitigated = median_seconds(estimate)
    raw = median_seconds(lambda: estimate(mitigate=False, twirl=False))
    return Figures(mitigated, f"{mitigated / raw:.1f}× the raw time")


@case("Check {} qubits of willow_pink", (14,), (105,))
def check_of_the_chip(n_qubits):
    qubits = sp.google.virtual("willow_pink").chip.qubits[:n_qubits]
    return lambda: sp.google.virtual("willow_pink", seed=SEED).check(qubits)


@case("A noisy cat state of {} qubits, 1000 shots", (20,), target="60 s", slow=True)
def cat_state(n_qubits):
    line = cirq.LineQubit.range(n_qubits)
    cat = cirq.Circuit(cirq.H(line[0]), map(cirq.CNOT, line, line[1:]), cirq.measure(line))
    return lambda: sp.google.virtual("willow_pink", seed=SEED).run(cat, repetitions=1000)
