"""A processor's usable qubits and couplers, and the limits that its client does not check."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
import warnings
from collections.abc import Collection, Iterable, Sequence

import cirq
import cirq_google
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

from cirq_subpure import checks
from cirq_subpure.arrays import Reals
from cirq_subpure.circuits.table import Expressions, symbol_names
from cirq_subpure.circuits.written import has_waits, is_channel, is_wait
from cirq_subpure.errors import LimitError
from cirq_subpure.execution.target import Job
from cirq_subpure.options.option import Qubit, entries_in, qubits_in

# A qubit may be written as its (row, column), and a coupler is a pair of qubits.
QubitLike = cirq.GridQubit | Sequence[int]
QubitOrCoupler = QubitLike | Collection[QubitLike]
# The values of a calibration metric, by qubit or pair of qubits.
_Metric = dict[tuple[cirq.GridQubit | str, ...], float]
# The names of each metric: the one that Google documents, then that of Cirq's bundled calibrations.
_ZERO_ERROR = ("zero_error", "single_qubit_p00_error")
_ONE_ERROR = ("one_error", "single_qubit_p11_error")
_PULSE_ERROR = ("sq_rb_pauli_error", "single_qubit_rb_pauli_error_per_gate")
_INCOHERENT_ERROR = ("single_qubit_rb_incoherent_error_per_gate",)
_T1_MICROS = ("single_qubit_idle_t1_micros",)
_XEB = "two_qubit_parallel_{}_gate_xeb_pauli_error_per_cycle"
_ENTANGLER_ERRORS: dict[cirq.Gate, tuple[str, ...]] = {
    cirq.CZ: ("cz_inferred_gate_error_pauli", _XEB.format("cz")),
    cirq_google.SYC: (_XEB.format("sycamore"),),
    cirq.SQRT_ISWAP: (_XEB.format("sqrt_iswap"),),
}
_PULSE = cirq.PhasedXZGate(x_exponent=0.3, z_exponent=0.2, axis_phase_exponent=0.1)
# For a device that states no durations: Willow's.
_PULSE_NANOS, _ENTANGLER_NANOS = 25.0, 42.0


@dataclasses.dataclass(frozen=True, eq=False)
class Chip:
    """What compiling needs to know of a device. A site is a position in `qubits`.

    Attributes:
        device: The whole device, which validates circuits.
        qubits: Those that may be used.
        entangler: The two-qubit gate to compile to.
        calibrated: The two-qubit gates that the calibration has figures for; all, if it has none.
        coupler_error: The entangler's Pauli error between two sites; infinite with no coupler.
        pulse_error: The Pauli error of a one-qubit gate at each site.
        idle_error: The Pauli error of each nanosecond of waiting.
        readout_error: The mean chance of a wrong bit.
        pulse_nanos: The duration of a one-qubit gate.
        entangler_nanos: The duration of the two-qubit gate.
    """

    device: cirq_google.GridDevice
    qubits: tuple[cirq.GridQubit, ...]
    entangler: cirq.Gate
    calibrated: list[cirq.Gate]
    coupler_error: Reals
    pulse_error: Reals
    idle_error: Reals
    readout_error: Reals
    pulse_nanos: float
    entangler_nanos: float

    @classmethod
    def of(
        cls, device: cirq_google.GridDevice, calibration: cirq_google.Calibration | None
    ) -> "Chip":
        """Reads a calibration.

        A qubit or coupler that a metric leaves out is taken to be out of service. A metric that is
        absent altogether counts as zero everywhere, with a warning.

        Raises:
            ValueError: If the device has none of CZ, Sycamore and √iSWAP.
        """
        qubits, metric = sorted(device.metadata.qubit_set), functools.partial(_metric, calibration)
        entangler = _best_entangler(device, calibration)
        needed = _ENTANGLER_ERRORS[entangler], _PULSE_ERROR, _ZERO_ERROR, _ONE_ERROR
        absent = [names[0] for names in needed if not metric(names)]
        if absent and calibration is not None:
            warnings.warn(
                f"The calibration has no {checks.listed(absent)}, so those errors count as 0 and "
                f"circuits may be placed on poor or dead qubits and couplers. Its metrics are "
                f"[{checks.listed(calibration)}]. Choose the qubits with `qubits` or `exclude`.",
                stacklevel=2,
            )
        site, errors = {qubit: i for i, qubit in enumerate(qubits)}, metric(needed[0])
        coupler_error = np.full((len(qubits), len(qubits)), np.inf)
        for a, b in device.metadata.qubit_pairs:
            error = errors.get((a, b), errors.get((b, a), np.inf)) if errors else 0.0
            coupler_error[site[a], site[b]] = coupler_error[site[b], site[a]] = error

        def by_qubit(names: Sequence[str], absent: float = 0.0) -> Reals:
            values = metric(names)
            return np.array([values.get((q,), np.nan) if values else absent for q in qubits])

        pulse_nanos = _nanos(device, _PULSE) or _PULSE_NANOS
        pulse_error = by_qubit(_PULSE_ERROR)
        readout_error = (by_qubit(_ZERO_ERROR) + by_qubit(_ONE_ERROR)) / 2
        # Benchmarking reports an average error, and the Pauli error is 1.5 times that.
        incoherent = 1.5 * by_qubit(_INCOHERENT_ERROR) / pulse_nanos
        relaxation = 0.5 / np.maximum(1000 * by_qubit(_T1_MICROS, np.inf), 1)
        idle_error = np.maximum(incoherent, relaxation)
        if not metric(_INCOHERENT_ERROR + _T1_MICROS):
            # Google documents no metric of waiting. Most of a gate's error comes from its duration.
            idle_error = pulse_error / pulse_nanos
        return cls(
            device,
            tuple(qubits),
            entangler,
            [gate for gate, names in _ENTANGLER_ERRORS.items() if not errors or metric(names)],
            coupler_error,
            pulse_error,
            idle_error,
            readout_error,
            pulse_nanos,
            _nanos(device, entangler) or _ENTANGLER_NANOS,
        ).keeping(np.isfinite(pulse_error + idle_error + readout_error))

    def restricted(self, qubits: str | None, exclude: str | None = None) -> "Chip":
        """The chip with only `qubits`, and without `exclude`. Both are spelt as the options are.

        Raises:
            ValueError: If a qubit or a coupler is not on the device, or no qubit is left.
        """
        allowed = set(map(self._qubit, qubits_in(qubits)) if qubits else self.qubits)
        coupler_error = self.coupler_error.copy()
        for entry in entries_in(exclude or ""):
            if isinstance(entry, tuple):
                allowed.discard(self._qubit(entry))
                continue
            ends = frozenset(map(self._qubit, entry))
            if ends not in self.device.metadata.qubit_pairs:
                raise ValueError(f"The device has no coupler {entry!r} to exclude.")
            sites = self.among(ends)
            coupler_error[np.ix_(sites, sites)] = np.inf
        if allowed.isdisjoint(self.qubits):
            raise ValueError("No calibrated qubit is left. Pin more qubits, or exclude fewer.")
        return dataclasses.replace(self, coupler_error=coupler_error).keeping(self.among(allowed))

    def among(self, qubits: Collection[cirq.Qid]) -> NDArray[np.bool_]:
        """Whether each site is one of these."""
        return np.array([qubit in qubits for qubit in self.qubits], bool)

    @functools.cached_property
    def parts(self) -> dict[str, list[int]]:
        """The sites of each qubit and then of each coupler, by its `name_of`."""
        couplers = np.argwhere(np.triu(np.isfinite(self.coupler_error))).tolist()
        every = [[site] for site in range(len(self.qubits))] + couplers
        return {name_of(self.qubits[site] for site in sites): sites for sites in every}

    @functools.cached_property
    def hops(self) -> Reals:
        """The fewest couplers between two sites; infinite if they are not connected."""
        hops: Reals = shortest_path(np.isfinite(self.coupler_error), unweighted=True)
        return hops

    @property
    def most_connected(self) -> int:
        """The qubits in the largest connected part."""
        return int(np.isfinite(self.hops).sum(axis=0).max())

    def nanos(self, operation: cirq.Operation) -> cirq.TParamVal:
        """How long an operation lasts."""
        if isinstance(operation.gate, cirq.WaitGate):
            return operation.gate.duration.total_nanos()
        if isinstance(operation.gate, cirq.PhasedXZGate):
            return self.pulse_nanos
        if operation.gate == self.entangler:
            return self.entangler_nanos
        return _nanos(self.device, operation)

    def error_free(self, circuit: cirq.FrozenCircuit) -> float:
        """The chance that a shot of a compiled circuit meets no error, readout included."""
        site: dict[cirq.Qid, int] = {qubit: i for i, qubit in enumerate(self.qubits)}
        errors, started = [*self.readout_error[self.among(circuit[-1].qubits)]], set[int]()
        for moment, nanos in zip(circuit, _moment_nanos(self, circuit), strict=False):
            gates = [[site[q] for q in op.qubits] for op in moment if not is_wait(op)]
            errors += [self.coupler_error[*g] if g[1:] else self.pulse_error[*g] for g in gates]
            busy = set[int]().union(*gates)
            errors += [-np.expm1(-nanos * self.idle_error[each]) for each in started - busy]
            started |= busy
        return float(np.prod(1 - np.array(errors)))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides a compiled circuit."""
        figures = self.coupler_error, self.pulse_error, self.idle_error, self.readout_error
        text = f"{self.qubits} {self.entangler} {self.pulse_nanos} {self.entangler_nanos}"
        return hashlib.sha256(text.encode() + np.vstack(figures).tobytes()).hexdigest()[:16]

    def keeping(self, keep: NDArray[np.bool_]) -> "Chip":
        """The chip with only the sites at which `keep` is true."""
        return dataclasses.replace(
            self,
            qubits=tuple(itertools.compress(self.qubits, keep)),
            coupler_error=self.coupler_error[np.ix_(keep, keep)],
            pulse_error=self.pulse_error[keep],
            idle_error=self.idle_error[keep],
            readout_error=self.readout_error[keep],
        )

    def _qubit(self, given: Qubit) -> cirq.GridQubit:
        if (qubit := cirq.GridQubit(*given)) in self.device.metadata.qubit_set:
            return qubit
        raise ValueError(
            f"The device has no qubit {given!r}. Give a list of its qubits, each a cirq.GridQubit "
            f"or a (row, column) such as {self.qubits[0].row, self.qubits[0].col}."
        )


