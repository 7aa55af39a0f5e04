"""One request to a sampler, as the store holds it."""

import dataclasses
import json
import sqlite3
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import counted
from cirq_subpure.cost import Cost
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import database, packing
from cirq_subpure.store.database import Blob, Write

if TYPE_CHECKING:
    import cirq

# The attachment of a run that took jobs from earlier runs: all that it used, in order.
JOBS_USED = "jobs_used"
# The columns of a run that add up its jobs, in the order of `Cost`.
TOTALS = "total_repetitions", "processor_seconds", "n_jobs", "n_points"
_SUMMARY = (
    "run_id, job_id, purpose, status, backend, stage, attempt, circuit_id, points, repetitions, "
    "processor_seconds, error, detail"
)
# A job that is begun again keeps its place in the sequence.
_BEGIN = f"""
INSERT INTO jobs ({_SUMMARY}, sweep, started, sequence)
VALUES (:{_SUMMARY.replace(", ", ", :")}, :sweep, :started,
    (SELECT coalesce(max(sequence) + 1, 0) FROM jobs WHERE run_id = :run_id))
ON CONFLICT (run_id, job_id) DO UPDATE
SET purpose = :purpose, stage = :stage, attempt = :attempt, detail = :detail, status = :status,
    error = :error, started = CASE WHEN :status = 'submitted' THEN :started ELSE started END
"""


class StoredTable(TypedDict):
    """Some symbols, and their values with a row a point."""

    names: list[str]
    values: Reals


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StoredJob:
    """A circuit and a sweep that were sent to a sampler, and what came back.

    Attributes:
        run_id: The run that sent it.
        job_id: Its name within that run.
        purpose: What it was for.
        status: `submitted`, `done`, `failed`, or `outdated` if a later attempt did not use it.
        backend: The name of what took its shots.
        stage: The part of the run that it belongs to.
        attempt: The attempt at that stage, from 1.
        circuit_id: The key of its circuit, for `Store.circuit`.
        points: The number of points in the sweep.
        repetitions: The shots asked for at each point.
        processor_seconds: Its estimated time on a processor; 0 on any other sampler.
        error: Why it failed, if it did.
        detail: What the backend noted about it.
        circuit_json: Its circuit, as it was sent.
        sweep: The values of the circuit's symbols: two tables, `data` and `settings`, each with
            `names` and `values`. The points are every pair of rows, `data` outermost.
        counts: The raw result, before any postselection or mitigation, if there is one.
    """

    run_id: str = ""
    job_id: str = ""
    purpose: str
    status: str = "submitted"
    backend: str
    stage: str = ""
    attempt: int = 1
    circuit_id: str
    points: int
    repetitions: int
    processor_seconds: float
    error: str | None = None
    detail: dict[str, Any]
    circuit_json: str = ""
    sweep: dict[str, StoredTable] = dataclasses.field(default_factory=dict)
    counts: Counts | None = None

    @property
    def cost(self) -> Cost:
        """What it cost, if it ran."""
        return Cost(self.points * self.repetitions, self.processor_seconds, 1, self.points)

    def __repr__(self) -> str:
        size = f"{counted(self.points, 'point')} × {counted(self.repetitions, 'repetition')}"
        place = f" on {self.backend}" if self.backend else ""
        return f"<StoredJob {self.job_id}: {self.purpose}, {size}{place}, {self.status}>"

    def to_circuit(self) -> "cirq.Circuit":
        """The circuit as it was sent, with its symbols."""
        # Imported here and below, so that reading a store does not wait for Cirq.
        from cirq_subpure.circuits.serialization import from_json

        return from_json(self.circuit_json)

    def to_sweep(self) -> "cirq.Sweep":
        """The values of those symbols, in the order of the counts' points."""
        from cirq_subpure.circuits.table import Table

        data, settings = (
            Table(tuple(table["names"]), table["values"]).to_sweep()
            for table in (self.sweep["data"], self.sweep["settings"])
        )
        return data * settings


def summaries(connection: sqlite3.Connection, run_id: str) -> list[StoredJob]:
    """A run's jobs in order, without their circuits, sweeps and counts."""
    query = f"SELECT {_SUMMARY} FROM jobs WHERE run_id = ? ORDER BY sequence"
    return [StoredJob(**fields) for fields in _select(connection, query, run_id)]


def read(connection: sqlite3.Connection, run_id: str, job_id: str) -> StoredJob | None:
    """The whole job, or None if the run has none of that name."""
    query = (
        f"SELECT {_SUMMARY}, sweep, n_bits, json AS circuit_json "
        "FROM jobs JOIN circuits USING (circuit_id) WHERE run_id = ? AND job_id = ?"
    )
    for fields in _select(connection, query, run_id, job_id):
        # Thousands of jobs may be held at once, and they can share the text of their few circuits.
        fields["circuit_json"] = sys.intern(fields["circuit_json"])
        fields["sweep"] = packing.unpack(fields["sweep"], connection)
        n_bits, data = (
            fields.pop("n_bits"),
            database.read_blob(connection, "counts", (run_id, job_id)),
        )
        counts = None if data is None else packing.unpack_counts(data, n_bits)
        return StoredJob(**fields, counts=counts)
    return None


def used_by(connection: sqlite3.Connection, run_id: str) -> list[StoredJob]:
    """The summaries of the jobs that a run's results come from, other runs' included."""
    listed = packing.read_attachment(connection, run_id, JOBS_USED)
    if listed is None:
        return [job for job in summaries(connection, run_id) if job.status == "done"]
    return [StoredJob(**fields) for fields in listed]


def _select(connection: sqlite3.Connection, query: str, *keys: str) -> list[dict[str, Any]]:
    cursor = connection.execute(query, keys)
    rows = [dict(sqlite3.Row(cursor, row)) for row in cursor]
    return [row | {"detail": json.loads(row["detail"])} for row in rows]


def begin(job: StoredJob) -> list[Write]:
    """The writes that add a job, or that change the status and the labels of a stored one."""
    sweep, arrays = packing.pack(job.sweep)
    columns = {"detail": packing.to_json(job.detail), "sweep": sweep, "started": time.time()}
    circuit = "INSERT OR IGNORE INTO circuits VALUES (?, ?)", [job.circuit_id, job.circuit_json]
    return [*arrays, circuit, (_BEGIN, vars(job) | columns)]


def end(
    run_id: str,
    job_id: str,
    result: Counts | str,
    times: Sequence[float],
    detail: Mapping[str, object] | None,
) -> list[Write]:
    """The writes that mark a job as done with its counts, or as failed with an error."""
    counts, error = (None, result) if isinstance(result, str) else (result, None)
    status = "done" if error is None else "failed"
    n_bits = None if counts is None else int(counts.n_bits)
    update = (
        "UPDATE jobs SET status = ?, error = ?, n_bits = coalesce(?, n_bits), "
        "detail = coalesce(?, detail), started = coalesce(?, started), "
        "seconds = ? - coalesce(?, started) WHERE run_id = ? AND job_id = ?"
    )
    text = None if detail is None else packing.to_json(detail)
    started, finished = min(times, default=None), max(times, default=time.time())
    values = [status, error, n_bits, text, started, finished, started, run_id, job_id]
    writes: list[Write] = [(update, values)]
    if counts is not None:
        writes.append(Blob("counts", (run_id, job_id), packing.pack_counts(counts)))
    return writes
