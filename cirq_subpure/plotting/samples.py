"""Plots of per-sample estimates, from `Store.samples()` or an encoder's `evaluate`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from cirq_subpure.checks import counted
from cirq_subpure.plotting import columns, drawing

_MOST_RANKS = 600
_MOST_ERROR_BARS = 200


def acceptance(samples: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each sample's chance of passing postselection, from the lowest to the highest.

    Each split has a line. Its band is `acceptance_stderr` for one run, and the range for several.

    Args:
        samples: `Store.samples()`, or what `evaluate` returned.
        ax: Where to draw. A new figure by default.
    """
    columns.require(samples, "acceptance")
    kept = columns.measured(samples, "acceptance")
    ax = drawing.axes(ax)
    notes = _left_out(samples, kept)
    shares = np.linspace(0, 1, _MOST_RANKS)
    for name, rows in _splits(kept):
        every = columns.numbers(rows, "acceptance")
        label = f"{name}mean {every.mean():.3g}, lowest {every.min():.3g}"
        curves = []
        for _, run in columns.groups(rows, ["run_id"]):
            values = columns.numbers(run, "acceptance")
            ranks = np.argsort(values)[np.minimum(shares * len(run), len(run) - 1).astype(int)]
            curves.append(values[ranks])
        if len(curves) > 1:
            notes.append(drawing.spread_over_runs(ax, shares, curves, drawing.Line(label)))
            continue
        (line,) = ax.plot(shares, curves[0], label=label)
        errors = columns.errors(rows, "acceptance")[ranks]
        if drawing.band(ax, shares, curves[0] - errors, curves[0] + errors, line.get_color()):
            notes.append(drawing.ERROR)
    ax.update_datalim([(0, 0), (1, 1)])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    drawing.label_axes(ax, "samples, from the lowest acceptance up", "acceptance")
    drawing.annotate(ax, notes)
    drawing.legend(ax)
    return ax


def purity_before_and_after(samples: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each sample's purity after the encoder against its purity before.

    The encoder helped the samples above the diagonal. Those at an input purity of 1 were product
    states already, and show nothing about it.

    Args:
        samples: `Store.samples()`, or what `evaluate` returned.
        ax: Where to draw. A new figure by default.
    """
    columns.require(samples, "input_purity", "purity")
    kept = columns.measured(samples, "input_purity", "purity")
    ax = drawing.axes(ax)
    notes = ["dashed: no change", *_left_out(samples, kept)]
    ax.plot([0, 1], [0, 1], "--", color=drawing.MUTED, linewidth=0.8)
    size = float(np.clip(90 / np.sqrt(len(kept)), 1.5, 5))
    for name, rows in _splits(kept):
        before, after = columns.numbers(rows, "input_purity"), columns.numbers(rows, "purity")
        label = f"{name}mean {before.mean():.4f} → {after.mean():.4f}"
        (dots,) = ax.plot(before, after, "o", markersize=size, mew=0, alpha=0.6, label=label)
        shown = drawing.spaced(len(rows), _MOST_ERROR_BARS)
        x_errors, y_errors = (columns.errors(rows, n)[shown] for n in ("input_purity", "purity"))
        if x_errors.any() or y_errors.any():
            x, y, color = before[shown], after[shown], dots.get_color()
            ax.errorbar(x, y, y_errors, x_errors, "none", color=color, alpha=0.35, elinewidth=0.7)
            some = f" on {len(shown)} samples a split" if len(shown) < len(rows) else ""
            notes.append(drawing.ERROR + some)
    drawing.label_axes(ax, "input purity", "purity after the encoder")
    drawing.annotate(ax, notes)
    # Searching for the best place is slow among many points, and this corner is where harm shows.
    drawing.legend(ax, loc="lower right", marker_scale=5 / size)
    return ax


def _splits(samples: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Each split's label and rows. The largest is first, so that it hides no other."""
    splits = [
        (f"{drawing.plain(values[0])}: " if values else "", rows)
        for values, rows in columns.groups(samples, ["split"])
    ]
    return sorted(splits, key=lambda split: -len(split[1]))


def _left_out(samples: pd.DataFrame, kept: pd.DataFrame) -> list[str]:
    missing = len(samples) - len(kept)
    return [f"{counted(missing, 'sample')} not measured"] if missing else []
