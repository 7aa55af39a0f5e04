"""The exact gradient of the mean purity."""

import functools
import itertools
import timeit

import cirq
import gradient_peers
import gradient_scale
import numpy as np
import sympy
from cases import Figures, beside, case, median_seconds
from inputs import SEED, random_states

import cirq_subpure as sp

TOPIC = "Exact gradients"
WORKLOAD_G = "G: {} qubits, depth {}, {} states"


@case(WORKLOAD_G, (6, 3, 400), target="10×")
@case(WORKLOAD_G, (8, 5, 1000), (12, 6, 256), (16, 6, 32), target="16×")
@case(WORKLOAD_G, (20, 4, 2), target="10×")
def gradient_beside_peers(*size):
    table = gradient_peers.compare(*size, seconds=3).set_index("tool")
    ratios = beside(table["ratio"].drop("ours"))
    setup = f"; {table['setup_ms']['ours']:.0f} ms to set up"
    return Figures(table["ms"]["ours"] / 1000, ratios + setup, peak_bytes=0)


def users_ansatz(n_qubits, depth):
    line, circuit = cirq.LineQubit.range(n_qubits), cirq.Circuit()
    for layer in range(depth):
        own, shared = sympy.symbols(f"a{layer}_:{n_qubits}"), sympy.Symbol(f"b{layer}")
        circuit.append(
            cirq.rx(2 * angle + 1).on(qubit) for angle, qubit in zip(own, line, strict=True)
        )
        circuit.append(cirq.ZZ(a, b) ** shared for a, b in itertools.pairwise(line))
    return sp.Ansatz(circuit)


@case("{} qubits, {} ansatz, {} data", (7, "complex ladder", "complex"), (14, "user's", "complex"))
def gradient_by_ansatz(n_qubits, name, kind):
    def per_gate(ansatz, kind):
        objective = sp.PurityObjective(ansatz, random_states(2 ** (18 - n_qubits), n_qubits, kind))
        call = functools.partial(objective.value_and_gradient, np.arange(len(ansatz.symbols)))
        seconds = np.median(timeit.repeat(call, number=1, repeat=40))
        return seconds, seconds / len(list(ansatz.circuit.all_operations()))

    builders = {"complex ladder": functools.partial(sp.ladder_ansatz, complex_gates=True)}
    builders["user's"] = users_ansatz
    # Each twice and in turn, since the first timing in a process runs slow.
    pairs = [(builders[name](n_qubits, 4), kind), (sp.ladder_ansatz(n_qubits, 4), "real")]
    (seconds, own), (_, ladder) = [per_gate(*pair) for pair in pairs * 2][2:]
    return Figures(seconds, f"{own / ladder:.1f}× the ladder's cost a gate")


GOOGLES_GATES = [
    "Ry, sqrt iSWAP",
    "Ry, constant FSim",
    "Ry, FSim(s, t)",
    "constant PhasedXZ, CZ**t",
    "PhasedXZ(x, z, a), CZ",
]


@case(
    "Layers of {} on {} qubits, in CPU time",
    *((name, *size) for name in GOOGLES_GATES for size in [(6, 3, 400), (16, 6, 8)]),
    target="3× the ladder's",
)
def gradient_by_gate(name, n_qubits, depth, n_samples):
    seconds, ratio = gradient_scale.cost_per_gate(n_qubits, depth, n_samples, [name]).loc[name]
    return Figures(seconds, f"{ratio:.1f}× the ladder's cost a gate")


@case("{}, depth {}, {:,} states", ("digits", 12, 1400), ("bas:16", 5, 20_000))
def gradient_through_a_basis(data, depth, n_samples):
    """Many states in a small span. The remark gives the set-up, in which the basis is found."""
    X = sp.datasets.resolve(data, seed=SEED, n_samples=n_samples).X
    ansatz = sp.ladder_ansatz((X[0].size - 1).bit_length(), depth)
    angles = np.arange(len(ansatz.symbols))
    setup = median_seconds(lambda: sp.PurityObjective(ansatz, X).value_and_gradient(angles))
    call = functools.partial(sp.PurityObjective(ansatz, X).value_and_gradient, angles)
    return Figures(median_seconds(call), f"{1000 * setup:.0f} ms to set up")


@case("{} qubits, n_a={}, {} states", (15, 11, 21))
@case("{} qubits, one state", (26, 13, 1))
def gradient_by_cut(n_qubits, n_a, n_samples):
    objective = sp.PurityObjective(
        sp.ladder_ansatz(n_qubits), random_states(n_samples, n_qubits), n_a=n_a
    )
    return lambda: objective.value_and_gradient(np.arange(3 * n_qubits))
