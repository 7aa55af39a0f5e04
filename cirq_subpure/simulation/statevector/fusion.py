"""A Cirq circuit as rotations and matrices, fused into few passes over a tile."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits import lowering
from cirq_subpure.circuits.cirq_internals import rotation_angle
from cirq_subpure.circuits.lowering import (
    Condition,
    Constant,
    Controls,
    Gate,
    Rotation,
    own_bits,
    placed,
)

# A constant gate on more qubits than this is decomposed if it can be.
_WIDEST_MATRIX = 4
_NAMED = {"NOT": np.eye(2)[[1, 0]], "SIGN": np.diag([1.0, -1.0])}
_SWAP = cirq.unitary(cirq.SWAP)


def kernel_gates(circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> list[Gate]:
    """Returns gates whose product is the circuit's unitary, global phase included.

    Raises:
        ValueError: If an operation is not unitary, cannot be decomposed or acts outside `qubits`.
    """
    bit_of = {qubit: 1 << i for i, qubit in enumerate(reversed(qubits))}
    if len(bit_of) != len(qubits):
        raise ValueError(f"The qubit order {list(qubits)} names a qubit twice.")
    for qubit in qubits:
        if qubit.dimension != 2:
            raise ValueError(f"Only qubits are supported, and {qubit} is not one.")
    # Keyed by identity, since gates that compare equal may differ in global phase. Each entry
    # holds its gate, so the identity is not reused.
    templates: dict[int, tuple[cirq.Gate | None, list[Gate] | None]] = {}

    def bit(qubit: cirq.Qid) -> int:
        if qubit not in bit_of:
            raise ValueError(
                f"The circuit acts on {qubit}, which is not one of the {len(qubits)} qubits given."
            )
        return bit_of[qubit]

    def convert(operation: cirq.Operation, condition: Condition) -> list[Gate] | None:
        bits, gate = list(map(bit, operation.qubits)), operation.gate
        if id(gate) not in templates:
            templates[id(gate)] = gate, _template(gate)
        _, template = templates[id(gate)]
        if template is None:
            template = _as_matrix(operation.untagged)
        if template is None:
            return None
        cases = condition.cases() if condition.qubits else [()]
        each = [tuple(zip(map(bit, condition.qubits), case, strict=True)) for case in cases]
        return [placed(part, bits, controls) for controls in each for part in template]

    operations = cirq.flatten_to_ops(circuit)
    return [gate for operation in operations for gate in lowering.take_apart(operation, convert)]


def is_real(gate: Gate) -> bool:
    """Whether the gate's matrix is real at every angle."""
    if isinstance(gate, Constant):
        return gate.matrix.dtype == np.float64
    return (gate.x & gate.z).bit_count() % 2 == 1


def _as_matrix(operation: cirq.Operation) -> list[Gate] | None:
    """A unitary operation that cannot be taken apart, as one matrix. None for any other."""
    is_controlled = isinstance(operation, cirq.ControlledOperation)
    if is_controlled or isinstance(operation.gate, cirq.ControlledGate):
        return None
    if cirq.is_parameterized(operation) or lowering.decomposition(operation) is not None:
        return None
    matrix = cirq.unitary(operation, None)
    return None if matrix is None else _simplified(matrix)


