import copy
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure import __version__
from cirq_subpure.cost import Cost
from cirq_subpure.errors import StoreError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import Store, packing
from cirq_subpure.store.store import run_id_of
from tests.store.stores import add_run, contents, new_job, table_sizes


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "what? a #store 100%.db")


def begin(record, job_id, *, durable=True, **changes):
    job = new_job(job_id, {"x": [0, 1, 2]}, circuit_json='{"a": 1}', **changes)
    record.save_job(job, durable=durable)


def some_counts(seed=0):
    return Counts.from_bits(np.random.default_rng(seed).integers(0, 2, (3, 50, 4)))


def test_a_run_is_named_by_its_settings_and_its_data():
    name = run_id_of({"depth": 3, "g": [1, 2]}, "abc")
    assert name == run_id_of({"g": (1, 2), "depth": np.int64(3)}, "abc")
    assert name != run_id_of({"depth": 3, "g": [1, 2]}, "abd")
    assert name != run_id_of({"depth": "3", "g": [1, 2]}, "abc")


def test_a_finished_run_is_a_row_with_settings_metrics_and_versions(store):
    with store.record({"depth": 3, "data": "'; DROP TABLE runs; --"}, "abc") as record:
        assert not record.done
        assert store.runs()["status"].tolist() == ["running"]
        record.finish({"purity": np.float32(0.5), "n_train": np.int64(4)})
    row = store.runs().iloc[0]
    assert (row["status"], row["depth"], row["purity"], row["n_train"]) == ("done", 3, 0.5, 4)
    assert row["data"] == "'; DROP TABLE runs; --"
    assert f'"numpy":"{np.__version__}"' in row["versions"]
    assert 0 < row["seconds"] <= (row["finished"] - row["started"]).total_seconds() + 0.01
    assert np.isnan(row["fidelity"])
    assert store.run(record.run_id[:4])["fidelity"] is None
    assert list(store.path.parent.iterdir()) == [store.path]


def test_opening_a_finished_run_changes_nothing(store):
    with store.record({}, "") as record:
        record.finish({"purity": 1.0})
    before = store.runs()
    with pytest.raises(KeyError), store.record({}, "") as again:
        assert again.done
        raise KeyError
    pd.testing.assert_frame_equal(store.runs(), before)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ValueError("two\nlines"), "failed", "ValueError: two lines"),
        (KeyboardInterrupt(), "interrupted", None),
    ],
)
def test_an_exception_keeps_the_work_and_the_next_attempt_replays_it(store, error, status, message):
    with pytest.raises(type(error)), store.record({}, "") as record:
        record.add_step("encoder", {"step": 0, "loss": 0.5})
        record.add_evaluation("first", np.array([0.1, np.pi]))
        raise error
    row = store.run(record.run_id)
    assert (row["status"], row["error"]) == (status, message)

    with store.record({}, "") as record:
        assert record.evaluation("first").tolist() == [0.1, np.pi]
        assert record.evaluation("second") is None
        record.add_step("encoder", {"step": 0, "loss": 0.5})
        record.add_step("encoder", {"step": 1, "loss": 0.25, "gradient_norm": 2.0})
        record.finish({})
    assert store.steps()["loss"].tolist() == [0.5, 0.25]
    assert store.steps()["gradient_norm"].iloc[1] == 2
    assert store.run(record.run_id)["error"] is None
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("SELECT * FROM evaluations").fetchall() == []


def test_a_run_left_unfinished_is_not_done(store):
    with store.record({}, "") as record:
        pass
    assert store.statuses() == {record.run_id: "interrupted"}


