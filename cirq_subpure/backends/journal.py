"""What a backend has already done in a run, so that resuming repeats none of it.

A run resumes by replay: the same seeded code runs again, and each evaluation or job that the
record holds is answered from it. Every optimiser's state and every random stream come back
without being serialised.
"""

import collections
import hashlib
from collections.abc import Callable, Mapping

from cirq_subpure.arrays import Reals
from cirq_subpure.store import Record

OnStep = Callable[[str, Mapping[str, float]], None]


class Journal:
    """Names the requests of one run, the same way each time the run is played.

    Args:
        record: The run.
        on_step: Shown each step of training.
        replays: False for measurements made after the run's end. Each of those is wanted for its
            own sake, so it takes new shots even if the record has its like.
    """

    def __init__(
        self, record: Record, on_step: OnStep | None = None, *, replays: bool = True
    ) -> None:
        self.record, self._on_step, self.replays = record, on_step, replays
        self._seen: collections.Counter[str] = collections.Counter()
        self._evaluations = 0

    def __deepcopy__(self, memo: dict[int, object]) -> "Journal":
        # Clones of an estimator belong to the same run.
        return self

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Records a step of training, and shows it to `on_step`."""
        self.record.add_step(stage, row)
        if self._on_step is not None:
            self._on_step(stage, row)

    def job_id(self, content: str) -> str:
        """An id for a request. Asking again for the same thing means new shots, so a new id."""
        while True:
            self._seen[content] += 1
            text = f"{self.record.run_id} {content} {self._seen[content]}"
            job_id = hashlib.sha256(text.encode()).hexdigest()[:24]
            stored = None if self.replays else self.record.find_job(job_id)
            if stored is None or stored.status != "done":
                return job_id

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """The next exact evaluation: from the record if it was made at the same angles before."""
        self._evaluations += 1
        digest = hashlib.blake2b(angles.tobytes(), digest_size=8).hexdigest()
        return self.record.remember(f"{self._evaluations}:{digest}", compute)
