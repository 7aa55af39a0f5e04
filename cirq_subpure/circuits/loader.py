"""Amplitude loaders: symbolic circuits whose two-qubit gates join only neighbours on a line.

In the closed form, qubit k is set by rotations multiplexed on the qubits before it, and the
neighbour is made to hold each parity that the multiplexor needs. A brick wall is far shorter, but
its angles must be fitted.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.checks import counted
from cirq_subpure.circuits.table import Table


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
        n_gates = sum(len(operation.qubits) == 2 for operation in self.circuit.all_operations())
        states = f"{counted(len(self.table), 'state')} on {counted(self.n_qubits, 'qubit')}"
        return f"<Preparation of {states}, with {counted(n_gates, 'two-qubit gate')}>"


class Step(NamedTuple):
    """A gate of a wall: "ry" or "rx" on a qubit, or "cz" between it and the next."""

    gate: str
    qubit: int


@dataclasses.dataclass(frozen=True)
class Wall:
    """Rotations on every qubit, and then CZs, each followed by rotations on its two qubits.

    Attributes:
        n_qubits: The length of the line.
        bonds: The first qubit of each CZ, in order.
        is_complex: Whether an Rx follows each Ry.
    """

    n_qubits: int
    bonds: tuple[int, ...]
    is_complex: bool

    @classmethod
    def brick(
        cls, n_qubits: int, n_czs: int, *, is_complex: bool, crossings: int | None = None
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
        """
        middle = n_qubits // 2 - 1
        outwards = sorted(range(n_qubits - 1), key=lambda bond: abs(bond - middle))
        endless: Iterator[int] = itertools.cycle(outwards)
        if crossings is not None:
            endless = itertools.chain(outwards * crossings, itertools.cycle(outwards[1:]))
        bonds = tuple(itertools.islice(endless, n_czs))
        return cls(n_qubits, bonds, is_complex)

    @property
    def n_angles(self) -> int:
        """The number of rotations."""
        return (self.n_qubits + 2 * len(self.bonds)) * len(self._rotations)

    @property
    def _rotations(self) -> tuple[str, ...]:
        return ("ry", "rx") if self.is_complex else ("ry",)

    def steps(self) -> Iterator[Step]:
        """The gates in order."""
        for qubit in range(self.n_qubits):
            yield from (Step(gate, qubit) for gate in self._rotations)
        for bond in self.bonds:
            yield Step("cz", bond)
            for qubit in (bond, bond + 1):
                yield from (Step(gate, qubit) for gate in self._rotations)

    def operations(
        self, angles: Iterator[cirq.TParamVal], start: int = 0
    ) -> Iterator[cirq.Operation]:
        """The gates from line qubit `start` on. Each rotation takes the next of `angles`."""
        for step in self.steps():
            qubit = cirq.LineQubit(start + step.qubit)
            if step.gate == "cz":
                yield cirq.CZ(qubit, qubit + 1)
            else:
                rotation = cirq.ry if step.gate == "ry" else cirq.rx
                yield rotation(next(angles)).on(qubit)


def wall_circuit(walls: Sequence[Wall]) -> tuple[cirq.FrozenCircuit, tuple[str, ...]]:
    """Walls side by side on one line, and the names of their angles in order."""
    names = tuple(f"x_{k}" for k in range(sum(wall.n_angles for wall in walls)))
    symbols = map(sympy.Symbol, names)
    operations: list[cirq.Operation] = []
    start = 0
    for wall in walls:
        operations += wall.operations(symbols, start)
        start += wall.n_qubits
    return cirq.FrozenCircuit(operations), names


@functools.cache
def _parity_walk(wire: int) -> list[tuple[int, ...]]:
    """Steps after which `wire` holds, in turn, the 2**(wire + 1) - 1 increments of a Gray code.

    A step lists the wires w that get CNOT(w - 1, w). The walk leaves every wire as it found it.
    """
    if wire < 0:
        return []
    return [(), *(step for below in _parity_walk(wire - 1) for step in ((*below, wire), (wire,)))]


@functools.cache
def _sign_masks(target: int) -> list[int]:
    """For each rotation of a multiplexor, the controls whose parity flips its sign."""
    wires = [1 << (target - 1 - w) for w in range(target)]
    parities = []
    for step in _parity_walk(target - 1):
        for w in step:
            wires[w] ^= wires[w - 1]
        parities.append(wires[-1])
    # Each CZ reverses the rotations before it, and then does nothing to the target's first |0⟩.
    return list(itertools.accumulate(reversed(parities), operator.xor, initial=0))[::-1]


@functools.lru_cache(maxsize=16)
def closed_form_circuit(
    sizes: tuple[int, ...], is_complex: bool
) -> tuple[cirq.FrozenCircuit, tuple[str, ...]]:
    """Registers of these sizes side by side, and the names of their angles in order."""
    names: list[str] = []
    operations: list[cirq.Operation] = []
    for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        line = cirq.LineQubit.range(start, stop)
        cnots = dict(enumerate(map(cirq.CNOT, line, line[1:]), start=1))
        for k, target in enumerate(line):
            for rotation in (cirq.ry, cirq.rx) if is_complex else (cirq.ry,):
                for step in (None, *_parity_walk(k - 1)):
                    if step is not None:
                        operations += [*(cnots[w] for w in step), cirq.CZ(line[k - 1], target)]
                    names.append(f"x_{len(names)}")
                    operations.append(rotation(sympy.Symbol(names[-1])).on(target))
    return cirq.FrozenCircuit(operations), tuple(names)


def closed_form_angles(states: Amplitudes) -> Reals:
    """One register's angles for each unit vector, found by undoing its qubits from the last."""
    levels: list[Reals] = []
    for target in reversed(range(states.shape[1].bit_length() - 1)):
        zero, one = states[:, ::2], states[:, 1::2]
        masks = np.array(_sign_masks(target))
        if np.iscomplexobj(states):
            about_y, about_x, states = _bloch_angles(zero, one)
            # The CZs of the second multiplexor also reverse every rotation of the first.
            levels += [_walsh(about_x)[:, masks], _walsh(about_y)[:, masks ^ masks[0]]]
        else:
            levels.append(_walsh(2 * np.arctan2(one, zero))[:, masks])
            states = np.hypot(zero, one)
    return np.hstack(levels[::-1])


def _bloch_angles(zero: Amplitudes, one: Amplitudes) -> tuple[Reals, Reals, Amplitudes]:
    """Solves (zero, one) = parent * Rx(about_x) Ry(about_y) |0⟩."""
    coherence = 2 * zero.conj() * one
    x, y, z = coherence.real, coherence.imag, np.abs(zero) ** 2 - np.abs(one) ** 2
    about_y, about_x = np.arctan2(x, np.hypot(y, z)), np.arctan2(-y, z)
    cos_y, sin_y = np.cos(about_y / 2), np.sin(about_y / 2)
    cos_x, sin_x = np.cos(about_x / 2), np.sin(about_x / 2)
    parent = (cos_x * cos_y + 1j * sin_x * sin_y) * zero + (
        cos_x * sin_y + 1j * sin_x * cos_y
    ) * one
    return about_y, about_x, parent


def _walsh(rows: Reals) -> Reals:
    """The inverse Walsh–Hadamard transform of each row."""
    for _ in range(rows.shape[1].bit_length() - 1):
        even, odd = rows[:, ::2], rows[:, 1::2]
        rows = np.hstack([even + odd, even - odd]) / 2
    return rows
