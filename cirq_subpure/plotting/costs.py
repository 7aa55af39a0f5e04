"""Each method's fidelity against what a decoded state costs."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from cirq_subpure.figures import FIGURES, TRAILING
from cirq_subpure.options.settings import OPTIONS
from cirq_subpure.plotting import drawing
from cirq_subpure.store.frames import RUN_COLUMNS

_FIGURES = ["gates_per_decode", "fidelity", "copies_per_decode"]
_COLUMNS = [*_FIGURES, *(f"{name}_stderr" for name in _FIGURES)]
_PREFIXES = ("", "fold_", "autoencoder_", "per_sample_", "no_encoder_")
_REFERENCES = {
    "autoencoder_ceiling": ("autoencoder ceiling", "--"),
    "constant_fidelity": ("one constant state", ":"),
}
# Each method's colour, and the side of its points that their copies are written on. Methods that
# often lie close together have different sides.
_METHODS = {
    "fold": ("#0072b2", "left", "bottom"),
    "autoencoder": ("#d55e00", "right", "bottom"),
    "per-sample fold": ("#009e73", "left", "top"),
    "fold, no encoder": ("#56b4e9", "right", "top"),
    "autoencoder, no encoder": ("#e69f00", "left", "top"),
}
_DATA_OPTIONS = [name for name, option in OPTIONS.items() if option.group == "Data"]
_NOT_SETTINGS = {*FIGURES, *TRAILING, *RUN_COLUMNS, "total_repetitions"}
# What a label takes of the width and the height of the axes.
_ROOM = (0.14, 0.06)
_NOISELESS = " (noiseless)"


def fidelity_against_cost(runs: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each method's round-trip fidelity against all the two-qubit gates behind a decoded state.

    A run gives a point for its own method and for each control. Only runs that differ in nothing
    but their seed are averaged. A method has a colour, and each data set and backend a shape, which
    is hollow on the exact backend. A point is marked with the input copies that one decoded state
    consumes, or where a method's points crowd, the best of them is. Lines give the constant state
    and the autoencoder's ceiling, which are noiseless on every backend. Runs with no cost, such as
    those of releases 0.1 and 0.2, are left out and counted. It reads best with one data set.

    Args:
        runs: Rows of `Store.runs()`, or what `sweep` returned.
        ax: Where to draw. A new figure by default.
    """
    drawing.require(runs, "fidelity", "gates_per_decode", "backend")
    runs, left_out = drawing.finished(runs, "fidelity", "gates_per_decode")
    # Joining frames loses their `attrs`. Any column that is not known may then be a setting.
    settings = runs.attrs.get("settings") or [
        name for name in runs if str(name).removesuffix("_stderr") not in _NOT_SETTINGS
    ]
    ax = drawing.axes(ax)
    draw(over_seeds(runs, settings), ax)
    drawing.note(ax, left_out)
    return ax


def over_seeds(runs: pd.DataFrame, settings: Iterable[str], *others: str) -> pd.DataFrame:
    """Each method's figures, and these others, averaged over runs that differ only in their seed.

    Fidelities compare only within one `data`, which gains the output's size and the options that
    chose the samples. `where` is the backend, and how it bears on a fidelity.
    """
    keys = [
        name for name in (*settings, "data_fingerprint", "release") if name not in drawing.SEEDS
    ]
    figures = [prefix + name for prefix in _PREFIXES for name in _FIGURES]
    rows = drawing.averaged(runs, keys, [*figures, *_REFERENCES, *others])
    rows["where"] = rows["backend"].map(drawing.name_of).replace("exact", "exact" + _NOISELESS)
    if "raw_fidelity" in rows:
        rows.loc[rows["raw_fidelity"].notna(), "where"] += " (noisy, mitigated)"
    described = rows.reindex(
        columns=[*_DATA_OPTIONS, "n_qubits", "n_qubits_out", "data_fingerprint"]
    )
    versions = described.pop("data_fingerprint").astype(str).str[:8]
    was_edited = versions.groupby(drawing.combinations(rows, ["data"])).transform("nunique") > 1
    described["version"] = versions.where(was_edited)
    rows["data"] = list(map(_data_name, described.to_dict("records")))
    return rows


def _data_name(row: dict[Hashable, object]) -> str:
    texts = {
        name: drawing.name_of(each) for name, each in row.items() if not drawing.is_missing(each)
    }
    parts = [texts.pop("data", "none")]
    if "n_qubits" in texts:
        parts.append(f"{texts.pop('n_qubits')} → {texts.pop('n_qubits_out', '?')} qubits")
    return ", ".join([*parts, *(f"{name}={text}" for name, text in texts.items())])


