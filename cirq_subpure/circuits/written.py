"""What a user wrote, kept apart while it is built into other circuits, and passes over gates.

A list of operations has no moments, line qubits have no place on a chip, and a compiler cannot tell
whose gates it merges. So all three are marked here, and no mark is left in a circuit that is sent.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import cirq
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cirq_subpure.circuits.cirq_internals import hashable

NO_COMPILE = "no_compile"
# Tags of whole circuits. A backend gives `OURS` to each that it compiles and that lacks `USERS`.
USERS, OURS = "user's", "cirq_subpure"
# Its wires and then its gate, as a tuple.
Item = TypeVar("Item", bound=tuple[Any, ...])
Gate = TypeVar("Gate")


@dataclasses.dataclass(frozen=True)
class Written:
    """The tag of a user's gate on several qubits, and of its parts. They merge with no others.

    Attributes:
        place: Its position in the circuit, and then in any subcircuits.
        is_fixed_pair: Whether it is a two-qubit interaction with no symbol.
    """

    place: tuple[int, ...]
    is_fixed_pair: bool = False


@dataclasses.dataclass(frozen=True)
class Home:
    """The tag of a gate that prepares data: the grid qubit that each wire was written on."""

    qubits: tuple[cirq.Qid | None, ...]


class Idle(cirq.WaitGate):
    """Holds a qubit's place while others wait, so that none of its gates crosses the wait."""

    def __init__(self) -> None:
        super().__init__(cirq.Duration())


def is_wait(operation: cirq.Operation) -> bool:
    """Whether it is a `cirq.wait`."""
    return isinstance(operation.gate, cirq.WaitGate)


def has_waits(operations: cirq.OP_TREE) -> bool:
    """Whether any is a wait."""
    return any(map(is_wait, cirq.flatten_to_ops(operations)))


def without_waits(circuit: cirq.AbstractCircuit) -> list[cirq.Operation]:
    """The other operations, which make the same state where there is no noise."""
    return [op for op in _with_waits_in_view(circuit).all_operations() if not is_wait(op)]


def unrolled(circuit: cirq.AbstractCircuit) -> cirq.AbstractCircuit:
    """The same moments with subcircuits opened. Their gates inherit the tag `no_compile`."""

    def opened(operation: cirq.Operation) -> cirq.AbstractCircuit:
        if not isinstance(operation.untagged, cirq.CircuitOperation):
            return cirq.Circuit(operation)
        inner = unrolled(operation.untagged.mapped_circuit())
        tags = kept_tags(operation)
        return cirq.Circuit(cirq.Moment(op.with_tags(*tags) for op in each) for each in inner)

    moments: list[cirq.Moment] = []
    for moment in circuit:
        is_nested = any(isinstance(op.untagged, cirq.CircuitOperation) for op in moment)
        moments += cirq.Circuit.zip(*map(opened, moment)) if is_nested else [moment]
    return cirq.Circuit.from_moments(*moments)


def _with_waits_in_view(circuit: cirq.AbstractCircuit) -> cirq.AbstractCircuit:
    """Unrolled, if a subcircuit might hide something that cannot be treated as its matrix."""
    flat = unrolled(circuit)
    is_plain = not any(
        is_wait(op) or NO_COMPILE in op.tags or hashable(op) is not op
        for op in flat.all_operations()
    )
    return circuit if is_plain else flat


def padded(
    circuit: cirq.AbstractCircuit, also: Iterable[cirq.Qid] = ()
) -> Iterator[cirq.Operation]:
    """The operations, with an `Idle` beside each moment's waits on its other qubits and `also`."""
    qubits = circuit.all_qubits().union(also)
    for moment in _with_waits_in_view(circuit):
        yield from (operation for operation in moment if not is_wait(operation))
        if waits := cirq.Moment(op for op in moment if is_wait(op)):
            yield from waits
            yield from Idle().on_each(sorted(qubits - waits.qubits))


