"""Every use of what `cirq_google` and gRPC do not publish: the Engine's client, and error texts.

The public `Engine` will not serve. It streams, which retries without a pause and ignores timeouts,
and its other calls print and wait for up to an hour.
"""

import copy
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

import cirq
import cirq_google
from cirq_google.api import v2
from cirq_google.cloud import quantum
from cirq_google.engine.util import pack_any
from duet.api import run, timeout_scope
from google.api_core import exceptions as statuses
from google.auth.exceptions import GoogleAuthError

from cirq_subpure.execution.target import Job
from cirq_subpure.google.engine.credentials import SIGN_IN, redacted
from cirq_subpure.google.engine.device import DeviceSelector, Revision

_T = TypeVar("_T")
_CLIENT_GAVE_UP = "Reached max retry attempts for error: "
# gRPC reports a failure to get a token as an outage, and appends whatever the failure said.
_NO_TOKEN = "metadata from plugin"
_EXPIRED = re.compile(r"invalid_grant|invalid_client|unauthorized_client|Reauthentication")


class Client:
    """The requests about one processor. Each is sent once, through `attempt`.

    Args:
        engine: Supplies the connection. It is not changed.
        processor_id: The processor.

    Raises:
        ValueError: If the Engine has no credentials.
    """

    def __init__(self, engine: cirq_google.Engine, processor_id: str) -> None:
        self.project_id, self.processor_id = engine.project_id, processor_id
        self._compresses_sweeps = engine.context.compress_run_context
        try:
            # Opened before copying, so that the copy shares the connection.
            _ = engine.context.client.grpc_client
        except GoogleAuthError:
            raise ValueError(f"This Engine has no Google credentials. {SIGN_IN}") from None
        self._client = copy.copy(engine.context.client)
        self._client.max_retry_delay_seconds = 0

    async def processor(self) -> quantum.QuantumProcessor:
        return await self._client.get_processor_async(self.project_id, self.processor_id)

    async def config(self, name: str, revision: Revision) -> quantum.QuantumProcessorConfig | None:
        return await self._client.get_quantum_processor_config_async(
            self.project_id, self.processor_id, name, revision
        )

    async def current_calibration(self) -> quantum.QuantumCalibration:
        # The client's own method for this is gone from Cirq's main branch.
        name = f"projects/{self.project_id}/processors/{self.processor_id}/calibrations/current"
        return await self._client._send_request_async(
            self._client.grpc_client.get_quantum_calibration,
            quantum.GetQuantumCalibrationRequest(name=name),
        )

    async def schedule(self, after: float) -> list[quantum.QuantumTimeSlot]:
        return await self._client.list_time_slots_async(
            self.project_id, self.processor_id, f"end_time > {int(after)}"
        )

    async def create_program(self, program_id: str, circuit: cirq.AbstractCircuit) -> None:
        code = cirq_google.CIRCUIT_SERIALIZER.serialize(circuit)
        await self._client.create_program_async(self.project_id, program_id, pack_any(code))

    async def create_job(
        self, program_id: str, job_id: str, job: Job, selector: DeviceSelector
    ) -> None:
        context = v2.run_context_to_proto(
            job.sweep, job.repetitions, compress_proto=self._compresses_sweeps
        )
        await self._client.create_job_async(
            self.project_id,
            program_id,
            job_id,
            self.processor_id,
            pack_any(context),
            description=f"cirq_subpure: {job.purpose}",
            **selector,  # type: ignore[arg-type]
        )

    async def job(self, program_id: str, job_id: str) -> quantum.QuantumJob:
        return await self._client.get_job_async(
            self.project_id, program_id, job_id, return_run_context=False
        )

    async def job_result(self, program_id: str, job_id: str) -> quantum.QuantumResult:
        return await self._client.get_job_results_async(self.project_id, program_id, job_id)


def attempt(request: Callable[[], Awaitable[_T]], seconds: float) -> _T:
    """Waits up to `seconds` for the answer to a request of a `Client`.

    Raises:
        GoogleAPICallError: The status that came in its place, with a message safe to store.
    """

    async def within_time() -> _T:
        async with timeout_scope(seconds):
            return await request()

    try:
        return run(within_time)
    except TimeoutError as error:
        # The client's word for a 500 or 503. With no text, it is duet's for silence.
        message = str(error).removeprefix(_CLIENT_GAVE_UP) or "no reply"
        status = _filtered(statuses.ServiceUnavailable, message)
    except cirq_google.engine.EngineException as error:
        status = _filtered(type(cast(statuses.GoogleAPICallError, error.__cause__)), str(error))
    # Raised out here, so that no traceback shows the client's error with its text unfiltered.
    raise status


def _filtered(kind: type[statuses.GoogleAPICallError], message: str) -> statuses.GoogleAPICallError:
    if _NO_TOKEN not in message:
        return kind(redacted(message))
    if _EXPIRED.search(message):
        return statuses.Unauthenticated("the sign-in has expired")
    return statuses.ServiceUnavailable("no access token could be fetched")
