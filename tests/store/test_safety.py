"""Other processes, dead processes, full disks and files that are not ours."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store, database
from tests.store.stores import FORMAT_1, contents

posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX permissions and limits.")


def start(code, path):
    script = f"import sys\nfrom cirq_subpure.store import *\nstore = Store(sys.argv[1])\n{code}"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", script, path], stdout=pipe, stdin=pipe, text=True
    )


def made(path):
    store = Store(path)
    with store.record({"seed": 0}, "") as record:
        record.finish({"purity": 1.0})
    return store


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)


def test_reading_a_missing_store_does_not_create_it(tmp_path):
    store = Store(tmp_path / "runs.db")
    for read in (store.runs, store.counts, lambda: store.export(tmp_path / "out")):
        with pytest.raises(FileNotFoundError, match="There is no store at"):
            read()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("a,b\n1,2\n" * 100), "not a cirq-subpure store"),
        (lambda path: path.write_text("\n"), "not a cirq-subpure store"),
        (lambda path: execute(path, "CREATE TABLE runs (x)"), "not a cirq-subpure store"),
        (lambda path: execute(path, "PRAGMA journal_mode = WAL"), "not a cirq-subpure store"),
        (lambda path: execute(made(path), "PRAGMA user_version = 3"), "version 3, newer.*Upgrade"),
        (lambda path: os.truncate(made(path), 5000), "damaged"),
    ],
)
def test_a_file_we_cannot_use_is_refused_and_left_alone(tmp_path, spoil, message):
    store = Store(path := tmp_path / "runs.db")
    spoil(path)
    before = path.read_bytes()
    for use in (lambda: Store(path), store.runs, lambda: store.record({}, "").__enter__()):
        with pytest.raises(StoreError, match=message):
            use()
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        Store(tmp_path)


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("make", [made, lambda path: Store(shutil.copy(FORMAT_1, path))])
@pytest.mark.parametrize(
    ("file_mode", "folder_mode"), [(0o444, 0o555), (0o444, 0o777), (0o666, 0o555)]
)
def test_a_read_only_store_is_read_but_not_written(make, file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        store = make(Path(folder, "runs.db"))
        expected, before = contents(store), store.path.read_bytes()
        store.path.chmod(file_mode)
        Path(folder).chmod(folder_mode)
        user = os.geteuid()
        # Root may write to anything.
        os.seteuid(user or 65534)
        try:
            assert contents(store) == expected
            with pytest.raises(StoreError, match=r"may write to|writable"), store.record({}, ""):
                pass
        finally:
            os.seteuid(user)
        assert store.path.read_bytes() == before
        assert list(Path(folder).iterdir()) == [store.path]


@posix_only
def test_a_full_disk_is_an_error_that_loses_nothing_written_before(tmp_path):
    import resource

    store = made(tmp_path / "runs.db")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(StoreError, match="Free some space"), store.record({}, "") as record:
            before = store.path.read_bytes()
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
            record.attach("model", np.ones(100_000))
            record.finish({})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.path.read_bytes() == before
    assert store.runs()["status"].tolist() == ["done", "interrupted"]
    with store.record({}, "") as record:
        record.attach("model", np.ones(100_000))
        record.finish({})
    assert store.runs()["status"].tolist() == ["done", "done"]
    assert list(tmp_path.iterdir()) == [store.path]


def test_a_killed_holder_frees_its_run_and_keeps_its_jobs(tmp_path):
    code = """
with store.record({}, "") as record:
    record.save_job(StoredJob(
        job_id="a", purpose="", backend="", circuit_id="", points=1, repetitions=1,
        processor_seconds=0, detail={}))
    store.runs()
    print(record.run_id, flush=True)
    input()
"""
    store = Store(tmp_path / "runs.db")
    with start(code, store.path) as holder:
        run_id = holder.stdout.readline().strip()
        database.remove_leftover_locks(store.path)
        assert store.statuses() == {run_id: "running"}
        holder.kill()
    assert store.statuses() == {run_id: "interrupted"}
    with store.record({}, "") as record:
        assert record.job(record.run_id, "a").status == "submitted"
    assert list(tmp_path.iterdir()) == [store.path]


@pytest.mark.slow
def test_two_writers_and_a_reader_lose_nothing_and_do_no_run_twice(tmp_path):
    code = """
print(flush=True)
input()
for seed in range(40):
    with store.record({"seed": seed}, "") as record:
        if not record.done:
            print(seed)
            for step in range(3):
                record.add_step("encoder", {"step": step, "loss": seed})
            record.finish({"purity": seed})
assert not {"cirq", "numba"} & set(sys.modules)
"""
    store = Store(tmp_path / "runs.db")
    with start(code, store.path) as first, start(code, store.path) as second:
        for writer in (first, second):
            writer.stdout.readline()
        for writer in (first, second):
            print(file=writer.stdin, flush=True)
        while first.poll() is None or second.poll() is None:
            if store.path.exists():
                assert set(store.statuses().values()) <= {"running", "done"}
            time.sleep(0.005)
        seeds = (first.stdout.read() + second.stdout.read()).split()
    assert first.returncode == second.returncode == 0
    assert sorted(map(int, seeds)) == store.runs()["purity"].tolist() == list(range(40))
    assert len(store.steps()) == 120
    assert list(tmp_path.iterdir()) == [store.path]


def test_threads_do_no_run_twice(tmp_path):
    store = Store(tmp_path / "runs.db")

    def work(_):
        with store.record({}, "") as record:
            if record.done:
                return 0
            time.sleep(0.05)
            record.finish({})
            return 1

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(work, range(3))) == 1


def test_readers_take_no_one_for_the_holder_of_a_leftover_lock(tmp_path):
    store = made(tmp_path / "runs.db")
    database.acquire_lock(store.path, "left").close()
    files = sorted(tmp_path.iterdir())
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(database.is_held, [store.path] * 1000, ["left", "absent"] * 500))
    assert sorted(tmp_path.iterdir()) == files
