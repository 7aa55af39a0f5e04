"""The optimisers. Each moves a `Descent` from its starting angles, a reported step at a time."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.cost import UNLIMITED, Cost
from cirq_subpure.errors import AllowanceError
from cirq_subpure.training.hooks import OwnOptimizer, Trace, checked_angles
from cirq_subpure.training.objectives import Objective

_SMOOTHING = 0.8
_STEPS_TO_COMPARE = 20
# A start carries on only while it is among this share of the starts so far.
_LEADING_SHARE = 1 / 3
_EVALUATIONS_TO_STALL = 12
# Lower than Adam's usual 0.9 and 0.999, since a run here is tens of steps long.
_BETA_1, _BETA_2 = 0.6, 0.95
_SHOT_GROWTH = 1.05
# The decay of the race's running sums of each start's loss and squared gradient.
_RACE_DECAY = 0.7
# With more angles than this, each moves less, so that all together go no further.
_FEW_ANGLES = 16
# More than shot noise puts between two evaluations.
_CLEARLY_WORSE = 0.05


@dataclasses.dataclass(frozen=True)
class Phase:
    """The settings of one run of an optimiser.

    Attributes:
        optimizer: Moves a `Descent` from its starting angles, a reported step at a time.
        steps: The most steps.
        batch_size: The samples in a step; None for all.
        learning_rate: The first step size, for optimisers that have one.
        repetitions: The shots a point, or the first for an optimiser that adapts them; None for
            the backend's own figure.
        target: A smoothed loss at which to stop.
        tolerance: L-BFGS stops once a step gains less than this.
        stall: It also stops once a dozen evaluations remove less than this share of the loss.
        anneal: Whether the step size falls to 0, which averages the noise away.
        perturbation: How far `race` first moves each angle to find the slope.
        batch_factor: Without a `batch_size`, a step of `race` takes about this times the square of
            the number of angles in samples, and more to make up for shot noise.
    """

    optimizer: Callable[["Descent"], None]
    steps: int
    batch_size: int | None = None
    learning_rate: float = 0.1
    repetitions: int | None = None
    target: float = -math.inf
    tolerance: float = 0.0
    stall: float = 0.0
    anneal: bool = False
    perturbation: float = 0.3
    batch_factor: float = 0.0


@dataclasses.dataclass(eq=False)
class Descent:
    """One run of an optimiser: its minibatches, its steps, and when it has to stop.

    Attributes:
        objective: The loss.
        phase: The settings.
        angles: Where to start, and then those of the last step.
        rng: The source of minibatches and perturbations.
        trace: Receives each step.
        allowance: What this run should keep within.
        other_starts: Further starts, for an optimiser that runs several together.
        earlier_curves: Those of the starts that this one competes with.
        curve: The loss at each step so far.
        progress: The part of the steps or of the allowance that is used, whichever is more.
    """

    objective: Objective
    phase: Phase
    angles: Reals
    rng: np.random.Generator
    trace: Trace
    allowance: Cost = UNLIMITED
    other_starts: Sequence[Reals] = ()
    earlier_curves: Sequence[Sequence[float]] = ()
    curve: list[float] = dataclasses.field(default_factory=list)
    progress = 0.0
    _smoothed = math.inf

    @property
    def is_behind(self) -> bool:
        """Whether an exact loss is too far above those of earlier starts at the same step."""
        n_steps = len(self.curve)
        if n_steps % _STEPS_TO_COMPARE or len(self.earlier_curves) < 2:
            return False
        earlier = [curve[:n_steps][-1] for curve in self.earlier_curves]
        return bool(self.curve[-1] > np.quantile(earlier, _LEADING_SHARE))

    def rates(self) -> Iterator[float]:
        """Yields a learning rate for each step, until steps or shots run out or it is on target."""
        backend, phase = self.objective.backend, self.phase
        start, used, last_cost = backend.used, Cost(), Cost()
        for step in range(phase.steps):
            # A step may cost somewhat more than the last, since shots a point can grow.
            if (used + last_cost * 1.25).share_of(self.allowance) > 1:
                self.trace.is_cut_short = True
                return
            self.progress = max(step / phase.steps, used.share_of(self.allowance))
            yield phase.learning_rate * (1 - self.progress if phase.anneal else 1)
            last_cost = backend.used - start - used
            used += last_cost
            if self.trace.is_stopped or self._smoothed < phase.target:
                return

    def batch(self) -> Batch:
        """A new minibatch."""
        size, total = self.phase.batch_size, self.objective.n_samples
        if size is None or size >= total:
            return None
        return self.rng.choice(total, size, replace=False)

    def repetitions(self, wanted: float | None = None) -> int | None:
        """The shots a point: those wanted, or the phase's, but no more than the backend's."""
        most, wanted = self.objective.backend.repetitions, wanted or self.phase.repetitions
        return None if most is None or wanted is None else min(most, round(wanted))

    def losses(self, angle_sets: Reals, batch: Batch) -> Reals:
        """`Objective.losses`, which a resumed run does not compute again."""
        return self.objective.backend.remember(
            angle_sets, lambda: self.objective.losses(angle_sets, batch, self.repetitions())
        )

    def loss_and_gradient(
        self, angles: Reals, batch: Batch, shots: float | None = None
    ) -> tuple[float, Reals]:
        """`Objective.loss_and_gradient`, which a resumed run does not compute again."""
        compute, repetitions = self.objective.loss_and_gradient, self.repetitions(shots)
        both = self.objective.backend.remember(
            angles, lambda: np.append(*compute(angles, batch, repetitions))
        )
        return float(both[0]), both[1:]

    def report(self, loss: float, angles: Reals) -> None:
        """Records a step, and the angles that it reached."""
        # Starting from above keeps one lucky first batch from ending the run.
        before = self._smoothed if self.curve else loss + 0.1
        self._smoothed = _SMOOTHING * before + (1 - _SMOOTHING) * loss
        self.trace.add(float(loss), float(np.abs(angles - self.angles).sum()), angles)
        self.curve.append(float(loss))
        self.angles = angles.copy()
        self.objective.backend.keep_angles(angles, self._smoothed)


class _StalledError(Exception):
    """Leaves SciPy's loop, which may be in the middle of a line search."""


