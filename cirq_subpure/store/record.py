"""One run being written to a store: taking it up, batching its writes, and noting how it ends."""

import contextlib
import functools
import importlib.metadata
import json
import platform
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
import pandas as pd

import cirq_subpure
from cirq_subpure.arrays import Reals
from cirq_subpure.checks import valid_unicode
from cirq_subpure.cost import Cost
from cirq_subpure.errors import StoreError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import database, jobs, packing
from cirq_subpure.store.database import Statement, blob_writes, select
from cirq_subpure.store.jobs import StoredJob

BATCH_SECONDS = 0.5
# SQLite's limit is on a whole row, so a value leaves this much for its key and its neighbours.
_ROW_SPARE_BYTES = 2000
_WAIT_SECONDS = 0.1
_PACKAGES = (
    *("cirq-subpure", "cirq-core", "cirq-google", "qsimcirq", "numba"),
    *("numpy", "pandas", "scikit-learn", "scipy", "sympy"),
)
_CLAIM = """
INSERT INTO runs (
    run_id, started, data_fingerprint, versions, release, parent_run_id, chosen, settings, status)
VALUES (
    :run_id, :started, :data_fingerprint, :versions, :release, :parent_run_id, :chosen, :settings,
    'running')
ON CONFLICT (run_id) DO UPDATE
SET status = 'running', error = NULL, metrics = '{}', versions = :versions, release = :release,
    data_fingerprint = :data_fingerprint, settings = :settings, chosen = :chosen,
    parent_run_id = coalesce(:parent_run_id, parent_run_id)
WHERE status != 'done'
"""
_STOP = "UPDATE runs SET status = ?, error = ? WHERE run_id = ? AND status = 'running'"
# A job that is saved again keeps its place in the sequence.
_SAVE_JOB = """
INSERT INTO jobs (
    run_id, job_id, purpose, status, backend, stage, attempt, circuit_id, points, repetitions,
    processor_seconds, error, detail, sweep, started, sequence)
VALUES (
    :run_id, :job_id, :purpose, :status, :backend, :stage, :attempt, :circuit_id, :points,
    :repetitions, :processor_seconds, :error, :detail, :sweep, :started,
    (SELECT coalesce(max(sequence) + 1, 0) FROM jobs WHERE run_id = :run_id))
ON CONFLICT (run_id, job_id) DO UPDATE
SET purpose = :purpose, stage = :stage, attempt = :attempt, detail = :detail, status = :status,
    error = :error, started = CASE WHEN :status = 'submitted' THEN :started ELSE started END
"""
_END_JOB = """
UPDATE jobs
SET status = :status, error = :error, n_bits = coalesce(:n_bits, n_bits),
    detail = coalesce(:detail, detail), started = coalesce(:started, started),
    seconds = :finished - coalesce(:started, started)
WHERE run_id = :run_id AND job_id = :job_id
"""
_ADD_EVALUATION = "INSERT OR IGNORE INTO evaluations VALUES (?, ?, ?)"


