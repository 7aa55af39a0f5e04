"""A run in progress: what it has done so far, so that resuming repeats none of it.

A run resumes by replay: the same seeded code runs again, and each evaluation or job that the
record holds is answered from it. Every optimiser's state and every random stream come back
without being serialised.
"""

import collections
import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping

from cirq_subpure.arrays import Reals
from cirq_subpure.recording.cost import Cost
from cirq_subpure.recording.results import Results
from cirq_subpure.store import Record, Recorder, Store

OnStep = Callable[[str, Mapping[str, float]], None]
StoreLike = Recorder | str | os.PathLike[str]
_USED_BEFORE = "used_before"


@contextlib.contextmanager
def open_run(
    store: StoreLike,
    settings: Mapping[str, object],
    fingerprint: str,
    on_step: OnStep | None = None,
) -> Iterator["Journal"]:
    """Begins a run or takes it up again. Whatever is done on `backend.recording(journal)` is in it.

    Args:
        store: A `Store`, its path, or anything else that makes records.
        settings: JSON values that, with the data, name the run.
        fingerprint: A hash of the data.
        on_step: Shown each step of training.
    """
    recorder = store if isinstance(store, Recorder) else Store(store)
    with recorder.record(settings, fingerprint) as record:
        journal = Journal(record, on_step)
        try:
            yield journal
        finally:
            journal.is_replaying, journal.on_step = False, None


class Journal:
    """Names the requests of one run, the same way each time the run is played.

    Attributes:
        record: Where the run is written.
        on_step: Shown each step of training.
        is_replaying: False once the run has ended. A later measurement is wanted for its own
            sake, so it takes new shots even if the record has its like.
        used: The cost of the run's jobs so far, replayed ones included.
    """

    def __init__(self, record: Record, on_step: OnStep | None = None) -> None:
        self.record, self.on_step = record, on_step
        self.is_replaying = True
        self.used = Cost()
        self._used_before: Cost | None = None
        self._seen: collections.Counter[str] = collections.Counter()
        self._n_evaluations = 0

    def __deepcopy__(self, memo: dict[int, object]) -> "Journal":
        # Clones of an estimator belong to the same run.
        return self

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Records a step of training, and shows it to `on_step`."""
        self.record.add_step(stage, row)
        if self.on_step is not None:
            self.on_step(stage, row)

    def job_id(self, content: str) -> str:
        """An id for a request. Asking again for the same thing means new shots, so a new id."""
        while True:
            job_id = self._next_id(content)
            stored = None if self.is_replaying else self.record.find_job(job_id)
            if stored is None or stored.status != "done":
                return job_id

    def new_label(self) -> str:
        """An id that ties some of the run's jobs together, and no others."""
        return self._next_id("label") if self.is_replaying else random_id()

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """The next exact evaluation: from the record if it was made at the same angles before."""
        self._n_evaluations += 1
        digest = hashlib.blake2b(angles.tobytes(), digest_size=8).hexdigest()
        return self.record.remember(f"{self._n_evaluations}:{digest}", compute)

    def used_before(self, used_now: Cost) -> Cost:
        """What the run's backend had used when the run first sent a job, or else `used_now`.

        Training shares out what is left, so a run replays only if it finds as much left as it did
        the first time, whatever its backend has done since.
        """
        if self._used_before is None:
            stored = self.record.attachment(_USED_BEFORE)
            self._used_before = used_now if stored is None else Cost(**stored)
        return self._used_before

    def count(self, cost: Cost) -> None:
        """Adds a job to `used`. The first binds the run to the balance that it began with."""
        if self._used_before is not None and not self.used.jobs:
            self.record.attach(_USED_BEFORE, vars(self._used_before))
        self.used += cost

    def finish(self, results: Results) -> None:
        """Stores the results, and marks the run as done."""
        if results.samples is not None:
            split = results.metrics.evaluated_on or "test"
            self.record.add_samples(split, results.samples.reset_index())
        self.record.attach("model", results.model)
        if results.pictures is not None:
            self.record.attach("pictures", results.pictures)
        totals = {
            "total_repetitions": int(self.used.shots),
            "n_jobs": int(self.used.jobs),
            "n_points": int(self.used.points),
            "processor_seconds": self.used.seconds,
        }
        self.record.finish(results.metrics.to_columns() | totals)

    def _next_id(self, content: str) -> str:
        self._seen[content] += 1
        text = f"{self.record.run_id} {content} {self._seen[content]}"
        return hashlib.sha256(text.encode()).hexdigest()[:24]


def random_id() -> str:
    """An id for a job or a label that no replay will ask for."""
    return uuid.uuid4().hex[:24]
