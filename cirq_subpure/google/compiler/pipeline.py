"""A logical circuit becomes one that a chip can run, with its symbols and its order of bits."""

import functools
import warnings
from collections.abc import Sequence

import cirq
import networkx as nx
import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.circuits.channels import is_channel
from cirq_subpure.errors import LimitError
from cirq_subpure.google import preflight
from cirq_subpure.google.chip import Chip
from cirq_subpure.google.compiler.native import Layer, native_layers
from cirq_subpure.google.compiler.placement import best_placement
from cirq_subpure.google.compiler.routing import Routed, route
from cirq_subpure.google.compiler.steps import Step, count_gates, lower, moved, shortened
from cirq_subpure.google.compiler.twirl import Pulses, twirled_layers


def compile_for(chip: Chip, circuit: cirq.AbstractCircuit) -> cirq.FrozenCircuit:
    """Routes, places and schedules a circuit that starts from |0⟩ and ends in one measurement.

    Raises:
        ValueError: If it does not end so, or has another operation that is not unitary.
        LimitError: If it needs more qubits, or far more time, than the chip has.
    """
    ending = circuit[-1].operations if len(circuit) else ()
    if len(ending) != 1 or not isinstance(ending[0].gate, cirq.MeasurementGate):
        raise ValueError("The circuit must end in one measurement, in a moment of its own.")
    if _is_native(chip, circuit):
        return circuit.freeze()
    routed = _routed(chip, circuit.freeze())
    return _placed(chip, circuit, routed, native_layers(routed.steps, chip.entangler))


@functools.lru_cache(maxsize=32)
def twirled_for(chip: Chip, circuit: cirq.FrozenCircuit) -> tuple[cirq.FrozenCircuit, Pulses]:
    """As `compile_for`, with room for a frame round each CZ, and so with symbols of its own."""
    routed = _routed(chip, circuit)
    layers, pulses = twirled_layers(routed.steps, chip.entangler)
    return _placed(chip, circuit, routed, layers), pulses


def _routed(chip: Chip, circuit: cirq.FrozenCircuit) -> Routed:
    wire = {qubit: i for i, qubit in enumerate(sorted(circuit.all_qubits()))}
    steps = shortened(lower(circuit[:-1].all_operations(), wire))
    # Routing only adds to this, and takes long on a circuit that is far too deep.
    preflight.check_duration(_depth(steps) * chip.entangler_nanos, count_gates(steps))

    routed = (
        _without_routing(chip, steps, len(wire))
        or _on_two_lines(chip, steps, len(wire))
        or route(steps, len(wire), chip.hops)
    )
    if routed is None:
        raise LimitError(
            f"The circuit needs {len(wire)} connected qubits, and the usable part of the processor "
            f"has {chip.most_connected}. Use smaller data or a larger "
            "processor, pin more qubits, or exclude fewer."
        )
    return Routed(shortened(routed.steps), routed.final, routed.sites)


def _placed(
    chip: Chip, circuit: cirq.AbstractCircuit, routed: Routed, layers: list[Layer]
) -> cirq.FrozenCircuit:
    """The layers on the best qubits, and then the circuit's measurement."""
    wires, ending = sorted(circuit.all_qubits()), circuit[-1].operations[0]
    read = [routed.final[wires.index(qubit)] for qubit in ending.qubits]
    qubits = [chip.qubits[site] for site in _place(chip, layers, read, routed.sites)]
    moments = [
        cirq.Moment(gate.on(*(qubits[slot] for slot in slots)) for slots, gate in layer)
        for layer in layers
    ]
    measurement = ending.with_qubits(*(qubits[slot] for slot in read))
    return cirq.FrozenCircuit.from_moments(*moments, measurement)


def _is_native(chip: Chip, circuit: cirq.AbstractCircuit) -> bool:
    if not circuit.all_qubits().issubset(chip.qubits):
        return False
    return all(
        isinstance(operation.gate, cirq.PhasedXZGate)
        or (len(operation.qubits) == 1 and is_channel(operation))
        or (
            operation.gate == chip.entangler
            and chip.hops[tuple(map(chip.qubits.index, operation.qubits))] == 1
        )
        for operation in circuit[:-1].all_operations()
    )


def _depth(steps: Sequence[Step]) -> int:
    level: dict[int, int] = {}
    for wires, _ in steps:
        if len(wires) > 1:
            level.update(dict.fromkeys(wires, 1 + max(level.get(wire, 0) for wire in wires)))
    return max(level.values(), default=0)


