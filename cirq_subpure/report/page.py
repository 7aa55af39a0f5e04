"""The report's sections, and the page that holds them."""

import base64
import os
from collections import defaultdict
from collections.abc import Container
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from cirq_subpure.checks import clipped, counted
from cirq_subpure.estimates.summary import Comparison
from cirq_subpure.figures import FIGURES, RAW, FigureSpec, cost_text
from cirq_subpure.plotting import drawing, metric_against_setting
from cirq_subpure.plotting.drawing import Plot
from cirq_subpure.plotting.run_figures import run_figures
from cirq_subpure.report.family import (
    DATA_OR_CODE,
    MOST_ROWS,
    NOISE,
    NOT_SWEPT,
    Family,
    Run,
    families,
    heading,
    metric_cell,
    n_combinations,
    rows_of,
)
from cirq_subpure.report.verdict import verdicts
from cirq_subpure.store import Store

_MOST_VALUES = 12


def setting_values(family: Family) -> tuple[dict[str, list[str]], Run] | None:
    """The values of each setting that varies, and the value of each that all runs share."""
    if not family.settings:
        return None
    varied = {name: _values(family.runs[name]) for name in family.varied}
    return varied, _first_values(family.runs, family.settings, but=varied)


def _values(column: pd.Series) -> list[str]:
    names = list(map(drawing.name_of, drawing.categories(column)[1]))
    if len(names) > _MOST_VALUES:
        names[_MOST_VALUES - 2 :] = "…", f"{names[-1]} ({len(names):,} values)"
    return names


def _first_values(runs: pd.DataFrame, names: list[str], *, but: Container[str]) -> Run:
    return {name: runs[name].iloc[0] for name in names if name not in but}


def means_over_seeds(family: Family) -> tuple[list[Run], list[str], int] | None:
    """The means of the first combinations of settings, their metrics, and how many there are."""
    metrics = [name for name in family.with_companions(family.leading) if name in family.numeric]
    if not metrics or n_combinations(family.done, family.factors) == len(family.done):
        return None
    means = drawing.averaged(family.done, family.factors, metrics)
    rows = rows_of(means.head(MOST_ROWS))
    for row, name in product(rows, family.done[metrics].select_dtypes("integer")):
        if row[f"{name}_stderr"] == 0:
            row[name] = round(row[name])
    return rows, metrics, len(means)


def results(family: Family) -> list[Run]:
    """The latest finished runs, in the order of their settings."""
    return family.in_order(family.done.tail(MOST_ROWS))


def run_notes(family: Family) -> list[tuple[str, list[str]]]:
    """Each line of the runs' `notes` with the ids of the runs that have it, commonest first."""
    run_ids = defaultdict(list)
    for run_id, notes in family.done.reindex(columns=["run_id", "notes"]).dropna().to_numpy():
        lines = map(str, notes) if isinstance(notes, list) else str(notes).splitlines()
        for line in filter(str.strip, lines):
            run_ids[line].append(run_id)
    return sorted(run_ids.items(), key=lambda item: -len(item[1]))


def unfinished(family: Family) -> list[Run]:
    """The latest failed, interrupted and running runs, which no other section counts."""
    runs = family.runs.drop(family.done.index)
    # Each cause gets a row before any gets a second, so that a rare one is never crowded out.
    ranks = runs.groupby(["status", "error"], dropna=False).cumcount(ascending=False)
    return rows_of(runs.loc[ranks.nsmallest(MOST_ROWS).index].sort_index())


class BaselineTable(NamedTuple):
    """One of our metrics against its baselines.

    Attributes:
        metric: Our column.
        comparisons: By baseline, a row for every finished run that measured both figures.
        runs: The runs to list, which are those where we do worst.
        n_runs: How many runs have a comparison.
    """

    metric: str
    comparisons: dict[str, pd.DataFrame]
    runs: list[Run]
    n_runs: int


def baseline_table(family: Family, metric: str) -> BaselineTable | None:
    """One of our figures beside those of its baselines in `FIGURES` that some run measured."""
    done = family.done.set_index("run_id", drop=False)
    comparisons = {
        name: by_run
        for name in FIGURES[metric].baselines
        if {metric, name} <= set(family.numeric) and len(by_run := _compare(done, metric, name))
    }
    if not comparisons:
        return None
    leads = pd.concat(comparisons.values())["lead"].groupby("run_id", sort=False).min()
    worst = family.in_order(done.loc[leads.nsmallest(MOST_ROWS).index])
    return BaselineTable(metric, comparisons, worst, len(leads))


