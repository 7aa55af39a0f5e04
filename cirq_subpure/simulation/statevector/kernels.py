"""Runs compiled segments on a batch of states, forward or back."""

import math
from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector import passes
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    aligned_empty,
    aligned_zeros,
    claimed,
    copy,
    load,
    read,
    store,
)
from cirq_subpure.simulation.statevector.passes import SLOT
from cirq_subpure.simulation.statevector.segments import Code, Layout, Segment


@routine
def _transfer(
    tile: Reals, layout: Layout, states: Reals, index: int, starts: Integers, into_tile: bool
) -> None:
    """Copies the batch's tile of this index into `tile`, or back. `starts` is scratch space."""
    n_lanes = min(LANES, len(states) * len(layout.lanes) - index * LANES)
    # Whether the lanes are a whole vector side by side.
    is_vector = n_lanes == LANES
    for lane in range(n_lanes):
        state, setting = divmod(index * LANES + lane, len(layout.lanes))
        starts[lane] = state * states.shape[1] + layout.lanes[setting]
        is_vector &= starts[lane] == starts[0] + lane
    if into_tile and n_lanes < LANES:
        tile.fill(0.0)
    for i in range(len(layout.offsets)):
        address, offset = read(layout.addresses, i), read(layout.offsets, i)
        if is_vector and into_tile:
            store(tile, address, load(states, starts[0] + offset))
        elif is_vector:
            store(states, starts[0] + offset, load(tile, address))
        else:
            # A fixed count lets this be unrolled.
            for lane in range(LANES):
                if lane < n_lanes and into_tile:
                    copy(tile, address + lane, states, starts[lane] + offset)
                elif lane < n_lanes:
                    copy(states, starts[lane] + offset, tile, address + lane)


# Several threads may run the same call. They claim chunks of tiles from a shared counter, and each
# chunk has its own row of results, so the sums do not depend on who did what.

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
    n_lanes = len(source) * len(before.lanes)
    for index in claimed(counter, (n_lanes + LANES - 1) // LANES):
        if len(angles) > 1:
            for lane in range(min(LANES, n_lanes - index * LANES)):
                own = angles[(index * LANES + lane) // len(before.lanes)]
                passes.fill_table(code, own, slots, table, range(lane, lane + 1))
        _transfer(tile, before, source, index, starts, True)
        passes.run(code, (tile,), table, spare, sign, None)
        _transfer(tile, after, target, index, starts, False)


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
    n_tiles = (len(states) * len(after.lanes) + LANES - 1) // LANES
    for chunk in claimed(counter, len(gradients)):
        for index in items_of_chunk(n_tiles, chunk, len(gradients)):
            _transfer(tile, after, states, index, starts, True)
            _transfer(cotangent, after, cotangents, index, starts, True)
            passes.run(code, (tile, cotangent), table, spare, -1.0, slopes)
            if write_back:
                _transfer(tile, before, states, index, starts, False)
                _transfer(cotangent, before, cotangents, index, starts, False)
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


# A chunk is long enough to repay its own row of partial sums, and there are enough to share.
_VECTORS_PER_CHUNK = 1 << 10
_MOST_CHUNKS = 256


def as_floats(states: Amplitudes) -> Reals:
    """Contiguous states as the kernels take them, with real and imaginary parts side by side."""
    # Numba would compile a kernel again for an array that is read-only.
    return (states if states.flags.behaved else states.copy()).view(np.float64)


def run(
    segments: Sequence[Segment], source: Reals, target: Reals, angles: Reals, sign: float = 1.0
) -> None:
    """Writes to `target` the states after the segments, or after their inverse if `sign` is -1.

    `angles` has one row for all states, or a row for each.
    """
    if sign < 0:
        segments = [Segment(code, after, before) for code, before, after in reversed(segments)]
        if len(segments) > 1:
            # Only the circuit's first segment is sure to visit every amplitude.
            target[:] = source
            source = target
    for segment in segments:
        n_tiles, work = _tiles_and_work(segment, len(source))
        arguments = (*segment, source, target, angles, sign)
        threads.share_kernel(run_segment, *arguments, n_tasks=n_tiles, work=work)
        source = target


def run_adjoint(
    segments: Sequence[Segment], outputs: Reals, cotangents: Reals, angles: Reals
) -> Reals:
    """Returns a loss's gradient over the angles, by running the segments backward.

    Args:
        segments: The circuit.
        outputs: The states after it. They are overwritten.
        cotangents: The loss's derivative by them. They are overwritten too.
        angles: One row, which all states share.
    """
    gradient = np.zeros(len(angles))
    for segment in reversed(segments):
        n_tiles, work = _tiles_and_work(segment, len(outputs))
        chunks = np.zeros((count_chunks(segment, n_tiles), len(angles)))
        write_back = segment is not segments[0]
        arguments = (*segment, outputs, cotangents, angles, chunks, write_back)
        threads.share_kernel(run_segment_adjoint, *arguments, n_tasks=len(chunks), work=3 * work)
        gradient += chunks.sum(axis=0)
    return gradient


def count_chunks(segment: Segment, n_tiles: int) -> int:
    """How many partial sums a gradient has. It must not depend on the number of threads."""
    return min(n_tiles, _MOST_CHUNKS, 1 + (n_tiles << segment.code.n_bits) // _VECTORS_PER_CHUNK)


def _tiles_and_work(segment: Segment, n_states: int) -> tuple[int, int]:
    """The number of tiles, and the work in them. Filling and emptying one is about four passes."""
    n_tiles = math.ceil(n_states * len(segment.entry.lanes) / LANES)
    n_floats = (n_tiles * LANES) << segment.code.n_bits
    return n_tiles, n_floats * (len(segment.code.passes) + 4)
