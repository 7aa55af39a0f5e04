"""One request to a sampler, as the store holds it."""

import dataclasses
import functools
import json
import sqlite3
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypedDict

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import counted
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import blobs, packing
from cirq_subpure.store.blobs import Blob
from cirq_subpure.store.writer import Write

if TYPE_CHECKING:
    import cirq

# A job that is begun again keeps its place in the sequence, and one that is done stays as it is.
BEGIN = """
INSERT INTO jobs (
    run_id, job_id, purpose, backend, stage, attempt, circuit_id, points, repetitions,
    processor_seconds, detail, sweep, started, status, sequence)
VALUES (
    :run_id, :job_id, :purpose, :backend, :stage, :attempt, :circuit_id, :points, :repetitions,
    :processor_seconds, :detail, :sweep, :started, 'submitted',
    (SELECT coalesce(max(sequence) + 1, 0) FROM jobs WHERE run_id = :run_id))
ON CONFLICT (run_id, job_id) DO UPDATE
SET purpose = :purpose, backend = :backend, stage = :stage, attempt = :attempt,
    circuit_id = :circuit_id, points = :points, repetitions = :repetitions,
    processor_seconds = :processor_seconds, detail = :detail, sweep = :sweep, started = :started,
    status = 'submitted', error = NULL
WHERE status != 'done'
"""


class StoredTable(TypedDict):
    """Some symbols, and their values with a row a point."""

    names: list[str]
    values: Reals


@dataclasses.dataclass(frozen=True, eq=False)
class NewJob:
    """A job that is about to be sent.

    Attributes:
        job_id: Its name within its run.
        purpose: What it is for.
        backend: The name of what takes its shots.
        stage: The part of the run that it belongs to.
        attempt: The attempt at that stage, from 1.
        circuit_json: Its circuit, from `cirq.to_json`.
        sweep: The values of the circuit's symbols, as in `StoredJob`.
        points: The number of points in the sweep.
        repetitions: The shots asked for at each point.
        processor_seconds: Its estimated time on a processor; 0 on any other sampler.
        detail: What the backend notes about it, as JSON values.
        repeatable: Whether it is a seeded simulation, which gives the same counts again at no
            cost but time. Those may be written later, since waiting for the disk can take
            longer than they do.
    """

    job_id: str
    _: dataclasses.KW_ONLY
    purpose: str
    backend: str
    stage: str
    attempt: int
    circuit_json: str
    sweep: Mapping[str, StoredTable]
    points: int
    repetitions: int
    processor_seconds: float
    detail: Mapping[str, object]
    repeatable: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class StoredJob:
    """A circuit and a sweep that were sent to a sampler, and what came back.

    Attributes:
        job_id: Its name within its run.
        purpose: What it was for.
        status: `submitted`, `done`, `failed`, or `outdated` if a later attempt did not use it.
        backend: The name of what took its shots.
        stage: The part of the run that it belongs to.
        attempt: The attempt at that stage, from 1.
        circuit_id: The key of its circuit, for `Store.circuit`.
        circuit_json: That circuit, as it was sent.
        points: The number of points in the sweep.
        repetitions: The shots asked for at each point.
        processor_seconds: Its estimated time on a processor; 0 on any other sampler.
        error: Why it failed, if it did.
        detail: What the backend noted about it.
        sweep: The values of the circuit's symbols: two tables, `data` and `settings`, each with
            `names` and `values`. The points are every pair of rows, `data` outermost.
        counts: The raw result, before any postselection or mitigation, if there is one.
    """

    job_id: str
    purpose: str
    status: str
    backend: str
    stage: str
    attempt: int
    circuit_id: str
    circuit_json: str
    points: int
    repetitions: int
    processor_seconds: float
    error: str | None
    detail: dict[str, object]
    sweep: dict[str, StoredTable]
    counts: Counts | None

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


def read(connection: sqlite3.Connection, run_id: str, job_id: str) -> StoredJob | None:
    """The job, or None if the run has none of that name."""
    cursor = connection.execute(
        "SELECT job_id, purpose, status, backend, stage, attempt, circuit_id, points, "
        "repetitions, processor_seconds, error, detail, sweep, n_bits, json AS circuit_json "
        "FROM jobs JOIN circuits USING (circuit_id) WHERE run_id = ? AND job_id = ?",
        [run_id, job_id],
    )
    row = cursor.fetchone()
    if row is None:
        return None
    fields = dict(sqlite3.Row(cursor, row))
    # Thousands of jobs may be held at once, and they can share the text of their few circuits.
    fields["circuit_json"] = sys.intern(fields["circuit_json"])
    fields["detail"] = json.loads(fields["detail"])
    fields["sweep"] = packing.unpack(fields["sweep"], connection)
    n_bits, data = fields.pop("n_bits"), blobs.read(connection, "counts", (run_id, job_id))
    return StoredJob(**fields, counts=None if data is None else packing.unpack_counts(data, n_bits))


@functools.lru_cache(maxsize=16)  # Most jobs repeat a recent circuit.
def circuit_id_of(circuit_json: str) -> str:
    """The `circuit_id` of any job that has this circuit."""
    return packing.digest(circuit_json.encode())


def end(run_id: str, job_id: str, error: str | None, counts: Counts | None) -> list[Write]:
    """The writes that mark a job as failed, or as done if there is no `error`."""
    status = "done" if error is None else "failed"
    n_bits = None if counts is None else int(counts.n_bits)
    update = (
        "UPDATE jobs SET status = ?, error = ?, n_bits = coalesce(?, n_bits), "
        "seconds = ? - started WHERE run_id = ? AND job_id = ?"
    )
    writes: list[Write] = [(update, [status, error, n_bits, time.time(), run_id, job_id])]
    if counts is not None:
        writes.append(Blob("counts", (run_id, job_id), packing.pack_counts(counts)))
    return writes
