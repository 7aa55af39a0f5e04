"""A data set as backends need it: states to simulate, or a circuit and its angles to run."""

import abc
import copy
import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any, Self, cast

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Integers
from cirq_subpure.checks import counted, listed
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Couplers, Order, couplers_of
from cirq_subpure.circuits.loader import Preparation
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import (
    is_channel,
    is_real_channel,
    marked,
    padded,
    unmarked,
    with_homes,
    without_channels,
    without_waits,
)
from cirq_subpure.datasets import matrix_products
from cirq_subpure.datasets.encoding import as_numbers, check_columns, padded_shape
from cirq_subpure.digests import to_hash
from cirq_subpure.errors import LimitError
from cirq_subpure.loading.loaders import Loader, loader_for
from cirq_subpure.options.option import spell_qubits
from cirq_subpure.simulation.mps.state import MPS, each_after, site_gates, swept_gates
from cirq_subpure.simulation.statevector.program import Program

# With no more qubits than this, samples that do not fit in memory are too many, and not too wide.
_ALWAYS_VECTORS = 20
_PROBES = 4


@dataclasses.dataclass(frozen=True)
class InputForm:
    """A sample's shape before padding and its columns' names, where the data has them."""

    n_qubits: int
    shape: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def of(cls, X: ArrayLike, n_qubits: int) -> "InputForm":
        """The form of samples that encode to `n_qubits`."""
        shape = as_numbers(X).shape[1:]
        if shape == padded_shape(shape):
            # An image that needs no padding has the same state as its flattened pixels.
            shape = (math.prod(shape),)
        if isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex):
            return cls(n_qubits, shape, tuple(map(str, X.columns)))
        return cls(n_qubits, shape)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "InputForm":
        """The form whose `vars` were stored as JSON."""
        shape, columns = state["shape"], state["columns"]
        return cls(state["n_qubits"], shape and tuple(shape), columns and tuple(columns))

    @property
    def n_features(self) -> int:
        return 1 << self.n_qubits if self.shape is None else math.prod(self.shape)

    def check(self, other: "InputForm", model: object) -> None:
        """Raises a ValueError that names both forms, unless `other` encodes as this one does."""
        if self.n_qubits != other.n_qubits or (
            self.shape and other.shape and self.shape != other.shape
        ):
            raise ValueError(
                f"X has {other._size()} features, but {type(model).__name__} is expecting "
                f"{self._size()} features as input, as it was fitted."
            )
        check_columns(self.columns or (), other.columns or ())

    def _size(self) -> str:
        return "×".join(map(str, self.shape or [self.n_features]))


