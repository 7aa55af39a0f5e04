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

# Each job's submissions are a part of this attachment, so no job rewrites another's.
_ATTACHMENT = "engine_jobs"


@dataclasses.dataclass(eq=False)
class Submission:
    """One try at a job.

    Attributes:
        job_id: The job's id in the store.
        engine_id: The id of its job on the Engine.
        program_id: The id of that job's program, which other jobs may share.
        shots: What it costs if it runs.
        seconds: The same in processor time.
        accepted: Whether the Engine is known to have taken it. If not, it still may have.
    """

    job_id: str
    engine_id: str
    program_id: str
    shots: int
    seconds: float = 0.0
    accepted: bool = False


class Ledger:
    """The submissions of one run. With a record, they outlive the process."""

    def __init__(self, budget: Budget, record: Record | None = None) -> None:
        self._budget, self._record = budget, record
        self._tries: dict[str, list[Submission]] = {}
        self._load(_ATTACHMENT)
        self._to_replay = set() if record is None or record.done else set(self._tries)
        if record is not None and self._to_replay:
            self._split_into_parts(record)

    @property
    def is_empty(self) -> bool:
        return not self._tries

    def reach(self, job: Job) -> None:
        """Notes that the run has asked for `job`, which it may have sent in an earlier play."""
        self._to_replay.discard(job.job_id)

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
        # Another estimator fitted to the same run may have tried it meanwhile.
        self._load(f"{_ATTACHMENT}/{job.job_id}")
        return self._tries[job.job_id][-1] if job.job_id in self._tries else None

    def engine_ids(self, job: Job) -> list[str]:
        """The id of each try at `job`."""
        return [submission.engine_id for submission in self._tries.get(job.job_id, [])]

    def open(self, job: Job, cost: Cost, program_id: str | None) -> Submission:
        """A new try at `job`, paid for and on disk.

        Args:
            job: What to try.
            cost: What that costs.
            program_id: The program of its circuit. With None, a new one is named after the try.

        Raises:
            BudgetError: If it would pass the budget.
        """
        engine_id = f"subpure-{job.job_id}-{secrets.token_hex(8)}"
        self._budget.charge(engine_id, cost, job.purpose)
        submission = Submission(
            job.job_id, engine_id, program_id or engine_id, int(cost.shots), cost.seconds
        )
        self._tries.setdefault(job.job_id, []).append(submission)
        self._save(job.job_id)
        return submission

    def accept(self, submission: Submission) -> None:
        """Notes that the Engine has the submission, so that its id is never sent again."""
        submission.accepted = True
        self._save(submission.job_id)

    def _load(self, name: str) -> None:
        """Takes up the submissions in the whole attachment, or in one job's part of it."""
        if self._record is None:
            return
        by_job: dict[str, dict[str, Submission]] = {}
        for row in self._record.attachment(name) or []:
            # In version 0.1, each job had a program of its own name.
            submission = Submission(**{"program_id": row["engine_id"], **row})
            by_job.setdefault(submission.job_id, {})[submission.engine_id] = submission
            self._budget.count(submission.engine_id, Cost(submission.shots, submission.seconds))
        self._tries.update((job_id, list(tries.values())) for job_id, tries in by_job.items())

    def _split_into_parts(self, record: Record) -> None:
        """Version 0.1 kept the attachment whole, so a part would repeat some of its rows."""
        if any("program_id" not in row for row in record.attachment(_ATTACHMENT)):
            for job_id in self._tries:
                self._save(job_id)
            record.attach(_ATTACHMENT, [], durable=True)

    def _save(self, job_id: str) -> None:
        if self._record is not None:
            rows = [vars(submission) for submission in self._tries[job_id]]
            self._record.attach(f"{_ATTACHMENT}/{job_id}", rows, durable=True)
