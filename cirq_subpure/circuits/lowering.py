"""The one lowering of gates to rotations, under the simulators and the processors' compiler.

`take_apart` opens controls and decompositions until it reaches gates that its caller can use, and
`pauli_form` writes such a gate as rotations. Neither loses a phase, which a control would show.

A `Rotation` or a `Constant` names a qubit by its bit in the index of an amplitude, as a mask: the
last qubit is 1.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard, TypeVar

import cirq
import numpy as np
import scipy.linalg
import sympy
from cirq.ops import AbstractControlValues

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.circuits.cirq_internals import eigen_generator, rotation_angle

Part = TypeVar("Part")
Controls = tuple[tuple[int, int], ...]  # (bit, the value that it must have)

# Cirq builds unitaries from exponentials, which leaves this much where a zero belongs.
ROUNDING = 1e-15
# The x and z of each rotation's Pauli operator.
AXES: dict[type, tuple[int, int]] = {cirq.Rx: (1, 0), cirq.Ry: (1, 1), cirq.Rz: (0, 1)}


class Condition(NamedTuple):
    """The qubits that control an operation, and the values at which it acts."""

    qubits: tuple[cirq.Qid, ...] = ()
    values: AbstractControlValues = cirq.ProductOfSums([])

    def also(self, qubits: Sequence[cirq.Qid], values: AbstractControlValues) -> "Condition":
        """This condition together with another."""
        return Condition((*self.qubits, *qubits), self.values & values)

    def cases(self) -> list[tuple[int, ...]]:
        """Each setting of the qubits at which the operation acts."""
        return sorted({tuple(map(int, case)) for case in self.values.expand()})

    def on(self, operation: cirq.Operation) -> cirq.Operation:
        """The operation under these controls."""
        if not self.qubits:
            return operation
        return operation.controlled_by(*self.qubits, control_values=self.values)


ALWAYS = Condition()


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
    rotation is a phase.
    """

    x: int
    z: int
    angle: cirq.TParamVal
    scale: float
    controls: Controls = ()


Gate = Constant | Rotation


class PauliForm(NamedTuple):
    """A gate, on the bits of its own matrix, as commuting rotations in some basis."""

    into_basis: Sequence[Constant]
    rotations: Sequence[Rotation]
    out_of_basis: Sequence[Constant]


def take_apart(
    operation: cirq.Operation,
    convert: Callable[[cirq.Operation, Condition], Iterable[Part] | None],
    condition: Condition = ALWAYS,
) -> Iterator[Part]:
    """Yields what `convert` makes of the operation, or else of each of its pieces in turn.

    Args:
        operation: Any operation.
        convert: Takes a piece and the controls that it is under. Returns None to have it opened.
        condition: Controls on the whole operation.

    Raises:
        ValueError: If `convert` declines a piece that cannot be opened.
    """
    converted = convert(operation, condition)
    if converted is not None:
        yield from converted
        return
    operation = operation.untagged
    if isinstance(operation, cirq.ControlledOperation):
        condition = condition.also(operation.controls, operation.control_values)
        yield from take_apart(operation.sub_operation, convert, condition)
    elif isinstance(operation.gate, cirq.ControlledGate):
        # This gives a ControlledOperation.
        yield from take_apart(operation.gate.on(*operation.qubits), convert, condition)
    elif (pieces := decomposition(operation)) is not None:
        for piece in pieces:
            yield from take_apart(piece, convert, condition)
    elif cirq.is_parameterized(operation):
        raise no_rotations(operation)
    else:
        raise ValueError(f"The circuit must be unitary, and {operation} is not.")


def decomposition(operation: cirq.Operation) -> Sequence[cirq.Operation] | None:
    """One level of Cirq's decomposition, if there is one."""
    gate = operation.gate
    if isinstance(gate, cirq.ThreeQubitDiagonalGate):
        # Its own decomposition is wrong on qubits that are not adjacent.
        return [cirq.DiagonalGate(gate.diag_angles_radians).on(*operation.qubits)]
    return cirq.decompose_once(operation, None)


def no_rotations(operation: cirq.Operation) -> ValueError:
    """The error for a symbolic operation that cannot be lowered."""
    return ValueError(
        f"The symbolic gate {operation} has no decomposition into rotations. Write it with "
        "rx, ry, rz and constant gates."
    )


def has_matrix(
    operations: cirq.OP_TREE, qubits: Sequence[cirq.Qid], matrix: Amplitudes, atol: float
) -> bool:
    """Whether operations make a matrix, up to global phase.

    Args:
        operations: Constant gates.
        qubits: The order of the matrix's qubits.
        matrix: What they should make.
        atol: The most that an entry may differ by.
    """
    circuit = cirq.Circuit(operations)
    if not circuit.all_qubits() <= set(qubits):
        return False
    return cirq.allclose_up_to_global_phase(circuit.unitary(qubits, qubits), matrix, atol=atol)


