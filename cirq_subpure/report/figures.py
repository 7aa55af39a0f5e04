"""The sections that are plots: metrics over swept settings, and the figures of single runs."""

from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element

import pandas as pd

from cirq_subpure.plotting import columns, metric_against_setting, rendering
from cirq_subpure.plotting.drawing import counted
from cirq_subpure.plotting.run_figures import run_figures
from cirq_subpure.report import cells
from cirq_subpure.report.family import CONTENT, Family
from cirq_subpure.report.listings import numeric_metrics
from cirq_subpure.report.markup import aside, left_out, picture, tag
from cirq_subpure.store import Store

_MOST_SETTINGS = 4
_MOST_METRICS = 3
_MOST_LINES = 8


def sweeps(family: Family) -> list[Element]:
    """The leading metrics against each setting that was swept."""
    metrics = numeric_metrics(family)
    # Input purity is the data's, and acceptance matters less than the rest.
    metrics = sorted(metrics, key=lambda name: (name == "input_purity", name == "acceptance"))
    swept = _swept(family) if metrics else {}
    parts = []
    for setting, runs in list(swept.items())[:_MOST_SETTINGS]:
        others = [name for name in family.factors if name != setting]
        others = [name for name in others if family.codes.loc[runs.index, name].nunique() > 1]
        apart = _lines(family, runs, others)
        hue = ", ".join(apart) or None
        if len(apart) > 1:
            values = zip(*(runs[name].map(columns.name_of) for name in apart), strict=True)
            runs = runs.assign(**{", ".join(apart): list(map(", ".join, values))})
        plots = []
        for metric in metrics[:_MOST_METRICS]:
            if pd.notna(columns.numbers(runs[runs["status"] == "done"], metric)).any():
                title = f"{cells.heading(metric)} against {cells.heading(setting)}"
                draw = partial(metric_against_setting, runs, metric, setting, hue=hue)
                plots.append(picture(rendering.png(draw, title), title))
        parts.append(tag("h4", setting))
        if fixed := [name for name in family.factors if name not in (setting, *others)]:
            held = cells.assignments(runs.head(1).to_dict("records")[0], fixed)
            parts.append(tag("p", "Only the runs with ", held, kind="aside"))
        if alone := len(family.done) - (runs["status"] == "done").sum():
            parts.append(aside(f"Left out, with no run to compare with: {counted(alone, 'run')}."))
        if pooled := [name for name in others if name not in apart]:
            parts.append(aside(f"Each point averages runs that differ in {', '.join(pooled)}."))
        parts.append(tag("div", *plots, kind="plots"))
    unplotted = ", ".join(list(swept)[_MOST_SETTINGS:])
    return parts + left_out(len(swept), "swept setting", f"not {unplotted}", most=_MOST_SETTINGS)


def _swept(family: Family) -> dict[str, pd.DataFrame]:
    """For each setting, the runs that can be compared with another that differs in it alone."""
    runs, done = family.runs, family.runs["status"] == "done"
    swept = {}
    for setting in family.factors:
        rest = family.agreeing(runs, [name for name in family.factors if name != setting])
        values = family.codes[setting].where(done).groupby(rest).transform("nunique")
        if setting != CONTENT and (values > 1).any():
            swept[setting] = runs[values > 1]
    if not swept:
        # A zipped or random search changes several settings at once.
        swept = {
            name: runs
            for name in family.factors
            if columns.is_numeric(runs[name]) and family.done[name].nunique() > 2
        }
    return dict(sorted(swept.items(), key=lambda item: not columns.is_numeric(item[1][item[0]])))


def _lines(family: Family, runs: pd.DataFrame, others: list[str]) -> list[str]:
    """As many of the other settings as a legend can tell apart, the data before all else."""
    apart: list[str] = []
    for name in sorted(others, key=lambda name: name not in ("data", CONTENT)):
        if family.agreeing(runs, [*apart, name]).nunique() <= _MOST_LINES:
            apart.append(name)
    return apart


def single_runs(store: Store, families: Sequence[Family], most: int) -> list[Element]:
    """The figures of the latest finished runs."""
    # A user's function is not given the record, so its runs have nothing to draw.
    drawable = [family for family in families if "function" not in family.settings]
    runs = [(index, family) for family in drawable for index in family.done.index]
    parts = left_out(
        len(runs), "finished run", "the latest. Ask for more with --figures", most=most
    )
    for index, family in sorted(runs, key=lambda run: -run[0])[:most]:
        run = family.done.loc[[index]].to_dict("records")[0]
        plots = [picture(each.png(), each.title) for each in run_figures(store, run["run_id"])]
        names = [name for name in family.settings if name in family.varied or name == "data"]
        names = [name for name in names if pd.isna(run[name]) is not True]
        parts.append(tag("h3", cells.run_id(run["run_id"]), f" · {family.name}"))
        parts.append(tag("p", cells.assignments(run, names), kind="aside"))
        parts.append(tag("div", *plots, kind="plots") if plots else aside("Nothing to draw."))
    return parts