def marked(
    operations: Iterable[cirq.Operation], within: tuple[int, ...] = ()
) -> Iterator[cirq.Operation]:
    """The operations, with a `Written` of its own on each that joins qubits."""
    for i, operation in enumerate(operations):
        is_symbolic = cirq.is_parameterized(operation)
        if len(operation.qubits) < 2 or is_wait(operation):
            yield operation
        elif is_symbolic and isinstance(operation.untagged, cirq.CircuitOperation):
            yield from marked(cirq.decompose_once(operation.untagged), (*within, i))
        else:
            is_pair = isinstance(operation.gate, cirq.EigenGate | cirq.FSimGate)
            is_pair &= len(operation.qubits) == 2 and not is_symbolic
            yield operation.with_tags(Written((*within, i), is_pair))


def kept_tags(operation: cirq.Operation) -> list[Hashable]:
    """The tags that an operation's parts and its inverse must have too."""
    return [tag for tag in operation.tags if tag == NO_COMPILE or isinstance(tag, Written)]


def with_homes(
    circuit: cirq.FrozenCircuit, homes: Mapping[cirq.Qid, cirq.Qid]
) -> cirq.FrozenCircuit:
    """The circuit with a new `Home` on each gate, if any wire has one."""

    def tagged(operation: cirq.Operation) -> cirq.Operation:
        if isinstance(operation.gate, cirq.MeasurementGate):
            return operation
        tags = [tag for tag in operation.tags if not isinstance(tag, Home)]
        return operation.untagged.with_tags(*tags, Home(tuple(map(homes.get, operation.qubits))))

    moments = (cirq.Moment(map(tagged, each)) for each in circuit)
    return cirq.FrozenCircuit.from_moments(*moments) if homes else circuit


def homes_in(circuit: cirq.AbstractCircuit) -> dict[cirq.Qid, cirq.Qid]:
    """The grid qubit that each wire is to start on. Of two copies of the data, the first has it."""
    claims = {
        (wire, home)
        for operation in circuit.all_operations()
        for tag in operation.tags
        if isinstance(tag, Home)
        for wire, home in zip(operation.qubits, tag.qubits, strict=True)
        if home is not None
    }
    owners = {home: wire for wire, home in sorted(claims, reverse=True)}
    return {wire: home for home, wire in owners.items()}


