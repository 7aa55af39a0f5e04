"""What a run with no options prints must stand up to a sceptical reader."""

import numpy as np
import pytest
import sklearn.datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cirq_subpure as sp


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


@pytest.fixture
def wine(tmp_path):
    sklearn.datasets.load_wine(as_frame=True).frame.to_csv(tmp_path / "wine.csv", index=False)
    return {"data": tmp_path / "wine.csv", "label": "target", "depth": 3}


@pytest.mark.slow
def test_a_table_of_mixed_units_is_standardised_and_has_a_real_baseline(store, wine):
    row = sp.run(wine, store)
    dataset = sp.datasets.resolve(wine["data"], label="target")
    train, test, _ = sp.datasets.split(dataset, seed=0)
    svm = make_pipeline(StandardScaler(), SVC()).fit(dataset.X[train], dataset.y[train])
    assert row["baseline_accuracy"] >= svm.score(dataset.X[test], dataset.y[test]) - 0.02
    assert "Standardised the features" in row["notes"]
    assert row["constant_fidelity"] < 0.6
    assert row["test_accuracy_at_repetitions"] >= row["test_accuracy"] - 0.03
    assert row["copies_per_decode"] == pytest.approx(store.samples()["copies"].mean())
    # Branches of equal weight would take the fewest.
    assert 1 <= row["copies_per_decode"] / (3 / store.samples()["acceptance"]).mean() < 1.1


@pytest.mark.slow
def test_unscaled_rows_show_that_they_are_nearly_one_state(store, wine):
    row = sp.run({**wine, "standardize": False}, store)
    assert "Standardised" not in row["notes"]
    assert row["constant_fidelity"] > 0.99
    assert row["baseline_accuracy"] > 0.9


def test_the_accuracy_at_repetitions_is_that_of_real_shots(store, wine):
    row = sp.run({**wine, "standardize": False, "repetitions": 300, "baselines": False}, store)
    held_out = store.samples()
    X = sp.datasets.resolve(wine["data"], label="target").X[np.tile(held_out["sample"], 30)]
    model = sp.load_model(store, row["run_id"], backend=sp.Sampled(sp.SweepSimulator(0), 300))
    measured = model.score(X, np.tile(held_out["label"].astype(int), 30))
    # Both are means over about 1000 draws, so their difference has an error of about 0.02.
    assert row["test_accuracy_at_repetitions"] == pytest.approx(measured, abs=0.05)
    assert measured < row["test_accuracy"]


@pytest.mark.slow
def test_weights_fitted_for_few_shots_do_better_with_few_shots():
    X, y = sp.datasets.ising_ground_states(6, 200, random_state=0)
    encoder = sp.SubsystemEncoder(depth=1, random_state=0).fit(X[:150])
    scores = []
    for repetitions in (100, 10**9):
        model = sp.CompressedClassifier(encoder, repetitions=repetitions, random_state=0)
        model.fit(X[:150], y[:150]).set_params(backend=sp.Sampled(sp.SweepSimulator(0), 100))
        scores.append(model.score(np.tile(X[150:], (400, 1)), np.tile(y[150:], 400)))
    # The gap is about 0.009, which is over three times its standard error.
    assert scores[0] > scores[1]


@pytest.mark.parametrize(("data", "depth"), [("scrambled:4:2", 2), ("scrambled:6:1", 1)])
def test_easy_data_is_solved_at_its_own_depth(store, data, depth):
    row = sp.run({"data": data, "baselines": False}, store)
    assert (row["fitted_depth"], row["classifier_reads"]) == (depth, "compact state")
    assert row["fidelity"] > 1 - 1e-6


def test_bars_and_stripes_keeps_the_papers_depths(store):
    quick = {"n_samples": 40, "restarts": 1, "max_steps": 2, "baselines": False}
    depths = [sp.run({"data": f"bas:{size}", **quick}, store)["fitted_depth"] for size in (8, 16)]
    assert depths == [3, 5]


def test_complex_data_gets_a_complex_ansatz():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 40, 2)) + 1j * rng.normal(size=(2, 40, 2))
    scramble = sp.ladder_ansatz(2, 1, complex_gates=True).resolve(rng.uniform(0, 6, 4)).unitary()
    X = np.array(list(map(np.kron, a, b))) @ scramble.conj()
    assert sp.SubsystemEncoder(random_state=0).fit(X[:30]).score(X[30:]) > 1 - 1e-8
    assert sp.SubsystemEncoder("ladder", depth=1, random_state=0).fit(X[:30]).score(X[30:]) < 0.99


def test_an_ambiguous_file_is_settled_by_an_option(store, tmp_path):
    rows = np.random.default_rng(0).integers(1, 9, (12, 3))
    lines = [f"{i + 1};{a},{b}00;{c};{i % 2}" for i, (a, b, c) in enumerate(rows)]
    (tmp_path / "odd.csv").write_text("\n".join(["id;a;b;kind", *lines]))
    settings = {"data": tmp_path / "odd.csv", "label": "kind", "depth": 0, "baselines": False}
    chosen = {"decimal": ",", "keep": ["id"], "drop": "b", "standardize": False}
    row = sp.run({**settings, **chosen}, store)
    assert sp.load_model(store, row["run_id"]).feature_names_in_.tolist() == ["id", "a"]
    assert len(sp.apply(store, row["run_id"], tmp_path / "odd.csv")) == 12
