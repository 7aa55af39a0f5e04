"""Moves tiles out of a batch of states and back into it."""

import functools

from llvmlite import ir
from llvmlite.ir import Value
from numba import types

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.numba_internals import cgutils, routine
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    Emitter,
    integer,
    operation,
    splat,
    store,
)
from cirq_subpure.simulation.statevector.segments import Layout


@routine
def gather(tile: Reals, layout: Layout, states: Reals, index: int, starts: Integers) -> None:
    """Fills `tile` with the batch's tile of this index. `starts` is scratch space."""
    n_lanes = _find_lanes(layout, states, index, starts)
    if n_lanes < LANES:
        for at in range(0, len(tile), LANES):
            store(tile, at, splat(0.0))
    count, lanes = len(tile) // LANES, (starts, n_lanes, _run_length(starts, n_lanes))
    _into_tile(tile, (layout.origin, layout.flips, count), states, layout.inside, lanes)


@routine
def scatter(tile: Reals, layout: Layout, states: Reals, index: int, starts: Integers) -> None:
    """The reverse of `gather`."""
    n_lanes = _find_lanes(layout, states, index, starts)
    count, lanes = len(tile) // LANES, (starts, n_lanes, _run_length(starts, n_lanes))
    _out_of_tile(tile, (layout.origin, layout.flips, count), states, layout.inside, lanes)


@routine
def _find_lanes(layout: Layout, states: Reals, tile: int, starts: Integers) -> int:
    """Writes where in `states` each lane of a tile starts, and returns how many lanes it uses."""
    n_outside = len(layout.outside)
    n_lanes = min(LANES, (len(states) << n_outside) - tile * LANES)
    for lane in range(n_lanes):
        index = tile * LANES + lane
        starts[lane] = (index >> n_outside) * states.shape[1] + layout.fixed
        for bit in range(n_outside):
            starts[lane] += (index >> bit & 1) * layout.outside[bit]
    return n_lanes


@routine
def _run_length(starts: Integers, n_lanes: int) -> int:
    """How many lanes at a time lie side by side, or 0 if the tile is not full."""
    run = LANES if n_lanes == LANES else 0
    for lane in range(1, n_lanes):
        if starts[lane] != starts[lane - 1] + 1:
            run = min(run, lane & -lane)
    return run


def _emit_transfer(
    emit: Emitter,
    tile: Value,
    walk: list[Value],
    states: Value,
    strides: Value,
    lanes: list[Value],
    *,
    into_tile: bool,
) -> None:
    build = emit.builder
    (origin, flips, count), (starts, n_lanes, run_length) = walk, lanes

    def move(in_tile: Value, in_states: Value, n_floats: int) -> None:
        kind = ir.VectorType(ir.DoubleType(), n_floats).as_pointer()
        near = build.bitcast(build.gep(tile, [in_tile]), kind)
        far = build.bitcast(build.gep(states, [in_states]), kind)
        source, target = (far, near) if into_tile else (near, far)
        build.store(build.load(source, align=8), target, align=8)

    for run in emit.cases(run_length, (LANES, 4, 2, 1, 0)):
        firsts = {i: emit.read(starts, integer(i)) for i in range(0, LANES, run)} if run else {}
        for address, offset in emit.walks(count, (origin, flips), (integer(0), strides)):
            for lane, start in firsts.items():
                move(build.add(address, integer(lane)), build.add(start, offset), run)
            if not run:
                with cgutils.for_range(build, n_lanes) as loop:
                    start = emit.read(starts, loop.index)
                    move(build.add(address, loop.index), build.add(start, offset), 1)


_into_tile = operation(types.void, functools.partial(_emit_transfer, into_tile=True))
_out_of_tile = operation(types.void, functools.partial(_emit_transfer, into_tile=False))
