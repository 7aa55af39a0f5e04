"""Circuits as Cirq JSON that any installation can read back."""

import hashlib

import cirq
import numpy as np

from cirq_subpure.circuits.channels import is_channel
from cirq_subpure.circuits.rotations import as_rotations
from cirq_subpure.digests import to_hash


def to_json(circuit: cirq.AbstractCircuit) -> str:
    """Cirq JSON, with a user's own constant gates written as their matrices.

    Raises:
        TypeError: If an expression has no JSON form.
        ValueError: If a symbolic gate has none.
    """
    moments = (cirq.Moment(map(_portable, moment)) for moment in circuit)
    return cirq.to_json(cirq.Circuit.from_moments(*moments), indent=None)


def from_json(text: str) -> cirq.Circuit:
    """The circuit that `to_json` wrote."""
    circuit: cirq.Circuit = cirq.read_json(json_text=text)
    return circuit


def fingerprint(circuit: cirq.AbstractCircuit, *, coarse: bool = False) -> str:
    """A hash of what a circuit does. A `coarse` one is the same on any CPU."""
    digest = hashlib.sha256()
    for original in circuit.all_operations():
        for operation in as_rotations(original):
            if cirq.is_parameterized(operation):
                digest.update(repr(operation).encode())
            else:
                # A unitary is its own only Kraus operator.
                matrix = to_hash(np.array(cirq.kraus(operation)), coarse=coarse)
                digest.update(repr(operation.qubits).encode() + matrix.tobytes())
    return digest.hexdigest()[:16]


def _portable(operation: cirq.Operation) -> cirq.Operation:
    gate = operation.gate
    inner = gate.sub_gate if isinstance(gate, cirq.ControlledGate) else gate
    if _cirq_reads(type(inner)) or not operation.qubits:
        return operation
    if is_channel(operation):
        return cirq.KrausChannel(cirq.kraus(operation)).on(*operation.qubits)
    if not cirq.has_unitary(operation):
        return operation
    return cirq.MatrixGate(cirq.unitary(operation)).on(*operation.qubits)


def _cirq_reads(kind: type) -> bool:
    """Whether Cirq's JSON can name the class, in an installation without the user's code."""
    try:
        known = cirq.cirq_type_from_json(cirq.json_cirq_type(kind))
    except ValueError:
        return False
    return known is kind and kind.__module__.startswith("cirq")
