"""The whole protocol on registers that have no state vector."""

import sys

import cirq
import numpy as np
import pandas as pd
import pytest
import quimb.tensor as qtn
import sympy

import cirq_subpure as sp
from cirq_subpure import limits
from cirq_subpure.backends.encoded import Encoded, EncodedMPS
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States
from cirq_subpure.baselines import quantum
from cirq_subpure.circuits.cut import Cut, LightCone
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.simulation.statevector.halves import dagger
from tests.reference import as_vectors, final_state, purity

T = sympy.Symbol("t")


def trotter_step(n_qubits, times=(0.2, 0.25, 0.3)):
    qubits = cirq.LineQubit.range(n_qubits)
    couplings = [
        cirq.ZZ(*qubits[x : x + 2]) ** T for s in (0, 1) for x in range(s, n_qubits - 1, 2)
    ]
    circuit = cirq.Circuit(cirq.H.on_each(qubits), couplings, cirq.rx(T).on_each(qubits))
    return sp.PreparedStates(circuit, cirq.Points("t", times))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = tmp_path_factory.mktemp("wide") / "runs.db"
    settings = {"data": "xxz:34", "n_samples": 10, "depth": 2, "restarts": 2, "max_steps": 40}
    return store, sp.run(settings, store)


@pytest.mark.slow
def test_a_run_compresses_and_says_what_it_left_out(run):
    store, row = run
    assert (row["n_qubits"], row["n_qubits_out"], row["n_qubits_run"]) == (34, 18, 12)
    assert row["input_purity"] == pytest.approx(0.5, abs=0.01)
    assert row["purity"] > 0.97 and row["acceptance"] > 0.9 and row["fidelity"] > 0.98
    assert row["no_encoder_fidelity"] == pytest.approx(0.5, abs=0.01)
    assert row["test_accuracy"] == 1
    assert 0 < row["truncation"] == sp.Store(store).samples()["truncation"].max() < 1e-8
    assert 0.5 < row["autoencoder_fidelity"] <= 1 and row.get("baseline_accuracy") is None
    for said in ("ran 12 qubits in place of 34", "read the middle 10 qubits", "last 4 qubits"):
        assert said in row["notes"]


@pytest.mark.slow
def test_a_stored_model_agrees_with_quimbs_own_arithmetic(run):
    model = sp.load_model(run[0], run[1]["run_id"])
    (state,), y = sp.datasets.xxz_ground_states(34, 1, anisotropies=(1.4, 1.4))
    assert model.predict([state]) == y == 1
    (row,) = model.encoder_.evaluate([state]).to_dict("records")
    (decoded,) = model.encoder_.inverse_transform(model.encoder_.transform([state]))
    assert abs(decoded.H @ state) ** 2 == pytest.approx(row["fidelity"], abs=1e-8)

    circuit = qtn.CircuitMPS(psi0=state.astype(complex), cutoff=1e-20)
    for operation in model.encoder_.circuit_.all_operations():
        circuit.apply_gate_raw(cirq.unitary(operation), [qubit.x for qubit in operation.qubits])
    assert (row["outcome"], row["flip"]) == (0, 0)
    zeros = [{f"k{x}": 0 for x in half} for half in (range(17), range(17, 34))]
    in_a, in_b = (circuit.psi.isel(half).norm() ** 2 for half in zeros)
    assert row["acceptance"] == pytest.approx(2 * in_a * in_b / (in_a + in_b), abs=1e-8)


def test_outcomes_past_63_bits_are_whole_and_are_stored(tmp_path):
    a, b = "1" + "0" * 68 + "1", "1" * 70
    state = qtn.MPS_computational_state(a + b)
    encoder = sp.SubsystemEncoder(depth=0, align=False, store=tmp_path / "runs.db").fit([state])
    for frame in (encoder.evaluate([state]), sp.Store(tmp_path / "runs.db").samples()):
        assert frame["outcome"].tolist() == [int(b, 2)]
        assert frame["flip"].tolist() == [int(a, 2) ^ int(b, 2)]
    (decoded,) = encoder.inverse_transform(encoder.transform([state]))
    assert decoded.H @ state == pytest.approx(1)


