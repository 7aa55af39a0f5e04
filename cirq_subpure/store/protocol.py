"""What a run writes through. It need not be a store, or be on this machine."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import pandas as pd

from cirq_subpure.arrays import Reals
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import packing
from cirq_subpure.store.jobs import NewJob, StoredJob


def run_id_of(settings: Mapping[str, object], data_fingerprint: str) -> str:
    """The name of the run with these settings on this data, wherever it is kept."""
    text = packing.to_json([settings, data_fingerprint], sort_keys=True)
    return packing.digest(text.encode())[:16]


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """A stored run, as far as is needed to tell whether it is the one being asked for.

    Attributes:
        run_id: Its name.
        status: `done`, `running`, `interrupted` or `failed`.
        release: The version of cirq-subpure that last worked on it, if that is known.
        settings: As they were last recorded.
        chosen: The settings that the user changed from their defaults, if that is known.
    """

    run_id: str
    status: str
    release: str | None
    settings: dict[str, object]
    chosen: list[str] | None


class JobSummary(NamedTuple):
    """A `StoredJob`'s place in its run, and its cost."""

    job_id: str
    backend: str
    stage: str
    attempt: int
    status: str
    points: int
    repetitions: int
    processor_seconds: float


class StoredStep(NamedTuple):
    """The arguments of a call of `Record.add_step`. The row has `step` and `attempt`."""

    stage: str
    row: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Progress:
    """What a run held when it was taken up, each in the order written."""

    jobs: tuple[JobSummary, ...] = ()
    steps: tuple[StoredStep, ...] = ()


class Record(Protocol):
    """One run being written, until the `with` block that gave it ends.

    A finished run never changes. Its steps, samples, attachments and metrics are passed over when a
    replay gives them again, and beginning or ending a job raises `StoreError`.
    """

    @property
    def run_id(self) -> str:
        """The run's name."""

    @property
    def done(self) -> bool:
        """Whether the run has finished, now or earlier."""

    def progress(self) -> Progress:
        """The jobs and steps that the run held when it was taken up."""

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Adds a step of training, unless the stage has one of that `attempt` and `step` already.

        A row without an `attempt` belongs to the first.
        """

    def evaluation(self, key: str) -> Reals | None:
        """What was added under `key` before the run was interrupted, or None."""

    def add_evaluation(self, key: str, value: Reals) -> None:
        """Keeps the result of an exact evaluation until the run is done."""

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

    def begin_job(self, job: NewJob) -> None:
        """Notes a job before it is sent. An unfinished job of that id is updated, in its place.

        Unless the job is `repeatable`, it and later its result are on the disk before each call
        returns.
        """

    def finish_job(self, job_id: str, counts: Counts) -> None:
        """Keeps the raw result of a job that was begun."""

    def fail_job(self, job_id: str, error: str) -> None:
        """Notes why a job that was begun has failed."""

    def mark_job(self, job_id: str, status: Literal["done", "outdated"]) -> None:
        """Notes whether the run's latest attempt uses a job that has its result."""

    def finish(self, metrics: Mapping[str, object]) -> None:
        """Marks the run as done, with its results as JSON values."""

    def fail(self, error: BaseException) -> None:
        """Marks the run as failed with `error`, unless it is done."""


@runtime_checkable
class Recorder(Protocol):
    """Something that keeps runs, such as a `Store`."""

    def record(
        self,
        settings: Mapping[str, object],
        data_fingerprint: str,
        *,
        run_id: str | None = None,
        chosen: Sequence[str] | None = None,
        parent_run_id: str | None = None,
    ) -> AbstractContextManager[Record]:
        """Begins or takes up a run, for a `with` block. `Store.record` has the arguments."""

    def runs_on(self, data_fingerprint: str) -> list[RunSummary]:
        """The runs on this data, oldest first. Asking creates nothing."""
