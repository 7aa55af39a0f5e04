"""One processor on the Quantum Engine: what it is like, and running a job on it exactly once."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import cirq
import cirq_google
import numpy as np
from cirq_google.api import v2
from cirq_google.cloud import quantum
from cirq_google.engine import util
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray

from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.backends.sampled.runner import Collect
from cirq_subpure.errors import SamplerError
from cirq_subpure.google.engine.calls import AlreadyExistsError, Calls, NotFoundError, printable
from cirq_subpure.google.engine.ledger import Ledger, Submission
from cirq_subpure.recording.cost import Cost

Revision = cirq_google.engine.Run | cirq_google.engine.Snapshot
_State = quantum.ExecutionStatus.State
# Nothing is at stake before the first job, so a dead network is reported soon.
_SECONDS_TO_CONNECT = 60
_RESUME = "Running again with the same store and seed"


class _LostError(SamplerError):
    """A submission will never give a usable result."""


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the Engine says about a processor at one time.

    Attributes:
        device: A serialised `DeviceSpecification`.
        metrics: A serialised `MetricsSnapshot`; empty if the Engine has none.
        selector: The arguments of a job that choose the device configuration.
    """

    device: bytes
    metrics: bytes
    selector: dict[str, Any]

    def grid_device(self) -> cirq_google.GridDevice:
        specification = v2.device_pb2.DeviceSpecification.FromString(self.device)
        return cirq_google.GridDevice.from_proto(specification)

    def calibration(self) -> cirq_google.Calibration | None:
        if not self.metrics:
            return None
        return cirq_google.Calibration(v2.metrics_pb2.MetricsSnapshot.FromString(self.metrics))

    def to_attachment(self) -> dict[str, Any]:
        def array(message: bytes) -> NDArray[np.uint8]:
            return np.frombuffer(message, np.uint8)

        return {"device": array(self.device), "metrics": array(self.metrics), **self.selector}

    @classmethod
    def from_attachment(cls, attachment: dict[str, Any]) -> "Survey":
        selector = dict(attachment)
        return cls(selector.pop("device").tobytes(), selector.pop("metrics").tobytes(), selector)


