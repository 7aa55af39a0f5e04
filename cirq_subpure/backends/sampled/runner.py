"""The way to a sampler: every sweep is chunked, budgeted, checked and recorded here."""

import copy
import dataclasses
import hashlib
import json
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import cirq
import numpy as np
from numpy.typing import NDArray

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.sampled.budget import Account, Tally
from cirq_subpure.backends.sampled.jobs import ONE_POINT, Job, chunks
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.expressions import natural_order
from cirq_subpure.circuits.measuring import KEY
from cirq_subpure.circuits.table import Table
from cirq_subpure.errors import AllowanceError, BudgetError, SamplerError, SubpureError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.simulation.sampler.simulator import SweepSimulator

_SHOTS_PER_JOB = 1_000_000
_CIRCUITS_KEPT = 32


@dataclasses.dataclass(eq=False)
class _Compiled:
    circuit: cirq.FrozenCircuit
    names: frozenset[str]
    json: str = ""
    digest: str = ""


class Runner:
    """Runs sweeps on a sampler. See `Sampled` for the arguments.

    A processor overrides `compile`, `points_per_job`, `execute`, `seconds` and `describe`.
    """

    def __init__(
        self, sampler: cirq.Sampler, repetitions: int = 1000, *, max_repetitions: int | None = None
    ) -> None:
        if not hasattr(sampler, "run_sweep") or isinstance(sampler, type):
            raise ValueError(
                f"sampler must be a cirq.Sampler, such as cirq.Simulator(), got {sampler!r}."
            )
        self.sampler = sampler
        self.repetitions = _positive("repetitions", repetitions)
        self.max_repetitions = (
            None if max_repetitions is None else _positive("max_repetitions", max_repetitions)
        )
        self.journal: Journal | None = None
        self.rehearsed: list[Job] | None = None
        self._account = Account(self.max_repetitions or math.inf)
        self._tally: Tally | None = None
        self._compiled: dict[cirq.FrozenCircuit, _Compiled] = {}
        self._ceiling = math.inf

    def compile(self, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        """The circuit to send, with the same symbols and order of bits. Called once a circuit."""
        return circuit

    def points_per_job(self, job: Job) -> int:
        """How many of the points of a whole request may go in one job."""
        return max(1, _SHOTS_PER_JOB // job.repetitions)

    def execute(self, job: Job) -> Sequence[cirq.Result]:
        """Sends one job and waits for it."""
        return self.sampler.run_sweep(job.circuit.unfreeze(copy=False), job.sweep, job.repetitions)

    def seconds(self, job: Job) -> float | None:
        """How long the job would take, if that is known without running anything."""
        return None

    def describe(self) -> dict[str, Any]:
        """Settings that identify the results."""
        sampler = self.sampler
        identity = (
            sampler.describe() if isinstance(sampler, SweepSimulator) else self._account.token
        )
        return {
            "backend": type(sampler).__name__,
            "sampler": identity,
            "repetitions": self.repetitions,
            "max_repetitions": self.max_repetitions,
        }

    @property
    def spent(self) -> int:
        """The shots sent so far, those of failed and of replayed jobs included."""
        return (self._tally or self._account).spent

    @property
    def remaining(self) -> float:
        """The shots left of the budget."""
        return min(self._account.budget, self._ceiling) - self.spent

    @property
    def jobs(self) -> list[tuple[Job, Counts]]:
        """Each finished job that no store has, with its counts. Clear it to free the memory."""
        return self._account.jobs

    def recording(self, journal: Journal | None) -> Self:
        view = copy.copy(self)
        view.journal, view._tally = journal, None
        if journal is not None and journal.replays:
            if journal not in self._account.tallies:
                self._account.tallies[journal] = Tally.of(journal, self.spent)
            view._tally = self._account.tallies[journal]
        return view

    def limited(self, total: float, repetitions: int | None = None) -> Self:
        view = copy.copy(self)
        view._ceiling = min(self._ceiling, self.spent + total)
        view.repetitions = min(self.repetitions, repetitions or self.repetitions)
        return view

    def rehearsal(self) -> Self:
        """A copy that sends nothing, and lists in `rehearsed` the jobs that it would send.

        Its replies never look good enough to stop early, so every start is tried.
        """
        view = self.recording(None)
        view.rehearsed = []
        view._account = Account(self.remaining)
        return view

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def __copy__(self) -> Self:
        # A view shares everything, which copying through __getstate__ would not.
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        # The shots themselves are replayed, and the arithmetic on them is cheap.
        return compute()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # scikit-learn's clones must draw on one budget, and must not repeat each other's shots.
        return self

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({type(self.sampler).__name__}, repetitions={self.repetitions})"
        )

    def run(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table = ONE_POINT,
        *,
        purpose: str,
        repetitions: int | None = None,
        detail: Mapping[str, Any] | None = None,
        by_row: Mapping[str, NDArray[Any]] | None = None,
    ) -> Counts:
        """Runs a circuit at every pair of a row of `data` and a row of `settings`.

        Args:
            circuit: Ends in one measurement, as `circuits.measuring.measured` makes it.
            data: The outer loop.
            settings: The inner loop.
            purpose: A label for the record.
            repetitions: The shots a point, if not the backend's own figure.
            detail: JSON values to record with each job.
            by_row: Arrays to record with each job, an entry for each row of `data`.

        Raises:
            ValueError: If the circuit has a symbol that neither table has.
            BudgetError: If the shots would pass the budget. None of them is sent.
            SamplerError: If a job fails or comes back incomplete. Earlier jobs are kept.
        """
        compiled = self.compiled(circuit)
        if missing := compiled.names.difference(data.names, settings.names):
            raise ValueError(f"The sweep has no value for the symbol {natural_order(missing)[0]}.")
        shots = int(repetitions or self.repetitions)
        whole = Job("", purpose, compiled.circuit, data, settings, shots, dict(detail or {}))
        self._check_budget(whole, self.remaining, AllowanceError)
        parts = []
        request = None
        for rows, columns in chunks(len(data), len(settings), self.points_per_job(whole)):
            job = dataclasses.replace(whole, data=data[rows], settings=settings[columns])
            job_id = self._job_id(job, compiled)
            request = request or job_id
            own = {name: values[rows].tolist() for name, values in (by_row or {}).items()}
            own |= {**whole.detail, "request": request}
            parts.append(
                self._complete(dataclasses.replace(job, job_id=job_id, detail=own), compiled)
            )
        return Counts.concatenate(parts)

    def compiled(self, circuit: cirq.FrozenCircuit) -> _Compiled:
        """The result of `compile`, kept for the circuits used most recently."""
        kept = self._compiled
        if (entry := kept.pop(circuit, None)) is None:
            if cirq.measurement_key_names(circuit[-1:]) != {KEY}:
                raise ValueError(f"The circuit must end in one measurement with the key {KEY!r}.")
            physical = self.compile(circuit)
            entry = _Compiled(physical, frozenset(cirq.parameter_names(physical)))
        kept[circuit] = entry
        for stale in list(kept)[:-_CIRCUITS_KEPT]:
            kept.pop(stale, None)
        return entry

    def _check_budget(self, job: Job, left: float, error: type[BudgetError]) -> None:
        if (needed := job.points * job.repetitions) > left:
            copied = self._account.budget == 0 and self.rehearsed is None
            advice = "A pickled backend has none; make a new one" if copied else "Raise it"
            raise error(
                f"The {job.purpose} job needs {needed:,} shots, and {max(left, 0):,.0f} are left "
                f"for it of max_repetitions={self.max_repetitions:,}. {advice}."
            )

    def _charge(self, job: Job, *, is_replayed: bool) -> None:
        account, shots = self._account, job.points * job.repetitions
        with account.lock:
            if not (is_replayed and job.job_id in account.paid):
                self._check_budget(job, account.budget - account.spent, BudgetError)
                account.spent += shots
            if self.journal is not None:
                account.paid.add(job.job_id)
                if self._tally is not None:
                    self._tally.add(self.journal, shots)

    def _job_id(self, job: Job, compiled: _Compiled) -> str:
        if self.journal is None:
            return uuid.uuid4().hex[:24]
        if not compiled.json:
            compiled.json = serialization.to_json(compiled.circuit)
            compiled.digest = hashlib.sha256(compiled.json.encode()).hexdigest()
        backend = json.dumps(self.describe(), sort_keys=True)
        return self.journal.job_id(f"{backend} {compiled.digest} {job.digest()}")

    def _complete(self, job: Job, compiled: _Compiled) -> Counts:
        stored = None if self.journal is None else self.journal.record.find_job(job.job_id)
        replayed = stored.counts if stored is not None and stored.status == "done" else None
        self._charge(job, is_replayed=replayed is not None)
        if self.rehearsed is not None:
            self.rehearsed.append(job)
            return _mediocre_reply(job)
        if self.journal is None:
            counts = self._send(job)
            self.jobs.append((job, counts))
            return counts

        record = self.journal.record
        if replayed is not None:
            if isinstance(self.sampler, SweepSimulator):
                self.sampler.skip_call()
            return replayed
        record.begin_job(
            job.job_id,
            purpose=job.purpose,
            circuit_json=compiled.json,
            sweep=job.stored_sweep(),
            points=job.points,
            repetitions=job.repetitions,
            detail=job.detail,
            repeatable=isinstance(self.sampler, SweepSimulator),
        )
        try:
            counts = self._send(job)
        except SamplerError as error:
            record.fail_job(job.job_id, str(error))
            raise
        record.finish_job(job.job_id, counts)
        return counts

    def _send(self, job: Job) -> Counts:
        try:
            results = self.execute(job)
        except SubpureError:
            raise
        except Exception as error:
            raise SamplerError(f"The sampler failed in the {job.purpose} job: {error!r}") from error
        return job.count(results)


def _mediocre_reply(job: Job) -> Counts:
    """All zeros in three shots of four, and otherwise two leading ones: a purity of a half."""
    n_bits, rare = len(job.circuit[-1].qubits), job.repetitions // 4
    return Counts(
        job.points,
        n_bits,
        np.repeat(np.arange(job.points), 2),
        np.tile([0, 3 << n_bits >> 2], job.points),
        np.tile([job.repetitions - rare, rare], job.points),
    )


def _positive(name: str, value: float) -> int:
    if isinstance(value, bool | str) or not (1 <= value < math.inf and value == int(value)):
        raise ValueError(f"{name} must be a positive whole number, got {value!r}.")
    return int(value)
