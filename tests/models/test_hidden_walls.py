"""The cone undoes shallow walls of two-qubit gates, whatever their determinant."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp

pytestmark = pytest.mark.slow


def hidden_wall(n_qubits, n_layers, seed, gate=cirq.CNOT, *, is_complex=False, gaps=0.0):
    """40 samples to train on and 10 more: products, behind fixed rotations and gates."""
    rng, line = np.random.default_rng(seed), cirq.LineQubit.range(n_qubits)
    names = [f"a{x}" for x in range(n_qubits)]
    operations = [cirq.ry(sympy.Symbol(name))(q) for name, q in zip(names, line, strict=True)]
    for layer in range(1, n_layers + 1):
        for turn in [cirq.rz, cirq.ry] if is_complex else [cirq.ry]:
            operations += [turn(rng.uniform(0, 2 * np.pi))(q) for q in line]
        firsts = [x for x in range(layer % 2, n_qubits - 1, 2) if rng.random() >= gaps]
        operations += [gate(*line[x : x + 2]) for x in firsts]
    angles = pd.DataFrame(rng.uniform(0, 2 * np.pi, (50, n_qubits)), columns=names)
    states = sp.PreparedStates(cirq.Circuit(operations), angles)
    return states[:40], states[40:]


@pytest.mark.parametrize(
    ("n_qubits", "n_layers", "kind"),
    [
        (41, 2, {}),
        (41, 3, {"gate": cirq.CZ}),
        (64, 2, {"is_complex": True}),
        (64, 3, {"gaps": 0.3}),
        (100, 2, {}),
        (100, 3, {}),
    ],
)
def test_a_hidden_wall_is_purified(n_qubits, n_layers, kind):
    train, test = hidden_wall(n_qubits, n_layers, seed=n_layers, **kind)
    assert sp.SubsystemEncoder(depth=0, align=False).fit(train).score(test) < 0.97
    # The alignment cannot change the purity, and would take most of the time.
    assert sp.SubsystemEncoder(align=False, random_state=0).fit(train).score(test) > 0.999


def test_real_states_come_back_through_a_complex_cone():
    train, test = hidden_wall(8, 2, seed=0)
    encoder = sp.read_json(sp.SubsystemEncoder("cone", random_state=0).fit(train).to_json())
    assert encoder.depth_ == 2
    for vector in test.vectors:
        encoded = encoder.circuit_.final_state_vector(initial_state=vector, dtype=np.complex128)
        assert np.linalg.svdvals(encoded.reshape(16, 16))[0] == pytest.approx(1, abs=1e-6)
    decoded = encoder.inverse_transform(encoder.transform(test))
    np.testing.assert_allclose(abs(np.vecdot(decoded, test.vectors)), 1, atol=1e-6)


def test_a_wall_is_purified_from_shots():
    train, test = hidden_wall(40, 2, seed=0)
    encoder = sp.SubsystemEncoder(depth=2, align=False, random_state=0)
    assert encoder.fit(train, backend=sp.Sampled(sp.SweepSimulator(seed=0))).score(test) > 0.99


def test_the_real_cone_stays_unless_the_complex_one_is_clearly_purer():
    states, _ = sp.datasets.xxz_ground_states(32, n_samples=3, random_state=0)
    options = {"align": False, "restarts": 2, "max_steps": 200, "batch_size": 8, "random_state": 0}
    named = sp.SubsystemEncoder(depth=1, **options).fit(states)
    alone = sp.SubsystemEncoder(sp.cone_ansatz(32, 1), **options).fit(states)
    assert len(named.history_) > len(alone.history_)
    np.testing.assert_array_equal(named.angles_, alone.angles_)


@pytest.mark.parametrize("complex_gates", [False, True])
def test_initial_angles_say_which_cone_is_meant(complex_gates):
    names = sp.cone_ansatz(40, 3, complex_gates=complex_gates).names
    encoder = sp.SubsystemEncoder(initial_angles=np.ones(len(names)), max_steps=1, align=False)
    assert encoder.fit(hidden_wall(40, 2, seed=0)[1]).ansatz_.names == names
