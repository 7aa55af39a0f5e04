import functools

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.simulation.statevector import halves, purity
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity, find_span, purities
from tests.simulation import program_cases as cases
from tests.simulation.program_cases import NAMES, a, random_states


def by_singular_values(states, n_a):
    singular = np.linalg.svd(states.reshape(len(states), 2**n_a, -1), compute_uv=False)
    return (singular**4).sum(axis=1)


def test_known_purities():
    states = np.array([[1, 1, 1, -1], [1, 1, 1, 1j], [2, 0, 0, 0]]) / 2
    np.testing.assert_allclose(purities(states, 1), [0.5, 0.75, 1])
    assert purities(np.zeros((0, 4)), 1).shape == (0,)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(
    ("n", "n_a", "count"),
    [
        (1, 0, 2),
        (1, 1, 2),
        (5, 2, 3),
        (5, 4, 3),
        (7, 0, 2),
        (7, 5, 3),
        (8, 4, 300),
        (12, 1, 2),
        (19, 10, 1),
    ],
)
def test_purities_match_singular_values(n, n_a, count, real):
    states = random_states(count, n, real=real)
    np.testing.assert_allclose(purities(states, n_a), by_singular_values(states, n_a), rtol=1e-12)


def test_one_rotation_and_a_cnot():
    qubits = cirq.LineQubit.range(2)
    program = Program([cirq.ry(a).on(qubits[0]), cirq.CNOT(*qubits)], qubits, ["a"])
    value, gradient = MeanPurity(program, np.eye(4)[:1], 1).value_and_gradient([np.pi / 4])
    assert (value, *gradient) == pytest.approx((0.75, -0.5))


@pytest.mark.slow
@pytest.mark.parametrize("tile_bits", [3, 13])
@pytest.mark.parametrize("gate_set", ["all", "frame", "real", "twisted"])
@given(n=st.integers(1, 6), count=st.integers(1, 19), real=st.booleans(), seed=st.integers(0, 999))
def test_any_circuit_and_cut(gate_set, tile_bits, n, count, real, seed):
    circuit = cases.random_circuit(n, 20, seed, cases.GATE_SETS[gate_set])
    qubits, n_a, values = cirq.LineQubit.range(n), (seed + 1) % (n + 1), np.array([0.3, 0.9, 1.7])
    states = random_states(count, n, seed, real)
    with pytest.MonkeyPatch.context() as patch:
        cases.shrink_tiles(patch, tile_bits)
        objective = MeanPurity(Program(circuit, qubits, NAMES), states, n_a)
    value, gradient = objective.value_and_gradient(values)
    expected = by_singular_values(cases.cirq_apply(circuit, qubits, states, values), n_a).mean()
    assert value == pytest.approx(expected, abs=1e-12)
    assert objective.value(values) == value
    slopes = cases.finite_differences(objective.value, values)
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)


@pytest.mark.parametrize("gate_set", ["all", "real"])
@given(
    n=st.integers(1, 6),
    count=st.integers(1, 600),
    rank=st.integers(1, 70),
    real=st.booleans(),
    seed=st.integers(0, 999),
)
def test_a_basis_gives_what_the_states_give(gate_set, n, count, rank, real, seed):
    circuit = cases.random_circuit(n, 20, seed, cases.GATE_SETS[gate_set])
    qubits, n_a, values = cirq.LineQubit.range(n), (seed + 1) % (n + 1), np.array([0.3, 0.9, 1.7])
    weights = np.random.default_rng(seed).normal(size=(count, rank))
    states = weights @ random_states(rank, n, seed, real)
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    program = Program(circuit, qubits, NAMES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(purity, "_largest_useful_basis", lambda *_: 128)
        objective = MeanPurity(program, states, n_a)
        patch.setattr(purity, "_largest_useful_basis", lambda *_: 0)
        direct = MeanPurity(program, states, n_a)
    assert isinstance(objective._algorithm, purity._InSpan)
    value, gradient = objective.value_and_gradient(values)
    expected = by_singular_values(cases.cirq_apply(circuit, qubits, states, values), n_a).mean()
    assert value == pytest.approx(expected, abs=1e-12)
    assert objective.value(values) == value
    np.testing.assert_allclose(gradient, direct.value_and_gradient(values)[1], atol=1e-11)


@pytest.mark.parametrize("size", [1.0, 1e-6, 1e-11])
def test_a_basis_misses_no_rare_or_faint_direction(size):
    states = np.tile(np.eye(64)[:3], (400, 1))
    states[601, 40] = size
    weights, basis = find_span(states, 30)
    assert len(basis) == 4
    np.testing.assert_allclose(weights @ basis, states, rtol=0, atol=1e-13)
    assert find_span(states, 3) is None


@pytest.mark.parametrize(
    ("depth", "count", "rank", "uses_basis"),
    [(12, 1400, 64, True), (2, 1400, 64, False), (6, 1400, 9, True), (12, 40, 64, False)],
)
def test_a_basis_is_used_where_it_saves_work(depth, count, rank, uses_basis):
    ansatz = ladder_ansatz(6, depth)
    program = Program(ansatz.circuit, cirq.LineQubit.range(6), ansatz.names)
    states = np.random.default_rng(1).normal(size=(count, rank)) @ random_states(rank, 6, real=True)
    assert isinstance(MeanPurity(program, states, 3)._algorithm, purity._InSpan) == uses_basis


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(("n", "n_a"), [(14, 1), (14, 12), (15, 7), (17, 9)])
def test_large_states_match_numpys_products(n, n_a, real):
    circuit = cases.random_circuit(n, 120, n_a, cases.GATE_SETS["real" if real else "complex"])
    program = Program(circuit, cirq.LineQubit.range(n), NAMES)
    states, values = random_states(3, n, real=real), np.array([0.3, 0.9, 1.7])
    loss = functools.partial(halves.block_mean, halves.purity, [range(n_a)])
    expected = program.value_and_gradient(states, values, loss)
    found = MeanPurity(program, states, n_a).value_and_gradient(values)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    ("n", "depth", "count", "expected"),
    [
        (6, 3, 400, 0.2557632296),
        (8, 5, 1000, 0.1276280861),
        (12, 6, 256, 0.0314430200),
        (16, 6, 32, 0.0078273141),
        (20, 4, 2, 0.0019524134),
    ],
)
def test_the_ladder_at_every_size(n, depth, count, expected):
    """The values are those of `reference` in experiments/benchmarks/gradient_peers.py."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(count, 2**n))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    angles, direction = rng.uniform(0, 2 * np.pi, depth * n), rng.normal(size=depth * n)
    ansatz = ladder_ansatz(n, depth)
    program = Program(ansatz.circuit, cirq.LineQubit.range(n), ansatz.names)
    objective = MeanPurity(program, states, n // 2)
    value, gradient = objective.value_and_gradient(angles)
    assert value == pytest.approx(expected, abs=1e-10)
    (slope,) = cases.finite_differences(
        lambda t: objective.value(angles + t * direction), np.zeros(1)
    )
    assert gradient @ direction == pytest.approx(slope, rel=1e-4)


def test_bad_arguments_are_named():
    program = Program([], cirq.LineQubit.range(2), [])
    with pytest.raises(ValueError, match="from 0 to 2, got 3"):
        MeanPurity(program, np.eye(4), 3)
    with pytest.raises(ValueError, match="at least one state"):
        MeanPurity(program, np.zeros((0, 4)), 1)
    with pytest.raises(ValueError, match=r"got \(3, 3\)"):
        purities(np.eye(3), 1)
