"""What sweeps and their store cost.

    python experiments/benchmarks/sweeps.py [parallel] [cluster] [recording] [reading] [resuming]

With no names, all run. "parallel" needs two idle cores. The stores are made in a temporary
folder and removed; set TMPDIR to measure another disk.
"""

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import distributed
import psutil

import cirq_subpure as sp
from cirq_subpure.recording.journal import open_run
from cirq_subpure.runs.run import identify
from cirq_subpure.store import SqliteRecord

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
RECORD_METHODS = (
    *("add_step", "add_samples", "attach", "attachment"),
    *("find_job", "begin_job", "finish_job", "finish"),
)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def sweep_command(grid, store, jobs=1):
    """The time of `subpure sweep` as a whole process, with one thread for each job."""
    command = [Path(sys.executable).with_name("subpure"), "sweep", grid, "--store", store]
    options = {"env": os.environ | ONE_THREAD, "check": True, "capture_output": True}
    return seconds(lambda: subprocess.run([*command, "--jobs", str(jobs)], **options))


def parallel(folder):
    grid = folder / "grid.toml"
    for data, n_runs in (("bas:8", 500), ("digits", 200)):
        grid.write_text(f'data = "{data}"')
        sweep_command(grid, folder / "warm.db")
        grid.write_text(f'data = "{data}"\n[grid]\nseed = {list(range(n_runs))}')
        one, two = (sweep_command(grid, folder / f"{n_runs}-{jobs}.db", jobs) for jobs in (1, 2))
        print(
            f"{n_runs} runs of {data}: {one:.1f} s with 1 job, {two:.1f} s with 2, {one / two:.2f}x"
        )


def processor_seconds(call):
    """Of this process, and of those that it has started."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    call()
    own, *others = (
        sum(process.cpu_times()[:2]) - start
        for process, start in zip(processes, before, strict=True)
    )
    return own, sum(others)


def cluster(folder):
    """The scheduler runs in this process, so it counts as part of the sweep's."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as dask:
        for backend in ("exact", "shots"):
            times = []
            for scheduler in (None, dask.scheduler_address):
                store = folder / f"{len(times)}.db"
                fixed = {"data": "bas:4", "backend": backend, "scheduler": scheduler}
                sweep = functools.partial(sp.sweep, store=store, **fixed)
                sweep({"seed": [0]})
                times.append(processor_seconds(functools.partial(sweep, {"seed": [1, 2, 3, 4]})))
            (alone, _), (served, worked) = times
            print(
                f"bas:4, {backend}: a run takes {alone / 4:.2f} s of CPU in one process; on Dask "
                f"{worked / 4:.2f} s on the worker and {served / 4:.2f} s in this process"
            )


class Stopwatch:
    """Adds up the time inside a store's methods, less the work that they are asked to do."""

    def __init__(self):
        self.total = 0.0

    def timed(self, method, sign=1):
        def call(*args, **kwargs):
            start = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                self.total += sign * (time.perf_counter() - start)

        return call

    @contextlib.contextmanager
    def installed(self):
        remember, record = self.timed(SqliteRecord.remember), sp.Store.record

        @contextlib.contextmanager
        def timed_record(*args, **kwargs):
            stack = contextlib.ExitStack()
            yield self.timed(stack.enter_context)(record(*args, **kwargs))
            self.timed(stack.close)()

        methods = {name: self.timed(getattr(SqliteRecord, name)) for name in RECORD_METHODS}
        methods["remember"] = lambda own, key, compute: remember(own, key, self.timed(compute, -1))
        with (
            mock.patch.multiple(SqliteRecord, **methods),
            mock.patch.object(sp.Store, "record", timed_record),
        ):
            yield


def recording(folder):
    for data, backend in itertools.product(("bas:4", "bas:8"), ("exact", "shots")):
        store = sp.Store(folder / f"{data[-1]}{backend}.db")
        warm, *timed = (
            functools.partial(sp.run, {"data": data, "backend": backend, "seed": seed}, store)
            for seed in range(4)
        )
        warm()
        stopwatch = Stopwatch()
        with stopwatch.installed():
            total = sum(map(seconds, timed))
        print(
            f"{data}, {backend}: a run takes {total / 3:.2f} s, {stopwatch.total / total:.1%} of "
            f"it recording; {len(store.jobs()) // 4} jobs, {store.path.stat().st_size / 4e6:.1f} MB"
        )


def filled(path, n_runs):
    """A store of finished runs, all given one real run's metrics so that rows are full-sized."""
    row = sp.run({"data": "bas:4"}, path)
    store = sp.Store(path)
    fixed = list(row)[: list(row).index("input_purity")]
    metrics = {name: value for name, value in row.items() if name not in fixed}
    for seed in range(1, n_runs):
        with open_run(store, identify(sp.Settings(data="bas:4", seed=seed), store)) as journal:
            journal.record.finish(metrics)
    return store


def reading(folder):
    store = filled(folder / "runs.db", 10_000)
    times = sorted(seconds(store.runs) for _ in range(5))
    print(f"runs() of shape {store.runs().shape}: {times[2]:.2f} s, the median of 5")


def resuming(folder):
    store = filled(folder / "runs.db", 1000)
    grid = folder / "grid.toml"
    grid.write_text(f'data = "bas:4"\n[grid]\nseed = {list(range(1000))}')
    times = sorted(sweep_command(grid, store) for _ in range(5))
    print(f"A finished sweep of 1000 points, as a whole process: {times[2]:.2f} s, the median of 5")


def main():
    benchmarks = {each.__name__: each for each in (parallel, cluster, recording, reading, resuming)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
    for name in parser.parse_args().names or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder))


if __name__ == "__main__":
    main()
