"""Values as the cells of a table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.report.family import Family
from cirq_subpure.report.markup import Content, shortened, tag

# Differences below this are rounding, or an optimiser's last digits.
_ROUNDING = 1e-12
_MOST_IDS = 3


def estimate(value: float, stderr: float = 0) -> Content:
    """A number with its standard error, to as many places as the error supports."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else str(value)
    size, stderr = abs(value), float(f"{stderr:.2g}")
    has_error = math.isfinite(stderr) and stderr > _ROUNDING * size
    if _ROUNDING < 1 - value < 5e-5:
        # Four places would show a purity that is not quite 1 as if it were.
        text, error = f"1 − {1 - value:.1e}", f"{stderr:.1e}"
    elif size and not 1e-3 <= size < 1e7:
        text, error = f"{value:.3e}", f"{stderr:.1e}"
    elif has_error and stderr < 1e-6:
        text, error = f"{value:.6f}", f"{stderr:.1e}"
    else:
        places = max(0, 1 - math.floor(math.log10(stderr))) if has_error else 4 if size < 100 else 1
        text, error = f"{value:,.{places}f}", f"{stderr:,.{places}f}"
    errors: list[Content] = [" ", tag("span", f"± {error}", kind="error")] if has_error else []
    return tag("span", tag("span", text), *errors, kind="number")


def metric(run: Mapping[Any, Any], name: str) -> Content:
    """Whatever a run recorded under `name`, with its error if it has one."""
    value, stderr = run[name], run.get(f"{name}_stderr")
    if pd.isna(value) is True:
        return "–"
    if isinstance(value, float):
        return estimate(value, stderr if isinstance(stderr, int | float) else 0)
    return f"{value:,}" if type(value) is int else setting(value)


def setting(value: Any) -> Content:
    """A setting's value, shortened if long."""
    return shortened(columns.name_of(value), 32)


def setting_heads(family: Family, names: Sequence[str]) -> list[str]:
    """The headings over `settings`."""
    own = [heading(name) for name in names if name not in family.minor]
    return own + ["unusual settings"] * bool(family.minor)


def settings(family: Family, run: Mapping[Any, Any], names: Sequence[str]) -> list[Content]:
    """A cell for each of these settings, and one for those minor ones that the run changed."""
    own = [setting(run[name]) for name in names if name not in family.minor]
    unusual = [name for name in family.minor if columns.name_of(run[name]) != family.usual[name]]
    return own + [tag("small", assignments(run, unusual))] * bool(family.minor)


def assignments(run: Mapping[Any, Any], names: Sequence[str], width: int = 32) -> Content:
    """`name=value` for each of these settings."""
    each = (tag("span", f"{name}=", shortened(columns.name_of(run[name]), width)) for name in names)
    return listed(each)


def listed(items: Iterable[Content]) -> Content:
    """`items` with commas between."""
    return tag("span", *[part for item in items for part in (", ", item)][1:])


def run_id(identifier: str) -> Content:
    """Enough of an id to name the run in a command."""
    return tag("code", identifier[:8], title=identifier)


def run_ids(identifiers: Sequence[str]) -> Content:
    """The latest few of these runs, and how many more there are."""
    parts = [part for each in identifiers[::-1][:_MOST_IDS] for part in (run_id(each), " ")]
    more = len(identifiers) - _MOST_IDS
    return tag("span", *parts, f"and {more:,} more" if more > 0 else "", kind="ids")


def heading(name: str) -> str:
    """A column's name, free to wrap."""
    return name.replace("_", " ")