def minimize_lbfgs(
    loss_and_gradient: Callable[[Reals], tuple[float, Reals]],
    start: Reals,
    on_step: Callable[[float, Reals], None],
    steps: int,
    *,
    tolerance: float,
    memory: int = 10,
    target: float = -math.inf,
    stall: float = 0.0,
    is_stopped: Callable[[], bool] = lambda: False,
) -> None:
    """SciPy's L-BFGS, whose line search needs exact losses. It reports at least one step.

    Args:
        loss_and_gradient: What is minimised.
        start: Where to begin.
        on_step: Given the loss after each step, and the point that it reached.
        steps: The most steps.
        tolerance: Stop once a step gains less than this.
        memory: The past steps that shape the next.
        target: Stop once the loss is below this.
        stall: Stop once a dozen evaluations remove less than this share of the loss. A loss on
            its way to 0 does not stall.
        is_stopped: Asked after each step.
    """
    least: list[float] = []
    has_stepped = False

    def watched(point: Reals) -> tuple[float, Reals]:
        if has_stepped and len(least) > _EVALUATIONS_TO_STALL:
            gain = least[-1 - _EVALUATIONS_TO_STALL] - least[-1]
            if gain < stall * least[-1]:
                raise _StalledError
        loss, gradient = loss_and_gradient(point)
        least.append(min([loss, *least[-1:]]))
        return loss, gradient

    def callback(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        nonlocal has_stepped
        has_stepped = True
        on_step(intermediate_result.fun, intermediate_result.x.copy())
        if intermediate_result.fun < target or is_stopped():
            raise StopIteration

    options = {"maxiter": steps, "ftol": tolerance, "gtol": 1e-11, "maxcor": memory}
    with contextlib.suppress(_StalledError):
        result = scipy.optimize.minimize(
            watched, start, jac=True, method="L-BFGS-B", callback=callback, options=options
        )
        if not has_stepped:
            on_step(result.fun, result.x)


def lbfgs(descent: Descent) -> None:
    """L-BFGS on one fixed batch."""
    phase, batch = descent.phase, descent.batch()
    minimize_lbfgs(
        lambda angles: descent.loss_and_gradient(angles, batch),
        descent.angles,
        descent.report,
        phase.steps,
        tolerance=phase.tolerance,
        memory=20,
        target=phase.target,
        stall=phase.stall,
        is_stopped=lambda: descent.trace.is_stopped or descent.is_behind,
    )


def gradient_descent(descent: Descent) -> None:
    """The paper's method."""
    for rate in descent.rates():
        loss, gradient = descent.loss_and_gradient(descent.angles, descent.batch())
        descent.report(loss, descent.angles - rate * gradient)


def adam(descent: Descent, *, adapt_shots: bool = False) -> None:
    """Adam. With `adapt_shots`, shots a point grow whenever the gradient changes course."""
    first, second, previous = np.zeros((3, len(descent.angles)))
    shots = float(descent.phase.repetitions or 0)
    for step, rate in enumerate(descent.rates(), start=1):
        loss, gradient = descent.loss_and_gradient(descent.angles, descent.batch(), shots)
        if adapt_shots and step > 1 and gradient @ previous <= 0:
            shots *= _SHOT_GROWTH
        previous = gradient
        first = _BETA_1 * first + (1 - _BETA_1) * gradient
        second = _BETA_2 * second + (1 - _BETA_2) * gradient**2
        scale = np.sqrt(second / (1 - _BETA_2**step)) + 1e-8
        descent.report(loss, descent.angles - rate * first / (1 - _BETA_1**step) / scale)


def spsa(descent: Descent) -> None:
    """Spall's simultaneous perturbation: two points a step, however many angles there are."""
    for step, rate in enumerate(descent.rates(), start=1):
        angles = descent.angles
        shift = 0.3 / step**0.101 * descent.rng.choice([-1.0, 1.0], len(angles))
        points = np.array([angles + shift, angles - shift])
        above, below = descent.losses(points, descent.batch())
        descent.report((above + below) / 2, angles - rate * (above - below) / (2 * shift))


def rotosolve(descent: Descent) -> None:
    """Moves each angle in turn to the minimum of the curve through five points.

    Three points would do for an expectation, but these losses are quadratic in the state.

    Raises:
        ValueError: If the loss is not such a curve.
    """
    if not descent.objective.is_sinusoidal:
        raise ValueError(
            "rotosolve needs the purity cost or observable='z', and an ansatz whose symbols each "
            "stand alone in one rotation. Choose another optimizer."
        )
    offsets, fine = 2 * np.pi * np.arange(5) / 5, 4096
    for _ in descent.rates():
        angles, losses = descent.angles.copy(), []
        try:
            for i, axis in enumerate(np.eye(len(angles))):
                points = angles + offsets[:, None] * axis
                measured = descent.losses(points, descent.batch())
                lowest = np.fft.irfft(np.fft.rfft(measured), fine).argmin()
                angles[i] += 2 * np.pi * np.fft.fftfreq(fine)[lowest]
                losses.append(measured[0])
        except AllowanceError:
            # A step is long, so the part of it that was paid for is kept.
            if losses:
                descent.report(float(np.mean(losses)), angles)
            raise
        descent.report(float(np.mean(losses)), angles)


def race(descent: Descent) -> None:
    """The default from shots: several starts share a job a step, and the worse are dropped.

    It is simultaneous perturbation with a direction for each sample, so a sample costs two points
    however many angles there are. The steps that are reported are those of the start that leads.
    """
    objective, phase = descent.objective, descent.phase
    starts = np.vstack([descent.angles, *descent.other_starts])
    n_starts, n_angles = starts.shape
    n_pairs = phase.batch_size or objective.n_samples
    scale = math.sqrt(min(1, _FEW_ANGLES / n_angles))
    loss_sums, square_sums, weight = np.zeros(n_starts), np.zeros(n_starts), 0.0
    for rate in descent.rates():
        kept = np.argsort(loss_sums, kind="stable")[: survivors(n_starts, descent.progress)]
        starts, loss_sums, square_sums = starts[kept], loss_sums[kept], square_sums[kept]

        # All starts get the same samples, so that luck with those does not rank them.
        samples = _samples(objective.n_samples, n_pairs, descent.rng)
        directions = _directions(n_angles, n_pairs, descent.rng)
        shifts = scale * phase.perturbation * (1 - descent.progress / 2) * directions
        points = starts[:, None, :] + np.vstack([shifts, -shifts])
        losses = objective.point_losses(points, np.tile(samples, 2), descent.repetitions())
        gradients = (losses[:, :n_pairs] - losses[:, n_pairs:]) @ directions

        # The step has a set length, so it does not matter how far noise scales the loss.
        weight = _RACE_DECAY * weight + 1
        square_sums = _RACE_DECAY * square_sums + np.mean(gradients**2, axis=1)
        steps = scale * rate * gradients / (np.sqrt(square_sums / weight)[:, None] + 1e-12)
        loss_sums = _RACE_DECAY * loss_sums + losses.mean(axis=1)
        leader = loss_sums.argmin()
        descent.angles = starts[leader]
        starts = starts - steps
        descent.report(losses[leader].mean(), starts[leader])


def survivors(n_starts: int, progress: float) -> int:
    """How many starts are left when a fraction of the race is run. They halve at even intervals."""
    n_halvings = (n_starts - 1).bit_length()
    return math.ceil(n_starts / (1 << int(progress * (n_halvings + 1))))


def _samples(n_samples: int, count: int, rng: np.random.Generator) -> Integers:
    """Random positions. None comes again before all have come."""
    return np.resize(rng.choice(n_samples, min(count, n_samples), replace=False), count)


def _directions(n_angles: int, count: int, rng: np.random.Generator) -> Reals:
    """Random rows of mean square 1. Orthogonal ones give a better gradient than independent."""
    n_bases = math.ceil(count / n_angles)
    bases = np.linalg.qr(rng.normal(size=(n_bases, n_angles, min(count, n_angles)))).Q
    directions: Reals = math.sqrt(n_angles) * np.hstack(list(bases)).T[:count]
    return directions


class _Ended(BaseException):
    """Leaves a user's optimiser, even one that catches every `Exception`."""


def run_own(optimizer: OwnOptimizer, descent: Descent) -> None:
    """A user's optimiser, held to the same budget and record as the built-in ones.

    It ends at the angles that it returns, or if it has to be stopped, at the best that it tried.
    """
    loss = _RecordedLoss(descent)
    try:
        returned = optimizer(loss, descent.angles.copy())
    except _Ended as ended:
        if descent.curve:
            descent.angles = loss.points[np.argmin(descent.curve)]
        if isinstance(ended.__cause__, AllowanceError):
            raise ended.__cause__ from None
        return
    # SciPy's result has them as x.
    returned = getattr(returned, "x", returned)
    descent.angles = checked_angles("What the optimizer returns", returned, len(descent.angles))
    if not descent.curve or descent.phase.batch_size is not None:
        return
    nearest = np.abs(loss.points - descent.angles).sum(axis=1).argmin()
    first, last = descent.curve[0], descent.curve[nearest]
    if last > first + _CLEARLY_WORSE:
        warnings.warn(
            f"The optimizer raised the loss from {first:.3g} to about {last:.3g}. Its objective "
            "is a loss to minimise, such as 1 − purity, and not the purity itself.",
            stacklevel=1,
        )


class _RecordedLoss:
    """A `Loss`, with the `points` of the descent's curve."""

    def __init__(self, descent: Descent) -> None:
        self._descent, self._turns = descent, descent.rates()
        self.points: list[Reals] = []

    def value(self, angles: ArrayLike) -> float:
        return self._evaluate(angles, with_gradient=False)[0]

    def value_and_gradient(self, angles: ArrayLike) -> tuple[float, Reals]:
        return self._evaluate(angles, with_gradient=True)

    def _evaluate(self, angles: ArrayLike, *, with_gradient: bool) -> tuple[float, Reals]:
        descent = self._descent
        point = checked_angles("The objective's angles", angles, len(descent.angles))
        if next(self._turns, None) is None:
            raise _Ended
        try:
            if with_gradient:
                value, gradient = descent.loss_and_gradient(point, descent.batch())
            else:
                (value,), gradient = descent.losses(point[None], descent.batch()), np.zeros(0)
        except AllowanceError as error:
            raise _Ended from error
        self.points.append(point)
        descent.report(value, point)
        if descent.trace.is_stopped:
            raise _Ended
        return float(value), gradient.copy()
