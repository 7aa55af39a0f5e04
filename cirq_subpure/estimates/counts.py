"""The raw result of a sweep: how often each bit string was read at each point."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import counted

# The most bits that an int64 holds.
NARROW_BITS = 63
# Bit strings as integers: int64, or Python's own past `NARROW_BITS`.
Outcomes = NDArray[Any]
Bits = NDArray[np.integer | np.bool_]
# A number for each entry of `Counts`.
Scores = NDArray[np.number | np.bool_]


def as_outcomes(values: ArrayLike, n_bits: int) -> Outcomes:
    """Whole numbers in the type that `Counts` has for bit strings of this length."""
    if n_bits <= NARROW_BITS:
        return np.asarray(values, np.int64)
    # NumPy's integers would overflow in a shift, and its floats have lost their last bits.
    return np.asarray(np.frompyfunc(operator.index, 1, 1)(np.asarray(values, object)), object)


def from_packed(packed: NDArray[np.uint8], n_bits: int) -> Outcomes:
    """The integer that each row of `np.packbits` spells."""
    padding = -n_bits % 8
    outcomes = [int.from_bytes(row) >> padding for row in _as_items(packed).tolist()]
    return np.array(outcomes, np.int64 if n_bits <= NARROW_BITS else object)


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """Sparse counts, sorted by point and then by outcome.

    Attributes:
        n_points: The number of points in the sweep.
        n_bits: The number of measured qubits.
        point: The point of each entry.
        outcome: Its bit string as an integer, the first measured qubit most significant. Past
            63 bits these are Python integers, in an array of objects.
        count: How often it was read.
    """

    n_points: int
    n_bits: int
    point: Integers
    outcome: Outcomes
    count: Integers

    def __post_init__(self) -> None:
        if (self.outcome.dtype == object) != self.is_wide:
            object.__setattr__(self, "outcome", as_outcomes(self.outcome, self.n_bits))

    def __repr__(self) -> str:
        shots, points = counted(int(self.count.sum()), "shot"), counted(self.n_points, "point")
        return f"<Counts: {shots} of {counted(self.n_bits, 'bit')} at {points}>"

    @property
    def is_wide(self) -> bool:
        """Whether the outcomes are too long for an int64."""
        return self.n_bits > NARROW_BITS

    @functools.cached_property
    def packed(self) -> NDArray[np.uint8]:
        """Each entry's bits as a row of `np.packbits`."""
        n_bytes, padding = (self.n_bits + 7) // 8, -self.n_bits % 8
        rows = [(outcome << padding).to_bytes(n_bytes) for outcome in self.outcome.tolist()]
        return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), n_bytes)

    @classmethod
    def from_bits(cls, bits: Bits) -> "Counts":
        """Counts an array of zeros and ones with shape (points, repetitions, qubits)."""
        n_points, _, n_bits = bits.shape
        if n_bits + n_points.bit_length() <= NARROW_BITS:
            # The point and the outcome fit one key, and short keys sort fastest.
            keys = np.empty(bits.shape[:2], np.min_scalar_type((n_points << n_bits) - 1))
            keys[:] = np.arange(n_points)[:, None]
            distinct, count = np.unique(_with_bits(keys, bits), return_counts=True)
            entries = distinct.astype(np.int64)
            return cls(n_points, n_bits, entries >> n_bits, entries & ((1 << n_bits) - 1), count)

        shots = np.sort(_as_items(np.packbits(bits != 0, axis=2)), axis=1)
        is_first = np.ones(shots.shape, bool)
        is_first[:, 1:] = shots[:, 1:] != shots[:, :-1]
        packed = shots[is_first].view(np.uint8).reshape(-1, shots.itemsize)
        count = np.diff(np.flatnonzero(is_first), append=shots.size)
        return cls(n_points, n_bits, np.nonzero(is_first)[0], from_packed(packed, n_bits), count)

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

    def pooled(self, size: int) -> "Counts":
        """The counts with each run of `size` points made one."""
        if size == 1:
            return self
        n_points, point = self.n_points // size, self.point // size
        if self.n_bits + n_points.bit_length() <= NARROW_BITS:
            keys, entry = np.unique(point << self.n_bits | self.outcome, return_inverse=True)
            point, outcome = np.divmod(keys, 1 << self.n_bits)
        else:
            # An outcome's rank fits one key with its point, however wide the outcome is.
            outcomes, ranks = np.unique(self.outcome, return_inverse=True)
            keys, entry = np.unique(point * len(outcomes) + ranks, return_inverse=True)
            point, outcome = keys // len(outcomes), outcomes[keys % len(outcomes)]
        count = np.bincount(entry, self.count).astype(np.int64)
        return Counts(n_points, self.n_bits, point, outcome, count)

    def bits(self, start: int, stop: int) -> Outcomes:
        """The integer that the measured qubits `start` to `stop - 1` spell in each entry.

        Up to 63 of them give int64, however wide the counts are.
        """
        length = stop - start
        if not self.is_wide or length > NARROW_BITS:
            return (self.outcome >> (self.n_bits - stop)) & ((1 << length) - 1)
        around = np.unpackbits(self.packed[:, start // 8 : (stop + 7) // 8], axis=1)
        return _with_bits(np.zeros(len(around), np.int64), around[:, start % 8 :][:, :length])

    def total(self, score: Scores | float = 1.0) -> Reals:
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


def check_counts(counts: object) -> None:
    """Refuses anything but `Counts`, such as the frame of `Store.counts`."""
    if not isinstance(counts, Counts):
        raise ValueError(
            f"counts must be sp.Counts, not a {type(counts).__name__}. For a stored job, pass "
            "store.job(run_id, job_id).counts."
        )


def _with_bits(numbers: Outcomes, bits: Bits) -> Outcomes:
    """Appends to each number, in place, the bits along the last axis."""
    for column in range(bits.shape[-1]):
        numbers += numbers
        numbers += bits[..., column].astype(numbers.dtype)
    return numbers


def _as_items(packed: NDArray[np.uint8]) -> NDArray[np.void]:
    """Each row of bytes as one item. These sort as the integers that they spell do."""
    return np.ascontiguousarray(packed).view(f"V{packed.shape[-1]}")[..., 0]
