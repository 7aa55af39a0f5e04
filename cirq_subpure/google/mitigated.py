"""The calibration jobs behind mitigated figures. The arithmetic is in `estimates.mitigation`.

Training is left raw: noise only scales its gradient, and a correction would add variance.
"""

import dataclasses
import warnings
from collections.abc import Mapping

import cirq
import numpy as np
import pandas as pd
import sympy

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.sampled.fold import Columns, SampledFold, Share
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.sampled.swap_test import SwapTest
from cirq_subpure.circuits.measuring import measured, swap_test
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates.mitigation import purity
from cirq_subpure.estimates.mitigation.readout import ReadoutErrors, corrected_share
from cirq_subpure.google.references import CliffordForm
from cirq_subpure.recording.details import JobDetail, Purpose

_REFERENCES = 48
# Each of the readout calibration's two points gets this many times a reference's shots.
_READOUT_WEIGHT = 4
# Of a limited number of shots, the most that one calibration takes.
_BUDGET_SHARE = 0.1
_FEWEST_REPETITIONS = 100


class MitigatedPurity:
    """A swap test that measures a calibration with each estimate, on states like its own."""

    def __init__(self, runner: Runner, test: SwapTest) -> None:
        self.runner, self.test, self.blocks, self.forms = runner, test, test.blocks, test.forms
        loaded, n_qubits = test.loaded(), test.states.n_qubits
        self.circuit, self.table, self.detail = loaded.circuit, loaded.table, loaded.detail
        self._copies = first, second = [CliffordForm(copy, n_qubits) for copy in loaded.copies]
        if (constants := first.constants).names:
            # References must run the very circuit that the samples do.
            self.circuit = swap_test(first.operations(), second.operations(), n_qubits)
            self.table = self.table.beside(constants[np.zeros(len(self.table), np.int64)])

    def estimate(self, angles: Reals, purpose: str) -> pd.DataFrame:
        self.detail = dataclasses.replace(self.detail, calibration=self.runner.new_label())
        rotations = self.forms[0].angles(angles[None])
        settings = self.test.settings(rotations, rotations)
        counts = self.runner.measure(
            self.circuit, self.table, settings, purpose=purpose, detail=self.detail
        )
        self.detail = dataclasses.replace(self.detail, sample=None)
        frame = purity.mitigated_frame(counts, self.blocks, self._calibrate(angles))
        if self.runner.rehearsed is not None:
            return frame.assign(
                purity=frame["raw_purity"], stderr=frame["raw_stderr"], common_stderr=0.0
            )
        _warn_if_lost("purity", frame["purity"].to_numpy())
        return frame

    def _calibrate(self, angles: Reals) -> purity.PurityCalibration:
        repetitions = _repetitions(self.runner, _REFERENCES + 2 * _READOUT_WEIGHT)
        readout = _measure_readout(self.runner, self.circuit, repetitions, self.detail)
        first, form = self._copies[0], self.forms[0]
        rows = np.linspace(0, len(self.table), _REFERENCES, endpoint=False).astype(np.int64)
        actual = dict(zip(self.table.names, self.table.values[rows].T, strict=True))
        actual.update(
            zip(form.names, form.angles(np.tile(angles, (_REFERENCES, 1))).T, strict=True)
        )
        near = _table({name: actual[name] for name in first.names})
        clifford, stabilizers = first.references(self.blocks, near.values)
        columns = {
            name: column
            for copy in self._copies
            for name, column in zip(copy.names, clifford.T, strict=True)
        }
        counts = self.runner.measure(
            self.circuit,
            _table(columns),
            purpose=Purpose.PURITY_CALIBRATION,
            repetitions=repetitions,
            detail=dataclasses.replace(self.detail, stabilizers=stabilizers.tolist()),
        )
        return purity.PurityCalibration(readout, counts, stabilizers)


class MitigatedFold(SampledFold):
    """Stage 2 with readout errors undone. Gate errors stay in: they are part of how it performs."""

    def columns(self, share: Share) -> Columns:
        name, label = share.name, self._runner.new_label()
        counts = self.counts(share, dataclasses.replace(self.detail(share.rows), calibration=label))
        raw = share.raw_columns(counts)
        repetitions = _repetitions(self._runner, 2 * _READOUT_WEIGHT)
        readout = _measure_readout(
            self._runner, share.circuit, repetitions, JobDetail(calibration=label)
        )
        estimate, common = corrected_share(
            counts, share.outcome, share.n_bits, share.n_given, readout
        )
        columns = {name: estimate.value, f"{name}_stderr": estimate.stderr}
        if self._runner.rehearsed is not None:
            columns, common = raw, np.zeros(counts.n_points)
        _warn_if_lost(name, columns[name])
        prefixed = {f"raw_{column}": values for column, values in raw.items()}
        return columns | {f"{name}_common_stderr": common} | prefixed


def _table(columns: Mapping[str, Reals]) -> Table:
    return Table(tuple(columns), np.reshape([*columns.values()], (-1, _REFERENCES)).T)


def _repetitions(runner: Runner, points: int) -> int:
    wanted = max(runner.repetitions, _FEWEST_REPETITIONS)
    return int(max(1, min(wanted, _BUDGET_SHARE * runner.remaining / points)))


def _measure_readout(
    runner: Runner, circuit: cirq.FrozenCircuit, repetitions: int, detail: JobDetail
) -> ReadoutErrors:
    """Calibrates the qubits that `circuit` is measured on once it is compiled."""
    qubits = runner.compiled(circuit).circuit[-1].operations[0].qubits
    flip = cirq.PhasedXZGate(x_exponent=sympy.Symbol("bit"), z_exponent=0, axis_phase_exponent=0)
    counts = runner.measure(
        measured(flip.on_each(qubits), qubits),
        Table(("bit",), np.array([[0.0], [1.0]])),
        purpose=Purpose.READOUT_CALIBRATION,
        repetitions=_READOUT_WEIGHT * repetitions,
        detail=detail,
    )
    return ReadoutErrors.from_counts(counts)


def _warn_if_lost(name: str, values: Reals) -> None:
    if np.isnan(values).any():
        warnings.warn(
            f"Noise left too little signal to mitigate {name}, so it is NaN and only raw_{name} is "
            "given. Use more shots, fewer qubits or a smaller depth.",
            RuntimeWarning,
            stacklevel=2,
        )
