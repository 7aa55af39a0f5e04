"""The search for a circuit's angles, within the budget that is left."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.recording.journal import Saving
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
    *,
    first: Reals | None = None,
) -> Reals:
    """The best angles found within the schedule and the budget of the objective's backend.

    Args:
        objective: The loss.
        schedule: The optimiser and its settings.
        rng: The source of all random choices.
        trace: Receives each step.
        start: Angles to train further, in place of the restarts.
        first: Otherwise, the first of the starts.

    Raises:
        AllowanceError: If the budget does not reach to one step.
    """
    if not objective.n_angles:
        return np.zeros(0)
    backend = objective.backend
    if start is None and schedule.restarts.most == 1:
        start = first
    kind = Starts
    if backend.takes_shots:
        kind = Heats if schedule.screen.optimizer is race else SampledStarts

    def search(carried: Reals | None = None) -> Reals:
        starts = kind(objective, schedule, rng, trace)
        if carried is not None and len(carried) == objective.n_angles:
            starts.carried = carried
        elif start is None:
            starts.carried = first
        return starts.run(start)

    if backend.journal is None or not backend.takes_shots:
        return search()
    journal, before = backend.journal, _State.of(np.zeros(0), rng, trace)

    def attempt(carried: Reals | None) -> _State:
        before.restore(rng, trace)
        return _State.of(search(carried), rng, trace)

    saving: Saving[_State] = Saving(vars, lambda saved: _State(**saved))
    after = journal.stage("search", lambda: journal.search(attempt), saving)
    after.restore(rng, trace)
    return np.array(after.angles)


@dataclasses.dataclass(frozen=True)
class _State:
    """What a search leaves to the code after it, which a resumed run needs without searching."""

    angles: list[float]
    random_state: Mapping[str, Any]
    next_restart: int
    is_cut_short: bool
    is_stopped: bool = False

    @classmethod
    def of(cls, angles: Reals, rng: np.random.Generator, trace: Trace) -> "_State":
        ending = trace.is_cut_short, trace.is_stopped
        return cls(angles.tolist(), rng.bit_generator.state, trace.next_restart, *ending)

    def restore(self, rng: np.random.Generator, trace: Trace) -> None:
        rng.bit_generator.state = self.random_state
        trace.next_restart, trace.is_cut_short = self.next_restart, self.is_cut_short
        trace.is_stopped = self.is_stopped
