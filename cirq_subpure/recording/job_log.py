"""The jobs of an open run. A stored one is found by what was sent, and answers only once."""

import collections
import dataclasses
import functools
import itertools
import json
import math
import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cirq_subpure.cost import Cost
from cirq_subpure.recording import earlier_releases
from cirq_subpure.store import Record, packing
from cirq_subpure.store.jobs import StoredJob

JobKey = tuple[str, str]

# A processor takes angles in single precision.
_SAME_ANGLE = 1e-6


class JobLog:
    """Matches the jobs that a run asks for with those that it, or one of its sources, has sent.

    An account is what jobs are charged to: a paid backend's name, or one free backend.

    Args:
        record: The run.
        sources: The earlier runs whose paid jobs it may use.

    Attributes:
        used: The jobs that have been asked for since the run was opened, in order.
        asked: What those cost with all their tries, by account.
        of_earlier_releases: The chips that release 0.1 or 0.2 sent any of these jobs to.
        lock: To hold from finding a job to taking it.
    """

    def __init__(self, record: Record, sources: Sequence[str]) -> None:
        self._record, self._run_id = record, record.run_id
        self._own = {job.job_id: job for job in earlier_releases.jobs(record, record.run_id)}
        others = [job for each in sources for job in earlier_releases.jobs(record, each)]
        # An earlier run's jobs in flight are left for that run to collect.
        stored = [job for job in others if _has_counts(job) and _is_paid(job)]
        stored += self._own.values()
        # Those did not name their qubits. A job that is found again is labelled anew.
        self.of_earlier_releases = {
            job.backend
            for job in stored
            if _is_paid(job) and ("qubits" not in job.detail or job.detail.get("as_in_0_2"))
        }
        # The id of a further try has that of its job before a hyphen.
        self._unused = {job.key: job for job in stored if "-" not in job.job_id}
        self._by_shape: dict[object, dict[JobKey, None]] = collections.defaultdict(dict)
        for key, job in self._unused.items():
            self._by_shape[_shape(job)][key] = None
        self._sums: dict[JobKey, float] = {}
        self.used: dict[JobKey, StoredJob] = {}
        self.asked: dict[str, Cost] = collections.defaultdict(Cost)
        self.lock = threading.RLock()
        # Format 1 has no stages, and its circuits are no longer asked for.
        self.skip_before("", math.inf)

    def cost(self, account: str | None = None) -> Cost:
        """Of every try that the run itself has made, on one account or on all."""
        with self.lock:
            own = (job for job in self._own.values() if account in (None, _account(job)))
            return sum((job.cost for job in own), Cost())

    @property
    def has_own_jobs(self) -> bool:
        """Whether any job that was asked for is not an earlier run's."""
        return any(run_id == self._run_id for run_id, _ in reversed(self.used))

    @property
    def has_paid(self) -> bool:
        """Whether the run itself has sent a paid job."""
        return any(map(_is_paid, self._own.values()))

    @property
    def sources_used(self) -> list[str]:
        """The earlier runs whose jobs have been asked for."""
        return list({run_id: None for run_id, _ in self.used if run_id != self._run_id})

    def unused(self, account: str) -> Iterator[StoredJob]:
        """The summaries of an account's jobs that have yet to be asked for. Hold `lock`."""
        return (job for job in self._unused.values() if _account(job) == account)

    def has_unused(self, stage: str, attempt: int) -> bool:
        """Whether an attempt at a stage has counts that have yet to be asked for."""
        own = self._own_unused()
        return any(
            job.stage == stage and job.attempt == attempt and _has_counts(job) for job in own
        )

    def find(self, job: StoredJob) -> StoredJob | None:
        """The first whole job that was sent as `job` would be, and has not answered yet."""
        with self.lock:
            keys = self._by_shape.get(_shape(job), ())
            total = _sum(job) if keys else 0.0
            for key in keys:
                # The sums spare reading every stored job again for each new one.
                if not math.isclose(self._sums.get(key, total), total, abs_tol=2 * _SAME_ANGLE):
                    continue
                if not _have_same_setup(self._unused[key], job):
                    continue
                stored = self._record.job(*key)
                if stored and _have_same_circuit(stored, job) and _have_same_points(stored, job):
                    return stored
                self._sums[key] = math.inf if stored is None else _sum(stored)
        return None

    def take(self, job: StoredJob, stored: StoredJob | None, *, durable: bool) -> StoredJob:
        """Notes that a job is asked for, and records it unless its counts are known already.

        Args:
            job: With the stage and the labels that it has now.
            stored: What `find` gave.
            durable: Whether it must be on the disk before it is sent.

        Returns:
            `job` with its ids, and its counts if they are known.
        """
        if stored is None:
            job_id = packing.digest(f"{self._run_id} {len(self._own)}".encode())[:24]
            job = dataclasses.replace(job, run_id=self._run_id, job_id=job_id)
        else:
            job = dataclasses.replace(
                job,
                run_id=stored.run_id,
                job_id=stored.job_id,
                status="done" if _has_counts(stored) else "submitted",
                counts=stored.counts,
                detail=job.detail | {k: v for k, v in stored.detail.items() if k == "snapshot"},
            )
        if job.run_id == self._run_id:
            if stored is None or job.counts is None or _labels(stored) != _labels(job):
                self._record.save_job(job, durable=durable and job.counts is None)
            self._own[job.job_id] = _summary(job)
        self._use(job)
        return job

    def add_try(self, job: StoredJob) -> StoredJob:
        """Records a try that gave no result. It may have run, so it gets a row of its own."""
        with self.lock:
            try_id = f"{job.job_id}-{len(self._tries(job)) + 1}"
            error = f"This try at {job.job_id} gave no result."
            failed = dataclasses.replace(job, job_id=try_id, status="failed", error=error)
            self._record.save_job(failed)
            self._own[try_id] = _summary(failed)
            self.asked[_account(job)] += job.cost
            return failed

    def count_tries(self, job: StoredJob) -> None:
        """Counts a job's stored failures once it is collected, as they were the first time."""
        with self.lock:
            self.asked[_account(job)] += sum((each.cost for each in self._tries(job)), Cost())

    def skip(self, keys: Iterable[JobKey]) -> int:
        """Counts those of some stored jobs that are unused as asked for, and gives their number."""
        with self.lock:
            skipped = [self._unused[key] for key in keys if key in self._unused]
            for job in skipped:
                self._use(job)
                self.count_tries(job)
            return len(skipped)

    def skip_before(self, stage: str, attempt: float) -> None:
        """Skips the jobs of a stage's earlier attempts, which are not made again."""
        self.skip(
            job.key for job in self._own_unused() if job.stage == stage and job.attempt < attempt
        )

    def abandon(self, prefix: str = "") -> None:
        """Gives up own jobs that were not asked for in some stages. Their shots still count."""
        with self.lock:
            for job in list(self._own_unused()):
                if f"{job.stage}/".startswith(prefix):
                    self.skip([job.key])
                    del self.used[job.key]
                    if job.status == "done":
                        self._record.outdate_job(job.job_id)

    def _own_unused(self) -> Iterator[StoredJob]:
        return (job for job in self._unused.values() if job.run_id == self._run_id)

    def _use(self, job: StoredJob) -> None:
        if self._unused.pop(job.key, None):
            del self._by_shape[_shape(job)][job.key]
        self.used[job.key] = _summary(job)
        self.asked[_account(job)] += job.cost

    def _tries(self, job: StoredJob) -> list[StoredJob]:
        ids = (f"{job.job_id}-{number}" for number in itertools.count(1))
        return [self._own[each] for each in itertools.takewhile(self._own.__contains__, ids)]


