"""Where on the chip each wire goes: by a beam search or, for tight fits, by backtracking.

`cirq.get_placements` lists every embedding, and a long line has millions.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, shortest_path

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.google.chip import Chip

_BEAM = 2000
# How many embeddings are compared, where only backtracking finds any.
_TIGHT_FITS = 10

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
    placements = _search(_breadth_first(gates), gates, chip.coupler_error, site_errors)
    if len(placements):
        best: Integers = placements[0]
        return best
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


def compact_layouts(hops: Reals, weights: Reals, held: Reals, count: int) -> Integers:
    """Connected layouts of different shapes that keep wires near those they have gates with.

    Args:
        hops: The distance between each two sites.
        weights: How much each two wires need to be neighbours.
        held: For each wire, 0 at the sites that it may have, and infinite at the others.
        count: The most layouts to return.
    """
    orders = _heaviest_first(weights), _breadth_first(weights)
    found = [_search(order, weights, hops - 1, held + _off_centre(hops), hops) for order in orders]
    return np.vstack([layouts[: count // 2] for layouts in found])


def piecewise_layouts(
    hops: Reals, within: Reals, between: Reals, held: Reals, count: int
) -> Integers:
    """As `compact_layouts`, one piece after another, so that each keeps its own shape.

    Args:
        hops: The distance between each two sites.
        within: The gates between each two wires. They join the wires into pieces.
        between: The gates that come after those, and choose only among equally good shapes.
        held: As for `compact_layouts`.
        count: The most layouts to return.
    """
    order, weights = _breadth_first(within), len(hops) * within + between
    # Hops alone would take a corner for a straight line, and only a corner can close a square.
    adjacent = (hops == 1).astype(float)
    apart = hops - (hops == 2) * (adjacent @ adjacent > 1) / 2
    found = _search(order, weights, hops - 1, held + _off_centre(hops), apart, is_connected=False)
    whole = (each for each in found if connected_components(hops[np.ix_(each, each)] == 1)[0] == 1)
    return np.array(list(itertools.islice(whole, count)), np.int64).reshape(-1, len(order))


def _off_centre(hops: Reals) -> Reals:
    """Of equal shapes, the one farthest from an edge has the most room to grow."""
    remoteness: Reals = np.minimum(hops, len(hops)).mean(axis=0) / len(hops)
    return 1e-3 * remoteness


def _search(
    order: list[int],
    weights: Reals,
    pair_costs: Reals,
    site_costs: Reals,
    hops: Reals | None = None,
    *,
    is_connected: bool = True,
) -> Integers:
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
    return sites[:, np.argsort(order)]


def _breadth_first(weights: Reals) -> list[int]:
    """Closes loops as soon as possible, so that a start with no future is dropped early."""
    return _order(weights, lambda wire, placed: (weights[wire] > 0) * (1 - 1e-3 * placed))


def _heaviest_first(weights: Reals) -> list[int]:
    return _order(weights, lambda wire, placed: (weights[wire] > 0) + weights[wire])


def _order(weights: Reals, tie: Callable[[int, int], Reals]) -> list[int]:
    """Next, each time, the wire with the most ties to those before it."""
    ties, order = 1e-9 * weights.sum(axis=1), []
    for placed in range(len(weights)):
        order.append(int(ties.argmax()))
        ties += tie(order[-1], placed)
        ties[order[-1]] = -np.inf
    return order


# Ways to lay a graph on a chip's couplers, by backtracking, for a bounded number of moves. This is
# for tight fits, in which every placement that a beam search keeps runs into a dead end. A set of
# sites is an integer with a bit for each.


def embeddings(wires: Adjacency, sites: Adjacency) -> Iterator[Integers]:
    """A site for each wire such that neighbours stay neighbours, from each try that finds one."""
    if len(wires) > len(sites) or (_is_bipartite(sites) and not _is_bipartite(wires)):
        return
    search = _Backtracking(wires, sites)
    for attempt in range(_TRIES):
        found = search.run(attempt)
        if found is not None:
            yield np.array([found[wire] for wire in range(len(wires))])
        elif search.moves_left > 0:
            # It ran out of choices and not of moves, so there is no embedding.
            return


class _Backtracking:
    """Places next the wire with the fewest sites left to it."""

    def __init__(self, wires: Adjacency, sites: Adjacency) -> None:
        self._sites = sites
        self._neighbours = _as_sets(sites)
        self._roomy = _as_sets(sites.sum(axis=1) >= wires.sum(axis=1)[:, None])
        # Wires that no path joins get the distance 0, which allows every other site.
        distances = np.nan_to_num(shortest_path(wires, unweighted=True), posinf=0).astype(int)
        self._distances = distances.tolist()
        # Wires that are k gates apart need sites that a walk of exactly k couplers joins.
        others = ~np.eye(len(sites), dtype=bool)
        walks, by_distance = ~others, [_as_sets(others)]
        for _ in range(distances.max()):
            walks = walks @ sites.astype(float) > 0
            by_distance.append(_as_sets(walks & others))
        self._allowed = list(zip(*by_distance, strict=True))
        self.moves_left = 0

    def run(self, attempt: int) -> dict[int, int] | None:
        """One try, whose choices follow from its number."""
        rng = np.random.default_rng(attempt)
        # Hugging what is taken leaves no gaps, which suits lines. Branching graphs need room.
        self._hugging = (1, 0, -1)[attempt % 3]
        self._luck = rng.random(len(self._sites)).tolist()
        self.moves_left = _MOVES_A_WIRE * len(self._roomy) + len(self._sites)
        choices = {wire: self._roomy[wire] for wire in rng.permutation(len(self._roomy)).tolist()}
        return self._complete(choices, free=(1 << len(self._sites)) - 1)

    def _complete(self, choices: dict[int, int], free: int) -> dict[int, int] | None:
        if not choices:
            return {}
        wire = min(choices, key=lambda each: choices[each].bit_count())
        distance = self._distances[wire]

        def rank(site: int) -> float:
            room = (self._neighbours[site] & free).bit_count()
            return float(self._hugging * room + self._luck[site])

        for site in sorted(_members(choices[wire]), key=rank):
            if self.moves_left <= 0:
                break
            self.moves_left -= 1
            allowed = self._allowed[site]
            left = {w: own & allowed[distance[w]] for w, own in choices.items() if w != wire}
            rest = self._complete(left, free & ~(1 << site)) if _has_room(left) else None
            if rest is not None:
                return rest | {wire: site}
        return None


def _has_room(choices: dict[int, int]) -> bool:
    """False if the k wires with the fewest choices have fewer than k sites between them."""
    together = 0
    for count, own in enumerate(sorted(choices.values(), key=int.bit_count), start=1):
        together |= own
        if not own or together.bit_count() < count:
            return False
    return True


def _members(sites: int) -> list[int]:
    return [site for site in range(sites.bit_length()) if sites >> site & 1]


def _as_sets(rows: Adjacency) -> list[int]:
    packed = np.packbits(rows, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def _is_bipartite(adjacency: Adjacency) -> bool:
    return bool(nx.is_bipartite(nx.from_numpy_array(adjacency)))
