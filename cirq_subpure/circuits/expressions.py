"""Gate angles as NumPy functions of a circuit's symbols."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import sympy

from cirq_subpure.arrays import Amplitudes, Reals

# The imaginary part that an angle may have, which is Cirq's tolerance for the size of a phase.
_IMAGINARY_ROUNDING = 1e-8


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names with their numbers read as numbers, so `theta_2` comes before `theta_10`."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return sorted(names, key=key)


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
        # Nearly every angle is scale * symbol + offset, which needs no generated code.
        self._source = np.zeros(len(expressions), dtype=np.int64)
        self._scale = np.zeros(len(expressions))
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
            if line is None:
                self._general[i] = expression
            else:
                name, self._scale[i], self._offset[i] = line
                self._source[i] = position[name]

    def __call__(self, values: Reals) -> Reals:
        """Maps symbol values of shape (..., names) to angles of shape (..., expressions).

        Raises:
            ValueError: If an expression is not a finite real number at these values.
        """
        if not self._names:
            return np.tile(self._offset, (*values.shape[:-1], 1))
        angles: Reals = values[..., self._source] * self._scale + self._offset
        for i, expression in self._general.items():
            angles[..., i] = self._evaluate(expression, values)
        return angles

    @property
    def is_relabelling(self) -> bool:
        """Whether each expression is plus or minus a symbol of its own, with an offset at most."""
        distinct = len(set(self._source.tolist())) == len(self._source)
        return distinct and bool(np.allclose(np.abs(self._scale), 1))

    def pullback(self, values: Reals, angle_gradient: Reals) -> Reals:
        """The chain rule: a gradient over the expressions becomes one over the symbols."""
        if not self._names:
            return np.zeros(0)
        gradient = np.bincount(self._source, self._scale * angle_gradient, len(self._names))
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


def _as_line(expression: sympy.Expr) -> tuple[str, float, float] | None:
    """Returns (name, scale, offset) if `expression` is scale * symbol + offset."""
    if expression.is_Symbol:
        return expression.name, 1.0, 0.0
    if not (expression.is_Add or expression.is_Mul):
        return None
    varying = [term for term in expression.args if term.free_symbols]
    inner = _as_line(varying[0]) if len(varying) == 1 else None
    fixed = [term for term in expression.args if not term.free_symbols]
    if inner is None or any(term.has(sympy.I) for term in fixed):
        return None
    name, scale, offset = inner
    constants = [float(term) for term in fixed]
    if expression.is_Add:
        return name, scale, offset + sum(constants)
    factor = float(np.prod(constants))
    return name, scale * factor, offset * factor


@functools.lru_cache(maxsize=4096)
def _as_function(expression: sympy.Expr) -> tuple[list[str], Callable[..., Amplitudes]]:
    symbols = sorted(expression.free_symbols, key=str)
    # The angle of a phase is -i log(phase), and the phase may be -1.
    modules = [{"log": np.emath.log}, "numpy"]
    return [s.name for s in symbols], sympy.lambdify(symbols, expression, modules, dummify=True)