def name_of(part: Iterable[cirq.GridQubit]) -> str:
    """A qubit, or the two that a coupler joins, as `exclude` spells it."""
    return "-".join(f"{qubit.row}_{qubit.col}" for qubit in sorted(part))


def _metric(calibration: cirq_google.Calibration | None, names: Sequence[str]) -> _Metric:
    """The values under the first of `names` that has any."""
    for name in names:
        values = calibration.get(name, {}) if calibration else {}
        # An inferred error is a difference, so noise can take it below zero.
        usable = {
            key: max(number, 0.0)
            for key, value in values.items()
            if np.isfinite(number := cirq_google.Calibration.value_to_float(value))
        }
        if usable:
            return usable
    return {}


def _best_entangler(
    device: cirq_google.GridDevice, calibration: cirq_google.Calibration | None
) -> cirq.Gate:
    """The calibrated gate that makes the best CZ. A device may accept gates that it never tuned."""
    errors_of_cz = {
        gate: (1 if gate == cirq.CZ else 2)
        * np.median([*_metric(calibration, names).values()] or [np.inf])
        for gate, names in _ENTANGLER_ERRORS.items()
        if gate in device.metadata.gateset
    }
    if not errors_of_cz:
        raise ValueError("The device has none of the gates CZ, Sycamore and √iSWAP to compile to.")
    return min(errors_of_cz, key=errors_of_cz.__getitem__)


