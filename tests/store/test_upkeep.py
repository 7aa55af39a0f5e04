"""Merging, deleting and tagging runs, from Python and as commands."""

import itertools
import shutil

import cirq
import numpy as np
import pytest
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure import cli
from cirq_subpure.errors import StoreError
from cirq_subpure.store import Merged, Store
from tests.store.stores import FORMAT_1, add_run, contents, new_job, query, table_sizes


@pytest.fixture
def ours(tmp_path):
    return Store(tmp_path / "ours.db")


@pytest.fixture
def theirs(tmp_path):
    return Store(tmp_path / "theirs.db")


def test_a_merge_copies_each_run_once_and_leaves_the_source_alone(ours, theirs):
    older = add_run(theirs, 1, n_bits=100)
    own, unfinished = add_run(ours, 2), add_run(theirs, 3, done=False, parent_run_id=older)
    theirs.tag(older, "figure-3")
    expected, before = contents(ours) | contents(theirs), theirs.path.read_bytes()
    assert ours.merge(theirs.path) == Merged(added=[older, unfinished])
    sizes = table_sizes(ours)
    assert ours.merge(theirs) == Merged(kept=[older, unfinished])
    assert (contents(ours), table_sizes(ours)) == (expected, sizes)
    assert ours.runs()["run_id"].tolist() == [older, own, unfinished]
    assert theirs.path.read_bytes() == before
    with ours.record({"seed": 3}, "data") as record:
        assert record.evaluation("first").tolist() == [1, 1]


@pytest.mark.slow
def test_format_1_is_merged_from_and_into(ours, tmp_path):
    old = Store(shutil.copy(FORMAT_1, tmp_path))
    ours.merge(old)
    assert contents(ours) == contents(old)
    assert old.path.read_bytes() == FORMAT_1.read_bytes()
    add_run(ours, 1)
    assert len(old.merge(ours).added) == 1
    assert contents(old) == contents(ours)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "other", "outcome"),
    [
        ({}, {}, "kept"),
        ({}, {"n_jobs": 1, "done": False}, "kept"),
        ({}, {"n_jobs": 3}, "added"),
        ({}, {"shots_seed": 1}, "added"),
        ({}, {"n_jobs": 3, "done": False}, "added"),
        ({"done": False}, {"n_jobs": 3}, "updated"),
        ({"done": False}, {"n_jobs": 3, "done": False}, "updated"),
        ({"done": False}, {"n_jobs": 1}, "added"),
        ({"done": False}, {"n_jobs": 3, "shots_seed": 1}, "added"),
    ],
)
def test_a_merge_replaces_no_finished_run_and_loses_no_shot(ours, theirs, own, other, outcome):
    run_id = add_run(ours, 1, **own)
    add_run(theirs, 1, **other)
    for store in (ours, theirs):
        store.tag(run_id, "a", "b")
    expected = contents(theirs if outcome == "updated" else ours)
    if outcome != "added":
        ours.untag(run_id, "a")
        theirs.untag(run_id, "b")
    merged = ours.merge(theirs)
    if outcome == "added":
        (new_id,) = merged.added
        assert merged == Merged(added=[new_id], renamed={run_id: new_id})
        expected[new_id] = [text.replace(run_id, new_id) for text in contents(theirs)[run_id]]
    else:
        assert merged == Merged(**{outcome: [run_id]})
    assert contents(ours) == expected
    assert ours.merge(theirs) == Merged(kept=merged.added or [run_id])
    assert contents(ours) == expected


def test_a_job_in_flight_is_not_replaced_by_another_of_its_id(ours, theirs):
    with ours.record({"seed": 1}, "data") as record:
        record.save_job(new_job("job0", {"y": [5]}))
    add_run(theirs, 1)
    assert len(ours.merge(theirs).renamed) == 1
    assert ours.points(record.run_id)["y"].tolist() == [5]


def test_children_follow_a_renamed_run_though_they_began_before_it(ours, theirs):
    parent = "a" * 16
    for shots_seed, store in enumerate([ours, theirs]):
        child = add_run(store, 2, parent_run_id=parent)
        with store.record({}, "data") as classifier:
            classifier.finish({"encoder_run_id": parent})
        add_run(store, 1, run_id=parent, shots_seed=shots_seed)
    new = ours.merge(theirs).renamed
    assert ours.run(new[child])["parent_run_id"] == new[parent]
    assert ours.run(new[classifier.run_id])["encoder_run_id"] == new[parent]
    assert ours.run(child)["parent_run_id"] == parent
    assert ours.merge(theirs) == Merged(kept=list(new.values()))


def test_stores_that_merge_each_other_end_with_each_run_once(tmp_path):
    stores = [Store(tmp_path / f"{number}.db") for number in range(3)]
    for number, store in enumerate(stores):
        add_run(store, 1, shots_seed=number)
    for one, other in [*itertools.permutations(stores, 2)] * 2:
        one.merge(other)
    assert [len(store.runs()) for store in stores] == [3] * 3


def flip(store, repetitions, **results):
    """A paid experiment, whose shots differ from store to store."""
    qubit = cirq.LineQubit(0)
    backend = sp.Sampled(cirq.Simulator(seed=repetitions + len(store.path.name)), name="lab")
    with sp.experiment("h", store, backend=backend) as run:
        run.backend.run(cirq.Circuit(cirq.H(qubit), cirq.measure(qubit)), repetitions=repetitions)
        run.record(**results)
    return run.run_id


