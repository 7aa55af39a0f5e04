"""A processor on Google's Quantum Engine as a backend, budgeted and safe to resume."""

import contextlib
import dataclasses
import datetime
import functools
import math
import re
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack, cast

import cirq
import cirq_google
from cirq_google.cloud import quantum

from cirq_subpure import checks
from cirq_subpure.errors import SamplerError
from cirq_subpure.execution.target import Collect, Job, Try
from cirq_subpure.google.backend import ChipTarget, Processor, ProcessorOptions
from cirq_subpure.google.engine.credentials import require_id
from cirq_subpure.google.engine.device import CalibratedDevice, Revision
from cirq_subpure.google.engine.internals import Client
from cirq_subpure.google.engine.submitting import (
    Calls,
    Ledger,
    NotFoundError,
    Submitter,
    seconds_at,
)
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.store import Record, packing
from cirq_subpure.store.jobs import StoredJob

# Nothing is at stake before the first job, so a dead network is reported soon.
_SECONDS_TO_CONNECT = 60
# A run can go on without news of the processor, so it does not wait long for any.
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_LOOK = 120, 5
# The name of the run, and of the configuration, where the processor gives none.
_DEFAULT = "default"
_SNAPSHOT = re.compile(r"/configSnapshots/(?P<id>[^/]+)/")
_CALIBRATION = "calibration"
_Health = quantum.QuantumProcessor.Health
_Slot = quantum.QuantumTimeSlot.TimeSlotType


class Watch:
    """What the Engine last said of a processor.

    Args:
        client: Names the processor.
        config_name: The configuration, or None for the processor's own.
        revision: The run or snapshot to take it from, or None for the processor's own.
        deadline: The most seconds that a job may wait.

    Attributes:
        device: The device and the calibration that the configuration leads to.

    Raises:
        ValueError: If there is no such processor or configuration, or it has no device.
        SamplerError: If the Engine cannot be reached, or refuses.
    """

    def __init__(
        self, client: Client, config_name: str | None, revision: Revision | None, deadline: float
    ) -> None:
        self._client, self._deadline, self._chosen = client, deadline, (config_name, revision)
        self._looked, self._told = time.time(), set[str]()
        self._fetch(_SECONDS_TO_CONNECT)

    def look(self, *, at_once: bool = False) -> None:
        """Asks again, unless it has just done so. With no answer, the last one stands."""
        if at_once or time.time() - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._looked = time.time()
            with contextlib.suppress(SamplerError, ValueError):
                self._fetch(_SECONDS_TO_LOOK)

    def require_time(self) -> None:
        """Raises a `SamplerError` if the processor will not be ours within the deadline."""
        if self._obstacles()[0]:
            self.look(at_once=True)
        causes, end = self._obstacles()
        if not causes:
            return
        told = f"{self._client.processor_id} is {', then '.join(causes)}"
        if math.isinf(end):
            raise SamplerError(f"{told}, with no time given for its return. Run again later.")
        told += f", until {datetime.datetime.fromtimestamp(end, datetime.UTC):%Y-%m-%d %H:%M} UTC"
        if end - time.time() > self._deadline:
            raise SamplerError(
                f"{told}, which is past the deadline of {self._deadline:g} s. Run again then, or "
                "raise deadline (--deadline) to send jobs all the same."
            )
        self.tell(f"{told}. Jobs are sent all the same.")

    def tell(self, news: str) -> None:
        """Warns once, and not at every job."""
        if news not in self._told:
            self._told.add(news)
            warnings.warn(news, stacklevel=2)

    def _obstacles(self) -> tuple[list[str], float]:
        """What keeps the processor from us, one after another from now, and when that ends."""
        processor, causes, end = self._processor, [], time.time()
        if processor.health in (_Health.DOWN, _Health.INACTIVE, _Health.UNAVAILABLE):
            recovery = seconds_at(processor.expected_recovery_time)
            causes, end = [processor.health.name.lower()], recovery if recovery > end else math.inf
        for slot in sorted(self._slots, key=lambda slot: seconds_at(slot.start_time)):
            is_ours = slot.reservation_config.project_id == self._client.project_id
            cause = {
                _Slot.MAINTENANCE: "in maintenance",
                _Slot.RESERVATION: "" if is_ours else "reserved by another project",
            }.get(slot.time_slot_type)
            if cause and seconds_at(slot.start_time) <= end < seconds_at(slot.end_time):
                causes, end = [*causes, cause], seconds_at(slot.end_time)
        return causes, end

    def _fetch(self, seconds: float) -> None:
        client, name = self._client, self._client.processor_id
        task, advice = f"fetching the processor {name}", "Check the network and try again."
        calls = Calls(min(seconds, self._deadline), task, advice)
        try:
            self._processor = calls.send(client.processor)
        except NotFoundError:
            raise ValueError(
                f"The project {client.project_id} has no processor {name!r}. "
                "Engine.list_processors() lists those that it may use."
            ) from None
        self.device = self._fetch_device(calls)
        self._slots: Sequence[quantum.QuantumTimeSlot] = [self._processor.active_time_slot]
        calls.allow(_SECONDS_TO_LOOK)
        with contextlib.suppress(SamplerError):
            self._slots = calls.send(client.schedule, time.time())

    def _fetch_device(self, calls: Calls) -> CalibratedDevice:
        client, (config_name, revision) = self._client, self._chosen
        name, default = client.processor_id, self._processor.default_device_config_key
        is_named = bool(config_name or revision or default.config_alias)
        config_name = config_name or default.config_alias or _DEFAULT
        if revision is None and default.snapshot_id:
            revision = cirq_google.engine.Snapshot(default.snapshot_id)
        revision = revision or cirq_google.engine.Run(default.run or _DEFAULT)
        config = calls.send(client.config, config_name, revision)
        if config is not None:
            specification, metrics = config.device_specification, config.characterization.value
            # A run moves on with each recalibration. The snapshot that it stands at never changes.
            if snapshot := _SNAPSHOT.search(config.name):
                revision = cirq_google.engine.Snapshot(snapshot["id"])
            field = "run_name" if isinstance(revision, cirq_google.engine.Run) else "snapshot_id"
            selector = {field: revision.id, "device_config_name": config_name}
        elif is_named:
            raise ValueError(
                f"{name} has no device configuration {config_name!r} in {revision}. "
                "Pass a device_config_name from Engine.list_processor_configs()."
            )
        else:
            specification, metrics, selector = self._processor.device_spec, b"", {}
            with contextlib.suppress(NotFoundError):
                metrics = calls.send(client.current_calibration).data.value
        if not specification.value:
            raise ValueError(
                f"The Engine has no device specification for {name}, so nothing can be compiled "
                "for it. Choose another processor or device_config_name."
            )
        return CalibratedDevice(specification.value, metrics, selector)


