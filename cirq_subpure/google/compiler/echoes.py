"""Spin echoes, which undo slow dephasing while a qubit waits."""

import cirq


def with_spin_echoes(circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    """A compiled circuit with pulses on its idle qubits, and the same outcomes."""
    return cirq.map_operations(cirq.add_dynamical_decoupling(circuit), _as_pulse).freeze()


def _as_pulse(operation: cirq.Operation, moment: int) -> list[cirq.Operation]:
    if isinstance(operation.gate, cirq.IdentityGate):
        return []
    if not isinstance(operation.gate, cirq.Pauli):
        return [operation]
    # Google's noise models would take a plain X or Y for perfect.
    return [cirq.PhasedXZGate.from_matrix(cirq.unitary(operation)).on(*operation.qubits)]
