"""The SQLite file: its transactions and failures, the locks on its runs, and its long values."""

import contextlib
import glob
import os
import sqlite3
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

from cirq_subpure.errors import StoreError
from cirq_subpure.store import schema

# SQL, and the values of its parameters.
Statement = tuple[str, Sequence[object] | Mapping[str, object]]

_PATIENCE_SECONDS = 600
# SQLite copies a value as it writes it, so pieces far below its limit also save memory.
_PIECE_BYTES = 2**26
_BLOB_KEYS = {"arrays": "array_id", "counts": "run_id, job_id"}
_NOT_A_STORE = "is not a cirq-subpure store, and was left alone. Use another path."
_ADVICE = {
    sqlite3.SQLITE_FULL: "What it held is intact. Free some space and run again to carry on.",
    sqlite3.SQLITE_IOERR: "The disk may be full or over quota. Free some space and run again.",
    sqlite3.SQLITE_READONLY: "Make it and its folder writable, or choose another store.",
    sqlite3.SQLITE_TOOBIG: "A text is past SQLite's limit. What the store held is intact.",
    sqlite3.SQLITE_BUSY: "Close the program that keeps it locked.",
    sqlite3.SQLITE_CORRUPT: "It is damaged or was copied in part. Restore it from a whole copy.",
    sqlite3.SQLITE_NOTADB: f"It {_NOT_A_STORE}",
}
_OTHER_ADVICE = "Check that it is a file, in a folder you may write to and that has room."


def connect(path: Path, mode: str, *, timeout: float = 0.2) -> Connection:
    """Opens `path` in one of SQLite's modes: `ro`, `rw` or `rwc`."""
    # Not `as_uri`, which gives a Windows share as a host. SQLite refuses any but localhost.
    uri = f"file:{urllib.parse.quote(os.fsencode(path), safe='')}?mode={mode}"
    return sqlite3.connect(uri, timeout, uri=True, isolation_level=None, check_same_thread=False)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Connection]:
    """One consistent view of the store, which no writer can change while it lasts."""
    # `rw` falls back to read-only, and can undo a transaction that a killed writer left half done.
    with _transaction(path, "rw", "BEGIN") as (connection, version):
        if version < schema.FORMAT_VERSION:
            schema.view_as_current(connection, version)
        yield connection


@contextlib.contextmanager
def writing(path: Path, *, create: bool = False) -> Iterator[Connection]:
    """A transaction that excludes other writers, and lands whole or not at all.

    A store of format 1 is migrated as part of it.
    """
    with _transaction(path, "rwc" if create else "rw", "BEGIN IMMEDIATE") as (connection, version):
        if version < schema.FORMAT_VERSION:
            schema.upgrade(connection, version)
            query = "SELECT run_id FROM runs WHERE status = 'running' AND is_held(run_id)"
            for (run_id,) in connection.execute(query):
                raise StoreError(
                    f"An older cirq-subpure is doing the run {run_id} in {path}, and could not go "
                    "on if this one upgraded the file. Let it finish, or choose another store."
                )
        yield connection
        _execute_when_free(connection, "COMMIT")