def _has_counts(job: StoredJob) -> bool:
    return job.status in ("done", "outdated")


def _is_paid(job: StoredJob) -> bool:
    return "account" not in job.detail


def _account(job: StoredJob) -> str:
    return str(job.detail.get("account", job.backend))


def _shape(job: StoredJob) -> tuple[object, ...]:
    # A simulator's shots depend on how many jobs came before.
    return _account(job), job.detail.get("position"), job.points, job.repetitions


def _labels(job: StoredJob) -> str:
    return packing.to_json([job.status, job.stage, job.attempt, job.purpose, job.detail])


def _summary(job: StoredJob) -> StoredJob:
    return dataclasses.replace(job, circuit_json="", sweep={}, counts=None)


def _sum(job: StoredJob) -> float:
    """Of the mean value in each of its two tables."""
    return sum(float(np.mean(table["values"])) for table in job.sweep.values() if table["names"])


def _have_same_setup(stored: StoredJob, job: StoredJob) -> bool:
    """Whether they are for one configuration of the device, and calibrate the same samples."""
    theirs = job.detail | stored.detail
    numbers = (each.get("calibrates", 0) for each in (theirs, job.detail))
    is_same_device = theirs.get("device") == job.detail.get("device")
    return is_same_device and math.isclose(*numbers, rel_tol=0, abs_tol=_SAME_ANGLE)


def _have_same_circuit(stored: StoredJob, job: StoredJob) -> bool:
    is_identical = stored.circuit_id == job.circuit_id
    return is_identical or _moments(stored.circuit_json) == _moments(job.circuit_json)


@functools.lru_cache(maxsize=8)
def _moments(circuit_json: str) -> list[list[str]]:
    """Each moment's operations, in any order, and without the digits on which CPUs disagree."""
    moments = json.loads(circuit_json, parse_float=lambda text: f"{float(text):.10g}")["moments"]
    return [sorted(map(json.dumps, moment["operations"])) for moment in moments]


def _have_same_points(stored: StoredJob, job: StoredJob) -> bool:
    """Another CPU may round their angles otherwise. A user's values and waits may have any unit."""
    are_angles = "keys" not in job.detail and "WaitGate" not in job.circuit_json
    near = functools.partial(np.allclose, rtol=1e-13, atol=_SAME_ANGLE * are_angles)
    return all(
        table["names"] == job.sweep[part]["names"]
        and table["values"].shape == job.sweep[part]["values"].shape
        and near(table["values"], job.sweep[part]["values"])
        for part, table in stored.sweep.items()
    )
