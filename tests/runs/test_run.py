import json

import cirq
import numpy as np
import pandas as pd
import pytest

import cirq_subpure as sp
from cirq_subpure.runs.scoring import remarks_on_width
from tests.reference import final_state, purity

SMALL = {"data": "scrambled:4:1", "n_samples": 60, "depth": 1, "restarts": 2}
ALONE = {"baselines": False}
SHOTS = {**SMALL, "backend": "shots", "max_steps": 10}


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


class Interrupt:
    def __init__(self, after):
        self.left = after

    def __call__(self, stage, row):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [SMALL, SHOTS, {**SMALL, "ansatz": "dense", "fine_tune": True}]
)
def test_an_interrupted_run_ends_as_one_that_was_not(tmp_path, store, settings):
    whole = sp.Store(tmp_path / "whole.db")
    expected = sp.run(settings, whole)
    for steps in (3, len(whole.steps()) - 2):
        with pytest.raises(KeyboardInterrupt):
            sp.run(settings, store, on_progress=Interrupt(steps))
    assert store.runs()["status"].tolist() == ["interrupted"]
    found = sp.run(settings, store)
    for timing in ("started", "finished", "seconds"):
        del expected[timing], found[timing]
    assert found == expected
    for table in ("steps", "samples", "counts"):
        pd.testing.assert_frame_equal(getattr(store, table)(), getattr(whole, table)())


def test_resuming_does_not_compute_a_step_again(store, monkeypatch):
    calls = []
    evaluate = sp.PurityObjective.loss_and_gradient
    monkeypatch.setattr(
        sp.PurityObjective, "loss_and_gradient", lambda *args: calls.append(1) or evaluate(*args)
    )
    settings = {**SMALL, **ALONE, "optimizer": "gd", "restarts": 1, "max_steps": 12}
    with pytest.raises(KeyboardInterrupt):
        sp.run(settings, store, on_progress=Interrupt(7))
    sp.run(settings, store)
    assert len(calls) == 12


def test_the_row_holds_the_means_of_held_out_samples(store):
    row = sp.run(SMALL | ALONE, store)
    samples = store.samples()
    assert len(samples) == row["n_test"] == 12
    assert row["purity"] == pytest.approx(samples["purity"].mean())
    assert row["test_accuracy"] == (samples["label"] == samples["predicted"]).mean()
    X = sp.datasets.resolve("scrambled:4:1", n_samples=60).X
    expected = [purity(X[i], [0, 1]) for i in samples["sample"]]
    assert list(samples["input_purity"]) == pytest.approx(expected)
    assert "already a product" not in row["notes"]


@pytest.mark.slow
def test_a_loss_is_said_with_what_to_try(store):
    brief = {"depth": 1, "restarts": 1, "max_steps": 20}
    row = sp.run({"data": "digits", "n_samples": 150, "seed": 2, **brief}, store)
    assert row["fidelity"] < row["autoencoder_fidelity"] < row["autoencoder_ceiling"]
    assert row["verdict"].endswith("--method autoencoder")
    assert row["test_accuracy"] < row["no_circuit_accuracy"]
    assert "we lose to" in row["notes"] and "--ansatz dense" in row["notes"]


@pytest.mark.slow
def test_the_plan_counts_the_shots_of_a_run_that_never_stops_early(store):
    settings = {
        **SHOTS,
        "data": "digits",
        "classes": [3, 8],
        "optimizer": "adam",
        "classifier_optimizer": "adam",
    }
    plan, row = sp.plan(settings), sp.run(settings, store)
    assert row["total_repetitions"] == store.counts()["count"].sum()
    assert row["total_repetitions"] == pytest.approx(plan.repetitions, rel=0.02)
    assert (plan.n_qubits, plan.n_angles, plan.stages["qubits"].max()) == (6, 6, 14)


def test_the_papers_full_batch_gradient():
    assert sp.plan({}).gradient_circuits * 1000 == 14_400_000
    assert sp.plan({"ansatz": "dense"}).n_angles == 64 * 63 // 2


@pytest.mark.slow
def test_the_plan_allows_for_shots_that_grow(store):
    settings = {"data": "digits", "n_samples": 60, "depth": 1, "restarts": 2, "backend": "shots"}
    settings |= ALONE
    assert sp.run(settings, store)["total_repetitions"] < sp.plan(settings).repetitions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "fold"),
    [
        ("shots", "any-outcome"),
        ("shots", "per-sample"),
        ("qvm:willow_pink", "one-outcome"),
    ],
)
def test_analysing_again_gives_the_same_figures(store, backend, fold):
    settings = {"backend": backend, "fold": fold, "baselines": backend == "shots"}
    run_id = sp.run({**SHOTS, **settings, "restarts": 1, "max_steps": 2}, store)["run_id"]
    stored, again = store.samples().set_index("sample"), sp.reanalyse(store, run_id)
    columns = ["input_purity", "purity", "stderr", "acceptance", "acceptance_stderr"]
    pd.testing.assert_frame_equal(again[columns], stored[columns])
    if backend == "shots":
        with pytest.raises(ValueError, match="no calibration"):
            sp.reanalyse(store, run_id, mitigate=True)
    else:
        raw = sp.reanalyse(store, run_id, mitigate=False)
        assert raw["purity"].tolist() == stored["raw_purity"].tolist()


