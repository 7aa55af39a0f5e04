"""What the kernels do to one tile: rotations, matrices and their derivatives."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from llvmlite.ir import Value
from numba import types

from cirq_subpure.arrays import Reals
from cirq_subpure.simulation.numba_internals import routine
from cirq_subpure.simulation.statevector.fusion import MOST_LEVELS
from cirq_subpure.simulation.statevector.lanes import (
    HAS_WIDE_REGISTERS,
    LANES,
    Emitter,
    Sums,
    broadcast,
    integer,
    load,
    multiply,
    operation,
    read,
    store,
)
from cirq_subpure.simulation.statevector.segments import DENSE, SCALING, SHEARS, Code

# Each is written once, as Python that emits LLVM instructions. The loops in Python are unrolled for
# every shape of pass, so that the amplitudes which it mixes stay in registers.
# A rotation is cos * (a - tan * b, b + tan * a). The cosines of all levels are applied together, or
# left to another pass, which leaves one fused multiply-add for each amplitude and level. This is as
# accurate as the usual form: no cosine is zero, and a large tangent has a small relative error.

# A slot of the table is a vector of tangents and then a vector of cosines.
SLOT = 2 * LANES
# The rows of a matrix's product that are summed at once, which hides the latency of a sum.
_ROWS = 8

# The shape of a pass of rotations is its number of levels, negated if they are twisted.
_SHAPES = [*range(1, MOST_LEVELS + 1), *range(-MOST_LEVELS, -1)]


class _Butterfly:
    """The 2**levels amplitudes that a pass mixes, and the rotations between them."""

    def __init__(self, emit: Emitter, shape: int, flips: Value, table: Value, sign: Value) -> None:
        self._emit, self._is_twisted = emit, shape < 0
        build = emit.builder
        self._offsets = [integer(0)]
        self._tangents, cosines = [], []
        for level in range(abs(shape)):
            flip = emit.read(flips, integer(level))
            self._offsets += [build.xor(offset, flip) for offset in self._offsets]
            self._tangents.append(build.fmul(emit.load(table, integer(level * SLOT)), sign))
            cosines.append(emit.load(table, integer(level * SLOT + LANES)))
        self._scale = functools.reduce(build.fmul, cosines)

    def edges(self) -> Iterator[tuple[int, int, int]]:
        """Yields a level and two corners. A positive angle turns the first to the second."""
        for level in range(len(self._tangents)):
            for a in range(len(self._offsets)):
                side = a.bit_count() if self._is_twisted else a >> level
                if side % 2 == 0:
                    yield level, a, a ^ (1 << level)

    def load(self, tile: Value, base: Value) -> list[Value]:
        return [self._emit.load(tile, self._emit.builder.xor(base, o)) for o in self._offsets]

    def add_slopes(self, sums: Sums, state: list[Value], cotangent: list[Value]) -> None:
        """Adds to each level's gain and loss. The levels commute, so one state serves all."""
        gains = [(b, a, 2 * level) for level, a, b in self.edges()]
        losses = [(a, b, 2 * level + 1) for level, a, b in self.edges()]
        # In this order, only one corner of the cotangent needs a register at a time.
        for i, j, index in sorted(gains + losses):
            sums.add(index, cotangent[i], state[j])

    def rotate(self, tile: Value, base: Value, amplitudes: list[Value], scales: int) -> None:
        emit, build, v = self._emit, self._emit.builder, list(amplitudes)
        for level, a, b in self.edges():
            tangent = self._tangents[level]
            v[a], v[b] = emit.fma(build.fneg(tangent), v[b], v[a]), emit.fma(tangent, v[a], v[b])
        if scales:
            v = [build.fmul(amplitude, self._scale) for amplitude in v]
        for offset, amplitude in zip(self._offsets, v, strict=True):
            emit.store(tile, build.xor(base, offset), amplitude)


