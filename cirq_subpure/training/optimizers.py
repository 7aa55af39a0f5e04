"""The optimisers. Each moves a `Descent` from its starting angles, a reported step at a time."""

import numpy as np

from cirq_subpure.errors import AllowanceError
from cirq_subpure.training.descent import Descent
from cirq_subpure.training.lbfgs import minimize

# Shorter memories than Adam's usual 0.9 and 0.999, since a run here is tens of steps long.
_MOMENTUM, _MEMORY = 0.6, 0.95
_SHOT_GROWTH = 1.05


def lbfgs(descent: Descent) -> None:
    """L-BFGS on one fixed batch."""
    phase, batch = descent.phase, descent.batch()
    minimize(
        lambda angles: descent.loss_and_gradient(angles, batch, None),
        descent.angles,
        descent.report,
        steps=phase.steps,
        tolerance=phase.tolerance,
        memory=20,
        target=phase.target,
        stall=phase.stall,
        is_stopped=lambda: descent.is_stopped or descent.is_behind,
    )


def gradient_descent(descent: Descent) -> None:
    """The paper's method."""
    for rate in descent.rates():
        loss, gradient = descent.loss_and_gradient(
            descent.angles, descent.batch(), descent.repetitions()
        )
        descent.report(loss, descent.angles - rate * gradient)


def adam(descent: Descent, *, adapt_shots: bool = False) -> None:
    """Adam. With `adapt_shots`, shots a point grow whenever the gradient changes course."""
    first, second, previous = np.zeros((3, len(descent.angles)))
    shots = float(descent.phase.repetitions or 0)
    for step, rate in enumerate(descent.rates(), start=1):
        repetitions = descent.repetitions(shots)
        loss, gradient = descent.loss_and_gradient(descent.angles, descent.batch(), repetitions)
        if adapt_shots and step > 1 and gradient @ previous <= 0:
            shots *= _SHOT_GROWTH
        previous = gradient
        first = _MOMENTUM * first + (1 - _MOMENTUM) * gradient
        second = _MEMORY * second + (1 - _MEMORY) * gradient**2
        scale = np.sqrt(second / (1 - _MEMORY**step)) + 1e-8
        descent.report(loss, descent.angles - rate * first / (1 - _MOMENTUM**step) / scale)


def spsa(descent: Descent) -> None:
    """Spall's simultaneous perturbation: two points a step, however many angles there are."""
    for step, rate in enumerate(descent.rates(), start=1):
        angles = descent.angles
        nudge = 0.3 / step**0.101 * descent.rng.choice([-1.0, 1.0], len(angles))
        points = np.array([angles + nudge, angles - nudge])
        above, below = descent.losses(points, descent.batch(), descent.repetitions())
        descent.report((above + below) / 2, angles - rate * (above - below) / (2 * nudge))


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
                measured = descent.losses(points, descent.batch(), descent.repetitions())
                lowest = np.fft.irfft(np.fft.rfft(measured), fine).argmin()
                angles[i] += 2 * np.pi * np.fft.fftfreq(fine)[lowest]
                losses.append(measured[0])
        except AllowanceError:
            # A step is long, so the part of it that was paid for is kept.
            if losses:
                descent.report(float(np.mean(losses)), angles)
            raise
        descent.report(float(np.mean(losses)), angles)
