import cirq
import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.training import matrices
from tests.reference import random_states


def test_the_autoencoder_solves_what_it_can_and_never_passes_its_ceiling():
    unitary = sp.ladder_ansatz(4, 2).resolve(np.arange(8.0)).unitary().real
    easy = np.pad(random_states(40, 3), ((0, 0), (0, 8))) @ unitary
    encoder = sp.SubsystemEncoder(depth=2, restarts=1, random_state=0).fit(easy[:30])
    assert sp.baselines.autoencoder_fidelity(easy[:30], easy[30:], encoder).min() > 1 - 1e-8
    hard = random_states(12, 4, is_complex=True)
    ceiling = sp.baselines.autoencoder_ceiling(hard, hard, 3).mean()
    assert ceiling == pytest.approx(np.sum(np.linalg.svdvals(hard)[:8] ** 2) / 12)
    assert 0.5 < sp.baselines.autoencoder_fidelity(hard, hard, encoder).mean() < ceiling


def test_the_autoencoder_gets_the_unitary_on_each_half_that_the_encoder_has():
    turn = np.kron(*(cirq.testing.random_orthogonal(8, random_state=seed) for seed in (0, 1)))
    X = (
        np.pad(random_states(40, 4).reshape(40, 4, 4), ((0, 0), (0, 4), (0, 4))).reshape(40, 64)
        @ turn
    )
    encoder = sp.SubsystemEncoder(depth=0).fit(X[:30])
    assert sp.baselines.autoencoder_fidelity(X[:30], X[30:], encoder) == pytest.approx([1] * 10)


def test_the_classical_baseline_ignores_global_phase():
    X, y = sp.datasets.scrambled_products(2, 1, 150, random_state=0)
    X = X * np.exp(2j * np.pi * np.random.default_rng(0).random((150, 1)))
    assert np.mean(sp.baselines.classical_predictions(X[:20], y[:20], X[20:]) == y[20:]) > 0.95


def test_no_encoder_keeps_the_larger_schmidt_weight():
    state = sp.amplitude_encode([3, 0, 0, 1])
    assert sp.baselines.no_encoder_fidelity(state, state, Cut.of(2)) == pytest.approx([0.9])


@pytest.mark.slow
def test_the_autoencoder_is_searched_for_each_way_to_share_its_trash():
    # 24 starts for each of the 15 pairs of trash qubits reach 0.821 on these images.
    dataset = sp.datasets.resolve("bas:8")
    X = sp.amplitude_encode(dataset.X)
    train, test, _ = sp.datasets.split(dataset, seed=0)
    encoder = sp.SubsystemEncoder(depth=3, random_state=0).fit(X[train])
    assert sp.baselines.autoencoder_fidelity(X[train], X[test], encoder).mean() > 0.82


def test_the_autoencoder_finds_trash_that_a_ladder_hides():
    corner = np.pad(random_states(70, 4).reshape(70, 4, 4), ((0, 0), (0, 4), (0, 4)))
    X = corner.reshape(70, 64) @ sp.ladder_ansatz(6, 1).resolve(np.arange(6.0)).unitary().real
    encoder = sp.SubsystemEncoder(depth=1, restarts=1, random_state=0).fit(X[:60])
    assert sp.baselines.autoencoder_fidelity(X[:60], X[60:], encoder).min() > 1 - 1e-6


@pytest.mark.parametrize("largest_gram", [0, 2048])
@pytest.mark.parametrize("shape", [(30, 3), (300, 9)])
def test_the_constant_state_is_the_top_principal_direction(shape, largest_gram, monkeypatch):
    monkeypatch.setattr(matrices, "_LARGEST_GRAM", largest_gram)
    X = sp.amplitude_encode(random_states(*shape, is_complex=True) + 0.1)
    best = np.linalg.svd(X, full_matrices=False)[2][0]
    assert sp.baselines.constant_fidelity(X, X[:5]) == pytest.approx(abs(X[:5] @ best.conj()) ** 2)
