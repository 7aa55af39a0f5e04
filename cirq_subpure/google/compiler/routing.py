"""Brings the wires of each gate together, by a beam search over layouts and SWAPs.

A routed circuit takes no more qubits than it was given, since each one more makes a noisy
simulation four times dearer. Nothing is swapped back: the measurement follows the wires.
"""

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import cirq
import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.circuits.written import between_waits, depths, evenest_join, split_dependents
from cirq_subpure.google.compiler.native import Layer
from cirq_subpure.google.compiler.placement import first_layouts
from cirq_subpure.google.compiler.steps import (
    WALKS,
    Fence,
    WireGate,
    count_gates,
    fredkin,
    moved,
    owned,
    swap,
)

Wires = tuple[int, ...]
_SWAP_COST = 3
# A SWAP straight after a CZ on the same pair merges with it into two CZs.
_MERGED_SWAP_COST = 1
_LOOKAHEAD, _DISCOUNT = 12, 0.8
# The beam narrows for long circuits, so that the search takes about a second.
_EFFORT, _NARROWEST, _WIDEST = 20_000, 8, 400


@dataclasses.dataclass(frozen=True, eq=False)
class Routed:
    """A circuit of one-qubit steps and CZs on slots. Wire w starts in slot w.

    Attributes:
        steps: The circuit.
        final: The slot that each wire ends in.
        sites: A site for each slot at which every CZ is between neighbours.
        pinned: The slots that must have those very sites.
    """

    steps: list[WireGate]
    final: Sequence[int]
    sites: Integers
    pinned: Sequence[int] = ()


class _Layout:
    def __init__(self, sites: Integers, hops: Reals) -> None:
        adjacent = hops[np.ix_(sites, sites)] == 1
        self.sites = sites
        self.neighbours = [np.flatnonzero(row).tolist() for row in adjacent]
        # SciPy's search spends longer on checking so small a graph.
        distance = np.where(adjacent, 1.0, np.inf)
        np.fill_diagonal(distance, 0)
        for row in distance:
            np.minimum(distance, row[:, None] + row, out=distance)
        self.distance = distance.tolist()

    def gap(self, slot: Wires, wires: Wires) -> float:
        """About how many SWAPs the wires are from standing in a row."""
        first = self.distance[slot[wires[0]]]
        ab: float = first[slot[wires[1]]]
        if len(wires) == 2:
            return ab - 1
        ac: float = first[slot[wires[2]]]
        bc: float = self.distance[slot[wires[1]]][slot[wires[2]]]
        return ab + ac + bc - max(ab, ac, bc) - 2


class _State(NamedTuple):
    """A routing so far. Its last move was a SWAP, or else the next gate.

    Attributes:
        cost: Its CZs.
        layout: The sites that it is on.
        slot: Where each wire is now.
        swapped: A bit for each wire that has been swapped since its last gate.
        previous: The state before that move.
        row: The slots of a SWAP or a CSWAP.
        walk: For a CSWAP, its entry in `WALKS`.
    """

    cost: int
    layout: _Layout
    slot: Wires
    swapped: int = 0
    previous: "_State | None" = None
    row: Wires = ()
    walk: tuple[str, ...] = ()


