import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from cirq_subpure.datasets import amplitude_encode, fingerprint
from cirq_subpure.errors import LimitError
from tests.datasets.reference import purities


@pytest.mark.parametrize(
    ("X", "purity"),
    [
        (np.array([255, 0, 0, 255], np.uint8), 0.5),
        (np.array([-128, 0, 0, -128], np.int8), 0.5),
        (np.array([0.7071, 0, 0, 0.7071], np.float32), 0.5),
        (np.array([6e4, 0, 0, 6e4], np.float16), 0.5),
        ([1e-200, 0, 0, 1e-200], 0.5),
        ([5e-324, 0, 0, 5e-324], 0.5),
        ([1e200, 0, 0, 1e200], 0.5),
        ([1.7e308 + 1.7e308j, 0, 0, 1.7e308 - 1.7e308j], 0.5),
        ([10**30, 0, 0, 10**30], 0.5),
        ([Fraction(1, 3), 0, 0, Fraction(1, 3)], 0.5),
        ([True, False, False, True], 0.5),
        ([3, 4, 12], 0.83866),
        (np.array([[3, 4, 12]]), 0.83866),
        (pd.DataFrame([[3, 4.0, 12]]), 0.83866),
        (pd.DataFrame([[3, 4.0, 12]]).convert_dtypes(), 0.83866),
        (pd.Series([np.array([3, 4, 12])]), 0.83866),
        ([1, 1, 1, -1], 0.5),
        ([1, 1, 1, 1j], 0.75),
        ([1, 0, 0, 0], 1),
        ([2], 1),
        ([1, 2], 1),
    ],
)
def test_a_sample_becomes_a_unit_vector_of_known_purity(X, purity):
    states = amplitude_encode(X)
    assert states.shape == (1, 4)
    assert np.linalg.norm(states) == pytest.approx(1, abs=1e-15)
    assert purities(states)[0] == pytest.approx(purity, abs=1e-5)


def test_padding_is_at_the_end_and_order_is_kept():
    np.testing.assert_allclose(amplitude_encode([3, 4, 12]), [[3 / 13, 4 / 13, 12 / 13, 0]])
    assert amplitude_encode([0, 1, 0, 0]).tolist() == [[0, 1, 0, 0]]
    assert amplitude_encode([[[3, 4]]]).tolist() == [[0.6, 0.8, 0, 0]]


def test_images_are_padded_by_rows_and_by_columns():
    image = np.outer(np.arange(1, 6), np.arange(1, 7))
    states = amplitude_encode([image, image])
    expected = np.pad(image, [(0, 3), (0, 2)]) / np.linalg.norm(image)
    np.testing.assert_allclose(states[1].reshape(8, 8), expected)
    np.testing.assert_allclose(purities(states), 1)


def test_the_result_is_new_contiguous_and_real_where_it_can_be():
    X = np.asfortranarray(np.arange(1, 9, dtype=np.complex64).reshape(2, 4))
    states = amplitude_encode(X)
    assert states.dtype == np.float64
    assert states.flags.c_contiguous
    assert X[0, 0] == 1
    assert amplitude_encode(X * 1j).dtype == np.complex128


@given(
    arrays(np.int64, st.tuples(st.integers(1, 5), st.integers(1, 20)), elements=st.integers(1, 99)),
    st.integers(-300, 300),
)
def test_a_rows_scale_changes_neither_its_state_nor_any_other(X, exponent):
    scaled = X.astype(float)
    scaled[0] *= 10.0**exponent
    states = amplitude_encode(scaled)
    np.testing.assert_allclose(states[:, : X.shape[1]], X / np.linalg.norm(X, axis=1)[:, None])
    np.testing.assert_array_equal(states[1:], amplitude_encode(X)[1:])


def test_a_long_row_is_normalised_to_rounding_error():
    np.testing.assert_allclose(amplitude_encode(np.full(2**20, 0.1))[0, :2], 2.0**-10, rtol=2e-14)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [0, 0]], "Row 1 .* all zeros"),
        ([[1, 2], [1, np.nan]], "Row 1 .* NaN in column 1"),
        ([[1, 2], [-np.inf, 1]], "Row 1 .* infinity in column 0"),
        ([[1, 2], [1, complex(0, np.nan)]], "Row 1 .* NaN"),
        ([[1, 2], [1, None]], "Row 1 .* NaN in column 1"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "Row 1 .* NaN in column 0"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), "Row 1 .* NaN in column 'b'"),
        (pd.DataFrame({"a": [1], "kind": ["bell"]}), "Row 0 .* text 'bell' in column 'kind'"),
        (pd.DataFrame({"when": pd.to_datetime(["2020-01-01"])}), "Timestamp in column 'when'"),
        ([[1, 2], [3, "4"]], "Row 1 .* text '4' in column 1"),
        ([[[1, 2], [np.nan, 4]]], r"Row 0 .* NaN in pixel \(1, 0\)"),
        ([[1, 2], [1, 2], [1, 2, 3]], "Row 2 .* 3 values, and row 0 has 2"),
        ([np.ones((2, 2)), np.ones((2, 3))], r"Row 1 .* shape \(2, 3\)"),
        ([], "no rows"),
        (np.ones((0, 4)), "no rows"),
        (np.ones((3, 0)), "0 feature"),
        (np.ones((2, 4, 4, 3)), r"shape \(2, 4, 4, 3\)"),
        ("wine.csv", "is a str.* datasets.load"),
        (sparse.eye_array(4), "sparse"),
        ([10**400, 1], "past 1e308"),
    ],
)
def test_bad_data_gets_one_line_with_the_row_and_the_cause(X, message):
    with pytest.raises(ValueError, match=message) as caught:
        amplitude_encode(X)
    assert "\n" not in str(caught.value)


def test_a_late_row_keeps_its_number_and_the_sources_name():
    X = np.ones((1000, 256))
    X[777] = 0
    with pytest.raises(ValueError, match=r"Row 777 of wine\.csv"):
        amplitude_encode(X, name="wine.csv")


def test_too_much_data_is_refused_before_it_is_touched():
    with pytest.raises(LimitError, match="GB"):
        amplitude_encode(np.broadcast_to(1.0, (10**6, 2**25)))


def test_equal_content_has_one_fingerprint():
    same = fingerprint([[1, 0], [2, 3]], [0, 1])
    assert fingerprint(np.asfortranarray([[1, -0.0], [2, 3]], np.float32), [0.0, 1.0]) == same
    assert fingerprint(pd.DataFrame([[1, 0j], [2, 3]]), pd.Series([0, 1])) == same
    others = [
        fingerprint([[1, 0], [2, 3]]),
        fingerprint([[1, 0], [2, 3]], [1, 0]),
        fingerprint([[1, 0], [2, 3]], ["0", "1"]),
        fingerprint([[1, 0, 2, 3]], [0, 1]),
        fingerprint([[1, 1e-300j], [2, 3]], [0, 1]),
    ]
    assert len({same, *others}) == 6


def test_importing_leaves_the_slow_libraries_alone():
    code = (
        "import sys, cirq_subpure.datasets; print({'cirq', 'numba', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