def _template(gate: cirq.Gate | None) -> list[Gate] | None:
    """The gate on the bits of its own matrix, or None if it is better taken apart."""
    if lowering.is_plain_rotation(gate):
        return [Rotation(*lowering.AXES[type(gate)], rotation_angle(gate), 1)]
    if gate is None or isinstance(gate, cirq.ControlledGate):
        return None
    if isinstance(gate, cirq.IdentityGate | cirq.WaitGate):
        return []
    if gate.num_qubits() > _WIDEST_MATRIX and not isinstance(gate, cirq.MatrixGate):
        return None
    if isinstance(gate, cirq.FSimGate):
        # These are cheaper than its matrix, and than Cirq's decomposition.
        return _sequence_template(
            cirq.ISWAP ** (gate.theta * (-2 / np.pi)), cirq.CZ ** (gate.phi / -np.pi)
        )
    if not cirq.is_parameterized(gate):
        matrix = cirq.unitary(gate, None)
        if matrix is None:
            return None
        has_rotations = isinstance(gate, cirq.EigenGate | cirq.PhasedXZGate)
        if not has_rotations or np.isrealobj(_without_rounding(matrix)):
            return _simplified(matrix)
    if isinstance(gate, cirq.PhasedXZGate):
        # Rotations about Y fuse better than those about X, and a layer's about Z share their
        # passes, so the last two cost no more than one.
        axis = gate.axis_phase_exponent - 0.5
        return _sequence_template(
            cirq.Z**-axis, cirq.Y**gate.x_exponent, cirq.Z**axis, cirq.Z**gate.z_exponent
        )
    if type(gate) is cirq.CZPowGate and not gate.global_shift:
        # It visits a quarter of the amplitudes, and its Pauli rotations would visit all.
        return [Rotation(0, 0, gate.exponent, -2 * np.pi, ((2, 1), (1, 1)))]
    form = lowering.pauli_form(gate)
    if form is None:
        return None
    return [*_all_simplified(form.into_basis), *form.rotations, *_all_simplified(form.out_of_basis)]


def _sequence_template(*gates: cirq.Gate) -> list[Gate]:
    """The template of gates that follow each other on the same qubits."""
    return [part for gate in gates for part in _template(gate) or ()]


def _all_simplified(constants: Sequence[Constant]) -> list[Gate]:
    return [
        placed(part, constant.targets, constant.controls)
        for constant in constants
        for part in _simplified(constant.matrix)
    ]


def _simplified(matrix: Amplitudes) -> list[Gate]:
    """A matrix with its controls taken out, and as a named gate or a rotation if it is one."""
    matrix = _without_rounding(matrix)
    controls: Controls = ()
    half = len(matrix) // 2
    while half > 1 and np.array_equal(matrix[:half], np.eye(half, 2 * half)):
        controls += ((half, 1),)
        matrix = matrix[half:, half:].copy()
        half //= 2
    for name, named in _NAMED.items():
        if np.array_equal(matrix, named):
            return [Constant(named, (1,), controls, name)]
    if np.array_equal(matrix, _SWAP):
        outer = Constant(_NAMED["NOT"], (1,), ((2, 1),), "NOT")
        return [outer, Constant(_NAMED["NOT"], (2,), ((1, 1), *controls), "NOT"), outer]
    if len(matrix) == 1:
        return [] if matrix[0, 0] == 1 else [Rotation(0, 0, float(np.angle(matrix[0, 0])), -2)]
    if len(matrix) == 2 and matrix.dtype == np.float64:
        rotation = Rotation(1, 1, math.atan2(matrix[1, 0], matrix[0, 0]), 2, controls)
        reflection = Constant(_NAMED["SIGN"], (1,), controls, "SIGN")
        return [rotation] if np.linalg.det(matrix) > 0 else [reflection, rotation]
    return [Constant(matrix, own_bits(matrix), controls)]


def _without_rounding(matrix: Amplitudes) -> Amplitudes:
    """Snaps entries to whole numbers within rounding, and drops an imaginary part that is zero."""
    parts = np.ascontiguousarray(matrix, dtype=np.complex128).view(np.float64)
    if not np.isfinite(parts).all():
        raise ValueError("A gate's matrix is not finite. Check its arguments.")
    whole = np.rint(parts)
    snapped = np.where(np.abs(parts - whole) < lowering.ROUNDING, whole, parts).view(np.complex128)
    return snapped if snapped.imag.any() else snapped.real.copy()


def parity(mask: int) -> int:
    """1 if an odd number of bits is set, else 0."""
    return mask.bit_count() & 1


