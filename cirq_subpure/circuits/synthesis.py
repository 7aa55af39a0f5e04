"""Large matrix gates as one- and two-qubit gates."""

from collections.abc import Iterable

import cirq
import numpy as np


def to_gates(circuit: cirq.AbstractCircuit) -> cirq.Circuit:
    """The circuit, up to global phase, in one-qubit gates and powers of CNOT and CZ."""
    return cirq.Circuit(gate for op in circuit.all_operations() for gate in _elementary(op))


def most_two_qubit_gates(circuit: cirq.AbstractCircuit) -> int:
    """A bound on the two-qubit gates in `to_gates(circuit)`, found without decomposing anything."""
    return sum(
        1 if _is_elementary(op) and len(op.qubits) == 2 else shannon_count(len(op.qubits))
        for op in circuit.all_operations()
    )


def shannon_count(n_qubits: int) -> int:
    """The most two-qubit gates in Cirq's Shannon decomposition of a matrix."""
    if n_qubits < 3:
        return 3 if n_qubits == 2 else 0
    return 4 * shannon_count(n_qubits - 1) + 3 * (1 << (n_qubits - 1))


def _is_elementary(operation: cirq.Operation) -> bool:
    return len(operation.qubits) < 2 or isinstance(operation.gate, cirq.CXPowGate | cirq.CZPowGate)


def _elementary(operation: cirq.Operation) -> Iterable[cirq.Operation]:
    qubits = list(operation.qubits)
    if _is_elementary(operation):
        return [operation] if qubits else []
    parts = cirq.quantum_shannon_decomposition(qubits, cirq.unitary(operation).astype(complex))
    return [part for part in parts if part.qubits]


def is_real_circuit(circuit: cirq.Circuit) -> bool:
    """Whether every gate of a circuit without symbols is a real matrix."""
    return all(np.allclose(cirq.unitary(op).imag, 0) for op in circuit.all_operations())
