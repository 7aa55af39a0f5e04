"""Stored rows as tidy DataFrames, whose fixed columns keep their types even when empty."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

RUN_COLUMNS = {
    "run_id": "str",
    "status": "str",
    "error": "str",
    "started": "float64",
    "finished": "float64",
    "seconds": "float64",
    "data_fingerprint": "str",
    "versions": "str",
}
HEADLINE_METRICS = ("input_purity", "purity", "fidelity", "acceptance", "test_accuracy")
STEP_COLUMNS = {
    "run_id": "str",
    "stage": "str",
    "step": "int64",
    "restart": "int64",
    "loss": "float64",
    "movement": "float64",
    "total_repetitions": "int64",
}
SAMPLE_COLUMNS = {
    "run_id": "str",
    "split": "str",
    "sample": "int64",
    "label": "object",
    "predicted": "object",
    **dict.fromkeys(("input_purity", "purity", "stderr", "acceptance", "fidelity"), "float64"),
}
JOB_COLUMNS = {
    "run_id": "str",
    "job_id": "str",
    "sequence": "int64",
    "purpose": "str",
    "status": "str",
    "circuit_id": "str",
    "points": "int64",
    "repetitions": "int64",
    "n_bits": "int64",
    "detail": "str",
    "error": "str",
    "seconds": "float64",
}
COUNT_COLUMNS = {
    "run_id": "str",
    "job_id": "str",
    **dict.fromkeys(("point", "outcome", "count"), "int64"),
}
_NULLABLE = {"int64": "Int64", "bool": "boolean"}


def from_rows(rows: Sequence[Mapping[str, Any]], fixed: Mapping[str, str]) -> pd.DataFrame:
    """The `fixed` columns with their types, then any others that the rows have."""
    return pd.DataFrame(
        {
            name: _column([row.get(name) for row in rows], fixed.get(name))
            for name in _names([fixed, *rows])
        }
    )


def from_parts(parts: Sequence[pd.DataFrame], fixed: Mapping[str, str]) -> pd.DataFrame:
    """`parts` end to end, with no whole number or label changed in type to fit another part."""
    if not parts:
        return from_rows([], fixed)
    columns = {}
    for name in _names([fixed, *parts]):
        types = [str(part[name].dtype) for part in parts if name in part]
        dtype: Any = "object" if len(set(types)) > 1 else types[0] if types else fixed[name]
        if len(types) < len(parts) and not dtype.startswith("float"):
            dtype = _NULLABLE.get(dtype, dtype if dtype == "str" else "object")
        pieces = [
            part[name].astype(dtype) if name in part else pd.Series(index=part.index, dtype=dtype)
            for part in parts
        ]
        columns[name] = pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(columns)


def run_columns(runs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Spreads the runs' `settings` and `metrics` over columns, renaming any that would clash."""
    settings, metrics = ([run[part] for run in runs] for part in ("settings", "metrics"))
    setting_names = _apart(_names(settings), {*RUN_COLUMNS, *HEADLINE_METRICS}, "setting_")
    taken = {*RUN_COLUMNS, *setting_names.values()}
    metric_names = _apart(_names([HEADLINE_METRICS, *metrics]), taken, "metric_")
    return (
        {name: [run[name] for run in runs] for name in RUN_COLUMNS}
        | {column: [row.get(name) for row in settings] for name, column in setting_names.items()}
        | {column: [row.get(name) for row in metrics] for name, column in metric_names.items()}
    )


def runs_frame(runs: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each run, a column for each setting and each metric."""
    columns = run_columns(runs)
    frame = pd.DataFrame({name: _column(columns[name], RUN_COLUMNS.get(name)) for name in columns})
    for name in ("started", "finished"):
        frame[name] = pd.to_datetime(frame[name], unit="s", utc=True).astype("datetime64[us, UTC]")
    return frame


def _names(rows: Iterable[Iterable[Any]]) -> list[str]:
    layouts = dict.fromkeys(map(tuple, rows))
    return list({name: None for layout in layouts for name in layout})


def _apart(names: Sequence[str], taken: Collection[str], prefix: str) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in names:
        column = name
        while column in taken or (column != name and column in (*names, *columns.values())):
            column = prefix + column
        columns[name] = column
    return columns


def _column(values: list[Any], dtype: str | None) -> "pd.Series[Any]":
    types = set(map(type, values))
    dtype = dtype or _dtype(values, types - {type(None)})
    try:
        return pd.Series(
            values, dtype=_NULLABLE.get(dtype, dtype) if type(None) in types else dtype
        )
    except (OverflowError, TypeError, UnicodeEncodeError):
        # A seed may have more than 64 bits, and a file's name need not be valid Unicode.
        return pd.Series(values, dtype=object)


def _dtype(values: list[Any], types: set[type]) -> str:
    for kind, dtype in ((bool, "bool"), (int, "int64"), (str, "str")):
        if types == {kind}:
            return dtype
    if types == {int, float}:
        exact = all(abs(value) <= 2**53 for value in values if type(value) is int)
        return "float64" if exact else "object"
    return "float64" if types <= {float} else "object"