def parities(masks: Integers) -> Integers:
    """`parity` of each."""
    return np.bitwise_count(masks).astype(np.int64) & 1


def addresses_where(n_bits: int, conditions: Iterable[tuple[int, int]]) -> Integers:
    """The addresses at which the bits of each mask have the parity that is given with it."""
    addresses = np.arange(1 << n_bits)
    for mask, value in conditions:
        addresses = addresses[parities(addresses & mask) == value]
    return addresses


def bits_of(mask: int) -> Iterator[int]:
    """The set bits of `mask`, lowest first, each as a mask."""
    while mask:
        lowest = mask & -mask
        yield lowest
        mask ^= lowest


class Flip(NamedTuple):
    """The real Pauli operator that takes address p to p ^ x, times (-1)**(negative + z.p)."""

    x: int
    z: int = 0
    negative: int = 0

    def after(self, other: "Flip") -> "Flip":
        """The product that applies `other` first."""
        negative = self.negative ^ other.negative ^ parity(self.z & other.x)
        return Flip(self.x ^ other.x, self.z ^ other.z, negative)


class Frame:
    """How the amplitudes stored in a tile stand for the state, after the gates absorbed so far.

    Args:
        bits: The qubits in the tile. The i-th starts as bit i of the address.

    Attributes:
        x: For each qubit, what its X does to the stored amplitudes.
        z: For each qubit, the address bits whose parity, relative to `origin`, is its value.
        origin: The address of the amplitude of |0...0>.
        negative: Whether that amplitude is stored negated.
    """

    def __init__(self, bits: Sequence[int]) -> None:
        self.x = {bit: Flip(1 << i) for i, bit in enumerate(bits)}
        self.z = {bit: 1 << i for i, bit in enumerate(bits)}
        self.origin = self.negative = 0

    def absorb(self, gate: Constant) -> bool:
        """Takes in an X, Z, CNOT or CZ, and says whether the gate was one."""
        _, targets, controls, name = gate
        if name is None or len(controls) > 1:
            return False
        target = targets[0]
        for control, _ in controls:
            if name == "NOT":
                self.x[control] = self.x[control].after(self.x[target])
                self.z[target] ^= self.z[control]
            else:
                self.x[control] = self.x[control].after(self._z_flip(target))
                self.x[target] = self.x[target].after(self._z_flip(control))
        # A gate controlled on 0 is the gate controlled on 1, then the bare gate.
        if not controls or controls[0][1] == 0:
            x, z, negative = self.x[target]
            if name == "NOT":
                self.negative ^= negative ^ parity(z & self.origin)
                self.origin ^= x
            else:
                self.x[target] = Flip(x, z, negative ^ 1)
        return True

    def locate(self, flip: Flip) -> Flip:
        """What an operator on the qubits does to the stored amplitudes."""
        located = Flip(0, 0, flip.negative)
        for bit in bits_of(flip.z):
            located = self._z_flip(bit).after(located)
        for bit in bits_of(flip.x):
            located = self.x[bit].after(located)
        return located

    def conditions(self, controls: Controls) -> Controls:
        """Controls as pairs of address bits and the parity that they must have."""
        return tuple(
            [(self.z[b], value ^ parity(self.z[b] & self.origin)) for b, value in controls]
        )

    def has_signs(self, bits: Sequence[int]) -> bool:
        """Whether the stored signs depend on any of these qubits."""
        return any(self.x[bit].z or self.x[bit].negative for bit in bits)

    def take_signs(self) -> Integers:
        """The addresses that are stored negated. From now on, none counts as such."""
        addresses, negative = np.array([self.origin]), np.array([self.negative])
        for bit, flip in self.x.items():
            negative = np.append(negative, negative ^ flip.negative ^ parities(addresses & flip.z))
            addresses = np.append(addresses, addresses ^ flip.x)
            self.x[bit] = Flip(flip.x)
        self.negative = 0
        return np.sort(addresses[negative == 1])

    def _z_flip(self, bit: int) -> Flip:
        return Flip(0, self.z[bit], parity(self.z[bit] & self.origin))


