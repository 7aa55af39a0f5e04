import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.circuits.loader import unloader
from tests.reference import final_state, overlap, random_states


def loaded(states):
    loader = sp.amplitude_loader(states)
    return [final_state(loader.circuit, loader.n_qubits, 0, r) for r in loader.table.to_sweep()]


def two_qubit_gates(states):
    return [
        op for op in sp.amplitude_loader(states).circuit.all_operations() if len(op.qubits) == 2
    ]


@given(st.integers(1, 5), st.booleans(), st.floats(0, 0.9), st.integers(0, 99))
def test_loads_signed_complex_and_sparse_states(n_qubits, is_complex, sparsity, seed):
    states = random_states(2, n_qubits, seed, is_complex=is_complex)
    states[:, 1:] *= np.random.default_rng(seed).random(states[:, 1:].shape) > sparsity
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    assert list(map(overlap, states, loaded(states))) == pytest.approx([1, 1], abs=1e-12)


@pytest.mark.parametrize("is_complex", [False, True])
def test_products_are_loaded_a_half_at_a_time(is_complex):
    halves = (random_states(3, size, size, is_complex=is_complex) for size in (2, 3))
    states = np.array(list(map(np.kron, *halves)))
    assert list(map(overlap, states, loaded(states))) == pytest.approx([1] * 3, abs=1e-12)
    assert all(len({q.x < 2 for q in op.qubits}) == 1 for op in two_qubit_gates(states))


def test_one_slightly_entangled_sample_brings_the_full_loader():
    states = sp.amplitude_encode([[1, 0, 0, 0], [1, 0, 0, 1e-5]])
    assert abs(loaded(states)[1][3]) == pytest.approx(1e-5)


def test_every_gate_joins_neighbours():
    gates = two_qubit_gates(random_states(1, 6))
    assert {abs(op.qubits[0].x - op.qubits[1].x) for op in gates} == {1}


def test_unloader_returns_a_state_to_zero():
    state = random_states(1, 3, is_complex=True)[0]
    assert abs(final_state(unloader(state), 3, state)[0]) == pytest.approx(1)
    assert not cirq.is_parameterized(unloader(state))
