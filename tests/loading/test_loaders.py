import functools

import cirq
import numpy as np
import pytest
import sympy
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.loading import fitting, loaders
from cirq_subpure.loading.loaders import loader_for
from cirq_subpure.simulation import threads
from tests.reference import final_state, overlap, random_states


def simulated(circuit, table, states):
    """Each state's fidelity to what Cirq makes of the circuit."""
    n_qubits = len(states[0]).bit_length() - 1
    made = [final_state(circuit, n_qubits, 0, point) for point in table.to_sweep()]
    return np.array([overlap(*pair) for pair in zip(states, made, strict=True)])


def checked(states, infidelity=None):
    """The loader, once Cirq has confirmed its promise and its fidelities."""
    loader = sp.amplitude_loader(states, infidelity)
    fidelities = simulated(loader.circuit, loader.table, states)
    assert loader.fidelities == pytest.approx(fidelities, abs=1e-12, rel=0)
    assert 1 - fidelities.min() <= (infidelity or 1e-12)
    return loader


def bonds(loader):
    pairs = [op.qubits for op in loader.circuit.all_operations() if len(op.qubits) == 2]
    assert all(second.x - first.x == 1 for first, second in pairs)
    return [first.x for first, _ in pairs]


def products(*sizes, n_samples=3, is_complex=False):
    parts = [random_states(n_samples, n, k, is_complex=is_complex) for k, n in enumerate(sizes)]
    return np.array([functools.reduce(np.kron, each) for each in zip(*parts, strict=True)])


@functools.cache
def digits():
    return sp.amplitude_encode(sp.datasets.resolve("digits").X)


@given(
    st.integers(1, 5),
    st.booleans(),
    st.floats(0, 0.9),
    st.sampled_from([None, 1e-12, 1e-9, 1e-3, 0.3]),
    st.integers(0, 99),
)
def test_loads_signed_complex_and_sparse_states(n_qubits, is_complex, sparsity, infidelity, seed):
    states = random_states(2, n_qubits, seed, is_complex=is_complex)
    states[:, 1:] *= np.random.default_rng(seed).random(states[:, 1:].shape) > sparsity
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    loader = checked(states, infidelity)
    assert loader.n_qubits == n_qubits
    assert len(bonds(loader)) <= len(bonds(sp.amplitude_loader(states)))


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("n_qubits", "most"), [(1, 0), (2, 1), (3, 4), (4, 8), (5, 16), (6, 32)])
def test_random_states_need_few_gates(n_qubits, most, is_complex):
    states = random_states(3, n_qubits, is_complex=is_complex)
    assert len(bonds(checked(states, 1e-9))) <= most
    checked(states[:1])


def test_eight_qubits():
    assert len(bonds(checked(random_states(2, 8), 1e-9))) <= 135


@pytest.mark.parametrize("is_complex", [False, True])
def test_each_symbol_is_plain_and_on_one_rotation(is_complex):
    loader = sp.amplitude_loader(random_states(2, 3, is_complex=is_complex), 1e-9)
    rotations = [op.gate for op in loader.circuit.all_operations() if op.gate != cirq.CZ]
    assert {type(gate) for gate in rotations} == ({cirq.Ry, cirq.Rx} if is_complex else {cirq.Ry})
    assert sorted(str(gate.exponent * sympy.pi) for gate in rotations) == sorted(loader.table.names)
    assert loader.table.names == tuple(f"x_{k}" for k in range(len(rotations)))


def test_images_need_fewer_gates_as_more_may_be_lost():
    counts = [len(bonds(checked(digits()[:8], loss))) for loss in (0.05, 0.01, 1e-9)]
    assert counts[0] < counts[1] <= 20 < counts[2] <= 32


@pytest.mark.parametrize("factor", [1, -1, 1j])
def test_basis_states_need_no_two_qubit_gate(factor):
    assert bonds(checked(factor * np.eye(8, dtype=int), 1e-9)) == []


def test_a_cat_state_needs_one_gate_a_bond():
    cat = sp.amplitude_encode([np.eye(64)[0] - np.eye(64)[-1]])
    assert sorted(bonds(checked(cat, 1e-9))) == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_low_rank_states_seldom_cross_the_middle():
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(3, 16, 4)) @ rng.normal(size=(3, 4, 16))
    used = bonds(checked(sp.amplitude_encode(matrices.reshape(3, -1)), 1e-9))
    assert len(used) <= 60
    assert used.count(3) <= 3


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("infidelity", [None, 1e-9, 0.05])
def test_products_are_loaded_a_half_at_a_time(infidelity, is_complex):
    assert 2 not in bonds(checked(products(3, 4, is_complex=is_complex), infidelity))


def test_products_are_found_away_from_the_middle_and_past_the_width_of_one_wall():
    assert not {0, 5} & set(bonds(checked(products(1, 5, 6, n_samples=1), 1e-9)))


