"""Holding a run: taking it up where it stopped, and noting how this attempt ends."""

import contextlib
import functools
import importlib.metadata
import platform
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cirq_subpure.errors import StoreError
from cirq_subpure.store import database, locks, packing
from cirq_subpure.store.protocol import run_id_of
from cirq_subpure.store.record import SqliteRecord
from cirq_subpure.store.writer import RunWriter

_WAIT_SECONDS = 0.1
_PACKAGES = (
    *("cirq-subpure", "cirq-core", "cirq-google", "qsimcirq", "numba"),
    *("numpy", "pandas", "scikit-learn", "scipy", "sympy"),
)


class _Claim(NamedTuple):
    """The lock on a run, and what earlier attempts at it left."""

    lock: locks.Lock
    done: bool
    evaluations: dict[str, bytes]
    job_ids: list[str]


@contextlib.contextmanager
def recording(
    path: Path, settings: Mapping[str, object], data_fingerprint: str
) -> Iterator[SqliteRecord]:
    """Holds a run for as long as the block lasts, and notes how the block ended."""
    run_id = run_id_of(settings, data_fingerprint)
    while (claim := _claim(path, run_id, settings, data_fingerprint)) is None:
        time.sleep(_WAIT_SECONDS)
    writer = RunWriter(path, run_id, holds_run=True)
    if claim.done:
        writer.stop_clock()
    try:
        yield SqliteRecord(writer, claim.done, claim.evaluations, claim.job_ids)
    except BaseException as error:
        # The first failure says more than a second one, met while noting it.
        with contextlib.suppress(StoreError, FileNotFoundError):
            _let_go(claim, writer, error)
        raise
    _let_go(claim, writer, None)


def _claim(
    path: Path, run_id: str, settings: Mapping[str, object], data_fingerprint: str
) -> _Claim | None:
    """Marks the run as running, or returns None if another holds it."""
    lock = None
    try:
        with database.writing(path, create=True) as connection:
            lock = locks.acquire(path, run_id)
            if lock is None:
                return None
            connection.execute(
                "INSERT INTO runs (run_id, started, data_fingerprint, versions, settings, status) "
                "VALUES (?, ?, ?, ?, ?, 'running') ON CONFLICT (run_id) DO UPDATE SET "
                "status = 'running', error = NULL, versions = excluded.versions "
                "WHERE status != 'done'",
                [run_id, time.time(), data_fingerprint, _versions(), packing.to_json(settings)],
            )
            return _read_claim(connection, run_id, lock)
    except BaseException:
        if lock is not None:
            lock.abandon()
        raise


def _read_claim(connection: sqlite3.Connection, run_id: str, lock: locks.Lock) -> _Claim:
    def select(columns: str, table: str) -> sqlite3.Cursor:
        return connection.execute(f"SELECT {columns} FROM {table} WHERE run_id = ?", [run_id])

    (status,) = select("status", "runs").fetchone()
    evaluations = dict(select("key, data", "evaluations"))
    job_ids = [job_id for (job_id,) in select("job_id", "jobs")]
    return _Claim(lock, status == "done", evaluations, job_ids)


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
