"""A circuit reduced to what its measurements depend on, in parts that can be simulated apart."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import cirq
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cirq_subpure.arrays import Integers
from cirq_subpure.circuits.loader import ClosedForm
from cirq_subpure.circuits.lowering import as_rotations, decomposition
from cirq_subpure.circuits.table import natural_order
from cirq_subpure.circuits.written import evenest_join

# Every way of sharing the pieces between two sides is tried.
_MOST_PIECES = 16


class NeedsValues(Exception):
    """The circuit cannot be compiled until its symbols are resolved."""


def unroll(circuit: cirq.AbstractCircuit) -> list[cirq.Operation]:
    """The circuit's operations, with subcircuits opened and all measurements in the Z basis.

    Raises:
        ValueError: For qudits, classical control, channels with a key and undefined gates.
        NeedsValues: If a subcircuit is repeated a symbolic number of times.
    """
    for qubit in sorted(circuit.all_qubits()):
        if qubit.dimension != 2:
            raise ValueError(f"SweepSimulator cannot run the qudit {qubit}. Use cirq.Simulator.")
    return [part for operation in circuit.all_operations() for part in _unroll(operation.untagged)]


def _unroll(operation: cirq.Operation) -> Iterator[cirq.Operation]:
    gate = operation.gate
    if isinstance(operation, cirq.CircuitOperation) and operation.repeat_until is None:
        if cirq.is_parameterized(operation.repetitions):
            raise NeedsValues
        yield from unroll(operation.mapped_circuit())
    elif gate is None and (
        isinstance(operation, cirq.CircuitOperation) or cirq.control_keys(operation)
    ):
        raise ValueError(
            "SweepSimulator cannot run classical control, which this circuit has on "
            f"{_named(operation.qubits)}. Use a controlled gate, or cirq.Simulator."
        )
    elif isinstance(gate, cirq.IdentityGate | cirq.WaitGate):
        return  # They would join qubits that never interact.
    elif _is_elementary(operation):
        yield operation
    elif (parts := decomposition(operation)) is not None:
        for part in parts:
            yield from _unroll(part.untagged)
    elif cirq.is_measurement(operation):
        raise ValueError(
            f"SweepSimulator cannot record the outcome of the {type(gate).__name__} on "
            f"{_named(operation.qubits)}. Remove its key, or use cirq.Simulator."
        )
    else:
        raise ValueError(
            f"SweepSimulator cannot run the {type(gate or operation).__name__} on "
            f"{_named(operation.qubits)}. Give it a unitary, Kraus operators or a decomposition."
        )


def _is_elementary(operation: cirq.Operation) -> bool:
    if isinstance(operation.gate, cirq.ParallelGate) or cirq.is_measurement(operation):
        return isinstance(operation.gate, cirq.MeasurementGate)
    return (
        cirq.is_parameterized(operation)
        or cirq.has_unitary(operation)
        or cirq.has_kraus(operation, allow_decompose=False)
    )


def split_measurements(
    operations: Sequence[cirq.Operation],
) -> tuple[list[cirq.Operation], list[cirq.Operation]]:
    """Returns the gates in the past of some measurement, and the measurements.

    Invert masks and confusion maps are among the gates, so each measurement stands for a plain one.

    Raises:
        ValueError: If there is no measurement, or one is not terminal.
    """
    gates: list[cirq.Operation] = []
    measurements: list[cirq.Operation] = []
    needed: set[cirq.Qid] = set()
    for operation in reversed(operations):
        if isinstance(operation.gate, cirq.MeasurementGate):
            reused = needed.intersection(operation.qubits)
            if reused:
                raise ValueError(
                    f"SweepSimulator cannot run the mid-circuit measurement '{operation.gate.key}' "
                    f"of {min(reused)}. Apply cirq.defer_measurements, or use cirq.Simulator."
                )
            measurements.append(operation)
            gates += reversed(list(_readout_gates(operation.gate, operation.qubits)))
        elif needed.isdisjoint(operation.qubits):
            continue
        else:
            gates.append(operation)
        needed.update(operation.qubits)
    if not measurements:
        raise ValueError("The circuit has no measurements to sample. Append cirq.measure.")
    return gates[::-1], measurements[::-1]


def _readout_gates(
    gate: cirq.MeasurementGate, qubits: Sequence[cirq.Qid]
) -> Iterator[cirq.Operation]:
    for positions, confusion in gate.confusion_map.items():
        basis = np.eye(len(confusion))
        jumps = [
            np.sqrt(chance) * np.outer(basis[read], basis[true])
            for (true, read), chance in np.ndenumerate(confusion)
        ]
        yield cirq.KrausChannel(jumps).on(*(qubits[i] for i in positions))
    for qubit, inverted in zip(qubits, gate.invert_mask, strict=False):
        if inverted:
            yield cirq.X(qubit)


def with_plain_rotations(
    gates: Sequence[cirq.Operation], whole: Sequence[cirq.Operation] = ()
) -> list[cirq.Operation]:
    """The same gates with symbols only on rx, ry and rz, but for those to be left `whole`.

    Raises:
        NeedsValues: If there is no such form, as for a channel of symbolic strength.
    """
    # The same gate may come again where its qubits are no longer |0⟩.
    unseen = list(whole)
    parts: list[cirq.Operation] = []
    try:
        for gate in gates:
            if gate in unseen:
                parts.append(unseen.pop(unseen.index(gate)))
            else:
                parts += [part.untagged for part in as_rotations(gate) if part.qubits]
    except ValueError as error:
        raise NeedsValues from error
    return parts


def is_symbolic(gate: cirq.Operation) -> bool:
    """Whether one of the gates from `with_plain_rotations` has a symbol."""
    kinds = cirq.Rx | cirq.Ry | cirq.Rz | ClosedForm
    return isinstance(gate.gate, kinds) and cirq.is_parameterized(gate.gate)


def names_in(gates: Sequence[cirq.Operation]) -> tuple[str, ...]:
    """The names of the symbols of gates from `with_plain_rotations`."""
    return tuple(natural_order(cirq.parameter_names(list(filter(is_symbolic, gates)))))


def _named(qubits: Sequence[cirq.Qid]) -> str:
    return ", ".join(map(str, qubits))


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


def meeting_late(part: Part) -> tuple[Part, Part, Part]:
    """Two parts that are apart at first, and the gates from their meeting on, with their qubits."""
    (first, _), late = evenest_join([gate.qubits for gate in part.gates])
    sides = [
        [qubit for qubit in part.qubits if (qubit in first) == is_first] for is_first in (1, 0)
    ]
    one, other = _parts_on(sides, _without(part.gates, [late]))
    gates = tuple(part.gates[i] for i in late)
    met = {qubit for gate in gates for qubit in gate.qubits}
    return one, other, Part(tuple(q for q in one.qubits + other.qubits if q in met), gates)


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
