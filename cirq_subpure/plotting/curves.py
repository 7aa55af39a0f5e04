"""Plots of a loss over training, and of a metric over settings or angles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from cirq_subpure.arrays import Reals
from cirq_subpure.figures import RAW
from cirq_subpure.plotting import drawing

_MOST_POINTS = 1000
_RESTART_KEYS = ["run_id", "stage", "attempt", "restart"]
# What stands in for a column that the steps lack.
_DEFAULTS = dict.fromkeys([*_RESTART_KEYS, "step"], 0) | {"final": np.nan}
# Columns that number the restarts, and their unbroken stretches, and that mark the steps of an
# attempt that a later one replaced.
_RESTART = "__restart"
_STRETCH = "__stretch"
_IS_OUTDATED = "__is_outdated"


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
    Where a resumed run began a new attempt, the earlier ones are faint and never give its result.

    Args:
        steps: `Store.steps()`, or an estimator's `history_`.
        ax: Where to draw. A new figure by default.
        stage: The one stage to draw, such as `encoder`. By default each has its own line.
        x: `step`, or `total_repetitions` for the shots spent so far.
        y: The column to draw. A column `<y>_stderr` gives a single run its band.
        hue: A column whose values get a line each.
        log: Whether y is logarithmic. By default it is if the values span two decades.
    """
    steps = drawing.measured(_in_order(steps, stage, x, y, hue), x, y)
    if x == "total_repetitions" and not steps[x].any():
        raise ValueError("These steps used no shots, as on the exact backend. Pass x='step'.")
    ax = _draw_steps(steps, ax, x, y, hue=hue, log=log, pool=True)
    if x == "total_repetitions":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif x == "step":
        ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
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
    x_name = "angle movement in a step, |Δθ|₁ (rad)"
    if cumulative:
        x_name = "angle movement so far, Σ|Δθ|₁ (rad)"
        # Steps with no movement at all are refused, not drawn at 0.
        drawing.measured(steps, "movement")
        # Summed before any row is dropped, since the angles moved even where no loss was taken.
        steps["movement"] = np.nan_to_num(drawing.numbers(steps, "movement"))
        steps["movement"] = steps.groupby(_RESTART)["movement"].cumsum()
    steps = drawing.measured(steps, "movement", "loss")
    ax = _draw_steps(steps, ax, "movement", "loss", hue=hue, log=log, pool=False)
    ax.set_xlabel(x_name)
    return ax


def _in_order(steps: pd.DataFrame, stage: str | None, *needed: str | None) -> pd.DataFrame:
    """The steps of `stage`, or of all stages, sorted, with restarts and stretches numbered."""
    drawing.require(steps, *needed)
    if stage is not None:
        steps = drawing.rows_with(steps, "stage", stage)
    steps = steps.assign(**{name: value for name, value in _DEFAULTS.items() if name not in steps})
    steps = steps.sort_values(["run_id", "stage", "step"], ignore_index=True)
    steps[_RESTART] = drawing.combinations(steps, _RESTART_KEYS)
    steps[_STRETCH] = steps[_RESTART].diff().ne(0).cumsum()
    latest = steps.groupby(["run_id", "stage"])["attempt"].transform("max")
    steps[_IS_OUTDATED] = steps["attempt"].astype(float) < latest.astype(float)
    return steps


def _draw_steps(
    steps: pd.DataFrame,
    ax: Axes | None,
    x: str,
    y: str,
    *,
    hue: str | None,
    log: bool | None,
    pool: bool,
) -> Axes:
    """A line for each hue and stage. With `pool`, that of several runs is their median."""
    ax = drawing.axes(ax)
    keys = [] if hue is None else [hue]
    if hue != "stage" and steps["stage"].nunique() > 1:
        keys.append("stage")
    # More restarts than a legend can name read better in one colour.
    if not keys and 1 < _restarts(steps) <= drawing.MOST_IN_LEGEND:
        keys.append("restart")
    for label, rows in drawing.lines(ax, steps, *keys):
        draw = _draw_median if pool and drawing.n_runs(rows) > 1 else _draw_paths
        draw(ax, rows, x, y, label)
    _scale_y(ax, drawing.numbers(steps, y), log)
    drawing.finish(ax, x, y)
    drawing.legend(ax, ", ".join(keys))
    return ax


def _restarts(steps: pd.DataFrame) -> int:
    """How many restarts there are, if these are the steps of one run."""
    return steps["restart"].nunique() if drawing.n_runs(steps) == 1 else 0


