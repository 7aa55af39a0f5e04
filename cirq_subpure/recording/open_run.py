"""A run in progress, and what it did before it was interrupted.

No optimiser's state is saved. The same seeded code runs again, and each job or exact evaluation
that is stored is answered from the store. A stage that has finished from shots is skipped.
"""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

import cirq_subpure
from cirq_subpure.arrays import Reals
from cirq_subpure.errors import StoreError
from cirq_subpure.recording import earlier_releases
from cirq_subpure.recording.job_log import JobLog
from cirq_subpure.recording.naming import RunName
from cirq_subpure.store import Record, Store, packing
from cirq_subpure.store.jobs import JOBS_USED, TOTALS

Result = TypeVar("Result")
Row = Mapping[str, float]
OnStep = Callable[[str, Row], None]

_CHECKPOINTS, _BEST_ANGLES = "progress", "best_angles"
_ROOT = "run"
# Orders the making of budgets and the opening of runs.
clock = itertools.count()


@contextlib.contextmanager
def open_run(store: Store, name: RunName, on_step: OnStep | None = None) -> Iterator["OpenRun"]:
    """Begins a run or takes it up again. Whatever is done on `backend.in_run(run)` is in it.

    Args:
        store: Where it is kept.
        name: The run.
        on_step: Shown each step of training.
    """
    with store.record(
        name.spec.settings,
        name.spec.fingerprint,
        run_id=name.run_id,
        chosen=name.chosen,
        parent_run_id=name.spec.parent_run_id,
    ) as record:
        run = OpenRun(record, name, on_step)
        try:
            yield run
        finally:
            run.is_open = False


class _ReplayMismatch(BaseException):
    """A search has asked for another job than it did before. No user's optimiser may catch it."""


@dataclasses.dataclass(eq=False)
class Stage:
    """A fit, a search inside one, a measurement, or the rest of a run.

    Attributes:
        path: Its name, after those of the stages that it is in.
        attempt: How often a search has been begun.
        least_loss: In a search, the least so far; otherwise None.
    """

    path: str
    attempt: int = 1
    least_loss: float | None = None
    _counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def next_number(self, kind: str) -> int:
        """Counts things of one kind in the stage, from 1."""
        self._counts[kind] += 1
        return self._counts[kind]

    def next_name(self, name: str) -> str:
        """`name`, with a number if the stage has used it before."""
        number = self.next_number(name)
        return name if number == 1 else f"{name} {number}"


