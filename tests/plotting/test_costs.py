import numpy as np
import pandas as pd
import pytest

from cirq_subpure import plotting
from cirq_subpure.store import Store
from tests.plotting.reading import legend_of, note_of
from tests.plotting.stores import add_failure, add_run, method_figures

DIGITS = {"data": "digits", "backend": "exact", "method": "fold", "seed": 0}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "runs.db")


def points_of(ax, method):
    """A list of (gates, fidelity) for each data set and backend."""
    drawn = [each for each in ax.containers if each.get_label() == f"_{method}"]
    return [each.lines[0].get_xydata().round(9).tolist() for each in drawn]


def test_each_method_is_a_point_with_its_error_and_its_copies(store, ax):
    controls = method_figures(0.94, 245, 1.06, "autoencoder_")
    controls |= method_figures(0.82, 17184, 1004, "per_sample_")
    controls |= method_figures(0.78, 0, 4, "no_encoder_")
    lines = {"constant_fidelity": 0.69, "autoencoder_ceiling": 0.95}
    add_run(store, DIGITS, method_figures(0.81, 184, 4.07) | controls | lines)
    assert plotting.fidelity_against_cost(store.runs(), ax) is ax
    assert points_of(ax, "fold") == [[[184, 0.81]]]
    assert points_of(ax, "autoencoder") == [[[245, 0.94]]]
    assert points_of(ax, "per-sample fold") == [[[17184, 0.82]]]
    assert points_of(ax, "fold, no encoder") == [[[0, 0.78]]]
    assert ax.get_xlim()[0] < 0 < 17184 < ax.get_xlim()[1]
    np.testing.assert_allclose(ax.collections[1].get_segments(), [[[245, 0.93], [245, 0.95]]])
    assert {text.get_text().strip() for text in ax.texts} == {"×4.1", "×1.1", "×1,004", "×4"}
    assert legend_of(ax)[:3] == [
        *("exact (noiseless)", "autoencoder ceiling, 0.950", "one constant state, 0.690")
    ]


def test_a_run_of_the_autoencoder_has_the_fold_as_its_control(store, ax):
    figures = method_figures(0.9, 20, 1) | method_figures(0.8, 90, 3, "fold_")
    add_run(store, DIGITS | {"method": "autoencoder"}, figures)
    add_run(store, DIGITS, method_figures(0.7, 9000, 1003) | {"fitted_fold": "per-sample"})
    plotting.fidelity_against_cost(store.runs(), ax)
    assert points_of(ax, "autoencoder") == [[[20, 0.9]]]
    assert points_of(ax, "fold") == [[[90, 0.8]]]
    assert points_of(ax, "per-sample fold") == [[[9000, 0.7]]]


@pytest.mark.parametrize("has_attrs", [True, False])
def test_only_seeds_are_averaged(store, ax, has_attrs):
    add_run(store, DIGITS, method_figures(0.6, 10, 3))
    add_run(store, DIGITS | {"seed": 1}, method_figures(0.8, 30, 3))
    add_run(store, DIGITS | {"sampler": {"noise": "a"}}, method_figures(0.1, 40, 3))
    add_run(store, DIGITS | {"seed": 2}, method_figures(0.2, 50, 3), data="edited")
    add_run(store, DIGITS | {"seed": 3}, method_figures(0.3, 60, 3))
    runs = store.runs()
    runs.loc[4, "release"] = "9.0.0"
    runs.attrs = runs.attrs if has_attrs else {}
    before = runs.copy()
    plotting.fidelity_against_cost(runs, ax)
    first, edited = map(sorted, points_of(ax, "fold"))
    assert (first, edited) == ([[20, 0.7], [40, 0.1], [60, 0.3]], [[50, 0.2]])
    assert "mean over seeds" in note_of(ax)
    pd.testing.assert_frame_equal(runs, before)


def test_noisy_figures_are_told_from_noiseless_ones(store, ax):
    figures = method_figures(0.9, 20, 3) | {"constant_fidelity": 0.5}
    add_run(store, DIGITS, figures)
    add_run(store, DIGITS | {"backend": "qvm:weber"}, figures | {"raw_fidelity": 0.8})
    add_run(store, DIGITS | {"backend": "qvm:weber", "mitigate": False}, figures)
    plotting.fidelity_against_cost(store.runs(), ax)
    assert legend_of(ax)[:-1] == [
        *("exact (noiseless)", "qvm:weber", "qvm:weber (noisy, mitigated)"),
        "one constant state, 0.500 (noiseless)",
    ]
    assert len({each.lines[0].get_marker() for each in ax.containers}) == 3


def test_other_classes_or_another_output_size_have_their_own_lines(store, ax):
    for settings, size in (({}, 4), ({"n_trash": 3}, 3), ({"classes": "3,6"}, 4)):
        sizes = {"n_qubits": 6, "n_qubits_out": size, "autoencoder_ceiling": size / 5}
        add_run(store, DIGITS | settings, method_figures(0.5, 20, 3) | sizes)
    assert legend_of(plotting.fidelity_against_cost(store.runs(), ax))[3:6] == [
        "digits, 6 → 3 qubits: autoencoder ceiling, 0.600",
        "digits, 6 → 4 qubits: autoencoder ceiling, 0.800",
        "digits, 6 → 4 qubits, classes=3,6: autoencoder ceiling, 0.800",
    ]


def test_runs_with_no_cost_are_counted_or_refused(store, ax):
    add_run(store, DIGITS, {"fidelity": 0.9})
    add_failure(store, DIGITS | {"seed": 1}, "No.")
    with pytest.raises(ValueError, match="No row has a value for 'fidelity' and 'gates_per_d"):
        plotting.fidelity_against_cost(store.runs(), ax)
    add_run(store, DIGITS | {"seed": 2}, method_figures(0.5, 20, 3))
    plotting.fidelity_against_cost(store.runs(), ax)
    assert "1 failed, 1 unmeasured" in " ".join(note_of(ax).split())
