"""What all plots share: reading columns, drawing and rendering to PNG."""

import io
import json
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator
from matplotlib.typing import ColorType
from numpy.typing import NDArray

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import did_you_mean, listed
from cirq_subpure.estimates.summary import error_prefix
from cirq_subpure.figures import FIGURES, RAW
from cirq_subpure.options.settings import OPTIONS

Codes = NDArray[np.intp]


def require(frame: pd.DataFrame, *names: str | None) -> None:
    """Refuses a frame that has no rows, or lacks one of the columns named."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"A plot takes a pandas DataFrame, not a {type(frame).__name__}.")
    for name in names:
        if name is not None and name not in frame:
            known = [str(column) for column in frame]
            hint = did_you_mean(name, known)
            if name in OPTIONS and {"run_id", "step"} <= set(known):
                hint += f" For the setting, pass steps.merge(store.runs()[['run_id', {name!r}]])."
            raise ValueError(
                f"This plot needs a column {name!r}, but the frame has [{listed(known)}].{hint}"
            )
    if frame.empty:
        raise ValueError("The frame has no rows to plot. Check what it was filtered by.")


def rows_with(frame: pd.DataFrame, name: str, value: str) -> pd.DataFrame:
    """The rows whose column `name` holds `value`, of which there must be one."""
    require(frame, name)
    rows = frame[frame[name] == value]
    if rows.empty:
        known = listed(frame[name].unique())
        raise ValueError(f"No row to plot is of the {name} {value!r}. Choose one of {known}.")
    return rows


def numbers(frame: pd.DataFrame, name: str) -> Reals:
    """A column as floats, with NaN wherever it is missing or infinite."""
    try:
        values = frame[name].astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold numbers to be plotted: {error}.") from None
    return np.where(np.isfinite(values), values, np.nan)


def is_measured(frame: pd.DataFrame, *names: str) -> bool:
    """Whether some row has a value in all of these columns."""
    return all(name in frame for name in names) and bool(frame[[*names]].notna().all(axis=1).any())


def has_numbers(column: pd.Series) -> bool:
    """Whether all the values that are not missing are numbers, and one is finite."""
    if column.dtype == object:
        column = column.dropna().infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        return False
    return bool(np.isfinite(column.to_numpy(dtype=float, na_value=np.nan)).any())


def has_raw(frame: pd.DataFrame, name: str) -> bool:
    """Whether some row has this figure as it was before mitigation."""
    return name in RAW and RAW[name] in frame and has_numbers(frame[RAW[name]])


def measured(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The rows that have a finite number in all of these columns, of which there must be one."""
    keep = ~np.isnan([numbers(frame, name) for name in names]).any(axis=0)
    if not keep.any():
        wanted = " and ".join(map(repr, names))
        raise ValueError(f"No row has a value for {wanted}. Plot a run that measured it.")
    return frame.iloc[np.flatnonzero(keep)]


def finished(runs: pd.DataFrame, *names: str) -> tuple[pd.DataFrame, list[str]]:
    """The runs that are done and measured these figures, and a note that counts any others."""
    statuses = runs.get("status", pd.Series("done", runs.index))
    counts = statuses.value_counts().drop("done", errors="ignore")
    left_out = [f"{count:,} {plain(status)}" for status, count in counts.items()]
    done = runs[statuses == "done"]
    if done.empty:
        raise ValueError(f"No run is done ({', '.join(left_out)}). See their `error` column.")
    kept = measured(done, *names)
    if len(kept) < len(done):
        left_out.append(f"{len(done) - len(kept):,} unmeasured")
    return kept, [f"runs left out: {', '.join(left_out)}"] if left_out else []


def errors(frame: pd.DataFrame, name: str, kind: str = "stderr") -> Reals:
    """The standard errors of a column, or zeros. A bare `stderr` is the purity's."""
    for column in (f"{name}_{kind}", f"{error_prefix(name)}{kind}"):
        if column in frame:
            return np.nan_to_num(numbers(frame, column))
    return np.zeros(len(frame))


def n_runs(frame: pd.DataFrame) -> int:
    """How many runs the rows come from."""
    return frame["run_id"].nunique() if "run_id" in frame else 1


