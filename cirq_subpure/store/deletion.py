"""Removing a run, and whatever only it used."""

import contextlib
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from cirq_subpure.errors import StoreError
from cirq_subpure.store import blobs, database, locks, packing, schema

# Shrinking rewrites the whole file. Until this share of it is free, later runs reuse the room.
_FREE_SHARE = 0.25


def delete(path: Path, run_id: str) -> None:
    """Removes a run, unless a live process holds it."""
    with database.writing(path) as connection:
        lock = locks.acquire(path, run_id)
        if lock is None:
            raise StoreError(
                f"Run {run_id} is in progress, so it was not deleted. Stop it, or let it finish."
            )
        # No one can take the run up before this transaction ends.
        lock.release()
        remove_rows(connection, run_id, schema.RUN_TABLES)
        _remove_unused(connection)
        (n_free,) = connection.execute("PRAGMA freelist_count").fetchone()
        (n_pages,) = connection.execute("PRAGMA page_count").fetchone()
    if n_free > _FREE_SHARE * n_pages:
        # The run is gone either way, and a busy store or a full disk only leaves the file larger.
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(database.connect(path, "rw")) as connection,
        ):
            connection.execute("VACUUM")


def remove_rows(connection: sqlite3.Connection, run_id: str, tables: Iterable[str]) -> None:
    """Removes a run's rows from some of `RUN_TABLES`."""
    for table in tables:
        if table == "counts":
            query = "SELECT run_id, job_id FROM counts WHERE run_id = ?"
            for key in connection.execute(query, [run_id]).fetchall():
                blobs.remove(connection, table, key)
        else:
            connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])


def _remove_unused(connection: sqlite3.Connection) -> None:
    # Safe beside a run in progress, whose every batch brings the arrays and circuits that it names.
    connection.execute("DELETE FROM circuits WHERE circuit_id NOT IN (SELECT circuit_id FROM jobs)")
    stored = {array_id for (array_id,) in connection.execute("SELECT array_id FROM arrays")}
    for array_id in stored - packing.arrays_in_use(connection):
        blobs.remove(connection, "arrays", (array_id,))
