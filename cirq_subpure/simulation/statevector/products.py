"""Matrix products within state vectors, and the reduced states that they give."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite.ir import Value
from numba import types

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector.lanes import (
    HAS_WIDE_REGISTERS,
    LANE_BITS,
    LANES,
    Emitter,
    Sums,
    aligned_array,
    claimed,
    copy,
    integer,
    operation,
    read,
)
from cirq_subpure.simulation.statevector.segments import span

# A matrix in each lane of an array's vectors: entry (i, j) is at rows[i] ^ columns[j].
LaneMatrix = tuple[Reals, Integers, Integers]

# The side of the square of sums that stays in registers.
_SUMS_SIDE = 4 if HAS_WIDE_REGISTERS else 2


@routine
def multiply_transposed(out: LaneMatrix, left: LaneMatrix, right: LaneMatrix) -> None:
    """out = left @ right.T in every lane. It does half the work if both are in one array."""
    symmetric = left[0] is right[0]
    shape = len(left[1]), len(right[1]), len(left[2])
    for i in range(0, len(left[1]), _SUMS_SIDE):
        for j in range(0, i + 1 if symmetric else len(right[1]), _SUMS_SIDE):
            _multiply_lanes(out, left, right, (i, j), shape, symmetric and j < i)


def _emit_lane_product(
    emit: Emitter,
    out: list[Value],
    left: list[Value],
    right: list[Value],
    corner: list[Value],
    shape: list[Value],
    has_mirror: Value,
) -> None:
    """One square of a product, and its mirror image if asked."""
    build = emit.builder
    rows, columns = (_block(emit, corner[i], range(_SUMS_SIDE), shape[i]) for i in (0, 1))
    sides = (left, emit.read_all(left[1], rows)), (right, emit.read_all(right[1], columns))
    sums = Sums(emit, _SUMS_SIDE**2)
    for k in emit.loop(shape[2]):
        xs, ys = (
            [emit.load(array, build.xor(emit.read(terms, k), row)) for row in own]
            for (array, _, terms), own in sides
        )
        sums.add_products(xs, ys)

    def write(first: Value, second: Value) -> None:
        places = itertools.product(emit.read_all(first, rows), emit.read_all(second, columns))
        for place, total in zip(places, sums.totals(), strict=True):
            emit.store(out[0], build.xor(*place), total)

    write(out[1], out[2])
    with build.if_then(has_mirror):
        write(out[2], out[1])


def _block(emit: Emitter, start: Value, steps: range, stop: Value) -> list[Value]:
    """The rows or columns of a block. Where it overhangs, it repeats its first."""
    build = emit.builder
    indices = [build.add(start, integer(step)) for step in steps]
    return [build.select(build.icmp_signed("<", index, stop), index, start) for index in indices]


_multiply_lanes = operation(types.void, _emit_lane_product)


# Nothing is packed: the caller keeps eight columns side by side, and lists where each row and
# column is. BLAS would copy its operands, and its threads would change the rounding.

# An array, and the offsets of the rows and of the columns: entry (i, j) is at rows[i] + columns[j].
Matrix = tuple[Reals, Integers, Integers]

# A task is a square of the result with a side of 2**SIDE_BITS. It sums as many terms at a time.
SIDE_BITS = 7
_SIDE = 1 << SIDE_BITS
# The block of the result that stays in registers.
_HEIGHT = 4
_WIDTH, _NARROW = (4 * LANES, 2 * LANES) if HAS_WIDE_REGISTERS else (LANES, LANES)


def by_rows(array: Reals) -> Matrix:
    """The matrices in the last two axes of a contiguous array."""
    height, width = array.shape[-2:]
    return array, width * np.arange(height), np.arange(width)


def multiply(out: Matrix, left: Matrix, right: Matrix, *, is_symmetric: bool = False) -> None:
    """out = left @ right, for the matrices in each row of the three arrays.

    Args:
        out: Its columns must come in runs of eight adjacent floats.
        left: Any matrix.
        right: Its columns must come in such runs too.
        is_symmetric: Whether the result is, which halves the work.
    """
    (array, rows, columns), (_, terms, _) = out, right
    corners = [
        (top, first)
        for top in range(0, len(rows), _SIDE)
        for first in range(0, top + 1 if is_symmetric else len(columns), _SIDE)
    ]
    arguments = (out, left, right, np.array(corners, dtype=np.int64), is_symmetric)
    n_tasks, work = len(array) * len(corners), array.size * len(terms) // 4
    threads.share_kernel(_multiply_squares, *arguments, n_tasks=n_tasks, work=work)


@kernel
def _multiply_squares(
    counter: Integers,
    outs: Matrix,
    lefts: Matrix,
    rights: Matrix,
    corners: Integers,
    is_symmetric: bool,
) -> None:
    for task in claimed(counter, len(outs[0]) * len(corners)):
        item, square = divmod(task, len(corners))
        top, first = corners[square, 0], corners[square, 1]
        rows, columns = slice(top, top + _SIDE), slice(first, first + _SIDE)
        out = outs[0][item], outs[1][rows], outs[2][columns]
        left = lefts[0][item], lefts[1][rows], lefts[2]
        right = rights[0][item], rights[1], rights[2][columns]
        multiply_small(out, left, right, False, is_symmetric and top == first)
        if is_symmetric:
            _mirror(out, (out[0], outs[1][columns], outs[2][rows]), top == first)


@routine
def multiply_small(out: Matrix, left: Matrix, right: Matrix, adds: bool, only_lower: bool) -> None:
    """`multiply` for one product, whose result fits the cache.

    If `adds`, it is added to `out`. If `only_lower`, blocks above the diagonal are skipped.
    """
    height, width, depth = len(out[1]), len(out[2]), len(right[1])
    for start in range(0, depth, _SIDE):
        ends = height, width, min(depth - start, _SIDE)
        sides = (left[0], left[1], left[2][start:]), (right[0], right[1][start:], right[2])
        for j in range(0, width, _WIDTH):
            for i in range(j if only_lower else 0, height, _HEIGHT):
                if width - j > _NARROW:
                    _multiply_block(out, sides, (i, j), ends, adds or start > 0)
                else:
                    _multiply_narrow(out, sides, (i, j), ends, adds or start > 0)


@routine
def _mirror(source: Matrix, target: Matrix, only_lower: bool) -> None:
    """Writes the transpose, eight rows at a time, which fill whole cache lines of the target."""
    array, rows, columns = source
    for top in range(0, len(rows), LANES):
        for j in range(top if only_lower else len(columns)):
            to, column = read(target[1], j) + read(target[2], top), read(columns, j)
            for lane in range(LANES):
                copy(array, to + lane, array, read(rows, top + lane) + column)


def _emit_product(
    width: int,
    emit: Emitter,
    out: list[Value],
    sides: list[list[Value]],
    corner: list[Value],
    ends: list[Value],
    adds: Value,
) -> None:
    """One block of a product."""
    build, (left, right) = emit.builder, sides

    def pointers(array: Value, offsets: Value, indices: list[Value]) -> list[Value]:
        return [build.gep(array, [offset]) for offset in emit.read_all(offsets, indices)]

    rows = _block(emit, corner[0], range(_HEIGHT), ends[0])
    columns = _block(emit, corner[1], range(0, width, LANES), ends[1])
    left_rows = pointers(left[0], left[1], rows)
    right_columns = pointers(right[0], right[2], columns)
    places = list(itertools.product(pointers(out[0], out[1], rows), emit.read_all(out[2], columns)))
    sums = Sums(emit, len(places))
    for k in emit.loop(ends[2]):
        vectors = [emit.load(column, emit.read(right[1], k)) for column in right_columns]
        sums.add_products(
            [emit.broadcast(row, emit.read(left[2], k)) for row in left_rows], vectors
        )
    with build.if_then(adds):
        for index, place in enumerate(places):
            sums.add(index, emit.load(*place), emit.constant(1.0))
    for place, total in zip(places, sums.totals(), strict=True):
        emit.store(*place, total)


_multiply_block = operation(types.void, functools.partial(_emit_product, _WIDTH))
_multiply_narrow = operation(types.void, functools.partial(_emit_product, _NARROW))


# A purity does not depend on the order of the qubits within a half. So the simulator is asked to
# write each state as a matrix M in square blocks, with eight columns side by side. The columns are
# the settings of the smaller half, and the reduced state is M^T M.


class BlockLayout:
    """Where the floats of a state go, and the products on states that are laid out so.

    A qubit is named by its stride in a state that is viewed as floats.

    Args:
        halves: The qubits of each half, three at least in all.
        is_complex: Whether stride 1 tells the imaginary part from the real.
        cost: Of having a qubit vary within a run of eight floats. The cheapest are chosen.

    Attributes:
        strides: For each qubit's stride, its stride in this layout.
    """

    def __init__(
        self, halves: Sequence[list[int]], is_complex: bool, cost: Callable[[int], int]
    ) -> None:
        ordered = [sorted(half, key=cost) for half in halves]
        small, large = sorted(ordered, key=lambda h: (len(h), sum(map(cost, h[:LANE_BITS]))))
        # A half too small to fill a vector borrows qubits, which are traced out afterwards.
        self._n_borrowed = max(0, LANE_BITS - len(small))
        columns, rows = small + large[: self._n_borrowed], large[self._n_borrowed :]
        # The others go from the costliest up, so that a segment's tile is in few long runs.
        columns[LANE_BITS:] = sorted(columns[LANE_BITS:], key=cost, reverse=True)
        rows.sort(key=cost, reverse=True)
        row_strides, column_strides = _in_blocks(len(rows), len(columns))
        self.strides = dict(zip(rows + columns, row_strides + column_strides, strict=True))
        rho_rows, rho_columns = _in_blocks(len(columns), len(columns))
        self._n_parts, self._side = 1 + is_complex, 1 << len(columns)
        if is_complex:
            # The imaginary parts are further columns, after all the real parts.
            self.strides[1] = 1 << len(self.strides)
            column_strides.append(self.strides[1])
            rho_rows.append(2 * self._side**2)
            rho_columns.append(self._side**2)
        self._rows, self._columns = span(row_strides), span(column_strides)
        self._rho_offsets: tuple[Integers, Integers] = span(rho_rows), span(rho_columns)

    def reduce(self, states: Reals) -> tuple[Reals, Reals]:
        """Returns the purities, and the reduced states in the form that `cotangents` takes."""
        rho = aligned_array(len(states), len(self._columns) ** 2)
        matrices = states, self._rows, self._columns
        transposed = states, self._columns, self._rows
        multiply((rho, *self._rho_offsets), transposed, matrices, is_symmetric=True)
        if self._n_parts == 2:
            _combine_parts(rho)
        if self._n_borrowed:
            _trace_out(rho, 1 << self._n_borrowed)
        return np.einsum("ij,ij->i", rho, rho) / (self._n_parts << self._n_borrowed), rho

    def cotangents(self, states: Reals, rho: Reals) -> Reals:
        """A quarter of the derivative of each purity by its state."""
        out = aligned_array(*states.shape)
        offsets = self._rows, self._columns
        multiply((out, *offsets), (states, *offsets), (rho, *self._rho_offsets))
        return out


def _in_blocks(n_row_bits: int, n_column_bits: int) -> tuple[list[int], list[int]]:
    """The strides of a matrix's row and column bits. A block is panels of eight columns."""
    rows: list[int] = []
    columns: list[int] = []
    order = [
        (columns, LANE_BITS),
        (rows, min(n_row_bits, SIDE_BITS)),
        (columns, min(n_column_bits, SIDE_BITS)),
        (rows, n_row_bits),
        (columns, n_column_bits),
    ]
    for axis, n_bits in order:
        while len(axis) < n_bits:
            axis.append(1 << (len(rows) + len(columns)))
    return rows, columns


def _combine_parts(gram: Reals) -> None:
    """Turns the Gram matrix of real and imaginary columns into the real form of M^dagger M."""
    real, imaginary, minus_imaginary, also_real = gram.reshape(len(gram), 4, -1).swapaxes(0, 1)
    real += also_real
    imaginary -= minus_imaginary
    also_real[:] = real
    np.negative(imaginary, out=minus_imaginary)


def _trace_out(rho: Reals, size: int) -> None:
    """Replaces each 8 × 8 matrix by the identity of `size` times its partial trace over that."""
    tensor = rho.reshape(-1, size, LANES // size, size, LANES // size)
    tensor[:] = np.einsum("nkikj,ab->naibj", tensor, np.eye(size))