def points_of(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each method that a row measured, under its label, with its columns' `prefix`."""
    own = rows.reindex(columns=["method", "fitted_fold"]).astype(object)
    method = own["method"].where(own["method"] == "autoencoder", "fold")
    methods: tuple[pd.Series | str, ...] = (
        method.mask(own["fitted_fold"] == "per-sample", "per-sample fold"),
        *("fold", "autoencoder", "per-sample fold"),
        method + ", no encoder",
    )
    parts = [
        rows.reindex(columns=[prefix + column for column in _COLUMNS])
        .set_axis(_COLUMNS, axis=1)
        .assign(method=name, where=rows["where"], prefix=prefix)
        for prefix, name in zip(_PREFIXES, methods, strict=True)
    ]
    return pd.concat(parts).dropna(subset="fidelity")


def with_most_seeds(rows: pd.DataFrame, name: str) -> pd.Series:
    """The first row to average a figure over most runs. It serves for the whole data set."""
    return rows.iloc[int(rows[f"__runs_{name}"].argmax())]


def draw(rows: pd.DataFrame, ax: Axes) -> None:
    """`fidelity_against_cost`, of what `over_seeds` gave."""
    has_one_data_set = rows["data"].nunique() == 1
    if not has_one_data_set:
        rows = rows.assign(where=rows["data"] + ": " + rows["where"])
    # The runs of a sweep often have the very same control.
    points = points_of(rows).dropna(subset="gates_per_decode").drop_duplicates()
    shapes = {True: itertools.cycle("o^v<>"), False: itertools.cycle("sDPX*")}
    for where, own in drawing.groups(points, "where"):
        is_exact = where.endswith(_NOISELESS)
        style: dict[str, Any] = {"marker": next(shapes[is_exact]), "linestyle": "none"}
        style["markerfacecolor"] = "white" if is_exact else None
        ax.plot([], color=drawing.MUTED, label=drawing.plain(where, 72), **style)
        for method, each in drawing.groups(own, "method"):
            x, y, _, x_error, y_error, _ = each[_COLUMNS].to_numpy().T
            color = _METHODS[method][0]
            ax.errorbar(x, y, y_error, x_error, c=color, lw=1, label=f"_{method}", **style)
    for data, own in drawing.groups(rows, "data"):
        prefix = "" if has_one_data_set else f"{drawing.plain(data)}: "
        suffix = _NOISELESS if (own["backend"] != "exact").any() else ""
        for name, (title, dashes) in _REFERENCES.items():
            if drawing.has_numbers(own, name):
                level = with_most_seeds(own, name)[name]
                label = f"{prefix}{title}, {level:.3f}{suffix}"
                ax.axhline(level, color=drawing.MUTED, ls=dashes, lw=1, zorder=1, label=label)

    # Linear up to one gate, so that zero has a place too.
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    least, most = points["gates_per_decode"].agg(["min", "max"])
    ax.set_xlim(least / 3 if least > 3 else -0.5, 8 * most + 1)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.margins(y=0.1)
    ax.autoscale_view()
    for method, each in drawing.groups(points, "method"):
        _name_method(ax, each, method)
    drawing.finish(ax, "gates_per_decode", "fidelity")
    is_averaged = rows["__runs"].max() > 1
    drawing.note(ax, "×n: input copies", "mean over seeds" if is_averaged else "", drawing.ERROR)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
        ncols=2 if has_one_data_set else 1,
        columnspacing=1,
        fontsize="small",
        frameon=False,
    )


def _name_method(ax: Axes, points: pd.DataFrame, method: str) -> None:
    """Puts a method in the legend, and writes its copies beside as many points as have room."""
    color, ha, va = _METHODS[method]
    ax.plot([], color=color, linewidth=5, label=method)
    left = points.sort_values("fidelity")[_FIGURES].dropna().to_numpy()
    while len(left):
        gates, fidelity, copies = left[-1]
        text = f" ×{round(copies, 1 if copies < 100 else 0):,g} "
        ax.text(gates, fidelity, text, color=color, fontsize="small", ha=ha, va=va)
        places = (ax.transScale + ax.transLimits).transform(left[:, :2])
        left = left[(abs(places - places[-1]) > _ROOM).any(axis=1)]
