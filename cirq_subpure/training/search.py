"""The two searches for a circuit's angles: restarts one after another, and races from shots.

Local optima are the rule in Stage 1, so one run of an optimiser is not enough. Both searches screen
several starts and train the best to the end. Neither needs to reach any absolute loss, since noise
or the data may keep every start from it.
"""

import abc
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.cost import Cost, Prices
from cirq_subpure.errors import AllowanceError
from cirq_subpure.simulation.threads import single_threaded_blas
from cirq_subpure.training.hooks import Trace
from cirq_subpure.training.objectives import Objective, Score
from cirq_subpure.training.optimizers import Descent, Phase, race, survivors
from cirq_subpure.training.schedules import Schedule

_SMALL_ANGLE = 0.2
# Of a limited budget, the shares that screening and each comparison of starts may use.
_SCREENING_SHARE, _SCORING_SHARE = 0.8, 0.05
_FEWEST_STEPS_TO_SCREEN = 20
_FEWEST_SAMPLES_TO_SCORE = 8
# A start that has just gained this much is still on its way down.
_LARGE_GAIN = 0.03
# Polishing that is shrunk by this factor to fit a budget only adds noise.
_MOST_SHRINKING = 4


def best_angles(
    objective: Objective,
    schedule: Schedule,
    rng: np.random.Generator,
    trace: Trace,
    first: Reals | None,
    is_warm: bool,
) -> Reals:
    """The best angles found within the schedule and the budget of the objective's backend.

    Args:
        objective: The loss.
        schedule: The optimiser and its settings.
        rng: The source of all random choices.
        trace: Receives each step.
        first: The first start, if it is not to be drawn.
        is_warm: Whether that is to be trained further, in place of the restarts.

    Raises:
        AllowanceError: If the budget does not reach to one step.
    """
    if not objective.n_angles:
        return np.zeros(0)
    kind = _Races if schedule.screen.optimizer is race else _Restarts
    is_warm |= first is not None and schedule.max_starts == 1
    before = rng.bit_generator.state, trace.next_restart, trace.is_cut_short

    def search(resumed: Reals | None) -> Reals:
        """A search that cannot be replayed begins again, from the best angles that it had."""
        rng.bit_generator.state, trace.next_restart, trace.is_cut_short = before
        attempt = kind(objective, schedule, rng, trace, first)
        if resumed is not None and len(resumed) == objective.n_angles:
            attempt.given, attempt.is_resumed = resumed, True
        return attempt.run(is_warm=is_warm)

    # The matrices here are small, and BLAS threads would only compete with the kernels'.
    with single_threaded_blas():
        return objective.backend.resumable(search)


class _Start(NamedTuple):
    restart: int
    angles: Reals
    loss: float = math.inf
    is_final: bool = False


