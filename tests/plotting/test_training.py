import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from cirq_subpure import plotting
from tests.plotting.reading import band_at, legend_of, note_of


def history(losses, **columns):
    frame = pd.DataFrame({"step": range(len(losses)), "loss": losses, "restart": 0})
    return frame.assign(**{"movement": 1.0, "total_repetitions": 0} | columns)


def test_each_restart_has_a_line_that_breaks_where_it_paused(ax):
    steps = history([9, 8, 7, 6, 5, 4], restart=[0, 0, 1, 1, 0, 0])
    assert plotting.training_curves(steps, ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [9, 8, np.nan, 5, 4])
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), [2, 3])
    assert legend_of(ax) == ["0", "1"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("step", "loss")


def test_the_last_phase_is_drawn_over_the_screening(ax):
    plotting.training_curves(history([4, 3, 2, 1], final=[False, False, True, True]), ax)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [np.nan, np.nan, 2, 1])
    assert "screening" in note_of(ax)


def test_runs_are_a_median_in_their_range_and_ended_ones_still_count(ax):
    runs = {"a": [3, 1], "b": [5, 4, 3, 2], "c": [9, 8, 7, 6]}
    steps = pd.concat(history(losses, run_id=name) for name, losses in runs.items())
    plotting.training_curves(steps, ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [5, 4, 3, 2])
    assert band_at(ax, 3) == (1, 6)


def test_an_ended_run_holds_its_best_restart_not_its_last(ax):
    short = history([5, 2, 9, 8], restart=[0, 0, 1, 1], run_id="a")
    plotting.training_curves(pd.concat([short, history([7] * 6, run_id="b")]), ax)
    assert band_at(ax, 5) == (2, 7)


def test_stages_and_hues_are_never_mixed(ax):
    steps = pd.concat(
        history([depth, 1], stage=stage, depth=depth, run_id=str(depth))
        for stage in ("encoder", "classifier")
        for depth in (10, 2)
    )
    plotting.training_curves(steps, ax, hue="depth")
    assert legend_of(ax) == ["2, classifier", "2, encoder", "10, classifier", "10, encoder"]
    with pytest.raises(ValueError, match=r"'decoder'.*'encoder', 'classifier'"):
        plotting.training_curves(steps, ax, stage="decoder")


def test_shots_on_x(ax):
    plotting.training_curves(history([2, 1], total_repetitions=[50, 90]), ax, x="total_repetitions")
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), [50, 90])
    with pytest.raises(ValueError, match="no shots"):
        plotting.training_curves(history([2, 1]), ax, x="total_repetitions")


@pytest.mark.parametrize(
    ("losses", "log", "scale"),
    [
        ([0.5, 0.2], None, "linear"),
        ([0.5, 0.2], True, "log"),
        ([0.5, 1e-9], None, "log"),
        ([0.5, 1e-9], False, "linear"),
        ([0.5, 1e-9, 0], None, "symlog"),
        ([0.5, 1e-9, -0.001], None, "symlog"),
        ([0.5, 1e-9, -0.05], None, "linear"),
        ([0, 0], True, "linear"),
    ],
)
def test_scale(ax, losses, log, scale):
    assert plotting.training_curves(history(losses), ax, log=log).get_yscale() == scale


LOSSES = st.builds(lambda m, e: m * 10.0**e, st.integers(-9, 9), st.integers(-17, 1))


@given(st.lists(LOSSES, min_size=1, max_size=6), st.sampled_from([None, True, False]))
def test_no_loss_falls_off_the_axis(losses, log):
    ax = plotting.training_curves(history(losses), Figure().add_subplot(), log=log)
    low, high = ax.get_ylim()
    assert low <= min(losses)
    assert high >= max(losses)


def test_movement_adds_up_within_a_restart(ax):
    steps = history([9, np.nan, 7, 6, 5], restart=[0, 0, 0, 1, 0], movement=[1, 2, 4, 8, 16])
    plotting.cost_against_movement(steps, ax)
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), [1, 7, np.nan, 23])
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [[8, 6]])


def test_movement_of_each_step(ax):
    plotting.cost_against_movement(history([9, 8], movement=[2, 1]), ax, cumulative=False)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[2, 9], [1, 8]])


def test_many_restarts_are_counted_instead_of_listed(ax):
    plotting.training_curves(history([2, 1] * 12, restart=np.repeat(range(12), 2)), ax)
    assert ax.get_legend() is None
    assert "12 restarts" in note_of(ax)
    assert np.isnan(ax.lines[0].get_ydata()).sum() == 11


def resumed(run_id):
    """A run whose first attempt got lower than the one that it ended with."""
    columns = {"attempt": [1, 1, 2, 2], "loss": [0.9, 0.1, 0.8, 0.5], "step": range(4)}
    return pd.DataFrame(columns).assign(run_id=run_id, stage="encoder", restart=[0, 1, 0, 0])


def test_an_attempt_that_was_given_up_is_faint_and_not_joined_to_the_next():
    latest, earlier = plotting.training_curves(resumed("a").assign(restart=0)).lines
    np.testing.assert_array_equal(latest.get_ydata(), [np.nan, np.nan, np.nan, 0.8, 0.5])
    np.testing.assert_array_equal(earlier.get_ydata(), [0.9, 0.1, np.nan, np.nan, np.nan])
    assert earlier.get_alpha() < 0.5


def test_an_ended_run_holds_the_result_of_its_last_attempt():
    longer = resumed("b").assign(attempt=1, step=[0, 1, 2, 9], loss=0.5)
    median = plotting.training_curves(pd.concat([resumed("a"), longer])).lines[0]
    assert median.get_ydata()[-1] == 0.5