def is_numeric(column: pd.Series) -> bool:
    """Whether every value has a place on a number line."""
    kind = pd.api.types.infer_dtype(column, skipna=False)
    return kind in ("integer", "floating", "mixed-integer-float") and bool(column.notna().all())


def is_missing(value: object) -> bool:
    """Whether a value is None or NaN. A list is a value, whatever it holds."""
    return pd.isna(value) is True


def categories(column: pd.Series) -> tuple[Codes, list[str]]:
    """Each row's category, and their names: numbers in order, then text, then `none`."""
    codes, values = _factorized(column)
    return codes, [name_of(value) for value in values]


def category_codes(column: pd.Series) -> Codes:
    """Each row's category, without the cost of naming them."""
    return _factorized(column)[0]


def _factorized(column: pd.Series) -> tuple[Codes, list[object]]:
    if pd.api.types.is_numeric_dtype(column):
        codes, found = pd.factorize(column, sort=True, use_na_sentinel=False)
        return codes, list(found)
    # pandas can neither hash a list nor sort every mix of types.
    if column.dtype == object:
        column = column.map(lambda value: name_of(value) if _is_nested(value) else value)
    codes, found = pd.factorize(column, use_na_sentinel=False)
    values = list(found)
    order = sorted(range(len(values)), key=lambda i: _sort_key(values[i]))
    return np.argsort(order)[codes], [values[i] for i in order]


def name_of(value: object) -> str:
    """A setting or a label as text, the same whether pandas holds it as an integer or a float."""
    if _is_nested(value):
        return json.dumps(value)
    if is_missing(value):
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _is_nested(value: object) -> bool:
    return isinstance(value, list | dict)


def _sort_key(value: object) -> tuple[int, Real | str]:
    if is_missing(value):
        return 2, ""
    return (0, value) if isinstance(value, Real) else (1, str(value))


def groups(frame: pd.DataFrame, names: Sequence[str | None]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows that agree in whichever of these columns exist, named after their common values."""
    found = [categories(frame[name]) for name in names if name is not None and name in frame]
    if not found:
        yield "", frame
        return
    for key, rows in frame.groupby([codes for codes, _ in found]):
        codes = np.atleast_1d(np.asarray(key))
        yield ", ".join(levels[i] for i, (_, levels) in zip(codes, found, strict=True)), rows


def means(frame: pd.DataFrame, name: str, keys: Sequence[Reals | Codes]) -> pd.DataFrame:
    """The `mean`, `stderr` and `count` of a column, over the rows that agree in all `keys`.

    The spread of repeats already holds their shot noise, so the two are not added. A few repeats
    can agree by chance, though, so the error is never less than their own errors imply. What all
    repeats share, `<name>_shared_stderr`, is not in their spread, and is added whole.

    Args:
        frame: The rows.
        name: The column to average.
        keys: Arrays with a value for each row. Their sorted values index the result.
    """
    values = numbers(frame, name)
    shared = np.where(np.isnan(values), np.nan, errors(frame, name, "shared_stderr"))
    variances = np.maximum(errors(frame, name) ** 2 - shared**2, 0)
    columns = {"value": values, "variance": variances, "shared": shared}
    grouped = pd.DataFrame(columns).groupby(list(keys))
    repeats = grouped["value"]
    count = repeats.count()
    own = np.fmax(repeats.sem(), grouped["variance"].sum() ** 0.5 / count)
    stderr = np.hypot(own, grouped["shared"].mean())
    return pd.DataFrame({"mean": repeats.mean(), "stderr": stderr, "count": count})


def combinations(frame: pd.DataFrame, names: Iterable[str]) -> Codes:
    """Each row's combination of those of these columns that exist, numbered in their order."""
    numbered = np.zeros(len(frame), np.intp)
    for name in names:
        if name in frame and (codes := category_codes(frame[name])).any():
            numbered = pd.factorize(numbered * len(frame) + codes, sort=True)[0]
    return numbered


def averaged(runs: pd.DataFrame, combination: Codes, names: Iterable[str]) -> pd.DataFrame:
    """The last run of each combination, in their order, with `means` in place of these figures.

    Beside each `<name>` and `<name>_stderr`, `<name>_count` is how many runs measured it.
    """
    rows = runs.set_axis(combination)
    rows = rows[~rows.index.duplicated(keep="last")].sort_index()
    columns: dict[str, object] = {}
    for name in names:
        mean, stderr, count = np.nan, np.nan, 0
        if name in runs and has_numbers(runs[name]):
            mean, stderr, count = means(runs, name, [combination]).to_numpy().T
        columns |= {name: mean, f"{name}_stderr": stderr, f"{name}_count": count}
    others = rows.drop(columns=list(columns), errors="ignore")
    return pd.concat([others, pd.DataFrame(columns, rows.index)], axis=1)


def assignments(settings: pd.DataFrame) -> pd.Series:
    """For each row, the values that it has, as in "depth=2, seed=0"."""
    texts = pd.Series("", settings.index)
    for name, column in settings.dropna(axis=1, how="all").items():
        texts += (f", {name}=" + column.astype(object).map(name_of)).where(column.notna(), "")
    return texts.str[2:]


SEEDS = ("seed", "random_state", "sampler's seed")
ERROR = "± 1 standard error"
MUTED = "#666666"
MOST_IN_LEGEND = 10
_MOST_TICKS = 20
_AXIS_NAMES = {name: spec.axis for name, spec in FIGURES.items() if spec.axis}
_AXIS_NAMES["total_repetitions"] = "shots so far"


# A line's `label` and `color`, as `Axes.plot` takes them.
Style = dict[str, Any]


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new pyplot figure, which a notebook or `plt.show()` will find."""
    if ax is not None:
        return ax
    # pyplot slows start-up, and the report and a run's figures never need it.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def clipped(text: str, width: int) -> str:
    """`text`, or both its ends if it is longer than `width`, since paths differ at either."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"


def plain(text: object, width: int = 48) -> str:
    """Text on one short line that Matplotlib draws as it is, not as mathtext."""
    line = "".join(c if c.isprintable() else " " for c in clipped(str(text), width))
    # A legend hides any label that begins with an underscore.
    return (" " if line.startswith("_") else "") + line.replace("$", r"\$")


def finish(ax: Axes, x: str, y: str, notes: Sequence[str]) -> None:
    """Names both axes after their columns, draws the grid and writes the notes."""
    ax.set(xlabel=axis_name(x), ylabel=axis_name(y), axisbelow=True)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)
    annotate(ax, notes)


