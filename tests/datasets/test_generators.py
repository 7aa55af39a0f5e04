import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure import datasets
from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.errors import LimitError
from tests.datasets.reference import purities


def assert_distinct_bars_and_stripes(X, y, size):
    images = X.reshape(-1, size, size)
    bars = (images == images[:, :1, :]).all(axis=(1, 2))
    stripes = (images == images[:, :, :1]).all(axis=(1, 2))
    assert (bars == (y == 1)).all()
    assert (stripes == (y == -1)).all()
    assert abs(y.sum()) <= 1
    assert len({np.packbits(image == 1).tobytes() for image in images}) == len(X)


@pytest.mark.parametrize(("size", "shape"), [(2, (4, 4)), (5, (60, 5, 5)), (8, (508, 64))])
def test_all_bars_and_stripes(size, shape):
    X, y = datasets.bars_and_stripes(size)
    assert X.shape == shape
    assert set(np.unique(X)) == {0, 1}
    assert_distinct_bars_and_stripes(X, y, size)
    np.testing.assert_allclose(purities(datasets.amplitude_encode(X)), 1)


@given(st.sampled_from([4, 7, 16, 62, 63, np.int64(64), 100]), st.integers(1, 28), st.integers(0))
def test_drawn_bars_and_stripes(size, n_samples, seed):
    X, y = datasets.bars_and_stripes(size, n_samples, random_state=seed)
    assert len(X) == n_samples
    assert_distinct_bars_and_stripes(X, y, size)


def test_noise_is_gaussian_around_plus_and_minus_one():
    exact, y = datasets.bars_and_stripes(4, 2000, noise=0, random_state=1)
    noisy, same_y = datasets.bars_and_stripes(4, 2000, noise=0.5, random_state=1)
    assert set(np.unique(exact)) == {-1, 1}
    assert (y == same_y).all()
    # Five standard errors of 32,000 draws.
    assert (noisy - exact).mean() == pytest.approx(0, abs=0.014)
    assert (noisy - exact).std() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("n_qubits", "depth"), [(6, 3), (8, 5)])
def test_one_ladder_unscrambles_every_state_and_shows_its_label(n_qubits, depth):
    X, y = datasets.scrambled_products(n_qubits, depth, 100, random_state=3)
    assert purities(X).mean() < 0.47
    assert y.sum() == 0
    angles = np.random.default_rng(3).uniform(0, 2 * np.pi, depth * n_qubits)
    products = X @ cirq.unitary(ladder_ansatz(n_qubits, depth).resolve(angles)).real.T
    np.testing.assert_allclose(purities(products), 1)
    z = (products.reshape(100, 2, -1) ** 2).sum(axis=2) @ [1, -1]
    assert (y * z >= 0.5).all()


@pytest.mark.parametrize("n_qubits", [2, 3, 6])
@pytest.mark.parametrize("field", [0.3, 1.4])
def test_ising_states_are_those_of_the_dense_hamiltonian(n_qubits, field):
    line = cirq.LineQubit.range(n_qubits)
    coupling = sum(cirq.Z(q) * cirq.Z(q + 1) for q in line[:-1])
    hamiltonian = -coupling - field * sum(cirq.X(q) for q in line)
    ground = np.linalg.eigh(hamiltonian.matrix(line).real)[1][:, 0]
    X, y = datasets.ising_ground_states(n_qubits, 1, fields=(field, field))
    np.testing.assert_allclose(X[0], ground * np.sign(ground[0]), atol=1e-10)
    assert y[0] == (1 if field < 1 else -1)


def test_a_weak_field_gives_the_even_state():
    X, _ = datasets.ising_ground_states(8, 1, fields=(1e-6, 1e-6))
    np.testing.assert_allclose(X[0, [0, -1]], np.sqrt(0.5))


@pytest.mark.parametrize(
    "generate",
    [
        lambda seed: datasets.bars_and_stripes(8, 20, random_state=seed),
        lambda seed: datasets.bars_and_stripes(4, noise=0.1, random_state=seed),
        lambda seed: datasets.scrambled_products(3, 1, 20, np.random.RandomState(seed)),
        lambda seed: datasets.ising_ground_states(4, 6, random_state=seed),
    ],
)
def test_the_seed_decides_the_data(generate):
    first, again, other = (datasets.fingerprint(*generate(seed)) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("generate", "error", "message"),
    [
        (lambda: datasets.bars_and_stripes(1), ValueError, "at least 2, got 1"),
        (lambda: datasets.bars_and_stripes(4, 29), ValueError, "only 28 distinct"),
        (lambda: datasets.bars_and_stripes(4, noise=-1), ValueError, "noise"),
        (lambda: datasets.bars_and_stripes(4, 2, random_state=-1), ValueError, "seed"),
        (lambda: datasets.bars_and_stripes(64), LimitError, "Pass n_samples"),
        (lambda: datasets.bars_and_stripes(4096, 10**6), LimitError, "GB"),
        (lambda: datasets.scrambled_products(40, 1, 10), LimitError, "GB"),
        (lambda: datasets.ising_ground_states(40, 10), LimitError, "GB"),
        (lambda: datasets.ising_ground_states(4, fields=(2, 1)), ValueError, "fields"),
    ],
)
def test_impossible_requests(generate, error, message):
    with pytest.raises(error, match=message):
        generate()
