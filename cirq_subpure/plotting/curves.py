"""Plots of a loss over training, and of a metric over settings or angles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from cirq_subpure.arrays import Reals
from cirq_subpure.figures import RAW
from cirq_subpure.plotting import drawing

_MOST_POINTS = 1000
# A column that numbers the unbroken stretches of one run, stage, attempt and restart.
_STRETCH = "__stretch"
_STRETCH_KEYS = ["run_id", "stage", "attempt", "restart"]
# What stands in for a column that the steps lack.
_DEFAULTS = dict.fromkeys([*_STRETCH_KEYS, "step"], 0) | {"final": np.nan}
# A column that marks the steps of an attempt that a later one replaced.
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
    if x == "total_repetitions" and not drawing.numbers(steps, x).any():
        raise ValueError("These steps used no shots, as on the exact backend. Pass x='step'.")
    ax = drawing.axes(ax)
    keys, notes = _line_keys(steps, hue), []
    for style, rows in drawing.styled_groups(steps, keys):
        runs = [run for _, run in drawing.groups(rows, ["run_id"])]
        if len(runs) > 1:
            grid, curves = _on_one_grid(runs, x, y)
            notes.append(drawing.spread_over_runs(ax, grid, curves, style))
            notes.append("an ended run holds its result")
            if rows[_IS_OUTDATED].any():
                notes.append("with the steps of attempts that were given up")
        else:
            notes += _draw_paths(ax, rows, x, y, style)
    if x == "total_repetitions":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif x == "step":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    drawing.scale_y(ax, drawing.numbers(steps, y), log)
    drawing.finish(ax, x, y, notes)
    drawing.legend(ax, ", ".join(keys) or None)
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
        # Steps with no movement at all are refused, not drawn at 0.
        drawing.measured(steps, "movement")
        # Summed before any row is dropped, since the angles moved even where no loss was taken.
        steps["movement"] = np.nan_to_num(drawing.numbers(steps, "movement"))
        steps["movement"] = steps.groupby(_STRETCH_KEYS, dropna=False)["movement"].cumsum()
    steps = drawing.measured(steps, "movement", "loss")
    ax = drawing.axes(ax)
    keys, notes = _line_keys(steps, hue), []
    for style, rows in drawing.styled_groups(steps, keys):
        notes += _draw_paths(ax, rows, "movement", "loss", style)
    drawing.scale_y(ax, drawing.numbers(steps, "loss"), log)
    x_name = "angle movement so far, Σ|Δθ|₁" if cumulative else "angle movement in a step, |Δθ|₁"
    drawing.finish(ax, f"{x_name} (rad)", "loss", notes)
    drawing.legend(ax, ", ".join(keys) or None)
    return ax


def _in_order(steps: pd.DataFrame, stage: str | None, *needed: str | None) -> pd.DataFrame:
    """The steps of `stage`, or of all stages, sorted and with their stretches numbered."""
    drawing.require(steps, *needed)
    if stage is not None:
        steps = drawing.rows_with(steps, "stage", stage)
    steps = steps.assign(**{name: value for name, value in _DEFAULTS.items() if name not in steps})
    steps = steps.sort_values(["run_id", "stage", "step"], ignore_index=True)
    codes = [drawing.category_codes(steps[key]) for key in _STRETCH_KEYS]
    steps[_STRETCH] = np.diff(codes, prepend=-1).any(axis=0).cumsum()
    attempts = pd.Series(drawing.numbers(steps, "attempt"))
    latest = attempts.groupby([steps["run_id"], steps["stage"]]).transform("max")
    steps[_IS_OUTDATED] = attempts < latest
    return steps


def _line_keys(steps: pd.DataFrame, hue: str | None) -> list[str]:
    """The columns whose values get a line each. Stages are never mixed."""
    keys = [] if hue is None else [hue]
    if hue != "stage" and steps["stage"].nunique() > 1:
        keys.append("stage")
    # More restarts than a legend can name read better in one colour.
    if not keys and 1 < _restarts(steps) <= drawing.MOST_IN_LEGEND:
        return ["restart"]
    return keys


def _restarts(steps: pd.DataFrame) -> int:
    """How many restarts there are, if these are the steps of one run."""
    return steps["restart"].nunique() if drawing.n_runs(steps) == 1 else 0


def _draw_paths(ax: Axes, rows: pd.DataFrame, x: str, y: str, style: drawing.Style) -> list[str]:
    """One line, broken wherever training jumped to another start."""
    starts = np.flatnonzero(np.diff(rows[_STRETCH])) + 1
    measured = [drawing.numbers(rows, name) for name in (x, y, _IS_OUTDATED, "final")]
    broken = np.insert([*measured, drawing.errors(rows, y)], starts, np.nan, axis=1)
    places, values, outdated, final, errors = broken
    ends = np.flatnonzero(np.isnan([*places[1:], np.nan])).tolist()
    is_outdated = outdated == 1
    faint, values = np.where(is_outdated, values, np.nan), np.where(is_outdated, np.nan, values)
    (path,) = ax.plot(places, values, "o-", linewidth=1.1, markersize=3.5, markevery=ends, **style)
    color = path.get_color()
    notes = []
    if is_outdated.any():
        ax.plot(places, faint, color=color, linewidth=1.1, alpha=0.3)
        notes.append("faint: before the run was resumed with a new attempt")
    n_restarts = _restarts(rows)
    if n_restarts > drawing.MOST_IN_LEGEND:
        notes.append(f"{n_restarts} restarts")
    if drawing.band(ax, places, values - errors, values + errors, color):
        notes.append(drawing.ERROR)
    if (final == 1).any():
        ax.plot(places, np.where(final == 1, values, np.nan), color=color, linewidth=2.6)
    if (final == 0).any():
        notes.append("thin: screening of starts")
    return notes


def _on_one_grid(runs: list[pd.DataFrame], x: str, y: str) -> tuple[Reals, list[Reals]]:
    """Each run's latest value at common places, from where all of them have one."""
    # A new attempt may count its shots from where an earlier one had been.
    places = [np.maximum.accumulate(drawing.numbers(run, x)) for run in runs]
    grid = np.unique(np.concatenate(places))
    grid = grid[grid >= max(place[0] for place in places)]
    grid = grid[drawing.spaced(len(grid), _MOST_POINTS)]
    curves = []
    for run, place in zip(runs, places, strict=True):
        latest = drawing.numbers(run, y)[np.searchsorted(place, grid, side="right") - 1]
        curves.append(np.where(grid > place[-1], _result(run, y), latest))
    return grid, curves


