"""The search for a circuit's angles, within the budget that is left."""

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.training.objectives import Objective
from cirq_subpure.training.race import race
from cirq_subpure.training.schedules import Schedule
from cirq_subpure.training.starts import Heats, SampledStarts, Starts
from cirq_subpure.training.trace import Trace


def best_angles(
    objective: Objective,
    schedule: Schedule,
    rng: np.random.Generator,
    trace: Trace,
    start: Reals | None = None,
) -> Reals:
    """The best angles found within the schedule and the budget of the objective's backend.

    Args:
        objective: The loss.
        schedule: The optimiser and its settings.
        rng: The source of all random choices.
        trace: Receives each step.
        start: Angles to train further, in place of the restarts.

    Raises:
        AllowanceError: If the budget does not reach to one step.
    """
    if not objective.n_angles:
        return np.zeros(0)
    if not objective.backend.takes_shots:
        return Starts(objective, schedule, rng, trace).run(start)
    if schedule.screen.optimizer is race:
        return Heats(objective, schedule, rng, trace).run(start)
    return SampledStarts(objective, schedule, rng, trace).run(start)