@pytest.mark.parametrize("n_qubits", [16, 40])
def test_prepared_states_train_on_their_light_cone_alone(n_qubits):
    ansatz, small = sp.brick_ansatz(n_qubits, 1), sp.brick_ansatz(8, 1)
    angles = np.random.default_rng(0).uniform(0, 6, (2, n_qubits))
    middle = small.resolve(angles[:, n_qubits // 2 - 4 :][:, :8])
    expected = [purity(final_state(middle, 8, x), range(4)) for x in trotter_step(8).vectors]
    found = sp.PurityObjective(ansatz, trotter_step(n_qubits)).estimate(angles)
    np.testing.assert_allclose(found["purity"], expected, atol=1e-10)
    encoder = sp.SubsystemEncoder(ansatz, align=False, restarts=1, max_steps=1)
    assert encoder.fit(trotter_step(n_qubits)).n_qubits_run_ <= 8


def test_prepared_states_give_the_same_figures_either_way(monkeypatch):
    states = trotter_step(10)
    encoder = sp.SubsystemEncoder("cone", depth=1, restarts=2, random_state=0).fit(states)
    expected = encoder.evaluate(states[::-1]), encoder.transform(states)
    monkeypatch.setattr(sp.PreparedStates, "are_mps", True)
    states = trotter_step(10)
    pd.testing.assert_frame_equal(encoder.evaluate(states[::-1]), expected[0], atol=1e-8)
    np.testing.assert_allclose(as_vectors(encoder.transform(states)), expected[1], atol=1e-8)


def test_wide_prepared_states_need_no_option():
    encoder = sp.SubsystemEncoder(depth=1, random_state=0).fit(trotter_step(40))
    assert any(name.endswith("_z") for name in encoder.ansatz_.names)
    frame = encoder.evaluate(trotter_step(40, [0.25]))
    assert frame["input_purity"].item() == pytest.approx((1 + np.cos(np.pi / 4) ** 2) / 2)
    assert frame["purity"].item() > 0.99 and frame["acceptance"].item() > 0.9


def test_the_choice_of_representation_is_that_of_the_whole_data_set(monkeypatch):
    monkeypatch.setattr(limits, "_installed", lambda: 2**30)
    assert not trotter_step(22, [0.1]).are_mps
    assert trotter_step(22, np.linspace(0, 1, 9))[:1].are_mps


def test_states_with_nothing_in_common_get_no_alignment():
    rng = np.random.default_rng(0)
    states = [qtn.MPS_computational_state(rng.integers(2, size=32)) for _ in range(4)]
    encoder = sp.SubsystemEncoder(depth=0).fit(states)
    assert not encoder.fitted_.alignment
    assert encoder.evaluate(states)["acceptance"].tolist() == pytest.approx([1] * 4)


@pytest.mark.parametrize(
    ("n_qubits", "n_a", "expected"), [(102, 51, range(48, 54)), (9, 1, range(4))]
)
def test_the_cone_is_all_in_its_own_light_cone(n_qubits, n_a, expected):
    cone = sp.cone_ansatz(n_qubits, 3, n_a=n_a)
    light_cone = LightCone.of(cone.circuit, [range(n_a), range(n_a, n_qubits)])
    assert light_cone.qubits == set(expected) and not light_cone.dropped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ansatz": "ladder"}, "all 50 qubits of A.*ansatz='cone'"),
        ({"ansatz": "brick", "depth": 7}, "spans 28 qubits"),
        ({"ansatz": "dense"}, "needs state vectors"),
        ({"fine_tune": True}, "needs state vectors"),
        ({"depth": "auto"}, "Give a depth"),
        ({"backend": sp.Sampled(sp.SweepSimulator())}, "as PreparedStates"),
    ],
)
def test_what_does_not_scale_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sp.SubsystemEncoder(**options).fit([qtn.MPS_rand_state(100, 2, seed=0)])


def test_a_hopeless_acceptance_gives_no_fidelity():
    plus = [qtn.MPS_computational_state("+" * 160)]
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(plus)
    assert encoder.score(plus) == pytest.approx(1)
    with pytest.raises(sp.LimitError, match=r"acceptance is 8\.3e-25"):
        encoder.evaluate(plus)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (qtn.MPS_rand_state(5, 2), "5 sites and row 0 has 4"),
        (qtn.MPS_rand_state(4, 2, phys_dim=3), "dimension 2"),
        (qtn.MPS_rand_state(4, 2, cyclic=True), "open ends"),
        (qtn.MPS_rand_state(4, 2).gate(np.eye(2), 1), "one tensor a site"),
        (qtn.MPS_zero_state(4), "is zero"),
        (qtn.MPS_rand_state(4, 2) * np.nan, "not finite"),
        (np.ones(16), "is a ndarray"),
    ],
)
def test_a_bad_state_is_named(bad, message):
    with pytest.raises(ValueError, match=f"Row 1 .*{message}"):
        States.of([qtn.MPS_rand_state(4, 2), bad])


def test_the_users_states_are_scaled_and_left_as_they_were():
    state = qtn.MPS_rand_state(6, 3, seed=0, site_ind_id="q{}") * 7
    before = as_vectors([state])
    np.testing.assert_allclose(States.of(state).vectors, before / 7, atol=1e-12)
    np.testing.assert_array_equal(as_vectors([state]), before)


