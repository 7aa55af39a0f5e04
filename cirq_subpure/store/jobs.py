"""One request to a sampler, as the store holds it."""

import dataclasses
import json
import sys
from sqlite3 import Connection, Row
from typing import TYPE_CHECKING, Any, TypedDict

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import counted
from cirq_subpure.cost import Cost
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import packing
from cirq_subpure.store.database import read_blob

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
    def key(self) -> tuple[str, str]:
        """Its `run_id` and `job_id`."""
        return self.run_id, self.job_id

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


def summaries(connection: Connection, run_id: str) -> list[StoredJob]:
    """A run's jobs in order, without their circuits, sweeps and counts."""
    query = f"SELECT {_SUMMARY} FROM jobs WHERE run_id = ? ORDER BY sequence"
    return [StoredJob(**_fields(row)) for row in connection.execute(query, [run_id])]


def read(connection: Connection, *key: str) -> StoredJob | None:
    """The whole job of a `run_id` and a `job_id`, or None if there is none."""
    query = (
        f"SELECT {_SUMMARY}, sweep, n_bits, json "
        "FROM jobs JOIN circuits USING (circuit_id) WHERE run_id = ? AND job_id = ?"
    )
    for fields in map(_fields, connection.execute(query, key)):
        # Thousands of jobs may be held at once, and they can share the text of their few circuits.
        fields["circuit_json"] = sys.intern(fields.pop("json"))
        fields["sweep"] = packing.unpack(fields["sweep"], connection)
        if (n_bits := fields.pop("n_bits")) is not None:
            fields["counts"] = packing.unpack_counts(read_blob(connection, "counts", *key), n_bits)
        return StoredJob(**fields)
    return None


def used_by(connection: Connection, run_id: str) -> list[StoredJob]:
    """The summaries of the jobs that a run's results come from, other runs' included."""
    listed = packing.read_attachment(connection, run_id, JOBS_USED)
    if listed is None:
        return [job for job in summaries(connection, run_id) if job.status == "done"]
    return [StoredJob(**fields) for fields in listed]


def _fields(row: Row) -> dict[str, Any]:
    return dict(row, detail=json.loads(row["detail"]))
