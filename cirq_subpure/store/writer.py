"""When a run's writes reach the disk."""

import contextlib
import functools
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cirq_subpure.errors import StoreError
from cirq_subpure.store import blobs, database, packing
from cirq_subpure.store.blobs import Blob
from cirq_subpure.store.database import Statement

BATCH_SECONDS = 0.5
# SQLite's limit is on a whole row, so a value leaves this much for its key and its neighbours.
_ROW_SPARE_BYTES = 2000

Write = Statement | Blob


def execute(connection: sqlite3.Connection, write: Write) -> None:
    """Makes a write now, in the connection's transaction."""
    if isinstance(write, Blob):
        blobs.write(connection, write)
    else:
        connection.execute(*write)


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
            execute(connection, statement)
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
