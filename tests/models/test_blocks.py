"""The encoded state before Stage 2, and each block's purity, against plain Cirq."""

import cirq
import numpy as np
import pytest

import cirq_subpure as sp
from tests.reference import as_matrix_product, as_vectors, final_state, purity, random_states

X = random_states(3, 4, is_complex=True)
QUICK = {"depth": 1, "restarts": 1, "max_steps": 5, "random_state": 0}


def by_cirq(encoder):
    return np.array([final_state(encoder.circuit_, 4, row) for row in X])


@pytest.mark.parametrize(
    "encoder",
    [
        sp.SubsystemEncoder(blocks=1, **QUICK),
        sp.SubsystemEncoder(subsystem=[1, 3], **QUICK),
        sp.TrashAutoencoder(**QUICK),
    ],
    ids=["qubits", "subsystem", "autoencoder"],
)
def test_encode_gives_the_state_after_the_circuit(encoder):
    expected = by_cirq(encoder.fit(X))
    np.testing.assert_allclose(encoder.encode(X), expected, atol=1e-10)
    wide = [as_matrix_product(row) for row in X]
    encoded = as_vectors(encoder.fit(wide).encode(wide))
    np.testing.assert_allclose(abs(np.vecdot(encoded, by_cirq(encoder))), 1, atol=1e-10)
    with pytest.warns(UserWarning, match="encode simulates"):
        sp.read_json(encoder.to_json()).set_params(backend=sp.Sampled(cirq.Simulator())).encode(
            wide
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "blocks"),
    [
        ({"blocks": 1}, [(0,), (1,), (2,), (3,)]),
        ({"blocks": [2, 1, 1], "subsystem": [1, 3]}, [(1, 3), (0,), (2,)]),
        ({}, [(0, 1), (2, 3)]),
    ],
    ids=str,
)
def test_each_block_has_its_own_purity(settings, blocks, tmp_path):
    encoder = sp.SubsystemEncoder(**settings, **QUICK, store=tmp_path / "runs.db").fit(X)
    expected = [purity(state, list(block)) for state in by_cirq(encoder) for block in blocks]
    frame = encoder.block_purities(X)
    assert list(frame) == ["sample", "block", "qubits", "purity", "stderr"]
    assert list(frame["sample"]) == list(np.repeat(range(3), len(blocks)))
    assert list(frame["qubits"]) == blocks * 3
    np.testing.assert_allclose(frame["purity"], expected, atol=1e-10)
    assert not frame["stderr"].any()
    means = frame.groupby("sample")["purity"].mean()
    np.testing.assert_allclose(means, encoder.evaluate(X)["purity"], atol=1e-10)

    backend = sp.Sampled(cirq.Simulator(seed=0), repetitions=20_000)
    frame = encoder.block_purities(X, backend=backend)
    assert backend.spent == 3 * 20_000
    assert frame["stderr"].max() < 0.01
    assert (abs(frame["purity"] - expected) < 4 * frame["stderr"]).all()

    wide = [as_matrix_product(row) for row in X]
    frame = encoder.fit(wide).block_purities(wide)
    expected = [purity(state, list(block)) for state in by_cirq(encoder) for block in blocks]
    np.testing.assert_allclose(frame["purity"], expected, atol=1e-10)


def test_a_processor_mitigates_each_block():
    encoder = sp.SubsystemEncoder(blocks=1, **QUICK).fit(X)
    willow = sp.google.virtual("willow_pink", seed=0, repetitions=4000)
    frame, exact = encoder.block_purities(X, backend=willow), encoder.block_purities(X)
    assert frame["stderr"].max() < 0.05
    assert (abs(frame["purity"] - exact["purity"]) < 4 * frame["stderr"]).all()
