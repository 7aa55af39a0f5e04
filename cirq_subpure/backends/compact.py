"""Stage 2 on state vectors: what the circuits of `circuits.folding` do, in closed form."""

import dataclasses

import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.estimates.postselection import FoldChoice, choose_fold
from cirq_subpure.simulation.statevector.halves import squared

# Below this the two branches are orthogonal, and their overlap has no phase to remove.
_ORTHOGONAL = 1e-7


@dataclasses.dataclass(frozen=True, eq=False)
class Folded:
    """The result of folding encoded states.

    Attributes:
        choice: The outcome, remedy and ancilla angle of each sample.
        phase: The ancilla's phase, which makes the overlap of the two branches real and positive.
            That fixes the compact state whichever outcome was kept.
        states: The compact states, index qubit first.
        fidelity: |⟨encoded|decoded⟩|².
    """

    choice: FoldChoice
    phase: Reals
    states: Amplitudes
    fidelity: Reals


def fold(encoded: Amplitudes, cut: Cut) -> Folded:
    """Folds encoded unit vectors into `cut.width + 1` qubits."""
    matrices = encoded.reshape(len(encoded), 2**cut.n_a, 2**cut.n_b)
    weights = squared(matrices)
    choice = choose_fold(_padded(weights.sum(axis=2), cut), _padded(weights.sum(axis=1), cut))
    every = np.arange(len(encoded))
    column = _unit(matrices[every, :, choice.outcome])
    row = _unit(matrices[every, choice.outcome ^ choice.flip])
    overlaps = column.conj()[:, None, :] @ matrices @ row.conj()[:, :, None]
    fidelity = squared(overlaps.ravel())

    column, row = _padded(column, cut), _padded(row, cut)
    turn = turn_of(np.vecdot(row, column))
    states = np.hstack([column, turn[:, None] * row]) / np.sqrt(2)
    return Folded(choice, np.angle(turn), states, np.minimum(fidelity, 1))


def turn_of(overlap: Amplitudes) -> Amplitudes:
    """The phase factor that makes each overlap of two branches real and positive."""
    return np.where(np.abs(overlap) > _ORTHOGONAL, np.sign(overlap), 1)


def unfold(compact: Amplitudes, cut: Cut) -> Amplitudes:
    """The product of the two branches of each compact state.

    Raises:
        ValueError: If a branch is empty, so that measuring the index never yields that half.
    """
    branches = compact.reshape(len(compact), 2, -1)
    halves = branches[:, 0, : 2**cut.n_a], branches[:, 1, : 2**cut.n_b]
    for index, half in enumerate(halves):
        empty = np.flatnonzero(~half.any(axis=1))
        if len(empty):
            raise ValueError(
                f"Row {empty[0]} has no amplitude where the index qubit is {index}, so that half "
                "cannot be decoded."
            )
    a, b = map(_unit, halves)
    return (a[:, :, None] * b[:, None, :]).reshape(len(compact), -1)


def _padded(halves: Amplitudes, cut: Cut) -> Amplitudes:
    return np.pad(halves, ((0, 0), (0, 2**cut.width - halves.shape[1])))


def _unit(rows: Amplitudes) -> Amplitudes:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)  # type: ignore[no-any-return]
