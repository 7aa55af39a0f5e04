"""Who is doing a run now.

A run's holder keeps an exclusive SQLite lock on an empty file beside the store. SQLite maps that
to the operating system's locks on every platform, tells threads apart, and loses it the moment the
process dies. Lock files are made and removed only inside a write transaction of the store, so no
one can lock a file that another is about to remove.
"""

import contextlib
import glob
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from cirq_subpure.errors import StoreError
from cirq_subpure.store import database


def acquire(store_path: Path, run_id: str) -> sqlite3.Connection | None:
    """The lock on a run, or None if another holds it."""
    lock = database.connect(_lock_path(store_path, run_id), "rwc", timeout=0)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if database.is_busy(error):
            return None
        raise
    return lock


def release(lock: sqlite3.Connection, store_path: Path, run_id: str) -> None:
    """Frees a run and removes its lock file."""
    lock.close()
    # Windows refuses while a reader is probing the file, which is harmless if left.
    with contextlib.suppress(OSError):
        _lock_path(store_path, run_id).unlink()


def abandon(lock: sqlite3.Connection, store_path: Path, run_id: str) -> None:
    """`release` from outside a transaction. It frees the run even if the store is out of reach."""
    with (
        contextlib.closing(lock),
        contextlib.suppress(StoreError, FileNotFoundError),
        database.writing(store_path),
    ):
        release(lock, store_path, run_id)


@contextlib.contextmanager
def beacon(store_path: Path) -> Iterator[str]:
    """Holds a lock with a new name. Whoever finds it held shares this store and its locks."""
    name = secrets.token_hex(8)
    with database.writing(store_path, create=True):
        lock = acquire(store_path, name)
    try:
        yield name
    finally:
        if lock is not None:
            abandon(lock, store_path, name)


def tidy(store_path: Path) -> None:
    """Removes the files that killed writers left beside the store."""
    pattern = _lock_path(Path(glob.escape(store_path.name)), "[0-9a-f]" * 16).name
    names = [path.stem[-16:] for path in store_path.parent.glob(pattern)]
    if not names:
        return
    with database.writing(store_path, create=True) as connection:
        for name in names:
            if (lock := acquire(store_path, name)) is not None:
                release(lock, store_path, name)
        # Any write makes SQLite clear a journal that was begun and never used.
        connection.execute(f"PRAGMA user_version = {database.FORMAT_VERSION}")


def is_held(store_path: Path, run_id: str) -> bool:
    """Whether a live process is doing the run."""
    try:
        path = _lock_path(store_path, run_id)
        with contextlib.closing(database.connect(path, "ro", timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return database.is_busy(error)
    return False


def _lock_path(store_path: Path, run_id: str) -> Path:
    return store_path.with_name(f"{store_path.name}-{run_id}.lock")
