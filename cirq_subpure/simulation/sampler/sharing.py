"""The work that the points of a sweep have in common."""

from collections.abc import Sequence

import numpy as np

from cirq_subpure.arrays import Integers, Reals


def distinct_rows(rows: Reals) -> tuple[Reals, Integers]:
    """The distinct rows, those that start alike next to each other, and where each row went."""
    if len(rows) == 1 or not rows.size:
        return rows[:1], np.zeros(len(rows), np.int64)
    # Raw bytes compare many times quicker than np.unique(axis=0). Adding 0 turns -0.0 into 0.0.
    whole = np.add(rows, 0.0, order="C").view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, first, where = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], where


def best_fork(rows: Reals, n_read: Sequence[int] | Integers) -> tuple[int, Integers, Integers]:
    """Where to stop running the rows that start alike as one, as all weights share a loader.

    Args:
        rows: As `distinct_rows` gives them.
        n_read: How many columns have been read before each step, and after the last.

    Returns:
        How many steps to share, a row of each set that agrees until then, and each row's set.
    """
    differs = np.c_[rows[1:] != rows[:-1], np.ones(len(rows) - 1, bool)]
    n_agreeing = np.r_[-1, differs.argmax(axis=1)]
    n_followers = len(rows) - np.searchsorted(np.sort(n_agreeing), n_read)
    n_steps = int(np.argmax(n_followers * np.arange(len(n_read))))
    leads = n_agreeing < n_read[n_steps]
    return n_steps, np.flatnonzero(leads), np.cumsum(leads) - 1
