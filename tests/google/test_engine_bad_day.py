"""A processor that is broken, recalibrated, slow, rationed or someone else's."""

import contextlib
import datetime
import time

import cirq
import cirq_google
import grpc
import numpy as np
import pytest
import sympy
from cirq_google.cloud import quantum

import cirq_subpure as sp
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import Table
from cirq_subpure.google import chip
from cirq_subpure.google.engine import backend as engine_backend
from tests.google.bad_chip import BadChip, SlowDephasing, Stuck
from tests.google.engine_child import X, backend_at, fit
from tests.google.engine_service import CZ_ERROR, PROCESSOR, PROJECT, Refusal, moment

A, B, C = cirq.LineQubit.range(3)
T = sympy.Symbol("t")
HOUR = 3600


@pytest.fixture
def always_looking(monkeypatch):
    monkeypatch.setattr(engine_backend, "_SECONDS_BETWEEN_LOOKS", 0)


def refuse(service, method, is_the_call, code="PERMISSION_DENIED", message="not now"):
    def fault(call):
        if is_the_call(call):
            raise Refusal(grpc.StatusCode[code], message)

    service.before[method] = fault


def interrupt(service, store, n_jobs=2, **options):
    """Leaves a fit with so many jobs done, and returns their qubits."""
    refuse(service, "CreateQuantumJob", lambda call: call > n_jobs)
    with pytest.raises(sp.SamplerError, match="not now"):
        fit(backend_at(service.port, **options), store)
    service.before.clear()
    return service.executions[-1].circuit.all_qubits()


def test_a_stuck_qubit_is_named_and_avoided(service):
    encoder = fit(None)
    encoder.evaluate(X, backend=backend_at(service.port, mitigate=False, twirl=False))
    stuck = min(service.executions[-1].circuit.all_qubits())
    service.sampler, service.executions = BadChip(Stuck(stuck)), []
    backend = sp.google.processor(
        service.engine(), PROCESSOR, 1000, 10**6, mitigate=False, twirl=False
    )
    with pytest.warns(RuntimeWarning, match=f"qubit {stuck.row}_{stuck.col} has a readout error"):
        purity = encoder.evaluate(X, backend=backend)["purity"]
    on_it = [each for each in service.executions if stuck in each.circuit.all_qubits()]
    assert {each.job.description for each in on_it} == {"cirq_subpure: check"}
    # Noise takes about 0.05 off a healthy patch, and the mean has a standard error of 0.01.
    assert purity.mean() == pytest.approx(encoder.evaluate(X)["purity"].mean(), abs=0.1)


def test_echoes_are_sent_and_undo_slow_dephasing(service):
    # One qubit waits in |+⟩ for 20 rounds of 67 ns, and then should read 0.
    rounds = [cirq.ry(T)(B), cirq.CZ(B, C)] * 20
    gates = [cirq.H(A), cirq.CZ(A, B), rounds, cirq.CZ(A, B), cirq.H(A)]
    circuit, wrong, pulses = measured(gates, [A, B, C]), [], []
    service.sampler = BadChip(SlowDephasing(t2_star_nanos=1000))
    for options in ({"spin_echoes": False}, {}):
        backend = backend_at(service.port, **options)
        counts = backend.start(circuit, Table(("t",), np.zeros((50, 1))), purpose="test")()
        wrong.append(counts.total(counts.bits(0, 1) == 1).sum() / 5000)
        sent = service.executions[-1].circuit
        idle = sent[-1].operations[0].qubits[0]
        pulses.append(sum(op.qubits == (idle,) for op in sent.all_operations()))
    assert pulses[0] <= 3 < 10 < pulses[1]
    # The Gaussian decay of a Ramsey fringe, to three standard errors of 200 detunings.
    assert wrong[0] == pytest.approx((1 - np.exp(-(1.4**2))) / 2, abs=0.08)
    assert wrong[1] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_resumed_run_stays_on_its_qubits_under_the_newest_snapshot(service, store, is_withdrawn):
    used = interrupt(service, store)
    service.recalibrate(lambda metrics: metrics["one_error"].update({(q,): [0.2] for q in used}))
    if is_withdrawn:
        del service.snapshots["1"]
    with pytest.warns(UserWarning, match="recalibrated. New jobs go to snapshot 2") as told:
        fit(backend_at(service.port), store)
    assert sum("recalibrated" in str(each.message) for each in told) == 1
    snapshots = [each.snapshot_id for each in service.executions]
    assert snapshots == ["1", "1"] + ["2"] * (len(snapshots) - 2) == list(store.jobs()["snapshot"])
    assert set(store.jobs()["attempt"]) == {1}
    assert service.executions[-1].circuit.all_qubits() <= used


