"""The last of an exact classifier's training: V and its weights together, on the log-loss.

The squared error finds a good V, but with many classes it is a poor guide to which labels come out
right, and it takes no account of shot noise.
"""

import numpy as np
import scipy.special

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.protocol import ReadoutProbe
from cirq_subpure.training.lbfgs import minimize
from cirq_subpure.training.trace import Trace

DEFAULT_STEPS = 150
# The loss is this much more sensitive to an angle than to a weight.
_ANGLE_SCALE = 3.0


class LogLoss:
    """The mean log-loss of a softmax on noisy outcome frequencies, as in `fit_observables`.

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


def sharpened(loss: LogLoss, steps: int, trace: Trace) -> Reals:
    """The angles after up to `steps` steps on the log-loss, each of which goes to `trace`."""
    trace.stage, trace.final = "classifier fine-tuning", True
    path = [loss.angles_of(loss.start)]

    def on_step(value: float, point: Reals) -> None:
        path.append(loss.angles_of(point))
        trace.add(value, float(np.abs(path[-1] - path[-2]).sum()), path[-1])

    minimize(
        loss,
        loss.start,
        on_step,
        steps=steps,
        tolerance=1e-5,
        memory=10,
        is_stopped=lambda: trace.is_stopped,
    )
    return path[-1]
