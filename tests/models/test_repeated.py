import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from tests.reference import overlap, random_states


def test_two_rounds_take_8_qubits_to_4_and_back():
    X, _ = sp.datasets.nested_products(300, random_state=0)
    encoder = sp.RepeatedEncoder(sp.SubsystemEncoder("dense")).fit(X[:250])
    assert encoder.rounds_[["n_qubits_out", "kept"]].to_numpy().tolist()[:2] == [
        [5, True],
        [4, True],
    ]
    Z = encoder.transform(X[250:])
    fidelities = list(map(overlap, encoder.inverse_transform(Z), X[250:]))
    assert Z.shape == (50, 16)
    assert np.mean(fidelities) >= 0.99
    assert list(encoder.evaluate(X[250:])["fidelity"]) == pytest.approx(fidelities)


def test_a_round_below_the_floor_is_reported_and_dropped():
    X = np.array(list(map(np.kron, random_states(200, 3, 0), random_states(200, 3, 1))))
    encoder = sp.RepeatedEncoder().fit(X)
    assert encoder.rounds_["kept"].tolist() == [True, False]
    assert encoder.rounds_["fidelity"][1] < 0.99
    assert encoder.n_qubits_out_ == 4


def test_the_autoencoder_solves_what_it_can_and_never_passes_its_ceiling():
    ansatz = sp.ladder_ansatz(4, 2)
    unitary = ansatz.resolve(np.arange(8.0)).unitary().real
    easy = np.pad(random_states(40, 3), ((0, 0), (0, 8))) @ unitary
    assert sp.baselines.autoencoder_fidelity(easy[:30], easy[30:], ansatz, 3).min() > 1 - 1e-8
    hard = random_states(12, 4, is_complex=True)
    ceiling = sp.baselines.autoencoder_ceiling(hard, hard, 3).mean()
    assert ceiling == pytest.approx(np.sum(np.linalg.svdvals(hard)[:8] ** 2) / 12)
    assert 0.5 < sp.baselines.autoencoder_fidelity(hard, hard, ansatz, 3).mean() < ceiling


def test_no_encoder_keeps_the_larger_schmidt_weight():
    state = sp.amplitude_encode([3, 0, 0, 1])
    assert sp.baselines.no_encoder_fidelity(state, state, Cut.of(2)) == pytest.approx([0.9])