def _nanos(device: cirq_google.GridDevice, gate: cirq.Gate | cirq.Operation) -> float:
    durations = device.metadata.gate_durations or {}
    stated = [duration.total_nanos() for family, duration in durations.items() if gate in family]
    return float(max(stated, default=0))


MAX_NANOS = 40_000
MAX_MOMENTS = 10_000
# For one job, outside a reservation.
MAX_SHOTS, MAX_SECONDS = 1_500_000, 300
# The estimate of a job's time is rough, so a request is cut into jobs with room to spare.
SECONDS_AIMED_AT = 0.8 * MAX_SECONDS
# A message may have 10 MB, and a streamed request carries both the circuit and the sweep.
MAX_BYTES = 5_000_000
_SHALLOWER = "Use fewer qubits, a smaller depth, the brick ansatz, or no amplification."
# A double and its tag for each value; the envelope of each symbol's list; the job's own fields.
_BYTES_A_VALUE, _BYTES_A_SYMBOL, _BYTES_A_JOB = 9, 64, 10_000


@dataclasses.dataclass(frozen=True)
class Figures:
    """The size of a compiled circuit.

    Attributes:
        n_qubits: The qubits that it acts on.
        two_qubit_gates: How many of those it has.
        moments: Its length, the measurement included.
        nanos: Its duration before the measurement, without any waits that are symbolic.
        n_bytes: The size of the serialised program.
    """

    n_qubits: int
    two_qubit_gates: int
    moments: int
    nanos: float
    n_bytes: int


def check_circuit(chip: Chip, circuit: cirq.FrozenCircuit) -> Figures:
    """Measures a compiled circuit.

    Raises:
        ValueError: If the device rejects it, or it cannot be serialised.
        LimitError: If it is too long or too large.
    """
    for channel in filter(is_channel, circuit.all_operations()):
        if channel not in chip.device.metadata.gateset:
            raise ValueError(
                f"A processor cannot run the channel {channel.gate}. Use sp.google.virtual, or "
                "prepare a pure state on more qubits and make the spare ones a block of their own."
            )
    pairs = sum(len(op.qubits) == 2 and not is_wait(op) for op in circuit[:-1].all_operations())
    nanos = float(sum(_moment_nanos(chip, circuit)))
    check_duration(nanos, pairs, circuit)
    if len(circuit) > MAX_MOMENTS:
        raise LimitError(
            f"The compiled circuit has {len(circuit):,} moments, and the limit is "
            f"{MAX_MOMENTS:,}. {_SHALLOWER}"
        )
    chip.device.validate_circuit(circuit)
    try:
        n_bytes = cirq_google.CIRCUIT_SERIALIZER.serialize(circuit).ByteSize()
    except ValueError as error:
        raise ValueError(
            f"The circuit cannot be serialised ({str(error).splitlines()[0]}). Angles may combine "
            "symbols with + − × ÷ and powers only; compute anything else into the sweep."
        ) from error
    if n_bytes > MAX_BYTES:
        raise LimitError(
            f"The compiled circuit takes {n_bytes:,} bytes, and the limit is {MAX_BYTES:,}. "
            f"{_SHALLOWER}"
        )
    return Figures(len(circuit.all_qubits()), pairs, len(circuit), nanos, n_bytes)


