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
from fractions import Fraction
from typing import NamedTuple, TypeGuard, TypeVar

import cirq
import numpy as np
import scipy.linalg
import sympy
from cirq.ops import AbstractControlValues

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.cirq_internals import eigen_generator, hashable, rotation_angle
from cirq_subpure.circuits.table import Expressions
from cirq_subpure.circuits.written import kept_tags

Part = TypeVar("Part")
Controls = tuple[tuple[int, int], ...]  # (bit, the value that it must have)
# Cirq builds unitaries from exponentials, which leaves this much where a zero belongs.
ROUNDING = 1e-15
# The x and z of each rotation's Pauli operator.
AXES: dict[type, tuple[int, int]] = {cirq.Rx: (1, 0), cirq.Ry: (1, 1), cirq.Rz: (0, 1)}

# With no control, these have no decomposition that takes fewer CNOTs than their Pauli form.
_PAULI_POWERS = (cirq.XPowGate, cirq.YPowGate, cirq.ZPowGate, cirq.ZZPowGate)
_ELEMENTARY = (*_PAULI_POWERS, cirq.CZPowGate, cirq.GlobalPhaseGate)
# By the x and z of a Pauli operator on one qubit.
_ROTATION = {(1, 0): cirq.rx, (1, 1): cirq.ry, (0, 1): cirq.rz}
_TO_Z = {(1, 0): cirq.H, (1, 1): cirq.X**0.5}
_MOST_QUBITS_CHECKED = 8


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

    `name` is "NOT" or "SIGN" for those matrices, which may need no arithmetic.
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


def as_rotations(operation: cirq.Operation) -> list[cirq.Operation]:
    """Constant gates, waits and symbolic rx, ry and rz that equal `operation` up to global phase.

    Raises:
        ValueError: If the operation is symbolic and has no such decomposition.
    """
    parts = list(take_apart(operation, _convert))
    # A processor's circuits have hundreds of pulses, whose decomposition the tests vouch for.
    is_pulse = type(operation.gate) is cirq.PhasedXZGate
    if len(parts) > 1 and len(operation.qubits) <= _MOST_QUBITS_CHECKED and not is_pulse:
        _check_parts(operation, parts)
    return parts


def _check_parts(operation: cirq.Operation, parts: list[cirq.Operation]) -> None:
    """A gate's own decomposition may lose a phase that a control shows, or misplace a qubit."""
    gate = operation.gate
    if isinstance(gate, cirq.ControlledGate) and isinstance(gate.sub_gate, cirq.GlobalPhaseGate):
        return  # It has no decomposition of its own, and may be a phase only at special values.
    # From the parts too, since a gate may not name its symbols.
    names = sorted(cirq.parameter_names([operation, *parts]))
    anywhere = {name: 0.37 + 0.11 * i / len(names) for i, name in enumerate(names)}
    whole = cirq.resolve_parameters(cirq.Circuit(operation), anywhere)
    pieces = cirq.resolve_parameters(cirq.Circuit(parts), anywhere)
    if not has_matrix(pieces, operation.qubits, whole.unitary(operation.qubits), 1e-7):
        raise no_rotations(operation)


def _convert(operation: cirq.Operation, condition: Condition) -> list[cirq.Operation] | None:
    gate, qubits = operation.gate, operation.qubits
    if not cirq.is_parameterized(operation):
        return [condition.on(operation)]
    if not condition.qubits:
        if isinstance(gate, cirq.Rx | cirq.Ry | cirq.Rz | cirq.WaitGate):
            return [gate.on(*qubits)]
        if not isinstance(gate, _ELEMENTARY):
            return None
    elif not isinstance(condition.on(operation).untagged, cirq.ControlledOperation):
        # Cirq has a gate for the controlled form, such as CCZ, whose decomposition suits a line.
        return list(take_apart(condition.on(operation), _convert))
    form = pauli_form(gate)
    if form is None:
        return None
    # The changes of basis undo each other, so they need no control.
    parts = [_constant_gate(change, qubits) for change in form.into_basis]
    for rotation in sorted(form.rotations, key=_narrowest_first):
        parts += _rotation_gates(rotation, qubits, condition)
    return parts + [_constant_gate(change, qubits) for change in form.out_of_basis]


