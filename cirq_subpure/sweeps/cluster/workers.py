"""Workers on a Dask cluster, whose processes are the user's and not ours.

Every worker puts its requests in the sweep's one Dask queue, and waits for each reply on a queue
of its own. In the sweep's process one thread sorts the requests, and a thread a task answers them.
"""

import collections
import contextlib
import importlib
import math
import pickle
import queue
import threading
import time
import uuid
from collections.abc import Mapping
from concurrent import futures
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import distributed
from distributed.comm.addressing import get_address_host
from distributed.comm.core import CommClosedError

from cirq_subpure import limits
from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store
from cirq_subpure.sweeps.cluster.clerk import Clerk, Reply
from cirq_subpure.sweeps.cluster.copies import Copies, Parcel, pack
from cirq_subpure.sweeps.cluster.line import Line
from cirq_subpure.sweeps.cluster.records import RemoteRecorder
from cirq_subpure.sweeps.task import Task
from cirq_subpure.sweeps.thread_limits import limit_threads
from cirq_subpure.sweeps.workers import unsent

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60
# How long a worker waits for a reply before it asks whether its sweep is still there.
_PATIENCE_SECONDS = 2
_CLOSING_SECONDS = 10


class _Letter(NamedTuple):
    """Some requests. The `sender` is one try of one worker at the task, and names its queue."""

    task_id: str
    sender: str
    requests: list[bytes]


class Cluster:
    """A running Dask cluster, with one single-threaded task for each of its workers' threads."""

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except OSError as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
            ) from error
        self._address, self._jobs = address, jobs
        self._executor = self._client.get_executor(pure=False)
        self._had_workers_at = time.monotonic()
        self._most_on_a_machine = 1
        self._desks: dict[str, _Desk] = {}
        self._inbox = distributed.Queue(client=self._client)
        self._sorter = threading.Thread(target=self._sort_letters, daemon=True)
        self._sorter.start()

    def capacity(self) -> int:
        if not self._sorter.is_alive():
            raise _lost_scheduler()
        try:
            threads_of = self._client.nthreads()
        except (OSError, AttributeError) as error:
            raise _lost_scheduler() from error
        on_machines: collections.Counter[str] = collections.Counter()
        for address, n_threads in threads_of.items():
            on_machines[get_address_host(address)] += n_threads
        threads = on_machines.total()
        if threads:
            self._had_workers_at = time.monotonic()
            self._most_on_a_machine = max(on_machines.values())
        elif time.monotonic() - self._had_workers_at > _NO_WORKER_SECONDS:
            raise ConnectionError(
                f"The Dask scheduler has had no workers for {_NO_WORKER_SECONDS} s. Start some "
                f"with `dask worker {self._address}` and run the sweep again."
            )
        return min(threads, self._jobs or threads)

    def submit(self, task: Task, store: Store, at_once: int) -> Future[None]:
        try:
            parcel, arrays = pack(task)
        except Exception as error:
            return unsent(error)
        task_id = uuid.uuid4().hex
        desk = self._desks[task_id] = _Desk(self._client, store, arrays)
        desk.outcome.add_done_callback(lambda _: self._desks.pop(task_id))
        n_sharers = min(at_once, self._most_on_a_machine)
        desk.attend(self._executor.submit(_work, parcel, self._inbox.name, task_id, n_sharers))
        return desk.outcome

    def close(self) -> None:
        desks = list(self._desks.values())
        for desk in desks:
            desk.letters.put(None)
        # One may be waiting for a run that another sweep holds.
        futures.wait([desk.outcome for desk in desks], _CLOSING_SECONDS)
        if self._sorter.is_alive():
            with contextlib.suppress(OSError):
                self._inbox.put(None)
                self._sorter.join()
                self._inbox.close()
        self._client.close()

    def _sort_letters(self) -> None:
        # `capacity` reports it if this thread ends early.
        with contextlib.suppress(OSError, futures.CancelledError):
            for letter in map(_Letter._make, iter(self._inbox.get, None)):
                desk = self._desks.get(letter.task_id)
                if desk is not None:
                    desk.letters.put(letter)


class _Desk:
    """Answers one task's letters, whichever workers Dask gives the task to.

    Attributes:
        letters: Those to answer, and then None.
        outcome: The task's, once its run has been let go of.
    """

    def __init__(
        self, client: distributed.Client, store: Store, arrays: Mapping[str, memoryview]
    ) -> None:
        self.letters: queue.SimpleQueue[_Letter | None] = queue.SimpleQueue()
        self.outcome: Future[None] = Future()
        self._client, self._store, self._arrays = client, store, arrays

    def attend(self, call: Future[None]) -> None:
        """Answers in the background until the call on the cluster has ended."""
        call.add_done_callback(lambda _: self.letters.put(None))
        threading.Thread(target=self._attend, args=(call,), daemon=True).start()

    def _attend(self, call: Future[None]) -> None:
        try:
            self._answer_letters()
            # If the sweep is closing, no one waits for the call.
            call.result(timeout=0)
        except (futures.CancelledError, CommClosedError):
            self.outcome.set_exception(_lost_scheduler())
        except BaseException as error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(None)
        # This tells a worker that is still at it that no more answers will come.
        call.cancel()

    def _answer_letters(self) -> None:
        outboxes: dict[str, distributed.Queue] = {}
        with contextlib.ExitStack() as closing_outboxes, contextlib.ExitStack() as serving:
            for letter in iter(self.letters.get, None):
                if letter.sender not in outboxes:
                    outboxes[letter.sender] = distributed.Queue(letter.sender, self._client)
                    closing_outboxes.callback(outboxes[letter.sender].close)
                    # Dask has given up on any earlier worker, so this one resumes its run.
                    serving.close()
                    clerk, latest = Clerk(self._store, self._arrays), letter.sender
                    serving.callback(clerk.close)
                if letter.sender == latest:
                    reply = clerk.answer(letter.requests)
                else:
                    reply = Reply(error=StoreError("Another worker has taken over this point."))
                outboxes[letter.sender].put(cloudpickle.dumps(reply))


def _lost_scheduler() -> ConnectionError:
    return ConnectionError("Lost the Dask scheduler. Restart it and run the sweep again.")


def _work(parcel: Parcel, inbox_name: str, task_id: str, n_sharers: int) -> None:
    """What a Dask worker runs."""
    # Only a loaded library can be limited, short of changing the worker's environment. These two
    # bring the BLAS and the OpenMP that a run uses.
    importlib.import_module("scipy.linalg")
    importlib.import_module("sklearn")
    limit_threads(1)
    worker, client = distributed.get_worker(), distributed.get_client()
    key = worker.get_current_task()
    inbox, replies = distributed.Queue(inbox_name, client), distributed.Queue(client=client)

    def exchange(requests: list[bytes]) -> Reply:
        inbox.put(tuple(_Letter(task_id, replies.name, requests)))
        while True:
            with contextlib.suppress(TimeoutError):
                reply: Reply = pickle.loads(replies.get(timeout=_PATIENCE_SECONDS))
                return reply
            # The scheduler drops the tasks of a client that has gone.
            if key not in client.processing([worker.address])[worker.address]:
                raise ConnectionError("The sweep no longer waits for this worker.")

    with contextlib.closing(inbox), contextlib.closing(replies):
        line = Line(exchange)
        copies = Copies(line, Path(worker.local_directory, "cirq-subpure"))
        share = limits.Share(n_sharers, worker.memory_manager.memory_limit or math.inf)
        copies.unpack(parcel).attempt(RemoteRecorder(line), share, copies.fetch)
