"""The one path of a job: found in the store, or charged to the budget, recorded and sent."""

import collections
import contextlib
import dataclasses
import functools
import math
import os
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import cirq
import numpy as np

from cirq_subpure.circuits.table import ONE_POINT, Table, natural_order
from cirq_subpure.cost import NOTHING, UNLIMITED, Cost, Pace
from cirq_subpure.errors import (
    AllowanceError,
    BudgetError,
    LostJobError,
    OutOfTimeError,
    SamplerError,
    SubpureError,
)
from cirq_subpure.estimates.counts import Counts, as_outcomes
from cirq_subpure.estimates.details import JobDetail
from cirq_subpure.execution.target import Collect, Compiled, Job, Target, Try, chunks
from cirq_subpure.recording.open_run import OpenRun, clock
from cirq_subpure.store import packing
from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.store import PAID


class Budget:
    """What may have run: the jobs that a backend sent, and those that its stores hold.

    Threads share it. A pickled or a forked copy cannot see what the original spends, so if there
    is a limit it has nothing left.

    Attributes:
        limit: The most that may be used.
        used: What has been, with seconds by Google's estimator.
        pace: How long those jobs really took, where the processor says.
        made: When it was made, by `clock`. One that is made inside a run is that run's alone.
        has_failed_a_clone: Whether it has run out in the middle of a search over estimators.
    """

    def __init__(self, limit: Cost) -> None:
        self.limit, self._allowed, self.used = limit, limit, Cost()
        self.made: float = next(clock)
        self.pace = Pace()
        self.has_failed_a_clone = False
        self._process: int | None = os.getpid()
        self._by_run: dict[object, Cost] = collections.defaultdict(Cost)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Budget, (self.limit,), {"_process": None}

    @property
    def left(self) -> Cost:
        return Cost() if self._is_copy else self._allowed - self.taken

    @property
    def taken(self) -> Cost:
        """`used`, and the seconds by which the processor's real pace shortens the budget."""
        seconds = self._allowed.seconds
        if math.isinf(seconds):
            return self.used
        return self.used + Cost(seconds=seconds - self.pace.worth(seconds))

    def like(self, left: Cost) -> "Budget":
        """Another budget with this limit, of which nothing is used and so much is left."""
        other = Budget(self.limit)
        other._process, other._allowed = self._process, left
        return other

    def charge(self, run: object, cost: Cost, purpose: str) -> None:
        """Adds a try at a job that is about to be sent.

        Args:
            run: A key for its run, so that taking the run up does not count it again.
            cost: What it costs if it runs.
            purpose: What the job is for.

        Raises:
            BudgetError: If it does not fit.
        """
        with self._lock:
            if cost.share_of(self.left) > 1:
                raise BudgetError(self.shortfall(f"The {purpose} job", cost, self.left))
            self._by_run[run] += cost
            self.used += cost

    def count(self, run: object, cost: Cost) -> None:
        """Adds what a store says that a run has sent, as far as it has not been counted."""
        with self._lock:
            uncounted = (cost - self._by_run[run]).at_least(Cost())
            self._by_run[run] += uncounted
            self.used += uncounted

    def shortfall(self, what: str, cost: Cost, left: Cost) -> str:
        """The message for `what`, whose `cost` is more than is `left` for it."""
        if self._is_copy:
            return (
                f"{what} needs shots, and a pickled or forked backend has no budget, since it "
                "cannot see what the original spends. Make one in each process, or use a sweep."
            )
        advice = (
            "which counts failed jobs, and stored ones under this backend's name. Raise it; a "
            "stored run then carries on."
        )
        if cost.seconds > left.seconds:
            return (
                f"{what} needs {math.ceil(cost.seconds):,} s of processor time, and "
                f"{int(max(left.seconds, 0)):,} s are left for it of max_seconds="
                f"{self.limit.seconds:,g}, {advice}"
            )
        return (
            f"{what} needs {math.ceil(cost.shots):,} shots, and {int(max(left.shots, 0)):,} are "
            f"left for it of max_repetitions={self.limit.shots:,.0f}, {advice}"
        )

    @property
    def _is_copy(self) -> bool:
        return self.limit.is_limited and self._process != os.getpid()


