"""The values of symbols as arrays: sweeps as tables, and gate angles as functions of them."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, SupportsComplex, SupportsFloat, TypeGuard

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Integers, Reals

_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.int64])

# The imaginary part that an angle may have, which is Cirq's tolerance for the size of a phase.
_IMAGINARY_ROUNDING = 1e-8
_MOST_TERMS = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Some of a table's symbols. Point i has the values `rows[row_of[i]]`."""

    names: tuple[str, ...]
    rows: Reals
    row_of: Integers

    def in_use(self) -> tuple[Reals, Integers]:
        """The rows that some point has, and which of those each point has."""
        used, where = np.unique(self.row_of, return_inverse=True)
        return self.rows[used], where

    def narrowed(self, names: tuple[str, ...]) -> "Columns":
        """These of its symbols. Rows that no point has are not copied."""
        if names == self.names:
            return self
        position = {name: i for i, name in enumerate(self.names)}
        rows, row_of = self.in_use()
        return Columns(names, rows[:, [position[name] for name in names]], row_of)


class Table:
    """The values of symbols: a row a point, a column a name.

    Taking rows and joining tables copy no values, so a sample's thousands of angles are held once
    however many points it is run at.

    Attributes:
        names: The symbols.
        parts: The same, in runs that share their rows.
    """

    def __init__(self, names: tuple[str, ...], values: Reals) -> None:
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"The symbol {names[column]} is {values[row, column]} at point {row}. "
                "Angles must be finite numbers."
            )
        self.names, self.values = names, values
        self.parts = [Columns(names, values, np.arange(len(values)))]

    @staticmethod
    def _of(parts: list[Columns]) -> "Table":
        table = object.__new__(Table)
        table.names, table.parts = sum((part.names for part in parts), ()), parts
        return table

    @functools.cached_property
    def values(self) -> Reals:
        """Shape (points, names)."""
        blocks = [part.rows[part.row_of] for part in self.parts]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def __repr__(self) -> str:
        return f"Table(names={self.names!r}, values={self.values!r})"

    def __len__(self) -> int:
        return len(self.parts[0].row_of)

    def __getitem__(self, rows: slice | Integers) -> "Table":
        return self._of([Columns(part.names, part.rows, part.row_of[rows]) for part in self.parts])

    def beside(self, other: "Table") -> "Table":
        """The same points with the columns of `other` added."""
        if len(other) != len(self):
            raise ValueError(f"A table of {len(self)} points cannot join one of {len(other)}.")
        return self._of(self.parts + other.parts)

    def times(self, inner: "Table") -> "Table":
        """Every pair of a point of this table and one of `inner`, which changes faster."""
        rows, columns = np.divmod(np.arange(len(self) * len(inner)), len(inner))
        return self[rows].beside(inner[columns])

    def select(self, names: Sequence[str]) -> "Table":
        """The columns of these symbols, in this order.

        Raises:
            ValueError: If one is missing.
        """
        names = tuple(names)
        if names == self.names:
            return self
        if not names:
            return Table((), np.zeros((len(self), 0)))
        part_of = {name: part for part in self.parts for name in part.names}
        for name in names:
            if name not in part_of:
                raise ValueError(f"The sweep has no value for the symbol {name}.")
        runs = itertools.groupby(names, part_of.__getitem__)
        return self._of([part.narrowed(tuple(run)) for part, run in runs])

    def to_sweep(self) -> cirq.Sweep:
        """A `cirq.Zip` of the columns, which serialises far smaller than a list of resolvers."""
        if not self.names:
            return cirq.UnitSweep if len(self) == 1 else cirq.ListSweep([{}] * len(self))
        return cirq.Zip(*map(cirq.Points, self.names, self.values.T.tolist()))

    @classmethod
    def from_sweep(cls, sweep: cirq.Sweepable, names: Sequence[str]) -> "Table":
        """The values of `names` at each point of `sweep`, in Cirq's order.

        Raises:
            ValueError: If a symbol is missing, or its value is not a finite real number.
        """
        if isinstance(sweep, TableSweep):
            return sweep.table.select(names)
        if type(sweep) is cirq.Zip and names:
            columns, n_points = _columns(sweep), len(sweep)
            if columns.keys() >= set(names):
                values = np.column_stack([columns[name][:n_points] for name in names])
                return cls(tuple(names), values.astype(np.float64))
        points = sweep if isinstance(sweep, list | tuple) else [sweep]
        if not all(map(is_plain_point, points)):
            points = [dict(each) for part in cirq.to_sweeps(sweep) for each in part.param_tuples()]
        rows = [_row(point, names) for point in points]
        return cls(tuple(names), np.array(rows, np.float64).reshape(len(rows), len(names)))


