"""Sweeps as arrays, and arrays as compact sweeps."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import SupportsComplex, SupportsFloat, TypeGuard

import cirq
import numpy as np

from cirq_subpure.arrays import Integers, Reals

_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.int64])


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
        for part in self.parts:
            if part.names == names:
                return self._of([part])
        part_of: dict[str, Columns] = {}
        for part in self.parts:
            part_of |= dict.fromkeys(part.names, part)
        missing = [name for name in names if name not in part_of]
        if missing:
            raise ValueError(f"The sweep has no value for the symbol {missing[0]}.")
        runs = itertools.groupby(names, part_of.__getitem__)
        return self._of([_narrowed(part, tuple(run)) for part, run in runs])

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
        names = tuple(names)
        parts = sweep if isinstance(sweep, list | tuple) else [sweep]
        points = [part for part in parts if is_plain_point(part)]
        if len(points) == len(parts):
            # A name is missing if keys are symbols, which Cirq's resolvers handle.
            with contextlib.suppress(KeyError):
                rows = [[point[name] for name in names] for point in points]
                return cls(names, np.array(rows, np.float64).reshape(len(points), len(names)))
        blocks = [_stack(each, names) for each in cirq.to_sweeps(sweep)]
        return cls(names, np.vstack([np.empty((0, len(names))), *blocks]))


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


def _narrowed(part: Columns, names: tuple[str, ...]) -> Columns:
    if names == part.names:
        return part
    position = {name: i for i, name in enumerate(part.names)}
    rows, row_of = part.in_use()
    return Columns(names, rows[:, [position[name] for name in names]], row_of)


def is_plain_point(sweep: object) -> TypeGuard[dict[str, float]]:
    """Whether a sweep is a dict of numbers. Cirq gives lists and text in one other meanings."""
    return isinstance(sweep, dict) and _PLAIN_NUMBERS.issuperset(map(type, sweep.values()))


def _stack(sweep: cirq.Sweep, names: tuple[str, ...]) -> Reals:
    columns = _columns(sweep)
    if columns is None or not all(name in columns for name in names):
        rows = [[_resolve(resolver, name) for name in names] for resolver in sweep]
        return np.array(rows, np.float64).reshape(len(sweep), len(names))
    return np.array([columns[name] for name in names]).reshape(len(names), len(sweep)).T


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


def _columns(sweep: cirq.Sweep) -> Mapping[str, Reals] | None:
    """Each key's values without building a resolver a point, or None if the sweep needs them."""
    if type(sweep) in (cirq.Points, cirq.Linspace):
        points = sweep.points if isinstance(sweep, cirq.Points) else _linspace(sweep)
        column = np.asarray(points)
        numeric = column.ndim == 1 and column.dtype.kind in "biuf"
        return {str(sweep.keys[0]): column.astype(np.float64)} if numeric else None
    if type(sweep) is cirq.Zip:
        parts = sweep.sweeps
    elif type(sweep) is cirq.Product:
        parts = sweep.factors
    else:
        return None if sweep.keys else {}
    length, outer = len(sweep), 1
    columns: dict[str, Reals] = {}
    for part in parts:
        inner = _columns(part)
        if inner is None:
            return None
        rows: slice | Integers = slice(length)
        if isinstance(sweep, cirq.Product) and length:
            outer *= len(part)
            rows = np.arange(length) // (length // outer) % len(part)
        columns.update({name: column[rows] for name, column in inner.items()})
    return columns


def _linspace(sweep: cirq.Sweep) -> list[cirq.TParamVal]:
    return [value for ((_, value),) in sweep.param_tuples()]
