"""Steps as layers of a processor's own gates: plain, twirled, or with spin echoes.

Google's noise models have figures for nothing else, and pass over other gates in silence.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cirq
import cirq_google
import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.cirq_internals import rotation_angle
from cirq_subpure.circuits.table import Expressions, Table
from cirq_subpure.circuits.written import Idle, between_waits, has_waits
from cirq_subpure.google.compiler.steps import Fence, WireGate, moved, on_two_wires

Layer = list[tuple[tuple[int, ...], cirq.Gate]]
_PAULIS = np.array([cirq.unitary(pauli) for pauli in (cirq.X, cirq.Y, cirq.Z)])
_AXES = {cirq.Rx: 0, cirq.Ry: 1, cirq.Rz: 2}
_TOLERANCE = 1e-10

# A Pauli is the number x + 2z, so that products are XORs. Every matrix here has determinant 1.
_FRAME_PAULIS = np.array([np.eye(2), *(-1j * cirq.unitary(p) for p in (cirq.X, cirq.Z, cirq.Y))])
_ABOUT_AXIS = _FRAME_PAULIS[[1, 3, 2]]
# A frame is the Pauli on a CZ's first wire, plus 4 times that on its second. The first 2, 4, 8 and
# 16 of these are groups. XY reverses the errors ZI, IZ, XX and YY; XI then reverses ZZ and YX.
_GROUP = 0, 13, 1, 12, 2, 15, 3, 14, 8, 5, 9, 4, 10, 7, 11, 6
LARGEST_ROUND = len(_GROUP)


def native_layers(steps: Sequence[WireGate], entangler: cirq.Gate) -> list[Layer]:
    """Moments, each of one kind of gate, that give the outcomes of one-qubit steps and CZs.

    Every gate runs as late as it can, because a qubit that is still |0⟩ loses nothing by waiting.
    That also keeps the two copies of a swap test in step.
    """
    mergers: dict[int, _PulseMerger] = collections.defaultdict(_PulseMerger)
    gates: Layer = []
    for step in steps:
        if step.is_channel:
            pulses = mergers[step.wires[0]].finish(z_may_wait=False)
            gates += [(step.wires, gate) for gate in (*pulses, step.action)]
            continue
        parts = moved(cz_steps(entangler), step.wires) if step.action is None else [step]
        for wires, action, _ in parts:
            if action is not None:
                mergers[wires[0]].add(action)
                continue
            for wire in wires:
                pulses = mergers[wire].finish(z_may_wait=entangler == cirq.CZ)
                gates += [((wire,), gate) for gate in pulses]
            gates.append((wires, entangler))
    for wire, merger in mergers.items():
        # A last turn about Z changes no outcome, and is kept only for the sake of its symbols.
        gates += [((wire,), gate) for gate in merger.finish(z_may_wait=not merger.is_symbolic)]
    return as_late_as_possible(gates)


@functools.cache
def cz_steps(entangler: cirq.Gate) -> list[WireGate]:
    """A CZ on wires 0 and 1, in which each step on both wires stands for the entangler."""
    a, b = cirq.LineQubit.range(2)
    if entangler == cirq.CZ:
        return [WireGate((0, 1))]
    if entangler == cirq_google.SYC:
        return on_two_wires(cirq_google.known_2q_op_to_sycamore_operations(cirq.CZ(a, b)) or [])
    return on_two_wires(cirq.two_qubit_matrix_to_sqrt_iswap_operations(a, b, cirq.unitary(cirq.CZ)))


def as_late_as_possible(gates: Layer) -> list[Layer]:
    """The gates in moments, each of pulses, of two-qubit gates or of waits."""
    layers: list[Layer] = []
    for before, waits in between_waits([each for each in gates if not isinstance(each[1], Fence)]):
        layers += [*_latest(before), [each for each in waits if not isinstance(each[1], Idle)]]
    return list(filter(None, layers))


def _latest(gates: Layer) -> list[Layer]:
    # Counted from the end: (two-qubit layers, then pulses since the last of those).
    position: dict[int, tuple[int, int]] = collections.defaultdict(lambda: (0, 0))
    layers: dict[tuple[int, int], Layer] = collections.defaultdict(list)
    for wires, gate in reversed(gates):
        depth, pulses = max(position[wire] for wire in wires)
        here = (depth + 1, 0) if len(wires) == 2 else (depth, pulses + 1)
        position.update(dict.fromkeys(wires, here))
        layers[here].append((wires, gate))
    return [layers[key] for key in sorted(layers, reverse=True)]


class _PulseMerger:
    """The one-qubit gates on a wire since its last two-qubit gate, merged into few pulses.

    A processor cannot evaluate the trigonometry that merging symbolic gates takes in general. So
    the constant gates are moved to the end, which turns the axis of each symbolic rotation. An axis
    along Z then joins the phases of a pulse, and one on the equator becomes a pulse's own angle.
    """

    def __init__(self) -> None:
        self._constant: Amplitudes = np.eye(2)
        self._rotations: list[tuple[Reals, cirq.TParamVal]] = []
        self._z: cirq.TParamVal = 0.0

    @property
    def is_symbolic(self) -> bool:
        return bool(self._rotations) or cirq.is_parameterized(self._z)

    def add(self, action: Amplitudes | cirq.Rx | cirq.Ry | cirq.Rz) -> None:
        if not isinstance(action, cirq.Rx | cirq.Ry | cirq.Rz):
            self._constant = action @ self._constant
            return
        axis, angle = on_sphere(self._constant)[_AXES[type(action)]], rotation_angle(action)
        if self._rotations and np.abs(np.cross(axis, self._rotations[-1][0])).max() < _TOLERANCE:
            earlier, total = self._rotations.pop()
            axis, angle = earlier, total + round(float(axis @ earlier)) * angle
        self._rotations.append((axis, angle))

    def finish(self, *, z_may_wait: bool) -> list[cirq.Gate]:
        """The pulses. If they would only turn about Z, that may be left for the next run."""
        target, done = on_sphere(self._constant), np.eye(3)
        pulses: list[list[cirq.TParamVal]] = []

        def turn(azimuth: float, angle: float, symbolic: cirq.TParamVal = 0.0) -> Reals:
            pulses.append([self._z - azimuth, angle + symbolic, 0.0])
            self._z = azimuth
            turned: Reals = _about_equator(azimuth, angle) @ done
            return turned

        def turn_to_pole(axis: Reals) -> Reals:
            x, y, z = done @ axis
            return turn(np.arctan2(-x, y), np.arctan2(np.hypot(x, y), z))

        axes = [*(axis for axis, _ in self._rotations), target[2]]
        for (axis, angle), following in zip(self._rotations, axes[1:], strict=True):
            (x, y, z), ahead = done @ axis, done @ following
            if abs(z) < _TOLERANCE and abs(axis @ following) < _TOLERANCE:
                tilt = np.arctan2(ahead[1] * x - ahead[0] * y, ahead[2])
                done = turn(np.arctan2(y, x), tilt, angle)
                continue
            if np.hypot(x, y) > _TOLERANCE:
                done = turn_to_pole(axis)
            self._z += round(done[2] @ axis) * angle
        if np.abs(done @ target[2] - [0, 0, 1]).max() > _TOLERANCE:
            done = turn_to_pole(target[2])
        left = target @ done.T
        self._z += np.arctan2(left[1, 0], left[0, 0])

        self._constant, self._rotations = np.eye(2), []
        if not pulses and not z_may_wait and self._z != 0:
            pulses.append([0.0, 0.0, 0.0])
        if pulses:
            pulses[-1][2], self._z = self._z, 0.0
        return [
            pulse(*map(_half_turns, (about_x, before + after, -before)))
            for before, about_x, after in pulses
        ]


def pulse(x: cirq.TParamVal, z: cirq.TParamVal = 0, axis: cirq.TParamVal = 0) -> cirq.Gate:
    """A one-qubit gate in the form that noise models have figures for. Angles are in half turns."""
    return cirq.PhasedXZGate(x_exponent=x, z_exponent=z, axis_phase_exponent=axis)


def _half_turns(angle: cirq.TParamVal) -> cirq.TParamVal:
    if cirq.parameter_names(angle):
        return angle * (1 / np.pi)
    # Rounded, so that the last bits of a linear algebra library do not rename a stored job.
    return round(float(angle) / np.pi, 12) + 0.0


def on_sphere(matrix: Amplitudes) -> Reals:
    """The rotation of the Bloch sphere that a unitary makes."""
    turned = (matrix @ _PAULIS @ matrix.conj().T).reshape(3, 4)
    rotation: Reals = (_PAULIS.reshape(3, 4).conj() @ turned.T).real / 2
    return rotation


def _about_equator(azimuth: float, angle: float) -> Reals:
    axis = np.cos(azimuth) * _PAULIS[0] + np.sin(azimuth) * _PAULIS[1]
    return on_sphere(np.cos(angle / 2) * np.eye(2) - 1j * np.sin(angle / 2) * axis)


# Pauli twirling: a random frame round each CZ, which turns its coherent error into plain noise. The
# gates on a wire between two CZs, with the frames on either side, make one pulse. Its three angles
# are symbols, worked out here for each point, so all frames share one circuit. Cirq's
# `CZGaugeTransformer.as_sweep` adds two moments a layer, which are slow to merge point by point.


class _Frame(NamedTuple):
    """Stands for one of the four Paulis round a CZ: on each wire before it, then on each after."""

    cz: int
    corner: int


class _Turn(NamedTuple):
    """Stands for a symbolic rotation."""

    axis: int
    column: int


_Factor = _Frame | _Turn | Amplitudes


@dataclasses.dataclass(frozen=True, eq=False)
class Pulses:
    """What the symbolic pulses of a twirled circuit are made of.

    Attributes:
        factors: Each pulse's gates, in the order that they act.
        angles: Those of the original circuit's symbolic rotations.
        n_czs: How many frames a point needs.
    """

    factors: Sequence[Sequence[_Factor]]
    angles: Sequence[cirq.TParamVal]
    n_czs: int

    def table(self, original: Table, frames: Integers) -> Table:
        """The pulses' symbols, given the original circuit's and a row of frames for each point."""
        halves = Expressions(self.angles, original.names)(original.values).T[:, :, None, None] / 2
        first, second = frames.T & 3, frames.T >> 2
        # Through a CZ, an X on either wire gains a Z on the other.
        corners = first ^ (second & 1) << 1, second ^ (first & 1) << 1, first, second

        def matrices(factor: _Factor) -> Amplitudes:
            if isinstance(factor, _Frame):
                paulis: Amplitudes = _FRAME_PAULIS[corners[factor.corner][factor.cz]]
                return paulis
            if isinstance(factor, _Turn):
                half = halves[factor.column]
                turn: Amplitudes = (
                    np.cos(half) * np.eye(2) + np.sin(half) * _ABOUT_AXIS[factor.axis]
                )
                return turn
            return factor

        values = np.empty((len(original), len(self.factors), 3))
        for number, factors in enumerate(self.factors):
            values[:, number] = _exponents(map(matrices, factors))
        names = tuple(name for number in range(len(self.factors)) for name in _names(number))
        return Table(names, values.reshape(len(original), -1))


def twirled_layers(steps: Sequence[WireGate], entangler: cirq.Gate) -> tuple[list[Layer], Pulses]:
    """As `native_layers`, with room for frames. A CZ made of two gates is twirled as a whole."""
    waiting: dict[int, list[_Factor]] = collections.defaultdict(list)
    gates: Layer = []
    symbolic: list[list[_Factor]] = []
    angles: list[cirq.TParamVal] = []
    n_czs = 0

    def finish_pulse(wire: int) -> None:
        factors = waiting.pop(wire, [])
        constants = [factor for factor in factors if isinstance(factor, np.ndarray)]
        if len(constants) < len(factors):
            gates.append(((wire,), pulse(*map(sympy.Symbol, _names(len(symbolic))))))
            symbolic.append(factors)
        elif constants:
            gates.append(((wire,), pulse(*_exponents(constants).round(12).tolist())))

    def add(step: WireGate) -> None:
        wires, action, _ = step
        if action is None or step.is_channel:
            for wire in wires:
                finish_pulse(wire)
            gates.append((wires, entangler if action is None else action))
        elif step.is_symbolic:
            waiting[wires[0]].append(_Turn(_AXES[type(action)], len(angles)))
            angles.append(rotation_angle(action))
        else:
            waiting[wires[0]].append(action / np.sqrt(np.linalg.det(action) + 0j))

    for step in steps:
        if step.action is not None:
            add(step)
            continue
        for corner, wire in enumerate(step.wires):
            waiting[wire].append(_Frame(n_czs, corner))
        for part in moved(cz_steps(entangler), step.wires):
            add(part)
        for corner, wire in enumerate(step.wires, start=2):
            waiting[wire].append(_Frame(n_czs, corner))
        n_czs += 1
    for wire in list(waiting):
        finish_pulse(wire)
    return as_late_as_possible(gates), Pulses(symbolic, angles, n_czs)


def draw_frames(rng: np.random.Generator, n_rounds: int, size: int, n_czs: int) -> Integers:
    """Independent rounds of frames, a row a frame. Each frame alone is uniformly random.

    Within a round each CZ runs through a whole group of Paulis, so that the errors which the group
    reverses cancel to first order. Independent frames would only shrink them as 1 / √size.

    Args:
        rng: Draws them.
        n_rounds: How many rounds.
        size: The frames in each: 1, 2, 4, 8 or 16.
        n_czs: The length of a row.
    """
    group = np.broadcast_to(np.array(_GROUP[:size])[:, None], (n_rounds, size, n_czs))
    offsets = rng.integers(LARGEST_ROUND, size=(n_rounds, 1, n_czs))
    frames: Integers = rng.permuted(group, axis=1) ^ offsets
    return frames.reshape(n_rounds * size, n_czs)


def _exponents(matrices: Iterable[Amplitudes]) -> Reals:
    """The x, z and axis exponents of the pulse that acts as these gates do, one after another."""
    # With determinant 1, a matrix is known by its first column.
    top, bottom = np.ones(()) + 0j, np.zeros(()) + 0j
    for matrix in matrices:
        top, bottom = (matrix[..., i, 0] * top + matrix[..., i, 1] * bottom for i in range(2))
    x = 2 * np.arctan2(np.abs(bottom), np.abs(top))
    z = -2 * np.angle(top)
    axis = np.angle(1j * bottom) - z / 2
    exponents: Reals = np.stack([x, z, axis], axis=-1) / np.pi
    return exponents


def _names(number: int) -> list[str]:
    return [f"{name}{number}" for name in ("x", "z", "axis")]


def with_spin_echoes(circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    """A compiled circuit with pulses on its idle qubits, and the same outcomes.

    The stretches between waits are taken one by one, so the state that waits is as it was.
    """
    moments: list[cirq.Moment] = []
    for is_waiting, some in itertools.groupby(circuit, has_waits):
        part = cirq.Circuit.from_moments(*some)
        if not is_waiting:
            part = cirq.map_operations(cirq.add_dynamical_decoupling(part), _as_pulse)
        # Cirq leaves them in the order of a set, which would rename a stored job in each process.
        for moment in part:
            in_order = sorted(moment.operations, key=lambda op: op.qubits)
            moments.append(cirq.Moment(in_order))
    return cirq.FrozenCircuit.from_moments(*moments)


def _as_pulse(operation: cirq.Operation, moment: int) -> list[cirq.Operation]:
    if isinstance(operation.gate, cirq.IdentityGate):
        return []
    if not isinstance(operation.gate, cirq.Pauli):
        return [operation]
    # Google's noise models would take a plain X or Y for perfect.
    return [cirq.PhasedXZGate.from_matrix(cirq.unitary(operation)).on(*operation.qubits)]
