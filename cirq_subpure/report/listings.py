"""The sections that list settings, results, remarks and failures. Each is empty if moot."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.report import cells
from cirq_subpure.report.family import Family
from cirq_subpure.report.markup import MOST_ROWS, Content, aside, left_out, shortened, table, tag
from cirq_subpure.store.frames import HEADLINE_METRICS

_MOST_VALUES = 12
_MOST_MAIN_METRICS = 6
_MOST_METRICS = 40


def what_varies(family: Family) -> list[Element]:
    """The settings that differ between runs, and those that do not."""
    parts = []
    run = family.runs.head(1).to_dict("records")[0]
    if family.varied:
        rows: list[list[Content]] = [[name, _values(family.runs[name])] for name in family.varied]
        for row, name in zip(rows, family.varied, strict=True):
            if family.minor:
                row.append(cells.setting(family.usual[name]) if name in family.minor else "")
        parts.append(table(["setting", "values"] + ["usually"] * bool(family.minor), rows))
    if shared := [name for name in family.settings if name not in family.varied]:
        parts.append(tag("p", "In every run: ", cells.assignments(run, shared, 80), kind="aside"))
    return parts


def _values(column: "pd.Series[Any]") -> Content:
    names = columns.categories(column)[1]
    if len(names) > _MOST_VALUES:
        names[_MOST_VALUES - 2 :] = ["…", f"{names[-1]} ({len(names):,} values)"]
    return cells.listed(shortened(name, 80) for name in names)


def main_metrics(family: Family) -> list[str]:
    """The method's own metrics, and on which split, or else the first few of the user's."""
    if "function" in family.settings:
        return family.metrics[:_MOST_MAIN_METRICS]
    headline = [name for name in family.metrics if name in (*HEADLINE_METRICS, "evaluated_on")]
    return headline or family.metrics[:_MOST_MAIN_METRICS]


def numeric_metrics(family: Family) -> list[str]:
    """Those of the main metrics that can be averaged."""
    return [name for name in main_metrics(family) if name in family.numeric]


def means_over_seeds(family: Family) -> list[Element]:
    """A row for each combination of settings, if some were repeated with other seeds."""
    runs, metrics = family.done, numeric_metrics(family)
    group = family.agreeing(runs, family.factors)
    if not metrics or not group.duplicated().any():
        return []
    means = [columns.means(runs, name, [group.to_numpy()]) for name in metrics]
    sizes = group.value_counts()
    rows = []
    for index, key in group.drop_duplicates().sort_values().head(MOST_ROWS).items():
        run = runs.loc[[index]].to_dict("records")[0]
        figures = [_mean(sizes[key], *summary.loc[key].to_numpy()) for summary in means]
        rows.append([*cells.settings(family, run, family.factors), f"{sizes[key]:,}", *figures])
    head = [*cells.setting_heads(family, family.factors), "runs", *map(cells.heading, metrics)]
    return [
        aside(
            "Finished runs that differ only in their seed. ± is the standard error over those "
            "runs, or what their own errors imply if that is larger."
        ),
        table(head, rows),
        *left_out(len(sizes), "combination", "the first in the order of their settings"),
    ]


def _mean(size: int, mean: float, stderr: float, count: float) -> Content:
    fewer = f" (of {count:.0f})" if 0 < count < size else ""
    return tag("span", cells.estimate(mean, stderr), fewer)


def results(family: Family) -> list[Element]:
    """A row for each finished run, with the lesser metrics folded away."""
    if family.done.empty:
        return []
    latest = family.done.tail(MOST_ROWS)
    runs = latest.loc[family.agreeing(latest, family.varied).sort_values().index].to_dict("records")

    def listing(metrics: list[str]) -> Element:
        head = ["run", *cells.setting_heads(family, family.varied), *map(cells.heading, metrics)]
        rows = (
            [
                cells.run_id(run["run_id"]),
                *cells.settings(family, run, family.varied),
                *(cells.metric(run, name) for name in metrics),
            ]
            for run in runs
        )
        return table(head, rows)

    main = main_metrics(family)
    others = [name for name in family.metrics if name not in main]
    return [
        aside("± is one standard error, as the run recorded it. A dash means not measured."),
        listing(main),
        *left_out(len(family.done), "finished run", "the latest. Store.runs() has them all"),
        tag(
            "details",
            tag("summary", "Time and other metrics"),
            listing(["seconds", *others[:_MOST_METRICS]]),
            *left_out(len(others), "other metric", "the first", most=_MOST_METRICS),
        ),
    ]


def remarks(family: Family) -> list[Element]:
    """What the runs themselves had to say, each line once."""
    if "notes" not in family.done:
        return []
    noted = family.done.dropna(subset="notes")
    said = [
        (line, run_id)
        for run_id, notes in zip(noted["run_id"], noted["notes"], strict=True)
        for line in (map(str, notes) if isinstance(notes, list) else str(notes).splitlines())
        if line.strip()
    ]
    lines = _gathered(said)
    rows = ([shortened(line, 600), cells.run_ids(ids)] for line, ids in lines[:MOST_ROWS])
    listing = [table(["remark", "runs"], rows), *left_out(len(lines), "remark", "the commonest")]
    return listing if lines else []


def unfinished(family: Family) -> list[Element]:
    """Failed, interrupted and running runs, which no other section counts."""
    runs = family.runs[family.runs["status"] != "done"]
    if runs.empty:
        return []
    causes = runs["error"].fillna(runs["status"])
    # Each cause gets a row before any gets a second, so that a rare one is never crowded out.
    turn = causes.groupby(causes).cumcount(ascending=False)
    shown = runs.loc[turn.sort_values(kind="stable").index[:MOST_ROWS].sort_values()]
    rows = (
        [
            cells.run_id(run["run_id"]),
            *cells.settings(family, run, family.varied),
            run["status"],
            shortened(run["error"], 600) if isinstance(run["error"], str) else "",
        ]
        for run in shown.to_dict("records")
    )
    return [
        aside("These are in no table or plot above. Running the same command again takes them up."),
        table(["run", *cells.setting_heads(family, family.varied), "status", "error"], rows),
        *left_out(len(runs), "unfinished run", "the latest with each error"),
    ]


def _gathered(said: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    runs = defaultdict(list)
    for line, run_id in said:
        runs[line].append(run_id)
    return sorted(runs.items(), key=lambda item: -len(item[1]))
