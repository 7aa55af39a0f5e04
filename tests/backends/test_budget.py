"""One budget across threads, forks and clones, and the care that a named sampler gets."""

import concurrent.futures
import multiprocessing
import pickle

import cirq
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import cirq_subpure as sp
from cirq_subpure.execution import executor
from tests.runs.paid_work import Lab

X, _ = sp.datasets.bars_and_stripes(2, n_samples=12, noise=0.1, random_state=0)
COIN = cirq.Circuit(cirq.H(cirq.q(0)), cirq.measure(cirq.q(0)))
QUICK = {"depth": 1, "restarts": 1, "max_steps": 4, "random_state": 0}


def toss(backend):
    try:
        return backend.run(COIN, repetitions=100).repetitions
    except sp.BudgetError:
        return 0


def test_threads_share_a_budget():
    backend = sp.Sampled(cirq.ZerosSampler(), max_repetitions=1050)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(toss, [backend] * 40)) == backend.spent == 1000


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_or_pickled_copy_refuses_to_spend():
    backend, fork = sp.Sampled(Lab(), max_repetitions=1000), multiprocessing.get_context("fork")
    spent = fork.Value("i", -1)
    child = fork.Process(target=lambda: setattr(spent, "value", toss(backend)))
    child.start()
    child.join()
    assert spent.value == 0
    with pytest.raises(sp.BudgetError, match="pickled or forked"):
        pickle.loads(pickle.dumps(backend)).run(COIN)
    assert toss(backend) == 100


@pytest.mark.slow
def test_a_search_gives_its_candidates_equal_shots_or_fails():
    def search(budget):
        backend = sp.Sampled(sp.SweepSimulator(seed=0), 100, max_repetitions=budget)
        encoder = sp.SubsystemEncoder(**QUICK, backend=backend)
        searched = GridSearchCV(encoder, {"n_a": [1, 1, 1]}, cv=2)
        return searched.fit(X), backend.spent

    unlimited, needed = search(None)
    enough, spent = search(needed)
    assert spent == needed
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (unlimited, enough)))
    with pytest.raises(sp.BudgetError, match="Clones share"), pytest.warns(match="fail|finite"):
        search(needed // 2)


def test_a_named_samplers_shots_serve_another_process(tmp_path):
    def fit(lab, name):
        backend = sp.Sampled(lab, 100, name=name)
        return sp.SubsystemEncoder(**QUICK, backend=backend, store=tmp_path / "runs.db").fit(X)

    whole, broken, mended = Lab(), Lab([3], RuntimeError), Lab()
    fit(whole, "another")
    with pytest.raises(sp.SamplerError, match="line is down"):
        fit(broken, "fridge")
    encoder = fit(mended, "fridge")
    assert mended.calls == whole.calls - 2
    row = sp.Store(tmp_path / "runs.db").run(encoder.run_id_)
    assert (row["backend"], row["total_repetitions"]) == ("fridge", broken.shots + mended.shots)
    assert fit(Lab(range(100)), "fridge").circuit_ == encoder.circuit_


def test_only_a_named_sampler_is_tried_again_and_each_try_is_charged(monkeypatch):
    monkeypatch.setattr(executor.time, "sleep", lambda seconds: None)
    lab = Lab([1, 2], ConnectionError)
    backend = sp.Sampled(lab, name="fridge")
    assert toss(backend) == 100
    assert backend.spent == lab.shots == 300
    with pytest.raises(sp.SamplerError, match="line is down"):
        toss(sp.Sampled(Lab([1], ConnectionError)))
    lab = Lab([1, 2], ConnectionError)
    assert toss(sp.Sampled(lab, name="fridge", max_repetitions=250)) == 0
    assert lab.shots == 200


def test_the_jobs_kept_in_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(executor, "_MOST_BYTES_KEPT", 50_000)
    backend = sp.Sampled(Lab())
    for repetitions in range(1, 200):
        backend.run(COIN, repetitions=repetitions)
    assert 10 <= len(backend.jobs) <= 25
    assert backend.jobs[-1][0].repetitions == 199


def test_a_pickled_simulator_draws_the_same_shots():
    original = sp.SweepSimulator(seed=0)
    copy = pickle.loads(pickle.dumps(original))
    assert copy.noise is cirq.NO_NOISE
    assert copy.run(COIN, repetitions=50) == original.run(COIN, repetitions=50)
