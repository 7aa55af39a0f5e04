"""A processor on Google's Quantum Engine as a backend, budgeted and safe to resume."""

import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Self, Unpack, cast

import cirq_google
from cirq_google.cloud import quantum

from cirq_subpure import checks
from cirq_subpure.execution.target import Collect, Job
from cirq_subpure.google.backend import ChipTarget, Processor, ProcessorOptions, as_free
from cirq_subpure.google.engine.credentials import require_id
from cirq_subpure.google.engine.device import CalibratedDevice, DeviceSelector, Revision
from cirq_subpure.google.engine.internals import Client
from cirq_subpure.google.engine.submitting import Calls, Ledger, NotFoundError, Submitter
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.store.jobs import StoredJob

# Nothing is at stake before the first job, so a dead network is reported soon.
_SECONDS_TO_CONNECT = 60
# The name of the run, and of the configuration, where the processor gives none.
_DEFAULT = "default"
_SNAPSHOT = re.compile(r"/configSnapshots/(?P<id>[^/]+)/")


def fetch_device(
    client: Client, config_name: str | None, revision: Revision | None, deadline: float
) -> CalibratedDevice:
    """The device and the calibration of a configuration.

    Args:
        client: Names the processor.
        config_name: The configuration, or None for the processor's own.
        revision: The run or snapshot to take it from, or None for the processor's own.
        deadline: The most seconds to wait.

    Raises:
        ValueError: If there is no such processor or configuration, or it has no device.
        SamplerError: If the Engine cannot be reached, or refuses.
    """
    name = client.processor_id
    seconds = min(deadline, _SECONDS_TO_CONNECT)
    calls = Calls(seconds, f"fetching the processor {name}", "Check the network and try again.")
    try:
        processor = calls.send(client.processor)
    except NotFoundError:
        raise ValueError(
            f"The project {client.project_id} has no processor {name!r}. "
            "Engine.list_processors() lists those that it may use."
        ) from None

    default = processor.default_device_config_key
    is_named = bool(config_name or revision or default.config_alias)
    config_name = config_name or default.config_alias or _DEFAULT
    revision = revision or _default_revision(default)
    config = calls.send(client.config, config_name, revision)
    if config is not None:
        device = _configured(config, config_name, revision)
    elif is_named:
        raise ValueError(
            f"{name} has no device configuration {config_name!r} in {revision}. "
            "Pass a device_config_name from Engine.list_processor_configs()."
        )
    else:
        metrics = _current_metrics(client, calls)
        device = CalibratedDevice(processor.device_spec.value, metrics, DeviceSelector())

    if not device.specification:
        raise ValueError(
            f"The Engine has no device specification for {name}, so nothing can be compiled "
            "for it. Choose another processor or device_config_name."
        )
    if not device.metrics:
        warnings.warn(
            f"The Engine has no calibration for {name}, so circuits may be placed on poor qubits "
            "and dead couplers. Choose a device_config_name that has one, or pass qubits.",
            stacklevel=2,
        )
    return device


def _current_metrics(client: Client, calls: Calls) -> bytes:
    """The calibration of a processor that has no configurations; empty if it has none."""
    try:
        metrics: bytes = calls.send(client.current_calibration).data.value
    except NotFoundError:
        return b""
    return metrics


def _default_revision(key: quantum.DeviceConfigKey) -> Revision:
    if key.snapshot_id:
        return cirq_google.engine.Snapshot(key.snapshot_id)
    return cirq_google.engine.Run(key.run or _DEFAULT)


