"""Sweeps on a Dask cluster, on the loopback interface, whose workers see none of our files."""

import collections
import contextlib
import json
import os
import signal
import threading
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import PIL.Image
import pytest

import cirq_subpure as sp
from cirq_subpure.store import Record
from cirq_subpure.sweeps.rpc import Connection, Server
from cirq_subpure.sweeps.sweep import FailedPointsWarning
from cirq_subpure.sweeps.task import Task
from tests.sweeps.test_runs import SMALL, assert_same_results
from tests.sweeps.test_workers import most_threads, wait_for

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="Sends POSIX signals.")

# Whatever a path says, a worker can open no database, and no file in a folder called "private".
BLINDFOLD = """
import sys
from cirq_subpure.startup import collect_garbage_seldom

collect_garbage_seldom()

def refuse(event, args):
    if event == "sqlite3.connect" or (event == "open" and "/private/" in str(args[0])):
        raise PermissionError(f"A worker cannot see {args[0]}.")

sys.addaudithook(refuse)
"""


class Cluster:
    """A scheduler and its workers, started by Dask's own commands."""

    def __init__(self, folder, start_python):
        self.folder, self.processes, self._start_python = folder, [], start_python
        (folder / "blindfold.py").write_text(BLINDFOLD)

    def start(self):
        self.close()
        contact = self.folder / "scheduler.json"
        contact.unlink(missing_ok=True)
        self._dask("scheduler", "--port", "0", "--scheduler-file", contact)
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        self.address = json.loads(contact.read_text())["address"]

    def fill_up(self):
        """Starts workers until there are two."""
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
        while self.n_workers < 2:
            self._dask("worker", self.address, *options, "--preload", "blindfold.py")
        with distributed.Client(self.address, set_as_default=False) as client:
            wait_for(lambda: len(client.nthreads()) == 2)

    @property
    def n_workers(self):
        return sum(process.is_alive() for process in self.processes[1:])

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.processes = []

    def _dask(self, command, *arguments):
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        code = f"from distributed.cli.dask_{command} import main; main()"
        with contextlib.chdir(self.folder):
            self.processes.append(self._start_python(code, *arguments, *shared))


