"""Whole runs through the real Engine client, against the loopback service."""

import json
import pickle
import time

import cirq
import cirq_google
import numpy as np
import pytest
import sympy
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2.credentials import Credentials
from sklearn.base import clone
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure.circuits.measuring import KEY
from cirq_subpure.circuits.table import Table
from cirq_subpure.cli import app
from cirq_subpure.errors import BudgetError
from tests.google.engine_child import X, backend_at, fit, y
from tests.google.engine_service import PROCESSOR, PROJECT, engine_at, moment

COMMAND = [
    *("run", "bas:4", "--n-samples", "8", "--depth", "1", "--restarts", "1", "--max-steps", "3"),
    *("--backend", f"engine:{PROJECT}/{PROCESSOR}", "--repetitions", "100", "--json"),
    *("--max-repetitions", "60000"),
]


@pytest.fixture
def cli(service, monkeypatch, tmp_path):
    monkeypatch.setattr(sp.google, "connect", {PROJECT: service.engine()}.__getitem__)
    monkeypatch.setattr("cirq_subpure.plotting.save_run_figures", lambda *arguments: [])
    monkeypatch.chdir(tmp_path)
    return lambda *more, reply=None: CliRunner().invoke(app, [*COMMAND, *more], input=reply)


@pytest.mark.slow
def test_training_on_the_engine_purifies(service, tmp_path):
    # Two entangled states that one Ry and a CNOT turn into products.
    states = np.array([[1, 0, 0, 1], [0, 1, 1, 0]]) / np.sqrt(2)
    backend = sp.google.processor(service.engine(), PROCESSOR, 1000, 400_000)
    encoder = sp.SubsystemEncoder(
        depth=2, restarts=1, max_steps=25, backend=backend, store=tmp_path / "a.db", random_state=0
    ).fit(states)
    measured = encoder.evaluate(states)

    halves = (states @ cirq.unitary(encoder.circuit_).T).reshape(-1, 2, 2)
    exact = (np.linalg.svdvals(halves) ** 4).sum(axis=1)
    assert exact.min() > 0.95
    # Four standard errors of 1000 shots at a purity of a half, doubled for mitigation.
    assert measured["input_purity"].to_numpy() == pytest.approx(0.5, abs=0.2)
    assert measured["purity"].to_numpy() == pytest.approx(exact, abs=0.1)
    jobs = sp.Store(tmp_path / "a.db").jobs()
    assert list(jobs["status"]) == ["done"] * len(service.executions)
    assert (jobs["points"] * jobs["repetitions"]).sum() == service.shots == backend.spent


@pytest.mark.slow
def test_the_command_asks_first_then_runs_once(service, cli):
    declined = cli(reply="n\n")
    assert declined.exit_code != 0
    assert "purity" in declined.stderr
    assert not service.programs

    result = cli("--yes")
    assert result.exit_code == 0, result.exception
    row = json.loads(result.stdout)
    assert row["status"] == "done"
    assert 0 <= row["test_accuracy"] <= 1
    assert 0 < row["total_repetitions"] == service.shots <= 60_000
    assert json.loads(cli("--yes").stdout) == row
    assert service.shots == row["total_repetitions"]


@pytest.mark.slow
def test_the_command_sets_the_deadline_and_the_jobs_in_flight(service, cli):
    service.recalibrate(timestamp_ms=int(1000 * (time.time() - 7200)))
    service.status = {"health": "DOWN", "expected_recovery_time": moment(time.time() + 600)}
    refused = cli("--deadline", "60", reply="y\n")
    assert "calibrated 2.0 hours ago" in refused.stderr
    assert "deadline of 60 s" in str(refused.exception)

    service.status = {}
    service.after["CreateQuantumJob"] = lambda call: call == 4 and service.executions[-1].fail()
    assert "fridge" in str(cli("--yes", "--jobs-in-flight", "2").exception)
    assert service.most_in_flight == 2
    assert len(sp.Store("runs.db").runs()) == 1


def test_bits_follow_their_qubits_and_results_their_points(service):
    def reverse_qubits(_):
        for point in service.executions[-1].result.sweep_results[0].parameterized_results:
            point.measurement_results[0].qubit_measurement_results.reverse()

    service.after["CreateQuantumJob"] = reverse_qubits
    a, b = cirq.LineQubit.range(2)
    turns = [cirq.ry(sympy.Symbol("a"))(a), cirq.ry(sympy.Symbol("b"))(b)]
    circuit = cirq.FrozenCircuit(turns, cirq.measure(a, b, key=KEY))
    tables = (Table((name,), np.array([[0], [np.pi]])) for name in "ab")
    counts = backend_at(service.port).start(circuit, *tables, purpose="test")()
    assert list(zip(counts.point, counts.outcome, counts.count, strict=True)) == [
        (point, point, 100) for point in range(4)
    ]


def test_ids_are_on_disk_before_the_engine_hears_of_them(service, tmp_path):
    store, seen = sp.Store(tmp_path / "a.db"), []

    def look(_):
        (run_id,) = store.runs()["run_id"]
        seen.append(store.attachment(run_id, "engine_jobs")[-1]["engine_id"])

    service.before["CreateQuantumJob"] = look
    fit(backend_at(service.port), store)
    assert seen == [execution.job_id for execution in service.executions]
    assert len(set(seen)) == len(store.jobs()) > 1


