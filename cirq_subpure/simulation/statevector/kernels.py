"""The kernels that take a whole batch through a segment, forward or back.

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
    aligned_empty,
    aligned_zeros,
    claim,
)
from cirq_subpure.simulation.statevector.segments import Layout
from cirq_subpure.simulation.statevector.transfers import gather, scatter

# Keeps the same address of two tiles out of the same cache set.
GAP = 17 * LANES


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
    tile, _, spare, table, _, slots = workspace(code)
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
    tile, cotangent, spare, table, slopes, slots = workspace(code)
    starts = np.empty(LANES, dtype=np.int64)
    passes.fill_table(code, angles, slots, table, range(LANES))
    n_lanes = len(states) << len(after.outside)
    n_tiles = (n_lanes + LANES - 1) // LANES
    while True:
        chunk = claim(counter)
        if chunk >= len(gradients):
            break
        for index in items_of_chunk(n_tiles, chunk, len(gradients)):
            gather(tile, after, states, index, starts)
            gather(cotangent, after, cotangents, index, starts)
            passes.run_adjoint(code, tile, cotangent, table, spare, slopes)
            if write_back:
                scatter(tile, before, states, index, starts)
                scatter(cotangent, before, cotangents, index, starts)
        passes.collect_gradient(code, table, slopes, slots, gradients[chunk])


@register_jitable  # type: ignore[untyped-decorator]
def workspace(code: Code) -> tuple[Reals, Reals, Reals, Reals, Reals, Reals]:
    """Three tiles, the table of slots, a vector of slopes for each slot, and a float for each."""
    size, n = LANES << code.n_bits, code.n_slots
    stride = size + GAP
    tiles = aligned_empty(3 * stride)
    table, slopes, slots = aligned_zeros(n * SLOT), aligned_zeros(n * LANES), aligned_zeros(n)
    return tiles[:size], tiles[stride:][:size], tiles[2 * stride :][:size], table, slopes, slots


@routine
def items_of_chunk(count: int, chunk: int, n_chunks: int) -> range:
    """A chunk's share of `count` items."""
    return range(count * chunk // n_chunks, count * (chunk + 1) // n_chunks)
