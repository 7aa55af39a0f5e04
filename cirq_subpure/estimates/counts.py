"""The raw result of a sweep: how often each bit string was read at each point."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cirq_subpure.arrays import Integers, Reals


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """Sparse counts, sorted by point and then by outcome.

    Attributes:
        n_points: The number of points in the sweep.
        n_bits: The number of measured qubits.
        point: The point of each entry.
        outcome: Its bit string as an integer, the first measured qubit most significant.
        count: How often it was read.
    """

    n_points: int
    n_bits: int
    point: Integers
    outcome: Integers
    count: Integers

    @classmethod
    def from_bits(cls, bits: NDArray[Any]) -> "Counts":
        """Counts an array of zeros and ones with shape (points, repetitions, qubits)."""
        n_points, _, n_bits = bits.shape
        if n_bits + n_points.bit_length() > 63:
            raise ValueError(f"{n_points:,} points of {n_bits} bits are too many to count at once.")
        narrow = np.min_scalar_type((n_points << n_bits) - 1)
        keys = np.empty(bits.shape[:2], narrow)
        keys[:] = np.arange(n_points, dtype=narrow)[:, None]
        for column in range(n_bits):
            keys += keys
            keys += bits[..., column].astype(narrow)
        distinct, count = np.unique(keys, return_counts=True)
        wide = distinct.astype(np.int64)
        return cls(n_points, n_bits, wide >> n_bits, wide & ((1 << n_bits) - 1), count)

    @classmethod
    def concatenate(cls, parts: Sequence["Counts"]) -> "Counts":
        """The points of `parts`, one after another."""
        starts = np.cumsum([0, *(part.n_points for part in parts)])
        return cls(
            int(starts[-1]),
            parts[0].n_bits,
            np.concatenate(
                [part.point + start for part, start in zip(parts, starts, strict=False)]
            ),
            np.concatenate([part.outcome for part in parts]),
            np.concatenate([part.count for part in parts]),
        )

    def bits(self, start: int, stop: int) -> Integers:
        """The integer that the measured qubits `start` to `stop - 1` spell in each entry."""
        return (self.outcome >> (self.n_bits - stop)) & ((1 << (stop - start)) - 1)

    def total(self, score: NDArray[Any] | float = 1.0) -> Reals:
        """The sum of `score`, given for each entry, over each point's shots."""
        return np.bincount(self.point, self.count * score, self.n_points).astype(np.float64)

    def histogram(self, start: int, stop: int) -> Reals:
        """Shots by point and by the outcome of the measured qubits `start` to `stop - 1`."""
        size = 1 << (stop - start)
        cells = self.point * size + self.bits(start, stop)
        return np.bincount(cells, self.count, self.n_points * size).reshape(-1, size).astype(float)

    def to_frame(self) -> pd.DataFrame:
        """A row for each point and outcome seen."""
        return pd.DataFrame({"point": self.point, "outcome": self.outcome, "count": self.count})
