"""Fitting a classifier's read-out to labels: the angles of V, and then its observables."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

import cirq
import numpy as np
import pandas as pd
import scipy.stats
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from cirq_subpure import limits
from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.encoded import Encoded
from cirq_subpure.backends.protocol import Backend, ReadoutProbe
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States
from cirq_subpure.checks import counted, valid_unicode
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import PER_SAMPLE
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.errors import AllowanceError
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.threads import single_threaded_blas
from cirq_subpure.training.classification import (
    LOG_LOSS_STEPS,
    ClassifierObjective,
    LogLoss,
    minimize_log_loss,
    z_observable,
)
from cirq_subpure.training.hooks import Hooks, Trace
from cirq_subpure.training.schedules import classifier_schedule
from cirq_subpure.training.search import best_angles


@dataclasses.dataclass(frozen=True, eq=False)
class Targets:
    """The samples that count, which are those whose weight is not 0.

    Attributes:
        rows: Their positions in the data.
        classes: Their labels, sorted and each once.
        codes: Each one's number among those.
        weights: Each one's weight, with a mean of 1.
    """

    rows: Integers
    classes: Labels
    codes: Integers
    weights: Reals

    @classmethod
    def of(cls, y: ArrayLike | None, sample_weight: ArrayLike | None, n_samples: int) -> "Targets":
        """Checks the labels and the weights.

        Args:
            y: The labels.
            sample_weight: The weights, if they differ.
            n_samples: How many of each there must be.
        """
        labels, weights = _labels(y, n_samples), _weights(sample_weight, n_samples)
        rows = np.flatnonzero(weights)
        classes, codes = np.unique(labels[rows], return_inverse=True)
        if len(classes) < 2:
            which = "labels" if len(rows) == n_samples else "labels with a weight above zero"
            raise ValueError(
                f"The {which} have one class only, {classes.tolist()[0]!r}, and two are needed."
            )
        # By way of the largest, so that equal weights become exactly 1.
        relative = weights[rows] / weights.max()
        return cls(rows, classes, codes, relative / relative.mean())


def _labels(y: ArrayLike | None, n_samples: int) -> Labels:
    if y is None:
        raise ValueError("The classifier requires y to be passed, but the target y is None.")
    # scikit-learn would turn pandas' nullable integers and booleans into floats.
    labels: Labels = column_or_1d(
        y.tolist() if isinstance(y, pd.Series) and not y.hasnans else y, warn=True
    )
    if len(labels) != n_samples:
        raise ValueError(f"X has {n_samples} samples and y has {len(labels)} labels.")
    missing = np.flatnonzero(pd.isna(labels))
    if len(missing):
        raise ValueError(f"Row {missing[0]} has no label (it is NaN). Drop it, or label it.")
    for label in labels.tolist() if labels.dtype.kind in "OU" else ():
        if isinstance(label, str) and valid_unicode(label) != label:
            raise ValueError(f"The label {label!r} is not valid Unicode. Give the class a name.")
    if labels.dtype.kind in "mM":
        raise ValueError(
            "Labels must be numbers, text or booleans, and these are times. Make them text."
        )
    if type_of_target(labels, raise_unknown=True) == "continuous":
        raise ValueError(
            f"The labels are continuous numbers, such as {labels[labels % 1 != 0][0]}, and a "
            "classifier needs classes. Bin them, or choose another label."
        )
    return labels


def _weights(sample_weight: ArrayLike | None, n_samples: int) -> Reals:
    if sample_weight is None:
        return np.ones(n_samples)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight must have a number for each of the {n_samples} samples, and has shape "
            f"{weights.shape}."
        )
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(bad):
        raise ValueError(
            f"Row {bad[0]} has a sample_weight of {weights[bad[0]]}. Weights must be finite and "
            "not negative."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to train on.")
    return weights


# Few samples are drawn again and again, until there are about this many rows.
_ROWS_WANTED, _MOST_DRAWS = 4096, 32


def fit_observables(draws: Reals, codes: Integers, sample_weights: Reals) -> tuple[Reals, float]:
    """The diagonal observables whose expectations are the classes' log-odds, and their log-loss.

    The squared error that trains V also punishes a sample for being too clearly right, which costs
    accuracy at the boundary.

    Args:
        draws: Outcome frequencies, of shape (measurements of each sample, samples, outcomes).
        codes: Each sample's class, numbered from 0.
        sample_weights: How much each counts.
    """
    rows, row_codes = np.concatenate(draws), np.tile(codes, len(draws))
    counts = np.tile(sample_weights / sample_weights.mean(), len(draws))
    centre, scale = rows.mean(axis=0), max(rows.std(axis=0).mean(), 1e-6)
    scaled = (rows - centre) / scale
    with single_threaded_blas():
        regression = LogisticRegression(C=1 / len(draws), max_iter=1000).fit(
            scaled, row_codes, counts
        )
    slopes = regression.coef_.T / scale
    # Probabilities sum to 1, so the intercept can be added to every entry.
    observables = slopes + (regression.intercept_ - centre @ slopes)
    return observables, log_loss(row_codes, regression.predict_proba(scaled), sample_weight=counts)


def simulated_frequencies(
    distributions: Reals, shots: Integers, readout: Readout, rng: np.random.Generator
) -> Reals:
    """What some measurements of exact distributions might give, as `fit_observables` takes it.

    Args:
        distributions: A row of probabilities a sample.
        shots: The shots that each sample keeps.
        readout: The circuit that they are of.
        rng: Draws the shots.
    """
    n_samples = len(distributions)
    n_draws = _n_draws(n_samples)
    # Each shot of the split read-out gives an outcome of both halves.
    n_parts = 2 if readout.kind == "split" else 1
    parts = np.maximum(distributions, 0).reshape(n_samples, n_parts, -1)
    parts /= parts.sum(axis=2, keepdims=True)
    counts = rng.multinomial(shots[:, None], parts, (n_draws, n_samples, n_parts))
    frequencies: Reals = counts.reshape(n_draws, n_samples, -1) / (n_parts * shots[:, None])
    return frequencies


def frequencies_like(
    measured: Reals, ideal: Reals, others: Reals, rng: np.random.Generator
) -> Reals:
    """What a noisy backend might measure of other samples, as `fit_observables` takes it.

    Noise is nearly a linear map of the exact distribution, plus scatter. Both are learnt from far
    fewer samples than the classes are, and points are what a processor charges for.

    Args:
        measured: The backend's frequencies, a row a sample.
        ideal: The exact distributions of the same samples.
        others: The exact distributions of the samples to imitate.
        rng: Deals the measured scatter out to those.
    """
    cause, effect = ideal - ideal.mean(axis=0), measured - measured.mean(axis=0)
    spread = max(np.sum(cause**2), 1e-12)
    # Most noise only shrinks the signal, so the rest of the map is held near 0.
    shrinking = np.sum(cause * effect) / spread
    penalties = spread / cause.shape[1] * np.geomspace(0.01, 100, 9)
    rest = RidgeCV(penalties).fit(ideal, measured - shrinking * ideal)
    scatter = measured - shrinking * ideal - rest.predict(ideal)
    dealt = rng.integers(len(scatter), size=(_n_draws(len(others)), len(others)))
    frequencies: Reals = shrinking * others + rest.predict(others) + scatter[dealt]
    return frequencies


def _n_draws(n_samples: int) -> int:
    return int(np.clip(_ROWS_WANTED // n_samples, 1, _MOST_DRAWS))


def best_class(scores: Reals) -> Integers:
    """Each sample's class number, from a score for each class or one for the second of two."""
    best: Integers = scores.argmax(axis=-1) if scores.shape[-1] > 1 else 1 * (scores[..., 0] > 0)
    return best


