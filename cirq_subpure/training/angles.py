"""The search for a circuit's angles, within the budget that is left."""

import math
from collections.abc import Sequence

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.errors import AllowanceError
from cirq_subpure.recording.cost import Cost
from cirq_subpure.training.descent import Descent, Phase
from cirq_subpure.training.objectives import Objective
from cirq_subpure.training.schedules import Schedule
from cirq_subpure.training.search import search
from cirq_subpure.training.trace import Trace

_SMALL_ANGLE = 0.2
# Of a limited budget, the shares that screening and each comparison of starts may use.
_SCREENING_SHARE, _SCORING_SHARE = 0.8, 0.05
_FEWEST_STEPS_TO_SCREEN = 20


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
    return search(_Angles(objective, schedule, rng, trace), schedule.restarts, trace, start)


class _Angles:
    """Starts have small or uniform angles, since each kind solves data that the other does not."""

    def __init__(
        self, objective: Objective, schedule: Schedule, rng: np.random.Generator, trace: Trace
    ) -> None:
        self._objective, self._schedule, self._rng, self._trace = objective, schedule, rng, trace
        self._backend = backend = objective.backend
        self._screening = backend.share(_SCREENING_SHARE)
        self._is_uniform: list[bool] = []
        self._last_screening: Cost | None = None

        self._scorer = Descent(objective, schedule.score, np.zeros(0), rng, trace)
        self._score_batch = self._scorer.batch()
        n_scored = objective.n_samples if self._score_batch is None else len(self._score_batch)
        self._score_repetitions = self._scorer.repetitions()
        if self._score_repetitions is not None:
            affordable = _SCORING_SHARE * backend.remaining / n_scored
            self._score_repetitions = int(max(1, min(self._score_repetitions, affordable)))
        self._score_cost = Cost(shots=n_scored * (self._score_repetitions or 0))

    def start(self, screened: Sequence[float]) -> Reals:
        self._is_uniform.append(self._next_is_uniform(np.array(screened)))
        if self._is_uniform[-1]:
            return self._rng.uniform(0, 2 * np.pi, self._objective.n_angles)
        return self._rng.normal(0, _SMALL_ANGLE, self._objective.n_angles)

    def screen(self, point: Reals) -> tuple[Reals, float]:
        before = self._backend.used
        result = self._descend(self._schedule.screen, point, self._screening.left)
        self._last_screening = self._backend.used - before
        return result

    def finish(self, point: Reals) -> tuple[Reals, float]:
        return self._descend(self._schedule.final, point, self._backend.left)

    def can_screen(self) -> bool:
        if self._last_screening is not None:
            return self._last_screening.share_of(self._screening.left) <= 2
        screen, n_samples = self._schedule.screen, self._objective.n_samples
        # By the shift rule's count.
        points = (2 * self._objective.n_angles + 1) * min(n_samples, screen.batch_size or n_samples)
        shots = points * (screen.repetitions or 0) * _FEWEST_STEPS_TO_SCREEN
        return shots < self._backend.remaining

    def _next_is_uniform(self, losses: Reals) -> bool:
        """After two of each kind, the one that has done better gets three starts in four."""
        turn = len(losses)
        if turn < 4:
            return turn % 2 == 1
        was_uniform = np.array(self._is_uniform)
        is_uniform_better = bool(losses[was_uniform].mean() < losses[~was_uniform].mean())
        return is_uniform_better if turn % 4 else not is_uniform_better

    def _descend(self, phase: Phase, angles: Reals, left: Cost) -> tuple[Reals, float]:
        allowance = left - self._score_cost
        descent = Descent(self._objective, phase, angles, self._rng, self._trace, allowance)
        try:
            phase.optimizer(descent)
        except AllowanceError:
            self._trace.is_cut_short = True
            if not descent.has_moved and self._last_screening is None:
                raise
        return descent.angles, self._score(descent.angles)

    def _score(self, angles: Reals) -> float:
        """The loss on fresh measurements, the same samples for every start."""
        try:
            losses = self._scorer.losses(angles[None], self._score_batch, self._score_repetitions)
        except AllowanceError:
            return math.inf
        return float(losses[0])