# Three rotations mix 8 amplitudes. With 8 of the cotangent, that is what 32 registers can hold.
MOST_LEVELS = 3
# Each class of a multiplexed pass costs a sine and a cosine.
_CLASSES_PER_ROTATION = 4
# Bounds the time to compile; a layer of the widest tile takes far fewer passes.
_LOOK_BACK = 16
# A Pauli operator fits one integer, with x above this many bits and z below.
_Z_BITS = 32


class RealRotation(NamedTuple):
    """The real rotation exp(weight * angles[angle] * generator), where the controls hold."""

    generator: Flip
    angle: int
    weight: float
    controls: Controls


RealGate = Constant | RealRotation


@dataclasses.dataclass(slots=True)
class RotationPass:
    """Commuting rotations that share one pass, in terms of addresses.

    They are *multiplexed* if all pair the same addresses: then they add up to one rotation, whose
    angle depends on the address. Otherwise each is a level of a butterfly. Either no level's sign
    depends on another's flip (as for Ry gates), or all share one sign and are *twisted* (Rx gates).
    Levels may each have one control of their own, as iSWAP gates do. `by_case` then divides them.

    Attributes:
        rotations: The rotations.
        paulis: Operators that generate all of the pass's action.
        selectors: A basis of the address parities on which a multiplexed angle depends.
    """

    rotations: list[RealRotation]
    paulis: list[int]
    selectors: list[int] = dataclasses.field(default_factory=list)

    @property
    def is_multiplexed(self) -> bool:
        return self.rotations[0].generator.x == self.rotations[-1].generator.x

    @property
    def is_twisted(self) -> bool:
        return (
            not self.is_multiplexed
            and self.rotations[0].generator.z == self.rotations[1].generator.z
        )

    def admit(self, rotation: RealRotation) -> bool:
        """Adds a rotation that commutes with these, if it fits, and says whether it did."""
        x, z, _ = rotation.generator
        first = self.rotations[0]
        if any(rotation.controls != other.controls for other in self.rotations):
            if not (self._has_room_for_control(rotation) and self._has_level_for(x, z)):
                return False
            self.paulis += _paulis(rotation)
        elif x == first.generator.x and self.is_multiplexed:
            selector = _reduced(z ^ first.generator.z, self.selectors)
            if selector:
                if 2 << len(self.selectors) > _CLASSES_PER_ROTATION * (len(self.rotations) + 1):
                    return False
                self.selectors.append(selector)
                self.paulis.append(selector)
        elif self._has_level_for(x, z):
            self.paulis.append(x << _Z_BITS | z)
        else:
            return False
        self.rotations.append(rotation)
        return True

    def by_case(self) -> Iterator["RotationPass"]:
        """Passes whose levels share their controls, and which visit no amplitude twice."""
        if self.rotations[0].controls == self.rotations[-1].controls:
            yield self
            return
        masks = [rotation.controls[0][0] for rotation in self.rotations]
        for controls in itertools.product(*([(mask, 0), (mask, 1)] for mask in masks)):
            acting = [rotation for rotation in self.rotations if rotation.controls[0] in controls]
            if acting:
                yield RotationPass(
                    [rotation._replace(controls=controls) for rotation in acting], self.paulis
                )

    def _has_room_for_control(self, rotation: RealRotation) -> bool:
        """Whether each rotation would have one control, which the others' do not decide."""
        every = [*self.rotations, rotation]
        return (
            all(len(each.controls) == 1 for each in every)
            and len(basis_of(each.controls[0][0] for each in every)) == len(every)
            and all(rotation.generator.x != each.generator.x for each in self.rotations)
        )

    def _has_level_for(self, x: int, z: int) -> bool:
        if len(self.rotations) >= MOST_LEVELS:
            return False
        others = [rotation.generator for rotation in self.rotations]
        if len(others) > 1 and self.is_multiplexed:
            return False
        if all(z == other.z and x != other.x for other in others):
            return True
        return not self.is_twisted and not any(parity(z & other.x) for other in others)


