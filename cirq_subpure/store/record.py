"""One run being written to a store: taking it up, batching its writes, and noting how it ends."""

import contextlib
import dataclasses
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
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import cirq_subpure
from cirq_subpure.arrays import Reals
from cirq_subpure.checks import valid_unicode
from cirq_subpure.cost import Cost
from cirq_subpure.errors import StoreError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import database, jobs, packing
from cirq_subpure.store.database import Lock, Write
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


class RunWriter:
    """Gathers a run's writes into batches, since each transaction waits for the disk.

    Args:
        path: The store.
        run_id: The run.
    """

    def __init__(self, path: Path, run_id: str) -> None:
        self.path = path
        self.run_id = run_id
        self._is_open = self._is_timed = True
        self._flushed_at = time.monotonic()
        self._mutex = threading.RLock()
        self._statements: list[Write] = []
        # Steps and evaluations come by the thousand, and are cheaper to encode in one go.
        self._steps: list[tuple[str, int, int, Mapping[str, float]]] = []
        self._evaluations: dict[str, NDArray[np.generic]] = {}

    @functools.cached_property
    def most_bytes(self) -> int:
        """The longest value that a row can hold. A longer one would fail its whole batch."""
        with database.reading(self.path) as connection:
            return connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) - _ROW_SPARE_BYTES

    def check_fits(self, what: str, *texts: str) -> None:
        """Refuses JSON that is too long for one row, before it can join a batch."""
        length = sum(map(len, texts))
        if length > self.most_bytes:
            raise StoreError(
                f"{what} would take {length:,} bytes of JSON, and SQLite holds "
                f"{self.most_bytes:,} in a row. It was not stored, and the rest of the run is "
                "intact. Make it smaller; NumPy arrays in an attachment may have any size."
            )

    def write(self, *statements: Write, durable: bool = False) -> None:
        """Adds statements to the batch. If `durable`, it is on the disk before this returns."""
        with self._adding(durable=durable):
            self._statements += statements

    def write_step(self, stage: str, attempt: int, step: int, values: Mapping[str, float]) -> None:
        """Adds a step of training to the batch."""
        with self._adding():
            self._steps.append((stage, attempt, step, values))

    def write_evaluation(self, key: str, value: NDArray[np.generic]) -> None:
        """Adds an exact evaluation to the batch, unless it is too large, and so is done again."""
        if value.nbytes <= self.most_bytes:
            with self._adding():
                self._evaluations[key] = value

    def discard_evaluations(self) -> None:
        """Takes the evaluations out of the batch."""
        with self._mutex:
            self._evaluations.clear()

    def stop_clock(self) -> None:
        """Adds no more to the run's `seconds`."""
        self._is_timed = False

    def flush(self) -> None:
        """Puts the batch on the disk. If that fails, it is kept for the next try."""
        with self._mutex:
            if self._statements or self._steps or self._evaluations:
                with database.writing(self.path) as connection:
                    self._execute(connection)
                self._clear()

    @contextlib.contextmanager
    def closing(self) -> Iterator[sqlite3.Connection]:
        """The holder's last transaction. The batch is written after the block, as part of it."""
        with self._mutex:
            self._is_open = False
            try:
                with database.writing(self.path) as connection:
                    yield connection
                    self._execute(connection)
            finally:
                self._clear()

    @contextlib.contextmanager
    def _adding(self, *, durable: bool = False) -> Iterator[None]:
        with self._mutex:
            if not self._is_open:
                raise StoreError(f"Run {self.run_id} has ended. Add to it only inside `with`.")
            yield
            if durable or time.monotonic() - self._flushed_at > BATCH_SECONDS:
                self.flush()

    def _execute(self, connection: sqlite3.Connection) -> None:
        now = time.monotonic()
        if self._is_timed:
            update = "UPDATE runs SET seconds = seconds + ? WHERE run_id = ?"
            connection.execute(update, [now - self._flushed_at, self.run_id])
        self._flushed_at = now
        for statement in self._statements:
            database.execute(connection, statement)
        steps = [
            (self.run_id, stage, attempt, step, packing.to_json(values))
            for stage, attempt, step, values in self._steps
        ]
        connection.executemany("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?)", steps)
        evaluations = [
            (self.run_id, key, packing.to_npy(value)) for key, value in self._evaluations.items()
        ]
        connection.executemany("INSERT OR IGNORE INTO evaluations VALUES (?, ?, ?)", evaluations)

    def _clear(self) -> None:
        self._statements.clear()
        self._steps.clear()
        self._evaluations.clear()