def _compare(runs: pd.DataFrame, ours: str, theirs: str) -> pd.DataFrame:
    """The attributes of a `Comparison`, for all the runs at once."""
    lead: Any = drawing.numbers(runs, ours) - drawing.numbers(runs, theirs)
    stderr: Any = np.hypot(drawing.errors(runs, ours), drawing.errors(runs, theirs))
    names = "lead", "wins", "loses", "is_within_error"
    columns = {name: getattr(Comparison(lead, stderr), name) for name in names}
    return pd.DataFrame(columns, runs.index).dropna()


_MOST_SETTINGS = 4
_MOST_METRICS = 3
_MOST_LINES = 8


class SweepPlots(NamedTuple):
    """The plots against one setting, and which runs they hold.

    Attributes:
        setting: The setting on x.
        plots: One for each leading metric.
        held: Settings that vary in the family, but have one value in these runs.
        pooled: Settings that vary among the runs of one point.
        n_left_out: Finished runs that have no other to be compared with.
    """

    setting: str
    plots: list[Plot]
    held: Run
    pooled: list[str]
    n_left_out: int


def data_url(plot: Plot) -> str:
    """Draws a plot, as an image that the page itself can hold."""
    return f"data:image/png;base64,{base64.b64encode(plot.png()).decode()}"


def sweep_plots(family: Family) -> tuple[list[SweepPlots], list[str]] | None:
    """The leading metrics against the first swept settings, and the names of the other ones."""
    leading = [name for name in family.leading if name in family.numeric]
    leading.sort(key=lambda name: FIGURES.get(name, FigureSpec()).plot_rank)
    metrics = family.with_companions(leading[:_MOST_METRICS])
    # A raw figure is drawn on the plot of its mitigated one.
    metrics = [name for name in metrics if name not in map(RAW.get, metrics)]
    if not (metrics and (swept := _swept(family))):
        return None
    # The numeric settings come first.
    settings = sorted(swept, key=lambda name: not drawing.is_numeric(swept[name].loc[:, name]))
    plotted = [_sweep(family, swept[name], name, metrics) for name in settings[:_MOST_SETTINGS]]
    return plotted, settings[_MOST_SETTINGS:]


def _swept(family: Family) -> dict[str, pd.DataFrame]:
    """For each setting, the runs that can be compared with another that differs in it alone."""
    runs = family.runs
    swept: dict[str, pd.DataFrame] = {}
    settings = [name for name in family.factors if name not in NOT_SWEPT]
    codes = pd.DataFrame(
        {name: drawing.categories(runs[name])[0] for name in family.factors}, runs.index
    )
    for setting in settings:
        rest = drawing.combinations(codes, codes.columns.drop(setting))
        n_values = codes[setting].where(runs["status"] == "done").groupby(rest).transform("nunique")
        if (n_values > 1).any():
            swept[setting] = runs[n_values > 1]
    # A zipped or random search changes several settings at once.
    return swept or {
        name: runs
        for name in settings
        if drawing.is_numeric(runs[name]) and family.done[name].nunique() > 2
    }


def _sweep(family: Family, runs: pd.DataFrame, setting: str, metrics: list[str]) -> SweepPlots:
    varying = [name for name in family.factors if n_combinations(runs, [name]) > 1]
    in_legend: list[str] = []
    pooled: list[str] = []
    # As many as a legend can tell apart, the data before all else.
    for name in sorted(varying, key=lambda name: name not in ("data", DATA_OR_CODE)):
        if name != setting:
            fits = n_combinations(runs, [*in_legend, name]) <= _MOST_LINES
            (in_legend if fits else pooled).append(name)
    hue = ", ".join(in_legend)
    if len(in_legend) > 1:
        texts = runs[in_legend].map(drawing.name_of).to_numpy()
        runs = runs.assign(**{hue: list(map(", ".join, texts))})
    done = runs[runs["status"] == "done"]
    plots = [
        Plot(
            f"{heading(metric)} against {heading(setting)}",
            partial(metric_against_setting, runs, metric, setting, hue=hue or None),
        )
        for metric in metrics
        if drawing.has_numbers(done, metric)
    ]
    held = _first_values(runs, family.factors, but=varying)
    return SweepPlots(setting, plots, held, pooled, len(family.done) - len(done))


