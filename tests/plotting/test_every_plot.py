import io
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot

from cirq_subpure import plotting

FRAME = pd.DataFrame({"step": [0, 1], "label": [0, 1], "predicted": [0, 0]}).assign(
    **{name: [0.5, 0.6] for name in ("loss", "movement", "purity", "input_purity", "acceptance")}
)
PLOTS = {
    "loss": plotting.training_curves,
    "movement": plotting.cost_against_movement,
    "step": lambda frame: plotting.metric_against_setting(frame, "purity", "step"),
    "purity": lambda frame: plotting.landscape(frame, symbols=["step"]),
    "acceptance": plotting.acceptance,
    "input_purity": plotting.purity_before_and_after,
    "predicted": plotting.confusion_matrix,
}


@pytest.mark.parametrize("column", PLOTS)
def test_makes_labelled_axes_and_leaves_the_frame_alone(column, monkeypatch):
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("A plot showed itself."))
    frame = FRAME.copy()
    ax = PLOTS[column](frame)
    pyplot.close(ax.figure)
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    pd.testing.assert_frame_equal(frame, FRAME)


@pytest.mark.parametrize("column", PLOTS)
def test_bad_frames_are_refused_before_a_figure_is_opened(column):
    before = pyplot.get_fignums()
    with pytest.raises(ValueError, match=f"needs a column '{column}'.*Did you mean '{column}s'"):
        PLOTS[column](FRAME.rename(columns={column: f"{column}s"}))
    with pytest.raises(ValueError, match="no rows"):
        PLOTS[column](FRAME[:0])
    with pytest.raises(ValueError, match="No row has"):
        PLOTS[column](FRAME.assign(purity=None, loss=None, acceptance=None, label=None))
    assert pyplot.get_fignums() == before


def test_text_is_not_a_metric(ax):
    with pytest.raises(ValueError, match="'purity' must hold numbers"):
        plotting.metric_against_setting(FRAME.assign(purity="high"), "purity", "step", ax)


@pytest.mark.parametrize("text", ["$x^", "$x^$", r"\$a$", "<script>"])
def test_users_text_is_drawn_as_it_is(ax, text):
    frame = pd.DataFrame({text: [text, "b"], f"y{text}": [1, 2]})
    plotting.metric_against_setting(frame, f"y{text}", text, ax, hue=text)
    labels = pd.DataFrame({"label": [text], "predicted": [text]})
    plotting.confusion_matrix(labels, ax.figure.add_subplot())
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    drawn = [element.text for element in ElementTree.fromstring(svg.getvalue()).iter()]
    # A tick, an axis label, a legend's title and entry, and the matrix's two ticks.
    assert drawn.count(text) == 6
    assert f"y{text}" in drawn


def test_a_setting_that_the_steps_lack_is_to_be_merged_in():
    steps = pd.DataFrame({"run_id": "a", "step": [0], "attempt": 1, "loss": 0.5, "purity": 0.5})
    with pytest.raises(ValueError, match=r"\]\. For the setting, pass steps.merge.*'depth'"):
        plotting.training_curves(steps, hue="depth")
