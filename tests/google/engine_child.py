"""The fit that the tests interrupt. As a script, it is the client that they kill."""

import sys

import cirq_subpure as sp
from tests.google.engine_service import PROCESSOR, engine_at

X, y = sp.datasets.bars_and_stripes(2, n_samples=4, random_state=0)


def backend_at(port, max_repetitions=100_000, **options):
    # The check's jobs would come first, and most tests count jobs.
    options = {"deadline": 20, "check": False, **options}
    return sp.google.processor(engine_at(port), PROCESSOR, 100, max_repetitions, **options)


def fit(backend, store=None, max_steps=3):
    options = {"depth": 1, "restarts": 1, "max_steps": max_steps, "random_state": 0}
    return sp.SubsystemEncoder(**options, backend=backend, store=store).fit(X)


if __name__ == "__main__":
    fit(backend_at(int(sys.argv[1])), sys.argv[2])