def spread_over_classes(codes: Integers, rng: np.random.Generator) -> Integers:
    """A random order that starts with a sample of each class, and keeps them in proportion."""
    order = rng.permutation(len(codes))
    rank = pd.Series(codes[order]).groupby(codes[order]).cumcount().to_numpy()
    return order[np.argsort(rank / np.bincount(codes)[codes[order]], kind="stable")]


# Of a limited budget, the shares that the angles and then the observables may use. The rest is
# left for predicting.
_TRAINING_SHARE, _OBSERVABLE_SHARE = 0.3, 0.4
# Both have few parameters, which more samples than these do not change.
_MOST_SAMPLES_FOR_ANGLES, MOST_SAMPLES_FOR_OBSERVABLES = 4096, 32768
# Enough to learn how a backend's frequencies follow from the exact ones.
_MOST_SAMPLES_FOR_NOISE = 256
# With fewer samples an angle than this, V can fit their accidents.
_SAMPLES_PER_ANGLE = 8
_FEWEST_REPETITIONS = 200


class Reader(NamedTuple):
    """What follows the preparation of a sample: an encoder's circuit, and then a read-out."""

    encoder: cirq.Circuit
    readout: Readout

    def distributions(self, backend: Backend, states: States, *angle_sets: Reals) -> Reals:
        """One whole measurement, of shape (angle sets, samples, outcomes)."""
        check_readout_memory(backend, states, self.readout, trains=False)
        points = np.array(angle_sets)
        return backend.atomic(
            lambda on: on.readout_probe(states, *self).distributions(points, None, None)
        )

    def kept_shots(self, states: States, repetitions: int) -> Integers:
        """About how many of each sample's shots are kept, without noise."""
        kept = np.full(len(states), float(repetitions))
        if self.readout.postselects:
            encoded = Encoded.of(states, self.encoder)
            kept *= encoded.figures(self.readout.stage_2, Request(frozenset()))["acceptance"].values
        shots: Integers = np.ceil(kept.clip(min=1)).astype(np.int64)
        return shots