@pytest.fixture(scope="module")
def started(tmp_path_factory, start_python):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("dask"), start_python)) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def cluster(started, tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    monkeypatch.chdir(tmp_path / "private")
    if not started.processes[0].is_alive():
        started.start()
    started.fill_up()
    return started


@pytest.fixture
def served(monkeypatch):
    """Counts the calls that reach this process by their names, and their batches."""
    counts = collections.Counter()

    def counting(name):
        method = getattr(Server, name)

        def counted(*args, **kwargs):
            counts[name] += 1
            if name == "answer":
                counts["calls"] += len(args[1])
            return method(*args, **kwargs)

        return counted

    for name in ("answer", "open_record", "open_file", "open_array"):
        monkeypatch.setattr(Server, name, counting(name))
    return counts


def write_data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(16, 8))).add_prefix("x").assign(label=list("ab") * 8)
    table.to_csv("table.csv", index=False)
    for number in range(12):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(1, 256, (4, 4), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(f"images/{number % 2}/{number}.png")


@pytest.mark.slow
def test_a_sweep_that_loses_a_worker_in_a_run_equals_a_local_one(cluster, served, monkeypatch):
    write_data()
    data = [str(Path("table.csv").absolute()), "images"]
    grid = {"backend": ["shots", "exact"]} | SMALL | {"data": data, "restarts": 1}
    assert set(sp.sweep(grid, store="local.db")["status"]) == {"done"}
    end_job, finished = Record.end_job, collections.Counter()
    n_calls = collections.Counter()
    both_midway = threading.Barrier(2, cluster.processes[-1].kill, timeout=60)

    def kill_one_midway(record, job_id, *args, **kwargs):
        finished[job_id] += 1
        n_calls[record] += 1
        if n_calls[record] == 5 and len(n_calls) <= 2:
            both_midway.wait()
        end_job(record, job_id, *args, **kwargs)

    # Every job is then sent at once, so the worker is killed with its run part recorded.
    with distributed.Client(cluster.address, set_as_default=False) as client:
        patch = "import cirq_subpure.sweeps.rpc as rpc; rpc.BATCH_SECONDS = {}"
        client.run(exec, patch.format(0), {})
        monkeypatch.setattr(Record, "end_job", kill_one_midway)
        sp.sweep(grid, store="runs.db", scheduler=cluster.address)
        client.run(exec, patch.format(0.5), {})
    assert cluster.n_workers == 1
    assert_same_results("runs.db", "local.db")
    assert served["open_record"] == 5
    assert max(finished.values()) == 1
    # Each worker got one, and the survivor then got the other.
    assert served["open_file"] == 3
    assert list(Path().glob("runs.db-*")) == []


@pytest.mark.slow
def test_steps_and_simulated_jobs_travel_in_batches(cluster, served):
    grid = SMALL | {"backend": "shots", "max_steps": 40}
    assert sp.sweep(grid, scheduler=cluster.address)["status"].item() == "done"
    assert served["answer"] < served["calls"] / 5


@pytest.mark.slow
def test_a_function_gets_its_files_and_arrays_once_a_worker(cluster, served):
    def total(x, files, weights, word):
        weights[0] += x
        numbers = np.loadtxt(files["numbers"][0])
        name = Path(files["numbers"][0]).name
        return {"total": numbers.sum() + weights.sum(), "name": name, "echo": word}

    np.savetxt("numbers.txt", [1, 2, 3])
    Path("ladder").touch()
    fixed = {"files": {"numbers": ["numbers.txt"]}, "weights": np.ones(2**21), "word": "ladder"}
    results = sp.sweep({"x": range(6)}, function=total, scheduler=cluster.address, **fixed)
    assert results["total"].tolist() == [6 + 2**21 + x for x in range(6)]
    assert set(results["name"] + results["echo"]) == {"numbers.txtladder"}
    assert (served["open_file"], served["open_array"]) == (2, 2)


def test_a_file_that_changes_before_it_is_sent_fails_its_point(cluster):
    def change(progress):
        Path("number.txt").write_text("22")

    Path("number.txt").write_text("1")
    options = {"scheduler": cluster.address, "on_progress": change}
    with pytest.warns(FailedPointsWarning, match="number.txt changed during the sweep"):
        sp.sweep({"file": "number.txt"}, function=lambda file: np.loadtxt(file), **options)


def test_a_failure_comes_back_with_its_name_and_traceback(cluster):
    def work(x):
        class OddError(Exception):
            def __init__(self, first, second):
                super().__init__(f"{first} and {second}")

        if x:
            raise OddError("this", "that")
        return {"threads": most_threads(), "omp": os.getenv("OMP_NUM_THREADS")}

    with pytest.warns(FailedPointsWarning, match="OddError: this and that"):
        results = sp.sweep({"x": [0, 1]}, function=work, store="runs.db", scheduler=cluster.address)
    assert "in work" in sp.Store("runs.db").attachment(results["run_id"][1], "traceback")
    assert results["threads"][0] == 1
    assert results["omp"].isna().all()


def paying(bill, after_each):
    """A function that buys five jobs, and writes a line on `bill` as each is sent."""

    def work(run):
        class Fridge(cirq.Sampler):
            def run_sweep(self, program, params, repetitions=1):
                with Path(bill).open("a") as log:
                    print(os.getpid(), file=log)
                return cirq.Simulator(seed=0).run_sweep(program, params, repetitions)

        backend = run.using(sp.Sampled(Fridge(), name="fridge"))
        qubit = cirq.LineQubit(0)
        for number in range(5):
            backend.run(cirq.Circuit(cirq.rx(number)(qubit), cirq.measure(qubit)), repetitions=10)
            after_each(len(Path(bill).read_text().split()))

    return work


# Kills itself as it is asked to record the third job, which the worker must then never send.
DYING_SWEEP = """
import itertools, signal, sys
import cirq_subpure as sp
from cirq_subpure.store.record import Record
from tests.sweeps.test_cluster import paying

calls, save_job = itertools.count(1), Record.save_job

def begin_or_die(*args, **kwargs):
    if next(calls) == 3:
        signal.raise_signal(signal.SIGKILL)
    save_job(*args, **kwargs)

Record.save_job = begin_or_die
sp.sweep({}, function=paying(sys.argv[1], bool), store="runs.db", scheduler=sys.argv[2])
"""


@pytest.mark.slow
def test_a_worker_sends_nothing_once_its_sweep_has_gone(cluster, tmp_path, start_python):
    def n_running(dask_worker):
        return len(dask_worker.active_threads)

    bill = tmp_path / "bill"
    process = start_python(DYING_SWEEP, bill, cluster.address)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    with distributed.Client(cluster.address, set_as_default=False) as client:
        wait_for(lambda: not any(client.run(n_running).values()))
    assert len(bill.read_text().split()) == 2
    assert sp.Store("runs.db").jobs()["status"].tolist() == ["done"] * 2


def test_ctrl_c_lets_go_of_the_runs_in_flight(cluster):
    def work(x, run):
        while x:
            run.using(sp.Exact()).open_run.record.attach("beat", x, durable=True)

    def interrupt(progress):
        if progress.done:
            wait_for(lambda: "running" in sp.Store("runs.db").statuses().values())
            raise KeyboardInterrupt

    options = {"store": "runs.db", "scheduler": cluster.address, "on_progress": interrupt}
    with pytest.raises(KeyboardInterrupt):
        sp.sweep({"x": [0, 1]}, function=work, **options)
    assert sorted(sp.Store("runs.db").statuses().values()) == ["done", "interrupted"]


@pytest.mark.slow
def test_a_killed_workers_paid_jobs_are_not_bought_again(cluster, tmp_path):
    def die_after_the_third(n_billed):
        if n_billed == 3 and str(os.getpid()) in Path(bill).read_text().split():
            os.kill(os.getpid(), signal.SIGKILL)

    bill = str(tmp_path / "bill")
    work = paying(bill, die_after_the_third)
    results = sp.sweep({}, function=work, store="runs.db", scheduler=cluster.address)
    assert list(collections.Counter(Path(bill).read_text().split()).values()) == [3, 2]
    assert results[["status", "n_jobs"]].to_numpy().tolist() == [["done", 5]]
    assert sp.Store("runs.db").jobs()["status"].tolist() == ["done"] * 5


def test_losing_the_scheduler_ends_the_sweep(cluster):
    def kill_scheduler(progress):
        if progress.done == 1:
            cluster.processes[0].kill()

    options = {"store": "runs.db", "scheduler": cluster.address, "on_progress": kill_scheduler}
    with pytest.raises(ConnectionError, match="Lost the Dask scheduler"):
        sp.sweep({"x": range(50)}, function=lambda x: x, **options)
    assert set(sp.Store("runs.db").statuses().values()) <= {"done", "interrupted"}


def test_a_point_is_noted_as_failed_though_its_last_write_was_refused(tmp_path):
    store = sp.Store(tmp_path / "runs.db")
    recorder = Connection(Server(Task(None, None, set()), store).answer, tmp_path)
    with pytest.raises(ValueError, match="cannot hold"), recorder.record({}, "") as record:
        record.attach("bad", object())
    with recorder.record({}, "") as record:
        record.fail("KeyError")
    assert store.statuses() == {record.run_id: "failed"}
