"""What jobs on the Quantum Engine cost the client, against the tests' loopback service.

    python -m experiments.benchmarks.engine [growth] [latency]

With no names, both run. The service has a process of its own, so its work is not counted. Stores
are made in a temporary folder and removed; set TMPDIR to measure another disk.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

import cirq_subpure as sp
from cirq_subpure.recording.journal import open_run
from tests.google.engine_service import PROCESSOR, Service, engine_at

N_JOBS, JOBS_A_BLOCK = 2000, 250
LATENCY = 1.0


def serve(latency, pipe):
    service = Service(latency)
    pipe.send(service.port)
    pipe.recv()
    service.stop()


@contextlib.contextmanager
def loopback_backend(latency=0.0):
    """A backend on a new service, whose jobs each take `latency` seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(latency, theirs), daemon=True)
    process.start()
    try:
        yield sp.google.processor(engine_at(ours.recv()), PROCESSOR, 100, 10**9, mitigate=False)
    finally:
        ours.send("stop")
        process.join()


def states(n_samples):
    return np.random.default_rng(0).random((n_samples, 4))


def growth():
    """The CPU time of each job in one long stored run."""
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        loopback_backend() as backend,
        open_run(Path(folder, "runs.db"), {}, "growth") as journal,
    ):
        recorded = backend.recording(journal)
        objective = sp.PurityObjective(sp.ladder_ansatz(2, 1), states(4), backend=recorded)
        objective.estimate(rng.random(2))
        for first in range(0, N_JOBS, JOBS_A_BLOCK):
            start = time.process_time()
            for _ in range(JOBS_A_BLOCK):
                objective.estimate(rng.random(2))
            each = (time.process_time() - start) / JOBS_A_BLOCK
            print(
                f"Jobs {first + 1:,} to {first + JOBS_A_BLOCK:,}: {1000 * each:.1f} ms of CPU each"
            )


def latency():
    """The time of one request that is cut into many jobs."""
    with loopback_backend(LATENCY) as backend:
        backend.points_per_job = lambda job: 1
        objective = sp.PurityObjective(sp.ladder_ansatz(2, 1), states(20), backend=backend)
        objective.estimate(np.zeros(2))
        for in_flight in (100, 1):
            backend.jobs_in_flight = in_flight
            start = time.perf_counter()
            objective.estimate(np.zeros(2))
            seconds = time.perf_counter() - start
            print(f"20 jobs of {LATENCY:g} s, at most {in_flight} in flight: {seconds:.1f} s")


BENCHMARKS = {"growth": growth, "latency": latency}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    for name in parser.parse_args().names or BENCHMARKS:
        BENCHMARKS[name]()