class _Search(abc.ABC):
    """A search in progress: it draws, trains and scores starts within the budget.

    Attributes:
        given: The first start, if it is not to be drawn.
        is_resumed: Whether that is the best of an earlier attempt, and so needs no further step.
        screening: The backend, held to the share of the budget that screening may use.
        tried: Where each start has got to.
    """

    is_resumed = False

    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        rng: np.random.Generator,
        trace: Trace,
        given: Reals | None,
    ) -> None:
        self.objective, self.backend, self.trace = objective, objective.backend, trace
        self.given, self._rng, self.prices, score = given, rng, Prices(), schedule.score
        if self.backend.takes_shots:
            self.prices = objective.prices()
            schedule = schedule.priced(self.prices, objective)
            score = self._affordable(schedule.score)
        self.schedule = schedule
        self.score_cost = self.prices.cost(score.batch_size or 0, score.repetitions or 0)
        self._scoring = Descent(objective, score, np.zeros(0), rng, trace)
        self._scored = self._scoring.batch()
        self.screening = self.backend.share(_SCREENING_SHARE)
        self.tried: list[_Start] = []
        self._first_restart = trace.next_restart
        self._curves: list[list[float]] = []
        self._floors: list[float | None] = []

    @abc.abstractmethod
    def screened(self) -> Iterator[_Start]:
        """One start after another, each after the screening phase."""

    @abc.abstractmethod
    def can_screen(self) -> bool:
        """Whether the budget reaches to screening one more start."""

    @abc.abstractmethod
    def finish(self, start: _Start) -> _Start:
        """Trains a start to the end."""

    def run(self, *, is_warm: bool) -> Reals:
        """The best angles. If `is_warm`, those given are trained further, with no other start."""
        schedule, trace = self.schedule, self.trace
        if (zeros := self._zeros_if_enough()) is not None:
            return zeros
        if is_warm:
            # It has been trained already, so it is taken for a good start.
            return self.finish(self.draw()._replace(loss=0)).angles
        if schedule.max_starts == 1 or not self.can_screen():
            return self.finish(self.draw()).angles
        for start in self.screened():
            if start.loss < schedule.promising and not (start.is_final or trace.is_stopped):
                start = self.finish(start)
            # Two good starts that agree have found the floor that noise leaves.
            floor = min((each.loss for each in self.tried if each.is_final), default=0.0)
            self.tried.append(start)
            gap = min(start.loss, abs(start.loss - floor))
            is_done = (start.is_final and gap < schedule.solved) or trace.is_stopped
            if is_done or not self.can_screen():
                trace.is_cut_short = not is_done
                break
        best = min(self.tried, key=lambda start: start.loss)
        return (best if best.is_final or trace.is_stopped else self.finish(best)).angles

    def draw(self, *, is_uniform: bool = False) -> _Start:
        """Small or uniform angles, since each kind solves data that the other does not."""
        if self.given is not None:
            angles, self.given = self.given, None
        elif is_uniform:
            angles = self._rng.uniform(0, 2 * np.pi, self.objective.n_angles)
        else:
            angles = self._rng.normal(0, _SMALL_ANGLE, self.objective.n_angles)
        return _Start(self._first_restart + len(self.tried), angles)

    def train(
        self, start: _Start, phase: Phase, *, is_final: bool = True, others: Sequence[Reals] = ()
    ) -> _Start:
        """Runs the optimiser, and scores where it ends less the loss that noise alone gives."""
        if self.is_resumed and not self.backend.remaining:
            self.trace.is_cut_short = True
            return start._replace(is_final=True)
        self.trace.restart, self.trace.final = start.restart, is_final
        left = (self.backend if is_final else self.screening).left - self.score_cost
        descent = Descent(self.objective, phase, start.angles, self._rng, self.trace, left, others)
        if not is_final:
            descent.earlier_curves = self._curves.copy()
            self._curves.append(descent.curve)
        try:
            phase.optimizer(descent)
        except AllowanceError:
            self.trace.is_cut_short = True
            # With no step and no earlier score, there are no angles to return.
            if not (descent.curve or self._floors or self.is_resumed):
                raise
        loss = self._less_floor(self._score(descent.angles))
        return _Start(start.restart, descent.angles, loss, is_final)

    def _score(self, angles: Reals) -> Score:
        """On fresh measurements of the same samples each time, if the budget reaches to them."""
        try:
            if self.backend.takes_shots:
                return self.objective.score(angles, self._scored, self._scoring.repetitions())
            return Score(self._scoring.losses(angles[None], self._scored)[0])
        except AllowanceError:
            return Score(math.inf)

    def _less_floor(self, score: Score) -> float:
        self._floors.append(score.floor)
        # A floor is taken from all scores or from none, or they could not be compared.
        if self._floors[0] is None:
            return score.loss
        return score.loss - (self._floors[0] if score.floor is None else score.floor)

    def _affordable(self, score: Phase) -> Phase:
        wanted = min(self.objective.n_samples, score.batch_size or self.objective.n_samples)
        n_samples, repetitions = self.prices.affordable(
            self.backend.left * _SCORING_SHARE, wanted, 1, score.repetitions or 1, fewest=1
        )
        n_samples = max(n_samples, min(wanted, _FEWEST_SAMPLES_TO_SCORE))
        return dataclasses.replace(score, batch_size=n_samples, repetitions=repetitions)

    def _zeros_if_enough(self) -> Reals | None:
        """Angles of 0, reported as the only step, if they leave too little loss for a search."""
        if self.given is not None or self.schedule.skip_below is None:
            return None
        zeros = np.zeros(self.objective.n_angles)
        score = self._score(zeros)
        if score.loss >= self.schedule.skip_below * score.chance:
            return None
        self.trace.final = True
        self.trace.add(score.loss, movement=0, angles=zeros)
        return zeros


