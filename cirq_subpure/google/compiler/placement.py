"""Where on the chip each wire goes: by a beam search or, for tight fits, by backtracking.

`cirq.get_placements` lists every embedding, and a long line has millions.
"""

import functools
import itertools
from collections.abc import Iterator

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, shortest_path

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.google.chip import Chip

_BEAM = 2000
# How many embeddings are compared, where only backtracking finds any.
_TIGHT_FITS = 10
# What a join counts for in a first layout, where any other gate counts for 1.
_JOIN_SHARE = 0.1

Adjacency = NDArray[np.bool_]
# An early mistake is seldom undone by backtracking, so many short tries beat one long one.
_TRIES, _MOVES_A_WIRE = 120, 5


def best_placement(chip: Chip, gates: Reals, site_errors: Reals) -> Integers | None:
    """The sites with the least total error at which every gate has a coupler, if any are found.

    Args:
        chip: The processor.
        gates: The number of two-qubit gates between each two wires.
        site_errors: The other errors that each wire (a row) would suffer at each site. A wire
            is held to a site if they are infinite at all the others.
    """
    placements = _search(_order(gates), gates, chip.coupler_error, site_errors)
    if placements:
        return placements[0]
    first, second = np.nonzero(np.triu(gates))

    def error(sites: Integers) -> float:
        on_couplers = gates[first, second] @ chip.coupler_error[sites[first], sites[second]]
        return float(on_couplers + site_errors[np.arange(len(sites)), sites].sum())

    found = itertools.islice(embeddings(gates > 0, chip.hops == 1), _TIGHT_FITS)
    return min((each for each in found if error(each) < np.inf), key=error, default=None)


@functools.lru_cache(maxsize=32)
def has_two_lines(chip: Chip, length: int) -> bool:
    """Whether the chip has two lines of this many qubits side by side."""
    ladder = nx.to_numpy_array(nx.ladder_graph(length))
    return best_placement(chip, ladder, np.zeros((len(ladder), len(chip.qubits)))) is not None


