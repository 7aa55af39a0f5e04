"""Runs and plans that are given data, circuits and backends as objects."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp
from tests.runs.paid_work import Lab

X, y = sp.datasets.bars_and_stripes(2, n_samples=20, noise=0.1, random_state=0)
QUICK = {"restarts": 1, "max_steps": 2, "baselines": False}
LINE = cirq.LineQubit.range(4)
T, U = sympy.symbols("t u")
# The two CZs cross the cut, and `UNDO` removes them at u = 1.
PREPARE = cirq.Circuit(cirq.ry(T).on_each(LINE), cirq.CZ(*LINE[1:3]), cirq.CZ(LINE[0], LINE[3]))
UNDO = cirq.Circuit(cirq.CZ(*LINE[1:3]) ** U, cirq.CZ(LINE[0], LINE[3]) ** U)
TIMES = np.r_[np.linspace(0.4, 0.9, 10), np.linspace(2, 2.5, 10)]
PHASES = np.where(TIMES < 1.5, "early", "late")


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def prepared(circuit=PREPARE):
    return sp.PreparedStates(circuit, cirq.Points("t", TIMES))


def shots(**options):
    return sp.Sampled(sp.SweepSimulator(seed=0), 50, **options)


@pytest.mark.slow
def test_a_frame_gives_the_run_of_the_same_table_in_a_file(store, tmp_path):
    frame = pd.DataFrame(X * [1, 1, 1, 1e4], columns=list("abcd"))
    frame.assign(kind=y).to_csv(tmp_path / "table.csv", index=False)
    options = {"depth": 1, "n_samples": 16, "standardize": True}
    read = sp.run({"data": tmp_path / "table.csv", "label": "kind", **options}, store)
    given = sp.run({"data": frame, "labels": y, **options}, store)
    for name in ("n_train", "input_purity", "purity", "test_accuracy", "baseline_accuracy"):
        assert given[name] == pytest.approx(read[name], abs=1e-6)
    assert given["data"].startswith("array 20×4:")
    assert len(sp.apply(store, given["run_id"], frame, labels=y).dropna(subset="label")) == 20


@pytest.mark.slow
def test_a_run_is_named_by_content(store):
    def run_id(**changed):
        return sp.run({"data": X, "labels": y, **QUICK} | changed, store)["run_id"]

    rotation = cirq.Circuit(cirq.ry(U)(LINE[0]), cirq.CNOT(*LINE[:2]))
    first, own = run_id(), run_id(ansatz=rotation)
    assert run_id(data=X.tolist(), labels=pd.Series(y)) == first
    assert run_id(ansatz=sp.Ansatz(rotation)) == own
    others = [run_id(data=X + 1e-12), run_id(labels=y[::-1]), run_id(labels=None)]
    others += [run_id(ansatz=rotation[::-1]), run_id(backend=shots()), run_id(backend="shots")]
    assert len({first, own, *others}) == 8
    assert run_id(backend=sp.Exact()) == first


def test_prepared_states_keep_their_labels_and_their_baselines(store):
    order = np.random.default_rng(0).permutation(20)
    settings = {"data": prepared()[order], "labels": PHASES[order], "ansatz": UNDO, "depth": 2}
    row = sp.run(settings | {"n_samples": 16}, store)
    samples = store.samples(row["run_id"])
    assert list(samples["label"]) == list(PHASES[samples["sample"]])
    assert list(samples["t"]) == list(TIMES[samples["sample"]])
    # Each of the two pairs has purity 1 − sin⁴(t) / 2.
    closed_form = (1 - np.sin(samples["t"]) ** 4 / 2) ** 2
    np.testing.assert_allclose(samples["input_purity"], closed_form)
    assert row["purity"] == pytest.approx(1)
    assert row["baseline_accuracy"] == row["test_accuracy"] == 1
    assert row["autoencoder_ceiling"] is not None
    assert "swept parameters" in row["notes"]
    assert "no effect: depth" in row["notes"]


def test_parameters_that_give_one_state_stay_on_one_side(store):
    twice = sp.PreparedStates(PREPARE, cirq.Points("t", [*TIMES, *(TIMES + 2 * np.pi)]))
    row = sp.run({"data": twice, "ansatz": UNDO, **QUICK}, store)
    assert set((store.samples(row["run_id"])["sample"] % 20).value_counts()) == {2}


def test_without_state_vectors_the_baselines_say_what_was_left_out(store):
    mixed = prepared(PREPARE + cirq.depolarize(0.05).on(LINE[0]))
    settings = {"data": mixed, "labels": PHASES, "ansatz": UNDO, "backend": shots()}
    row = sp.run(settings | QUICK | {"baselines": True}, store)
    assert (row["baseline_accuracy"], row["constant_fidelity"]) == (1, None)
    assert "Left out, since they need the states simulated: the constant state" in row["notes"]


def test_matrix_product_states_give_the_run_of_their_vectors(store):
    mps_list, labels = sp.datasets.xxz_ground_states(6, 10, random_state=0)
    vectors = [mps.to_dense().ravel() for mps in mps_list]
    rows = [
        sp.run({"data": each, "labels": labels, **QUICK}, store) for each in (mps_list, vectors)
    ]
    assert rows[0]["input_purity"] == pytest.approx(rows[1]["input_purity"])
    assert rows[0]["data"].startswith("10 states of 6 qubits:")


def test_a_backend_s_own_settings_are_the_columns(store):
    backend = shots(max_repetitions=10**6, light_cone=False)
    settings = {"data": X, "backend": backend, "repetitions": 50, **QUICK}
    plan = sp.plan(settings)
    assert backend.spent == 0
    row = sp.run(settings, store)
    assert (row["repetitions"], row["max_repetitions"], row["light_cone"]) == (50, 10**6, False)
    assert 0 < row["total_repetitions"] == backend.spent <= plan.repetitions


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": shots(), "repetitions": 1000}, "repetitions=1000 contradicts.*repetitions=50"),
        ({"backend": shots(), "max-repetitions": 10**6}, "contradicts.*max_repetitions=None"),
        ({"backend": shots(), "exclude": "4_3"}, "exclude='4_3' contradicts"),
        ({"backend": cirq.Simulator()}, "Wrap a sampler in sp.Sampled"),
        ({"backend": shots().dry_run()}, "inside a plan"),
        ({"labels": y[1:]}, "20 samples in the data, and labels of shape \\(19,\\)"),
        ({"labels": [None, *y[1:]]}, "Sample 0 of the data has no label"),
        ({"labels": ["a", *y[1:]]}, "several kinds"),
        ({"data": "bas:4", "labels": y}, "labels go with data that is an object"),
        ({"label": "kind"}, "how to read a file"),
        ({"data": PREPARE}, "PreparedStates"),
        ({"data": prepared(), "standardize": True}, "no features to scale"),
        ({"data": prepared(), "resize": 2}, "no images"),
        ({"ansatz": [UNDO]}, "ansatz must be a name"),
        ({"ansatz": "circuit:1234"}, "ansatz must be one of"),
    ],
)
def test_what_cannot_be_meant_is_refused(settings, message, store):
    with pytest.raises(ValueError, match=message):
        sp.run({"data": X} | settings, store)


def test_only_a_named_sampler_s_shots_are_used_again(store):
    def calls(data=X, **name):
        lab = Lab()
        sp.run({"data": data, "backend": sp.Sampled(lab, 50, **name), **QUICK}, store)
        return lab.calls

    assert min(calls(), calls(), calls(name="fridge"), calls(X[::-1], name="fridge")) > 0
    # As another CPU might compute the data.
    assert calls(X * (1 + 2e-16) + 1e-16, name="fridge") == 0


def test_a_paid_backend_s_plan_is_checked_before_any_shot(store):
    lab = Lab()
    settings = {"data": X, "backend": sp.Sampled(lab, name="fridge", max_repetitions=100)}
    with pytest.raises(sp.BudgetError):
        sp.run(settings, store)
    with pytest.raises(ValueError, match=r"Nothing was sent.*on fridge"):
        sp.run(settings | {"backend": sp.Sampled(lab, name="fridge")}, store, confirm=lambda _: 0)
    assert lab.calls == 0


def test_a_run_s_shots_do_not_depend_on_what_its_backend_did_before(tmp_path):
    used = shots()
    settings = {"data": X, **QUICK}
    sp.run(settings | {"backend": used, "seed": 1}, tmp_path / "a.db")
    after = sp.run(settings | {"backend": used}, tmp_path / "a.db")
    fresh = sp.run(settings | {"backend": shots()}, tmp_path / "b.db")
    assert after["purity"] == fresh["purity"]


def test_qubits_and_exclude_decide_where_circuits_run(store):
    ring = [cirq.q(4, 4), (4, 5), "5_4", [5, 5]]
    settings = {"data": X[:5], "backend": "qvm:willow_pink", "repetitions": 200, **QUICK}
    row = sp.run(settings | {"qubits": ring, "exclude": [((5, 4), (4, 4))]}, store)
    assert (row["qubits"], row["exclude"]) == ("4_4,4_5,5_4,5_5", "4_4-5_4")
    for circuit_id in store.jobs(row["run_id"])["circuit_id"].unique():
        circuit = cirq.read_json(json_text=store.circuit(circuit_id))
        assert circuit.all_qubits() <= set(cirq.GridQubit.square(2, 4, 4))
        pairs = [set(each.qubits) for each in circuit[:-1].all_operations()]
        assert {cirq.q(4, 4), cirq.q(5, 4)} not in pairs


def test_an_optimizer_and_initial_angles_steer_a_run_and_name_it(store):
    def moved_by(step):
        return lambda objective, angles: angles + step

    def run(start, step):
        settings = {"data": prepared(), "ansatz": UNDO, "baselines": False}
        return sp.run(settings | {"initial_angles": start, "optimizer": moved_by(step)}, store)

    solved, short = run([0.25], 0.75), run([0.25], 0.25)
    assert solved["purity"] == pytest.approx(1)
    assert short["purity"] < 0.99
    assert run(np.array([0.25]), 0.75) == run("0.25", 0.75) == solved
    assert run({U: 0.75}, 0.25)["purity"] == pytest.approx(1)