class Record:
    """One run being written, until the `with` block that gave it ends.

    Writes go in batches, since each transaction waits for the disk. A finished run never changes.
    Its steps, samples, attachments and metrics are passed over when they are given again, and
    saving a job raises `StoreError`.

    Args:
        path: The store.
        run_id: The run.
        connection: The transaction in which the run was taken up.

    Attributes:
        run_id: The run's name.
        place: That of its store.
        done: Whether it has finished, now or earlier.
        jobs: The summaries of those that it held when it was taken up.
        steps: The same of its steps, each a stage and a row with `step` and `attempt`.
    """

    def __init__(self, path: Path, run_id: str, connection: Connection) -> None:
        self._path, self.run_id, self.place = path, run_id, str(path)
        self.done: bool = select(connection, "status", "runs", run_id).fetchone()[0] == "done"
        self.jobs = jobs.summaries(connection, run_id)
        self.steps = [
            (stage, dict(json.loads(value), attempt=attempt, step=step))
            for stage, attempt, step, value in select(
                connection, "stage, attempt, step, value", "steps", run_id
            )
        ]
        self._evaluations = dict(select(connection, "key, data", "evaluations", run_id))
        self._most_bytes = connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) - _ROW_SPARE_BYTES
        self._batch: list[Statement] = []
        self._flushed_at = time.monotonic()
        self._mutex = threading.RLock()
        self._is_open = True

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Adds a step of training, unless the stage has one of that `attempt` and `step`."""
        values = dict(row)
        key = self.run_id, stage, int(values.pop("attempt", 1)), int(values.pop("step"))
        insert = "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?)"
        self._write((insert, [*key, packing.to_json(values)]))

    def evaluation(self, key: str) -> Reals | None:
        """What was added under `key` before the run was interrupted, or None. It is given once."""
        stored = self._evaluations.pop(key, None)
        return None if stored is None else packing.from_npy(stored)[0]

    def add_evaluation(self, key: str, value: Reals) -> None:
        """Keeps the result of an exact evaluation until the run is done, unless it is too large."""
        if value.nbytes <= self._most_bytes:
            self._write((_ADD_EVALUATION, [self.run_id, key, packing.to_npy(value)]))

    def add_samples(self, split: str, frame: pd.DataFrame) -> None:
        """Sets the rows of one split. `frame` needs a `sample` column."""
        if "sample" not in frame:
            raise ValueError(f"Samples need a `sample` column, and these have {list(frame)}.")
        if frame.columns.has_duplicates:
            raise ValueError(f"Each column needs a name of its own, and these are {list(frame)}.")
        columns = {name: column.to_numpy() for name, column in frame.items()}
        for name, values in columns.items():
            if values.dtype == object:
                # JSON has only one missing value.
                columns[name] = np.where(pd.isna(values), np.array(None), values)
        text, arrays = packing.pack(columns)
        self._check_fits(f"The samples of the split {split!r}", text)
        upsert = (
            "INSERT INTO samples VALUES (?, ?, ?) "
            "ON CONFLICT (run_id, split) DO UPDATE SET value = excluded.value"
        )
        self._write(*arrays, (upsert, [self.run_id, valid_unicode(split), text]))

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        """Keeps a value with the run, in place of any other of that name.

        Args:
            name: What `attachment` finds it by. A list that grows may be attached in parts, each a
                list named `name/part`, which `attachment(name)` joins.
            value: A nest of dicts, lists, JSON scalars and NumPy arrays.
            durable: Whether it must be on the disk before this returns.
        """
        text, arrays = packing.pack(value)
        self._check_fits(f"The attachment {name!r}", text)
        insert = "INSERT OR REPLACE INTO attachments VALUES (?, ?, ?)"
        self._write(*arrays, (insert, [self.run_id, name, text]), durable=durable)

    def attachment(self, name: str, run_id: str | None = None) -> Any:
        """What this run or another has attached under `name`, or None."""
        with self._reading() as connection:
            return packing.read_attachment(connection, run_id or self.run_id, name)

    def jobs_of(self, run_id: str) -> list[StoredJob]:
        """The summaries of another run's jobs."""
        with self._reading() as connection:
            return jobs.summaries(connection, run_id)

    def job(self, run_id: str, job_id: str) -> StoredJob | None:
        """A whole job of any run."""
        with self._reading() as connection:
            return jobs.read(connection, run_id, job_id)

    def spending(self, backend: str) -> dict[str, Cost]:
        """What each run in the store has sent to the backend of this name."""
        query = (
            "SELECT run_id, sum(points * repetitions), sum(processor_seconds), count(*), "
            "sum(points) FROM jobs WHERE backend = ? GROUP BY run_id"
        )
        with self._reading() as connection:
            return {run_id: Cost(*sums) for run_id, *sums in connection.execute(query, [backend])}

    def save_job(self, job: StoredJob, *, durable: bool = True) -> None:
        """Notes a job before it is sent, or gives a stored one the status and labels of `job`.

        Args:
            job: A whole job. Its counts are kept by `end_job`.
            durable: As for `attach`. Waiting for the disk can take longer than a simulation.
        """
        (sweep, arrays), detail = packing.pack(job.sweep), packing.to_json(job.detail)
        self._check_fits(f"The circuit of the {job.purpose} job", job.circuit_json)
        self._check_fits(f"The detail of the {job.purpose} job", detail + sweep)
        row = dict(vars(job), run_id=self.run_id, detail=detail, sweep=sweep, started=time.time())
        circuit = "INSERT OR IGNORE INTO circuits VALUES (:circuit_id, :circuit_json)"
        self._write_job(*arrays, (circuit, row), (_SAVE_JOB, row), durable=durable)

    def end_job(
        self,
        job_id: str,
        result: Counts | str,
        *,
        durable: bool = True,
        times: Sequence[float] = (),
        detail: Mapping[str, object] | None = None,
    ) -> None:
        """Keeps the raw counts of a job that was saved, or why it has failed.

        Args:
            job_id: The job.
            result: The counts or the error.
            durable: As for `attach`.
            times: When its parts started and finished, if the processor has said.
            detail: In place of what was saved.
        """
        row = {
            "run_id": self.run_id,
            "job_id": job_id,
            "detail": None if detail is None else packing.to_json(detail),
            "started": min(times, default=None),
            "finished": max(times, default=time.time()),
        }
        if isinstance(result, str):
            row.update(status="failed", error=result, n_bits=None)
            counts = []
        else:
            row.update(status="done", error=None, n_bits=int(result.n_bits))
            counts = blob_writes("counts", packing.pack_counts(result), self.run_id, job_id)
        self._write_job((_END_JOB, row), *counts, durable=durable)

    def outdate_job(self, job_id: str) -> None:
        """Notes that the run no longer uses a job that has its counts."""
        update = "UPDATE jobs SET status = 'outdated' WHERE run_id = ? AND job_id = ?"
        self._write((update, [self.run_id, job_id]))

    def finish(self, metrics: Mapping[str, object], parent_run_id: str | None = None) -> None:
        """Marks the run as done, with its results as JSON values and any run that it built on."""
        update = (
            "UPDATE runs SET status = 'done', error = NULL, metrics = ?, "
            "finished = ?, parent_run_id = coalesce(?, parent_run_id) WHERE run_id = ?"
        )
        text = packing.to_json(metrics)
        self._check_fits("The metrics", text)
        with self._mutex:
            # A finished run is never replayed.
            self._batch = [each for each in self._batch if each[0] != _ADD_EVALUATION]
            self._write(
                (update, [text, time.time(), parent_run_id, self.run_id]),
                ("DELETE FROM evaluations WHERE run_id = ?", [self.run_id]),
                durable=True,
            )
            self.done = True

    def fail(self, message: str) -> None:
        """Marks the run as failed, unless it is done."""
        self._write((_STOP, ["failed", message, self.run_id]), durable=True)

    def _check_fits(self, what: str, text: str) -> None:
        """Refuses JSON that is too long for one row, which would fail its whole batch."""
        if len(text) > self._most_bytes:
            raise StoreError(
                f"{what} would take {len(text):,} bytes of JSON, and SQLite holds "
                f"{self._most_bytes:,} in a row. It was not stored, and the rest of the run is "
                "intact. Make it smaller; NumPy arrays in an attachment may have any size."
            )

    def _write_job(self, *statements: Statement, durable: bool) -> None:
        with self._mutex:
            # To pass over a job, as over a replay's other writes, would lose its shots in silence.
            if self.done:
                raise StoreError(
                    f"Run {self.run_id} has finished, so it takes no more jobs. Record them in a "
                    "new run."
                )
            self._write(*statements, durable=durable)

    def _write(self, *statements: Statement, durable: bool = False) -> None:
        """Adds statements to the batch. If `durable`, it is on the disk before this returns."""
        with self._mutex:
            if self.done:
                return
            if not self._is_open:
                raise StoreError(f"Run {self.run_id} has ended. Add to it only inside `with`.")
            self._batch += statements
            if durable or time.monotonic() - self._flushed_at > BATCH_SECONDS:
                self._flush()

    def _flush(self, lock: Connection | None = None) -> None:
        """Puts the batch on the disk, and frees any `lock`. If that fails, the batch is kept."""
        with database.writing(self._path) as connection:
            if lock is not None:
                lock.close()
                database.remove_lock(self._path, self.run_id)
            before, self._flushed_at = self._flushed_at, time.monotonic()
            update = "UPDATE runs SET seconds = seconds + ? WHERE run_id = ? AND status != 'done'"
            connection.execute(update, [self._flushed_at - before, self.run_id])
            for statement in self._batch:
                connection.execute(*statement)
        self._batch = []

    def _reading(self) -> contextlib.AbstractContextManager[Connection]:
        with self._mutex:
            if self._batch and self._is_open:
                self._flush()
        return database.reading(self._path)

    def _close(self, lock: Connection, error: BaseException | None = None) -> None:
        """Writes what is left and frees the run. If it is still running, it gets its status."""
        ending = ["interrupted", None]
        if isinstance(error, Exception):
            ending = ["failed", packing.error_line(error)]
        with self._mutex, contextlib.closing(lock):
            self._is_open = False
            self._batch.append((_STOP, [*ending, self.run_id]))
            self._flush(lock)


@contextlib.contextmanager
def recording(path: Path, run_id: str, **columns: object) -> Iterator[Record]:
    """Holds a run for as long as the block lasts, and notes how the block ended."""
    # The id is part of its lock file's name, and no id may be a prefix of another.
    if not re.fullmatch("[0-9a-f]{16}", run_id):
        raise ValueError(f"run_id must be 16 hexadecimal digits, got {run_id!r}.")
    columns.update(run_id=run_id, versions=_versions(), release=cirq_subpure.__version__)
    lock = None
    try:
        while True:
            with database.writing(path, create=True) as connection:
                if lock := database.acquire_lock(path, run_id):
                    connection.execute(_CLAIM, dict(columns, started=time.time()))
                    record = Record(path, run_id, connection)
                    break
            time.sleep(_WAIT_SECONDS)
    except BaseException:
        if lock:
            lock.close()
            database.remove_leftover_locks(path)
        raise
    try:
        yield record
    except BaseException as error:
        # The first failure says more than a second one, met while noting it.
        with contextlib.suppress(StoreError, FileNotFoundError):
            record._close(lock, error)
        raise
    record._close(lock)


@functools.cache
def _versions() -> str:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return packing.to_json(versions)
