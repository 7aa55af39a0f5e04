"""A few short jobs that find dead qubits and couplers before shots are spent on them."""

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import cirq
import numpy as np
import pandas as pd
import sympy

from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import NO_COMPILE, USERS, is_wait
from cirq_subpure.estimates.counts import Counts, share_with_error
from cirq_subpure.google.chip import Chip, name_of
from cirq_subpure.google.compiler.native import pulse

# A qubit, or the two that a coupler joins, in order.
Part = tuple[cirq.GridQubit, ...]
# Sends a circuit at each row of a table, and returns what waits for its counts.
Start = Callable[[cirq.FrozenCircuit, Table], Callable[[], Counts]]

REPETITIONS = 500
# Quarter turns that end where they began, and an odd number of CZs, so that a dead coupler shows.
_PULSES, _CZS = 16, 3
# A part fails if its error is clearly past three times its calibration's, and this much more.
_MARGINS = {"readout": 0.05, "pulse": 0.005, "gate": 0.03}


@dataclasses.dataclass(eq=False)
class Health:
    """What has been checked, and what has failed, each by its `name_of`."""

    checked: set[str] = dataclasses.field(default_factory=set)
    failed: set[str] = dataclasses.field(default_factory=set)


def parts_in(circuit: cirq.AbstractCircuit) -> dict[str, Part]:
    """The grid qubits and the couplers that a circuit uses, by name."""
    pairs = (op.qubits for op in circuit[:-1].all_operations() if not is_wait(op))
    parts = {*((qubit,) for qubit in circuit.all_qubits()), *(p for p in pairs if len(p) == 2)}
    on_grid = [part for part in parts if all(isinstance(q, cirq.GridQubit) for q in part)]
    return {name_of(part): part for part in cast(list[Part], on_grid)}


def measure(chip: Chip, qubits: Collection[cirq.GridQubit], start: Start) -> pd.DataFrame:
    """What `Processor.check` returns, for some qubits and the couplers between them."""
    patch = chip.keeping(chip.among(qubits))
    line, flips = patch.qubits, Table(("flip",), np.array([[0.0], [1.0]]))
    flip = pulse(sympy.Symbol("flip")).on_each(line)
    reading = start(_as_written(flip, line), flips)
    turning = start(_as_written([[pulse(0.5).on_each(line)] * _PULSES, flip], line), flips)
    # Couplers of one direction and parity share no qubit, so they are tested together.
    layers: dict[object, list[list[int]]] = collections.defaultdict(list)
    for i, j in list(patch.parts.values())[len(line) :]:
        a, b = line[i], line[j]
        layers[a.row == b.row, (a.col if a.row == b.row else a.row) % 2].append([i, j])
    coupling = [
        (pairs, start(*_coupler_test([(line[i], line[j]) for i, j in pairs])))
        for pairs in layers.values()
    ]

    misread = [_wrong(reading(), i, 1) for i in range(len(line))]

    def per_gate(wrong: tuple[float, float], sites: list[int], n_showing: float) -> list[float]:
        """The error of one gate and its own error, to first order, with readout taken off."""
        values, errors = np.array([wrong, *(misread[i] for i in sites)]).T / n_showing
        return [values[0] - values[1:].sum(), math.hypot(*errors)]

    rows: list[list[Any]] = []
    for i, qubit in enumerate(line):
        rows.append([(qubit,), "readout", *misread[i], patch.readout_error[i]])
        # Two of the three Pauli errors change what is read.
        own = per_gate(_wrong(turning(), i, 1), [i], (_PULSES + 1) * 2 / 3)
        rows.append([(qubit,), "pulse", *own, patch.pulse_error[i]])
    n_gates = _CZS * (1 if chip.entangler == cirq.CZ else 2)
    for pairs, counts in coupling:
        for place, (i, j) in enumerate(pairs):
            own = per_gate(_wrong(counts(), 2 * place, 2), [i, j], n_gates * 12 / 15)
            rows.append([(line[i], line[j]), "gate", *own, patch.coupler_error[i, j]])
    columns = ["part", "qubits", "kind", "error", "stderr", "calibrated_error", "ok"]
    return pd.DataFrame([[name_of(row[0]), *row, is_ok(*row[1:])] for row in rows], columns=columns)


def is_ok(kind: str, error: float, stderr: float, calibrated: float) -> bool:
    """Whether a measured error of some kind is within reach of the calibrated one."""
    return bool(error - 3 * stderr <= 3 * calibrated + _MARGINS[kind])


def faults(frame: pd.DataFrame) -> dict[str, str]:
    """What is wrong with each part that failed. A coupler is not blamed for a qubit of its own."""
    found: dict[str, str] = {}
    for part, _, kind, error, _, calibrated, _ in frame[~frame["ok"]].to_numpy():
        if found.keys().isdisjoint(part.split("-")):
            what = "coupler" if kind == "gate" else "qubit"
            found[part] = (
                f"{what} {part} has a {kind} error of {error:.1%} (calibrated: {calibrated:.2%})"
            )
    return found


def _as_written(operations: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> cirq.FrozenCircuit:
    # With a tag that keeps every gate, whatever the backend's options.
    kept = (op.with_tags(NO_COMPILE) for op in cirq.flatten_to_ops(operations))
    return measured(kept, qubits).with_tags(USERS)


def _coupler_test(pairs: Sequence[Part]) -> tuple[cirq.FrozenCircuit, Table]:
    """Each qubit of a pair in turn is 0 or 1, and the CZs copy that to the other."""
    names = "before_0", "before_1", "after_0", "after_1"
    turns = [cirq.ry(sympy.Symbol(name)) for name in names]
    gates = [
        [turns[0](a), turns[1](b), [cirq.CZ(a, b)] * _CZS, turns[2](a), turns[3](b)]
        for a, b in pairs
    ]
    quarter_turns = np.array([[0, 1, 0, -1], [2, 1, 0, -1], [1, 0, -1, 0], [1, 2, -1, 0]])
    return _as_written(gates, sum(pairs, ())), Table(names, quarter_turns * np.pi / 2)


def _wrong(counts: Counts, start: int, n_bits: int) -> tuple[float, float]:
    """The share of shots, and its error, in which some bits are not all 0 or all 1, by turns."""
    is_wrong = counts.bits(start, start + n_bits) != counts.point % 2 * (2**n_bits - 1)
    return share_with_error(float(counts.total(is_wrong).sum()), int(counts.count.sum()))