def _gate_counts(gates: Sequence[tuple[tuple[int, ...], object]], n_wires: int) -> Reals:
    counts = np.zeros((n_wires, n_wires))
    for wires, _ in gates:
        if len(wires) == 2:
            counts[wires] += 1
    return counts + counts.T


def _without_routing(chip: Chip, steps: list[Step], n_wires: int) -> Routed | None:
    """The circuit unchanged, if the chip has the couplers for it."""
    if any(len(step.wires) > 2 for step in steps):
        return None
    no_errors = np.zeros((n_wires, len(chip.qubits)))
    sites = best_placement(chip, _gate_counts(steps, n_wires), no_errors)
    return None if sites is None else Routed(steps, range(n_wires), sites)


def _on_two_lines(chip: Chip, steps: list[Step], n_wires: int) -> Routed | None:
    """Routes two copies alike, each along its own line, so that they still meet only at the end."""
    found = _two_copies(steps, n_wires)
    if found is None:
        return None
    sides, ending = found
    size = n_wires // 2
    line = np.abs(np.subtract.outer(range(size), range(size))).astype(float)
    routed: list[Step] = []
    final: dict[int, int] = {}
    for offset, side in zip((0, size), sides, strict=True):
        local = {wire: i for i, wire in enumerate(side)}
        own = [step for i, step in enumerate(steps) if i not in ending and step.wires[0] in local]
        copy = route(moved(own, local), size, line)
        if copy is None:
            return None
        slots = (offset + copy.sites).tolist()
        routed += moved(copy.steps, slots)
        final.update(zip(side, (slots[slot] for slot in copy.final), strict=True))
    routed += moved([steps[i] for i in sorted(ending)], final)
    placed = _without_routing(chip, routed, n_wires)
    if placed is not None:
        return Routed(routed, [final[wire] for wire in range(n_wires)], placed.sites)
    if n_wires <= chip.most_connected:
        warnings.warn(
            f"The usable qubits have no two parallel lines of {size}, so both copies are routed as "
            f"one register. That takes more gates, and simulating its noise about {4**size:,} "
            "times the work. Use smaller data or a larger processor, or free more qubits.",
            RuntimeWarning,
            stacklevel=2,
        )
    return None


def _two_copies(steps: Sequence[Step], n_wires: int) -> tuple[list[list[int]], set[int]] | None:
    """Two sets of wires that meet only in each wire's last gate, and the steps from those on."""
    partner: dict[int, int] = {}
    ending: set[int] = set()
    joined = nx.empty_graph(n_wires)
    for i, (wires, _) in reversed(list(enumerate(steps))):
        if len(wires) > 2 or not partner.keys().isdisjoint(wires):
            if not partner.keys() >= set(wires):
                return None
            nx.add_path(joined, wires)
            continue
        ending.add(i)
        if len(wires) == 2:
            partner.update([wires, wires[::-1]])
    first: set[int] = set()
    for group in sorted(nx.connected_components(joined), key=min):
        if partner.keys() >= group and first.isdisjoint(partner[wire] for wire in group):
            first |= group
    second = [partner[wire] for wire in sorted(first)]
    if 2 * len(first) != n_wires or not first.isdisjoint(second):
        return None
    return [sorted(first), second], ending


def _place(chip: Chip, layers: list[Layer], read: list[int], fallback: Integers) -> Integers:
    """The sites with the least expected error: from gates, from waiting and from readout."""
    n_slots = len(fallback)
    pulses, nanos, started = np.zeros(n_slots), np.zeros(n_slots), np.zeros(n_slots, bool)
    for layer in layers:
        slots = [slot for wires, _ in layer for slot in wires]
        is_pulse = len(slots) == len(layer)
        started[slots] = True
        # A gate's measured error includes the time that it takes.
        waiting = started.copy()
        waiting[slots] = False
        nanos += waiting * (chip.pulse_nanos if is_pulse else chip.entangler_nanos)
        pulses[slots] += is_pulse
    site_errors = np.outer(pulses, chip.pulse_error) + np.outer(nanos, chip.idle_error)
    site_errors[read] += chip.readout_error
    gates = _gate_counts([gate for layer in layers for gate in layer], n_slots)
    sites = best_placement(chip, gates, site_errors)
    return fallback if sites is None else sites
