"""What all plots share: reading columns, drawing and rendering to PNG."""

import io
import json
import textwrap
import warnings
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import clipped, did_you_mean, listed
from cirq_subpure.estimates.summary import error_prefix
from cirq_subpure.figures import FIGURES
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
    return not frame.reindex(columns=names).dropna().empty


def has_numbers(frame: pd.DataFrame, name: str | None) -> bool:
    """Whether there is such a column, all that it holds are numbers, and one is finite."""
    if name not in frame:
        return False
    column = frame[name].dropna().infer_objects()
    return pd.api.types.is_numeric_dtype(column) and bool(np.isfinite(column).any())


def measured(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The rows that have a finite number in all of these columns, of which there must be one."""
    keep = ~np.isnan([numbers(frame, name) for name in names]).any(axis=0)
    if not keep.any():
        wanted = " and ".join(map(repr, names))
        raise ValueError(f"No row has a value for {wanted}. Plot a run that measured it.")
    return frame.iloc[np.flatnonzero(keep)]


def finished(runs: pd.DataFrame, *names: str) -> tuple[pd.DataFrame, str]:
    """The runs that are done and measured these figures, and a note that counts any others."""
    statuses = runs.get("status", pd.Series("done", runs.index))
    counts = statuses[statuses != "done"].value_counts()
    left_out = [f"{count:,} {plain(status)}" for status, count in counts.items()]
    done = runs[statuses == "done"]
    if done.empty:
        raise ValueError(f"No run is done ({', '.join(left_out)}). See their `error` column.")
    kept = measured(done, *names)
    if n_unmeasured := len(done) - len(kept):
        left_out.append(f"{n_unmeasured:,} unmeasured")
    return kept, f"runs left out: {', '.join(left_out)}" if left_out else ""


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


def categories(column: pd.Series) -> tuple[Codes, list[object]]:
    """Each row's category, and their values: numbers in order, then text, then a missing one."""
    if pd.api.types.is_numeric_dtype(column):
        codes, found = pd.factorize(column, sort=True, use_na_sentinel=False)
        return codes, list(found)
    # pandas can neither hash a list nor sort every mix of types.
    if column.dtype == object:
        column = column.map(lambda each: name_of(each) if isinstance(each, list | dict) else each)
    codes, found = pd.factorize(column, use_na_sentinel=False)
    order = sorted(range(len(found)), key=lambda i: _sort_key(found[i]))
    return np.argsort(order)[codes], list(found[order])


def _sort_key(value: object) -> tuple[int, Real | str]:
    if is_missing(value):
        return 2, ""
    return (0, value) if isinstance(value, Real) else (1, str(value))


def name_of(value: object) -> str:
    """A setting or a label as text, the same whether pandas holds it as an integer or a float."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    if is_missing(value):
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def combinations(frame: pd.DataFrame, names: Iterable[str]) -> Codes:
    """Each row's combination of those of these columns that exist, numbered in their order."""
    numbered = np.zeros(len(frame), np.intp)
    for name in names:
        if name in frame and (codes := categories(frame[name])[0]).any():
            numbered = pd.factorize(numbered * len(frame) + codes, sort=True)[0]
    return numbered


def groups(frame: pd.DataFrame, *names: str | None) -> list[tuple[str, pd.DataFrame]]:
    """The rows that agree in whichever of these columns exist, named after their common values."""
    keys = [name for name in names if name is not None and name in frame]
    return [
        (", ".join(name_of(rows[key].iloc[0]) for key in keys), rows)
        for _, rows in frame.groupby(combinations(frame, keys))
    ]


def means(frame: pd.DataFrame, name: str, keys: list[NDArray[Any]]) -> pd.DataFrame:
    """The `mean`, `count` and `stderr` of a column, over the rows that agree in all `keys`.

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
    variance = np.maximum(errors(frame, name) ** 2 - shared**2, 0)
    grouped = pd.DataFrame({"value": values, "variance": variance, "shared": shared}).groupby(keys)
    summary = grouped["value"].agg(["mean", "sem", "count"])
    own = np.fmax(summary.pop("sem"), grouped["variance"].sum() ** 0.5 / summary["count"])
    return summary.assign(stderr=np.hypot(own, grouped["shared"].mean()))


def averaged(runs: pd.DataFrame, keys: Iterable[str], names: Iterable[str]) -> pd.DataFrame:
    """The last run of each combination of `keys`, in their order, with `means` for these figures.

    `__runs` is how many runs a row stands for, and `__runs_<name>` how many measured that figure.
    """
    combination = combinations(runs, keys)
    rows = runs.iloc[pd.Series(range(len(runs))).groupby(combination).last()]
    columns: dict[str, object] = {"__runs": np.bincount(combination)}
    for name in names:
        if has_numbers(runs, name):
            mean, count, stderr = means(runs, name, [combination]).to_numpy().T
            columns |= {name: mean, f"{name}_stderr": stderr, f"__runs_{name}": count}
    return pd.DataFrame(dict(rows.items()) | columns)


SEEDS = ("seed", "random_state", "sampler's seed")
ERROR = "± 1 standard error"
MUTED = "#666666"
MOST_IN_LEGEND = 10
_MOST_TICKS = 20
_AXIS_NAMES = {name: spec.axis for name, spec in FIGURES.items() if spec.axis}
_AXIS_NAMES["total_repetitions"] = "shots so far"


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new pyplot figure, which a notebook or `plt.show()` will find."""
    if ax is not None:
        return ax
    # pyplot slows start-up, and the report and a run's figures never need it.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plain(text: object, width: int = 48) -> str:
    """Text on one short line that Matplotlib draws as it is, not as mathtext."""
    line = "".join(c if c.isprintable() else " " for c in clipped(str(text), width))
    # A legend hides any label that begins with an underscore.
    return (" " if line.startswith("_") else "") + line.replace("$", r"\$")


def finish(ax: Axes, x: str, y: str) -> None:
    """Names both axes after their columns, and draws the grid."""
    ax.set(xlabel=axis_name(x), ylabel=axis_name(y), axisbelow=True)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def axis_name(column: str) -> str:
    """What an axis that shows `column` is called."""
    return plain(_AXIS_NAMES.get(column, column))


def note(ax: Axes, *texts: str) -> None:
    """Adds to the line above a plot, which says once what its marks mean and what it leaves out."""
    notes = dict.fromkeys([*ax.get_title("right").replace("\n", " ").split("; "), *texts])
    line = "; ".join(filter(None, notes))
    wrapped = textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)
    # A fixed `y` spares Matplotlib a layout pass.
    ax.set_title(wrapped, loc="right", y=1, fontsize="small", color=MUTED)


