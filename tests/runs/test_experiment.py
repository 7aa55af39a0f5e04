"""Scripts as runs, and measurements as children of their model's run."""

import pickle

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.exceptions import NotFittedError

import cirq_subpure as sp
from tests.backends.test_budget import QUICK
from tests.runs.paid_work import Lab

X, y = sp.datasets.bars_and_stripes(2, n_samples=12, noise=0.1, random_state=0)
QUBIT = cirq.q(0)
RABI = cirq.Circuit(cirq.rx(sympy.Symbol("t"))(QUBIT), cirq.measure(QUBIT, key="m"))


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def shots():
    return sp.Sampled(sp.SweepSimulator(seed=0), 100)


def rabi(store, backend, *sweeps, scale=1, **settings):
    with sp.experiment("rabi", store=store, backend=backend, **settings) as run:
        for angles in sweeps:
            results = run.backend.run_sweep(RABI, cirq.Points("t", angles), 2000)
        run.record(last=scale * results[-1].measurements["m"].mean())
    return store.run(run.run_id)


def test_counts_join_their_parameters(store):
    row = rabi(store, shots(), [0, 1, 2], [3], depth=3)
    assert (row["experiment"], row["depth"], row["total_repetitions"]) == ("rabi", 3, 8000)
    counts = store.counts(row["run_id"]).merge(store.points(row["run_id"]))
    ones = (counts["count"] * counts["outcome"]).groupby(counts["t"]).sum() / 2000
    # Four standard errors.
    np.testing.assert_allclose(ones, np.sin(np.arange(4) / 2) ** 2, atol=0.045)
    assert row["last"] == ones[3]


def test_fits_and_measurements_on_several_backends_are_one_run(store):
    with sp.experiment("both", store=store, backend=shots()) as run:
        encoder = sp.SubsystemEncoder(**QUICK, backend=run.backend).fit(X)
        frame = encoder.evaluate(X)
        encoder.score(X, backend=run.using(sp.Sampled(Lab(), 10, name="fridge")))
        run.record(purity=frame["purity"].mean(), doubled=2 * frame[["purity"]])
    assert list(store.runs()["run_id"]) == [run.run_id]
    assert set(store.jobs()["backend"]) == {"shots", "fridge"}
    means = store.samples().groupby("split")["purity"].mean()
    assert 2 * means["evaluate"] == means["doubled"] == 2 * store.run(run.run_id)["purity"]
    assert sp.load_model(store, run.run_id).circuit_ == encoder.circuit_
    with pytest.raises(sp.StoreError, match="has ended"):
        encoder.evaluate(X)


def test_a_simulated_script_is_kept_again_only_if_it_differs(store):
    first = rabi(store, shots(), [1])
    assert rabi(store, shots(), [1]) == first
    edited = rabi(store, shots(), [2])
    assert rabi(store, shots(), [1]) == first
    assert list(store.runs()["version"]) == [1, 2]
    assert edited["last"] > first["last"]


def test_a_paid_script_is_resumed_then_replayed_and_never_changed(store):
    def fridge(*faults):
        return sp.Sampled(Lab(faults, RuntimeError), name="fridge")

    with pytest.raises(sp.SamplerError):
        rabi(store, fridge(2), [1], [2])
    backend = fridge()
    first = rabi(store, backend, [1], [2])
    assert (backend.sampler.calls, first["total_repetitions"]) == (1, 6000)
    with pytest.warns(UserWarning, match="stored shots"):
        assert rabi(store, fridge(1), [1], [2]) == first
    with pytest.warns(UserWarning, match="stored shots"):
        rescaled = rabi(store, fridge(1), [1], [2], scale=2)
    assert (rescaled["parent_run_id"], rescaled["last"]) == (first["run_id"], 2 * first["last"])
    backend = fridge()
    with pytest.warns(UserWarning, match="stored shots"):
        edited = rabi(store, backend, [1], [3])
    assert (backend.sampler.calls, edited["version"], edited["total_repetitions"]) == (1, 3, 2000)
    assert store.run(first["run_id"]) == first


def test_jobs_that_an_edit_has_outdated_are_left_out_of_the_points(store):
    with pytest.raises(sp.SamplerError):
        rabi(store, sp.Sampled(Lab([3], RuntimeError), name="fridge"), [1], [2], [3])
    lab = Lab()
    row = rabi(store, sp.Sampled(lab, name="fridge"), [1], [2.5])
    assert lab.calls == 1
    assert list(store.points(row["run_id"])["t"]) == [1, 2.5]
    assert row["total_repetitions"] == 8000
    assert list(store.jobs()["status"]) == ["done", "outdated", "failed", "done"]


@pytest.mark.filterwarnings("ignore:.*stored shots")
def test_outdated_shots_are_used_again_if_the_edit_is_undone(store):
    with pytest.raises(sp.SamplerError):
        rabi(store, sp.Sampled(Lab([2], RuntimeError), name="fridge"), [1], [3])
    rabi(store, sp.Sampled(Lab(), name="fridge"), [2])
    assert list(store.jobs()["status"]) == ["outdated", "failed", "done"]
    lab = Lab()
    row = rabi(store, sp.Sampled(lab, name="fridge"), [1])
    assert lab.calls == 0
    assert row["last"] == pytest.approx(np.sin(1 / 2) ** 2, abs=0.04)


