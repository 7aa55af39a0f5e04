"""Whatever has changed since a paid job finished, the service never bills it again."""

import contextlib
import dataclasses
import json
import shutil
from pathlib import Path

import cirq
import cirq_google
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure.cli import app
from cirq_subpure.google.backend import ChipTarget
from cirq_subpure.options.settings import OPTIONS
from tests.google.engine_child import X, backend_at, fit, y
from tests.google.engine_service import PROCESSOR, engine_at

pytestmark = pytest.mark.slow

RUN = {
    "data": "noisy-bas:2",
    "n_samples": 12,
    "depth": 1,
    "restarts": 1,
    "max_steps": 4,
    "observable": "z",
    "classifier_depth": 0,
    "backend": f"engine:lab/{PROCESSOR}",
    "repetitions": 100,
    "max_repetitions": 2_000_000,
    "mitigate": False,
    "twirl": False,
    "baselines": False,
    "yes": True,
}


@pytest.fixture(autouse=True)
def connected(service, monkeypatch):
    monkeypatch.setattr(sp.google, "connect", lambda project: engine_at(service.port))


@contextlib.contextmanager
def failing_at(service, is_the_call):
    service.after["CreateQuantumJob"] = lambda call: (
        is_the_call(call) and service.executions[-1].fail()
    )
    with pytest.raises(sp.SamplerError, match="fridge"):
        yield
    service.after.clear()


def upgrade(monkeypatch):
    """A new release, whose compiler writes every circuit otherwise."""
    compile_ = ChipTarget.compile
    monkeypatch.setattr(sp, "__version__", "9.0")
    monkeypatch.setattr(
        ChipTarget, "compile", lambda *arguments: cirq.Moment() + compile_(*arguments)
    )


def assert_all_accounted_for(service, store):
    runs, jobs = store.runs(), store.jobs()
    assert set(runs["status"]) == {"done"}
    assert runs["total_repetitions"].sum() == service.shots
    assert runs["total_repetitions"].sum() == (jobs["points"] * jobs["repetitions"]).sum()
    assert runs["n_jobs"].sum() == len(jobs) == len(service.executions)


def test_a_finished_fit_is_read_back_on_another_cpu_and_release(service, store, monkeypatch):
    first = fit(backend_at(service.port), store)
    shots, row = service.shots, store.run(first.run_id_)
    upgrade(monkeypatch)
    options = first.get_params() | {"backend": backend_at(service.port, 200_000)}
    rounded_otherwise = X + 1e-15 * np.random.default_rng(0).normal(size=X.shape)
    with pytest.warns(UserWarning, match="already finished, with max_repetitions=100000 and rel"):
        again = sp.SubsystemEncoder(**options).fit(rounded_otherwise)
    assert service.shots == shots
    assert store.run(again.run_id_) == row
    assert again.circuit_ == first.circuit_
    pd.testing.assert_frame_equal(again.history_, first.history_)


def test_what_release_0_1_paid_for_is_found(service, store):
    """The file has a finished encoder and classifier, and a fit whose third job failed."""
    shutil.copy(Path(__file__).with_name("release_0_1_engine.db"), store.path)
    before, paid = store.runs(), store.jobs()
    with pytest.warns(UserWarning, match="release 0.1.0"):
        encoder = fit(backend_at(service.port, check=None), store)
        model = sp.CompressedClassifier(encoder, restarts=1, max_steps=1, random_state=0).fit(X, y)
    assert not service.executions
    assert [encoder.run_id_, model.run_id_] == list(before["run_id"][:2])
    # The read-out that was the default then, whatever the default is now.
    assert model.to_dict()["settings"]["readout"] == "split"

    run_id = fit(backend_at(service.port, check=None), store, max_steps=4).run_id_
    assert run_id == before["run_id"][2]
    earlier = paid[paid["run_id"] == run_id].eval("points * repetitions").sum()
    assert store.run(run_id)["total_repetitions"] == earlier + service.shots


