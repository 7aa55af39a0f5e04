"""Faults on the way to the Engine end in the result of a faultless run, or in a clear error."""

import itertools
import random
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import grpc
import numpy as np
import pytest
from cirq_google.api import v2

from cirq_subpure.errors import BudgetError, SamplerError
from tests.google.engine_child import backend_at, fit
from tests.google.engine_service import Refusal, Service, State

pytestmark = pytest.mark.slow

STEPS = ["CreateQuantumProgram", "CreateQuantumJob", "GetQuantumJob", "GetQuantumResult"]
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def assert_as_if_faultless():
    """The service's shots are seeded, so the same jobs in the same order give the same model."""
    calm = Service()
    expected = fit(backend_at(calm.port))
    calm.stop()

    def check(service, encoder):
        assert [e.content for e in service.executions] == [e.content for e in calm.executions]
        np.testing.assert_array_equal(encoder.angles_, expected.angles_)
        assert encoder.circuit_ == expected.circuit_

    return check


def at(number, action):
    return lambda call: action() if call == number else None


def refuse(*status):
    def fault(*_):
        raise Refusal(*status)

    return fault


def spoil(service, number, damage):
    service.after["CreateQuantumJob"] = at(number, lambda: damage(service.executions[-1]))


def failure_of(backend, store, match):
    with pytest.raises(SamplerError, match=match) as caught:
        fit(backend, store)
    assert "\n" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize("step", STEPS)
def test_a_connection_dropped_before_the_reply(service, step, assert_as_if_faultless):
    def drop():
        service.stop()
        restart.start()

    restart = threading.Timer(0.2, service.start)
    service.after[step] = at(1, drop)
    encoder = fit(backend_at(service.port))
    restart.join()
    needed = service.programs if step == "CreateQuantumProgram" else service.executions
    assert service.calls[step] > len(needed)
    assert_as_if_faultless(service, encoder)


def test_passing_refusals_are_outlasted(service, pauses, capsys, assert_as_if_faultless):
    codes = "UNAVAILABLE INTERNAL UNKNOWN DEADLINE_EXCEEDED"
    faults = {1 + i: refuse(Code[code]) for i, code in enumerate(codes.split())}
    service.before = dict.fromkeys(STEPS, lambda call: faults.get(call, int)())
    global_state = random.getstate()
    assert_as_if_faultless(service, fit(backend_at(service.port, deadline=3600)))
    assert random.getstate() == global_state
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "ABORTED", "CANCELLED"])
def test_other_refusals_are_not_repeated(service, store, pauses, code, assert_as_if_faultless):
    service.before["CreateQuantumJob"] = at(2, refuse(Code[code], "not this one"))
    failure_of(backend_at(service.port), store, "refused .* not this one")
    assert service.calls["CreateQuantumJob"] == 2
    backend = backend_at(service.port)
    assert_as_if_faultless(service, fit(backend, store))
    assert backend.spent == service.shots


@pytest.mark.parametrize("code", ["INVALID_PROGRAM", "INVALID_RUN_CONTEXT"])
def test_an_invalid_job_is_not_paid_for_again(service, store, code):
    spoil(service, 2, lambda each: each.fail(code, "no such gate"))
    for _ in range(2):
        error = failure_of(backend_at(service.port), store, f"{code}: no such gate.*exclude")
        assert "retries" not in str(error)
    assert len(service.executions) == 2


def test_a_program_deleted_from_the_engine_is_uploaded_again(service, assert_as_if_faultless):
    service.before["CreateQuantumJob"] = at(2, service.programs.clear)
    assert_as_if_faultless(service, fit(backend_at(service.port)))


