"""One request to a sampler, and what compiles, prices and submits it."""

import copy
import dataclasses
import datetime
import functools
import itertools
import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, cast

import cirq
import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.loader import leading_loaders, moments_json, opened
from cirq_subpure.circuits.measuring import KEY
from cirq_subpure.circuits.table import Table, TableSweep, symbol_names
from cirq_subpure.circuits.written import OURS, USERS, unmarked
from cirq_subpure.cost import Cost, Prices
from cirq_subpure.errors import LimitError, SamplerError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.details import JobDetail
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.simulation.sampler.noise import mixes_every_qubit
from cirq_subpure.simulation.sampler.simulator import (
    SweepSimulator,
    check_practical,
    seconds_a_point,
)
from cirq_subpure.store import Record, packing
from cirq_subpure.store.jobs import StoredTable
from cirq_subpure.store.packing import LONG_ROW, SharedRows

# Waits for a job that was submitted, and returns the sampler's reply.
Collect = Callable[[], Sequence[cirq.Result]]


class Compiled:
    """A circuit as it is sent, with what is worked out from it only once."""

    def __init__(self, circuit: cirq.FrozenCircuit) -> None:
        self.circuit = circuit
        self.names = frozenset(symbol_names(circuit))

    @functools.cached_property
    def json(self) -> str:
        """Cirq's JSON of the circuit, with a loader's gates one by one."""
        loaders = leading_loaders(self.circuit)
        if not loaders:
            return serialization.to_json(self.circuit)
        others = cirq.Moment(op for op in self.circuit[0] if op not in loaders)
        rest = serialization.to_json(cirq.Circuit.from_moments(others, *self.circuit[1:]))
        loading = ",".join(itertools.chain(*map(moments_json, loaders)))
        head, bracket, moments = rest.partition("[")
        return f"{head}{bracket}{loading},{moments}"

    @functools.cached_property
    def qubits(self) -> str:
        """Those that are on a grid, as the option `qubits` spells them."""
        grid = sorted(q for q in self.circuit.all_qubits() if isinstance(q, cirq.GridQubit))
        return ",".join(f"{qubit.row}_{qubit.col}" for qubit in grid)

    @functools.cached_property
    def circuit_id(self) -> str:
        """What a store calls it."""
        return packing.digest(self.json.encode())


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A circuit at every pair of a row of `data` and a row of `settings`, data outermost.

    Attributes:
        job_id: Unique to this request; the same again when a stored run is resumed.
        purpose: What the shots are for, such as "purity" or "fold".
        circuit: As it is sent, after any compilation.
        data: The symbols that differ between samples.
        settings: The symbols that every sample is run at, such as trainable angles.
        repetitions: The shots at each point.
        detail: What analysis needs, such as each row's sample number.
    """

    job_id: str
    purpose: str
    circuit: cirq.FrozenCircuit
    data: Table
    settings: Table
    repetitions: int
    detail: JobDetail

    @property
    def points(self) -> int:
        return len(self.data) * len(self.settings)

    @property
    def sweep(self) -> cirq.Sweep:
        """A product of two zips, which stays small however many points it has."""
        # The Engine would take points that set no symbol for a single one.
        parts = [
            table.to_sweep() if table.names else cirq.Points(f"{name}_row", range(len(table)))
            for name, table in (("data", self.data), ("settings", self.settings))
            if table.names or len(table) > 1
        ]
        if len(parts) == 2:
            return cirq.Product(*parts)
        return parts[0] if parts else cirq.UnitSweep

    def cost(self, seconds: float) -> Cost:
        """Of one try at it that takes so long."""
        return Cost(self.points * self.repetitions, seconds, 1, self.points)

    def stored_sweep(self) -> dict[str, StoredTable]:
        """The sweep as a store keeps it."""
        tables = {"data": self.data, "settings": self.settings}
        return {key: {"names": list(t.names), "values": _stored(t)} for key, t in tables.items()}

    def count(self, results: Sequence[cirq.Result]) -> Counts:
        """Counts a sampler's reply.

        Raises:
            SamplerError: Unless it has every point, in order, with every shot and only bits.
        """
        if len(results) != self.points:
            raise self._fault(f"{len(results)} results for {self.points} points")
        shape = self.repetitions, len(self.circuit[-1].qubits)
        blocks = [result.measurements.get(KEY) for result in results]
        for point, block in enumerate(blocks):
            if block is None:
                raise self._fault(f"no measurement at point {point}")
            if block.shape != shape:
                found = "{} shots of {} bits".format(*block.shape)
                raise self._fault(f"{found} at point {point}, for {shape[0]} shots of {shape[1]}")
        bits = np.array(blocks)
        if bits.min() < 0 or bits.max() > 1:
            raise self._fault("values other than 0 and 1")
        for point in {0, self.points // 2, self.points - 1}:
            self._check_position(point, results[point].params)
        return Counts.from_bits(bits)

    def _check_position(self, point: int, resolver: cirq.ParamResolver) -> None:
        row, column = divmod(point, len(self.settings))
        sent = self.data[row : row + 1].beside(self.settings[column : column + 1])
        echoed = resolver.param_dict
        got = np.array([echoed.get(name, np.nan) for name in sent.names], float)
        # Processors echo values in single precision.
        if (np.abs(got - sent.values[0]) > 1e-5 * (1 + np.abs(got))).any():
            raise self._fault(
                f"results out of order (point {point} has other angles than were sent)"
            )

    def _fault(self, what: str) -> SamplerError:
        return SamplerError(f"The sampler returned {what} in the {self.purpose} job {self.job_id}.")


class Try(NamedTuple):
    """What a processor has said of a try at a job, or at a part of one.

    Attributes:
        part: The points that were tried.
        seconds: Their share of the job's estimated time.
        is_lost: Whether they must be tried again.
        times: When it started and finished, if that is known.
        snapshot: The calibration that it ran under, if that has a name.
    """

    part: Job
    seconds: float
    is_lost: bool = True
    times: Sequence[float] = ()
    snapshot: str = ""


def _stored(table: Table) -> Reals:
    """The values, in a form that a store reads as an array."""
    if all(len(part.names) < LONG_ROW for part in table.parts):
        return table.values
    return cast(Reals, SharedRows([part.in_use() for part in table.parts]))


def chunks(n_data: int, n_settings: int, most: int) -> Iterator[tuple[slice, slice]]:
    """Covers a product of rows, in order, with rectangles of at most `most` points."""
    height = max(1, most // n_settings)
    for row in range(0, n_data, height):
        for column in range(0, n_settings, most):
            yield slice(row, row + height), slice(column, column + most)


_SHOTS_PER_JOB, _ANGLES_PER_JOB = 1_000_000, 2**25
_CIRCUITS_KEPT = 32
# For plain passes over arrays, and what each point costs beside its shots.
_NUMBERS_A_SECOND, _NUMBERS_A_POINT = 2e8, 4000


class Target:
    """Any `cirq.Sampler`, which is sent each circuit as it is.

    Args:
        sampler: Takes the shots.
        name: What stands for it in a store, if its shots are paid for.

    Attributes:
        name: What it is called in a store.
        is_paid: Whether its shots cost more than this machine's time, so that a store's are used
            again by any later process or release.
        detail: What each job's record is to say of where it ran.
        kind: What `Settings.backend_kind` would be.
        has_limits: Whether `compile` or `points_per_job` may refuse a request.
        jobs_in_flight: The most jobs that are submitted and not yet collected.
        refuses_slow_work: Whether it refuses what its simulator could not do, as a plan's need not.
    """

    kind = "shots"
    has_limits = False
    jobs_in_flight = 1
    refuses_slow_work = True

    def __init__(self, sampler: cirq.Sampler, name: str | None = None) -> None:
        if not hasattr(sampler, "run_sweep") or isinstance(sampler, type):
            raise ValueError(
                f"sampler must be a cirq.Sampler, such as cirq.Simulator(), got {sampler!r}."
            )
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f"name must be text, such as 'lab-fridge', got {name!r}.")
        self.sampler, self.is_paid = sampler, name is not None
        is_ideal = self.simulator is not None and not self.simulates_noise
        self.name = name or ("shots" if is_ideal else type(sampler).__name__)
        # Stands for a sampler whose settings cannot be seen, so that its stored shots are never
        # taken for another's.
        self._token = None if name else secrets.token_hex(12)
        self._compiled: dict[tuple[object, cirq.FrozenCircuit], Compiled] = {}
        self.detail: dict[str, object] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compiled": {}}

    def __copy__(self) -> Self:
        # A copy shares everything, which copying through __getstate__ would not.
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def simulator(self) -> SweepSimulator | None:
        """The sampler, if it gives the same shots again from its seed."""
        return self.sampler if isinstance(self.sampler, SweepSimulator) else None

    @property
    def is_repeatable(self) -> bool:
        """Whether a job that is lost costs nothing but time."""
        return self.simulator is not None and not self.is_paid

    @property
    def simulates_noise(self) -> bool:
        """Whether the sampler is a `SweepSimulator` with a noise model."""
        return self.simulator is not None and self.simulator.noise is not cirq.NO_NOISE

    @property
    def has_streams(self) -> bool:
        """Whether `in_run` can give each run shots of its own."""
        return type(self.sampler) is SweepSimulator

    def describe(self) -> dict[str, object]:
        """What decides its shots, as JSON values."""
        sampler = self._token if self.simulator is None else self.simulator.describe()
        return {"backend": self.name, "sampler": sampler}

    def in_run(self, run: OpenRun) -> Self:
        """This target as one run sees it.

        A simulator then draws the run's own stream, if that has one. No two runs repeat each
        other's shots, and none depends on which ran before it or in which process.
        """
        own = copy.copy(self)
        if run.name.stream is not None and self.simulator is not None and self.has_streams:
            own.sampler = run.joined.setdefault(self.sampler, self.simulator.spawn(run.name.stream))
        return own

    def for_dry_run(self) -> Self:
        """A view that may come to believe what is made up."""
        return copy.copy(self)

    def findings(self) -> dict[str, list[str]]:
        """What its jobs have shown that decides later ones, for a stage that may be skipped."""
        return {}

    def take_on(self, findings: Mapping[str, list[str]]) -> None:
        """Learns what `findings` gave."""

    @property
    def layout(self) -> object:
        """Whatever may change how a circuit is compiled."""
        return None

    def error_free(self, circuit: cirq.FrozenCircuit) -> float:
        """By the calibration, the chance that a shot meets no error; NaN without one."""
        return math.nan

    def compile(self, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        """The circuit to send, with the same symbols and order of bits."""
        return unmarked(circuit)

    def compiled(self, circuit: cirq.FrozenCircuit) -> Compiled:
        """The result of `compile`, kept for the circuits used most recently."""
        key = (self.layout, self.refuses_slow_work), circuit
        entry = self._compiled.pop(key, None)
        if entry is None:
            if cirq.measurement_key_names(circuit[-1:]) != {KEY}:
                raise ValueError(f"The circuit must end in one measurement with the key {KEY!r}.")
            self.check_simulable(circuit)
            # Noise, a device and any other sampler all need a loader's own gates.
            takes_loaders = self.has_streams and not self.simulates_noise
            gates = circuit if takes_loaders else opened(circuit)
            marked = gates if USERS in circuit.tags else gates.with_tags(OURS)
            entry = Compiled(self.compile(marked))
            if self.simulator is not None and self.refuses_slow_work:
                self.simulator.check(entry.circuit)
        self._compiled[key] = entry
        for stale in list(self._compiled)[:-_CIRCUITS_KEPT]:
            self._compiled.pop(stale, None)
        return entry

    def check_simulable(
        self,
        circuit: cirq.FrozenCircuit,
        n_points: int = 1,
        what: str = "This measurement",
        repetitions: int = 1000,
    ) -> None:
        """Refuses, before it is compiled, what a `SweepSimulator` would take hours over."""
        if self.simulator is not None and self.refuses_slow_work:
            is_noisy = mixes_every_qubit(self.simulator.noise)
            check_practical(circuit, n_points, what, repetitions, is_noisy=is_noisy)

    def simulated_seconds(self, job: Job) -> float:
        """Roughly how long a job takes on a simulator that is known; infinite if it is too wide."""
        if self.simulator is not None:
            is_noisy = mixes_every_qubit(self.simulator.noise)
            try:
                each = seconds_a_point(job.circuit, is_noisy, job.repetitions)
            except LimitError:
                return math.inf
            n_numbers = job.repetitions * len(job.circuit[-1].qubits)
            return job.points * (each + (_NUMBERS_A_POINT + n_numbers) / _NUMBERS_A_SECOND)
        if not isinstance(self.sampler, cirq.SimulatorBase):
            return 0.0
        size = 2.0 ** min(len(job.circuit.all_qubits()), 100)
        if isinstance(self.sampler, cirq.DensityMatrixSimulator):
            size *= size
        elif self.sampler.noise is not cirq.NO_NOISE:
            size *= job.repetitions
        return job.points * len(list(job.circuit.all_operations())) * size / _NUMBERS_A_SECOND

    def points_per_job(self, job: Job) -> int:
        """How many of the points of a whole request may go in one job."""
        most_rows = _ANGLES_PER_JOB // max(1, len(job.data.names))
        return max(1, min(_SHOTS_PER_JOB // job.repetitions, most_rows * len(job.settings)))

    def seconds(self, circuit: cirq.FrozenCircuit, n_points: int, repetitions: int) -> float:
        """The processor time of one job of a compiled circuit; 0 if this is no processor."""
        return 0.0

    def cost(self, job: Job) -> Cost:
        """What one try at a job costs."""
        return job.cost(self.seconds(job.circuit, job.points, job.repetitions))

    def prices(self, circuit: cirq.FrozenCircuit) -> Prices:
        """The processor seconds of a job, a point and a shot of a circuit."""
        seconds = functools.partial(self.seconds, self.compiled(circuit).circuit)
        # The time is linear in both, once a job has more than a few points.
        shot = (seconds(10, 2) - seconds(10, 1)) / 10
        point = (seconds(20, 1) - seconds(10, 1)) / 10 - shot
        return Prices(job=seconds(10, 1) - 10 * (point + shot), point=point, shot=shot)

    @property
    def calibration_age(self) -> datetime.timedelta | None:
        """How long ago a real processor was calibrated, if it says."""
        return None

    def recall(self, record: Record, run_id: str) -> None:
        """Learns how long the jobs of a stored run really took."""

    def admit(self, job: Job) -> None:
        """Raises a `SamplerError` if a job that is about to be paid for cannot run now."""

    def tries(self, job: Job) -> list[Try]:
        """The latest at each part of a job that has been collected, if the processor tells."""
        return []

    def submit(self, job: Job) -> Collect:
        """Sends one try at a job, without waiting for it."""
        sweep = job.sweep if self.simulator is None else TableSweep(job.data.times(job.settings))
        circuit = job.circuit.unfreeze(copy=False)
        return functools.partial(self.sampler.run_sweep, circuit, sweep, job.repetitions)

    def resume(self, job: Job) -> Collect | None:
        """Takes up the try that an interrupted run paid for, if it can still be had.

        The result may yet raise `LostJobError`.
        """
        return self.submit(job) if self.is_repeatable else None