@dataclasses.dataclass(eq=False)
class ReadoutFit:
    """One fit of a read-out to states and their class numbers, `codes`, which count unequally.

    The `trace` receives each step, and says where V is trained.
    """

    reader: Reader
    states: States
    codes: Integers
    sample_weights: Reals
    settings: Settings
    rng: np.random.Generator
    trace: Trace
    hooks: Hooks = dataclasses.field(default_factory=Hooks)
    # An exact probe of every sample, and each one's place in it. It is slow to make again.
    _exact: tuple[ReadoutProbe, Integers] | None = None

    def run(self, backend: Backend, start: Reals | None = None) -> tuple[Reals, Reals]:
        """The angles of V, and a column of weights a class.

        Args:
            backend: Where the model will be read, and so where the weights are fitted.
            start: Angles to train further.
        """
        training, readout = self.trace.backend, self.reader.readout
        check_readout_memory(training, self.states, readout, trains=True)
        first = self.hooks.first_angles(readout.names) if start is None else start
        train = functools.partial(self._train, first, start is not None)
        if self.settings.observable == "z":
            return training.within_share(_TRAINING_SHARE, train), z_observable(readout)
        # Alignment has already turned the data to a telling basis, which training on noisy steps
        # or few samples can blur. So V = 0, or where it started, competes with the result.
        candidates = [np.zeros(len(readout.names)) if first is None else first]
        with contextlib.suppress(AllowanceError):
            if readout.names:
                trained = train(training.share(_TRAINING_SHARE))
                # What a user's optimiser returns is final.
                candidates = [*candidates, trained] if self.hooks.optimizer is None else [trained]
        angles, observables, _ = training.within_share(1, functools.partial(self.best, candidates))
        if backend.takes_shots and not training.takes_shots:
            observables = backend.within_share(1, functools.partial(self._fit_to_noise, angles))
        return angles, observables

    def _train(self, first: Reals | None, is_warm: bool, backend: Backend) -> Reals:
        readout, settings, trace = self.reader.readout.for_training(), self.settings, self.trace
        backend, rows = self._affordable(backend, _MOST_SAMPLES_FOR_ANGLES, share=1)
        probe = backend.readout_probe(self.states[rows], self.reader.encoder, readout)
        if self.states.are_mps and not backend.takes_shots and len(rows) == len(self.states):
            self._exact = probe, np.argsort(rows)
        anchor, codes = np.arange(min(self._n_anchors, len(rows))), self.codes[rows]
        counts = self.sample_weights[rows] / self.sample_weights[rows].mean()
        objective = ClassifierObjective(
            backend, probe, readout, codes, counts, settings.observable, anchor
        )
        schedule = classifier_schedule(backend, settings, self.hooks.optimizer)
        angles = best_angles(objective, schedule, self.rng, trace, first, is_warm)
        is_final = trace.is_stopped or self.hooks.optimizer is not None
        if is_final or backend.takes_shots or settings.observable == "z" or not len(angles):
            return angles
        with single_threaded_blas():
            loss = LogLoss(probe, angles, codes, counts, settings.repetitions, self.rng)
            return minimize_log_loss(loss, settings.max_steps or LOG_LOSS_STEPS, trace)

    def _fit_to_noise(self, angles: Reals, backend: Backend) -> Reals:
        """Weights for a backend's noise, which is learnt from its shots of some of the samples."""
        exact, read = self.trace.backend, self.reader.distributions
        backend, rows = self._affordable(backend, _MOST_SAMPLES_FOR_NOISE)
        (measured,), (ideal,) = (read(on, self.states[rows], angles) for on in (backend, exact))
        _, every = self._affordable(exact, MOST_SAMPLES_FOR_OBSERVABLES)
        (others,) = read(exact, self.states[every], angles)
        draws = frequencies_like(measured, ideal, others, self.rng)
        return fit_observables(draws, self.codes[every], self.sample_weights[every])[0]

    def best(self, candidates: list[Reals], backend: Backend) -> tuple[Reals, Reals, float]:
        """The angles whose fitted observables do best, those observables and their log-loss."""
        candidates = candidates if backend.left.shots else candidates[-1:]
        backend, rows = self._affordable(backend, MOST_SAMPLES_FOR_OBSERVABLES, len(candidates))
        codes, counts = self.codes[rows], self.sample_weights[rows]
        measured = self._frequencies(backend, rows, candidates)
        fits = [fit_observables(draws, codes, counts) for draws in measured]
        errors = [loss for _, loss in fits]
        is_few = len(self.codes) < _SAMPLES_PER_ANGLE * len(candidates[0])
        if is_few and errors[0] < scipy.stats.entropy(np.bincount(codes, counts)) / 2:
            # The untrained angles do well, so the trained ones must get more samples right.
            errors = [
                round(np.mean((best_class(draws @ weights) != codes) @ counts))
                for draws, (weights, _) in zip(measured, fits, strict=True)
            ]
        winner = np.argmin(errors)
        return candidates[winner], *fits[winner]

    def _frequencies(
        self, backend: Backend, rows: Integers, angle_sets: list[Reals]
    ) -> list[Reals]:
        """For each set, one measurement from shots, or several drawn from exact distributions."""
        reader, states = self.reader, self.states[rows]
        if self._exact is None:
            measured = reader.distributions(backend, states, *angle_sets)
        else:
            probe, places = self._exact
            measured = probe.distributions(np.array(angle_sets), places[rows], None)
        if backend.takes_shots:
            return list(measured[:, None])
        shots = reader.kept_shots(states, self.settings.repetitions)
        return [simulated_frequencies(each, shots, reader.readout, self.rng) for each in measured]

    @property
    def _n_classes(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def _n_anchors(self) -> int:
        return max(4 * self.reader.readout.n_outcomes, 16 * self._n_classes)

    def _affordable(
        self, backend: Backend, most: int, points: int = 1, share: float = _OBSERVABLE_SHARE
    ) -> tuple[Backend, Integers]:
        """The backend at the shots that suit a share of its budget, and the samples to take.

        It is not held to that share, since twirling adds points that the prices do not count.
        """
        order, readout = spread_over_classes(self.codes, self.rng), self.reader.readout
        if not backend.takes_shots:
            return backend, order[:most]
        # Each sample costs its points of shots, and for the paper's fold some more of pilot shots.
        points += 4 * (readout.is_joint and readout.stage_2.kind == PER_SAMPLE)
        most, wanted = min(most, 3 * self._n_anchors, len(order)), backend.repetitions or 1
        n_samples, repetitions = backend.readout_prices(self.states, *self.reader).affordable(
            backend.left * share, most, points, wanted, _FEWEST_REPETITIONS
        )
        self.trace.is_cut_short |= (n_samples, repetitions) != (most, wanted)
        return backend.limited(backend.left, repetitions), order[: max(n_samples, self._n_classes)]


def check_readout_memory(
    backend: Backend, states: States, readout: Readout, *, trains: bool
) -> None:
    """Refuses an exact read-out that would not fit, with its gradient if it `trains`."""
    if not backend.has_state_vectors:
        return
    n_samples = min(len(states), MOST_SAMPLES_FOR_OBSERVABLES) if trains else len(states)
    n_qubits, is_real = states.n_qubits, states.is_real and not readout.complex_gates
    if states.are_mps:
        # Only the qubits that are read are held, with at most as many again.
        n_qubits = min(n_qubits, 2 * readout.width + 2)
    state, padded = 2**n_qubits, 4**readout.width
    if readout.kind in ("joint", "bare"):
        # V's matrix is a qubit wider than a half, and a gradient takes four of them.
        numbers = 4 * n_samples * state + 16 * padded
    else:
        # The samples encoded, laid out twice for each half, and a half's outputs twice.
        numbers = n_samples * (6 + trains) * state + 4 * padded
    what = f"Classifying {counted(n_samples, 'state')} of {n_qubits} qubits"
    limits.check_memory(limits.itemsize(is_real) * numbers, what)
