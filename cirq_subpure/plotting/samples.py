"""Plots of per-sample estimates, predictions and reconstructions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import counted
from cirq_subpure.figures import RAW
from cirq_subpure.plotting import drawing

_QUANTILES = np.linspace(0, 1, 600)
_MOST_ERROR_BARS = 200


def acceptance(samples: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each sample's chance of passing postselection, from the lowest to the highest.

    Each split has a line. Its band is `acceptance_stderr` for one run, and the range for several.
    Where acceptance is mitigated, a dashed line gives the raw one.

    Args:
        samples: `Store.samples()`, or what `evaluate` returned.
        ax: Where to draw. A new figure by default.
    """
    ax, series = _series(samples, ax, "acceptance")
    for label, rows, (column,) in series:
        mean, lowest = rows[column].agg(["mean", "min"])
        style: dict[str, Any] = {"label": f"{label}mean {mean:.3g}, lowest {lowest:.3g}"}
        if column in RAW.values():
            style |= {"color": ax.lines[-1].get_color(), "linestyle": "--"}
        runs = [_ranked(run, column) for _, run in drawing.groups(rows, "run_id")]
        curves = [drawing.numbers(run, column) for run in runs]
        if len(runs) > 1:
            drawing.spread_over_runs(ax, _QUANTILES, curves, **style)
        else:
            curve, errors = curves[0], drawing.errors(runs[0], column)
            ax.plot(_QUANTILES, curve, **style)
            drawing.band(ax, _QUANTILES, curve - errors, curve + errors)
    ax.update_datalim([(0, 0), (1, 1)])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    drawing.finish(ax, "samples, from the lowest acceptance up", "acceptance")
    drawing.legend(ax)
    return ax


