"""The one budget, which every view and clone of a backend draws on."""

import os
import threading

from cirq_subpure.errors import BudgetError
from cirq_subpure.recording.cost import Cost


class Budget:
    """What may have run: the jobs that a backend sent, and those of the runs that it resumed.

    Threads share it. A pickled or a forked copy cannot see what the original spends, so if there
    is a limit it has nothing left.

    Attributes:
        limit: The most that may be used.
        used: What has been.
        has_failed_a_clone: Whether it has run out in the middle of a search over estimators.
    """

    def __init__(self, limit: Cost) -> None:
        self.limit, self.used = limit, Cost()
        self.has_failed_a_clone = False
        self._process: int | None = os.getpid()
        self._counted: set[str] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Budget, (self.limit,), {"_process": None}

    @property
    def left(self) -> Cost:
        return Cost() if self._is_copy else self.limit - self.used

    def unused(self) -> "Budget":
        """Another budget like this one, for a rehearsal."""
        other = Budget(self.limit)
        other._process = self._process
        return other

    def charge(self, try_id: str | None, cost: Cost, purpose: str) -> None:
        """Adds a try at a job that is about to be sent.

        Args:
            try_id: Its id in a store, so that resuming its run does not count it again.
            cost: What it costs if it runs.
            purpose: What the job is for.

        Raises:
            BudgetError: If it does not fit.
        """
        with self._lock:
            if cost.share_of(self.left) > 1:
                raise BudgetError(self.shortfall(f"The {purpose} job", cost, self.left))
            if try_id is not None:
                self._counted.add(try_id)
            self.used += cost

    def count(self, try_id: str, cost: Cost) -> None:
        """Adds a try that was sent earlier, unless it has been counted."""
        with self._lock:
            if try_id not in self._counted:
                self._counted.add(try_id)
                self.used += cost

    def shortfall(self, what: str, cost: Cost, left: Cost) -> str:
        """The message for `what`, whose `cost` is more than is `left` for it."""
        if self._is_copy:
            return (
                f"{what} needs shots, and a pickled or forked backend has no budget, since it "
                "cannot see what the original spends. Make one in each process, or use a sweep."
            )
        advice = "failed jobs included. Raise it; a stored run then carries on."
        if cost.seconds > left.seconds:
            return (
                f"{what} needs {cost.seconds:,.0f} s of processor time, and "
                f"{max(left.seconds, 0):,.0f} s are left for it of max_seconds="
                f"{self.limit.seconds:,g}, {advice}"
            )
        return (
            f"{what} needs {cost.shots:,.0f} shots, and {max(left.shots, 0):,.0f} are left for it "
            f"of max_repetitions={self.limit.shots:,.0f}, {advice}"
        )

    @property
    def _is_copy(self) -> bool:
        return self.limit.is_limited and self._process != os.getpid()