class _Restarts(_Search):
    """Tries starts one at a time, exactly or from shots."""

    _last_cost: Cost | None = None

    def screened(self) -> Iterator[_Start]:
        schedule = self.schedule
        losses: dict[bool, list[float]] = {False: [], True: []}
        for turn in range(schedule.max_starts):
            is_uniform, before = turn % 2 == 1, self.backend.used
            if turn >= 4:
                # After two starts of each kind, the kind that has done better gets three in four.
                is_uniform = (np.mean(losses[True]) < np.mean(losses[False])) == (turn % 4 > 0)
            start = self.draw(is_uniform=is_uniform)
            start = self.train(start, schedule.screen, is_final=not schedule.screens)
            if schedule.screens:
                self._last_cost = self.backend.used - before
            losses[is_uniform].append(start.loss)
            yield start

    def can_screen(self) -> bool:
        if self._last_cost is not None:
            return self._last_cost.share_of(self.screening.left) <= 2
        screen, n_samples = self.schedule.screen, self.objective.n_samples
        # By the shift rule's count.
        points = (2 * self.objective.n_angles + 1) * min(n_samples, screen.batch_size or n_samples)
        step = self.prices.cost(points, screen.repetitions or 0)
        return (step * _FEWEST_STEPS_TO_SCREEN).share_of(self.backend.left) < 1

    def finish(self, start: _Start) -> _Start:
        return self.train(start, self.schedule.final)


class _Races(_Search):
    """Screens several starts at a time, in a race that leaves one. A race counts as one restart."""

    # The least that polishing has reached.
    _polished_loss = math.inf

    def screened(self) -> Iterator[_Start]:
        for size in race_sizes(self.schedule.max_starts):
            while size > 1 and not self.can_screen(size):
                size -= 1
                self.trace.is_cut_short = True
            start = self.draw(is_uniform=bool(self.tried))
            others = [self.draw(is_uniform=turn % 2 == 0).angles for turn in range(1, size)]
            yield self.train(start, self.schedule.screen, is_final=False, others=others)

    def can_screen(self, n_starts: int = 1) -> bool:
        return self._cost(self.schedule.screen, n_starts).share_of(self.screening.left) <= 1

    def finish(self, start: _Start) -> _Start:
        """By the last phase, by polishing, or by one and then the other."""
        schedule, final, before = self.schedule, self.schedule.final, start.loss
        polish = self._polishing(before) if schedule.promising <= before < math.inf else None
        if polish is None:
            if before == math.inf:
                # It was not screened, so it has the whole way to go.
                rate, perturbation = schedule.screen.learning_rate, schedule.screen.perturbation
                final = dataclasses.replace(final, learning_rate=rate, perturbation=perturbation)
            start = self.train(start, self._shrunk(final)[0])
            if start.loss >= schedule.solved or _LARGE_GAIN <= before - start.loss < math.inf:
                polish = self._polishing(start.loss)
        if polish is not None:
            start = self.train(start, polish)
            self._polished_loss = min(self._polished_loss, start.loss)
        return start

    def _polishing(self, loss: float) -> Phase | None:
        """The polishing phase, if a start with this loss may yet be the best and enough is left."""
        polish, is_beaten = self.schedule.polish, loss > self._polished_loss + self.schedule.solved
        if polish is None or is_beaten or self.trace.is_stopped:
            return None
        polish, factor = self._shrunk(polish)
        return polish if factor < _MOST_SHRINKING else None

    def _shrunk(self, phase: Phase) -> tuple[Phase, float]:
        """A phase cut down to what is left, and how many times that it would have cost."""
        share = self._cost(phase).share_of(self.backend.left)
        if share > 1:
            # The saving comes half from the samples in a step, and half from the steps.
            self.trace.is_cut_short = True
            batch_size = max(1, round((phase.batch_size or 1) / math.sqrt(share)))
            phase = dataclasses.replace(phase, batch_size=batch_size)
        return phase, share

    def _cost(self, phase: Phase, n_starts: int = 1) -> Cost:
        """That of a race, and of scoring its winner."""
        n_moves = sum(survivors(n_starts, step / phase.steps) for step in range(phase.steps))
        points = 2 * (phase.batch_size or 1) * n_moves
        return self.prices.cost(points, phase.repetitions or 1, phase.steps) + self.score_cost


def race_sizes(n_starts: int) -> list[int]:
    """The starts in each race. The first runs alone, since much data needs no other."""
    firsts = [0, 1, *range(5, n_starts, 8)][:n_starts]
    return [end - first for first, end in itertools.pairwise([*firsts, n_starts])]