def test_a_plan_sizes_a_fold_that_takes_no_shots():
    stages = sp.plan({**SHOTS, "fold": "any-outcome", "baselines": False}).stages
    fold = stages.set_index("purpose").loc["fold"]
    assert fold[["qubits", "jobs", "repetitions"]].tolist() == [5, 0, 0]


def test_an_autoencoder_with_no_trash_keeps_every_shot(store):
    settings = {"data": "noisy-bas:2", "method": "autoencoder", "baselines": False, "depth": None}
    row = sp.run({**SHOTS, **settings, "max_steps": 2}, store)
    assert (row["n_qubits_out"], row["acceptance"], row["fidelity"]) == (2, 1, 1)


def test_another_cut_and_another_outcome_need_no_new_shots(store):
    run_id = sp.run({**SHOTS, **ALONE, "light_cone": False, "fold": "one-outcome"}, store)["run_id"]
    n_jobs, encoder = len(store.jobs()), sp.load_model(store, run_id).encoder_
    frame = sp.reanalyse(store, run_id, n_a=1)
    X = sp.datasets.resolve("scrambled:4:1", n_samples=60).X[frame.index]
    expected = [purity(final_state(encoder.ansatz_.resolve(encoder.angles_), 4, x), [0]) for x in X]
    assert (abs(frame["purity"] - expected) < 4 * frame["stderr"]).all()
    kept = sum(sp.reanalyse(store, run_id, outcome=g)["kept"] for g in range(4))
    assert (kept == 1000).all()
    assert len(store.jobs()) == n_jobs


def test_an_exact_run_has_no_shots_to_analyse(store):
    with pytest.raises(ValueError, match="no finished evaluation from shots"):
        sp.reanalyse(store, sp.run(SMALL | ALONE, store)["run_id"])


@pytest.mark.parametrize("scaling", [{}, {"standardize": True, "keep_norm": True}])
def test_a_stored_model_gives_the_runs_predictions(tmp_path, store, scaling):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(2, 1, (40, 5)), columns=list("abcde"))
    labels = np.where(table["a"] > table["b"], "=up", "<down>")
    table.assign(kind=labels).to_csv(tmp_path / "train.csv", index=False)
    table.rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    run_id = sp.run(
        {"data": tmp_path / "train.csv", "label": "kind", "restarts": 1, **ALONE, **scaling}, store
    )["run_id"]
    samples = store.samples()
    for data in (tmp_path / "train.csv", tmp_path / "new.csv", table):
        applied = sp.apply(store, run_id[:6], data).loc[samples["sample"]]
        assert applied["predicted"].tolist() == samples["predicted"].tolist()
        assert list(applied["fidelity"]) == pytest.approx(list(samples["fidelity"]))
    assert (
        sp.load_model(store, run_id).predict(table)[samples["sample"]].tolist()
        == samples["predicted"].tolist()
    )
    with pytest.raises(ValueError, match="same columns in the same order"):
        sp.apply(store, run_id, table[list("bacde")])


def test_landscape_follows_the_closed_form():
    objective = sp.PurityObjective(sp.ladder_ansatz(2, 1), [1, 0, 0, 0])
    scan = sp.landscape(objective, [0, 0], cirq.Linspace("theta_0_0", 0, np.pi, 5))
    assert list(scan["purity"]) == pytest.approx(list(1 - np.sin(scan["theta_0_0"]) ** 2 / 2))
    with pytest.raises(ValueError, match="no symbol theta"):
        sp.landscape(objective, [0, 0], cirq.Linspace("theta", 0, 1, 2))


def test_settings_have_one_canonical_form_and_name_the_nearest_key():
    assert sp.Settings.from_mapping({"depth": "2", "n-a": 1.0}) == sp.Settings(
        depth=2, n_a=np.int64(1)
    )
    with pytest.raises(ValueError, match="Did you mean 'depth'"):
        sp.Settings.from_mapping({"dpeth": 1})
    with pytest.raises(ValueError, match="seed must be a whole number"):
        sp.Settings(seed=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["shots", "qvm:willow_pink"])
def test_a_budget_keeps_back_what_the_held_out_samples_need(store, backend):
    settings = {
        **SMALL,
        "backend": backend,
        "fold": "per-sample",
        "readout": "joint",
        "max_repetitions": 220_000,
        "seed": 1,
    }
    row = sp.run(settings, store)
    assert row["total_repetitions"] <= 220_000
    assert "ended its training early" in row["notes"]
    with pytest.raises(sp.BudgetError, match="12 held-out samples"):
        sp.run({**settings, "max_repetitions": 100_000, "repeat": 1}, store)