def lines(ax: Axes, frame: pd.DataFrame, *keys: str | None) -> list[tuple[str, pd.DataFrame]]:
    """Each line's label and rows. Too many for distinct colours will be shaded in order."""
    found = [(plain(name), rows) for name, rows in groups(frame, *keys)]
    if len(found) > MOST_IN_LEGEND:
        ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, len(found))))
    return found


def legend(ax: Axes, title: str | None = None, **options: Any) -> None:
    """A legend of the labelled lines, or of an even choice of them if they are too many."""
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        return
    shown = [handles[i] for i in spaced(len(handles), MOST_IN_LEGEND)]
    if len(shown) < len(handles):
        title = f"{title or 'lines'} ({len(shown)} of {len(handles)})"
    fits_two_columns = len(shown) > 6 and max(map(len, labels)) < 16
    ax.legend(
        handles=shown,
        title=title and plain(title),
        ncols=2 if fits_two_columns else 1,
        fontsize="small",
        title_fontsize="small",
        edgecolor="#d0d0d0",
        **options,
    )


def spaced(count: int, most: int) -> Codes:
    """At most `most` evenly spaced indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def band(ax: Axes, x: Reals, low: Reals, high: Reals, meaning: str = ERROR) -> None:
    """Shades between `low` and `high` around the latest line, if they differ anywhere."""
    if (high > low).any():
        ax.fill_between(x, low, high, color=ax.lines[-1].get_color(), alpha=0.2, linewidth=0)
        note(ax, meaning)


def spread_over_runs(ax: Axes, x: Reals, curves: list[Reals], **style: Any) -> None:
    """Draws the median of `curves` inside their range."""
    low, median, high = np.quantile(curves, [0, 0.5, 1], axis=0)
    ax.plot(x, median, **style)
    note(ax, "median and range over runs")
    band(ax, x, low, high, "")


def name_ticks(axis: Axis, values: list[object], *, room: float = np.inf) -> None:
    """Puts categories at 0, 1, 2, ..., slanted if they need more than `room` characters."""
    shown = spaced(len(values), _MOST_TICKS)
    names = [plain(name_of(values[i]), 20) for i in shown]
    axis.set_ticks(shown, names)
    if len(names) * (max(map(len, names)) + 1) > room:
        axis.set_ticklabels(names, rotation=35, ha="right", rotation_mode="anchor")


_WIDTH, _HEIGHT = 5.6, 3.9
_MISSING_GLYPH = "Glyph .* missing|Matplotlib currently does not support"


class Plot(NamedTuple):
    """A plot's title, the function that draws it on fresh axes, and inches for a legend below."""

    title: str
    draw: Callable[[Axes], object]
    below: float = 0

    def png(self) -> bytes:
        """Draws it."""
        height = _HEIGHT + self.below
        figure = Figure((_WIDTH, height), dpi=140)
        ax = figure.add_subplot()
        self.draw(ax)
        figure.text(0.02, 0.975, plain(self.title, 60), va="top", fontweight="bold")
        # The margins are judged from the labels, since a layout engine would draw all twice.
        slanted = _inches(text for text in ax.get_xticklabels() if text.get_rotation())
        left = max(0.75, 0.42 + _inches(ax.get_yticklabels()), 0.6 * slanted)
        bottom = 0.55 + 0.57 * slanted + self.below
        figure.subplots_adjust(left / _WIDTH, bottom / height, 0.95, 0.85)
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            # A label in a script that the font lacks shows as boxes, which is warning enough.
            warnings.filterwarnings("ignore", _MISSING_GLYPH)
            FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
        return buffer.getvalue()


def _inches(labels: Iterable[Text]) -> float:
    """About the length of the longest tick label. One in mathtext is a power of ten."""
    texts = map(Text.get_text, labels)
    return 0.086 * max((5 if text.startswith("$") else len(text) for text in texts), default=0)
