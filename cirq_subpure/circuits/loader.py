"""Amplitude loaders: symbolic circuits whose two-qubit gates join only neighbours on a line.

A brick wall is far shorter than the closed form, but its angles must be fitted.
"""

import dataclasses
import functools
import itertools
import json
import operator
from collections.abc import Iterator, Sequence
from typing import cast

import cirq
import numpy as np
import scipy.linalg
import sympy

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.checks import counted
from cirq_subpure.circuits.cut import Couplers, on_a_line, runs_of
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import scheduled
from cirq_subpure.errors import LimitError

# From here on, Cirq takes longer to handle the gates than a simulator does to run them.
_NARROWEST_WHOLE = 9
_WIDEST = 16
_hadamard = functools.cache(scipy.linalg.hadamard)
_GateOnWires = tuple[cirq.Gate | type[cirq.Rx | cirq.Ry], tuple[int, ...]]


@dataclasses.dataclass(frozen=True, eq=False)
class Preparation:
    """A circuit on line qubits, and the values of its symbols that make each state from |0⟩.

    Attributes:
        fidelities: The fidelity of each state that is made to the one that is meant.
    """

    circuit: cirq.FrozenCircuit
    table: Table
    n_qubits: int
    fidelities: Reals

    def __repr__(self) -> str:
        operations = opened(self.circuit).all_operations()
        n_gates = sum(len(operation.qubits) == 2 for operation in operations)
        states = f"{counted(len(self.table), 'state')} on {counted(self.n_qubits, 'qubit')}"
        return f"<Preparation of {states}, with {counted(n_gates, 'two-qubit gate')}>"


