"""A data set as backends need it: state vectors to simulate, or a circuit and its angles to run."""

import abc
import functools
import hashlib
from typing import Any

import cirq
import numpy as np
from numpy.typing import ArrayLike

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Integers
from cirq_subpure.backends.form import InputForm
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.loader import Preparation
from cirq_subpure.circuits.table import Table
from cirq_subpure.digests import to_hash
from cirq_subpure.loading.loaders import Loader, loader_for
from cirq_subpure.simulation.statevector.program import Program


class States(abc.ABC):
    """Samples on `n_qubits` qubits. Indexing selects samples, and keeps their `rows` and `form`.

    Attributes:
        rows: Each sample's row number in the data first given.
        form: The shape and the columns of that data.
    """

    rows: Integers
    form: InputForm

    @staticmethod
    def of(X: "Data", name: str | None = None) -> "States":
        """`X` if it is already states, and otherwise its encoding. Errors call the data `name`."""
        if isinstance(X, States):
            return X
        if isinstance(X, cirq.AbstractCircuit):
            raise ValueError("X is a circuit. Pass sp.PreparedStates(circuit, sweep) as the data.")
        vectors = datasets.amplitude_encode(X, name=name)
        form = InputForm.of(X, n_qubits=vectors.shape[1].bit_length() - 1)
        return _Encoded(vectors, np.arange(len(vectors)), form, _Loaders(vectors))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_qubits(self) -> int:
        return self.form.n_qubits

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

    @abc.abstractmethod
    def preparation(self, infidelity: float | None = None) -> Preparation:
        """One circuit for all samples, and a row of angles for each.

        Args:
            infidelity: What loading may lose of samples that have only their amplitudes. With
                None, they are loaded exactly.
        """

    @property
    @abc.abstractmethod
    def is_real(self) -> bool:
        """Whether every amplitude is known to be real."""

    @abc.abstractmethod
    def fingerprint(self, *, coarse: bool = False) -> str:
        """A hash of the content. A `coarse` one is the same on any CPU."""

    @abc.abstractmethod
    def _select(self, positions: Integers) -> "States": ...


# Whatever a model takes as X.
Data = ArrayLike | States


class _Loaders:
    """A whole data set's loader at each infidelity, which all selections from it share."""

    def __init__(self, vectors: Amplitudes) -> None:
        self._vectors = vectors
        self._made: dict[float | None, Loader] = {}

    def covering(self, rows: Integers, infidelity: float | None) -> Loader:
        if infidelity not in self._made:
            self._made[infidelity] = loader_for(self._vectors, infidelity)
        return self._made[infidelity].covering(rows)


class _Encoded(States):
    def __init__(
        self, vectors: Amplitudes, rows: Integers, form: InputForm, loaders: _Loaders
    ) -> None:
        self._vectors, self.rows, self.form, self._loaders = vectors, rows, form, loaders

    @property
    def vectors(self) -> Amplitudes:
        return self._vectors

    def preparation(self, infidelity: float | None = None) -> Preparation:
        loader = self._loaders.covering(self.rows, infidelity)
        table, fidelities = loader.table(self.rows), loader.fidelities(self.rows)
        return Preparation(loader.circuit, table, self.n_qubits, fidelities)

    @property
    def is_real(self) -> bool:
        return not np.iscomplexobj(self._vectors)

    def fingerprint(self, *, coarse: bool = False) -> str:
        return datasets.fingerprint(to_hash(self._vectors, coarse=coarse), None)

    def _select(self, positions: Integers) -> States:
        return _Encoded(self._vectors[positions], self.rows[positions], self.form, self._loaders)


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
        self.form, self.rows = InputForm(self._source.n_qubits), np.arange(len(self._table))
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

    def preparation(self, infidelity: float | None = None) -> Preparation:
        form = self._source.rotation_form
        table = Table(form.names, form.angles(self._table.values))
        return Preparation(form.circuit, table, self.n_qubits, np.ones(len(table)))

    @property
    def is_real(self) -> bool:
        return self._program.is_real

    def fingerprint(self, *, coarse: bool = False) -> str:
        circuit, table = self.preparation().circuit, self.preparation().table
        text = serialization.to_json(circuit)
        if coarse:
            text = serialization.fingerprint(circuit, coarse=True)
        values = to_hash(table.values, coarse=coarse)
        return hashlib.sha256(text.encode() + values.tobytes()).hexdigest()

    def _select(self, positions: Integers) -> States:
        selected = PreparedStates.__new__(PreparedStates)
        selected._source, selected._table = self._source, self._table[positions]
        selected.form, selected.rows = self.form, self.rows[positions]
        return selected


def _refuse_unequal_zips(sweep: cirq.Sweepable) -> None:
    parts = getattr(sweep, "sweeps", None) or getattr(sweep, "factors", ())
    lengths = sorted({len(part) for part in parts})
    if type(sweep) is cirq.Zip and len(lengths) > 1:
        raise ValueError(f"The sweep zips lengths {lengths}, so Cirq would drop samples.")
    for part in parts:
        _refuse_unequal_zips(part)
