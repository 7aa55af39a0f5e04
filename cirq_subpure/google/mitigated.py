"""A processor's reported figures: their twirling frames, and the jobs that calibrate them."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import cirq
import numpy as np
import pandas as pd
import sympy
from numpy.typing import NDArray

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.sampled.backend import PendingFrame
from cirq_subpure.backends.sampled.fold import PendingColumns, ShareCircuit
from cirq_subpure.backends.sampled.purity import SwapTest
from cirq_subpure.circuits.cirq_internals import rotation_angle
from cirq_subpure.circuits.measuring import measured, swap_test
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import (
    NO_COMPILE,
    has_waits,
    homes_in,
    with_homes,
    without_channels,
)
from cirq_subpure.errors import LimitError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.details import JobDetail, Purpose
from cirq_subpure.estimates.mitigation import (
    Columns,
    PurityCalibration,
    ReadoutErrors,
    Shots,
    evenly_spaced,
    stabilizer_purities,
)
from cirq_subpure.execution.executor import Pending
from cirq_subpure.google.chip import MAX_SHOTS, name_of
from cirq_subpure.google.compiler.native import LARGEST_ROUND, Pulses, draw_frames, on_sphere, pulse
from cirq_subpure.google.compiler.pipeline import twirled_for
from cirq_subpure.google.compiler.steps import WireGate, fredkin, lower, moved, owned, shortened
from cirq_subpure.google.health import is_ok

if TYPE_CHECKING:
    from cirq_subpure.google.backend import Processor

# A frame is a point, which takes a processor as long as several thousand shots.
_SHOTS_A_FRAME, _MOST_FRAMES = 1000, 64
# Few samples get more frames, until their figure has this many points.
_FEW_POINTS = 128
# Below this, shot noise hides whatever another frame would remove or reveal.
_FEWEST_SHOTS_A_FRAME = 100
# With one frame a sample, this many samples get a second, to show the scatter.
_REPEATS = 48
# Of a limited number of shots, the most that one calibration takes.
BUDGET_SHARE = 0.1


def frames_a_sample(n_samples: int, repetitions: int) -> int:
    """A power of two, which follows the shots and grows when samples are few."""
    wanted = max(repetitions // _SHOTS_A_FRAME, _FEW_POINTS // n_samples)
    most = min(wanted, _MOST_FRAMES, repetitions // _FEWEST_SHOTS_A_FRAME)
    return 1 << max(most.bit_length() - 1, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class FigureCircuit:
    """A circuit behind a reported figure, twirled unless the backend says otherwise.

    Attributes:
        backend: Sends it.
        written: As it was given.
        circuit: What the backend is given. If it is twirled, its one-qubit gates are in the sweep.
        pulses: What those gates are made of, or None if it is not twirled.
        compiled: As it is sent.
    """

    backend: "Processor"
    written: cirq.FrozenCircuit
    circuit: cirq.FrozenCircuit
    pulses: Pulses | None
    compiled: cirq.FrozenCircuit

    @classmethod
    def of(cls, backend: "Processor", written: cirq.FrozenCircuit) -> "FigureCircuit":
        """Places it on parts that have passed any check. `LimitError` says if it does not fit."""

        def placed() -> FigureCircuit:
            circuit, pulses = written, None
            if backend.twirl:
                circuit, pulses = twirled_for(backend.chip, written, backend.optimize)
            return cls(backend, written, circuit, pulses, backend.target.compiled(circuit).circuit)

        backend.target.check_simulable(written)
        backend.check_parts(written, lambda: placed().compiled)
        return placed()

    def made_pure(self) -> "FigureCircuit":
        """The same gates on the same qubits, without the channels and the waits."""
        pure = without_channels(self.compiled, or_waits=True)
        # It has the samples' echoes already. More would make references noisier than they are.
        return dataclasses.replace(self, circuit=pure.with_tags(NO_COMPILE))

    def start(
        self, table: Table, purpose: str, detail: JobDetail, *, with_scatter: bool = True
    ) -> Callable[[], Shots]:
        """Sends each sample in frames of its own, which share the backend's repetitions.

        Args:
            table: The circuit's symbols, a row a sample.
            purpose: A label for the record.
            detail: What to record, with a row a sample.
            with_scatter: Whether to spend points on learning how far frames scatter.
        """
        repetitions = self.backend.repetitions
        has_frames = self.pulses is not None and self.pulses.n_czs > 0
        n_frames = frames_a_sample(len(table), repetitions) if has_frames else 1
        # Two rounds at least, where there is room, so that their scatter can be seen.
        size = min(max(n_frames // 2, 1), LARGEST_ROUND)
        is_repeated = has_frames and with_scatter and n_frames == 1
        repeats = self._start_repeats(table, detail) if is_repeated else None
        rows = np.repeat(np.arange(len(table)), n_frames)
        detail = dataclasses.replace(detail.of_rows(rows), frames=n_frames, rounds=n_frames // size)
        counts = self.start_points(table[rows], purpose, repetitions // n_frames, detail, size)
        return lambda: Shots(counts(), n_frames, n_frames // size, repeats() if repeats else None)

    def start_points(
        self, table: Table, purpose: str, repetitions: int, detail: JobDetail, round_size: int = 1
    ) -> Pending:
        """Sends each row in one new frame.

        Args:
            table: The circuit's symbols.
            purpose: A label for the record.
            repetitions: The shots at each row.
            detail: What to record.
            round_size: How many consecutive rows have frames that balance each other.
        """
        pulses, names = self.pulses, self.backend.target.compiled(self.circuit).names

        def frames(rng: np.random.Generator) -> Table:
            assert pulses is not None
            drawn = draw_frames(rng, len(table) // round_size, round_size, pulses.n_czs)
            # Of the original symbols, only those of waits are still in the circuit.
            waits = table.select([name for name in table.names if name in names])
            twirled = pulses.table(table, drawn)
            return twirled.beside(waits) if waits.names else twirled

        return self.backend.start(
            self.circuit,
            table,
            purpose=purpose,
            repetitions=repetitions,
            detail=detail,
            frames=None if pulses is None else frames,
        )

    def _start_repeats(self, table: Table, detail: JobDetail) -> Pending | None:
        repetitions = self.backend.repetitions
        count = int(min(len(table), _REPEATS, BUDGET_SHARE * self.backend.left.shots / repetitions))
        if count < 1 or repetitions < 2 * _FEWEST_SHOTS_A_FRAME:
            return None
        rows = evenly_spaced(len(table), count)
        return self.start_points(
            table[rows], Purpose.FRAME_SCATTER, repetitions, detail.of_rows(rows)
        )


# Their purity follows exactly from the stabilizer formalism, at any size and with no state vector.

_TARGETS = (1, 0, 1, 0.5)
_GENERATIONS, _MUTANTS = 60, 12
# A stabilizer generator is one of the value bits of an int64.
_MOST_QUBITS = 63


class CliffordForm:
    """A circuit as Clifford gates and symbolic rotations, each with a plain symbol of its own.

    Args:
        operations: On line qubits, with plain symbols on rotations only.
        n_qubits: The length of the line.
        optimize: Whether a user's two-qubit gates may merge with each other.

    Raises:
        LimitError: If that is over 63.

    Attributes:
        constants: One row: the angles that were constant and not Clifford, and are now symbols.
        names: Every symbol, in the order of the gates.
    """

    def __init__(self, operations: cirq.OP_TREE, n_qubits: int, optimize: bool = False) -> None:
        if n_qubits > _MOST_QUBITS:
            raise LimitError(
                f"A purity can be mitigated on up to {_MOST_QUBITS} qubits a copy, and this swap "
                f"test runs {n_qubits}. Use a shallower circuit, whose light cone is narrower, or "
                "mitigate=False."
            )
        self._qubits = cirq.LineQubit.range(n_qubits)
        wire: dict[cirq.Qid, int] = {qubit: qubit.x for qubit in self._qubits}
        self._steps: list[WireGate] = []
        constants: dict[str, float] = {}
        for step in _merged(shortened(lower(cirq.flatten_to_ops(operations), wire, optimize))):
            if not isinstance(step.action, np.ndarray) or _is_clifford(step.action):
                self._steps.append(step)
                continue
            angles = cirq.deconstruct_single_qubit_matrix_into_angles(step.action)
            for rotation, angle in zip((cirq.rz, cirq.ry, cirq.rz), angles, strict=True):
                constants[name := f"constant_{len(constants)}"] = angle
                self._steps.append(WireGate(step.wires, rotation(sympy.Symbol(name))))
        # References are made without the channels and the waits.
        self._gates = [step for step in self._steps if not step.is_channel]
        self.constants = Table(tuple(constants), np.array([list(constants.values())]))
        self.names = tuple(rotation_angle(s.action).name for s in self._steps if s.is_symbolic)

    def operations(self) -> Iterator[cirq.Operation]:
        """The circuit, which equals the original where its symbols are `constants`."""
        for step in self._steps:
            gate = cirq.CZ if step.action is None else step.action
            gate = gate if isinstance(gate, cirq.Gate) else cirq.MatrixGate(gate)
            operation = gate.on(*(self._qubits[wire] for wire in step.wires))
            yield operation if step.owner is None else operation.with_tags(step.owner)

    def references(
        self, blocks: Sequence[range], near: Reals, *, search: bool = True
    ) -> tuple[Reals, Integers]:
        """Clifford angles whose purities spread from the least to 1, and their stabilizers.

        How much noise a state suffers depends on the way it is made, so references should resemble
        the samples. But rounded angles almost never leave a large register unentangled. Each
        reference therefore has a purity to reach first, and then comes as near to its sample as a
        random search can bring it.

        Args:
            blocks: The runs of qubits whose mean purity is meant.
            near: The angles to resemble: a row for each reference, a column for each of `names`.
            search: If False, they stay where the search would start.
        """
        rng, (count, size) = np.random.default_rng(0), near.shape
        targets = np.resize(_TARGETS, count)[:, None]
        # Only whether an angle is an odd multiple of π/2 matters to the purity.
        rounded = rng.random((count, 1, size)) < np.sin(near[:, None]) ** 2
        odd = rounded & (targets[:, None] < 1)
        images = [_images(step) for step in self._gates]
        # Each mutant closes its own share of the gap, and every other one also makes random moves.
        closing = np.geomspace(1, 1 / max(size, 1), _MUTANTS)[:, None]
        wandering = np.resize([0, 2 / max(size, 1)], _MUTANTS)[:, None]
        for _ in range(_GENERATIONS if search else 0):
            flips = rng.random((count, _MUTANTS, size)) < wandering + closing * (odd != rounded)
            mutants = np.hstack([odd ^ flips, odd])
            stabilizers = self._stabilizers(np.concatenate(mutants), images)
            misses = np.abs(stabilizer_purities(stabilizers, blocks).reshape(count, -1) - targets)
            best = np.lexsort(((mutants != rounded).sum(axis=2), misses))[:, :1]
            odd = np.take_along_axis(mutants, best[:, :, None], axis=1)
        offset = odd[:, 0] / 2
        angles: Reals = np.pi * (offset + np.round(near / np.pi - offset))
        return angles, self._stabilizers(odd[:, 0], images)

    def _stabilizers(self, odd: NDArray[np.bool_], images: Sequence[Integers | None]) -> Integers:
        state = np.zeros((len(self._qubits), 2, len(odd)), np.int64)
        state[:, 1] = 1 << np.arange(len(self._qubits))[:, None]
        columns = iter(odd.T)
        for step, image in zip(self._gates, images, strict=True):
            own = state[step.wires[0]]
            if image is None:
                other = state[step.wires[1]]
                own[1] ^= other[0]
                other[1] ^= own[0]
            else:
                turned = image[0] * own[0] ^ image[1] * own[1]
                np.copyto(own, turned, where=next(columns) if step.is_symbolic else True)
        return state.transpose(2, 0, 1)


def _images(step: WireGate) -> Integers | None:
    """The (x, z) bits that X and Z become, under a Clifford gate or a rotation by π/2."""
    if step.action is None:
        return None
    quarter_turn = type(step.action)(rads=np.pi / 2) if step.is_symbolic else None
    matrix = step.action if quarter_turn is None else cirq.unitary(quarter_turn)
    axes = np.abs(on_sphere(matrix)).argmax(axis=0)[[0, 2]]
    return np.array([[1, 0], [1, 1], [0, 1]])[axes, :, None]


def _is_clifford(matrix: Amplitudes) -> bool:
    rotation = on_sphere(matrix)
    return bool(np.abs(rotation - rotation.round()).max() < 1e-9)


def _merged(steps: Sequence[WireGate]) -> Iterator[WireGate]:
    """The steps with no CSWAP, and with each wire's consecutive constant gates multiplied."""
    waiting: dict[int, Amplitudes] = {}
    for whole in steps:
        parts = moved(fredkin("cab", "cab"), whole.wires) if len(whole.wires) == 3 else [whole]
        for step in owned(parts, whole.owner):
            if isinstance(step.action, np.ndarray):
                waiting[step.wires[0]] = step.action @ waiting.get(step.wires[0], np.eye(2))
                continue
            yield from (
                WireGate((wire,), waiting.pop(wire)) for wire in step.wires if wire in waiting
            )
            yield step
    yield from (WireGate((wire,), matrix) for wire, matrix in waiting.items())


