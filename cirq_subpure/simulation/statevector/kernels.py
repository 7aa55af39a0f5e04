"""The compiled functions that Python calls, each on a whole batch.

Several threads may run the same call. They claim chunks of tiles from a shared counter, and each
chunk has its own row of results, so the sums do not depend on who did what.
"""

from typing import NamedTuple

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
    aligned_empty,
    aligned_zeros,
    claim,
    fma,
    load,
    splat,
    store,
    subtract,
)
from cirq_subpure.simulation.statevector.products import Matrix, multiply_small
from cirq_subpure.simulation.statevector.quads import load_four
from cirq_subpure.simulation.statevector.segments import Layout
from cirq_subpure.simulation.statevector.transfers import gather, scatter

# States that are made from a basis at once. It must be a whole number of tiles.
STATES_PER_GROUP = 4 * LANES
# Keeps the same address of two tiles out of the same cache set.
_GAP = 17 * LANES


class TileCut(NamedTuple):
    """The addresses of the rows and columns of a tile's states as matrices M, and of M M^T."""

    rows: Integers
    columns: Integers
    rho_rows: Integers
    rho_columns: Integers
    is_complex: bool


@kernel
def run_segment(
    counter: Integers,
    code: Code,
    before: Layout,
    after: Layout,
    source: Reals,
    target: Reals,
    angles: Reals,
    sign: float,
) -> None:
    """Applies the code to the rows of `source`, or with a sign of -1 its inverse.

    `target` may be the same array. `angles` has one row for all states, or a row for each. A chunk
    is one tile.
    """
    tile, _, spare, table, _, slots = _workspace(code)
    starts = np.empty(LANES, dtype=np.int64)
    if len(angles) == 1:
        passes.fill_table(code, angles[0], slots, table, range(LANES))
    n_lanes = len(source) << len(before.outside)
    while True:
        index = claim(counter)
        if index * LANES >= n_lanes:
            break
        if len(angles) > 1:
            for lane in range(min(LANES, n_lanes - index * LANES)):
                own = angles[(index * LANES + lane) >> len(before.outside)]
                passes.fill_table(code, own, slots, table, range(lane, lane + 1))
        gather(tile, before, source, index, starts)
        passes.run(code, tile, table, spare, sign)
        scatter(tile, after, target, index, starts)


@kernel
def run_segment_adjoint(
    counter: Integers,
    code: Code,
    before: Layout,
    after: Layout,
    states: Reals,
    cotangents: Reals,
    angles: Reals,
    gradients: Reals,
    write_back: bool,
) -> None:
    """Undoes a segment on states and their cotangents, and adds to a row of `gradients` a chunk."""
    tile, cotangent, spare, table, slopes, slots = _workspace(code)
    starts = np.empty(LANES, dtype=np.int64)
    passes.fill_table(code, angles, slots, table, range(LANES))
    n_lanes = len(states) << len(after.outside)
    n_tiles = (n_lanes + LANES - 1) // LANES
    while True:
        chunk = claim(counter)
        if chunk >= len(gradients):
            break
        for index in _tiles_of_chunk(n_tiles, chunk, len(gradients)):
            gather(tile, after, states, index, starts)
            gather(cotangent, after, cotangents, index, starts)
            passes.run_adjoint(code, tile, cotangent, table, spare, slopes)
            if write_back:
                scatter(tile, before, states, index, starts)
                scatter(cotangent, before, cotangents, index, starts)
        passes.collect_gradient(code, table, slopes, slots, gradients[chunk])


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
    rho, squares = _purity_space(cut)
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
            _add_purities(cut, tile, rho, squares)
            if with_gradient:
                _write_cotangents(cut, tile, rho, cotangent)
                passes.run_adjoint(code, tile, cotangent, table, spare, slopes)
        passes.collect_gradient(code, table, slopes, slots, results[chunk])
        results[chunk, -1] = passes.drain(squares, 0) / (1 + cut.is_complex)


