import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import cirq_subpure as sp

X_TRAIN, X_TEST, Y_TRAIN, Y_TEST = train_test_split(
    *sp.datasets.bars_and_stripes(8), test_size=108, random_state=0
)


@pytest.fixture(scope="module")
def encoder():
    return sp.SubsystemEncoder(random_state=0).fit(X_TRAIN)


@pytest.mark.slow
@pytest.mark.parametrize("readout", ["split", "indexed", "joint"])
@pytest.mark.parametrize("observable", ["fitted", "z"])
def test_each_readout_classifies_8x8(encoder, readout, observable):
    model = sp.CompressedClassifier(encoder, readout=readout, observable=observable, random_state=0)
    assert model.fit(X_TRAIN, Y_TRAIN).score(X_TEST, Y_TEST) >= 0.99
    # Fitted exactly, and scored from shots.
    model.set_params(backend=sp.Sampled(sp.SweepSimulator(seed=0)))
    assert model.score(X_TEST, Y_TEST) >= 0.95


@pytest.mark.parametrize("readout", ["split", "indexed", "joint"])
def test_each_readout_trains_from_shots(readout):
    X, y = sp.datasets.bars_and_stripes(4, 160, noise=0.3, random_state=0)
    encoder = sp.SubsystemEncoder(depth=0).fit(X[:100])
    backend = sp.Sampled(sp.SweepSimulator(seed=0), 300)
    model = sp.CompressedClassifier(
        encoder, readout=readout, observable="z", backend=backend, random_state=0
    )
    assert model.fit(X[:100], y[:100]).score(X[100:], y[100:]) >= 0.9
    assert backend.spent > 0


@pytest.mark.parametrize("names", [["stripes", "bars"], [True, False], [0, 1]])
def test_predictions_are_in_the_users_own_labels(encoder, names):
    order = np.argsort(Y_TRAIN)
    train, test = (np.where(y > 0, names[1], names[0]) for y in (Y_TRAIN[order], Y_TEST))
    model = sp.CompressedClassifier(encoder, random_state=0).fit(X_TRAIN[order], train)
    assert model.predict(X_TEST).tolist() == test.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_twenty_two_samples_are_not_overfitted(seed):
    X, y = sp.datasets.bars_and_stripes(4)
    train, test = np.split(np.random.default_rng(seed).permutation(28), [22])
    assert (
        sp.CompressedClassifier(random_state=seed).fit(X[train], y[train]).score(X[test], y[test])
        == 1
    )


def test_ten_classes():
    X, y = sp.datasets.digits()
    model = sp.CompressedClassifier(
        sp.SubsystemEncoder(depth=0), restarts=1, max_steps=20, random_state=0
    )
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.7


def test_refitting_the_encoder_does_not_change_a_fitted_classifier():
    encoder = sp.SubsystemEncoder(depth=0).fit(X_TRAIN)
    model = sp.CompressedClassifier(encoder, random_state=0).fit(X_TRAIN, Y_TRAIN)
    before = model.decision_function(X_TEST)
    encoder.set_params(depth=1, restarts=1).fit(X_TRAIN)
    np.testing.assert_array_equal(model.decision_function(X_TEST), before)


def test_pipeline_and_grid_search():
    X, y = sp.datasets.scrambled_products(6, 3, 200, random_state=0)
    search = GridSearchCV(sp.SubsystemEncoder(random_state=0), {"depth": [0, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"depth": 3}
    model = sp.CompressedClassifier(sp.SubsystemEncoder(), restarts=1, random_state=0)
    search = GridSearchCV(model, {"encoder__depth": [0, 1]}, cv=2).fit(X, y)
    assert search.best_estimator_.encoder_.depth_ == search.best_params_["encoder__depth"]
    pipeline = make_pipeline(
        sp.SubsystemEncoder(random_state=0), SVC(kernel="poly", degree=2, C=100)
    )
    assert pipeline.fit(X_TRAIN, Y_TRAIN).score(X_TEST, Y_TEST) > 0.95


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        ([0, 1], {}, "3 samples and y has 2"),
        ([0, np.nan, 1], {}, "Row 1 has no label"),
        ([1, 1, 1], {}, "one class"),
        ([0, 1, 2], {"observable": "z"}, "there are 3"),
        ([0, 1, 1], {"readout": "both"}, "readout must be"),
    ],
)
def test_bad_labels_and_settings_are_refused_before_any_shot(y, settings, message):
    backend = sp.Sampled(sp.SweepSimulator())
    with pytest.raises(ValueError, match=message):
        sp.CompressedClassifier(backend=backend, **settings).fit(np.eye(3), y)
    assert backend.spent == 0