# Waits for the counts of what was sent.
Pending = Callable[[], Counts]
# Gives the points of a twirled request, with frames from the generator.
Frames = Callable[[np.random.Generator], Table]

# The seconds before each further try, after a failure that may pass.
_PAUSES = (0.1, 1, 10)
_MOST_BYTES_KEPT = 200_000_000


class KeptJobs(list[tuple[Job, Counts]]):
    """The latest jobs that no store has, up to 200 MB of them."""

    n_bytes = 0

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return KeptJobs, ()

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


class Flight:
    """Keeps up to `most` jobs in flight, and collects them in the order that they were sent."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._waiting: collections.deque[Pending] = collections.deque()

    def add(self, collect: Pending) -> Pending:
        """Takes a job that has been sent, and makes room for the next."""
        collected = functools.cache(collect)
        self._waiting.append(collected)

        def wait() -> Counts:
            while collected in self._waiting:
                self._waiting.popleft()()
            return collected()

        if len(self._waiting) >= self._most:
            self._waiting.popleft()()
        return wait


@dataclasses.dataclass(frozen=True, eq=False)
class Executor:
    """Runs requests on a target. Its methods give views, which share the budget.

    Attributes:
        target: Compiles, prices and submits.
        budget: What all views have used, and may use.
        kept: The latest finished jobs that no store has.
        turns: How often each measurement has been asked of this backend.
        run: Where jobs are recorded and looked for.
        account: What they are charged to there.
        used_before: What the backend had used outside the run when it joined.
        ceiling: What `used` may reach in this view.
        anchor: The seconds that were used, and left of the budget, when that was set.
        reserve: What must be left of the budget afterwards.
        is_minimal: Whether work is to be as small as it can be, and only the budget may refuse it.
        is_clone: Whether it belongs to one of scikit-learn's clones.
        planned: In a dry run, the jobs that would have been sent.
        flight: The jobs of several requests, if they are in flight together.
        evaluation: What each job's detail says of the call of `evaluate` that it belongs to.
    """

    target: Target
    budget: Budget
    kept: KeptJobs = dataclasses.field(default_factory=KeptJobs)
    turns: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    run: OpenRun | None = None
    account: str = ""
    used_before: Cost = NOTHING
    ceiling: Cost = UNLIMITED
    anchor: tuple[float, float] = 0, math.inf
    reserve: Cost = NOTHING
    is_minimal: bool = False
    is_clone: bool = False
    planned: list[Job] | None = None
    flight: Flight | None = None
    evaluation: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def used(self) -> Cost:
        """The work so far. A stored job counts from when its run asks for it again."""
        if self.run is None:
            return self.budget.used
        return self.used_before + self.run.jobs.asked[self.account]

    @property
    def left(self) -> Cost:
        """What this view may plan to use."""
        if self.is_minimal:
            return Cost()
        return self._allowance.at_most(self._left_of_budget).at_least(Cost())

    @property
    def available(self) -> Cost:
        """What is truly left, with the stored jobs that may yet answer for nothing."""
        left = self.budget.left
        if self.run is not None:
            with self.run.jobs.lock:
                unused = self.run.jobs.unused(self.account)
                left = sum((job.cost for job in unused if job.status != "failed"), left)
        return left.at_most(self._allowance)

    @property
    def _allowance(self) -> Cost:
        """What is left under the ceiling, which sinks with the budget on a slow processor."""
        (start, room), left = self.anchor, self.ceiling - self.used
        if not (self.budget.pace.real and 0 < room < math.inf):
            return left
        lost = 1 - (self.used.seconds - start + self._left_of_budget.seconds) / room
        return left - Cost(seconds=max(lost, 0) * min(self.ceiling.seconds - start, room))

    @property
    def _left_of_budget(self) -> Cost:
        if self.is_clone:
            # A clone must train as the others did, so it is not told that less is left for it.
            return UNLIMITED
        if self.run is None or not self.budget.limit.is_limited:
            return self.budget.left
        spent = self._spent_apart(self.run) + self.run.jobs.asked[self.account]
        return self.budget.left + self.budget.taken - spent

    def _spent_apart(self, run: OpenRun) -> Cost:
        """The part of the budget that went on anything but what the run has asked for so far.

        Work is sized by what is left, so a run replays only if it finds as much left as it did the
        first time. While there are stored jobs to come, this is therefore what it was then.
        """
        with run.jobs.lock:
            has_diverged = not run.name.spec.is_scripted and run.jobs.has_own_jobs
            for job in run.jobs.unused(self.account):
                if job.run_id == run.record.run_id or not has_diverged:
                    return Cost(*job.detail["spent_apart"])
            return self.budget.taken - run.jobs.asked[self.account]

    def keeping(self, reserve: Cost) -> "Executor":
        """A view that leaves so much for later work."""
        return dataclasses.replace(self.limited(self.left - reserve), reserve=reserve)

    def limited(self, allowance: Cost) -> "Executor":
        """A view that is held to a further `allowance`."""
        ceiling = self.used + self._allowance.at_most(allowance)
        anchor = self.used.seconds, self._left_of_budget.seconds
        return dataclasses.replace(self, ceiling=ceiling, anchor=anchor)

    def in_run(self, run: OpenRun) -> "Executor":
        """A view whose jobs belong to a run. The budget then counts what the store holds."""
        if run is self.run:
            return self
        target, record = self.target.in_run(run), run.record
        with run.jobs.lock:
            account = run.joined.setdefault(self.budget, self._account_in(run))
        spending = {record.run_id: run.jobs.cost(account)}
        if target.is_paid:
            if run.name.spec.is_scripted:
                record.attach(PAID, True)
            # A budget that outlasts its runs must hold in whatever order they are taken up.
            is_shared = self.budget.limit.is_limited and self.budget.made < run.opened
            sources = run.name.sources if run.name.spec.is_scripted else ()
            if is_shared or sources:
                stored = record.spending(target.name).items()
                spending |= {each: cost for each, cost in stored if is_shared or each in sources}
        for run_id, cost in spending.items():
            self.budget.count((record.place, run_id), cost)
            target.recall(record, run_id)
        before = self.budget.used - run.jobs.cost(account)
        return dataclasses.replace(
            self, target=target, run=run, account=account, used_before=before
        )

    def dry_run(self, *, unlimited: bool = False) -> "Executor":
        """A view that sends nothing, and lists in `planned` the jobs that it would send.

        Its replies never look good enough to stop early, so every start is tried.
        """
        if unlimited:
            return Executor(self.target.for_dry_run(), Budget(UNLIMITED), planned=[])
        # A clone is refused by its budget alone, once the jobs are real.
        budget = self.budget.like(self.budget.limit if self.is_clone else self._left_of_budget)
        return Executor(
            self.target.for_dry_run(),
            budget,
            ceiling=self._allowance,
            is_minimal=self.is_minimal,
            is_clone=self.is_clone,
            planned=[],
        )

    def list_unsent(self, circuit: cirq.FrozenCircuit, purpose: str) -> None:
        """In a dry run, lists a circuit that takes no shots, so that a plan gives its size."""
        if self.planned is not None:
            self.planned.append(
                Job("", str(purpose), circuit, ONE_POINT, ONE_POINT, 0, JobDetail())
            )

    def skip(self, n_jobs: int) -> None:
        """Moves a simulator past stored jobs, so that later ones get the shots that they would."""
        if simulator := self.target.simulator:
            for _ in range(n_jobs):
                simulator.skip_call()

    def new_label(self) -> str:
        """An id that ties some jobs together."""
        return secrets.token_hex(12) if self.run is None else self.run.new_label()

    def start(self, request: Job, frames: Frames | None = None) -> Pending:
        """Cuts a request into jobs and sends them, unless they would pass what is left.

        Args:
            request: The whole sweep, with its circuit not yet compiled.
            frames: Gives its `data` anew, if it is twirled.
        """
        self.target.check_simulable(
            request.circuit, request.points, f"The {request.purpose} job", request.repetitions
        )
        compiled = self.target.compiled(request.circuit)
        detail = dataclasses.replace(request.detail, request=self.new_label(), **self.evaluation)
        request = dataclasses.replace(request, circuit=compiled.circuit, detail=detail)
        jobs = self._split(request) if frames is None else self._twirled(request, compiled, frames)
        missing = compiled.names.difference(jobs[0].data.names, request.settings.names)
        if missing:
            raise ValueError(f"The sweep has no value for the symbol {natural_order(missing)[0]}.")
        self._check_affordable(jobs, compiled)
        flight, parts = self.flight or Flight(self.target.jobs_in_flight), []
        for job in jobs:
            parts.append(flight.add(self._send(job, compiled)))
        return lambda: Counts.concatenate([wait() for wait in parts])

    def _account_in(self, run: OpenRun) -> str:
        if self.target.is_paid:
            return self.target.name
        # Outside a script, the run's name says what the sampler is.
        is_scripted = run.name.spec.is_scripted
        sampler = (self.target.describe(), self.budget.limit) if is_scripted else self.target.name
        number = sum(isinstance(key, Budget) for key in run.joined)
        return packing.digest(f"{number} {sampler}".encode())[:16]

    def _split(self, request: Job) -> list[Job]:
        most = self.target.points_per_job(request)
        return [
            dataclasses.replace(
                request,
                data=request.data[rows],
                settings=request.settings[columns],
                detail=dataclasses.replace(request.detail.of_rows(rows), part=part),
            )
            for part, (rows, columns) in enumerate(
                chunks(len(request.data), len(request.settings), most)
            )
        ]

    def _twirled(self, request: Job, compiled: Compiled, frames: Frames) -> list[Job]:
        """The jobs with new frames, or with those under which the request was paid for before."""
        simulator = self.target.simulator
        seed = None if simulator is None else simulator.seed
        stored = []
        if self.run is not None and self.target.is_paid:
            with self.run.jobs.lock:
                unused = self.run.jobs.unused(self.account)
                alike = (job for job in unused if job.purpose == request.purpose)
                stored = [job.detail["frame_seed"] for job in alike if not job.detail.get("part")]
        new = int(self.used.jobs) if simulator is None else simulator.n_calls
        for number in [*stored, new]:
            data = frames(np.random.default_rng(list(f"{seed} {number}".encode())))
            detail = dataclasses.replace(request.detail, frame_seed=number)
            jobs = self._split(dataclasses.replace(request, data=data, detail=detail))
            if stored and self._find(jobs[0], compiled):
                break
        return jobs

    def _find(self, job: Job, compiled: Compiled) -> StoredJob | None:
        """What the run has of a part of a request that is yet to be sent."""
        if self.run is None:
            return None
        return self.run.jobs.find(self._row(job, compiled, job.detail.part or 0))

    def _check_affordable(self, jobs: Sequence[Job], compiled: Compiled) -> None:
        left = self.budget.left
        if not (self.is_minimal or self.is_clone):
            left = self.left.at_most(left - self.reserve)
        needed = sum(map(self.target.cost, jobs), Cost())
        if needed.share_of(left) > 1:
            new = (job for job in jobs if self._find(job, compiled) is None)
            needed = sum(map(self.target.cost, new), Cost())
        if self.is_clone and (needed.share_of(left) > 1 or self.budget.has_failed_a_clone):
            # Once one clone cannot finish, none may go on: a search then fails at its final fit.
            self.budget.has_failed_a_clone = True
            raise BudgetError(
                self.budget.shortfall("A clone of this estimator", needed, left)
                + " Clones share one budget and all train in full, so that a search compares like "
                "with like. In a sweep, each point has a budget of its own."
            )
        if needed.share_of(left) > 1:
            raise AllowanceError(self.budget.shortfall(f"The {jobs[0].purpose} job", needed, left))

    def _row(self, job: Job, compiled: Compiled, n_before: int = 0) -> StoredJob:
        """The job as its run would store it, once `n_before` others have been asked for."""
        assert self.run is not None
        detail = job.detail.to_dict() | self.target.detail
        if compiled.qubits:
            detail["qubits"] = compiled.qubits
        if self.budget.limit.is_limited:
            apart = self._spent_apart(self.run)
            detail["spent_apart"] = [apart.shots, apart.seconds]
        if not self.target.is_paid:
            position = int(self.run.jobs.asked[self.account].jobs) + n_before
            detail |= {"account": self.account, "position": position}
        return StoredJob(
            purpose=job.purpose,
            backend=self.target.name,
            stage=self.run.stage.path,
            attempt=self.run.stage.attempt,
            circuit_id=compiled.circuit_id,
            points=job.points,
            repetitions=job.repetitions,
            processor_seconds=self.target.cost(job).seconds,
            detail=detail,
            circuit_json=compiled.json,
            sweep=job.stored_sweep(),
        )

    def _send(self, job: Job, compiled: Compiled) -> Pending:
        """Sends a job, unless its counts are known already."""
        run, row, stored = self.run, None, None
        if run is None:
            if self.planned is None:
                self.target.admit(job)
            self.budget.charge(None, self.target.cost(job), job.purpose)
        else:
            with run.jobs.lock:
                row = self._row(job, compiled)
                stored = run.jobs.find(row) if run.is_open else None
                if stored is None:
                    run.check_new_job()
                    self.target.admit(job)
                    self.budget.charge((run.record.place, run.record.run_id), row.cost, job.purpose)
                row = run.jobs.take(row, stored, durable=not self.target.is_repeatable)
        job = dataclasses.replace(job, job_id=row.job_id if row else secrets.token_hex(12))
        if self.planned is not None:
            self.planned.append(job)
            return functools.partial(_half_pure_counts, job)
        if row is not None and row.counts is not None:
            self.skip(1)
            return functools.partial(self._collect, job, row, None, is_resumed=True)
        with self._noting_failure(job, row):
            collect = self.target.submit(job) if stored is None else self.target.resume(job)
            collect = collect or self._send_again(job, row)
        return functools.partial(self._collect, job, row, collect, is_resumed=stored is not None)

    def _send_again(self, job: Job, row: StoredJob | None) -> Collect:
        self.target.admit(job)
        lost = [each for each in self.target.tries(job) if each.is_lost]
        lost = lost or [Try(job, self.target.cost(job).seconds)]
        key = self.run and (self.run.record.place, self.run.record.run_id)
        cost = sum((each.part.cost(each.seconds) for each in lost), Cost())
        self.budget.charge(key, cost, job.purpose)
        if self.run is not None and row is not None:
            for each in lost:
                own = dataclasses.replace(
                    row,
                    points=each.part.points,
                    processor_seconds=each.seconds,
                    detail=row.detail | each.part.detail.to_dict(),
                    sweep=each.part.stored_sweep(),
                )
                failed = self.run.jobs.add_try(own)
                self._end(failed, str(failed.error), [each])
        return self.target.submit(job)

    def _collect(
        self, job: Job, row: StoredJob | None, collect: Collect | None, *, is_resumed: bool
    ) -> Counts:
        if self.run is not None and row is not None:
            self.run.jobs.count_tries(row)
            if row.counts is not None:
                return row.counts
        assert collect is not None
        pauses = list(_PAUSES if self.target.is_paid else ())
        with self._noting_failure(job, row):
            while True:
                try:
                    counts = job.count(collect())
                    break
                except LostJobError as error:
                    if not (is_resumed or isinstance(error, OutOfTimeError)):
                        raise
                    is_resumed = False
                except OSError:
                    # Lost connections and time-outs are of this kind.
                    if not pauses:
                        raise
                    time.sleep(pauses.pop(0))
                collect = self._send_again(job, row)
        if row is None:
            self.kept.keep(job, counts, is_paid=self.target.is_paid)
        else:
            self._end(row, counts, self.target.tries(job))
        return counts

    def _end(self, row: StoredJob, result: Counts | str, tries: Sequence[Try]) -> None:
        assert self.run is not None
        snapshots = ",".join(sorted({each.snapshot for each in tries} - {""}))
        self.run.record.end_job(
            row.job_id,
            result,
            durable=isinstance(result, str) or not self.target.is_repeatable,
            times=[moment for each in tries for moment in each.times],
            detail=row.detail | {"snapshot": snapshots} if snapshots else None,
        )

    @contextlib.contextmanager
    def _noting_failure(self, job: Job, row: StoredJob | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_explained = isinstance(error, SubpureError)
            message = f"The sampler failed in the {job.purpose} job: {error!r}"
            if row is not None:
                self._end(row, str(error) if is_explained else message, self.target.tries(job))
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
