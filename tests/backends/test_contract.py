"""What every backend must do. A sampled figure must lie within 4.5 standard errors.

Matrix product states must give the figures of their state vectors, to 1e-8.
"""

import functools

import cirq
import numpy as np
import pandas as pd
import pytest
import qsimcirq
import quimb.tensor as qtn
import sympy

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold
from tests.reference import (
    as_matrix_product,
    as_vectors,
    final_state,
    finite_differences,
    purity,
    random_states,
    reduced,
)

SHOTS = 4000
SAMPLERS = {
    "exact": None,
    "sweep": lambda: sp.SweepSimulator(seed=1),
    "cirq": lambda: cirq.Simulator(seed=1),
    "qsim": lambda: qsimcirq.QSimSimulator(seed=1),
}
a, b, c = cirq.LineQubit.range(3)
NOTHING = sp.Ansatz(cirq.Circuit())


@pytest.fixture(params=SAMPLERS.values(), ids=SAMPLERS)
def backend(request):
    return sp.Exact() if request.param is None else sp.Sampled(request.param(), np.int64(SHOTS))


def assert_close(found, expected, stderr):
    assert (np.abs(np.asarray(found) - expected) <= 4.5 * np.asarray(stderr) + 1e-5).all()


def shot_noise(backend, scale=1.0):
    return 0 if backend.repetitions is None else scale / np.sqrt(SHOTS)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (np.array([255, 0, 0, 255], np.uint8), 0.5),
        (np.array([0.7071, 0, 0, 0.7071], np.float32), 0.5),
        ([[1e-200, 0, 0, 1e-200], [1e200, 0, 0, 1e200]], 0.5),
        ([3, 4, 12], 0.83866),
        ([1, 1, 1, -1], 0.5),
        ([1, 1, 1, 1j], 0.75),
        ([0, 1, 0, 0], 1),
        ([1, 0, 0, 0], 1),
    ],
)
def test_input_purities(backend, X, expected):
    frame = sp.PurityObjective(NOTHING, X, backend=backend).estimate([])
    assert_close(frame["purity"], expected, frame["stderr"])


@pytest.mark.parametrize("n_a", [1, 2])
def test_purity_of_a_of_b_and_of_the_whole(backend, n_a):
    states, ansatz = random_states(3, 3, is_complex=True), sp.ladder_ansatz(3, 2)
    angles = np.random.default_rng(0).uniform(0, 6, 6)
    expected = [purity(final_state(ansatz.resolve(angles), 3, x), range(n_a)) for x in states]
    frame = sp.PurityObjective(ansatz, states, n_a=n_a, backend=backend).estimate(angles)
    assert_close(frame["purity"], expected, frame["stderr"])
    assert_close(frame["purity_b"], expected, frame["purity_b_stderr"])
    assert_close(frame["purity_whole"], 1, 0)


def test_purity_of_single_qubit_blocks(backend):
    states = random_states(2, 3)
    expected = [np.mean([purity(state, [qubit]) for qubit in range(3)]) for state in states]
    frame = sp.PurityObjective(NOTHING, states, blocks=1, backend=backend).estimate([])
    assert_close(frame["purity"], expected, frame["stderr"])


def test_only_one_copy_is_shifted(backend):
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol("t")).on(a), cirq.CNOT(a, b))
    objective = sp.PurityObjective(circuit, [1, 0, 0, 0], backend=backend)
    value, gradient = objective.value_and_gradient([np.pi / 4])
    assert_close([value, *gradient], [0.75, -0.5], shot_noise(backend, 1.4))


