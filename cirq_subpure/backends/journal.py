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
    """Names the requests of one run, the same way each time the run is played."""

    def __init__(self, record: Record, on_step: OnStep | None = None) -> None:
        self.record, self._on_step = record, on_step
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
        self._seen[content] += 1
        text = f"{self.record.run_id} {content} {self._seen[content]}"
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """The next exact evaluation: from the record if it was made at the same angles before."""
        self._evaluations += 1
        digest = hashlib.blake2b(angles.tobytes(), digest_size=8).hexdigest()
        return self.record.remember(f"{self._evaluations}:{digest}", compute)