@kernel
def span_purity(
    counter: Integers,
    cut: TileCut,
    basis: Matrix,
    weights: Matrix,
    transposed_weights: Matrix,
    derivatives: Matrix,
    totals: Reals,
    with_gradient: bool,
) -> None:
    """The purity of states that are sums of a few vectors, and its derivative by those.

    Args:
        counter: The next chunk.
        cut: Where the register is divided.
        basis: The vectors, as columns.
        weights: A matrix for each group of states, with a column for each state.
        transposed_weights: Their transposes, with columns of zeros up to a whole vector.
        derivatives: For each chunk, gets a quarter of the derivative by `basis`, padded likewise.
        totals: For each chunk, gets the sum of the purities.
        with_gradient: Whether the derivative is wanted.
    """
    rho, squares = _purity_space(cut)
    stride = len(basis[1]) * LANES + _GAP
    size = stride * STATES_PER_GROUP // LANES
    tiles, cotangent_tiles = aligned_empty(size), aligned_empty(size)
    addresses, lanes = np.arange(0, stride - _GAP, LANES), np.arange(0, STATES_PER_GROUP, 1)
    for state in range(STATES_PER_GROUP):
        lanes[state] = state // LANES * stride + state % LANES
    outputs, cotangents = (tiles, addresses, lanes), (cotangent_tiles, addresses, lanes)
    while True:
        chunk = claim(counter)
        if chunk >= len(totals):
            break
        groups = _tiles_of_chunk(len(weights[0]), chunk, len(totals))
        for group in groups:
            multiply_small(outputs, basis, _item(weights, group), False)
            for at in range(0, size, stride):
                _add_purities(cut, tiles[at:], rho, squares)
                if with_gradient:
                    _write_cotangents(cut, tiles[at:], rho, cotangent_tiles[at:])
            if with_gradient:
                out, transposed = _item(derivatives, chunk), _item(transposed_weights, group)
                multiply_small(out, cotangents, transposed, group > groups.start)
        totals[chunk] = passes.drain(squares, 0) / (1 + cut.is_complex)


@register_jitable  # type: ignore[untyped-decorator]
def _item(matrices: Matrix, index: int) -> Matrix:
    return matrices[0][index], matrices[1], matrices[2]


@register_jitable  # type: ignore[untyped-decorator]
def _purity_space(cut: TileCut) -> tuple[Reals, Reals]:
    """A tile's reduced states, and a vector for the sums of their squares."""
    return aligned_zeros(max(len(cut.rows) ** 2, 4) * LANES), aligned_zeros(LANES)


@routine
def _add_purities(cut: TileCut, tile: Reals, rho: Reals, squares: Reals) -> None:
    """Writes a tile's reduced states to `rho`, and adds their squared entries to a vector."""
    state, reduced = (tile, cut.rows, cut.columns), (rho, cut.rho_rows, cut.rho_columns)
    passes.multiply_transposed(reduced, state, state)
    if cut.is_complex:
        _combine_parts(reduced)
    _add_squares(rho, squares)


@routine
def _write_cotangents(cut: TileCut, tile: Reals, rho: Reals, cotangent: Reals) -> None:
    reduced, transposed = (rho, cut.rho_rows, cut.rho_columns), (tile, cut.columns, cut.rows)
    passes.multiply_transposed((cotangent, cut.rows, cut.columns), reduced, transposed)


@register_jitable  # type: ignore[untyped-decorator]
def _workspace(code: Code) -> tuple[Reals, Reals, Reals, Reals, Reals, Reals]:
    """Three tiles, the table of slots, a vector of slopes for each slot, and a float for each."""
    size, n = LANES << code.n_bits, code.n_slots
    stride = size + _GAP
    tiles = aligned_empty(3 * stride)
    table, slopes, slots = aligned_zeros(n * SLOT), aligned_zeros(n * LANES), aligned_zeros(n)
    return tiles[:size], tiles[stride:][:size], tiles[2 * stride :][:size], table, slopes, slots


@routine
def _tiles_of_chunk(n_tiles: int, chunk: int, n_chunks: int) -> range:
    return range(n_tiles * chunk // n_chunks, n_tiles * (chunk + 1) // n_chunks)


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
