"""Restarts. Local optima are the rule in Stage 1, so one run of an optimiser is not enough."""

import dataclasses
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from cirq_subpure.simulation.threads import single_threaded_blas
from cirq_subpure.training.trace import Trace

Point = TypeVar("Point")


class Problem(Protocol[Point]):
    """What is searched over: angles, or a matrix. Descents return their end and its loss."""

    def start(self, screened: Sequence[float]) -> Point:
        """A new start, given the loss that each earlier one was screened to."""

    def screen(self, point: Point) -> tuple[Point, float]:
        """A cheap descent."""

    def finish(self, point: Point) -> tuple[Point, float]:
        """A descent to the end."""

    def can_screen(self) -> bool:
        """Whether the budget reaches to screening one more start."""


@dataclasses.dataclass(frozen=True)
class Restarts:
    """How starts are chosen among.

    Attributes:
        most: How many may be tried.
        promising: A loss after screening at which a start is trained to the end at once.
        solved: A final loss that ends the search.
        halving: Whether the better half is screened again and again, until one start is left.
        screens: If not, every start is trained to the end.
    """

    most: int
    promising: float
    solved: float
    halving: bool = False
    screens: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class _Candidate(Generic[Point]):
    point: Point
    loss: float
    restart: int
    is_final: bool


def search(
    problem: Problem[Point], restarts: Restarts, trace: Trace, start: Point | None = None
) -> Point:
    """Screens several starts, and trains the best to the end.

    No absolute loss is needed to finish, since noise or the data may keep every start from one.

    Args:
        problem: What is searched over.
        restarts: How many starts there are, and when to stop trying them.
        trace: Is told which start each step belongs to.
        start: A point to train further, in place of the restarts.
    """
    # The matrices here are small, and BLAS threads would only compete with the kernels'.
    with single_threaded_blas():
        return _Search(problem, restarts, trace).run(start)


class _Search(Generic[Point]):
    def __init__(self, problem: Problem[Point], restarts: Restarts, trace: Trace) -> None:
        self._problem, self._restarts, self._trace = problem, restarts, trace
        self._first = trace.next_restart
        self._screened: list[float] = []

    def run(self, start: Point | None) -> Point:
        problem = self._problem
        if start is not None or self._restarts.most == 1 or not problem.can_screen():
            return self._finish(problem.start([]) if start is None else start, self._first).point
        candidates = self._try_starts()
        while self._restarts.halving and len(candidates) > 3 and not self._is_over(candidates[0]):
            better = candidates[: len(candidates) // 2]
            candidates = _ranked([self._screen(each.point, each.restart) for each in better])
        best = candidates[0]
        return best.point if self._is_over(best) else self._finish(best.point, best.restart).point

    def _is_over(self, best: _Candidate[Point]) -> bool:
        return best.is_final or self._trace.is_stopped

    def _try_starts(self) -> list[_Candidate[Point]]:
        candidates: list[_Candidate[Point]] = []
        for restart in range(self._first, self._first + self._restarts.most):
            descend = self._screen if self._restarts.screens else self._finish
            candidate = descend(self._problem.start(self._screened), restart)
            if not self._restarts.screens:
                self._screened.append(candidate.loss)
            is_solved = self._ends_search(candidate, candidates)
            candidates.append(candidate)
            if is_solved or self._trace.is_stopped:
                self._trace.is_cut_short = False
                break
            if not self._problem.can_screen():
                self._trace.is_cut_short = True
                break
        return _ranked(candidates)

    def _ends_search(self, new: _Candidate[Point], earlier: list[_Candidate[Point]]) -> bool:
        """Whether the loss is solved, or two good starts agree on the floor that noise leaves."""
        floor = min((candidate.loss for candidate in earlier if candidate.is_final), default=0.0)
        return new.is_final and min(new.loss, abs(new.loss - floor)) < self._restarts.solved

    def _screen(self, point: Point, restart: int) -> _Candidate[Point]:
        self._trace.restart, self._trace.final = restart, False
        point, loss = self._problem.screen(point)
        self._screened.append(loss)
        if loss < self._restarts.promising and not self._trace.is_stopped:
            return self._finish(point, restart)
        return _Candidate(point, loss, restart, is_final=False)

    def _finish(self, point: Point, restart: int) -> _Candidate[Point]:
        self._trace.restart, self._trace.final = restart, True
        return _Candidate(*self._problem.finish(point), restart, is_final=True)


def _ranked(candidates: list[_Candidate[Point]]) -> list[_Candidate[Point]]:
    return sorted(candidates, key=lambda candidate: candidate.loss)
