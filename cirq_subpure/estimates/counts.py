"""Counts of bit strings, and the means, purities and density matrices estimated from them."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cirq_subpure.arrays import Amplitudes, Integers, Reals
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
    return as_outcomes(outcomes, n_bits)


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
        # An outcome's rank fits one key with its point, however wide the outcome is.
        outcomes, ranks = np.unique(self.outcome, return_inverse=True)
        keys, entry = np.unique(self.point // size * len(outcomes) + ranks, return_inverse=True)
        point, rank = np.divmod(keys, len(outcomes))
        count = np.bincount(entry, self.count).astype(np.int64)
        return Counts(self.n_points // size, self.n_bits, point, outcomes[rank], count)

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


# Half the width of a 95% interval, in standard errors.
ERRORS_IN_INTERVAL = 1.96
_PSEUDO_SHOTS = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A value and its standard error at each point of a sweep."""

    value: Reals
    stderr: Reals

    @property
    def interval(self) -> tuple[Reals, Reals]:
        """The ends of the 95% interval."""
        half_width = ERRORS_IN_INTERVAL * self.stderr
        return self.value - half_width, self.value + half_width


def mean_score(counts: Counts, score: Scores, bounds: tuple[float, float] = (-1, 1)) -> Estimate:
    """The mean of a score over each point's shots.

    The value is the plain mean, so it is unbiased. The error adds two pseudo-counts at each
    bound (Agresti and Coull), so it does not vanish when all shots agree. After `postselect` the
    mean is a ratio, and this is the ratio's error.

    Args:
        counts: The shots.
        score: The score of each entry of `counts`.
        bounds: The least and the greatest score that a shot could have.
    """
    shots, total = counts.total(), counts.total(score)
    padded = shots + 2 * _PSEUDO_SHOTS
    mean = (total + _PSEUDO_SHOTS * sum(bounds)) / padded
    squares = counts.total(np.square(score, dtype=float)) + _PSEUDO_SHOTS * np.square(bounds).sum()
    return Estimate(total / shots, np.sqrt((squares / padded - mean**2) / padded))


def frequency(counts: Counts, happened: NDArray[np.bool_]) -> Estimate:
    """The share of each point's shots in the entries where `happened` is true."""
    return mean_score(counts, happened, (0, 1))


def z_expectation(counts: Counts, qubit: int = 0) -> Estimate:
    """⟨Z⟩ of one of the measured qubits."""
    check_counts(counts)
    return mean_score(counts, 1 - 2 * counts.bits(qubit, qubit + 1))


def share_with_error(successes: float, trials: int) -> tuple[float, float]:
    """A share, such as an accuracy, and its Agresti–Coull standard error."""
    padded = trials + 2 * _PSEUDO_SHOTS
    share = (successes + _PSEUDO_SHOTS) / padded
    return successes / trials, float(np.sqrt(share * (1 - share) / padded))


def shots_for_error(stderr: float, purity: float = 0.0) -> int:
    """The shots after which a swap test has this standard error. Purity 0 is the worst case."""
    if not stderr > 0:
        raise ValueError(f"The error must be positive, got {stderr}.")
    # With every shot alike, the pseudo-counts still leave an error of √8 / shots.
    floor = 2 * np.sqrt(_PSEUDO_SHOTS) / stderr
    return int(np.ceil(max((1 - purity**2) / stderr**2, floor)))


# The bits are qubit 0 of both copies, then qubit 1 of both, and so on.

_AS_INPUT = {
    "purity": "input_purity",
    "stderr": "input_purity_stderr",
    "common_stderr": "input_purity_common_stderr",
    "shared_stderr": "input_purity_shared_stderr",
    "raw_purity": "raw_input_purity",
    "raw_stderr": "raw_input_purity_stderr",
}


def swap_test_purity(counts: Counts, qubits: Iterable[int]) -> Estimate:
    """Tr ρσ of the two copies on the numbered qubits: the purity, when the copies are alike."""
    check_counts(counts)
    return mean_score(counts, _scores(counts, qubits))


def block_scores(counts: Counts, blocks: Sequence[range]) -> Reals:
    """Each entry's score for `purity`: that of A for two blocks, and the blocks' mean for more."""
    if len(blocks) == 2:
        return _scores(counts, blocks[0])
    scores: Reals = np.mean([_scores(counts, block) for block in blocks], axis=0)
    return scores


def as_input(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns of a purity frame that are reported for the input, under their names there."""
    return frame.filter(list(_AS_INPUT)).rename(columns=_AS_INPUT)


def _scores(counts: Counts, qubits: Iterable[int]) -> Reals:
    """−1 to the number of pairs among `qubits` that read 11."""
    numbers = set(map(int, qubits))
    outside = numbers - set(range(counts.n_bits // 2))
    if outside:
        raise ValueError(
            f"The swap test has {counts.n_bits // 2} pairs, so no pair {min(outside)}."
        )
    mask = sum(1 << (counts.n_bits - 2 - 2 * qubit) for qubit in numbers)
    odd = np.bitwise_count(counts.outcome & (counts.outcome >> 1) & mask) & 1
    scores: Reals = 1.0 - 2.0 * odd.astype(np.float64)
    return scores


_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# What one qubit's outcome (axis 1) in one basis (axis 0) adds to its density matrix.
_DUALS = np.eye(2) / 6 + np.array([1, -1])[:, None, None] * _PAULIS[:, None] / 2


def pauli_settings(n_qubits: int) -> list[str]:
    """Every basis, such as "XZ", in the order that `density_matrix` expects."""
    return ["".join(letters) for letters in itertools.product("XYZ", repeat=n_qubits)]


def density_matrix(shots: Reals) -> Amplitudes:
    """Linear inversion of shots by setting and outcome, an array of shape (3**n, 2**n)."""
    n_qubits = shots.shape[1].bit_length() - 1
    tensor = (shots / shots.sum(axis=1, keepdims=True)).reshape([3] * n_qubits + [2] * n_qubits)
    for left in range(n_qubits, 0, -1):
        tensor = np.tensordot(tensor, _DUALS, ([0, left], [0, 1]))
    rows_then_columns = [*range(0, 2 * n_qubits, 2), *range(1, 2 * n_qubits, 2)]
    rho: Amplitudes = tensor.transpose(rows_then_columns).reshape(2**n_qubits, 2**n_qubits)
    return rho
