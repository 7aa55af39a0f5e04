"""One job's way through a run: replayed from its record, or charged, recorded, sent and kept."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cirq_subpure.backends.sampled.flight import Pending
from cirq_subpure.backends.sampled.jobs import Collect, Compiled, Job
from cirq_subpure.errors import SamplerError, SubpureError
from cirq_subpure.estimates.counts import Counts, as_outcomes
from cirq_subpure.recording.journal import Journal, random_id
from cirq_subpure.store import NewJob

if TYPE_CHECKING:
    from cirq_subpure.backends.sampled.runner import Runner

_MOST_BYTES_KEPT = 200_000_000


class KeptJobs(list[tuple[Job, Counts]]):
    """The latest jobs that no store has, up to 200 MB of them."""

    n_bytes = 0

    def keep(self, job: Job, counts: Counts, *, is_paid: bool) -> None:
        """Adds a job, and lets go of the oldest if they are too many."""
        self.append((job, counts))
        self.n_bytes += _size(job, counts)
        if self.n_bytes <= _MOST_BYTES_KEPT:
            return
        # The user may have cleared the list.
        from_newest = np.cumsum([_size(*each) for each in reversed(self)])
        n_kept = max(1, int(np.searchsorted(from_newest, _MOST_BYTES_KEPT / 2)))
        if is_paid and n_kept < len(self):
            message = "backend.jobs is full, so its oldest counts are dropped. Use a store."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        del self[:-n_kept]
        self.n_bytes = int(from_newest[n_kept - 1])


class Dispatch:
    """A job of `runner`, whose circuit is `compiled`."""

    def __init__(self, runner: "Runner", job: Job, compiled: Compiled) -> None:
        self._runner, self._job, self._compiled = runner, job, compiled
        self._cost = runner.cost(job)
        self._row: NewJob | None = None

    def begin(self) -> Pending:
        """Sends the job, unless its counts are known already. The result waits for them."""
        runner = self._runner
        if runner.journal is not None:
            return self._begin_in(runner.journal)
        self._job = dataclasses.replace(self._job, job_id=random_id())
        runner.budget.charge(None, self._cost, self._job.purpose)
        if runner.is_rehearsal:
            runner.rehearsed.append(self._job)
            return functools.partial(_half_pure_counts, self._job)
        return self._submit(was_begun=False)

    def _begin_in(self, journal: Journal) -> Pending:
        runner, job = self._runner, self._job
        self._row, stored = journal.place(
            NewJob(
                job_id="",
                purpose=job.purpose,
                circuit_json=self._compiled.json,
                sweep=job.stored_sweep(),
                points=job.points,
                repetitions=job.repetitions,
                detail=job.detail.to_dict(),
                backend=runner.name,
                stage="",
                attempt=0,
                processor_seconds=self._cost.seconds,
                repeatable=runner.is_repeatable,
            )
        )
        self._job = dataclasses.replace(job, job_id=self._row.job_id)
        runner.skip_shots(journal.n_passed_over)
        journal.n_passed_over = 0
        if stored is not None and stored.status == "done" and stored.counts is not None:
            return functools.partial(self._replay, stored.counts)
        if stored is None:
            runner.budget.charge(self._row.job_id, self._cost, job.purpose)
        journal.begin(self._row)
        return self._submit(was_begun=stored is not None)

    def _submit(self, *, was_begun: bool) -> Pending:
        with self._noting_failure():
            collect = self._runner.submit(self._job, self._charge_again, was_begun=was_begun)
        return functools.partial(self._finish, collect)

    def _charge_again(self) -> None:
        """Pays for one more try. The one before it may have run, so it gets a row of its own."""
        budget, journal, purpose = self._runner.budget, self._runner.journal, self._job.purpose
        if journal is None or self._row is None:
            budget.charge(None, self._cost, purpose)
            return
        try_id = journal.next_try_id(self._row.job_id)
        budget.charge(try_id, self._cost, purpose)
        journal.begin(dataclasses.replace(self._row, job_id=try_id))
        journal.record.fail_job(try_id, f"This try at {self._row.job_id} gave no result.")

    def _finish(self, collect: Collect) -> Counts:
        with self._noting_failure():
            counts = self._job.count(collect())
        if self._runner.journal is None:
            self._runner.jobs.keep(self._job, counts, is_paid=self._runner.is_paid)
        else:
            self._runner.journal.record.finish_job(self._job.job_id, counts)
        return counts

    def _replay(self, counts: Counts) -> Counts:
        self._runner.skip_shots(1)
        return counts

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_explained = isinstance(error, SubpureError)
            message = f"The sampler failed in the {self._job.purpose} job: {error!r}"
            if self._runner.journal is not None:
                record = self._runner.journal.record
                record.fail_job(self._job.job_id, str(error) if is_explained else message)
            if is_explained:
                raise
            raise SamplerError(message) from error


def _size(job: Job, counts: Counts) -> int:
    n_values = sum(len(table) * len(table.names) for table in (job.data, job.settings))
    arrays = counts.point, counts.outcome, counts.count
    return 2000 + 8 * n_values + sum(array.nbytes for array in arrays)


def _half_pure_counts(job: Job) -> Counts:
    """All zeros in three shots of four, and otherwise two leading ones: a purity of a half."""
    n_bits, rare = len(job.circuit[-1].qubits), job.repetitions // 4
    return Counts(
        job.points,
        n_bits,
        np.repeat(np.arange(job.points), 2),
        np.tile(as_outcomes([0, 3 << n_bits >> 2], n_bits), job.points),
        np.tile([job.repetitions - rare, rare], job.points),
    )
