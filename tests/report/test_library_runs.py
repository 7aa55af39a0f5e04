"""Fits, measurements and experiments that scripts record."""

import cirq
import matplotlib.pyplot as plt
import pytest

import cirq_subpure as sp
from tests.report.test_report import Page
from tests.runs.test_experiment import X, rabi, shots, y


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def table_with(page, heading):
    """The first table that has this heading, as a dict for each row."""
    start = next(i for i, row in enumerate(page.rows) if heading in row)
    headings, rows = page.rows[start], []
    for row in page.rows[start + 1 :]:
        if row[0] in ("run", "setting") or len(row) != len(headings):
            break
        rows.append(dict(zip(headings, row, strict=True)))
    return rows


def test_one_model_on_two_backends_is_two_rows_apart_from_its_fit(store):
    encoder = sp.SubsystemEncoder(depth=1, restarts=1)
    model = sp.CompressedClassifier(encoder, store=store, random_state=0).fit(X, y)
    noisy = sp.Sampled(sp.SweepSimulator(0, noise=cirq.depolarize(0.1)), 100)
    scores = {each.name: model.score(X, y, backend=each) for each in (shots(), noisy)}
    page = Page(store, figures=0)
    measurements = page.text[page.text.rindex("Measurements of fitted models") :]
    assert f"model's run={model.run_id_[:8]}" in measurements
    shown = {row["backend"]: row["accuracy"] for row in table_with(page, "evaluated on")}
    assert shown.keys() == scores.keys()
    for name, score in scores.items():
        assert float(shown[name].split()[0]) == pytest.approx(score, abs=0.01)
    assert "These figures are on the training data" in page.text
    assert "test accuracy" not in page.text.lower()


def test_runs_on_simulators_of_other_seeds_are_repeats(store):
    for seed in range(2):
        backend = sp.Sampled(sp.SweepSimulator(seed), 100)
        with sp.experiment("coin", store, backend=backend) as run:
            run.record(heads=seed)
    (means,) = table_with(Page(store, figures=0), "runs")
    assert (means["runs"], means["heads"].strip()) == ("2", "0.50 ± 0.50")


def test_an_experiment_shows_its_own_columns(store):
    rows = [rabi(store, shots(), [angle], angle=angle, model="mine") for angle in (1, 2)]
    page = Page(store, figures=0)
    shown = table_with(page, "last")
    assert [list(row) for row in shown] == 2 * [["run", "angle", "last"]]
    assert [float(row["last"]) for row in shown] == [pytest.approx(row["last"]) for row in rows]
    assert [image["alt"] for image in page.images] == ["last against angle"]


def test_a_plot_of_fits_says_that_they_are_on_training_data(store):
    for depth in (0, 1):
        sp.SubsystemEncoder(depth=depth, store=store, random_state=0).fit(X)
    ax = sp.plotting.metric_against_setting(store.runs(), "purity", "depth")
    assert "on the training data" in " ".join(each.get_text() for each in ax.findobj(plt.Text))
    plt.close(ax.figure)