class Record:
    """One run being written, until the `with` block that gave it ends.

    A finished run never changes. Its steps, samples, attachments and metrics are passed over when
    they are given again, and saving a job raises `StoreError`.

    Args:
        writer: Takes the run's writes.
        connection: The transaction in which the run was taken up.

    Attributes:
        run_id: The run's name.
        place: That of its store.
        done: Whether it has finished, now or earlier.
        jobs: The summaries of those that it held when it was taken up.
        steps: The same of its steps, each a stage and a row with `step` and `attempt`.
    """

    def __init__(self, writer: RunWriter, connection: sqlite3.Connection) -> None:
        select = functools.partial(database.select, connection, run_id=writer.run_id)
        self._writer, self.run_id, self.place = writer, writer.run_id, str(writer.path)
        self.done: bool = select("status", "runs").fetchone() == ("done",)
        self.jobs = jobs.summaries(connection, self.run_id)
        self.steps: list[tuple[str, dict[str, float]]] = [
            (stage, json.loads(value) | {"attempt": attempt, "step": step})
            for stage, attempt, step, value in select("stage, attempt, step, value", "steps")
        ]
        self._evaluations = dict(select("key, data", "evaluations"))

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Adds a step of training, unless the stage has one of that `attempt` and `step`."""
        values = dict(row)
        attempt, step = int(values.pop("attempt", 1)), int(values.pop("step"))
        if not self.done:
            self._writer.write_step(stage, attempt, step, values)

    def evaluation(self, key: str) -> Reals | None:
        """What was added under `key` before the run was interrupted, or None. It is given once."""
        stored = self._evaluations.pop(key, None)
        return None if stored is None else packing.from_npy(stored)[0]

    def add_evaluation(self, key: str, value: Reals) -> None:
        """Keeps the result of an exact evaluation until the run is done."""
        if not self.done:
            self._writer.write_evaluation(key, np.array(value))

    def add_samples(self, split: str, frame: pd.DataFrame) -> None:
        """Sets the rows of one split. `frame` needs a `sample` column."""
        if self.done:
            return
        if "sample" not in frame:
            raise ValueError(f"Samples need a `sample` column, and these have {list(frame)}.")
        if frame.columns.has_duplicates:
            raise ValueError(f"Each column needs a name of its own, and these are {list(frame)}.")
        text, arrays = packing.pack({name: _storable(column) for name, column in frame.items()})
        self._writer.check_fits(f"The samples of the split {split!r}", text)
        upsert = (
            "INSERT INTO samples VALUES (?, ?, ?) "
            "ON CONFLICT (run_id, split) DO UPDATE SET value = excluded.value"
        )
        self._writer.write(*arrays, (upsert, [self.run_id, valid_unicode(split), text]))

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        """Keeps a value with the run, in place of any other of that name.

        Args:
            name: What `attachment` finds it by. A list that grows may be attached in parts, each a
                list named `name/part`, which `attachment(name)` joins.
            value: A nest of dicts, lists, JSON scalars and NumPy arrays.
            durable: Whether it must be on the disk before this returns.
        """
        if self.done:
            return
        text, arrays = packing.pack(value)
        self._writer.check_fits(f"The attachment {name!r}", text)
        insert = "INSERT OR REPLACE INTO attachments VALUES (?, ?, ?)"
        self._writer.write(*arrays, (insert, [self.run_id, name, text]), durable=durable)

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
        self._refuse_if_done()
        self._writer.check_fits(f"The circuit of the {job.purpose} job", job.circuit_json)
        writes = jobs.begin(dataclasses.replace(job, run_id=self.run_id))
        columns = cast(Mapping[str, str], writes[-1][1])
        what = f"The detail of the {job.purpose} job"
        self._writer.check_fits(what, columns["detail"], columns["sweep"])
        self._writer.write(*writes, durable=durable)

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
        self._refuse_if_done()
        self._writer.write(*jobs.end(self.run_id, job_id, result, times, detail), durable=durable)

    def outdate_job(self, job_id: str) -> None:
        """Notes that the run no longer uses a job that has its counts."""
        self._refuse_if_done()
        update = "UPDATE jobs SET status = 'outdated' WHERE run_id = ? AND job_id = ?"
        self._writer.write((update, [self.run_id, job_id]))

    def finish(self, metrics: Mapping[str, object], parent_run_id: str | None = None) -> None:
        """Marks the run as done, with its results as JSON values and any run that it built on."""
        if self.done:
            return
        update = (
            "UPDATE runs SET status = 'done', error = NULL, metrics = ?, "
            "finished = ?, parent_run_id = coalesce(?, parent_run_id) WHERE run_id = ?"
        )
        text = packing.to_json(metrics)
        self._writer.check_fits("The metrics", text)
        # A finished run is never replayed.
        self._writer.discard_evaluations()
        self._writer.write(
            (update, [text, time.time(), parent_run_id, self.run_id]),
            ("DELETE FROM evaluations WHERE run_id = ?", [self.run_id]),
            durable=True,
        )
        self._writer.stop_clock()
        self.done = True
        self._evaluations = {}

    def fail(self, error: BaseException) -> None:
        """Marks the run as failed with `error`, unless it is done."""
        if self.done:
            return
        update = "UPDATE runs SET status = 'failed', error = ? WHERE run_id = ?"
        self._writer.write((update, [packing.error_line(error), self.run_id]), durable=True)

    def _reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        self._writer.flush()
        return database.reading(self._writer.path)

    def _refuse_if_done(self) -> None:
        # To pass over a job, as over a replay's other writes, would lose its shots in silence.
        if self.done:
            raise StoreError(
                f"Run {self.run_id} has finished, so it takes no more jobs. Record them in a new "
                "run."
            )


def _storable(column: pd.Series) -> NDArray[np.generic]:
    """A column as an array. Among objects, each of pandas' missing values becomes None."""
    values = column.to_numpy()
    if values.dtype != object:
        return values
    return np.where(column.isna(), np.array(None), values)


