"""Copying the runs of one store into another, and deleting runs."""

import collections
import contextlib
import dataclasses
import json
import operator
import re
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from cirq_subpure.errors import StoreError
from cirq_subpure.store import jobs, packing
from cirq_subpure.store.database import (
    Statement,
    blob_writes,
    connect,
    is_held,
    read_blob,
    reading,
    remove_lock,
    select,
    writing,
)
from cirq_subpure.store.jobs import JOBS_USED, TOTALS, StoredJob
from cirq_subpure.store.schema import RUN_TABLES, column_names

_RUN_ID = re.compile(r"\b[0-9a-f]{16}\b")
# The columns that may name another run, such as a parent or one whose jobs were used.
_NAMING_RUNS = {"runs": ("parent_run_id", "metrics"), "attachments": ("value",)}
# Safe beside a run in progress, whose every batch brings the arrays and circuits that it names.
_REMOVE_UNUSED = (
    "DELETE FROM circuits WHERE circuit_id NOT IN (SELECT circuit_id FROM jobs)",
    "DELETE FROM arrays WHERE array_id NOT IN (SELECT value FROM json_each(:arrays))",
    "DELETE FROM pieces WHERE owner NOT IN "
    "(SELECT array_id FROM arrays UNION SELECT run_id || '/' || job_id FROM counts)",
)
# Shrinking rewrites the whole file. Until this share of it is free, later runs reuse the room.
_FREE_SHARE = 0.25

# The ids that the other store's runs have here, where they differ.
NewIds = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Merged:
    """What became of each of the other store's runs, by its id here.

    Attributes:
        added: Those that were not here.
        updated: Those that were here unfinished, and that the other store had taken further.
        kept: Those that were here, and stay as they were but for the other store's tags.
        renamed: For each added run that differs from ours of the same id, that id and its new one.
    """

    added: list[str] = dataclasses.field(default_factory=list)
    updated: list[str] = dataclasses.field(default_factory=list)
    kept: list[str] = dataclasses.field(default_factory=list)
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)


def merge(path: Path, source: Path) -> Merged:
    """Copies the runs of `source` into `path`, each in a transaction of its own."""
    with reading(source) as theirs:
        their_ids, origins = _parents_first(theirs), _origins(theirs)
    copies = collections.defaultdict(list)
    if path.exists():
        if path.samefile(source):
            raise ValueError(f"{source} is this store itself. Name another store to merge into it.")
        with reading(path) as ours:
            for run_id, origin in _origins(ours).items():
                copies[origin].append(run_id)
    merged, new_ids = Merged(), NewIds()
    for their_id in their_ids:
        with writing(path, create=True) as ours:
            with reading(source) as theirs:
                known = copies[origins[their_id]]
                run_id, outcome = _destination(ours, theirs, path, their_id, known, new_ids)
            if run_id != their_id:
                new_ids[their_id] = run_id
                if outcome == "added":
                    merged.renamed[their_id] = run_id
            tables = ["tags"] if outcome == "kept" else RUN_TABLES
            if outcome == "updated":
                for table in {*tables} - {"tags"}:
                    ours.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
            with contextlib.closing(_copied(source, their_id, new_ids, tables)) as statements:
                for statement in statements:
                    ours.execute(*statement)
        getattr(merged, outcome).append(run_id)
    return merged


def have_same_results(path: Path, one: str, other: str) -> bool:
    """Whether two finished runs of a store got the same results from the same shots."""

    def results(run_id: str) -> Iterator[object]:
        yield from _results(connection, run_id, {})
        yield sorted(list(_hashes(connection, job)) for job in jobs.used_by(connection, run_id))

    with reading(path) as connection:
        return all(map(operator.eq, results(one), results(other)))


def _parents_first(connection: Connection) -> list[str]:
    """The runs, each after those that it names, whose new ids it will need. Else oldest first."""
    used = f"(SELECT value FROM attachments WHERE run_id = runs.run_id AND name = '{JOBS_USED}')"
    rows = select(connection, f"run_id, parent_run_id, metrics, {used}", "runs")
    named = {run_id: _RUN_ID.findall(repr(texts)) for run_id, *texts in rows}

    def visit(run_ids: list[str]) -> Iterator[str]:
        for run_id in run_ids:
            if run_id in named:
                yield from visit(named.pop(run_id))
                yield run_id

    return list(visit(list(named)))


def _origins(connection: Connection) -> dict[str, object]:
    """What each run has in common with its copies, whatever ids other merges have given them."""
    rows = select(connection, "run_id, started, data_fingerprint, settings", "runs")
    return {row[0]: row[1:] for row in rows}


def _destination(
    ours: Connection,
    theirs: Connection,
    path: Path,
    their_id: str,
    copies: list[str],
    new_ids: NewIds,
) -> tuple[str, str]:
    """The id that their run is to have here, and the field of `Merged` that says why."""
    candidates, free_id = dict.fromkeys(copies), their_id
    while select(ours, "run_id", "runs", free_id).fetchone():
        candidates[free_id] = None
        free_id = packing.digest(free_id.encode())[:16]
    other = _extent(theirs, their_id, new_ids) if candidates else None
    behind = []
    for run_id in candidates:
        own = _extent(ours, run_id, {})
        if not (own and other) or len({own.parent, other.parent} - {None}) > 1:
            continue
        if own.is_done and other.is_done:
            results = _results(theirs, their_id, {**new_ids, their_id: run_id})
            if own.covers(other) and all(map(operator.eq, _results(ours, run_id, {}), results)):
                return run_id, "kept"
        elif own.covers(other):
            return run_id, "kept"
        elif other.covers(own) and not is_held(path, run_id):
            behind.append(run_id)
    return (behind[0], "updated") if behind else (free_id, "added")


