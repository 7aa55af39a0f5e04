"""Running a job on the Quantum Engine exactly once."""

import contextlib
import dataclasses
import datetime
import logging
import math
import random
import re
import secrets
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import ParamSpec, TypeVar

import cirq
from cirq_google.api import v2
from cirq_google.cloud import quantum
from google.api_core import exceptions as statuses
from google.api_core import retry
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from cirq_subpure.cost import Pace
from cirq_subpure.errors import LostJobError, OutOfTimeError, SamplerError
from cirq_subpure.execution.target import Collect, Job, chunks
from cirq_subpure.google.chip import MAX_SECONDS, SECONDS_AIMED_AT
from cirq_subpure.google.engine import internals
from cirq_subpure.google.engine.credentials import SIGN_IN, redacted
from cirq_subpure.google.engine.device import DeviceSelector
from cirq_subpure.google.engine.internals import Client
from cirq_subpure.store import Record

# Every call here may be repeated without running anything twice.

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LOG = logging.getLogger(__name__)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
# Cirq repeats a call after a 500 or 503, and on a stream after UNKNOWN too. DEADLINE_EXCEEDED is
# how its client ends a minute of silence.
_PASSING = (statuses.ServiceUnavailable, statuses.Unknown, statuses.DeadlineExceeded)
# gRPC has one status for a quota and for a message that is too large.
_TOO_LARGE = "larger than max"


class NotFoundError(SamplerError):
    """The Engine has nothing of that name."""


class AlreadyExistsError(SamplerError):
    """The Engine has something of that name already."""


class NotYetError(Exception):
    """The next try may find otherwise. The message says what this one found."""


