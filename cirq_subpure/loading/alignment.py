"""A few shallow layers that rotate a block's dominant eigenvector towards |0⟩."""

import itertools
import math

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.cut import Couplers
from cirq_subpure.circuits.loader import Wall
from cirq_subpure.loading import fitting, loaders
from cirq_subpure.simulation import threads

# The share of the weight on |0⟩ that each CZ must add, to be worth its noise.
_CZ_COST = 0.002
# The most CZs for each pair of neighbours.
_CZS_PER_BOND = 3
_GOAL, _TRIES = 1e-6, 4
_MOST_REFINEMENTS, _LEAST_GAIN = 30, 1e-4
# Weights that differ by less than this are equal.
_ROUNDING = 1e-12


def shallow_alignment(rho: Amplitudes, couplers: Couplers | None = None) -> cirq.Circuit:
    """Gates without symbols, on `cirq.LineQubit.range(k)`, that move the most weight to |0⟩.

    They are a short wall run backwards, and are real if `rho` is. A qubit may have none, and there
    are none at all if no eigenvalue stands out.

    Args:
        rho: The block's mean density matrix. Noise may have left it with negative eigenvalues.
        couplers: The pairs that may have CZs, if not those of the line.

    Raises:
        ValueError: If it is not a Hermitian matrix of side 2**k with a positive trace.
    """
    rho = _density_matrix(rho)
    n_qubits = loaders.qubits_of(rho)
    best_score, operations = rho[0, 0].real, []
    with threads.single_threaded_blas():
        weights, eigenvectors = np.linalg.eigh(rho)
        if weights[-1] <= math.log(len(rho)) / len(rho):
            # Each sample is postselected on its own likeliest outcome, which has about this
            # weight even in a random state. A smaller eigenvalue is not worth a gate.
            return cirq.Circuit()
        # Only differences of eigenvalues matter, and the power method needs them positive.
        excess = rho - weights[0] * np.eye(len(rho))
        for n_czs in range(_most_czs(n_qubits, couplers) + 1):
            discount = (1 - _CZ_COST) ** n_czs
            if weights[-1] * discount <= best_score + _ROUNDING:
                break
            wall = Wall.brick(n_qubits, n_czs, is_complex=np.iscomplexobj(rho), couplers=couplers)
            angles, state = _maximise_weight(wall, excess, eigenvectors[:, -1])
            score = np.vdot(state, rho @ state).real * discount
            if score > best_score + _ROUNDING:
                best_score, operations = score, list(wall.operations(iter(angles.tolist())))
    return cirq.Circuit(cirq.inverse(operations))


def longest_alignment(rho: Amplitudes, couplers: Couplers | None = None) -> cirq.Circuit:
    """As many gates as `shallow_alignment` could give for a matrix of this size and type."""
    n_qubits = loaders.qubits_of(rho)
    n_czs = _most_czs(n_qubits, couplers)
    wall = Wall.brick(n_qubits, n_czs, is_complex=np.iscomplexobj(rho), couplers=couplers)
    return cirq.Circuit(cirq.inverse(list(wall.operations(itertools.repeat(1.0)))))


def _most_czs(n_qubits: int, couplers: Couplers | None) -> int:
    n_bonds = n_qubits - 1 if couplers is None else len(couplers)
    return min(loaders.ample_length(n_qubits), _CZS_PER_BOND * n_bonds)


def _maximise_weight(wall: Wall, rho: Amplitudes, dominant: Amplitudes) -> tuple[Reals, Amplitudes]:
    """The angles found to maximise ⟨state|rho|state⟩, and that state."""
    fit = fitting.fit(wall, dominant, _GOAL, _TRIES)
    fit, state = fitting.descend(wall, dominant, fit.angles, _GOAL)
    # Other eigenvectors may weigh nearly as much, and be easier to make. Any step towards
    # rho|state⟩ raises the weight, as in the power method.
    weight = 0.0
    for _ in range(_MOST_REFINEMENTS):
        iterated = rho @ state
        previous, weight = weight, np.vdot(state, iterated).real
        if weight < previous * (1 + _LEAST_GAIN):
            break
        fit, state = fitting.descend(wall, iterated / np.linalg.norm(iterated), fit.angles, _GOAL)
    return fit.angles, state


def _density_matrix(rho: Amplitudes) -> Amplitudes:
    rho = np.asarray(rho, np.complex128)
    is_square = rho.ndim == 2 and rho.shape[0] == rho.shape[1]
    if not is_square or len(rho) < 2 or len(rho).bit_count() != 1:
        raise ValueError(f"A density matrix has shape (2**k, 2**k), got {rho.shape}.")
    if not np.isfinite(rho).all() or not np.allclose(rho, rho.conj().T):
        raise ValueError("A density matrix must be finite and equal its conjugate transpose.")
    trace = np.trace(rho).real
    if trace <= 0:
        raise ValueError(f"A density matrix has a positive trace, got {trace:g}.")
    rho = rho / trace
    return np.asarray(rho if np.abs(rho.imag).max() > _ROUNDING else rho.real)
