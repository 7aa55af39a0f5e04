"""SciPy's L-BFGS, for angles and for matrices alike. Its line search needs exact losses."""

import contextlib
import math
from collections.abc import Callable

import scipy.optimize

from cirq_subpure.arrays import Reals

_EVALUATIONS_TO_STALL = 12


class _StalledError(Exception):
    """Leaves SciPy's loop, which may be in the middle of a line search."""


def minimize(
    loss_and_gradient: Callable[[Reals], tuple[float, Reals]],
    start: Reals,
    on_step: Callable[[float, Reals], None],
    *,
    steps: int,
    tolerance: float,
    memory: int,
    target: float = -math.inf,
    stall: float = 0.0,
    is_stopped: Callable[[], bool] = lambda: False,
) -> None:
    """Descends, and reports at least one step.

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