def test_gradient_with_shared_symbols_and_expressions(backend):
    two, ten = sympy.symbols("theta_2 theta_10")
    ansatz = sp.Ansatz(
        cirq.Circuit(
            cirq.ry(ten).on(a),
            cirq.rx(2 * two + 1).on(b),
            cirq.CZ(a, b) ** (ten / 3),
            cirq.CNOT(b, c),
            cirq.ry(two).on(a).controlled_by(c),
        )
    )
    states, angles = random_states(2, 3, 5), np.array([0.7, -1.9])

    def mean_purity(values):
        return np.mean([purity(final_state(ansatz.resolve(values), 3, x), [0]) for x in states])

    assert ansatz.symbols == (two, ten)
    gradient = sp.PurityObjective(ansatz, states, backend=backend).value_and_gradient(angles)[1]
    assert_close(gradient, finite_differences(mean_purity, angles), shot_noise(backend, 2.2))


def test_quantum_data_from_a_circuit_and_a_sweep(backend):
    circuit = cirq.Circuit(cirq.ry(2 * sympy.Symbol("t")).on(a), cirq.CNOT(a, b))
    states = sp.PreparedStates(circuit, cirq.Linspace("t", 0, 1, 4))
    frame = sp.PurityObjective(NOTHING, states, backend=backend).estimate([])
    t = np.linspace(0, 1, 4)
    assert_close(frame["purity"], np.cos(t) ** 4 + np.sin(t) ** 4, frame["stderr"])


def folded(backend, states, figure):
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(states)
    return encoder.evaluate(states, backend=backend, figures=["acceptance", figure])


def test_fold_and_decoder(backend):
    # By hand: c = 4/5 and r = 9/10 at g = 0; then disjoint supports; then a column and a row of
    # a matrix with Schmidt weights 9/10 and 1/10.
    states = States.of([np.kron([3, 1], [2, -1]), [0, 1, 0, 0], [3, 0, 0, 1]])
    frame = folded(backend, states, "fidelity")
    assert frame[["outcome", "flip"]].to_numpy().tolist() == [[0, 0], [1, 1], [0, 0]]
    expected = [2 * 0.8 * 0.9 / 1.7, 1, 0.9]
    assert_close(frame["acceptance"], expected, frame["acceptance_stderr"])
    assert_close(frame["fidelity"], [1, 1, 0.9], frame["fidelity_stderr"])


def test_amplified_acceptance(backend):
    states = States.of([np.ones(64), np.kron([1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0])])
    frame = folded(backend, states, "amplified")
    assert frame["rounds"].tolist() == [2, 1]
    expected = np.sin((2 * frame["rounds"] + 1) * np.arcsin(np.sqrt([1 / 8, 1 / 4]))) ** 2
    assert_close(frame["amplified"], expected, frame["amplified_stderr"])


@pytest.mark.parametrize("is_complex", [False, True])
def test_alignment_turns_the_common_state_to_zero(backend, is_complex):
    state = np.kron(*(random_states(1, n, n, is_complex=is_complex)[0] for n in (1, 2)))
    states, rng = States.of([state] * 8), np.random.default_rng(0)
    alignment = backend.alignment(states, cirq.Circuit(), Cut.of(3).halves, rng)
    aligned = final_state(alignment, 3, state)
    assert reduced(aligned, [0])[0, 0].real > 0.99
    assert reduced(aligned, [1, 2])[0, 0].real > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["split", "indexed", "joint"])
def test_readouts_and_their_gradients(backend, kind):
    states = States.of([np.kron([3, 1j], [2, -1]), np.kron([1, 4], [1j, 2])])
    readout = Readout(kind, Fold(Cut.of(2)), 1, complex_gates=True)
    rng = np.random.default_rng(0)
    angles, weights = rng.uniform(0, 6, len(readout.names)), rng.uniform(-1, 1, (2, 4))
    exact, probe = (
        each.readout_probe(states, cirq.Circuit(), readout) for each in (sp.Exact(), backend)
    )

    def expected(values):
        return exact.distributions(values[None], None, None)[0]

    assert_close(
        probe.distributions(angles[None], None, None)[0], expected(angles), shot_noise(backend, 0.7)
    )
    slope = finite_differences(lambda values: (expected(values) * weights).sum(), angles)
    assert_close(probe.pullback(angles, weights, None, None), slope, shot_noise(backend))


