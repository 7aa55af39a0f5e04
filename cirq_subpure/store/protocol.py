"""What a run writes through. It need not be a store, or be on this machine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

import pandas as pd
from numpy.typing import NDArray

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import packing
from cirq_subpure.store.jobs import StoredJob


def run_id_of(settings: Mapping[str, object], data_fingerprint: str) -> str:
    """The name of the run with these settings on this data, wherever it is kept."""
    text = packing.to_json([settings, data_fingerprint], sort_keys=True)
    return packing.digest(text.encode())[:16]


class Record(Protocol):
    """One run being written. It stays usable after the `with` block that gave it."""

    @property
    def run_id(self) -> str:
        """A hash of the run's settings and data."""

    @property
    def done(self) -> bool:
        """Whether the run has finished, now or earlier."""

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Adds a step of training, numbered by `row["step"]`, unless it is there already."""

    def remember(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """What `compute` returned under `key` before the run was interrupted, or returns now."""

    def add_samples(self, split: str, frame: pd.DataFrame) -> None:
        """Sets the rows of one split. `frame` needs a `sample` column."""

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        """Keeps a value with the run, in place of any other of that name.

        Args:
            name: What `attachment` finds it by. A list that grows may be attached in parts, each a
                list named `name/part`, which `attachment(name)` joins.
            value: A nest of dicts, lists, JSON scalars and NumPy arrays.
            durable: Whether it must be on the disk before this returns.
        """

    def attachment(self, name: str) -> Any:
        """What was attached under `name`, now or earlier, or None."""

    def find_job(self, job_id: str) -> StoredJob | None:
        """The job of this run named `job_id`, if it was ever begun."""

    def begin_job(
        self,
        job_id: str,
        *,
        purpose: str,
        circuit_json: str,
        sweep: Mapping[str, object],
        points: int,
        repetitions: int,
        detail: Mapping[str, object],
        repeatable: bool = False,
    ) -> None:
        """Notes a job before it is sent. Beginning an unfinished job again updates its detail.

        The job, and later its result, are on the disk before each call returns.

        Args:
            job_id: Its name within the run.
            purpose: What it is for.
            circuit_json: Its circuit, from `cirq.to_json`.
            sweep: The values of the circuit's symbols, as a nest that `attach` would take.
            points: The number of points in the sweep.
            repetitions: The shots asked for at each point.
            detail: What the backend notes about it, as JSON values.
            repeatable: Whether it is a seeded simulation, which gives the same counts again at no
                cost but time. Those may be written later, since waiting for the disk can take
                longer than they do.
        """

    def finish_job(self, job_id: str, counts: Counts) -> None:
        """Keeps the raw result of a job that was begun."""

    def fail_job(self, job_id: str, error: str, counts: Counts | None = None) -> None:
        """Notes that a job failed.

        Args:
            job_id: A job that was begun.
            error: Why it failed.
            counts: Whatever shots did come back.
        """

    def finish(self, metrics: Mapping[str, object]) -> None:
        """Marks the run as done, with its results as JSON values."""

    def fail(self, error: BaseException) -> None:
        """Marks the run as failed with `error`, unless it is done."""


@runtime_checkable
class Recorder(Protocol):
    """Something that keeps runs, such as a `Store`."""

    def record(
        self, settings: Mapping[str, object], data_fingerprint: str
    ) -> AbstractContextManager[Record]:
        """Begins or takes up the run with these settings on this data, for a `with` block."""
