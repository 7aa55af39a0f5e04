"""The SQLite file: its schema, its transactions, and what its failures mean."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cirq_subpure.errors import StoreError

APPLICATION_ID = int.from_bytes(b"SubP")
FORMAT_VERSION = 1
_PATIENCE_SECONDS = 600

# SQL, and the values of its parameters.
Statement = tuple[str, Sequence[object] | Mapping[str, object]]

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE runs (
    run_id TEXT NOT NULL PRIMARY KEY, status TEXT NOT NULL, error TEXT,
    started REAL NOT NULL, finished REAL, seconds REAL NOT NULL DEFAULT 0,
    data_fingerprint TEXT NOT NULL, versions TEXT NOT NULL,
    settings TEXT NOT NULL, metrics TEXT NOT NULL DEFAULT '{{}}');
CREATE TABLE steps (
    run_id TEXT NOT NULL, stage TEXT NOT NULL, step INTEGER NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (run_id, stage, step));
CREATE TABLE samples (
    run_id TEXT NOT NULL, split TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (run_id, split));
CREATE TABLE jobs (
    run_id TEXT NOT NULL, job_id TEXT NOT NULL, sequence INTEGER NOT NULL, purpose TEXT NOT NULL,
    status TEXT NOT NULL, circuit_id TEXT NOT NULL, points INTEGER NOT NULL,
    repetitions INTEGER NOT NULL, n_bits INTEGER, detail TEXT NOT NULL, error TEXT,
    started REAL NOT NULL, seconds REAL, sweep TEXT NOT NULL,
    PRIMARY KEY (run_id, job_id), UNIQUE (run_id, sequence));
CREATE TABLE counts (
    run_id TEXT NOT NULL, job_id TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run_id, job_id));
CREATE TABLE circuits (circuit_id TEXT NOT NULL PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE attachments (
    run_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (run_id, name));
CREATE TABLE arrays (array_id TEXT NOT NULL PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE evaluations (
    run_id TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run_id, key))
"""


def connect(path: Path, mode: str, *, timeout: float = 0.2) -> sqlite3.Connection:
    """Opens `path` in one of SQLite's modes: `ro`, `rw` or `rwc`."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
    )


def is_busy(error: sqlite3.Error) -> bool:
    """Whether `error` only says that another connection holds a lock."""
    return _primary_code(error) == sqlite3.SQLITE_BUSY


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of the store, which no writer can change while it lasts."""
    _check_exists(path)
    # `rw` falls back to read-only, and can undo a transaction that a killed writer left half done.
    with _as_store_errors(path), contextlib.closing(connect(path, "rw")) as connection:
        connection.execute("BEGIN")
        if _has_schema(connection, path):
            yield connection
            return
    with contextlib.closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript(_SCHEMA)
        yield empty


@contextlib.contextmanager
def writing(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """A transaction that excludes other writers, and lands whole or not at all."""
    if create:
        with _as_store_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    else:
        _check_exists(path)
    with _as_store_errors(path), contextlib.closing(connect(path, "rwc")) as connection:
        _execute_when_free(connection, "BEGIN IMMEDIATE")
        if not _has_schema(connection, path):
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)
        yield connection
        _execute_when_free(connection, "COMMIT")


def _check_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(
            f"There is no store at {path}. Check the path, or record a run there first."
        )


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    """False for an empty file. Refuses any other that is not a store which this version reads."""
    (application_id,) = _execute_when_free(connection, "PRAGMA application_id").fetchone()
    if application_id != APPLICATION_ID:
        if path.stat().st_size == 0:
            return False
        raise _not_a_store(path)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, newer than the version {FORMAT_VERSION} that "
            "this cirq-subpure reads. Upgrade cirq-subpure, or choose another store."
        )
    return True


def _execute_when_free(connection: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    # Ctrl-C cannot interrupt SQLite's own wait, so it is kept short and repeated.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return connection.execute(statement)
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise


def _primary_code(error: Exception) -> int:
    # The higher bits give details.
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _not_a_store(path: Path) -> StoreError:
    return StoreError(f"{path} is not a cirq-subpure store, and was left alone. Use another path.")


_ADVICE = {
    sqlite3.SQLITE_FULL: "What it held is intact. Free some space and run again to carry on.",
    sqlite3.SQLITE_IOERR: "The disk may be full or over quota. Free some space and run again.",
    sqlite3.SQLITE_READONLY: "Make it and its folder writable, or choose another store.",
    sqlite3.SQLITE_BUSY: "Close the program that keeps it locked.",
    sqlite3.SQLITE_CORRUPT: "It is damaged or was copied in part. Restore it from a whole copy.",
}
_OTHER_ADVICE = "Check that it is a file, in a folder you may write to and that has room."


@contextlib.contextmanager
def _as_store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if _primary_code(error) == sqlite3.SQLITE_NOTADB:
            raise _not_a_store(path) from error
        advice = _ADVICE.get(_primary_code(error), _OTHER_ADVICE)
        raise StoreError(f"Cannot use the store {path}: {error}. {advice}") from error
