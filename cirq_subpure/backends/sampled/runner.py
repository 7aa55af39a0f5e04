"""The way to a sampler: every sweep is chunked, budgeted, checked and recorded here."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeVar

import cirq
import numpy as np

from cirq_subpure import checks
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.budget import Budget
from cirq_subpure.backends.sampled.flight import Flight, Pending
from cirq_subpure.backends.sampled.jobs import ONE_POINT, Job, chunks
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.expressions import natural_order
from cirq_subpure.circuits.measuring import KEY
from cirq_subpure.circuits.table import Table
from cirq_subpure.errors import AllowanceError, SamplerError, SubpureError
from cirq_subpure.estimates.counts import Counts, as_outcomes
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.cost import UNLIMITED, Cost, Prices
from cirq_subpure.recording.details import JobDetail
from cirq_subpure.recording.journal import Journal, random_id
from cirq_subpure.simulation.sampler.simulator import SweepSimulator
from cirq_subpure.store import NewJob

# Waits for a job that was submitted, and returns the sampler's reply.
Collect = Callable[[], Sequence[cirq.Result]]
Result = TypeVar("Result")
_SHOTS_PER_JOB = 1_000_000
_CIRCUITS_KEPT = 32
_NO_DETAIL = JobDetail()


class Compiled:
    """A circuit as it is sent, with what is worked out from it only once."""

    def __init__(self, circuit: cirq.FrozenCircuit) -> None:
        self.circuit = circuit
        self.names = frozenset(cirq.parameter_names(circuit))

    @functools.cached_property
    def json(self) -> str:
        return serialization.to_json(self.circuit)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json.encode()).hexdigest()


class Runner(Backend):
    """Runs sweeps on a sampler. See `Sampled` for the arguments.

    A processor overrides `compile`, `points_per_job`, `seconds`, `submit` and `describe`.
    `recording`, `limited` and `rehearsal` return views, which share the sampler and the budget.

    Attributes:
        budget: What all views have used, and may use.
        jobs: Each finished job that no store has, with its counts. Clear it to free the memory.
        has_device_limits: Whether `compile` or `points_per_job` may refuse a request.
        jobs_in_flight: The most jobs that are submitted and not yet collected.
        evaluation: The label of the call of `evaluate` that this view's jobs belong to.
        rehearsed: In a rehearsal, the jobs that would have been sent.
    """

    takes_shots = True
    has_state_vectors = False
    has_device_limits = False
    jobs_in_flight = 1
    repetitions: int

    def __init__(
        self,
        sampler: cirq.Sampler,
        repetitions: int = 1000,
        *,
        max_repetitions: int | None = None,
        max_seconds: float | None = None,
        loader_infidelity: float | None = None,
        light_cone: bool = True,
    ) -> None:
        if not hasattr(sampler, "run_sweep") or isinstance(sampler, type):
            raise ValueError(
                f"sampler must be a cirq.Sampler, such as cirq.Simulator(), got {sampler!r}."
            )
        chosen = Settings(
            repetitions=checks.whole_number("repetitions", repetitions),
            max_repetitions=max_repetitions,
            max_seconds=max_seconds,
            loader_infidelity=loader_infidelity,
            light_cone=light_cone,
        )
        self.sampler, self.repetitions = sampler, chosen.repetitions
        self.max_repetitions, self.max_seconds = chosen.max_repetitions, chosen.max_seconds
        self.loader_infidelity, self.light_cone = chosen.loader_infidelity, chosen.light_cone
        shots, seconds = self.max_repetitions or math.inf, self.max_seconds or math.inf
        self.budget = Budget(Cost(shots, seconds, math.inf, math.inf))
        self.jobs: list[tuple[Job, Counts]] = []
        self.rehearsed: list[Job] | None = None
        # Stands for a sampler whose settings cannot be seen, so that its stored shots are never
        # taken for another's.
        self._token = random_id()
        self._compiled: dict[cirq.FrozenCircuit, Compiled] = {}
        self._ceiling = UNLIMITED
        self.evaluation: str | None = None
        self._flight: Flight | None = None

    def compile(self, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        """The circuit to send, with the same symbols and order of bits. Called once a circuit."""
        return circuit

    def points_per_job(self, job: Job) -> int:
        """How many of the points of a whole request may go in one job."""
        return max(1, _SHOTS_PER_JOB // job.repetitions)

    def seconds(self, job: Job) -> float:
        """The job's processor time; 0 if the sampler is not a processor."""
        return 0.0

    def submit(self, job: Job) -> Collect:
        """Charges one job to the budget and sends it, without waiting for it."""
        self.budget.charge(job.job_id, self.cost(job), job.purpose)
        circuit = job.circuit.unfreeze(copy=False)
        return lambda: self.sampler.run_sweep(circuit, job.sweep, job.repetitions)

    def tries(self, job: Job) -> list[str]:
        """The ids that a finished job was charged under: more than one if it had to be retried."""
        return [job.job_id]

    def describe(self) -> dict[str, object]:
        return {
            "backend": type(self.sampler).__name__,
            "sampler": self._token if self._simulator is None else self._simulator.describe(),
            "repetitions": self.repetitions,
            "max_repetitions": self.max_repetitions,
            "max_seconds": self.max_seconds,
            "loader_infidelity": self.loader_infidelity,
            "light_cone": self.light_cone,
        }

    def cost(self, job: Job) -> Cost:
        """What one try at a job costs."""
        return Cost(job.points * job.repetitions, self.seconds(job), 1, job.points)

    def prices(self, circuit: cirq.FrozenCircuit) -> Prices:
        """The processor seconds of a job, a point and a shot of a circuit; 0 on a simulator."""
        compiled = self.compiled(circuit).circuit

        def seconds(n_points: int, repetitions: int) -> float:
            points = Table((), np.zeros((n_points, 0)))
            return self.seconds(Job("", "", compiled, points, ONE_POINT, repetitions, _NO_DETAIL))

        # The time is linear in both, once a job has more than a few points.
        shot = (seconds(10, 2) - seconds(10, 1)) / 10
        point = (seconds(20, 1) - seconds(10, 1)) / 10 - shot
        return Prices(job=seconds(10, 1) - 10 * (point + shot), point=point, shot=shot)

    @property
    def may_refuse(self) -> bool:
        """Whether there is a budget to pass, or a device that a circuit may not fit."""
        return self.left.is_limited or self.has_device_limits

    def whole(self, measurement: Callable[[Self], Result]) -> Result:
        if self._flight is not None:
            return measurement(self)
        if self.rehearsed is None and self.may_refuse:
            self.rehearsal().whole(measurement)
        view = copy.copy(self)
        view._flight = Flight(self.jobs_in_flight)
        return measurement(view)

    @property
    def used(self) -> Cost:
        """The work so far. Within a run, as far as its replay has come."""
        if self.journal is None or not self.journal.is_replaying:
            return self.budget.used
        return self.journal.used_before(self.budget.used) + self.journal.used

    @property
    def left(self) -> Cost:
        return self._ceiling.at_most(self.budget.left + self.budget.used) - self.used

    def recording(self, journal: Journal | None) -> Self:
        view = copy.copy(self)
        view.journal = journal
        if journal is not None and journal.is_replaying:
            journal.used_before(self.budget.used)
        return view

    def limited(self, allowance: Cost, repetitions: int | None = None) -> Self:
        view = copy.copy(self)
        view._ceiling = self._ceiling.at_most(self.used + allowance)
        view.repetitions = min(self.repetitions, repetitions or self.repetitions)
        return view

    def rehearsal(self, left: Cost | None = None) -> Self:
        """A copy that sends nothing, and lists in `rehearsed` the jobs that it would send.

        Its replies never look good enough to stop early, so every start is tried.

        Args:
            left: What it may use, if not what this backend has left.
        """
        view = self.recording(None)
        view.rehearsed = []
        view.budget = self.budget.unused() if left is None else Budget(left)
        view._ceiling = self.left if left is None else left
        return view

    def new_label(self) -> str:
        """An id that ties some jobs together."""
        return random_id() if self.journal is None else self.journal.new_label()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compiled": {}, "jobs": []}

    def __copy__(self) -> Self:
        # A view shares everything, which copying through __getstate__ would not.
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # scikit-learn's clones must draw on one budget, and must not repeat each other's shots.
        return self

    def __repr__(self) -> str:
        sampler = type(self.sampler).__name__
        return f"{type(self).__name__}({sampler}, repetitions={self.repetitions})"

    def measure(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table = ONE_POINT,
        *,
        purpose: str,
        repetitions: int | None = None,
        detail: JobDetail = _NO_DETAIL,
    ) -> Counts:
        """`start`, and then the wait for its counts."""
        return self.start(
            circuit, data, settings, purpose=purpose, repetitions=repetitions, detail=detail
        )()

    def start(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table = ONE_POINT,
        *,
        purpose: str,
        repetitions: int | None = None,
        detail: JobDetail = _NO_DETAIL,
    ) -> Pending:
        """Sends a circuit at every pair of a row of `data` and a row of `settings`.

        Inside `whole`, the jobs of several calls are in flight together.

        Args:
            circuit: Ends in one measurement, as `circuits.measuring.measured` makes it.
            data: The outer loop.
            settings: The inner loop.
            purpose: A label for the record.
            repetitions: The shots a point, if not the backend's own figure.
            detail: What to record with the jobs.

        Returns:
            A function that waits for the counts.

        Raises:
            ValueError: If the circuit has a symbol that neither table has.
            BudgetError: If the shots would pass the budget. None of them is sent.
            SamplerError: If a job fails or comes back incomplete. Earlier jobs are kept.
        """
        compiled = self.compiled(circuit)
        missing = natural_order(compiled.names.difference(data.names, settings.names))
        if missing:
            raise ValueError(f"The sweep has no value for the symbol {missing[0]}.")
        shots = int(repetitions or self.repetitions)
        jobs = self._split(Job("", str(purpose), compiled.circuit, data, settings, shots, detail))
        needed = sum(map(self.cost, jobs), Cost())
        if needed.share_of(self.left) > 1:
            raise AllowanceError(self.budget.shortfall(f"The {purpose} job", needed, self.left))

        flight = self._flight or Flight(self.jobs_in_flight)
        parts = [
            flight.send(functools.partial(self._begin, job, compiled))
            for job in self._named(jobs, compiled)
        ]
        return lambda: Counts.concatenate([wait() for wait in parts])

    def compiled(self, circuit: cirq.FrozenCircuit) -> Compiled:
        """The result of `compile`, kept for the circuits used most recently."""
        entry = self._compiled.pop(circuit, None)
        if entry is None:
            if cirq.measurement_key_names(circuit[-1:]) != {KEY}:
                raise ValueError(f"The circuit must end in one measurement with the key {KEY!r}.")
            entry = Compiled(self.compile(circuit))
        self._compiled[circuit] = entry
        for stale in list(self._compiled)[:-_CIRCUITS_KEPT]:
            self._compiled.pop(stale, None)
        return entry

    @property
    def _simulator(self) -> SweepSimulator | None:
        """The sampler, if it gives the same shots again from its seed at no cost but time."""
        return self.sampler if isinstance(self.sampler, SweepSimulator) else None

    def _split(self, whole: Job) -> list[Job]:
        pieces = chunks(len(whole.data), len(whole.settings), self.points_per_job(whole))
        return [
            dataclasses.replace(
                whole,
                data=whole.data[rows],
                settings=whole.settings[columns],
                detail=whole.detail.of_rows(rows),
            )
            for rows, columns in pieces
        ]

    def _named(self, jobs: Sequence[Job], compiled: Compiled) -> Iterator[Job]:
        ids = [self._job_id(job, compiled) for job in jobs]
        for part, (job, job_id) in enumerate(zip(jobs, ids, strict=True)):
            detail = dataclasses.replace(
                job.detail, request=ids[0], part=part, evaluation=self.evaluation
            )
            yield dataclasses.replace(job, job_id=job_id, detail=detail)

    def _job_id(self, job: Job, compiled: Compiled) -> str:
        if self.journal is None:
            return random_id()
        backend = json.dumps(self.describe(), sort_keys=True)
        return self.journal.job_id(f"{backend} {compiled.digest} {job.digest()}")

    def _begin(self, job: Job, compiled: Compiled) -> Pending:
        """Sends a job, unless its counts are known already. The result waits for them."""
        if self.rehearsed is not None:
            self.budget.charge(job.job_id, self.cost(job), job.purpose)
            self.rehearsed.append(job)
            return functools.partial(_half_pure_counts, job)
        if self.journal is not None:
            self.journal.count(self.cost(job))
            stored = self.journal.record.find_job(job.job_id)
            if stored is not None and stored.status == "done" and stored.counts is not None:
                return functools.partial(self._replay, job, stored.counts)
            self.journal.record.begin_job(
                NewJob(
                    job.job_id,
                    backend=str(self.describe()["backend"]),
                    stage="",
                    attempt=1,
                    processor_seconds=self.seconds(job),
                    purpose=job.purpose,
                    circuit_json=compiled.json,
                    sweep=job.stored_sweep(),
                    points=job.points,
                    repetitions=job.repetitions,
                    detail=job.detail.to_dict(),
                    repeatable=self._simulator is not None,
                )
            )
        with self._noting_failure(job):
            return functools.partial(self._finish, job, self.submit(job))

    def _finish(self, job: Job, collect: Collect) -> Counts:
        with self._noting_failure(job):
            counts = job.count(collect())
        if self.journal is None:
            self.jobs.append((job, counts))
        else:
            self.journal.record.finish_job(job.job_id, counts)
            self._count_tries(job, self.journal)
        return counts

    def _replay(self, job: Job, counts: Counts) -> Counts:
        if self._simulator is not None:
            self._simulator.skip_call()
        if self.journal is not None:
            self._count_tries(job, self.journal)
        return counts

    def _count_tries(self, job: Job, journal: Journal) -> None:
        try_ids, cost = self.tries(job), self.cost(job)
        for try_id in try_ids:
            self.budget.count(try_id, cost)
        # Counted only now, so that the run up to this job is the same as before it was retried.
        # A stage has planned for all of its share, so the loss falls on the stages after it.
        wasted = cost * (len(try_ids) - 1)
        journal.count(wasted)
        self._ceiling += wasted

    @contextlib.contextmanager
    def _noting_failure(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_explained = isinstance(error, SubpureError)
            message = f"The sampler failed in the {job.purpose} job: {error!r}"
            if self.journal is not None:
                self.journal.record.fail_job(job.job_id, str(error) if is_explained else message)
            if is_explained:
                raise
            raise SamplerError(message) from error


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
