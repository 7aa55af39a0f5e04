"""Stratified splits and subsets."""

import numbers
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.checks import counted, listed
from cirq_subpure.datasets import matrix_products
from cirq_subpure.datasets.encoding import (
    Dataset,
    Labels,
    Mask,
    as_numbers,
    check_finite,
    chunks,
    double_type,
    normalize_rows,
)
from cirq_subpure.seeds import generator

if TYPE_CHECKING:
    from cirq_subpure.simulation.mps.state import MPS

_SAME_STATE = 1e-9
_N_PROBES = 4


def split(
    dataset: Dataset, test_size: float | None = None, seed: int = 0
) -> tuple[Integers, Integers, list[str]]:
    """Chooses the samples to train on and the samples to hold out.

    Classes keep their shares as nearly as they can, and each has a sample in training. Rows that
    encode to the same state, up to a sign or phase, stay on one side.

    Args:
        dataset: The data, with or without labels.
        test_size: A fraction between 0 and 1, or a count. By default `dataset.test_size`.
        seed: The seed.

    Returns:
        The training rows' indices and the test rows', each in random order, and notes for the user.

    Raises:
        ValueError: If `test_size` leaves a side empty, or there are not two distinct states.
    """
    given = matrix_products.as_matrix_products(dataset.X)
    samples = as_numbers(dataset.X, dataset.name) if given is None else given
    if dataset.y is not None and np.shape(dataset.y) != (len(samples),):
        raise ValueError(
            f"There are {len(samples):,} rows and labels of shape {np.shape(dataset.y)}. "
            "Give one label a row."
        )
    if given is None:
        groups = same_state_groups(samples, dataset.name)
    else:
        groups = same_mps_groups(matrix_products.as_mps_list(given, dataset.name))
    return split_groups(dataset, groups, test_size, seed)


def split_groups(
    dataset: Dataset, groups: Integers, test_size: float | None, seed: int
) -> tuple[Integers, Integers, list[str]]:
    """`split`, given the `groups` of rows that are one state, numbered from 0."""
    n_groups = int(groups.max()) + 1
    if n_groups < 2:
        raise ValueError(
            f"{dataset.name} has {counted(len(groups), 'row')} and only 1 distinct state, and a "
            "split into training and test needs at least 2. Add samples, or fit "
            "sp.SubsystemEncoder on it from Python."
        )
    n_test = _test_count(dataset.test_size if test_size is None else test_size, len(groups))
    rng = generator(seed)
    held_out, stratified = choose(groups, dataset.y, n_test, rng)
    order = rng.permutation(len(groups))
    train, test = order[~held_out[order]], order[held_out[order]]

    notes = []
    if repeats := len(groups) - n_groups:
        notes.append(
            f"Found {counted(repeats, 'duplicate row')} (the same state as an earlier row); "
            "duplicates were kept on one side of the split."
        )
    if len(test) != n_test:
        notes.append(f"So the test set has {counted(len(test), 'row')}, not {n_test:,}.")
    if dataset.y is not None:
        notes += _label_notes(np.asarray(dataset.y), groups, held_out, stratified)
    return train, test, notes


def _test_count(test_size: float, n_samples: int) -> int:
    if isinstance(test_size, numbers.Real) and not isinstance(test_size, bool):
        if 0 < test_size < 1:
            return min(max(round(test_size * n_samples), 1), n_samples - 1)
        # A command line hands over a count as a float, but 1.0 reads as "all of them".
        least = 1 if isinstance(test_size, numbers.Integral) else 2
        if least <= test_size < n_samples and test_size == int(test_size):
            return int(test_size)
    raise ValueError(
        f"test_size must be a fraction between 0 and 1 or a count from 1 to {n_samples - 1:,} "
        f"(there are {n_samples:,} rows), got {test_size!r}."
    )


def _label_notes(y: Labels, groups: Integers, held_out: Mask, stratified: bool) -> list[str]:
    codes, classes = pd.factorize(y, use_na_sentinel=False)
    notes = []
    if clashes := len(np.unique(groups * len(classes) + codes)) - len(np.unique(groups)):
        notes.append(
            f"In {counted(clashes, 'case')} the same state has another label, which no "
            "classifier of states can get right."
        )
    if not stratified:
        notes.append(f"The split is not stratified: {len(classes):,} classes are too many for it.")
    for side, rows in (("test", held_out), ("training", ~held_out)):
        if absent := np.delete(classes, codes[rows]).tolist():
            notes.append(f"The {side} set has no sample of class {listed(absent)}.")
    return notes


def same_state_groups(samples: Amplitudes, name: str) -> Integers:
    """Numbers the rows from 0, alike where they are multiples of one another."""
    # |<probe|state>| ignores the phase, and for random probes it tells any two states apart.
    # Sorting these and cutting at the gaps has none of the edge cases of rounding and hashing.
    rng = np.random.default_rng(0)
    dtype = double_type(samples)
    probes = rng.standard_normal((samples[0].size, _N_PROBES * dtype.itemsize // 8)).view(dtype)
    overlaps = np.empty((len(samples), _N_PROBES))
    for chunk in chunks(samples):
        rows = np.array(samples[chunk], dtype, order="C").reshape(-1, len(probes))
        if np.isnan(normalize_rows(rows)).any():
            check_finite(samples, name=name)
        overlaps[chunk] = np.abs(rows @ probes)
    return _groups(overlaps)


def same_mps_groups(states: list["MPS"]) -> Integers:
    """`same_state_groups` for matrix product states."""
    return _groups(matrix_products.log_overlaps(states, _N_PROBES))


def _groups(overlaps: Reals) -> Integers:
    groups = np.zeros(len(overlaps), dtype=np.int64)
    for overlap in overlaps.T:
        order = np.lexsort((overlap, groups))
        starts = (np.diff(groups[order]) != 0) | (np.diff(overlap[order]) > _SAME_STATE)
        groups[order] = np.concatenate([[0], np.cumsum(starts)])
    # Numbered by first appearance, so that rounding in the overlaps cannot change a split.
    return pd.factorize(groups)[0]


def choose(
    groups: Integers, y: Labels | None, count: int, rng: np.random.Generator
) -> tuple[Mask, bool]:
    """Picks whole groups of about `count` rows in all, in proportion to the classes.

    Args:
        groups: Each row's group, numbered from 0.
        y: Each row's class, if any.
        count: How many rows to pick.
        rng: Orders the groups.

    Returns:
        A mask of the picked rows, and whether the classes were few enough to keep in proportion.
    """
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    queue = rng.permutation(len(sizes))
    stratified = False
    if y is not None:
        classes = pd.factorize(np.asarray(y), use_na_sentinel=False)[0][first_rows[queue]]
        by_class = pd.Series(sizes[queue]).groupby(classes)
        reached, total = by_class.cumsum().to_numpy(), by_class.transform("sum").to_numpy()
        # Each class is spread evenly along the queue, less its last group, which stays behind.
        spread = np.argsort((reached - sizes[queue] / 2) / total, kind="stable")
        spare = queue[spread[(reached < total)[spread]]]
        stratified = bool(sizes[spare].sum() >= count)
        if stratified:
            queue = spare

    picked = np.zeros(len(sizes), dtype=bool)
    room = count
    for group, size in zip(queue.tolist(), sizes[queue].tolist(), strict=True):
        if size <= room:
            picked[group] = True
            room -= size
    if not picked.any():
        picked[queue[np.argmin(sizes[queue])]] = True
    return picked[groups], stratified
