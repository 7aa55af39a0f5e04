"""Stage 1 from shots: the swap test or the trash, and the shift rule."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cirq
import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import ALWAYS_WHOLE, LightCone, runs_of
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.circuits.measuring import measured, renumbered, swap_test
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.circuits.table import ONE_POINT, Table, natural_order, symbol_names
from cirq_subpure.circuits.written import has_waits
from cirq_subpure.cost import Prices
from cirq_subpure.estimates.counts import Counts, block_scores
from cirq_subpure.estimates.details import JobDetail, Purpose
from cirq_subpure.estimates.mitigation import (
    PurityCalibration,
    Shots,
    purity_frame,
    without_unmeasured,
)
from cirq_subpure.execution.executor import Pending

if TYPE_CHECKING:
    from cirq_subpure.backends.sampled.backend import Sampled

# About what a search takes, even one of few steps.
_POINTS_TO_TRAIN = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class LoadedSwapTest:
    """A swap test with the loader of particular samples. The qubits that it runs count from 0.

    Attributes:
        circuit: The test, before any compilation.
        copies: The gates that prepare each copy, both written on the first copy's qubits.
        table: The loader's symbols, a row a sample.
        detail: What to record with its jobs.
        blocks: The runs of qubits whose pairs are measured: one for each block, or A's alone.
        n_qubits: Those that are run of each copy.
        n_in_register: Those that each sample has.
        by_block: Whether `frame` also has each block's own purity.
    """

    circuit: cirq.FrozenCircuit
    copies: tuple[Sequence[cirq.Operation], ...]
    table: Table
    detail: JobDetail
    blocks: Sequence[range]
    n_qubits: int
    n_in_register: int
    by_block: bool = False

    @property
    def n_pairs(self) -> int:
        return self.blocks[-1].stop

    @property
    def is_mixed(self) -> bool:
        """Whether the measured qubits may be in a mixed state even without noise."""
        return bool(self.detail.is_mixed)

    def start(
        self, backend: "Sampled", settings: Table, purpose: str, repetitions: int | None = None
    ) -> Pending:
        """Sends every sample at each of the settings."""
        sweep = self.circuit, self.table, settings
        return backend.start(*sweep, purpose=purpose, repetitions=repetitions, detail=self.detail)

    def frame(self, shots: Shots, calibration: PurityCalibration | None = None) -> pd.DataFrame:
        """As `purity_frame`, with NaN for what has qubits that were not measured."""
        frame = without_unmeasured(
            purity_frame(shots, self.blocks, calibration),
            has_b=self.n_pairs == self.n_qubits,
            has_whole=self.n_pairs == self.n_in_register,
        )
        if self.n_in_register > ALWAYS_WHOLE:
            frame["n_qubits_run"] = 2 * self.n_qubits
        if self.by_block:
            for i, block in enumerate(self.blocks):
                own = purity_frame(shots, [block], calibration)[["purity", "stderr"]]
                frame = frame.join(own.set_axis([f"block_{i}", f"block_{i}_stderr"], axis=1))
        return frame


class SwapTest:
    """A `SampledPurityProbe`: two copies of each encoded sample, each with symbols of its own.

    Args:
        backend: Says how samples are loaded, whether to keep to the light cone, and how many
            pairs of qubits can meet.
        states: The samples.
        ansatz: What follows their preparation.
        blocks: The runs of qubits whose purity is meant.
        by_block: Whether reported figures also have each block's own purity.

    Attributes:
        forms: The ansatz of each copy. `forms[0].angles` maps its symbols to its rotations.
    """

    def __init__(
        self,
        backend: "Sampled",
        states: States,
        ansatz: Ansatz,
        blocks: Sequence[range],
        *,
        by_block: bool = False,
    ) -> None:
        self._backend, self.states, self.blocks, self._by_block = backend, states, blocks, by_block
        self._cone = self._cone_of(ansatz.circuit)
        self.forms = [RotationForm(cirq.Circuit(self._cone.kept), ansatz.names, c) for c in "ab"]
        self._by_loader: dict[cirq.FrozenCircuit, LoadedSwapTest] = {}

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        return self._backend.atomic(lambda each: each.start_purity(self, angles, purpose)())

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        settings = self.alike(angle_sets)
        return self._overlaps("purity scan", self.loaded(batch), settings, repetitions)

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        form = self.forms[0]
        # Shift one copy only: purity is quadratic in rho.
        moved = form.shift_points(angles)
        settings = self.settings(np.broadcast_to(moved[0], moved.shape), moved)
        overlaps = self._overlaps("purity gradient", self._to_train(batch), settings, repetitions)
        return float(overlaps[0]), 2 * form.shift_gradient(angles, overlaps[1:])

    def prices(self) -> Prices:
        return self._backend.target.prices(self._to_train(np.arange(1)).circuit)

    def point_values(self, angles: Reals, samples: Integers, repetitions: int | None) -> Reals:
        distinct, places = np.unique(samples, return_inverse=True)
        loaded = self.loaded(distinct)
        counts = self._backend.start(
            loaded.circuit,
            loaded.table[places].beside(self.alike(angles)),
            purpose="purity gradient",
            repetitions=repetitions,
            detail=loaded.detail.of_rows(places),
        )()
        # Two copies of a pure state are symmetric, so a shot that says otherwise had an error.
        parts, whole = _scores(counts, loaded)
        is_kept = (whole > 0) | loaded.is_mixed
        return counts.total(parts * is_kept) / np.maximum(counts.total(is_kept), 1)

    def value_and_whole(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, float]:
        loaded = self.loaded(batch)
        counts = loaded.start(self._backend, self.alike(angles[None]), "purity scan", repetitions)()
        parts, whole = (np.average(each, weights=counts.count) for each in _scores(counts, loaded))
        # A's pairs alone say nothing of the noise, and neither does a whole purity of 0.
        return float(parts), float(whole) if loaded.n_pairs == loaded.n_qubits else 0.0

    def loaded(self, batch: Batch = None) -> LoadedSwapTest:
        """The test of the samples at these positions. Only they are fitted to a loader."""
        states = self.states if batch is None else self.states[batch]
        preparation = self._backend.preparation(states)
        if preparation.circuit not in self._by_loader:
            self._by_loader[preparation.circuit] = self._after(preparation.circuit)
        test, table = self._by_loader[preparation.circuit], preparation.table
        if test.n_qubits < test.n_in_register:
            table = table.select(test.table.names)
        detail = dataclasses.replace(test.detail, sample=states.rows.tolist())
        return dataclasses.replace(test, table=table, detail=detail, by_block=self._by_block)

    def settings(self, first: Reals, second: Reals) -> Table:
        """The symbols of both copies, from rows of each one's rotations."""
        return Table(self.forms[0].names + self.forms[1].names, np.hstack([first, second]))

    def alike(self, angle_sets: Reals) -> Table:
        """`settings` with both copies at each row of the ansatz's angles."""
        rotations = self.forms[0].angles(angle_sets)
        return self.settings(rotations, rotations)

    def _to_train(self, batch: Batch) -> LoadedSwapTest:
        test = self.loaded(batch)
        self._backend.target.check_simulable(test.circuit, _POINTS_TO_TRAIN, "Training from shots")
        return test

    def _overlaps(
        self, purpose: str, loaded: LoadedSwapTest, settings: Table, repetitions: int | None
    ) -> Reals:
        counts = loaded.start(self._backend, settings, purpose, repetitions)()
        means = counts.total(block_scores(counts, loaded.blocks)) / counts.total()
        overlaps: Reals = means.reshape(-1, len(settings)).mean(axis=0)
        return overlaps

    def _after(self, loader: cirq.FrozenCircuit) -> LoadedSwapTest:
        first, second = (self._cone_of([loader, form.circuit]) for form in self.forms)
        n_qubits, by_block = self.states.n_qubits, self._qubits_to_run(first)
        qubits = list(itertools.chain(*by_block))
        blocks = runs_of(map(len, by_block))
        is_wide = len(blocks) == 2 and len(qubits) > ALWAYS_WHOLE
        if is_wide and not self._backend.can_pair(len(qubits)):
            # The purity of A needs only A's pairs to meet.
            blocks = blocks[:1]
        n_pairs = blocks[-1].stop
        unmeasured = {*first.unmeasured_cuts(), *self._cone.unmeasured_cuts()}
        is_mixed = self.states.is_mixed or self._decays(first.kept)
        detail = JobDetail(
            blocks=[len(block) for block in self.blocks],
            qubits_run=qubits if len(qubits) < n_qubits else None,
            is_mixed=is_mixed or n_pairs < len(qubits) or None,
            spoilt_cuts=sorted(unmeasured),
        )
        copies = renumbered(first.kept, qubits), renumbered(second.kept, qubits)
        circuit = swap_test(*copies, len(qubits), n_pairs)
        names = natural_order(symbol_names(loader) & symbol_names(circuit))
        no_samples = Table(tuple(names), np.zeros((0, len(names))))
        return LoadedSwapTest(circuit, copies, no_samples, detail, blocks, len(qubits), n_qubits)

    def _qubits_to_run(self, cone: LightCone) -> list[Sequence[int]]:
        """Those of each block. The others stay |0⟩ in the cone, and so change no purity."""
        if not self._backend.light_cone or self.states.n_qubits <= ALWAYS_WHOLE:
            return list(self.blocks)
        touched = cone.qubits
        # A block that the cone misses is pure, and one qubit can show that.
        return [sorted(touched.intersection(block)) or block[:1] for block in self.blocks]

    def _decays(self, operations: cirq.OP_TREE) -> bool:
        """Whether there is a wait, which like a channel can change the purity wherever it acts."""
        return self._backend.feels_waits and has_waits(operations)

    def _cone_of(self, operations: cirq.OP_TREE) -> LightCone:
        if self._backend.light_cone and not self._decays(operations):
            return LightCone.of(operations, self.blocks)
        return LightCone(tuple(cirq.flatten_to_ops(operations)), ())


