import cirq
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp
from tests.reference import final_state, overlap, purity, random_states


@pytest.mark.parametrize("seed", range(3))
def test_every_8x8_image_round_trips(seed):
    X, _ = sp.datasets.bars_and_stripes(8)
    train = np.random.default_rng(seed).permutation(508)[:400]
    encoder = sp.SubsystemEncoder(depth=3, random_state=seed).fit(X[train])
    frame, Z = encoder.evaluate(X), encoder.transform(X)
    assert Z.shape == (508, 16)
    assert frame["purity"].min() >= 1 - 1e-8
    assert frame["acceptance"].min() >= 0.15
    np.testing.assert_allclose(encoder.inverse_transform(Z), sp.amplitude_encode(X), atol=1e-5)


def test_scrambled_products_are_purified_on_held_out_data():
    X, _ = sp.datasets.scrambled_products(6, 3, 200, random_state=0)
    frame = sp.SubsystemEncoder(depth=3, random_state=0).fit(X[:150]).evaluate(X[150:])
    assert frame["input_purity"].mean() < 0.5
    assert frame["purity"].min() >= 1 - 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        {"ansatz": "complex-ladder", "n_a": 2},
        {"ansatz": "brick", "n_a": 4, "cost": "entropy"},
        {"ansatz": "dense", "n_a": 1},
        {"ansatz": "dense", "fine_tune": False},
        {"ansatz": "ladder", "fine_tune": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("fold", ["per-sample", "one-outcome"])
def test_figures_are_those_of_the_fitted_circuit(settings, fold):
    X, settings = random_states(12, 5, is_complex=True), {**settings, "fold": fold}
    encoder = sp.SubsystemEncoder(depth=1, restarts=1, max_steps=20, random_state=0, **settings)
    frame, half = encoder.fit(X[:9]).evaluate(X[9:]), range(settings.get("n_a", 2))
    assert encoder.circuit_.all_qubits() == set(cirq.LineQubit.range(5))
    encoded = [final_state(encoder.circuit_, 5, x) for x in X[9:]]
    assert list(frame["purity"]) == pytest.approx([purity(x, half) for x in encoded])
    assert list(frame["input_purity"]) == pytest.approx([purity(x, half) for x in X[9:]])
    decoded = encoder.inverse_transform(encoder.transform(X[9:]))
    assert list(frame["fidelity"]) == pytest.approx(list(map(overlap, decoded, X[9:])))
    weights = encoder.schmidt_spectra(X[9:]).groupby("sample")["weight"]
    assert list(weights.apply(lambda w: (w**2).sum())) == pytest.approx(list(frame["purity"]))


def test_disjoint_supports_round_trip():
    encoder = sp.SubsystemEncoder(depth=0, fold="per-sample")
    encoder.fit([[1, 0, 0, 0], [2, 0, 0, 0], [0, 1, 0, 0]])
    assert encoder.evaluate([0, 1, 0, 0])["flip"].tolist() == [1]
    assert encoder.inverse_transform(encoder.transform([0, 1, 0, 0]))[0] == pytest.approx(
        [0, 1, 0, 0]
    )


@pytest.mark.slow
def test_dense_beats_the_autoencoder_ceiling_on_digits():
    X = sp.amplitude_encode(sp.datasets.digits()[0])
    train, test = np.split(np.random.default_rng(0).permutation(X), [1400])
    frame = sp.SubsystemEncoder("dense").fit(train).evaluate(test)
    directions = np.linalg.svd(train, full_matrices=False)[2][:16]
    ceiling = ((test @ directions.T) ** 2).sum(axis=1)
    assert sp.baselines.autoencoder_ceiling(train, test, 4) == pytest.approx(ceiling)
    assert frame["fidelity"].mean() > ceiling.mean()
    assert frame["acceptance"].mean() >= 0.75


@pytest.mark.parametrize("ansatz", ["ladder", "dense"])
def test_two_configurations_generalise_from_six_states(ansatz):
    angles = np.linspace(0.02, 0.7, 31)
    X = np.zeros((31, 16))
    X[:, 0b1100], X[:, 0b0011] = np.cos(angles), -np.sin(angles)
    frame = sp.SubsystemEncoder(ansatz, random_state=0).fit(X[::6]).evaluate(X)
    assert frame["fidelity"].min() >= 1 - 1e-8


def test_dense_exports_as_gates():
    X = random_states(4, 3)
    encoder = sp.SubsystemEncoder("dense").fit(X)
    gates = encoder.to_gates()
    cirq.testing.assert_allclose_up_to_global_phase(
        gates.unitary(), encoder.circuit_.unitary(), atol=1e-6
    )
    assert encoder.gate_counts()["two_qubit"] == sum(
        len(op.qubits) == 2 for op in gates.all_operations()
    )


def test_fine_tuning_raises_held_out_fidelity():
    X = sp.datasets.digits()[0]
    plain, tuned = (
        sp.SubsystemEncoder(depth=2, restarts=2, fine_tune=tune, random_state=0).fit(X[:300])
        for tune in (False, True)
    )
    assert tuned.evaluate(X[300:])["fidelity"].mean() > plain.evaluate(X[300:])["fidelity"].mean()


def test_auto_depth_stops_at_the_depth_that_solves_the_data():
    X, _ = sp.datasets.scrambled_products(4, 2, 100, random_state=0)
    encoder = sp.SubsystemEncoder(depth="auto", random_state=0).fit(X[:80])
    assert encoder.depth_ == 2
    assert encoder.depths_["depth"].tolist() == [1, 2]
    assert encoder.score(X[80:]) > 1 - 1e-8


def test_purifying_down_to_single_qubits():
    products = [cirq.kron(*random_states(4, 1, seed)).ravel() for seed in range(40)]
    scramble = cirq.inverse(sp.ladder_ansatz(4, 1).resolve([0.4, 1.9, 0.8, 2.5]))
    X = np.array([final_state(scramble, 4, x) for x in products])
    encoder = sp.SubsystemEncoder(depth=1, blocks=1, random_state=0).fit(X[:30])
    encoded = final_state(encoder.circuit_, 4, X[-1])
    assert [purity(encoded, [qubit]) for qubit in range(4)] == pytest.approx([1] * 4)


def test_a_model_moves_between_backends():
    X, _ = sp.datasets.scrambled_products(4, 1, 30, random_state=1)
    backend = sp.Sampled(sp.SweepSimulator(seed=0), 500)
    encoder = sp.SubsystemEncoder(depth=1, backend=backend, random_state=0).fit(X[:20])
    sampled, exact = encoder.evaluate(X[20:]), encoder.evaluate(X[20:], backend=sp.Exact())
    assert (abs(sampled["purity"] - exact["purity"]) < 4 * sampled["stderr"]).all()
    with pytest.warns(UserWarning, match="simulates"):
        encoder.transform(X)
    before = encoder.angles_
    encoder.set_params(backend=None, warm_start=True).fit(X[:20])
    assert encoder.score(X[20:]) > 1 - 1e-10 > exact["purity"].mean()
    assert encoder.history_["loss"].iloc[0] < 0.02
    assert not np.array_equal(before, encoder.angles_)


def test_later_data_must_have_the_fitted_form():
    frame = pd.DataFrame(np.eye(3) + 1, columns=["a", "b", "c"])
    encoder = sp.SubsystemEncoder(depth=0).fit(frame)
    with pytest.raises(ValueError, match=r"has 4 features.*expecting 3"):
        encoder.transform(np.ones((1, 4)))
    with pytest.raises(ValueError, match="'c' instead of 'b'"):
        encoder.evaluate(frame[["a", "c", "b"]])
    with pytest.raises(ValueError, match=r"8 amplitudes.* have 4"):
        encoder.inverse_transform(np.ones((1, 8)))
    with pytest.raises(ValueError, match="index qubit is 1"):
        encoder.inverse_transform([1, 1, 0, 0])
    images = sp.SubsystemEncoder(depth=0).fit(np.ones((2, 5, 6)))
    assert images.evaluate(np.ones((1, 5, 6)))["input_purity"][0] == pytest.approx(1)
    with pytest.raises(ValueError, match=r"6×5.*5×6"):
        images.evaluate(np.ones((1, 6, 5)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ansatz": "lader"}, "Did you mean 'ladder'"),
        ({"ansatz": sp.ladder_ansatz(3)}, "3 qubits.*has 4"),
        ({"ansatz": cirq.Circuit(cirq.X(cirq.GridQubit(0, 2)))}, "put cirq.I on it"),
        ({"depth": -1}, "depth must be"),
        ({"n_a": 4}, "from 1 to 3"),
        ({"blocks": [1, 2, 1]}, "ending at n_a = 2"),
        ({"restarts": 0}, "restarts must be"),
        ({"random_state": "x"}, "random_state"),
        ({"backend": cirq.Simulator()}, r"sp.Sampled\(sampler\)"),
        ({"backend": sp.Sampled(cirq.Simulator()), "cost": "entropy"}, "needs state vectors"),
        ({"backend": sp.Sampled(cirq.Simulator()), "ansatz": "dense"}, "needs state vectors"),
    ],
)
def test_bad_settings_are_named_before_anything_is_stored(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        sp.SubsystemEncoder(store=tmp_path / "runs.db", **settings).fit(random_states(2, 4))
    assert not list(tmp_path.iterdir())


def test_a_dense_unitary_too_large_is_refused_with_its_size():
    with pytest.raises(sp.LimitError, match="GB"):
        sp.SubsystemEncoder("dense").fit(np.ones((1, 2**16)))


@pytest.mark.parametrize("angle", [sympy.Symbol("t") * 2, sympy.sin(sympy.Symbol("t"))])
def test_a_fit_with_a_users_ansatz_is_recorded_and_loads_again(tmp_path, angle):
    a, b = cirq.LineQubit.range(2)
    store, X = sp.Store(tmp_path / "runs.db"), random_states(5, 3, is_complex=True)
    circuit = cirq.Circuit(cirq.rx(angle).on(a), cirq.CZ(a, b))
    encoder = sp.SubsystemEncoder(circuit, restarts=2, store=store).fit(X)
    run = store.run(encoder.run_id_)
    assert (run["status"], run["purity"]) == ("done", pytest.approx(encoder.score(X)))
    assert store.steps()["loss"].tolist() == encoder.history_["loss"].tolist()
    np.testing.assert_allclose(
        sp.load_model(store, encoder.run_id_).transform(X), encoder.transform(X)
    )


def test_fitted_angles_cannot_be_changed_in_vain():
    encoder = sp.SubsystemEncoder(depth=1, restarts=1).fit(random_states(2, 2))
    with pytest.raises(AttributeError, match="angles_ cannot be set"):
        encoder.angles_ = np.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        encoder.angles_[0] = 0


def test_near_misses_for_a_backend_and_for_prepared_states_name_what_works():
    qubits = cirq.LineQubit.range(2)
    circuits = [cirq.Circuit(cirq.H.on_each(qubits) for _ in range(n)) for n in (1, 2)]
    with pytest.raises(ValueError, match=r"list of circuits. Pass sp\.PreparedStates"):
        sp.SubsystemEncoder().fit(circuits)
    with pytest.raises(ValueError, match=r"sp\.google\.virtual"):
        sp.SubsystemEncoder(depth=0).fit(np.eye(4)).evaluate(np.eye(4), backend="qvm:willow_pink")


def test_prepared_states_take_a_frame_with_a_column_a_symbol():
    a, b = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol("s"))(a), cirq.ry(sympy.Symbol("t"))(b))
    frame = pd.DataFrame({"t": [np.pi, 0], "kind": ["x", "y"], "s": [0, np.pi]}, index=[5, 3])
    np.testing.assert_allclose(
        sp.PreparedStates(circuit, frame).vectors, np.eye(4)[1:3], atol=1e-12
    )