@pytest.mark.parametrize("step", STEPS)
def test_an_outage_backs_off_gives_up_and_resumes(
    service, store, pauses, step, assert_as_if_faultless
):
    allowed = 0 if step == "CreateQuantumProgram" else 2
    service.before[step] = lambda call: refuse()() if call > allowed else None
    failure_of(backend_at(service.port, deadline=100), store, "after 100 s .* again later")
    # It gives up in place of the pause that would pass the deadline.
    assert max(pauses) <= 10
    assert 100 - 10 < sum(pauses) <= 100
    assert all(b > a for a, b in itertools.pairwise(pauses[:7]))
    assert service.calls[step] < 25

    service.before.clear()
    backend = backend_at(service.port)
    assert_as_if_faultless(service, fit(backend, store))
    assert backend.spent == service.shots


def test_a_service_that_is_down_from_the_start(service, pauses):
    service.stop().wait()
    with pytest.raises(SamplerError, match="after 60 s while fetching the processor"):
        backend_at(service.port, deadline=3600)


def test_a_call_that_hangs_is_cut_off(service, store, pauses, assert_as_if_faultless):
    backend, released = backend_at(service.port, deadline=1), threading.Event()
    service.after["CreateQuantumJob"] = at(2, lambda: (pauses.append(1), released.wait(30)))
    failure_of(backend, store, "after 1 s .*no reply")
    released.set()
    assert_as_if_faultless(service, fit(backend_at(service.port), store))


def test_a_job_stuck_in_the_queue_is_collected_later(
    service, store, pauses, assert_as_if_faultless
):
    spoil(service, 2, lambda each: setattr(each.job.execution_status, "state", State.READY))
    for _ in range(2):
        error = failure_of(backend_at(service.port), store, "state is READY")
    assert service.executions[-1].job_id in str(error)
    service.executions[-1].job.execution_status.state = State.SUCCESS
    assert_as_if_faultless(service, fit(backend_at(service.port), store))


def points(execution):
    return execution.result.sweep_results[0].parameterized_results


def qubits(execution):
    return points(execution)[1].measurement_results[0].qubit_measurement_results


