"""The cost of a run before it starts."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping

import cirq
import pandas as pd

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.circuits.loader import opened
from cirq_subpure.circuits.lowering import most_two_qubit_gates
from cirq_subpure.errors import BudgetError, LimitError
from cirq_subpure.estimates.counts import shots_for_error
from cirq_subpure.estimates.details import CONTROL
from cirq_subpure.options.settings import Settings
from cirq_subpure.runs.controls import Controls
from cirq_subpure.runs.inputs import Split, load_split, make_backend, settings_of
from cirq_subpure.runs.procedure import Procedure
from cirq_subpure.training import stage_1

# A purpose has the sizes of its largest circuit, and the totals of its jobs.
_SIZES = ("qubits", "gates", "two_qubit_gates")
_TOTALS = ("jobs", "circuits", "repetitions", "seconds")
_STAGE_COLUMNS = ["purpose", *_SIZES, *_TOTALS, "error_free"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """What some work needs. For training, that is if no start succeeds, so that it tries them all.

    Most runs need less, and only a budget is a guarantee. The plan of a function has its `stages`
    and their totals, and None for what is known only of a whole run.

    Attributes:
        n_qubits: The qubits before compression.
        n_qubits_out: The qubits after.
        n_train: The training samples.
        n_angles: The encoder's trainable angles, at the greatest depth that it may try.
        gradient_circuits: The circuits in one full-batch gradient from shots (the paper's §4).
        error: A standard error on one sample's purity.
        repetitions_for_error: The shots that reach it, at any purity.
        stages: A row for each purpose that circuits are run for: the `qubits`, `gates` and
            `two_qubit_gates` of its largest, and its total `jobs`, `circuits` (points),
            `repetitions` and `seconds`. Each control has one row, and a fold with any outcome has
            its sizes and no jobs. Seconds are the processor's by Google's estimator, and otherwise
            a rough guess at this machine's. On a processor, `error_free` is the chance by the
            calibration that a shot of its worst circuit meets no error.
        other_way: On a sampled backend, the plan with the other choice of `train_on`.
        trains_exactly: Whether this one trains by simulation.
        calibration_hours: On the Quantum Engine, the age of the calibration that jobs would use.
    """

    n_qubits: int | None = None
    n_qubits_out: int | None = None
    n_train: int | None = None
    n_angles: int | None = None
    gradient_circuits: int | None = None
    error: float
    repetitions_for_error: int
    stages: pd.DataFrame
    trains_exactly: bool = False
    other_way: "Plan | None" = None
    calibration_hours: float | None = None

    def __repr__(self) -> str:
        sizes = f"jobs={self.jobs:,} circuits={self.circuits:,} repetitions={self.repetitions:,}"
        return f"<Plan {sizes} seconds={self.seconds:,.1f}>"

    @property
    def jobs(self) -> int:
        return int(self.stages["jobs"].sum())

    @property
    def circuits(self) -> int:
        return int(self.stages["circuits"].sum())

    @property
    def repetitions(self) -> int:
        return int(self.stages["repetitions"].sum())

    @property
    def seconds(self) -> float:
        return float(self.stages["seconds"].sum())

    def to_dict(self) -> dict[str, object]:
        """JSON values."""
        totals = {name: getattr(self, name) for name in _TOTALS}
        other_way = None if self.other_way is None else self.other_way.to_dict()
        stages = self.stages.replace(math.nan, None).to_dict("records")
        return {**vars(self), **totals, "stages": stages, "other_way": other_way}


def plan(
    settings: Settings | Mapping[str, object] | Callable[[Backend], object],
    *,
    backend: Backend | None = None,
    error: float = 0.01,
) -> Plan:
    """The cost of a run or of a function. Nothing is sent to a processor, and nothing is stored.

    Args:
        settings: What `run` takes, or a function that does its work on the backend that it is
            given. That one answers with made-up counts, and fits on it are undone.
        backend: For a function, the sampled backend that it is meant for.
        error: The standard error to count shots for.
    """
    if callable(settings):
        return _plan_of_function(settings, backend, error)
    if backend is not None:
        raise ValueError("backend= is for the plan of a function. Put a run's among its settings.")
    settings = settings_of(settings)
    split, backend = load_split(settings), make_backend(settings)
    own = plan_on(backend, settings, split, error)
    if not backend.takes_shots:
        return own
    other = dataclasses.replace(settings, train_on=None if settings.train_on else "exact")
    try:
        return dataclasses.replace(own, other_way=plan_on(backend, other, split, error))
    except (ValueError, BudgetError):
        # These settings, or this budget, allow only the one way.
        return own


def plan_on(backend: Backend, settings: Settings, split: Split, error: float = 0.01) -> Plan:
    """Plays the run against made-up replies, so that the plan is the code that will run.

    Args:
        backend: Where it would run.
        settings: The run.
        split: Its data.
        error: The standard error to count shots for.
    """
    repetitions_for_error = shots_for_error(error)
    dry = backend.for_plan()
    procedure = Procedure(settings, split, dry)
    task = procedure.encoder.prepare(split.train, dry, settings.seed)
    controls = Controls(procedure)
    if isinstance(dry, Sampled):
        procedure.measure()
        parts = [_sampled_stages(dry)]
        parts += [_of_control(name, _sampled_stages(dry)) for name in controls.measure()]
    else:
        procedure.check()
        parts = [_exact_stages(task)]
        with contextlib.suppress(LimitError):
            if settings.baselines:
                other = Procedure(controls.other, split, dry).encoder
                own = _exact_stages(other.prepare(split.train, dry, settings.seed))
                parts.append(_of_control(controls.other.method, own))
    stages = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    n_angles = stage_1.n_angles(task)
    return Plan(
        n_qubits=task.cut.n_qubits,
        n_qubits_out=len(procedure.encoder.planned_stage_2(split.train).compact),
        n_train=len(split.train),
        n_angles=n_angles,
        gradient_circuits=2 * n_angles * len(split.train),
        error=error,
        repetitions_for_error=repetitions_for_error,
        stages=stages,
        trains_exactly=not task.backend.takes_shots,
        calibration_hours=_calibration_hours(dry),
    )


def _plan_of_function(
    function: Callable[[Backend], object], backend: Backend | None, error: float
) -> Plan:
    if not isinstance(backend, Sampled):
        raise ValueError(f"Only shots can be planned here. Give a sampled backend, not {backend}.")
    dry = backend.for_plan()
    with dry.undo:
        function(dry)
    return Plan(
        error=error,
        repetitions_for_error=shots_for_error(error),
        stages=_sampled_stages(dry),
        calibration_hours=_calibration_hours(dry),
    )


def _calibration_hours(backend: Backend) -> float | None:
    age = backend.target.calibration_age if isinstance(backend, Sampled) else None
    return None if age is None else age.total_seconds() / 3600


def _exact_stages(task: stage_1.Task) -> pd.DataFrame:
    """From timing one gradient."""
    circuit, gradient = stage_1.one_gradient(task)
    n_circuits = stage_1.n_circuits(task)
    seconds = _timed(gradient) * n_circuits / len(task.states)
    sizes = task.cut.n_qubits, len(list(circuit.all_operations())), most_two_qubit_gates(circuit)
    row = "simulated gradient", *sizes, 0, n_circuits, 0, seconds, math.nan
    return pd.DataFrame([row], columns=_STAGE_COLUMNS)


def _of_control(name: str, stages: pd.DataFrame) -> pd.DataFrame:
    """In one row."""
    return _totals(stages.assign(purpose=f"{CONTROL}: {name}"))


def _totals(jobs: pd.DataFrame) -> pd.DataFrame:
    how = dict.fromkeys(_SIZES, "max") | dict.fromkeys(_TOTALS, "sum") | {"error_free": "min"}
    return jobs.groupby("purpose", sort=False).agg(how).reset_index()


def _sampled_stages(dry: Sampled) -> pd.DataFrame:
    """Of the jobs since it was last asked."""
    assert dry.executor.planned is not None
    jobs, dry.executor.planned[:] = dry.executor.planned[:], []
    target, rows = dry.target, []

    @functools.cache
    def described(circuit: cirq.FrozenCircuit) -> tuple[tuple[int, int, int], float]:
        return _size(opened(circuit)), target.error_free(circuit)

    for job in jobs:
        if job.repetitions:
            cost, (sizes, chance) = target.cost(job), described(job.circuit)
            seconds = cost.seconds or target.simulated_seconds(job)
            rows.append((job.purpose, *sizes, 1, job.points, cost.shots, seconds, chance))
            continue
        with contextlib.suppress(LimitError):
            sizes, chance = described(target.compiled(job.circuit).circuit)
            rows.append((job.purpose, *sizes, 0, 0, 0, 0.0, chance))
    return _totals(pd.DataFrame(rows, columns=_STAGE_COLUMNS))


def _timed(action: Callable[[], object]) -> float:
    """The seconds that a second call takes. The first compiles."""
    action()
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _size(circuit: cirq.AbstractCircuit) -> tuple[int, int, int]:
    gates = [len(op.qubits) for op in circuit.all_operations() if not cirq.is_measurement(op)]
    return len(circuit.all_qubits()), len(gates), sum(size > 1 for size in gates)