def _ranked(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """The row at each of the `_QUANTILES` of a column."""
    ranks = np.minimum(_QUANTILES * len(rows), len(rows) - 1).astype(int)
    return rows.sort_values(column).take(ranks)


def purity_before_and_after(samples: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each sample's purity after the encoder against its purity before.

    The encoder helped the samples above the diagonal. Those at an input purity of 1 were product
    states already, and show nothing about it. Mitigated purities have the raw ones beside them.

    Args:
        samples: `Store.samples()`, or what `evaluate` returned.
        ax: Where to draw. A new figure by default.
    """
    ax, series = _series(samples, ax, "input_purity", "purity")
    ax.plot([0, 1], [0, 1], "--", color=drawing.MUTED, linewidth=0.8)
    drawing.note(ax, "dashed: no change")
    size = np.clip(90 / np.sqrt(len(samples)), 1.5, 5)
    for prefix, rows, columns in series:
        before, after = (drawing.numbers(rows, name) for name in columns)
        label = f"{prefix}mean {before.mean():.4f} → {after.mean():.4f}"
        (dots,) = ax.plot(before, after, "o", markersize=size, mew=0, alpha=0.6, label=label)
        shown = drawing.spaced(len(rows), _MOST_ERROR_BARS)
        x_errors, y_errors = (drawing.errors(rows, name)[shown] for name in columns)
        if x_errors.any() or y_errors.any():
            bars = before[shown], after[shown], y_errors, x_errors
            ax.errorbar(*bars, "none", color=dots.get_color(), alpha=0.35, lw=0.7)
            some = f" on {len(shown)} samples a split" if len(shown) < len(rows) else ""
            drawing.note(ax, drawing.ERROR + some)
    drawing.finish(ax, "input purity", "purity after the encoder")
    # Searching for the best place is slow among many points, and this corner is where harm shows.
    drawing.legend(ax, loc="lower right", markerscale=5 / size)
    return ax


def _series(
    samples: pd.DataFrame, ax: Axes | None, *columns: str
) -> tuple[Axes, list[tuple[str, pd.DataFrame, Sequence[str]]]]:
    """The axes, and the label, rows and columns to draw: each split's, and then its raw ones."""
    drawing.require(samples, *columns)
    kept = drawing.measured(samples, *columns)
    ax = drawing.axes(ax)
    if missing := len(samples) - len(kept):
        drawing.note(ax, f"{counted(missing, 'sample')} not measured")
    raw = [RAW[name] for name in columns]
    series: list[tuple[str, pd.DataFrame, Sequence[str]]] = []
    # The largest is first, so that it hides no other.
    for split, rows in sorted(drawing.groups(kept, "split"), key=lambda each: -len(each[1])):
        label = split and f"{drawing.plain(split)}: "
        series.append((label, rows, columns))
        if drawing.is_measured(rows, *raw):
            series.append((f"{label}raw ", drawing.measured(rows, *raw), raw))
    return ax, series


# scikit-learn draws one too, but importing it takes about as long as a whole report.

MOST_CLASSES = 1000
_MOST_CLASSES_WITH_COUNTS = 16


def confusion_matrix(
    samples: pd.DataFrame, ax: Axes | None = None, *, split: str | None = None
) -> Axes:
    """How often each true `label` was `predicted` as each other, shaded by its share of the row.

    Args:
        samples: `Store.samples()`, or any frame with these two columns. Several runs are added up.
        ax: Where to draw. A new figure by default.
        split: The split to count. By default `test` if there is one, since training samples
            flatter a classifier, and otherwise every row.
    """
    drawing.require(samples, "label", "predicted")
    rows = samples.dropna(subset=["label", "predicted"])
    if rows.empty:
        raise ValueError("No row has both a `label` and a `predicted` value. Plot a labelled run.")
    if split is None and "test" in set(rows.get("split", ())):
        split = "test"
    if split is not None:
        rows = drawing.rows_with(rows, "split", split)
    codes, names = classes(rows)
    size = len(names)
    if size > MOST_CLASSES:
        raise ValueError(
            f"These labels have {size:,} classes, and a confusion matrix shows at most "
            f"{MOST_CLASSES:,}. Check that `label` holds classes, not measurements."
        )
    counts = np.zeros((size, size), dtype=int)
    np.add.at(counts, tuple(np.split(codes, 2)), 1)
    shares = _divided(counts, counts.sum(axis=1, keepdims=True))

    ax = drawing.axes(ax)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if size <= _MOST_CLASSES_WITH_COUNTS:
        points = min(12, 210 / size / max(2.5, len(str(counts.max()))))
        for (row, column), count in np.ndenumerate(counts):
            # Only a small matrix has room for its zeros.
            if count or size <= 4:
                color = "white" if shares[row, column] > 0.55 else "black"
                ax.text(column, row, str(count), ha="center", va="center", c=color, size=points)
    drawing.name_ticks(ax.xaxis, names, room=32)
    drawing.name_ticks(ax.yaxis, names)
    ax.set(xlabel="predicted label", ylabel="true label")
    splits = " and ".join(name for name, _ in drawing.groups(rows, "split"))
    noun = f"{drawing.plain(splits)} sample".strip()
    drawing.note(ax, f"{counts.trace() / len(rows):.1%} of {counted(len(rows), noun)} right")
    if (n_runs := drawing.n_runs(rows)) > 1:
        drawing.note(ax, f"{n_runs:,} runs added up")
    return ax


def classes(samples: pd.DataFrame) -> tuple[drawing.Codes, list[object]]:
    """The `categories` of all true labels and then all predicted ones."""
    return drawing.categories(pd.Series([*samples["label"], *samples["predicted"]], dtype=object))


_MOST_PICTURES = 8
_MOST_ROWS = 5
_FAINT = -0.1


def reconstructions(original: ArrayLike, decoded: ArrayLike, ax: Axes | None = None) -> Axes:
    """The first few samples, each beside what the decoder gave back.

    A state keeps neither a norm nor an overall sign, so both are scaled to unit length and the
    decoded one takes the original's sign. Each pair shares one scale.

    Args:
        original: Real images of shape (m, h, w), or rows of shape (m, w), such as a DataFrame.
        decoded: The same samples after the round trip, in the same shape.
        ax: Where to draw. A new figure by default.
    """
    before, after = _stack(original, "original"), _stack(decoded, "decoded")
    if before.shape != after.shape:
        raise ValueError(
            f"The originals have shape {np.shape(original)} and the decoded samples "
            f"{np.shape(decoded)}. Reshape one, and cut off any padding, so that they match."
        )
    total, height, _ = before.shape
    shown = min(total, _MOST_ROWS if height == 1 else _MOST_PICTURES)
    pairs = np.stack([before, after])[:, :shown]
    pairs = _divided(pairs, np.linalg.norm(pairs, axis=(2, 3), keepdims=True))
    overlaps = pairs.prod(axis=0).sum(axis=(1, 2))
    pairs[1, overlaps < 0] *= -1
    pairs = _divided(pairs, np.abs(pairs).max(axis=(0, 2, 3), keepdims=True))
    ax = drawing.axes(ax)
    if shown < total:
        drawing.note(ax, f"the first {shown} of {total:,}")
    draw = _draw_rows if height == 1 else _draw_images
    draw(ax, pairs)
    return ax


def _stack(samples: ArrayLike, name: str) -> Reals:
    array = np.asarray(samples)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"`{name}` must hold real images (m, h, w) or rows (m, w), not {array.dtype} of shape "
            f"{array.shape}. For complex states, pass their absolute values."
        )
    return array.reshape(len(array), -1, array.shape[-1]).astype(float)


def _divided(values: Reals | Integers, scale: Reals) -> Reals:
    return values / np.where(scale > 0, scale, 1)


def _draw_images(ax: Axes, pairs: Reals) -> None:
    _, count, height, width = pairs.shape
    # Red and blue only where signs matter, not for a decoder's faint negative pixels.
    signed = bool((pairs[0] < _FAINT).any())
    color_map = colormaps["RdBu" if signed else "Blues"].with_extremes(under="#f4c7b0")
    gap = max(1, round(width / 4))
    padded = np.pad(pairs, [(0, 0), (0, 0), (0, gap), (0, gap)], constant_values=np.nan)
    mosaic = padded.transpose(0, 2, 1, 3).reshape(2 * (height + gap), -1)[:-gap, :-gap]
    floor = -1 if signed else _FAINT
    ax.imshow(mosaic, cmap=color_map, vmin=floor, vmax=1, interpolation="nearest")
    lefts, tops = np.arange(count) * (width + gap) - 0.5, np.array([0, height + gap]) - 0.5
    for corner in itertools.product(lefts, tops):
        ax.add_artist(Rectangle(corner, width, height, fill=False, lw=0.5, clip_on=False))
    ax.set_xticks(lefts + width / 2, map(str, range(count)))
    ax.set_yticks(tops + height / 2, ["original", "decoded"])
    ax.set_xlabel("sample")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if (pairs < _FAINT).any():
        drawing.note(ax, "red: negative")


def _draw_rows(ax: Axes, pairs: Reals) -> None:
    _, count, _, width = pairs.shape
    offsets = -1.25 * (1 - np.nanmin(pairs, initial=0)) * np.arange(count)
    original, decoded = (pairs[:, :, 0] + offsets[:, None]).swapaxes(1, 2)
    wide = ax.plot(original, color="#b8b8b8", linewidth=3)
    thin = ax.plot(decoded, ".-" if width <= 64 else "-", color="C0", lw=1, ms=4)
    ax.set_yticks(offsets, map(str, range(count)))
    ax.locator_params(axis="x", integer=True)
    wide[0].set_label("original")
    thin[0].set_label("decoded")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 0.97), ncols=2, fontsize="small", frameon=False)
    drawing.finish(ax, "feature", "amplitude of each sample")