def without(qubit):
    return lambda metrics: metrics["one_error"].pop((qubit,))


def without_couplers_of(qubit):
    def change(metrics):
        metrics[CZ_ERROR] = {pair: e for pair, e in metrics[CZ_ERROR].items() if qubit not in pair}

    return change


@pytest.mark.slow
@pytest.mark.parametrize("change", [without, without_couplers_of])
def test_a_resumed_run_moves_off_what_has_been_dropped(service, store, change):
    qubit = min(interrupt(service, store))
    service.recalibrate(change(qubit))
    del service.snapshots["1"]
    with pytest.warns(UserWarning, match=f"dropped .*{qubit.row}_{qubit.col}.*circuits move"):
        encoder = fit(backend_at(service.port), store)
    assert store.run(encoder.run_id_)["status"] == "done"
    assert service.executions[2:]
    assert not any(qubit in each.circuit.all_qubits() for each in service.executions[2:])


@pytest.mark.parametrize("has_store", [False, True])
def test_a_qubit_dropped_under_a_run_stops_it_once(service, store, always_looking, has_store):
    def drop(call):
        if call == 2:
            service.recalibrate(without(min(service.executions[0].circuit.all_qubits())))

    service.after["CreateQuantumJob"] = drop
    backend, store = backend_at(service.port), store if has_store else None
    with pytest.raises(sp.SamplerError, match=r"dropped \d+_\d+.*Run again"):
        fit(backend, store)
    assert backend.spent == service.shots
    assert len(service.executions) == 2
    fit(backend, store)
    assert {each.snapshot_id for each in service.executions[2:]} == {"2"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(stored shots|recalibrated)")
@pytest.mark.parametrize("is_dropped", [False, True])
def test_an_edited_experiment_buys_only_what_is_new(service, store, is_dropped):
    def script(*parts):
        backend = backend_at(service.port, mitigate=False, twirl=False)
        with sp.experiment("parts", store, backend=backend) as run:
            for rows in parts:
                encoder.evaluate(rows, backend=run.backend)

    encoder, rows = fit(None), np.random.default_rng(0).normal(size=(2, 2, 4))
    script(rows[0])
    n_jobs, qubit = len(service.executions), min(service.executions[-1].circuit.all_qubits())
    service.recalibrate(without(qubit) if is_dropped else None)
    if is_dropped:
        with pytest.raises(sp.SamplerError, match="Run again"):
            script(*rows)
    script(*rows)
    assert [each.snapshot_id for each in service.executions] == ["1"] * n_jobs + ["2"] * n_jobs


def test_a_gate_that_is_no_longer_calibrated_is_missed(service):
    backend = backend_at(service.port)
    device = backend.target._watch.device
    a, b = min(service.snapshots["1"][CZ_ERROR])
    assert not device.lacks(measured(cirq.CZ(a, b), [a, b]))
    assert device.lacks(measured(cirq_google.SYC(a, b), [a, b])) == {"SYC"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*recalibrated")
@pytest.mark.parametrize(
    ("revision", "later"),
    [
        (None, "2"),
        (cirq_google.engine.Run("nightly"), "2"),
        (cirq_google.engine.Snapshot("1"), "1"),
    ],
)
def test_a_long_run_notices_a_new_snapshot(service, always_looking, revision, later):
    service.after["CreateQuantumJob"] = lambda call: call == 1 and service.recalibrate()
    fit(backend_at(service.port, device_config_revision=revision))
    first, *others = (each.snapshot_id for each in service.executions)
    assert (first, set(others)) == ("1", {later})


@pytest.mark.filterwarnings("ignore:.*recalibrated")
def test_a_snapshot_withdrawn_between_two_looks(service):
    def replace(call):
        if call == 1:
            service.recalibrate()
            del service.snapshots["1"]

    service.after["CreateQuantumJob"] = replace
    backend = backend_at(service.port)
    fit(backend)
    assert service.executions[-1].snapshot_id == "2"
    assert backend.spent == service.shots


def test_the_age_of_the_calibration_is_known(service):
    service.recalibrate(timestamp_ms=int(1000 * (time.time() - 30 * HOUR)))
    backend = backend_at(service.port)
    assert backend.calibration_age / datetime.timedelta(hours=1) == pytest.approx(30, abs=0.01)
    assert sp.plan(fit, backend=backend).calibration_hours == pytest.approx(30, abs=0.01)
    assert sp.google.virtual().calibration_age is None


def test_a_jobs_times_are_the_engines(service, store):
    fit(backend_at(service.port), store)
    for job, each in zip(store.jobs().itertuples(), service.executions, strict=True):
        times = job.started.timestamp(), job.finished.timestamp()
        assert times == pytest.approx((each.started, each.started + each.seconds), abs=1e-3)


@pytest.fixture
def dear_points(monkeypatch):
    """An estimator by which 40 points take 230 s, so that long jobs are quick to simulate."""

    def estimate(circuit, sweep, repetitions):
        return 2 + 5.7 * len(sweep)

    monkeypatch.setattr(cirq_google.engine, "estimate_run_sweep_time", estimate)
    chip.estimated_seconds.cache_clear()
    yield
    chip.estimated_seconds.cache_clear()


def measure(backend, store=None, shape=(10, 4), times=1):
    """Prepares a pattern of bits, two at each point, and checks that they come back in order."""
    bits = [np.random.default_rng(size).integers(2, size=size) for size in shape]
    tables = [Table((name,), np.pi * own[:, None]) for name, own in zip("ts", bits, strict=True)]
    circuit = measured([cirq.ry(T)(A), cirq.ry(sympy.Symbol("s"))(B)], [A, B])
    with contextlib.ExitStack() as stack:
        if store is not None:
            stack.enter_context(contextlib.suppress(KeyboardInterrupt))
            backend = stack.enter_context(sp.experiment("bits", store)).using(backend)
        for _ in range(times):
            counts = backend.start(circuit, *tables, purpose="test")()
            assert list(counts.outcome) == list(np.add.outer(2 * bits[0], bits[1]).ravel())
        if store is not None:
            # Left unfinished, so that it is replayed.
            raise KeyboardInterrupt


def points(service):
    return [len(each.sweep) for each in service.executions]


@pytest.mark.parametrize("shape", [(10, 4), (1, 40), (40, 1)])
def test_a_job_that_ran_out_of_time_is_split_and_so_are_later_ones(
    service, store, dear_points, shape
):
    service.slowness = 1.4
    for _ in range(2):
        backend = backend_at(service.port)
        measure(backend, store, shape, times=2)
        assert points(service) == [40, 20, 20, 20, 20]
        assert backend.spent == service.shots
    jobs = store.jobs()
    assert list(jobs["status"]) == ["done", "failed", "done"]
    assert list(jobs["seconds"]) == pytest.approx([2 * 1.4 * 116, 300, 2 * 1.4 * 116], abs=1e-3)


def test_parts_are_split_again_and_a_single_point_is_not_resent(service, dear_points):
    service.slowness = 3
    backend = backend_at(service.port)
    measure(backend)
    assert points(service)[:3] == [40, 20, 20]
    assert sum(points(service)[3:]) == 40
    assert backend.spent == service.shots

    service.slowness, service.executions = 100, []
    with pytest.raises(sp.SamplerError, match=r"never resent\. Lower repetitions"):
        measure(backend, shape=(1, 1))
    assert points(service) == [1]


@pytest.mark.parametrize(("message", "n_jobs"), [("Time limit exceeded", 3), ("warm", 1)])
def test_a_failure_well_inside_the_limit_is_split_only_if_it_speaks_of_time(
    service, dear_points, message, n_jobs
):
    service.after["CreateQuantumJob"] = lambda call: (
        call == 1 and service.executions[0].fail(message=message)
    )
    with contextlib.suppress(sp.SamplerError):
        measure(backend_at(service.port))
    assert len(service.executions) == n_jobs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("CreateQuantumJob", 2),
        ("CreateQuantumJob", 3),
        ("GetQuantumJob", 3),
        ("GetQuantumResult", 2),
    ],
)
def test_a_split_job_is_resumed_between_its_parts(service, store, dear_points, method, call):
    service.slowness = 1.4
    refuse(service, method, call.__eq__)
    with pytest.raises(sp.SamplerError, match="not now"):
        measure(backend_at(service.port), store)
    backend = backend_at(service.port)
    measure(backend, store, times=2)
    assert points(service) == [40, 20, 20, 20, 20]
    assert backend.spent == service.shots


