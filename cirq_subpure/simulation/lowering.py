"""Any unitary Cirq circuit as constant gates, one-qubit rotations and a global phase."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cirq
import numpy as np
import scipy.linalg
import sympy

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.circuits.rotations import rotation_angle

X, Y, Z = range(3)
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# Cirq builds unitaries from exponentials, which leaves this much where a zero belongs.
ROUNDING = 1e-15
# A constant gate on more qubits than this is decomposed if it can be.
_WIDEST_MATRIX = 4

Controls = tuple[tuple[int, int], ...]  # (qubit, the value that it must have)


class Constant(NamedTuple):
    """A fixed matrix on `targets`, applied where the controls hold."""

    matrix: Amplitudes
    targets: tuple[int, ...]
    controls: Controls = ()


class Rotation(NamedTuple):
    """exp(-i * scale * expression * Pauli / 2) on one qubit."""

    axis: int
    qubit: int
    expression: Any
    scale: float


class Phase(NamedTuple):
    """The global factor exp(i * scale * expression)."""

    expression: Any
    scale: float


Primitive = Constant | Rotation | Phase
_NOT, _SIGN = PAULIS[X].real.copy(), PAULIS[Z].real.copy()
_AXES = {cirq.Rx: X, cirq.Ry: Y, cirq.Rz: Z}
_POWERS = ((cirq.XPowGate, X), (cirq.YPowGate, Y), (cirq.ZPowGate, Z))


def lower(circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> list[Primitive]:
    """Returns primitives whose product is the circuit's unitary. Qubits become their positions.

    Raises:
        ValueError: If an operation is not unitary, cannot be decomposed or acts outside `qubits`.
    """
    lowering = _Lowering(qubits)
    return [p for operation in cirq.flatten_to_ops(circuit) for p in lowering.lower(operation, ())]


def without_rounding(matrix: Amplitudes) -> Amplitudes:
    """Snaps entries to whole numbers within rounding, and drops an imaginary part that is zero."""
    parts = np.ascontiguousarray(matrix, dtype=np.complex128).view(np.float64)
    whole = np.rint(parts)
    snapped = np.where(np.abs(parts - whole) < ROUNDING, whole, parts).view(np.complex128)
    return snapped if snapped.imag.any() else snapped.real.copy()


class _Lowering:
    def __init__(self, qubits: Sequence[cirq.Qid]) -> None:
        if qudits := [qubit for qubit in qubits if qubit.dimension != 2]:
            raise ValueError(f"Only qubits are supported, and {qudits[0]} is not one.")
        self._position = {qubit: i for i, qubit in enumerate(qubits)}
        if len(self._position) != len(qubits):
            raise ValueError(f"The qubit order {list(qubits)} names a qubit twice.")
        # Keyed by identity, since gates that compare equal may differ in global phase. Each entry
        # holds its gate, so the identity is not reused.
        self._constants: dict[int, tuple[cirq.Gate, Constant]] = {}

    def lower(self, operation: cirq.Operation, controls: Controls) -> Iterator[Primitive]:
        operation = operation.untagged
        gate, targets = operation.gate, self._positions(operation.qubits)
        if (known := self._constants.get(id(gate))) is not None:
            matrix, own_targets, own_controls = known[1]
            controls += tuple([(targets[i], value) for i, value in own_controls])
            yield Constant(matrix, tuple([targets[i] for i in own_targets]), controls)
        elif type(gate) in _AXES and getattr(rotation_angle(gate), "free_symbols", None):  # type: ignore[arg-type]
            rotation = Rotation(_AXES[type(gate)], targets[0], rotation_angle(gate), 1.0)  # type: ignore[arg-type, index]
            yield from _controlled(rotation, controls)
        elif isinstance(gate, cirq.ControlledGate):
            count = gate.num_controls()
            inner = gate.sub_gate.on(*operation.qubits[count:])
            yield from self._under(gate.control_values, targets, inner, controls)
        elif isinstance(operation, cirq.ControlledOperation):
            inner = operation.sub_operation
            yield from self._under(operation.control_values, targets, inner, controls)
        elif isinstance(gate, cirq.IdentityGate | cirq.WaitGate):
            return
        elif gate is not None and not cirq.is_parameterized(gate) and _is_small(gate):
            self._constants[id(gate)] = gate, _constant(operation)
            yield from self.lower(operation, controls)
        elif isinstance(gate, cirq.EigenGate) and not cirq.is_parameterized(gate._with_exponent(1)):
            for primitive in _eigen_gate(gate, targets):
                yield from _controlled(primitive, controls)
        elif isinstance(gate, cirq.GlobalPhaseGate):
            yield from _controlled(_symbolic_phase(gate.coefficient), controls)
        elif (parts := cirq.decompose_once(operation, None)) is not None:
            for part in parts:
                yield from self.lower(part, controls)
        elif cirq.is_parameterized(operation):
            raise ValueError(f"The symbolic gate {operation} has no decomposition into rotations.")
        else:
            yield Constant(_unitary(operation), targets, controls)

    def _under(
        self, values: Any, qubits: tuple[int, ...], inner: cirq.Operation, controls: Controls
    ) -> Iterator[Primitive]:
        for case in sorted(set(values.expand())):
            yield from self.lower(inner, controls + tuple(zip(qubits, case, strict=False)))

    def _positions(self, qubits: Sequence[cirq.Qid]) -> tuple[int, ...]:
        try:
            return tuple([self._position[qubit] for qubit in qubits])
        except KeyError as error:
            raise ValueError(
                f"The circuit acts on {error.args[0]}, which is not among its "
                f"{len(self._position)} qubits."
            ) from None


def _is_small(gate: cirq.Gate) -> bool:
    return isinstance(gate, cirq.MatrixGate) or gate.num_qubits() <= _WIDEST_MATRIX


def _unitary(operation: cirq.Operation) -> Amplitudes:
    matrix = cirq.unitary(operation, None)
    if matrix is None:
        raise ValueError(f"The circuit must be unitary, and {operation} is not.")
    return without_rounding(matrix)


def _constant(operation: cirq.Operation) -> Constant:
    """The operation on qubits 0, 1, ..., with leading qubits that only control it split off."""
    matrix, n_controls = _unitary(operation), 0
    while len(matrix) > 2:
        half = len(matrix) // 2
        if not np.array_equal(matrix[:half], np.eye(half, 2 * half)):
            break
        matrix, n_controls = matrix[half:, half:], n_controls + 1
    targets = tuple(range(n_controls, len(operation.qubits)))
    return Constant(matrix, targets, tuple((i, 1) for i in range(n_controls)))


def _eigen_gate(gate: cirq.EigenGate, targets: tuple[int, ...]) -> Iterator[Primitive]:
    """exp(i pi t H) as a change of basis around one Z rotation for each Walsh term of H."""
    for kind, axis in _POWERS:
        if isinstance(gate, kind):
            yield Rotation(axis, targets[0], gate.exponent, np.pi)
            yield Phase(gate.exponent, np.pi * (gate.global_shift + 0.5))
            return
    generator = sum((shift + gate.global_shift) * part for shift, part in gate._eigen_components())
    levels, basis = np.diag(generator).real, None
    if not cirq.is_diagonal(np.asarray(generator), atol=ROUNDING):
        levels, basis = np.linalg.eigh(without_rounding(np.asarray(generator)))
        yield Constant(without_rounding(basis.conj().T), targets)
    for term, weight in enumerate(scipy.linalg.hadamard(len(levels)) @ levels / len(levels)):
        if abs(weight) < ROUNDING:
            continue
        if term == 0:
            yield Phase(gate.exponent, np.pi * weight)
            continue
        *others, last = [q for i, q in enumerate(reversed(targets)) if term >> i & 1]
        parity = [Constant(_NOT, (last,), ((other, 1),)) for other in others]
        yield from [*parity, Rotation(Z, last, gate.exponent, -2 * np.pi * weight), *parity]
    if basis is not None:
        yield Constant(without_rounding(basis), targets)


def _symbolic_phase(coefficient: sympy.Expr) -> Phase:
    base, exponent = coefficient.as_base_exp()
    if base == sympy.E:
        return Phase(sympy.expand(exponent / sympy.I), 1.0)
    if base.is_number and np.isclose(abs(complex(base)), 1):
        return Phase(exponent, float(np.angle(complex(base))))
    raise ValueError(f"Write the global phase {coefficient} as sympy.exp(sympy.I * angle).")


def _controlled(primitive: Primitive, controls: Controls) -> Iterator[Primitive]:
    if not controls:
        yield primitive
    elif isinstance(primitive, Constant):
        yield primitive._replace(controls=primitive.controls + controls)
    elif isinstance(primitive, Rotation):
        # Two half turns cancel unless a Pauli that anticommutes with the axis reverses the second.
        reverse = Constant(_SIGN if primitive.axis == X else _NOT, (primitive.qubit,), controls)
        for scale in (primitive.scale / 2, -primitive.scale / 2):
            yield from (primitive._replace(scale=scale), reverse)
    elif primitive.scale:
        (qubit, value), others = controls[-1], controls[:-1]
        scale = primitive.scale if value else -primitive.scale
        yield from _controlled(Rotation(Z, qubit, primitive.expression, scale), others)
        yield from _controlled(primitive._replace(scale=primitive.scale / 2), others)