def test_the_same_state_in_another_gauge_stays_on_one_side_of_a_split():
    states = [qtn.MPS_rand_state(40, 2, seed=seed) for seed in range(3)]
    X = np.fromiter([*states, *(-2 * state.canonicalize(20) for state in states)], dtype=object)
    _, test, notes = sp.datasets.split(sp.datasets.Dataset(X), 2)
    assert abs(test[0] - test[1]) == 3 and "3 duplicate rows" in notes[0]


def test_the_constant_state_and_the_ceiling_are_those_of_vectors():
    states = States.of([qtn.MPS_rand_state(4, 2, seed=i, dtype=complex) for i in range(6)])
    expected = sp.baselines.constant_fidelity(states[:4].vectors, states[4:].vectors)
    constant, ceiling = quantum.wide_ceilings(states[:4], states[4:], 1)
    np.testing.assert_allclose(constant, expected)
    expected = sp.baselines.autoencoder_ceiling(states[:4].vectors, states[4:].vectors, 1)
    np.testing.assert_allclose(ceiling, expected)


def test_without_quimb_only_its_own_states_fail_and_say_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "quimb", None)
    monkeypatch.setitem(sys.modules, "quimb.tensor", None)
    sp.SubsystemEncoder(depth=1, restarts=1).fit(trotter_step(4)).evaluate(trotter_step(4))
    settings = {"data": trotter_step(32), "depth": 0, "align": False, "baselines": False}
    assert sp.run(settings, tmp_path / "runs.db")["n_qubits_out"] == 17
    with pytest.raises(ValueError, match=r"pip install 'cirq-subpure\[mps\]'"):
        sp.datasets.resolve("xxz:8")


def weak_chain(n_qubits, exponent):
    line = cirq.LineQubit.range(n_qubits)
    gates = [cirq.CZ(*line[x : x + 2]) ** exponent for x in range(n_qubits - 1)]
    circuit = cirq.Circuit(cirq.ry(T).on_each(line), gates)
    return sp.PreparedStates(circuit, cirq.Linspace("t", 0.5, 1.5, 4))


def trotter_patch(n_steps):
    patch, s = cirq.GridQubit.square(6), sympy.Symbol("s")
    pairs = [(a, b) for a in patch for b in (a + (0, 1), a + (1, 0)) if b in patch]  # noqa: RUF005
    bonds = [cirq.CZ(a, b) ** s if a.row < 3 <= b.row else cirq.ZZ(a, b) ** T for a, b in pairs]
    circuit = cirq.Circuit(cirq.H.on_each(patch), [bonds, cirq.rx(T).on_each(patch)] * n_steps)
    return sp.PreparedStates(circuit, [{"t": 0.001, "s": 0.001}, {"t": 0.2, "s": 0.5}])


@pytest.mark.parametrize(
    ("states", "subsystem", "bond"),
    [(weak_chain(34, 0.3), range(0, 34, 2), 2**17), (trotter_patch(3), None, 2**18)],
)
def test_a_hopeless_fit_is_refused_before_any_large_bond_is_made(states, subsystem, bond):
    with pytest.raises(sp.LimitError, match=f"could take them to {bond:,}"):
        sp.SubsystemEncoder(subsystem=subsystem).fit(states)


def test_one_trotter_step_on_a_patch_has_the_purity_of_its_six_bonds():
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(trotter_patch(1)[1:])
    # The other gates are diagonal or come last, and CZ**0.5 leaves |++⟩ a purity of 3/4.
    assert encoder.score(trotter_patch(1)[1:]) == pytest.approx(0.75**6, abs=1e-9)


def test_many_weak_gates_are_not_taken_for_hopeless():
    line = cirq.LineQubit.range(32)
    bonds = [cirq.ZZ(*line[x : x + 2]) ** T for first in (0, 1) for x in range(first, 31, 2)]
    circuit = cirq.Circuit([bonds, cirq.rx(T).on_each(line)] * 16)
    states = sp.PreparedStates(circuit, cirq.Points("t", [0.01]))
    assert sp.SubsystemEncoder(depth=0, align=False).fit(states).score(states) > 0.999


def test_a_flat_spectrum_within_the_limit_is_not_taken_for_hopeless():
    line = cirq.LineQubit.range(32)
    pairs = [(cirq.H(line[15 - i]), cirq.CNOT(line[15 - i], line[16 + i])) for i in range(8)]
    states = sp.PreparedStates(cirq.Circuit(cirq.ry(T).on_each(line), pairs), {"t": 0})
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(states)
    assert encoder.score(states) == pytest.approx(2**-8, abs=1e-12)


