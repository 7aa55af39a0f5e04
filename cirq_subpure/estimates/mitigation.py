"""Figures from noisy counts, corrected with calibrations measured beside them."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.estimates import postselection
from cirq_subpure.estimates.counts import (
    Counts,
    Estimate,
    Outcomes,
    as_outcomes,
    block_scores,
    frequency,
    mean_score,
)
from cirq_subpure.estimates.details import JobDetail

# A sample's frames come in rounds. Those of one round balance each other, so only whole rounds are
# independent, and the scatter between a sample's rounds is what measures that error.

# Takes counts and the sample that each of their points belongs to, and gives a figure a point.
Statistic = Callable[[Counts, Integers], Estimate]


@dataclasses.dataclass(frozen=True, eq=False)
class Shots:
    """The counts behind one figure, ordered by sample and then by twirling frame.

    Attributes:
        by_frame: A point a frame. Without twirling, a point a sample.
        n_frames: The points of each sample.
        n_rounds: The rounds that those make.
        repeats: If that is 1, another round for some samples, which only shows the scatter. They
            are at the positions that `evenly_spaced` gives.
    """

    by_frame: Counts
    n_frames: int = 1
    n_rounds: int = 1
    repeats: Counts | None = None

    @property
    def counts(self) -> Counts:
        """A point a sample."""
        return self.by_frame.pooled(self.n_frames)

    def scatter(self, statistic: Statistic) -> float:
        """The standard error that frames add to each sample's figure, pooled over the samples."""
        if self.n_rounds == 1 and self.repeats is None:
            return 0.0
        rounds = self.by_frame.pooled(self.n_frames // self.n_rounds)
        each = statistic(rounds, np.arange(rounds.n_points) // self.n_rounds)
        values, errors = (array.reshape(-1, self.n_rounds) for array in (each.value, each.stderr))
        if self.repeats is not None:
            positions = evenly_spaced(len(values), self.repeats.n_points)
            again = statistic(self.repeats, positions)
            values = np.column_stack([values[positions], again.value])
            errors = np.column_stack([errors[positions], again.stderr])
        beyond_shots = values.var(axis=1, ddof=1) - np.mean(errors**2, axis=1)
        # Postselection may leave a round with no shots, and so with no figure.
        known = beyond_shots[np.isfinite(beyond_shots)]
        variance = max(known.sum(), 0) / max(len(known), 1)
        return float(np.sqrt(variance / self.n_rounds))

    def estimate(self, statistic: Statistic) -> Estimate:
        """Each sample's figure, with the frames' scatter in its error."""
        counts = self.counts
        return widened(statistic(counts, np.arange(counts.n_points)), self.scatter(statistic))


def widened(estimate: Estimate, error: Reals | float) -> Estimate:
    """The estimate with another, independent error added to its own."""
    return Estimate(estimate.value, np.hypot(estimate.stderr, error))


def evenly_spaced(n_samples: int, count: int) -> Integers:
    """Evenly spaced positions among the samples."""
    return np.arange(count) * n_samples // count


# Each shot's score is corrected, not the histogram, so the cost does not grow as 2**bits and the
# error of a mean is still the scatter of its shots.

# A calibration is used only if its signal stands this many standard errors above none.
LEAST_SIGNIFICANCE = 3
# As for any mean, pseudo-counts keep the error from vanishing when all shots agree.
_PSEUDO_VARIANCE = 2


@dataclasses.dataclass(frozen=True, eq=False)
class ReadoutErrors:
    """How often each measured qubit (a row) is misread when it is 0 and when it is 1.

    Attributes:
        rates: The measured rates.
        stderr: Their standard errors.
    """

    rates: Reals
    stderr: Reals

    @classmethod
    def from_counts(
        cls, counts: Counts, prepared: Sequence[Sequence[int]] | None = None
    ) -> "ReadoutErrors":
        """Reads a calibration, whose points `prepared` these bits: by default all 0, then all 1."""
        strings = np.array(prepared or [[0] * counts.n_bits, [1] * counts.n_bits])
        shares = []
        for bit in range(counts.n_bits):
            by_state = dataclasses.replace(counts, n_points=2, point=strings[counts.point, bit])
            shares.append(frequency(by_state, counts.bits(bit, bit + 1) != by_state.point))
        return cls(np.array([s.value for s in shares]), np.array([s.stderr for s in shares]))

    @functools.cached_property
    def inverse(self) -> Reals:
        """The weight [qubit, true bit, bit read]; NaN for a qubit that cannot tell 0 from 1."""
        up, down = self.rates.T
        contrast = 1 - up - down
        usable = contrast > LEAST_SIGNIFICANCE * np.linalg.norm(self.stderr, axis=1)
        inverse = np.array([[1 - down, -down], [-up, 1 - up]]) / np.where(usable, contrast, np.nan)
        by_qubit: Reals = np.moveaxis(inverse, 2, 0)
        return by_qubit

    def error_in(self, figures: Callable[["ReadoutErrors"], Reals]) -> Reals:
        """The error that the rates' own uncertainty leaves in figures computed with them."""
        centre = figures(self)
        variance = np.zeros_like(centre)
        for cell in np.ndindex(self.rates.shape):
            rates = self.rates.copy()
            rates[cell] -= self.stderr[cell]
            variance += (figures(ReadoutErrors(rates, self.stderr)) - centre) ** 2
        return np.sqrt(variance)


def ratio(counts: Counts, numerator: Reals, denominator: Reals) -> Estimate:
    """The ratio of two scores' sums at each point; NaN where the second is not positive."""
    total = counts.total(denominator)
    total = np.where(total > 0, total, np.nan)
    value = counts.total(numerator) / total
    squares = counts.total((numerator - value[counts.point] * denominator) ** 2)
    return Estimate(value, np.sqrt(squares + _PSEUDO_VARIANCE) / total)


# Four steps. Readout errors are undone. The whole register is pure, so a shot whose pairs score −1
# altogether has suffered an error and is discarded. What noise remains is fitted as a line through
# the references, which are the same circuit at Clifford angles. Last, the whole register's purity
# shows whether the samples suffered more noise than they did. Mixed samples skip the second step
# and the last, and their references are made without the channels.

_PAIR_SCORE = np.array([[1.0, 1.0], [1.0, -1.0]])
# Errors spread otherwise in the samples than in any reference, which their scatter cannot show.
# This is the RMS share of the correction that it cost, over a range of data on three noise models.
_UNSURE_SHARE = 0.05
_NO_SHIFT = Estimate(np.zeros(()), np.zeros(()))


@dataclasses.dataclass(frozen=True, eq=False)
class PurityCalibration:
    """The shots that calibrate one swap test, for any cut.

    Attributes:
        readout: The errors of its measured qubits.
        visits: Its counts at the reference circuits, a point each, taken before the samples and
            again after them. Release 0.1 took them only once.
        stabilizers: Each reference state, as `stabilizer_purities` takes it.
        is_mixed: Whether the samples may be.
        infidelity: The mean share of a sample that its loader lost.
    """

    readout: ReadoutErrors
    visits: Sequence[Counts]
    stabilizers: Integers
    is_mixed: bool = False
    infidelity: float = 0.0


def mitigated_purity(
    shots: Shots, blocks: Sequence[range], calibration: PurityCalibration
) -> tuple[Estimate, Reals, Reals]:
    """Each sample's purity, the part of its error that all samples share, and that all seeds do.

    Purities are not clipped to 1, which would bias their mean. They are NaN if noise has left the
    references no signal.
    """
    counts, readout = shots.counts, calibration.readout
    truth = stabilizer_purities(calibration.stabilizers, blocks)
    corrected, floor = verified_purity, _fully_mixed(blocks)
    if calibration.is_mixed:
        corrected, floor = _unverified_purity, float(np.mean([0.5 ** len(each) for each in blocks]))
    scatter = shots.scatter(lambda rounds, _: corrected(rounds, blocks, readout))

    def calibrated(errors: ReadoutErrors) -> tuple[Estimate, Reals, Reals]:
        visits = [corrected(visit, blocks, errors) for visit in calibration.visits]
        measured = widened(corrected(counts, blocks, errors), scatter)
        return _Line(visits, truth, floor).invert(measured)

    own, from_line, misfit = calibrated(readout)
    shift = _NO_SHIFT
    if not calibration.is_mixed and np.isfinite(own.value).any():
        shift = _for_other_noise(own.value, counts, calibration, truth, floor)
    value = own.value + shift.value
    correction = value - _unverified_purity(counts, blocks, readout).value
    # To lose a share ε of a state's weight moves its purity by up to about 2ε, alike in all.
    shared = np.hypot(np.maximum(misfit, _UNSURE_SHARE * abs(correction)), calibration.infidelity)
    from_readout = readout.error_in(lambda errors: calibrated(errors)[0].value)
    common = np.sqrt(shared**2 + from_line**2 + shift.stderr**2 + from_readout**2)
    stderr = np.hypot(own.stderr, common)
    return Estimate(np.where(np.isnan(stderr), np.nan, value), stderr), common, shared


def _for_other_noise(
    purities: Reals, counts: Counts, calibration: PurityCalibration, truth: Reals, floor: float
) -> Estimate:
    """What to add to purities because the samples kept less of the whole's than references did.

    The gap is pooled over the samples, since each one's own would add more noise than it removes.
    """
    register, is_given = [range(counts.n_bits // 2)], np.isfinite(purities)
    own, *visits = (
        _unverified_purity(each, register, calibration.readout)
        for each in (counts, *calibration.visits)
    )
    line = _Line(visits, truth, 0)
    within = np.clip(purities[is_given], truth.min(), truth.max())
    at = line.terms(within.mean(keepdims=True))
    whole = (at @ line.weights).item()
    variance = line.variance * line.leverage(at).item() + np.mean(own.stderr**2) / is_given.sum()
    if whole < LEAST_SIGNIFICANCE * np.sqrt(variance):
        return _NO_SHIFT
    gap = whole - own.value[is_given].mean()
    # The signal goes as the whole's purity W, and discarding has divided it by 1 + W.
    weight = (purities - floor) / (whole * (1 + whole))
    return Estimate(weight * gap, abs(weight) * np.sqrt(variance))


def verified_purity(counts: Counts, blocks: Sequence[range], readout: ReadoutErrors) -> Estimate:
    """The blocks' mean score after readout correction, in shots where the whole scores +1.

    For two blocks that is (P_A + P_B) / (1 + P_whole).
    """
    pairs = _pair_scores(counts, readout)
    both = [pairs[block].prod(axis=0) + np.delete(pairs, block, 0).prod(axis=0) for block in blocks]
    return ratio(counts, np.mean(both, axis=0) / 2, (1 + pairs.prod(axis=0)) / 2)


def _unverified_purity(counts: Counts, blocks: Sequence[range], readout: ReadoutErrors) -> Estimate:
    pairs = _pair_scores(counts, readout)
    scores = np.mean([pairs[block].prod(axis=0) for block in blocks], axis=0)
    return ratio(counts, scores, np.ones_like(scores))


def _pair_scores(counts: Counts, readout: ReadoutErrors) -> Reals:
    """The score of each pair in each entry, with readout errors undone."""
    inverse = readout.inverse
    tables = inverse[::2].swapaxes(1, 2) @ _PAIR_SCORE @ inverse[1::2]
    return np.array([each.ravel()[counts.bits(2 * i, 2 * i + 2)] for i, each in enumerate(tables)])


def stabilizer_purities(stabilizers: Integers, blocks: Sequence[range]) -> Reals:
    """The blocks' mean purity in stabilizer states, each an exact power of two.

    Args:
        stabilizers: Shape (states, qubits, 2). Bit g of the two integers says whether generator g
            has X, and whether it has Z, on that qubit.
        blocks: The runs of qubits.
    """
    purities = np.zeros(len(stabilizers))
    for block in blocks:
        rows = stabilizers[:, block].reshape(len(stabilizers), -1).T.copy()
        for i, row in enumerate(rows):
            # Elimination over GF(2): clears this row's leading bit from those below.
            rows[i + 1 :] = np.minimum(rows[i + 1 :], rows[i + 1 :] ^ row)
        purities += 2.0 ** (len(block) - np.count_nonzero(rows, axis=0))
    return purities / len(blocks)


class _Line:
    """A figure of the references, fitted as a line against their true purities.

    If they all have one purity, it is drawn through the fully mixed value, `floor`.

    Attributes:
        weights: Of the `terms`.
        variance: Of a reference about the line.
    """

    def __init__(self, visits: Sequence[Estimate], truth: Reals, floor: float) -> None:
        self._n_terms, self._base = (2, 0.0) if np.ptp(truth) else (1, floor)
        design = self.terms(truth)
        self._inverse, self._freedom = np.linalg.inv(design.T @ design), len(truth) - self._n_terms

        def fit(values: Reals) -> tuple[Reals, float]:
            weights = self._inverse @ design.T @ values
            residuals = values - design @ weights
            return weights, float(residuals @ residuals) / self._freedom

        self.weights, scatter = fit(np.mean([visit.value for visit in visits], axis=0) - self._base)
        # Half the change between the visits has the noise of their mean, from shots and frames.
        self._drift, unrepeatable = fit((visits[-1].value - visits[0].value) / 2)
        from_shots = np.mean([visit.stderr**2 for visit in visits]) / len(visits)
        self._noise = max(unrepeatable, from_shots)
        self.variance = max(scatter, self._noise)

    def terms(self, purities: Reals) -> Reals:
        """A row for each purity."""
        return np.column_stack([purities - self._base, np.ones_like(purities)])[:, : self._n_terms]

    def leverage(self, terms: Reals) -> Reals:
        """The line's variance at rows of `terms`, in units of one reference's."""
        leverage: Reals = np.einsum("pi,ij,pj->p", terms, self._inverse, terms)
        return leverage

    def invert(self, measured: Estimate) -> tuple[Estimate, Reals, Reals]:
        """The purities, and the line's errors: what another seed would change, and the rest."""
        least = LEAST_SIGNIFICANCE * np.sqrt(self.variance * self._inverse[0, 0])
        slope = self.weights[0] if self.weights[0] > least else np.nan
        purities = self._base + (measured.value - self._base - self.weights[1:].sum()) / slope
        at = self.terms(purities)
        leverage = self.leverage(at)
        # The drift may have come at any time between the visits, so it all counts as error.
        of_drift = np.maximum((at @ self._drift) ** 2 - self._noise * leverage, 0)
        # Chance alone often puts the scatter one standard error above the noise, so only what
        # lies beyond that is taken to come back with every seed.
        excess = self.variance - self._noise
        misfit = max(excess - self._noise * np.sqrt(2 / self._freedom), 0)
        from_fit = np.sqrt(self.variance * leverage + of_drift + excess - misfit) / slope
        return Estimate(purities, measured.stderr / slope), from_fit, np.sqrt(misfit) / slope


def _fully_mixed(blocks: Sequence[range]) -> float:
    n_qubits = blocks[-1].stop
    sums = [2 ** len(block) + 2 ** (n_qubits - len(block)) for block in blocks]
    return float(np.mean(sums) / (1 + 2**n_qubits))


Columns = dict[str, Reals]
_BASIS = r" \(basis \d+\)"


def purity_frame(
    shots: Shots, blocks: Sequence[range], calibration: PurityCalibration | None = None
) -> pd.DataFrame:
    """A row a sample: `purity` and `stderr`, then the same for B and for the whole register.

    With a calibration they are mitigated, and the raw ones follow as `raw_<column>`. Unless the
    samples are mixed, `purity_b` is then `purity` and `purity_whole` is not given.
    `common_stderr` is the part of `stderr` that no mean over samples removes, and
    `shared_stderr` the part of that which no mean over seeds does.
    """

    def raw_columns(name: str, of: Sequence[range]) -> Columns:
        each = shots.estimate(lambda counts, _: mean_score(counts, block_scores(counts, of)))
        return _columns(name, each)

    register = [range(blocks[-1].stop)]
    raw = raw_columns("purity", blocks)
    if len(blocks) == 2:
        raw |= raw_columns("purity_b", blocks[1:])
    raw |= raw_columns("purity_whole", register)
    raw_frame = pd.DataFrame(raw).rename(columns={"purity_stderr": "stderr"})
    if calibration is None:
        return raw_frame
    has_own_b = calibration.is_mixed and len(blocks) == 2
    measured = blocks[:1] if has_own_b else blocks
    purity, common, shared = mitigated_purity(shots, measured, calibration)
    columns = {"purity": purity.value, "stderr": purity.stderr}
    columns |= {"common_stderr": common, "shared_stderr": shared}
    if len(blocks) == 2:
        of_b = mitigated_purity(shots, blocks[1:], calibration)[0] if has_own_b else purity
        columns |= _columns("purity_b", of_b)
    whole = Estimate(np.nan * common, np.nan * common)
    if calibration.is_mixed:
        whole = mitigated_purity(shots, register, calibration)[0]
    columns |= _columns("purity_whole", whole)
    return pd.DataFrame(columns).join(raw_frame.add_prefix("raw_"))


def without_unmeasured(frame: pd.DataFrame, *, has_b: bool, has_whole: bool) -> pd.DataFrame:
    """A purity frame with NaN for what its swap test did not measure."""
    unmeasured = [] if has_whole else [name for name in frame.columns if "purity_whole" in name]
    unmeasured += [] if has_b else ["purity_b", "purity_b_stderr"]
    return frame.assign(**dict.fromkeys(unmeasured, np.nan))


@dataclasses.dataclass(frozen=True, eq=False)
class Share:
    """A figure that is the share of a sample's shots whose last `n_bits` bits spell `outcome`.

    Attributes:
        name: Its column.
        outcome: What each sample must read.
        n_bits: The length of that.
        n_given: Only shots whose last `n_given` bits are right count at all. With none, the figure
            is NaN.
        terms: If there are any, the figure is the mean of a sum of products of Z instead. Each has
            a weight and the places of its bits.
    """

    name: str
    outcome: Outcomes
    n_bits: int
    n_given: int = 0
    terms: Sequence[tuple[float, Sequence[int]]] = ()

    def columns(self, shots: Shots, readout: ReadoutErrors | None = None) -> Columns:
        """The figure and its error. With `readout` they are corrected, and the raw ones follow."""
        # Errors allow for scores of size 1, so an observable is measured in units of its largest.
        unit = sum(abs(weight) for weight, _ in self.terms) or 1
        scaled = dataclasses.replace(self, terms=[(w / unit, places) for w, places in self.terms])
        return {name: unit * each for name, each in scaled._columns(shots, readout).items()}

    def _columns(self, shots: Shots, readout: ReadoutErrors | None) -> Columns:
        raw = _columns(self.name, shots.estimate(self._raw))
        if readout is None:
            return raw

        def corrected(errors: ReadoutErrors, counts: Counts, samples: Integers) -> Estimate:
            # Not clipped, which would bias a mean.
            return ratio(counts, *self._scores(counts, samples, errors.inverse))

        own, counts = shots.estimate(functools.partial(corrected, readout)), shots.counts
        every = np.arange(counts.n_points)
        common = readout.error_in(lambda errors: corrected(errors, counts, every).value)
        value = np.where(np.isnan(common), np.nan, own.value)
        columns = _columns(self.name, Estimate(value, np.hypot(own.stderr, common)))
        columns[f"{self.name}_common_stderr"] = common
        return columns | {f"raw_{name}": values for name, values in raw.items()}

    def _raw(self, counts: Counts, samples: Integers) -> Estimate:
        score, given = self._scores(counts, samples, np.tile(np.eye(2), (counts.n_bits, 1, 1)))
        kept = dataclasses.replace(counts, count=counts.count * (given > 0))
        with np.errstate(invalid="ignore"):
            mean = mean_score(kept, score, (-1 if self.terms else 0, 1))
        return Estimate(mean.value, mean.stderr + 0 * mean.value)

    def _scores(self, counts: Counts, samples: Integers, inverse: Reals) -> tuple[Reals, Reals]:
        """What each entry adds to the figure, and to the shots that count."""
        wanted = as_outcomes(self.outcome, self.n_bits)[samples]
        given = score = np.ones(len(counts.point))
        for shift in range(self.n_bits):
            place = counts.n_bits - shift - 1
            true = (wanted >> shift & 1).astype(np.int64)[counts.point]
            score = score * inverse[place, true, counts.bits(place, place + 1)]
            if shift < self.n_given:
                given = score
        if not self.terms:
            return score, given
        z = inverse[:, 0] - inverse[:, 1]
        products = (
            weight * math.prod(z[place, counts.bits(place, place + 1)] for place in places)
            for weight, places in self.terms
        )
        return given * sum(products), given


def shares_in(detail: JobDetail, n_bits: int) -> list[Share]:
    """The figures of a round trip or of some observables, from the `detail` of their samples."""
    width, outcome = detail["width"], as_outcomes(detail["outcome"][:: detail.frames], n_bits)
    if detail.terms is not None:
        return [Share(name, outcome, width, width, each) for name, each in detail.terms.items()]
    # A fold's second copy must read the same. An autoencoder's outcome is 0.
    return [Share("fidelity", outcome << width | outcome, n_bits, n_bits - detail["n_decoded"])]


def in_basis(name: str, number: int) -> str:
    """The name of the part of an observable that one basis gives."""
    return f"{name} (basis {number})"


def summed_over_bases(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with each observable in place of its parts, whose shots are independent."""
    parts = frame.filter(regex=_BASIS)
    sums = {
        name: np.linalg.norm(own, axis=0) if str(name).endswith("stderr") else own.sum(skipna=False)
        for name, own in parts.T.groupby(lambda part: re.sub(_BASIS, "", str(part)), sort=False)
    }
    return frame.drop(columns=parts.columns).join(pd.DataFrame(sums, frame.index))


@dataclasses.dataclass(frozen=True, eq=False)
class Copies:
    """The copies that a decoded state takes, from the shots of the acceptance.

    Readout errors are left in, since a decoder acts on what it reads.

    Attributes:
        outcome: What each sample's last `n_bits` bits must read.
        n_bits: The length of that.
        n_branches: 2 if the first bit is an index qubit, and otherwise 1.
    """

    outcome: Outcomes
    n_bits: int
    n_branches: int
    name = "copies"

    def columns(self, shots: Shots, readout: ReadoutErrors | None = None) -> Columns:
        """The figure and its error. It is infinite if a branch was never kept."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return _columns(self.name, shots.estimate(self._estimate))

    def _estimate(self, counts: Counts, samples: Integers) -> Estimate:
        is_kept = postselection.matches(counts, self.outcome[samples], self.n_bits)
        branch, shots = counts.bits(0, self.n_branches - 1), counts.total()
        kept = [counts.total(is_kept & (branch == i)) for i in range(self.n_branches)]
        weights = np.column_stack(kept) / shots[:, None]
        slopes = (self.n_branches - 1) / weights.sum(axis=1, keepdims=True) ** 2 - 1 / weights**2
        variance = np.vecdot(weights, slopes**2) - np.vecdot(weights, slopes) ** 2
        return Estimate(postselection.copies_per_decode(weights), np.sqrt(abs(variance) / shots))


def _columns(name: str, estimate: Estimate) -> Columns:
    return {name: estimate.value, f"{name}_stderr": estimate.stderr}
