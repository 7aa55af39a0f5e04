import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.loading.alignment import shallow_alignment
from tests.reference import random_states


def mixture(weights, states):
    return np.einsum("s,si,sj->ij", weights, states, states.conj())


def weight_on_zero(circuit, rho):
    row = circuit.unitary(cirq.LineQubit.range(len(rho).bit_length() - 1))[0]
    return (row @ rho @ row.conj()).real


def n_czs(circuit):
    pairs = [op for op in circuit.all_operations() if len(op.qubits) == 2]
    assert all(op.gate == cirq.CZ and op.qubits[1].x - op.qubits[0].x == 1 for op in pairs)
    return len(pairs)


@given(st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_small_blocks_come_near_the_largest_eigenvalue(n_qubits, is_complex, seed):
    rho = mixture([0.6, 0.3, 0.1], random_states(3, n_qubits, seed, is_complex=is_complex))
    circuit = shallow_alignment(rho)
    most = [0, 1, 3, 8][n_qubits - 1]
    assert n_czs(circuit) <= most
    # Each CZ that was left out would have added less than 0.2%.
    spared = most - n_czs(circuit)
    assert weight_on_zero(circuit, rho) >= np.linalg.eigvalsh(rho)[-1] * 0.998**spared - 1e-5
    assert not cirq.is_parameterized(circuit)
    assert is_complex or all(
        np.allclose(cirq.unitary(op).imag, 0) for op in circuit.all_operations()
    )


def test_a_wide_block_stays_shallow_and_undoes_a_shallow_state():
    qubits = cirq.LineQubit.range(7)
    turns = [cirq.ry(0.4 + 0.3 * q.x).on(q) for q in qubits]
    state = cirq.Circuit(turns, map(cirq.CNOT, qubits, qubits[1:]), turns).unitary()[:, 0].real
    rho = mixture([0.9, 0.1], np.vstack([state, random_states(1, 7)]))
    assert weight_on_zero(shallow_alignment(rho), rho) > 0.89
    assert n_czs(shallow_alignment(mixture([1], random_states(1, 7)))) <= 18


@pytest.mark.parametrize(
    "rho",
    [np.eye(2) / 2, np.diag([0.7, 0.1, 0.1, 0.1]), mixture(np.ones(400), random_states(400, 3))],
    ids=["flat", "aligned", "nothing in common"],
)
def test_no_gates_where_nothing_is_gained(rho):
    assert shallow_alignment(rho) == cirq.Circuit()


def test_of_equally_common_states_it_takes_the_product():
    product = np.kron([0.6, 0.8], np.kron([0.8, -0.6], [0.28, 0.96]))
    plane = np.linalg.qr(np.vstack([product, random_states(1, 3)]).T)[0].T
    # The entangled state leads by far less than a CZ costs.
    rho = mixture([0.4999, 0.5001], plane)
    circuit = shallow_alignment(rho)
    assert n_czs(circuit) == 0
    assert weight_on_zero(circuit, rho) > 0.499


def test_noisy_tomography_with_negative_eigenvalues():
    rho = mixture([1], random_states(1, 3))
    noise = np.random.default_rng(0).normal(0, 0.01, rho.shape)
    noisy = rho + noise + noise.T
    assert np.linalg.eigvalsh(noisy)[0] < 0
    assert weight_on_zero(shallow_alignment(noisy), rho) > 0.99
    assert shallow_alignment(noisy) == shallow_alignment(noisy.astype(complex))


@pytest.mark.parametrize(
    "rho",
    [[1, 0], [[1]], np.eye(3), np.ones((2, 4)), np.tri(2), np.diag([np.inf, 1]), np.zeros((2, 2))],
)
def test_bad_matrices_are_refused(rho):
    with pytest.raises(ValueError, match="A density matrix"):
        shallow_alignment(rho)
