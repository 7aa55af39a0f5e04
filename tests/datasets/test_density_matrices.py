import cirq
import numpy as np
import pytest

from cirq_subpure.datasets import Scaler, amplitude_encode, bars_and_stripes, read, resize

MIXED = np.array([cirq.testing.random_density_matrix(4, random_state=seed) for seed in range(3)])
PURE = np.array([np.outer(state, state) for state in ([0.6, 0, 0, 0.8], [1, 0, 0, 0])])


@pytest.mark.parametrize("X", [MIXED, MIXED.astype(np.complex64), MIXED.round(3), PURE.tolist()])
@pytest.mark.parametrize("function", [amplitude_encode, Scaler().fit, lambda X: resize(X, 2)])
def test_they_are_refused(function, X):
    with pytest.raises(ValueError, match=r"density matrices.* If they are images, pass 255 \* X"):
        function(X)


def test_they_are_refused_in_a_file(tmp_path):
    np.save(tmp_path / "t.npy", MIXED)
    with pytest.raises(ValueError, match=r"t\.npy has shape \(3, 4, 4\).*density matrices"):
        read(tmp_path / "t.npy")


def test_the_advice_for_images_gives_their_states():
    np.testing.assert_allclose(amplitude_encode(255 * PURE), PURE.reshape(2, 16))


@pytest.mark.parametrize(
    "images",
    [
        bars_and_stripes(4)[0].reshape(-1, 4, 4),
        [np.eye(4), np.ones((4, 4))],
        [np.eye(3)[::-1]],
        [[[1, 0.2], [0, 0]]],
        [PURE[1], np.eye(4)],
    ],
)
def test_images_load_even_if_symmetric_or_of_trace_1(images):
    assert len(amplitude_encode(images)) == len(images)
