"""Jobs that have been submitted and not yet collected."""

import collections
from collections.abc import Callable

from cirq_subpure.estimates.counts import Counts

Pending = Callable[[], Counts]


class Flight:
    """Keeps up to `most` jobs in flight, and collects them in the order that they were sent."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._waiting: collections.deque[tuple[Pending, list[Counts]]] = collections.deque()

    def send(self, start: Callable[[], Pending]) -> Pending:
        """Starts a job as soon as there is room. The result waits for its counts."""
        while len(self._waiting) >= self._most:
            self._collect_oldest()
        arrived: list[Counts] = []
        self._waiting.append((start(), arrived))

        def wait() -> Counts:
            while not arrived:
                self._collect_oldest()
            return arrived[0]

        return wait

    def _collect_oldest(self) -> None:
        collect, arrived = self._waiting.popleft()
        arrived.append(collect())