_READOUT_ERROR = "single_qubit_p11_error"


def processor(
    engine: cirq_google.engine.AbstractEngine,
    processor_id: str,
    repetitions: int = 1000,
    max_repetitions: int | None = None,
    *,
    device_config_name: str | None = None,
    device_config_revision: Revision | None = None,
    deadline: float = 3600,
    jobs_in_flight: int = 100,
    **chosen: Unpack[ProcessorOptions],
) -> Processor:
    """A backend on a processor of the Quantum Engine. It fetches the device and its calibration.

    Give the estimator a `store`: fitting again then resumes, and no finished job is paid for twice.

    Before it sends a job, it reads the processor's health, schedule and newest snapshot, unless it
    did in the last two minutes. Jobs go to that snapshot, and circuits stay where they were placed.
    Placement reads `zero_error`, `one_error`, `sq_rb_pauli_error` and
    `cz_inferred_gate_error_pauli`, or their older names. If a whole metric is absent, its errors
    count as 0 and a warning says so: choose `qubits` yourself then.

    A dropped connection or an outage is retried under the same id, with pauses that double from 0.1
    s to 10 s, and so is a poll or a fetch of results that is over a quota. A job that ran out of
    time is sent again in parts. Any other fault raises `SamplerError`, and cancels no job. On
    running again:

    - a job that was in flight, or had passed the deadline, is collected;
    - a call that was refused, as for a quota or for expired credentials, is repeated;
    - a job that failed, was cancelled or deleted, or came back incomplete, is retried under a new
      id;
    - a job that the Engine found invalid is not sent again;
    - circuits move if the newest snapshot has dropped a qubit, coupler or gate of theirs.

    Args:
        engine: From `connect`, or any `cirq_google.Engine`. One of Google's virtual engines also
            works, as a plain sampler with no configurations, deadline or resuming.
        processor_id: The processor.
        repetitions: The shots at each point behind a reported figure.
        max_repetitions: Required. The most shots to submit, counting failed jobs and all that a
            resumed run submitted before.
        device_config_name: The device configuration; by default the processor's own.
        device_config_revision: A `cirq_google.engine.Run` or `Snapshot` to take it from. Only a
            `Snapshot` stays as it is when the processor is recalibrated.
        deadline: The most seconds to wait for one job, queue and outages included. No job is sent
            to a processor that is down, in maintenance or another project's for longer.
        jobs_in_flight: The most jobs that are sent and not yet collected. The parts of a job count
            as one.
        **chosen: The options of `Processor`, such as `mitigate`, `max_seconds` and `qubits`.

    Raises:
        ValueError: If there is no budget, no credentials, or no such processor or configuration.
        SamplerError: If the Engine cannot be reached, or refuses.
    """
    if not isinstance(engine, cirq_google.engine.AbstractEngine):
        raise ValueError(
            f"engine must be a cirq_google.Engine, got a {type(engine).__name__}. "
            'Make one with sp.google.connect("project-id").'
        )
    require_id("processor_id", processor_id)
    if device_config_name is not None:
        require_id("device_config_name", device_config_name)
    if not isinstance(device_config_revision, Revision | None):
        raise ValueError(
            "device_config_revision must be a cirq_google.engine.Run or Snapshot, "
            f"got {device_config_revision!r}."
        )
    if max_repetitions is None:
        raise ValueError(
            "A processor needs a shot budget. Set max_repetitions (--max-repetitions)."
        )
    deadline = checks.positive_number("deadline", deadline)
    jobs_in_flight = checks.whole_number("jobs_in_flight", jobs_in_flight)
    make = functools.partial(
        Processor, repetitions=repetitions, max_repetitions=max_repetitions, **chosen
    )
    if not isinstance(engine, cirq_google.Engine):
        backend = make(*_of_virtual_engine(engine, processor_id), name=f"qvm:{processor_id}")
        backend.target.is_paid = False
        return backend

    client = Client(engine, processor_id)
    watch = Watch(client, device_config_name, device_config_revision, deadline)
    if not watch.device.metrics:
        warnings.warn(
            f"The Engine has no calibration for {processor_id}, so circuits may be placed on "
            "poor qubits and dead couplers. Choose a device_config_name that has one, or pass "
            "qubits.",
            stacklevel=2,
        )
    selector: Mapping[str, Any] = watch.device.selector
    sampler = cirq_google.ProcessorSampler(processor=engine.get_processor(processor_id), **selector)
    name = f"engine:{engine.project_id}/{processor_id}"
    backend = make(sampler, watch.device.grid_device(), watch.device.calibration(), name=name)
    choices = {
        "device_config": device_config_name,
        "device_config_revision": device_config_revision and repr(device_config_revision),
    }
    submitter = Submitter(client, deadline, backend.executor.budget.pace)
    target = EngineTarget(backend.target, submitter, watch, choices)
    target.jobs_in_flight = jobs_in_flight
    backend.executor = dataclasses.replace(backend.executor, target=target)
    return backend


