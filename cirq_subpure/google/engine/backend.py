"""A processor on Google's Quantum Engine as a backend, budgeted and safe to resume."""

import numbers
from typing import Any, Self, Unpack

import cirq
import cirq_google

from cirq_subpure import checks
from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.backends.sampled.runner import Collect
from cirq_subpure.google.backend import Processor, ProcessorOptions
from cirq_subpure.google.engine.credentials import require_id
from cirq_subpure.google.engine.ledger import Ledger
from cirq_subpure.google.engine.remote import Remote, Revision, Survey
from cirq_subpure.recording.journal import Journal
from cirq_subpure.store import Record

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

    Give the estimator a `store` and a `random_state`: fitting again then resumes, and no finished
    job is paid for twice.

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
    options: dict[str, Any] = {
        "repetitions": repetitions,
        "max_repetitions": max_repetitions,
        **chosen,
    }
    if isinstance(engine, cirq_google.Engine):
        remote = Remote(engine, processor_id, deadline)
        return EngineProcessor(remote, device_config_name, device_config_revision, **options)
    return _on_virtual_engine(engine, processor_id, options)


class EngineProcessor(Processor):
    """The backend that `processor` makes.

    A run resumes by replay, so it must ask for the same jobs as before. Placement could change
    that, so a run keeps the calibration that it began with.
    """

    def __init__(
        self, remote: Remote, config_name: str | None, revision: Revision | None, **options: Any
    ) -> None:
        self._remote, self._survey = remote, remote.survey(config_name, revision)
        project, processor_id = remote.engine.project_id, remote.processor_id
        super().__init__(
            cirq_google.ProcessorSampler(
                processor=remote.engine.get_processor(processor_id), **self._survey.selector
            ),
            self._survey.grid_device(),
            self._survey.calibration(),
            name=f"engine:{project}/{processor_id}",
            **options,
        )
        self._choices = {
            "device_config": config_name,
            "device_config_revision": None if revision is None else repr(revision),
            "qubits": None if self._qubits is None else sorted(map(_label, self._qubits)),
            "exclude": sorted(map(_label, self._exclude)),
        }
        self._ledger = Ledger(self.budget)

    def describe(self) -> dict[str, object]:
        """What the user chose, without the calibration: a newer one must find the same run."""
        shared = super().describe()
        del shared["sampler"], shared["chip"]
        return shared | self._choices

    def recording(self, journal: Journal | None) -> Self:
        view = super().recording(journal)
        if journal is not self.journal:
            view._ledger = Ledger(self.budget, None if journal is None else journal.record)
            if journal is not None:
                view._keep_to_calibration_of(journal.record)
        return view

    def submit(self, job: Job) -> Collect:
        self._ledger.refuse_if_strayed(job)
        return self._remote.submit(job, self.cost(job), self._survey, self._ledger)

    def tries(self, job: Job) -> list[str]:
        return self._ledger.settle(job)

    def __getstate__(self) -> dict[str, object]:
        # The Engine holds credentials, which a saved model must not. A pickle has no budget, so it
        # never needs them.
        return super().__getstate__() | {"sampler": None, "_remote": None}

    def _keep_to_calibration_of(self, record: Record) -> None:
        if len(self._ledger):
            survey = Survey.from_attachment(record.attachment("calibration"))
            if survey != self._survey:
                self._survey, self._compiled = survey, {}
                self.calibrate(survey.grid_device(), survey.calibration())
        else:
            # Nothing is paid for yet, so nothing binds the run to an earlier calibration.
            record.attach("calibration", self._survey.to_attachment())


def _on_virtual_engine(
    engine: cirq_google.engine.AbstractEngine, processor_id: str, options: dict[str, Any]
) -> Processor:
    try:
        found: Any = engine.get_processor(processor_id)
    except KeyError:
        raise ValueError(f"This virtual engine has no processor {processor_id!r}.") from None
    device, calibration = found.get_device(), found.get_current_calibration()
    if calibration and not any(error for (error,) in calibration.get(_READOUT_ERROR, {}).values()):
        # A noiseless engine's calibration has a T1 for two qubits only, which rules out the rest.
        calibration = None
    return Processor(
        found.get_sampler(), device, calibration, name=f"qvm:{processor_id}", **options
    )


def _label(entry: Any) -> str:
    """A qubit as "4_3" and a coupler as "4_3-4_4", however it was written."""
    if isinstance(entry, cirq.GridQubit):
        entry = entry.row, entry.col
    if all(isinstance(part, numbers.Real) for part in entry):
        return "_".join(str(int(part)) for part in entry)
    return "-".join(sorted(map(_label, entry)))
