"""The cost of a run before it starts."""

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import Any

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import NAMED_ANSATZES
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.synthesis import shannon_count
from cirq_subpure.estimates.means import shots_for_error
from cirq_subpure.models.stage_1 import check_choices
from cirq_subpure.runs.backend_names import make_backend
from cirq_subpure.runs.data import Split, load_split
from cirq_subpure.runs.procedure import Experiment
from cirq_subpure.runs.settings import Settings
from cirq_subpure.simulation.sampler.simulator import SweepSimulator
from cirq_subpure.training import dense
from cirq_subpure.training.depth import DEPTHS
from cirq_subpure.training.matrices import MatrixCircuit
from cirq_subpure.training.objectives import PurityObjective, stage_1_loss
from cirq_subpure.training.schedules import schedule_for

_STAGE_COLUMNS = [
    "purpose",
    "qubits",
    "gates",
    "two_qubit_gates",
    "circuits",
    "repetitions",
    "seconds",
]


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """What a run needs if no start succeeds, so that it tries them all.

    Most runs need less. Only `max_repetitions` is a guarantee.

    Attributes:
        n_qubits: The qubits before compression.
        n_qubits_out: The qubits after.
        n_train: The training samples.
        n_angles: The encoder's trainable angles, at the greatest depth that it may try.
        gradient_circuits: The circuits in one full-batch gradient from shots (the paper's §4).
        error: A standard error on one sample's purity.
        repetitions_for_error: The shots that reach it, at any purity.
        stages: A row for each purpose that circuits are run for: the `qubits`, `gates` and
            `two_qubit_gates` of its largest, and its total `circuits`, `repetitions` and `seconds`.
            Seconds are the processor's by Google's estimator, and otherwise this machine's.
    """

    n_qubits: int
    n_qubits_out: int
    n_train: int
    n_angles: int
    gradient_circuits: int
    error: float
    repetitions_for_error: int
    stages: pd.DataFrame

    @property
    def circuits(self) -> int:
        return int(self.stages["circuits"].sum())

    @property
    def repetitions(self) -> int:
        return int(self.stages["repetitions"].sum())

    @property
    def seconds(self) -> float:
        return float(self.stages["seconds"].sum())

    def to_dict(self) -> dict[str, Any]:
        """JSON values."""
        totals = {name: getattr(self, name) for name in ("circuits", "repetitions", "seconds")}
        return vars(self) | totals | {"stages": self.stages.to_dict("records")}


def plan(settings: Settings | Mapping[str, Any], *, error: float = 0.01) -> Plan:
    """The cost of `run(settings)`. Nothing is sent to a processor, and nothing is stored.

    Args:
        settings: The options of `subpure run`.
        error: The standard error to count shots for.
    """
    settings = Settings.from_mapping(settings)
    return rehearse(settings, load_split(settings), make_backend(settings), error)


def rehearse(settings: Settings, split: Split, backend: Backend, error: float = 0.01) -> Plan:
    """Plays the run against made-up replies, so that the plan is the code that will run."""
    cut, needed = Cut.of(split.states.n_qubits, settings.n_a), shots_for_error(error)
    check_choices(
        settings.ansatz, settings.depth, settings.cost, settings.fine_tune, cut.n_qubits, backend
    )
    train = split.states[split.train]
    if settings.ansatz == "dense":
        n_angles = math.comb(2**cut.n_qubits, 2) if train.is_real else 4**cut.n_qubits
    else:
        depth = settings.depth if isinstance(settings.depth, int) else DEPTHS[-1]
        ansatz = NAMED_ANSATZES[settings.ansatz](cut.n_qubits, depth)
        n_angles = len(ansatz.names)
    if isinstance(backend, Runner):
        rehearsal = backend.rehearsal()
        Experiment(settings, split, rehearsal).measure()
        stages = _sampled_stages(backend, rehearsal.rehearsed or [])
    else:
        Experiment(settings, split, backend).check()
        if settings.ansatz == "dense":
            row = _dense_cost(settings, train, cut)
        else:
            row = _exact_cost(settings, PurityObjective(ansatz, train, n_a=cut.n_a))
        stages = pd.DataFrame([("simulated gradient", *row)], columns=_STAGE_COLUMNS)
    gradient = 2 * n_angles * len(train)
    return Plan(cut.n_qubits, cut.width + 1, len(train), n_angles, gradient, error, needed, stages)


def _sampled_stages(runner: Runner, jobs: list[Job]) -> pd.DataFrame:
    sizes = {circuit: _size(circuit) for circuit in {job.circuit for job in jobs}}
    rates: dict[tuple[cirq.FrozenCircuit, int], float] = {}
    rows = []
    for job in jobs:
        if (seconds := runner.seconds(job)) is None:
            kind = job.circuit, job.repetitions.bit_length()
            if kind not in rates:
                rates[kind] = _seconds_per_point(job)
            seconds = rates[kind] * job.points
        rows.append(
            (job.purpose, *sizes[job.circuit], job.points, job.points * job.repetitions, seconds)
        )
    how = dict.fromkeys(_STAGE_COLUMNS[1:4], "max") | dict.fromkeys(_STAGE_COLUMNS[4:], "sum")
    return (
        pd.DataFrame(rows, columns=_STAGE_COLUMNS)
        .groupby("purpose", sort=False)
        .agg(how)
        .reset_index()
    )


def _seconds_per_point(job: Job) -> float:
    trial = dataclasses.replace(job, data=job.data[: max(1, 128 // len(job.settings))])
    simulator = SweepSimulator(seed=0)
    return (
        _timed(lambda: simulator.run_sweep(trial.circuit, trial.sweep, trial.repetitions))
        / trial.points
    )


def _dense_cost(settings: Settings, train: States, cut: Cut) -> tuple[float, ...]:
    dense.check_size(train.vectors, cut.n_qubits)
    identity = np.eye(2**cut.n_qubits, dtype=train.vectors.dtype)
    circuit = MatrixCircuit(None, np.zeros(0), [range(cut.n_qubits)], [identity])
    loss, steps = stage_1_loss(settings.cost, cut.halves), settings.max_steps or dense.DEFAULT_STEPS
    seconds = _timed(
        lambda: circuit.loss_and_gradient(train.vectors, loss, np.zeros(identity.size))
    )
    return cut.n_qubits, 1, shannon_count(cut.n_qubits), steps * len(train), 0, steps * seconds


def _exact_cost(settings: Settings, objective: PurityObjective) -> tuple[float, ...]:
    schedule = schedule_for(
        objective.backend,
        settings.optimizer,
        restarts=settings.restarts,
        max_steps=settings.max_steps,
    )
    screened = min(objective.n_samples, schedule.screen.batch_size or objective.n_samples)
    circuits = schedule.restarts * schedule.screen.steps * screened
    circuits += schedule.final.steps * objective.n_samples
    angles = np.zeros(objective.n_angles)
    seconds = _timed(lambda: objective.value_and_gradient(angles)) * circuits / objective.n_samples
    return *_size(objective.ansatz.circuit), circuits, 0, seconds


def _size(circuit: cirq.AbstractCircuit) -> tuple[int, int, int]:
    gates = [len(op.qubits) for op in circuit.all_operations() if not cirq.is_measurement(op)]
    return len(circuit.all_qubits()), len(gates), sum(size > 1 for size in gates)


def _timed(action: Any) -> float:
    action()  # The first call compiles.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
