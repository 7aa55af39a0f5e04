"""A store of format version 2, which `make_format_2.py` wrote, stays readable."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cirq_subpure as sp


@pytest.fixture
def store(tmp_path):
    return sp.Store(shutil.copy(Path(__file__).with_name("format_2.db"), tmp_path))


def test_it_has_its_parents_tags_and_totals(store, tmp_path):
    runs, jobs = store.runs(), store.jobs()
    assert list(runs["backend"]) == ["exact", "shots", "shots", "fridge"]
    assert set(runs["release"]) == {"0.2.0"}
    assert (runs["tags"][0], runs["parent_run_id"][2]) == ("figure-3", runs["run_id"][0])
    assert runs["total_repetitions"].sum() == store.counts()["count"].sum()
    assert runs["n_jobs"].sum() == len(jobs)
    assert len(store.export(tmp_path / "out")) == 6


def test_it_has_its_attempts_and_its_wide_counts(store):
    run_id = store.runs()["run_id"][3]
    assert list(store.jobs(run_id)["attempt"]) == [1, 2]
    joined = store.counts(run_id).merge(store.points(run_id))
    assert joined[["t", "outcome", "count"]].to_numpy().tolist() == [[1, 2**70 - 1, 5]]


def test_its_model_and_its_shots_give_the_stored_figures(store):
    exact, shots, child, _ = store.runs()["run_id"]
    stored = store.samples(exact).set_index("sample")
    again = sp.apply(store, exact, "bas:4").loc[stored.index]
    np.testing.assert_allclose(again["fidelity"], stored["fidelity"])
    assert list(again["predicted"]) == list(stored["predicted"])
    for run_id in (shots, child):
        purities = sp.reanalyse(store, run_id)["purity"]
        assert purities.mean() == pytest.approx(store.run(run_id)["purity"])
