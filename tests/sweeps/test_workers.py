"""Sweeps in other processes, some of which are killed."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from cirq_subpure import limits
from cirq_subpure.store import Store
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


@pytest.mark.slow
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


def test_a_function_that_needs_no_cirq_does_not_wait_for_it():
    results = sweep({"name": ["cirq"]}, function=lambda name: int(name in sys.modules), jobs=2)
    assert results["value"].item() == 0


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_is_left_as_it_was(tmp_path):
    script = """
import multiprocessing, os, sys
import joblib
from cirq_subpure.sweeps.sweep import sweep

def squares():
    return sweep({"x": [3]}, function=lambda x: x * x, jobs=2)["value"].tolist()

environment = dict(os.environ)
print(squares())
assert sys.modules["__main__"].squares is squares
assert multiprocessing.get_start_method(allow_none=True) is None
assert os.environ == environment
print(*joblib.Parallel(2)([joblib.delayed(squares)()]))
"""
    (tmp_path / "script.py").write_text(script)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (process.stdout, process.stderr) == (b"[9]\n" * 2, b"")


@pytest.mark.slow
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


@pytest.mark.usefixtures("shared_workers")
def test_a_point_too_large_for_its_share_of_memory_runs_later_and_alone(tmp_path):
    def ask(share):
        free = min(limits._free_to_all())[0]
        limits.check_memory(share * free, "The point")
        return share

    store = Store(tmp_path / "runs.db")
    with pytest.warns(FailedPointsWarning, match="1 of 4 points failed.*The point would need"):
        results = sweep({"share": [0.6, 0.1, 2, 0.2]}, function=ask, store=store, jobs=2)
    assert results["status"].tolist() == ["done", "done", "failed", "done"]
    assert results["finished"].idxmax() == 0
