"""Each documented way to pay for shots. Run under release 0.2.0, this wrote paid_0_2.db.gz.

The store has each way twice: finished on the sampler or in the project "finished", and on
"interrupted" stopped by a fault in the job numbered `FAULT`. paid_0_2_late.db.gz has those of
`LATE_FAULTS`, stopped while their classifier trained.
"""

import contextlib
import gzip
import json
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import cirq
import sympy

import cirq_subpure as sp
from tests.google.engine_service import PROCESSOR, Service, engine_at

FIXTURE = Path(__file__).with_name("paid_0_2.db.gz")
LATE_FIXTURE = FIXTURE.with_name("paid_0_2_late.db.gz")
FAULT = 3
X, y = sp.datasets.bars_and_stripes(2, n_samples=6, noise=0.1, random_state=0)
QUICK = {"depth": 1, "restarts": 1, "max_steps": 3}
RUN = {"data": "noisy-bas:2", "n_samples": 10, "baselines": False, **QUICK}
RABI = cirq.Circuit(cirq.rx(sympy.Symbol("t"))(cirq.q(0)), cirq.measure(cirq.q(0), key="m"))


class Lab(cirq.Sampler):
    """Counts what it would bill. The calls numbered in `faults` raise, after being billed."""

    def __init__(self, faults=(), error=RuntimeError):
        self.shots, self.calls, self.faults, self.error = 0, 0, faults, error
        self.simulator = sp.SweepSimulator(seed=0)

    def run_sweep(self, program, params, repetitions=1):
        self.calls += 1
        self.shots += len(list(cirq.to_resolvers(params))) * repetitions
        if self.calls in self.faults:
            raise self.error("The line is down.")
        return self.simulator.run_sweep(program, params, repetitions)


def scan(backend):
    return sum(backend.run(RABI, {"t": t}, 50).measurements["m"].mean() for t in (1, 2, 1, 3))


def scanned(point, run):
    return {"flips": scan(run.backend)}


def run(store, backend):
    sp.run({**RUN, "backend": backend}, store)


def run_sweep(store, backend):
    sp.sweep({"seed": [1]}, store=store, backend=backend, **RUN)


def fit(store, backend):
    encoder = sp.SubsystemEncoder(**QUICK, backend=backend, store=store, random_state=0)
    sp.CompressedClassifier(encoder, restarts=1, max_steps=2, random_state=0).fit(X, y)


def evaluate(store, backend):
    sp.SubsystemEncoder(**QUICK, store=store, random_state=0).fit(X).evaluate(X, backend=backend)


def apply(store, backend):
    sp.apply(store, sp.run(RUN, store)["run_id"], X, labels=y, backend=backend)


def experiment(store, backend):
    with sp.experiment("scan", store, backend=backend, qubit=0) as run:
        sp.SubsystemEncoder(**QUICK, backend=run.backend, random_state=0).fit(X)
        run.record(flips=scan(run.backend))


def using(store, backend):
    with sp.experiment("joined", store, sampler_name=backend.name) as run:
        run.record(flips=scan(run.using(backend)))


def function_sweep(store, backend):
    sp.sweep({"point": [0]}, function=scanned, store=store, backend=backend)


ON_A_SAMPLER = [run, run_sweep, fit, evaluate, apply, experiment, using, function_sweep]


LATE_FAULTS = {run: 12, fit: 8}


def engine_run(store, service, seed):
    settings = {"backend": f"engine:lab/{PROCESSOR}", "repetitions": 200, "seed": seed}
    with mock.patch.object(sp.google, "connect", lambda project: engine_at(service.port)):
        sp.run({**RUN, **settings, "max_repetitions": 5_000_000, "yes": True}, store)


def _write(store):
    totals = {}
    for way in ON_A_SAMPLER:
        whole = Lab()
        way(store, sp.Sampled(whole, 50, name="finished"))
        totals[way.__name__] = whole.calls
        with contextlib.suppress(sp.SamplerError):
            way(store, sp.Sampled(Lab([FAULT]), 50, name="interrupted"))
    service = Service()
    engine_run(store, service, seed=0)
    # In the middle of the twirled jobs of its evaluation.
    service.after["CreateQuantumJob"] = lambda call: (
        store.jobs()["purpose"].iloc[-1] == "purity" and service.executions[-1].fail()
    )
    with contextlib.suppress(sp.SamplerError):
        engine_run(store, service, seed=1)
    service.stop()
    return totals


def _write_late(store):
    for way, fault in LATE_FAULTS.items():
        with contextlib.suppress(sp.SamplerError):
            way(store, sp.Sampled(Lab([fault]), 50, name="interrupted"))


if __name__ == "__main__":
    for fixture, write in (FIXTURE, _write), (LATE_FIXTURE, _write_late):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            store = sp.Store(Path(folder, "runs.db"))
            print(json.dumps(write(store)))
            fixture.write_bytes(gzip.compress(store.path.read_bytes()))
