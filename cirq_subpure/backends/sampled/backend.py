"""The sampled backend: every figure is an estimate from the counts of a symbolic circuit."""

import copy
from collections.abc import Sequence

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.backends.sampled.fold import SampledFold, measure_alignment
from cirq_subpure.backends.sampled.purity import SampledPurity
from cirq_subpure.backends.sampled.readout import SampledReadout
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.encoder import FittedEncoder
from cirq_subpure.circuits.readouts import Readout
from cirq_subpure.recording.cost import Cost


class Sampled(Runner):
    """A backend on any `cirq.Sampler`. Nothing that it reports comes from a state vector.

    Args:
        sampler: A simulator or a processor.
        repetitions: The shots at each point behind a reported figure. Training may use fewer.
        max_repetitions: A budget for all the shots that this backend will ever send, shared with
            the estimators that scikit-learn clones. Training fits itself into what is left; a
            measurement that does not fit raises `BudgetError` before it sends anything.
    """

    def purity_probe(
        self, states: States, ansatz: Ansatz, blocks: Sequence[range]
    ) -> SampledPurity:
        return SampledPurity(self, states, ansatz, blocks)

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
        return SampledFold(self, states, encoder, cut).measure(amplify=amplify, decode=decode)

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> SampledReadout:
        return SampledReadout(self, states, encoder, readout)

    def evaluate(
        self, states: States, encoder: FittedEncoder, *, amplify: bool, decode: bool
    ) -> pd.DataFrame:
        labelled = copy.copy(self)
        labelled._evaluation = self.new_label()
        return Runner.evaluate(labelled, states, encoder, amplify=amplify, decode=decode)

    def evaluation_cost(self, n_samples: int, *, decode: bool) -> Cost:
        # Two swap tests, a pilot and a fold.
        return Cost(shots=n_samples * (4 + decode) * self.repetitions)
