"""A user's optimiser, held to the same budget and record as the built-in ones."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Reals
from cirq_subpure.errors import AllowanceError
from cirq_subpure.training.descent import Descent
from cirq_subpure.training.hooks import OwnOptimizer, checked_angles

# More than shot noise puts between two evaluations.
_CLEARLY_WORSE = 0.05


class _Ended(BaseException):
    """Leaves a user's optimiser, even one that catches every `Exception`."""


def run_own(optimizer: OwnOptimizer, descent: Descent) -> None:
    """Ends at the angles that it returns, or if it has to be stopped, at the best that it tried."""
    loss = _RecordedLoss(descent)
    try:
        returned = optimizer(loss, descent.angles.copy())
    except _Ended as ended:
        if loss.values:
            descent.angles = loss.points[int(np.argmin(loss.values))]
        if isinstance(ended.__cause__, AllowanceError):
            raise ended.__cause__ from None
        return
    # SciPy's result has them as x.
    returned = getattr(returned, "x", returned)
    descent.angles = checked_angles("What the optimizer returns", returned, len(descent.angles))
    if loss.values and descent.phase.batch_size is None:
        _warn_if_it_climbed(loss, descent.angles)


class _RecordedLoss:
    """A `Loss`, with the `points` that it was asked about and its `values` there."""

    def __init__(self, descent: Descent) -> None:
        self._descent, self._turns = descent, descent.rates()
        self.points: list[Reals] = []
        self.values: list[float] = []

    def value(self, angles: ArrayLike) -> float:
        return self._evaluate(angles, with_gradient=False)[0]

    def value_and_gradient(self, angles: ArrayLike) -> tuple[float, Reals]:
        return self._evaluate(angles, with_gradient=True)

    def _evaluate(self, angles: ArrayLike, *, with_gradient: bool) -> tuple[float, Reals]:
        descent = self._descent
        point = checked_angles("The objective's angles", angles, len(descent.angles))
        if next(self._turns, None) is None:
            raise _Ended
        batch, repetitions = descent.batch(), descent.repetitions()
        try:
            if with_gradient:
                value, gradient = descent.loss_and_gradient(point, batch, repetitions)
            else:
                (value,), gradient = descent.losses(point[None], batch, repetitions), np.zeros(0)
        except AllowanceError as error:
            raise _Ended from error
        self.points.append(point)
        self.values.append(float(value))
        descent.report(value, point)
        if descent.is_stopped:
            raise _Ended
        return float(value), gradient.copy()


def _warn_if_it_climbed(loss: _RecordedLoss, end: Reals) -> None:
    nearest = np.abs(np.array(loss.points) - end).sum(axis=1).argmin()
    first, last = loss.values[0], loss.values[nearest]
    if last > first + _CLEARLY_WORSE:
        warnings.warn(
            f"The optimizer raised the loss from {first:.3g} to about {last:.3g}. Its objective "
            "is a loss to minimise, such as 1 − purity, and not the purity itself.",
            stacklevel=2,
        )