def _turn(
    emit: Emitter,
    tiles: list[Value],
    addresses: list[Value],
    step: list[Value],
    table: Value,
    sign: Value,
    slopes: Value | None = None,
    *,
    rotates: bool = True,
) -> None:
    """Turns the tiles by the table's angles times the sign.

    Args:
        emit: Writes the instructions.
        tiles: A state, and with `slopes` its cotangent.
        addresses: The flips and the bases.
        step: The shape, the number of bases, and whether to apply the cosines.
        table: A slot for each level.
        sign: 1 or -1.
        slopes: A vector for each level, to which the derivative by its angle is added.
        rotates: If False, only the slopes change.
    """
    build, parts = emit.builder, emit.by_register()
    (flips, bases), (shape, count, scales) = addresses, step
    for case in emit.cases(shape, _SHAPES):
        butterflies = [_Butterfly(part, case, flips, table, part.splat(sign)) for part in parts]
        # Two sums for each level, so that neither waits for the other. Only the sum over lanes
        # matters, so all parts of a vector share them.
        sums = Sums(parts[0], 2 * abs(case))
        for with_cosines in emit.cases(scales, (True, False)) if rotates else [False]:
            for index in emit.loop(count):
                base = emit.read(bases, index)
                for butterfly in butterflies:
                    loaded = [butterfly.load(tile, base) for tile in tiles]
                    if slopes is not None:
                        butterfly.add_slopes(sums, *loaded)
                    for tile, amplitudes in zip(tiles, loaded, strict=True) if rotates else ():
                        if not HAS_WIDE_REGISTERS:
                            # There was no room to keep the cotangent meanwhile.
                            amplitudes = butterfly.load(tile, base)
                        butterfly.rotate(tile, base, amplitudes, with_cosines)
        totals = sums.totals()
        for level in range(abs(case)) if slopes is not None else ():
            at, slope = integer(level * LANES), build.fsub(totals[2 * level], totals[2 * level + 1])
            parts[0].store(slopes, at, build.fadd(parts[0].load(slopes, at), slope))


def _transform(
    emit: Emitter, tile: Value, base: Value, flips: Value, matrix: list[Value], old: Value
) -> None:
    """Writes to the tile some rows of a matrix's product with the vectors in `old`."""
    build = emit.builder
    entries, height, width, down, across = matrix
    for case in emit.cases(height, (2, 4, _ROWS)):
        rows = [build.gep(entries, [build.mul(down, integer(i))]) for i in range(case)]
        sums = Sums(emit, case)
        for j in emit.loop(width):
            column = [emit.broadcast(row, build.mul(j, across)) for row in rows]
            sums.add_products(column, [emit.load(old, build.mul(j, integer(LANES)))])
        for i, total in enumerate(sums.totals()):
            emit.store(tile, build.xor(base, emit.read(flips, integer(i))), total)


turn = operation(types.void, _turn)
add_slopes = operation(types.void, functools.partial(_turn, rotates=False))
transform = operation(types.void, _transform)


# A tile holds eight states side by side: the amplitudes at one address are one vector, a lane for
# each state. So every gate is the same arithmetic on whole vectors, whichever qubits it acts on.

# Bounds the tangents, and moves no rotation by more than rounding does.
_LEAST_COSINE = 1e-16


@routine
def fill_table(code: Code, angles: Reals, slots: Reals, table: Reals, lanes: range) -> None:
    """Writes the tangent and cosine of every slot to a range of lanes. `slots` is scratch space."""
    slots.fill(0.0)
    for term in code.terms:
        slots[term.slot] += term.weight * angles[term.angle]
    _mix_classes(code, slots)
    for slot in range(code.n_slots):
        sine, cosine = math.sin(slots[slot]), math.cos(slots[slot])
        cosine = math.copysign(max(abs(cosine), _LEAST_COSINE), cosine)
        for lane in lanes:
            table[slot * SLOT + lane] = sine / cosine
            table[slot * SLOT + LANES + lane] = cosine
    scaling = 0
    for step in code.passes:
        if step.kind == SCALING:
            scaling = step.operand
        elif step.kind == SHEARS:
            for lane in lanes:
                table[scaling * SLOT + LANES + lane] *= _cosines(step, table, lane)