@dataclasses.dataclass(frozen=True)
class Wall:
    """Rotations on every qubit, and then CZs, each followed by rotations on its two qubits.

    Attributes:
        n_qubits: The length of the line.
        bonds: The coupler of each CZ, in order. On a line, that is its first qubit.
        is_complex: Whether an Rx follows each Ry.
        couplers: The pairs that `bonds` number, if not those of the line.
    """

    n_qubits: int
    bonds: tuple[int, ...]
    is_complex: bool
    couplers: Couplers | None = None

    @classmethod
    def brick(
        cls,
        n_qubits: int,
        n_czs: int,
        *,
        is_complex: bool,
        crossings: int | None = None,
        couplers: Couplers | None = None,
    ) -> "Wall":
        """Rounds of CZs that run from the middle out to both ends. The last may be incomplete.

        The rounds overlap in time, as a brick wall with sloping ends. Unlike a square one, it can
        spread entanglement along the whole line in a single round.

        Args:
            n_qubits: The length of the line.
            n_czs: The CZs in all.
            is_complex: Whether it can make complex amplitudes.
            crossings: If given, only the first so many CZs across the middle are there. That suits
                states of low Schmidt rank.
            couplers: The pairs to join, if not those of the line.
        """
        middle = n_qubits // 2 - 1
        pairs = tuple(on_a_line(n_qubits) if couplers is None else couplers)
        outwards = sorted(range(len(pairs)), key=lambda bond: abs(pairs[bond][0] - middle))
        endless: Iterator[int] = itertools.cycle(outwards)
        if crossings is not None:
            endless = itertools.chain(outwards * crossings, itertools.cycle(outwards[1:]))
        bonds = tuple(itertools.islice(endless, n_czs))
        return cls(n_qubits, bonds, is_complex, pairs)

    @property
    def n_angles(self) -> int:
        """The number of rotations."""
        return (self.n_qubits + 2 * len(self.bonds)) << self.is_complex

    def steps(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The gates in order, with their qubits: "ry" or "rx" on one, or "cz" on two."""
        rotations = ["ry", "rx"] if self.is_complex else ["ry"]
        yield from ((gate, (qubit,)) for qubit in range(self.n_qubits) for gate in rotations)
        pairs = self.couplers or on_a_line(self.n_qubits)
        for bond in self.bonds:
            yield "cz", pairs[bond]
            yield from ((gate, (qubit,)) for qubit in pairs[bond] for gate in rotations)

    def operations(
        self, angles: Iterator[cirq.TParamVal], start: int = 0
    ) -> Iterator[cirq.Operation]:
        """The gates from line qubit `start` on. Each rotation takes the next of `angles`."""
        for name, qubits in self.steps():
            gate = cirq.CZ if name == "cz" else getattr(cirq, name)(next(angles))
            yield gate.on(*(cirq.LineQubit(start + x) for x in qubits))


def wall_circuit(walls: Sequence[Wall]) -> tuple[cirq.FrozenCircuit, tuple[str, ...]]:
    """Walls side by side on one line, and the names of their angles in order."""
    names = tuple(f"x_{k}" for k in range(sum(wall.n_angles for wall in walls)))
    symbols, runs = map(sympy.Symbol, names), runs_of(wall.n_qubits for wall in walls)
    gates = (wall.operations(symbols, run.start) for wall, run in zip(walls, runs, strict=True))
    return cirq.FrozenCircuit(gates), names


# The exact loader of any amplitudes, whose two-qubit gates join only neighbours on a line. Qubit k
# is set by rotations multiplexed on the qubits before it, and the neighbour is made to hold each
# parity that the multiplexor needs. That is about four gates an amplitude. A wide register's stay
# inside one `ClosedForm` gate until they are needed one by one.


class ClosedForm(cirq.Gate):
    """All the gates that load one register.

    Args:
        n_qubits: Its width.
        angles: Those of its rotations in order: 2**n_qubits - 1, or twice that for complex states.
    """

    def __init__(self, n_qubits: int, angles: Sequence[cirq.TParamVal]) -> None:
        self._n_qubits, self.angles = n_qubits, tuple(angles)
        self._is_complex = len(angles) > 2**n_qubits - 1

    @functools.cached_property
    def names(self) -> tuple[str, ...] | None:
        """Those of the angles, if each is a plain symbol."""
        symbols = [angle for angle in self.angles if isinstance(angle, sympy.Symbol)]
        return tuple(each.name for each in symbols) if len(symbols) == len(self.angles) else None

    def steps(self) -> Iterator[_GateOnWires]:
        """Each gate and its wires. A class stands for its rotation by the next angle."""
        for target in range(self._n_qubits):
            for rotation in (cirq.Ry, cirq.Rx) if self._is_complex else (cirq.Ry,):
                yield rotation, (target,)
                for wires in _parity_walk(target - 1):
                    yield from ((cirq.CNOT, (wire - 1, wire)) for wire in wires)
                    yield cirq.CZ, (target - 1, target)
                    yield rotation, (target,)

    def states(self, angles: Reals) -> Amplitudes:
        """What the gates make of |0⟩ at each row of angles. It undoes `closed_form_angles`."""
        states: Amplitudes = np.ones((len(angles), 1))
        for target in range(self._n_qubits):
            masks, size = _sign_masks(target), 2**target
            if self._is_complex:
                about_y = _turns(angles[:, :size], masks ^ masks[0])
                zero, one = _qubit_state(about_y, _turns(angles[:, size : 2 * size], masks))
            else:
                half = _turns(angles[:, :size], masks) / 2
                zero, one = np.cos(half), np.sin(half)
            states = np.stack([states * zero, states * one], axis=2).reshape(len(angles), -1)
            angles = angles[:, size << self._is_complex :]
        return states

    def _num_qubits_(self) -> int:
        return self._n_qubits

    def _decompose_(self, qubits: Sequence[cirq.Qid]) -> Iterator[cirq.Operation]:
        angles = iter(self.angles)
        for kind, wires in self.steps():
            gate = kind(rads=next(angles)) if isinstance(kind, type) else kind
            yield gate.on(*(qubits[wire] for wire in wires))

    def _parameter_names_(self) -> frozenset[str]:
        return frozenset(self.names or cirq.parameter_names(self.angles))

    def _is_parameterized_(self) -> bool:
        return cirq.is_parameterized(self.angles)

    def _resolve_parameters_(self, resolver: cirq.ParamResolver, recursive: bool) -> "ClosedForm":
        return ClosedForm(self._n_qubits, cirq.resolve_parameters(self.angles, resolver, recursive))

    # Without these answers, Cirq would look for them in the decomposition.
    def _has_unitary_(self) -> bool:
        return not self._is_parameterized_()

    def _is_measurement_(self) -> bool:
        return False

    def _measurement_key_objs_(self) -> frozenset[cirq.MeasurementKey]:
        return frozenset()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClosedForm) and self.angles == other.angles

    def __hash__(self) -> int:
        return hash((self._n_qubits, self.angles[0]))

    def __repr__(self) -> str:
        return f"ClosedForm({self._n_qubits}, [{self.angles[0]}, ..., {self.angles[-1]}])"


@functools.lru_cache(maxsize=16)
def closed_form_circuit(
    sizes: tuple[int, ...], is_complex: bool
) -> tuple[cirq.FrozenCircuit, tuple[str, ...]]:
    """Registers of these sizes side by side, and the names of their angles in order.

    Raises:
        LimitError: If one is too wide to be practical.
    """
    if max(sizes) > _WIDEST:
        raise LimitError(
            f"Loading general amplitudes on {max(sizes)} qubits takes about {4 << max(sizes):,} "
            f"gates, and the limit is {_WIDEST} qubits. Use the exact backend or smaller data, or "
            "give the circuit that makes your states as PreparedStates."
        )
    names: list[str] = []
    operations: list[cirq.OP_TREE] = []
    for run in runs_of(sizes):
        line = list(map(cirq.LineQubit, run))
        own = [f"x_{len(names) + k}" for k in range((2 ** len(line) - 1) << is_complex)]
        whole = ClosedForm(len(line), list(map(sympy.Symbol, own))).on(*line)
        operations.append(whole if len(line) >= _NARROWEST_WHOLE else cirq.decompose_once(whole))
        names += own
    return cirq.FrozenCircuit(operations), tuple(names)


def leading_loaders(circuit: cirq.AbstractCircuit) -> list[cirq.Operation]:
    """The `ClosedForm`s of plain symbols in the first moment, which act on |0⟩."""
    first = circuit[:1].all_operations()
    return [op for op in first if isinstance(op.gate, ClosedForm) and op.gate.names]


@functools.lru_cache(maxsize=8)
def _opened(circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    ending = circuit[-1:] if cirq.is_measurement(circuit[-1]) else circuit[:0]
    gates = circuit[: len(circuit) - len(ending)].all_operations()
    return cirq.FrozenCircuit.from_moments(*scheduled(opened_operations(gates)), *ending)


def opened(circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    """The circuit with the gates of its leading loaders one by one."""
    return _opened(circuit) if leading_loaders(circuit) else circuit


def opened_operations(operations: cirq.OP_TREE) -> Iterator[cirq.Operation]:
    """The operations, with the gates of each loader one by one."""
    for operation in cirq.flatten_to_ops(operations):
        is_loader = isinstance(operation.gate, ClosedForm)
        yield from cirq.decompose_once(operation) if is_loader else [operation]


def moments_json(loader: cirq.Operation) -> Iterator[str]:
    """Cirq's JSON of a moment for each of a leading loader's gates, without making the gates."""
    whole = cast(ClosedForm, loader.gate)
    names, blank = iter(whole.names or ()), sympy.Symbol("?")

    @functools.cache
    def text(step: _GateOnWires) -> str:
        kind, wires = step
        gate = kind(rads=blank) if isinstance(kind, type) else kind
        moment = cirq.Moment(gate.on(*(loader.qubits[wire] for wire in wires)))
        return cirq.to_json(moment, indent=None, separators=(",", ":"))

    for step in whole.steps():
        is_rotation = isinstance(step[0], type)
        yield text(step).replace('"?"', json.dumps(next(names))) if is_rotation else text(step)


@functools.cache
def _parity_walk(wire: int) -> list[tuple[int, ...]]:
    """Steps after which `wire` holds, in turn, the 2**(wire + 1) - 1 increments of a Gray code.

    A step lists the wires w that get CNOT(w - 1, w). The walk leaves every wire as it found it.
    """
    if wire < 0:
        return []
    return [(), *(step for below in _parity_walk(wire - 1) for step in ((*below, wire), (wire,)))]


@functools.cache
def _sign_masks(target: int) -> Integers:
    """For each rotation of a multiplexor, the controls whose parity flips its sign."""
    wires = [1 << (target - 1 - w) for w in range(target)]
    parities = []
    for step in _parity_walk(target - 1):
        for w in step:
            wires[w] ^= wires[w - 1]
        parities.append(wires[-1])
    # Each CZ reverses the rotations before it, and then does nothing to the target's first |0⟩.
    return np.array(list(itertools.accumulate(reversed(parities), operator.xor, initial=0))[::-1])


def closed_form_angles(states: Amplitudes) -> Reals:
    """One register's angles for each unit vector, found by undoing its qubits from the last."""
    levels: list[Reals] = []
    for target in reversed(range(states.shape[1].bit_length() - 1)):
        zero, one = states[:, ::2], states[:, 1::2]
        masks = _sign_masks(target)
        if np.iscomplexobj(states):
            about_y, about_x, states = _bloch_angles(zero, one)
            # The CZs of the second multiplexor also reverse every rotation of the first.
            levels += [_walsh(about_x)[:, masks], _walsh(about_y)[:, masks ^ masks[0]]]
        else:
            levels.append(_walsh(2 * np.arctan2(one, zero))[:, masks])
            states = np.hypot(zero, one)
    return np.hstack([level / level.shape[1] for level in reversed(levels)])


def _bloch_angles(zero: Amplitudes, one: Amplitudes) -> tuple[Reals, Reals, Amplitudes]:
    """Solves (zero, one) = parent * Rx(about_x) Ry(about_y) |0⟩."""
    coherence = 2 * zero.conj() * one
    x, y, z = coherence.real, coherence.imag, np.abs(zero) ** 2 - np.abs(one) ** 2
    about_y, about_x = np.arctan2(x, np.hypot(y, z)), np.arctan2(-y, z)
    unit_zero, unit_one = _qubit_state(about_y, about_x)
    return about_y, about_x, unit_zero.conj() * zero + unit_one.conj() * one


def _qubit_state(about_y: Reals, about_x: Reals) -> tuple[Amplitudes, Amplitudes]:
    """The two amplitudes of Rx(about_x) Ry(about_y) |0⟩."""
    cos_y, sin_y = np.cos(about_y / 2), np.sin(about_y / 2)
    cos_x, sin_x = np.cos(about_x / 2), np.sin(about_x / 2)
    return cos_x * cos_y - 1j * sin_x * sin_y, cos_x * sin_y - 1j * sin_x * cos_y


def _turns(angles: Reals, masks: Integers) -> Reals:
    """What a multiplexor turns by, at each value of its controls."""
    return _walsh(angles[:, np.argsort(masks)])


def _walsh(rows: Reals) -> Reals:
    """The Walsh–Hadamard transform of each row, as that of both sides of a matrix."""
    n_bits = rows.shape[1].bit_length() - 1
    left, right = _hadamard(1 << n_bits // 2, float), _hadamard(1 << (n_bits + 1) // 2, float)
    product: Reals = left @ rows.reshape(len(rows), len(left), len(right)) @ right
    return product.reshape(rows.shape)
