"""Classical classifiers on the uncompressed data."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.svm import SVC

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.datasets.dataset import Labels
from cirq_subpure.simulation.statevector import halves

# A kernel machine's time grows with the square of its samples.
_MOST_CLASSICAL_SAMPLES = 4000


def classical_predictions(
    train: Amplitudes, labels: ArrayLike, test: Amplitudes, seed: int = 0
) -> Labels:
    """The better of two support-vector machines on the uncompressed amplitudes.

    One has scikit-learn's default radial kernel. The other's is the squared overlap, which like a
    quantum measurement ignores a state's sign. A fifth of the training data chooses between them.
    """
    order = np.random.default_rng(seed).permutation(len(train))[:_MOST_CLASSICAL_SAMPLES]
    rows, is_complex = train[order], np.iscomplexobj(train) or np.iscomplexobj(test)
    if is_complex:
        rows, test = (np.array(vectors, complex, order="C").view(float) for vectors in (rows, test))
    classes, codes = np.unique(np.asarray(labels)[order], return_inverse=True)
    machines = [
        SVC(C=10),
        SVC(C=10, kernel=_squared_overlap if is_complex else "poly", degree=2, gamma=1),
    ]
    judged, fitted = np.split(np.arange(len(rows)), [len(rows) // 5])
    if len(judged) and len(set(codes[fitted])) > 1:
        machines.sort(
            key=lambda m: -m.fit(rows[fitted], codes[fitted]).score(rows[judged], codes[judged])
        )
    predicted: Labels = classes[machines[0].fit(rows, codes).predict(test)]
    return predicted


def _squared_overlap(first: Reals, second: Reals) -> Reals:
    """|⟨a|b⟩|² of complex vectors that scikit-learn holds as pairs of floats."""
    a, b = (np.ascontiguousarray(rows).view(complex) for rows in (first, second))
    return halves.squared(a @ halves.dagger(b))
