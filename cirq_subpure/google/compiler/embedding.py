"""Ways to lay a graph on a chip's couplers, by backtracking, for a bounded number of moves.

This is for tight fits, in which every placement that a beam search keeps runs into a dead end.
A set of sites is an integer with a bit for each.
"""

from collections.abc import Iterator

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

from cirq_subpure.arrays import Integers

Adjacency = NDArray[np.bool_]
# An early mistake is seldom undone by backtracking, so many short tries beat one long one.
_TRIES, _MOVES_A_WIRE = 120, 5


def embeddings(wires: Adjacency, sites: Adjacency) -> Iterator[Integers]:
    """A site for each wire such that neighbours stay neighbours, from each try that finds one."""
    if len(wires) > len(sites) or (_is_bipartite(sites) and not _is_bipartite(wires)):
        return
    search = _Search(wires, sites)
    for attempt in range(_TRIES):
        found = search.run(attempt)
        if found is not None:
            yield np.array([found[wire] for wire in range(len(wires))])
        elif search.moves_left > 0:
            # It ran out of choices and not of moves, so there is no embedding.
            return


class _Search:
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
