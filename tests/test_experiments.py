"""The scripted experiments, run small, and their figures."""

import re
import runpy
from pathlib import Path

import cirq
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cirq_subpure as sp

ROOT = Path(__file__).parent.parent
SCRIPTS = "ising_grid", "randomised_purity", "overlap", "noise_depth_shots"
# In standard errors.
TOLERANCE = 4


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def script(name, folder="experiments"):
    return runpy.run_path(ROOT / folder / f"{name}.py")


def drawn(name, store):
    ax = script(name, "analysis")["main"](store.path)
    plt.close(ax.figure)
    assert store.path.with_suffix(".png").exists()
    return ax


def assert_within_errors(found, stderr, expected):
    assert (np.abs(found - np.asarray(expected)) <= TOLERANCE * stderr).all(), (found, expected)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_short_and_uses_public_names(name):
    text = (ROOT / "experiments" / f"{name}.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 40
    assert not re.search(r"cirq_subpure\.|from cirq_subpure|\w\._", text)


def test_ising_states_are_planned_fitted_and_measured_on_two_backends(store):
    ising = script("ising_grid")
    plans = ising["main"](store, n_times=3, repetitions=4000)
    runs = store.runs().set_index("backend")
    exact = store.samples(runs["run_id"]["exact"])
    circuit = ising["ising_states"](2, 2, 3).circuit
    for t, purity in zip(exact["t"], exact["input_purity"], strict=True):
        state = cirq.final_state_vector(circuit, param_resolver={"t": t}, dtype=complex)
        assert purity == pytest.approx((np.linalg.svdvals(state.reshape(4, 4)) ** 4).sum())
    assert exact["purity"].mean() > exact["input_purity"].mean() + 0.1
    for name, plan in plans.items():
        assert runs["parent_run_id"][name] == runs["run_id"]["exact"]
        assert runs["total_repetitions"][name] == plan.repetitions
        samples = store.samples(runs["run_id"][name])
        assert_within_errors(samples["purity"], samples["stderr"], exact["purity"])
    assert runs["raw_purity"]["qvm:willow_pink"] < runs["purity"]["exact"] - 0.05
    assert len(drawn("ising_grid", store).get_legend().texts) == 5


def test_random_bases_and_the_swap_test_agree(store):
    script("randomised_purity")["main"](store, times=(0.3, 0.6, 1), n_bases=300)
    runs = store.runs()
    # Each of the two pairs across the cut has purity 1 − sin²(πt / 2) / 2.
    closed_form = (1 - np.sin(np.pi * runs["t"] / 2) ** 2 / 2) ** 2
    for name in ("randomised", "swap_test"):
        assert_within_errors(runs[name], runs[f"{name}_stderr"], closed_form)
    combined = np.hypot(runs["randomised_stderr"], runs["swap_test_stderr"])
    assert_within_errors(runs["randomised"], combined, runs["swap_test"])
    assert combined.max() < 0.04
    assert list(drawn("randomised_purity", store).lines[0].get_ydata()) == list(runs["randomised"])


def test_the_overlap_of_two_data_sets_is_that_of_their_density_matrices(store):
    script("overlap")["main"](store, digits=(0, 1), n_samples=4)
    digits = sp.datasets.resolve("digits", resize=4)
    states = [sp.amplitude_encode(digits.X[digits.y == digit][:4]) for digit in (0, 1)]
    rho, sigma = (each.T @ each / 4 for each in states)
    expected = [np.trace(rho @ rho), np.trace(rho @ sigma), np.trace(sigma @ sigma)]
    runs = store.runs()
    assert_within_errors(runs["overlap"], runs["overlap_stderr"], expected)
    assert runs["overlap_stderr"].max() < 0.01
    assert drawn("overlap", store).images[0].get_array()[1, 0] == runs["overlap"][1]


def test_cobyla_trains_through_noise_that_lowers_the_measured_purity(store):
    grid = {"strength": (0, 0.01), "depth": (1,), "repetitions": (1000,)}
    script("noise_depth_shots")["main"](store, grid)
    clean, noisy = (store.run(run_id) for run_id in store.runs()["run_id"])
    for run in (clean, noisy):
        assert run["exact_purity"] > clean["input_purity"] + 0.05
    # A purity from 8 samples of 1,000 shots has a standard error of 0.011 at most.
    samples = store.samples(clean["run_id"])
    stderr = np.linalg.norm(samples["stderr"]) / len(samples)
    assert_within_errors(np.array(clean["purity"]), stderr, clean["exact_purity"])
    assert noisy["purity"] < noisy["exact_purity"] - TOLERANCE * 0.011
    assert list(drawn("noise_depth_shots", store).lines[0].get_xdata()) == [0, 0.01]
