"""A grid, in any of its spellings, as a list of points."""

import contextlib
import itertools
import math
import os
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set, ValuesView
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cirq_subpure.datasets.files.reading import locate
from cirq_subpure.errors import LimitError
from cirq_subpure.options.settings import OPTIONS
from cirq_subpure.sweeps.task import is_built_in

if TYPE_CHECKING:
    import cirq

MAX_POINTS = 1_000_000
SEQUENCES = list, tuple, range, np.ndarray, pd.Series, pd.Index
_SWEEP_OPTIONS = ("store", "jobs", "scheduler")

# The settings at each point.
Grid = list[dict[str, object]]


def read_grid(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fixed settings of a TOML file, with its lists under `"grid"`.

    A `data` or `ansatz` file is looked for beside the grid file, and then in the working folder.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no grid file at {path}. Check the path.")
    try:
        fixed = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from error
    swept = fixed.pop("grid", {})
    if not isinstance(swept, dict):
        raise ValueError(f"`grid` in {path} is {swept!r}. Make it a [grid] table of lists.")
    if not fixed and not swept:
        raise ValueError(f'{path} has no settings. Give at least one, such as data = "bas:8".')
    for name, value in fixed.items():
        if isinstance(value, dict):
            raise ValueError(f"{path} has an unknown table [{name}]. Did you mean [grid]?")
        if isinstance(value, list):
            raise ValueError(f"`{name}` in {path} is a list. To sweep it, move it under [grid].")
    return _read_table(fixed, path) | {"grid": _read_table(swept, path)}


def _read_table(table: Mapping[str, object], path: Path) -> dict[str, object]:
    for key in _SWEEP_OPTIONS:
        if key in table:
            raise ValueError(f"`{key}` in {path} is not a setting of a run. Pass it as --{key}.")
    return {name: _located(name, value, path) for name, value in table.items()}


def _located(name: str, value: object, grid_path: Path) -> object:
    """A setting, with the full path of any data or ansatz file that it names."""
    if isinstance(value, list):
        return [_located(name, each, grid_path) for each in value]
    may_be_a_path = name == "data" or (name == "ansatz" and OPTIONS[name].names_a_file(value))
    if not (may_be_a_path and isinstance(value, str) and value):
        return value
    with contextlib.suppress(FileNotFoundError):
        if is_built_in(value):
            return value
    for path in (grid_path.parent / value, Path(value).expanduser()):
        with contextlib.suppress(FileNotFoundError):
            locate(path)
            # In full, so that the run is the same one from any working folder and on any worker.
            return str(path.parent.resolve() / path.name)
    return value


def expand(
    grid: "Mapping[str, object] | cirq.Sweep",
    fixed: Mapping[str, object],
    is_one_value: Callable[[str, object], bool] = lambda name, values: False,
) -> Grid:
    """The settings at each point. In a dict, the last list varies fastest.

    Args:
        grid: What is swept.
        fixed: The settings that are the same at every point.
        is_one_value: Tells the lists that are not to be swept, given their setting's name.
    """
    if isinstance(grid, Mapping):
        swept = grid.get("grid")
        if isinstance(swept, Mapping):
            outer = {name: value for name, value in grid.items() if name != "grid"}
            _refuse_repeats(outer, fixed)
            return expand(swept, {**fixed, **outer}, is_one_value)
        points = _product(
            {name: [each] if is_one_value(name, each) else each for name, each in grid.items()}
        )
    else:
        points = _from_cirq(grid)
    _refuse_repeats(points[0], fixed)
    return [_with_python_scalars({**fixed, **point}) for point in points]


def _product(grid: Mapping[str, object]) -> Grid:
    axes = {name: _axis(name, values) for name, values in grid.items()}
    _check_size(math.prod(len(axis) for axis in axes.values()))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _axis(name: str, values: object) -> Collection[object]:
    """The values that a setting takes: those of a list or the like, or else just the one."""
    if isinstance(values, Set | Iterator | ValuesView):
        raise ValueError(f"`{name}` is a {type(values).__name__}. To sweep it, make it a list.")
    if not isinstance(values, SEQUENCES):
        return [values]
    if isinstance(values, np.ndarray) and values.ndim != 1:
        return [values]
    if len(values) == 0:
        raise ValueError(f"The grid has no values for `{name}`. List at least one, or drop it.")
    return values


def _from_cirq(sweep: object) -> Grid:
    # Imported here because resuming a sweep from a grid file needs no Cirq.
    import cirq

    if not isinstance(sweep, cirq.Sweep):
        raise ValueError(
            f"A grid cannot be a {type(sweep).__name__}. Pass a dict, a cirq.Sweep or a TOML file."
        )
    _check_size(len(sweep))
    return [{str(key): _snapped(value) for key, value in point} for point in sweep.param_tuples()]


def _snapped(value: object) -> object:
    # Linspace can miss a whole number by a rounding error.
    if isinstance(value, float) and math.isclose(value, np.rint(value), rel_tol=1e-14):
        return float(np.rint(value))
    return value


def _with_python_scalars(settings: Mapping[str, object]) -> dict[str, object]:
    return {
        name: value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
        for name, value in settings.items()
    }


def _check_size(n_points: int) -> None:
    if n_points == 0:
        raise ValueError("The sweep has no points. Give each setting at least one value.")
    if n_points > MAX_POINTS:
        raise LimitError(
            f"The grid has {n_points:,} points, past the limit of {MAX_POINTS:,}. Split it."
        )


def _refuse_repeats(names: Iterable[str], given: Mapping[str, object]) -> None:
    for name in names:
        if name in given:
            raise ValueError(f"The setting `{name}` is given twice. Keep one of them.")
