"""A logical circuit becomes one that a chip can run, with its symbols and its order of bits."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping

import cirq
import networkx as nx
import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import listed
from cirq_subpure.circuits.cirq_internals import hashable
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.measuring import measured, require_qubits, swap_test
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.circuits.written import depths, homes_in, is_channel, is_wait, marked, padded
from cirq_subpure.errors import LimitError
from cirq_subpure.google.chip import Chip, check_circuit, check_duration
from cirq_subpure.google.compiler.native import Layer, Pulses, native_layers, pulse, twirled_layers
from cirq_subpure.google.compiler.placement import best_placement
from cirq_subpure.google.compiler.routing import Routed, pair_weights, route, split_at_joins
from cirq_subpure.google.compiler.steps import WireGate, count_gates, lower, moved, shortened

# Copies of up to this many qubits can be simulated under noise if they meet only at the end, so
# they are kept apart even where mixing them would save gates.
_MOST_KEPT_APART = 10


def compile_for(
    chip: Chip, circuit: cirq.AbstractCircuit, *, is_users: bool = False, optimize: bool = False
) -> cirq.FrozenCircuit:
    """Routes, places and schedules a circuit that starts from |0⟩ and ends in one measurement.

    A circuit on usable qubits of the chip stays on them, unless moving it saves gates. A wire
    with a `Home` starts there, or else a warning says why not.

    Args:
        chip: The processor.
        circuit: Its waits are kept, and no gate crosses one.
        is_users: Whether all its gates are a user's, and not only those that are `marked`.
        optimize: Whether a user's two-qubit gates may merge with each other.

    Raises:
        ValueError: If it does not end so, or has another operation that is not unitary.
        LimitError: If it needs more qubits, or far more time, than the chip has.
    """
    ending = circuit[-1].operations if len(circuit) else ()
    if len(ending) != 1 or not isinstance(ending[0].gate, cirq.MeasurementGate):
        raise ValueError("The circuit must end in one measurement, in a moment of its own.")
    require_qubits(circuit.all_qubits())

    def is_native(operation: cirq.Operation) -> bool:
        return isinstance(operation.gate, cirq.PhasedXZGate) or operation.gate == chip.entangler

    if _fits(chip, circuit, is_native):
        return circuit.freeze().untagged
    room, routed = _laid_out(chip, circuit, is_users and not optimize, optimize)
    return _placed(room, circuit, routed, native_layers(routed.steps, chip.entangler))


@functools.lru_cache(maxsize=32)
def twirled_for(
    chip: Chip, circuit: cirq.FrozenCircuit, optimize: bool = False
) -> tuple[cirq.FrozenCircuit, Pulses]:
    """As `compile_for`, with room for a frame round each CZ, and so with symbols of its own."""
    room, routed = _laid_out(chip, circuit, False, optimize)
    layers, pulses = twirled_layers(routed.steps, chip.entangler)
    return _placed(room, circuit, routed, layers), pulses


def _laid_out(
    chip: Chip, circuit: cirq.AbstractCircuit, mark: bool, optimize: bool
) -> tuple[Chip, Routed]:
    """The part of the chip that a circuit may be placed on, and its routing."""
    qubits = sorted(circuit.all_qubits())
    wire = {qubit: i for i, qubit in enumerate(qubits)}
    *gates, _ = padded(circuit)
    steps = shortened(lower(marked(gates) if mark else gates, wire, optimize))
    depth = max(depths((step.wires, len(step.wires) > 1) for step in steps), default=0)
    # Routing only adds to this, and takes long on a circuit that is far too deep.
    check_duration(depth * chip.entangler_nanos, count_gates(steps))

    homes = {wire[qubit]: home for qubit, home in homes_in(circuit).items()}
    if homes and (at_home := _at_home(chip, steps, len(wire), homes)):
        return chip, at_home
    rooms = [chip]
    on_chip = chip.among(wire)
    if on_chip.sum() == len(qubits):
        own = chip.keeping(on_chip)
        pairs = [step.wires for step in steps if len(step.wires) > 1]
        if all(len(pair) == 2 and own.hops[pair] == 1 for pair in pairs):
            return own, Routed(steps, range(len(wire)), np.arange(len(wire)), range(len(wire)))
        if own.most_connected == len(qubits):
            rooms = [own, chip]
    found = [(room, _routed(room, steps, len(wire))) for room in rooms]
    return min(found, key=lambda each: count_gates(each[1].steps))


def _at_home(
    chip: Chip, steps: list[WireGate], n_wires: int, homes: Mapping[int, cirq.Qid]
) -> Routed | None:
    """Routes a circuit with these wires starting on these qubits, or warns that they cannot."""
    if absent := set(homes.values()) - chip.device.metadata.qubit_set:
        reason = f"the device has no {listed(sorted(absent), 4)}"
    elif unusable := set(homes.values()).difference(chip.qubits):
        reason = f"{listed(sorted(unusable), 4)} may not be used (excluded, or out of service)"
    else:
        held = np.zeros((n_wires, len(chip.qubits)))
        for wire, home in homes.items():
            held[wire] = np.where(chip.among([home]), 0, np.inf)
        way = _without_routing(chip, steps, held) or _folds_apart(chip, steps, held)
        if way := _shortest([way] if way else _in_one_register(chip, steps, held)):
            return dataclasses.replace(way, pinned=list(homes))
        reason = f"no way was found to connect the circuit's {n_wires} qubits there"
    warnings.warn(
        f"The data was moved from the qubits that it was written on, since {reason}. Write it on "
        "other qubits, or on cirq.LineQubits to have it placed wherever errors are least.",
        RuntimeWarning,
        stacklevel=2,
    )
    return None


def _routed(chip: Chip, steps: list[WireGate], n_wires: int) -> Routed:
    anywhere = np.zeros((n_wires, len(chip.qubits)))
    if unchanged := _without_routing(chip, steps, anywhere):
        return unchanged
    way = _on_two_lines(chip, steps, anywhere) or _folds_apart(chip, steps, anywhere)
    if n_wires <= 2 * _MOST_KEPT_APART:
        ways = [way or route(steps, chip.hops, anywhere)]
    else:
        ways = [way, *_in_one_register(chip, steps, anywhere)]
    shortest = _shortest(ways)
    if shortest is None:
        raise LimitError(
            f"The circuit needs {n_wires} connected qubits, and the usable part of the processor "
            f"has {chip.most_connected}. Use smaller data or a larger "
            f"processor, pin more qubits, or exclude fewer. {_widest(chip)}".strip()
        )
    return shortest


def _in_one_register(chip: Chip, steps: list[WireGate], held: Reals) -> list[Routed | None]:
    """Routings that may mix two copies. Here and below, `held` is as `route` takes it."""
    has_cswaps = any(len(step.wires) == 3 for step in steps)
    choices = [False] if has_cswaps else [False, True]
    return [route(steps, chip.hops, held, join_last=each) for each in choices]


def _shortest(ways: list[Routed | None]) -> Routed | None:
    short = (dataclasses.replace(way, steps=shortened(way.steps)) for way in ways if way)
    return min(short, key=lambda way: count_gates(way.steps), default=None)


@functools.lru_cache(maxsize=8)
def _widest(chip: Chip) -> str:
    """A sentence for each of the widest swap test and fold that fit, after a CZ on each link."""

    def brick(n_qubits: int) -> list[cirq.Operation]:
        line = cirq.LineQubit.range(n_qubits)
        links = [*range(0, n_qubits - 1, 2), *range(1, n_qubits - 1, 2)]
        return [*cirq.H.on_each(line), *(cirq.CZ(line[x], line[x + 1]) for x in links)]

    def test(half: int) -> tuple[str, cirq.FrozenCircuit]:
        circuit = swap_test(brick(half), brick(half), half, n_pairs=half // 2)
        return f"swap test that fits has {half} qubits a copy", circuit

    def folded(half: int) -> tuple[str, cirq.FrozenCircuit]:
        fold = Fold(Cut.of(2 * half))
        circuit = measured([brick(2 * half), fold.gates], [*fold.compact, *fold.discarded])
        return f"fold that fits has {2 * half} + 1 qubits", circuit

    sentences = []
    for make, most in ((test, chip.most_connected // 2), (folded, (chip.most_connected - 1) // 2)):
        for what, circuit in map(make, range(most, 1, -1)):
            with contextlib.suppress(LimitError), warnings.catch_warnings(action="ignore"):
                figures = check_circuit(chip, compile_for(chip, circuit))
                sentences.append(
                    f"The widest {what}: after one brick layer, {figures.two_qubit_gates:,} "
                    f"two-qubit gates and {figures.nanos / 1000:.1f} µs."
                )
                break
    return " ".join(sentences)


def _placed(
    chip: Chip, circuit: cirq.AbstractCircuit, routed: Routed, layers: list[Layer]
) -> cirq.FrozenCircuit:
    """The layers on the best qubits, and then the circuit's measurement."""
    wires, ending = sorted(circuit.all_qubits()), circuit[-1].operations[0]
    read = [routed.final[wires.index(qubit)] for qubit in ending.qubits]
    qubits = [chip.qubits[site] for site in _place(chip, layers, read, routed)]
    moments = [
        cirq.Moment(hashable(gate.on(*(qubits[slot] for slot in slots))) for slots, gate in layer)
        for layer in layers
    ]
    measurement = ending.with_qubits(*(qubits[slot] for slot in read))
    return cirq.FrozenCircuit.from_moments(*moments, measurement)