def test_a_job_is_in_the_file_as_soon_as_each_call_returns(store):
    counts = some_counts()
    with store.record({}, "") as record:
        assert record.job(record.run_id, "a") is None
        begin(record, "a", detail={"remote": 1})
        assert store.jobs()["status"].tolist() == ["submitted"]
        record.end_job("a", "timed out")
        assert store.job(record.run_id, "a").error == "timed out"
        begin(record, "a", detail={"remote": 2})
        record.end_job("a", counts)
        assert store.job(record.run_id, "a").detail == {"remote": 2}
        # A stored job that is used again takes new labels, and keeps its counts.
        begin(record, "a", detail={"remote": 3}, status="done")
        begin(record, "b")
        job = store.job(record.run_id, "a")
    assert (job.status, job.detail, job.error, job.repetitions) == ("done", {"remote": 3}, None, 50)
    np.testing.assert_array_equal(job.sweep["data"]["values"], [[0], [1], [2]])
    assert store.circuit(job.circuit_id) == '{"a": 1}'
    assert len(store.circuits()) == 1
    assert store.jobs()["sequence"].tolist() == [0, 1]
    assert store.counts(job_id="b").empty
    stored = store.counts(record.run_id, "a")
    pd.testing.assert_frame_equal(stored[["point", "outcome", "count"]], counts.to_frame())


def test_batched_jobs_can_be_found_at_once_and_survive_an_interruption(store):
    with pytest.raises(KeyboardInterrupt), store.record({}, "") as record:
        for job_id in "ab":
            begin(record, job_id, durable=False)
            record.end_job(job_id, some_counts(), durable=False)
            assert record.job(record.run_id, "a").status == "done"
        begin(record, "c", durable=False)
        raise KeyboardInterrupt
    assert store.jobs()["status"].tolist() == ["done", "done", "submitted"]


@given(
    st.dictionaries(st.tuples(st.integers(0, 4), st.integers(0, 2**58)), st.integers(1, 2**40)),
)
def test_counts_survive_packing(entries):
    rows = sorted((*key, count) for key, count in entries.items())
    counts = Counts(5, 59, *np.array(rows, np.int64).reshape(-1, 3).T)
    unpacked = packing.unpack_counts(packing.pack_counts(counts), 59)
    assert unpacked.n_points == 5
    pd.testing.assert_frame_equal(unpacked.to_frame(), counts.to_frame())


def test_attachments_come_back_as_they_went_in(store):
    arrays = [np.array([[1j, 2]]), np.array(["01", "é"]), np.array([1, "a"], object), np.empty(0)]
    with store.record({}, "") as record:
        record.attach("model", {"arrays": arrays, "plain": [1, None, {"x": 0.1}], "phase": 1j})
        assert record.attachment("model")["phase"] == 1j
        assert record.attachment("other") is None
        with pytest.raises(ValueError, match="type object"):
            record.attach("bad", object())
        with pytest.raises(ValueError, match="key 1"):
            record.attach("bad", {1: 2})
    model = store.attachment(record.run_id, "model")
    assert model["plain"] == [1, None, {"x": 0.1}]
    for stored, original in zip(model["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(stored, original, strict=True)
    with pytest.raises(ValueError, match=r"no 'other' attached. It has \['model'\]"):
        store.attachment(record.run_id, "other")


def test_copies_of_a_store_are_that_store(store):
    assert pickle.loads(pickle.dumps(store)) == copy.deepcopy(store) == Store(store)


def test_no_column_of_samples_is_lost_to_another_of_its_name(store):
    with store.record({}, "") as record:
        record.add_samples("mine", pd.DataFrame({"sample": [0, 1], "split": ["train", "test"]}))
        with pytest.raises(ValueError, match="a name of its own"):
            record.add_samples("twice", pd.DataFrame([[0, 1, 2]], columns=["sample", "x", "x"]))
    found = store.samples()[["split", "sample_split"]]
    assert found.to_numpy().tolist() == [["mine", "train"], ["mine", "test"]]


def test_a_finished_run_never_changes(store):
    with store.record({"seed": 1}, "data") as stale:
        pass
    add_run(store, 1)
    before = contents(store)
    with store.record({"seed": 1}, "data") as record:
        record.add_step("encoder", {"step": 9})
        record.add_samples("test", pd.DataFrame({"sample": [9]}))
        record.attach("model", 9)
        record.fail("KeyError")
        record.finish({"purity": 9})
        for write in (lambda: begin(record, "new"), lambda: record.end_job("job0", "late")):
            with pytest.raises(StoreError, match="has finished, so it takes no more jobs"):
                write()
    with pytest.raises(StoreError, match="has ended"):
        stale.attach("model", 9)
    assert contents(store) == before
    store.delete(stale.run_id)
    with pytest.raises(StoreError, match="has ended"):
        begin(stale, "new")
    assert not any(table_sizes(store).values())


def test_threads_share_a_record(store):
    def write(number):
        record.add_step("encoder", {"step": number})
        begin(record, str(number))

    with store.record({}, "") as record, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(20)))
    assert sorted(store.steps()["step"]) == store.jobs()["sequence"].tolist() == list(range(20))