class _Extent(NamedTuple):
    """How far a run has got.

    `jobs` pairs a job's id with each of its `_hashes` or, if it is another run's, with that run.
    """

    is_done: bool
    n_jobs: int
    n_steps: int
    jobs: set[tuple[str, str]]
    parent: str | None

    def covers(self, other: "_Extent") -> bool:
        """Whether this run has every job and shot of the other, and has got at least as far."""
        return self.jobs >= other.jobs and self[:3] >= other[:3]


def _extent(connection: Connection, run_id: str, new_ids: NewIds) -> _Extent | None:
    columns = """
        status = 'done', parent_run_id, (SELECT count(*) FROM steps WHERE run_id = runs.run_id)"""
    for is_done, parent, n_steps in select(connection, columns, "runs", run_id):
        stored = jobs.summaries(connection, run_id)
        hashes = {(job.job_id, each) for job in stored for each in _hashes(connection, job)}
        for job in jobs.used_by(connection, run_id):
            if job.run_id != run_id:
                hashes.add((job.job_id, _renamed(job.run_id, new_ids)))
        return _Extent(is_done, len(hashes), n_steps, hashes, new_ids.get(parent, parent))
    return None


def _hashes(connection: Connection, job: StoredJob) -> Iterator[str]:
    """Of what a job sent and, if it has them, of its counts."""
    query = (
        "SELECT n_bits, backend, circuit_id, sweep, repetitions FROM jobs "
        "WHERE run_id = ? AND job_id = ?"
    )
    for n_bits, *sent in connection.execute(query, job.key):
        yield packing.digest(repr(sent).encode())
        if n_bits is not None:
            yield packing.digest(read_blob(connection, "counts", *job.key))


def _results(connection: Connection, run_id: str, new_ids: NewIds) -> Iterator[object]:
    """All that a run found, the quickest to read first."""
    (text,) = select(connection, "metrics", "runs", run_id).fetchone()
    metrics = json.loads(_renamed(text, new_ids))
    yield packing.to_json({name: metrics[name] for name in metrics if name not in TOTALS})
    yield list(select(connection, "split, value", "samples", run_id))
    yield list(select(connection, "stage, value", "steps", run_id))
    yield _renamed(packing.pack(packing.read_attachment(connection, run_id, "model"))[0], new_ids)


def _renamed(text: str, new_ids: NewIds) -> str:
    return _RUN_ID.sub(lambda found: new_ids.get(found[0], found[0]), text) if new_ids else text


def _copied(
    source: Path, run_id: str, new_ids: NewIds, tables: Sequence[str]
) -> Generator[Statement, None, None]:
    """The writes that copy a run's rows of some tables, with the circuits and arrays they use."""
    # As a generator, it leaves a failure to write to be blamed on the store that was written.
    with reading(source) as theirs:
        for table in tables:
            names = column_names(table)
            insert = f"INSERT OR IGNORE INTO {table} VALUES (:{', :'.join(names)})"
            for row in map(dict, select(theirs, ", ".join(names), table, run_id)):
                for name in ("run_id", *_NAMING_RUNS.get(table, ())):
                    row[name] = row[name] and _renamed(row[name], new_ids)
                if table == "counts":
                    data = read_blob(theirs, table, run_id, row["job_id"])
                    yield from blob_writes(table, data, row["run_id"], row["job_id"])
                else:
                    yield insert, row
        if "jobs" in tables:
            for array_id in packing.arrays_in_use(theirs, run_id):
                yield from blob_writes("arrays", read_blob(theirs, "arrays", array_id), array_id)
            query = (
                "SELECT circuit_id, json FROM circuits "
                "WHERE circuit_id IN (SELECT circuit_id FROM jobs WHERE run_id = ?)"
            )
            for row in theirs.execute(query, [run_id]):
                yield "INSERT OR IGNORE INTO circuits VALUES (?, ?)", row


def delete(path: Path, run_id: str) -> None:
    """Removes a run, unless a live process holds it."""
    with writing(path) as connection:
        # No one can take the run up before this transaction ends.
        if not remove_lock(path, run_id):
            raise StoreError(
                f"Run {run_id} is in progress, so it was not deleted. Stop it, or let it finish."
            )
        for table in RUN_TABLES:
            connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
        in_use = {"arrays": json.dumps(list(packing.arrays_in_use(connection)))}
        for statement in _REMOVE_UNUSED:
            connection.execute(statement, in_use)
        (n_free,) = connection.execute("PRAGMA freelist_count").fetchone()
        (n_pages,) = connection.execute("PRAGMA page_count").fetchone()
    if n_free > _FREE_SHARE * n_pages:
        # The run is gone either way, and a busy store or a full disk only leaves the file larger.
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(connect(path, "rw")) as connection,
        ):
            connection.execute("VACUUM")
