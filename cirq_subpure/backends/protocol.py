"""What training and the models ask of a backend.

A `batch` is an array of positions in the states, or None for all of them. `repetitions` asks for
fewer shots a point than the backend's own figure; an exact backend ignores it.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readouts import Readout

Batch = Integers | None


class PurityProbe(Protocol):
    """The purity of some states after an ansatz, averaged over blocks."""

    def estimate(self, angles: Reals, purpose: str = "purity") -> pd.DataFrame:
        """A row a sample: purity, stderr, and the same for B and for the whole register."""

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        """The mean purity at each row of `angle_sets`."""

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        """The mean purity and its gradient, both unbiased."""


class ReadoutProbe(Protocol):
    """The outcome distribution of a classifier's circuit on some encoded states."""

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        """Probabilities of shape (angle sets, samples, outcomes)."""

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        """The gradient of sum(weights * distribution), from shots of its own."""


class Backend(Protocol):
    """Exact simulation or sampling. Circuits are on `cirq.LineQubit.range(n)`."""

    @property
    def repetitions(self) -> int | None:
        """The shots a point for a reported figure; None if figures are exact."""

    @property
    def spent(self) -> int:
        """The shots used so far."""

    @property
    def remaining(self) -> float:
        """The shots that may still be used."""

    def describe(self) -> dict[str, Any]:
        """Settings that identify the results, as JSON values."""

    def recording(self, journal: Journal | None) -> "Backend":
        """This backend, with its work written to and replayed from `journal`."""

    def limited(self, total: float, repetitions: int | None = None) -> "Backend":
        """This backend, held to `total` further shots and if given to `repetitions` a point."""

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """`compute()`, which a resumed run does not repeat."""

    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> PurityProbe:
        """Stage 1's measurement."""

    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        """Gates local to each block that turn its commonest state into |0⟩."""

    def fold(
        self, states: States, encoder: cirq.Circuit, cut: Cut, *, amplify: bool, decode: bool
    ) -> pd.DataFrame:
        """Stage 2, a row a sample: outcome, flip, acceptance and fidelity, with their errors."""

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> ReadoutProbe:
        """The classifier's measurement."""


def require_exact(backend: Backend, what: str) -> None:
    """Refuses something that needs state vectors on a backend that has only shots."""
    if backend.repetitions is not None:
        raise ValueError(
            f"{what} needs state vectors, which a sampler cannot give. Fit on the exact backend; "
            "the fitted model can then be evaluated on any other."
        )
