"""Fitting again, with budgets and stores: nothing stale, mislabelled or paid for twice."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.exceptions import ConvergenceWarning

import cirq_subpure as sp
from tests.reference import Spy

X, Y = sp.datasets.scrambled_products(4, depth=2, n_samples=100, random_state=1)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def test_the_same_fit_on_a_used_backend_is_the_same_run_and_free(store):
    spy = Spy(sp.SweepSimulator(0))
    backend = sp.Sampled(spy, max_repetitions=300_000)
    first = sp.SubsystemEncoder(depth=2, backend=backend, store=store, random_state=0).fit(X)
    shots = spy.shots
    again = sp.SubsystemEncoder(depth=2, backend=backend, store=store, random_state=0).fit(X)
    assert (again.run_id_, again.angles_.tolist()) == (first.run_id_, first.angles_.tolist())
    assert spy.shots == backend.spent == shots


def test_each_evaluation_after_a_fit_takes_new_shots(store):
    backend = sp.Sampled(sp.SweepSimulator(0), 200)
    frames = [
        sp.SubsystemEncoder(depth=1, fold="per-sample", store=store, random_state=0)
        .fit(X)
        .evaluate(X[:5], backend=backend)
        for _ in range(2)
    ]
    assert frames[0]["purity"].tolist() != frames[1]["purity"].tolist()
    assert store.counts()["count"].sum() == backend.spent == 2 * 5 * 4 * 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({"depth": "auto"}, 200_000),
        ({"depth": "auto", "optimizer": "spsa"}, 200_000),
        ({"depth": 2, "optimizer": "rotosolve"}, 60_000),
        ({"depth": 2}, 10_000),
    ],
)
def test_a_small_budget_ends_training_with_a_model_and_a_warning(settings, budget):
    backend = sp.Sampled(sp.SweepSimulator(0), max_repetitions=budget)
    with pytest.warns(ConvergenceWarning, match="ended its training early"):
        encoder = sp.SubsystemEncoder(backend=backend, random_state=0, **settings).fit(X)
    assert len(encoder.history_) > 0
    assert backend.spent <= budget


def test_a_warm_start_cannot_change_the_circuit():
    encoder = sp.SubsystemEncoder(depth=1, restarts=1, warm_start=True).fit(X)
    model = sp.CompressedClassifier(encoder, restarts=1, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="readout cannot change from 'auto' to 'joint'"):
        model.set_params(readout="joint").fit(X, Y)
    with pytest.raises(ValueError, match="depth cannot change from 1 to 2"):
        encoder.set_params(depth=2).fit(X)


def test_a_failed_refit_leaves_the_model_with_its_own_run(store):
    encoder = sp.SubsystemEncoder(depth=1, restarts=1, store=store, random_state=0).fit(X)
    run_id = encoder.run_id_
    with pytest.raises(sp.BudgetError):
        encoder.set_params(backend=sp.Sampled(sp.SweepSimulator(), max_repetitions=10)).fit(X)
    assert encoder.run_id_ == run_id


def test_lbfgs_ends_on_all_the_samples_whatever_the_batch_size():
    encoder = sp.SubsystemEncoder(depth=1, batch_size=2, restarts=2, random_state=0).fit(X)
    assert 1 - encoder.history_["loss"].iloc[-1] == pytest.approx(encoder.score(X))


def test_nullable_labels_keep_their_type():
    model = sp.CompressedClassifier(sp.SubsystemEncoder(depth=0), restarts=1)
    assert model.fit(X, pd.Series(Y > 0, dtype="boolean")).predict(X).dtype == bool


def test_a_gate_with_only_a_matrix_can_be_decoded():
    class Twist(cirq.testing.SingleQubitGate):
        def _unitary_(self):
            return np.array([[1, 1j], [1j, 1]]) / np.sqrt(2)

    circuit = cirq.Circuit(Twist().on(cirq.q(0)), cirq.ry(sympy.Symbol("t")).on(cirq.q(1)))
    encoder = sp.SubsystemEncoder(circuit, restarts=1).fit([1, 2, 2, 4])
    frame = encoder.evaluate([1, 2, 2, 4], backend=sp.Sampled(sp.SweepSimulator(0)), decode=True)
    assert frame["fidelity"].tolist() == [1]