def unmarked(circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    """The circuit without its own tags, and without any `Written` or `Home`."""

    def plain(operation: cirq.Operation) -> cirq.Operation:
        tags = [tag for tag in operation.tags if not isinstance(tag, Written | Home)]
        return operation.untagged.with_tags(*tags)

    if not any(operation.tags for operation in circuit.all_operations()):
        return circuit.untagged
    return cirq.FrozenCircuit.from_moments(*(cirq.Moment(map(plain, each)) for each in circuit))


def depths(gates: Iterable[tuple[Sequence[Hashable], int]]) -> list[int]:
    """The longest path that ends with each gate, which is given as its wires and its length."""
    reached: dict[Hashable, int] = collections.defaultdict(int)
    found = []
    for wires, length in gates:
        found.append(length + max((reached[wire] for wire in wires), default=0))
        reached.update(dict.fromkeys(wires, found[-1]))
    return found


def split_dependents(
    gates: Iterable[Gate],
    wires_of: Callable[[Gate], Sequence[Hashable]],
    is_chosen: Callable[[Gate], bool],
    reached: Iterable[Hashable] = (),
) -> tuple[list[Gate], list[Gate]]:
    """The gates that can go before all the chosen ones, and then the rest, each in order.

    Args:
        gates: The circuit.
        wires_of: Where a gate acts.
        is_chosen: Whether a gate belongs to the rest whatever comes before it.
        reached: Wires on which every gate belongs to the rest.
    """
    free, dependent = [], []
    reached = set(reached)
    for gate in gates:
        wires = wires_of(gate)
        if reached.isdisjoint(wires) and not is_chosen(gate):
            free.append(gate)
        else:
            dependent.append(gate)
            reached.update(wires)
    return free, dependent


def evenest_join(wires: Sequence[Sequence[Hashable]]) -> tuple[list[set[Hashable]], list[int]]:
    """Two sets of wires that are apart for as long as can be, and the gates from their meeting on.

    Sets are joined smallest first, and only when no other gate can be done. This is the join whose
    smaller set is largest.

    Args:
        wires: Where each gate acts.
    """
    sets = DisjointSet(wire for each in wires for wire in each)
    waiting, best = list(range(len(wires))), ([set[Hashable]()] * 2, list[int]())

    def is_join(i: int) -> bool:
        return len({sets[wire] for wire in wires[i]}) > 1

    while waiting := split_dependents(waiting, wires.__getitem__, is_join)[1]:
        seen: set[Hashable] = set()
        ready = []
        for i in waiting:
            if seen.isdisjoint(wires[i]):
                ready.append(
                    [sets.subset(root) for root in dict.fromkeys(sets[w] for w in wires[i])]
                )
            seen.update(wires[i])
        joined = sorted(min(ready, key=lambda each: sum(map(len, each))), key=len)[::-1]
        if len(joined[1]) >= len(best[0][1]):
            best = joined[:2], waiting
        for each in joined[1:]:
            sets.merge(next(iter(joined[0])), next(iter(each)))
    return best


def runs_to_merge(
    items: Iterable[Item], may_merge: Callable[[Item, Item], bool]
) -> list[list[Item]]:
    """The gates in runs. One joins the latest run of all its wires, if `may_merge(first, it)`."""
    runs: list[list[Item]] = []
    latest: dict[Hashable, list[Item]] = {}
    for item in items:
        wires = item[0]
        run = latest.get(wires[0])
        if run and all(latest.get(wire) is run for wire in wires) and may_merge(run[0], item):
            run.append(item)
        else:
            runs.append([item])
            latest.update(dict.fromkeys(wires, runs[-1]))
    return runs


def between_waits(items: Sequence[Item]) -> list[tuple[list[Item], list[Item]]]:
    """Gates and then the waits that run side by side after them, in turn. The last have no waits.

    A gate comes after every wait that need not follow it, so no qubit leaves |0⟩ early.
    """
    passed = depths((wires, isinstance(gate, cirq.WaitGate)) for wires, gate, *_ in items)
    last = max(passed, default=0)
    found: list[tuple[list[Item], list[Item]]] = [([], []) for _ in range(last + 1)]
    latest: dict[Hashable, int] = {}
    for item, depth in zip(reversed(items), reversed(passed), strict=True):
        wires, waits = item[0], isinstance(item[1], cirq.WaitGate)
        turn = depth - 1 if waits else min((latest.get(wire, last) for wire in wires), default=last)
        latest.update(dict.fromkeys(wires, turn))
        found[turn][waits].append(item)
    return [(gates[::-1], waits[::-1]) for gates, waits in found]


def scheduled(operations: cirq.OP_TREE) -> Iterator[cirq.Moment]:
    """Each gate as early as `between_waits` allows, and the waits in moments of their own."""
    items = [(op.qubits, op.gate, hashable(op)) for op in cirq.flatten_to_ops(operations)]
    for gates, waits in between_waits(items):
        yield from cirq.Circuit(op for _, _, op in gates)
        if moment := cirq.Moment(op for _, gate, op in waits if not isinstance(gate, Idle)):
            yield moment


def is_channel(operation: cirq.Operation) -> bool:
    """Whether it is constant noise, or a reset: neither a unitary nor a measurement."""
    if isinstance(operation.gate, cirq.EigenGate | cirq.PhasedXZGate):
        return False
    is_other = cirq.has_unitary(operation) or cirq.is_measurement(operation)
    return not is_other and not cirq.is_parameterized(operation) and cirq.has_kraus(operation)


def without_channels(
    circuit: cirq.AbstractCircuit, *, or_waits: bool = False
) -> cirq.FrozenCircuit:
    """The other operations, in their moments."""
    moments = (
        [op for op in moment if not (is_channel(op) or (or_waits and is_wait(op)))]
        for moment in circuit
    )
    return cirq.FrozenCircuit.from_moments(*filter(None, moments))


def is_real_channel(operation: cirq.Operation) -> bool:
    """Whether it keeps every real density matrix real."""
    return bool(np.allclose(cirq.kraus_to_superoperator(cirq.kraus(operation)).imag, 0))
