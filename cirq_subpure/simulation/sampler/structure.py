"""Finds the parts of a circuit that can be simulated apart, from its wiring alone."""

import dataclasses
from collections.abc import Iterable, Sequence

import cirq
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cirq_subpure.arrays import Integers

# Every way of sharing the pieces between two sides is tried.
_MOST_PIECES = 16


@dataclasses.dataclass(frozen=True)
class Part:
    """Qubits, and the gates that act on them alone."""

    qubits: tuple[cirq.Qid, ...]
    gates: tuple[cirq.Operation, ...]


@dataclasses.dataclass(frozen=True)
class TwoCopies:
    """Two parts that meet only at the end, in pairs of a qubit of `first` and one of `second`."""

    first: Part
    second: Part
    pairs: tuple[Part, ...]


def independent_parts(qubits: Iterable[cirq.Qid], gates: Sequence[cirq.Operation]) -> list[Part]:
    """The groups of qubits that no gate joins, in sorted order."""
    joined = DisjointSet(qubits)
    for wires in {gate.qubits for gate in gates}:
        for qubit in wires:
            joined.add(qubit)
            joined.merge(wires[0], qubit)
    groups = sorted(sorted(group) for group in joined.subsets())
    return _parts_on(groups, gates)


def two_copies(part: Part) -> TwoCopies | None:
    """Cuts a connected part as evenly as its last gates allow, or returns None if none cuts it."""
    endings = _endings(part.gates)
    pieces = independent_parts(part.qubits, _without(part.gates, endings.values()))
    if not 2 <= len(pieces) <= _MOST_PIECES:
        return None
    piece_of = {qubit: i for i, piece in enumerate(pieces) for qubit in piece.qubits}
    sides = _best_sides(
        [len(piece.qubits) for piece in pieces], [(piece_of[a], piece_of[b]) for a, b in endings]
    )
    side = {qubit: sides[i] for qubit, i in piece_of.items()}
    crossing = {
        (b, a) if side[a] else (a, b): positions
        for (a, b), positions in endings.items()
        if side[a] != side[b]
    }
    first, second = _parts_on(
        [[qubit for qubit in part.qubits if side[qubit] == i] for i in (0, 1)],
        _without(part.gates, crossing.values()),
    )
    pairs = [Part(pair, tuple(part.gates[i] for i in crossing[pair])) for pair in sorted(crossing)]
    return TwoCopies(first, second, tuple(pairs))


def _endings(gates: Sequence[cirq.Operation]) -> dict[tuple[cirq.Qid, cirq.Qid], list[int]]:
    """The pairs of qubits that end by touching only each other, with where those gates are.

    An ending starts at a two-qubit gate. One-qubit gates before it are often symbolic, so they stay
    with their own copy.
    """
    endings: dict[tuple[cirq.Qid, cirq.Qid], list[int]] = {}
    partner: dict[cirq.Qid, cirq.Qid] = {}
    closed: set[cirq.Qid] = set()
    unclaimed: dict[cirq.Qid, list[int]] = {}
    for position in reversed(range(len(gates))):
        qubits = gates[position].qubits
        if len(qubits) == 1:
            unclaimed.setdefault(qubits[0], []).append(position)
            continue
        a, b = min(qubits), max(qubits)
        paired = len(qubits) == 2 and partner.get(a, b) == b and partner.get(b, a) == a
        if paired and closed.isdisjoint(qubits):
            partner[a], partner[b] = b, a
            claimed = [position, *unclaimed.pop(a, []), *unclaimed.pop(b, [])]
            endings.setdefault((a, b), []).extend(claimed)
        else:
            closed.update(qubits)
    return {pair: sorted(positions) for pair, positions in endings.items()}


def _best_sides(sizes: Sequence[int], links: Sequence[tuple[int, int]]) -> Integers:
    """A side, 0 or 1, for each piece: the most even cut, and of those the one with fewest links."""
    choices = np.arange(2, 2 ** len(sizes), 2)[:, None] >> np.arange(len(sizes)) & 1
    imbalance = abs(2 * choices @ sizes - sum(sizes))
    n_cut = np.sum([choices[:, a] ^ choices[:, b] for a, b in links], axis=0)
    best: Integers = choices[np.lexsort((n_cut, imbalance))[0]]
    return best


def _without(
    gates: Sequence[cirq.Operation], positions: Iterable[Sequence[int]]
) -> list[cirq.Operation]:
    dropped = set().union(*positions)
    return [gate for position, gate in enumerate(gates) if position not in dropped]


def _parts_on(groups: Sequence[Sequence[cirq.Qid]], gates: Sequence[cirq.Operation]) -> list[Part]:
    dealt: list[list[cirq.Operation]] = [[] for _ in groups]
    home = {qubit: own for group, own in zip(groups, dealt, strict=True) for qubit in group}
    for gate in gates:
        home[gate.qubits[0]].append(gate)
    return [Part(tuple(group), tuple(own)) for group, own in zip(groups, dealt, strict=True)]