def test_a_replay_finds_as_much_left_while_a_job_that_failed_is_in_flight(
    service, store, dear_points
):
    def play():
        circuit, left = measured(cirq.ry(T)(A), [A]), []
        with contextlib.suppress(KeyboardInterrupt), sp.experiment("left", store) as run:
            backend = run.using(backend_at(service.port, max_seconds=2000))
            for sizes in ([40, 1], [2]):
                waits = []
                for size in sizes:
                    left += backend.left.shots, backend.left.seconds
                    angles = Table(("t",), np.zeros((size, 1)))
                    waits.append(backend.start(circuit, angles, purpose="test"))
                for wait in waits:
                    wait()
            raise KeyboardInterrupt
        return left

    service.slowness = 1.4
    first = play()
    assert play() == pytest.approx(first)
    assert points(service) == [40, 1, 20, 20, 2]


def test_only_the_part_that_failed_is_paid_for_again(service, store, dear_points):
    service.slowness = 1.4
    service.after["CreateQuantumJob"] = lambda call: call == 3 and service.executions[-1].fail()
    with pytest.raises(sp.SamplerError, match="fridge"):
        measure(backend_at(service.port), store)
    backend = backend_at(service.port)
    measure(backend, store)
    assert points(service) == [40, 20, 20, 20]
    assert service.executions[3].content == service.executions[2].content
    assert backend.spent == service.shots == store.jobs().eval("points * repetitions").sum()