@dataclasses.dataclass(frozen=True)
class Remote:
    """A processor, and the seconds to wait for each of its jobs."""

    engine: cirq_google.Engine
    processor_id: str
    deadline: float

    def survey(self, config_name: str | None, revision: Revision | None) -> Survey:
        """Fetches the device and calibration of a configuration, by default the processor's own.

        Raises:
            ValueError: If there is no such processor or configuration, or it has no device.
            SamplerError: If the Engine cannot be reached, or refuses.
        """
        project, name = self.engine.project_id, self.processor_id
        calls = Calls(
            self.engine,
            min(self.deadline, _SECONDS_TO_CONNECT),
            f"fetching the processor {name}",
            "Check the network and try again.",
        )
        try:
            found = calls.send(calls.client.get_processor_async, project, name)
        except NotFoundError:
            raise ValueError(
                f"The project {project} has no processor {name!r}. "
                "Engine.list_processors() lists those that it may use."
            ) from None
        default = found.default_device_config_key
        if config_name or revision or default.config_alias:
            revision = revision or _default_revision(default)
            survey = self._configured(
                calls, config_name or default.config_alias or "default", revision
            )
        else:
            current = calls.send(calls.client.get_current_calibration_async, project, name)
            survey = Survey(found.device_spec.value, current.data.value if current else b"", {})
        if not survey.device:
            raise ValueError(
                f"The Engine has no device specification for {name}, so nothing can be compiled "
                "for it. Choose another processor or device_config_name."
            )
        return survey

    def submit(self, job: Job, cost: Cost, survey: Survey, ledger: Ledger) -> Collect:
        """Sends `job`, unless its last submission may still give its results.

        Raises:
            BudgetError: If a new submission is needed and would pass the budget.
            SamplerError: If the new submission fails too, or the deadline passes.
        """
        earlier = ledger.latest(job)
        if earlier is None:
            return self._send(job, ledger.open(job, cost), survey, ledger)
        collect_earlier = self._send(job, earlier, survey, ledger)

        def collect() -> Sequence[cirq.Result]:
            with contextlib.suppress(_LostError):
                return collect_earlier()
            return self._send(job, ledger.open(job, cost), survey, ledger)()

        return collect

    def _configured(self, calls: Calls, config_name: str, revision: Revision) -> Survey:
        config = calls.send(
            calls.client.get_quantum_processor_config_async,
            self.engine.project_id,
            self.processor_id,
            config_name,
            revision,
        )
        if config is None:
            raise ValueError(
                f"{self.processor_id} has no device configuration {config_name!r} in {revision}. "
                "Pass a device_config_name from Engine.list_processor_configs()."
            )
        key = "run_name" if isinstance(revision, cirq_google.engine.Run) else "snapshot_id"
        selector = {key: revision.id, "device_config_name": config_name}
        return Survey(config.device_specification.value, config.characterization.value, selector)

    def _send(self, job: Job, submission: Submission, survey: Survey, ledger: Ledger) -> Collect:
        name = submission.engine_id
        calls = Calls(
            self.engine,
            self.deadline,
            f"running the {job.purpose} job {name}",
            f"It may still finish. {_RESUME} collects it.",
        )
        if not submission.accepted:
            self._submit(calls, job, name, survey)
            ledger.accept(submission)
        return functools.partial(self._collect, calls, job, name)

    def _collect(self, calls: Calls, job: Job, name: str) -> Sequence[cirq.Result]:
        ids = self.engine.project_id, name, name
        try:
            _wait(calls, job, ids)
            reply = calls.send(calls.client.get_job_results_async, *ids)
        except NotFoundError:
            raise _lost(job, name, "is no longer there") from None
        return _read(job, name, reply.result.value)

    def _submit(self, calls: Calls, job: Job, name: str, survey: Survey) -> None:
        context, project = self.engine.context, self.engine.project_id
        code = util.pack_any(context.serializer.serialize(job.circuit))
        sweep = v2.run_context_to_proto(
            job.sweep, job.repetitions, compress_proto=context.compress_run_context
        )
        # The name is ours alone, so whatever has it came from a request whose reply was lost.
        with contextlib.suppress(AlreadyExistsError):
            calls.send(calls.client.create_program_async, project, name, code)
        with contextlib.suppress(AlreadyExistsError):
            calls.send(
                calls.client.create_job_async,
                *(project, name, name, self.processor_id, util.pack_any(sweep)),
                description=f"cirq_subpure: {job.purpose}",
                **survey.selector,
            )


def _default_revision(key: quantum.DeviceConfigKey) -> Revision:
    if key.snapshot_id:
        return cirq_google.engine.Snapshot(key.snapshot_id)
    return cirq_google.engine.Run(key.run or "current")


def _wait(calls: Calls, job: Job, ids: tuple[str, str, str]) -> None:
    state = "it was submitted"
    for _ in calls.tries():
        status = calls.send(calls.client.get_job_async, *ids, False).execution_status
        if status.state == _State.SUCCESS:
            return
        if status.state == _State.CANCELLED:
            raise _lost(job, ids[-1], "was cancelled")
        if status.state == _State.FAILURE:
            code, message = _name(status.failure.error_code), status.failure.error_message
            raise _lost(job, ids[-1], f"failed ({code}: {printable(message)})")
        state = f"its state is {_name(status.state)}"
    raise calls.overdue(state)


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
        raise _lost(job, name, f"returned a wrong result ({printable(str(error))})") from None
    return results


def _lost(job: Job, name: str, what: str) -> _LostError:
    return _LostError(
        f"The Quantum Engine's {job.purpose} job {name} {what}. {_RESUME} retries it and keeps "
        "the jobs before it."
    )
