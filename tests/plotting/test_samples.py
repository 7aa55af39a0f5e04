import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from cirq_subpure import plotting
from tests.plotting.reading import band_at, legend_of, note_of, ticks_of
from tests.plotting.stores import sample_frame


def test_acceptance_keeps_the_one_bad_sample_among_many(ax):
    samples = sample_frame(25_000)
    samples.loc[777, ["acceptance", "acceptance_stderr"]] = 0.01, 0.005
    samples.loc[5, "acceptance"] = np.nan
    plotting.acceptance(samples, ax)
    curve = ax.lines[0].get_ydata()
    assert (curve[0], curve[-1]) == (0.01, samples["acceptance"].max())
    assert (np.diff(curve) >= 0).all()
    assert band_at(ax, 0) == pytest.approx((0.005, 0.015))
    assert "1 sample not measured" in note_of(ax)


def test_acceptance_of_several_runs(ax):
    samples = pd.DataFrame({"run_id": list("aabbb"), "acceptance": [0.5, 0.1, 0.3, 0.9, 0.4]})
    plotting.acceptance(samples, ax)
    assert (band_at(ax, 0), band_at(ax, 1)) == ((0.1, 0.3), (0.5, 0.9))


def test_purity_puts_the_input_on_x(ax):
    samples = pd.DataFrame({"input_purity": [0.2, 0.4], "purity": [0.9, 1.1], "split": "test"})
    plotting.purity_before_and_after(samples.assign(stderr=0.1), ax)
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [[0.2, 0.9], [0.4, 1.1]])
    np.testing.assert_allclose(ax.collections[-1].get_segments()[0], [[0.2, 0.8], [0.2, 1.0]])
    assert legend_of(ax) == ["test: mean 0.3000 → 1.0000"]
    assert ax.get_ylim()[1] > 1.1


def test_raw_acceptance_is_drawn_beside_the_mitigated(ax):
    samples = pd.DataFrame({"acceptance": [0.5, 0.7], "raw_acceptance": [0.6, 0.2]})
    plotting.acceptance(samples.assign(raw_acceptance_stderr=0.1), ax)
    assert legend_of(ax) == ["mean 0.6, lowest 0.5", "raw mean 0.4, lowest 0.2"]
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--"]
    assert band_at(ax, 1) == pytest.approx((0.5, 0.7))


def test_raw_purities_are_drawn_beside_the_mitigated(ax):
    mitigated = {"input_purity": [0.5], "purity": [1.0]}
    raw = {"raw_input_purity": [0.4], "raw_purity": [0.8], "raw_stderr": [0.1]}
    plotting.purity_before_and_after(pd.DataFrame(mitigated | raw), ax)
    assert legend_of(ax) == ["mean 0.5000 → 1.0000", "raw mean 0.4000 → 0.8000"]
    np.testing.assert_allclose(ax.collections[-1].get_segments()[0], [[0.4, 0.7], [0.4, 0.9]])


def test_confusion_matches_scikit_learn_on_the_test_split(ax):
    test = sample_frame(300, range(12))
    both = pd.concat([sample_frame(50, range(3)).assign(split="train"), test.assign(split="test")])
    plotting.confusion_matrix(both, ax)
    expected = metrics.confusion_matrix(test["label"], test["predicted"])
    shown = np.zeros_like(expected)
    for text in ax.texts:
        shown[text.get_position()[::-1]] = int(text.get_text())
    np.testing.assert_array_equal(shown, expected)
    assert ticks_of(ax.yaxis) == [str(label) for label in range(12)]
    assert f"{expected.trace() / 300:.1%} of 300 test samples" in note_of(ax)
    with pytest.raises(ValueError, match="'validation'"):
        plotting.confusion_matrix(both, ax, split="validation")


def test_a_label_is_one_class_as_an_integer_and_as_a_float(ax):
    plotting.confusion_matrix(pd.DataFrame({"label": [-1, 1], "predicted": [-1.0, 1.0]}), ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), np.eye(2))


def test_measurements_are_not_classes(ax):
    with pytest.raises(ValueError, match="2,000 classes"):
        plotting.confusion_matrix(pd.DataFrame({"label": range(2000), "predicted": 0}), ax)


def test_reconstructions_ignore_norm_and_sign_but_not_differences(ax):
    original = np.array([[[1.0, 2], [3, 4]], [[1, 0], [0, 0]]])
    decoded = np.array([-0.1 * original[0], [[0.6, 0.8], [0, 0]]])
    mosaic = plotting.reconstructions(original, decoded, ax).images[0].get_array()
    np.testing.assert_allclose(mosaic[:2, :2], original[0] / 4)
    np.testing.assert_allclose(mosaic[3:, :2], original[0] / 4)
    np.testing.assert_allclose(mosaic[3:, 3:], decoded[1])


def test_reconstructions_of_table_rows(ax):
    rows = pd.DataFrame(np.arange(60.0).reshape(20, 3))
    plotting.reconstructions(rows, rows, ax)
    np.testing.assert_allclose(ax.lines[5].get_ydata(), [0, 0.5, 1])
    assert "first 5 of 20" in note_of(ax)


@pytest.mark.parametrize(
    ("decoded", "cause"),
    [(np.ones((2, 4)), "Reshape"), (np.ones((2, 3)) * 1j, "complex"), (np.ones(3), r"\(3,\)")],
)
def test_reconstructions_refuse_what_does_not_match(ax, decoded, cause):
    with pytest.raises(ValueError, match=cause):
        plotting.reconstructions(np.ones((2, 3)), decoded, ax)
