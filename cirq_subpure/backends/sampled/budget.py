"""The one budget, which every view and clone of a backend draws on."""

import threading

from cirq_subpure.errors import BudgetError
from cirq_subpure.recording.cost import Cost


class Budget:
    """What may have run: the jobs that a backend sent, and those of the runs that it resumed.

    Each try at a job has an id, so that one which is met again in a replay is counted once.

    Attributes:
        limit: The most that may be used.
        used: What has been.
    """

    def __init__(self, limit: Cost, *, is_copy: bool = False) -> None:
        self.limit, self.used = limit, Cost()
        self._is_copy = is_copy
        self._counted: set[str] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _copy, (self.limit,)

    @property
    def left(self) -> Cost:
        # A copy in another process cannot see what the original spends.
        return Cost() if self._is_copy else self.limit - self.used

    def unused(self) -> "Budget":
        """Another budget like this one, for a rehearsal."""
        return Budget(self.limit, is_copy=self._is_copy)

    def charge(self, try_id: str, cost: Cost, purpose: str) -> None:
        """Adds a try that is about to be sent.

        Args:
            try_id: Its id.
            cost: What it costs if it runs.
            purpose: What the job is for.

        Raises:
            BudgetError: If it does not fit.
        """
        with self._lock:
            if cost.share_of(self.left) > 1:
                raise BudgetError(self.shortfall(f"The {purpose} job", cost, self.left))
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
            return f"{what} needs shots, and a pickled backend has no budget. Make a new one."
        if cost.seconds > left.seconds:
            return (
                f"{what} needs {cost.seconds:,.0f} s of processor time, and "
                f"{max(left.seconds, 0):,.0f} s are left for it of max_seconds="
                f"{self.limit.seconds:,g}, failed jobs included. Raise it."
            )
        return (
            f"{what} needs {cost.shots:,.0f} shots, and {max(left.shots, 0):,.0f} are left for it "
            f"of max_repetitions={self.limit.shots:,.0f}, failed jobs included. Raise it."
        )


def _copy(limit: Cost) -> Budget:
    return Budget(limit, is_copy=limit.is_limited)
