import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.errors import LimitError
from cirq_subpure.sweeps.grid import expand, read_grid


def test_lists_are_swept_in_order_and_keywords_are_fixed():
    points = expand({"a": [1, 2], "data": "bas:4", "b": np.arange(2)}, {"g": [5, 6]})
    assert [(point["a"], point["b"]) for point in points] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert points[-1] == {"a": 2, "b": 1, "data": "bas:4", "g": [5, 6]}
    assert type(points[0]["b"]) is int


def test_a_nested_grid_sweeps_only_what_is_under_it():
    assert expand({"g": [5, 6], "grid": {"a": range(2)}}, {}) == [
        {"g": [5, 6], "a": 0},
        {"g": [5, 6], "a": 1},
    ]


def test_a_cirq_sweep_keeps_its_own_order():
    zipped = cirq.Zip(cirq.Points("name", ["x", "y"]), cirq.Points(sympy.Symbol("b"), [3, 4]))
    assert expand(zipped, {}) == [{"name": "x", "b": 3}, {"name": "y", "b": 4}]


@given(st.integers(0, 100), st.integers(1, 1000), st.integers(2, 50))
def test_linspace_lands_on_whole_numbers(start, step, length):
    values = range(start, start + step * length, step)
    points = expand(cirq.Linspace("a", values[0], values[-1], length), {})
    assert [point["a"] for point in points] == list(values)


@pytest.mark.parametrize(
    ("grid", "fixed", "message"),
    [
        ({"a": []}, {}, "no values for `a`"),
        (cirq.Points("a", []), {}, "no points"),
        ({"a": [1]}, {"a": 2}, "`a` is given twice"),
        ({"a": 1, "grid": {"a": [2]}}, {}, "`a` is given twice"),
        ({"a": {1, 2}}, {}, "make it a list"),
        ([1, 2], {}, "cannot be a list"),
    ],
)
def test_a_bad_grid_is_refused(grid, fixed, message):
    with pytest.raises(ValueError, match=message):
        expand(grid, fixed)


def test_a_vast_grid_is_refused_before_it_is_built():
    with pytest.raises(LimitError, match="1,000,000,000,000 points"):
        expand({"a": range(10**6), "b": range(10**6)}, {})


def test_a_grid_file_finds_data_beside_itself(tmp_path):
    (tmp_path / "near.csv").touch()
    (tmp_path / "images").mkdir()
    (tmp_path / "digits").mkdir()
    path = tmp_path / "grid.toml"
    path.write_text('test-size = 0.5\n[grid]\ndata = ["near.csv", "images", "far.csv", "digits"]')
    data = [str(tmp_path / "near.csv"), str(tmp_path / "images"), "far.csv", "digits"]
    assert read_grid(path) == {"test-size": 0.5, "grid": {"data": data}}


def test_a_part_of_a_file_is_found_too(tmp_path):
    (tmp_path / "arrays.npz").touch()
    (tmp_path / "grid.toml").write_text('data = "arrays.npz:X"')
    assert read_grid(tmp_path / "grid.toml")["data"] == f"{tmp_path / 'arrays.npz'}:X"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no settings"),
        ("# To do.\n[grid]\n", "has no settings"),
        ("depth = ", "not valid TOML"),
        ("[gird]\ndepth = [1]", r"Did you mean \[grid\]"),
        ("grid = 3", "table of lists"),
        ("jobs = 2", "Pass it as --jobs"),
    ],
)
def test_a_bad_grid_file_is_refused(tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_grid(tmp_path / "grid.toml")