def _narrowest_first(rotation: Rotation) -> tuple[int, int]:
    support = rotation.x | rotation.z
    return support.bit_count(), -support


def _constant_gate(constant: Constant, qubits: Sequence[cirq.Qid]) -> cirq.Operation:
    targets = [qubits[-bit.bit_length()] for bit in constant.targets]
    condition = _with_controls(ALWAYS, constant.controls, qubits)
    return condition.on(cirq.MatrixGate(constant.matrix).on(*targets))


def _rotation_gates(
    rotation: Rotation, qubits: Sequence[cirq.Qid], condition: Condition
) -> Iterable[cirq.Operation]:
    """A rotation about a string of Paulis is one about Z, on a qubit that holds their parity."""
    condition, angle = _with_controls(condition, rotation.controls, qubits), _radians(rotation)
    axes = {
        qubit: axis
        for qubit, shift in zip(qubits, reversed(range(len(qubits))), strict=True)
        if any(axis := (rotation.x >> shift & 1, rotation.z >> shift & 1))
    }
    if not axes:
        # Without a control the phase is global.
        return _phase(-angle / 2, condition) if condition.qubits else []
    *others, target = axes
    if not others:
        return _on_one_qubit(axes[target], angle, target, condition)
    turns = [_TO_Z[axis].on(qubit) for qubit, axis in axes.items() if axis in _TO_Z]
    cnots = list(itertools.starmap(cirq.CNOT, itertools.pairwise(axes)))
    about_z = _on_one_qubit((0, 1), angle, target, condition)
    return [*turns, *cnots, *about_z, *cnots[::-1], *map(cirq.inverse, turns[::-1])]


def _on_one_qubit(
    axis: tuple[int, int], angle: cirq.TParamVal, target: cirq.Qid, condition: Condition
) -> list[cirq.Operation]:
    rotation = _ROTATION[axis]
    if not condition.qubits:
        return [rotation(angle).on(target)]
    # The two halves cancel, unless the controls reverse the second.
    flip = cirq.Z if rotation is cirq.rx else cirq.X
    reverse = condition.on(flip(target))
    return [rotation(angle / 2).on(target), reverse, rotation(-angle / 2).on(target), reverse]


def _phase(angle: cirq.TParamVal, condition: Condition) -> Iterator[cirq.Operation]:
    cases = set(condition.cases())
    states = itertools.product((0, 1), repeat=len(condition.qubits))
    diagonal = cirq.DiagonalGate([angle if state in cases else 0 for state in states])
    return take_apart(diagonal.on(*condition.qubits), _convert)


def _radians(rotation: Rotation) -> cirq.TParamVal:
    """The rotation's angle, with a whole scale or a simple fraction of π kept exact."""
    if rotation.scale == round(rotation.scale):
        return rotation.angle * round(rotation.scale)
    half_turns = Fraction(rotation.scale / np.pi).limit_denominator(64)
    if abs(np.pi * half_turns - rotation.scale) < 1e-14:
        return rotation.angle * half_turns.numerator * sympy.pi / half_turns.denominator
    return rotation.angle * rotation.scale


def _with_controls(
    condition: Condition, controls: Controls, qubits: Sequence[cirq.Qid]
) -> Condition:
    for bit, value in controls:
        condition = condition.also([qubits[-bit.bit_length()]], cirq.ProductOfSums([value]))
    return condition