def latest_run_plots(
    store: Store, families: list[Family], most: int
) -> tuple[list[tuple[Family, Run, list[Plot]]], int]:
    """The `most` latest finished runs with their plots, and how many could have been drawn."""
    # A user's function is not given the record, so its runs have nothing to draw.
    drawable = {
        row: each for each in families if each.kind != "function" for row in each.done.index
    }
    drawn = []
    for row in sorted(drawable, reverse=True)[:most]:
        run = drawable[row].done.loc[row].dropna().to_dict()
        drawn.append((drawable[row], run, list(run_figures(store, run["run_id"]).values())))
    return drawn, len(drawable)


_MOST_FAMILIES = 12
# Each section's title, its template in templates/sections, and what gathers its content.
# A template sees `content` and `family`.
_SECTIONS = (
    ("Settings", "settings.html", setting_values),
    ("Means over seeds", "means.html", means_over_seeds),
    ("Results", "results.html", results),
    (
        "Round-trip fidelity beside the baselines",
        "baselines.html",
        partial(baseline_table, metric="fidelity"),
    ),
    (
        "Test accuracy beside the baselines",
        "baselines.html",
        partial(baseline_table, metric="test_accuracy"),
    ),
    ("Remarks", "remarks.html", run_notes),
    ("Swept settings", "sweeps.html", sweep_plots),
    ("Runs that did not finish", "unfinished.html", unfinished),
)


def write(
    store: Store | str | os.PathLike[str],
    path: str | os.PathLike[str] = "report.html",
    *,
    figures: int = 4,
) -> Path:
    """Writes one HTML page that compares a store's runs, and needs no other file or network.

    It opens with which method suits each data set on each backend, for the latest six of those.
    Runs of different kinds are then reported apart, in twelve groups at most. Runs that differ only
    in their seed are averaged. A table has at most 100 rows, and says when it is cut short.

    Args:
        store: The store, or its path.
        path: The page. Its folder is made if missing, and an earlier page is replaced.
        figures: How many runs, from the latest back, have their own plots drawn.

    Returns:
        The page's path.

    Raises:
        FileNotFoundError: If there is no such store.
        ValueError: If it has no runs, or `path` does not end in `.html`.
    """
    path = Path(path).expanduser()
    store = Store(store)
    if path.suffix.lower() not in (".html", ".htm") or path.resolve() == store.path:
        raise ValueError(
            f"A report needs an .html file of its own, not {path}. Choose another name."
        )
    if figures < 0:
        raise ValueError(f"figures={figures} is negative. Pass 0 to draw no run's figures.")
    runs = store.runs()
    if runs.empty:
        raise ValueError(f"{store.path} has no runs to report. Record one with `subpure run`.")
    found = families(runs)
    shown = found[:_MOST_FAMILIES]
    template = _templates().get_template("page.html")
    html = template.render(
        store_name=store.path.name,
        runs=runs,
        n_families=len(found),
        verdicts=[verdicts(each) for each in found if each.kind == "run"],
        families={family: _sections(family) for family in shown},
        latest=latest_run_plots(store, shown, figures),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(html, encoding="utf-8", errors="backslashreplace")
    return path


def _sections(family: Family) -> list[tuple[str, str, object]]:
    """The title, template and content of each section that has something to show."""
    return [
        (title, template, content)
        for title, template, gather in _SECTIONS
        if (content := gather(family))
    ]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cirq_subpure.report"),
        # A store holds users' text, which must never become markup.
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Folding constants costs more in compilation than it saves in one rendering.
        optimized=False,
    )
    templates.globals.update(
        FIGURES=FIGURES,
        MOST_ROWS=MOST_ROWS,
        NOISE=NOISE,
        RAW_COLUMNS=RAW.values(),
        metric=metric_cell,
    )
    templates.filters.update(
        clipped=clipped,
        cost_text=cost_text,
        counted=counted,
        data_url=data_url,
        grouped="{:,}".format,
        heading=heading,
        name_of=drawing.name_of,
    )
    templates.tests.update(missing=drawing.is_missing)
    return templates
