"""A small basis for many states. A circuit is linear, so it need only run on the basis."""

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.simulation.threads import single_threaded_blas

# The most of a state that may lie outside the basis, relative to the longest state.
_TOLERANCE = 1e-13
# Each round leaves a small share of the states outside the basis, so few are needed.
_ROUNDS = 8


def find_span(states: Reals, most: int) -> tuple[Reals, Reals] | None:
    """Returns weights and an orthonormal basis whose product is `states`.

    It returns None if that takes more than `most` vectors, which a few of the states will show.
    """
    size = states.shape[1]
    picked = _spread(states, min(most, size) + 1)
    with single_threaded_blas():
        # Far quicker than singular values. Its rounding can only hide a direction.
        least = np.linalg.matrix_rank(picked @ picked.T, hermitian=True)
        if least > most:
            return None
        if size <= min(most, 2 * least):
            # A search would gain little on the whole space, where the circuit is one matrix.
            return states, np.eye(size)
        tolerance = _TOLERANCE * _lengths(states).max()
        for _ in range(_ROUNDS):
            _, sizes, directions = np.linalg.svd(picked, full_matrices=False)
            basis = directions[sizes > tolerance / 2]
            if not 0 < len(basis) <= most:
                return None
            weights = states @ basis.T
            residuals = weights @ basis
            residuals -= states
            missed = np.flatnonzero(_lengths(residuals) > tolerance)
            if not len(missed):
                return weights, basis
            picked = np.concatenate([picked, states[_spread(missed, min(most, size) + 1)]])
    return None


def _spread(array: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows from all over the array, since neighbours are often alike."""
    return array[:: max(1, len(array) // count)][:count]


def _lengths(rows: Reals) -> Reals:
    lengths: Reals = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return lengths
