import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets as public

from cirq_subpure.datasets import Dataset, has_mixed_units, resize, resolve

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(60, 6))
WINE = public.load_wine().data
DIGITS = public.load_digits().data


def mixed(X, **fields):
    return has_mixed_units(Dataset(X, **fields), np.arange(len(X)))


MIXED = {
    "wine": WINE,
    "cancer": public.load_breast_cancer().data,
    "iris": public.load_iris().data,
    "diabetes": public.load_diabetes(scaled=False).data,
    "one large unit": NOISE * [1, 1, 1, 1, 1, 100],
    "offsets": NOISE + np.arange(0, 60, 10),
    "a large constant": NOISE * [1, 1, 1, 1, 1, 0] + [0, 0, 0, 0, 0, 2024],
}
SHARED = {
    "noise": NOISE,
    "long tails": RNG.lognormal(size=(200, 8)),
    "ratings": RNG.integers(1, 6, size=(50, 5)),
    "padded": np.pad(NOISE, [(0, 0), (0, 10)]),
    "standardised": (WINE - WINE.mean(axis=0)) / WINE.std(axis=0),
    "pixels": DIGITS,
    "pixels on white": 16 - DIGITS,
    "rounded pixels": resize(DIGITS, 4),
    "noisy bars": resolve("noisy-bas:4").X,
    "states": resolve("ising:6", n_samples=20).X.round(3),
    "complex": WINE * 1j,
    "one row": WINE[:1],
    "images": WINE[:, :12].reshape(-1, 3, 4),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MIXED | SHARED)
def test_which_tables_have_mixed_units(name):
    assert mixed((MIXED | SHARED)[name]) is (name in MIXED)


def test_flat_images_are_left_alone():
    assert mixed(WINE[:, :8])
    assert not mixed(WINE[:, :8], image_shape=(2, 4))


def test_only_the_training_rows_count():
    dataset = Dataset(np.vstack([NOISE, [1e6, 0, 0, 0, 0, 0]]))
    assert has_mixed_units(dataset, np.arange(61))
    assert not has_mixed_units(dataset, np.arange(60))


@given(st.integers(-300, 300), st.sampled_from([1, -1]))
def test_a_common_unit_changes_nothing(exponent, sign):
    assert mixed(WINE * sign * 10.0**exponent)
    assert not mixed(NOISE * sign * 10.0**exponent)


@pytest.mark.slow
def test_it_does_not_wait_for_scikit_learn():
    code = "from cirq_subpure.datasets import has_mixed_units; import sys; print(*sys.modules)"
    assert "sklearn" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
