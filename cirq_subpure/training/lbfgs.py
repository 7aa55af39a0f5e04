"""SciPy's L-BFGS, for angles and for matrices alike. Its line search needs exact losses."""

import math
from collections.abc import Callable

import scipy.optimize

from cirq_subpure.arrays import Reals


def minimize(
    loss_and_gradient: Callable[[Reals], tuple[float, Reals]],
    start: Reals,
    on_step: Callable[[float, Reals], None],
    *,
    steps: int,
    tolerance: float,
    memory: int,
    target: float = -math.inf,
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
        is_stopped: Asked after each step.
    """

    def callback(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        on_step(intermediate_result.fun, intermediate_result.x.copy())
        if intermediate_result.fun < target or is_stopped():
            raise StopIteration

    options = {"maxiter": steps, "ftol": tolerance, "gtol": 1e-11, "maxcor": memory}
    result = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", callback=callback, options=options
    )
    if not result.nit:
        on_step(result.fun, result.x)