class EngineTarget(ChipTarget):
    """A processor of the Quantum Engine, on which a job outlives the process that sent it.

    Args:
        chip: What compiles for it.
        submitter: Sends its jobs.
        watch: Knows the calibration that they are to run under.
        choices: What the user asked of that.
    """

    kind = "engine"

    def __init__(
        self, chip: ChipTarget, submitter: Submitter, watch: Watch, choices: Mapping[str, object]
    ) -> None:
        vars(self).update(vars(chip))
        self._submitter, self._watch, self._choices = submitter, watch, choices
        # `_device` places the circuits. When they must move, a view moves those of its `_owner`.
        self._ledger, self._device, self._owner = Ledger(), watch.device, self
        self.detail = {"device": list(choices.values())}
        # One experiment may use several devices, so each has attachments of its own.
        key = packing.digest(repr(self.describe()).encode())[:16]
        self._placed_by, self._moved = f"{_CALIBRATION} {key}", f"moved {key}"

    def __getstate__(self) -> dict[str, object]:
        # The Engine holds credentials, which a saved model must not. A pickle has no budget, so it
        # never needs them.
        return super().__getstate__() | dict.fromkeys(["sampler", "_submitter", "_watch"])

    def describe(self) -> dict[str, object]:
        """What the user chose, without the calibration: a newer one must find the same run."""
        return {"backend": self.name, **self._choices}

    @property
    def calibration_age(self) -> datetime.timedelta | None:
        calibration = self._watch and self._watch.device.calibration()
        if not (calibration and calibration.timestamp):
            return None
        return datetime.timedelta(seconds=round(time.time() - calibration.timestamp / 1000))

    def in_run(self, run: OpenRun) -> Self:
        """A run is placed by the calibration of its jobs, or they would not be found."""
        own, record = super().in_run(run), run.record
        if self._watch is None:
            return own
        self._watch.look()
        own._ledger, own._owner = run.joined.setdefault(Ledger, Ledger(record)), own
        # After a move a run's own placement holds, even if all its jobs are an earlier run's.
        stored = (
            record.attachment(name, run_id)
            for run_id in (record.run_id, *run.name.sources)
            if record.attachment(self._moved, run_id)
            or any(map(self._is_of_this_device, record.jobs_of(run_id)))
            for name in (self._placed_by, _CALIBRATION)
        )
        kept = next(filter(None, stored), None)
        own._place_by(CalibratedDevice.from_dict(**kept) if kept else self._watch.device)
        earlier = list(filter(self._is_of_this_device, record.jobs))
        if earlier and not record.done and own._device != self._watch.device:
            # The run stopped at this job, so it would need its qubits again.
            last = cast(StoredJob, record.job(record.run_id, earlier[-1].job_id))
            if news := own._move_if_lost(last.to_circuit().freeze()):
                warnings.warn(news, stacklevel=2)
        return own

    def _is_of_this_device(self, job: StoredJob) -> bool:
        is_same_config = (self.detail | job.detail)["device"] == self.detail["device"]
        return job.backend == self.name and is_same_config

    def _place_by(self, device: CalibratedDevice) -> None:
        if device != self._device:
            self.calibrate(device.grid_device(), device.calibration())
            self._device = device
        if self._ledger.record is not None:
            for name in (self._placed_by, _CALIBRATION):
                self._ledger.record.attach(name, device.to_dict())

    def _move_if_lost(self, circuit: cirq.FrozenCircuit) -> str:
        """Places circuits anew if this one is no longer in service, and then says why."""
        lost = sorted(self._watch.device.lacks(circuit) - self._device.lacks(circuit))
        if not lost:
            return ""
        self._owner._place_by(self._watch.device)
        if self._ledger.record is not None:
            self._ledger.record.attach(self._moved, True)
        return (
            f"The processor's newest calibration has dropped {', '.join(lost)}, so circuits move. "
            "Finished stages are kept, and a measurement that was under way is paid for again."
        )

    def recall(self, record: Record, run_id: str) -> None:
        if self._submitter is not None:
            self._submitter.recall(record, run_id)

    def admit(self, job: Job) -> None:
        self._watch.look()
        self._watch.require_time()
        if self._watch.device == self._device:
            return
        if news := self._move_if_lost(job.circuit):
            raise SamplerError(f"{news} Run again to carry on.")
        snapshot = self._watch.device.selector.get("snapshot_id")
        newest = f"snapshot {snapshot}" if snapshot else "its newest calibration"
        self._watch.tell(
            f"The processor has been recalibrated. New jobs go to {newest}, on the same qubits."
        )

    def submit(self, job: Job) -> Collect:
        self._submitter.open(job, self.cost(job).seconds, self._ledger)
        return self.resume(job)

    def resume(self, job: Job) -> Collect:
        if not self._ledger.latest(job):
            return self.submit(job)
        try:
            return self._submitter.send(job, self._watch.device.selector, self._ledger)
        except NotFoundError:
            # The snapshot may have been withdrawn since the last look.
            self._watch.look(at_once=True)
        self.admit(job)
        return self._submitter.send(job, self._watch.device.selector, self._ledger)

    def tries(self, job: Job) -> list[Try]:
        return [
            Try(each.part_of(job), each.seconds, each.is_lost, each.times, each.snapshot)
            for each in self._ledger.latest(job)
        ]


def _of_virtual_engine(
    engine: cirq_google.engine.AbstractEngine, processor_id: str
) -> tuple[cirq_google.ProcessorSampler, cirq_google.GridDevice, cirq_google.Calibration | None]:
    try:
        found = cast(cirq_google.engine.SimulatedLocalProcessor, engine.get_processor(processor_id))
    except KeyError:
        raise ValueError(f"This virtual engine has no processor {processor_id!r}.") from None
    device = cast(cirq_google.GridDevice, found.get_device())
    calibration = found.get_current_calibration()
    misread = calibration.get(_READOUT_ERROR) if calibration else None
    if misread and not any(error for (error,) in misread.values()):
        # A noiseless engine's calibration has a T1 for two qubits only, which rules out the rest.
        calibration = None
    return found.get_sampler(), device, calibration
