"""Every submission to the Engine, written down before it is made.

A job's id in a store depends only on the run's settings, and the Engine answers an id that it has
seen with the old result. So each submission gets a random id of its own, which only the ledger
can tie to the job.
"""

import dataclasses
import secrets

from cirq_subpure.backends.sampled.budget import Budget
from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.errors import SamplerError
from cirq_subpure.recording.cost import Cost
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


class Ledger:
    """The submissions of one run, oldest first. With a record, they outlive the process."""

    def __init__(self, budget: Budget, record: Record | None = None) -> None:
        self._budget, self._record = budget, record
        self._tries: dict[str, list[Submission]] = {}
        self._load()
        self._to_replay = set() if record is None or record.done else set(self._tries)

    def __len__(self) -> int:
        return sum(map(len, self._tries.values()))

    def refuse_if_strayed(self, job: Job) -> None:
        """Raises a SamplerError if `job` is new, and an unfinished run has passed over old ones."""
        if self._to_replay and job.job_id not in self._tries:
            raise SamplerError(
                f"This run now asks for another {job.purpose} job than it did before, so its "
                "stored shots would be paid for again. Resume it with the machine and package "
                "versions that began it, or start afresh in another store."
            )

    def latest(self, job: Job) -> Submission | None:
        """The last try at `job`, if there was one."""
        # Another estimator fitted to the same run may have added to it.
        self._load()
        return self._tries[job.job_id][-1] if job.job_id in self._tries else None

    def settle(self, job: Job) -> list[str]:
        """Notes that the run has its result for `job`, and returns the id of each try at it."""
        self._to_replay.discard(job.job_id)
        return [submission.engine_id for submission in self._tries.get(job.job_id, [])]

    def open(self, job: Job, cost: Cost) -> Submission:
        """A new try at `job`, paid for and on disk.

        Raises:
            BudgetError: If its shots would pass the budget.
        """
        engine_id = f"subpure-{job.job_id}-{secrets.token_hex(8)}"
        self._budget.charge(engine_id, cost, job.purpose)
        submission = Submission(job.job_id, engine_id, int(cost.shots))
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
                self._budget.count(submission.engine_id, Cost(submission.shots))

    def _save(self) -> None:
        if self._record is not None:
            rows = [vars(each) for tries in self._tries.values() for each in tries]
            self._record.attach(_ATTACHMENT, rows, durable=True)