def axis_name(column: str) -> str:
    """What an axis that shows `column` is called."""
    return plain(_AXIS_NAMES.get(column, column))


def annotate(ax: Axes, notes: Sequence[str]) -> None:
    """Says above the plot what its bands mean and what it leaves out."""
    lines = textwrap.wrap("; ".join(dict.fromkeys(notes)), 72)
    # A fixed `y` spares Matplotlib a layout pass.
    ax.set_title("\n".join(lines), loc="right", y=1, fontsize="small", color=MUTED)


def styled_groups(
    frame: pd.DataFrame, keys: Sequence[str | None]
) -> list[tuple[Style, pd.DataFrame]]:
    """A line for each group of rows, shaded in order if they are too many for distinct colours."""
    lines: list[tuple[Style, pd.DataFrame]] = [
        ({"label": plain(name) or None}, rows) for name, rows in groups(frame, keys)
    ]
    if len(lines) > MOST_IN_LEGEND:
        colors = colormaps["viridis"](np.linspace(0, 0.9, len(lines)))
        for (style, _), color in zip(lines, colors, strict=True):
            style["color"] = color
    return lines


def legend(
    ax: Axes,
    title: str | None = None,
    *,
    loc: Literal["best", "lower right"] = "best",
    markerscale: float = 1,
) -> None:
    """A legend of the labelled lines, or of an even choice of them if they are too many."""
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        return
    shown = spaced(len(handles), MOST_IN_LEGEND)
    if len(shown) < len(handles):
        title = f"{title or 'lines'} ({len(shown)} of {len(handles)})"
    fits_two_columns = len(shown) > 6 and max(map(len, labels)) < 16
    ax.legend(
        [handles[i] for i in shown],
        [labels[i] for i in shown],
        title=title and plain(title),
        loc=loc,
        markerscale=markerscale,
        ncols=2 if fits_two_columns else 1,
        fontsize="small",
        title_fontsize="small",
        edgecolor="#d0d0d0",
    )