# The arithmetic is in `estimates.mitigation`. Training is left raw and untwirled: noise only scales
# its gradient, and a correction would add variance.

_REFERENCES = 48
# The readout calibration has this many random bit strings, and their opposites.
_READOUT_WEIGHT = 4
_FEWEST_REPETITIONS = 100
# With this share of shots free of error, mitigation has signal to spare.
_AMPLE_CHANCE = 0.3
_CHECK_AGAIN = "So the chip is worse than it was: call backend.check(), and measure again."


@dataclasses.dataclass(eq=False)
class Calibration:
    """The jobs that calibrate one circuit. Later measurements of an experiment share them.

    Attributes:
        label: Ties them to the samples' jobs.
        shared: Where it is kept once it has been measured.
        key: What it is kept under.
        references: For a purity, their symbols and their stabilizers.
        visits: The counts of their last two runs.
        readout: The latest readout errors; None from the made-up counts of a dry run.
        taken: When that was, by `_clocks`.
    """

    label: str | None
    shared: dict[object, Any]
    key: object
    references: tuple[Table, Integers] | None = None
    visits: Sequence[Counts] = ()
    readout: ReadoutErrors | None = None
    taken: Reals | None = None

    @classmethod
    def of(
        cls, figure: FigureCircuit, detail: JobDetail, blocks: Sequence[range] = ()
    ) -> "Calibration":
        """One that the backend's experiment has measured already, or else a new one."""
        executor, seconds = figure.backend.executor, figure.backend.calibration_seconds
        run = executor.run
        shared = run.joined if run and run.name.spec.is_scripted and seconds else {}
        key = executor.budget, figure.written, figure.compiled, tuple(blocks), detail.is_mixed
        return shared.get(key) or cls(detail.calibration, shared, key)

    def start(
        self,
        figure: FigureCircuit,
        table: Table,
        purpose: str,
        detail: JobDetail,
        pure: FigureCircuit | None = None,
    ) -> Callable[[], tuple[Shots, ReadoutErrors | None]]:
        """Sends samples between two runs of the references, unless the last is recent enough.

        Args:
            figure: The samples' circuit.
            table: Its symbols, a row a sample.
            purpose: A label for the record.
            detail: What to record.
            pure: The references' circuit, if that is another.
        """
        backend, is_new = figure.backend, self.taken is None
        detail = dataclasses.replace(detail, calibration=self.label)
        n_points = 2 * _READOUT_WEIGHT + _REFERENCES * (self.references is not None)
        repetitions = _repetitions(backend, n_points)

        def visit() -> list[Pending]:
            if self.references is None:
                return []
            angles, stabilizers = self.references
            own = dataclasses.replace(detail, sample=None, stabilizers=stabilizers.tolist())
            shots = max(repetitions // 2, 1)
            return [(pure or figure).start_points(angles, Purpose.PURITY_CALIBRATION, shots, own)]

        def again() -> tuple[list[Pending], Callable[[], ReadoutErrors | None]]:
            return visit(), _start_readout(figure, repetitions, detail)

        before = visit() if is_new else []
        samples = figure.start(table, purpose, detail)
        after = again() if is_new else None

        def collect() -> tuple[Shots, ReadoutErrors | None]:
            shots, own = samples(), after
            # Only now is it known how long the samples waited in a queue.
            if (
                self.taken is not None
                and max(_clocks(backend) - self.taken) > backend.calibration_seconds
            ):
                own = again()
            if own is not None:
                self.visits = [*self.visits, *(wait() for wait in before + own[0])][-2:]
                self.readout, self.taken = own[1](), _clocks(backend)
                self.shared[self.key] = self
            return shots, self.readout

        return collect


def _clocks(backend: "Processor") -> Reals:
    """Processor seconds, and real ones unless that would make a simulation unrepeatable."""
    return np.array([backend.executor.used.seconds, time.time() * backend.target.is_paid])


def start_purity(backend: "Processor", test: SwapTest, angles: Reals, purpose: str) -> PendingFrame:
    """Sends the samples' swap tests, between two runs of the references if the backend mitigates.

    Args:
        backend: The processor.
        test: The samples and the ansatz.
        angles: The values of the ansatz's symbols.
        purpose: A label for the record.
    """
    loaded, rotations = test.loaded(), test.forms[0].angles(angles[None])
    table = loaded.table.times(test.settings(rotations, rotations))
    detail = _labelled(backend, loaded.detail, table)
    if not backend.mitigate:
        raw = FigureCircuit.of(backend, loaded.circuit).start(table, purpose, detail)
        return lambda: loaded.frame(raw())

    # References must run the very circuit that the samples do, so its constants become symbols.
    first, second = (
        CliffordForm(copy, loaded.n_qubits, backend.optimize) for copy in loaded.copies
    )
    circuit = loaded.circuit
    if first.constants.names:
        circuit = swap_test(
            first.operations(), second.operations(), loaded.n_qubits, loaded.n_pairs
        )
        circuit, table = with_homes(circuit, homes_in(loaded.circuit)), table.times(first.constants)
    figure = FigureCircuit.of(backend, circuit)
    lost = float(1 - test.states.preparation(backend.loader_infidelity).fidelities.mean())
    detail = dataclasses.replace(detail, infidelity=lost)
    calibration = Calibration.of(figure, detail, loaded.blocks)
    if calibration.references is None:
        near = table[evenly_spaced(len(table), _REFERENCES)].select(first.names).values
        # What a job costs does not depend on its angles, so a dry run can do without the search.
        clifford, found = first.references(loaded.blocks, near, search=not backend.is_dry_run)
        column = {name: i for copy in (first, second) for i, name in enumerate(copy.names)}
        calibration.references = Table(tuple(column), clifford[:, list(column.values())]), found
    _, stabilizers = calibration.references
    # What a wait does is part of the state, so the references must not calibrate it away.
    pure = figure.made_pure() if test.states.is_mixed or has_waits(circuit) else None
    pending = calibration.start(figure, table, purpose, detail, pure)

    def collect() -> pd.DataFrame:
        shots, errors = pending()
        if errors is None:
            return loaded.frame(shots)
        own = PurityCalibration(errors, calibration.visits, stabilizers, loaded.is_mixed, lost)
        frame = loaded.frame(shots, own)
        _warn_if_lost(figure, "purity", frame["purity"].to_numpy())
        return frame

    return collect


def start_share(backend: "Processor", job: ShareCircuit) -> PendingColumns:
    """Sends a circuit of Stage 2.

    Only readout errors are undone. Gate errors stay in: they are part of how Stage 2 performs.
    """
    figure = FigureCircuit.of(backend, job.circuit)
    detail = _labelled(backend, job.detail, job.table)
    if not backend.mitigate:
        shots = figure.start(job.table, job.purpose, detail)
        return lambda: job.columns(shots())
    pending = Calibration.of(figure, detail).start(figure, job.table, job.purpose, detail)

    def collect() -> Columns:
        columns, name = job.columns(*pending()), job.figures[0].name
        raw = columns.get(f"raw_{name}", columns[name])
        _warn_if_lost(figure, name, columns[name][~np.isnan(raw)])
        return columns

    return collect


def _labelled(backend: "Processor", detail: JobDetail, table: Table) -> JobDetail:
    """Ties a figure's jobs together. Calibrations are alike, but must stay with their own shots."""
    # Unlike a hash, this barely moves if another CPU rounds the angles otherwise.
    terms = np.sin(table.values.ravel() + np.arange(table.values.size))
    number = len(table) * backend.repetitions + float(terms.sum()) / max(len(terms), 1)
    return dataclasses.replace(detail, calibration=backend.executor.new_label(), calibrates=number)


def _repetitions(backend: "Processor", points: int) -> int:
    wanted = max(backend.repetitions, _FEWEST_REPETITIONS)
    affordable = BUDGET_SHARE * backend.left.shots / points
    if affordable < wanted and not backend.is_dry_run:
        warnings.warn(
            f"A calibration was cut to {BUDGET_SHARE:.0%} of the shots that were left, which "
            "widens the error bars. A larger max_repetitions would narrow them.",
            RuntimeWarning,
            stacklevel=2,
        )
    return int(max(1, min(wanted, affordable)))


def _start_readout(
    figure: FigureCircuit, repetitions: int, detail: JobDetail
) -> Callable[[], ReadoutErrors | None]:
    """Calibrates a figure's measured qubits. The made-up counts of a dry run give None."""
    backend, qubits = figure.backend, figure.compiled[-1].operations[0].qubits
    # With their opposites, so that each qubit is 0 as often as it is 1.
    drawn = np.random.default_rng(0).integers(2, size=(_READOUT_WEIGHT, len(qubits)))
    names, bits = [f"bit_{i}" for i in range(len(qubits))], np.vstack([drawn, 1 - drawn])
    prepared = bits.tolist()
    if backend.target.is_as_in_0_2:
        names, bits, prepared = ["bit"] * len(qubits), np.array([[0], [1]]), None
        repetitions *= _READOUT_WEIGHT
    flips = [pulse(sympy.Symbol(name)).on(q) for name, q in zip(names, qubits, strict=True)]
    counts = backend.start(
        measured(flips, qubits),
        Table(tuple(dict.fromkeys(names)), 1.0 * bits),
        purpose=Purpose.READOUT_CALIBRATION,
        repetitions=min(repetitions, MAX_SHOTS),
        detail=JobDetail(
            calibration=detail.calibration, calibrates=detail.calibrates, prepared=prepared
        ),
    )

    def collect() -> ReadoutErrors | None:
        if backend.is_dry_run:
            return None
        errors, chip = ReadoutErrors.from_counts(counts(), prepared), backend.target.calibrated_chip
        for qubit, rates, stderr in zip(qubits, errors.rates, errors.stderr, strict=True):
            calibrated = chip.readout_error[chip.qubits.index(qubit)]
            if not is_ok("readout", rates.mean(), stderr.mean(), calibrated):
                name = name_of([cast(cirq.GridQubit, qubit)])
                warnings.warn(
                    f"Qubit {name} was misread in {rates.mean():.0%} of a calibration's "
                    f"shots, against {calibrated:.1%} by the chip's own. {_CHECK_AGAIN}",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return errors

    return collect


def _warn_if_lost(figure: FigureCircuit, name: str, values: Reals) -> None:
    if not np.isnan(values).any():
        return
    advice = "Use more shots, fewer qubits or a smaller depth."
    chance = figure.backend.target.error_free(figure.compiled)
    if chance > _AMPLE_CHANCE and chance * figure.backend.repetitions > _FEWEST_REPETITIONS:
        advice = f"By the chip's calibration, {chance:.0%} of shots meet no error. {_CHECK_AGAIN}"
    warnings.warn(
        f"Noise left too little signal to mitigate {name}, so it is NaN and only raw_{name} is "
        f"given. {advice}",
        RuntimeWarning,
        stacklevel=2,
    )
