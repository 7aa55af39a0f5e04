"""The error of a mitigated purity that no mean over seeds removes."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.mitigation import PurityCalibration, ReadoutErrors, Shots, purity_frame
from cirq_subpure.plotting.drawing import means

HALVES = [range(2), range(2, 4)]
# The (X, Z) generator bits on each qubit, with no, one and two Bell pairs across the cut.
STABILIZERS = {
    1: [[0, 1], [0, 2], [0, 4], [0, 8]],
    0.5: [[0, 1], [2, 4], [2, 4], [0, 8]],
    0.25: [[1, 8], [2, 4], [2, 4], [1, 8]],
}


def swap_tests(scores, shots=10**8):
    """Counts with no shot noise, in which both halves have these mean scores."""
    odd = np.rint(shots * (1 - np.array(scores)) / 2).astype(int)
    points = np.repeat(np.arange(len(odd)), 2)
    outcomes = np.tile([0, 0b11001100], len(odd))
    return Counts(len(odd), 8, points, outcomes, np.column_stack([shots - odd, odd]).ravel())


def mitigated(response, purities):
    references = (1, 0.25, 1, 0.5) * 12
    visit = swap_tests(response(np.array(references)))
    readout = ReadoutErrors(np.zeros((8, 2)), np.zeros((8, 2)))
    stabilizers = np.array([STABILIZERS[each] for each in references])
    calibration = PurityCalibration(readout, [visit, visit], stabilizers)
    return purity_frame(Shots(swap_tests(response(purities))), HALVES, calibration)


def test_a_linear_response_is_undone():
    truth = np.array([0.3, 0.7, 1])
    frame = mitigated(lambda p: 0.05 + 0.85 * p, truth)
    np.testing.assert_allclose(frame["purity"], truth, atol=1e-6)


def test_references_that_agree_still_leave_an_error_in_proportion_to_the_correction():
    slight, heavy = (mitigated(lambda p, s=s: s * p, np.ones(1)).iloc[0] for s in (0.9, 0.6))
    assert heavy["shared_stderr"] == pytest.approx(4 * slight["shared_stderr"], rel=1e-3)
    assert 0.01 < heavy["shared_stderr"] < heavy["common_stderr"] < heavy["stderr"]


@pytest.mark.parametrize("prefix", ["", "purity_"])
def test_the_interval_of_a_mean_over_seeds_covers_with_an_error_that_they_share(prefix):
    rng, n_trials, own, shared = np.random.default_rng(0), 2000, 0.01, 0.008
    misses = rng.normal(0, own, (n_trials, 10)) + rng.normal(0, shared, (n_trials, 1))
    errors = {f"{prefix}stderr": np.hypot(own, shared), f"{prefix}shared_stderr": shared}
    runs = pd.DataFrame({"purity": misses.ravel(), **errors})
    summary = means(runs, "purity", [np.arange(len(runs)) // 10])
    # The share has a standard error of 0.005.
    covered = (summary["mean"].abs() < 1.96 * summary["stderr"]).mean()
    assert covered == pytest.approx(0.95, abs=0.015)
    alone = means(runs[:1], "purity", [np.zeros(1)])
    assert alone["stderr"].item() == pytest.approx(np.hypot(own, shared))


def test_a_tables_mean_keeps_the_shared_error():
    mean_and_error = runpy.run_path(Path(__file__).parents[2] / "analysis/tables.py")[
        "mean_and_error"
    ]
    runs = pd.DataFrame({"purity": [0.897, 0.903, 0.5], "purity_shared_stderr": [0.004, 0.004, 1]})
    assert mean_and_error(runs["purity"][:2]) == "0.9000(30)"
    assert mean_and_error(runs["purity"][:2], runs) == "0.9000(50)"