def is_accepted(chip: Chip, circuit: cirq.AbstractCircuit, *, is_modelled: bool) -> bool:
    """Whether the usable part of the device can run a circuit as it stands.

    Args:
        chip: The processor.
        circuit: Ends in one measurement.
        is_modelled: Whether a noise model stands in for it, which must then know every gate.
    """

    def is_gate(operation: cirq.Operation) -> bool:
        if operation.gate is None or cirq.is_measurement(operation):
            return False
        is_known = not is_modelled or _as_calibrated(chip, operation) is not None
        return is_known and operation in chip.device.metadata.gateset

    is_measured = [type(op.gate) for op in circuit[-1:].all_operations()] == [cirq.MeasurementGate]
    return is_measured and _fits(chip, circuit, is_gate)


@functools.lru_cache(maxsize=32)
def for_noise_model(chip: Chip, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    """The same moments with X, H and their kin as PhasedXZ, whose error a model would not skip."""
    moments = (cirq.Moment(_as_calibrated(chip, op) or op for op in each) for each in circuit)
    known = cirq.FrozenCircuit.from_moments(*moments)
    # A simulator knows a circuit that it has compiled by the identity of its moments.
    return circuit if known == circuit else known


def _as_calibrated(chip: Chip, operation: cirq.Operation) -> cirq.Operation | None:
    """The same gate, of a class that Google's noise models have figures for, if there is one."""
    gate, qubits = operation.gate, operation.qubits
    known = cirq.PhasedXZGate, cirq.ZPowGate, cirq.WaitGate, cirq.MeasurementGate
    if isinstance(gate, (*known, *map(type, chip.calibrated))) or is_channel(operation):
        return operation
    if isinstance(gate, cirq.IdentityGate):
        return cirq.wait(*qubits, nanos=chip.pulse_nanos)
    if isinstance(gate, cirq.XPowGate | cirq.YPowGate | cirq.PhasedXPowGate):
        axis = getattr(gate, "phase_exponent", isinstance(gate, cirq.YPowGate) / 2)
        return pulse(gate.exponent, 0, axis).on(*qubits)
    if len(qubits) == 1 and cirq.has_unitary(operation):
        return cirq.PhasedXZGate.from_matrix(cirq.unitary(operation)).on(*qubits)
    return None


def _fits(
    chip: Chip, circuit: cirq.AbstractCircuit, is_gate: Callable[[cirq.Operation], bool]
) -> bool:
    """Whether it has only waits, one-qubit channels and these gates, where the chip is usable."""

    def fits(operation: cirq.Operation) -> bool:
        sites = tuple(map(chip.qubits.index, operation.qubits))
        if is_wait(operation) or (len(sites) == 1 and is_channel(operation)):
            return True
        is_coupled = len(sites) == 1 or (len(sites) == 2 and chip.hops[sites] == 1)
        return is_coupled and is_gate(operation)

    is_usable = circuit.all_qubits().issubset(chip.qubits)
    return is_usable and all(map(fits, circuit[:-1].all_operations()))


def _without_routing(chip: Chip, steps: list[WireGate], held: Reals) -> Routed | None:
    """The circuit unchanged, if the chip has the couplers for it."""
    if len(held) > len(chip.qubits) or any(len(step.wires) > 2 for step in steps):
        return None
    sites = best_placement(chip, pair_weights(steps, len(held)), held)
    return None if sites is None else Routed(steps, range(len(held)), sites)


def _on_two_lines(chip: Chip, steps: list[WireGate], held: Reals) -> Routed | None:
    """Routes two copies alike, each along its own line, so that they still meet only at the end."""
    (early, ending), n_wires = split_at_joins(steps), len(held)
    sides = _two_copies(early, ending, n_wires)
    if sides is None:
        return None
    size = n_wires // 2
    line = np.abs(np.subtract.outer(range(size), range(size))).astype(float)
    routed: list[WireGate] = []
    final: dict[int, int] = {}
    for offset, side in zip((0, size), sides, strict=True):
        local = {wire: i for i, wire in enumerate(side)}
        own = [step for step in early if step.wires[0] in local]
        copy = route(moved(own, local), line, np.zeros_like(line))
        if copy is None:
            return None
        slots = (offset + copy.sites).tolist()
        routed += moved(copy.steps, slots)
        final |= {wire: slots[copy.final[i]] for wire, i in local.items()}
    routed += moved(ending, final)
    if placed := _without_routing(chip, routed, held):
        return Routed(routed, [final[wire] for wire in range(n_wires)], placed.sites)
    if size <= _MOST_KEPT_APART and n_wires <= chip.most_connected:
        warnings.warn(
            f"The usable qubits have no two parallel lines of {size}, so both copies are routed as "
            f"one register. That takes more gates, and simulating its noise about {4**size:,} "
            "times the work. Use smaller data or a larger processor, or free more qubits.",
            RuntimeWarning,
            stacklevel=2,
        )
    return None


def _folds_apart(chip: Chip, steps: list[WireGate], held: Reals) -> Routed | None:
    """Routes the two folds of a round trip so that they meet only in its decoder."""
    controls = {step.wires[0] for step in steps if len(step.wires) == 3}
    if len(controls) == 2 and _MOST_KEPT_APART < len(held) <= 2 * _MOST_KEPT_APART:
        return route(steps, chip.hops, held, apart=True)
    return None


def _two_copies(
    early: list[WireGate], ending: list[WireGate], n_wires: int
) -> list[list[int]] | None:
    """Two equal sets of wires that meet only in the joins, if every wire has one."""
    partner = {a: b for wires, *_ in ending for a, b in itertools.permutations(wires, 2)}
    if len(partner) < n_wires or any(isinstance(step.action, cirq.WaitGate) for step in ending):
        return None
    joined = nx.empty_graph(n_wires)
    for step in early:
        nx.add_path(joined, step.wires)
    first: set[int] = set()
    for group in sorted(nx.connected_components(joined), key=min):
        if first.isdisjoint(partner[wire] for wire in group):
            first |= group
    second = [partner[wire] for wire in sorted(first)]
    if 2 * len(first) != n_wires or not first.isdisjoint(second):
        return None
    return [sorted(first), second]


def _place(chip: Chip, layers: list[Layer], read: list[int], routed: Routed) -> Integers:
    """The sites with the least expected error: from gates, from waiting and from readout."""
    n_slots = len(routed.sites)
    pulses, nanos, started = np.zeros((3, n_slots))
    for layer in layers:
        slots = [slot for wires, _ in layer for slot in wires]
        is_pulse = len(slots) == len(layer)
        started[slots] = 1
        # A gate's measured error includes the time that it takes.
        waiting = started.copy()
        waiting[slots] = 0
        nanos += waiting * (chip.pulse_nanos if is_pulse else chip.entangler_nanos)
        pulses[slots] += is_pulse
    site_errors = np.outer(pulses, chip.pulse_error) + np.outer(nanos, chip.idle_error)
    site_errors[read] += chip.readout_error
    for slot in routed.pinned:
        site_errors[slot, np.arange(len(chip.qubits)) != routed.sites[slot]] = np.inf
    gates = pair_weights([gate for layer in layers for gate in layer], n_slots)
    sites = best_placement(chip, gates, site_errors)
    return routed.sites if sites is None else sites