class Calls:
    """The calls of one task, which share a deadline.

    Args:
        seconds: How long the whole task may take.
        task: What the calls are for, as in "while `task`".
        advice: What to do if time runs out.

    Attributes:
        outlasts_quotas: Whether a call that is over a quota is repeated.
    """

    def __init__(self, seconds: float, task: str, advice: str) -> None:
        self._seconds, self._task, self._advice = seconds, task, advice
        self._end, self.outlasts_quotas = time.monotonic() + seconds, False

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def allow(self, seconds: float) -> None:
        """Moves the deadline to `seconds` from now."""
        self._end = time.monotonic() + seconds

    def send(self, request: Callable[_P, Awaitable[_T]], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Makes a request of a `Client` until it gets a lasting answer.

        Raises:
            SamplerError: If the Engine refuses, or time runs out.
        """
        has_warned = False

        def once() -> _T:
            nonlocal has_warned
            try:
                return internals.attempt(lambda: request(*args, **kwargs), self.seconds_left)
            except statuses.GoogleAPICallError as status:
                refusal = self._refusal(status)
                if self._is_passing(status):
                    if not has_warned:
                        _LOG.warning(
                            "Quantum Engine: %s. Retrying while %s.", status.message, self._task
                        )
                    has_warned = True
                    raise NotYetError(status.message) from None
            # Raised out here, so that it does not carry what Google said of the credentials.
            raise refusal

        return self.repeat(once)

    def repeat(self, step: Callable[[], _T], first: float = _FIRST_PAUSE, growth: float = 2) -> _T:
        """Calls `step` until it no longer raises `NotYetError`. Pauses grow from `first`.

        Raises:
            SamplerError: If the next try would come after the deadline.
        """
        is_passing, pauses = retry.if_exception_type(NotYetError), _pauses(first, growth)
        try:
            result: _T = retry.retry_target(step, is_passing, pauses, self.seconds_left)
        except statuses.RetryError as error:
            raise SamplerError(
                f"Gave up on the Quantum Engine after {self._seconds:g} s while {self._task} "
                f"({error.cause}). {self._advice}"
            ) from None
        return result

    def _is_passing(self, status: statuses.GoogleAPICallError) -> bool:
        is_quota = isinstance(status, statuses.TooManyRequests) and _TOO_LARGE not in status.message
        return isinstance(status, _PASSING) or (is_quota and self.outlasts_quotas)

    def _refusal(self, status: statuses.GoogleAPICallError) -> SamplerError:
        if isinstance(status, statuses.Unauthorized):
            return SamplerError(
                f"Google did not accept the credentials while {self._task}. {SIGN_IN}"
            )
        text = f"The Quantum Engine refused a request while {self._task}: {status.message}."
        if isinstance(status, statuses.NotFound):
            return NotFoundError(text)
        if isinstance(status, statuses.AlreadyExists):
            return AlreadyExistsError(text)
        if isinstance(status, statuses.Forbidden):
            text += " Check that the project has the Quantum Engine API and this processor enabled."
        if isinstance(status, statuses.TooManyRequests):
            text += " If a quota is used up, run again once it is renewed."
        return SamplerError(text)


def _pauses(pause: float, growth: float) -> Iterator[float]:
    # `retry.exponential_sleep_generator` would draw on the global random state, the user's.
    while True:
        # Spread out, so that the workers of a sweep do not all come back at once.
        yield min(pause, _LONGEST_PAUSE) * random.SystemRandom().uniform(0.75, 1)
        pause *= growth


# A job's id in a store depends only on the run's settings, and the Engine answers an id that it has
# seen with the old result. So each submission gets a random id of its own, which only the ledger
# can tie to the job.

# Each job's submissions are a part of this attachment, so no job rewrites another's.
_ATTACHMENT = "engine_jobs"


@dataclasses.dataclass(eq=False)
class Submission:
    """One try at a job, or at a part of one.

    Attributes:
        job_id: The job's id in the store.
        engine_id: The id of its job on the Engine.
        program_id: The id of that job's program, which other jobs may share.
        shots: What it costs if it runs.
        seconds: The same in estimated processor time.
        accepted: Whether the Engine is known to have taken it. If not, it still may have.
        first: The first of the job's points that it has.
        snapshot: The calibration that it was sent to, if that has an id.
        times: When the Engine says that it started and finished.
        is_lost: Whether it has failed to give a result.
        is_too_long: Whether that was for lack of time.
    """

    job_id: str
    engine_id: str
    program_id: str
    shots: int
    seconds: float = 0.0
    accepted: bool = False
    first: int = 0
    snapshot: str = ""
    times: Sequence[float] = ()
    is_lost: bool = False
    is_too_long: bool = False

    def part_of(self, job: Job) -> Job:
        """Its points, which are whole rows of data or lie within one."""
        n_points, width = self.shots // job.repetitions, len(job.settings)
        if n_points == job.points:
            return job
        row, column = divmod(self.first, width)
        rows = slice(row, row + max(1, n_points // width))
        data, settings = job.data[rows], job.settings[column : column + n_points]
        detail = job.detail.of_rows(rows)
        return dataclasses.replace(job, data=data, settings=settings, detail=detail)


def _stored(record: Record, run_id: str) -> list[Submission]:
    rows = record.attachment(_ATTACHMENT, run_id) or []
    # In version 0.1, each job had a program of its own name.
    return [Submission(**{"program_id": row["engine_id"], **row}) for row in rows]


class Ledger:
    """The submissions of one run. With a `record`, they outlive the process."""

    def __init__(self, record: Record | None = None) -> None:
        self.record = record
        self._tries: dict[str, list[Submission]] = {}
        for submission in [] if record is None else _stored(record, record.run_id):
            self._tries.setdefault(submission.job_id, []).append(submission)

    def latest(self, job: Job) -> list[Submission]:
        """The last try at each part of `job`, in the order of its points."""
        # What is tried again, whole or in parts, is replaced by the part that begins as it did.
        by_first = {each.first: each for each in self._tries.get(job.job_id, ())}
        return [by_first[first] for first in sorted(by_first)]

    def save(self, job: Job, *new: Submission) -> None:
        """Adds any new tries at a job, and puts all of them on the disk in one write."""
        tries = self._tries.setdefault(job.job_id, [])
        tries += new
        if self.record is not None:
            self.record.attach(f"{_ATTACHMENT}/{job.job_id}", list(map(vars, tries)), durable=True)


_State = quantum.ExecutionStatus.State
_Failure = quantum.ExecutionStatus.Failure.Code
# The same job would fail the same way.
_INVALID = (_Failure.INVALID_PROGRAM, _Failure.INVALID_RUN_CONTEXT)
# No code is documented for a job that was stopped for its length. So it is one that failed near
# the limit, or that lasted a good while and whose failure speaks of time.
_NEAR_THE_LIMIT, _A_GOOD_WHILE = 0.95 * MAX_SECONDS, 0.1 * MAX_SECONDS
_OF_TIME = re.compile(r"time.?(limit|out)|timed out|deadline|too long", re.IGNORECASE)
# Training waits for each job in turn, so a result is fetched within about a third of its own time.
_FIRST_POLL, _POLLING_GROWTH = 0.3, 1.2
_RESUME = "Running again with the same store and seed"


class Submitter:
    """Sends jobs to the processor of `client`, and waits up to `deadline` seconds for each.

    A run's jobs are cut by Google's estimate alone, so that a replay finds them. One that would
    take too long at the real `pace` is sent in parts, which only the ledger knows of.
    """

    def __init__(self, client: Client, deadline: float, pace: Pace) -> None:
        self._client, self._deadline, self._pace = client, deadline, pace
        # The least estimate of a job that has run out of time.
        self._too_long = math.inf
        self._recalled: set[tuple[str, str]] = set()
        # The program of each circuit that is on the Engine, for as long as the circuit is in use.
        self._programs: weakref.WeakKeyDictionary[cirq.FrozenCircuit, str]
        self._programs = weakref.WeakKeyDictionary()

    def recall(self, record: Record, run_id: str) -> None:
        """Learns from a stored run, once."""
        if (record.place, run_id) not in self._recalled:
            self._recalled.add((record.place, run_id))
            for submission in _stored(record, run_id):
                self._learn(submission)

    def _learn(self, submission: Submission) -> None:
        if submission.is_too_long and submission.seconds:
            self._too_long = min(self._too_long, submission.seconds)
        if submission.times and submission.seconds:
            started, finished = submission.times
            self._pace.add(submission.engine_id, submission.seconds, finished - started)

    def open(self, job: Job, seconds: float, ledger: Ledger) -> None:
        """Puts in the ledger new tries at a job of so many seconds, or at what was lost of it."""
        longest = min(SECONDS_AIMED_AT / self._pace.slowness, 0.6 * self._too_long)
        lost = [(each.first, each.part_of(job)) for each in ledger.latest(job) if each.is_lost]
        program_id, new = self._programs.get(job.circuit), []
        for first, part in lost or [(0, job)]:
            n_parts = math.ceil(seconds * part.points / job.points / longest)
            most = math.ceil(part.points / n_parts)
            for rows, columns in chunks(len(part.data), len(part.settings), most):
                n_points = len(part.data[rows]) * len(part.settings[columns])
                name = f"subpure-{job.job_id}-{secrets.token_hex(8)}"
                program_id, share = program_id or name, seconds * (n_points / job.points)
                shots = n_points * job.repetitions
                new.append(Submission(job.job_id, name, program_id, shots, share, first=first))
                first += n_points
        ledger.save(job, *new)

    def send(self, job: Job, selector: DeviceSelector, ledger: Ledger) -> Collect:
        """Sends the parts of a job that the Engine is not known to have.

        The result raises `LostJobError` if any has failed, and `SamplerError` at the deadline.
        """
        sent = []
        for submission in ledger.latest(job):
            task = f"running the {job.purpose} job {submission.engine_id}"
            calls = Calls(self._deadline, task, f"It may still finish. {_RESUME} collects it.")
            if not submission.accepted:
                self._create(calls, submission.part_of(job), submission, selector)
                submission.accepted, submission.snapshot = True, selector.get("snapshot_id", "")
                ledger.save(job)
            sent.append((submission, calls, calls.seconds_left))

        def collect() -> Sequence[cirq.Result]:
            results: list[cirq.Result] = []
            faults = []
            for submission, calls, seconds_left in sent:
                # The wait for the jobs ahead of this one is counted against their deadlines.
                calls.allow(seconds_left)
                try:
                    results += self._collect(calls, submission.part_of(job), submission)
                    submission.is_lost = False
                except LostJobError as fault:
                    submission.is_lost = True
                    faults.append(fault)
                self._learn(submission)
            ledger.save(job)
            if faults:
                # Only a lack of time is remedied without the user's word.
                raise min(faults, key=lambda fault: isinstance(fault, OutOfTimeError))
            return results

        return collect

    def _create(
        self, calls: Calls, job: Job, submission: Submission, selector: DeviceSelector
    ) -> None:
        # The names are ours alone, so whatever has one came from a request whose reply was lost.
        program_id, name = submission.program_id, submission.engine_id

        def create_job() -> None:
            with contextlib.suppress(AlreadyExistsError):
                calls.send(self._client.create_job, program_id, name, job, selector)

        if self._programs.get(job.circuit) == program_id:
            # If the program has been deleted since, it is uploaded again.
            with contextlib.suppress(NotFoundError):
                create_job()
                return
        with contextlib.suppress(AlreadyExistsError):
            calls.send(self._client.create_program, program_id, job.circuit)
        self._programs[job.circuit] = program_id
        create_job()

    def _collect(self, calls: Calls, job: Job, submission: Submission) -> Sequence[cirq.Result]:
        program_id, name = submission.program_id, submission.engine_id

        def poll() -> None:
            found = calls.send(self._client.job, program_id, name)
            selector = found.scheduling_config.processor_selector.device_config_selector
            timing = found.execution_status.timing
            # A request whose reply was lost may have named an earlier snapshot.
            submission.snapshot = selector.snapshot_id or submission.snapshot
            times = [seconds_at(timing.started_time), seconds_at(timing.completed_time)]
            if all(times):
                submission.times = times
            _check(job, submission, found.execution_status)

        calls.outlasts_quotas = True
        expected = min(submission.seconds * self._pace.slowness, self._deadline)
        try:
            calls.repeat(poll, max(_FIRST_POLL * expected, _FIRST_PAUSE), _POLLING_GROWTH)
            reply = calls.send(self._client.job_result, program_id, name)
        except NotFoundError:
            raise _lost(job, name, "is no longer there") from None
        return _read(job, name, reply.result.value)


def seconds_at(moment: object) -> float:
    """The Unix time of a field that the client has made a `datetime` of; 0 if it is not set."""
    return moment.timestamp() if isinstance(moment, datetime.datetime) else 0.0


def _check(job: Job, submission: Submission, status: quantum.ExecutionStatus) -> None:
    """Returns only if the job has succeeded."""
    name, times = submission.engine_id, submission.times
    if status.state == _State.CANCELLED:
        raise _lost(job, name, "was cancelled")
    if status.state == _State.FAILURE:
        code, message = status.failure.error_code, status.failure.error_message
        what = f"failed ({_name(code)}: {redacted(message)})"
        told = f"The Quantum Engine's {job.purpose} job {name} {what}."
        took = times[1] - times[0] if times else min(submission.seconds, _A_GOOD_WHILE)
        is_of_time = code != _Failure.SCHEDULING_EXPIRED and _OF_TIME.search(message)
        submission.is_too_long = took >= (_A_GOOD_WHILE if is_of_time else _NEAR_THE_LIMIT)
        if submission.is_too_long and job.points > 1:
            _LOG.warning("%s It is sent again in parts.", told)
            raise OutOfTimeError(told)
        if submission.is_too_long or code in _INVALID:
            advice = "Change the circuit or device_config_name, or exclude the qubits at fault."
            advice = "Lower repetitions." if submission.is_too_long else advice
            raise SamplerError(f"{told} It would fail again, so it is never resent. {advice}")
        raise _lost(job, name, what)
    if status.state != _State.SUCCESS:
        raise NotYetError(f"its state is {_name(status.state)}")


def _name(member: int) -> str:
    # A service newer than the client may send a number that has no name here.
    return str(getattr(member, "name", member))


def _read(job: Job, name: str, message: bytes) -> Sequence[cirq.Result]:
    # Given the measurements, Cirq orders bits by qubit; without them, as the reply happens to.
    measurements = v2.find_measurements(job.circuit)
    try:
        sweeps = v2.results_from_proto(v2.result_pb2.Result.FromString(message), measurements)
    except (DecodeError, KeyError, ValueError):
        raise _lost(job, name, "returned a result with qubits or shots missing") from None
    results = [result for sweep in sweeps for result in sweep]
    try:
        job.count(results)
    except SamplerError as error:
        raise _lost(job, name, f"returned a wrong result ({redacted(str(error))})") from None
    return results


def _lost(job: Job, name: str, what: str) -> LostJobError:
    return LostJobError(
        f"The Quantum Engine's {job.purpose} job {name} {what}. {_RESUME} retries it and keeps "
        "the jobs before it."
    )
