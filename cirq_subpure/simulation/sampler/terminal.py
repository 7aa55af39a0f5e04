"""A circuit reduced to its terminal measurements and the gates that can affect them."""

from collections.abc import Iterator, Sequence

import cirq
import numpy as np

from cirq_subpure.circuits.closed_form import ClosedForm
from cirq_subpure.circuits.expressions import natural_order
from cirq_subpure.circuits.lowering import decomposition
from cirq_subpure.circuits.rotations import as_rotations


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
