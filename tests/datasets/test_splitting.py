import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.datasets import Dataset, resolve, split
from tests.datasets.reference import INPUTS


def distinct_rows(count):
    return np.random.default_rng(0).normal(size=(count, 4))


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("bas:8", (400, 108)),
        ("bas:16", (800, 200)),
        ("noisy-bas:4", (1000, 200)),
        ("digits", (1400, 397)),
    ],
)
def test_default_sizes_with_the_classes_in_proportion(spec, sizes):
    dataset = resolve(spec)
    train, test, notes = split(dataset)
    assert (len(train), len(test)) == sizes
    assert notes == []
    classes, totals = np.unique(dataset.y, return_counts=True)
    held_out = (dataset.y[test, None] == classes).sum(axis=0)
    assert np.abs(held_out - totals * len(test) / len(dataset.y)).max() <= 1


def test_four_rows_are_enough():
    dataset = resolve(INPUTS / "clean.csv", label="kind")
    train, test, notes = split(dataset)
    assert (len(train), len(test)) == (3, 1)
    assert set(dataset.y[train]) == {"bell", "flat"}
    assert "test set has no sample of class" in notes[0]


def test_sorted_labels_and_a_class_of_one():
    y = np.array(["a"] * 50 + ["b"] * 50 + ["rare"])
    dataset = Dataset(distinct_rows(101), y)
    train, test, _ = split(dataset, 20, seed=1)
    assert sorted(y[test]) == ["a"] * 10 + ["b"] * 10
    assert set(y[train[:10]]) >= {"a", "b"}
    assert split(dataset, 20.0, seed=1)[1].tolist() == test.tolist()
    assert set(split(dataset, 20, seed=2)[1]) != set(test)


def test_a_label_for_every_row_is_not_stratified():
    _, test, notes = split(Dataset(distinct_rows(20), np.arange(20) / 7), 0.25)
    assert len(test) == 5
    assert "not stratified" in notes[0]


@given(
    st.lists(st.integers(0, 9), min_size=2, max_size=40).filter(lambda rows: len(set(rows)) > 1),
    st.floats(0.01, 0.99),
    st.booleans(),
)
def test_multiples_of_one_state_stay_on_one_side(origins, test_size, labelled):
    origins = np.array(origins)
    rng = np.random.default_rng(len(origins))
    factors = rng.choice([1, -1, 0.1, 3j, 1e200], (len(origins), 1))
    y = rng.integers(3, size=len(origins)) if labelled else None
    train, test, notes = split(Dataset(distinct_rows(10)[origins] * factors, y), test_size)
    assert sorted([*train, *test]) == list(range(len(origins)))
    assert min(len(train), len(test)) > 0
    assert not set(origins[train]) & set(origins[test])
    if repeats := len(origins) - len(set(origins)):
        assert f"Found {repeats} duplicate" in notes[0]


def test_near_and_conjugate_states_are_not_duplicates():
    assert split(Dataset(np.array([[1, 1j], [1, -1j], [1, 1.000001j], [0, 0]])))[2] == []


def test_duplicates_with_other_labels_are_reported():
    X = distinct_rows(10)[[0, *range(10)]]
    notes = split(Dataset(X, np.arange(11) % 2))[2]
    assert "In 1 case the same state has another label" in notes[1]


@pytest.mark.parametrize("test_size", [0, 1.0, 10, 2.5, -1, np.nan, "0.2", True])
def test_a_bad_test_size(test_size):
    with pytest.raises(ValueError, match="count from 1 to 9"):
        split(Dataset(distinct_rows(10)), test_size)


@pytest.mark.parametrize("X", [[[1, 2]], [[1, 2], [2, 4]]])
def test_one_state_cannot_be_split(X):
    with pytest.raises(ValueError, match="only 1 distinct state"):
        split(Dataset(np.array(X)))
