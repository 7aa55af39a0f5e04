"""Any symbolic circuit, rewritten so that only rx, ry and rz carry symbols."""

from collections.abc import Iterator, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Reals
from cirq_subpure.circuits.expressions import Expressions

_ROTATIONS = ((cirq.XPowGate, cirq.rx), (cirq.YPowGate, cirq.ry), (cirq.ZPowGate, cirq.rz))


def as_rotations(operation: cirq.Operation) -> Iterator[cirq.Operation]:
    """Yields constant gates and symbolic rx, ry and rz that equal `operation` up to global phase.

    Raises:
        ValueError: If the operation is symbolic and Cirq cannot decompose it.
    """
    gate, qubits = operation.gate, operation.qubits
    if not cirq.is_parameterized(operation):
        yield operation
    elif isinstance(gate, cirq.Rx | cirq.Ry | cirq.Rz):
        yield gate.on(*qubits)
    elif isinstance(gate, cirq.XPowGate | cirq.YPowGate | cirq.ZPowGate):
        rotation = next(rotation for kind, rotation in _ROTATIONS if isinstance(gate, kind))
        yield rotation(gate.exponent * sympy.pi).on(*qubits)
    elif isinstance(gate, cirq.ZZPowGate):
        yield from _zz(gate.exponent * sympy.pi, *qubits)
    elif isinstance(gate, cirq.CZPowGate):
        yield from cirq.rz(gate.exponent * sympy.pi / 2).on_each(*qubits)
        yield from _zz(-gate.exponent * sympy.pi / 2, *qubits)
    elif qubits:
        parts = cirq.decompose_once(operation, None)
        if parts is None:
            raise ValueError(f"The symbolic gate {operation} has no decomposition into rotations.")
        for part in parts:
            yield from as_rotations(part)


def _zz(angle: Any, first: cirq.Qid, second: cirq.Qid) -> list[cirq.Operation]:
    return [cirq.CNOT(first, second), cirq.rz(angle).on(second), cirq.CNOT(first, second)]


def rotation_angle(gate: cirq.Rx | cirq.Ry | cirq.Rz) -> Any:
    """The gate's angle in radians, as it was given."""
    return gate._json_dict_()["rads"]


def shifted_angles(angles: Reals) -> Reals:
    """The points of the shift rule: rows 2i and 2i + 1 have angle i moved by π/2 and by −π/2."""
    shifts: Reals = np.kron(np.eye(len(angles)), [[np.pi / 2], [-np.pi / 2]])
    return angles + shifts


class RotationForm:
    """A circuit with a plain symbol of its own on every rotation.

    The two-point shift rule is exact for each of these angles, whatever gates, shared symbols and
    expressions the original had, and every processor can serialise the result.

    Attributes:
        circuit: The rewritten circuit.
        names: Its symbols, `{prefix}_0` onwards.
        angles: Maps values of the original symbols to values of `names`.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, names: Sequence[str], prefix: str) -> None:
        expressions: list[Any] = []
        operations = []
        for original in circuit.all_operations():
            for operation in as_rotations(original):
                gate = operation.gate
                if isinstance(gate, cirq.Rx | cirq.Ry | cirq.Rz) and cirq.is_parameterized(gate):
                    symbol = sympy.Symbol(f"{prefix}_{len(expressions)}")
                    expressions.append(rotation_angle(gate))
                    operation = type(gate)(rads=symbol).on(*operation.qubits)
                operations.append(operation)
        self.circuit = cirq.FrozenCircuit(operations)
        self.names = tuple(f"{prefix}_{i}" for i in range(len(expressions)))
        self.angles = Expressions(expressions, names)
