"""Requests of many jobs: their size, their programs, their overlap and their ledger."""

import contextlib

import cirq
import cirq_google
import grpc
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import Table
from cirq_subpure.errors import SamplerError
from cirq_subpure.google import chip
from cirq_subpure.store import packing
from tests.google.engine_child import backend_at, fit
from tests.google.engine_service import Refusal

QUBIT = cirq.LineQubit(0)
CIRCUIT = measured(cirq.ry(sympy.Symbol("t"))(QUBIT), [QUBIT])


@pytest.fixture
def a_job_a_point(monkeypatch):
    monkeypatch.setattr(chip, "MAX_SHOTS", 100)


def measure(backend, n_points, store=None):
    """Prepares a pattern of bits, one at each point, and checks that they come back in order."""
    bits = np.random.default_rng(0).integers(2, size=n_points)
    angles = Table(("t",), np.pi * bits[:, None])
    if store is None:
        counts = backend.start(CIRCUIT, angles, purpose="test")()
    else:
        # Left unfinished, as by an interruption.
        with contextlib.suppress(KeyboardInterrupt), sp.experiment("bits", store) as run:
            counts = run.using(backend).start(CIRCUIT, angles, purpose="test")()
            raise KeyboardInterrupt
    assert list(counts.outcome) == list(bits)


def submissions(store):
    (run_id,) = store.runs()["run_id"]
    return store.attachment(run_id, "engine_jobs")


@pytest.mark.slow
def test_a_request_of_over_five_minutes_is_cut_into_jobs(service):
    qubits = cirq.LineQubit.range(2)
    steps = [cirq.ry(sympy.Symbol("t")).on_each(qubits), cirq.CZ(*qubits)]
    circuit, angles = measured(steps * 250, qubits), Table(("t",), np.zeros((1500, 1)))
    backend = backend_at(service.port)
    assert cirq_google.engine.estimate_run_sweep_time(circuit, angles.to_sweep(), 1) > 300
    counts = backend.start(circuit, angles, purpose="test", repetitions=1)()
    assert (counts.n_points, len(service.executions)) == (1500, 2)


@pytest.mark.slow
def test_an_oversized_message_is_refused_at_once(service, monkeypatch, pauses):
    monkeypatch.setattr(chip, "MAX_BYTES", 10**8)
    long_name = "t" * 11_000_000
    circuit = measured(cirq.X(QUBIT), [QUBIT])
    with pytest.raises(SamplerError, match=r"refused .*larger than max"):
        backend_at(service.port).start(circuit, Table((long_name,), np.ones((1, 1))), purpose="a")()
    assert not pauses


def test_a_circuit_is_uploaded_once(service, store):
    encoder = fit(backend_at(service.port), store)
    circuits = {each.circuit.freeze() for each in service.executions}
    assert service.calls["CreateQuantumProgram"] == len(circuits) < len(service.executions)
    assert sorted(store.attachments(encoder.run_id_)).count("engine_jobs") == 1

    last = submissions(store)[-1]
    job = service.engine().get_program(last["program_id"]).get_job(last["engine_id"])
    assert job.status() == "SUCCESS"


@pytest.mark.slow
@pytest.mark.parametrize(("n_jobs", "together"), [(7, 7), (103, 100)])
def test_a_requests_jobs_are_in_flight_together(service, a_job_a_point, n_jobs, together):
    measure(backend_at(service.port), n_jobs)
    assert (len(service.executions), service.most_in_flight) == (n_jobs, together)


def test_a_job_is_waited_for(service):
    service.latency = 0.2
    service.before["GetQuantumResult"] = lambda _: polls.append(service.calls["GetQuantumJob"])
    polls = []
    measure(backend_at(service.port), 1)
    assert polls == [service.calls["GetQuantumJob"]]


def test_waiting_for_one_job_takes_nothing_from_the_deadline_of_the_next(
    service, a_job_a_point, pauses
):
    service.before["GetQuantumResult"] = lambda _: pauses.append(15)
    measure(backend_at(service.port, deadline=20), 4)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["CreateQuantumJob", "GetQuantumJob", "GetQuantumResult"])
def test_jobs_left_in_flight_are_collected_and_not_paid_for_again(
    service, store, a_job_a_point, step
):
    def refuse(call):
        if call == 5:
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, "not now")

    service.before[step] = refuse
    with pytest.raises(SamplerError, match="not now"):
        measure(backend_at(service.port, jobs_in_flight=3), 12, store)
    backend = backend_at(service.port, jobs_in_flight=3)
    measure(backend, 12, store)
    assert backend.spent == service.shots == 1200
    assert list(store.jobs()["status"]) == ["done"] * 12
    assert {row["engine_id"] for row in submissions(store)} == {
        each.job_id for each in service.executions
    }


def test_new_jobs_may_follow_stored_ones_that_are_not_yet_collected(service, store, a_job_a_point):
    service.after["CreateQuantumJob"] = lambda call: call == 3 and service.executions[-1].fail()
    with pytest.raises(SamplerError, match="fridge"):
        measure(backend_at(service.port, jobs_in_flight=1), 6, store)
    backend = backend_at(service.port)
    measure(backend, 6, store)
    assert backend.spent == service.shots == 700


def test_a_job_reads_and_writes_no_more_for_the_jobs_before_it(
    service, tmp_path, a_job_a_point, monkeypatch
):
    def characters(n_jobs):
        texts.clear()
        measure(backend_at(service.port), n_jobs, tmp_path / f"{n_jobs}.db")
        return sum(map(len, texts))

    def pack(value, original=packing.pack):
        texts.append(original(value)[0])
        return original(value)

    def unpack(text, connection, original=packing.unpack):
        texts.append(text)
        return original(text, connection)

    texts = []
    monkeypatch.setattr(packing, "pack", pack)
    monkeypatch.setattr(packing, "unpack", unpack)
    assert characters(20) <= 4 * characters(5)