def _draw_paths(ax: Axes, rows: pd.DataFrame, x: str, y: str, label: str) -> None:
    """One line, broken wherever training jumped to another start."""
    starts = np.flatnonzero(np.diff(rows[_STRETCH])) + 1
    measured = [drawing.numbers(rows, name) for name in (x, y, _IS_OUTDATED, "final")]
    broken = np.insert([*measured, drawing.errors(rows, y)], starts, np.nan, axis=1)
    places, every, outdated, final, errors = broken
    values = np.where(outdated, np.nan, every)
    ends = np.isnan([*places[1:], np.nan])
    (path,) = ax.plot(places, values, "o-", lw=1.1, ms=3.5, markevery=ends, label=label)
    drawing.band(ax, places, values - errors, values + errors)
    if 1 in outdated:
        ax.plot(places, np.where(outdated, every, np.nan), c=path.get_color(), lw=1.1, alpha=0.3)
        drawing.note(ax, "faint: before the run was resumed with a new attempt")
    if 1 in final:
        ax.plot(places, np.where(final == 1, values, np.nan), c=path.get_color(), lw=2.6)
    if 0 in final:
        drawing.note(ax, "thin: screening of starts")
    if (n_restarts := _restarts(rows)) > drawing.MOST_IN_LEGEND:
        drawing.note(ax, f"{n_restarts} restarts")


def _draw_median(ax: Axes, rows: pd.DataFrame, x: str, y: str, label: str) -> None:
    """The spread of each run's latest value, from where all of them have one."""
    runs = [run for _, run in drawing.groups(rows, "run_id")]
    # A new attempt may count its shots from where an earlier one had been.
    places = [np.maximum.accumulate(drawing.numbers(run, x)) for run in runs]
    grid = np.unique(np.concatenate(places))
    grid = grid[grid >= max(map(np.min, places))]
    grid = grid[drawing.spaced(len(grid), _MOST_POINTS)]
    curves = []
    for run, place in zip(runs, places, strict=True):
        latest = drawing.numbers(run, y)[np.searchsorted(place, grid, side="right") - 1]
        curves.append(np.where(grid > place[-1], _result(run, y), latest))
    drawing.spread_over_runs(ax, grid, curves, label=label)
    drawing.note(ax, "an ended run holds its result")
    if rows[_IS_OUTDATED].any():
        drawing.note(ax, "with the steps of attempts that were given up")


def _result(run: pd.DataFrame, y: str) -> float:
    """Where the run's best restart ended, which need not be the last one that it tried."""
    # The last attempt counts before the others, and within it the final steps before screening.
    rank = 2 * run[_IS_OUTDATED] + (drawing.numbers(run, "final") != 1)
    ends = run[rank == rank.min()].groupby(_STRETCH).tail(1)
    best = np.argmin(drawing.numbers(ends, "loss")) if "loss" in ends else -1
    return float(drawing.numbers(ends, y)[best])


def _scale_y(ax: Axes, values: Reals, log: bool | None) -> None:
    """Makes y logarithmic if asked, or if `values` span decades, and hides none of them.

    Rounding and shot noise give losses of zero and below. The axis is then linear around zero, as
    far out as that noise reaches.
    """
    sizes = np.abs(values[values != 0])
    if log is False or not sizes.size:
        return
    floor = max(sizes.min(), -values.min())
    spans_decades = values.max() >= 100 * floor
    if not (log or spans_decades):
        return
    if values.min() > 0:
        ax.set_yscale("log")
    else:
        bottom, top = np.ceil(np.log10([floor, sizes.max()]))
        stride = 1 + (top - bottom) // 6
        ax.set_yscale("symlog", linthresh=10**bottom, linscale=stride * 0.6)
        ticks = 10 ** np.arange(top, bottom - 1, -stride)
        ax.set_yticks([-ticks[-1], 0, *ticks])
        ax.autoscale(axis="y")
    if spans_decades:
        ax.set_yticks([], minor=True)


_MOST_MARKERS = 40
_MOST_DOTS = 500


