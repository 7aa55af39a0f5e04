"""A as any set of qubits, against plain Cirq's partial traces."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.backends.states import Reordered, States
from tests import reference

A = [1, 3]
PLAIN, Y = sp.datasets.scrambled_products(5, depth=1, n_samples=40, random_state=0)
# The data's first two qubits become 1 and 3.
X = PLAIN.reshape(-1, *[2] * 5).transpose(0, 3, 1, 4, 2, 5).reshape(PLAIN.shape)
QUICK = {"depth": 1, "restarts": 1, "max_steps": 5, "random_state": 0}


def purities(circuit, states, qubits):
    n_qubits = states.shape[1].bit_length() - 1
    encoded = (reference.final_state(circuit, n_qubits, state) for state in states)
    return np.array([reference.purity(state, qubits) for state in encoded])


def prepared(qubits):
    t = sympy.Symbol("t")
    turns = [cirq.ry((i + 1) * t).on(qubit) for i, qubit in enumerate(qubits)]
    circuit = cirq.Circuit(turns, map(cirq.CZ, qubits, qubits[1:]), cirq.ry(t).on_each(qubits))
    sweep = cirq.Linspace("t", 0.2, 0.9, 4)
    vectors = [cirq.resolve_parameters(circuit, point).final_state_vector() for point in sweep]
    return sp.PreparedStates(circuit, sweep), np.array(vectors)


@pytest.mark.slow
@given(st.sets(st.integers(0, 4), min_size=1, max_size=4))
def test_purity_and_spectrum_are_those_of_the_qubits_named(subsystem):
    states, qubits = reference.random_states(3, 5, is_complex=True), sorted(subsystem)
    encoder = sp.SubsystemEncoder(subsystem=subsystem, align=False, fold="per-sample", **QUICK)
    encoder.fit(states)
    samples, after = encoder.evaluate(states), purities(encoder.circuit_, states, qubits)
    assert encoder.subsystem_ == tuple(qubits)
    assert samples["input_purity"].to_numpy() == pytest.approx(purities([], states, qubits))
    assert samples["purity"].to_numpy() == pytest.approx(after)
    assert encoder.score(states) == pytest.approx(after.mean())
    weights = encoder.schmidt_spectra(states).groupby("sample")["weight"]
    assert weights.agg(lambda each: each @ each).to_numpy() == pytest.approx(after)
    decoded = encoder.inverse_transform(encoder.transform(states))
    overlaps = list(map(reference.overlap, decoded, states))
    assert samples["fidelity"].tolist() == pytest.approx(overlaps)


@pytest.mark.slow
@pytest.mark.parametrize("ansatz", ["ladder", "dense"])
def test_it_is_the_fit_of_data_that_has_those_qubits_first(ansatz):
    moved = sp.SubsystemEncoder(ansatz, subsystem="3, 1", **QUICK)
    plain = sp.SubsystemEncoder(ansatz, n_a=2, **QUICK)
    ours = sp.CompressedClassifier(moved, **QUICK).fit(X, Y)
    theirs = sp.CompressedClassifier(plain, **QUICK).fit(PLAIN, Y)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(PLAIN), abs=1e-4)
    assert ours.encoder_.transform(X) == pytest.approx(theirs.encoder_.transform(PLAIN), abs=1e-6)
    assert ours.encoder_.gate_counts() == theirs.encoder_.gate_counts()
    in_gates = purities(ours.encoder_.to_gates(), X[:2], A)
    assert in_gates == pytest.approx(ours.encoder_.evaluate(X[:2])["purity"].to_numpy())


def test_a_users_ansatz_stays_on_its_own_qubits_in_a_store_too(tmp_path):
    ansatz, store = sp.brick_ansatz(5, 1).circuit, tmp_path / "runs.db"
    settings = {"ansatz": ansatz, "align": False, "store": store, **QUICK}
    encoder = sp.SubsystemEncoder(subsystem=A, **settings).fit(X)
    for model in (encoder, sp.load_model(store, encoder.run_id_)):
        assert model.ansatz_.circuit == ansatz
        assert model.circuit_ == sp.Ansatz(ansatz).resolve(encoder.angles_)
        assert model.score(X[:3]) == pytest.approx(purities(model.circuit_, X[:3], A).mean())
    same, other = ([cirq.q(3), cirq.q(1)], [1, 4])
    assert sp.SubsystemEncoder(subsystem=same, **settings).fit(X).run_id_ == encoder.run_id_
    assert sp.SubsystemEncoder(subsystem=other, **settings).fit(X).run_id_ != encoder.run_id_


@pytest.mark.parametrize("is_prepared", [False, True])
def test_shots_measure_the_same_qubits(is_prepared):
    data, vectors = prepared(cirq.LineQubit.range(5)) if is_prepared else (X[:4], X[:4])
    backend = sp.Sampled(sp.SweepSimulator(0), 4000)
    encoder = sp.SubsystemEncoder(subsystem=A, backend=backend, **QUICK).fit(data)
    samples = encoder.evaluate(data)
    # Four standard errors at the most.
    for column, circuit in (("input_purity", []), ("purity", encoder.circuit_)):
        assert samples[column].to_numpy() == pytest.approx(purities(circuit, vectors, A), abs=0.064)
    assert ("t" in samples) == is_prepared
    model = sp.CompressedClassifier(encoder, observable="z", **QUICK).fit(data, [0, 0, 1, 1])
    exact = model.decision_function(data, backend=sp.Exact())
    assert model.decision_function(data) == pytest.approx(exact, abs=0.064)


def test_the_circuits_sent_are_those_of_data_that_has_those_qubits_first():
    def gates(data, **settings):
        encoder = sp.SubsystemEncoder(**settings, **QUICK).fit(data)
        backend = sp.Sampled(sp.SweepSimulator(0))
        plan = sp.plan(lambda each: encoder.evaluate(data[:2], backend=each), backend=backend)
        return plan.stages[["purpose", "two_qubit_gates"]]

    pd.testing.assert_frame_equal(gates(X, subsystem=A), gates(PLAIN, n_a=2))


def test_matrix_product_states_give_what_their_vectors_do():
    mps_list = [reference.as_matrix_product(state) for state in X[:4]]
    encoder = sp.SubsystemEncoder(subsystem=A, **QUICK).fit(mps_list)
    found = encoder.evaluate(mps_list)["purity"].to_numpy()
    assert found == pytest.approx(purities(encoder.circuit_, X[:4], A))
    decoded = reference.as_vectors(encoder.inverse_transform(encoder.transform(mps_list)))
    assert decoded == pytest.approx(encoder.inverse_transform(encoder.transform(X[:4])), abs=1e-7)


def test_a_wide_register_of_pairs_is_a_product_only_if_no_pair_is_parted():
    qubits, t = cirq.LineQubit.range(34), sympy.Symbol("t")
    circuit = cirq.Circuit(
        cirq.ry(t).on_each(qubits[::2]), map(cirq.CNOT, qubits[::2], qubits[1::2])
    )
    states = sp.PreparedStates(circuit, cirq.Points("t", [np.pi / 2]))
    for last, purity in (([20, 21], 1), ([20, 22], 0.25)):
        encoder = sp.SubsystemEncoder(subsystem=[*range(14), *last], depth=0, align=False)
        assert encoder.fit(states).score(states) == pytest.approx(purity)


def test_prepared_states_take_their_own_qubits():
    qubits = cirq.GridQubit.rect(2, 2)
    states, vectors = prepared(qubits)
    encoder = sp.SubsystemEncoder(subsystem=qubits[::2], **QUICK).fit(states[:3])
    found = encoder.evaluate(states)["input_purity"].to_numpy()
    assert found == pytest.approx(purities([], vectors, [0, 2]), abs=1e-6)
    assert sp.read_json(encoder.to_json()).subsystem_ == (0, 2)


@pytest.mark.slow
def test_a_runs_baselines_have_the_same_subsystem(tmp_path):
    ours, theirs = (
        sp.run({"data": data, "depth": 1, **cut}, tmp_path / "runs.db")
        for data, cut in ((X, {"subsystem": A}), (PLAIN, {"n_a": 2}))
    )
    assert ours["no_encoder_fidelity"] == pytest.approx(theirs["no_encoder_fidelity"], abs=1e-4)
    # The autoencoder has no halves, so it is the one that a run of its own would fit.
    alone = sp.run({"data": X, "method": "autoencoder", "baselines": False}, tmp_path / "runs.db")
    assert ours["autoencoder_fidelity"] == alone["fidelity"]


@pytest.mark.slow
def test_it_is_an_option_of_a_run(tmp_path):
    np.save(tmp_path / "x.npy", X)
    settings = {"data": tmp_path / "x.npy", "subsystem": A, "depth": 1}
    row = sp.run(settings, tmp_path / "runs.db")
    assert (row["subsystem"], row["purity"]) == ("1,3", pytest.approx(1))
    assert sp.load_model(tmp_path / "runs.db", row["run_id"]).subsystem_ == (1, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subsystem": [0, 5]}, "has 5, and the data's qubits are numbered from 0 to 4"),
        ({"subsystem": [-1]}, "has -1"),
        ({"subsystem": [True, False]}, "has True"),
        ({"subsystem": [1, 2, 2]}, "qubit 2 more than once"),
        ({"subsystem": []}, "from 1 to 4"),
        ({"subsystem": range(5)}, "from 1 to 4"),
        ({"subsystem": "0-2"}, "such as 0,1,4,5"),
        ({"subsystem": 2}, "use n_a"),
        ({"subsystem": [cirq.q(0, 0)]}, "the data's qubits are cirq.LineQubit"),
        ({"subsystem": A, "n_a": 3}, "Leave n_a out"),
    ],
)
def test_bad_subsystems_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        sp.SubsystemEncoder(**settings).fit(X)


def test_a_warm_start_keeps_its_subsystem():
    encoder = sp.SubsystemEncoder(subsystem=A, warm_start=True, **QUICK).fit(X)
    assert encoder.score(X) < encoder.fit(X).score(X)
    with pytest.raises(ValueError, match="subsystem cannot change"):
        encoder.set_params(subsystem=[0, 2]).fit(X)


def test_reordered_states_pass_on_whatever_kinds_of_states_differ_in():
    """A default that it took from the base class would be silently wrong."""
    states, _ = prepared(cirq.LineQubit.range(5))
    own = {name for kind in States.__subclasses__() for name in vars(kind)} | vars(states).keys()
    differing = {name for name in own & vars(States).keys() if not name.startswith("_")}
    assert differing <= vars(Reordered).keys() | vars(Reordered(states, None)).keys()


def test_a_processor_routes_nothing_for_circuits_on_the_datas_own_line():
    states, _ = prepared(cirq.LineQubit.range(4))
    encoder = sp.SubsystemEncoder(sp.ladder_ansatz(4, 1), subsystem=[0, 2], **QUICK).fit(states)
    backend = sp.google.virtual("willow_pink", mitigate=False)
    plan = sp.plan(lambda each: encoder.score(states, backend=each), backend=backend)
    # Two copies of three CZs and three CNOTs, and a gate to join each pair of qubits.
    assert plan.stages["two_qubit_gates"].tolist() == [2 * (3 + 3) + 4]
