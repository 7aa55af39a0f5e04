"""Workers on a Dask cluster, whose processes are the user's and see neither store nor data.

Every worker puts its calls in the sweep's one Dask queue, and waits for each reply on a queue of
its own. In the sweep's process one thread routes the calls, and a thread a task answers them.

Dask's actors cannot take the place of this, since an actor lives on a worker and the store is here.
Nor can `scatter`, whose data must fit in memory and is lost with the worker that holds it.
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
from concurrent import futures
from pathlib import Path
from typing import cast

import cloudpickle
import distributed
from distributed.comm.addressing import get_address_host
from distributed.comm.core import CommClosedError

from cirq_subpure import limits
from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store
from cirq_subpure.sweeps.rpc import Connection, Server
from cirq_subpure.sweeps.task import Task
from cirq_subpure.sweeps.workers import Outcome, Workers, limit_threads, unsent

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60
# How long a worker waits for a reply before it asks whether its sweep is still there.
_PATIENCE_SECONDS = 2
_CLOSING_SECONDS = 10
_LOST = "Lost the Dask scheduler. Restart it and run the sweep again."
_TAKEN_OVER = "Another worker has taken over this point."

# A sender and its calls, and at last None. A sender is one try of one worker at a task, and has a
# queue of that name.
_Inbox = queue.SimpleQueue[tuple[str, list[bytes]] | None]


class Cluster(Workers):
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
        self._running: dict[str, tuple[_Inbox, Outcome]] = {}
        self._call_queue = distributed.Queue(client=self._client)
        self._router = threading.Thread(target=self._route_messages, daemon=True)
        self._router.start()

    def capacity(self) -> int:
        if not self._router.is_alive():
            raise ConnectionError(_LOST)
        try:
            threads_of = self._client.nthreads()
        except (OSError, AttributeError) as error:
            raise ConnectionError(_LOST) from error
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

    def submit(self, task: Task, store: Store, at_once: int) -> Outcome:
        try:
            server = Server(task, store)
        except Exception as error:
            return unsent(error)
        task_id = uuid.uuid4().hex
        inbox, outcome = self._running[task_id] = _Inbox(), Outcome()
        outcome.add_done_callback(lambda _: self._running.pop(task_id))
        n_sharers = min(at_once, self._most_on_a_machine)
        remote = self._executor.submit(
            _work, server.pickled, server.digests, self._call_queue.name, task_id, n_sharers
        )
        remote.add_done_callback(lambda _: inbox.put(None))

        def serve() -> None:
            try:
                self._answer(inbox, server)
                # If the sweep is closing, no one waits for the task.
                outcome.set_result(remote.result(timeout=0))
            except (futures.CancelledError, CommClosedError):
                outcome.set_exception(ConnectionError(_LOST))
            except BaseException as error:
                outcome.set_exception(error)
            # This tells a worker that is still at it that no more answers will come.
            remote.cancel()

        threading.Thread(target=serve, daemon=True).start()
        return outcome

    def close(self) -> None:
        running = list(self._running.values())
        for inbox, _ in running:
            inbox.put(None)
        # One may be waiting for a run that another sweep holds.
        futures.wait([outcome for _, outcome in running], _CLOSING_SECONDS)
        if self._router.is_alive():
            with contextlib.suppress(OSError):
                self._call_queue.put(None)
                self._router.join()
                self._call_queue.close()
        self._client.close()

    def _route_messages(self) -> None:
        # `capacity` reports it if this thread ends early.
        with contextlib.suppress(OSError, futures.CancelledError):
            for task_id, *message in iter(self._call_queue.get, None):
                if running := self._running.get(task_id):
                    running[0].put(tuple(message))

    def _answer(self, inbox: _Inbox, server: Server) -> None:
        """Answers one task's calls, whichever workers Dask gives the task to."""
        queues = {}
        with contextlib.ExitStack() as stack, contextlib.closing(server):
            for sender, calls in iter(inbox.get, None):
                if sender not in queues:
                    # Dask has given up on any earlier worker, so this one resumes its run.
                    queues[sender], latest = distributed.Queue(sender, self._client), sender
                    stack.callback(queues[sender].close)
                answer = server.answer(calls) if sender == latest else StoreError(_TAKEN_OVER)
                queues[sender].put(cloudpickle.dumps(answer))


def _work(
    pickled: bytes, digests: list[str], queue_name: str, task_id: str, n_sharers: int
) -> bool:
    """What a Dask worker runs."""
    # Only a loaded library can be limited, short of changing the worker's environment. These two
    # bring the BLAS and the OpenMP that a run uses.
    importlib.import_module("scipy.linalg")
    importlib.import_module("sklearn")
    limit_threads(1)
    worker, client = distributed.get_worker(), distributed.get_client()
    key = worker.get_current_task()
    call_queue = distributed.Queue(queue_name, client)
    replies = distributed.Queue(client=client)

    def exchange(calls: list[bytes]) -> object:
        call_queue.put((task_id, replies.name, calls))
        while True:
            with contextlib.suppress(TimeoutError):
                return pickle.loads(replies.get(timeout=_PATIENCE_SECONDS))
            # The scheduler drops the tasks of a client that has gone.
            if key not in client.processing([worker.address])[worker.address]:
                raise ConnectionError("The sweep no longer waits for this worker.")

    with contextlib.closing(call_queue), contextlib.closing(replies):
        connection = Connection(exchange, Path(worker.local_directory, "cirq-subpure"))
        task: Task = pickle.loads(pickled, buffers=map(connection.fetch_array, digests))
        share = limits.Share(n_sharers, worker.memory_manager.memory_limit or math.inf)
        return task.attempt(cast(Store, connection), share, connection.fetch)
