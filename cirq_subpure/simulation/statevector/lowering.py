"""Any unitary Cirq circuit as Pauli rotations and constant matrices.

A qubit is named by its bit in the index of an amplitude, as a mask: the last qubit is 1.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cirq
import numpy as np
import scipy.linalg
import sympy

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.circuits.rotations import rotation_angle

# Cirq builds unitaries from exponentials, which leaves this much where a zero belongs.
_ROUNDING = 1e-15
# A constant gate on more qubits than this is decomposed if it can be.
_WIDEST_MATRIX = 4

Controls = tuple[tuple[int, int], ...]  # (bit, the value that it must have)


class Constant(NamedTuple):
    """A fixed matrix on `targets`, most significant first, applied where the controls hold.

    `name` is "NOT", "SIGN" or "SWAP" for those matrices, which may need no arithmetic.
    """

    matrix: Amplitudes
    targets: tuple[int, ...]
    controls: Controls = ()
    name: str | None = None


class Rotation(NamedTuple):
    """exp(-i * scale * angle * P / 2), applied where the controls hold.

    P has X on the bits of `x`, Z on those of `z`, and Y on those of both. With neither, the
    rotation is a phase. `angle` is a number or a sympy expression.
    """

    x: int
    z: int
    angle: Any
    scale: float
    controls: Controls = ()


Gate = Constant | Rotation

_NAMED = {
    "NOT": np.array([[0.0, 1.0], [1.0, 0.0]]),
    "SIGN": np.diag([1.0, -1.0]),
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
}
_AXES: dict[type, tuple[int, int]] = {cirq.Rx: (1, 0), cirq.Ry: (1, 1), cirq.Rz: (0, 1)}


def lower(circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> list[Gate]:
    """Returns gates whose product is the circuit's unitary, global phase included.

    Raises:
        ValueError: If an operation is not unitary, cannot be decomposed or acts outside `qubits`.
    """
    lowering = _Lowering(qubits)
    return [gate for op in cirq.flatten_to_ops(circuit) for gate in lowering.lower(op, ())]


def is_real(gate: Gate) -> bool:
    """Whether the gate's matrix is real at every angle."""
    if isinstance(gate, Constant):
        return gate.matrix.dtype == np.float64
    return (gate.x & gate.z).bit_count() % 2 == 1


class _Lowering:
    def __init__(self, qubits: Sequence[cirq.Qid]) -> None:
        if qudits := [qubit for qubit in qubits if qubit.dimension != 2]:
            raise ValueError(f"Only qubits are supported, and {qudits[0]} is not one.")
        self._bit = {qubit: 1 << i for i, qubit in enumerate(reversed(qubits))}
        if len(self._bit) != len(qubits):
            raise ValueError(f"The qubit order {list(qubits)} names a qubit twice.")
        # Keyed by identity, since gates that compare equal may differ in global phase. Each entry
        # holds its gate, so the identity is not reused.
        self._templates: dict[int, tuple[cirq.Gate, list[Gate]]] = {}

    def lower(self, operation: cirq.Operation, controls: Controls) -> Iterator[Gate]:
        operation = operation.untagged
        gate: Any = operation.gate
        bits = self._bits(operation.qubits)
        if (axis := _AXES.get(type(gate))) is not None:
            yield Rotation(axis[0] * bits[0], axis[1] * bits[0], rotation_angle(gate), 1, controls)
        elif (known := self._templates.get(id(gate))) is not None:
            for part in known[1]:
                yield _placed(part, bits, controls)
        elif isinstance(operation, cirq.ControlledOperation):
            yield from self._under(
                operation.control_values, bits, operation.sub_operation, controls
            )
        elif isinstance(gate, cirq.ControlledGate):
            inner = gate.sub_gate.on(*operation.qubits[gate.num_controls() :])
            yield from self._under(gate.control_values, bits, inner, controls)
        elif gate is not None and (template := _template(gate)) is not None:
            self._templates[id(gate)] = gate, template
            yield from (_placed(part, bits, controls) for part in template)
        elif isinstance(gate, cirq.ThreeQubitDiagonalGate):
            # Cirq's own decomposition is wrong on qubits that are not adjacent.
            diagonal = cirq.DiagonalGate(gate.diag_angles_radians)
            yield from self.lower(diagonal.on(*operation.qubits), controls)
        elif (parts := cirq.decompose_once(operation, None)) is not None:
            for inner in parts:
                yield from self.lower(inner, controls)
        elif cirq.is_parameterized(operation):
            raise ValueError(f"The symbolic gate {operation} has no decomposition into rotations.")
        elif (matrix := cirq.unitary(operation, None)) is not None:
            yield Constant(_without_rounding(matrix), bits, controls)
        else:
            raise ValueError(f"The circuit must be unitary, and {operation} is not.")

    def _under(
        self, values: Any, bits: tuple[int, ...], inner: cirq.Operation, controls: Controls
    ) -> Iterator[Gate]:
        for case in sorted(set(values.expand())):
            yield from self.lower(inner, controls + tuple(zip(bits, map(int, case), strict=False)))

    def _bits(self, qubits: Sequence[cirq.Qid]) -> tuple[int, ...]:
        try:
            return tuple([self._bit[qubit] for qubit in qubits])
        except KeyError as error:
            raise ValueError(
                f"The circuit acts on {error.args[0]}, which is not one of the {len(self._bit)} "
                "qubits given."
            ) from None


