"""The Quantum Engine's limits, which its client does not check, applied before anything is sent."""

import dataclasses

import cirq
import cirq_google

from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.errors import LimitError
from cirq_subpure.google.chip import Chip

MAX_NANOS = 40_000
MAX_MOMENTS = 10_000
MAX_SHOTS = 5_000_000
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
        nanos: Its duration before the measurement.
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
    pairs = [sum(len(op.qubits) == 2 for op in moment) for moment in circuit[:-1]]
    nanos = sum(chip.entangler_nanos if count else chip.pulse_nanos for count in pairs)
    check_duration(nanos, sum(pairs))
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
    return Figures(len(circuit.all_qubits()), sum(pairs), len(circuit), nanos, n_bytes)


def check_duration(nanos: float, two_qubit_gates: int) -> None:
    """Refuses a circuit that lasts longer than a processor allows."""
    if nanos > MAX_NANOS:
        raise LimitError(
            f"The circuit needs at least {two_qubit_gates:,} two-qubit gates and "
            f"{nanos / 1000:,.1f} µs, and the limit is {MAX_NANOS / 1000:.0f} µs. {_SHALLOWER}"
        )


def points_that_fit(job: Job, most: int) -> int:
    """The points of a request, up to `most`, whose repetitions and sweep fit in one job.

    Raises:
        LimitError: If one point has too many repetitions.
    """
    if job.repetitions > MAX_SHOTS:
        raise LimitError(
            f"A job may have {MAX_SHOTS:,} repetitions, and one point of this one has "
            f"{job.repetitions:,}. Lower repetitions."
        )
    points = min(most, MAX_SHOTS // job.repetitions)
    while points > 1 and _sweep_bytes(job, points) > MAX_BYTES:
        points //= 2
    return points


def _sweep_bytes(job: Job, points: int) -> int:
    """A bound for the largest of the rectangles that `chunks` cuts."""
    rows = min(len(job.data), max(1, points // len(job.settings)))
    values = rows * len(job.data.names) + min(points, len(job.settings)) * len(job.settings.names)
    names = sum(_BYTES_A_SYMBOL + len(name) for name in job.data.names + job.settings.names)
    return _BYTES_A_JOB + names + _BYTES_A_VALUE * values