def _configured(
    config: quantum.QuantumProcessorConfig, config_name: str, revision: Revision
) -> CalibratedDevice:
    # A run moves on with each recalibration. The snapshot that it stands at now never changes.
    snapshot = _SNAPSHOT.search(config.name)
    if snapshot is not None:
        revision = cirq_google.engine.Snapshot(snapshot["id"])
    if isinstance(revision, cirq_google.engine.Run):
        selector = DeviceSelector(run_name=revision.id, device_config_name=config_name)
    else:
        selector = DeviceSelector(snapshot_id=revision.id, device_config_name=config_name)
    return CalibratedDevice(
        config.device_specification.value, config.characterization.value, selector
    )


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
    **chosen: Unpack[ProcessorOptions],
) -> Processor:
    """A backend on a processor of the Quantum Engine. It fetches the device and its calibration.

    Give the estimator a `store`: fitting again then resumes, and no finished job is paid for twice.

    Jobs name the snapshot that was fetched, so a recalibration does not change the device under a
    backend. Placement reads `zero_error`, `one_error`, `sq_rb_pauli_error` and
    `cz_inferred_gate_error_pauli`, or their older names. If a whole metric is absent, its errors
    count as 0 and a warning says so: choose `qubits` yourself then.

    A dropped connection or an outage is retried under the same id, with pauses that double from 0.1
    s to 10 s. Any other fault raises `SamplerError`, and cancels no job. On running again:

    - a job that was in flight, or had passed the deadline, is collected;
    - a call that was refused, as for a quota or for expired credentials, is repeated;
    - a job that failed, was cancelled or deleted, or came back incomplete, is retried under a new
      id;
    - a job that the Engine found invalid is not sent again.

    Args:
        engine: From `connect`, or any `cirq_google.Engine`. One of Google's virtual engines also
            works, as a plain sampler with no configurations, deadline or resuming.
        processor_id: The processor.
        repetitions: The shots at each point behind a reported figure.
        max_repetitions: Required. The most shots to submit, counting failed jobs and all that a
            resumed run submitted before.
        device_config_name: The device configuration; by default the processor's own.
        device_config_revision: A `cirq_google.engine.Run` or `Snapshot` to take it from.
        deadline: The most seconds to wait for one job, queue and outages included.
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
    if isinstance(engine, cirq_google.Engine):
        client = Client(engine, processor_id)
        fetched = fetch_device(client, device_config_name, device_config_revision, deadline)
        remote = engine.get_processor(processor_id)
        sampler = cirq_google.ProcessorSampler(processor=remote, **vars(fetched.selector))
        device, calibration = fetched.grid_device(), fetched.calibration()
        name = f"engine:{engine.project_id}/{processor_id}"
    else:
        sampler, device, calibration = _of_virtual_engine(engine, processor_id)
        name = f"qvm:{processor_id}"
    backend = Processor(
        sampler,
        device,
        calibration,
        repetitions,
        name=name,
        max_repetitions=max_repetitions,
        **chosen,
    )
    if isinstance(engine, cirq_google.Engine):
        choices = {
            "device_config": device_config_name,
            "device_config_revision": device_config_revision and repr(device_config_revision),
        }
        target = EngineTarget(backend.target, Submitter(client, deadline), fetched, choices)
        backend.executor = dataclasses.replace(backend.executor, target=target)
        return backend
    return as_free(backend)


class EngineTarget(ChipTarget):
    """A processor of the Quantum Engine, on which a job outlives the process that sent it.

    Args:
        chip: What compiles for it.
        submitter: Sends its jobs.
        device: The calibration that they are to run under.
        choices: What the user asked of that.
    """

    kind = "engine"
    # As many as Cirq's own `ProcessorSampler` keeps.
    jobs_in_flight = 100

    def __init__(
        self,
        chip: ChipTarget,
        submitter: Submitter,
        device: CalibratedDevice,
        choices: Mapping[str, object],
    ) -> None:
        vars(self).update(vars(chip))
        self._submitter, self._device, self._choices = submitter, device, choices
        self._ledger = Ledger()
        self.detail = {"device": list(choices.values())}

    def __getstate__(self) -> dict[str, object]:
        # The Engine holds credentials, which a saved model must not. A pickle has no budget, so it
        # never needs them.
        return super().__getstate__() | {"sampler": None, "_submitter": None}

    def describe(self) -> dict[str, object]:
        """What the user chose, without the calibration: a newer one must find the same run."""
        return {"backend": self.name, **self._choices}

    def in_run(self, run: OpenRun) -> Self:
        """A run keeps the calibration of the jobs that it has, or its circuits would move."""
        own, record = super().in_run(run), run.record
        own._ledger = run.joined.setdefault(Ledger, Ledger(record))
        run_ids = (
            run_id
            for run_id in (record.run_id, *run.name.sources)
            if any(map(self._is_of_this_device, record.jobs_of(run_id)))
        )
        kept = (CalibratedDevice.load(record, run_id) for run_id in run_ids)
        own._device = next(filter(None, kept), self._device)
        own._device.save(record)
        if own._device != self._device:
            own.calibrate(own._device.grid_device(), own._device.calibration())
        return own

    def _is_of_this_device(self, job: StoredJob) -> bool:
        is_same_config = (self.detail | job.detail)["device"] == self.detail["device"]
        return job.backend == self.name and is_same_config

    def submit(self, job: Job) -> Collect:
        return self._submitter.submit(job, self.cost(job), self._device.selector, self._ledger)

    def resume(self, job: Job) -> Collect:
        earlier = self._ledger.latest(job)
        if earlier is None:
            return self.submit(job)
        return self._submitter.send(job, earlier, self._device.selector, self._ledger)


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
