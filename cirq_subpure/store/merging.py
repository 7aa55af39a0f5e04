"""Copying the runs of one store into another."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Generator
from pathlib import Path

from cirq_subpure.store import blobs, database, deletion, listings, locks, packing, schema
from cirq_subpure.store.blobs import Blob
from cirq_subpure.store.writer import Write, execute


@dataclasses.dataclass(frozen=True)
class Merged:
    """What became of each of the other store's runs, by id.

    Attributes:
        added: Those that were not here.
        updated: Those that were here unfinished, and that the other store had taken further.
        kept: Those that were here, and stay as they were but for the other store's tags.
    """

    added: list[str] = dataclasses.field(default_factory=list)
    updated: list[str] = dataclasses.field(default_factory=list)
    kept: list[str] = dataclasses.field(default_factory=list)


def merge(path: Path, source: Path) -> Merged:
    """Copies the runs of `source` into `path`, each in a transaction of its own."""
    with database.reading(source) as theirs:
        run_ids = [run_id for (run_id,) in listings.select(theirs, "run_id", "runs")]
    if path.exists() and path.samefile(source):
        raise ValueError(f"{source} is this store itself. Name another store to merge into it.")
    merged = Merged()
    for run_id in run_ids:
        with database.writing(path, create=True) as ours:
            if _status(ours, run_id) is None:
                merged.added.append(run_id)
                tables = schema.RUN_TABLES
            elif _is_outdone(ours, path, source, run_id):
                merged.updated.append(run_id)
                tables = schema.RUN_TABLES
                deletion.remove_rows(ours, run_id, [name for name in tables if name != "tags"])
            else:
                merged.kept.append(run_id)
                tables = ("tags",)
            with contextlib.closing(_copied(source, run_id, tables)) as writes:
                for write in writes:
                    execute(ours, write)
    return merged


def _status(connection: sqlite3.Connection, run_id: str) -> str | None:
    row = connection.execute("SELECT status FROM runs WHERE run_id = ?", [run_id]).fetchone()
    return None if row is None else str(row[0])


def _is_outdone(ours: sqlite3.Connection, path: Path, source: Path, run_id: str) -> bool:
    """Whether our run is idle and unfinished, and theirs has all of its shots and got further."""
    if _status(ours, run_id) == "done" or locks.is_held(path, run_id):
        return False
    with database.reading(source) as theirs:
        if _extent(theirs, run_id) <= _extent(ours, run_id):
            return False
        their_jobs = set(listings.select(theirs, "job_id", "jobs", run_id))
        for (job_id,) in listings.select(ours, "job_id", "jobs", run_id):
            counts = blobs.read(ours, "counts", (run_id, job_id))
            is_same = counts is None or counts == blobs.read(theirs, "counts", (run_id, job_id))
            if (job_id,) not in their_jobs or not is_same:
                return False
    return True


def _extent(connection: sqlite3.Connection, run_id: str) -> tuple[bool, int, int]:
    """How far a run has got: whether it is done, its jobs with counts, and its steps."""
    query = "SELECT count(*) FROM {} WHERE run_id = ?"
    (n_counts,) = connection.execute(query.format("counts"), [run_id]).fetchone()
    (n_steps,) = connection.execute(query.format("steps"), [run_id]).fetchone()
    return _status(connection, run_id) == "done", n_counts, n_steps


def _copied(source: Path, run_id: str, tables: tuple[str, ...]) -> Generator[Write, None, None]:
    """The writes that copy a run's rows of some tables, with the circuits and arrays they use."""
    # As a generator, it leaves a failure to write to be blamed on the store that was written.
    with database.reading(source) as theirs:
        for table in tables:
            if table == "counts":
                for (job_id,) in listings.select(theirs, "job_id", table, run_id):
                    yield _blob(theirs, table, run_id, job_id)
                continue
            names = schema.column_names(table)
            insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(names))})"
            columns = ", ".join(f"{table}.{name}" for name in names)
            for row in listings.select(theirs, columns, table, run_id):
                yield insert, row
        if "jobs" in tables:
            for array_id in packing.arrays_in_use(theirs, run_id):
                yield _blob(theirs, "arrays", array_id)
            query = (
                "SELECT circuit_id, json FROM circuits "
                "WHERE circuit_id IN (SELECT circuit_id FROM jobs WHERE run_id = ?)"
            )
            for row in theirs.execute(query, [run_id]):
                yield "INSERT OR IGNORE INTO circuits VALUES (?, ?)", row


def _blob(connection: sqlite3.Connection, table: str, *key: str) -> Blob:
    return Blob(table, key, blobs.read_needed(connection, table, key))