@pytest.mark.parametrize("kind", ["split", "indexed", "joint"])
def test_a_readout_of_some_qubits_sees_their_reduced_state(backend, kind):
    # Products, whose compact state does not depend on the outcome that a pilot chooses.
    pairs = zip(abs(random_states(2, 2, 3)), abs(random_states(2, 3, 4)), strict=True)
    vectors, cut = [np.kron(*pair) for pair in pairs], Cut.of(5)
    readout = Readout(kind, Fold(cut), 1, width=1)
    angles = np.random.default_rng(0).uniform(0, 6, len(readout.names))
    expected = []
    for vector in vectors:
        if kind == "joint":
            compact = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit_transform(
                [vector]
            )
            v = readout.ansatz.resolve(angles).transform_qubits({a: a, b: cirq.LineQubit(3)})
            expected.append(reduced(final_state(v, 4, compact[0]), [0, 3]).diagonal().real)
        else:
            v = cirq.Circuit(cirq.ry(angles[0]).on(b), cirq.ry(angles[1]).on(cirq.LineQubit(4)))
            halves = [reduced(final_state(v, 5, vector), [x]).diagonal().real for x in (1, 4)]
            expected.append(np.concatenate(halves) / 2)
    probe = backend.readout_probe(States.of(vectors), cirq.Circuit(), readout)
    # The joint read-out keeps only about a fifth of its shots, and its angle comes from a pilot.
    noise = shot_noise(backend, 1.5 if kind == "joint" else 0.5)
    assert_close(probe.distributions(angles[None], None, None)[0], expected, noise)


@pytest.mark.slow
def test_matrix_product_states_run_on_every_backend(backend):
    vectors = random_states(2, 3, is_complex=True)
    given = [as_matrix_product(vector) for vector in vectors]
    frame = sp.PurityObjective(NOTHING, given, backend=backend).estimate([])
    assert_close(frame["purity"], [purity(vector, [0]) for vector in vectors], frame["stderr"])


def assert_same(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=False, rtol=0, atol=1e-8)
    else:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.fixture(
    scope="module",
    params=[(8, 4, float), (9, 6, complex), (11, 1, float), (14, 7, complex), (16, 8, float)],
    ids=str,
)
def both(request):
    """A cut, and the same samples as matrix product states and as state vectors."""
    n_qubits, n_a, kind = request.param
    given = [qtn.MPS_rand_state(n_qubits, 2 + seed, dtype=kind, seed=seed) for seed in range(2)]
    return Cut.of(n_qubits, n_a), States.of(given), States.of(as_vectors(given))


def scattered_encoder(cut, is_real):
    """A cone at random angles, and then gates that are far apart, reversed, and on three qubits."""
    cone = sp.cone_ansatz(cut.n_qubits, 2, n_a=cut.n_a, complex_gates=not is_real)
    q = cirq.LineQubit.range(cut.n_qubits)
    circuit = cone.resolve(np.random.default_rng(0).uniform(0, 6, len(cone.names)))
    return circuit + cirq.Circuit(cirq.CNOT(q[5], q[0]), cirq.CSWAP(q[-1], q[2], q[-3]))


@pytest.mark.parametrize("blocks", [None, 4])
def test_matrix_products_give_the_purities_and_gradients_of_vectors(both, blocks):
    cut, *forms = both
    ansatz = sp.brick_ansatz(cut.n_qubits, 1, complex_gates=not forms[0].is_real)
    angles = np.random.default_rng(0).uniform(0, 6, len(ansatz.names))
    mps_list, vectors = (sp.PurityObjective(ansatz, X, n_a=cut.n_a, blocks=blocks) for X in forms)
    assert_same(mps_list.estimate(angles), vectors.estimate(angles))
    assert_same(mps_list.value(angles), vectors.estimate(angles)["purity"].mean())
    assert_same(*(np.hstack(each.value_and_gradient(angles)) for each in (mps_list, vectors)))


