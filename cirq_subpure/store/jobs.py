"""One request to a sampler, as the store holds it."""

import dataclasses
import json
import sqlite3
from typing import Any

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import packing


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


def read_job(connection: sqlite3.Connection, run_id: str, job_id: str) -> StoredJob | None:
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
