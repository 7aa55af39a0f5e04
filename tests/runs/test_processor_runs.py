"""Runs on a processor's noise model: what they cost, and what is checked before they do."""

import cirq_google
import numpy as np
import pytest

import cirq_subpure as sp
from tests.reference import Spy, random_states

pytestmark = pytest.mark.slow

ON_WILLOW = {"data": "scrambled:4:2", "n_samples": 60, "backend": "qvm:willow_pink"}


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def test_training_exactly_sends_only_the_measurements_that_were_planned(store):
    settings = {**ON_WILLOW, "train_on": "exact"}
    plan, row = sp.plan(settings), sp.run(settings, store)
    jobs = store.jobs()
    assert not jobs["purpose"].str.contains("gradient|scan|alignment").any()
    assert row["fitted_depth"] == 2
    assert row["purity"] == pytest.approx(1, abs=3 * row["purity_stderr"])
    assert row["test_accuracy"] > 0.9
    assert (row["n_jobs"], row["n_points"]) == (len(jobs), jobs["points"].sum())
    assert row["processor_seconds"] == pytest.approx(plan.seconds, rel=0.15)
    assert plan.other_way.seconds > 2 * plan.seconds


def test_processor_seconds_are_googles_estimate():
    backend = sp.google.virtual("willow_pink", seed=0)
    sp.PurityObjective(sp.ladder_ansatz(4, 1), random_states(7, 4), backend=backend).value([0] * 4)
    ((job, _),) = backend.jobs
    expected = cirq_google.engine.estimate_run_sweep_time(job.circuit, job.sweep, job.repetitions)
    assert backend.used.seconds == pytest.approx(expected)
    assert backend.target.prices(job.circuit).cost(7, job.repetitions).seconds == pytest.approx(
        expected
    )


def test_a_run_keeps_to_its_budget_of_seconds(store):
    row = sp.run({**ON_WILLOW, "depth": 2, "max_seconds": 300}, store)
    assert 150 < row["processor_seconds"] <= 300
    with pytest.raises(sp.BudgetError, match="max_seconds=20"):
        sp.run({**ON_WILLOW, "max_seconds": 20}, store)
    assert set(store.jobs()["run_id"]) == {row["run_id"]}


def test_nothing_of_an_evaluation_is_sent_unless_all_of_it_fits():
    X, spy = random_states(5, 4), Spy(sp.SweepSimulator(0))
    encoder = sp.SubsystemEncoder(depth=1, restarts=1, fold="per-sample").fit(X)
    with pytest.raises(sp.BudgetError):
        encoder.evaluate(X, backend=sp.Sampled(spy, 100, max_repetitions=1999))
    assert spy.calls == 0
    narrow = sp.google.virtual("willow_pink", qubits=[(6, column) for column in range(4, 10)])
    with pytest.raises(sp.LimitError):
        encoder.evaluate(X, backend=narrow)
    assert narrow.spent == 0


def test_each_samples_loading_fidelity_is_reported():
    X = sp.amplitude_encode(sp.datasets.digits()[0][:12])
    backend = sp.Sampled(sp.SweepSimulator(0), 50, loader_infidelity=0.02)
    frame = sp.SubsystemEncoder(depth=0).fit(X).evaluate(X, backend=backend)
    expected = sp.amplitude_loader(X, infidelity=0.02).fidelities
    np.testing.assert_allclose(frame["loader_fidelity"], expected)
    assert 0.98 <= expected.min() < 0.999


def test_a_model_fitted_exactly_on_ten_qubits_fits_the_processor():
    X, _ = sp.datasets.bars_and_stripes(32, n_samples=20, random_state=0)
    options = {"depth": 1, "restarts": 1, "fold": "one-outcome", "random_state": 0}
    encoder, bare = (sp.SubsystemEncoder(align=each, **options).fit(X) for each in (True, False))
    assert bare.gate_counts()["two_qubit"] == 9 < encoder.gate_counts()["two_qubit"] + 1 <= 34
    assert encoder.evaluate(X)["acceptance"].mean() > bare.evaluate(X)["acceptance"].mean()
    rehearsal = sp.google.virtual("willow_pink").dry_run()
    assert len(encoder.evaluate(X[:2], backend=rehearsal)) == 2


TRAINED_EXACTLY = {"data": "bas:4", "backend": "qvm:willow_pink", "train_on": "exact", "depth": 1}


def test_a_budget_a_little_above_the_plan_is_enough(tmp_path):
    settings = {**TRAINED_EXACTLY, "data": "noisy-bas:2", "n_samples": 20, "restarts": 1}
    seconds = 1.1 * sp.plan(settings).seconds
    row = sp.run({**settings, "max_seconds": seconds}, tmp_path / "runs.db")
    assert row["status"] == "done" and row["processor_seconds"] <= seconds


def test_a_budget_that_cuts_the_shots_for_the_observable_is_noted(tmp_path):
    settings = {**TRAINED_EXACTLY, "test_size": 2, "mitigate": False, "baselines": False}
    # The held-out samples take 18 s, and the twirled shots for the observable 14.
    row = sp.run({**settings, "max_seconds": 30}, tmp_path / "runs.db")
    assert row["processor_seconds"] <= 30
    assert "classifier's share of the budget ended" in row["notes"]


def test_a_calibration_that_the_budget_cuts_is_noted(tmp_path):
    settings = {**TRAINED_EXACTLY, "baselines": False}
    row = sp.run({**settings, "max_repetitions": 150_000}, tmp_path / "runs.db")
    assert "A calibration was cut to 10% of the shots" in row["notes"]
