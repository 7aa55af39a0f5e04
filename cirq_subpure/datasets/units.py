"""Whether a table needs standardising before amplitude encoding."""

import numpy as np

from cirq_subpure.arrays import Integers
from cirq_subpure.datasets.dataset import Dataset

# Amplitudes printed with two decimals still give a norm this near 1.
_UNIT_NORM = 0.02
# A column is on the table's scale if it covers this share of it.
_COVERS = 0.5


def has_mixed_units(dataset: Dataset, rows: Integers) -> bool:
    """Whether, in the training `rows`, a table's columns lie on different scales.

    Each column's spread is compared with that of all the cells together, which grows both with
    the largest unit and with the distance between the columns' means. States, complex data and
    images have no units to mix.

    A column is off the scale if its range and its standard deviation are both less than half of
    those of all the cells. Units are mixed if at least half of the varying columns are off it.
    """
    if dataset.image_shape is not None or dataset.X.ndim != 2 or np.iscomplexobj(dataset.X):
        return False
    X = np.asarray(dataset.X[rows], dtype=float)
    varies = X.max(axis=0) > X.min(axis=0)
    if not varies.any() or np.allclose(np.einsum("ij,ij->i", X, X) ** 0.5, 1, atol=_UNIT_NORM):
        return False
    # Columns of zeros are padding, and dividing keeps the squares in range.
    cells = X[:, X.any(axis=0)] / np.abs(X).max()
    columns = X[:, varies] / np.abs(X).max()
    # The range suits sparse columns, and the standard deviation those with long tails.
    by_range = np.ptp(columns, axis=0) / np.ptp(cells)
    by_deviation = columns.std(axis=0) / cells.std()
    # Most columns decide, since a few, such as an image's border, may well be faint.
    return bool(np.mean(np.maximum(by_range, by_deviation) < _COVERS) >= 0.5)
