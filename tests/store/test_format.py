"""A store of format version 1, as an earlier release wrote it, stays readable.

It holds two real runs, one exact and one from shots. From the project's root it was made with

    subpure sweep tests/store/format_1.toml --store tests/store/format_1.db

Once the format is released, a new version gets a new fixture and this one stays as it is.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cirq
import numpy as np
import pytest

import cirq_subpure as sp


@pytest.fixture
def store(tmp_path):
    return sp.Store(shutil.copy(Path(__file__).with_name("format_1.db"), tmp_path))


def schema(store):
    with closing(sqlite3.connect(store.path)) as connection:
        queries = ("PRAGMA application_id", "PRAGMA user_version", "SELECT sql FROM sqlite_master")
        return [set(connection.execute(query)) for query in queries]


def test_once_written_it_has_the_schema_of_a_new_store(store, tmp_path):
    fresh = sp.Store(tmp_path / "fresh.db")
    assert schema(store)[:2] == [{(0x53756250,)}, {(1,)}]
    for each in (fresh, store):
        with each.record({}, ""):
            pass
    assert schema(store)[:2] == [{(0x53756250,)}, {(2,)}]
    assert schema(fresh) == schema(store)


def test_its_tables_agree_with_each_other(store, tmp_path):
    runs = store.runs().set_index("run_id")
    assert runs[["backend", "status"]].to_numpy().tolist() == [["exact", "done"], ["shots", "done"]]
    assert set(store.steps()["run_id"]) == set(runs.index)
    purities = store.samples().query("split == 'test'").groupby("run_id")["purity"].mean()
    np.testing.assert_allclose(purities[runs.index], runs["purity"])

    jobs = store.jobs().set_index("job_id")
    shots = store.counts().groupby("job_id")["count"].sum()
    assert shots[jobs.index].tolist() == (jobs["points"] * jobs["repetitions"]).tolist()
    assert shots.sum() == runs["total_repetitions"].sum() > 0
    assert len(store.export(tmp_path / "out")) == 6


def test_its_jobs_hold_a_circuit_and_a_value_for_each_symbol(store):
    symbols = {
        circuit_id: cirq.parameter_names(cirq.read_json(json_text=text))
        for circuit_id, text in store.circuits().to_numpy()
    }
    for run_id, job_id in store.jobs()[["run_id", "job_id"]].to_numpy():
        job = store.job(run_id, job_id)
        data, settings = job.sweep["data"], job.sweep["settings"]
        assert symbols[job.circuit_id] <= {*data["names"], *settings["names"]}
        assert len(data["values"]) * len(settings["values"]) == job.counts.n_points


def test_its_models_load_and_the_exact_one_predicts_as_it_did(store):
    X, _ = sp.datasets.bars_and_stripes(4, random_state=0)
    exact, _ = run_ids = store.runs()["run_id"]
    for run_id in run_ids:
        assert all(store.attachment(run_id, name) is not None for name in store.attachments(run_id))
        assert len(sp.load_model(store, run_id).predict(X)) == len(X)
    samples = store.samples(exact).query("split == 'test'")
    predicted = sp.load_model(store, exact).predict(X[samples["sample"]])
    assert predicted.tolist() == samples["predicted"].tolist()


def test_its_shots_can_be_analysed_again(store):
    _, sampled = store.runs()["run_id"]
    stored, again = store.samples(sampled).set_index("sample"), sp.reanalyse(store, sampled)
    for column in ("input_purity", "purity", "acceptance"):
        np.testing.assert_allclose(again[column], stored[column])