DAMAGE = {
    "SYSTEM_ERROR: the fridge warmed up": lambda each: each.fail(),
    "was cancelled": lambda each: setattr(each.job.execution_status, "state", State.CANCELLED),
    r"\d+ results for \d+ points": lambda each: points(each).pop(),
    "1 shots of": lambda each: setattr(each.result.sweep_results[0], "repetitions", 1),
    "qubits or shots missing": lambda each: qubits(each).pop(),
    "shots missing": lambda each: setattr(qubits(each)[0], "results", b""),
    "out of order": lambda each: points(each).reverse(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_failed_or_short_job_is_an_error_then_retried_under_a_new_id(service, store, message):
    spoil(service, 2, DAMAGE[message])
    failure_of(backend_at(service.port), store, message)
    assert list(store.jobs()["status"]) == ["done", "failed"]

    encoder = fit(backend_at(service.port), store)
    _, spoilt, retried, *_ = service.executions
    assert spoilt.content == retried.content
    assert spoilt.job_id != retried.job_id
    assert list(store.jobs()["status"]).count("failed") == 1
    assert len(store.jobs()) == len(service.executions)
    assert store.run(encoder.run_id_)["total_repetitions"] == service.shots

    shots, backend = service.shots, backend_at(service.port)
    assert fit(backend, store).circuit_ == encoder.circuit_
    assert backend.spent == service.shots == shots


def test_a_result_cut_short_on_the_way_is_fetched_again(service, store, assert_as_if_faultless):
    removed = []
    spoil(service, 2, lambda each: removed.append(points(each).pop()))
    failure_of(backend_at(service.port), store, "results for")
    points(service.executions[-1]).extend(removed)
    assert_as_if_faultless(service, fit(backend_at(service.port), store))


def test_a_job_deleted_from_the_engine_still_counts(service, store, pauses):
    service.before["GetQuantumResult"] = refuse()
    failure_of(backend_at(service.port), store, "Gave up")
    service.before.clear()
    service.jobs.clear()
    backend = backend_at(service.port)
    fit(backend, store)
    assert len({each.job_id for each in service.executions}) == len(service.executions)
    assert backend.spent == service.shots


def test_retries_never_pass_the_budget(service, store):
    service.after["CreateQuantumJob"] = lambda call: call > 1 and service.executions[-1].fail()
    with pytest.raises(BudgetError, match="counts failed jobs"):
        for _ in range(30):
            failure_of(backend_at(service.port, 3000), store, "fridge")
    assert 3000 - service.executions[-1].shots < service.shots <= 3000
    assert list(store.jobs()["status"]) == ["done"] + ["failed"] * (len(service.executions) - 1)


@pytest.mark.parametrize("is_new_backend", [False, True])
def test_a_run_held_in_by_its_budget_survives_a_failure_of_every_third_job(
    service, store, is_new_backend
):
    service.after["CreateQuantumJob"] = lambda call: call % 3 or service.executions[-1].fail()
    backend = backend_at(service.port, 8000)
    for _ in range(20):
        try:
            encoder = fit(backend, store, max_steps=100)
            break
        except SamplerError:
            backend = backend_at(service.port, 8000) if is_new_backend else backend
    assert len(encoder.history_) < 100
    jobs = store.jobs()
    assert len(jobs) == len(service.executions)
    assert (jobs["status"] == "failed").sum() == len(service.executions) // 3
    # Every job of the earlier plays is one that the last play used.
    assert set(jobs["attempt"]) == {1}
    assert store.run(encoder.run_id_)["total_repetitions"] == service.shots <= 8000


def test_a_resumed_run_keeps_its_placement(service, store, pauses, assert_as_if_faultless):
    service.before["GetQuantumResult"] = lambda call: refuse()() if call > 1 else None
    failure_of(backend_at(service.port), store, "Gave up")
    service.before.clear()
    used = service.executions[0].circuit.all_qubits()
    service.recalibrate(lambda metrics: metrics["one_error"].update({(q,): [0.4] for q in used}))

    backend = backend_at(service.port)
    fit(backend.dry_run())  # As the command does; it compiles for the new calibration.
    with pytest.warns(UserWarning, match="recalibrated"):
        encoder = fit(backend, store)
    assert_as_if_faultless(service, encoder)
    kept = store.attachment(encoder.run_id_, "calibration")["metrics"].tobytes()
    assert v2.metrics_pb2.MetricsSnapshot.FromString(kept).timestamp_ms == 1

    assert service.executions[-1].circuit.all_qubits() <= used
    fit(backend, store, max_steps=1)
    assert not service.executions[-1].circuit.all_qubits() & used


def test_a_killed_client_is_resumed(service, store, assert_as_if_faultless):
    command = [sys.executable, "-m", "tests.google.engine_child", str(service.port), store.path]
    # Killed at the worst time: the job has run, and the client has not heard that it was taken.
    service.after["CreateQuantumJob"] = at(3, lambda: (child.kill(), child.wait()))
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as child:
        assert child.wait() == -signal.SIGKILL
    assert list(store.jobs()["status"]) == ["done", "done", "submitted"]
    assert len(service.executions) == 3
    backend = backend_at(service.port)
    assert_as_if_faultless(service, fit(backend, store))
    assert backend.spent == service.shots


@pytest.mark.parametrize(
    ("code", "text", "message"),
    [
        (Code.UNAUTHENTICATED, "bad token s3cret", "gcloud auth"),
        (Code.UNAVAILABLE, "Getting metadata from plugin failed: invalid_grant s3cret", "gcloud"),
        (Code.UNAVAILABLE, "Getting metadata from plugin failed: s3cret", "no access token"),
        (Code.PERMISSION_DENIED, "not for Bearer s3cret", "Quantum Engine API"),
        (Code.INVALID_ARGUMENT, "too\ndeep for ya29.s3cret", "too deep"),
    ],
)
def test_refusals_are_clear_and_quote_no_token(service, store, pauses, caplog, code, text, message):
    service.before["CreateQuantumJob"] = refuse(code, text)
    error = failure_of(backend_at(service.port), store, message)
    stored = [*store.jobs()["error"], *store.runs()["error"]]
    assert "s3cret" not in "".join([*traceback.format_exception(error), caplog.text, *stored])
    assert not service.executions
