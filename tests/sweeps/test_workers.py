"""Sweeps in other processes, some of which are killed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store
from cirq_subpure.sweeps import sweep as sweeps
from cirq_subpure.sweeps import workers
from cirq_subpure.sweeps.sweep import FailedPointsWarning, sweep

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Sends POSIX signals.")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def most_threads():
    import numba
    import scipy.linalg  # noqa: F401
    import threadpoolctl

    from cirq_subpure.simulation import threads

    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return max(numba.get_num_threads(), threads.count(), *pools)


@pytest.fixture
def no_thread_limits(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def test_a_crashed_worker_costs_only_its_own_point(tmp_path, no_thread_limits):
    def work(x):
        if x == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"square": x * x, "threads": most_threads(), "process": os.getpid()}

    with pytest.warns(FailedPointsWarning, match="worker process died"):
        results = sweep({"x": range(5)}, function=work, store=tmp_path / "runs.db", jobs=2)
    assert results["status"].tolist() == ["done", "failed", "done", "done", "done"]
    assert results["square"].dropna().tolist() == [0, 4, 9, 16]
    assert results["threads"].max() <= max(1, os.cpu_count() // 2)
    assert not any(psutil.pid_exists(process) for process in results["process"].dropna())
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]


def test_a_script_needs_no_main_guard_and_is_left_as_it_was(tmp_path):
    script = """
import multiprocessing, os, sys
import joblib
from cirq_subpure.sweeps.sweep import sweep

def squares():
    return sweep({"x": [2, 3]}, function=lambda x: x * x, jobs=2)["value"].tolist()

environment = dict(os.environ)
print(squares())
assert sys.modules["__main__"].squares is squares
assert multiprocessing.get_start_method(allow_none=True) is None
assert os.environ == environment
print(*joblib.Parallel(2)([joblib.delayed(squares)()]))
"""
    (tmp_path / "script.py").write_text(script)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (process.stdout, process.stderr) == (b"[4, 9]\n" * 2, b"")


@pytest.mark.parametrize("interrupt", [False, True])
def test_workers_end_with_their_parent(tmp_path, interrupt):
    script = """
import os, pathlib, signal, sys, time
from cirq_subpure.sweeps.sweep import sweep

def work(x):
    pathlib.Path(f"{os.getpid()}.started").touch()
    time.sleep(100)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    sweep({"x": range(4)}, function=work, store="runs.db", jobs=2)
except KeyboardInterrupt:
    sys.exit(130)
"""
    command = [sys.executable, "-c", script]
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as parent:
        wait_for(lambda: len(list(tmp_path.glob("*.started"))) == 2)
        if interrupt:
            os.killpg(parent.pid, signal.SIGINT)
        else:
            parent.kill()
        # The pipe closes only once every worker has gone.
        _, errors = parent.communicate(timeout=30)
    assert list(Store(tmp_path / "runs.db").statuses().values()) == ["interrupted"] * 2
    if interrupt:
        assert (parent.returncode, errors) == (130, b"")
        assert list(tmp_path.glob("runs.db-*")) == []


@contextlib.contextmanager
def dask_cluster(folder, n_workers=2):
    """A scheduler and its workers on the loopback interface, started as a user would."""
    distributed = pytest.importorskip("distributed")
    folder.mkdir()
    contact = folder / "scheduler.json"
    processes = []

    def start(*arguments):
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *shared]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", contact)
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        for _ in range(n_workers):
            start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(n_workers, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_killed_dask_worker_loses_nothing(tmp_path, no_thread_limits):
    folder = str(tmp_path)

    def work(x):
        with Path(folder, "calls").open("a") as log:
            print(x, file=log)
        if x == 3 and not Path(folder, "killed").exists():
            Path(folder, "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"square": x * x, "threads": most_threads(), "omp": os.getenv("OMP_NUM_THREADS")}

    with dask_cluster(tmp_path / "dask") as (address, workers):
        store = tmp_path / "runs.db"
        results = sweep({"x": range(6)}, function=work, store=store, scheduler=address)
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert results["square"].tolist() == [0, 1, 4, 9, 16, 25]
    assert set(results["threads"]) == {1}
    assert results["omp"].isna().all()
    assert sorted((tmp_path / "calls").read_text().split()) == list("0123345")
    assert list(tmp_path.glob("runs.db-*")) == []


def test_a_worker_that_sees_another_file_at_the_stores_path_is_refused(tmp_path, monkeypatch):
    class Elsewhere(workers.ThisProcess):
        def submit(self, function, task, store, sweep_lock):
            return super().submit(function, task, Store(tmp_path / "other.db"), sweep_lock)

    monkeypatch.setattr(sweeps, "open_workers", lambda jobs, scheduler: Elsewhere())
    with pytest.raises(StoreError, match="A worker does not share"):
        sweep({}, function=lambda: 0, store=tmp_path / "runs.db")
    assert not (tmp_path / "other.db").exists()