def test_the_parts_of_a_job_must_fit_the_budget(service, store, dear_points):
    service.slowness = 1.4
    with pytest.raises(sp.BudgetError, match="counts failed jobs"):
        measure(backend_at(service.port, 7000), store)
    assert points(service) == [40]
    measure(backend_at(service.port, 8000), store)
    assert points(service) == [40, 20, 20]


def test_short_jobs_show_that_a_long_one_would_not_fit(service, dear_points):
    service.slowness = 1.4
    backend = backend_at(service.port)
    measure(backend, shape=(1, 1))
    measure(backend)
    assert points(service) == [1, 20, 20]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*ended its training early")
@pytest.mark.parametrize("slowness", [1, 1.3, 3])
def test_max_seconds_is_of_real_time_and_the_run_still_replays(tmp_path, service, slowness):
    def attempt(name):
        backend = backend_at(service.port, 10**7, max_seconds=100 * slowness)
        return fit(backend, tmp_path / name, max_steps=100)

    service.slowness = slowness
    attempt("whole.db")
    # A fit keeps some of its budget for a last stage, which here needs little.
    assert 55 * slowness < service.seconds <= 100 * slowness
    whole, service.executions = service.executions, []

    refuse(service, "CreateQuantumJob", lambda call: call % 5 == 0)
    for _ in whole:
        with contextlib.suppress(sp.SamplerError):
            attempt("broken.db")
            break
    jobs = sp.Store(tmp_path / "broken.db").jobs()
    assert (set(jobs["status"]), set(jobs["attempt"])) == ({"done"}, {1})
    assert [each.shots for each in service.executions] == [each.shots for each in whole]
    assert service.seconds <= 100 * slowness


def test_a_budget_counts_the_real_time_of_the_stores_other_runs(service, store, dear_points):
    service.slowness = 4
    measure(backend_at(service.port), store, shape=(2, 4))
    assert service.seconds == pytest.approx(4 * 47.6)
    backend = backend_at(service.port, max_seconds=200)
    with pytest.raises(sp.BudgetError, match="max_seconds=200"):
        fit(backend, store)
    assert len(service.executions) == 1


