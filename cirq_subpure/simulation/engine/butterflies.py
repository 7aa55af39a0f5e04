"""The inner loop of the engine: up to three commuting rotations in one pass over a tile.

It is written once, as Python that emits LLVM instructions, so that the loops over a butterfly are
unrolled for each number of levels and its amplitudes stay in registers.

A rotation is cos * (a - tan * b, b + tan * a). The cosines of all levels are applied together,
which leaves one fused multiply-add for each amplitude and level. This is as accurate as the usual
form: the cosine of a float is never zero, and a large tangent has a small relative error.
"""

import functools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cirq_subpure.simulation.engine.fusion import MOST_LEVELS
from cirq_subpure.simulation.engine.lanes import LANES, VECTOR, Emitter, operation

# A slot of the table is a vector of tangents and then a vector of cosines.
SLOT = 2 * LANES

_integer = ir.IntType(64)


class _Butterfly:
    """The 2**levels amplitudes that a pass mixes, and the rotations between them."""

    def __init__(
        self, emit: Emitter, levels: int, flips: Any, table: Any, sign: Any, twist: Any
    ) -> None:
        self._emit, self._levels = emit, levels
        build = emit.builder
        self._offsets = [_integer(0)]
        self._tangents = {}
        cosines = []
        for level in range(levels):
            flip = emit.read(flips, _integer(level))
            self._offsets += [build.xor(offset, flip) for offset in self._offsets]
            tangent = build.fmul(emit.load(table, _integer(level * SLOT)), sign)
            self._tangents[level, 0], self._tangents[level, 1] = tangent, build.fmul(tangent, twist)
            cosines.append(emit.load(table, _integer(level * SLOT + LANES)))
        self._scale = functools.reduce(build.fmul, cosines)

    def pairs(self) -> Iterator[tuple[int, int, tuple[int, int]]]:
        """Yields the two corners of each edge, then its level and whether a twist reverses it."""
        for level in range(self._levels):
            for a in range(1 << self._levels):
                if not a >> level & 1:
                    yield a, a | 1 << level, (level, a.bit_count() % 2)

    def load(self, tile: Any, base: Any) -> list[Any]:
        return [self._emit.load(tile, self._emit.builder.xor(base, o)) for o in self._offsets]

    def rotate(self, tile: Any, base: Any, amplitudes: list[Any]) -> None:
        emit, build, v = self._emit, self._emit.builder, list(amplitudes)
        for a, b, kind in self.pairs():
            tangent = self._tangents[kind]
            v[a], v[b] = emit.fma(build.fneg(tangent), v[b], v[a]), emit.fma(tangent, v[a], v[b])
        for offset, amplitude in zip(self._offsets, v, strict=True):
            emit.store(tile, build.xor(base, offset), build.fmul(amplitude, self._scale))


def _walk(emit: Emitter, start: Any, steps: Any, count: Any) -> Iterator[Any]:
    """Yields once, inside a loop over `count` bases in Gray code order: one XOR for each."""
    build = emit.builder
    base = cgutils.alloca_once_value(build, start)
    with cgutils.for_range(build, count) as loop:
        yield build.load(base)
        step = emit.trailing_zeros(build.add(loop.index, _integer(1)))
        build.store(build.xor(build.load(base), emit.read(steps, step)), base)


def _each_size(emit: Emitter, levels: Any) -> Iterator[int]:
    """Yields each number of levels, inside a branch that is taken if `levels` equals it."""
    for size in range(1, MOST_LEVELS + 1):
        with emit.builder.if_then(emit.builder.icmp_signed("==", levels, _integer(size))):
            yield size


def _rotate(
    emit: Emitter, tile: Any, walk: Any, levels: Any, table: Any, twist: Any, sign: Any
) -> None:
    start, steps, count, flips = walk
    for size in _each_size(emit, levels):
        butterfly = _Butterfly(emit, size, flips, table, emit.splat(sign), emit.splat(twist))
        for base in _walk(emit, start, steps, count):
            butterfly.rotate(tile, base, butterfly.load(tile, base))


def _rotate_back(
    emit: Emitter, tiles: Any, walk: Any, levels: Any, table: Any, twist: Any, slopes: Any
) -> None:
    build, (start, steps, count, flips) = emit.builder, walk
    twist = emit.splat(twist)
    for size in _each_size(emit, levels):
        butterfly = _Butterfly(emit, size, flips, table, VECTOR([-1.0] * LANES), twist)
        kinds = dict.fromkeys(kind for _, _, kind in butterfly.pairs())
        sums = {kind: cgutils.alloca_once_value(build, VECTOR(None)) for kind in kinds}
        for base in _walk(emit, start, steps, count):
            state, cotangent = (butterfly.load(tile, base) for tile in tiles)
            # The rotations commute, so every slope can be read from the same pair of arrays.
            for a, b, kind in butterfly.pairs():
                total = emit.fma(cotangent[b], state[a], build.load(sums[kind]))
                build.store(emit.fma(build.fneg(cotangent[a]), state[b], total), sums[kind])
            butterfly.rotate(tiles[0], base, state)
            butterfly.rotate(tiles[1], base, cotangent)
        for (level, odd), total in sums.items():
            at, factor = _integer(level * LANES), twist if odd else VECTOR([1.0] * LANES)
            emit.store(slopes, at, emit.fma(build.load(total), factor, emit.load(slopes, at)))


# rotate(tile, (start, steps, count, flips), levels, table, twist, sign) turns by sign * angles.
rotate = operation(types.void, _rotate)
# rotate_back((state, cotangent), (start, steps, count, flips), levels, table, twist, slopes) undoes
# the rotations on both tiles, and adds the derivative for each level to a vector of `slopes`.
rotate_back = operation(types.void, _rotate_back)
