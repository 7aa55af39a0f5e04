"""Writing one run."""

import contextlib
import functools
import importlib.metadata
import platform
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cirq_subpure.errors import StoreError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import database, locks, packing
from cirq_subpure.store.jobs import StoredJob, read_job

_FLUSH_SECONDS = 0.5
_PACKAGES = (
    *("cirq-subpure", "cirq-core", "cirq-google", "qsimcirq", "numba"),
    *("numpy", "pandas", "scikit-learn", "scipy", "sympy"),
)

Statement = tuple[str, Sequence[Any]]


def run_id_of(settings: Mapping[str, Any], data_fingerprint: str) -> str:
    """The name of the run with these settings on this data, in any store."""
    text = packing.to_json([settings, data_fingerprint], sort_keys=True)
    return packing.digest(text.encode())[:16]


class SqliteRecord:
    """One run being written, from `Store.record`. It stays usable after its `with` block.

    Attributes:
        run_id: A hash of the run's settings and data.
        done: Whether the run has finished, now or earlier.
    """

    def __init__(self, path: Path, run_id: str, done: bool) -> None:
        self.run_id = run_id
        self.done = done
        self._path = path
        self._mutex = threading.RLock()
        self._pending: list[Statement] = []
        # Steps and evaluations come by the thousand, and are cheaper to encode in one go.
        self._pending_steps: list[tuple[str, int, dict[str, float]]] = []
        self._pending_evaluations: dict[str, NDArray[Any]] = {}
        self._evaluations: dict[str, bytes] = {}
        self._job_ids: set[str] = set()
        self._repeatable_ids: set[str] = set()
        self._held = False
        self._flushed_at = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy can read and append, but only the original holds the run.
        return SqliteRecord, (self._path, self.run_id, self.done)

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Adds a step of training, numbered by `row["step"]`, unless it is there already."""
        values = dict(row)
        with self._mutex:
            self._pending_steps.append((stage, int(values.pop("step")), values))
            self._write_soon()

    def remember(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """What `compute` returned under `key` before the run was interrupted, or returns now."""
        if key in self._evaluations:
            return packing.from_npy(self._evaluations[key])[0]
        value = np.asarray(compute())
        if not self.done:
            with self._mutex:
                self._pending_evaluations[key] = value.copy()
                self._write_soon()
        return value

    def add_samples(self, split: str, frame: pd.DataFrame) -> None:
        """Sets the rows of one split. `frame` needs a `sample` column."""
        if "sample" not in frame:
            raise ValueError(f"Samples need a `sample` column, and these have {list(frame)}.")
        columns = {name: _storable(frame[name]) for name in frame}
        text, arrays = _packed(columns)
        upsert = (
            "INSERT INTO samples VALUES (?, ?, ?) "
            "ON CONFLICT (run_id, split) DO UPDATE SET value = excluded.value"
        )
        self._write_soon(*arrays, (upsert, [self.run_id, split, text]))

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        """Keeps a nest of dicts, lists, JSON scalars and NumPy arrays under `name`."""
        text, arrays = _packed(value)
        row = [self.run_id, name, text]
        write = self._write_now if durable else self._write_soon
        write(*arrays, ("INSERT OR REPLACE INTO attachments VALUES (?, ?, ?)", row))

    def attachment(self, name: str) -> Any:
        """What was attached under `name`, now or earlier, or None."""
        self._write_now()
        with database.reading(self._path) as connection:
            query = "SELECT value FROM attachments WHERE run_id = ? AND name = ?"
            row = connection.execute(query, [self.run_id, name]).fetchone()
            return None if row is None else packing.unpack(row[0], connection)

    def find_job(self, job_id: str) -> StoredJob | None:
        """The job of this run named `job_id`, if it was ever begun."""
        with self._mutex:
            if self._held and job_id not in self._job_ids:
                return None
            if job_id in self._repeatable_ids:
                self._write_now()
        with database.reading(self._path) as connection:
            return read_job(connection, self.run_id, job_id)

    def begin_job(
        self,
        job_id: str,
        *,
        purpose: str,
        circuit_json: str,
        sweep: Mapping[str, Any],
        points: int,
        repetitions: int,
        detail: Mapping[str, Any],
        repeatable: bool = False,
    ) -> None:
        """Notes a job before it is sent. Beginning an unfinished job again updates its detail.

        The job, and later its result, are on the disk before each call returns, unless it is
        `repeatable`: a seeded simulation that gives the same counts again at no cost but time.
        Those are written in batches, since waiting for the disk can take longer than they do.
        """
        self._job_ids.add(job_id)
        if repeatable:
            self._repeatable_ids.add(job_id)
        circuit_id = _circuit_id(circuit_json)
        sweep_text, arrays = _packed(sweep)
        job = [self.run_id, job_id, purpose, circuit_id, int(points), int(repetitions)]
        self._write_job(
            job_id,
            *arrays,
            ("INSERT OR IGNORE INTO circuits VALUES (?, ?)", [circuit_id, circuit_json]),
            (
                "INSERT INTO jobs (run_id, job_id, purpose, circuit_id, points, repetitions, "
                "detail, sweep, started, status, sequence) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'submitted', "
                "(SELECT coalesce(max(sequence) + 1, 0) FROM jobs WHERE run_id = ?1)) "
                "ON CONFLICT (run_id, job_id) DO UPDATE SET status = 'submitted', error = NULL, "
                "detail = excluded.detail, started = excluded.started WHERE status != 'done'",
                [*job, packing.to_json(detail), sweep_text, time.time()],
            ),
        )

    def finish_job(self, job_id: str, counts: Counts) -> None:
        """Keeps the raw result of a job that was begun."""
        self._end_job(job_id, "done", None, counts)

    def fail_job(self, job_id: str, error: str, counts: Counts | None = None) -> None:
        """Notes why a job failed, with whatever shots did come back."""
        self._end_job(job_id, "failed", error, counts)

    def finish(self, metrics: Mapping[str, Any]) -> None:
        """Marks the run as done, with its results."""
        self._pending_evaluations = {}
        self._write_now(
            (
                "UPDATE runs SET status = 'done', error = NULL, metrics = ?, "
                "finished = coalesce(finished, ?) WHERE run_id = ?",
                [packing.to_json(metrics), time.time(), self.run_id],
            ),
            ("DELETE FROM evaluations WHERE run_id = ?", [self.run_id]),
        )
        self.done = True
        self._evaluations = {}

    def fail(self, error: BaseException) -> None:
        """Marks the run as failed with `error`, unless it is done."""
        update = (
            "UPDATE runs SET status = 'failed', error = ? WHERE run_id = ? AND status != 'done'"
        )
        self._write_now((update, [_one_line(error), self.run_id]))

    def _end_job(self, job_id: str, status: str, error: str | None, counts: Counts | None) -> None:
        key = [self.run_id, job_id]
        statements: list[Statement] = [
            (
                "UPDATE jobs SET status = ?, error = ?, n_bits = coalesce(?, n_bits), "
                "seconds = ? - started WHERE run_id = ? AND job_id = ?",
                [status, error, None if counts is None else int(counts.n_bits), time.time(), *key],
            )
        ]
        if counts is not None:
            row = [*key, packing.pack_counts(counts)]
            statements.append(("INSERT OR REPLACE INTO counts VALUES (?, ?, ?)", row))
        self._write_job(job_id, *statements)

    def _write_job(self, job_id: str, *statements: Statement) -> None:
        write = self._write_soon if job_id in self._repeatable_ids else self._write_now
        write(*statements)

    def _write_soon(self, *statements: Statement) -> None:
        with self._mutex:
            self._pending += statements
            if not self._held or time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
                self._write_now()

    def _write_now(self, *statements: Statement) -> None:
        with self._mutex:
            self._pending += statements
            if self._pending or self._pending_steps or self._pending_evaluations:
                with database.writing(self._path) as connection:
                    self._drain(connection)
                self._pending, self._pending_steps, self._pending_evaluations = [], [], {}

    def _drain(self, connection: sqlite3.Connection) -> None:
        now = time.monotonic()
        if self._held and not self.done:
            clock = "UPDATE runs SET seconds = seconds + ? WHERE run_id = ?"
            connection.execute(clock, [now - self._flushed_at, self.run_id])
        self._flushed_at = now
        for statement in self._pending:
            connection.execute(*statement)
        connection.executemany(
            "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?)",
            [
                (self.run_id, stage, step, packing.to_json(values))
                for stage, step, values in self._pending_steps
            ],
        )
        connection.executemany(
            "INSERT OR IGNORE INTO evaluations VALUES (?, ?, ?)",
            [
                (self.run_id, key, packing.to_npy(value))
                for key, value in self._pending_evaluations.items()
            ],
        )

    def _close(self, lock: sqlite3.Connection, error: BaseException | None) -> None:
        status, message = "interrupted", None
        if isinstance(error, Exception):
            status, message = "failed", _one_line(error)
        with self._mutex:
            try:
                with database.writing(self._path) as connection:
                    locks.release(lock, self._path, self.run_id)
                    self._drain(connection)
                    connection.execute(
                        "UPDATE runs SET status = ?, error = ? "
                        "WHERE run_id = ? AND status = 'running'",
                        [status, message, self.run_id],
                    )
                self._pending, self._pending_steps, self._pending_evaluations = [], [], {}
            finally:
                lock.close()
                self._held = False
                self._evaluations = {}


def _one_line(error: BaseException) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text.encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def recording(
    path: Path, settings: Mapping[str, Any], data_fingerprint: str
) -> Iterator[SqliteRecord]:
    """Holds a run for as long as the block lasts, and notes how the block ended."""
    record = SqliteRecord(path, run_id_of(settings, data_fingerprint), done=False)
    while (lock := _claim(record, settings, data_fingerprint)) is None:
        time.sleep(0.1)
    try:
        yield record
    except BaseException as error:
        # The first failure says more than a second one, met while noting it.
        with contextlib.suppress(StoreError, FileNotFoundError):
            record._close(lock, error)
        raise
    record._close(lock, None)


def _claim(
    record: SqliteRecord, settings: Mapping[str, Any], data_fingerprint: str
) -> sqlite3.Connection | None:
    path, run_id = record._path, record.run_id
    lock = None
    try:
        with database.writing(path, create=True) as connection:
            if (lock := locks.acquire(path, run_id)) is None:
                return None
            connection.execute(
                "INSERT INTO runs (run_id, started, data_fingerprint, versions, settings, status) "
                "VALUES (?, ?, ?, ?, ?, 'running') ON CONFLICT (run_id) DO UPDATE SET "
                "status = 'running', error = NULL, versions = excluded.versions "
                "WHERE status != 'done'",
                [run_id, time.time(), data_fingerprint, _versions(), packing.to_json(settings)],
            )
            query = "SELECT status FROM runs WHERE run_id = ?"
            record.done = connection.execute(query, [run_id]).fetchone() == ("done",)
            query = "SELECT key, data FROM evaluations WHERE run_id = ?"
            record._evaluations = dict(connection.execute(query, [run_id]))
            query = "SELECT job_id FROM jobs WHERE run_id = ?"
            record._job_ids = {job_id for (job_id,) in connection.execute(query, [run_id])}
    except BaseException:
        if lock is not None:
            locks.abandon(lock, path, run_id)
        raise
    record._held = True
    record._flushed_at = time.monotonic()
    return lock


def _packed(value: Any) -> tuple[str, list[Statement]]:
    text, arrays = packing.pack(value)
    return text, [("INSERT OR IGNORE INTO arrays VALUES (?, ?)", row) for row in arrays.items()]


def _storable(column: "pd.Series[Any]") -> NDArray[Any]:
    values = column.to_numpy()
    return np.where(column.isna(), np.array(None), values) if values.dtype == object else values


@functools.lru_cache(maxsize=16)
def _circuit_id(circuit_json: str) -> str:
    return packing.digest(circuit_json.encode())


@functools.cache
def _versions() -> str:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return packing.to_json(versions)
