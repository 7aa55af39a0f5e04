import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cirq_subpure.datasets import Scaler, amplitude_encode, resize

TRAIN = np.random.default_rng(0).normal([0, 50, -3], [1, 20, 0.01], (30, 3))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9))
def test_a_resized_pixel_is_the_mean_of_its_area(height, width, size):
    images = np.random.default_rng(0).integers(256, size=(2, height, width), dtype=np.uint8)
    fine = images.repeat(size, axis=1).repeat(size, axis=2)
    expected = fine.reshape(2, size, height, size, width).mean(axis=(2, 4))
    resized = resize(images, size)
    assert resized.ndim == (2 if size in (1, 2, 4, 8) else 3)
    np.testing.assert_allclose(resized.reshape(expected.shape), expected)


def test_only_square_rows_are_images():
    assert resize(np.ones((3, 784)), 16).shape == (3, 256)
    with pytest.raises(ValueError, match="785 values are not square"):
        resize(np.ones((3, 785)), 16)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_standardising_matches_scikit_learn_at_any_scale(unit):
    scaled = Scaler(standardize=True).fit(TRAIN[:20] * unit).transform(TRAIN[20:] * unit)
    np.testing.assert_allclose(scaled, StandardScaler().fit(TRAIN[:20]).transform(TRAIN[20:]))


def test_a_constant_column_is_centred_and_not_scaled():
    scaler = Scaler(standardize=True).fit([[0.1, 0, 1], [0.1, 0, 2], [0.1, 0, 6]])
    assert scaler.transform([[0.1, 0, 1], [1.1, 2, 1]])[:, :2].tolist() == [[0, 0], [1, 2]]


def test_the_state_determines_a_row_of_any_norm():
    scaler = Scaler(keep_norm=True).fit(TRAIN)
    rows = TRAIN[:4] * [[0], [1e-6], [1], [1e6]]
    states = amplitude_encode(scaler.transform(rows))
    np.testing.assert_allclose(scaler.offset_ * states[:, :3] / states[:, 3:], rows)


def test_images_keep_their_norm_in_an_extra_row():
    scaled = Scaler(keep_norm=True).fit_transform(np.ones((2, 3, 3)))
    np.testing.assert_allclose(scaled[1], [[1, 1, 1]] * 3 + [[3, 0, 0]])


def test_the_fitted_state_survives_a_dict():
    frame = pd.DataFrame(TRAIN + 1j * TRAIN[::-1], columns=list("abc"))
    scaler = clone(Scaler(standardize=True, keep_norm=True)).fit(frame)
    restored = Scaler.from_dict(scaler.to_dict())
    assert restored.get_params() == scaler.get_params()
    np.testing.assert_array_equal(restored.transform(frame), scaler.transform(frame))
    with pytest.raises(ValueError, match=r"'a', 'b', 'c', and these are 'c', 'b', 'a'"):
        restored.transform(frame[list("cba")])
    with pytest.raises(ValueError, match="X has 2 features, but Scaler is expecting 3"):
        restored.transform(TRAIN[:, :2])


class RenamedScaler(Scaler):
    """scikit-learn's sparse checks set `with_mean` on any class that is called Scaler."""


EXEMPTIONS = {
    "check_complex_data": "Amplitudes may be complex.",
    "check_dtype_object": "A cell that is no number gets a ValueError with its row and column.",
    "check_fit2d_predict1d": "One vector is one sample, as it is for amplitude_encode.",
}


@parametrize_with_checks(
    [RenamedScaler(), RenamedScaler(standardize=True, keep_norm=True)],
    expected_failed_checks=lambda scaler: EXEMPTIONS,
    xfail_strict=True,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_row_at_the_mean_is_explained():
    with pytest.raises(ValueError, match=r"Row 1 .* equals the training mean"):
        Scaler(standardize=True).fit_transform([[0, 0], [3, 3], [6, 6]])
