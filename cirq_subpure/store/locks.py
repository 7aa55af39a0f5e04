"""Who is doing a run now.

A run's holder keeps an exclusive SQLite lock on an empty file beside the store. SQLite maps that
to the operating system's locks on every platform, tells threads apart, and loses it the moment the
process dies. Lock files are made and removed only inside a write transaction of the store, so no
one can lock a file that another is about to remove.

The filelock package cannot tell a reader whether a lock is held: its locks need write permission
and create the file, and two readers that try a bare descriptor take each other for the holder.
"""

import contextlib
import dataclasses
import glob
import sqlite3
from pathlib import Path

from cirq_subpure.errors import StoreError
from cirq_subpure.store import database, schema

# As long as a run's id.
_NAME_DIGITS = 16


@dataclasses.dataclass(frozen=True)
class Lock:
    """A lock that this process holds, from `acquire`."""

    store_path: Path
    name: str
    connection: sqlite3.Connection

    def close(self) -> None:
        """Frees the lock, and leaves its file."""
        self.connection.close()

    def release(self) -> None:
        """Frees the lock and removes its file. Only for use inside a write transaction."""
        self.close()
        # Windows refuses while a reader is probing the file, which is harmless if left.
        with contextlib.suppress(OSError):
            database.lock_path(self.store_path, self.name).unlink()

    def abandon(self) -> None:
        """`release` in a transaction of its own, or `close` if the store is out of reach."""
        with (
            contextlib.closing(self),
            contextlib.suppress(StoreError, FileNotFoundError),
            database.writing(self.store_path),
        ):
            self.release()


def acquire(store_path: Path, name: str) -> Lock | None:
    """The lock of that name, or None if another holds it."""
    connection = database.connect(database.lock_path(store_path, name), "rwc", timeout=0)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        connection.close()
        if database.is_busy(error):
            return None
        raise
    return Lock(store_path, name, connection)


def is_held(store_path: Path, name: str) -> bool:
    """Whether a live process holds the lock of that name. It writes nothing."""
    return database.is_locked(database.lock_path(store_path, name))


def remove_leftovers(store_path: Path) -> None:
    """Removes the files that killed writers left beside the store."""
    pattern = database.lock_path(Path(glob.escape(store_path.name)), "[0-9a-f]" * _NAME_DIGITS).name
    names = [path.stem[-_NAME_DIGITS:] for path in store_path.parent.glob(pattern)]
    if not names:
        return
    with database.writing(store_path, create=True) as connection:
        for name in names:
            lock = acquire(store_path, name)
            if lock is not None:
                lock.release()
        # Any write makes SQLite clear a journal that was begun and never used.
        connection.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
