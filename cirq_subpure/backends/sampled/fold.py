"""Stage 2 from shots. Pilot shots make each choice, and no estimate reuses them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.sampled.jobs import ONE_POINT
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import folding
from cirq_subpure.circuits.cut import Cut, subdivide
from cirq_subpure.circuits.loader import unloader
from cirq_subpure.circuits.measuring import basis_change, basis_table, measured, shifted
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates import postselection, tomography
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.means import z_expectation

# Tomography takes 3**qubits settings, so a larger block is aligned in pieces of this size.
_ALIGNED_QUBITS = 4
_ALIGNMENT_SAMPLES = 32
_ALIGNMENT_REPETITIONS = 100

Columns = dict[str, Reals]


def measure_alignment(
    runner: Runner,
    states: States,
    encoder: cirq.Circuit,
    blocks: Sequence[range],
    rng: np.random.Generator,
) -> cirq.Circuit:
    """Finds each block's commonest state by tomography, and returns gates that take it to |0⟩.

    They are an amplitude loader run backwards, which is far shallower on a processor than the
    whole change of basis that the exact backend makes.
    """
    pieces = subdivide(blocks, _ALIGNED_QUBITS)
    size = max(map(len, pieces))
    words = tomography.pauli_settings(size)
    qubits = cirq.LineQubit.range(states.n_qubits)
    rows = rng.permutation(len(states))[:_ALIGNMENT_SAMPLES]
    affordable = runner.remaining / (len(rows) * len(words))
    counts = runner.run(
        measured([states.preparation.circuit, encoder, basis_change(qubits)], qubits),
        states.preparation.table[rows],
        basis_table("".join(word[: len(piece)] for piece in pieces) for word in words),
        purpose="alignment",
        repetitions=int(max(1, min(_ALIGNMENT_REPETITIONS, runner.repetitions, affordable))),
        by_row={"sample": states.rows[rows]},
    )
    is_real = states.is_real and is_real_circuit(encoder)
    circuit = cirq.Circuit()
    for piece in pieces:
        shots = counts.histogram(piece.start, piece.stop)
        by_setting = shots.reshape(len(rows), 3 ** len(piece), -1, shots.shape[1]).sum(axis=(0, 2))
        rho = tomography.density_matrix(by_setting)
        commonest = np.linalg.eigh(rho.real if is_real else rho)[1][:, -1]
        circuit.append(shifted(unloader(commonest), piece.start))
    return circuit


def is_real_circuit(circuit: cirq.Circuit) -> bool:
    """Whether every gate of a circuit without symbols is a real matrix."""
    return all(np.allclose(cirq.unitary(op).imag, 0) for op in circuit.all_operations())


class SampledFold:
    """Stage 2 of some states. Making one spends the pilot shots.

    Attributes:
        choice: Each sample's outcome, remedy and ancilla angle.
    """

    def __init__(self, runner: Runner, states: States, encoder: cirq.Circuit, cut: Cut) -> None:
        self._runner, self._states, self._cut = runner, states, cut
        self.encoding = [states.preparation.circuit, encoder]
        counts = runner.run(
            measured(self.encoding, cirq.LineQubit.range(cut.n_qubits)),
            states.preparation.table,
            purpose="pilot",
            by_row={"sample": states.rows},
        )
        marginals = np.zeros((2, len(states), 2**cut.width))
        for marginal, half in zip(marginals, cut.halves, strict=True):
            marginal[:, : 2 ** len(half)] = counts.histogram(half.start, half.stop)
        self.choice = postselection.choose_fold(*(marginals / runner.repetitions))
        self._phase = np.zeros(len(states))
        self._is_real = states.is_real and is_real_circuit(encoder)

    def operations(self, rows: Integers) -> list[Any]:
        """Everything from |0⟩ to the end of the fold, for the symbols of `table(rows)`."""
        return [self.encoding, folding.fold(self._cut, remedy=bool(self.choice.flip[rows].any()))]

    def table(self, rows: Integers) -> Table:
        """The symbols of the loader and the fold."""
        angle, phase, flip = self.choice.angle[rows], self._phase[rows], self.choice.flip[rows]
        folds = folding.fold_table(self._cut, angle, phase, flip)
        return self._states.preparation.table[rows].beside(folds)

    def measure_phase(self) -> None:
        """Sets the ancilla's phase from ⟨X⟩ and ⟨Y⟩ of the index qubit.

        Acceptance and the decoder do not depend on it; the joint read-out does.
        """
        cut, rows = self._cut, np.arange(len(self._states))
        circuit = measured(
            [self.operations(rows), basis_change([cut.index])], folding.folded_qubits(cut)
        )
        counts = self._run("phase pilot", circuit, self.table(rows), rows, basis_table("XY"))
        kept = postselection.postselect(counts, np.repeat(self.choice.outcome, 2), cut.width)
        x, y = z_expectation(kept).value.reshape(-1, 2).T
        # Real branches have no ⟨Y⟩, so there it would be noise alone.
        self._phase = self._phase - np.arctan2(0 if self._is_real else y, x)

    def measure(self, *, amplify: bool, decode: bool) -> pd.DataFrame:
        """Acceptance, and if asked its amplification and the fidelity, a row a sample."""
        choice = self.choice
        frame = pd.DataFrame({"outcome": choice.outcome, "flip": choice.flip})
        none = np.zeros_like(choice.flip)
        self._fill(frame, none, "acceptance", self._acceptance)
        if decode:
            self._fill(frame, none, "fidelity", self._fidelity)
        else:
            frame = frame.assign(fidelity=np.nan, fidelity_stderr=np.nan)
        if amplify:
            frame["rounds"] = rounds = postselection.amplification_rounds(choice.acceptance)
            self._fill(frame, rounds, "amplified", self._acceptance)
        return frame

    def share(
        self,
        name: str,
        circuit: cirq.FrozenCircuit,
        counts: Counts,
        outcome: Integers,
        n_bits: int,
        n_given: int,
    ) -> Columns:
        """The columns of one figure, which a processor overrides to mitigate it.

        It is the share of shots whose last `n_bits` bits spell `outcome`, among those whose last
        `n_given` bits do. `circuit` is what gave the counts.
        """
        if n_given:
            counts = postselection.postselect(counts, outcome % 2**n_given, n_given)
        estimate = postselection.acceptance(counts, outcome >> n_given, n_bits - n_given)
        return {name: estimate.value, f"{name}_stderr": estimate.stderr}

    def _fill(
        self,
        frame: pd.DataFrame,
        rounds: Integers,
        name: str,
        measure: Callable[[str, Integers, int], Columns],
    ) -> None:
        for rows in self._groups(rounds):
            for column, values in measure(name, rows, int(rounds[rows[0]])).items():
                frame.loc[frame.index[rows], column] = values

    def _groups(self, rounds: Integers) -> Iterator[Integers]:
        """Samples that share a circuit, so that none pays for gates that only another needs."""
        kinds = 2 * rounds + (self.choice.flip != 0)
        return (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))

    def _acceptance(self, name: str, rows: Integers, rounds: int) -> Columns:
        cut, outcome, table = self._cut, self.choice.outcome[rows], self.table(rows)
        operations = folding.amplified(self.operations(rows), cut, rounds)
        if rounds:
            table = table.beside(folding.bit_table("outcome", outcome, cut.width))
        circuit = measured(operations, folding.folded_qubits(cut))
        counts = self._run("fold" if name == "acceptance" else name, circuit, table, rows)
        return self.share(name, circuit, counts, outcome, cut.width, 0)

    def _fidelity(self, name: str, rows: Integers, rounds: int) -> Columns:
        cut, outcome = self._cut, self.choice.outcome[rows]
        circuit = folding.round_trip(self.encoding, cut, remedy=bool(self.choice.flip[rows].any()))
        counts = self._run("round trip", circuit, self.table(rows), rows)
        both = outcome << cut.width | outcome
        return self.share(name, circuit, counts, both, counts.n_bits, 2 * cut.width + 2)

    def _run(
        self,
        purpose: str,
        circuit: cirq.FrozenCircuit,
        table: Table,
        rows: Integers,
        settings: Table = ONE_POINT,
    ) -> Counts:
        choice = self.choice
        by_row = {"sample": self._states.rows, "outcome": choice.outcome, "flip": choice.flip}
        return self._runner.run(
            circuit,
            table,
            settings,
            purpose=purpose,
            detail={"width": self._cut.width},
            by_row={name: values[rows] for name, values in by_row.items()},
        )