def _result(run: pd.DataFrame, y: str) -> float:
    """Where the run's best restart ended, which need not be the last one that it tried."""
    run = run if run[_IS_OUTDATED].all() else run[~run[_IS_OUTDATED]]
    is_final = drawing.numbers(run, "final") == 1
    run = run[is_final] if is_final.any() else run
    ends = run.groupby(_STRETCH).tail(1)
    best = np.argmin(drawing.numbers(ends, "loss")) if "loss" in ends else -1
    return float(drawing.numbers(ends, y)[best])


_MOST_MARKERS = 40
_MOST_DOTS = 500
_POOLED = f"mean over runs {drawing.ERROR}"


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
    codes, names = drawing.categories(runs[setting])
    places = drawing.numbers(runs, setting) if numeric else codes.astype(float)
    lines = drawing.styled_groups(runs.reset_index(drop=True), [hue])
    # Side by side within a category, so that no error bar hides another.
    widest = 0 if numeric else 0.3
    shifts = np.linspace(-widest, widest, len(lines) + 2)[1:-1]
    notes = []
    for (style, rows), shift in zip(lines, shifts, strict=True):
        notes += _draw_means(ax, rows, places[rows.index] + shift, metric, style, joined=numeric)
    if _POOLED in notes:
        notes = [note for note in notes if note != drawing.ERROR]
    if not numeric:
        drawing.name_ticks(ax.xaxis, names, room=52)
        ax.set_xlim(-0.5, len(names) - 0.5)
    elif places.min() > 0 and places.max() >= 50 * places.min() and _is_uneven(places):
        ax.set_xscale("log")
    elif (places % 1 == 0).all():
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    drawing.finish(ax, setting, metric, notes + left_out + _on_training_data(runs))
    _hide_rounding(ax)
    drawing.legend(ax, hue)
    return ax