def test_a_list_attached_in_parts_comes_back_whole(store):
    with store.record({}, "") as record:
        for name, value in [("rows", [0]), ("rows/b", [1]), ("rows/a", [2]), ("rows/b", [3, 4])]:
            record.attach(name, value)
        neighbours = ["rows.x", "rows0", "rows_x"]
        for name in neighbours:
            record.attach(name, [9])
        assert record.attachment("rows/a") == [2]
        assert record.attachment("rows") == [0, 2, 3, 4]
    assert store.attachment(record.run_id, "rows") == [0, 2, 3, 4]
    assert store.attachments(record.run_id) == ["rows", *neighbours]


def test_a_durable_attachment_is_in_the_file_as_soon_as_the_call_returns(store):
    with store.record({}, "") as record:
        record.attach("spent", 5, durable=True)
        assert store.attachment(record.run_id, "spent") == 5


def test_taking_up_a_run_updates_its_settings_until_it_is_done(store):
    def summaries():
        return [
            (r.run_id, r.is_done, r.release, r.settings, r.chosen) for r in store.runs_on("abc")
        ]

    assert summaries() == []
    assert not store.path.exists()
    with store.record({}, "other") as parent:
        pass
    name = "0123456789abcdef"
    with store.record({"budget": 1}, "abc", run_id=name, chosen=[], parent_run_id=parent.run_id):
        assert summaries() == [(name, False, __version__, {"budget": 1}, [])]
    for budget in (2, 3):
        with store.record({"budget": budget}, "abc", run_id=name, chosen=["budget"]) as record:
            if not record.done:
                record.finish({})
    assert summaries() == [(name, True, __version__, {"budget": 2}, ["budget"])]
    assert store.run(name)["parent_run_id"] == parent.run_id
    with pytest.raises(ValueError, match="16 hexadecimal"), store.record({}, "", run_id="mine"):
        pass


def test_a_record_lists_what_the_run_held_when_it_was_taken_up(store):
    steps = [{"step": 0, "attempt": attempt, "loss": 1 / attempt} for attempt in (1, 2)]
    with store.record({}, "") as record:
        for row in steps:
            record.add_step("encoder", row)
        begin(record, "z", processor_seconds=1.5)
        record.end_job("z", some_counts())
        begin(record, "a", stage="classifier", attempt=2, backend="qvm")
        assert record.steps == record.jobs == []
    with store.record({}, "") as record:
        begin(record, "later")
        jobs = pickle.loads(pickle.dumps(record.jobs))
    assert record.steps == [("encoder", steps[0]), ("encoder", steps[1])]
    assert [(j.job_id, j.backend, j.stage, j.attempt, j.status, j.cost) for j in jobs] == [
        ("z", "shots", "encoder", 1, "done", Cost(150, 1.5, 1, 3)),
        ("a", "qvm", "classifier", 2, "submitted", Cost(150, 0, 1, 3)),
    ]
    assert store.steps()["attempt"].tolist() == [1, 2]
    assert store.jobs()["backend"].tolist() == ["shots", "qvm", "shots"]
    assert set(store.jobs()["circuit_id"]) == {packing.digest(b'{"a": 1}')}
