"""Workers on a Dask cluster, whose processes are the user's and not ours."""

import importlib
import importlib.util
import time
from collections.abc import Callable
from concurrent.futures import Future

from cirq_subpure.sweeps.thread_limits import limit_threads

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60


class Cluster:
    """A running Dask cluster, with one single-threaded call for each of its workers' threads."""

    def __init__(self, address: str, jobs: int | None) -> None:
        if importlib.util.find_spec("distributed") is None:
            raise ValueError("A scheduler needs Dask. Run: pip install 'dask[distributed]'")
        # Imported here because it is optional.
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
        self._had_workers_at = time.monotonic()

    def capacity(self) -> int:
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, AttributeError) as error:
            raise ConnectionError(
                f"Lost the Dask scheduler at {self._address}. Restart it and run the sweep again."
            ) from error
        if threads:
            self._had_workers_at = time.monotonic()
        elif time.monotonic() - self._had_workers_at > _NO_WORKER_SECONDS:
            raise ConnectionError(
                f"The Dask scheduler has had no workers for {_NO_WORKER_SECONDS} s. Start some "
                f"with `dask worker {self._address}` and run the sweep again."
            )
        return int(min(threads, self._jobs or threads))

    def submit(self, function: Callable[..., None], *args: object) -> Future[None]:
        future: Future[None] = self._executor.submit(_call_on_one_thread, function, *args)
        return future

    def close(self) -> None:
        self._client.close()


def _call_on_one_thread(function: Callable[..., None], *args: object) -> None:
    # Only a loaded library can be limited, short of changing the worker's environment. These two
    # bring the BLAS and the OpenMP that a run uses.
    importlib.import_module("scipy.linalg")
    importlib.import_module("sklearn")
    limit_threads(1)
    function(*args)
