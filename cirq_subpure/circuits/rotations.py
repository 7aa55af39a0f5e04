"""Any symbolic circuit, rewritten so that only rx, ry and rz carry symbols."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Reals
from cirq_subpure.circuits.expressions import Expressions

_ROTATIONS = ((cirq.XPowGate, cirq.rx), (cirq.YPowGate, cirq.ry), (cirq.ZPowGate, cirq.rz))
_MOST_QUBITS_CHECKED = 8


def as_rotations(operation: cirq.Operation) -> list[cirq.Operation]:
    """Constant gates and symbolic rx, ry and rz that equal `operation` up to global phase.

    Raises:
        ValueError: If the operation is symbolic and has no such decomposition.
    """
    parts = list(_decomposed(operation))
    # Some of Cirq's decompositions lose a phase under a control, or misplace a qubit.
    if len(parts) > 1 and len(operation.qubits) <= _MOST_QUBITS_CHECKED:
        names = sorted(cirq.parameter_names(operation))
        anywhere = {name: 0.37 + 0.11 * i / len(names) for i, name in enumerate(names)}
        whole, pieces = (
            cirq.resolve_parameters(cirq.Circuit(ops), anywhere).unitary(operation.qubits)
            for ops in (operation, parts)
        )
        if not cirq.allclose_up_to_global_phase(whole, pieces, atol=1e-7):
            raise _no_decomposition(operation)
    return parts


def _decomposed(operation: cirq.Operation) -> Iterator[cirq.Operation]:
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
        for part in _one_level(operation):
            yield from _decomposed(part)


def _one_level(operation: cirq.Operation) -> Sequence[cirq.Operation]:
    gate, qubits = operation.gate, operation.qubits
    if isinstance(gate, cirq.ThreeQubitDiagonalGate):
        return [cirq.DiagonalGate(gate.diag_angles_radians).on(*qubits)]
    if isinstance(gate, cirq.ControlledGate) and (parts := _controlled(gate, qubits)) is not None:
        return parts
    if (decomposed := cirq.decompose_once(operation, None)) is None:
        raise _no_decomposition(operation)
    return decomposed


def _controlled(
    gate: cirq.ControlledGate, qubits: Sequence[cirq.Qid]
) -> list[cirq.Operation] | None:
    """The controlled phases and powers of X, Y and Z that Cirq cannot decompose with symbols."""
    inner, controls = gate.sub_gate, qubits[: gate.num_controls()]

    def phase(angle: Any) -> cirq.Operation:
        hot = set(gate.control_values.expand())
        states = itertools.product((0, 1), repeat=len(controls))
        return cirq.DiagonalGate([angle if state in hot else 0 for state in states]).on(*controls)

    if isinstance(inner, cirq.GlobalPhaseGate):
        logarithm = sympy.expand_log(sympy.log(inner.coefficient), force=True)
        return [phase(sympy.expand(logarithm / sympy.I))]
    if not isinstance(inner, cirq.XPowGate | cirq.YPowGate | cirq.ZPowGate):
        return None
    target, angle = qubits[-1], inner.exponent * sympy.pi
    rotation = next(rotation for kind, rotation in _ROTATIONS if isinstance(inner, kind))
    flip = cirq.Z if isinstance(inner, cirq.XPowGate) else cirq.X
    reverse = flip(target).controlled_by(*controls, control_values=gate.control_values)
    parts = [rotation(angle / 2).on(target), reverse, rotation(-angle / 2).on(target), reverse]
    return (
        parts if inner.global_shift == -0.5 else [*parts, phase(angle * (inner.global_shift + 0.5))]
    )


def _no_decomposition(operation: cirq.Operation) -> ValueError:
    return ValueError(
        f"The symbolic gate {operation} has no decomposition into rotations. Write it with "
        "rx, ry, rz and constant gates."
    )


def _zz(angle: Any, first: cirq.Qid, second: cirq.Qid) -> list[cirq.Operation]:
    return [cirq.CNOT(first, second), cirq.rz(angle).on(second), cirq.CNOT(first, second)]


def rotation_angle(gate: cirq.Rx | cirq.Ry | cirq.Rz) -> Any:
    """The gate's angle in radians, as it was given."""
    return gate._json_dict_()["rads"]


def shifted_angles(angles: Reals) -> Reals:
    """The points of the shift rule: rows 2i and 2i + 1 have angle i moved by π/2 and by −π/2."""
    return np.asarray(angles + np.kron(np.eye(len(angles)), [[np.pi / 2], [-np.pi / 2]]), float)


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
