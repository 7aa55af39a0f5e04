"""Bytes of any length. What one SQLite value cannot hold goes on in the table `pieces`."""

import sqlite3
from typing import NamedTuple

from cirq_subpure.errors import StoreError

# SQLite copies a value as it writes it, so pieces far below its limit also save memory.
_MOST_BYTES = 2**26
_KEYS = {"arrays": "array_id = ?", "counts": "run_id = ? AND job_id = ?"}


class Blob(NamedTuple):
    """A row of `arrays` or of `counts`, whose `key` is that table's primary key."""

    table: str
    key: tuple[str, ...]
    data: bytes


def write(connection: sqlite3.Connection, blob: Blob) -> None:
    """Stores a blob. Counts replace any of that key, and an array that is there is the same."""
    size = min(_MOST_BYTES, connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) // 2)
    first, *rest = [
        memoryview(blob.data)[start : start + size] for start in range(0, len(blob.data), size)
    ]
    if blob.table == "counts":
        remove(connection, blob.table, blob.key)
    insert = f"INSERT OR IGNORE INTO {blob.table} VALUES ({'?, ' * len(blob.key)}?)"
    is_new = connection.execute(insert, [*blob.key, first]).rowcount
    if is_new and rest:
        pieces = [(_owner(blob.key), position, data) for position, data in enumerate(rest, 1)]
        connection.executemany("INSERT INTO pieces VALUES (?, ?, ?)", pieces)


def read(connection: sqlite3.Connection, table: str, key: tuple[str, ...]) -> bytes | None:
    """The `data` of a blob, or None if there is no such row."""
    first = connection.execute(f"SELECT data FROM {table} WHERE {_KEYS[table]}", key).fetchone()
    if first is None:
        return None
    query = "SELECT data FROM pieces WHERE owner = ? ORDER BY position"
    return b"".join(data for (data,) in [first, *connection.execute(query, [_owner(key)])])


def read_needed(connection: sqlite3.Connection, table: str, key: tuple[str, ...]) -> bytes:
    """The `data` of a blob that another row names."""
    data = read(connection, table, key)
    if data is None:
        raise StoreError(
            f"The store has lost {_owner(key)} from its {table}. Restore a whole copy."
        )
    return data


def remove(connection: sqlite3.Connection, table: str, key: tuple[str, ...]) -> None:
    """Deletes a blob, if it is there."""
    if connection.execute(f"DELETE FROM {table} WHERE {_KEYS[table]}", key).rowcount:
        connection.execute("DELETE FROM pieces WHERE owner = ?", [_owner(key)])


def _owner(key: tuple[str, ...]) -> str:
    return "/".join(key)
