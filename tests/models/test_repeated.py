import numpy as np
import pytest

import cirq_subpure as sp
from tests.reference import overlap, random_states


@pytest.mark.slow
def test_two_rounds_take_8_qubits_to_4_and_back():
    X, _ = sp.datasets.nested_products(300, random_state=0)
    encoder = sp.RepeatedEncoder(sp.SubsystemEncoder("dense", random_state=0)).fit(X[:250])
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
