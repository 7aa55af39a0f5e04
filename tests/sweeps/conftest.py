"""Importing Cirq takes longer than most sweeps here, so few processes are left to do it."""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import os

import pytest

from cirq_subpure.sweeps.workers import Processes

PRELOADED = [
    *("cirq_subpure.runs.procedure", "cirq_subpure.runs.scoring", "cirq_subpure.sweeps.sweep"),
    *("cirq_subpure.cli", "distributed.cli.dask_worker", "distributed.cli.dask_scheduler"),
]


@pytest.fixture(scope="session")
def start_python():
    """Starts code with its `sys.argv` in a process that has its imports, and no thread limit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if "THREADS" in name]:
            patch.delenv(name)
        multiprocessing.forkserver.ensure_running()

    def start(code, *arguments, stderr=os.devnull):
        setup = (
            "import os, sys; sys.argv = argv\n"
            "os.dup2(os.open(stderr, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)\n"
        )
        names = {"__name__": "__main__", "argv": ["-c", *map(str, arguments)], "stderr": stderr}
        process = context.Process(target=exec, args=(setup + code, names))
        process.start()
        return process

    return start


@pytest.fixture(scope="session")
def two_workers():
    with contextlib.closing(Processes(2)) as workers:
        yield workers


@pytest.fixture
def shared_workers(two_workers, monkeypatch):
    """Gives `jobs=2` the same two processes each time."""
    monkeypatch.setattr("cirq_subpure.sweeps.sweep.Processes", {2: two_workers}.get)
    monkeypatch.setattr(two_workers, "close", lambda: None)
