"""Handing a sweep's points to workers, and the workers that it starts on this machine."""

import collections
import contextlib
import functools
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import types
from collections.abc import Iterator
from concurrent import futures
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing.process import BaseProcess

import psutil
import threadpoolctl

from cirq_subpure.errors import StoreError
from cirq_subpure.limits import Share, SharedMemoryError
from cirq_subpure.startup import collect_garbage_seldom
from cirq_subpure.store import Store, database
from cirq_subpure.sweeps.task import Task

# How often to look for workers that have joined.
_POLL_SECONDS = 0.5
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    "LOKY_MAX_CPU_COUNT",
)
# Starting a worker swaps settings of the whole process, which two sweeps must not do at once.
_starting = threading.Lock()

# Whether a task is done, once its run has been let go of.
Outcome = Future[bool]


class Workers:
    """Attempts tasks. This class does one at a time, in this process and with all its threads."""

    def capacity(self) -> int:
        """How many tasks can run at once just now."""
        return 1

    def submit(self, task: Task, store: Store, at_once: int) -> Outcome:
        """Starts a task. There must be room for it.

        Args:
            task: The task.
            store: Where its run is to end up.
            at_once: How many are to run at once, itself included.
        """
        outcome = Outcome()
        outcome.set_result(task.attempt(store, Share()))
        return outcome

    def close(self) -> None:
        """Stops whatever this object started."""


def unsent(error: Exception) -> Outcome:
    """The outcome of a task that cannot be sent. As in any pool, it fails and no other does."""
    outcome = Outcome()
    outcome.set_exception(error)
    return outcome


def dispatch(tasks: list[Task], workers: Workers, store: Store, divisor: int = 1) -> Iterator[bool]:
    """Keeps one in `divisor` of the workers busy, and yields whether each task ends as done.

    Those too large to run side by side go last, fewer at once.
    """
    waiting, put_off, too_large = collections.deque(tasks), set(), []
    running: dict[Outcome, Task] = {}
    while waiting or running:
        at_once = min(math.ceil(workers.capacity() / divisor), len(waiting) + len(running))
        while waiting and len(running) < at_once:
            task = waiting.popleft()
            # Another sweep is doing it. Coming back later shares the grid between the two.
            if task not in put_off and database.is_held(store.path, task.name.run_id):
                put_off.add(task)
                waiting.append(task)
            else:
                running[workers.submit(task, store, at_once)] = task
        if not running:
            time.sleep(_POLL_SECONDS)
        for outcome in futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
            task, error = running.pop(outcome), outcome.exception()
            if isinstance(error, StoreError | ConnectionError):
                raise error
            if isinstance(error, BrokenExecutor):
                error = ChildProcessError(f"Its worker process died. {error}")
            if isinstance(error, SharedMemoryError):
                too_large.append(task)
            else:
                yield outcome.result() if error is None else task.note_failure(store, error)
    if too_large:
        yield from dispatch(too_large, workers, store, 2 * divisor)


class Processes(Workers):
    """Local processes, each in a pool of its own so that a crash costs only its own call.

    Not loky's, which take longer to start, and are replaced with a warning once they have grown by
    300 MB, as one that keeps a data set may.

    Args:
        jobs: How many, or -1 for one on each core.
    """

    def __init__(self, jobs: int) -> None:
        # Imported here because it would add a tenth to the time of resuming a finished sweep.
        import joblib

        self._jobs: int = joblib.cpu_count() if jobs == -1 else jobs
        share = max(1, joblib.cpu_count() // self._jobs)
        # The user may have set a lower limit.
        limits = [
            int(text) for text in map(os.getenv, _THREAD_VARIABLES) if text and text.isdigit()
        ]
        self._n_threads = min([share, *filter(None, limits)])
        self._latest: dict[_Worker, Outcome] = {}

    def capacity(self) -> int:
        return self._jobs

    def submit(self, task: Task, store: Store, at_once: int) -> Outcome:
        try:
            call = functools.partial(_work, task.pickled(), store, Share(at_once), self._n_threads)
        except Exception as error:
            return unsent(error)
        for worker in [worker for worker, latest in self._latest.items() if latest.done()]:
            try:
                outcome = worker.pool.submit(call)
                break
            except BrokenExecutor:
                del self._latest[worker]
        else:
            worker = _Worker(self._n_threads)
            outcome = worker.pool.submit(call)
        self._latest[worker] = outcome
        return outcome

    def close(self) -> None:
        for worker in self._latest:
            worker.kill()


class _Worker:
    """A pool of one process, which starts at once."""

    def __init__(self, n_threads: int) -> None:
        with _starting, contextlib.ExitStack() as undo:
            # The user's script is then not run again, so it needs no main guard.
            undo.callback(sys.modules.update, __main__=sys.modules["__main__"])
            sys.modules["__main__"] = types.ModuleType("__main__")
            # Forking a process that has threads is unsafe. A spawn context would fix the default
            # for good and hand it to the child, which fails if it is joblib's, as in its workers.
            set_method = functools.partial(multiprocessing.set_start_method, force=True)
            undo.callback(set_method, multiprocessing.get_start_method(allow_none=True))
            set_method("spawn")
            if threading.current_thread() is threading.main_thread():
                # The worker ignores Ctrl-C from birth, so that only its parent answers it.
                handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
                undo.callback(signal.signal, signal.SIGINT, handler)
            self.pool = ProcessPoolExecutor(1, initializer=_set_up_worker, initargs=(n_threads,))
            self._process_id = self.pool.submit(os.getpid)

    def kill(self) -> None:
        """Ends the process and those that it started, without waiting for its call."""
        with contextlib.suppress(BrokenExecutor, psutil.NoSuchProcess):
            process = psutil.Process(self._process_id.result())
            # If it has died, its id may have gone to a stranger.
            if any(child.pid == process.pid for child in multiprocessing.active_children()):
                for each in [process, *process.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
        self.pool.shutdown()


def _set_up_worker(n_threads: int) -> None:
    # These bind the libraries that the worker has yet to load.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(n_threads)))
    collect_garbage_seldom()
    threading.Thread(
        target=_end_with, args=(multiprocessing.parent_process(),), daemon=True
    ).start()


def _end_with(parent: BaseProcess) -> None:
    """Ends this worker when its parent ends, however abruptly."""
    parent.join()
    os._exit(1)


def _work(pickled: bytes, store: Store, share: Share, n_threads: int) -> bool:
    task: Task = pickle.loads(pickled)
    limit_threads(n_threads)
    return task.attempt(store, share)


def limit_threads(n_threads: int) -> None:
    """Limits the kernels, Numba, and the BLAS and OpenMP libraries loaded by the first call."""
    # Imported here because the sweep's own process needs no Numba.
    import numba

    from cirq_subpure.simulation import threads

    numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
    threads.limit(n_threads)
    _loaded_libraries().limit(limits=n_threads)


@functools.cache
def _loaded_libraries() -> threadpoolctl.ThreadpoolController:
    # Finding them takes a twentieth of a short run.
    return threadpoolctl.ThreadpoolController()