def test_matrix_products_give_the_entropy_of_vectors(both):
    cut, *forms = both
    ansatz = sp.cone_ansatz(cut.n_qubits, 2, n_a=cut.n_a)
    angles = np.random.default_rng(0).uniform(0, 6, len(ansatz.names))
    objectives = [sp.EntropyObjective(ansatz, X[:1], n_a=cut.n_a) for X in forms]
    assert_same(*(np.hstack(each.value_and_gradient(angles)) for each in objectives))


@pytest.mark.slow
@pytest.mark.parametrize("fold", ["per-sample", "one-outcome", "any-outcome"])
def test_matrix_products_give_the_whole_protocol_of_vectors(both, fold):
    cut, mps_list, vectors = both
    circuit = scattered_encoder(cut, mps_list.is_real)
    encoder = sp.SubsystemEncoder(circuit, n_a=cut.n_a, align=False, fold=fold).fit(mps_list)
    assert_same(*(encoder.evaluate(X, amplify=True) for X in (mps_list, vectors)))
    compact, expected = encoder.transform(mps_list), encoder.transform(vectors)
    # A heaviest state, as a fold with any outcome gives, has no phase of its own.
    phases = np.vecdot(expected, as_vectors(compact))[:, None] if fold == "any-outcome" else 1
    assert_same(as_vectors(compact), phases * expected)
    assert_same(as_vectors(encoder.inverse_transform(compact)), encoder.inverse_transform(expected))
    found, spectra = (encoder.schmidt_spectra(X) for X in (mps_list, vectors))
    assert_same(found, spectra[spectra["rank"] <= found["rank"].max()].reset_index(drop=True))


def test_matrix_products_are_aligned_as_vectors_are():
    given = [qtn.MPS_rand_state(8, 2, seed=seed) for seed in range(3)]
    encoders = [
        sp.SubsystemEncoder(depth=0, fold="per-sample").fit(X) for X in (given, as_vectors(given))
    ]
    assert encoders[0].gate_counts()["two_qubit"] > 0
    assert_same(encoders[0].evaluate(given), encoders[1].evaluate(as_vectors(given)))


@pytest.mark.slow
def test_alignment_does_not_part_an_entangled_pair():
    singlets = functools.reduce(np.kron, [[0, 1, -1, 0]] * 5)
    for X in ([singlets], [as_matrix_product(singlets.astype(float))]):
        frame = sp.SubsystemEncoder(depth=0, n_a=8, fold="per-sample").fit(X).evaluate(X)
        assert_close(frame["acceptance"], 1, 0)


@pytest.mark.parametrize(("kind", "width"), [("split", 3), ("indexed", 2), ("joint", 3)])
def test_matrix_products_give_the_readouts_of_vectors(both, kind, width):
    cut, *forms = both
    readout = Readout(kind, Fold(cut), 1, complex_gates=not forms[0].is_real, width=width)
    rng, encoder = np.random.default_rng(0), scattered_encoder(cut, forms[0].is_real)
    angles, weights = rng.uniform(0, 6, len(readout.names)), rng.random((2, readout.n_outcomes))
    probes = [sp.Exact().readout_probe(states, encoder, readout) for states in forms]
    assert_same(*(probe.distributions(angles[None], None, None) for probe in probes))
    assert_same(*(probe.pullback(angles, weights, None, None) for probe in probes))


def test_matrix_products_break_ties_and_use_the_remedy_as_vectors_do():
    plus, ghz = np.ones(256), np.eye(256)[0] + np.eye(256)[255]
    disjoint = [np.eye(256)[0b0101_1100], np.eye(256)[0b0001_0110] - np.eye(256)[0b1000_0110]]
    vectors = [plus, ghz, *disjoint]
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(vectors)
    expected = encoder.evaluate(vectors)
    assert expected["flip"].tolist() == [0, 0, 0b1001, 0b0111]
    assert_same(encoder.evaluate([as_matrix_product(vector) for vector in vectors]), expected)
