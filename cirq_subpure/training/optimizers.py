"""The optimisers. Each takes a `Descent` and starting angles, and returns the angles it ends on."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.optimize

from cirq_subpure.arrays import Reals
from cirq_subpure.training.descent import Descent

Optimizer = Callable[[Descent, Reals], Reals]


def lbfgs(descent: Descent, angles: Reals) -> Reals:
    """SciPy's L-BFGS on one fixed batch. Its line search needs exact losses."""
    batch, phase = descent.batch(), descent.phase
    latest = angles

    def on_step(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        nonlocal latest
        descent.report(intermediate_result.fun, intermediate_result.x - latest)
        latest = intermediate_result.x.copy()
        if intermediate_result.fun < phase.target:
            raise StopIteration

    result = scipy.optimize.minimize(
        descent.loss_and_gradient,
        angles,
        args=(batch, None),
        jac=True,
        method="L-BFGS-B",
        callback=on_step,
        options={"maxiter": phase.steps, "ftol": phase.tolerance, "gtol": 1e-11, "maxcor": 20},
    )
    if latest is angles:
        descent.report(result.fun, result.x - angles)
    return np.asarray(result.x)


def gradient_descent(descent: Descent, angles: Reals) -> Reals:
    """The paper's method."""
    for rate in descent.rates():
        loss, gradient = descent.loss_and_gradient(angles, descent.batch(), descent.repetitions())
        angles = angles - rate * gradient
        descent.report(loss, rate * gradient)
    return angles


def adam(descent: Descent, angles: Reals, *, adapt_shots: bool = False) -> Reals:
    """Adam. With `adapt_shots`, shots a point grow whenever noise turns the gradient around."""
    first, second, previous = np.zeros((3, len(angles)))
    shots = float(descent.phase.repetitions or 0)
    for step, rate in enumerate(descent.rates(), start=1):
        repetitions = descent.repetitions(shots)
        loss, gradient = descent.loss_and_gradient(angles, descent.batch(), repetitions)
        if adapt_shots and gradient @ previous < 0:
            shots *= _SHOT_GROWTH
        previous = gradient
        first = _MOMENTUM * first + (1 - _MOMENTUM) * gradient
        second = _MEMORY * second + (1 - _MEMORY) * gradient**2
        scale = np.sqrt(second / (1 - _MEMORY**step)) + 1e-8
        change = rate * first / (1 - _MOMENTUM**step) / scale
        angles = angles - change
        descent.report(loss, change)
    return angles


# Shorter memories than Adam's usual 0.9 and 0.999, since a run here is tens of steps long.
_MOMENTUM, _MEMORY = 0.6, 0.95
_SHOT_GROWTH = 1.05


def spsa(descent: Descent, angles: Reals) -> Reals:
    """Spall's simultaneous perturbation: two points a step, however many angles there are."""
    for step, rate in enumerate(descent.rates(), start=1):
        nudge = 0.3 / step**0.101 * descent.rng.choice([-1.0, 1.0], len(angles))
        points = np.array([angles + nudge, angles - nudge])
        above, below = descent.losses(points, descent.batch(), descent.repetitions())
        change = rate * (above - below) / (2 * nudge)
        angles = angles - change
        descent.report((above + below) / 2, change)
    return angles


def rotosolve(descent: Descent, angles: Reals) -> Reals:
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
        before, angles, losses = angles, angles.copy(), []
        for i, axis in enumerate(np.eye(len(angles))):
            points = angles + offsets[:, None] * axis
            measured = descent.losses(points, descent.batch(), descent.repetitions())
            lowest = np.fft.irfft(np.fft.rfft(measured), fine).argmin()
            angles[i] += 2 * np.pi * np.fft.fftfreq(fine)[lowest]
            losses.append(measured[0])
        descent.report(float(np.mean(losses)), angles - before)
    return angles


OPTIMIZERS: dict[str, Optimizer] = {
    "lbfgs": lbfgs,
    "gd": gradient_descent,
    "adam": adam,
    "adaptive": functools.partial(adam, adapt_shots=True),
    "spsa": spsa,
    "rotosolve": rotosolve,
}
