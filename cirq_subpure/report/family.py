"""Runs grouped by what made them, and their values as table cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from cirq_subpure.figures import FIGURES, RAW, FigureSpec, cost_text
from cirq_subpure.plotting import drawing

# A row of `Store.runs()`. Its columns are whatever the user's settings and metrics are called.
Run = dict[Any, Any]

MOST_ROWS = 100
# Differences below this are rounding, or an optimiser's last digits.
_ROUNDING = 1e-12


class Cell(NamedTuple):
    """A value as it is shown.

    Attributes:
        text: The value.
        error: Its standard error, or "" if it has none worth showing.
        is_number: Whether it must be kept whole and on one line.
    """

    text: str
    error: str = ""
    is_number: bool = False


def estimate_cell(value: float, stderr: float = 0) -> Cell:
    """A number with its standard error, to as many places as the error supports."""
    if not math.isfinite(value):
        return Cell(str(value).replace("nan", "–"))
    size = abs(value)
    stderr = float(f"{stderr:.2g}")
    has_error = _ROUNDING * size < stderr < math.inf
    error = f"{stderr:.1e}"
    if _ROUNDING < 1 - value < 5e-5:
        # Four places would show a purity that is not quite 1 as if it were.
        text = f"1 − {1 - value:.1e}"
    elif size and not 1e-3 <= size < 1e7:
        text = f"{value:.3e}"
    elif not has_error:
        text = f"{value:,.4f}" if size < 100 else f"{value:,.1f}"
    elif stderr < 1e-6:
        text = f"{value:.6f}"
    else:
        style = f",.{max(0, 1 - math.floor(math.log10(stderr)))}f"
        text, error = format(value, style), format(stderr, style)
    return Cell(text, error if has_error else "", is_number=True)


def metric_cell(run: Run, name: str) -> Cell:
    """Whatever a run recorded under `name`, with its error if it has one."""
    value, stderr = run.get(name), run.get(f"{name}_stderr")
    if drawing.is_missing(value):
        return Cell("–")
    if type(value) is int:
        return Cell(f"{value:,}", is_number=True)
    if not isinstance(value, float):
        return Cell(drawing.name_of(value))
    if name.endswith("_per_decode") and not stderr:
        return Cell(cost_text(value), is_number=True)
    return estimate_cell(value, stderr if isinstance(stderr, int | float) else 0)


def heading(name: str) -> str:
    """A column's name with spaces, at which it can wrap."""
    return name.replace("_", " ")


DATA_OR_CODE = "data or code"
_MODEL_RUN = "model's run"
# These tell runs apart, and were not swept.
NOT_SWEPT = (DATA_OR_CODE, _MODEL_RUN, "version", "turn", "repeat")
# A family of any other kind is named after its estimator, function or experiment.
_FAMILY_NAMES = {
    "run": "subpure run",
    "measurement": "Measurements of fitted models",
    "other": "Runs",
}
_MOST_MAIN_METRICS = 6
# Of settings and of metrics, so that a table fits a laptop's screen.
_MOST_SETTING_COLUMNS = 5
_MOST_METRIC_COLUMNS = 8
# The hashes that tell apart backends of one name.
NOISE = ("chip", "sampler's noise")
_HASHES = ("fitted", *NOISE)
_NEVER_MINOR = ("data", _MODEL_RUN, "backend", "method")
_LEADING = (
    *("fidelity", "test_accuracy", "accuracy", "input_purity", "purity", "acceptance"),
    *("loader_fidelity", "evaluated_on"),
)
_COSTS = ("seconds", "processor_seconds", "n_jobs", "n_points", "total_repetitions")


@dataclass(frozen=True, eq=False)
class Family:
    """Runs that have settings and metrics in common, because the same code made them.

    Attributes:
        name: The command, function, experiment or estimator that made them.
        kind: Which of those it is: see `_kinds`.
        runs: Their rows of `Store.runs()`.
        settings: The columns that are their settings.
        metrics: The columns that some run measured, without standard errors and notes.
    """

    name: str
    kind: str
    runs: pd.DataFrame
    settings: list[str]
    metrics: list[str]

    @cached_property
    def done(self) -> pd.DataFrame:
        """The runs that finished."""
        return self.runs[self.runs["status"] == "done"]

    @cached_property
    def leading(self) -> list[str]:
        """The method's own metrics, measured or not, or else the first few of the user's."""
        if self.kind not in ("function", "experiment") and self.with_companions(_LEADING):
            return list(_LEADING)
        # A swept function has `total_repetitions` only if it returns it as a result.
        costs = _COSTS[:-1] if self.kind == "function" else _COSTS
        return [name for name in self.metrics if name not in costs][:_MOST_MAIN_METRICS]

    @property
    def others(self) -> list[str]:
        """The time and the jobs that the runs took, and then the metrics that do not lead."""
        names = [name for name in _COSTS if name in ("seconds", *self.metrics)]
        main = self.with_companions(self.leading)
        return [name for name in dict.fromkeys(names + self.metrics) if name not in main]

    def with_companions(self, metrics: Iterable[str]) -> list[str]:
        """Each measured metric, then its raw figure and its companions, even if it was withheld."""
        names = (
            name
            for metric in metrics
            for name in (metric, RAW.get(metric), *FIGURES.get(metric, FigureSpec()).companions)
        )
        return [name for name in dict.fromkeys(names) if name in ("seconds", *self.metrics)]

    def tables(self, metrics: Iterable[str]) -> list[list[str]]:
        """`with_companions`, divided among tables that fit the page. No companion is parted."""
        tables: list[list[str]] = [[]]
        for metric in metrics:
            new = [each for each in self.with_companions([metric]) if each not in chain(*tables)]
            if len(tables[-1] + new) > _MOST_METRIC_COLUMNS:
                tables.append([])
            tables[-1] += new
        return tables

    @cached_property
    def numeric(self) -> list[str]:
        """The metrics that finished runs measured as numbers."""
        return [name for name in self.metrics if drawing.has_numbers(self.done, name)]

    @cached_property
    def varied(self) -> list[str]:
        """The settings that tell the runs apart."""
        return [name for name in self.settings if n_combinations(self.runs, [name]) > 1]

    @cached_property
    def factors(self) -> list[str]:
        """The varied settings other than seeds, over which runs count as repeats."""
        return [name for name in self.varied if name not in drawing.SEEDS]

    @cached_property
    def usual(self) -> dict[str, str]:
        """The commonest value of the settings that fewest runs change, which share one column."""
        if len(self.varied) <= _MOST_SETTING_COLUMNS:
            return {}
        counts = {
            name: self.runs[name].map(drawing.name_of).value_counts() for name in self.factors
        }
        ranked = sorted(counts, key=lambda name: (name not in _NEVER_MINOR, counts[name].max()))
        return {name: str(counts[name].idxmax()) for name in ranked[_MOST_SETTING_COLUMNS - 2 :]}

    def unusual(self, run: Run) -> Run:
        """Those of these settings in which a run departs from the commonest value."""
        return {
            name: run[name]
            for name, usual in self.usual.items()
            if drawing.name_of(run[name]) != usual
        }

    def in_order(self, runs: pd.DataFrame) -> list[Run]:
        """Some of these runs, in the order of their settings."""
        return rows_of(runs.iloc[drawing.combinations(runs, self.varied).argsort(kind="stable")])


