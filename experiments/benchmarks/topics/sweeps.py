"""Sweeps in one process, in several and on Dask, and what recording costs a run."""

import contextlib
import functools
import time
from pathlib import Path
from unittest import mock

from cases import Figures, case, median_seconds, seconds
from inputs import SEED, new_stores, random_states
from processes import subpure

import cirq_subpure as sp
from cirq_subpure.store import Record

TOPIC = "Sweeps"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
RECORD_METHODS = (
    *("add_step", "add_samples", "attach", "attachment", "evaluation", "add_evaluation"),
    *("job", "jobs_of", "spending", "save_job", "end_job", "outdate_job", "finish"),
)


@case("`subpure sweep --jobs 2`: {1} runs of {0}", ("bas:8", 10))
def in_parallel(data, n_runs):
    """Needs two idle cores. Each job has one thread."""
    Path("grid.toml").write_text(f'data = "{data}"\n[grid]\nseed = {list(range(n_runs))}')

    def sweep(jobs):
        line = f"sweep grid.toml --jobs {jobs} --store {jobs}.db"
        return seconds(lambda: subpure(line, **ONE_THREAD))

    subpure(f"run {data}")  # Compiles the kernels, if nothing has yet.
    one, two = sweep(1), sweep(2)
    return Figures(two, f"{one / two:.2f}× one job", peak_bytes=0)


@case("{} runs from shots on one Dask worker", (4,))
def on_dask(n_runs):
    import distributed  # Not there in the environment of G and S.

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": Path.cwd()}
    grid, stores = {"seed": range(n_runs)}, new_stores()

    def sweep(scheduler):
        fixed = {"data": "bas:4", "backend": "shots", "scheduler": scheduler}
        return median_seconds(lambda: sp.sweep(grid, store=next(stores), **fixed))

    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        remote, local = sweep(cluster.scheduler_address), sweep(None)
    return Figures(remote, f"{remote / local:.1f}× the local time")


def initial_purity(angle, X):
    ansatz = sp.ladder_ansatz(4, 1)
    return sp.PurityObjective(ansatz, X).value([angle] * len(ansatz.names))


@case("Your own function at {:,} points", (1000,))
def own_function(n_points):
    grid, stores = {"angle": [point / n_points for point in range(n_points)]}, new_stores()
    X = random_states(20, 4)
    return lambda: sp.sweep(grid, function=initial_purity, store=next(stores), X=X)


class Stopwatch:
    """Adds up the time inside a store's methods."""

    def __init__(self):
        self.total = 0.0

    def timed(self, method):
        def call(*args, **kwargs):
            start = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                self.total += time.perf_counter() - start

        return call

    @contextlib.contextmanager
    def installed(self):
        record = sp.Store.record

        @contextlib.contextmanager
        def timed_record(*args, **kwargs):
            stack = contextlib.ExitStack()
            yield self.timed(stack.enter_context)(record(*args, **kwargs))
            self.timed(stack.close)()

        methods = {name: self.timed(getattr(Record, name)) for name in RECORD_METHODS}
        with (
            mock.patch.multiple(Record, **methods),
            mock.patch.object(sp.Store, "record", timed_record),
        ):
            yield


@case("A run of {}, {}", ("bas:8", "shots"))
def recording(data, backend, n_runs=3):
    first, *later = (
        functools.partial(sp.run, {"data": data, "backend": backend, "seed": SEED + i}, "runs.db")
        for i in range(1 + n_runs)
    )
    first()
    stopwatch = Stopwatch()
    with stopwatch.installed():
        total = sum(map(seconds, later))
    return Figures(total / n_runs, f"{stopwatch.total / total:.0%} is recording")