class DensePass(NamedTuple):
    """A constant matrix. Its targets all read 0 at the `bases`, and `flips` change them."""

    matrix: Reals
    flips: list[int]
    bases: Integers
    paulis: list[int]


Pass = RotationPass | DensePass


def _reduced(mask: int, basis: Iterable[int]) -> int:
    """`mask` modulo the span of a basis that `basis_of` could have made."""
    for vector in basis:
        mask = min(mask, mask ^ vector)
    return mask


def basis_of(masks: Iterable[int]) -> list[int]:
    """A basis of the masks' span over GF(2), by Gaussian elimination in their order."""
    basis: list[int] = []
    for mask in masks:
        if rest := _reduced(mask, basis):
            basis.append(rest)
    return basis


def fuse(gates: Iterable[RealGate], bits: Sequence[int]) -> tuple[list[Pass], Frame]:
    """Returns passes that apply the gates to a tile of `bits`, and the frame that they leave.

    That frame has no signs: it only moves amplitudes.
    """
    frame = Frame(bits)
    passes: list[Pass] = []

    def apply_signs() -> None:
        # The frame changes, so no rotation may be moved before this.
        every = [1 << (i + shift) for i in range(len(bits)) for shift in (0, _Z_BITS)]
        passes.append(DensePass(-np.eye(1), [], frame.take_signs(), every))

    for gate in gates:
        if isinstance(gate, RealRotation):
            generator, conditions = frame.locate(gate.generator), frame.conditions(gate.controls)
            _place(RealRotation(generator, gate.angle, gate.weight, conditions), passes)
        elif not frame.absorb(gate):
            if frame.has_signs(gate.targets):
                apply_signs()
            flips = [frame.x[target].x for target in reversed(gate.targets)]
            conditions = frame.conditions(gate.controls + tuple((t, 0) for t in gate.targets))
            paulis = [x << _Z_BITS for x in flips] + [z for z, _ in conditions]
            bases = addresses_where(len(bits), conditions)
            passes.append(DensePass(gate.matrix, flips, bases, paulis))
    if frame.negative or frame.has_signs(bits):
        apply_signs()
    cases = [each.by_case() if isinstance(each, RotationPass) else [each] for each in passes]
    return list(itertools.chain(*cases)), frame


def count_opening(passes: list[Pass]) -> int:
    """How many of the first passes are rotations that all commute."""
    paulis: list[int] = []
    for i, fused in enumerate(passes[:_LOOK_BACK]):
        if not isinstance(fused, RotationPass) or not _commute(fused.paulis, paulis):
            return i
        paulis += fused.paulis
    return min(len(passes), _LOOK_BACK)


def _commute(first: list[int], second: list[int]) -> bool:
    for pauli in first:
        x, z = divmod(pauli, 1 << _Z_BITS)
        # With one's halves exchanged, Pauli operators commute if they share an even count of bits.
        exchanged = z << _Z_BITS | x
        for other in second:
            if (exchanged & other).bit_count() & 1:
                return False
    return True


def _paulis(rotation: RealRotation) -> list[int]:
    x, z, _ = rotation.generator
    return [x << _Z_BITS | z, *(mask for mask, _ in rotation.controls)]


def _place(rotation: RealRotation, passes: list[Pass]) -> None:
    """Puts the rotation in the earliest pass that it can reach and that has room."""
    paulis = _paulis(rotation)
    reachable = []
    for earlier in reversed(passes[-_LOOK_BACK:]):
        if not _commute(paulis, earlier.paulis):
            break
        if isinstance(earlier, RotationPass):
            reachable.append(earlier)
    if not any(earlier.admit(rotation) for earlier in reversed(reachable)):
        passes.append(RotationPass([rotation], paulis))