@routine
def collect_gradient(code: Code, table: Reals, slopes: Reals, slots: Reals, out: Reals) -> None:
    """Adds the slots' vectors of slopes to a gradient over angles, and leaves them zero."""
    # The cosines not yet applied to the state and its cotangent when a pass read its slopes.
    deferred = 1.0
    for i in range(len(code.passes) - 1, -1, -1):
        step = code.passes[i]
        if step.kind == DENSE:
            continue
        for slot in range(step.operand, step.operand + (abs(step.shape) << step.n_selectors)):
            slots[slot] = slopes[slot * LANES : (slot + 1) * LANES].sum() * deferred**2
        if i >= code.n_opening and step.kind == SHEARS:
            deferred *= _cosines(step, table, 0)
        elif i >= code.n_opening and step.kind == SCALING:
            deferred = 1.0
    slopes.fill(0.0)
    _mix_classes(code, slots)
    for term in code.terms:
        out[term.angle] += term.weight * slots[term.slot]


@routine
def _cosines(step: Any, table: Reals, lane: int) -> float:
    """The product of the cosines of a pass's levels."""
    product = 1.0
    for slot in range(step.operand, step.operand + abs(step.shape)):
        product *= table[slot * SLOT + LANES + lane]
    return product


@routine
def _mix_classes(code: Code, slots: Reals) -> None:
    """A Walsh–Hadamard transform: the angle of a class is a signed sum of its pass's angles."""
    for step in code.passes:
        for selector in range(step.n_selectors):
            half = 1 << selector
            for pair in range(1 << (step.n_selectors - 1)):
                i = step.operand + pair + (pair & -half)
                slots[i], slots[i + half] = slots[i] + slots[i + half], slots[i] - slots[i + half]


@routine
def run(
    code: Code,
    tiles: tuple[Reals, ...],
    table: Reals,
    spare: Reals,
    sign: float,
    slopes: Reals | None,
) -> None:
    """Applies the passes to a tile, or their inverse if `sign` is -1. `spare` is scratch space.

    With `slopes`, it goes back through a tile and its cotangent, and adds each slot's derivative
    to them. The opening passes are then not undone.
    """
    for count in range(len(code.passes)):
        i = count if sign > 0 else len(code.passes) - 1 - count
        step = code.passes[i]
        if step.kind == DENSE:
            for tile in tiles:
                _run_constant(code, step, tile, spare, sign)
            continue
        form, flips = (step.shape, step.count, step.kind != SHEARS), code.addresses[step.flips :]
        for case in range(1 << step.n_selectors):
            slot, bases = step.operand + case, code.addresses[step.bases + case * step.count :]
            angles = table[slot * SLOT :]
            if slopes is None:
                turn(tiles, (flips, bases), form, angles, sign)
            elif i < code.n_opening:
                add_slopes(tiles, (flips, bases), form, angles, sign, slopes[slot * LANES :])
            else:
                turn(tiles, (flips, bases), form, angles, sign, slopes[slot * LANES :])


@routine
def _run_constant(code: Code, step: Any, tile: Reals, spare: Reals, sign: float) -> None:
    size, flips = step.shape, code.addresses[step.flips :]
    # The inverse is the transpose.
    down, across = (size, 1) if sign > 0 else (1, size)
    for base in code.addresses[step.bases : step.bases + step.count]:
        if size == 1:
            store(tile, base, multiply(load(tile, base), broadcast(code.matrices, step.operand)))
            continue
        for j in range(size):
            store(spare, j * LANES, load(tile, base ^ read(flips, j)))
        for i in range(0, size, _ROWS):
            rows = code.matrices[step.operand + i * down :], min(size, _ROWS), size, down, across
            transform(tile, base, flips[i:], rows, spare)
