"""Splits a circuit into segments that fit the cache, and assembles their code."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.circuits.lowering import Constant, Controls, Gate, Rotation
from cirq_subpure.simulation.statevector.fusion import (
    DensePass,
    Flip,
    Pass,
    RealGate,
    RealRotation,
    RotationPass,
    addresses_where,
    basis_of,
    bits_of,
    count_opening,
    fuse,
    is_real,
    parities,
    parity,
)
from cirq_subpure.simulation.statevector.lanes import LANE_BITS, LANES

# A rotation is a shear times a cosine. Where a pass turns every amplitude by the same angles, its
# cosines are a factor of the whole state. So a pass of SHEARS leaves them out, and the SCALING
# pass before it applies them with its own.
ROTATIONS, SCALING, SHEARS, DENSE = range(4)
# A level can grow the state and its cotangent by 1e16 each, and their product must stay finite.
_SHEARS_PER_SCALING = 3

# At each of its bases, a pass mixes the amplitudes that its flips lead to by XOR. Addresses count
# floats, so they are multiples of LANES.
#
#   kind         shape                        operand           flips
#   DENSE        rows of the matrix           where it starts   one for each row
#   the others   levels, negated if twisted   the first slot    one for each level
#
# `flips` and `bases` are places in the code's addresses. A multiplexed pass has 2**n_selectors
# classes, each with a slot and `count` bases of its own.
_FIELDS = "kind", "shape", "operand", "flips", "bases", "count", "n_selectors"
PASS = np.dtype([(name, np.int64) for name in _FIELDS], align=True)
# A slot holds one angle that a pass turns by. It is a weighted sum of the circuit's angles.
TERM = np.dtype([("slot", np.int64), ("angle", np.int64), ("weight", np.float64)], align=True)


class Code(NamedTuple):
    """All that the kernels need to run a list of passes on a tile.

    The first `n_opening` passes commute and begin the circuit, so a gradient need not undo them.
    `cost` is about how many multiply-adds take one float through all and back, with its slopes.
    """

    passes: NDArray[np.void]
    terms: NDArray[np.void]
    addresses: Integers
    matrices: Reals
    n_slots: int
    n_bits: int
    n_opening: int
    cost: float


def assemble(passes: Iterable[Pass], n_bits: int, n_opening: int) -> Code:
    """The code for passes over a tile of `n_bits` qubits."""
    terms: list[tuple[int, int, float]] = []
    rows, addresses, matrices = [], [np.zeros(0, np.int64)], [np.zeros(0)]
    n_slots = n_addresses = n_entries = n_uniform = cost = 0
    for fused in passes:
        if isinstance(fused, DensePass):
            flips, bases = span(fused.flips), fused.bases[None]
            kind, shape, operand = DENSE, len(flips), n_entries
            matrices.append(fused.matrix.ravel())
            n_entries += fused.matrix.size
            cost += 3 * fused.matrix.size * bases.size
        else:
            flips, bases = _flips_and_bases(fused, n_bits)
            kind, shape, operand = ROTATIONS, len(flips) * (-1) ** fused.is_twisted, n_slots
            if bases.shape[1] << len(flips) == 1 << n_bits:
                kind = SHEARS if n_uniform % (_SHEARS_PER_SCALING + 1) else SCALING
                n_uniform += 1
            terms += _terms(fused, bases[:, 0].tolist(), n_slots)
            n_slots += len(flips) * len(bases)
            cost += (bases.size << len(flips)) * (4 * len(flips) + 3 * (kind != SHEARS))
        places = n_addresses, n_addresses + len(flips)
        rows.append((kind, shape, operand, *places, bases.shape[1], len(bases).bit_length() - 1))
        addresses += [flips, bases.ravel()]
        n_addresses += len(flips) + bases.size
    return Code(
        np.array(rows, PASS),
        np.array(terms, TERM),
        np.concatenate(addresses) * LANES,
        np.concatenate(matrices),
        n_slots,
        n_bits,
        n_opening,
        cost / 2**n_bits,
    )


def _flips_and_bases(fused: RotationPass, n_bits: int) -> tuple[Integers, Integers]:
    """A flip for each level, and a row of bases for each class of addresses that turn alike."""
    generators = [rotation.generator for rotation in fused.rotations]
    levels = generators[:1] if fused.is_multiplexed else generators
    controls = fused.rotations[0].controls
    conditions = [*controls, *((level.z, 0) for level in levels)]
    if fused.is_twisted:
        # Two flips together keep the shared sign, so they would lead from one base to another.
        pairs = basis_of(level.x ^ levels[0].x for level in levels)
        conditions += [(1 << (pair.bit_length() - 1), 0) for pair in pairs]
    bases = addresses_where(n_bits, conditions)
    # A selector that the controls already decide makes no further classes.
    selectors = basis_of([*dict(controls), *fused.selectors])[len(controls) :]
    for selector in selectors:
        bases = bases[np.argsort(parities(bases & selector), kind="stable")]
    return np.array([level.x for level in levels]), bases.reshape(1 << len(selectors), -1)


def _terms(fused: RotationPass, bases: list[int], first: int) -> Iterator[tuple[int, int, float]]:
    """The slot, angle and weight of each rotation, given a base of each class."""
    steps = [bases[1 << j] ^ bases[0] for j in range(len(bases).bit_length() - 1)]
    for slot, (generator, angle, weight, _) in enumerate(fused.rotations):
        if fused.is_multiplexed:
            slot = sum(parity(generator.z & step) << j for j, step in enumerate(steps))
        negative = generator.negative ^ parity(generator.z & bases[0])
        yield first + slot, angle, -weight if negative else weight


def span(flips: Iterable[int]) -> Integers:
    """Entry i is the XOR of the flips that the bits of i select."""
    offsets = np.zeros(1, dtype=np.int64)
    for flip in flips:
        offsets = np.concatenate([offsets, offsets ^ flip])
    return offsets


# A tile and its cotangent take 2**(bits + 7) bytes, which should fit the second-level cache.
TILE_BITS = 13
# A smaller tile would be gathered from too many short runs of memory.
_LEAST_TILE_BITS = 11
# The gates that are looked at to choose a segment's qubits. Bounds the time to compile.
_WINDOW = 1024


class Layout(NamedTuple):
    """Where the amplitudes of a segment's tiles are, in a batch of states and in the tile.

    Attributes:
        addresses: Where each amplitude of a tile is in it.
        offsets: Where each is in a state, from the start of its lane.
        lanes: Where a lane starts in a state, for each setting of the qubits outside the tile.
    """

    addresses: Integers
    offsets: Integers
    lanes: Integers


class Segment(NamedTuple):
    """Passes that run on each tile in the cache, with the layouts before and after them."""

    code: Code
    entry: Layout
    exit: Layout


def compile_segments(gates: Sequence[Gate], n_qubits: int, *, is_complex: bool) -> list[Segment]:
    """Compiles gates, whose angles are indices, to run on states that are viewed as floats.

    In that view a complex state is a real one with a last qubit that tells the imaginary part from
    the real, and multiplying by i is a rotation of that qubit. So the kernels are all real. There
    is always a first segment, and it visits every amplitude.
    """
    real_gates = [_as_real(gate, int(is_complex)) for gate in gates]
    everything = (1 << (n_qubits + is_complex)) - 1
    if everything.bit_length() <= TILE_BITS:
        return [_segment(real_gates, everything, (), everything, is_first=True)]
    parts = _split(real_gates, everything, int(is_complex))
    return [_segment(*part, everything, is_first=i == 0) for i, part in enumerate(parts)]


def relocated(segments: Sequence[Segment], strides: Mapping[int, int]) -> list[Segment]:
    """Segments that read states as usual, and from then on keep each qubit at a new stride."""

    def moved(offsets: Integers) -> Integers:
        has_bit = (offsets[:, None] & list(strides)) != 0
        return np.asarray(has_bit @ list(strides.values()))

    found: list[Segment] = []
    for code, before, after in segments:
        offsets, lanes = moved(after.offsets), moved(after.lanes)
        # In order, a tile goes through memory once, and its lanes are side by side if they can be.
        inside, outside = np.argsort(offsets), np.argsort(lanes)
        entry = Layout(before.addresses[inside], offsets[inside], lanes[outside])
        leaving = entry._replace(addresses=after.addresses[inside])
        if not found:
            entry = before._replace(lanes=before.lanes[outside])
        found.append(Segment(code, entry, leaving))
    return found


def _as_real(gate: Gate, shift: int) -> RealGate:
    controls = tuple([(bit << shift, value) for bit, value in gate.controls])
    if isinstance(gate, Rotation):
        # -iP is i**(ys - 1) X**x Z**z, and a factor i is XZ on the last qubit.
        ys = (gate.x & gate.z).bit_count()
        times_i = 1 - ys % 2
        negative = (ys - 1) // 2 % 2
        generator = Flip(gate.x << shift | times_i, gate.z << shift | times_i, negative)
        return RealRotation(generator, int(gate.angle), gate.scale / 2, controls)
    targets = tuple([bit << shift for bit in gate.targets])
    if is_real(gate):
        return Constant(gate.matrix, targets, controls, gate.name)
    # Each entry a + ib becomes the block [[a, -b], [b, a]].
    blocks = (gate.matrix.conj()[:, None] * [[1], [1j]]).reshape(-1, len(gate.matrix))
    return Constant(np.ascontiguousarray(blocks).view(np.float64), (*targets, 1), controls)


def _targets(gate: RealGate) -> int:
    return sum(gate.targets) if isinstance(gate, Constant) else gate.generator.x | gate.generator.z


def _support(gate: RealGate) -> int:
    return _targets(gate) | sum(bit for bit, _ in gate.controls)


def _split(
    gates: list[RealGate], everything: int, imaginary_bit: int
) -> Iterator[tuple[list[RealGate], int, Controls]]:
    """Yields the gates of each segment, the qubits in its tiles, and controls on all of it."""
    # Every tile has room for the imaginary part's bit. Gates that share only it still commute.
    waiting = [(_support(gate) & ~imaginary_bit, gate) for gate in gates]
    while True:
        supports = [support for support, _ in waiting[:_WINDOW]]
        inside = _filled(_joined(imaginary_bit, supports), supports)
        left: list[tuple[int, RealGate]] = []
        taken, blocked = [], everything ^ inside
        for i, (support, gate) in enumerate(waiting):
            if len(left) == _WINDOW:
                left += waiting[i:]
                break
            if support & blocked:
                blocked |= support
                left.append((support, gate))
            else:
                taken.append(gate)
        used = functools.reduce(operator.or_, map(_support, taken), 0)
        yield taken, _padded(used, everything), ()
        waiting = left
        while waiting and (waiting[0][0] | imaginary_bit).bit_count() > TILE_BITS:
            # Too wide for a tile, so its controls choose the tiles instead.
            gate = waiting.pop(0)[1]
            free = everything - sum(bit for bit, _ in gate.controls)
            yield [gate._replace(controls=())], _padded(_targets(gate), free), gate.controls
        if not waiting:
            return


def _joined(inside: int, supports: list[int]) -> int:
    """Adds the qubits of the next entangling gates. One-qubit gates can wait for any segment."""
    blocked = 0
    for i, support in enumerate(supports):
        if support & blocked or (inside | support).bit_count() > TILE_BITS:
            blocked |= support
        elif i == 0 or support.bit_count() > 1:
            inside |= support
    return inside


def _filled(inside: int, supports: Iterable[int]) -> int:
    """Adds each support that still fits the tile."""
    for support in supports:
        if (inside | support).bit_count() <= TILE_BITS:
            inside |= support
    return inside


def _padded(inside: int, free: int) -> int:
    """Adds idle qubits to a small tile. The lowest are left to make its lanes."""
    idle = list(bits_of(free & ~inside))[LANE_BITS:]
    return inside | sum(idle[: max(0, min(_LEAST_TILE_BITS, TILE_BITS) - inside.bit_count())])


def _segment(
    gates: list[RealGate], inside: int, controls: Controls, everything: int, is_first: bool
) -> Segment:
    bits = list(bits_of(inside))
    passes, frame = fuse(gates, bits)
    outside = everything - inside - sum(bit for bit, _ in controls)
    fixed = sum(bit * value for bit, value in controls)
    entry = Layout(LANES * np.arange(1 << len(bits)), span(bits), span(bits_of(outside)) + fixed)
    addresses = span(flip.x for flip in frame.x.values()) ^ frame.origin
    code = assemble(passes, len(bits), count_opening(passes) if is_first else 0)
    return Segment(code, entry, entry._replace(addresses=LANES * addresses))