def test_a_model_that_was_fitted_in_an_experiment_can_be_pickled_afterwards(store):
    with sp.experiment("fit", store) as run:
        encoder = sp.SubsystemEncoder(**QUICK, backend=run.backend).fit(X)
        with pytest.raises(TypeError, match="only in this process"):
            pickle.dumps(encoder)
    assert pickle.loads(pickle.dumps(encoder)).score(X) == encoder.score(X)


def test_other_shots_are_kept_though_nothing_else_tells_the_runs_apart(store):
    def flips(chance):
        noisy = sp.Sampled(sp.SweepSimulator(seed=0, noise=cirq.bit_flip(chance)))
        with sp.experiment("flips", store) as run:
            run.using(noisy).run(RABI, {"t": 0}, 100)
        return store.counts(run.run_id)["outcome"].tolist()

    assert [flips(chance) for chance in (0, 1, 0)] == [[0], [1], [0]]
    assert len(store.runs()) == 2


def test_another_model_is_kept_though_it_took_no_step(store):
    def fit(data):
        with sp.experiment("fit", store) as run:
            encoder = sp.SubsystemEncoder(depth=0, fold="per-sample", backend=run.backend)
            encoder.set_params(random_state=0).fit(data)
        assert sp.load_model(store, run.run_id).circuit_ == encoder.circuit_
        return run.run_id

    assert fit(X[:3]) != fit(X[3:]) == fit(X[3:])


def test_a_paid_backend_that_joins_a_free_script_is_not_paid_twice(store, monkeypatch):
    def calls():
        lab = Lab()
        with sp.experiment("joined", store) as run:
            run.using(sp.Sampled(lab, name="fridge")).run(RABI, {"t": 1}, 100)
        return lab.calls

    assert calls() == 1
    for release in (sp.__version__, "9.0"):
        monkeypatch.setattr(sp, "__version__", release)
        with pytest.warns(UserWarning, match="stored shots"):
            assert calls() == 0
    assert len(store.runs()) == 1


def test_a_keyword_cannot_hide_what_was_run(store):
    with pytest.raises(ValueError, match="repetitions=5 would hide"):
        rabi(store, shots(), [1], repetitions=5)


def test_one_model_on_two_backends_is_two_rows(store):
    model = sp.CompressedClassifier(sp.SubsystemEncoder(**QUICK), store=store, random_state=0)
    model.fit(X, y)
    loaded = sp.load_model(store, model.run_id_)
    scores = [model.score(X, y, backend=shots())]
    scores.append(loaded.score(X, y, backend=sp.google.virtual("willow_pink", 100, seed=0)))
    runs = store.runs()
    children = runs[runs["parent_run_id"] == model.run_id_]
    assert list(children["backend"]) == ["shots", "qvm:willow_pink"]
    assert list(children["accuracy"]) == scores
    assert set(store.jobs()["run_id"]) == set(children["run_id"])
    assert store.run(model.run_id_)["accuracy"] == model.score(X, y)


def test_apply_stores_its_shots_and_can_be_planned(store):
    run_id = sp.run({"data": "noisy-bas:2", "n_samples": 20, "baselines": False}, store)["run_id"]
    backend = shots()
    plan = sp.plan(lambda each: sp.apply(store, run_id, X, backend=each), backend=backend)
    assert len(store.runs()) == 1
    samples = sp.apply(store, run_id, X, backend=backend)
    row = store.run(samples.attrs["run_id"])
    assert row["total_repetitions"] == backend.spent == plan.repetitions
    assert row["parent_run_id"] == run_id
    again = sp.reanalyse(store, run_id)
    pd.testing.assert_series_equal(again["purity"], samples["purity"])
    pd.testing.assert_frame_equal(sp.apply(store, run_id, X, backend=shots()), samples)
    assert len(store.runs()) == 2


def test_a_model_that_was_only_scored_has_no_evaluation_to_analyse_again(store):
    encoder = sp.SubsystemEncoder(**QUICK, store=store).fit(X)
    encoder.score(X, backend=shots())
    with pytest.raises(ValueError, match="no finished evaluation"):
        sp.reanalyse(store, encoder.run_id_)


def test_a_plan_simulates_nothing():
    class Watched(cirq.NoiseModel):
        was_asked = False

        def noisy_operation(self, operation):
            self.was_asked = True
            return [cirq.bit_flip(0.1)(QUBIT), operation]

    noise = Watched()
    backend = sp.Sampled(sp.SweepSimulator(seed=0, noise=noise))
    assert sp.plan(lambda each: each.run(RABI, {"t": 1}, 10), backend=backend).repetitions == 10
    assert not noise.was_asked
    backend.run(RABI, {"t": 1}, 10)
    assert noise.was_asked


def test_a_planned_fit_leaves_no_model_behind():
    encoder = sp.SubsystemEncoder(**QUICK)
    plan = sp.plan(
        lambda each: encoder.fit(X, backend=each).score(X, backend=each), backend=shots()
    )
    assert plan.repetitions > 12 * 100
    with pytest.raises(NotFittedError):
        encoder.transform(X)


def test_a_free_run_of_an_older_release_is_done_again_beside_it(store, monkeypatch):
    settings = {"data": "noisy-bas:2", "n_samples": 20, "baselines": False}
    first = sp.run(settings, store)
    monkeypatch.setattr(sp, "__version__", "9.0")
    assert sp.run(settings, store)["release"] == "9.0"
    assert store.run(first["run_id"]) == first
