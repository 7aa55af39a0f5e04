"""What the sections of settings, results, remarks and failures list. Each is empty if moot."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.report import cells
from cirq_subpure.report.cells import MOST_ROWS, Run
from cirq_subpure.report.family import Family, rows_of

_MOST_VALUES = 12


@dataclass(frozen=True)
class SettingValues:
    """The values of each setting that varies, and of each that all runs share."""

    varied: dict[str, list[str]]
    shared: Run


@dataclass(frozen=True)
class Mean:
    """A metric's mean over the `n_runs` runs that measured it."""

    cell: cells.Cell
    n_runs: int


@dataclass(frozen=True)
class Repeats:
    """Runs that differ only in their seed: the first, their number, and each metric's mean."""

    first: Run
    n_runs: int
    means: list[Mean]


@dataclass(frozen=True)
class MeansOverSeeds:
    """A table of means, whose `rows` are the first of `n_combinations`."""

    metrics: list[str]
    rows: list[Repeats]
    n_combinations: int


@dataclass(frozen=True)
class Results:
    """The latest finished runs, with the metrics to show at once and those to fold away."""

    runs: list[Run]
    main: list[str]
    others: list[str]


@dataclass(frozen=True)
class Remark:
    """A line of `notes`, and the runs that have it."""

    line: str
    run_ids: list[str]


def settings(family: Family) -> SettingValues | None:
    """The settings that differ between runs, and those that do not."""
    if not family.settings:
        return None
    (first,) = rows_of(family.runs.head(1))
    varied = {name: _values(family.runs[name]) for name in family.varied}
    shared = {name: first[name] for name in family.settings if name not in varied}
    return SettingValues(varied, shared)


def _values(column: pd.Series) -> list[str]:
    _, names = columns.categories(column)
    if len(names) <= _MOST_VALUES:
        return names
    return [*names[: _MOST_VALUES - 2], "…", f"{names[-1]} ({len(names):,} values)"]


def means_over_seeds(family: Family) -> MeansOverSeeds | None:
    """A row for each combination of settings, if some were repeated with other seeds."""
    done = family.done
    metrics = [name for name in family.main if name in family.numeric]
    combination = family.agreeing(done, family.factors)
    if not metrics or combination.is_unique:
        return None
    sizes = combination.value_counts().sort_index()
    shown = combination.drop_duplicates().sort_values().head(MOST_ROWS)
    means = [_means(done, name, combination) for name in metrics]
    rows = [
        Repeats(first, int(sizes.iloc[place]), [column[place] for column in means])
        for place, first in enumerate(rows_of(done.loc[shown.index]))
    ]
    return MeansOverSeeds(metrics, rows, len(sizes))


def _means(runs: pd.DataFrame, metric: str, combination: pd.Series) -> list[Mean]:
    """The metric's mean for each of the first combinations, in order."""
    summary = columns.means(runs, metric, [combination.to_numpy()])
    is_count = pd.api.types.is_integer_dtype(runs[metric])
    means = []
    for mean, stderr, n_runs in summary.to_numpy()[:MOST_ROWS]:
        is_whole = is_count and stderr == 0
        cell = cells.count(round(mean)) if is_whole else cells.estimate(mean, stderr)
        means.append(Mean(cell, int(n_runs)))
    return means


def results(family: Family) -> Results | None:
    """The latest finished runs, in the order of their settings."""
    if family.done.empty:
        return None
    shown = {*family.main, *family.costs}
    others = [name for name in family.with_companions(family.metrics) if name not in shown]
    return Results(family.in_order(family.done.tail(MOST_ROWS)), family.main, others)


def remarks(family: Family) -> list[Remark]:
    """What the runs themselves had to say, each line once and the commonest first."""
    if "notes" not in family.done:
        return []
    noted = family.done[["run_id", "notes"]].dropna()
    run_ids = defaultdict(list)
    for run_id, notes in noted.to_numpy().tolist():
        lines = map(str, notes) if isinstance(notes, list) else str(notes).splitlines()
        for line in lines:
            run_ids[line].append(run_id)
    found = [Remark(line, ids) for line, ids in run_ids.items() if line.strip()]
    return sorted(found, key=lambda remark: -len(remark.run_ids))


def unfinished(family: Family) -> list[Run]:
    """The latest failed, interrupted and running runs, which no other section counts."""
    runs = family.runs[family.runs["status"] != "done"]
    if runs.empty:
        return []
    causes = runs["error"].fillna(runs["status"])
    # Each cause gets a row before any gets a second, so that a rare one is never crowded out.
    turn = causes.groupby(causes).cumcount(ascending=False)
    shown = turn.sort_values(kind="stable").index[:MOST_ROWS]
    return rows_of(runs.loc[shown.sort_values()])