def _template(gate: cirq.Gate) -> list[Gate] | None:
    """The gate on the bits of its own matrix, or None if it is better decomposed."""
    if isinstance(gate, cirq.IdentityGate | cirq.WaitGate):
        return []
    if gate.num_qubits() > _WIDEST_MATRIX and not isinstance(gate, cirq.MatrixGate):
        return None
    if isinstance(gate, cirq.FSimGate):
        # These are cheaper than its matrix, and than Cirq's decomposition.
        parts = cirq.ISWAP ** (gate.theta * (-2 / np.pi)), cirq.CZ ** (gate.phi / -np.pi)
        return [inner for part in parts for inner in _template(part) or ()]
    if not cirq.is_parameterized(gate):
        if (matrix := cirq.unitary(gate, None)) is None:
            return None
        matrix = _without_rounding(matrix)
        if matrix.dtype == np.float64 or not isinstance(gate, cirq.EigenGate):
            return _constant(matrix)
    elif isinstance(gate, cirq.GlobalPhaseGate):
        return [_symbolic_phase(gate.coefficient)]
    elif not isinstance(gate, cirq.EigenGate) or cirq.is_parameterized(gate._with_exponent(1)):
        return None
    # What is left is an EigenGate whose only symbols are in its exponent.
    generator = sum((s + gate.global_shift) * part for s, part in gate._eigen_components())
    into, terms, back = _exponential(np.asarray(generator, dtype=np.complex128).tobytes())
    return [*into, *(term._replace(angle=gate.exponent) for term in terms), *back]


def _placed(gate: Gate, bits: tuple[int, ...], controls: Controls) -> Gate:
    """Moves a template's gate onto `bits`, under further controls."""
    controls += tuple([(bits[-bit.bit_length()], value) for bit, value in gate.controls])
    if isinstance(gate, Constant):
        targets = tuple([bits[-target.bit_length()] for target in gate.targets])
        return Constant(gate.matrix, targets, controls, gate.name)
    x, z = (sum(b for i, b in enumerate(reversed(bits)) if mask >> i & 1) for mask in gate[:2])
    return Rotation(x, z, gate.angle, gate.scale, controls)


def _own_bits(matrix: Amplitudes) -> tuple[int, ...]:
    return tuple(1 << i for i in reversed(range(len(matrix).bit_length() - 1)))