class States(abc.ABC):
    """Samples on `n_qubits` qubits. Indexing selects samples, and keeps their `rows` and `form`.

    Attributes:
        rows: Each sample's row number in the data first given.
        form: The shape and the columns of that data.
        is_mixed: Whether channels make them, so that only a sampled backend can have them.
    """

    is_mixed = False
    _selected_from: Self | None = None

    def __init__(self, form: InputForm, rows: Integers) -> None:
        self.form, self.rows = form, rows
        self._loaders: dict[float | None, Loader] = {}

    @staticmethod
    def of(X: "Data", name: str | None = None) -> "States":
        """`X` if it is already states, and otherwise its encoding. Errors call the data `name`."""
        if isinstance(X, States):
            return X
        if isinstance(X, cirq.AbstractCircuit):
            raise ValueError("X is a circuit. Pass sp.PreparedStates(circuit, sweep) as the data.")
        given = matrix_products.as_matrix_products(X)
        if given is not None:
            return _GivenMPS(matrix_products.as_mps_list(given, name))
        vectors = datasets.amplitude_encode(X, name=name)
        return _Amplitudes(vectors, InputForm.of(X, n_qubits=vectors.shape[1].bit_length() - 1))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_qubits(self) -> int:
        return self.form.n_qubits

    @property
    def qubits(self) -> Sequence[cirq.Qid]:
        """The user's own qubits, in the order of their numbers."""
        return cirq.LineQubit.range(self.n_qubits)

    @property
    def homes(self) -> dict[cirq.Qid, cirq.Qid]:
        """The grid qubit that each line qubit stands for, if they were written on such."""
        return {cirq.q(x): q for x, q in enumerate(self.qubits) if isinstance(q, cirq.GridQubit)}

    @property
    def place(self) -> dict[str, str]:
        """Any grid qubits as a run's setting, since the fingerprint is the same on every patch."""
        homes = list(self.homes.values())
        return {"data_qubits": spell_qubits("data_qubits", homes)} if homes else {}

    @property
    def couplers(self) -> Couplers | None:
        """The neighbours among their qubits, unless those are taken for a line."""
        return couplers_of(self.qubits)

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and amplitudes, which lets scikit-learn split these like an array."""
        return len(self), 2**self.n_qubits

    def __getitem__(self, key: Any) -> Self:
        selected = copy.copy(self)
        selected.rows, selected._selected_from = np.atleast_1d(self.rows[key]), self._whole
        # Nothing else that is cached depends on the rows.
        vars(selected).pop("vectors", None)
        return selected

    @property
    def _whole(self) -> Self:
        """Selections share what is made of it, so all get one loader and nothing is made twice."""
        return self._selected_from or self

    @property
    @abc.abstractmethod
    def vectors(self) -> Amplitudes:
        """The state vectors. A sampled backend never asks for them.

        Raises:
            LimitError: If they would not fit.
        """

    @property
    def are_mps(self) -> bool:
        """Whether the exact backend works on `mps_list`, in place of `vectors`."""
        return False

    @property
    def mps_list(self) -> list[MPS]:
        """The matrix product states, if `are_mps`."""
        raise TypeError("These samples are held as state vectors.")

    @property
    def parameters(self) -> pd.DataFrame:
        """The swept values that made each sample, a column a symbol; none for amplitudes."""
        return pd.DataFrame(index=pd.Index(self.rows, name="sample"))

    def require_pure(self, what: str) -> None:
        """Refuses `what` for mixed states."""
        if self.is_mixed:
            raise ValueError(
                f"{what} needs pure states, and this preparation has channels. Mixed states can be "
                "trained on and measured on a sampled backend, without amplify or decode."
            )

    def check_vectors(self) -> None:
        """Raises a `LimitError` if there is no room to make `vectors`."""
        self.require_pure("Exact simulation")
        if limits.is_wide(self.n_qubits):
            raise LimitError(
                f"That needs state vectors, which stop at {limits.MAX_QUBITS} qubits, and these "
                f"states have {self.n_qubits}. A wide register rules out the dense ansatz, "
                "fine-tuning and repeated rounds, and a sampler needs it as PreparedStates."
            )
        limits.check_states(len(self), self.n_qubits, 32)

    def preparation(self, infidelity: float | None = None) -> Preparation:
        """One circuit for all samples, and a row of angles for each.

        Args:
            infidelity: What loading may lose of samples that have only their amplitudes. With
                None, they are loaded exactly.
        """
        if infidelity not in self._loaders:
            self._loaders[infidelity] = loader_for(self._whole.vectors, infidelity)
        loader = self._loaders[infidelity].covering(self.rows)
        table, fidelities = loader.table(self.rows), loader.fidelities(self.rows)
        return Preparation(loader.circuit, table, self.n_qubits, fidelities)

    @property
    @abc.abstractmethod
    def is_real(self) -> bool:
        """Whether every amplitude is known to be real."""

    @abc.abstractmethod
    def fingerprint(self, *, rounded: bool = False) -> str:
        """A hash of the content. A `rounded` one is the same on any CPU."""


# Whatever a model takes as X.
Data = ArrayLike | States


class _Amplitudes(States):
    def __init__(self, vectors: Amplitudes, form: InputForm) -> None:
        super().__init__(form, np.arange(len(vectors)))
        self.vectors = vectors

    @functools.cached_property
    def vectors(self) -> Amplitudes:
        return self._whole.vectors[self.rows]

    @property
    def is_real(self) -> bool:
        return not np.iscomplexobj(self._whole.vectors)

    def fingerprint(self, *, rounded: bool = False) -> str:
        return datasets.fingerprint(to_hash(self.vectors, rounded=rounded), None)


class _GivenMPS(States):
    """Data that was given as matrix product states."""

    are_mps = True

    def __init__(self, every: list[MPS]) -> None:
        super().__init__(InputForm(every[0].n_qubits), np.arange(len(every)))
        self._every = every

    @property
    def mps_list(self) -> list[MPS]:
        return [self._every[row] for row in self.rows]

    @functools.cached_property
    def vectors(self) -> Amplitudes:
        self.check_vectors()
        return np.array([mps.window(range(self.n_qubits)).ravel() for mps in self.mps_list])

    @property
    def is_real(self) -> bool:
        return self._every[0].is_real

    def fingerprint(self, *, rounded: bool = False) -> str:
        # Unlike the arrays, these do not depend on the gauge.
        overlaps = matrix_products.log_overlaps(self.mps_list, _PROBES)
        return datasets.fingerprint(to_hash(overlaps, rounded=rounded), None)


class PreparedStates(States):
    """Quantum data: a circuit that prepares each sample from |0⟩. Pass it wherever `X` goes.

    It is simulated as state vectors if they fit, and otherwise as matrix product states.

    Args:
        circuit: A symbolic circuit. Its qubits are numbered as for `Ansatz`. With channels, the
            states are mixed, and only a sampled backend can have them. A wait acts wherever
            there is noise, and what it does counts as part of the state. Grid qubits are where a
            processor prepares the states, and the named ansätze follow their couplers.
        sweep: The values of its symbols, a point a sample. A DataFrame has a column a symbol.

    Raises:
        ValueError: If the sweep is empty, lacks a symbol, or zips sweeps of unequal length.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, sweep: cirq.Sweepable | pd.DataFrame) -> None:
        if isinstance(sweep, pd.DataFrame):
            sweep = cast(cirq.Sweepable, sweep.select_dtypes("number").to_dict("records"))
        self._source = Ansatz(circuit, channels=True)
        self.is_mixed = any(map(is_channel, circuit.all_operations()))
        _refuse_unequal_zips(sweep)
        self._table = Table.from_sweep(sweep, self._source.names)
        super().__init__(InputForm(self._source.n_qubits), np.arange(len(self._table)))
        if not len(self):
            raise ValueError("The sweep has no points, so there are no samples.")
        if self.n_qubits < 2:
            raise ValueError(f"The circuit needs at least 2 qubits, and has {self.n_qubits}.")
        self._made: dict[int, MPS] = {}
        self._own_qubits = sorted(circuit.all_qubits())

    def __repr__(self) -> str:
        symbols = listed(self._source.names, 4) or "no symbols"
        samples = counted(len(self), "sample")
        return f"<PreparedStates: {samples} on {self.n_qubits} qubits, by {symbols}>"

    @property
    def qubits(self) -> Sequence[cirq.Qid]:
        # Line qubits keep their numbers, so there may be idle ones between them.
        return self._own_qubits if self._source.is_sized else super().qubits

    @property
    def circuit(self) -> cirq.Circuit:
        """The circuit as it was given, on line qubits."""
        return self._source.circuit

    @property
    def gates(self) -> list[cirq.Operation]:
        """The operations of `circuit` that exact simulation needs: all but channels and waits."""
        return self._whole._gates

    @functools.cached_property
    def _gates(self) -> list[cirq.Operation]:
        return without_waits(without_channels(self.circuit))

    @functools.cached_property
    def _rotation_form(self) -> RotationForm:
        return RotationForm(marked(padded(self.circuit)), self._source.names, "x")

    @functools.cached_property
    def _loader(self) -> cirq.FrozenCircuit:
        return with_homes(self._rotation_form.circuit, self.homes)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.gates, cirq.LineQubit.range(self.n_qubits), self._source.names)

    @functools.cached_property
    def vectors(self) -> Amplitudes:
        self.check_vectors()
        return self._from_zero(self._whole._program)

    def vectors_after(self, operations: cirq.OP_TREE, qubits: Sequence[int]) -> Amplitudes:
        """The states of some qubits, after only these operations of `circuit`."""
        self.require_pure("Exact simulation")
        limits.check_states(len(self), len(qubits), 32)
        line = [cirq.LineQubit(x) for x in qubits]
        return self._from_zero(Program(operations, line, self._source.names))

    def _from_zero(self, program: Program) -> Amplitudes:
        zeros = np.zeros((len(self), 2**program.n_qubits))
        zeros[:, 0] = 1
        return program.apply(zeros, self._table.values[self.rows])

    @functools.cached_property
    def are_mps(self) -> bool:
        if self.n_qubits <= _ALWAYS_VECTORS or self.is_mixed:
            return False
        return not limits.could_train_on_vectors(
            len(self._whole), self.n_qubits, is_real=self.is_real
        )

    @property
    def mps_list(self) -> list[MPS]:
        if new := [row for row in self.rows.tolist() if row not in self._made]:
            qubits = cirq.LineQubit.range(self.n_qubits)
            points = swept_gates(self.gates, qubits, self._table[np.array(new)])
            mps_list = each_after([MPS.zero(self.n_qubits)] * len(new), points)
            self._made.update(zip(new, mps_list, strict=True))
        return [self._made[row] for row in self.rows]

    def preparation(self, infidelity: float | None = None) -> Preparation:
        form = self._whole._rotation_form
        table = Table(form.names, form.angles(self._table.values[self.rows]))
        return Preparation(self._whole._loader, table, self.n_qubits, np.ones(len(table)))

    @property
    def is_real(self) -> bool:
        channels = filter(is_channel, self.circuit.all_operations()) if self.is_mixed else ()
        return self._whole._program.is_real and all(map(is_real_channel, channels))

    @property
    def parameters(self) -> pd.DataFrame:
        index = super().parameters.index
        return pd.DataFrame(self._table.values[self.rows], index, list(self._table.names))

    def fingerprint(self, *, rounded: bool = False) -> str:
        own = self.preparation()
        circuit, values = unmarked(own.circuit), to_hash(own.table.values, rounded=rounded)
        text = (
            serialization.fingerprint(circuit, rounded=True)
            if rounded
            else serialization.to_json(circuit)
        )
        return hashlib.sha256(text.encode() + values.tobytes()).hexdigest()