def test_a_paid_run_is_found_after_a_default_has_changed(service, store, monkeypatch):
    first, shots = sp.run(RUN, store), service.shots
    changed = dataclasses.replace(OPTIONS["align"], default=False)
    monkeypatch.setitem(OPTIONS, "align", changed)
    assert sp.run({**RUN, "align": False}, store) == first
    assert service.shots == shots
    assert sp.run({**RUN, "repeat": 1}, store)["run_id"] != first["run_id"]
    assert service.shots > shots


def test_an_upgraded_search_carries_on_from_its_stored_angles(service, store, monkeypatch):
    with failing_at(service, lambda call: call == 20):
        fit(backend_at(service.port), store, max_steps=25)
    before = store.steps()
    upgrade(monkeypatch)
    encoder = fit(backend_at(service.port), store, max_steps=25)

    assert_all_accounted_for(service, store)
    assert list(store.jobs()["attempt"][:21]) == [1] * 20 + [2]
    steps = store.steps()
    pd.testing.assert_frame_equal(steps[: len(before)], before)
    assert set(steps["attempt"][len(before) :]) == {2}
    assert len(encoder.history_) == len(steps)

    def centre(job):
        # A step's points lie in pairs about its angles.
        return store.job(encoder.run_id_, job).sweep["data"]["values"].mean(axis=0)

    ids = store.jobs()["job_id"]
    names = store.job(encoder.run_id_, ids[0]).sweep["data"]["names"]
    is_trained = [not name.startswith("x_") for name in names]
    from_start = np.abs(centre(ids[20]) - centre(ids[0]))[is_trained].max()
    nearest = min(np.abs(centre(ids[20]) - centre(job))[is_trained].max() for job in ids[1:20])
    assert nearest < 1e-9 < from_start


@pytest.mark.parametrize("stage", ["evaluation", "prediction"])
def test_finished_stages_are_not_run_again_after_an_upgrade(service, store, monkeypatch, stage):
    with failing_at(service, lambda call: store.jobs()["stage"].iloc[-1] == stage):
        sp.run(RUN, store)
    n_before = len(store.jobs())
    upgrade(monkeypatch)
    row = sp.run(RUN, store)

    assert_all_accounted_for(service, store)
    assert store.jobs()["stage"][n_before] == stage
    assert set(store.jobs()["stage"][n_before:]) <= {
        stage,
        "classifier",
        "prediction",
        "round trip",
    }
    assert sp.reanalyse(store, row["run_id"])["purity"].mean() == pytest.approx(row["purity"])


def test_a_raised_budget_carries_on_with_the_same_run(service, store):
    def attempt(budget):
        options = {"depth": 1, "restarts": 1, "max_steps": 5, "random_state": 0}
        backend = backend_at(service.port, budget)
        encoder = sp.SubsystemEncoder(**options, backend=backend, store=store).fit(X)
        return encoder.evaluate(np.concatenate([X] * 10))

    with pytest.raises(sp.BudgetError, match="Raise it"):
        attempt(15_000)
    trained = [each.content for each in service.executions]
    with pytest.warns(UserWarning, match="already finished"):
        attempt(1_000_000)
    assert not any(each.content in trained for each in service.executions[len(trained) :])
    assert list(store.runs()["parent_run_id"].notna()) == [False, True]
    assert_all_accounted_for(service, store)


def test_the_same_file_under_another_path_is_the_same_run(service, store, tmp_path):
    table = np.column_stack([np.tile(X.reshape(4, -1), (3, 1)), np.tile(y, 3)])
    for name in ("a.csv", "b.csv"):
        np.savetxt(tmp_path / name, table, delimiter=",")
    settings = {**RUN, "n_samples": None, "label": -1}
    first, shots = sp.run({**settings, "data": tmp_path / "a.csv"}, store), service.shots
    assert sp.run({**settings, "data": tmp_path / "b.csv"}, store) == first
    assert service.shots == shots


