"""Runs of one kind, and what differs between them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.store.frames import HEADLINE_METRICS, RUN_COLUMNS

CONTENT = "data or code"
_MOST_COLUMNS = 5
_SEEDS = ("seed", "random_state")


@dataclass(frozen=True, eq=False)
class Family:
    """Runs that have settings and metrics in common, because the same code made them.

    Attributes:
        name: The command, function or estimator that made them.
        runs: Their rows of `Store.runs()`.
        settings: The columns that are their settings.
        metrics: The columns that some run measured, without standard errors and notes.
    """

    name: str
    runs: pd.DataFrame
    settings: list[str]
    metrics: list[str]

    @cached_property
    def done(self) -> pd.DataFrame:
        """The runs that finished."""
        return self.runs[self.runs["status"] == "done"]

    @cached_property
    def numeric(self) -> list[str]:
        """The metrics that finished runs measured as numbers."""
        return [
            name
            for name in self.metrics
            if pd.api.types.is_numeric_dtype(self.done[name].dropna().infer_objects())
            and pd.notna(columns.numbers(self.done, name)).any()
        ]

    @cached_property
    def codes(self) -> pd.DataFrame:
        """A column for each setting that varies, whose values are numbered in order."""
        codes = _numbered(self.runs, self.settings)
        return codes[[name for name in codes.columns if codes[name].any()]]

    @property
    def varied(self) -> list[str]:
        """The settings that tell the runs apart."""
        return list(self.codes.columns)

    @property
    def factors(self) -> list[str]:
        """The varied settings other than seeds, over which runs count as repeats."""
        return [name for name in self.varied if name not in _SEEDS]

    @cached_property
    def usual(self) -> dict[str, str]:
        """The commonest value of each varied setting, as text."""
        return {
            name: columns.categories(self.runs[name])[1][self.codes[name].mode()[0]]
            for name in self.varied
        }

    @cached_property
    def minor(self) -> list[str]:
        """Settings that few runs change, which share a column so that the results stay in view."""
        if len(self.varied) <= _MOST_COLUMNS:
            return []
        changes = {
            name: len(self.runs) - self.codes[name].value_counts().iloc[0] for name in self.factors
        }
        ranked = sorted(self.factors, key=lambda name: (name != "data", -changes[name]))
        lesser = ranked[_MOST_COLUMNS - 2 :]
        return [name for name in self.factors if name in lesser]

    def agreeing(self, runs: pd.DataFrame, names: list[str]) -> "pd.Series[int]":
        """A number for each run, shared by those that agree in these varied settings."""
        if not names:
            return pd.Series(0, runs.index)
        return self.codes.loc[runs.index].groupby(names).ngroup()


def families(runs: pd.DataFrame) -> list[Family]:
    """The families of `Store.runs()`, largest first."""
    # Settings lie between the fixed columns and the metrics.
    names = [str(name) for name in runs.columns if name not in RUN_COLUMNS]
    first_metric = names.index(HEADLINE_METRICS[0])
    settings, metrics = names[:first_metric], names[first_metric:]
    # Later rules win, since a user's function may well take a `model` or `data`.
    makers = pd.Series("Runs", runs.index)
    if "data" in settings:
        makers = makers.mask(runs["data"].notna(), "subpure run")
    for kind in ("model", "function"):
        if kind in settings:
            makers = makers.mask(runs[kind].notna(), runs[kind].map(columns.name_of))
    found = []
    for maker, rows in runs.groupby(makers):
        used = rows.notna().any()
        measured = [name for name in metrics if used[name] and not _is_remark(name, metrics)]
        rows, own = _told_apart(rows, [name for name in settings if used[name]])
        found.append(Family(str(maker), rows, own, measured))
    return sorted(found, key=lambda family: -len(family.runs))


def _told_apart(runs: pd.DataFrame, settings: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Adds a setting for any difference in data or code that the real settings do not show."""
    if not {"data", "function"} & set(settings):
        if runs["data_fingerprint"].nunique() == 1:
            return runs, settings
        return runs.assign(**{CONTENT: runs["data_fingerprint"].str[:8]}), [*settings, CONTENT]
    # Here the fingerprint changes with seeds and arguments too, so an edit shows only as a rerun.
    age = _numbered(runs, settings).groupby(settings).cumcount(ascending=False)
    if not age.any():
        return runs, settings
    ages = age.map(lambda edits: f"older ({edits})" if edits else "latest")
    return runs.assign(**{CONTENT: ages}), [*settings, CONTENT]


def _numbered(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: columns.categories(runs[name])[0] for name in names}, runs.index)


def _is_remark(name: str, metrics: list[str]) -> bool:
    return name == "notes" or (name.endswith("_stderr") and name.removesuffix("_stderr") in metrics)
