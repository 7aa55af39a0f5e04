"""The fitted loader: its time a sample, choosing the wall included, and its two-qubit gates.

MNIST is not shipped. For its row, set the variable MNIST to a table of images with the label last.
"""

import os
from pathlib import Path

from cases import Figures, case, median_seconds
from inputs import SEED, random_states

import cirq_subpure as sp

TOPIC = "Loading a state"


def two_qubit_gates(loader):
    return sum(len(operation.qubits) == 2 for operation in loader.circuit.all_operations())


def beside_peers(X, infidelity):
    # Here, since only these cases need the `peers` extra.
    import loader_peers

    states = sp.amplitude_encode(X)
    seconds = median_seconds(lambda: sp.amplitude_loader(states, infidelity)) / len(states)
    gates = two_qubit_gates(sp.amplitude_loader(states, infidelity))
    theirs = {"closed form": two_qubit_gates(sp.amplitude_loader(states))}
    theirs |= loader_peers.gate_counts(states, infidelity)
    counts = ", ".join(f"{name} {count}" for name, count in theirs.items())
    return Figures(seconds, f"{gates} CZs; {counts}", peak_bytes=0)


@case("{1} qubits, {2}", (200, 4, "real"), (200, 6, "real"), (200, 6, "complex"), (40, 8, "real"))
def load_random_states(n_samples, n_qubits, kind):
    return beside_peers(random_states(n_samples, n_qubits, kind), 1e-9)


@case("{}, infidelity {}", ("bas:8", 1e-9), ("digits", 0.01))
def load_data(data, infidelity):
    return beside_peers(sp.datasets.resolve(data, seed=SEED).X, infidelity)


def load_mnist(path):
    images = sp.datasets.resolve(path, label=-1, resize=16, classes=[0, 1]).X
    return beside_peers(images, 0.01)


if "MNIST" in os.environ:
    case("MNIST's 0 and 1, infidelity 0.01", (Path(os.environ["MNIST"]).resolve(),))(load_mnist)