class OpenRun:
    """One pass through a run.

    Attributes:
        record: Where it is written.
        name: What it is.
        is_scripted: As its `RunSpec` says.
        jobs: Those that it has sent and asked for.
        steps: Its steps of training.
        opened: When it was opened, by `clock`.
        is_open: False once its `with` block has ended.
        joined: What the backends in it keep for as long as it lasts, each under a key of its own.
        latest_model: Gives the state of the last model that was fitted in it.
    """

    def __init__(self, record: Record, name: RunName, on_step: OnStep | None = None) -> None:
        self.record, self.name, self.is_scripted = record, name, name.spec.is_scripted
        sources = [] if record.done else name.sources
        self.jobs, self.steps = JobLog(record, sources), Steps(record, on_step)
        self.opened, self.is_open = next(clock), True
        self.joined: dict[object, Any] = {}
        self.latest_model: Callable[[], object] | None = None
        self._root = Stage(_ROOT)
        self._local = threading.local()
        self._checkpoints: dict[str, Any] = {}
        self._best_angles: dict[str, Any] = {}
        # A new run has nothing, and need not wait for the disk to say so.
        if (record.jobs or record.steps) and not record.done:
            if not name.spec.has_own_circuits:
                self._checkpoints, self._best_angles = earlier_releases.progress(record)
            self._checkpoints.update(record.attachment(_CHECKPOINTS) or ())
            self._best_angles |= record.attachment(_BEST_ANGLES) or {}
        # Only in a script is a stage named by all that decides it.
        for source in sources if name.spec.is_scripted else ():
            for path, saved in record.attachment(_CHECKPOINTS, source) or ():
                if "jobs" in saved:
                    self._checkpoints.setdefault(path, saved)

    def __deepcopy__(self, memo: dict[int, object]) -> "OpenRun":
        # Clones of an estimator belong to the same run.
        return self

    def __reduce__(self) -> tuple[object, ...]:
        if self.is_open:
            raise TypeError(
                f"Run {self.record.run_id} can record only in this process, so its backend cannot "
                "be pickled yet. Use threads or a sweep, or pickle it after the run has ended."
            )
        # A saved model's backend belongs to no run.
        return type(None), ()

    @property
    def stage(self) -> Stage:
        """The one that this thread is in."""
        return cast(Stage, getattr(self._local, "stage", self._root))

    @contextlib.contextmanager
    def in_stage(self, name: str) -> Iterator[Stage]:
        """A further stage. When it ends, its stored jobs that were not asked for are outdated."""
        path = self._path_of(name)
        with self._entered(Stage(path)) as stage:
            yield stage
        self.jobs.abandon(f"{path}/")

    def checkpoint(self) -> dict[str, Any]:
        """A copy of what was saved of the present stage."""
        return dict(self._checkpoints.get(self.stage.path, ()))

    def save_checkpoint(self, **saved: object) -> None:
        """Keeps JSON values and arrays under the present stage."""
        self._checkpoints[self.stage.path] = saved
        self.record.attach(f"{_CHECKPOINTS}/{self.stage.path}", [[self.stage.path, saved]])

    def search(self, compute: Callable[[Reals | None], Result]) -> Result:
        """Runs a search from shots. If it no longer replays, it begins again from its best angles.

        Args:
            compute: Takes those angles, or None at the first attempt.
        """
        path = self._path_of("search")
        while True:
            begun = self._checkpoints.get(path, {"attempt": 1, "angles": None})
            self.steps.next_number.update(begun.get("steps", {}))
            with self._entered(Stage(path, begun["attempt"], math.inf)) as stage:
                self.jobs.skip_before(path, stage.attempt)
                try:
                    return compute(begun["angles"] and np.array(begun["angles"]))
                except _ReplayMismatch:
                    angles = self._best_angles.get(path, begun["angles"])
                    steps = self.steps.lengths()
                    self.save_checkpoint(attempt=stage.attempt + 1, angles=angles, steps=steps)

    def check_new_job(self) -> None:
        """Refuses a new job after the run has ended, and stops a search that no longer replays."""
        if not self.is_open:
            raise StoreError(f"Run {self.record.run_id} has ended. Use its backend inside `with`.")
        stage = self.stage
        if stage.least_loss is not None and self.jobs.has_unused(stage.path, stage.attempt):
            raise _ReplayMismatch

    def keep_angles(self, angles: Reals, loss: float) -> None:
        """Stores angles if they are the best so far of the search in progress."""
        stage = self.stage
        if stage.least_loss is None or loss >= stage.least_loss:
            return
        stage.least_loss = loss
        if self.steps.next_number.items() >= self.steps.lengths().items():
            self._best_angles[stage.path] = angles.tolist()
            self.record.attach(_BEST_ANGLES, self._best_angles)

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """The next exact evaluation: from the record if it was made at the same angles before."""
        stage = self.stage
        if stage is self._root and self.is_scripted:
            # Nothing says what is being evaluated.
            return compute()
        digest = hashlib.blake2b(angles.tobytes(), digest_size=8).hexdigest()
        key = f"{cirq_subpure.__version__} {stage.path} {stage.next_number('exact')} {digest}"
        value = self.record.evaluation(key)
        if value is None:
            value = np.asarray(compute())
            self.record.add_evaluation(key, value)
        return value

    def add_samples(self, split: str, samples: pd.DataFrame) -> None:
        """Keeps a row for each sample, under `split` with a number if that is taken."""
        self.record.add_samples(self._root.next_name(f"/{split}")[1:], samples.reset_index())

    def new_label(self) -> str:
        """An id that ties some of the run's jobs together, and no others."""
        parts = [self.record.run_id, self.stage.path, "label", self.stage.next_number("label")]
        return packing.digest(repr(parts).encode())[:24]

    def finish(
        self, metrics: Mapping[str, Any], samples: pd.DataFrame | None = None, **attachments: object
    ) -> None:
        """Marks the run as done, with these columns and the totals of its jobs.

        Args:
            metrics: JSON values.
            samples: The rows of the split that `metrics` says it was `evaluated_on`.
            **attachments: Those that are None are left out.
        """
        if samples is not None:
            self.add_samples(metrics["evaluated_on"], samples)
        self.jobs.abandon()
        sources = self.jobs.sources_used
        if sources:
            attachments[JOBS_USED] = [vars(job) for job in self.jobs.used.values()]
            warnings.warn(
                f"The stored shots of run {sources[0]} answered the jobs that it had sent already. "
                "To pay for new ones, give a higher repeat, or a keyword such as repeat=1.",
                stacklevel=2,
            )
        for name, value in attachments.items():
            if value is not None:
                self.record.attach(name, value)
        cost = self.jobs.cost()
        totals = int(cost.shots), cost.seconds, int(cost.jobs), int(cost.points)
        parent_run_id = sources[0] if sources and self.is_scripted else None
        self.record.finish({**dict(zip(TOTALS, totals, strict=True)), **metrics}, parent_run_id)

    def _path_of(self, name: str) -> str:
        own = self.stage.next_name(name)
        return own if self.stage is self._root else f"{self.stage.path}/{own}"

    @contextlib.contextmanager
    def _entered(self, stage: Stage) -> Iterator[Stage]:
        outer, self._local.stage = self.stage, stage
        try:
            yield stage
        finally:
            self._local.stage = outer


class Steps:
    """A run's steps of training. Those of a new attempt go after the old ones, never over them.

    Attributes:
        next_number: For each stage of training, the number of its next step in this pass.
    """

    def __init__(self, record: Record, on_step: OnStep | None) -> None:
        self._record, self._on_step = record, on_step
        self._rows: dict[str, list[Row]] = collections.defaultdict(list)
        for stage, row in record.steps:
            self._rows[stage].append(row)
        self.next_number: dict[str, int] = {}

    def lengths(self) -> dict[str, int]:
        """How many steps each stage has in the store."""
        return {stage: len(rows) for stage, rows in self._rows.items()}

    def between(self, first: Mapping[str, int], last: Mapping[str, int]) -> list[tuple[str, Row]]:
        """The steps from one value of `next_number` to another, each with its stage."""
        return [
            (stage, row)
            for stage, rows in self._rows.items()
            for row in rows[first.get(stage, 0) : last.get(stage, 0)]
        ]

    def add(self, stage: str, row: Row, attempt: int) -> None:
        """Records a step, unless it is the stored one again, and shows it to `on_step`."""
        rows, number = self._rows[stage], self.next_number.get(stage, 0)
        is_stored = number < len(rows)
        if not (is_stored and math.isclose(rows[number]["loss"], row["loss"], abs_tol=1e-6)):
            latest = int(rows[-1].get("attempt", 1)) if rows else 1
            number = len(rows)
            rows.append({**row, "step": number, "attempt": max(attempt, latest + is_stored)})
            self._record.add_step(stage, rows[-1])
        self.next_number[stage] = number + 1
        if self._on_step is not None:
            self._on_step(stage, rows[number])
