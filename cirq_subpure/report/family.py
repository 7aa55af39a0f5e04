"""Runs of one kind, and what differs between them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.store.frames import HEADLINE_METRICS, RUN_COLUMNS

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
    def codes(self) -> pd.DataFrame:
        """A column for each setting that varies, whose values are numbered in order."""
        names = [*self.settings, "data_fingerprint"]
        codes = pd.DataFrame(
            {name: columns.categories(self.runs[name])[0] for name in names}, self.runs.index
        )
        # The fingerprint matters only where no setting accounts for it, as after editing a file.
        named = "data" in self.settings or "function" in self.settings
        if named and not codes.duplicated(self.settings).any():
            codes = codes[self.settings]
        return codes[[name for name in codes.columns if codes[name].any()]]

    @property
    def varied(self) -> list[str]:
        """The settings that tell the runs apart."""
        return list(self.codes.columns)

    @property
    def factors(self) -> list[str]:
        """The varied settings other than seeds, over which runs count as repeats."""
        return [name for name in self.varied if name not in _SEEDS]

    def agreeing(self, runs: pd.DataFrame, names: list[str]) -> "pd.Series[int]":
        """A number for each run, shared by those that agree in these varied settings."""
        if not names:
            return pd.Series(0, runs.index)
        return self.codes.loc[runs.index].groupby(names).ngroup()


def families(runs: pd.DataFrame) -> list[Family]:
    """The families of `Store.runs()`, the one with the latest run first."""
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
        found.append(Family(str(maker), rows, [name for name in settings if used[name]], measured))
    return sorted(found, key=lambda family: -family.runs.index[-1])


def _is_remark(name: str, metrics: list[str]) -> bool:
    return name == "notes" or (name.endswith("_stderr") and name.removesuffix("_stderr") in metrics)
