"""An observable must have one name and one circuit, whatever the seed of Python's hashes."""

import cirq
import numpy as np

import cirq_subpure as sp
from cirq_subpure.backends.request import Request

LINE = cirq.LineQubit.range(6)
OBSERVABLES = {"x": cirq.PauliString(cirq.X.on_each(LINE))}


def test_its_name():
    assert Request.of([], None, OBSERVABLES, 6).describe()["observables"] == "c1995f6c7c17d45f"


def test_its_qubits_are_turned_and_read_in_order():
    X, backend = [np.eye(128)[0]], sp.Sampled(sp.SweepSimulator(0), 10)
    encoder = sp.TrashAutoencoder(trash=[6], depth=0, random_state=0).fit(X)
    encoder.evaluate(X, backend=backend, figures=[], observables=OBSERVABLES)
    ((job, _),) = backend.jobs
    assert list(job.detail.terms.values()) == [[(1, [0, 1, 2, 3, 4, 5])]]
    for moment in job.circuit:
        turned = [op.qubits for op in moment if isinstance(op.gate, cirq.SingleQubitCliffordGate)]
        assert turned == sorted(turned)