@contextlib.contextmanager
def _transaction(path: Path, mode: str, begin: str) -> Iterator[tuple[Connection, int]]:
    """A connection to a store that this version reads, and its format: 0 for an empty file."""
    if mode != "rwc" and not path.exists():
        raise FileNotFoundError(
            f"There is no store at {path}. Check the path, or record a run there first."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(connect(path, mode)) as connection:
            connection.row_factory = sqlite3.Row
            connection.create_function("is_held", 1, lambda run_id: is_held(path, run_id))
            _execute_when_free(connection, begin)
            (application_id,) = _execute_when_free(connection, "PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if application_id != schema.APPLICATION_ID and path.stat().st_size:
                raise StoreError(f"{path} {_NOT_A_STORE}")
            if version > schema.FORMAT_VERSION:
                raise StoreError(
                    f"{path} has format version {version}, newer than the version "
                    f"{schema.FORMAT_VERSION} that this cirq-subpure reads. Upgrade cirq-subpure, "
                    "or choose another store."
                )
            yield connection, version
    except (sqlite3.Error, OSError) as error:
        advice = _ADVICE.get(_primary_code(error), _OTHER_ADVICE)
        raise StoreError(f"Cannot use the store {path}: {error}. {advice}") from error


def _execute_when_free(connection: Connection, statement: str) -> sqlite3.Cursor:
    # Ctrl-C cannot interrupt SQLite's own wait, so it is kept short and repeated.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return connection.execute(statement)
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise


def _primary_code(error: Exception) -> int:
    # The higher bits give details.
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def select(
    connection: Connection, columns: str, table: str, run_id: str | None = None
) -> sqlite3.Cursor:
    """Columns of one run's rows or of all, by run and then in the order written."""
    query = f"SELECT {columns} FROM {table}"
    if run_id is not None:
        return connection.execute(f"{query} WHERE run_id = ? ORDER BY rowid", [run_id])
    if table == "circuits":
        return connection.execute(f"{query} ORDER BY rowid")
    return connection.execute(
        f"{query} JOIN (SELECT run_id, started AS run_start, rowid AS run_number FROM runs) "
        f"USING (run_id) ORDER BY run_start, run_number, {table}.rowid"
    )


def acquire_lock(store_path: Path, run_id: str) -> Connection | None:
    """Holds a run until the connection is closed. Gives None if another holds it.

    The hold is an exclusive SQLite lock on an empty file beside the store. SQLite maps that to the
    operating system's locks on every platform, tells threads apart, and loses it the moment the
    process dies. Lock files are made and removed only inside a write transaction of the store, so
    no one can lock a file that another is about to remove.

    The filelock package cannot tell a reader whether a lock is held: its locks need write
    permission and create the file, and two readers that try a bare descriptor take each other for
    the holder.
    """
    lock = connect(_lock_path(store_path, run_id), "rwc", timeout=0)
    try:
        return lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").connection
    except sqlite3.Error as error:
        lock.close()
        if _primary_code(error) != sqlite3.SQLITE_BUSY:
            raise
        return None


def remove_lock(store_path: Path, run_id: str) -> bool:
    """Removes a run's lock file unless it is held, and says whether the run is free."""
    lock = acquire_lock(store_path, run_id)
    if lock is None:
        return False
    lock.close()
    # Windows refuses while a reader is probing the file, which is harmless if left.
    with contextlib.suppress(OSError):
        _lock_path(store_path, run_id).unlink()
    return True


def is_held(store_path: Path, run_id: str) -> bool:
    """Whether a live process holds the run. It writes nothing."""
    try:
        with contextlib.closing(connect(_lock_path(store_path, run_id), "ro", timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return _primary_code(error) == sqlite3.SQLITE_BUSY
    return False


def remove_leftover_locks(store_path: Path) -> None:
    """Removes the files that killed writers left beside the store, if that can be written."""
    files = list(store_path.parent.glob(f"{glob.escape(store_path.name)}-{'[0-9a-f]' * 16}.lock"))
    if files:
        with contextlib.suppress(StoreError), writing(store_path, create=True) as connection:
            for file in files:
                remove_lock(store_path, file.stem[-16:])
            # Any write makes SQLite clear a journal that was begun and never used.
            connection.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")


def _lock_path(store_path: Path, run_id: str) -> Path:
    return Path(f"{store_path}-{run_id}.lock")


def blob_writes(table: str, data: bytes, *key: str) -> list[Statement]:
    """Sets a row of `arrays` or of `counts`. What one value cannot hold goes on in `pieces`."""
    owner, whole = "/".join(key), memoryview(data)
    first, *rest = (whole[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))
    upsert = (
        f"INSERT INTO {table} VALUES ({'?, ' * len(key)}?) ON CONFLICT ({_BLOB_KEYS[table]}) "
        "DO UPDATE SET data = excluded.data WHERE data != excluded.data"
    )
    return [
        (upsert, [*key, first]),
        ("DELETE FROM pieces WHERE owner = ?", [owner]),
        *(("INSERT INTO pieces VALUES (?, ?, ?)", [owner, *each]) for each in enumerate(rest, 1)),
    ]


def read_blob(connection: Connection, table: str, *key: str) -> bytes:
    """The `data` of a row of `arrays` or of `counts`, with all its pieces."""
    query = f"SELECT data FROM {table} WHERE ({_BLOB_KEYS[table]}) = ({', '.join('?' * len(key))})"
    first, owner = connection.execute(query, key).fetchone(), "/".join(key)
    if first is None:
        raise StoreError(f"The store has lost {owner} from its {table}. Restore a whole copy.")
    rest = connection.execute("SELECT data FROM pieces WHERE owner = ? ORDER BY position", [owner])
    return b"".join(data for (data,) in [first, *rest])
