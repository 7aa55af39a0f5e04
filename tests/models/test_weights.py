"""The classifier's probabilities, and samples that count unequally."""

import numpy as np
import pytest

import cirq_subpure as sp
from tests.reference import random_states

STATES = random_states(3, 4)
ENCODER = sp.SubsystemEncoder(depth=0, random_state=0).fit(STATES)


def classifier(**settings):
    return sp.CompressedClassifier(ENCODER, **{"restarts": 1, "random_state": 0} | settings)


@pytest.mark.parametrize(("observable", "n_classes"), [("fitted", 2), ("fitted", 3), ("z", 2)])
def test_probabilities_are_the_classes_shares_among_equal_states(observable, n_classes):
    # Each state has its own class seven times in ten.
    X = np.repeat(STATES[:n_classes], 100, axis=0)
    own = np.repeat(np.arange(n_classes), 100)
    y = np.array(["a", "b", "c"])[(own + (np.arange(len(X)) % 10 < 3)) % n_classes]
    model = classifier(observable=observable, repetitions=10**6).fit(X, y)
    probabilities = model.predict_proba(X)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities[np.arange(len(X)), own] == pytest.approx(0.7, abs=0.06)
    assert (model.classes_[probabilities.argmax(axis=1)] == model.predict(X)).all()


def test_probabilities_from_shots_are_recorded_as_predictions_are(tmp_path):
    store = sp.Store(tmp_path / "runs.db")
    model = classifier(store=store, depth=1).fit(STATES, [0, 1, 1])
    probabilities = model.predict_proba(STATES, backend=sp.Sampled(sp.SweepSimulator(0), 50))
    runs = store.runs()
    (child,) = runs.loc[runs["parent_run_id"] == model.run_id_, "run_id"]
    assert store.samples(child)["predicted"].tolist() == probabilities.argmax(axis=1).tolist()


@pytest.mark.parametrize("observable", ["fitted", "z"])
@pytest.mark.parametrize("backend", [None, sp.Sampled(sp.SweepSimulator(0), 500)])
@pytest.mark.parametrize("heavy", [0, 1])
def test_the_heavier_label_of_a_state_wins(observable, backend, heavy):
    X, y = np.repeat(STATES[:1], 40, axis=0), np.arange(40) % 2
    weights = np.where(y == heavy, 3, 1)
    model = classifier(observable=observable, backend=backend, depth=2).fit(X, y, weights)
    # Wide enough for shots, and far from the 0.5 of equal weights.
    assert model.predict_proba(X)[:, heavy].mean() == pytest.approx(0.75, abs=0.1)


def test_the_loss_of_v_is_that_of_samples_repeated_by_their_weights():
    X, y, weights = random_states(12, 4), np.arange(12) % 3, 1 + np.arange(12) % 4
    found = []

    def look(objective, angles):
        found.append(np.append(*objective.value_and_gradient(np.arange(len(angles)))))
        return angles

    classifier(optimizer=look, depth=1).fit(X, y, weights)
    classifier(optimizer=look, depth=1).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert found[0] == pytest.approx(found[1])


def test_weights_name_the_run_by_their_ratios_and_zero_leaves_a_sample_out(tmp_path):
    def run_id(X, y, weights=None):
        return classifier(store=tmp_path / "runs.db", depth=1).fit(X, y, weights).run_id_

    y = [0, 1, 2]
    assert run_id(STATES, y) == run_id(STATES, y, [0.3] * 3) != run_id(STATES, y, [1, 2, 4])
    assert run_id(STATES, y, [1, 2, 4]) == run_id(STATES, y, [2, 4, 8])
    assert run_id(STATES, y, [1, 1, 0]) == run_id(STATES[:2], y[:2])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "each of the 3 samples"),
        ([1, -1, 1], "Row 1 has a sample_weight of -1"),
        ([1, 1, np.nan], "Row 2"),
        ([0, 0, 0], "is zero"),
        ([1, 0, 0], "one class only"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(STATES, [0, 1, 1], weights)
