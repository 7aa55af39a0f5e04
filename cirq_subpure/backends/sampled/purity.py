"""Stage 1 from shots: the swap test, and the shift rule on one copy."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.measuring import swap_test
from cirq_subpure.circuits.rotations import RotationForm, shifted_angles
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.purity import block_scores, purity_frame
from cirq_subpure.recording.details import JobDetail, Purpose


class SampledPurity:
    """The swap test on two copies of each encoded sample, each copy with symbols of its own.

    Attributes:
        circuit: The swap test over all pairs, before any compilation.
        table: The symbols that training does not set, a row a sample.
        detail: What is recorded with each job.
    """

    def __init__(
        self, runner: Runner, states: States, ansatz: Ansatz, blocks: Sequence[range]
    ) -> None:
        self.runner, self.states, self.blocks = runner, states, blocks
        self.forms = [RotationForm(ansatz.circuit, ansatz.names, copy) for copy in "ab"]
        self.preparation = states.preparation(runner.loader)
        first, second = ([self.preparation.circuit, form.circuit] for form in self.forms)
        self.circuit = swap_test(first, second, states.n_qubits)
        self.table = self.preparation.table
        self.detail = JobDetail(blocks=[len(block) for block in blocks])

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        return purity_frame(self.measure(angles, purpose), self.blocks)

    def measure(self, angles: Reals, purpose: str) -> Counts:
        """The shots behind `estimate`, a point a sample."""
        rotations = self.forms[0].angles(angles[None])
        return self._run(purpose, rotations, rotations, None, None)

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        rotations = self.forms[0].angles(angle_sets)
        return self._overlaps("purity scan", rotations, rotations, batch, repetitions)

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        expressions = self.forms[0].angles
        centre = expressions(angles)
        # Shift one copy only: purity is quadratic in rho.
        moved = np.vstack([centre, shifted_angles(centre)])
        still = np.broadcast_to(centre, moved.shape)
        overlaps = self._overlaps("purity gradient", still, moved, batch, repetitions)
        return float(overlaps[0]), expressions.pullback(angles, overlaps[1::2] - overlaps[2::2])

    def _overlaps(
        self, purpose: str, first: Reals, second: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        counts = self._run(purpose, first, second, batch, repetitions)
        means = counts.total(block_scores(counts, self.blocks)) / counts.total()
        overlaps: Reals = means.reshape(-1, len(first)).mean(axis=0)
        return overlaps

    def _run(
        self, purpose: str, first: Reals, second: Reals, batch: Batch, repetitions: int | None
    ) -> Counts:
        rows = slice(None) if batch is None else batch
        settings = Table(self.forms[0].names + self.forms[1].names, np.hstack([first, second]))
        return self.runner.measure(
            self.circuit,
            self.table[rows],
            settings,
            purpose=purpose,
            repetitions=repetitions,
            detail=dataclasses.replace(self.detail, sample=self.states.rows[rows].tolist()),
        )