def spaced(count: int, most: int) -> Codes:
    """At most `most` evenly spaced indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def band(ax: Axes, x: Reals, low: Reals, high: Reals, color: ColorType) -> bool:
    """Shades between `low` and `high`, and says whether they differ anywhere."""
    is_wide = bool((high > low).any())
    if is_wide:
        ax.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)
    return is_wide


def spread_over_runs(ax: Axes, x: Reals, curves: Sequence[Reals], style: Style) -> str:
    """Draws the median of `curves` inside their range, and returns a note that says so."""
    (median,) = ax.plot(x, np.median(curves, axis=0), **style)
    band(ax, x, np.min(curves, axis=0), np.max(curves, axis=0), median.get_color())
    return "median and range over runs"


def name_ticks(axis: Axis, names: Sequence[str], *, room: float = np.inf) -> None:
    """Puts categories at 0, 1, 2, ..., slanted if they need more than `room` characters."""
    shown = spaced(len(names), _MOST_TICKS)
    axis.set_ticks(shown, [plain(names[i], 20) for i in shown])
    longest = max(len(names[i]) for i in shown)
    if len(shown) * (longest + 1) > room:
        for label in axis.get_ticklabels():
            label.set(rotation=35, ha="right", rotation_mode="anchor")


def scale_y(ax: Axes, values: Reals, log: bool | None) -> None:
    """Makes y logarithmic if asked, or if `values` span decades, and hides none of them.

    Rounding and shot noise give losses of zero and below. The axis is then linear around zero, as
    far out as that noise reaches.
    """
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if log is False or not sizes.size:
        return
    floor = max(sizes.min(), -np.nanmin(values))
    if log is None and np.nanmax(values) < 100 * floor:
        return
    top = int(np.ceil(np.log10(sizes.max())))
    if np.nanmin(values) > 0:
        ax.set_yscale("log")
        if sizes.max() > 100 * floor:
            ax.yaxis.set_minor_locator(NullLocator())
        return
    bottom = int(np.ceil(np.log10(floor)))
    stride = 1 + (top - bottom) // 6
    ax.set_yscale("symlog", linthresh=10.0**bottom, linscale=stride * 0.6)
    ticks = [10.0**power for power in range(top, bottom - 1, -stride)]
    ax.yaxis.set_major_locator(FixedLocator([-ticks[-1], 0, *reversed(ticks)]))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.autoscale(axis="y")


_WIDTH, _HEIGHT = 5.6, 3.9
_POINTS_PER_CHARACTER = 6.2
_MISSING_GLYPH = "Glyph .* missing|Matplotlib currently does not support"


@dataclass(frozen=True)
class Plot:
    """A plot's title, and the function that draws it on fresh axes."""

    title: str
    draw: Callable[[Axes], object]

    def png(self) -> bytes:
        """Draws it."""
        figure = Figure((_WIDTH, _HEIGHT), dpi=140)
        canvas = FigureCanvasAgg(figure)
        ax = figure.add_subplot()
        self.draw(ax)
        figure.text(0.02, 0.975, plain(self.title, 60), va="top", fontweight="bold")
        left, bottom = _margins(ax)
        figure.subplots_adjust(left / _WIDTH, bottom / _HEIGHT, 0.965, 0.85)
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            # A label in a script that the font lacks shows as boxes, which is warning enough.
            warnings.filterwarnings("ignore", _MISSING_GLYPH)
            canvas.print_png(buffer, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
        return buffer.getvalue()


def _margins(ax: Axes) -> tuple[float, float]:
    """Inches to the left of the axes and below them, judged by the length of the tick labels."""

    def longest(labels: list[str]) -> float:
        lengths = [5 if label.startswith("$") else len(label) for label in labels]
        return max(lengths, default=0) * _POINTS_PER_CHARACTER / 72

    slanted = longest([text.get_text() for text in ax.get_xticklabels() if text.get_rotation()])
    beside = longest([text.get_text() for text in ax.get_yticklabels()])
    return max(0.75, 0.42 + beside, 0.6 * slanted), 0.55 + 0.57 * slanted
