"""Gate angles as NumPy functions of a circuit's symbols."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Reals

# The imaginary part that an angle may have, which is Cirq's tolerance for the size of a phase.
_IMAGINARY_ROUNDING = 1e-8
_MOST_TERMS = 2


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
            line = _as_line(expression)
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


class _Line(NamedTuple):
    """An offset plus terms, each the name of a symbol and what multiplies it."""

    terms: list[tuple[str, float]]
    offset: float


def _as_line(expression: sympy.Expr) -> _Line | None:
    if expression.is_Symbol:
        return _Line([(expression.name, 1.0)], 0.0)
    if not (expression.is_Add or expression.is_Mul):
        return None
    varying = [_as_line(term) for term in expression.args if term.free_symbols]
    lines = [line for line in varying if line is not None]
    fixed = [term for term in expression.args if not term.free_symbols]
    if len(lines) < len(varying) or any(term.has(sympy.I) for term in fixed):
        return None
    constants = [float(term) for term in fixed]
    if expression.is_Add:
        terms = [term for line in lines for term in line.terms]
        return _Line(terms, sum(line.offset for line in lines) + sum(constants))
    if len(lines) > 1:
        return None
    factor = float(np.prod(constants))
    return _Line(
        [(name, scale * factor) for name, scale in lines[0].terms], lines[0].offset * factor
    )


@functools.lru_cache(maxsize=4096)
def _as_function(expression: sympy.Expr) -> tuple[list[str], Callable[..., Amplitudes]]:
    symbols = sorted(expression.free_symbols, key=str)
    # The angle of a phase is -i log(phase), and the phase may be -1.
    modules = [{"log": np.emath.log}, "numpy"]
    return [s.name for s in symbols], sympy.lambdify(symbols, expression, modules, dummify=True)
