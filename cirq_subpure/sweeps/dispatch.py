"""Handing a sweep's points to workers, so that each ends in the store as done or as failed."""

import collections
import math
import time
from collections.abc import Iterator, Sequence
from concurrent import futures

from cirq_subpure.errors import StoreError
from cirq_subpure.limits import SharedMemoryError
from cirq_subpure.store import Store, locks
from cirq_subpure.sweeps.task import Task
from cirq_subpure.sweeps.workers import Workers

# How often to look for workers that have joined.
_POLL_SECONDS = 0.5


def dispatch(tasks: Sequence[Task], workers: Workers, store: Store) -> Iterator[Task]:
    """Yields each task as it ends. Those too large to run side by side go last, fewer at once."""
    divisor = 1
    while tasks:
        too_large = []
        for task, future in _run_all(tasks, workers, store, divisor):
            error = future.exception()
            if isinstance(error, StoreError | ConnectionError):
                raise error
            if isinstance(error, SharedMemoryError):
                too_large.append(task)
                continue
            if isinstance(error, futures.BrokenExecutor):
                error = ChildProcessError(f"Its worker process died. {error}")
            if error is not None:
                task.note_failure(store, error)
            yield task
        tasks, divisor = too_large, 2 * divisor


def _run_all(
    tasks: Sequence[Task], workers: Workers, store: Store, divisor: int
) -> Iterator[tuple[Task, futures.Future[None]]]:
    """Keeps one in `divisor` of the workers busy, and yields each call as it ends."""
    waiting = collections.deque(tasks)
    put_off: set[Task] = set()
    running: dict[futures.Future[None], Task] = {}
    while waiting or running:
        at_once = min(math.ceil(workers.capacity() / divisor), len(waiting) + len(running))
        while waiting and len(running) < at_once:
            task = waiting.popleft()
            # Another sweep is doing it. Coming back later shares the grid between the two.
            if task not in put_off and locks.is_held(store.path, task.run_id):
                put_off.add(task)
                waiting.append(task)
            else:
                running[workers.submit(task, store, at_once)] = task
        if not running:
            time.sleep(_POLL_SECONDS)
        ended, _ = futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED)
        for future in ended:
            yield running.pop(future), future
