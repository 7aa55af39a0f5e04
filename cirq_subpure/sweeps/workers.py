"""Where a sweep's points run: in this process, in local ones, or on a Dask cluster."""

import contextlib
import functools
import importlib.util
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol

import psutil

from cirq_subpure.startup import collect_garbage_seldom

_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    "LOKY_MAX_CPU_COUNT",
)
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Workers(Protocol):
    """Something that makes calls, a limited number at a time."""

    def capacity(self) -> int:
        """How many calls can run at once just now."""

    def submit(self, function: Callable[..., None], *args: Any) -> Future[None]:
        """Starts a call. There must be room for it."""

    def close(self) -> None:
        """Stops whatever this object started."""


def open_workers(jobs: int | None, scheduler: str | None) -> Workers:
    """The workers that `sweep`'s options ask for."""
    if scheduler is not None:
        return Cluster(scheduler, None if jobs == -1 else jobs)
    return ThisProcess() if jobs in (None, 1) else Processes(jobs or 1)


class ThisProcess:
    """One call at a time, with all the threads that the process has."""

    def capacity(self) -> int:
        return 1

    def submit(self, function: Callable[..., None], *args: Any) -> Future[None]:
        future: Future[None] = Future()
        function(*args)
        future.set_result(None)
        return future

    def close(self) -> None:
        pass


class Processes:
    """Local processes, each in a pool of its own so that a crash costs only its own call."""

    def __init__(self, jobs: int) -> None:
        from joblib import cpu_count

        self._jobs = cpu_count() if jobs == -1 else jobs
        self._threads = max(1, cpu_count() // self._jobs)
        self._latest: dict[Any, Future[None]] = {}

    def capacity(self) -> int:
        return self._jobs

    def submit(self, function: Callable[..., None], *args: Any) -> Future[None]:
        from joblib.externals.loky import ProcessPoolExecutor

        call = (_call_with_threads, self._threads, function, *args)
        for pool in [pool for pool, latest in self._latest.items() if latest.done()]:
            try:
                self._latest[pool] = pool.submit(*call)
                return self._latest[pool]
            except BrokenExecutor:
                del self._latest[pool]
        with _deaf_children():
            pool = ProcessPoolExecutor(1, initializer=_follow_parent, initargs=(os.getpid(),))
            self._latest[pool] = pool.submit(*call)
        return self._latest[pool]

    def close(self) -> None:
        for pool in self._latest:
            pool.shutdown(kill_workers=True)


class Cluster:
    """A running Dask cluster, with one single-threaded call for each of its workers' threads."""

    def __init__(self, address: str, jobs: int | None) -> None:
        if importlib.util.find_spec("distributed") is None:
            raise ValueError("A scheduler needs Dask. Run: pip install 'dask[distributed]'")
        import distributed

        self._jobs = jobs
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except OSError as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
            ) from error
        self._address = address
        self._executor = self._client.get_executor(pure=False)
        self._staffed_at = time.monotonic()

    def capacity(self) -> int:
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, AttributeError) as error:
            raise ConnectionError(
                f"Lost the Dask scheduler at {self._address}. Restart it and run the sweep again."
            ) from error
        if threads:
            self._staffed_at = time.monotonic()
        elif time.monotonic() - self._staffed_at > _WORKER_SECONDS:
            raise ConnectionError(
                f"The Dask scheduler has had no workers for {_WORKER_SECONDS} s. Start some with "
                f"`dask worker {self._address}` and run the sweep again."
            )
        return int(min(threads, self._jobs or threads))

    def submit(self, function: Callable[..., None], *args: Any) -> Future[None]:
        future: Future[None] = self._executor.submit(_call_with_threads, 1, function, *args)
        return future

    def close(self) -> None:
        self._client.close()


def _call_with_threads(threads: int, function: Callable[..., None], *args: Any) -> None:
    import numba

    from cirq_subpure.simulation.threads import limit

    # A lower limit that the user set stands.
    asked = [os.environ.get(name, "") for name in _THREAD_VARIABLES]
    threads = min([threads, *(int(text) for text in asked if text.isdigit() and int(text))])
    # The variables bind libraries yet to be loaded, and threadpoolctl those already here.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    _loaded_pools().limit(limits=threads)
    limit(threads)
    function(*args)


@functools.cache
def _loaded_pools() -> Any:
    import threadpoolctl

    # Finding them takes a twentieth of a short run.
    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def _deaf_children() -> Iterator[None]:
    """Processes started here ignore Ctrl-C from birth, so that only their parent answers it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _follow_parent(parent_id: int) -> None:
    """Ends this worker when its parent ends, however abruptly."""

    def watch() -> None:
        # POSIX gives an orphan a new parent. Windows keeps the id of the dead one.
        while os.getppid() == parent_id and psutil.pid_exists(parent_id):
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    collect_garbage_seldom()
