"""Stage 2's decisions: which outcome to postselect on, and which shots to keep."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import counted
from cirq_subpure.errors import PostselectionError
from cirq_subpure.estimates.counts import (
    Counts,
    Estimate,
    Outcomes,
    as_outcomes,
    check_counts,
    frequency,
)

# The remedy costs two-qubit gates, so it is used only where it multiplies acceptance by this.
REMEDY_GAIN = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class FoldChoice:
    """How each sample is folded.

    Attributes:
        outcome: g, the outcome of B to keep.
        flip: The bits that the remedy for disjoint supports flips; 0 where it is not needed.
        angle: The ancilla's Ry angle, which balances the two branches.
        acceptance: The probability of g that the marginals predict.
    """

    outcome: Integers
    flip: Integers
    angle: Reals
    acceptance: Reals


@dataclasses.dataclass(frozen=True, eq=False)
class Marginals:
    """The probabilities of some outcomes in each half, with a row a sample and a column an outcome.

    Attributes:
        outcomes: The likely ones, in rising order.
        in_a: In A, padded.
        in_b: The same for B.
        least: What a probability of 0 may stand for.
    """

    outcomes: Outcomes
    in_a: Reals
    in_b: Reals
    least: float = 1e-10


def choose_fold(in_a: Reals, in_b: Reals) -> FoldChoice:
    """Chooses the fold with the best balanced acceptance.

    Args:
        in_a: The probability of each outcome of A (padded), a row a sample.
        in_b: The same for B.
    """
    every = np.arange(len(in_a))
    # Rounded, so that ties are not broken by the last bits of a simulation.
    plain = balanced_acceptance(in_a, in_b).round(12)
    best_a, best_b = in_a.round(12).argmax(axis=1), in_b.round(12).argmax(axis=1)
    remedied = balanced_acceptance(in_a[every, best_a], in_b[every, best_b])
    remedy = remedied > REMEDY_GAIN * plain.max(axis=1)
    outcome = np.where(remedy, best_b, plain.argmax(axis=1))
    flip = np.where(remedy, best_a ^ best_b, 0)
    row, column = in_a[every, outcome ^ flip], in_b[every, outcome]
    angle = 2 * np.arctan2(np.sqrt(column), np.sqrt(row))
    return FoldChoice(outcome, flip, angle, balanced_acceptance(row, column))


def copies_per_decode(weights: Reals) -> Reals:
    """The mean number of copies that are compressed until each branch has been kept once.

    Args:
        weights: For each sample, the chance that a copy gives each branch. A fold has two, and an
            autoencoder one.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        # The last term is the wait for the first of two branches, which was counted twice.
        copies = (1 / weights).sum(axis=1) - (weights.shape[1] - 1) / weights.sum(axis=1)
    return np.where(weights.all(axis=1), copies, np.inf)


def balanced_acceptance(row: Reals, column: Reals) -> Reals:
    """The acceptance of an outcome with these probabilities in A and in B."""
    return 2 * row * column / np.maximum(row + column, np.finfo(float).tiny)


def amplification_rounds(acceptance: Reals) -> Integers:
    """The number of rounds that brings each acceptance nearest to 1."""
    angle = np.arcsin(np.sqrt(np.where(acceptance > 0, np.minimum(acceptance, 1), 1)))
    rounds: Integers = np.floor(np.pi / (4 * angle) - 1e-9).astype(np.int64)
    return rounds


def warn_of_guesses(n_samples: int) -> None:
    """For samples that a classifier saw nothing of."""
    warnings.warn(
        f"Postselection kept no shot of {counted(n_samples, 'sample')}, so the classifier could "
        "only guess there. Use more repetitions, or a fold with any outcome.",
        RuntimeWarning,
        stacklevel=2,
    )


def acceptance(counts: Counts, outcome: ArrayLike, n_bits: int) -> Estimate:
    """The share of shots that `postselect` would keep."""
    return frequency(counts, matches(counts, outcome, n_bits))


def postselect(counts: Counts, outcome: ArrayLike, n_bits: int) -> Counts:
    """Keeps the shots whose last `n_bits` bits spell `outcome`, and drops those bits.

    Args:
        counts: Every shot.
        outcome: The integer to keep: one for all points, or one for each.
        n_bits: The number of postselected qubits, which were measured last.

    Raises:
        PostselectionError: If a point keeps no shot.
    """
    keep = matches(counts, outcome, n_bits)
    empty = np.flatnonzero(counts.total(keep) == 0)
    if len(empty):
        point = empty[0]
        wanted = _wanted(counts, outcome, n_bits)[point]
        raise PostselectionError(
            f"Postselecting on outcome {wanted} kept 0 of "
            f"{counts.total()[point]:.0f} shots at point {point} ({len(empty)} of "
            f"{counts.n_points} points kept none). Use more repetitions or another outcome."
        )
    return Counts(
        counts.n_points,
        counts.n_bits - n_bits,
        counts.point[keep],
        counts.outcome[keep] >> n_bits,
        counts.count[keep],
    )


def matches(counts: Counts, outcome: ArrayLike, n_bits: int) -> NDArray[np.bool_]:
    """Which entries `postselect` would keep."""
    check_counts(counts)
    if not 0 < n_bits <= counts.n_bits:
        raise ValueError(f"n_bits must be from 1 to {counts.n_bits}, got {n_bits}.")
    last = counts.bits(counts.n_bits - n_bits, counts.n_bits)
    keep: NDArray[np.bool_] = last == _wanted(counts, outcome, n_bits)[counts.point]
    return keep


def _wanted(counts: Counts, outcome: ArrayLike, n_bits: int) -> Outcomes:
    """The outcome to keep at each point."""
    # NumPy may make floats of a list that has integers of 64 bits.
    given = outcome if isinstance(outcome, np.ndarray) else np.asarray(outcome, object)
    is_whole = pd.api.types.infer_dtype(given.ravel(), skipna=False) == "integer"
    if not is_whole or given.min() < 0 or int(given.max()) >> n_bits:
        raise ValueError(
            f"outcome must be a whole number from 0 to {2**n_bits - 1}, got {outcome!r}."
        )
    return np.broadcast_to(as_outcomes(given, n_bits), counts.n_points)
