"""A few rows that stand for many samples, in any figure that is linear in their density matrix."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation.statevector import halves

# Past this, a few products with the samples are quicker than their whole Gram matrix.
_LARGEST_GRAM = 2048


def principal_factors(vectors: Amplitudes, most: int) -> Amplitudes:
    """Orthogonal rows, largest first. All of them together have the mean density matrix."""
    size = min(vectors.shape)
    if size > _LARGEST_GRAM and most == 1:
        _, length, direction = scipy.sparse.linalg.svds(vectors, k=1, rng=0)
        rows, weights = length * direction, length**2
    elif len(vectors) < vectors.shape[1]:
        weights, mixing = _largest_eigenpairs(vectors @ halves.dagger(vectors), most)
        rows = halves.dagger(mixing) @ vectors
    else:
        weights, directions = _largest_eigenpairs(vectors.T @ vectors.conj(), most)
        rows = (directions * np.sqrt(np.maximum(weights, 0))).T
    factors: Amplitudes = rows[weights > 1e-12 * weights[0]] / np.sqrt(len(vectors))
    return factors


def sketch(vectors: Amplitudes, most: int, rng: np.random.Generator) -> Amplitudes:
    """A few rows with the samples' mean density matrix, exactly if that many are enough.

    Otherwise half are principal factors, and half are random sums of what those leave, which have
    the rest of the matrix on average.

    Args:
        vectors: The samples.
        most: How many rows there may be.
        rng: Draws the sums.
    """
    leading = principal_factors(vectors, most + 1)
    if len(leading) <= most:
        return leading
    n_sums = most // 2
    leading = leading[: most - n_sums]
    sums = rng.choice([-1.0, 1.0], (n_sums, len(vectors))) @ vectors
    directions = unit_rows(leading)
    sums -= sums @ halves.dagger(directions) @ directions
    return np.vstack([leading, sums / np.sqrt(n_sums * len(vectors))])


def unit_rows(rows: Amplitudes) -> Amplitudes:
    """The direction of each row."""
    directions: Amplitudes = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return directions


def _largest_eigenpairs(gram: Amplitudes, most: int) -> tuple[Reals, Amplitudes]:
    wanted = max(0, len(gram) - most), len(gram) - 1
    weights, vectors = scipy.linalg.eigh(gram, subset_by_index=wanted)
    return weights[::-1], vectors[:, ::-1]
