"""The cost of a run before it starts."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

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
from cirq_subpure.runs.controls import measure_controls, other_method
from cirq_subpure.runs.inputs import Split, load_split, make_backend, settings_of
from cirq_subpure.runs.procedure import Procedure
from cirq_subpure.training import stage_1

# A purpose has the sizes of its largest circuit, and the totals of its jobs.
_SIZES = ("qubits", "gates", "two_qubit_gates")
_TOTALS = ("jobs", "circuits", "repetitions", "seconds")
_OF_A_STAGE = dict.fromkeys(_SIZES, "max") | dict.fromkeys(_TOTALS, "sum") | {"error_free": "min"}
# A purpose, and then a value for each of those.
_Row = tuple[object, ...]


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
        jobs: The total over the stages, as are `circuits`, `repetitions` and `seconds`.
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
    jobs: int
    circuits: int
    repetitions: int
    seconds: float
    trains_exactly: bool = False
    other_way: "Plan | None" = None
    calibration_hours: float | None = None

    def __repr__(self) -> str:
        sizes = f"jobs={self.jobs:,} circuits={self.circuits:,} repetitions={self.repetitions:,}"
        return f"<Plan {sizes} seconds={self.seconds:,.1f}>"

    def to_dict(self) -> dict[str, object]:
        """JSON values."""
        other_way = None if self.other_way is None else self.other_way.to_dict()
        stages = self.stages.replace(math.nan, None).to_dict("records")
        return {**vars(self), "stages": stages, "other_way": other_way}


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
        if not isinstance(backend, Sampled):
            raise ValueError(
                f"Only shots can be planned here. Give a sampled backend, not {backend}."
            )
        dry = backend.for_plan()
        with dry.undo:
            settings(dry)
        return _plan(dry, _sampled_rows(dry), error)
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
    dry = backend.for_plan()
    procedure = Procedure(settings, split, dry)
    task = procedure.encoder.prepare(split.train, dry, settings.seed)
    if isinstance(dry, Sampled):
        procedure.measure()
        rows = _sampled_rows(dry)
        for name in measure_controls(procedure, {}):
            rows += _sampled_rows(dry, f"{CONTROL}: {name}")
    else:
        procedure.check()
        rows = [_exact_row(task, "simulated gradient")]
        if settings.baselines:
            other = other_method(procedure)
            with contextlib.suppress(LimitError):
                rival = Procedure(other, split, dry).encoder.prepare(split.train, dry, other.seed)
                rows.append(_exact_row(rival, f"{CONTROL}: {other.method}"))
    n_angles = stage_1.n_angles(task)
    return _plan(
        dry,
        rows,
        error,
        n_qubits=task.cut.n_qubits,
        n_qubits_out=len(procedure.encoder.planned_stage_2(split.train).compact),
        n_train=len(split.train),
        n_angles=n_angles,
        gradient_circuits=2 * n_angles * len(split.train),
        trains_exactly=not task.backend.takes_shots,
    )


def _plan(dry: Backend, rows: list[_Row], error: float, **of_run: Any) -> Plan:
    jobs = pd.DataFrame(rows, columns=["purpose", *_OF_A_STAGE])
    totals: dict[str, Any] = {name: sum(jobs[name]) for name in _TOTALS}
    age = dry.target.calibration_age if isinstance(dry, Sampled) else None
    return Plan(
        error=error,
        repetitions_for_error=shots_for_error(error),
        stages=jobs.groupby("purpose", sort=False).agg(_OF_A_STAGE).reset_index(),
        calibration_hours=None if age is None else age.total_seconds() / 3600,
        **totals | of_run,
    )


def _exact_row(task: stage_1.Task, purpose: str) -> _Row:
    """From timing a second gradient. The first compiles."""
    circuit, gradient = stage_1.one_gradient(task)
    n_circuits = stage_1.n_circuits(task)
    gradient()
    start = time.perf_counter()
    gradient()
    seconds = (time.perf_counter() - start) * n_circuits / len(task.states)
    sizes = task.cut.n_qubits, len(list(circuit.all_operations())), most_two_qubit_gates(circuit)
    return purpose, *sizes, 0, n_circuits, 0, seconds, math.nan


def _sampled_rows(dry: Sampled, purpose: str | None = None) -> list[_Row]:
    """One for each job since it was last asked, under `purpose` if that is given."""
    jobs, target = dry.executor.planned, dry.target
    assert jobs is not None

    @functools.cache
    def described(circuit: cirq.FrozenCircuit) -> tuple[_Row, float]:
        gates = [op for op in opened(circuit).all_operations() if not cirq.is_measurement(op)]
        sizes = len(circuit.all_qubits()), len(gates), sum(len(op.qubits) > 1 for op in gates)
        return sizes, target.error_free(circuit)

    rows: list[_Row] = []
    for job in jobs:
        if job.repetitions:
            cost, (sizes, chance) = target.cost(job), described(job.circuit)
            seconds = cost.seconds or target.simulated_seconds(job)
            rows.append(
                (purpose or job.purpose, *sizes, 1, job.points, cost.shots, seconds, chance)
            )
            continue
        with contextlib.suppress(LimitError):
            sizes, chance = described(target.compiled(job.circuit).circuit)
            rows.append((purpose or job.purpose, *sizes, 0, 0, 0, 0.0, chance))
    jobs.clear()
    return rows
