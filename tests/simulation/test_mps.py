"""Matrix product states, against plain Cirq and closed forms."""

import cirq
import numpy as np
import pytest
import quimb as qu
import quimb.tensor as qtn
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure import limits
from cirq_subpure.backends.wide_alignment import deepening_walls
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates.postselection import balanced_acceptance
from cirq_subpure.simulation.mps import xxz
from cirq_subpure.simulation.mps.state import (
    MPS,
    inverse,
    likeliest,
    sample,
    site_gates,
    sites_of,
    swept_gates,
)
from tests.reference import as_vectors

GATES = {cirq.H: 1, cirq.T: 1, cirq.ry(0.4): 1, cirq.CNOT: 2, cirq.ISWAP**0.3: 2, cirq.CSWAP: 3}


def vector_of(mps):
    return as_vectors([mps.state])[0]


def random_mps(n_qubits, seed, bond=3, dtype=complex):
    state = qtn.MPS_rand_state(n_qubits, bond, seed=seed, dtype=dtype)
    return MPS.of(sites_of(state))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.permutations(cirq.LineQubit.range(5)))
def test_any_circuit_in_any_order_of_qubits_gives_cirqs_state(seed, qubits):
    circuit = cirq.testing.random_circuit(qubits, 8, 0.8, GATES, random_state=seed)
    circuit.append(cirq.global_phase_operation(1j))
    gates = site_gates(circuit, qubits)
    mps = MPS.zero(5).after(gates)
    expected = circuit.final_state_vector(qubit_order=qubits, dtype=np.complex128)
    np.testing.assert_allclose(vector_of(mps), expected, atol=1e-10)
    np.testing.assert_allclose(vector_of(mps.after(inverse(gates))), np.eye(32)[0], atol=1e-10)


@pytest.mark.parametrize("gate", [lambda t: cirq.CNOT**t, lambda t: cirq.PhasedFSimGate(t, 0.2)])
def test_each_point_of_a_table_gets_its_own_gates(gate):
    qubits, (s, t) = cirq.LineQubit.range(3), sympy.symbols("s t")
    circuit = cirq.Circuit(cirq.ry(s + t).on(qubits[2]), gate(t).on(qubits[2], qubits[0]))
    table = Table(("t", "s"), np.array([[0.3, 1.0], [0.9, -2.0]]))
    for gates, point in zip(swept_gates(circuit, qubits, table), table.to_sweep(), strict=True):
        expected = cirq.resolve_parameters(circuit, point).final_state_vector(qubit_order=qubits)
        np.testing.assert_allclose(vector_of(MPS.zero(3).after(gates)), expected, atol=1e-6)


def test_truncation_bounds_the_real_error_and_past_the_limit_is_refused(monkeypatch):
    qubits, ansatz = cirq.LineQubit.range(8), sp.brick_ansatz(8, 4)
    circuit = ansatz.resolve(np.random.default_rng(0).normal(0, 0.3, len(ansatz.names)))
    monkeypatch.setattr(limits, "MAX_BOND", 4)
    with pytest.raises(sp.LimitError, match=r"too entangled near qubit \d.*limit is 1e-05"):
        MPS.zero(8).after(site_gates(circuit, qubits))
    monkeypatch.setattr(limits, "MAX_TRUNCATION", 1)
    mps = MPS.zero(8).after(site_gates(circuit, qubits))
    error = np.linalg.norm(vector_of(mps) - circuit.final_state_vector(dtype=np.complex128))
    assert 1e-5 < error <= mps.truncation < 5 * error


def test_shots_follow_the_probabilities():
    mps, shots = random_mps(4, 0), 20_000
    bits = sample(mps.centred(3), shots, np.random.default_rng(0))
    found, expected = np.bincount(bits @ [8, 4, 2, 1]) / shots, np.abs(vector_of(mps)) ** 2
    assert (np.abs(found - expected) < 4.5 * np.sqrt(expected / shots)).all()


def test_shots_of_a_wide_cat_state():
    qubits = cirq.LineQubit.range(100)
    circuit = [cirq.H(qubits[0]), map(cirq.CNOT, qubits, qubits[1:])]
    mps = MPS.zero(100).after(site_gates(circuit, qubits))
    assert set(sample(mps, 50, np.random.default_rng(0)).sum(axis=1)) == {0, 100}


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_the_likeliest_outcome_is_that_of_a_full_list(seed):
    mps_list = [random_mps(7, seed + i) for i in range(2)]
    first, second = (np.abs(vector_of(mps)) ** 2 for mps in mps_list)
    registers = [mps.sites for mps in mps_list]
    assert likeliest(registers[:1]) == first.argmax()
    best = balanced_acceptance(first, second).argmax()
    assert likeliest(registers, balanced_acceptance) == best


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("is_complex", [False, True])
def test_a_wall_undoes_a_wall(offset, is_complex):
    qubits, rng = cirq.LineQubit.range(7), np.random.RandomState(0)
    draw = cirq.testing.random_unitary if is_complex else cirq.testing.random_orthogonal
    circuit = [
        cirq.MatrixGate(draw(4, random_state=rng)).on(*qubits[x : x + 2])
        for start in (offset, 1 - offset)
        for x in range(start, 6, 2)
    ]
    mps = MPS.zero(7).after(site_gates(circuit, qubits)).centred(0)
    walls = deepening_walls(mps.sites, offset)
    weights = []
    for _ in range(2):
        gates = [gate for layer in next(walls) for gate in layer]
        assert {np.iscomplexobj(gate.matrix) for gate in gates} == {is_complex}
        weights.append(abs(vector_of(mps.after(gates))[0]) ** 2)
    assert weights[0] < 0.9 and weights[1] > 0.99


@pytest.mark.slow
def test_xxz_states_are_the_ground_states():
    anisotropies = np.array([1.4, 0.5, 0.52, 1.0])
    for delta, state in zip(
        anisotropies, as_vectors(xxz.ground_states(8, anisotropies)), strict=True
    ):
        pair = sum(
            w * (qu.pauli(p) & qu.pauli(p)) for p, w in zip("XYZ", [1, 1, delta], strict=True)
        )
        terms = [qu.ikron(pair, [2] * 8, [i, i + 1]) / (1 + i % 2) for i in range(7)]
        ground = np.linalg.eigh(np.asarray(sum(terms)))[1][:, 0]
        assert abs(np.vdot(ground, state)) == pytest.approx(1, abs=1e-6)


@pytest.mark.slow
def test_truncated_xxz_states_are_as_low_as_converged_ones_and_the_same_each_time():
    builder = qtn.SpinHam1D(S=1 / 2)
    for site in range(13):
        for axis, weight in zip("XYZ", [1, 1, 0.8], strict=True):
            builder[site, site + 1] += weight / (1 + site % 2), axis, axis
    hamiltonian = builder.build_mpo(14)
    solver = qtn.DMRG2(hamiltonian, bond_dims=xxz.BOND, cutoffs=1e-14, p0=qtn.MPS_neel_state(14))
    solver.solve(tol=1e-9)
    (state,), (again,) = (xxz.ground_states(14, np.array([0.8])) for _ in range(2))
    assert state.max_bond() == xxz.BOND
    assert qtn.expec_TN_1D(state.H, hamiltonian, state) == pytest.approx(solver.energy, abs=1e-7)
    assert all(map(np.array_equal, state.arrays, again.arrays))
