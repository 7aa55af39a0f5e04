"""What the method is compared with, on the same split. Each returns a figure for each test sample.

The autoencoders match our output size only: our decoder consumes several copies, and theirs one.
"""

import functools
from typing import Any

import numpy as np
from sklearn.svm import SVC

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends import compact
from cirq_subpure.backends.exact import Exact, compile_ansatz, eigenbasis, matrix_gates
from cirq_subpure.backends.journal import Journal
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.simulation import halves
from cirq_subpure.training.objectives import VectorObjective
from cirq_subpure.training.schedules import schedule_for
from cirq_subpure.training.search import search
from cirq_subpure.training.trace import Trace

# A kernel machine's time grows with the square of its samples.
_MOST_CLASSICAL_SAMPLES = 4000


def no_encoder_fidelity(train: Amplitudes, test: Amplitudes, cut: Cut) -> Reals:
    """The round trip through alignment and Stage 2 alone, which shows what Stage 1 adds."""
    alignment = matrix_gates([eigenbasis(train, half) for half in cut.halves], cut.halves, "Align")
    return compact.fold(halves.evolve(alignment, test), cut).fidelity


def autoencoder_ceiling(train: Amplitudes, test: Amplitudes, n_kept: int) -> Reals:
    """The weight in the training data's top 2**n_kept principal directions.

    No trash-qubit autoencoder that keeps `n_kept` qubits does better on the training data.
    """
    directions = _principal_factors(train)[: 2**n_kept]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    weight: Reals = halves.squared(test @ halves.dagger(directions)).sum(axis=1)
    return weight


def autoencoder_fidelity(
    train: Amplitudes,
    test: Amplitudes,
    ansatz: Ansatz,
    n_kept: int,
    *,
    seed: int = 0,
    journal: Journal | None = None,
) -> Reals:
    """The trash-qubit autoencoder of Romero, Olson and Aspuru-Guzik, with our ansatz and search.

    It is trained to leave all but the last `n_kept` qubits in |0⟩. The figure is the probability
    of that, which is its fidelity if it too may postselect, and an upper bound otherwise.
    """
    backend = Exact(journal)
    # The loss is linear in the mean density matrix, so its factors can stand for the samples.
    factors = _principal_factors(train)
    objective = VectorObjective(ansatz, factors, functools.partial(_lost, 2**n_kept), backend)
    schedule = schedule_for(backend, batch_size=len(factors))
    trace = Trace("autoencoder", backend, journal)
    angles = search(objective, schedule, np.random.default_rng(seed), trace).angles
    encoded = compile_ansatz(ansatz, test.shape[1].bit_length() - 1).apply(test, angles)
    kept: Reals = halves.squared(encoded[:, : 2**n_kept]).sum(axis=1)
    return kept


def classical_predictions(train: Amplitudes, labels: Any, test: Amplitudes, seed: int = 0) -> Any:
    """The better of two support-vector machines on the uncompressed amplitudes.

    One has scikit-learn's default radial kernel. The other's is the squared overlap, which like a
    quantum measurement ignores a state's sign. A fifth of the training data chooses between them.
    """
    order = np.random.default_rng(seed).permutation(len(train))[:_MOST_CLASSICAL_SAMPLES]
    rows, test = _as_real(train[order], test), _as_real(test, train)
    classes, codes = np.unique(np.asarray(labels)[order], return_inverse=True)
    machines = [SVC(C=10), SVC(C=10, kernel="poly", degree=2, gamma=1)]
    judged, fitted = np.split(np.arange(len(rows)), [len(rows) // 5])
    if len(judged) and len(set(codes[fitted])) > 1:
        machines.sort(
            key=lambda m: -m.fit(rows[fitted], codes[fitted]).score(rows[judged], codes[judged])
        )
    return classes[machines[0].fit(rows, codes).predict(test)]


def _as_real(vectors: Amplitudes, other: Amplitudes) -> Reals:
    is_complex = np.iscomplexobj(vectors) or np.iscomplexobj(other)
    return np.hstack([vectors.real, vectors.imag]) if is_complex else vectors


def _principal_factors(vectors: Amplitudes) -> Amplitudes:
    """Orthogonal rows, largest first, with the samples' mean density matrix."""
    if len(vectors) < vectors.shape[1]:
        weights, mixing = np.linalg.eigh(vectors @ halves.dagger(vectors))
        rows = halves.dagger(mixing) @ vectors
    else:
        weights, directions = np.linalg.eigh(vectors.T @ vectors.conj())
        rows = (directions * np.sqrt(np.maximum(weights, 0))).T
    factors: Amplitudes = rows[weights > 1e-12 * weights[-1]][::-1] / np.sqrt(len(vectors))
    return factors


def _lost(n_amplitudes: int, encoded: Amplitudes) -> tuple[float, Amplitudes]:
    trash = encoded.copy()
    trash[:, :n_amplitudes] = 0
    return float(np.vdot(trash, trash).real), 2 * trash
