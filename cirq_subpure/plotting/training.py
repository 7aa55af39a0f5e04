"""Plots of `Store.steps()` and of an estimator's `history_`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from cirq_subpure.plotting import columns, drawing
from cirq_subpure.plotting.columns import Floats

_MOST_POINTS = 1000
# A column that numbers the unbroken stretches of one run, stage and restart.
_STRETCH = "__stretch"


def training_curves(
    steps: pd.DataFrame,
    ax: Axes | None = None,
    *,
    stage: str | None = None,
    x: str = "step",
    y: str = "loss",
    hue: str | None = None,
    log: bool | None = None,
) -> Axes:
    """The loss at each step of training.

    One run is drawn with a line for each restart. Several are drawn as their median inside their
    range, and a run that has ended holds its result, so that the slow ones do not take over.

    Args:
        steps: `Store.steps()`, or an estimator's `history_`.
        ax: Where to draw. A new figure by default.
        stage: The one stage to draw, such as `encoder`. By default each has its own line.
        x: `step`, or `total_repetitions` for the shots spent so far.
        y: The column to draw. A column `<y>_stderr` gives a single run its band.
        hue: A column whose values get a line each.
        log: Whether y is logarithmic. By default it is if the values span two decades.
    """
    steps = columns.measured(_in_order(steps, stage, x, y, hue), x, y)
    if x == "total_repetitions" and not columns.numbers(steps, x).any():
        raise ValueError("These steps used no shots, as on the exact backend. Pass x='step'.")
    ax = drawing.axes(ax)
    lines, title = _lines(steps, hue)
    notes = []
    for (label, rows), color in zip(lines, drawing.colors(len(lines)), strict=True):
        runs = [run for _, run in columns.groups(rows, ["run_id"])]
        if len(runs) > 1:
            grid, curves = _on_one_grid(runs, x, y)
            notes.append(drawing.spread_over_runs(ax, grid, curves, label=label, color=color))
            notes.append("an ended run holds its result")
        else:
            notes += _draw_paths(ax, rows, x, y, label=label, color=color)
    if x == "total_repetitions":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif x == "step":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    drawing.scale_y(ax, columns.numbers(steps, y), log)
    drawing.label_axes(ax, x, y)
    drawing.annotate(ax, notes)
    drawing.legend(ax, title)
    return ax


def cost_against_movement(
    steps: pd.DataFrame,
    ax: Axes | None = None,
    *,
    stage: str | None = None,
    cumulative: bool = True,
    hue: str | None = None,
    log: bool | None = None,
) -> Axes:
    """The loss against how far the angles have moved, as in the paper's Figs. 5, 7 and 9.

    Every run and restart has a path of its own, which ends in a dot.

    Args:
        steps: `Store.steps()`, or an estimator's `history_`.
        ax: Where to draw. A new figure by default.
        stage: The one stage to draw, such as `encoder`. By default each has its own colour.
        cumulative: Whether x sums the L1 changes since the restart began, or is each step's own.
        hue: A column whose values get a colour each.
        log: Whether y is logarithmic. By default it is if the losses span two decades.
    """
    steps = _in_order(steps, stage, "movement", "loss", hue)
    if cumulative:
        # Summed before any row is dropped, since the angles moved even where no loss was taken.
        keys = [steps[key].to_numpy() for key in ("run_id", "stage", "restart") if key in steps]
        moves = pd.Series(np.nan_to_num(columns.numbers(steps, "movement")))
        totals = moves.groupby(keys, dropna=False).cumsum() if keys else moves.cumsum()
        columns.measured(steps, "movement")
        steps = steps.assign(movement=totals.to_numpy())
    steps = columns.measured(steps, "movement", "loss")
    ax = drawing.axes(ax)
    lines, title = _lines(steps, hue)
    notes = []
    for (label, rows), color in zip(lines, drawing.colors(len(lines)), strict=True):
        notes += _draw_paths(ax, rows, "movement", "loss", label=label, color=color)
    drawing.scale_y(ax, columns.numbers(steps, "loss"), log)
    x_name = "angle movement so far, Σ|Δθ|₁" if cumulative else "angle movement in a step, |Δθ|₁"
    drawing.label_axes(ax, f"{x_name} (rad)", "loss")
    drawing.annotate(ax, notes)
    drawing.legend(ax, title)
    return ax


def _in_order(steps: pd.DataFrame, stage: str | None, *needed: str | None) -> pd.DataFrame:
    columns.require(steps, *needed, None if stage is None else "stage")
    if stage is not None:
        stages = list(steps["stage"].unique())
        if stage not in stages:
            raise ValueError(f"No step is of the stage {stage!r}. Choose one of {stages}.")
        steps = steps[steps["stage"] == stage]
    steps = steps.sort_values([key for key in ("run_id", "stage", "step") if key in steps])
    keys = [key for key in ("run_id", "stage", "restart") if key in steps]
    codes = np.array([np.zeros(len(steps)), *(columns.categories(steps[key])[0] for key in keys)])
    return steps.assign(**{_STRETCH: np.diff(codes, prepend=0).any(axis=0).cumsum()})


def _lines(
    steps: pd.DataFrame, hue: str | None
) -> tuple[list[tuple[str | None, pd.DataFrame]], str | None]:
    """The label and rows of each colour, and the legend's title. Stages are never mixed."""
    keys = [] if hue is None else [hue]
    if hue != "stage" and "stage" in steps and steps["stage"].nunique() > 1:
        keys.append("stage")
    # More restarts than a legend can name read better in one colour.
    if not keys and 1 < _restarts(steps) <= drawing.MOST_IN_LEGEND:
        keys = ["restart"]
    lines = [
        (drawing.plain(", ".join(values)) or None, rows)
        for values, rows in columns.groups(steps, keys)
    ]
    return lines, ", ".join(keys) or None


