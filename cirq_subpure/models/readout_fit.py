"""Fitting a classifier's read-out: the angles of V, and then its observables."""

import contextlib
import dataclasses

import cirq
import numpy as np
import pandas as pd
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.protocol import Backend, ReadoutProbe
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.readouts import Readout
from cirq_subpure.errors import AllowanceError
from cirq_subpure.simulation import single_threaded_blas
from cirq_subpure.training.angles import best_angles
from cirq_subpure.training.classification import ClassifierObjective, z_observable
from cirq_subpure.training.schedules import Schedule
from cirq_subpure.training.trace import Trace

# Of a limited number of shots, the shares that the angles and then the observables may use. The
# rest is left for predicting.
_TRAINING_SHARE, _OBSERVABLE_SHARE = 0.3, 0.4
# Both have few parameters, which more samples than these do not change.
_MOST_SAMPLES_FOR_ANGLES, _MOST_SAMPLES_FOR_OBSERVABLES = 4096, 32768
# With fewer samples an angle than this, V can fit their accidents.
_SAMPLES_PER_ANGLE = 8
_FEWEST_REPETITIONS = 200


@dataclasses.dataclass(frozen=True, eq=False)
class ReadoutFit:
    """One fit of a read-out to states and their class numbers, `codes`."""

    states: States
    codes: Integers
    encoder: cirq.Circuit
    readout: Readout
    observable: str
    rng: np.random.Generator

    def run(
        self, backend: Backend, schedule: Schedule, trace: Trace, start: Reals | None
    ) -> tuple[Reals, Reals]:
        """The angles, trained from `start` if there is one, and a column of weights a class."""
        training = backend.share(_TRAINING_SHARE)
        if self.observable == "z":
            return self._train(training, schedule, trace, start), z_observable(self.readout)
        # Alignment has already turned the data to a telling basis, which training on noisy steps
        # or few samples can blur. So V = 0, or where it started, competes with the result.
        rivals = [np.zeros(len(self.readout.names)) if start is None else start]
        with contextlib.suppress(AllowanceError):
            rivals.append(self._train(training, schedule, trace, start))
        return self._best(backend.share(_OBSERVABLE_SHARE), np.array(rivals))

    def _train(
        self, backend: Backend, schedule: Schedule, trace: Trace, start: Reals | None
    ) -> Reals:
        probe, codes = self._probe(backend, _MOST_SAMPLES_FOR_ANGLES, 1)
        anchor = np.arange(min(self._n_anchors, len(codes)))
        objective = ClassifierObjective(
            backend, probe, self.readout, codes, self.observable, anchor
        )
        return best_angles(objective, schedule, self.rng, trace, start)

    def _best(self, backend: Backend, rivals: Reals) -> tuple[Reals, Reals]:
        probe, codes = self._probe(backend, _MOST_SAMPLES_FOR_OBSERVABLES, len(rivals))
        measured = probe.distributions(rivals, None, None)
        observables, losses = zip(
            *(_fit_observables(each, codes) for each in measured), strict=True
        )
        merits = losses
        is_few = len(self.codes) < _SAMPLES_PER_ANGLE * rivals.shape[1]
        if is_few and losses[0] < scipy.stats.entropy(np.bincount(codes)) / 2:
            # The untrained angles do well, so the trained ones must get more samples right.
            scores = map(np.matmul, measured, observables)
            merits = tuple(np.sum(best_class(each) != codes) for each in scores)
        winner = int(np.argmin(merits))
        return rivals[winner], observables[winner]

    @property
    def _n_classes(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def _n_anchors(self) -> int:
        return max(4 * self.readout.n_outcomes, 16 * self._n_classes)

    def _probe(self, backend: Backend, most: int, points: int) -> tuple[ReadoutProbe, Integers]:
        if backend.takes_shots and backend.repetitions:
            # Each sample costs its points of shots, and for "joint" three more of pilot shots.
            points += 4 * self.readout.postselects
            most = min(3 * self._n_anchors, len(self.codes))
            affordable = min(backend.repetitions, backend.remaining / points / most)
            # Fewer shots a sample do less harm than fewer samples, up to a point.
            repetitions = int(max(affordable, min(backend.repetitions, _FEWEST_REPETITIONS)))
            backend = backend.limited(backend.left, repetitions)
            most = int(max(self._n_classes, min(most, backend.remaining / points / repetitions)))
        order = _spread_over_classes(self.codes, self.rng)[:most]
        probe = backend.readout_probe(self.states[order], self.encoder, self.readout)
        return probe, self.codes[order]


def best_class(scores: Reals) -> Integers:
    """Each sample's class number, from a score for each class or one for the second of two."""
    columns = scores.reshape(len(scores), -1)
    best: Integers = columns.argmax(axis=1) if columns.shape[1] > 1 else 1 * (columns[:, 0] > 0)
    return best


def _fit_observables(distributions: Reals, codes: Integers) -> tuple[Reals, float]:
    """The diagonal observables whose expectations are the classes' log-odds, and their log-loss.

    The squared error that trains the angles also punishes a sample for being too clearly right,
    which costs accuracy at the boundary.
    """
    centre, scale = distributions.mean(axis=0), max(distributions.std(axis=0).mean(), 1e-6)
    scaled = (distributions - centre) / scale
    with single_threaded_blas():
        regression = LogisticRegression(max_iter=1000).fit(scaled, codes)
    slopes = regression.coef_.T / scale
    # Probabilities sum to 1, so the intercept can be added to every entry.
    observables = slopes + (regression.intercept_ - centre @ slopes)
    return observables, log_loss(codes, regression.predict_proba(scaled))


def _spread_over_classes(codes: Integers, rng: np.random.Generator) -> Integers:
    """A random order that starts with a sample of each class, and keeps them in proportion."""
    order = rng.permutation(len(codes))
    rank = pd.Series(codes[order]).groupby(codes[order]).cumcount().to_numpy()
    return order[np.argsort(rank / np.bincount(codes)[codes[order]], kind="stable")]
