"""Sweeps as arrays, and arrays as compact sweeps."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import SupportsComplex, SupportsFloat, TypeGuard

import cirq
import numpy as np

from cirq_subpure.arrays import Integers, Reals

_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.int64])


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The values of symbols: a row a point, a column a name."""

    names: tuple[str, ...]
    values: Reals

    def __post_init__(self) -> None:
        if not np.isfinite(self.values).all():
            row, column = np.argwhere(~np.isfinite(self.values))[0]
            raise ValueError(
                f"The symbol {self.names[column]} is {self.values[row, column]} at point {row}. "
                "Angles must be finite numbers."
            )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers) -> "Table":
        return Table(self.names, self.values[rows])

    def beside(self, other: "Table") -> "Table":
        """The same points with the columns of `other` added."""
        return Table(self.names + other.names, np.hstack([self.values, other.values]))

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
