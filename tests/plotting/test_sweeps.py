import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cirq_subpure import plotting
from tests.plotting.reading import band_at, legend_of, note_of, ticks_of


def test_the_band_is_the_standard_error_over_runs(ax):
    values = [0.5, 0.6, 0.9]
    runs = pd.DataFrame({"depth": [2, 2, 2, 1], "purity": [*values, 0.3], "purity_stderr": 0.01})
    plotting.metric_against_setting(runs, "purity", "depth", ax)
    mean, sem = np.mean(values), stats.sem(values)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 0.3], [2, mean]])
    assert band_at(ax, 2) == pytest.approx((mean - sem, mean + sem))
    assert band_at(ax, 1) == pytest.approx((0.29, 0.31))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("depth", "purity")


def test_repeats_that_agree_by_chance_keep_their_own_errors(ax):
    runs = pd.DataFrame({"repetitions": [10] * 4 + [100, 1000], "purity": 0.5, "stderr": 0.2})
    plotting.metric_against_setting(runs, "purity", "repetitions", ax)
    assert band_at(ax, 10) == pytest.approx((0.4, 0.6))
    assert ax.get_xscale() == "log"


def test_unfinished_and_unmeasured_runs_are_left_out_and_counted(ax):
    statuses = ["done", "failed", "failed", "interrupted", "done"]
    runs = pd.DataFrame({"status": statuses, "depth": 1, "purity": [0.5, 9, 9, 9, np.nan]})
    plotting.metric_against_setting(runs, "purity", "depth", ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [0.5])
    assert "left out: 2 failed, 1 interrupted, 1 unmeasured" in note_of(ax)
    with pytest.raises(ValueError, match=r"No run is done \(2 failed\)"):
        plotting.metric_against_setting(runs[1:3], "purity", "depth", ax)


def test_settings_that_are_not_all_numbers_become_categories(ax):
    runs = pd.DataFrame({"depth": [10, "auto", None, 2, [1, 2]], "value": [1, 2, 3, 4, 5]})
    plotting.metric_against_setting(runs, "value", "depth", ax)
    assert ticks_of(ax.xaxis) == ["2", "10", "[1, 2]", "auto", "none"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [4, 1, 5, 2, 3])


def test_a_line_for_each_hue_even_a_missing_one(ax):
    runs = pd.DataFrame({"x": [1, 2, 1, 2], "y": [1, 2, 3, 4], "h": ["_a", "_a", None, None]})
    plotting.metric_against_setting(runs, "y", "x", ax, hue="h")
    assert [label.strip() for label in legend_of(ax)] == ["_a", "none"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [3, 4])


def test_rounding_is_not_blown_up_into_a_trend(ax):
    runs = pd.DataFrame({"depth": [1, 2], "purity": [1 - 1e-9, 1 - 1e-12]})
    assert np.ptp(plotting.metric_against_setting(runs, "purity", "depth", ax).get_ylim()) > 0.01


def test_landscape_of_one_symbol(ax):
    scan = pd.DataFrame({"t": [1, 0, 2], "fixed": 3, "purity": [0.7, 0.5, 0.9], "stderr": 0.1})
    plotting.landscape(scan, ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [0.5, 0.7, 0.9])
    assert band_at(ax, 1) == pytest.approx((0.6, 0.8))


def test_landscape_of_two_symbols_is_not_transposed(ax):
    points = [(a, b, 10 * a + b, 0.25) for a in (2, 0, 1) for b in (1, 0)]
    scan = pd.DataFrame(points, columns=["a", "b", "purity", "stderr"])
    plotting.landscape(scan, ax)
    np.testing.assert_array_equal(ax.collections[0].get_array(), [[0, 10, 20], [1, 11, 21]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    assert "0.25" in note_of(ax)
    with pytest.raises(ValueError, match="symbols="):
        plotting.landscape(scan.assign(c=range(6)), ax)


def test_a_mitigated_metric_has_its_raw_means_beside_it(ax):
    runs = pd.DataFrame({"depth": [1, 1, 2, 3], "purity": 1.0, "raw_purity": [0.7, 0.9, 0.6, None]})
    plotting.metric_against_setting(runs, "purity", "depth", ax)
    assert ax.lines[1].get_xydata()[:2].ravel() == pytest.approx([1, 0.8, 2, 0.6])
    assert "hollow: raw" in note_of(ax)
