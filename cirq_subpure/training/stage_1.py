"""The steps of Stage 1: choose the circuit, train it, align, fit the fold and fine-tune."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import cirq
import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.encoded import kept_amplitudes
from cirq_subpure.backends.exact import compile_ansatz, eigenbasis, matrix_gates
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import (
    Ansatz,
    named_ansatzes,
    trimmed,
    wall_ansatz,
    with_symbols,
)
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import most_two_qubit_gates
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, ONE_OUTCOME, PER_SAMPLE, Fold, Stage2, Trash
from cirq_subpure.errors import AllowanceError, LimitError
from cirq_subpure.estimates.details import Purpose
from cirq_subpure.estimates.postselection import Marginals, choose_fold, copies_per_decode
from cirq_subpure.estimates.summary import shot_error
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.training import progress
from cirq_subpure.training.hooks import Hooks, Trace
from cirq_subpure.training.matrices import (
    DENSE_STEPS,
    FreeAngles,
    FreeUnitary,
    autoencoder_ceiling,
    best_unitary,
    check_dense_size,
    maximize_fidelity,
    round_trip_loss,
)
from cirq_subpure.training.objectives import (
    COSTS,
    Objective,
    ProbeObjective,
    VectorLoss,
    VectorObjective,
    stage_1_loss,
)
from cirq_subpure.training.schedules import DEFAULT_STEPS, Schedule, schedule_for
from cirq_subpure.training.search import best_angles

# Of a limited budget, the shares that training, and then each of alignment and the fold, may use.
# The rest is left for evaluating the encoder and for a classifier.
TRAINING_SHARE, _ALIGNMENT_SHARE = 0.6, 0.1
# A longer circuit must halve the impurity, or remove this much, to be worth its gates.
_CLEAR_GAIN = 0.01
_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24)
# The paper's, and the default where trying several depths would take several times the shots.
_USUAL_DEPTH = 3
# Each layer of a wide autoencoder makes its light cones four qubits wider. A patch gets one.
_WIDE_WALL_DEPTH = 2
_MOST_HELD_OUT = 256
# Any outcome takes three copies a decoded state. One outcome is worth up to three times that.
_MOST_COPIES = 9
_LEAST_GAIN = 2e-3
# Purity can stand still for a layer or two before the depth that solves the data.
_PATIENCE, _WIDE_GAP = 3, 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """What Stage 1 is asked to train, where, and with which settings.

    Attributes:
        states: The training data, with A's qubits first.
        subsystem: The numbers of those qubits, if they were moved there.
        gate_error: That of the backend where the result will be measured.
        stage_2s: The choices of an autoencoder's trash to try, or else one fold. Its outcome is 0
            until it is fitted.
        candidates: The untrained encoders to try, simplest first. There are none for the dense
            ansatz, or while the depth is still to be found.
        initial_angles: The user's, in the order of the first candidate's symbols.
        start: A fitted encoder to train further, in place of the candidates.
        is_trial: Whether the result is only to be compared with those at other depths.
    """

    states: States
    cut: Cut
    subsystem: tuple[int, ...] | None
    blocks: tuple[range, ...]
    settings: Settings
    backend: Backend
    rng: np.random.Generator
    trace: Trace
    gate_error: float
    hooks: Hooks
    stage_2s: Sequence[Stage2] = ()
    candidates: Sequence[FittedEncoder] = ()
    initial_angles: Reals | None = None
    start: FittedEncoder | None = None
    is_trial: bool = False

    @property
    def is_dense(self) -> bool:
        return self.settings.ansatz == "dense"

    @property
    def has_trash(self) -> bool:
        return isinstance(self.stage_2s[0], Trash)

    @property
    def figure(self) -> str:
        """What encoders are compared by."""
        return "fidelity" if self.has_trash or self.settings.cost == "fidelity" else "purity"

    def untrained(self, ansatz: Ansatz, stage_2: Stage2, depth: int | None = None) -> FittedEncoder:
        """An encoder with angles of 0."""
        zeros = np.zeros(len(ansatz.names))
        return FittedEncoder(ansatz, zeros, cirq.Circuit(), self.cut, self.blocks, stage_2, depth)

    def schedule(self) -> Schedule:
        """How angles are searched for. Raises a ValueError for an optimiser that will not do."""
        # Not `backend`, which a tight budget may have left with fewer shots a point.
        schedule = schedule_for(self.trace.backend, self.settings, self.hooks.optimizer)
        return schedule.for_comparison() if self.is_trial else schedule


def choose_circuit(task: Task, own: Ansatz | None) -> Task:
    """The task with the circuits that its settings ask for, or with the user's `own`.

    Raises:
        ValueError: For settings that those cannot be trained with.
    """
    settings, backend, n_qubits = task.settings, task.backend, task.cut.n_qubits
    if settings.cost != "purity":
        backend.require_state_vectors(f"The {settings.cost} cost")
    if settings.fine_tune:
        backend.require_state_vectors("Fine-tuning")
    if task.is_dense:
        _check_dense_settings(task)
        if settings.fine_tune is None and not task.has_trash:
            settings = dataclasses.replace(settings, fine_tune=len(task.blocks) == 2)
        return dataclasses.replace(task, settings=settings)
    depth, is_wide = settings.depth, limits.is_wide(n_qubits)
    if depth is None and task.has_trash and (is_wide or task.states.are_mps):
        depth = 1 if task.states.couplers else _WIDE_WALL_DEPTH
    elif depth is None and (backend.takes_shots or is_wide or task.hooks.steers_search):
        depth = _usual_depth(task)
    candidates = []
    if own is not None:
        candidates = [task.untrained(own, stage_2) for stage_2 in task.stage_2s]
    elif isinstance(depth, int):
        candidates = _named(task, depth)
    elif is_wide and not backend.takes_shots:
        raise ValueError(
            f"depth='auto' would soon try a light cone too wide to simulate: on {n_qubits} "
            "qubits each layer takes at least four times as long as the last. Give a depth."
        )
    elif task.hooks.initial_angles is not None:
        raise ValueError(
            "initial_angles are those of one circuit, and depth='auto' tries several. Give "
            "their depth."
        )
    # Refuses an optimiser that cannot work here.
    task.schedule()
    angles = task.hooks.first_angles(candidates[0].ansatz.names) if candidates else None
    return dataclasses.replace(task, candidates=candidates, initial_angles=angles)


def _ansatz_name(task: Task) -> str:
    """What "auto" stands for, unless that is a ladder."""
    if task.settings.ansatz != "auto":
        return task.settings.ansatz
    if task.figure == "fidelity":
        return "wall"
    # A ladder's light cone takes in the whole of A, and on a patch it purifies far less.
    has_seam = task.states.couplers and len(task.blocks) == 2
    return "cone" if has_seam or limits.is_wide(task.cut.n_qubits) else "auto"


def _usual_depth(task: Task) -> int:
    """Each layer of a cone grows with the seam, so along a longer one it gets fewer."""
    couplers, n_a = task.states.couplers, task.cut.n_a
    if couplers is None or _ansatz_name(task) != "cone":
        return _USUAL_DEPTH
    return math.ceil(_USUAL_DEPTH / sum(a < n_a <= b for a, b in couplers))


def _named(task: Task, depth: int) -> list[FittedEncoder]:
    """The encoders to try for a named ansatz."""
    name, is_real, couplers = _ansatz_name(task), task.states.is_real, task.states.couplers
    named = []
    for stage_2 in task.stage_2s:
        if isinstance(stage_2, Trash) and name == "wall":
            # With no trash, there is nothing to train.
            layers = depth if stage_2.qubits else 0
            wall = functools.partial(wall_ansatz, complex_gates=not is_real, couplers=couplers)
            ansatzes = [wall(stage_2.n_qubits, layers, trash=stage_2.qubits)]
        else:
            ansatzes = named_ansatzes(name, task.cut, depth, is_real=is_real, couplers=couplers)
        named += [task.untrained(ansatz, stage_2, depth) for ansatz in ansatzes]
    if task.hooks.initial_angles is None:
        # A second search would cost shots, so only the most general circuit gets any.
        return named[-1:] if task.backend.takes_shots else named
    for encoder in named:
        with contextlib.suppress(ValueError):
            task.hooks.first_angles(encoder.ansatz.names)
            return [encoder]
    return named[:1]


def _check_dense_settings(task: Task) -> None:
    settings = task.settings
    task.backend.require_state_vectors("The dense ansatz")
    if task.hooks.initial_angles is not None:
        raise ValueError(
            "The dense ansatz is a matrix and has no angles, so it takes no initial_angles. "
            "To train a fitted one further, set warm_start=True."
        )
    is_lbfgs = settings.optimizer in ("auto", "lbfgs") and task.hooks.optimizer is None
    if not is_lbfgs or settings.learning_rate or settings.batch_size:
        raise ValueError(
            "The dense ansatz is trained by L-BFGS on all the samples, so it takes no other "
            "optimizer, and no learning_rate or batch_size."
        )


def train(task: Task, backend: Backend) -> FittedEncoder:
    """Trains on `backend`, and keeps the first candidate unless a later one is clearly better."""
    task = dataclasses.replace(task, backend=backend)
    if task.is_dense:
        return _train_dense(task)
    if task.start is not None:
        return _train(task, task.start, task.start.angles)
    if not task.candidates:
        return _grow(task)

    def loss(fitted: FittedEncoder) -> float:
        return 1 - _measure(task, fitted, Purpose.PURITY)[0]

    best = _train(task, task.candidates[0])
    for candidate in task.candidates[1:]:
        left = loss(best)
        if left < task.schedule().promising or task.trace.is_stopped:
            break
        # With its own stream, a candidate that loses changes nothing that follows.
        other = _train(dataclasses.replace(task, rng=task.rng.spawn(1)[0]), candidate)
        if left - loss(other) > min(left / 2, _LEAST_GAIN if task.has_trash else _CLEAR_GAIN):
            best = other
    return best


def _objective(task: Task, ansatz: Ansatz, stage_2: Stage2) -> Objective:
    states, backend = task.states, task.backend
    if isinstance(stage_2, Trash):
        probe = backend.trash_probe(states, ansatz, stage_2)
        return ProbeObjective(probe, ansatz, len(states), backend)
    if task.settings.cost == "fidelity":
        program = compile_ansatz(ansatz, states.n_qubits)
        return VectorObjective(program, states.vectors, _vector_loss(task), backend)
    sizes = [len(block) for block in task.blocks]
    return COSTS[task.settings.cost](
        ansatz, states, n_a=task.cut.n_a, blocks=sizes, backend=backend
    )


def _measure(task: Task, fitted: FittedEncoder, purpose: str) -> tuple[float, float]:
    """The mean of the task's figure on its states, and the error that shots leave in it."""
    if task.figure == "purity":
        probe = task.backend.purity_probe(task.states, fitted.ansatz, task.blocks)
        frame = probe.estimate(fitted.angles, purpose)
        return float(frame["purity"].mean()), shot_error(frame)
    objective = _objective(task, fitted.ansatz, fitted.stage_2)
    loss = float(objective.losses(fitted.angles[None], None, None)[0])
    shots = len(task.states) * (task.backend.repetitions or math.inf)
    return 1 - loss, math.sqrt(max(loss * (1 - loss), 0) / shots)


