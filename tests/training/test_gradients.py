"""Each loss against plain Cirq, and each gradient against finite differences."""

import functools

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.backends.encoded import EncodedVectors
from cirq_subpure.backends.exact import compile_ansatz
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.training.classification import ClassifierObjective
from cirq_subpure.training.matrices import FreeAngles, FreeUnitary, infidelity
from tests.reference import final_state, finite_differences, random_states, reduced


@given(st.integers(1, 3), st.booleans(), st.sampled_from([None, 1]), st.integers(0, 99))
def test_entropy_and_block_purity(n_a, is_complex, blocks, seed):
    states, ansatz = random_states(2, 4, seed, is_complex=is_complex), sp.ladder_ansatz(4, 1)
    angles = np.random.default_rng(seed).uniform(0, 6, 4)
    runs = Cut.of(4, n_a).blocks(blocks)
    rhos = [reduced(final_state(ansatz.resolve(angles), 4, x), run) for x in states for run in runs]
    expected = {
        sp.EntropyObjective: [
            cirq.von_neumann_entropy(rho, validate=False) * np.log(2) for rho in rhos
        ],
        sp.PurityObjective: [np.trace(rho @ rho).real for rho in rhos],
    }
    for kind, values in expected.items():
        evaluate = kind(ansatz, states, n_a=n_a, blocks=blocks).value_and_gradient
        value, gradient = evaluate(angles)
        assert value == pytest.approx(np.mean(values))
        slope = finite_differences(lambda point, f=evaluate: f(point)[0], angles)
        assert gradient == pytest.approx(slope, abs=1e-7)


def test_entropy_of_a_product_is_zero_with_a_finite_gradient():
    value, gradient = sp.EntropyObjective(sp.ladder_ansatz(2, 1), [1, 0, 0, 0]).value_and_gradient(
        [0, 0]
    )
    assert [value, *gradient] == pytest.approx([0, 0, 0], abs=1e-12)


def _classifier_objective(backend, kind, observable, codes, states):
    readout = Readout(kind, Fold(Cut.of(states.n_qubits)), 2, complex_gates=not states.is_real)
    probe = backend.readout_probe(states, cirq.Circuit(), readout)
    weights, anchor = np.linspace(0.2, 1.8, len(codes)), np.arange(len(codes))
    return ClassifierObjective(backend, probe, readout, codes, weights, observable, anchor)


@pytest.mark.parametrize("kind", ["split", "indexed", "joint"])
@pytest.mark.parametrize(("observable", "n_classes"), [("z", 2), ("fitted", 2), ("fitted", 3)])
def test_classifier_gradient(kind, observable, n_classes):
    states = States.of(random_states(30, 3, is_complex=True))
    objective = _classifier_objective(
        sp.Exact(), kind, observable, np.arange(30) % n_classes, states
    )
    angles = np.random.default_rng(0).uniform(0, 6, objective.n_angles)
    slope = finite_differences(lambda point: objective.losses(point[None], None, None)[0], angles)
    assert objective.loss_and_gradient(angles, None, None)[1] == pytest.approx(slope, abs=1e-6)


@pytest.mark.slow
def test_classifier_gradient_from_one_shot_a_point_is_unbiased():
    states = States.of(np.tile(random_states(2, 2), (4000, 1)))
    codes, angles = np.arange(8000) % 2, np.array([0.3, 1.1, -0.8, 2.0])
    exact, sampled = (
        _classifier_objective(backend, "split", "z", codes, states).loss_and_gradient(
            angles, None, None
        )[1]
        for backend in (sp.Exact(), sp.Sampled(sp.SweepSimulator(seed=0), 1))
    )
    # Each entry's standard error is under 0.015.
    assert sampled == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("is_dense", [False, True])
def test_fidelity_gradient_through_angles_and_matrices(is_complex, is_dense):
    cut, rng = Cut.of(3), np.random.default_rng(0)
    states = random_states(3, 3, is_complex=is_complex)
    random = cirq.testing.random_unitary if is_complex else cirq.testing.random_orthogonal
    circuit = FreeAngles(rng.uniform(0, 6, 3), compile_ansatz(sp.ladder_ansatz(3, 1), 3))
    if is_dense:
        circuit = FreeUnitary(random(8, random_state=0))
    size = circuit.values.size
    encoded = circuit.apply(states)
    outcome, flip, _ = EncodedVectors(encoded).choice(Fold(cut))
    folded = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(encoded)
    fidelity = folded.evaluate(encoded)["fidelity"]
    loss = functools.partial(infidelity, cut, outcome, outcome ^ flip)
    evaluate = functools.partial(circuit.loss_and_gradient, states, loss)
    assert evaluate(np.zeros(size))[0] == pytest.approx(1 - fidelity.mean())
    move = rng.normal(0, 0.3, size)
    slope = finite_differences(lambda point: evaluate(point)[0], move)
    assert evaluate(move)[1] == pytest.approx(slope, abs=1e-7)