def _constant(matrix: Amplitudes) -> list[Gate]:
    controls: Controls = ()
    while (half := len(matrix) // 2) > 1 and np.array_equal(matrix[:half], np.eye(half, 2 * half)):
        matrix, controls = matrix[half:, half:].copy(), (*controls, (half, 1))
    for name, named in _NAMED.items():
        if np.array_equal(matrix, named):
            return [Constant(named, _own_bits(named), controls, name)]
    if len(matrix) == 1:
        return [] if matrix[0, 0] == 1 else [Rotation(0, 0, float(np.angle(matrix[0, 0])), -2)]
    if len(matrix) == 2 and matrix.dtype == np.float64:
        turn = Rotation(1, 1, math.atan2(matrix[1, 0], matrix[0, 0]), 2, controls)
        reflection = Constant(_NAMED["SIGN"], (1,), controls, "SIGN")
        return [turn] if np.linalg.det(matrix) > 0 else [reflection, turn]
    return [Constant(matrix, _own_bits(matrix), controls)]


@functools.lru_cache(maxsize=256)
def _exponential(generator_bytes: bytes) -> tuple[Sequence[Gate], Sequence[Any], Sequence[Gate]]:
    """exp(i pi t H) as any change of basis, rotations with t left open, and the way back."""
    entries = np.frombuffer(generator_bytes, dtype=np.complex128)
    generator = entries.reshape(math.isqrt(len(entries)), -1)
    if len(generator) == 4 and generator[1, 2] and not generator[[0, 3]].any():
        # Like iSWAP it mixes only 01 and 10. Between CNOTs it is a controlled one-qubit gate.
        cnot = Constant(_NAMED["NOT"], (1,), ((2, 1),), "NOT")
        into, turns, back = (
            [_placed(gate, (2,), ((1, 1),)) for gate in gates]
            for gates in _exponential(generator[1:3, 1:3].tobytes())
        )
        return [cnot, *into], turns, [*back, cnot]
    terms = _pauli_terms(generator)
    pairs = itertools.combinations(terms, 2)
    if all((a.x & b.z ^ a.z & b.x).bit_count() % 2 == 0 for a, b in pairs):
        return [], terms, []
    levels, basis = np.linalg.eigh(generator)
    into, back = (_constant(_without_rounding(matrix)) for matrix in (basis.conj().T, basis))
    return into, _pauli_terms(np.diag(levels)), back


def _pauli_terms(generator: Amplitudes) -> list[Rotation]:
    index = np.arange(len(generator))
    # Entry (z, x) is the weight of X**x Z**z, and Y = iXZ.
    weights = scipy.linalg.hadamard(len(index)) @ generator[index[:, None] ^ index, index[:, None]]
    weights = weights / len(index)
    return [
        Rotation(x, z, None, -2 * np.pi * (weights[z, x] / 1j ** (x & z).bit_count()).real)
        for z, x in np.argwhere(np.abs(weights) > _ROUNDING).tolist()
    ]


def _symbolic_phase(coefficient: sympy.Expr) -> Rotation:
    base, exponent = coefficient.as_base_exp()
    if base == sympy.E:
        return Rotation(0, 0, sympy.expand(exponent / sympy.I), -2)
    if base.is_number and np.isclose(abs(complex(base)), 1):
        return Rotation(0, 0, exponent, -2 * float(np.angle(complex(base))))
    raise ValueError(f"Write the global phase {coefficient} as sympy.exp(sympy.I * angle).")


def _without_rounding(matrix: Amplitudes) -> Amplitudes:
    """Snaps entries to whole numbers within rounding, and drops an imaginary part that is zero."""
    parts = np.ascontiguousarray(matrix, dtype=np.complex128).view(np.float64)
    if not np.isfinite(parts).all():
        raise ValueError("A gate's matrix is not finite. Check its arguments.")
    whole = np.rint(parts)
    snapped = np.where(np.abs(parts - whole) < _ROUNDING, whole, parts).view(np.complex128)
    return snapped if snapped.imag.any() else snapped.real.copy()