@contextlib.contextmanager
def recording(path: Path, run_id: str, columns: Mapping[str, object]) -> Iterator[Record]:
    """Holds a run for as long as the block lasts, and notes how the block ended."""
    # The id is part of its lock file's name, and no id may be a prefix of another.
    if not re.fullmatch("[0-9a-f]{16}", run_id):
        raise ValueError(f"run_id must be 16 hexadecimal digits, got {run_id!r}.")
    while (claim := _claim(path, run_id, columns)) is None:
        time.sleep(_WAIT_SECONDS)
    lock, writer, record = claim
    if record.done:
        writer.stop_clock()
    try:
        yield record
    except BaseException as error:
        # The first failure says more than a second one, met while noting it.
        with contextlib.suppress(StoreError, FileNotFoundError):
            _release(lock, writer, error)
        raise
    _release(lock, writer, None)


def _claim(
    path: Path, run_id: str, columns: Mapping[str, object]
) -> tuple[Lock, RunWriter, Record] | None:
    """Marks the run as running, or returns None if another holds it."""
    own = {"run_id": run_id, "versions": _versions(), "release": cirq_subpure.__version__}
    lock = None
    try:
        with database.writing(path, create=True) as connection:
            lock = database.acquire_lock(path, run_id)
            if lock is None:
                return None
            connection.execute(_CLAIM, {**columns, **own, "started": time.time()})
            writer = RunWriter(path, run_id)
            return lock, writer, Record(writer, connection)
    except BaseException:
        if lock is not None:
            lock.abandon()
        raise


def _release(lock: Lock, writer: RunWriter, error: BaseException | None) -> None:
    """Writes what is left and frees the run. If it is still running, it gets its last status."""
    status, message = "interrupted", None
    if isinstance(error, Exception):
        status, message = "failed", packing.error_line(error)
    with contextlib.closing(lock), writer.closing() as connection:
        lock.release()
        update = "UPDATE runs SET status = ?, error = ? WHERE run_id = ? AND status = 'running'"
        connection.execute(update, [status, message, writer.run_id])


@functools.cache
def _versions() -> str:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return packing.to_json(versions)
