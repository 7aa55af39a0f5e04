"""Restarts. Local optima are the rule in Stage 1, so one run of an optimiser is not enough."""

import dataclasses
import math

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.errors import AllowanceError
from cirq_subpure.simulation import single_threaded_blas
from cirq_subpure.training.descent import Descent, Phase
from cirq_subpure.training.objectives import Objective
from cirq_subpure.training.optimizers import Optimizer
from cirq_subpure.training.schedules import Schedule
from cirq_subpure.training.trace import Trace

_SMALL_ANGLE = 0.2
# Of a limited number of shots, the share held back from screening for the last phase.
_FINAL_SHARE = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """Angles, their loss on fresh measurements, and the start that they came from."""

    angles: Reals
    loss: float
    restart: int
    is_final: bool = False


def search(
    objective: Objective,
    schedule: Schedule,
    rng: np.random.Generator,
    trace: Trace,
    start: Reals | None = None,
) -> Candidate:
    """The best angles found within the schedule and the shots left on the objective's backend.

    Starts have small or uniform angles, since each kind solves data that the other does not. After
    two of each, the kind that has done better gets three starts in four.

    No absolute loss is needed to finish: where noise or the data keeps every start from
    the target, the best of them is trained to the end.

    Args:
        objective: The loss.
        schedule: The optimiser and its settings.
        rng: The source of all random choices.
        trace: Receives each step.
        start: Angles to train further, in place of the restarts.

    Raises:
        AllowanceError: If the shots do not reach to one step.
    """
    # The matrices here are small, and BLAS threads would only compete with the kernels'.
    with single_threaded_blas():
        return _Search(objective, schedule, rng, trace).run(start)


class _Search:
    def __init__(
        self, objective: Objective, schedule: Schedule, rng: np.random.Generator, trace: Trace
    ) -> None:
        self._objective, self._schedule, self._rng, self._trace = objective, schedule, rng, trace
        self._scorer = Descent(objective, schedule.score, np.zeros(0), rng, trace)
        self._score_batch = self._scorer.batch()
        n_scored = objective.n_samples if self._score_batch is None else len(self._score_batch)
        shots = objective.backend.remaining
        self._score_repetitions = self._scorer.repetitions()
        if self._score_repetitions is not None:
            self._score_repetitions = int(
                max(1, min(self._score_repetitions, shots / 20 / n_scored))
            )
        self._score_cost = n_scored * (self._score_repetitions or 0)
        # Each start's kind (0 for small angles, 1 for uniform) and its loss after screening.
        self._screened: list[tuple[int, float]] = []
        self._reserve = 0 if math.isinf(shots) else _FINAL_SHARE * shots

    def run(self, start: Reals | None) -> Candidate:
        backend, schedule = self._objective.backend, self._schedule
        first = self._trace.next_restart
        if not self._objective.n_angles:
            return self._scored(np.zeros(0), first, True)
        if start is not None or schedule.restarts == 1 or not self._can_screen():
            return self._finish(self._start(0) if start is None else start, first)

        candidates: list[Candidate] = []
        for restart in range(schedule.restarts):
            before = backend.spent
            self._trace.restart, self._trace.final = first + restart, False
            kind = self._next_kind()
            angles = self._descend(
                schedule.screener, schedule.screen, self._start(kind), self._reserve
            )
            candidate = self._scored(angles, first + restart, False)
            self._screened.append((kind, candidate.loss))
            cost = backend.spent - before
            if candidate.loss < schedule.screen.target:
                candidate = self._finish(angles, first + restart)
            solved = self._ends_search(candidate, candidates)
            candidates.append(candidate)
            if solved:
                self._trace.is_cut_short = False
                break
            if backend.remaining - self._reserve < cost / 2:
                self._trace.is_cut_short = True
                break
        best = min(candidates, key=lambda candidate: candidate.loss)
        return best if best.is_final else self._finish(best.angles, best.restart)

    def _ends_search(self, new: Candidate, earlier: list[Candidate]) -> bool:
        """Whether the loss is solved, or two good starts agree on the floor that noise leaves."""
        lowest = min((candidate.loss for candidate in earlier if candidate.is_final), default=0.0)
        close = new.loss < self._schedule.solved or abs(new.loss - lowest) < self._schedule.solved
        return new.is_final and close

    def _can_screen(self) -> bool:
        """Whether the shots reach to more than one start, by the shift rule's count."""
        screen, samples = self._schedule.screen, self._objective.n_samples
        points = (2 * self._objective.n_angles + 1) * min(samples, screen.batch_size or samples)
        return self._objective.backend.remaining > points * (screen.repetitions or 0) * 20

    def _next_kind(self) -> int:
        turn = len(self._screened)
        if turn < 4:
            return turn % 2
        better = int(np.argmin([self._mean_loss(0), self._mean_loss(1)]))
        return better if turn % 4 else 1 - better

    def _start(self, kind: int) -> Reals:
        if kind:
            return self._rng.uniform(0, 2 * np.pi, self._objective.n_angles)
        return self._rng.normal(0, _SMALL_ANGLE, self._objective.n_angles)

    def _mean_loss(self, kind: int) -> float:
        return float(np.mean([loss for each, loss in self._screened if each == kind]))

    def _finish(self, angles: Reals, restart: int) -> Candidate:
        self._trace.restart, self._trace.final = restart, True
        angles = self._descend(self._schedule.finisher, self._schedule.final, angles, 0)
        return self._scored(angles, restart, True)

    def _descend(self, optimizer: Optimizer, phase: Phase, angles: Reals, reserve: float) -> Reals:
        allowance = max(1, self._objective.backend.remaining - reserve - self._score_cost)
        descent = Descent(self._objective, phase, angles, self._rng, self._trace, allowance)
        try:
            optimizer(descent)
        except AllowanceError:
            self._trace.is_cut_short = True
            if not (descent.has_moved or self._screened):
                raise
        return descent.angles

    def _scored(self, angles: Reals, restart: int, is_final: bool) -> Candidate:
        try:
            loss = self._scorer.losses(angles[None], self._score_batch, self._score_repetitions)[0]
        except AllowanceError:
            loss = math.inf
        return Candidate(angles, float(loss), restart, is_final)
