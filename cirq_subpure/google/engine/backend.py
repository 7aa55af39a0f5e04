"""A processor on Google's Quantum Engine as a backend, budgeted and safe to resume."""

from collections.abc import Callable
from typing import Self, Unpack, cast

import cirq_google

from cirq_subpure import checks
from cirq_subpure.backends.sampled.jobs import Collect, Job
from cirq_subpure.google.backend import Processor, ProcessorOptions
from cirq_subpure.google.engine.credentials import require_id
from cirq_subpure.google.engine.device import CalibratedDevice, Revision
from cirq_subpure.google.engine.fetching import fetch_device
from cirq_subpure.google.engine.internals import Client
from cirq_subpure.google.engine.ledger import Ledger
from cirq_subpure.google.engine.submitting import Submitter
from cirq_subpure.recording.journal import Journal
from cirq_subpure.store import Record

_READOUT_ERROR = "single_qubit_p11_error"


class _Options(ProcessorOptions):
    """Every argument that goes on to `Processor`."""

    repetitions: int
    max_repetitions: int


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

    Give the estimator a `store` and a `random_state`: fitting again then resumes, and no finished
    job is paid for twice.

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
    options: _Options = {"repetitions": repetitions, "max_repetitions": max_repetitions, **chosen}
    if isinstance(engine, cirq_google.Engine):
        return EngineProcessor(
            engine, processor_id, device_config_name, device_config_revision, deadline, **options
        )
    return _on_virtual_engine(engine, processor_id, options)


class EngineProcessor(Processor):
    """The backend that `processor` makes.

    A run resumes by replay, so it must ask for the same jobs as before. Placement could change
    that, so a run keeps the calibration that it began with.
    """

    # As many as Cirq's own `ProcessorSampler` keeps.
    jobs_in_flight = 100

    def __init__(
        self,
        engine: cirq_google.Engine,
        processor_id: str,
        config_name: str | None,
        revision: Revision | None,
        deadline: float,
        **options: Unpack[_Options],
    ) -> None:
        client = Client(engine, processor_id)
        self._submitter = Submitter(client, deadline)
        self._device = fetch_device(client, config_name, revision, deadline)
        super().__init__(
            cirq_google.ProcessorSampler(
                processor=engine.get_processor(processor_id), **vars(self._device.selector)
            ),
            self._device.grid_device(),
            self._device.calibration(),
            name=f"engine:{engine.project_id}/{processor_id}",
            **options,
        )
        self._choices = {
            "device_config": config_name,
            "device_config_revision": None if revision is None else repr(revision),
        }
        self._ledger, self.is_paid = Ledger(), True

    def describe(self) -> dict[str, object]:
        """What the user chose, without the calibration: a newer one must find the same run."""
        shared = super().describe()
        del shared["sampler"], shared["chip"]
        return shared | self._choices

    def recording(self, journal: Journal | None) -> Self:
        view = super().recording(journal)
        if journal is not self.journal:
            view._ledger = Ledger(None if journal is None else journal.record)
            if journal is not None:
                view._keep_to_calibration_of(journal.record)
        return view

    def submit(self, job: Job, charge_again: Callable[[], None], *, was_begun: bool) -> Collect:
        selector, cost = self._device.selector, self.cost(job)
        return self._submitter.submit(job, cost, selector, self._ledger, charge_again)

    def __getstate__(self) -> dict[str, object]:
        # The Engine holds credentials, which a saved model must not. A pickle has no budget, so it
        # never needs them.
        return super().__getstate__() | {"sampler": None, "_submitter": None}

    def _keep_to_calibration_of(self, record: Record) -> None:
        if not self._ledger.is_empty:
            device = CalibratedDevice.load(record)
            if device != self._device:
                self._device, self._compiled = device, {}
                self.calibrate(device.grid_device(), device.calibration())
        else:
            # Nothing is paid for yet, so nothing binds the run to an earlier calibration.
            self._device.save(record)


def _on_virtual_engine(
    engine: cirq_google.engine.AbstractEngine, processor_id: str, options: _Options
) -> Processor:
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
    return Processor(
        found.get_sampler(), device, calibration, name=f"qvm:{processor_id}", **options
    )