def test_a_measurement_is_resumed_then_read_back_and_taken_anew_if_asked_twice(service, store):
    encoder = fit(None, store)

    def backend():
        return backend_at(service.port, 1_000_000, mitigate=False, twirl=False)

    with failing_at(service, lambda call: call == 2):
        encoder.evaluate(X, backend=backend())
    first, shots = encoder.evaluate(X, backend=backend()), service.shots
    assert (store.jobs()["status"] == "failed").sum() == 1
    later = backend()
    with pytest.warns(UserWarning, match="stored shots"):
        pd.testing.assert_frame_equal(encoder.evaluate(X, backend=later), first)
    assert service.shots == shots
    encoder.evaluate(X, backend=later)
    assert service.shots == shots + store.counts(first.attrs["run_id"])["count"].sum()
    assert_all_accounted_for(service, store)


def test_the_command_applies_a_model_on_an_engine_once_it_is_confirmed(service, store):
    run_id = sp.run({**RUN, "backend": "exact", "max_repetitions": None}, store)["run_id"]
    command = ["apply", run_id, "noisy-bas:2", "--store", str(store.path), "--json"]
    command += ["--backend", RUN["backend"], "--repetitions", "20", "--no-twirl"]
    command += ["--max-repetitions", "1000000"]
    planned = json.loads(CliRunner().invoke(app, [*command, "--plan"]).stdout)
    assert CliRunner().invoke(app, command, input="n\n").exit_code
    assert not service.executions
    result = json.loads(CliRunner().invoke(app, [*command, "--yes"]).stdout)
    row = store.run(result["measurement_run_id"])
    assert (row["parent_run_id"], row["backend"]) == (run_id, RUN["backend"])
    assert row["accuracy"] == result["accuracy"]
    assert row["total_repetitions"] == service.shots == pytest.approx(planned["repetitions"], 0.2)


@pytest.fixture
def encoder():
    return sp.SubsystemEncoder(depth=1, restarts=1, max_steps=3, random_state=0).fit(X)


def test_another_configuration_of_the_device_gets_shots_of_its_own(service, store, encoder):
    encoder.set_params(store=store)
    for options in ({}, {"device_config_name": "small"}):
        before = service.shots
        backend = sp.google.processor(service.engine(), PROCESSOR, 100, 10**7, **options)
        encoder.evaluate(X[:2], backend=backend)
        assert service.shots > before


@pytest.mark.filterwarnings("ignore:.*stored shots")
def test_experiments_that_share_a_tight_budget_are_run_again_for_nothing(service, store, encoder):
    def script():
        backend = sp.google.processor(service.engine(), PROCESSOR, 100, 45_000)
        for name in "ab":
            with sp.experiment(name, store, backend=backend) as run:
                run.record(purity=encoder.evaluate(X[:6], backend=run.backend)["purity"].mean())
        return service.shots

    assert script() == script()


@pytest.mark.filterwarnings("ignore:.*stored shots")
def test_a_calibration_stays_with_the_samples_that_it_was_taken_beside(service, store, encoder):
    def script(*parts):
        backend = backend_at(service.port, 10**7, calibration_seconds=0)
        with sp.experiment("parts", store, backend=backend) as run:
            return [encoder.evaluate(rows, backend=run.backend) for rows in parts]

    rows = np.random.default_rng(0).normal(size=(2, 4))
    (first,), shots = script(rows), service.shots
    pd.testing.assert_frame_equal(script(rows[::-1], rows)[1], first)
    assert service.shots == 2 * shots


@pytest.mark.filterwarnings("ignore:.*recalibrated")
def test_two_devices_in_one_experiment_each_keep_their_placement(service, store):
    line = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.H(line[0]), cirq.CZ(*line), cirq.measure(*line))
    used = backend_at(service.port).compile(circuit.freeze()).all_qubits()
    service.recalibrate(lambda metrics: metrics["one_error"].update({(q,): [0.2] for q in used}))
    for _ in range(2):
        with contextlib.suppress(KeyboardInterrupt), sp.experiment("both", store) as run:
            for revision in map(cirq_google.engine.Snapshot, "12"):
                run.using(backend_at(service.port, device_config_revision=revision)).run(circuit)
            raise KeyboardInterrupt
        assert [each.circuit.all_qubits() == used for each in service.executions] == [True, False]
