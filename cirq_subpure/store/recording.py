"""Holding a run: taking it up where it stopped, and noting how this attempt ends."""

import contextlib
import functools
import importlib.metadata
import json
import platform
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cirq_subpure import __version__
from cirq_subpure.errors import StoreError
from cirq_subpure.store import database, locks, packing
from cirq_subpure.store.protocol import JobSummary, Progress, StoredStep
from cirq_subpure.store.record import SqliteRecord
from cirq_subpure.store.writer import RunWriter

_WAIT_SECONDS = 0.1
_PACKAGES = (
    *("cirq-subpure", "cirq-core", "cirq-google", "qsimcirq", "numba"),
    *("numpy", "pandas", "scikit-learn", "scipy", "sympy"),
)
_CLAIM = """
INSERT INTO runs (
    run_id, started, data_fingerprint, versions, release, parent_run_id, chosen, settings, status)
VALUES (
    :run_id, :started, :data_fingerprint, :versions, :release, :parent_run_id, :chosen, :settings,
    'running')
ON CONFLICT (run_id) DO UPDATE
SET status = 'running', error = NULL, metrics = '{}', versions = :versions, release = :release,
    data_fingerprint = :data_fingerprint, settings = :settings, chosen = :chosen,
    parent_run_id = coalesce(:parent_run_id, parent_run_id)
WHERE status != 'done'
"""


class NewRun(NamedTuple):
    """The arguments of `Store.record`."""

    run_id: str
    settings: Mapping[str, object]
    data_fingerprint: str
    chosen: Sequence[str] | None
    parent_run_id: str | None


class _Claim(NamedTuple):
    """The lock on a run, and what earlier attempts at it left."""

    lock: locks.Lock
    done: bool
    evaluations: dict[str, bytes]
    progress: Progress


@contextlib.contextmanager
def recording(path: Path, run: NewRun) -> Iterator[SqliteRecord]:
    """Holds a run for as long as the block lasts, and notes how the block ended."""
    # The id is part of its lock file's name, and no id may be a prefix of another.
    if not re.fullmatch("[0-9a-f]{16}", run.run_id):
        raise ValueError(f"run_id must be 16 hexadecimal digits, got {run.run_id!r}.")
    while (claim := _claim(path, run)) is None:
        time.sleep(_WAIT_SECONDS)
    writer = RunWriter(path, run.run_id)
    if claim.done:
        writer.stop_clock()
    try:
        yield SqliteRecord(writer, claim.done, claim.progress, claim.evaluations)
    except BaseException as error:
        # The first failure says more than a second one, met while noting it.
        with contextlib.suppress(StoreError, FileNotFoundError):
            _let_go(claim, writer, error)
        raise
    _let_go(claim, writer, None)


def _claim(path: Path, run: NewRun) -> _Claim | None:
    """Marks the run as running, or returns None if another holds it."""
    columns = run._asdict() | {
        "settings": packing.to_json(run.settings),
        "chosen": None if run.chosen is None else packing.to_json(list(run.chosen)),
        "versions": _versions(),
        "release": __version__,
    }
    lock = None
    try:
        with database.writing(path, create=True) as connection:
            lock = locks.acquire(path, run.run_id)
            if lock is None:
                return None
            connection.execute(_CLAIM, columns | {"started": time.time()})
            return _read_claim(connection, run.run_id, lock)
    except BaseException:
        if lock is not None:
            lock.abandon()
        raise


def _read_claim(connection: sqlite3.Connection, run_id: str, lock: locks.Lock) -> _Claim:
    def select(columns: str, table: str) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM {table} WHERE run_id = ? ORDER BY rowid"
        return connection.execute(query, [run_id])

    (status,) = select("status", "runs").fetchone()
    evaluations = dict(select("key, data", "evaluations"))
    jobs = tuple(map(JobSummary._make, select(", ".join(JobSummary._fields), "jobs")))
    steps = tuple(
        StoredStep(stage, json.loads(value) | {"attempt": attempt, "step": step})
        for stage, attempt, step, value in select("stage, attempt, step, value", "steps")
    )
    return _Claim(lock, status == "done", evaluations, Progress(jobs, steps))


def _let_go(claim: _Claim, writer: RunWriter, error: BaseException | None) -> None:
    """Writes what is left and frees the run. If it is still running, it gets its last status."""
    status, message = "interrupted", None
    if isinstance(error, Exception):
        status, message = "failed", packing.error_line(error)
    # The record may outlive the block by far, and there is no more to replay.
    claim.evaluations.clear()
    with contextlib.closing(claim.lock), writer.closing() as connection:
        claim.lock.release()
        update = "UPDATE runs SET status = ?, error = ? WHERE run_id = ? AND status = 'running'"
        connection.execute(update, [status, message, writer.run_id])


@functools.cache
def _versions() -> str:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return packing.to_json(versions)