ONE_POINT = Table((), np.zeros((1, 0)))


class TableSweep(cirq.Sweep):
    """A table as a sweep, for a sampler that can take the table back out."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @property
    def keys(self) -> list[cirq.TParamKey]:
        return list(self.table.names)

    def __len__(self) -> int:
        return len(self.table)

    def __eq__(self, other: object) -> bool:
        return self is other

    def param_tuples(self) -> Iterator[cirq.study.sweeps.Params]:
        return (zip(self.table.names, row.tolist(), strict=True) for row in self.table.values)


def is_plain_point(sweep: object) -> TypeGuard[dict[str, float]]:
    """Whether a sweep is a dict of numbers. Cirq gives lists and text in one other meanings."""
    return isinstance(sweep, dict) and _PLAIN_NUMBERS.issuperset(map(type, sweep.values()))


def _row(point: Any, names: Sequence[str]) -> list[float]:
    """A resolver takes as long to make as a point does to simulate, so numbers do without."""
    if is_plain_point(point):
        # A name is missing if keys are symbols.
        with contextlib.suppress(KeyError):
            return [point[name] for name in names]
    resolver = cirq.ParamResolver(point)
    return [_resolve(resolver, name) for name in names]


def _resolve(resolver: cirq.ParamResolver, name: str) -> float:
    value: object = resolver.value_of(name)
    if cirq.is_parameterized(value):
        raise ValueError(f"The sweep has no value for the symbol {name}.")
    if not isinstance(value, SupportsComplex | SupportsFloat):
        # Cirq hands the name back when it cannot read the value.
        raise ValueError(
            f"The symbol {name} is neither a number nor a formula. To sweep it over an array, "
            f"pass cirq.Points({name!r}, values)."
        )
    if complex(value).imag:
        raise ValueError(f"The symbol {name} is {value}. Angles must be real numbers.")
    return complex(value).real


def _columns(sweep: cirq.Zip) -> dict[str, Reals]:
    """The values of each part that is a list of numbers, as those of `Table.to_sweep` are."""
    columns = {str(e.key): np.asarray(e.points) for e in sweep.sweeps if type(e) is cirq.Points}
    return {name: c for name, c in columns.items() if c.ndim == 1 and c.dtype.kind in "biuf"}


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names with their numbers read as numbers, so `theta_2` comes before `theta_10`."""
    return sorted(names, key=_natural_key)


def symbol_names(circuit: cirq.AbstractCircuit | list[cirq.Operation]) -> set[str]:
    """`cirq.parameter_names`, with those of any `cirq.PhasedFSimGate`, which does not give them."""
    names = set(cirq.parameter_names(circuit))
    for operation in cirq.flatten_to_ops(circuit):
        gate = operation.gate
        gate = gate.sub_gate if isinstance(gate, cirq.ControlledGate) else gate
        if isinstance(gate, cirq.PhasedFSimGate):
            names |= cirq.parameter_names([gate.theta, gate.zeta, gate.chi, gate.gamma, gate.phi])
    return names


@functools.lru_cache(maxsize=2**14)
def _natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