def route(
    steps: Sequence[WireGate],
    hops: Reals,
    held: Reals,
    *,
    join_last: bool = False,
    apart: bool = False,
) -> Routed | None:
    """Routes a circuit on a graph, or returns None if no connected part of it is large enough.

    Args:
        steps: The circuit.
        hops: The distance between each two sites of the graph.
        held: For each wire, 0 at the sites where it may start, and infinite at the others.
        join_last: Put off the gates that end both of their wires, as those of a swap test do, and
            lay the wires out for the others. Two copies of a lattice then each keep their shape.
            The circuit must have no CSWAP.
        apart: Swap nothing between two copies until a gate joins them, as a decoder does. The
            result is also None if no layout allows that.
    """
    steps = _cswaps_last(steps)
    early, late = split_at_joins(steps) if join_last else (steps, [])
    first: Collection[object] = ()
    n_apart = 0
    if apart:
        (first, _), joined = evenest_join([step.wires for step in steps])
        later = set(joined)
        early = [step for i, step in enumerate(steps) if i not in later]
        n_apart, early = count_gates(early), early + [steps[i] for i in joined]
    steps = [step for gates, waits in between_waits(early + late) for step in gates + waits]
    gates = [step.wires for step in steps if len(step.wires) > 1]
    width = int(np.clip(_EFFORT // (len(gates) + 1), _NARROWEST, _WIDEST))
    start = tuple(range(len(held)))
    joins = pair_weights(late, len(held))
    others = pair_weights(steps, len(held)) - joins
    # Lines can bend to run beside each other, so only pieces that branch are laid out in turn.
    is_rigid = join_last and np.count_nonzero(others, axis=1).max() > 2
    layouts = first_layouts(hops, others, joins, held, width, by_piece=is_rigid)
    beam = [_State(0, _Layout(sites, hops), start) for sites in layouts]
    last_gate = [-1 - wire for wire in start]
    for number, wires in enumerate(gates):
        coming = list(dict.fromkeys(gates[number : number + 3 * _LOOKAHEAD]))[:_LOOKAHEAD]
        side = first if number < n_apart else ()
        done: list[_State] = []
        while beam:
            closer: list[_State] = []
            for state in beam:
                if state.layout.gap(state.slot, wires):
                    closer += _approach(state, wires, last_gate, side)
                else:
                    done += _apply(state, wires)
            beam = _best(closer, coming, width)
        beam = _best(done, gates[number + 1 : number + 2] + coming[1:], width)
        for wire in wires:
            last_gate[wire] = number
    return _replay(min(beam, key=lambda state: state.cost), steps) if beam else None


def _cswaps_last(steps: Sequence[WireGate]) -> list[WireGate]:
    """The same circuit with each CSWAP put off, so that it scatters no wire that is still busy."""
    levels = depths((step.wires, len(step.wires) == 3) for step in steps)
    return [steps[i] for i in np.argsort(levels, kind="stable")]


def split_at_joins(steps: Sequence[WireGate]) -> tuple[list[WireGate], list[WireGate]]:
    """The circuit before its joins, and from them on. After a join, neither wire meets another."""
    last = {wire: i for i, (wires, *_) in enumerate(steps) if len(wires) > 1 for wire in wires}

    def is_join(i: int) -> bool:
        return [last.get(wire) for wire in steps[i].wires] == [i, i]

    early, late = split_dependents(range(len(steps)), lambda i: steps[i].wires, is_join)
    return [steps[i] for i in early], [steps[i] for i in late]


def pair_weights(gates: Sequence[WireGate] | Layer, n_wires: int) -> Reals:
    """The gates between each two wires. Those after a CSWAP count for less in a first layout."""
    weights, share = np.zeros((n_wires, n_wires)), 1.0
    for wires, *_ in gates:
        if len(wires) == 3:
            share *= 0.8
            weights[wires[0], list(wires[1:])] += share / 4
        if len(wires) > 1:
            weights[wires[-2:]] += share
    return weights + weights.T


def _approach(
    state: _State, wires: Wires, last_gate: list[int], side: Collection[object]
) -> Iterator[_State]:
    """Every SWAP that narrows the gap, and does not cross the edge of a `side`."""
    cost, layout, slot, swapped = state[:4]
    gap = layout.gap(slot, wires)
    for wire in wires:
        for there in layout.neighbours[slot[wire]]:
            other, changed = slot.index(there), list(slot)
            changed[wire], changed[other] = there, slot[wire]
            after = tuple(changed)
            if layout.gap(after, wires) < gap and (wire in side) == (other in side):
                both = 1 << wire | 1 << other
                merges = last_gate[wire] == last_gate[other] and not swapped & both
                price = _MERGED_SWAP_COST if merges else _SWAP_COST
                yield _State(
                    cost + price, layout, after, swapped | both, state, (slot[wire], there)
                )


def _apply(state: _State, wires: Wires) -> Iterator[_State]:
    """Every way to do a gate whose wires stand in a row."""
    cost, layout, slot, swapped = state[:4]
    swapped &= ~sum(1 << wire for wire in wires)
    if len(wires) == 2:
        yield _State(cost + 1, layout, slot, swapped, state)
        return
    control, a, b = wires
    near = layout.neighbours[slot[control]]
    a, b = (a, b) if slot[a] in near else (b, a)
    role = {"c": control, "a": a, "b": b}
    before = "acb" if slot[b] in near else "cab"
    row = tuple(slot[role[letter]] for letter in before)
    for after, walk in WALKS[before].items():
        changed = list(slot)
        for letter, there in zip(after, row, strict=True):
            changed[role[letter]] = there
        total = cost + len(walk.split())
        yield _State(total, layout, tuple(changed), swapped, state, row, (before, after))


def _best(states: list[_State], coming: Sequence[Wires], width: int) -> list[_State]:
    cheapest: dict[tuple[_Layout, Wires], _State] = {}
    for state in sorted(states, key=lambda state: state.cost):
        cheapest.setdefault((state.layout, state.slot), state)
    if len(cheapest) <= width:
        return list(cheapest.values())
    weighted = [(_SWAP_COST * _DISCOUNT**i, wires) for i, wires in enumerate(coming)]

    def outlook(state: _State) -> float:
        gap, slot = state.layout.gap, state.slot
        return state.cost + sum(weight * gap(slot, wires) for weight, wires in weighted)

    return heapq.nsmallest(width, cheapest.values(), key=outlook)


def _replay(state: _State, steps: Sequence[WireGate]) -> Routed:
    """The circuit that the moves up to a state make."""
    moves = []
    while state.previous:
        moves.append(state)
        state = state.previous
    routed: list[WireGate] = []
    # One-qubit steps wait for their wire's next gate, so that a SWAP can merge with its last one.
    waiting: dict[int, list[WireGate]] = collections.defaultdict(list)
    for step in steps:
        if len(step.wires) == 1:
            waiting[step.wires[0]].append(step)
            if isinstance(step.action, cirq.WaitGate | Fence):
                routed += moved(waiting.pop(step.wires[0]), state.slot)
            continue
        while len(moves[-1].row) == 2:
            state = moves.pop()
            routed += swap(*state.row)
        for wire in step.wires:
            routed += moved(waiting.pop(wire, []), state.slot)
        state = moves.pop()
        if state.walk:
            routed += owned(moved(fredkin(*state.walk), state.row), step.owner)
        else:
            routed += moved([step], state.slot)
    routed += moved(itertools.chain(*waiting.values()), state.slot)
    return Routed(routed, state.slot, state.layout.sites)
