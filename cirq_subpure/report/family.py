"""Runs grouped by what made them, and their values as table cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cirq_subpure.figures import FIGURES, HEADLINES, RAW, FigureSpec
from cirq_subpure.plotting import drawing

# A row of `Store.runs()`. Its columns are whatever the user's settings and metrics are called.
Run = dict[str, object]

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


_NOT_MEASURED = Cell("–")


def estimate_cell(value: float, stderr: float = 0) -> Cell:
    """A number with its standard error, to as many places as the error supports."""
    if not math.isfinite(value):
        return _NOT_MEASURED if math.isnan(value) else Cell(str(value))
    size = abs(value)
    stderr = float(f"{stderr:.2g}")
    has_error = math.isfinite(stderr) and stderr > _ROUNDING * size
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
        places = max(0, 1 - math.floor(math.log10(stderr)))
        text = f"{value:,.{places}f}"
        error = f"{stderr:,.{places}f}"
    return Cell(text, error if has_error else "", is_number=True)


def count_cell(value: int) -> Cell:
    """A whole number."""
    return Cell(f"{value:,}", is_number=True)


def metric_cell(run: Run, name: str) -> Cell:
    """Whatever a run recorded under `name`, with its error if it has one."""
    value = run[name]
    if drawing.is_missing(value):
        return _NOT_MEASURED
    if isinstance(value, float):
        stderr = run.get(f"{name}_stderr")
        return estimate_cell(value, stderr if isinstance(stderr, int | float) else 0)
    if type(value) is int:
        return count_cell(value)
    return Cell(drawing.name_of(value))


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
_MOST_COLUMNS = 5
_SEEDS = ("seed", "random_state", "sampler's seed")
_HASHES = ("fitted", "chip", "sampler's noise")
_NEVER_MINOR = ("data", _MODEL_RUN, "backend")
_LEADING = (*HEADLINES, "accuracy", "loader_fidelity", "evaluated_on")
_COSTS = ("seconds", "processor_seconds", "n_jobs", "n_points")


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
        return [name for name in self.metrics if name not in self._cost_names][:_MOST_MAIN_METRICS]

    @cached_property
    def main(self) -> list[str]:
        """The leading metrics with their companions."""
        return self.with_companions(self.leading)

    @cached_property
    def costs(self) -> list[str]:
        """What the finished runs recorded of the time and the jobs that they took."""
        recorded = [name for name in self._cost_names if drawing.is_measured(self.done, name)]
        return [name for name in recorded if name not in self.settings]

    @property
    def _cost_names(self) -> tuple[str, ...]:
        # A swept function has this column only if it returns it as a result.
        return _COSTS if self.kind == "function" else (*_COSTS, "total_repetitions")

    def companions(self, metric: str) -> list[str]:
        """The measured columns that belong beside a metric, such as its raw figure."""
        names = RAW.get(metric, ""), *FIGURES.get(metric, FigureSpec()).companions
        return [name for name in names if name and name in self.metrics]

    def with_companions(self, metrics: Iterable[str]) -> list[str]:
        """Each measured metric, then its companions, which stay even if it was withheld."""
        names = [name for metric in metrics for name in (metric, *self.companions(metric))]
        return [name for name in dict.fromkeys(names) if name in self.metrics]

    @cached_property
    def numeric(self) -> list[str]:
        """The metrics that finished runs measured as numbers."""
        return [name for name in self.metrics if drawing.has_numbers(self.done[name])]

    @cached_property
    def codes(self) -> pd.DataFrame:
        """A column for each setting that varies, whose values are numbered in order."""
        codes = _codes(self.runs[self.settings])
        return codes.loc[:, codes.any()]

    @cached_property
    def varied(self) -> list[str]:
        """The settings that tell the runs apart."""
        return list(self.codes.columns)

    @cached_property
    def factors(self) -> list[str]:
        """The varied settings other than seeds, over which runs count as repeats."""
        return [name for name in self.varied if name not in _SEEDS]

    @cached_property
    def minor(self) -> list[str]:
        """Settings that few runs change, which share a column so that the results stay in view."""
        if len(self.varied) <= _MOST_COLUMNS:
            return []
        n_usual = {name: self.codes[name].value_counts().max() for name in self.factors}
        ranked = sorted(self.factors, key=lambda name: (name not in _NEVER_MINOR, n_usual[name]))
        return [name for name in self.factors if name in ranked[_MOST_COLUMNS - 2 :]]

    @cached_property
    def usual(self) -> dict[str, str]:
        """The commonest value of each minor setting, as text."""
        usual = {}
        for name in self.minor:
            codes, values = drawing.categories(self.runs[name])
            usual[name] = values[np.bincount(codes).argmax()]
        return usual

    def unusual(self, run: Run) -> Run:
        """The minor settings in which a run departs from the commonest value."""
        return {
            name: run[name] for name in self.minor if drawing.name_of(run[name]) != self.usual[name]
        }

    def setting_headings(self, names: list[str]) -> list[str]:
        """The headings over these varied settings, of which the minor ones share the last."""
        own = [heading(name) for name in names if name not in self.minor]
        return [*own, "unusual settings"] if self.minor else own

    def in_order(self, runs: pd.DataFrame) -> list[Run]:
        """Some of these runs, in the order of their settings."""
        order = self.combinations(runs, self.varied).sort_values().index
        return rows_of(runs.loc[order])

    def combinations(self, runs: pd.DataFrame, names: list[str]) -> pd.Series:
        """For each run, the number of its combination of these varied settings, in their order."""
        if not names:
            return pd.Series(0, runs.index)
        return self.codes.loc[runs.index].groupby(names).ngroup()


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
    kinds = _kinds(runs[settings])
    names = [
        _FAMILY_NAMES.get(kind) or drawing.name_of(runs.at[row, kind])
        for row, kind in zip(runs.index, kinds, strict=True)
    ]
    found = []
    for (name, kind), rows in runs.groupby([pd.Series(names, runs.index), kinds]):
        used = rows.notna().any()
        measured = [metric for metric in metrics if used[metric] and metric not in never_listed]
        shown = _shown_settings(str(kind), rows, [setting for setting in settings if used[setting]])
        rows = rows.assign(**{new: shown[new] for new in map(str, shown) if new not in settings})
        found.append(Family(str(name), str(kind), rows, list(shown.columns), measured))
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


def _shown_settings(kind: str, runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A family's settings, with columns added for what else tells its runs apart."""
    settings = runs[names]
    if kind == "measurement":
        settings.insert(0, _MODEL_RUN, runs["parent_run_id"].str[:8])
    if kind != "function":
        settings = _without_redundant_hashes(_with_sampler_split(settings))
    if kind == "function" or ("data" in settings and kind != "measurement"):
        # The fingerprint changes with seeds and arguments too, so an edit shows only as a rerun.
        ages = _codes(settings).groupby(list(settings.columns)).cumcount(ascending=False)
        if ages.any():
            settings[DATA_OR_CODE] = ages.map(lambda age: f"older ({age})" if age else "latest")
    elif runs["data_fingerprint"].nunique() != 1:
        settings[DATA_OR_CODE] = runs["data_fingerprint"].str[:8]
    return settings


def _with_sampler_split(settings: pd.DataFrame) -> pd.DataFrame:
    """Splits a simulator into its seed, over which runs are repeats, and its noise."""
    if "sampler" in settings:
        # Any other sampler has a token, which stands for both.
        parts = [s if isinstance(s, dict) else {"noise": s} for s in settings.pop("sampler")]
        for name in ("seed", "noise"):
            values = [part.get(name) for part in parts]
            settings[f"sampler's {name}"] = pd.Series(values, settings.index, object)
    return settings


def _without_redundant_hashes(settings: pd.DataFrame) -> pd.DataFrame:
    """Leaves out each hash that is the same wherever the readable settings are."""
    readable = [name for name in settings.columns if name not in (*_HASHES, *_SEEDS)]
    if not readable:
        return settings
    alike = _codes(settings).groupby(readable)
    hashes = [name for name in _HASHES if name in settings and alike[name].nunique().max() == 1]
    return settings.drop(columns=hashes)


def _codes(settings: pd.DataFrame) -> pd.DataFrame:
    codes = {name: drawing.category_codes(column) for name, column in settings.items()}
    return pd.DataFrame(codes, settings.index)