def is_plain_rotation(gate: cirq.Gate | None) -> TypeGuard[cirq.Rx | cirq.Ry | cirq.Rz]:
    """Whether the gate is Cirq's own rx, ry or rz. A subclass might have another matrix."""
    return type(gate) in AXES


def pauli_form(gate: cirq.Gate | None) -> PauliForm | None:
    """A symbolic global phase or a `cirq.EigenGate` as rotations. None for any other gate."""
    if is_plain_rotation(gate):
        x, z = AXES[type(gate)]
        return PauliForm((), [Rotation(x, z, rotation_angle(gate), 1)], ())
    if isinstance(gate, cirq.GlobalPhaseGate):
        return PauliForm((), [Rotation(0, 0, _phase_angle(gate.coefficient), -2)], ())
    if not isinstance(gate, cirq.EigenGate):
        return None
    generator = eigen_generator(gate)
    if generator is None:
        return None
    form = _exponential(generator.tobytes())
    return form._replace(rotations=[each._replace(angle=gate.exponent) for each in form.rotations])


def own_bits(matrix: Amplitudes) -> tuple[int, ...]:
    """The bits of a matrix's qubits, most significant first."""
    n_qubits = len(matrix).bit_length() - 1
    return tuple(1 << i for i in reversed(range(n_qubits)))


Placed = TypeVar("Placed", Constant, Rotation, Gate)


def placed(gate: Placed, bits: Sequence[int], controls: Controls) -> Placed:
    """Moves a gate from the bits of its own matrix.

    Args:
        gate: The gate.
        bits: Where its qubits go, most significant first.
        controls: Further controls to put it under.
    """
    controls += tuple([(bits[-bit.bit_length()], value) for bit, value in gate.controls])
    if isinstance(gate, Constant):
        targets = tuple([bits[-bit.bit_length()] for bit in gate.targets])
        return Constant(gate.matrix, targets, controls, gate.name)
    return Rotation(_moved(gate.x, bits), _moved(gate.z, bits), gate.angle, gate.scale, controls)


def _moved(mask: int, bits: Sequence[int]) -> int:
    return sum([bit for i, bit in enumerate(reversed(bits)) if mask >> i & 1])


@functools.lru_cache(maxsize=256)
def _exponential(generator_bytes: bytes) -> PauliForm:
    """exp(iπH), for a matrix H that is given as bytes so that it can be cached."""
    entries = np.frombuffer(generator_bytes, dtype=np.complex128)
    generator = entries.reshape(math.isqrt(len(entries)), -1)
    if len(generator) == 4 and generator[1, 2] and not generator[[0, 3]].any():
        return _between_cnots(_exponential(generator[1:3, 1:3].tobytes()))
    terms = _pauli_terms(generator)
    if all(itertools.starmap(_commute, itertools.combinations(terms, 2))):
        return PauliForm((), terms, ())
    levels, basis = np.linalg.eigh(generator)
    into, back = Constant(basis.conj().T, own_bits(basis)), Constant(basis, own_bits(basis))
    return PauliForm([into], _pauli_terms(np.diag(levels)), [back])


def _between_cnots(form: PauliForm) -> PauliForm:
    """A gate that mixes only 01 and 10, as iSWAP does, from the one-qubit gate that it is there."""
    first, second = 2, 1
    cnot = Constant(np.array([[0.0, 1.0], [1.0, 0.0]]), (second,), ((first, 1),))

    def controlled(gates: Sequence[Placed]) -> list[Placed]:
        return [placed(gate, (first,), ((second, 1),)) for gate in gates]

    into, back = controlled(form.into_basis), controlled(form.out_of_basis)
    return PauliForm([cnot, *into], controlled(form.rotations), [*back, cnot])


def _commute(a: Rotation, b: Rotation) -> bool:
    clashes = (a.x & b.z) ^ (a.z & b.x)
    return clashes.bit_count() % 2 == 0


def _pauli_terms(generator: Amplitudes) -> list[Rotation]:
    """A rotation for each Pauli operator in H. If they commute, their product is exp(iπH)."""
    index = np.arange(len(generator))
    column = index[:, None]
    # Entry (z, x) is the weight of X**x Z**z.
    weights = scipy.linalg.hadamard(len(index)) @ generator[column ^ index, column] / len(index)
    terms = []
    for z, x in np.argwhere(np.abs(weights) > ROUNDING).tolist():
        weight = weights[z, x] / 1j ** (x & z).bit_count()  # Each Y is iXZ.
        terms.append(Rotation(x, z, 1, -2 * np.pi * weight.real))
    return terms


def _phase_angle(coefficient: cirq.TParamValComplex) -> cirq.TParamVal:
    """-i log(coefficient), which is real only where the coefficient is a phase."""
    angle = sympy.S.Zero
    for factor in sympy.Mul.make_args(sympy.sympify(coefficient)):
        base, exponent = factor.as_base_exp()
        if base.is_number and np.isclose(abs(complex(base)), 1):
            angle += exponent * float(np.angle(complex(base)))
        else:
            angle += sympy.expand_mul(exponent * sympy.log(base) / sympy.I)
    return angle