class RotationForm:
    """A circuit with a plain symbol of its own on every symbolic rotation and wait.

    The two-point shift rule is exact for each of these angles, whatever gates, shared symbols and
    expressions the original had, and every processor can serialise the result.

    Args:
        circuit: Any circuit whose symbolic gates `as_rotations` takes.
        names: Its symbols, in the order of the values that `angles` will be given.
        prefix: What the new symbols' names begin with.

    Attributes:
        circuit: The rewritten circuit.
        names: Its symbols, `{prefix}_0` onwards.
        angles: Maps values of the original symbols to values of `names`.
    """

    def __init__(self, circuit: cirq.OP_TREE, names: Sequence[str], prefix: str) -> None:
        expressions: list[cirq.TParamVal] = []
        operations = []
        for original in cirq.flatten_to_ops(circuit):
            for operation in as_rotations(original):
                gate, symbol = operation.gate, sympy.Symbol(f"{prefix}_{len(expressions)}")
                if isinstance(gate, cirq.Rx | cirq.Ry | cirq.Rz) and cirq.is_parameterized(gate):
                    expressions.append(rotation_angle(gate))
                    operation = type(gate)(rads=symbol).on(*operation.qubits)
                elif isinstance(gate, cirq.WaitGate) and cirq.is_parameterized(gate):
                    expressions.append(gate.duration.total_nanos())
                    operation = cirq.wait(*operation.qubits, nanos=symbol)
                tags = [tag for tag in kept_tags(original) if tag not in operation.tags]
                operations.append(hashable(operation.with_tags(*tags)))
        self.circuit = cirq.FrozenCircuit(operations)
        self.names = tuple(f"{prefix}_{i}" for i in range(len(expressions)))
        self.angles = Expressions(expressions, names)

    def shift_points(self, values: Reals) -> Reals:
        """The angles at these values, and then with each in turn moved by π/2 and by −π/2."""
        centre = self.angles(values)
        return np.vstack(
            [centre, centre + np.kron(np.eye(len(centre)), [[np.pi / 2], [-np.pi / 2]])]
        )

    def shift_gradient(self, values: Reals, moved: Reals) -> Reals:
        """The gradient of a figure that was measured at all of `shift_points` but the first."""
        return self.angles.pullback(values, (moved[::2] - moved[1::2]) / 2)


# On three qubits in a row, as the compiler builds it.
_GATES_IN_CSWAP = 8


def to_gates(circuit: cirq.AbstractCircuit) -> cirq.Circuit:
    """The circuit, up to global phase, in one-qubit gates and powers of CNOT and CZ."""
    parts = cirq.flatten_to_ops(map(_elementary, circuit.all_operations()))
    return cirq.Circuit(part for part in parts if part.qubits)


def most_two_qubit_gates(circuit: cirq.AbstractCircuit) -> int:
    """A bound on the two-qubit gates that a circuit takes, found without decomposing anything."""

    def count(op: cirq.Operation) -> int:
        if op.gate == cirq.CSWAP:
            return _GATES_IN_CSWAP
        return 1 if _is_elementary(op) and len(op.qubits) == 2 else shannon_count(len(op.qubits))

    return sum(map(count, circuit.all_operations()))


def shannon_count(n_qubits: int) -> int:
    """The most two-qubit gates in Cirq's Shannon decomposition of a matrix."""
    if n_qubits < 3:
        return 3 if n_qubits == 2 else 0
    return 4 * shannon_count(n_qubits - 1) + 3 * (1 << (n_qubits - 1))


def _is_elementary(operation: cirq.Operation) -> bool:
    return len(operation.qubits) < 2 or isinstance(operation.gate, cirq.CXPowGate | cirq.CZPowGate)


def _elementary(operation: cirq.Operation) -> cirq.OP_TREE:
    if _is_elementary(operation):
        return operation
    matrix = cirq.unitary(operation).astype(complex)
    return cirq.quantum_shannon_decomposition(list(operation.qubits), matrix)


def is_real_circuit(circuit: cirq.Circuit) -> bool:
    """Whether every gate of a circuit without symbols is a real matrix."""
    return all(np.allclose(cirq.unitary(op).imag, 0) for op in circuit.all_operations())
