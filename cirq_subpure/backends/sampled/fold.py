"""Stage 2 from shots. Pilot shots make each choice, and no estimate reuses them."""

import dataclasses
from collections.abc import Iterator

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import folding
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.measuring import basis_change, basis_table, measured
from cirq_subpure.circuits.synthesis import is_real_circuit
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates import postselection
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.means import z_expectation
from cirq_subpure.recording.details import JobDetail, Purpose

Columns = dict[str, Reals]


@dataclasses.dataclass(frozen=True, eq=False)
class Share:
    """A figure that is the share of a circuit's shots whose last `n_bits` bits spell `outcome`.

    Attributes:
        name: Its column.
        purpose: That of its jobs.
        rows: The positions of the samples that it is for.
        circuit: What is run.
        table: The circuit's symbols, a row a sample.
        outcome: What each sample must read.
        n_bits: The length of that.
        n_given: Only shots whose last `n_given` bits are right count at all.
    """

    name: str
    purpose: str
    rows: Integers
    circuit: cirq.FrozenCircuit
    table: Table
    outcome: Integers
    n_bits: int
    n_given: int = 0

    def raw_columns(self, counts: Counts) -> Columns:
        """The figure and its error, with no mitigation."""
        if self.n_given:
            counts = postselection.postselect(counts, self.outcome % 2**self.n_given, self.n_given)
        rest = self.outcome >> self.n_given
        estimate = postselection.acceptance(counts, rest, self.n_bits - self.n_given)
        return {self.name: estimate.value, f"{self.name}_stderr": estimate.stderr}


class SampledFold:
    """Stage 2 of some states. Making one spends the pilot shots.

    Attributes:
        choice: Each sample's outcome, remedy and ancilla angle.
    """

    def __init__(self, runner: Runner, states: States, encoder: cirq.Circuit, cut: Cut) -> None:
        self._runner, self._states, self._cut = runner, states, cut
        self._preparation = states.preparation(runner.loader_infidelity)
        self._encoded: list[cirq.OP_TREE] = [self._preparation.circuit, encoder]
        counts = runner.measure(
            measured(self._encoded, cirq.LineQubit.range(cut.n_qubits)),
            self._preparation.table,
            purpose="pilot",
            detail=JobDetail(sample=states.rows.tolist()),
        )
        marginals = np.zeros((2, len(states), 2**cut.width))
        for marginal, half in zip(marginals, cut.halves, strict=True):
            marginal[:, : 2 ** len(half)] = counts.histogram(half.start, half.stop)
        self.choice = postselection.choose_fold(*(marginals / runner.repetitions))
        self._phase = np.zeros(len(states))
        self._is_real = states.is_real and is_real_circuit(encoder)

    def operations(self, rows: Integers) -> list[cirq.OP_TREE]:
        """Everything from |0⟩ to the end of the fold, for the symbols of `table(rows)`."""
        return [self._encoded, folding.fold(self._cut, remedy=bool(self.choice.flip[rows].any()))]

    def table(self, rows: Integers) -> Table:
        """The symbols of the loader and the fold."""
        angle, phase, flip = self.choice.angle[rows], self._phase[rows], self.choice.flip[rows]
        folds = folding.fold_table(self._cut, angle, phase, flip)
        return self._preparation.table[rows].beside(folds)

    def measure_phase(self) -> None:
        """Sets the ancilla's phase from ⟨X⟩ and ⟨Y⟩ of the index qubit.

        Acceptance and the decoder do not depend on it; the joint read-out does.
        """
        cut, rows = self._cut, np.arange(len(self._states))
        circuit = measured(
            [self.operations(rows), basis_change([cut.index])], folding.folded_qubits(cut)
        )
        counts = self._runner.measure(
            circuit,
            self.table(rows),
            basis_table("XY"),
            purpose="phase pilot",
            detail=self.detail(rows),
        )
        kept = postselection.postselect(counts, np.repeat(self.choice.outcome, 2), cut.width)
        x, y = z_expectation(kept).value.reshape(-1, 2).T
        # Real branches have no ⟨Y⟩, so there it would be noise alone.
        self._phase = self._phase - np.arctan2(0 if self._is_real else y, x)

    def measure(self, *, amplify: bool, decode: bool) -> pd.DataFrame:
        """Acceptance, and if asked its amplification and the fidelity, a row a sample."""
        choice = self.choice
        frame = pd.DataFrame({"outcome": choice.outcome, "flip": choice.flip})
        no_rounds = np.zeros_like(choice.flip)
        for rows in self._groups(no_rounds):
            self._fill(frame, self._acceptance("acceptance", Purpose.FOLD, rows, 0))
        if decode:
            for rows in self._groups(no_rounds):
                self._fill(frame, self._fidelity(rows))
        else:
            frame = frame.assign(fidelity=np.nan, fidelity_stderr=np.nan)
        if amplify:
            frame["rounds"] = rounds = postselection.amplification_rounds(choice.acceptance)
            for rows in self._groups(rounds):
                self._fill(frame, self._acceptance("amplified", "amplified", rows, rounds[rows[0]]))
        return frame

    def columns(self, share: Share) -> Columns:
        """Measures one figure. A processor overrides this to mitigate it."""
        return share.raw_columns(self.counts(share, self.detail(share.rows)))

    def counts(self, share: Share, detail: JobDetail) -> Counts:
        """The shots behind one figure."""
        return self._runner.measure(
            share.circuit, share.table, purpose=share.purpose, detail=detail
        )

    def detail(self, rows: Integers) -> JobDetail:
        """What to record with the jobs of some samples."""
        return JobDetail(
            width=self._cut.width,
            sample=self._states.rows[rows].tolist(),
            outcome=self.choice.outcome[rows].tolist(),
            flip=self.choice.flip[rows].tolist(),
        )

    def _fill(self, frame: pd.DataFrame, share: Share) -> None:
        for column, values in self.columns(share).items():
            frame.loc[frame.index[share.rows], column] = values

    def _groups(self, rounds: Integers) -> Iterator[Integers]:
        """Samples that share a circuit, so that none pays for gates that only another needs."""
        kinds = 2 * rounds + (self.choice.flip != 0)
        return (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))

    def _acceptance(self, name: str, purpose: str, rows: Integers, rounds: int) -> Share:
        cut, outcome, table = self._cut, self.choice.outcome[rows], self.table(rows)
        operations = folding.amplified(self.operations(rows), cut, rounds)
        if rounds:
            table = table.beside(folding.bit_table("outcome", outcome, cut.width))
        circuit = measured(operations, folding.folded_qubits(cut))
        return Share(name, purpose, rows, circuit, table, outcome, cut.width)

    def _fidelity(self, rows: Integers) -> Share:
        cut, outcome = self._cut, self.choice.outcome[rows]
        circuit = folding.round_trip(self._encoded, cut, remedy=bool(self.choice.flip[rows].any()))
        both = outcome << cut.width | outcome
        n_bits, n_given = len(circuit[-1].qubits), 2 * cut.width + 2
        return Share(
            "fidelity", "round trip", rows, circuit, self.table(rows), both, n_bits, n_given
        )
