"""The exact gradient of the mean purity."""

import functools

import gradient_peers
import gradient_scale
import numpy as np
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
    setup = f"; {table['setup_ms']['ours']:.0f} ms set-up"
    return Figures(table["ms"]["ours"] / 1000, ratios + setup, peak_bytes=0)


GOOGLES_GATES = [
    "Ry, sqrt iSWAP",
    "Ry, constant FSim",
    "Ry, FSim(s, t)",
    "constant PhasedXZ, CZ**t",
    "PhasedXZ(x, z, a), CZ",
]


@case("{}", ("complex ladder",))
@case("{}", *((name,) for name in GOOGLES_GATES), target="3×")
def gradient_by_gate(name, sizes=((6, 3, 400), (16, 6, 8))):
    """A gate's cost beside the real ladder's at each size, and the CPU time at the last."""
    costs = [gradient_scale.cost_per_gate(*size, [name]).loc[name].tolist() for size in sizes]
    seconds, ratios = zip(*costs, strict=True)
    shown = ", ".join(f"{ratio:.1f}×" for ratio in ratios)
    return Figures(seconds[-1], f"{shown} a ladder gate")


@case("{}, depth {}, {:,} states", ("digits", 12, 1400), ("bas:16", 5, 20_000))
def gradient_through_a_basis(data, depth, n_samples):
    """Many states in a small span. The remark gives the set-up, in which the basis is found."""
    X = sp.datasets.resolve(data, seed=SEED, n_samples=n_samples).X
    ansatz = sp.ladder_ansatz((X[0].size - 1).bit_length(), depth)
    angles = np.arange(len(ansatz.symbols))
    setup = median_seconds(lambda: sp.PurityObjective(ansatz, X).value_and_gradient(angles))
    call = functools.partial(sp.PurityObjective(ansatz, X).value_and_gradient, angles)
    return Figures(median_seconds(call), f"{1000 * setup:.0f} ms set-up")


@case("{} qubits, one state", (26,))
def largest_gradient(n_qubits):
    objective = sp.PurityObjective(sp.ladder_ansatz(n_qubits), random_states(1, n_qubits))
    return lambda: objective.value_and_gradient(np.arange(3 * n_qubits))
