"""Every submission to the Engine, written down before it is made.

A job's id in a store depends only on the run's settings, and the Engine answers an id that it has
seen with the old result. So each submission gets a random id of its own, which only the ledger
can tie to the job.
"""

import dataclasses
import secrets
import threading
from typing import Any

from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.errors import BudgetError, SamplerError
from cirq_subpure.store import Record

_ATTACHMENT = "engine_jobs"


@dataclasses.dataclass(eq=False)
class Submission:
    """One try at a job.

    Attributes:
        job_id: The job's id in the store.
        engine_id: The id of both its program and its job on the Engine.
        shots: What it costs if it runs.
        accepted: Whether the Engine is known to have taken it. If not, it still may have.
    """

    job_id: str
    engine_id: str
    shots: int
    accepted: bool = False


class Budget:
    """The shots that may have run: those a backend submitted, and those of the runs it resumed."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.spent = 0
        self._counted: set[str] = set()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy in another process cannot see what this one spends.
        return Budget, (0,)

    def count(self, submission: Submission) -> None:
        """Adds a submission, unless it has been counted."""
        with self._lock:
            if submission.engine_id not in self._counted:
                self._counted.add(submission.engine_id)
                self.spent += submission.shots

    def reserve(self, submission: Submission, purpose: str) -> None:
        """Adds a submission that is about to be made.

        Raises:
            BudgetError: If it does not fit.
        """
        with self._lock:
            if self.spent + submission.shots > self.limit:
                raise BudgetError(
                    f"Measuring {purpose} needs {submission.shots:,} shots, and {self.spent:,} of "
                    f"max_repetitions={self.limit:,} have been submitted, failed jobs included. "
                    "Raise it, which starts a new run."
                )
            self.count(submission)


class Ledger:
    """The submissions of one run, oldest first. With a record, they outlive the process."""

    def __init__(self, budget: Budget, record: Record | None = None) -> None:
        self.budget = budget
        self._record = record
        self._tries: dict[str, list[Submission]] = {}
        self._load()
        self._to_replay = set() if record is None or record.done else set(self._tries)

    def __len__(self) -> int:
        return sum(map(len, self._tries.values()))

    def follow(self, job: Job) -> None:
        """Notes that the run has come to `job`.

        Raises:
            SamplerError: If it is a new job, and an unfinished run has passed over old ones.
        """
        if self._to_replay and job.job_id not in self._tries:
            raise SamplerError(
                f"This run now asks for another {job.purpose} job than it did before, so its "
                "stored shots would be paid for again. Resume it with the machine and package "
                "versions that began it, or start afresh in another store."
            )
        self._to_replay.discard(job.job_id)

    def latest(self, job: Job) -> Submission | None:
        """The last try at `job`, if there was one."""
        # Another estimator fitted to the same run may have added to it.
        self._load()
        return self._tries[job.job_id][-1] if job.job_id in self._tries else None

    def wasted(self, job: Job) -> int:
        """The shots of the tries at `job` that were given up."""
        return sum(submission.shots for submission in self._tries.get(job.job_id, [])[:-1])

    def open(self, job: Job) -> Submission:
        """A new try at `job`, paid for and on disk.

        Raises:
            BudgetError: If its shots would pass the budget.
        """
        engine_id = f"subpure-{job.job_id}-{secrets.token_hex(8)}"
        submission = Submission(job.job_id, engine_id, job.points * job.repetitions)
        self.budget.reserve(submission, job.purpose)
        self._tries.setdefault(job.job_id, []).append(submission)
        self._save()
        return submission

    def accept(self, submission: Submission) -> None:
        """Notes that the Engine has the submission, so that its id is never sent again."""
        submission.accepted = True
        self._save()

    def _load(self) -> None:
        if self._record is not None:
            self._tries = {}
            for row in self._record.attachment(_ATTACHMENT) or []:
                submission = Submission(**row)
                self._tries.setdefault(submission.job_id, []).append(submission)
                self.budget.count(submission)

    def _save(self) -> None:
        if self._record is not None:
            rows = [vars(each) for tries in self._tries.values() for each in tries]
            self._record.attach(_ATTACHMENT, rows)
            # Attachments are buffered, and reading one writes them out.
            self._record.attachment(_ATTACHMENT)
