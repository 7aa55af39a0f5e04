"""A frame's columns as numbers, categories and means with errors."""

import difflib
import json
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def require(frame: pd.DataFrame, *names: str | None) -> None:
    """Refuses a frame that has no rows, or lacks one of the columns named."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"A plot takes a pandas DataFrame, not a {type(frame).__name__}.")
    for name in names:
        if name is not None and name not in frame:
            columns = [str(column) for column in frame]
            nearest = difflib.get_close_matches(str(name), columns, n=1)
            fix = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {columns}."
            raise ValueError(f"This plot needs a column {name!r}, which the frame lacks. {fix}")
    if frame.empty:
        raise ValueError("The frame has no rows to plot. Check what it was filtered by.")


def numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as floats, with NaN wherever it is missing or infinite."""
    try:
        values = frame[name].astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold numbers to be plotted: {error}.") from None
    return np.where(np.isfinite(values), values, np.nan)


def is_measured(frame: pd.DataFrame, *names: str) -> bool:
    """Whether some row has a value in all of these columns."""
    return set(names) <= set(frame) and bool(frame[list(names)].notna().all(axis=1).any())


def measured(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The rows that have a finite number in all of these columns, of which there must be one."""
    keep = ~np.isnan([numbers(frame, name) for name in names]).any(axis=0)
    if not keep.any():
        wanted = " and ".join(map(repr, names))
        raise ValueError(f"No row has a value for {wanted}. Plot a run that measured it.")
    return frame.iloc[np.flatnonzero(keep)]


def errors(frame: pd.DataFrame, name: str) -> Floats:
    """The standard errors of a column, or zeros. A bare `stderr` is the purity's."""
    for column in [f"{name}_stderr", *(["stderr"] if name == "purity" else [])]:
        if column in frame:
            return np.nan_to_num(numbers(frame, column))
    return np.zeros(len(frame))


def is_numeric(column: "pd.Series[Any]") -> bool:
    """Whether every value has a place on a number line."""
    kind = pd.api.types.infer_dtype(column, skipna=False)
    return kind in ("integer", "floating", "mixed-integer-float") and bool(column.notna().all())


def categories(column: "pd.Series[Any]") -> tuple[NDArray[np.intp], list[str]]:
    """Each row's category, and their names: numbers in order, then text, then `none`."""
    if column.dtype == object:
        column = column.map(lambda v: json.dumps(v) if isinstance(v, list | dict) else v)
    codes, found = pd.factorize(column, use_na_sentinel=False)
    values = list(found)
    order = sorted(range(len(values)), key=lambda i: _sort_key(values[i]))
    return np.argsort(order)[codes], [name_of(values[i]) for i in order]


def name_of(value: Any) -> str:
    """A setting or a label as text, the same whether pandas holds it as an integer or a float."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    if pd.isna(value) is True:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _sort_key(value: Any) -> tuple[int, Any]:
    if pd.isna(value) is True:
        return 2, 0
    return (0, value) if isinstance(value, Real) else (1, str(value))


def groups(
    frame: pd.DataFrame, names: Sequence[str | None]
) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """The rows that agree in whichever of these columns exist, with the values they agree on."""
    found = [categories(frame[name]) for name in names if name is not None and name in frame]
    if not found:
        yield [], frame
        return
    for key, rows in frame.groupby([codes for codes, _ in found]):
        codes = np.atleast_1d(np.asarray(key))
        yield [levels[code] for code, (_, levels) in zip(codes, found, strict=True)], rows


def means(frame: pd.DataFrame, name: str, keys: Sequence[NDArray[Any]]) -> pd.DataFrame:
    """The `mean`, `stderr` and `count` of a column, over the rows that agree in all `keys`.

    The spread of repeats already holds their shot noise, so the two are not added. A few repeats
    can agree by chance, though, so the error is never less than their own errors imply.
    """
    table = pd.DataFrame({"value": numbers(frame, name), "variance": errors(frame, name) ** 2})
    table["variance"] = table["variance"].where(table["value"].notna())
    grouped = table.groupby(list(keys))
    count = grouped["value"].count()
    stderr = np.fmax(grouped["value"].sem(), grouped["variance"].sum() ** 0.5 / count)
    return pd.DataFrame({"mean": grouped["value"].mean(), "stderr": stderr, "count": count})
