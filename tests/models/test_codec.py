"""Plain Cirq, run on `codec()`, gives every figure that is reported."""

import functools

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy
from cirq.contrib.noise_models import ReadoutNoiseModel
from hypothesis import given, settings
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.runs.inputs import load_split

METHODS = {
    "one-outcome": functools.partial(sp.SubsystemEncoder, fold="one-outcome"),
    "any-outcome": functools.partial(sp.SubsystemEncoder, fold="any-outcome"),
    "autoencoder": sp.TrashAutoencoder,
}
Q = cirq.LineQubit.range(4)
BETWEEN = cirq.Circuit(cirq.rx(0.4)(Q[0]), cirq.CZ(Q[0], Q[1]) ** 0.6, cirq.ry(0.3)(Q[2]))
OBSERVABLES = {
    "z": cirq.Z(Q[0]),
    "energy": 2 * cirq.X(Q[0]) * cirq.Z(Q[2]) - 0.5 * cirq.Y(Q[1]) + cirq.Z(Q[0]) + 1.5,
}


def states(n_qubits, seed, n_samples=6, *, is_complex=False):
    """Entangled, and alike enough for one outcome to suit them."""
    rng = np.random.default_rng(seed)
    shape = n_samples, 2**n_qubits
    X = 1 + rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def fitted(method, X, **options):
    return METHODS[method](depth=1, restarts=1, max_steps=3, random_state=0, **options).fit(X)


