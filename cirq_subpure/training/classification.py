"""The classifier's costs: the squared error of the paper's Eq. 3, and the log-loss."""

from typing import cast

import numpy as np
import scipy.special

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.exact import rows_of
from cirq_subpure.backends.protocol import Backend, Batch, ReadoutProbe, SampledReadoutProbe
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.training.hooks import Trace
from cirq_subpure.training.objectives import Objective, Score
from cirq_subpure.training.optimizers import minimize_lbfgs

# Keeps training from leaning on outcomes too rare to measure.
_RIDGE = 1e-5
LOG_LOSS_STEPS = 150
# The loss is this much more sensitive to an angle than to a weight.
_ANGLE_SCALE = 3.0


def z_observable(readout: Readout) -> Reals:
    """The paper's observable, as a column of values by outcome."""
    values: Reals = 1.0 - 2 * (np.arange(readout.n_outcomes)[:, None] >> readout.z_bit & 1)
    return values


class ClassifierObjective(Objective):
    """The mean squared error between ±1 targets and the expectations of diagonal observables.

    Args:
        backend: The backend behind `probe`.
        probe: Measures the read-out on the training samples.
        readout: The circuit that it measures.
        codes: Each sample's class, numbered from 0.
        sample_weights: How much each counts, with a mean of 1.
        observable: "z" is the paper's. "fitted" gives each class the diagonal observable with the
            least error at the current angles, which takes no further circuits.
        anchor: The samples that fix a fitted observable while a smaller batch gives the gradient.
    """

    _probe: ReadoutProbe

    def __init__(
        self,
        backend: Backend,
        probe: ReadoutProbe,
        readout: Readout,
        codes: Integers,
        sample_weights: Reals,
        observable: str,
        anchor: Integers,
    ) -> None:
        self.backend, self.n_samples, self.n_angles = backend, len(codes), len(readout.names)
        self._probe, self._anchor = probe, anchor
        self._sample_weights = sample_weights
        classes = np.arange(codes.max() + 1)
        self._targets = np.where(codes[:, None] == classes[int(len(classes) == 2) :], 1.0, -1.0)
        self._fixed = z_observable(readout) if observable == "z" else None
        # With too few samples, a fitted observable is right at any angles.
        self.least_batch = 1 if observable == "z" else -(-len(anchor) // 2)

    @property
    def is_sinusoidal(self) -> bool:
        return self._fixed is not None

    def losses(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        rows = self._anchor if self._needs_anchor(batch) else batch
        measured = self._probe.distributions(angle_sets, rows, repetitions)
        return np.array([self._fit(distributions, rows)[1] for distributions in measured])

    def loss_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        own = self._probe.distributions(angles[None], batch, repetitions)[0]
        if self._needs_anchor(batch):
            anchored = self._probe.distributions(angles[None], self._anchor, repetitions)[0]
            observables, loss = self._fit(anchored, self._anchor)
        else:
            observables, loss = self._fit(own, batch)
        # The observable is at its optimum, so only the angles' own effect counts. The pullback
        # takes new shots: sharing them with the residual would bias the product.
        residuals = own @ observables - rows_of(self._targets, batch)
        residuals *= rows_of(self._sample_weights, batch)[:, None]
        weights = residuals @ observables.T * (2 / residuals.size)
        return loss, self._probe.pullback(angles, weights, batch, repetitions)

    def point_losses(self, points: Reals, samples: Integers, repetitions: int | None) -> Reals:
        probe, every = cast(SampledReadoutProbe, self._probe), np.tile(samples, len(points))
        measured = probe.point_distributions(np.concatenate(points), every, repetitions)
        predictions = [own @ self._fit(own, samples)[0] for own in np.split(measured, len(points))]
        losses: Reals = np.mean((np.array(predictions) - self._targets[samples]) ** 2, axis=2)
        return losses * self._sample_weights[samples]

    def score(self, angles: Reals, batch: Batch, repetitions: int | None) -> Score:
        level = np.average(self._targets, axis=0, weights=self._sample_weights)
        # The variance of targets that are all ±1.
        return Score(self.losses(angles[None], batch, repetitions)[0], chance=np.mean(1 - level**2))

    def _needs_anchor(self, batch: Batch) -> bool:
        return self._fixed is None and batch is not None and len(batch) < len(self._anchor)

    def _fit(self, distributions: Reals, batch: Batch) -> tuple[Reals, float]:
        targets, counts = rows_of(self._targets, batch), rows_of(self._sample_weights, batch)
        roots, observables, penalty = np.sqrt(counts)[:, None], self._fixed, 0.0
        if observables is None:
            centre, level = (counts @ each / counts.sum() for each in (distributions, targets))
            centred = roots * (distributions - centre)
            gram = centred.T @ centred / len(centred) + _RIDGE * np.eye(len(centre))
            slopes = np.linalg.solve(gram, centred.T @ (roots * targets) / len(centred))
            # Probabilities sum to 1, so the intercept can be added to every entry.
            observables = slopes + (level - centre @ slopes)
            penalty = _RIDGE * np.sum(slopes**2) / targets.shape[1]
        residuals = roots * (distributions @ observables - targets)
        return observables, float(np.vdot(residuals, residuals)) / residuals.size + penalty


class LogLoss:
    """The mean log-loss of a softmax on noisy outcome frequencies, as in `fit_observables`.

    An exact classifier's training ends on this, with V and its weights together. The squared error
    finds a good V, but with many classes it is a poor guide to which labels come out right, and it
    takes no account of shot noise.

    A point is the angles, and then for each outcome and for the intercept a weight a class.

    Args:
        probe: Gives exact distributions.
        angles: Where V starts, which sets the scale of the frequencies.
        codes: Each sample's class, numbered from 0.
        sample_weights: How much each counts, with a mean of 1.
        repetitions: The shots whose noise to allow for.
        rng: Draws that noise, once.
    """

    def __init__(
        self,
        probe: ReadoutProbe,
        angles: Reals,
        codes: Integers,
        sample_weights: Reals,
        repetitions: int,
        rng: np.random.Generator,
    ) -> None:
        self._probe, self._n_angles = probe, len(angles)
        self._sample_weights = sample_weights[:, None]
        self._targets = np.eye(codes.max() + 1)[codes] * self._sample_weights
        exact = probe.distributions(angles[None], None, None)[0]
        self._centre = exact.mean(axis=0)
        noise = rng.normal(size=exact.shape) * np.sqrt(self._centre / repetitions)
        # With its opposite, so that no angle gains by fitting the draw itself.
        self._noise = np.array([noise, -noise])
        self._scale = max((exact + noise).std(axis=0).mean(), 1e-6)
        no_weights = np.zeros((exact.shape[1] + 1) * self._targets.shape[1])
        self.start = np.concatenate([_ANGLE_SCALE * angles, no_weights])

    def angles_of(self, point: Reals) -> Reals:
        return point[: self._n_angles] / _ANGLE_SCALE

    def __call__(self, point: Reals) -> tuple[float, Reals]:
        angles, n_samples = self.angles_of(point), len(self._targets)
        weights = point[self._n_angles :].reshape(-1, self._targets.shape[1])
        slopes, intercept = weights[:-1], weights[-1]
        exact = self._probe.distributions(angles[None], None, None)[0]
        features = (exact + self._noise - self._centre) / self._scale
        logs = scipy.special.log_softmax(features @ slopes + intercept, axis=2)
        loss = (np.sum(slopes**2) - np.sum(logs * self._targets)) / (2 * n_samples)

        by_logit = (np.exp(logs) * self._sample_weights - self._targets) / (2 * n_samples)
        by_slope = np.tensordot(features, by_logit, ([0, 1], [0, 1])) + slopes / n_samples
        by_frequency = by_logit.sum(axis=0) @ slopes.T / self._scale
        by_angle = self._probe.pullback(angles, by_frequency, None, None) / _ANGLE_SCALE
        return float(loss), np.concatenate([by_angle, by_slope.ravel(), by_logit.sum(axis=(0, 1))])


def minimize_log_loss(loss: LogLoss, steps: int, trace: Trace) -> Reals:
    """The angles after up to `steps` steps on the log-loss, each of which goes to `trace`."""
    trace.stage, trace.final = f"{trace.stage} fine-tuning", True
    path = [loss.angles_of(loss.start)]

    def on_step(value: float, point: Reals) -> None:
        path.append(loss.angles_of(point))
        trace.add(value, float(np.abs(path[-1] - path[-2]).sum()), path[-1])

    minimize_lbfgs(
        loss, loss.start, on_step, steps, tolerance=1e-5, is_stopped=lambda: trace.is_stopped
    )
    return path[-1]
