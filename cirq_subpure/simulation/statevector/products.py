"""Products of matrices that lie within state vectors, for states of any size.

BLAS would need the real and imaginary parts copied apart to use the symmetry of M M^dagger, and its
threads change the rounding. This is the usual scheme: blocks are packed to suit the cache, and
8 × 16 entries of the result stay in registers.
"""

from typing import NamedTuple

import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector.lanes import LANES, aligned_zeros, claim, copy, load, read
from cirq_subpure.simulation.statevector.quads import (
    add_products,
    broadcast_four,
    load_four,
    store_four,
)

# A task is a square of the result of this side. It sums over this many terms at a time.
_SIDE = 256
_DEPTH = 256
# The entries that stay in registers: a vector from each of 8 rows, twice.
_WIDTH = 2 * LANES
_ROWS = (0, _WIDTH, 2 * _WIDTH, 3 * _WIDTH)


class Axis(NamedTuple):
    """The rows or the columns of a matrix: 2**bits floats, `stride` apart.

    With two parts, as many again follow, each one float further on: the imaginary parts.
    """

    bits: int
    stride: int
    parts: int = 1


class Matrices(NamedTuple):
    """A matrix within each row of an array."""

    array: Reals
    rows: Axis
    columns: Axis

    @property
    def transposed(self) -> "Matrices":
        return Matrices(self.array, self.columns, self.rows)


def multiply(out: Matrices, left: Matrices, right: Matrices) -> None:
    """out = left @ right.T, for each matrix. It does half the work if `left` is `right`."""
    height, width, depth = (a.parts << a.bits for a in (out.rows, out.columns, left.columns))
    squares = [
        (i, j)
        for i in range(0, height, _SIDE)
        for j in range(0, i + 1 if left is right else width, _SIDE)
    ]
    arguments = (out, left, right, np.array(squares, dtype=np.int64), left is right)
    n_tasks, work = len(out.array) * len(squares), len(out.array) * height * width * depth // 4
    threads.share_kernel(multiply_squares, *arguments, n_tasks=n_tasks, work=work)


@kernel
def multiply_squares(
    counter: Integers,
    out: Matrices,
    left: Matrices,
    right: Matrices,
    squares: Integers,
    symmetric: bool,
) -> None:
    """Computes the squares with these corners, in every matrix. Short axes repeat as padding."""
    height = max(min(_length(out.rows), _SIDE), LANES)
    width = max(min(_length(out.columns), _SIDE), _WIDTH)
    depth = min(_length(left.columns), _DEPTH)
    sums, offsets = aligned_zeros(height * width), np.empty(_WIDTH, dtype=np.int64)
    tall, wide = aligned_zeros(height * depth), aligned_zeros(_WIDTH * depth)
    while True:
        item, square = divmod(claim(counter), len(squares))
        if item >= len(out.array):
            break
        top, first = squares[square, 0], squares[square, 1]
        for k in range(0, _length(left.columns), depth):
            _pack(tall, left, item, top, k, depth, offsets)
            for j in range(0, width, _WIDTH):
                _pack(wide, right, item, first + j, k, depth, offsets)
                for i in range(j if symmetric and top == first else 0, height, LANES):
                    block = sums[j * height + i * _WIDTH :]
                    _accumulate(block, tall[i * depth :], wide, depth)
                    if k + depth == _length(left.columns):
                        _unpack(block, out, item, top + i, first + j, symmetric, offsets)


@routine
def _length(axis: Axis) -> int:
    return axis.parts << axis.bits


@routine
def _offset(axis: Axis, i: int) -> int:
    position = i & ((1 << axis.bits) - 1)
    part = (i >> axis.bits) & (axis.parts - 1)
    return position * axis.stride + part


@routine
def _pack(
    packed: Reals, source: Matrices, item: int, top: int, first: int, depth: int, rows: Integers
) -> None:
    """Fills `packed` with panels of eight rows. A panel is a vector for each of `depth` columns."""
    for i in range(0, len(packed) // depth, LANES):
        for lane in range(LANES):
            rows[lane] = item * source.array.shape[1] + _offset(source.rows, top + i + lane)
        for k in range(depth):
            to, column = i * depth + k * LANES, _offset(source.columns, first + k)
            for lane in range(LANES):
                copy(packed, to + lane, source.array, read(rows, lane) + column)


@routine
def _accumulate(block: Reals, tall: Reals, wide: Reals, depth: int) -> None:
    """Adds the product of one panel of `tall` and both of `wide` to an 8 × 16 block."""
    lower = 4 * _WIDTH
    a, b = load_four(block, 0, _ROWS), load_four(block, LANES, _ROWS)
    c, d = load_four(block, lower, _ROWS), load_four(block, lower + LANES, _ROWS)
    for at in range(0, depth * LANES, LANES):
        x, y = load(wide, at), load(wide, depth * LANES + at)
        above, below = broadcast_four(tall, at, 1), broadcast_four(tall, at + 4, 1)
        a, b = add_products(a, x, above), add_products(b, y, above)
        c, d = add_products(c, x, below), add_products(d, y, below)
    store_four(block, 0, _ROWS, a)
    store_four(block, LANES, _ROWS, b)
    store_four(block, lower, _ROWS, c)
    store_four(block, lower + LANES, _ROWS, d)


@routine
def _unpack(
    block: Reals, out: Matrices, item: int, top: int, first: int, mirror: bool, columns: Integers
) -> None:
    """Moves a finished block to its place, and leaves it zero."""
    for rows, across in ((out.rows, out.columns), (out.columns, out.rows)):
        for j in range(_WIDTH):
            columns[j] = item * out.array.shape[1] + _offset(across, first + j)
        for i in range(LANES):
            row = _offset(rows, top + i)
            for j in range(_WIDTH):
                copy(out.array, row + read(columns, j), block, i * _WIDTH + j)
        if not mirror:
            break
    for at in range(LANES * _WIDTH):
        block[at] = 0.0
