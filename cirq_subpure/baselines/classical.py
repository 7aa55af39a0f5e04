"""The rivals that compress nothing: classical models, and a regression on the state itself."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cirq
import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.circuits.readout import MOST_READ, Readout
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.datasets import amplitude_encode
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.models.base import training_backend
from cirq_subpure.models.readout_fit import (
    Reader,
    ReadoutFit,
    best_class,
    spread_over_classes,
)
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.hooks import Trace

# A kernel machine's time grows with the square of its samples.
MOST_FITTED, _MOST_JUDGED = 4000, 1000
_FOLDS = 5
_MOST_FOR_A_BASIS = 256


class Samples(NamedTuple):
    """The same samples as they were given, and as unit vectors if those can be had."""

    features: Amplitudes
    amplitudes: Amplitudes | None


class _Candidate(NamedTuple):
    name: str
    accuracy: float
    predict: Callable[[], Integers]


def classical_predictions(
    train: ArrayLike, labels: ArrayLike, test: ArrayLike, seed: int = 0
) -> Labels:
    """The predictions of the best of a few models, on the features and on their amplitudes.

    Args:
        train: The training samples, as for `amplitude_encode`.
        labels: Their labels.
        test: The samples to predict.
        seed: Seeds the cross-validation that chooses the model.
    """
    known, unknown = (Samples(np.asarray(X), amplitude_encode(X)) for X in (train, test))
    return best_classical(known, labels, unknown, seed)[1]


def best_classical(
    train: Samples, labels: ArrayLike, test: Samples, seed: int
) -> tuple[str, Labels]:
    """The name of the model that does best in cross-validation, and its predictions.

    The arguments are those of `classical_predictions`.
    """
    classes, codes = np.unique(np.asarray(labels), return_inverse=True)
    rows = spread_over_classes(codes, np.random.default_rng(seed))[:MOST_FITTED]
    widest = test.features if test.amplitudes is None else test.amplitudes
    check_classical(len(codes), len(widest), widest[0].size, is_real=np.isrealobj(widest))
    train = Samples(
        train.features[rows], None if train.amplitudes is None else train.amplitudes[rows]
    )
    candidates = _candidates(train, codes[rows], test, seed)
    best = next(candidates)
    while best.accuracy < 1 and (other := next(candidates, None)):
        # A gain of one sample is chance, and the earlier models are the more usual ones.
        if other.accuracy > best.accuracy + 1.5 / min(len(rows), _MOST_JUDGED):
            best = other
    return best.name, classes[best.predict()]


def no_circuit_predictions(train: Data, labels: ArrayLike, test: Data) -> Labels:
    """The classifier's own regression, on measurements of the state as it is, in Z or in X.

    Args:
        train: The training samples.
        labels: Their labels.
        test: The samples to predict.
    """
    known, unknown = States.of(train), States.of(test)
    return uncompressed_predictions(known, labels, unknown, Settings(), Exact())[1]


def uncompressed_predictions(
    train: States,
    labels: ArrayLike,
    test: States,
    settings: Settings,
    backend: Backend,
    judge: Backend | None = None,
) -> tuple[str, Labels]:
    """The basis that fits the training data better, and `no_circuit_predictions` in that.

    Args:
        train: The training samples.
        labels: Their labels.
        test: The samples to predict.
        settings: Give the shots, the seed and `train_on`.
        backend: Where the states are measured.
        judge: Where the bases are compared, if not there.
    """
    classes, codes = np.unique(np.asarray(labels), return_inverse=True)
    n_qubits, rng = train.n_qubits, np.random.default_rng(settings.seed)
    readout = Readout("bare", Trash(n_qubits, ()), 0, width=min(n_qubits, MOST_READ) - 1)
    hadamards = cirq.Circuit(cirq.H.on_each(readout.qubits))
    readers = {"Z": Reader(cirq.Circuit(), readout), "X": Reader(hadamards, readout)}
    settings = dataclasses.replace(settings, observable="fitted")

    def fit(basis: str, n_samples: int, on: Backend) -> ReadoutFit:
        rows, trace = spread_over_classes(codes, rng)[:n_samples], Trace("no compression", on)
        own = train[rows], codes[rows], np.ones(len(rows))
        return ReadoutFit(readers[basis], *own, settings, rng, trace)

    def log_loss(basis: str) -> float:
        on = for_bases.share(1 / 2)
        return fit(basis, _MOST_FOR_A_BASIS, on).best([np.zeros(0)], on)[2]

    for_bases = (judge or backend).share(1 / 3)
    basis = min(readers, key=log_loss)
    angles, observables = fit(basis, MOST_FITTED, training_backend(backend, settings)).run(backend)
    (measured,) = readers[basis].distributions(backend, test, angles)
    return basis, classes[best_class(measured @ observables)]


def _candidates(train: Samples, codes: Integers, test: Samples, seed: int) -> Iterator[_Candidate]:
    known, unknown = _as_reals(train.features, test.features)
    scaler = StandardScaler().fit(known)
    known, unknown = scaler.transform(known), scaler.transform(unknown)
    on_features = "on standardised features"
    yield from _machines(f"radial SVM {on_features}", _radial, known, codes, unknown, (1, 10))
    if train.amplitudes is not None and test.amplitudes is not None:
        vectors, others = train.amplitudes, test.amplitudes
        # Like a quantum measurement, this ignores a state's sign.
        yield from _machines("squared-overlap SVM", _squared_overlap, vectors, codes, others, (10,))
        vectors, others = _as_reals(vectors, others)
        yield from _machines("radial SVM on amplitudes", _radial, vectors, codes, others, (10,))
    yield from _machines(f"linear SVM {on_features}", _linear, known, codes, unknown, (1,))
    # Each tree is judged on the samples that it was not grown from, in place of folds.
    # It gets the samples that the machines are judged with, since more would favour it.
    forest = RandomForestClassifier(oob_score=True, random_state=seed)
    score = forest.fit(known[:_MOST_JUDGED], codes[:_MOST_JUDGED]).oob_score_

    def predict() -> Integers:
        if len(known) > _MOST_JUDGED:
            forest.set_params(oob_score=False).fit(known, codes)
        return np.asarray(forest.predict(unknown))

    yield _Candidate("random forest", score, predict)


def _machines(
    name: str,
    kernel: Callable[[Amplitudes, Amplitudes], Reals],
    train: Amplitudes,
    codes: Integers,
    test: Amplitudes,
    penalties: tuple[float, ...],
) -> Iterator[_Candidate]:
    gram = kernel(train, train)
    for penalty in penalties:
        machine = SVC(C=penalty, kernel="precomputed")

        def predict(machine: SVC = machine) -> Integers:
            machine.fit(gram, codes)
            parts = np.array_split(test, -(-len(test) // MOST_FITTED))
            return np.concatenate([machine.predict(kernel(part, train)) for part in parts])

        yield _Candidate(name, _cross_validated(machine, gram, codes[:_MOST_JUDGED]), predict)


def _cross_validated(machine: SVC, gram: Reals, codes: Integers) -> float:
    # Dealt out class by class. scikit-learn's own folds refuse classes of few samples.
    fold_of = np.argsort(np.argsort(codes, kind="stable")) % _FOLDS
    n_right = 0
    for fold in np.unique(fold_of):
        judged, fitted = np.flatnonzero(fold_of == fold), np.flatnonzero(fold_of != fold)
        if len(set(codes[fitted])) > 1:
            machine.fit(gram[np.ix_(fitted, fitted)], codes[fitted])
            n_right += np.sum(machine.predict(gram[np.ix_(judged, fitted)]) == codes[judged])
    return n_right / len(codes)


def _radial(rows: Reals, train: Reals) -> Reals:
    """With scikit-learn's default width."""
    kernel: Reals = rbf_kernel(rows, train, gamma=1 / (train.shape[1] * (train.var() or 1)))
    return kernel


