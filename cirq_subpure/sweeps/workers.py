"""Where a sweep's points run, and the simplest such place."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol


class Workers(Protocol):
    """Something that makes calls, a limited number at a time."""

    def capacity(self) -> int:
        """How many calls can run at once just now."""

    def submit(self, function: Callable[..., None], *args: object) -> Future[None]:
        """Starts a call. There must be room for it."""

    def close(self) -> None:
        """Stops whatever this object started."""


class ThisProcess:
    """One call at a time, with all the threads that the process has."""

    def capacity(self) -> int:
        return 1

    def submit(self, function: Callable[..., None], *args: object) -> Future[None]:
        future: Future[None] = Future()
        function(*args)
        future.set_result(None)
        return future

    def close(self) -> None:
        pass