def _restarts(steps: pd.DataFrame) -> int:
    """How many restarts there are, if these are the steps of one run."""
    is_one_run = "run_id" not in steps or steps["run_id"].nunique() == 1
    return steps["restart"].nunique() if is_one_run and "restart" in steps else 0


def _draw_paths(ax: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> list[str]:
    """One line, broken wherever training jumped to another start."""
    starts = np.flatnonzero(np.diff(rows[_STRETCH])) + 1
    places, values, errors, final = (
        np.insert(column, starts, np.nan)
        for column in (
            *(columns.numbers(rows, name) for name in (x, y)),
            columns.errors(rows, y),
            columns.numbers(rows, "final") if "final" in rows else np.zeros(len(rows)),
        )
    )
    ends = np.flatnonzero(np.isnan([*places[1:], np.nan])).tolist()
    (line,) = ax.plot(places, values, "o-", linewidth=1.1, markersize=3.5, markevery=ends, **style)
    notes = [f"{count} restarts"] if (count := _restarts(rows)) > drawing.MOST_IN_LEGEND else []
    if drawing.band(ax, places, values - errors, values + errors, line.get_color()):
        notes.append(drawing.ERROR)
    if (final == 1).any():
        ax.plot(places, np.where(final == 1, values, np.nan), color=line.get_color(), linewidth=2.6)
    return notes + (["thin: screening of starts"] if "final" in rows and 0 in final else [])


def _on_one_grid(runs: list[pd.DataFrame], x: str, y: str) -> tuple[Floats, list[Floats]]:
    """Each run's latest value at common places, from where all of them have one."""
    places = [columns.numbers(run, x) for run in runs]
    grid = np.unique(np.concatenate(places))
    grid = grid[grid >= max(place[0] for place in places)]
    grid = grid[drawing.spaced(len(grid), _MOST_POINTS)]
    curves = []
    for run, place in zip(runs, places, strict=True):
        latest = columns.numbers(run, y)[np.searchsorted(place, grid, side="right") - 1]
        curves.append(np.where(grid > place[-1], _result(run, y), latest))
    return grid, curves


def _result(run: pd.DataFrame, y: str) -> float:
    """Where the run's best restart ended, which need not be the last one that it tried."""
    if "final" in run and (final := columns.numbers(run, "final") == 1).any():
        run = run[final]
    ends = run.groupby(_STRETCH).tail(1)
    best = np.argmin(columns.numbers(ends, "loss")) if "loss" in ends else -1
    return float(columns.numbers(ends, y)[best])