def rows_of(runs: pd.DataFrame) -> list[Run]:
    """The rows of a frame, with Python's own numbers in place of NumPy's."""
    names = runs.columns.tolist()
    # Several times faster than `to_dict` on a frame of this many columns.
    return [dict(zip(names, row, strict=True)) for row in runs.to_numpy(dtype=object)]


def families(runs: pd.DataFrame) -> list[Family]:
    """The families of `Store.runs()`, largest first."""
    settings, metrics = list(runs.attrs["settings"]), runs.attrs["metrics"]
    errors = (f"{name}{part}_stderr" for name in metrics for part in ("", "_shared"))
    never_listed = {"notes", "verdict", *errors}
    runs = runs.copy().assign(__kind=_kinds(runs[settings]))
    # pandas would copy these whenever a column is read.
    runs.attrs = {}
    found = []
    for kind, of_kind in drawing.groups(runs, "__kind"):
        for name, rows in drawing.groups(of_kind, None if kind in _FAMILY_NAMES else kind):
            used = rows.notna().any()
            measured = [each for each in metrics if used[each] and each not in never_listed]
            shown = _shown_settings(kind, rows, [each for each in settings if used[each]])
            found.append(Family(_FAMILY_NAMES.get(kind, name), kind, rows, shown, measured))
    return sorted(found, key=lambda family: -len(family.runs))


def _kinds(settings: pd.DataFrame) -> pd.Series:
    """What made each run, guessed from its settings.

    One of "experiment", "function", "measurement", "model", "run" and "other". The first that fits
    wins, since a user's function or experiment may well have a `model` or `data`.
    """
    signs = ["experiment", "function", "measurement", "model", "data", "version"]
    has = settings.reindex(columns=signs).notna().rename(columns={"data": "run"})
    has["experiment"] &= has.pop("version")
    return has.assign(other=True).idxmax(axis=1)


def _shown_settings(kind: str, runs: pd.DataFrame, names: list[str]) -> list[str]:
    """A family's settings. `runs` gains a column for whatever else tells its runs apart."""
    if kind == "measurement":
        runs[_MODEL_RUN] = runs["parent_run_id"].str[:8]
        names = [_MODEL_RUN, *names]
    if kind != "function":
        if "sampler" in names:
            names.remove("sampler")
            # A simulator has a seed, over which runs are repeats. Any other sampler has one token.
            parts = [
                each if isinstance(each, dict) else {"noise": each} for each in runs["sampler"]
            ]
            for part in ("seed", "noise"):
                names.append(f"sampler's {part}")
                runs[names[-1]] = pd.Series([each.get(part) for each in parts], runs.index, object)
        # A hash that is the same wherever the readable settings are tells nothing.
        readable = [name for name in names if name not in (*_HASHES, *drawing.SEEDS)]
        count = partial(n_combinations, runs)
        names = [n for n in names if n not in _HASHES or count([*readable, n]) > count(readable)]
    if kind == "function" or ("data" in names and kind != "measurement"):
        # The fingerprint changes with seeds and arguments too, so an edit shows only as a rerun.
        ages = runs.groupby(drawing.combinations(runs, names)).cumcount(ascending=False)
        runs[DATA_OR_CODE] = ages.map(lambda age: f"older ({age})" if age else "latest")
    else:
        runs[DATA_OR_CODE] = runs["data_fingerprint"].str[:8]
    return [*names, DATA_OR_CODE] if runs[DATA_OR_CODE].nunique() > 1 else names


def n_combinations(runs: pd.DataFrame, names: Iterable[str]) -> int:
    """How many combinations of these columns' values the runs have."""
    return int(drawing.combinations(runs, names).max(initial=-1)) + 1