def test_single_precision_products_keep_the_promise():
    states = products(3, 3).astype(np.float32)
    loader = sp.amplitude_loader(states, 1e-9)
    assert 2 not in bonds(loader)
    assert 1 - simulated(loader.circuit, loader.table, states.astype(float)).min() <= 1e-9


@pytest.mark.parametrize(("infidelity", "n_gates"), [(None, 1), (1e-11, 1), (1e-9, 0)])
def test_one_slightly_entangled_sample_counts_only_if_it_must(infidelity, n_gates):
    states = sp.amplitude_encode([[1, 0, 0, 0], [1, 0, 0, 1e-5]])
    assert len(bonds(checked(states, infidelity))) == n_gates


def test_the_closed_form_remains_where_fitting_is_too_slow_or_too_inexact(monkeypatch):
    states = random_states(2, 5)
    closed = sp.amplitude_loader(states)
    assert closed.fidelities.tolist() == [1, 1]
    assert sp.amplitude_loader(states, 1e-15).circuit == closed.circuit
    monkeypatch.setattr(loaders, "_MOST_WORK", 32 * 20**2)
    assert loader_for(states, 1e-9).circuit == closed.circuit
    assert len(bonds(checked(states, 0.3))) <= 7


def test_rows_are_fitted_only_when_asked_for_and_once(monkeypatch):
    loader = loader_for(random_states(500, 5), 1e-9)
    fitted, fit = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda *given: fitted.append(given) or fit(*given))
    assert len(loader.covering(np.array([7, 400])).table(np.array([400, 7, 7]))) == 3
    loader.fidelities(np.array([7, 9]))
    assert len(fitted) == 3


@pytest.mark.parametrize("infidelity", [None, 0.01])
def test_angles_do_not_depend_on_the_order_or_grouping_of_requests(infidelity):
    together = loader_for(digits()[:12], infidelity).table(np.arange(12))
    apart = loader_for(digits()[:12], infidelity)
    for rows in map(np.array, ([11], [5, 3, 5], range(12)[::-1])):
        assert apart.table(rows).values.tobytes() == together.values[rows].tobytes()
    assert apart.table(np.arange(0)).values.shape == (0, len(apart.names))


def test_angles_do_not_depend_on_the_number_of_threads(monkeypatch):
    def angles(n_threads):
        monkeypatch.setattr(threads, "count", lambda: n_threads)
        with threadpoolctl.threadpool_limits(n_threads):
            return sp.amplitude_loader(digits()[:60], 0.01).table.values.tobytes()

    assert angles(1) == angles(4)


@pytest.fixture
def outlier(monkeypatch):
    """Cat states and a last, random one, which the choice of the wall does not see."""
    states = np.zeros((6, 32))
    states[:, [0, -1]] = random_states(6, 1)
    states[-1] = random_states(1, 5)
    monkeypatch.setattr(loaders, "_hardest", lambda states: states[:2])
    return states


def test_a_hard_row_is_refused_by_the_short_loader_and_covered_by_a_longer(outlier):
    short, easy, every = loader_for(outlier, 1e-9), np.arange(5), np.arange(6)
    for ask in (short.table, short.fidelities):
        with pytest.raises(ValueError, match=r"Row 5 loses 0\.\d+ .* covering"):
            ask(every)
    longer = short.covering(every)
    assert short.covering(easy) is short
    assert longer is short.covering(np.array([5])) is longer.covering(easy)
    assert len(bonds(short)) == 4 < len(bonds(longer)) <= 16
    assert 1 - simulated(longer.circuit, longer.table(every), outlier).min() <= 1e-9


def test_the_closed_form_covers_a_row_that_no_affordable_wall_does(outlier, monkeypatch):
    monkeypatch.setattr(loaders, "_MOST_WORK", 32 * 20**2)
    assert len(bonds(loader_for(outlier, 1e-9))) == 4
    assert checked(outlier, 1e-9).circuit == sp.amplitude_loader(outlier).circuit


@pytest.mark.parametrize("infidelity", [0, -0.1, 1, 5, np.nan, "0.01", True])
def test_a_bad_infidelity_is_refused(infidelity):
    with pytest.raises(ValueError, match=f"infidelity must be .* got {infidelity!r}"):
        sp.amplitude_loader(np.eye(2), infidelity)


@pytest.mark.parametrize("infidelity", [None, 0.01])
@pytest.mark.parametrize(
    "states",
    [[1, 0], [[1]], [[1, 0, 0]], [[1, 1]], [[0, 0]], [[np.nan, 1]], [["1", "0"]], np.eye(4)[:0]],
)
def test_bad_states_are_refused(states, infidelity):
    with pytest.raises(ValueError, match="Use amplitude_encode"):
        sp.amplitude_loader(states, infidelity)
