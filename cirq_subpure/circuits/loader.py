"""Amplitude loaders: one symbolic circuit for a whole data set, and a row of angles a state.

Qubit k is set by rotations multiplexed on the qubits before it. Every two-qubit gate joins
neighbours on a line, so a processor needs no routing: the neighbour is made to hold each parity
that the multiplexor needs.
"""

import dataclasses
import functools
import itertools
import operator

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.table import Table

# The norm by which a state may miss a product and still be loaded as one. It moves a purity by
# about its square, and lets float32 data through.
_PRODUCT_TOLERANCE = 1e-7


@dataclasses.dataclass(frozen=True, eq=False)
class Preparation:
    """A circuit on line qubits, and the values of its symbols that make each state from |0⟩."""

    circuit: cirq.FrozenCircuit
    table: Table
    n_qubits: int

    @property
    def fidelities(self) -> Reals:
        """The fidelity of each state that is made to the one that is meant."""
        return np.ones(len(self.table))


def amplitude_loader(states: Amplitudes) -> Preparation:
    """Loads unit vectors up to global phase, a half at a time if all of them allow it.

    Args:
        states: An array of shape (samples, 2**n), as `amplitude_encode` returns.

    Raises:
        ValueError: If they are not that.
    """
    states = np.asarray(states)
    is_batch = states.ndim == 2 and states.size > len(states) and states.shape[1].bit_count() == 1
    if not is_batch or not np.allclose(np.linalg.norm(states, axis=1), 1):
        raise ValueError(
            "A loader takes rows of 2**n amplitudes with norm 1. Use amplitude_encode."
        )
    states = states.astype(np.result_type(states, float), copy=False)
    registers = _halves(states) or [states]
    sizes = tuple(register.shape[1].bit_length() - 1 for register in registers)
    angles = np.hstack([_angles(register) for register in registers])
    circuit, names = _circuit(sizes, np.iscomplexobj(states))
    return Preparation(circuit, Table(names, angles), sum(sizes))


def unloader(state: Amplitudes) -> cirq.Circuit:
    """A circuit without symbols that takes one unit vector to |0⟩."""
    loader = amplitude_loader(state[None])
    resolver = next(iter(loader.table.to_sweep()))
    return cirq.inverse(cirq.resolve_parameters(loader.circuit.unfreeze(), resolver))


def _halves(states: Amplitudes) -> list[Amplitudes] | None:
    n_qubits = states.shape[1].bit_length() - 1
    if n_qubits < 2:
        return None
    matrices = states.reshape(len(states), 2 ** (n_qubits // 2), -1)
    every = np.arange(len(states))
    i, j = np.divmod(np.abs(states).argmax(axis=1), matrices.shape[2])
    columns, rows = matrices[every, :, j], matrices[every, i] / matrices[every, i, j][:, None]
    misses = np.linalg.norm(matrices - columns[:, :, None] * rows[:, None, :], axis=(1, 2))
    if misses.max() > _PRODUCT_TOLERANCE:
        return None
    return [half / np.linalg.norm(half, axis=1, keepdims=True) for half in (columns, rows)]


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
def _circuit(
    sizes: tuple[int, ...], is_complex: bool
) -> tuple[cirq.FrozenCircuit, tuple[str, ...]]:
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


def _angles(states: Amplitudes) -> Reals:
    """Undoes the last qubit, then the one before it, and so on."""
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