@pytest.mark.slow
def test_a_run_takes_a_half_of_one_qubit_in_seventeen(tmp_path):
    X = np.random.default_rng(0).normal(size=(8, 2**17))
    settings = {"data": X, "labels": [0, 1] * 4, "depth": 0, "align": False, "max_steps": 1}
    one, other = (
        sp.run(settings | cut, tmp_path / "runs.db") for cut in ({"n_a": 1}, {"subsystem": "0"})
    )
    # A qubit of a random state is all but maximally mixed.
    assert one["purity"] == other["purity"] == pytest.approx(0.5, abs=1e-3)
    assert "No qubit is saved" in one["notes"] and one["autoencoder_fidelity"] == pytest.approx(1)


@pytest.mark.parametrize(
    "encoder",
    [sp.SubsystemEncoder(depth=0, align=False), sp.TrashAutoencoder(ansatz="ladder", depth=0)],
)
def test_a_sample_that_is_never_kept_fares_as_its_vector_does(encoder):
    states = [qtn.MPS_computational_state(bits) for bits in ("0000", "0101")]
    encoder.fit(states[:1])
    for X in states, as_vectors(states):
        frame = encoder.evaluate(X, observables={"z": cirq.Z(cirq.q(2))})
        np.testing.assert_allclose(frame[["acceptance", "fidelity"]], [[1, 1], [0, 0]], atol=1e-12)
        np.testing.assert_allclose(frame["z"], [1, np.nan])
        with pytest.raises(sp.PostselectionError, match="Row 1 never"):
            encoder.transform(X)
        with pytest.warns(RuntimeWarning, match="could only guess"):
            sp.CompressedClassifier(encoder, max_steps=1, random_state=0).fit(X, [0, 1])


def test_one_state_needs_no_list():
    states = [qtn.MPS_computational_state(bits) for bits in ("0000", "0101")]
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(states[0])
    model = sp.CompressedClassifier(encoder, random_state=0).fit(states, [0, 1])
    assert model.predict(states[1]) == [1]
    assert (model.score(states[1], [1]), model.score(states[1], [0])) == (1, 0)


def test_a_state_may_have_its_indices_renamed_but_not_exchanged():
    state = qtn.MPS_rand_state(6, 3, seed=0)
    renamed = state.reindex({index: f"my {index}" for index in state.ind_map})
    encoder = sp.SubsystemEncoder(depth=0).fit(renamed)
    expected = purity(as_vectors([state])[0], range(3))
    assert encoder.score(renamed) == pytest.approx(expected, abs=1e-12)
    with pytest.raises(ValueError, match="Site 0 has the index 'k1', which names another site"):
        encoder.score(state.reindex({"k0": "k1", "k1": "k0"}))


@pytest.mark.parametrize(("n_a", "layers"), [(4, 2), (3, 3), (6, 1)])
@pytest.mark.parametrize("kind", ["one-outcome", "per-sample"])
def test_a_fold_after_gates_within_each_half_is_that_of_vectors(kind, n_a, layers):
    chains = [qtn.MPS_rand_state(9, 3, dtype=complex, seed=seed) for seed in range(3)]
    line, cut = cirq.LineQubit.range(9), Cut.of(9, n_a)
    local = [x for layer in range(layers) for x in range(layer % 2, 8, 2) if x != n_a - 1]
    circuit = cirq.Circuit(
        cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=seed)).on(*line[x : x + 2])
        for seed, x in enumerate([n_a - 1, *local])
    )
    circuit += [cirq.CZ(*line[:2]) ** 0.3, cirq.CNOT(line[8], line[7]), cirq.CNOT(*line[1:3])]
    fold = Fold(cut, kind, 5, 3, 1.1) if kind == "one-outcome" else Fold(cut, kind)
    wide = EncodedMPS(States.of(chains), circuit)
    narrow = Encoded.of(States.of(as_vectors(chains)), circuit)
    for width in (1, 3, cut.width):
        one, other = (each.compact_factors(fold, width) for each in (wide, narrow))
        np.testing.assert_allclose(one @ dagger(one), other @ dagger(other), atol=1e-10)
    one, other = (each.figures(fold, Request(frozenset())) for each in (wide, narrow))
    figures = ["acceptance", "fidelity"]
    np.testing.assert_allclose(one[figures], other[figures], atol=1e-10)
    some, every = wide.marginals(cut), narrow.marginals(cut)
    np.testing.assert_allclose(some.in_a, every.in_a[:, some.outcomes], atol=1e-10)
    np.testing.assert_allclose(some.in_b, every.in_b[:, some.outcomes], atol=1e-10)