def check_waits(chip: Chip, job: Job) -> None:
    """Refuses a job whose symbolic waits are negative or too long at any of its points."""
    names = symbol_names(list(filter(is_wait, job.circuit.all_operations())))
    if not names:
        return
    points = job.data.times(job.settings).select(sorted(names))
    total = np.zeros(len(points))
    for moment in job.circuit[:-1]:
        nanos = Expressions([0, *set(map(chip.nanos, moment))], points.names)(points.values)
        if nanos.min() < 0:
            raise ValueError(f"The sweep gives a wait of {nanos.min():g} ns. None may be negative.")
        total += nanos.max(axis=1)
    check_duration(total.max(), 0, job.circuit)


def _moment_nanos(chip: Chip, circuit: cirq.FrozenCircuit) -> list[float]:
    """Each moment's longest gate, before the measurement. Symbolic waits count as 0."""
    each = (set(map(chip.nanos, moment)) for moment in circuit[:-1])
    return [float(max((n for n in own if not cirq.is_parameterized(n)), default=0)) for own in each]


def check_duration(nanos: float, two_qubit_gates: int, timed: cirq.OP_TREE = ()) -> None:
    """Refuses a circuit that lasts too long for a processor. Any waits in `timed` get the blame."""
    if nanos > MAX_NANOS and has_waits(timed):
        raise LimitError(
            f"With its waits the circuit lasts up to {nanos / 1000:,.2f} µs, and the limit is "
            f"{MAX_NANOS / 1000:.0f} µs. Shorten the waits."
        )
    if nanos > MAX_NANOS:
        raise LimitError(
            f"The circuit needs at least {two_qubit_gates:,} two-qubit gates and "
            f"{nanos / 1000:,.1f} µs, and the limit is {MAX_NANOS / 1000:.0f} µs. {_SHALLOWER}"
        )


def points_that_fit(job: Job, most: int) -> int:
    """The points of a request, up to `most`, whose shots, time and sweep fit in one job.

    Raises:
        LimitError: If one point has too many repetitions, or takes too long.
    """
    if job.repetitions > MAX_SHOTS:
        raise LimitError(
            f"A job may have {MAX_SHOTS:,} repetitions, and one point of this one has "
            f"{job.repetitions:,}. Lower repetitions."
        )
    seconds = functools.partial(estimated_seconds, job.circuit, repetitions=job.repetitions)
    if seconds(1) > MAX_SECONDS:
        raise LimitError(
            f"A job may take {MAX_SECONDS} s, and one point of this one takes about "
            f"{seconds(1):,.0f} s. Lower repetitions."
        )
    points = min(most, max(1, job.points), MAX_SHOTS // job.repetitions)
    if seconds(points) > SECONDS_AIMED_AT:
        points = max(1, bisect.bisect(range(1, points), SECONDS_AIMED_AT, key=seconds))
    while points > 1 and _sweep_bytes(job, points) > MAX_BYTES:
        points //= 2
    return points


@functools.lru_cache(maxsize=256)
def estimated_seconds(circuit: cirq.FrozenCircuit, n_points: int, repetitions: int) -> float:
    """Google's rough estimate of a job's time on a real processor, with no queue.

    Args:
        circuit: As it is sent.
        n_points: The length of its sweep.
        repetitions: The shots at each point.
    """
    # The estimator only counts the points, by making a resolver of each.
    points = cirq.Linspace("point", 0, 1, n_points)
    return cirq_google.engine.estimate_run_sweep_time(circuit, points, repetitions)


def _sweep_bytes(job: Job, points: int) -> int:
    """A bound for the largest of the rectangles that `chunks` cuts."""
    rows = min(len(job.data), max(1, points // len(job.settings)))
    values = rows * len(job.data.names) + min(points, len(job.settings)) * len(job.settings.names)
    names = sum(_BYTES_A_SYMBOL + len(name) for name in job.data.names + job.settings.names)
    return _BYTES_A_JOB + names + _BYTES_A_VALUE * values
