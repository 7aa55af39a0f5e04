"""Values past SQLite's limit, and frames past the machine's."""

import sqlite3
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pytest

from cirq_subpure import limits
from cirq_subpure.errors import LimitError, StoreError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import Store, database, export, frames
from tests.store.stores import contents, new_job, table_sizes

LIMIT = 10_000


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "runs.db")


@pytest.fixture
def low_limit(monkeypatch):
    def connect(*arguments, original=database.connect, **options):
        connection = original(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LIMIT)
        return connection

    monkeypatch.setattr(database, "connect", connect)
    monkeypatch.setattr(database, "_PIECE_BYTES", LIMIT // 2)


def distinct_counts(n_entries):
    zeros = np.zeros(n_entries, np.int64)
    return Counts(1, 20, zeros, np.arange(n_entries), zeros + 1)


@pytest.mark.usefixtures("low_limit")
def test_arrays_and_counts_past_the_limit_are_stored_merged_and_deleted(store, tmp_path):
    array = np.random.default_rng(0).random(LIMIT)
    with store.record({}, "") as record:
        record.attach("model", array)
        record.attach("again", array)
        record.add_samples("test", pd.DataFrame({"sample": range(LIMIT), "purity": array}))
        record.add_evaluation("large", array)
        record.save_job(new_job("a", {"x": array}))
        # Longer counts that are replaced must leave no piece behind.
        record.end_job("a", distinct_counts(3 * LIMIT))
        record.end_job("a", distinct_counts(LIMIT))
    np.testing.assert_array_equal(store.attachment(record.run_id, "model"), array)
    np.testing.assert_array_equal(store.samples()["purity"], array)
    np.testing.assert_array_equal(store.points(record.run_id)["x"], array)
    assert store.counts()["outcome"].tolist() == list(range(LIMIT))
    other = Store(tmp_path / "other.db")
    other.merge(store)
    assert contents(other) == contents(store)
    assert table_sizes(store)["pieces"] > 0
    store.delete(record.run_id)
    assert not any(table_sizes(store).values())


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda record, text: record.attach("notes", text), "attachment 'notes'"),
        (lambda record, text: record.save_job(new_job("b", circuit_json=text)), "circuit of"),
        (lambda record, text: record.save_job(new_job("b", detail={"a": text})), "detail of"),
        (lambda record, text: record.finish({"a": text}), "metrics"),
        (
            lambda record, text: record.add_samples("test", pd.DataFrame({"sample": [text]})),
            "split 'test'",
        ),
    ],
)
def test_text_past_the_limit_is_refused_by_name_and_its_batch_is_kept(store, write, name):
    with (
        pytest.raises(StoreError, match=f"{name}.* would take 10,"),
        store.record({}, "") as record,
    ):
        record.save_job(new_job("a"), durable=False)
        record.end_job("a", distinct_counts(5), durable=False)
        write(record, "x" * LIMIT)
    assert store.jobs()["status"].tolist() == ["done"]
    assert store.statuses() == {record.run_id: "failed"}


def with_many_counts(store, n_jobs, n_entries):
    with store.record({}, "") as record:
        for number in range(n_jobs):
            record.save_job(new_job(str(number)), durable=False)
            record.end_job(str(number), distinct_counts(n_entries), durable=False)
    return record.run_id


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_counts_take_no_more_memory_than_was_checked_for(store, monkeypatch):
    with_many_counts(store, 20, 20_000)
    checked = []
    monkeypatch.setattr(limits, "check_memory", lambda n_bytes, *_: checked.append(n_bytes))
    assert 0.7 < peak_bytes(store.counts) / checked[0] <= 1


def test_an_export_never_holds_all_the_counts(store, monkeypatch):
    with_many_counts(store, 20, 20_000)
    monkeypatch.setattr(export, "BATCH_BYTES", 50_000)
    batches = export.in_batches(store.path, frames.COUNTS)
    assert peak_bytes(lambda: sum(map(len, batches))) < peak_bytes(store.counts) / 3


def test_counts_that_would_not_fit_are_refused_with_advice(store, monkeypatch):
    run_id = with_many_counts(store, 20, 50_000)
    monkeypatch.setattr(limits, "MEMORY_SHARE", 2e7 / psutil.virtual_memory().total)
    with pytest.raises(LimitError, match=r"1,000,000 rows of counts.*one job at a time"):
        store.counts()
    assert len(store.counts(run_id, "0")) == 50_000
