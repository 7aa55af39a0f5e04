"""A data set as backends need it: state vectors to simulate, or a circuit and its angles to run."""

import abc
import functools
import hashlib
from typing import Any

import cirq
import numpy as np

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Integers
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.loader import Preparation, amplitude_loader
from cirq_subpure.circuits.rotations import RotationForm
from cirq_subpure.circuits.table import Table
from cirq_subpure.simulation.statevector.program import Program


class States(abc.ABC):
    """Samples on `n_qubits` qubits. Indexing selects samples, and keeps their `rows`.

    Attributes:
        rows: Each sample's row number in the data first given.
    """

    n_qubits: int
    rows: Integers

    @staticmethod
    def of(X: Any, name: str | None = None) -> "States":
        """`X` if it is already states, and otherwise its encoding. Errors call the data `name`."""
        if isinstance(X, cirq.AbstractCircuit):
            raise ValueError("X is a circuit. Pass sp.PreparedStates(circuit, sweep) as the data.")
        return X if isinstance(X, States) else _Encoded(datasets.amplitude_encode(X, name=name))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and amplitudes, which lets scikit-learn split these like an array."""
        return len(self), 2**self.n_qubits

    def __getitem__(self, key: Any) -> "States":
        return self._select(np.atleast_1d(np.arange(len(self))[key]))

    @property
    @abc.abstractmethod
    def vectors(self) -> Amplitudes:
        """The state vectors. A sampled backend never asks for them."""

    @property
    @abc.abstractmethod
    def preparation(self) -> Preparation:
        """One circuit for all samples, and a row of angles for each."""

    @property
    @abc.abstractmethod
    def is_real(self) -> bool:
        """Whether every amplitude is known to be real."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content."""

    @abc.abstractmethod
    def _select(self, positions: Integers) -> "States": ...


class _Encoded(States):
    def __init__(self, vectors: Amplitudes, rows: Integers | None = None) -> None:
        self._vectors = vectors
        self.rows = np.arange(len(vectors)) if rows is None else rows
        self.n_qubits = vectors.shape[1].bit_length() - 1

    @property
    def vectors(self) -> Amplitudes:
        return self._vectors

    @functools.cached_property
    def preparation(self) -> Preparation:
        return amplitude_loader(self._vectors)

    @property
    def is_real(self) -> bool:
        return not np.iscomplexobj(self._vectors)

    def fingerprint(self) -> str:
        return datasets.fingerprint(self._vectors, None)

    def _select(self, positions: Integers) -> States:
        return _Encoded(self._vectors[positions], self.rows[positions])


class PreparedStates(States):
    """Quantum data: a circuit that prepares each sample from |0⟩. Pass it wherever `X` goes.

    Args:
        circuit: A symbolic unitary circuit. Its qubits are numbered as for `Ansatz`.
        sweep: The values of its symbols, a point a sample.

    Raises:
        ValueError: If the sweep is empty, lacks a symbol, or zips sweeps of unequal length.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, sweep: cirq.Sweepable) -> None:
        self._source = Ansatz(circuit)
        _refuse_unequal_zips(sweep)
        self._table = Table.from_sweep(sweep, self._source.names)
        self.n_qubits, self.rows = self._source.n_qubits, np.arange(len(self._table))
        if not len(self):
            raise ValueError("The sweep has no points, so there are no samples.")
        if self.n_qubits < 2:
            raise ValueError(f"The circuit needs at least 2 qubits, and has {self.n_qubits}.")

    @functools.cached_property
    def _program(self) -> Program:
        qubits = cirq.LineQubit.range(self.n_qubits)
        return Program(self._source.circuit, qubits, self._source.names)

    @functools.cached_property
    def vectors(self) -> Amplitudes:
        limits.check_states(len(self), self.n_qubits, 32)
        zeros = np.zeros(self.shape)
        zeros[:, 0] = 1
        return self._program.apply(zeros, self._table.values)

    @functools.cached_property
    def preparation(self) -> Preparation:
        form = RotationForm(self._source.circuit, self._source.names, "x")
        table = Table(form.names, form.angles(self._table.values))
        return Preparation(form.circuit, table, self.n_qubits)

    @property
    def is_real(self) -> bool:
        return self._program.is_real

    def fingerprint(self) -> str:
        text = serialization.to_json(self.preparation.circuit).encode()
        return hashlib.sha256(text + self.preparation.table.values.tobytes()).hexdigest()

    def _select(self, positions: Integers) -> States:
        selected = PreparedStates.__new__(PreparedStates)
        selected._source, selected._table = self._source, self._table[positions]
        selected.n_qubits, selected.rows = self.n_qubits, self.rows[positions]
        return selected


def _refuse_unequal_zips(sweep: Any) -> None:
    parts = getattr(sweep, "sweeps", None) or getattr(sweep, "factors", ())
    if type(sweep) is cirq.Zip and len(lengths := sorted({len(part) for part in parts})) > 1:
        raise ValueError(f"The sweep zips lengths {lengths}, so Cirq would drop samples.")
    for part in parts:
        _refuse_unequal_zips(part)