def metric_against_setting(
    runs: pd.DataFrame,
    metric: str,
    setting: str,
    ax: Axes | None = None,
    *,
    hue: str | None = None,
) -> Axes:
    """The mean of a metric at each value of a setting, such as purity against depth or shots.

    Runs that agree in `setting` and `hue` are averaged, whatever else differs between them. The
    error is the standard error over those runs, or what a column `<metric>_stderr` implies if that
    is larger. Runs that did not finish or lack the metric are left out, and counted on the plot.
    A mitigated metric has its raw figure beside it, with hollow markers.

    Args:
        runs: `Store.runs()`, or what `sweep` returned.
        metric: The column on y.
        setting: The column on x. Numbers that span a factor of 50 get a logarithmic axis.
        ax: Where to draw. A new figure by default.
        hue: A column whose values get a line each.
    """
    drawing.require(runs, metric, setting, hue)
    runs, left_out = drawing.finished(runs, metric)
    ax = drawing.axes(ax)
    numeric = drawing.is_numeric(runs[setting])
    codes, values = drawing.categories(runs[setting])
    places = drawing.numbers(runs, setting) if numeric else codes.astype(float)
    lines = drawing.lines(ax, runs.reset_index(drop=True), hue)
    # Side by side within a category, so that no error bar hides another.
    shifts = np.linspace(-0.3, 0.3, len(lines) + 2)[1:-1] * (not numeric)
    for (label, rows), shift in zip(lines, shifts, strict=True):
        _draw_means(ax, rows, places[rows.index] + shift, metric, label, joined=numeric)
    if not numeric:
        drawing.name_ticks(ax.xaxis, values, room=52)
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif 0 < 50 * places.min() <= places.max() and _is_uneven(places):
        ax.set_xscale("log")
    elif (places % 1 == 0).all():
        ax.locator_params("x", integer=True, min_n_ticks=1)
    drawing.note(ax, left_out)
    # An estimator's own fit is evaluated there.
    if "train" in (splits := set(runs.get("evaluated_on", ()))):
        drawing.note(ax, "some " * (len(splits) > 1) + "on the training data")
    _finish_means(ax, setting, metric)
    drawing.legend(ax, hue)
    return ax


def landscape(
    scan: pd.DataFrame, ax: Axes | None = None, *, symbols: Sequence[str] | None = None
) -> Axes:
    """The purity over one scanned symbol as a curve, or over two as a map.

    Args:
        scan: A row for each point: the symbols' values, `purity`, and optionally `stderr`.
        ax: Where to draw. A new figure by default.
        symbols: The columns on x and y. By default, all others that vary.
    """
    drawing.require(scan, "purity")
    if symbols is None:
        others = [name for name in scan.columns if name not in ("purity", "stderr", "run_id")]
        symbols = [name for name in others if scan[name].nunique() > 1] or others
    symbols = [symbols] if isinstance(symbols, str) else list(symbols)
    if len(symbols) not in (1, 2):
        raise ValueError(f"A landscape has one or two axes, not {symbols}. Choose with symbols=.")
    drawing.require(scan, *symbols)
    scan = drawing.measured(scan, "purity", *symbols)
    places = [drawing.numbers(scan, name) for name in symbols]
    ax = drawing.axes(ax)
    if len(symbols) == 1:
        _draw_means(ax, scan, places[0], "purity", "", joined=True)
        _finish_means(ax, symbols[0], "purity")
        return ax
    summary = drawing.means(scan, "purity", places)
    grid = summary["mean"].unstack(level=0)
    mesh = ax.pcolormesh(grid.columns, grid.index, grid, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label="purity")
    x, y = map(drawing.axis_name, symbols)
    ax.set(xlabel=x, ylabel=y)
    if largest := summary["stderr"].max():
        drawing.note(ax, f"standard error up to {largest:.2g}")
    return ax


def _draw_means(
    ax: Axes, rows: pd.DataFrame, x: Reals, metric: str, label: str, *, joined: bool
) -> None:
    places, mean, _, stderr = drawing.means(rows, metric, [x]).reset_index().to_numpy().T
    joined = joined and len(places) > 1
    line = "-" * joined
    marker = "" if joined and len(places) > _MOST_MARKERS else "o"
    color = ax.plot(places, mean, marker + line, markersize=4.5, label=label)[0].get_color()
    if len(rows) > len(places):
        drawing.note(ax, "mean over runs")
    if joined:
        drawing.band(ax, places, mean - stderr, mean + stderr)
    elif stderr.any():
        ax.errorbar(places, mean, stderr, fmt="none", color=color, capsize=3)
        drawing.note(ax, drawing.ERROR)
    if drawing.has_numbers(rows, RAW.get(metric)):
        raw, _, stderr = drawing.means(rows, RAW[metric], [x]).to_numpy().T
        ax.errorbar(places, raw, stderr, fmt="o" + 2 * line, c=color, mfc="white", ms=4.5, lw=0.9)
        drawing.note(ax, "hollow: raw, without mitigation")
    if len(places) < len(rows) <= _MOST_DOTS:
        # Local optima split runs into clusters, which a mean alone would hide.
        ax.scatter(x, drawing.numbers(rows, metric), s=7, color=color, alpha=0.4, linewidths=0)


def _is_uneven(places: Reals) -> bool:
    gaps = np.diff(np.unique(places))
    return bool(gaps.max() > 3 * gaps.min())


def _finish_means(ax: Axes, x: str, y: str) -> None:
    """Also keeps values that differ by rounding alone from filling the axis like a trend."""
    drawing.finish(ax, x, y)
    low, high = ax.get_ylim()
    if high - low < 1e-6 * abs(high):
        ax.set_ylim(low - 0.01 * abs(high), high + 0.01 * abs(high), auto=None)
    ax.ticklabel_format(axis="y", useOffset=False)