class Expressions:
    """Evaluates and differentiates many sympy expressions at once.

    Args:
        expressions: Numbers or sympy expressions.
        names: The symbols' names, in the order of the values that will be passed.

    Raises:
        ValueError: If an expression has a symbol that `names` lacks.
    """

    def __init__(self, expressions: Sequence[float | sympy.Expr], names: Sequence[str]) -> None:
        self._names = tuple(names)
        position = {name: i for i, name in enumerate(names)}
        # Nearly every angle is a multiple of a symbol or two plus an offset, which needs no
        # generated code.
        self._source = np.zeros((_MOST_TERMS, len(expressions)), dtype=np.int64)
        self._scale = np.zeros((_MOST_TERMS, len(expressions)))
        self._offset = np.zeros(len(expressions))
        self._general: dict[int, sympy.Expr] = {}
        for i, expression in enumerate(expressions):
            symbols = getattr(expression, "free_symbols", ())
            missing = natural_order(s.name for s in symbols if s.name not in position)
            if missing:
                raise ValueError(f"No value is given for the symbol {missing[0]}.")
            if not symbols:
                self._offset[i] = float(expression)
                continue
            line = _as_affine(expression)
            if line is None or len(line.terms) > _MOST_TERMS:
                self._general[i] = expression
                continue
            self._offset[i] = line.offset
            for k, (name, scale) in enumerate(line.terms):
                self._source[k, i], self._scale[k, i] = position[name], scale
        self._has_sums = bool(self._scale[1].any())

    def __call__(self, values: Reals) -> Reals:
        """Maps symbol values of shape (..., names) to angles of shape (..., expressions).

        Raises:
            ValueError: If an expression is not a finite real number at these values.
        """
        if not self._names:
            return np.tile(self._offset, (*values.shape[:-1], 1))
        angles: Reals = values[..., self._source[0]] * self._scale[0] + self._offset
        if self._has_sums:
            angles += values[..., self._source[1]] * self._scale[1]
        for i, expression in self._general.items():
            angles[..., i] = self._evaluate(expression, values)
        return angles

    @property
    def is_relabelling(self) -> bool:
        """Whether each expression is plus or minus a symbol of its own, with an offset at most."""
        distinct = len(set(self._source[0].tolist())) == len(self._offset)
        return distinct and not self._has_sums and bool(np.allclose(np.abs(self._scale[0]), 1))

    def pullback(self, values: Reals, angle_gradient: Reals) -> Reals:
        """The chain rule: a gradient over the expressions becomes one over the symbols."""
        if not self._names:
            return np.zeros(0)
        weights = self._scale * angle_gradient
        gradient = np.bincount(self._source.ravel(), weights.ravel(), len(self._names))
        for i, j, derivative in self._derivatives:
            gradient[j] += angle_gradient[i] * self._evaluate(derivative, values)
        return gradient.astype(np.float64, copy=False)

    @functools.cached_property
    def _derivatives(self) -> list[tuple[int, int, sympy.Expr]]:
        derivatives = []
        for i, expression in self._general.items():
            # Declared real, so that Abs and its kin have a derivative.
            real = {s: sympy.Symbol(s.name, real=True) for s in expression.free_symbols}
            for symbol in sorted(real.values(), key=str):
                j = self._names.index(symbol.name)
                derivatives.append((i, j, expression.xreplace(real).diff(symbol)))
        return derivatives

    def _evaluate(self, expression: sympy.Expr, values: Reals) -> Reals:
        names, function = _as_function(expression)
        with np.errstate(all="ignore"):
            result = function(*(values[..., self._names.index(name)] for name in names))
        if not np.isfinite(result).all() or np.any(abs(np.imag(result)) > _IMAGINARY_ROUNDING):
            raise ValueError(f"The angle {expression} is not a finite real number at these values.")
        return np.real(result)


class _Affine(NamedTuple):
    """An offset plus terms, each the name of a symbol and what multiplies it."""

    terms: list[tuple[str, float]]
    offset: float


def _as_affine(expression: sympy.Expr) -> _Affine | None:
    if expression.is_Symbol:
        return _Affine([(expression.name, 1.0)], 0.0)
    if not (expression.is_Add or expression.is_Mul):
        return None
    varying = [_as_affine(term) for term in expression.args if term.free_symbols]
    lines = [line for line in varying if line is not None]
    fixed = [term for term in expression.args if not term.free_symbols]
    if len(lines) < len(varying) or any(term.has(sympy.I) for term in fixed):
        return None
    constants = [float(term) for term in fixed]
    if expression.is_Add:
        terms = [term for line in lines for term in line.terms]
        return _Affine(terms, sum(line.offset for line in lines) + sum(constants))
    if len(lines) > 1:
        return None
    factor = float(np.prod(constants))
    return _Affine(
        [(name, scale * factor) for name, scale in lines[0].terms], lines[0].offset * factor
    )


@functools.lru_cache(maxsize=4096)
def _as_function(expression: sympy.Expr) -> tuple[list[str], Callable[..., Amplitudes]]:
    symbols = sorted(expression.free_symbols, key=str)
    # The angle of a phase is -i log(phase), and the phase may be -1.
    modules = [{"log": np.emath.log}, "numpy"]
    return [s.name for s in symbols], sympy.lambdify(symbols, expression, modules, dummify=True)
