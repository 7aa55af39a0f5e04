"""What the kernels do to one tile.

A tile holds eight states side by side: the amplitudes at one address are one vector, a lane for
each state. So every gate is the same arithmetic on whole vectors, whichever qubits it acts on.
"""

import math
from typing import Any

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.engine.butterflies import SLOT, rotate, rotate_back
from cirq_subpure.simulation.engine.encoding import DENSE, ROTATIONS, Code
from cirq_subpure.simulation.engine.jit import routine
from cirq_subpure.simulation.engine.lanes import (
    LANES,
    broadcast,
    count_ones,
    fma,
    load,
    multiply,
    splat,
    store,
    trailing_zeros,
)

# A matrix of vectors in an array: entry (i, j) is at rows[i] ^ columns[j]. A list of fewer
# than four offsets repeats itself when it is read four at a time.
Matrix = tuple[Reals, Integers, Integers]


@routine
def fill_table(code: Code, angles: Reals, slots: Reals, table: Reals, lanes: range) -> None:
    """Writes the tangent and cosine of every slot to a range of lanes. `slots` is scratch space."""
    for slot in range(code.n_slots):
        slots[slot] = 0.0
    for term in code.terms:
        slots[term.slot] += term.weight * angles[term.angle]
    _mix_classes(code, slots)
    for slot in range(code.n_slots):
        sine, cosine = math.sin(slots[slot]), math.cos(slots[slot])
        for lane in lanes:
            table[slot * SLOT + lane] = sine / cosine
            table[slot * SLOT + LANES + lane] = cosine


@routine
def collect_gradient(code: Code, slopes: Reals, slots: Reals, gradient: Reals) -> None:
    """Moves the slots' vectors of slopes into a gradient over angles, and leaves them zero."""
    for slot in range(code.n_slots):
        slots[slot] = drain(slopes, slot * LANES)
    _mix_classes(code, slots)
    for term in code.terms:
        gradient[term.angle] += term.weight * slots[term.slot]


@routine
def drain(array: Reals, at: int) -> float:
    """Returns the sum of a vector's lanes, and leaves it zero."""
    total = 0.0
    for lane in range(at, at + LANES):
        total += array[lane]
        array[lane] = 0.0
    return total


@routine
def _mix_classes(code: Code, slots: Reals) -> None:
    """A Walsh–Hadamard transform: the angle of a class is a signed sum of its pass's angles."""
    for step in code.passes:
        for selector in range(step.n_selectors):
            half = 1 << selector
            for pair in range(1 << step.n_selectors - 1):
                i = step.operand + pair + (pair & -half)
                slots[i], slots[i + half] = slots[i] + slots[i + half], slots[i] - slots[i + half]


@routine
def run(code: Code, tile: Reals, table: Reals, spare: Reals, inverse: bool) -> None:
    """Applies the passes, or their inverse, to a tile. `spare` is scratch space of its size."""
    for i in range(len(code.passes)):
        step = code.passes[len(code.passes) - 1 - i if inverse else i]
        if step.kind != ROTATIONS:
            _run_constant(code, step, tile, spare, inverse)
            continue
        start, twist = step.start, 1.0 - 2.0 * step.negative
        steps, flips = code.masks[step.steps :], code.masks[step.flips :]
        for count in range(1 << step.n_selectors):
            slot = step.operand + (count ^ count >> 1)
            walk = (start, steps, 1 << step.n_steps, flips)
            rotate(tile, walk, step.n_flips, table[slot * SLOT :], twist, 1.0 - 2.0 * inverse)
            start ^= steps[step.n_steps + trailing_zeros(count + 1)]


@routine
def run_adjoint(
    code: Code, tile: Reals, cotangent: Reals, table: Reals, spare: Reals, slopes: Reals
) -> None:
    """Undoes the passes on a tile and its cotangent, adding each slot's derivative to `slopes`."""
    for i in range(len(code.passes)):
        step = code.passes[len(code.passes) - 1 - i]
        if step.kind != ROTATIONS:
            for array in (tile, cotangent):
                _run_constant(code, step, array, spare, step.kind == DENSE)
            continue
        start, twist = step.start, 1.0 - 2.0 * step.negative
        steps, flips = code.masks[step.steps :], code.masks[step.flips :]
        for count in range(1 << step.n_selectors):
            slot = step.operand + (count ^ count >> 1)
            walk = (start, steps, 1 << step.n_steps, flips)
            angles, sums = table[slot * SLOT :], slopes[slot * LANES :]
            rotate_back((tile, cotangent), walk, step.n_flips, angles, twist, sums)
            start ^= steps[step.n_steps + trailing_zeros(count + 1)]