@pytest.mark.parametrize("method", ["GetQuantumJob", "GetQuantumResult"])
def test_a_quota_on_polling_is_waited_out_within_the_deadline(service, pauses, method):
    refuse(service, method, lambda call: call < 6, "RESOURCE_EXHAUSTED", "Quota exceeded")
    measure(backend_at(service.port))
    assert len(service.executions) == 1
    refuse(service, method, bool, "RESOURCE_EXHAUSTED", "Quota exceeded")
    with pytest.raises(sp.SamplerError, match=r"after 20 s .*Quota exceeded.*collects it"):
        measure(backend_at(service.port))


def test_a_result_that_is_too_large_is_no_quota(service, pauses):
    refuse(service, "GetQuantumResult", bool, "RESOURCE_EXHAUSTED", "message larger than max")
    with pytest.raises(sp.SamplerError, match="refused"):
        measure(backend_at(service.port))
    assert not pauses


def test_a_job_of_ten_seconds_takes_few_polls(service, pauses):
    def run_for_its_time(_):
        (job,) = service.executions
        job.ready_at = 0 if sum(pauses) >= job.seconds else np.inf

    service.before["GetQuantumJob"] = run_for_its_time
    measure(backend_at(service.port), shape=(25, 8))
    assert 8 < service.seconds < 12
    assert service.calls["GetQuantumJob"] <= 5
    assert sum(pauses) < 1.6 * service.seconds


def slot(kind, start, end, project=None):
    """With its ends in hours from now."""
    times = moment(time.time() + start * HOUR), moment(time.time() + end * HOUR)
    config = {"reservation_config": {"project_id": project}} if project else {}
    return quantum.QuantumTimeSlot(
        start_time=times[0], end_time=times[1], time_slot_type=kind, **config
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slots", "cause"),
    [
        ([("MAINTENANCE", -1, 2)], "in maintenance"),
        ([("RESERVATION", -1, 2, "rival")], "reserved by another project"),
        (
            [("RESERVATION", -1, 0.5, "rival"), ("MAINTENANCE", 0.4, 2)],
            "reserved by another project, then in maintenance",
        ),
    ],
)
def test_time_that_is_not_ours_is_refused_before_any_job(service, store, slots, cause):
    service.slots = [slot(*each) for each in slots]
    until = f"{service.slots[-1].end_time:%Y-%m-%d %H:%M} UTC"
    backend = backend_at(service.port, deadline=HOUR)
    sp.plan(fit, backend=backend)
    with pytest.raises(sp.SamplerError, match=f"is {cause}, until {until}.*deadline of 3600 s"):
        fit(backend, store)
    assert (backend.spent, len(store.jobs()), service.programs) == (0, 0, {})
    with pytest.warns(UserWarning, match=f"is {cause}, until {until}"):
        fit(backend_at(service.port, deadline=3 * HOUR), store)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("now", [("RESERVATION", PROJECT), ("OPEN_SWIM",), ("UNALLOCATED",)])
def test_time_that_is_ours_is_used(service, now):
    kind, *project = now
    service.slots = [slot(kind, -1, 2, *project), slot("MAINTENANCE", 2, 9)]
    measure(backend_at(service.port))


def test_a_processor_that_is_down_is_refused_until_it_is_back(service):
    service.status = {"health": "DOWN"}
    backend = backend_at(service.port)
    with pytest.raises(sp.SamplerError, match="is down, with no time given"):
        measure(backend)
    back = moment(time.time() + HOUR)
    service.status["expected_recovery_time"] = back
    with pytest.raises(sp.SamplerError, match=f"is down, until {back:%Y-%m-%d %H:%M} UTC"):
        measure(backend)
    assert not service.programs
    service.status = {"health": "OK"}
    measure(backend)


@pytest.mark.parametrize("code", ["PERMISSION_DENIED", "UNIMPLEMENTED", "UNAVAILABLE"])
def test_a_schedule_that_cannot_be_read_stops_nothing(service, pauses, always_looking, code):
    refuse(service, "ListQuantumTimeSlots", bool, code)
    backend = backend_at(service.port)
    refuse(service, "GetQuantumProcessor", bool, code)
    measure(backend)

    del service.before["GetQuantumProcessor"]
    service.status["active_time_slot"] = slot("MAINTENANCE", -1, 2)
    with pytest.raises(sp.SamplerError, match="in maintenance"):
        measure(backend)
