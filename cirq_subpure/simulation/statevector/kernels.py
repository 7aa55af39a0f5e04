"""The compiled functions that Python calls, each on a whole batch.

Several threads may run the same call. They claim chunks of tiles from a shared counter, and each
chunk has its own row of results, so the sums do not depend on who did what.
"""

import numpy as np
from numba.extending import register_jitable

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector import passes
from cirq_subpure.simulation.statevector.butterflies import SLOT
from cirq_subpure.simulation.statevector.bytecode import Code
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    add,
    aligned_zeros,
    claim,
    copy,
    fma,
    load,
    read,
    splat,
    store,
    subtract,
    trailing_zeros,
)
from cirq_subpure.simulation.statevector.quads import load_four
from cirq_subpure.simulation.statevector.segments import Layout

# The addresses of the rows and columns of the output state as a matrix M, those of M M^T in its
# own array, and whether the states are complex.
TileCut = tuple[Integers, Integers, Integers, Integers, bool]

# Keeps the same address of two tiles out of the same cache set.
_GAP = 17 * LANES


@kernel
def run_segment(
    counter: Integers,
    code: Code,
    layout: Layout,
    source: Reals,
    target: Reals,
    angles: Reals,
    sign: float,
) -> None:
    """Applies a segment to the rows of `source`, or with a sign of -1 its inverse.

    `target` may be the same array. `angles` has one row for all states, or a row for each. A chunk
    is one tile.
    """
    tile, _, spare, table, _, slots = _workspace(code)
    starts = np.empty(LANES, dtype=np.int64)
    before, after = layout.entry, layout.exit
    if sign < 0:
        before, after = after, before
    if len(angles) == 1:
        passes.fill_table(code, angles[0], slots, table, range(LANES))
    while True:
        lanes = starts[: _find_lanes(layout, source, claim(counter), starts)]
        if not len(lanes):
            break
        if len(angles) > 1:
            for lane in range(len(lanes)):
                own = angles[lanes[lane] // source.shape[1]]
                passes.fill_table(code, own, slots, table, range(lane, lane + 1))
        _gather(tile, before, source, layout.inside, lanes)
        passes.run(code, tile, table, spare, sign)
        _scatter(tile, after, target, layout.inside, lanes)


@kernel
def run_segment_adjoint(
    counter: Integers,
    code: Code,
    layout: Layout,
    states: Reals,
    cotangents: Reals,
    angles: Reals,
    gradients: Reals,
    write_back: bool,
) -> None:
    """Undoes a segment on states and their cotangents, and adds to a row of `gradients` a chunk."""
    tile, cotangent, spare, table, slopes, slots = _workspace(code)
    starts = np.empty(LANES, dtype=np.int64)
    before, after = layout.entry, layout.exit
    passes.fill_table(code, angles, slots, table, range(LANES))
    n_lanes = len(states) << len(layout.outside)
    n_tiles = (n_lanes + LANES - 1) // LANES
    while True:
        chunk = claim(counter)
        if chunk >= len(gradients):
            break
        for index in _tiles_of_chunk(n_tiles, chunk, len(gradients)):
            lanes = starts[: _find_lanes(layout, states, index, starts)]
            _gather(tile, after, states, layout.inside, lanes)
            _gather(cotangent, after, cotangents, layout.inside, lanes)
            passes.run_adjoint(code, tile, cotangent, table, spare, slopes)
            if write_back:
                _scatter(tile, before, states, layout.inside, lanes)
                _scatter(cotangent, before, cotangents, layout.inside, lanes)
        passes.collect_gradient(code, slopes, slots, gradients[chunk])


@kernel
def tile_purity(
    counter: Integers,
    code: Code,
    cut: TileCut,
    tiles: Reals,
    angles: Reals,
    results: Reals,
    with_gradient: bool,
) -> None:
    """A purity and its gradient, for states that fit a tile, without leaving the cache.

    Args:
        counter: The next chunk.
        code: The circuit.
        cut: Where the register is divided.
        tiles: The states, a tile a row.
        angles: The circuit's angles.
        results: For each chunk, gets a quarter of the gradient and then the sum of the purities.
        with_gradient: Whether the gradient is wanted.
    """
    tile, cotangent, spare, table, slopes, slots = _workspace(code)
    rows, columns, rho_rows, rho_columns, is_complex = cut
    rho, squares = aligned_zeros(max(len(rows) ** 2, 4) * LANES), aligned_zeros(LANES)
    state, reduced = (tile, rows, columns), (rho, rho_rows, rho_columns)
    passes.fill_table(code, angles, slots, table, range(LANES))
    while True:
        chunk = claim(counter)
        if chunk >= len(results):
            break
        for index in _tiles_of_chunk(len(tiles), chunk, len(results)):
            source = tiles[index]
            for at in range(0, len(tile), LANES):
                store(tile, at, load(source, at))
            passes.run(code, tile, table, spare, 1.0)
            passes.multiply_transposed(reduced, state, state)
            if is_complex:
                _combine_parts(reduced)
            _add_squares(rho, squares)
            if with_gradient:
                product, transposed = (cotangent, rows, columns), (tile, columns, rows)
                passes.multiply_transposed(product, reduced, transposed)
                passes.run_adjoint(code, tile, cotangent, table, spare, slopes)
        passes.collect_gradient(code, slopes, slots, results[chunk])
        results[chunk, -1] = passes.drain(squares, 0) / (1 + is_complex)


@register_jitable  # type: ignore[untyped-decorator]
def _workspace(code: Code) -> tuple[Reals, Reals, Reals, Reals, Reals, Reals]:
    """Three tiles, the table of slots, a vector of slopes for each slot, and a float for each."""
    size, n = LANES << code.n_bits, code.n_slots
    stride = size + _GAP
    space = aligned_zeros(3 * stride + n * (SLOT + LANES + 1))
    rest = space[3 * stride :]
    return (
        space[:size],
        space[stride : stride + size],
        space[2 * stride : 2 * stride + size],
        rest[: n * SLOT],
        rest[n * SLOT : n * (SLOT + LANES)],
        rest[n * (SLOT + LANES) :],
    )


@routine
def _tiles_of_chunk(n_tiles: int, chunk: int, n_chunks: int) -> range:
    return range(n_tiles * chunk // n_chunks, n_tiles * (chunk + 1) // n_chunks)


@routine
def _find_lanes(layout: Layout, states: Reals, tile: int, starts: Integers) -> int:
    """Writes where in `states` each lane of a tile starts, and returns how many lanes it uses."""
    n_outside = len(layout.outside)
    lanes = min(LANES, (len(states) << n_outside) - tile * LANES)
    for lane in range(lanes):
        index = tile * LANES + lane
        starts[lane] = (index >> n_outside) * states.shape[1] + layout.fixed
        for bit in range(n_outside):
            starts[lane] += (index >> bit & 1) * layout.outside[bit]
    return max(lanes, 0)


@routine
def _gather(
    tile: Reals, frame: Integers, states: Reals, strides: Integers, starts: Integers
) -> None:
    address, flips = frame[0], frame[1:]
    offset, adjacent = 0, _are_adjacent(starts)
    for count in range(1 << len(strides)):
        if count:
            address ^= read(flips, trailing_zeros(count))
            offset ^= read(strides, trailing_zeros(count))
        if adjacent:
            store(tile, address, load(states, starts[0] + offset))
        elif len(starts) == LANES:
            for lane in range(LANES):
                copy(tile, address + lane, states, starts[lane] + offset)
        else:
            store(tile, address, splat(0.0))
            for lane in range(len(starts)):
                copy(tile, address + lane, states, starts[lane] + offset)


@routine
def _scatter(
    tile: Reals, frame: Integers, states: Reals, strides: Integers, starts: Integers
) -> None:
    address, flips = frame[0], frame[1:]
    offset, adjacent = 0, _are_adjacent(starts)
    for count in range(1 << len(strides)):
        if count:
            address ^= read(flips, trailing_zeros(count))
            offset ^= read(strides, trailing_zeros(count))
        if adjacent:
            store(states, starts[0] + offset, load(tile, address))
        else:
            for lane in range(len(starts)):
                copy(states, starts[lane] + offset, tile, address + lane)


@routine
def _are_adjacent(starts: Integers) -> bool:
    return len(starts) == LANES and starts[LANES - 1] - starts[0] == LANES - 1


@routine
def _combine_parts(gram: passes.Matrix) -> None:
    """Turns the Gram matrix of M's real and imaginary rows into the real form of M M^dagger."""
    array, rows, columns = gram
    for i in range(0, len(rows), 2):
        for j in range(0, len(columns), 2):
            a, b = rows[i] ^ columns[j], rows[i] ^ columns[j + 1]
            c, d = rows[i + 1] ^ columns[j], rows[i + 1] ^ columns[j + 1]
            real = add(load(array, a), load(array, d))
            upper, lower = load(array, b), load(array, c)
            store(array, a, real)
            store(array, b, subtract(upper, lower))
            store(array, c, subtract(lower, upper))
            store(array, d, real)


@routine
def _add_squares(array: Reals, total: Reals) -> None:
    """Adds the squares of an array's vectors to a vector. Four sums hide each other's latency."""
    a, b, c, d = load(total, 0), splat(0.0), splat(0.0), splat(0.0)
    for at in range(0, len(array), 4 * LANES):
        w, x, y, z = load_four(array, at, (0, LANES, 2 * LANES, 3 * LANES))
        a, b, c, d = fma(w, w, a), fma(x, x, b), fma(y, y, c), fma(z, z, d)
    store(total, 0, add(add(a, b), add(c, d)))