@routine
def _run_constant(code: Code, step: Any, tile: Reals, spare: Reals, inverse: bool) -> None:
    steps, flips = code.masks[step.steps :], code.masks[step.flips : step.flips + step.n_flips]
    base, negative = step.start, step.negative
    for count in range(1 << step.n_steps):
        bit = trailing_zeros(count + 1)
        if step.kind == DENSE:
            _multiply_dense(code.matrices[step.operand :], tile, base, flips, spare, inverse)
        else:
            store(tile, base, multiply(load(tile, base), splat(1.0 - 2.0 * (negative & 1))))
            if bit < step.n_flips:
                negative ^= count_ones(flips[bit] & base) ^ step.operand >> bit
        base ^= steps[bit]


@routine
def _multiply_dense(
    matrix: Reals, tile: Reals, base: int, offsets: Integers, spare: Reals, transpose: bool
) -> None:
    size = len(offsets)
    down, across = (1, size) if transpose else (size, 1)
    for j in range(size):
        store(spare, j * LANES, load(tile, base ^ offsets[j]))
    # Four rows at once hide the latency of a sum. A matrix of two rows does each twice.
    last = size - 1
    for i in range(0, size, 4):
        rows = (i, i + 1, i + 2 & last, i + 3 & last)
        sums = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
        for j in range(size):
            column = (
                broadcast(matrix, rows[0] * down + j * across),
                broadcast(matrix, rows[1] * down + j * across),
                broadcast(matrix, rows[2] * down + j * across),
                broadcast(matrix, rows[3] * down + j * across),
            )
            sums = _add_products(sums, load(spare, j * LANES), column)
        _store_four(tile, base, _four(offsets, i), sums)


@routine
def multiply_transposed(out: Matrix, left: Matrix, right: Matrix, symmetric: bool) -> None:
    """out = left @ right.T in every lane, in blocks of 4 × 4 that stay in registers."""
    for i in range(0, len(left[1]), 4):
        left_rows, out_rows = _four(left[1], i), _four(out[1], i)
        for j in range(0, i + 4 if symmetric else len(right[1]), 4):
            right_rows = _four(right[1], j)
            a = b = c = d = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
            for k in range(len(left[2])):
                x = _load_four(left[0], left[2][k], left_rows)
                y = _load_four(right[0], right[2][k], right_rows)
                a, b = _add_products(a, x[0], y), _add_products(b, x[1], y)
                c, d = _add_products(c, x[2], y), _add_products(d, x[3], y)
            _store_block(out[0], out_rows, _four(out[2], j), (a, b, c, d))
            if symmetric and j < i:
                _store_block(out[0], _four(out[2], i), _four(out[1], j), (a, b, c, d))


@routine
def _four(offsets: Integers, i: int) -> Any:
    last = len(offsets) - 1
    return offsets[i], offsets[i + 1 & last], offsets[i + 2 & last], offsets[i + 3 & last]


@routine
def _load_four(array: Reals, base: int, at: Any) -> Any:
    a, b, c, d = at
    return (
        load(array, base ^ a),
        load(array, base ^ b),
        load(array, base ^ c),
        load(array, base ^ d),
    )


@routine
def _store_four(array: Reals, base: int, at: Any, vectors: Any) -> None:
    store(array, base ^ at[0], vectors[0])
    store(array, base ^ at[1], vectors[1])
    store(array, base ^ at[2], vectors[2])
    store(array, base ^ at[3], vectors[3])


@routine
def _store_block(array: Reals, rows: Any, columns: Any, block: Any) -> None:
    _store_four(array, rows[0], columns, block[0])
    _store_four(array, rows[1], columns, block[1])
    _store_four(array, rows[2], columns, block[2])
    _store_four(array, rows[3], columns, block[3])


@routine
def _add_products(sums: Any, x: Any, ys: Any) -> Any:
    a, b, c, d = sums
    return fma(x, ys[0], a), fma(x, ys[1], b), fma(x, ys[2], c), fma(x, ys[3], d)
