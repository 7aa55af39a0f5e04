"""One request to a sampler, as the store holds it."""

import dataclasses
import functools
import json
import sqlite3
import time
from typing import Any

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import packing
from cirq_subpure.store.database import Statement

# A job that is begun again keeps its place in the sequence, and one that is done stays as it is.
BEGIN = """
INSERT INTO jobs (
    run_id, job_id, purpose, circuit_id, points, repetitions, detail, sweep, started, status,
    sequence)
VALUES (
    :run_id, :job_id, :purpose, :circuit_id, :points, :repetitions, :detail, :sweep, :started,
    'submitted', (SELECT coalesce(max(sequence) + 1, 0) FROM jobs WHERE run_id = :run_id))
ON CONFLICT (run_id, job_id) DO UPDATE
SET status = 'submitted', error = NULL, detail = excluded.detail, started = excluded.started
WHERE status != 'done'
"""


@dataclasses.dataclass(frozen=True, eq=False)
class StoredJob:
    """A circuit and a sweep that were sent to a sampler, and what came back.

    Attributes:
        job_id: Its name within its run.
        purpose: What it was for.
        status: `submitted`, `done` or `failed`.
        circuit_id: The key of its circuit, for `Store.circuit`.
        points: The number of points in the sweep.
        repetitions: The shots asked for at each point.
        error: Why it failed, if it did.
        detail: What the backend noted about it.
        sweep: The values of the circuit's symbols.
        counts: The raw result, before any postselection or mitigation, if there is one.
    """

    job_id: str
    purpose: str
    status: str
    circuit_id: str
    points: int
    repetitions: int
    error: str | None
    detail: dict[str, Any]
    sweep: dict[str, Any]
    counts: Counts | None


def read(connection: sqlite3.Connection, run_id: str, job_id: str) -> StoredJob | None:
    """The job, or None if the run has none of that name."""
    row = connection.execute(
        "SELECT purpose, status, circuit_id, points, repetitions, error, detail, sweep, n_bits, "
        "data FROM jobs LEFT JOIN counts USING (run_id, job_id) WHERE run_id = ? AND job_id = ?",
        [run_id, job_id],
    ).fetchone()
    if row is None:
        return None
    purpose, status, circuit_id, points, repetitions, error, detail, sweep, n_bits, data = row
    return StoredJob(
        job_id=job_id,
        purpose=purpose,
        status=status,
        circuit_id=circuit_id,
        points=points,
        repetitions=repetitions,
        error=error,
        detail=json.loads(detail),
        sweep=packing.unpack(sweep, connection),
        counts=None if data is None else packing.unpack_counts(data, n_bits),
    )


@functools.lru_cache(maxsize=16)
def insert_circuit(circuit_json: str) -> tuple[str, Statement]:
    """A circuit's id, and the statement that stores it. Most jobs repeat a recent circuit."""
    circuit_id = packing.digest(circuit_json.encode())
    return circuit_id, ("INSERT OR IGNORE INTO circuits VALUES (?, ?)", (circuit_id, circuit_json))


def end(run_id: str, job_id: str, error: str | None, counts: Counts | None) -> list[Statement]:
    """The statements that mark a job as failed, or as done if there is no `error`."""
    status = "done" if error is None else "failed"
    n_bits = None if counts is None else int(counts.n_bits)
    update = (
        "UPDATE jobs SET status = ?, error = ?, n_bits = coalesce(?, n_bits), "
        "seconds = ? - started WHERE run_id = ? AND job_id = ?"
    )
    statements: list[Statement] = [(update, [status, error, n_bits, time.time(), run_id, job_id])]
    if counts is not None:
        row = [run_id, job_id, packing.pack_counts(counts)]
        statements.append(("INSERT OR REPLACE INTO counts VALUES (?, ?, ?)", row))
    return statements