def kept_state(codec, x):
    """The density matrix of the compact qubits, times the acceptance."""
    qubits = sorted(codec.compress.all_qubits())
    start = np.kron(x, np.eye(2 ** len(qubits) // len(x))[0])
    state = codec.compress.final_state_vector(
        initial_state=start, qubit_order=qubits, dtype=np.complex128
    )
    axes = [qubits.index(qubit) for qubit in (*codec.compact, *codec.discarded)]
    matrix = state.reshape([2] * len(qubits)).transpose(axes).reshape(2 ** len(codec.compact), -1)
    kept = matrix if codec.outcome is None else matrix[:, [codec.outcome]]
    return kept @ kept.conj().T


def decoded(encoder, rho):
    """The density matrix that the decoder gives, and the copies that it waits for."""
    codec, n = encoder.codec(), encoder.n_qubits_
    if isinstance(encoder, sp.TrashAutoencoder):
        fresh = np.diag(np.eye(2 ** len(codec.discarded))[0])
        places = [qubit.x for qubit in (*codec.compact, *codec.discarded)]
        joint, copies = np.kron(rho / rho.trace(), fresh), 1 / rho.trace().real
    else:
        in_a = list(encoder.subsystem_)
        places, half = in_a + [x for x in range(n) if x not in in_a], len(rho) // 2
        parts = []
        for block, size in (
            (rho[:half, :half], 2 ** len(in_a)),
            (rho[half:, half:], 2 ** (n - len(in_a))),
        ):
            parts.append(np.einsum("papb->ab", block.reshape(-1, size, half // size, size)))
        p, r = (part.trace().real for part in parts)
        # Wait for either half, and then for the other.
        joint, copies = np.kron(*parts) / (p * r), (1 + p / r + r / p) / (p + r)
    unitary = codec.decode.unitary(cirq.LineQubit.range(n))
    axes = np.argsort(places)
    joint = joint.reshape([2] * 2 * n).transpose(*axes, *axes + n).reshape(2**n, -1)
    return unitary @ joint @ unitary.conj().T, copies


def by_plain_cirq(encoder, X, between):
    line, rows = cirq.LineQubit.range(encoder.n_qubits_out_), []
    unitary = between.unitary(line, line)
    for x in X:
        rho = kept_state(encoder.codec(), x)
        acted = unitary @ rho @ unitary.conj().T
        row = {"acceptance": rho.trace().real, "copies": decoded(encoder, rho)[1]}
        row["fidelity"] = np.vdot(x, decoded(encoder, acted)[0] @ x).real
        for name, observable in OBSERVABLES.items():
            matrix = cirq.PauliSum.wrap(observable).matrix(line)
            row[name] = (np.trace(matrix @ acted) / rho.trace()).real
        rows.append(row)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def evaluated(encoder, X, between, **options):
    figures = ["acceptance", "fidelity"]
    return encoder.evaluate(X, figures=figures, between=between, observables=OBSERVABLES, **options)


def as_matrix_products(X):
    from quimb.tensor import MatrixProductState

    return [MatrixProductState.from_dense(x, 2, cutoff=0) for x in X]


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(list(METHODS)),
    st.sampled_from([(4, [0, 1]), (5, [0, 1]), (5, [0, 2, 3]), (4, [1, 3]), (4, [2])]),
    st.booleans(),
    st.integers(0, 99),
)
def test_exact_figures_are_those_of_the_codec(method, layout, is_complex, seed):
    n_qubits, qubits = layout
    X = states(n_qubits, seed, 3, is_complex=is_complex)
    options = (
        {"trash": qubits[: n_qubits - 3]} if method == "autoencoder" else {"subsystem": qubits}
    )
    encoder = fitted(method, X, **options)
    for between in (cirq.Circuit(), BETWEEN):
        expected = by_plain_cirq(encoder, X, between)
        for data in (X, as_matrix_products(X)):
            frame = evaluated(encoder, data, between)
            for name, values in expected.items():
                np.testing.assert_allclose(frame[name], values, atol=1e-7, err_msg=name)
            if not between:
                plain = encoder.evaluate(data)["fidelity"]
                np.testing.assert_allclose(plain, expected["fidelity"], atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", ["none", "readout"])
def test_figures_from_shots_are_within_four_errors_of_the_codecs(method, noise):
    X = states(4, 1, 3, is_complex=True)
    encoder = fitted(method, X)
    backend = sp.Sampled(sp.SweepSimulator(0), 20_000)
    if noise == "readout":
        chip = sp.google.virtual()
        sampler = sp.SweepSimulator(0, ReadoutNoiseModel(0.03))
        backend = sp.google.Processor(sampler, chip.chip.device, chip.calibration, 4000, name="lab")
    frame, expected = (
        evaluated(encoder, X, BETWEEN, backend=backend),
        by_plain_cirq(encoder, X, BETWEEN),
    )
    # A decoder acts on what it reads, so its copies are not corrected.
    for name in expected.keys() - {"copies"} if noise == "readout" else expected:
        errors = frame[f"{name}_stderr"]
        assert (abs(frame[name] - expected[name]) <= 4 * errors + 1e-9).all(), name
        assert (errors < 0.12).all()
    assert frame[["input_purity", "purity"]].isna().all(axis=None)
    assert not {job.purpose for job, _ in backend.jobs} & {"pilot", "purity", "input purity"}


@pytest.mark.parametrize("method", METHODS)
def test_predictions_are_those_of_the_codec(method):
    X, y = states(4, 2, 24), np.arange(24) % 3
    model = sp.CompressedClassifier(fitted(method, X), depth=1, max_steps=3, restarts=1).fit(X, y)
    *gates, measurement = model.readout_circuit().all_operations()
    unitary = cirq.Circuit(gates).unitary(measurement.qubits, measurement.qubits)
    rhos = [kept_state(model.encoder_.codec(), x) for x in X]
    chances = [np.diag(unitary @ rho @ unitary.conj().T / rho.trace()).real for rho in rhos]
    expected = chances @ model.observables_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-7)
    np.testing.assert_allclose(model.decision_function(as_matrix_products(X)), expected, atol=1e-7)
    sampled = model.decision_function(X[:4], backend=sp.Sampled(sp.SweepSimulator(0), 200_000))
    np.testing.assert_allclose(sampled, expected[:4], atol=0.01 * abs(model.observables_).max())


def test_a_joint_read_out_of_a_mixed_compact_state_is_the_same_in_every_form():
    X, y = states(5, 2, 12), np.arange(12) % 2
    model = sp.CompressedClassifier(
        fitted("any-outcome", X), readout="joint", read_qubits=2, depth=1, max_steps=3, restarts=1
    ).fit(X, y)
    expected = model.decision_function(X)
    np.testing.assert_allclose(model.decision_function(as_matrix_products(X)), expected, atol=1e-7)
    sampled = model.decision_function(X[:4], backend=sp.Sampled(sp.SweepSimulator(0), 200_000))
    np.testing.assert_allclose(sampled, expected[:4], atol=0.01 * abs(model.observables_).max())


@pytest.mark.parametrize("method", ["one-outcome", "autoencoder"])
def test_transform_gives_the_kept_state_and_decodes_at_the_reported_fidelity(method):
    X = states(5, 3)
    encoder = fitted(method, X)
    Z = encoder.transform(X)
    for x, z in zip(X, Z, strict=True):
        rho = kept_state(encoder.codec(), x)
        np.testing.assert_allclose(np.outer(z, z.conj()), rho / rho.trace(), atol=1e-9)
    back = encoder.inverse_transform(encoder.transform(as_matrix_products(X)))
    for decoded_rows in (encoder.inverse_transform(Z), States.of(back).vectors):
        overlaps = abs(np.vecdot(X, decoded_rows)) ** 2
        np.testing.assert_allclose(overlaps, encoder.evaluate(X)["fidelity"], atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_codec_exports_to_qasm_and_survives_json(method):
    X = states(5, 4, is_complex=True)
    encoder = fitted(method, X)
    codec = encoder.codec()
    for circuit in (codec.compress, codec.decode):
        assert not cirq.is_parameterized(circuit) and not circuit.has_measurements()
        assert f"qreg q[{len(circuit.all_qubits())}];" in circuit.to_qasm()
    assert codec.decode.all_qubits() == set(cirq.LineQubit.range(5))
    assert method == "autoencoder" or codec.compact[0] == cirq.LineQubit(5)
    again = sp.read_json(encoder.to_json())
    assert type(again) is type(encoder) and again.codec() == codec


def test_halves_that_share_no_outcome_get_one_fixed_flip():
    X = np.kron([[1, 0.1, 0, 0], [1, -0.2, 0, 0]], [0, 0, 0, 1]) / [[1.01**0.5], [1.04**0.5]]
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(X)
    frame = encoder.evaluate(X)
    assert (encoder.fold_, frame["flip"][0], encoder.codec().outcome) == ("one-outcome", 3, 3)
    np.testing.assert_allclose(
        frame["acceptance"], by_plain_cirq(encoder, X, BETWEEN)["acceptance"]
    )
    np.testing.assert_allclose(frame["fidelity"], 1)


@pytest.mark.parametrize("backend", [None, sp.Sampled(sp.SweepSimulator(0))])
def test_auto_keeps_one_outcome_only_where_that_is_cheap(backend):
    images, _ = sp.datasets.bars_and_stripes(8)
    rng = np.random.default_rng(0)
    products = np.einsum("si,sj->sij", *rng.normal(size=(2, 100, 8))).reshape(100, -1)
    for X, kind, least, most in (images, "one-outcome", 4, 6), (products, "any-outcome", 3, 3):
        encoder = sp.SubsystemEncoder(depth=0, backend=backend, random_state=0).fit(X)
        frame = encoder.evaluate(X, backend=sp.Exact())
        assert encoder.fold_ == kind and least <= frame["copies"].mean() <= most
        np.testing.assert_allclose(frame["fidelity"], 1)


def test_a_sample_that_is_never_kept_has_no_compact_state_and_no_fidelity():
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(np.eye(16)[:1])
    never = np.eye(16)[[5]]
    row = encoder.evaluate(never).iloc[0]
    assert (row["acceptance"], row["fidelity"], row["copies"]) == (0, 0, np.inf)
    with pytest.raises(sp.PostselectionError, match="Row 0 never gives the outcome 0"):
        encoder.transform(never)
    with pytest.warns(RuntimeWarning, match="kept no shot of 1 sample"):
        frame = encoder.evaluate(never, backend=sp.Sampled(sp.SweepSimulator(0)), decode=True)
    assert frame["fidelity"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["any-outcome", "autoencoder"])
def test_a_compact_state_that_is_stored_for_20_microseconds_decays(method):
    X = np.eye(16)[[6]] + 0.1
    encoder = METHODS[method](depth=0, random_state=0).fit(X)
    wait = cirq.Circuit(cirq.wait(Q[1], micros=20))
    chip = sp.google.virtual(repetitions=4000, seed=0)
    fresh = encoder.evaluate(X, backend=chip, figures=["fidelity"])["fidelity"].item()
    stored = encoder.evaluate(X, backend=chip, between=wait, figures=["fidelity"])[
        "fidelity"
    ].item()
    # Two qubits hold a 1, and each keeps it for 20 µs with a chance of 0.55 to 0.85.
    assert 0.55**2 < stored / fresh < 0.85**2
    pd.testing.assert_frame_equal(encoder.evaluate(X, between=wait), encoder.evaluate(X))


@pytest.mark.slow
def test_a_noisy_round_trip_of_two_copies_apart_is_that_of_one_density_matrix(monkeypatch):
    X = states(4, 5, 2)
    chip = sp.google.virtual(mitigate=False, twirl=False).dry_run()
    fitted("one-outcome", X).evaluate(X, backend=chip, figures=["fidelity"])
    (job,) = chip.executor.planned
    from cirq_subpure.simulation.sampler import outcomes

    built, met = [], outcomes.Met
    monkeypatch.setattr(outcomes, "Met", lambda *parts: built.append(parts) or met(*parts))
    apart = sp.SweepSimulator(noise=chip.sampler.noise).probabilities(job.circuit, job.sweep)
    monkeypatch.setattr(outcomes, "_SMALL_NOISY", 10)
    whole = sp.SweepSimulator(noise=chip.sampler.noise).probabilities(job.circuit, job.sweep)
    assert len(built) == 1
    np.testing.assert_allclose(apart, whole, atol=1e-12)


@pytest.mark.slow
def test_hidden_spins_come_back_from_three_copies_exactly_and_from_shots():
    X, _ = sp.datasets.hidden_spins(40, n_samples=20, random_state=3)
    encoder = sp.SubsystemEncoder(random_state=0).fit(X[:16])
    frame = encoder.evaluate(X[16:])
    assert encoder.fold_ == "any-outcome" and (frame["copies"] == 3).all()
    assert frame["input_purity"].mean() < 0.8 and frame["fidelity"].min() > 0.999
    shots = sp.Sampled(sp.SweepSimulator(0), 200)
    assert encoder.evaluate(X[16:17], backend=shots, figures=["fidelity"])["fidelity"].item() > 0.98


@pytest.mark.parametrize("backend", [None, sp.Sampled(sp.SweepSimulator(0), 300)])
def test_the_autoencoder_finds_hidden_trash(backend):
    rng, a = np.random.default_rng(0), sympy.symbols("a:3")
    hiding = [cirq.CZ(Q[2], Q[3]), cirq.ry(1.0)(Q[3]), cirq.CZ(Q[2], Q[3]), cirq.ry(0.7)(Q[3])]
    circuit = cirq.Circuit([cirq.ry(each)(q) for each, q in zip(a, Q, strict=False)], hiding)
    X = sp.PreparedStates(
        circuit, [dict(zip(a, row, strict=True)) for row in rng.uniform(0, 6, (40, 3))]
    )
    encoder = sp.TrashAutoencoder(depth=2, backend=backend, random_state=0).fit(X[:30])
    assert sp.TrashAutoencoder(depth=0).fit(X[:30]).score(X[30:]) < 0.85
    assert encoder.score(X[30:], backend=sp.Exact()) > 0.98


def test_the_gradient_of_the_trash_is_that_of_finite_differences_on_both_backends():
    from cirq_subpure.circuits.stage_2 import Trash

    X, ansatz = States.of(states(3, 6, 20)), sp.wall_ansatz(3, 1, trash=[1])
    angles = np.random.default_rng(0).normal(size=len(ansatz.names))

    def acceptance(angles):
        encoded = X.vectors @ ansatz.resolve(angles).unitary(Q[:3], Q[:3]).T
        return (abs(encoded.reshape(-1, 2, 2, 2)[:, :, 0]) ** 2).sum() / len(X)

    steps = 1e-6 * np.eye(len(angles))
    slopes = [(acceptance(angles + step) - acceptance(angles - step)) / 2e-6 for step in steps]
    for backend, tolerance in (sp.Exact(), 1e-8), (sp.Sampled(sp.SweepSimulator(0), 5000), 0.006):
        probe = backend.trash_probe(X, ansatz, Trash(3, (1,)))
        value, gradient = probe.value_and_gradient(angles, None, None)
        np.testing.assert_allclose(
            [value, *gradient], [acceptance(angles), *slopes], atol=tolerance
        )


def test_a_wide_autoencoder_drops_one_qubit_of_each_pair():
    line, angle = cirq.LineQubit.range(34), sympy.Symbol("t")
    pairs = [
        (cirq.ry(angle)(a), cirq.CNOT(a, b)) for a, b in zip(line[::2], line[1::2], strict=True)
    ]
    X = sp.PreparedStates(cirq.Circuit(pairs), cirq.Linspace("t", 0, 6, 8))
    encoder = sp.TrashAutoencoder(depth=1, random_state=0).fit(X[::2])
    assert encoder.n_qubits_out_ == 18 and encoder.evaluate(X[1::2])["fidelity"].min() > 0.999


def test_the_chance_of_one_trash_qubit_is_not_called_a_fidelity():
    tensors = pytest.importorskip("quimb.tensor")
    X = [tensors.MPS_rand_state(6, 2, seed=seed) for seed in range(5)]
    encoder = sp.TrashAutoencoder(depth="auto", restarts=1, max_steps=1, random_state=0).fit(X)
    assert list(encoder.depths_) == ["depth", "trash_qubit_at_zero", "stderr"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "depth", "least", "most_gates"),
    [("noisy-bas:4", 5, 0.895, 14), ("digits", 4, 0.912, 19)],
)
def test_the_autoencoder_nears_its_ceiling_with_few_gates(data, depth, least, most_gates):
    split = load_split(sp.Settings(data=data))
    train, test = split.train.vectors, split.test.vectors
    encoder = sp.TrashAutoencoder(depth=depth, random_state=0).fit(train)
    assert encoder.gate_counts()["two_qubit"] <= most_gates and encoder.score(test) > least
    dense = sp.TrashAutoencoder(ansatz="dense").fit(train).evaluate(test)["fidelity"]
    np.testing.assert_allclose(
        dense, sp.baselines.autoencoder_ceiling(train, test, encoder.n_qubits_out_)
    )


@pytest.mark.parametrize("fold", ["one-outcome", "any-outcome"])
def test_training_on_fidelity_beats_training_on_purity(fold):
    X = sp.datasets.digits()[0][:300]
    by_cost = {
        cost: sp.SubsystemEncoder("wall", fold=fold, depth=2, cost=cost, restarts=4, random_state=0)
        .fit(X)
        .evaluate(X)["fidelity"]
        .mean()
        for cost in ("purity", "fidelity")
    }
    assert by_cost["fidelity"] > by_cost["purity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"figures": ["fidelty"]}, "figures has 'fidelty'"),
        ({"figures": []}, "Nothing is asked for"),
        ({"figures": ["purity"], "between": BETWEEN}, "Ask for one"),
        ({"between": cirq.Circuit(cirq.X(Q[3]))}, r"range\(3\).*LineQubit\(3\)"),
        ({"between": cirq.Circuit(cirq.measure(Q[0]))}, "must be unitary"),
        ({"between": cirq.Circuit(cirq.rx(sympy.Symbol("t"))(Q[0]))}, "no symbols"),
        ({"between": cirq.Circuit(cirq.depolarize(0.1)(Q[0]))}, "only a sampled backend"),
        ({"observables": {"fidelity": cirq.Z(Q[0])}}, "taken for a figure"),
        ({"observables": {"z": 1j * cirq.Z(Q[0])}}, "real weights"),
        ({"observables": {"z": cirq.H(Q[0])}}, "must be a cirq.PauliSum"),
        ({"observables": cirq.Z(Q[0])}, "must be a dict"),
    ],
)
def test_what_cannot_be_measured_is_refused(arguments, message):
    X = states(4, 0)
    with pytest.raises(ValueError, match=message):
        sp.SubsystemEncoder(depth=0).fit(X).evaluate(X, **arguments)


def test_the_papers_fold_has_no_codec_and_a_read_out_of_halves_no_circuit():
    X, y = states(4, 0), np.arange(6) % 2
    with pytest.raises(ValueError, match="chosen for each sample"):
        sp.SubsystemEncoder(depth=0, fold="per-sample").fit(X).codec()
    model = sp.CompressedClassifier(fitted("one-outcome", X), readout="indexed", depth=0).fit(X, y)
    with pytest.raises(ValueError, match="reads the halves"):
        model.readout_circuit()
    with pytest.raises(ValueError, match="an autoencoder has none"):
        sp.CompressedClassifier(sp.TrashAutoencoder(), readout="split").fit(X, y)


def test_one_compact_qubit_decodes_to_the_two_heaviest_directions():
    X = np.random.default_rng(0).normal(size=(20, 8))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    encoder = sp.TrashAutoencoder(trash=[0, 2], ansatz="dense").fit(X)
    decoded = encoder.inverse_transform(encoder.transform(X))
    weights = np.sum((X @ np.linalg.svd(X)[2][:2].T) ** 2, axis=1)
    assert encoder.trash_ == (0, 2)
    np.testing.assert_allclose(np.abs(np.vecdot(decoded, X)) ** 2, weights)