def _train(task: Task, encoder: FittedEncoder, start: Reals | None = None) -> FittedEncoder:
    """Angles that cannot change the purity stay as they start, or at 0."""
    ansatz = encoder.ansatz
    # A user's optimiser may know its angles by their places, so it is given them all.
    is_whole = task.hooks.optimizer is not None or task.figure != "purity"
    live = ansatz if is_whole else trimmed(ansatz, task.blocks)
    is_live = np.isin(ansatz.names, live.names)
    objective = _objective(task, live, encoder.stage_2)
    given = task.initial_angles if start is None else start

    def with_the_rest(trained: Reals) -> Reals:
        angles = np.zeros(len(ansatz.names)) if given is None else given.copy()
        angles[is_live] = trained
        return angles

    task.trace.all_angles = with_the_rest
    first = None if given is None else given[is_live]
    best = best_angles(objective, task.schedule(), task.rng, task.trace, first, start is not None)
    return dataclasses.replace(encoder, angles=with_the_rest(best), alignment=cirq.Circuit())


def _grow(task: Task) -> FittedEncoder:
    """`depth="auto"`: the shallowest ansatz that no deeper one clearly beats.

    Each depth is trained on four fifths of the states, with a quarter of the shots then left, and
    scored on the rest. One past the usual depth must also outweigh the noise of its further gates.
    """
    states, backend, trace = task.states, task.backend, task.trace
    n_held_out = min(max(1, len(states) // 5), _MOST_HELD_OUT)
    held_out, rest = (
        states[rows] for rows in np.split(task.rng.permutation(len(states)), [n_held_out])
    )
    ceiling = None
    if task.has_trash and backend.has_state_vectors and len(rest) and not states.are_mps:
        n_kept = len(task.stage_2s[0].compact)
        ceiling = autoencoder_ceiling(rest.vectors, held_out.vectors, n_kept).mean()
    trial = dataclasses.replace(task, states=rest if len(rest) else held_out, is_trial=True)
    rows: list[tuple[int, float, float]] = []
    best_value, best_gates, n_no_better, only = -math.inf, 0, 0, None
    for depth in _DEPTHS:
        try:
            fitted = train(_at_depth(trial, depth, only), backend.share(1 / 4))
            value, stderr = _measure(dataclasses.replace(task, states=held_out), fitted, "depth")
        except AllowanceError:
            if not rows:
                raise
            break
        rows.append((depth, value, stderr))
        is_solved = 1 - value < task.schedule().solved
        gates = most_two_qubit_gates(fitted.ansatz.circuit)
        # Each gate acts twice: on both copies in a swap test, or to encode and to decode.
        noise = 2 * task.gate_error * (gates - best_gates) if depth > _USUAL_DEPTH else 0
        n_no_better += 1
        if (is_solved and not noise) or value - best_value > max(_LEAST_GAIN, 3 * stderr, noise):
            best, best_value, best_gates, n_no_better = fitted, value, gates, 0
        is_stalled = n_no_better >= _PATIENCE
        if ceiling is not None:
            # A wall can stay far under its ceiling for many layers, and then reach it. While it
            # stays near, layers gain more than trashes or starts do.
            is_stalled = ceiling - best_value - noise < _LEAST_GAIN
            only = best.stage_2 if ceiling - value < _WIDE_GAP and depth >= _USUAL_DEPTH else None
        if is_solved or is_stalled or trace.is_stopped or not backend.left.shots:
            break
    is_by_qubit = task.has_trash and (
        limits.is_wide(states.n_qubits) if backend.takes_shots else states.are_mps
    )
    figure = "trash_qubit_at_zero" if is_by_qubit else task.figure
    trace.depths = pd.DataFrame(rows, columns=["depth", figure, "stderr"])
    if not trace.is_stopped:
        # The samples that judged the depths can now be trained on too, if the budget allows.
        with contextlib.suppress(AllowanceError):
            return _train(task, best, best.angles)
    return best


def _at_depth(task: Task, depth: int, only: Stage2 | None) -> Task:
    """The task for one depth. If there is `only` one trash to try, it gets one start."""
    # A deep ansatz has few poor optima, and an autoencoder's starts are shared by its trashes.
    restarts = 6 if depth > 6 else None
    if only is not None:
        restarts, task = 1, dataclasses.replace(task, stage_2s=[only])
    elif len(task.stage_2s) > 1:
        restarts = math.ceil((restarts or task.schedule().max_starts) / len(task.stage_2s))
    settings = dataclasses.replace(task.settings, restarts=task.settings.restarts or restarts)
    return dataclasses.replace(task, settings=settings, candidates=_named(task, depth))


def _train_dense(task: Task) -> FittedEncoder:
    if task.has_trash:
        # The heaviest directions of the data go to the amplitudes that are kept.
        places = np.argsort(~kept_amplitudes(task.stage_2s[0]), kind="stable")
        principal = eigenbasis(task.states.vectors, range(task.cut.n_qubits))
        return _dense_encoder(task, principal[np.argsort(places)])
    unitary = best_unitary(
        task.states.vectors,
        task.cut,
        _vector_loss(task),
        rng=task.rng,
        trace=task.trace,
        restarts=task.settings.restarts,
        max_steps=task.settings.max_steps,
        start=None if task.start is None else _matrix(task.start),
    )
    return _dense_encoder(task, unitary)


def _vector_loss(task: Task) -> VectorLoss:
    if task.settings.cost == "fidelity":
        return round_trip_loss(cast(Fold, task.stage_2s[0]))
    return stage_1_loss(task.settings.cost, task.blocks)


def with_fold(task: Task, trained: FittedEncoder) -> FittedEncoder:
    """Aligns the halves, and fits the fold that the settings ask for."""
    kind, is_for_zero = task.settings.fold, task.settings.cost == "fidelity"
    if kind == ANY_OUTCOME:
        return trained
    # Training on fidelity has already turned each half to the outcome 0.
    aligned = align(task, trained) if task.settings.align and not is_for_zero else trained
    if kind == PER_SAMPLE:
        return aligned
    arguments = task.states, aligned.circuit, task.cut, task.rng
    try:
        marginals = task.backend.within_share(_ALIGNMENT_SHARE, lambda b: b.marginals(*arguments))
    except LimitError:
        # The register has run only by its light cones, so no outcome can be fitted.
        if kind == ONE_OUTCOME:
            raise
        return dataclasses.replace(trained, stage_2=Fold(task.cut, ANY_OUTCOME))
    if is_for_zero:
        marginals = Marginals(marginals.outcomes[:1], marginals.in_a[:, :1], marginals.in_b[:, :1])
    fold = _shared_fold(task.cut, marginals, kind)
    if task.backend.is_dry_run:
        # Made-up counts cannot choose, so a plan has the fold with more to measure.
        fold = Fold(task.cut, ONE_OUTCOME, 0, int(task.backend.assumes_longest))
    # With any outcome, the alignment would be gates for nothing.
    return dataclasses.replace(trained if fold.kind == ANY_OUTCOME else aligned, stage_2=fold)


def _shared_fold(cut: Cut, marginals: Marginals, kind: str) -> Fold:
    """One fold for every sample.

    Args:
        cut: Where the register is divided.
        marginals: Those of the training samples.
        kind: `ONE_OUTCOME`, or "auto" for any outcome if one would take too many copies.
    """
    in_a, in_b = np.maximum([marginals.in_a, marginals.in_b], marginals.least)
    # Copies go as 1 / probability, so their mean follows from the harmonic means.
    choice = choose_fold(*(1 / np.mean(1 / each, axis=0, keepdims=True) for each in (in_a, in_b)))
    of_b, of_a, angle = choice.outcome[0], (choice.outcome ^ choice.flip)[0], float(choice.angle[0])
    weights = np.cos(angle / 2) ** 2 * in_b[:, of_b], np.sin(angle / 2) ** 2 * in_a[:, of_a]
    if kind != ONE_OUTCOME and copies_per_decode(np.column_stack(weights)).mean() > _MOST_COPIES:
        return Fold(cut, ANY_OUTCOME)
    outcome, other = (int(marginals.outcomes[place]) for place in (of_b, of_a))
    return Fold(cut, ONE_OUTCOME, outcome, outcome ^ other, angle)


def align(task: Task, fitted: FittedEncoder) -> FittedEncoder:
    """Adds gates on each block that turn its commonest state into |0⟩."""
    if task.is_dense:
        # Beside a matrix on the whole register, one on each half costs little.
        (gate,) = fitted.ansatz.circuit.all_operations()
        encoded = task.states.vectors @ cirq.unitary(gate).T
        bases = [eigenbasis(encoded, block) for block in task.blocks]
        return dataclasses.replace(fitted, alignment=matrix_gates(bases, task.blocks, "Align"))
    progress.describe("Aligning the halves")
    arguments = task.states, fitted.ansatz.resolve(fitted.angles), task.blocks, task.rng
    alignment = task.backend.within_share(
        _ALIGNMENT_SHARE, lambda backend: backend.alignment(*arguments)
    )
    return dataclasses.replace(fitted, alignment=alignment)


def fine_tune(task: Task, fitted: FittedEncoder) -> FittedEncoder:
    """Trains the ansatz and the alignment together, on round-trip fidelity."""
    vectors, cut, fold = task.states.vectors, task.cut, cast(Fold, fitted.stage_2)
    if task.is_dense:
        tuned = maximize_fidelity(FreeUnitary(_matrix(fitted)), vectors, fold, task.trace)
        return dataclasses.replace(_dense_encoder(task, tuned), stage_2=fold)
    alignment, local_angles = with_symbols(fitted.alignment, "alignment")
    qubits = cirq.LineQubit.range(cut.n_qubits)
    names = fitted.ansatz.names + alignment.names
    program = Program([fitted.ansatz.circuit, alignment.circuit], qubits, names)
    start = FreeAngles(np.concatenate([fitted.angles, local_angles]), program)
    tuned = maximize_fidelity(start, vectors, fold, task.trace)
    angles, local_angles = np.split(tuned, [len(fitted.angles)])
    return dataclasses.replace(fitted, angles=angles, alignment=alignment.resolve(local_angles))


def _dense_encoder(task: Task, unitary: Amplitudes) -> FittedEncoder:
    ansatz = Ansatz(matrix_gates([unitary], [range(task.cut.n_qubits)], "Dense"))
    return task.untrained(ansatz, task.stage_2s[0])


def _matrix(fitted: FittedEncoder) -> Amplitudes:
    return np.real_if_close(fitted.circuit.unitary())


def check_work(task: Task) -> None:
    """Raises a LimitError if an exact fit is too large to be practical."""
    states, backend = task.states, task.backend
    if task.is_dense:
        check_dense_size(states.vectors)
    elif not (backend.takes_shots or states.are_mps):
        largest = _largest(task).ansatz
        # A `max_steps` past the default is there to be ample, not to be used up.
        n_passes = n_circuits(task, DEFAULT_STEPS) * len(largest.names)
        if not limits.is_practical(n_passes, states.n_qubits):
            # A light cone may be narrower than the register, but takes work to find.
            limits.check_search(n_passes, qubits_run(task, largest))


def qubits_run(task: Task, ansatz: Ansatz) -> int:
    """The most qubits that training runs at once."""
    if task.figure == "purity":
        return task.backend.qubits_run(task.states, ansatz, task.blocks)
    return task.cut.n_qubits


def n_angles(task: Task) -> int:
    """The most parameters that may be trained."""
    if not task.is_dense:
        return len(_largest(task).ansatz.names)
    size = 1 << task.cut.n_qubits
    return math.comb(size, 2) if task.states.is_real else size**2


def n_circuits(task: Task, most_steps: float = math.inf) -> int:
    """How often an exact fit takes a sample through the circuit, if no start succeeds."""
    n_samples, max_steps = len(task.states), task.settings.max_steps
    if task.is_dense:
        return n_samples * (max_steps or DENSE_STEPS)
    schedule = task.schedule()
    screened = schedule.max_starts * min(n_samples, schedule.screen.batch_size or n_samples)
    if task.hooks.optimizer is not None:
        return screened * int(min(max_steps or DEFAULT_STEPS, most_steps))
    return screened * schedule.screen.steps + n_samples * int(min(schedule.final.steps, most_steps))


def one_gradient(task: Task) -> tuple[cirq.AbstractCircuit, Callable[[], object]]:
    """The largest circuit of an exact fit, and a call that takes its gradient on all samples."""
    if task.is_dense:
        vectors = task.states.vectors
        identity = np.eye(vectors.shape[1], dtype=vectors.dtype)
        encoder, gradient = _dense_encoder(task, identity), FreeUnitary(identity).loss_and_gradient
        call = functools.partial(gradient, vectors, _vector_loss(task), np.zeros(identity.size))
    else:
        encoder = _largest(task)
        objective = _objective(task, encoder.ansatz, encoder.stage_2)
        call = functools.partial(objective.loss_and_gradient, encoder.angles, None, None)
    return encoder.ansatz.circuit, call


def _largest(task: Task) -> FittedEncoder:
    return (task.candidates or _named(task, _DEPTHS[-1]))[-1]