def test_one_experiment_with_other_shots_in_each_store_is_kept_twice(ours, theirs):
    run_id = flip(ours, 1000)
    assert flip(theirs, 5000) == run_id
    command = ["merge", str(theirs.path), "--store", str(ours.path)]
    output = CliRunner().invoke(cli.app, command).output
    _, new_id = ours.runs()["run_id"]
    assert output.splitlines() == [
        f"{theirs.path}: 1 run added, 0 updated, 0 here already.",
        f"Its run {run_id} differs from ours, and was added as {new_id}.",
    ]
    assert [ours.counts(each)["count"].sum() for each in (run_id, new_id)] == [1000, 5000]
    again = CliRunner().invoke(cli.app, command).output
    assert again == f"{theirs.path}: 0 runs added, 0 updated, 1 here already.\n"


def test_a_run_that_used_anothers_jobs_still_names_those_shots(ours, theirs):
    for store in (ours, theirs):
        first = flip(store, 1000)
        with pytest.warns(UserWarning, match="stored shots"):
            second = flip(store, 1000, edited=True)
    new = ours.merge(theirs).renamed
    (used,) = ours.attachment(new[second], "jobs_used")
    assert used["run_id"] == ours.run(new[second])["parent_run_id"] == new[first]
    counts = ours.counts(used["run_id"], used["job_id"])["count"].tolist()
    assert counts == theirs.counts(first)["count"].tolist() != ours.counts(first)["count"].tolist()
    assert ours.merge(theirs).added == []


def test_a_run_in_progress_is_neither_replaced_nor_deleted(ours, theirs):
    run_id = add_run(theirs, 1)
    with ours.record({"seed": 1}, "data"):
        (new_id,) = ours.merge(theirs).added
        with pytest.raises(StoreError, match="in progress"):
            ours.delete(run_id)
        assert ours.statuses() == {run_id: "running", new_id: "done"}
    assert ours.merge(theirs) == Merged(kept=[new_id])


def test_a_merge_needs_another_store(ours, theirs):
    with pytest.raises(FileNotFoundError, match=r"theirs\.db"):
        ours.merge(theirs)
    assert not ours.path.exists()
    add_run(ours, 1)
    with pytest.raises(ValueError, match="this store itself"):
        ours.merge(ours.path)


def test_deleting_a_run_leaves_what_a_store_without_it_has(ours, theirs):
    parent = add_run(ours, 1, done=False)
    ours.tag(parent, "old")
    child = add_run(ours, 2, parent_run_id=parent)
    expected = contents(ours, child)
    ours.delete(parent[:6])
    add_run(theirs, 2)
    assert (contents(ours), table_sizes(ours)) == (expected, table_sizes(theirs))
    assert ours.run(child)["parent_run_id"] == parent
    assert sorted(ours.path.parent.iterdir()) == [ours.path, theirs.path]
    with pytest.raises(ValueError, match="has no run"):
        ours.delete(parent)


def test_deleting_a_large_run_shrinks_the_file_and_keeps_the_order(ours):
    with ours.record({}, "") as large:
        large.attach("model", np.ones(200_000))
    with ours.record({}, "other") as record:
        for job_id in "zam":
            record.save_job(new_job(job_id))
    ours.delete(large.run_id)
    assert ours.path.stat().st_size < 200_000
    assert ours.jobs()["job_id"].tolist() == list("zam")
    assert query(ours, "PRAGMA integrity_check") == [("ok",)]


def test_tags_are_added_once_and_taken_off_all_or_none(ours):
    first, _ = add_run(ours, 1), add_run(ours, 2)
    ours.tag(first[:6], "z", "figure 3", "z", "'; --")
    ours.untag(first, "'; --")
    with pytest.raises(ValueError, match=r"no tag 'y'. It has \['figure 3', 'z'\]"):
        ours.untag(first, "z", "y")
    assert ours.runs()["tags"].tolist() == ["figure 3,z", ""]


@pytest.mark.parametrize("tags", [[], [""], ["a,b"], [" a"], ["a\nb"], [3], [["a"]]])
def test_a_tag_is_plain_text(ours, tags):
    with pytest.raises(ValueError, match=r"No tag|A tag must"):
        ours.tag(add_run(ours, 1), *tags)


def test_the_commands(ours, theirs):
    def subpure(*arguments, answer=None):
        return CliRunner().invoke(cli.app, [*arguments, "--store", str(ours.path)], input=answer)

    first = add_run(theirs, 1)
    second, third = add_run(theirs, 2, parent_run_id=first), add_run(theirs, 3)
    assert "3 runs added" in subpure("merge", str(theirs.path)).output
    assert "tags" not in subpure("runs").output
    subpure("tag", first, "draft", "figure-3")
    assert subpure("tag", first[:6], "draft", "--remove").output == f"{first}: figure-3\n"
    assert "figure-3" in subpure("runs").output

    refused = subpure("delete", first, answer="n\n")
    assert f"{first}: done, 2 jobs, the parent of 1 run" in refused.output
    assert refused.exit_code == subpure("delete", first).exit_code == 1
    assert subpure("delete", first, "unknown", "--yes").exit_code == 1
    assert len(ours.runs()) == 3
    subpure("delete", first[:6], first, answer="y\n")
    subpure("delete", second, "--yes")
    assert list(ours.statuses()) == [third]