@pytest.mark.slow
def test_another_or_a_deleted_store_gets_shots_of_its_own(service, tmp_path):
    first = fit(backend_at(service.port), tmp_path / "a.db", max_steps=1)
    n_jobs = len(service.executions)
    other = fit(backend_at(service.port), tmp_path / "b.db", max_steps=1)
    (tmp_path / "a.db").unlink()
    again = fit(backend_at(service.port), tmp_path / "a.db", max_steps=1)
    assert first.run_id_ == other.run_id_ == again.run_id_
    assert len(service.executions) == 3 * n_jobs


@pytest.mark.slow
def test_one_budget_covers_clones_runs_and_measurements(service, tmp_path):
    backend = backend_at(service.port, 20_000)
    encoder = fit(backend, tmp_path / "a.db")
    clone(encoder).set_params(store=None).fit(X)
    sp.CompressedClassifier(encoder, max_steps=1, restarts=1, random_state=0).fit(X, y)
    with pytest.raises(BudgetError, match="max_repetitions=20,000"):
        for _ in range(50):
            encoder.score(X)
    assert 19_000 < service.shots == backend.spent <= 20_000


@pytest.mark.parametrize(
    ("options", "fetched", "selector"),
    [
        ({}, "configAutomationRuns/nightly/configs/default", ("", "1", "default")),
        (
            {"device_config_name": "small"},
            "configAutomationRuns/nightly/configs/small",
            ("", "1", "small"),
        ),
        (
            {"device_config_revision": cirq_google.engine.Snapshot("1")},
            "configSnapshots/1/configs/default",
            ("", "1", "default"),
        ),
    ],
)
def test_jobs_run_in_the_configuration_that_was_fetched(service, options, fetched, selector):
    sp.PurityObjective(
        sp.ladder_ansatz(2, 1), X, backend=backend_at(service.port, **options)
    ).estimate(np.zeros(2))
    assert service.config_requests == [fetched]
    sent = service.executions[0].job.scheduling_config.processor_selector.device_config_selector
    assert (sent.run_name, sent.snapshot_id, sent.config_alias) == selector


def test_a_processor_without_configurations_gives_its_own_calibration(service):
    service.configs = []
    assert backend_at(service.port).calibration.timestamp == 1
    service.recalibrate(dict.clear)
    with pytest.warns(UserWarning, match="no calibration"):
        backend = backend_at(service.port)
    assert backend.calibration is None
    fit(backend, max_steps=1)


def test_pinned_qubits_are_used_and_name_the_run_however_written(service):
    square = cirq.GridQubit.rect(2, 3, top=5, left=5)
    backend = backend_at(service.port, qubits=square, exclude=[square[:2]])
    fit(backend, max_steps=1)
    assert all(each.circuit.all_qubits() <= set(square) for each in service.executions)
    pairs = {(qubit.row, qubit.col) for qubit in square}
    same = backend_at(service.port, qubits=pairs, exclude=[[(5, 6), (5, 5)]], deadline=1)
    assert backend.describe() == same.describe() != backend_at(service.port).describe()


def test_an_engine_that_compresses_its_sweeps(service):
    engine = service.engine()
    engine.context.compress_run_context = True
    fit(sp.google.processor(engine, PROCESSOR, 100, 10_000), max_steps=1)
    assert engine.context.enable_streaming
    assert engine.context.client.max_retry_delay_seconds == 3600


def test_credentials_stay_out_of_the_store_the_log_and_pickles(service, tmp_path, caplog):
    caplog.set_level("DEBUG", "cirq_subpure")
    engine = engine_at(service.port, Credentials("made-up-token"))
    encoder = fit(sp.google.processor(engine, PROCESSOR, 100, 10_000), tmp_path / "a.db")
    saved, shots = pickle.dumps(encoder), service.shots
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"made-up-token" in each for each in [saved, caplog.text.encode(), *files])
    with pytest.raises(BudgetError, match="pickled"):
        pickle.loads(saved).score(X)
    assert service.shots == shots


def test_an_engine_without_credentials_says_what_to_do():
    def transport(**_):
        raise DefaultCredentialsError("made up")

    engine = cirq_google.Engine(PROJECT, service_args={"transport": transport})
    with pytest.raises(ValueError, match="gcloud auth application-default login"):
        sp.google.processor(engine, PROCESSOR, max_repetitions=1000)


def test_a_virtual_engine_is_a_plain_sampler():
    engine = cirq_google.engine.create_noiseless_virtual_engine_from_latest_templates()
    backend = sp.google.processor(engine, "rainbow", 20, 10_000, mitigate=False)
    objective = sp.PurityObjective(sp.Ansatz(cirq.Circuit()), [[1, 0, 0, 0]], backend=backend)
    assert objective.estimate([])["purity"].item() == 1
    assert backend.name == "qvm:rainbow"
    with pytest.raises(ValueError, match="no processor 'absent'"):
        sp.google.processor(engine, "absent", 20, 10_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_repetitions": None}, "needs a shot budget"),
        ({"max_repetitions": float("inf")}, "max_repetitions must be"),
        ({"engine": "lab"}, "engine must be"),
        ({"processor_id": ["a"]}, "processor_id must be"),
        ({"processor_id": "absent"}, "no processor 'absent'"),
        ({"device_config_name": "absent"}, "no device configuration 'absent'"),
        ({"device_config_revision": "7"}, "Run or Snapshot"),
        ({"deadline": float("nan")}, "deadline must be"),
        ({"deadline": None}, "deadline must be"),
        ({"jobs_in_flight": 0}, "jobs_in_flight must be"),
    ],
)
def test_bad_arguments(service, change, message):
    good = {"engine": service.engine(), "processor_id": PROCESSOR, "max_repetitions": 1000}
    with pytest.raises(ValueError, match=message):
        sp.google.processor(**good | change)
