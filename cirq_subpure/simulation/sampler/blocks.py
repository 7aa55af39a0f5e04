"""The kernel that takes Pauli vectors through a row of transfer matrices.

A block leaves its own wires as the last digits of the state. Its outputs are then whole vectors,
whichever wires it reads, and no pass is spent on moving digits.
"""

from typing import NamedTuple

import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    aligned_zeros,
    broadcast,
    claim,
    fma,
    load,
    splat,
    store,
)

_PAIR = 16
_PAIR_ENTRIES = _PAIR * _PAIR


class Blocks(NamedTuple):
    """Blocks on two or three wires, a row of each array for each. Only those on two have angles.

    Attributes:
        matrices: One after another, transposed: a constant, or three terms for each rotation.
        first_entry: Where each block's matrices start.
        first_angle: Where each block's angles start, and then where the last one's end.
        widths: The side of each block's matrix.
        offsets: For each row of that matrix, where in the state its input is.
        read: The bits of an index into the state that hold the block's wires.
        sizes: The length of the state before each block, and then after the last.
    """

    matrices: Reals
    first_entry: Integers
    first_angle: Integers
    widths: Integers
    offsets: Integers
    read: Integers
    sizes: Integers


@kernel
def run_blocks(
    counter: Integers,
    blocks: Blocks,
    span: tuple[int, int],
    angles: Reals,
    starts: Reals,
    start_of: Integers,
    out: Reals,
) -> None:
    """Takes `starts[start_of[i]]` to `out[i]` through a span of the blocks, at `angles[i]`."""
    first, stop = span
    # A tile of four rows is written even where the state has only one.
    room = max(out.shape[1], 4 * blocks.offsets.shape[1])
    state, spare = aligned_zeros(room), aligned_zeros(room)
    term, partial = aligned_zeros(_PAIR_ENTRIES), aligned_zeros(_PAIR_ENTRIES)
    product = aligned_zeros(_PAIR_ENTRIES)
    in_order = np.arange(_PAIR)
    while True:
        row = claim(counter)
        if row >= len(out):
            return
        _copy(starts[start_of[row]], state, starts.shape[1])
        for block in range(first, stop):
            matrix = blocks.matrices[blocks.first_entry[block] :]
            own = angles[row, blocks.first_angle[block] : blocks.first_angle[block + 1]]
            if len(own):
                _multiply(matrix, own, in_order, term, partial, product)
                matrix = product
            width, size = blocks.widths[block], blocks.sizes[block + 1]
            _apply(matrix, width, state, blocks.offsets[block], blocks.read[block], spare, size)
            state, spare = spare, state
        _copy(state, out[row], out.shape[1])


@routine
def _copy(source: Reals, target: Reals, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@routine
def _multiply(
    terms: Reals, angles: Reals, in_order: Integers, term: Reals, spare: Reals, product: Reals
) -> None:
    """Makes `product` the matrix of a block's rotations."""
    if len(angles) % 2 == 0:
        product, spare = spare, product
    _rotation(terms, 0, angles[0], product)
    for k in range(1, len(angles)):
        _rotation(terms, 3 * _PAIR_ENTRIES * k, angles[k], term)
        _apply(term, _PAIR, product, in_order, _PAIR - 1, spare, _PAIR_ENTRIES)
        product, spare = spare, product


@routine
def _rotation(terms: Reals, start: int, angle: float, out: Reals) -> None:
    cos, sin = splat(np.cos(angle)), splat(np.sin(angle))
    for i in range(0, _PAIR_ENTRIES, LANES):
        value = fma(cos, load(terms, start + _PAIR_ENTRIES + i), load(terms, start + i))
        store(out, i, fma(sin, load(terms, start + 2 * _PAIR_ENTRIES + i), value))


@routine
def _apply(
    matrix: Reals, width: int, state: Reals, offsets: Integers, read: int, out: Reals, size: int
) -> None:
    """Fills `size` entries of `out`, in tiles of four values of the lowest other digit by 16."""
    step = ~read & (read + 1) if size > width else 0
    tiled = read | 3 * step
    base = 0
    for to in range(0, size, 4 * width):
        for column in range(0, width, 2 * LANES):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
            for j in range(width):
                low = load(matrix, j * width + column)
                high = load(matrix, j * width + column + LANES)
                at = base + offsets[j]
                a, b = broadcast(state, at), broadcast(state, at + step)
                c, d = broadcast(state, at + 2 * step), broadcast(state, at + 3 * step)
                a0, a1 = fma(a, low, a0), fma(a, high, a1)
                b0, b1 = fma(b, low, b0), fma(b, high, b1)
                c0, c1 = fma(c, low, c0), fma(c, high, c1)
                d0, d1 = fma(d, low, d0), fma(d, high, d1)
            at = to + column
            store(out, at, a0)
            store(out, at + LANES, a1)
            store(out, at + width, b0)
            store(out, at + width + LANES, b1)
            store(out, at + 2 * width, c0)
            store(out, at + 2 * width + LANES, c1)
            store(out, at + 3 * width, d0)
            store(out, at + 3 * width + LANES, d1)
        # The next index that has none of those bits.
        base = ((base | tiled) + 1) & ~tiled
