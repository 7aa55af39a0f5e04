"""The sampled backend: every figure is an estimate from the counts of a symbolic circuit."""

import functools
from collections.abc import Callable, Sequence
from typing import Self

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import evaluation_frame
from cirq_subpure.backends.sampled.alignment import measure_alignment
from cirq_subpure.backends.sampled.fold import SampledFold, share_starter
from cirq_subpure.backends.sampled.purity import SampledPurity
from cirq_subpure.backends.sampled.readout import SampledReadout
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.sampled.swap_test import SwapTest
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.encoder import FittedEncoder
from cirq_subpure.circuits.folding import fold
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.readouts import Readout
from cirq_subpure.circuits.rotations import RotationForm
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.mitigation.figures import purity_frame
from cirq_subpure.estimates.mitigation.frames import Shots
from cirq_subpure.recording.cost import Prices
from cirq_subpure.recording.details import JobDetail, Purpose

# Waits for jobs that were sent, and returns a row a sample.
PendingFrame = Callable[[], pd.DataFrame]


class Sampled(Runner):
    """A backend on any `cirq.Sampler`. Nothing that it reports comes from a state vector.

    Args:
        sampler: A simulator or a processor.
        repetitions: The shots at each point behind a reported figure. Training may use fewer.
        max_repetitions: A budget for all the shots that this backend will ever send, shared with
            the estimators that scikit-learn clones. Training fits itself into what is left; a
            measurement that does not fit raises `BudgetError` before it sends anything.
        max_seconds: A budget of processor time, for a sampler that states what its jobs take.
        loader_infidelity: Load amplitudes with a fitted circuit that loses at most this much of
            each state, in place of the exact closed form.
        light_cone: Leave out of swap tests the gates that cannot change the purity.
    """

    def purity_probe(
        self, states: States, ansatz: Ansatz, blocks: Sequence[range]
    ) -> SampledPurity:
        return SampledPurity(self, SwapTest(self, states, ansatz, blocks))

    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        return measure_alignment(self, states, encoder, blocks, rng)

    def fold(
        self, states: States, encoder: cirq.Circuit, cut: Cut, *, amplify: bool, decode: bool
    ) -> pd.DataFrame:
        return self.whole(
            lambda each: each.start_fold(states, encoder, cut, amplify=amplify, decode=decode)()
        )

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> SampledReadout:
        return SampledReadout(self, states, encoder, readout)

    def readout_prices(self, states: States, encoder: cirq.Circuit, readout: Readout) -> Prices:
        loader = states[0].preparation(self.loader_infidelity).circuit
        folding = fold(readout.cut) if readout.postselects else []
        form = RotationForm(readout.circuit, readout.names, "v")
        return self.prices(measured([loader, encoder, folding, form.circuit], readout.qubits))

    def evaluate(
        self, states: States, encoder: FittedEncoder, *, amplify: bool, decode: bool
    ) -> pd.DataFrame:
        untouched = SwapTest(self, states, Ansatz(cirq.Circuit()), encoder.blocks)
        encoded = SwapTest(self, states, encoder.ansatz, encoder.blocks)

        def measure(backend: Self) -> pd.DataFrame:
            backend.evaluation = backend.new_label()
            # Stage 2 goes first: its circuits are known only after a pilot, and may not fit.
            folded = backend.start_fold(
                states, encoder.circuit, encoder.cut, amplify=amplify, decode=decode
            )
            before = backend.start_purity(untouched, np.zeros(0), Purpose.INPUT_PURITY)
            after = backend.start_purity(encoded, encoder.angles, Purpose.PURITY)
            return evaluation_frame(states, before(), after(), folded())

        frame = self.whole(measure)
        return frame.assign(loader_fidelity=states.preparation(self.loader_infidelity).fidelities)

    def start_purity(self, test: SwapTest, angles: Reals, purpose: str) -> PendingFrame:
        """Sends the jobs behind reported purities. A processor overrides this to mitigate them.

        Args:
            test: The samples and the ansatz.
            angles: The values of the ansatz's symbols.
            purpose: A label for the record.
        """
        loaded, rotations = test.loaded(), test.forms[0].angles(angles[None])
        settings = test.settings(rotations, rotations)
        counts = self.start(
            loaded.circuit, loaded.table, settings, purpose=purpose, detail=loaded.detail
        )
        return lambda: purity_frame(Shots(counts()), test.blocks)

    def start_fold(
        self, states: States, encoder: cirq.Circuit, cut: Cut, *, amplify: bool, decode: bool
    ) -> PendingFrame:
        """Takes the pilot shots of `fold`, and sends the rest of its jobs."""
        piloted = SampledFold(self, states, encoder, cut)
        starter = functools.partial(share_starter, self)
        return piloted.start(starter, amplify=amplify, decode=decode)

    def measure_reported(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table,
        *,
        purpose: str,
        detail: JobDetail,
    ) -> Counts:
        """`measure`, for counts that are reported and not trained on. A processor twirls them."""
        return self.measure(circuit, data, settings, purpose=purpose, detail=detail)
