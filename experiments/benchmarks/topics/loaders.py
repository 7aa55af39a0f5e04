"""The fitted loader: its time a sample, choosing the wall included, and its two-qubit gates."""

from cases import Figures, case, median_seconds
from inputs import SEED, random_states

import cirq_subpure as sp

TOPIC = "Loading a state"


def beside_peers(X, infidelity):
    # Here, since only these cases need the `peers` extra.
    import loader_peers

    states = sp.amplitude_encode(X)
    seconds = median_seconds(lambda: sp.amplitude_loader(states, infidelity)) / len(states)
    circuit = sp.amplitude_loader(states, infidelity).circuit
    gates = sum(len(operation.qubits) == 2 for operation in circuit.all_operations())
    theirs = loader_peers.gate_counts(states, infidelity)
    counts = ", ".join(f"{name} {count}" for name, count in theirs.items())
    return Figures(seconds, f"{gates} CZs; {counts}", peak_bytes=0)


@case("{1} qubits, {2}", (200, 6, "real"), (200, 6, "complex"), (40, 8, "real"))
def load_random_states(n_samples, n_qubits, kind):
    return beside_peers(random_states(n_samples, n_qubits, kind), 1e-9)


@case("{}, infidelity {}", ("bas:8", 1e-9), ("digits", 0.01))
def load_data(data, infidelity):
    return beside_peers(sp.datasets.resolve(data, seed=SEED).X, infidelity)
