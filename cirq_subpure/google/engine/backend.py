"""A processor on Google's Quantum Engine as a backend, budgeted and safe to resume."""

import math
import numbers
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self

import cirq
import cirq_google

from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.backends.sampled.runner import _Compiled
from cirq_subpure.errors import BudgetError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.google.backend import Processor
from cirq_subpure.google.engine.credentials import require_id
from cirq_subpure.google.engine.ledger import Budget, Ledger
from cirq_subpure.google.engine.remote import Remote, Revision, Survey
from cirq_subpure.store import Record

# What all the views on one run share, and that differs between runs.
_OF_A_RUN = "_compiled", "_ledger", "_survey", "chip", "calibration"
_READOUT_ERROR = "single_qubit_p11_error"


def processor(
    engine: cirq_google.engine.AbstractEngine,
    processor_id: str,
    repetitions: int = 1000,
    max_repetitions: int | None = None,
    *,
    device_config_name: str | None = None,
    device_config_revision: Revision | None = None,
    mitigate: bool = True,
    qubits: Iterable[Any] | None = None,
    exclude: Iterable[Any] = (),
    deadline: float = 3600,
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
        mitigate: Correct reported figures, and keep the raw ones in `raw_` columns.
        qubits: Use only these, each a `cirq.GridQubit` or a (row, column).
        exclude: Qubits to avoid, and couplers to avoid as pairs of qubits.
        deadline: The most seconds to wait for one job, queue and outages included.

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
    if not (isinstance(deadline, numbers.Real) and 0 < float(deadline) < math.inf):
        raise ValueError(f"deadline must be a positive number of seconds, got {deadline!r}.")
    options: dict[str, Any] = {
        "repetitions": repetitions,
        "max_repetitions": max_repetitions,
        "mitigate": mitigate,
        "qubits": qubits,
        "exclude": exclude,
    }
    if isinstance(engine, cirq_google.Engine):
        remote = Remote(engine, processor_id, float(deadline))
        return EngineProcessor(remote, device_config_name, device_config_revision, **options)
    return _on_virtual_engine(engine, processor_id, options)


class EngineProcessor(Processor):
    """The backend that `processor` makes.

    A run resumes by replay, so it must ask for the same jobs as before. Placement could change
    that, so a run keeps the calibration that it began with. What has really been submitted is
    counted in a `Budget`.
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
        self._ledger = Ledger(Budget(self.max_repetitions or 0))
        self._runs: weakref.WeakKeyDictionary[Journal, dict[str, Any]] = weakref.WeakKeyDictionary()

    def describe(self) -> dict[str, Any]:
        """What the user chose, without the calibration: a newer one must find the same run."""
        shared = super().describe()
        return {
            key: shared[key] for key in shared if key not in ("sampler", "chip")
        } | self._choices

    @property
    def spent(self) -> int:
        """The shots that may have run. Within a run, as far as its replay has come."""
        if self._tally is None and self.rehearsed is None:
            return self._ledger.budget.spent
        return super().spent

    def recording(self, journal: Journal | None) -> Self:
        view = super().recording(journal)
        if journal is None:
            view._ledger = Ledger(self._ledger.budget)
        elif journal in self._runs:
            vars(view).update(self._runs[journal])
        else:
            view._enter(journal.record)
            self._runs[journal] = {name: getattr(view, name) for name in _OF_A_RUN}
        return view

    def execute(self, job: Job) -> Sequence[cirq.Result]:
        try:
            return self._remote.run(job, self._survey, self._ledger)
        except BudgetError as error:
            if self.journal is not None:
                self.journal.record.fail_job(job.job_id, str(error))
            raise

    def __getstate__(self) -> dict[str, Any]:
        # The Engine holds credentials, which a saved model must not. A pickle has no budget, so it
        # never needs them.
        return super().__getstate__() | {"sampler": None, "_remote": None, "_runs": {}}

    def _enter(self, record: Record) -> None:
        self._ledger = Ledger(self._ledger.budget, record)
        if len(self._ledger):
            survey = Survey.from_attachment(record.attachment("calibration"))
            if survey != self._survey:
                self._survey, self._compiled = survey, {}
                self.calibrate(survey.grid_device(), survey.calibration())
        else:
            # Nothing is paid for yet, so nothing binds the run to an earlier calibration.
            record.attach("calibration", self._survey.to_attachment())

    def _charge(self, job: Job, *, is_replayed: bool) -> None:
        # The ledger guards the budget itself, since it alone knows which tries may have run.
        if self.rehearsed is not None:
            super()._charge(job, is_replayed=is_replayed)
        elif self._tally is not None and self.journal is not None:
            self._tally.add(self.journal, job.points * job.repetitions)

    def _complete(self, job: Job, compiled: _Compiled) -> Counts:
        self._ledger.follow(job)
        counts = super()._complete(job, compiled)
        if self._tally is not None:
            # Charged here, so that the run up to this job is the same as before it was retried.
            wasted = self._ledger.wasted(job)
            self._tally.spent += wasted
            # A stage has planned for all of its share, so the loss falls on the stages after it.
            self._ceiling += wasted
        return counts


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
