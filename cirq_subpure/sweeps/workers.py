"""Where a sweep's points run, and the simplest such place."""

from concurrent.futures import Future
from typing import Protocol

from cirq_subpure import limits
from cirq_subpure.store import Store
from cirq_subpure.sweeps.task import Task


class Workers(Protocol):
    """Something that attempts tasks, a limited number at a time."""

    def capacity(self) -> int:
        """How many tasks can run at once just now."""

    def submit(self, task: Task, store: Store, at_once: int) -> Future[None]:
        """Starts a task. There must be room for it.

        Args:
            task: The task.
            store: Where its run is to end up.
            at_once: How many are to run at once, itself included.
        """

    def close(self) -> None:
        """Stops whatever this object started."""


class ThisProcess:
    """One task at a time, with all the threads that the process has."""

    def capacity(self) -> int:
        return 1

    def submit(self, task: Task, store: Store, at_once: int) -> Future[None]:
        future: Future[None] = Future()
        task.attempt(store, limits.Share())
        future.set_result(None)
        return future

    def close(self) -> None:
        pass


def unsent(error: Exception) -> Future[None]:
    """The outcome of a task that cannot be sent. As in any pool, it fails and no other does."""
    future: Future[None] = Future()
    future.set_exception(error)
    return future