def _scores(counts: Counts, test: LoadedSwapTest) -> tuple[Reals, Reals]:
    """Each entry's mean score over the measured blocks, and its score for them all together."""
    scores = np.array([block_scores(counts, [block]) for block in test.blocks])
    return scores.mean(axis=0), scores.prod(axis=0)


class SampledTrash:
    """A `SampledProbe` of the chance that an autoencoder's trash reads 0."""

    def __init__(self, backend: "Sampled", states: States, ansatz: Ansatz, trash: Trash) -> None:
        self._backend, self._states, self._trash = backend, states, trash
        self._form = RotationForm(ansatz.circuit, ansatz.names, "a")
        self._after = functools.cache(
            lambda loader: measured([loader, self._form.circuit], trash.discarded)
        )

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        return self._at(self._form.angles(angle_sets), batch, repetitions)

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        means = self._at(self._form.shift_points(angles), batch, repetitions)
        return float(means[0]), self._form.shift_gradient(angles, means[1:])

    def prices(self) -> Prices:
        return self._backend.prices(self._states, self._after) if self._trash.qubits else Prices()

    def point_values(self, angles: Reals, samples: Integers, repetitions: int | None) -> Reals:
        own = Table(self._form.names, self._form.angles(angles))
        return self._chances(self._states[samples], repetitions, own=own)

    def _at(self, rotations: Reals, batch: Batch, repetitions: int | None) -> Reals:
        states = self._states if batch is None else self._states[batch]
        chances = self._chances(states, repetitions, Table(self._form.names, rotations))
        means: Reals = chances.reshape(len(states), -1).mean(axis=0)
        return means

    def _chances(
        self,
        states: States,
        repetitions: int | None,
        settings: Table = ONE_POINT,
        own: Table | None = None,
    ) -> Reals:
        if not self._trash.qubits:
            return np.ones(len(states) * len(settings))
        counts = self._backend.measure(
            states, self._after, "trash training", repetitions, settings, own
        )
        ones = sum(counts.bits(i, i + 1) for i in range(counts.n_bits))
        is_zero = 1 - ones / counts.n_bits if limits.is_wide(states.n_qubits) else ones == 0
        return counts.total(is_zero) / counts.total()