def _linear(rows: Reals, train: Reals) -> Reals:
    kernel: Reals = rows @ train.T
    return kernel


def _squared_overlap(rows: Amplitudes, train: Amplitudes) -> Reals:
    return halves.squared(rows @ halves.dagger(train))


def _as_reals(train: Amplitudes, test: Amplitudes) -> tuple[Reals, Reals]:
    """Flat rows, with real and imaginary parts side by side if either side has both."""
    kind = np.result_type(train, test, float)
    known, unknown = (np.ascontiguousarray(X.reshape(len(X), -1), kind) for X in (train, test))
    return known.view(float), unknown.view(float)


def check_classical(n_train: int, n_test: int, n_amplitudes: int, *, is_real: bool) -> None:
    """Refuses classical baselines that would not fit.

    Args:
        n_train: The training samples.
        n_test: Those that they predict.
        n_amplitudes: The length of each.
        is_real: Whether the samples are.
    """
    n_fitted = min(n_train, MOST_FITTED)
    # One kernel matrix is still held while the next is made and squared.
    kernels = (8 + 2 * limits.itemsize(is_real)) * n_fitted**2
    # Cross-validation copies a part of it.
    kernels += 8 * min(n_fitted, 1000) ** 2
    samples = limits.itemsize(is_real) * n_amplitudes * (5 * n_fitted + 2 * n_test)
    limits.check_memory(kernels + samples, "The classical baselines", limits.WITHOUT_BASELINES)