def _on_training_data(runs: pd.DataFrame) -> list[str]:
    """A note, if some runs were evaluated on their training data, as an estimator's own fit is."""
    if "evaluated_on" not in runs or "train" not in set(runs["evaluated_on"]):
        return []
    return [f"{'' if (runs['evaluated_on'] == 'train').all() else 'some '}on the training data"]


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
        notes = _draw_means(ax, scan, places[0], "purity", {}, joined=True)
        drawing.finish(ax, symbols[0], "purity", notes)
        _hide_rounding(ax)
        return ax
    summary = drawing.means(scan, "purity", places)
    grid = summary["mean"].unstack(level=0).sort_index().sort_index(axis=1)
    mesh = ax.pcolormesh(grid.columns, grid.index, grid.to_numpy(), shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label="purity")
    ax.set(xlabel=drawing.axis_name(symbols[0]), ylabel=drawing.axis_name(symbols[1]))
    largest = summary["stderr"].max()
    if largest > 0:
        drawing.annotate(ax, [f"standard error up to {largest:.2g}"])
    return ax


def _draw_means(
    ax: Axes, rows: pd.DataFrame, x: Reals, metric: str, style: drawing.Style, *, joined: bool
) -> list[str]:
    summary = drawing.means(rows, metric, [x])
    places = summary.index.to_numpy(dtype=float)
    mean = summary["mean"].to_numpy()
    stderr = summary["stderr"].to_numpy()
    joined = joined and len(places) > 1
    shape = "o"
    if joined:
        shape = "o-" if len(places) <= _MOST_MARKERS else "-"
    (drawn,) = ax.plot(places, mean, shape, markersize=4.5, **style)
    color = drawn.get_color()
    if joined:
        drawing.band(ax, places, mean - stderr, mean + stderr, color)
    elif stderr.any():
        ax.errorbar(places, mean, stderr, fmt="none", color=color, capsize=3)
    notes = []
    if drawing.has_raw(rows, metric):
        raw = drawing.means(rows, RAW[metric], [x])
        shape = "o--" if joined else "o"
        ax.errorbar(
            places, raw["mean"], raw["stderr"], fmt=shape, color=color, mfc="white", ms=4.5, lw=0.9
        )
        notes.append("hollow: raw, without mitigation")
    if len(rows) == len(places):
        return [drawing.ERROR, *notes] if stderr.any() else notes
    if len(rows) <= _MOST_DOTS:
        # Local optima split runs into clusters, which a mean alone would hide.
        ax.scatter(x, drawing.numbers(rows, metric), s=7, color=color, alpha=0.4, linewidths=0)
    return [_POOLED, *notes]


def _is_uneven(places: Reals) -> bool:
    gaps = np.diff(np.unique(places))
    return bool(gaps.max() > 3 * gaps.min())


def _hide_rounding(ax: Axes) -> None:
    """Keeps values that differ by rounding alone from filling the axis like a trend."""
    low, high = ax.get_ylim()
    if high - low < 1e-6 * abs(high):
        ax.set_ylim(low - 0.01 * abs(high), high + 0.01 * abs(high), auto=None)
    ax.ticklabel_format(axis="y", useOffset=False)