def test_a_few_entangled_samples_are_not_called_a_product(tmp_path, store):
    X = np.tile([1.0, 2, 2, 4], (200, 1)) * np.tile(
        np.random.default_rng(0).normal(size=(200, 2)), 2
    )
    X[::20, 3] *= -1
    np.save(tmp_path / "mixed.npy", X)
    row = sp.run({"data": tmp_path / "mixed.npy", "depth": 0, "test_size": 0.5, **ALONE}, store)
    assert 0.97 < row["input_purity"] < 1
    assert "already a product" not in row["notes"]


def test_apply_keeps_to_the_runs_classes(store):
    row = sp.run({"data": "digits", "classes": "3,6", "depth": 0, "baselines": False}, store)
    assert set(sp.apply(store, row["run_id"], "digits")["label"]) == {3, 6}
    X, backend = sp.datasets.digits()[0][:1], sp.Sampled(sp.SweepSimulator(0), 10)
    measurement = sp.apply(store, row["run_id"], X, backend=backend).attrs["run_id"]
    assert set(sp.apply(store, measurement, "digits")["label"]) == {3, 6}


@pytest.mark.slow
def test_training_jobs_name_training_rows(store):
    sp.run(SHOTS, store)
    held_out = set(store.samples()["sample"])
    jobs = store.jobs()
    rows = jobs["detail"].map(lambda text: set(json.loads(text)["sample"]))
    is_training = jobs["purpose"].isin(["purity scan", "purity gradient", "read-out gradient"])
    trained_on = set().union(*rows[is_training])
    assert trained_on == set(range(60)) - held_out


def test_a_cut_that_the_light_cone_left_unmeasured_gives_no_figure(store):
    run_id = sp.run(SHOTS | ALONE, store)["run_id"]
    with pytest.warns(UserWarning, match="purity at n_a=3 is NaN.*light_cone=False"):
        frame = sp.reanalyse(store, run_id, n_a=3)
    assert frame["purity"].isna().all()
    assert frame["acceptance"].notna().all()


@pytest.mark.parametrize(
    ("settings", "n_run", "expected"),
    [
        ({}, 14, "Stage 1 ran 14 qubits in place of 40"),
        ({}, 40, None),
        ({"backend": "shots"}, 44, "swap tests ran 44 qubits in place of 80"),
        ({"backend": "shots"}, 80, None),
        ({"backend": "shots", "train_on": "exact"}, 40, None),
    ],
)
def test_the_remark_on_a_light_cone_counts_both_copies_of_a_swap_test(settings, n_run, expected):
    metrics = {"n_qubits": 40, "n_qubits_run": n_run}
    said = " ".join(remarks_on_width(sp.Settings(**settings), metrics, None))
    assert expected in said if expected else not said


def test_apply_gives_no_accuracy_for_labels_that_the_model_never_saw(store):
    X, y = np.eye(4).repeat(5, axis=0) + 0.1, np.repeat(["a", "b"], 10)
    settings = {"data": X, "labels": y, "depth": 0, "baselines": False}
    run_id = sp.run(settings, store)["run_id"]
    assert sp.apply(store, run_id, X, labels=y).attrs["notes"] == []

    shots = sp.Sampled(sp.SweepSimulator(seed=0))
    none = sp.apply(store, run_id, X, labels=[0, 1] * 10, backend=shots)
    row = store.run(none.attrs["run_id"])
    assert "predicted" in none
    assert "accuracy" not in sp.summarize(none)
    assert row.get("accuracy") is None
    assert none.attrs["notes"] == [row["notes"]]
    assert "are 'a', 'b', and the data has 20 samples labelled 0, 1" in row["notes"]

    some = sp.apply(store, run_id, X, labels=[*y[:-1], "c"])
    assert sp.summarize(some)["accuracy"] == (some["predicted"][:-1] == y[:-1]).sum() / 20
    assert "1 sample labelled 'c'. The accuracy counts those as wrong" in some.attrs["notes"][0]


@pytest.mark.parametrize(
    ("width", "keep_norm", "n_qubits"), [(8, None, 4), (8, False, 3), (7, None, 3)]
)
def test_a_note_says_when_the_constant_feature_costs_a_qubit(store, width, keep_norm, n_qubits):
    X = np.random.default_rng(0).normal(size=(20, width)) + 10.0 ** np.arange(width)
    row = sp.run({"data": X, "keep_norm": keep_norm, "depth": 0, "baselines": False}, store)
    assert row["n_qubits"] == n_qubits
    assert ("costs a qubit. --no-keep-norm" in row["notes"]) == (n_qubits == 4)
