"""Handing a sweep's points to workers, so that each ends in the store as done or as failed."""

import collections
import dataclasses
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Protocol

from cirq_subpure.errors import StoreError
from cirq_subpure.recording.journal import open_run
from cirq_subpure.recording.naming import RunName
from cirq_subpure.store import Store, locks
from cirq_subpure.sweeps.workers import Workers

# How often to look for workers that have joined.
_POLL_SECONDS = 0.5


class Point(Protocol):
    """One run of a sweep."""

    def identify(self, store: Store) -> RunName:
        """Its name in a store, given the files here now."""

    def run(self, store: Store, name: RunName) -> None:
        """Does what is left of it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A point, with what named it when the sweep began."""

    point: Point
    name: RunName

    @property
    def run_id(self) -> str:
        return self.name.run_id


def dispatch(tasks: Sequence[Task], workers: Workers, store: Store) -> Iterator[Task]:
    """Keeps the workers busy, and yields each task as it ends."""
    waiting = collections.deque(tasks)
    put_off: set[Task] = set()
    running: dict[futures.Future[None], Task] = {}
    with locks.held_under_new_name(store.path) as sweep_lock:
        while waiting or running:
            capacity = workers.capacity()
            while waiting and len(running) < capacity:
                task = waiting.popleft()
                # Another sweep is doing it. Coming back later shares the grid between the two.
                if task not in put_off and locks.is_held(store.path, task.run_id):
                    put_off.add(task)
                    waiting.append(task)
                else:
                    running[workers.submit(_attempt, task, store, sweep_lock)] = task
            if not running:
                time.sleep(_POLL_SECONDS)
            ended, _ = futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED)
            for future in ended:
                task = running.pop(future)
                _collect(future, task, store)
                yield task


def _attempt(task: Task, store: Store, sweep_lock: str) -> None:
    """What a worker does with a task, wherever it is."""
    if not locks.is_held(store.path, sweep_lock):
        raise StoreError(
            f"A worker does not share {store.path} with this process. Put the store on a file "
            "system with working locks that every worker mounts at the same path."
        )
    try:
        if task.point.identify(store).fingerprint != task.name.fingerprint:
            raise ValueError(
                "Its data file changed during the sweep, or a worker sees another at that path. "
                "Run the sweep again; on a cluster, give an absolute path that all workers share."
            )
        task.point.run(store, task.name)
    except StoreError:
        # Going on would spend work, and perhaps shots, that cannot be kept.
        raise
    except Exception as error:
        _note_failure(task, store, error)


def _collect(future: futures.Future[None], task: Task, store: Store) -> None:
    if future.cancelled():
        raise ConnectionError("Lost the Dask scheduler. Restart it and run the sweep again.")
    error = future.exception()
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, futures.BrokenExecutor):
        error = ChildProcessError(f"Its worker process died. {error}")
    if error is not None:
        _note_failure(task, store, error)


def _note_failure(task: Task, store: Store, error: BaseException) -> None:
    with open_run(store, task.name) as journal:
        record = journal.record
        if not record.done:
            record.attach("traceback", "".join(traceback.format_exception(error)))
            record.fail(error)
