"""Format 1 reads the same before its migration, after it, and after one that broke off."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store, database
from tests.store.stores import FORMAT_1, contents, query
from tests.store.test_safety import posix_only

# Migrates a fresh copy of the store again and again, each time killed one statement later.
KILLED_AT_EACH_STATEMENT = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from cirq_subpure.store import database

def migrate(path, last, connect=database.connect):
    statements = itertools.count()

    def die(statement):
        if next(statements) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed(*arguments, **options):
        connection = connect(*arguments, **options)
        # With so small a cache, changed pages reach the file long before the commit.
        connection.execute("PRAGMA cache_size = 1")
        connection.set_trace_callback(die)
        return connection

    database.connect = doomed
    with database.writing(path):
        pass

for last in itertools.count():
    path = Path(shutil.copy(sys.argv[1], f"{sys.argv[2]}/{last}.db"))
    if os.fork() == 0:
        migrate(path, last)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    print(code, flush=True)
    if code >= 0:
        break
"""


@pytest.fixture
def store(tmp_path):
    return Store(shutil.copy(FORMAT_1, tmp_path))


def version(store):
    return query(store, "PRAGMA user_version")[0][0]


def migrate(store):
    run_id = store.runs()["run_id"][0]
    with store.record({}, "", run_id=run_id):
        pass


def test_reading_fills_in_the_new_columns_and_leaves_the_file_alone(store, tmp_path):
    runs, jobs = store.runs(), store.jobs()
    ((n_jobs, n_points),) = query(store, "SELECT count(*), sum(points) FROM jobs")
    assert runs[["n_jobs", "n_points"]].to_numpy().tolist() == [[0, 0], [n_jobs, n_points]]
    assert runs[["release", "tags"]].to_numpy().tolist() == [["0.1.0", ""]] * 2
    assert runs["parent_run_id"].isna().all()
    new = jobs[["backend", "stage", "attempt", "processor_seconds"]].drop_duplicates()
    assert new.to_numpy().tolist() == [["shots", "", 1, 0]]
    assert set(store.steps()["attempt"]) == {1}
    summary = store.runs_on(runs["data_fingerprint"][0])[0]
    assert (summary.is_done, summary.release, summary.chosen) == (True, "0.1.0", None)
    contents(store)
    store.export(tmp_path / "out")
    assert store.path.read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.slow
def test_the_first_write_migrates_it_and_changes_nothing_that_is_read(store):
    # Python writes NaN in JSON, and a run of the user's own has no backend.
    settings = json.dumps({"rate": float("nan")})
    query(store, f"UPDATE runs SET settings = '{settings}', metrics = '{{\"n_jobs\":NaN}}'")
    before = contents(store)
    assert set(store.jobs()["backend"]) == {""}
    migrate(store)
    assert version(store) == 2
    assert contents(store) == before
    assert query(store, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
@posix_only
def test_a_kill_at_any_statement_leaves_the_store_as_it_was(tmp_path):
    command = [sys.executable, "-c", KILLED_AT_EACH_STATEMENT, FORMAT_1, tmp_path]
    *killed, last = map(int, subprocess.check_output(command).split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    paths = [tmp_path / f"{number}.db" for number in range(len(killed))]
    assert sum(path.read_bytes() != FORMAT_1.read_bytes() for path in paths) > 10
    for path in paths:
        # Opening it undoes the half-made write.
        store = Store(path)
        assert path.read_bytes() == FORMAT_1.read_bytes()
        migrate(store)
        assert version(store) == 2
    assert contents(store) == contents(Store(FORMAT_1))


@posix_only
@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 1, 1.02])
def test_a_full_disk_leaves_the_store_as_it_was(store, share):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * store.path.stat().st_size), limits[1]))
    try:
        with pytest.raises(StoreError, match="Free some space"):
            migrate(store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store.runs()
    assert store.path.read_bytes() == FORMAT_1.read_bytes()
    migrate(store)
    assert version(store) == 2


def test_it_is_not_migrated_under_a_run_of_the_older_release(store):
    run_id = store.runs()["run_id"][1]
    query(store, f"UPDATE runs SET status = 'running' WHERE run_id = '{run_id}'")
    with closing(database.acquire_lock(store.path, run_id)):
        with pytest.raises(StoreError, match=f"older cirq-subpure is doing the run {run_id}"):
            store.tag(run_id, "mine")
        assert version(store) == 1
    with store.record({}, "", run_id=run_id) as record:
        assert len(record.jobs) == len(store.jobs())