def _refuse_unequal_zips(sweep: Any) -> None:
    if type(sweep) is cirq.Zip and len(lengths := sorted(set(map(len, sweep.sweeps)))) > 1:
        raise ValueError(f"The sweep zips lengths {lengths}, so Cirq would drop samples.")
    inner = getattr(sweep, "sweeps", None) or getattr(sweep, "factors", ())
    for part in sweep if isinstance(sweep, list | tuple) else inner:
        _refuse_unequal_zips(part)


def as_given(states: States) -> States:
    """The samples in the user's own numbering."""
    return states.given if isinstance(states, Reordered) else states


def reordered(states: States, order: Order) -> States:
    """The samples in an order, which counts from the user's own numbering."""
    if isinstance(states, Reordered) and states.order == order:
        return states
    return as_given(states) if order.is_unchanged else Reordered(as_given(states), order)


class Reordered(States):
    """A circuit that prepares them is relabelled, and amplitudes get a loader of their own."""

    def __init__(self, given: States, order: Order) -> None:
        super().__init__(given.form, given.rows)
        self.given, self.order, self.is_mixed = given, order, given.is_mixed
        # In the whole, which may itself be some rows of the data.
        self._positions = np.arange(len(given))

    def __getitem__(self, key: Any) -> Self:
        selected = super().__getitem__(key)
        selected.given, selected._positions = self.given[key], np.atleast_1d(self._positions[key])
        return selected

    @functools.cached_property
    def vectors(self) -> Amplitudes:
        return self.order.vectors(self.given.vectors)

    @property
    def are_mps(self) -> bool:
        return self.given.are_mps

    @property
    def mps_list(self) -> list[MPS]:
        return [self._whole._mps_list[position] for position in self._positions]

    @functools.cached_property
    def _mps_list(self) -> list[MPS]:
        swaps = site_gates(self.order.swaps(), cirq.LineQubit.range(self.n_qubits))
        return each_after(self.given.mps_list, [swaps] * len(self))

    @functools.cached_property
    def _as_amplitudes(self) -> States:
        return States.of(self.vectors)

    def preparation(self, infidelity: float | None = None) -> Preparation:
        if not isinstance(self.given, PreparedStates):
            return self._whole._as_amplitudes[self._positions].preparation(infidelity)
        own = self.given.preparation(infidelity)
        return dataclasses.replace(own, circuit=self._whole._circuit)

    @functools.cached_property
    def _circuit(self) -> cirq.FrozenCircuit:
        circuit = self.order.circuit(self.given.preparation().circuit.unfreeze())
        # A subcircuit lists its qubits in sorted order, which the new numbers change.
        return with_homes(circuit.freeze(), self.homes)

    @property
    def qubits(self) -> list[cirq.Qid]:
        return [self.given.qubits[number] for number in self.order.qubits]

    @property
    def parameters(self) -> pd.DataFrame:
        return self.given.parameters

    @property
    def is_real(self) -> bool:
        return self.given.is_real

    def fingerprint(self, *, rounded: bool = False) -> str:
        """That of the data as given. What names the model names the order."""
        return self.given.fingerprint(rounded=rounded)