def first_layouts(
    hops: Reals, gates: Reals, joins: Reals, held: Reals, count: int, *, by_piece: bool
) -> list[Integers]:
    """Connected layouts of different shapes that keep wires near those they have gates with.

    Args:
        hops: The distance between each two sites.
        gates: The gates between each two wires, which make the wires into pieces.
        joins: The gates that are put off until after those.
        held: For each wire, 0 at the sites that it may have, and infinite at the others.
        count: The most layouts to return.
        by_piece: If it can be done, lay out one piece after another, so that each keeps its own
            shape. The joins then choose only among equally good shapes.
    """
    # Of equal shapes, the one farthest from an edge has the most room to grow.
    remoteness = np.minimum(hops, len(hops)).mean(axis=0) / len(hops)
    costs = hops - 1, held + 1e-3 * remoteness
    if by_piece:
        # Hops alone would take a corner for a straight line, and only a corner can close a square.
        adjacent = (hops == 1).astype(float)
        apart = hops - (hops == 2) * (adjacent @ adjacent > 1) / 2
        found = _search(_order(gates), len(hops) * gates + joins, *costs, apart, is_connected=False)
        whole = (each for each in found if connected_components(adjacent[each][:, each])[0] == 1)
        if layouts := list(itertools.islice(whole, count)):
            return layouts
    weights = gates + _JOIN_SHARE * joins
    orders = _order(weights, heaviest_first=True), _order(weights)
    return [
        each for order in orders for each in _search(order, weights, *costs, hops)[: count // 2]
    ]


def _search(
    order: list[int],
    weights: Reals,
    pair_costs: Reals,
    site_costs: Reals,
    hops: Reals | None = None,
    *,
    is_connected: bool = True,
) -> list[Integers]:
    """Placements of finite cost, best first.

    With `hops`, no two have one shape, and if `is_connected` each wire is beside an earlier one,
    unless it is held to a site.
    """
    is_free = [bool(np.isfinite(row).all()) for row in site_costs]
    order = sorted(order, key=is_free.__getitem__)
    sites = np.zeros((1, 0), np.int64)
    costs, shapes = np.zeros(1), np.zeros(1)
    # A shape is known by a hash of its distances. Whole numbers make equal hashes exactly equal.
    hash_weights = np.random.default_rng(0).integers(1, 2**30, weights.shape)
    for placed, wire in enumerate(order):
        grown = costs[:, None] + site_costs[wire]
        for column in np.flatnonzero(weights[wire, order[:placed]]):
            grown += weights[wire, order[column]] * pair_costs[sites[:, column]]
        grown[np.arange(len(sites))[:, None], sites] = np.inf
        if hops is not None and is_connected and placed and is_free[wire]:
            grown[~(hops == 1)[sites].any(axis=1)] = np.inf
        parent, site = np.nonzero(np.isfinite(grown))
        costs = grown[parent, site]
        best = np.argsort(costs, kind="stable")
        if hops is not None:
            by_site = np.zeros(grown.shape)
            np.put_along_axis(by_site, sites, hash_weights[placed, :placed], axis=1)
            shapes = shapes[parent] + (by_site @ np.minimum(hops, len(hops)))[parent, site]
            _, first_of_each = np.unique(shapes[best], return_index=True)
            best = best[np.sort(first_of_each)]
            shapes = shapes[best[:_BEAM]]
        best = best[:_BEAM]
        sites, costs = np.column_stack([sites[parent[best]], site[best]]), costs[best]
    return list(sites[:, np.argsort(order)])


def _order(weights: Reals, *, heaviest_first: bool = False) -> list[int]:
    """The wires, each being the one with the most ties to those before it.

    By default the search is breadth first. That closes loops as soon as possible, so a start that
    cannot be completed is dropped early.
    """
    ties, order = 1e-9 * weights.sum(axis=1), []
    for placed in range(len(weights)):
        order.append(wire := int(ties.argmax()))
        is_tied = weights[wire] > 0
        ties += is_tied + weights[wire] if heaviest_first else is_tied * (1 - 1e-3 * placed)
        ties[wire] = -np.inf
    return order


# Ways to lay a graph on a chip's couplers, by backtracking, for a bounded number of moves. This is
# for tight fits, in which every placement that a beam search keeps runs into a dead end. A set of
# sites is an integer with a bit for each.


def embeddings(wires: Adjacency, sites: Adjacency) -> Iterator[Integers]:
    """A site for each wire such that neighbours stay neighbours, from each try that finds one."""
    if len(wires) > len(sites) or (_is_bipartite(sites) and not _is_bipartite(wires)):
        return
    neighbours, roomy = _as_sets(sites), _as_sets(sites.sum(axis=1) >= wires.sum(axis=1)[:, None])
    # Wires that no path joins get the distance 0, which allows every other site.
    distances = np.nan_to_num(shortest_path(wires, unweighted=True), posinf=0).astype(int).tolist()
    # Wires that are k gates apart need sites that a walk of exactly k couplers joins.
    others = ~np.eye(len(sites), dtype=bool)
    walks, by_distance = ~others, [_as_sets(others)]
    for _ in range(np.max(distances)):
        walks = walks @ sites.astype(float) > 0
        by_distance.append(_as_sets(walks & others))
    moves_left = 0

    def complete(choices: dict[int, int], free: int) -> dict[int, int] | None:
        """Places next the wire with the fewest sites left to it."""
        nonlocal moves_left
        if not choices:
            return {}
        wire = min(choices, key=lambda each: choices[each].bit_count())
        distance = distances[wire]
        ranks = {
            site: hugging * (neighbours[site] & free).bit_count() + luck[site]
            for site in range(len(sites))
            if choices[wire] >> site & 1
        }
        for site in sorted(ranks, key=ranks.__getitem__):
            if moves_left <= 0:
                break
            moves_left -= 1
            left = {
                w: own & by_distance[distance[w]][site] for w, own in choices.items() if w != wire
            }
            if _has_room(left) and (rest := complete(left, free & ~(1 << site))) is not None:
                return rest | {wire: site}
        return None

    for attempt in range(_TRIES):
        rng = np.random.default_rng(attempt)
        # Hugging what is taken leaves no gaps, which suits lines. Branching graphs need room.
        hugging, luck = (1, 0, -1)[attempt % 3], rng.random(len(sites)).tolist()
        moves_left = _MOVES_A_WIRE * len(wires) + len(sites)
        choices = {wire: roomy[wire] for wire in rng.permutation(len(wires)).tolist()}
        found = complete(choices, free=(1 << len(sites)) - 1)
        if found is not None:
            yield np.array([found[wire] for wire in range(len(wires))])
        elif moves_left > 0:
            # It ran out of choices and not of moves, so there is no embedding.
            return


def _has_room(choices: dict[int, int]) -> bool:
    """False if the k wires with the fewest choices have fewer than k sites between them."""
    together = 0
    for count, own in enumerate(sorted(choices.values(), key=int.bit_count), start=1):
        together |= own
        if not own or together.bit_count() < count:
            return False
    return True


def _as_sets(rows: Adjacency) -> list[int]:
    packed = np.packbits(rows, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def _is_bipartite(adjacency: Adjacency) -> bool:
    return bool(nx.is_bipartite(nx.from_numpy_array(adjacency)))
