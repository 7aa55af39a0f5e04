"""Each method's fidelity against what a decoded state costs."""

import itertools

import pandas as pd
from matplotlib.axes import Axes

from cirq_subpure.figures import FIGURES, TRAILING
from cirq_subpure.options.settings import OPTIONS
from cirq_subpure.plotting import drawing
from cirq_subpure.store.frames import RUN_COLUMNS

_FIGURES = ["gates_per_decode", "fidelity", "copies_per_decode"]
_COLUMNS = [*_FIGURES, *(f"{name}_stderr" for name in _FIGURES)]
# What begins the names of each method's columns. The run says which is its own.
_PREFIXES = {
    "": "own",
    "fold_": "fold",
    "autoencoder_": "autoencoder",
    "per_sample_": "per-sample fold",
    "no_encoder_": "own, no encoder",
}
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
    runs, notes = drawing.finished(runs, "fidelity", "gates_per_decode")
    # Joining frames loses their `attrs`. Any column that is not known may then be a setting.
    settings = runs.attrs.get("settings") or [
        name for name in runs if str(name).removesuffix("_stderr") not in _NOT_SETTINGS
    ]
    keys = [
        name for name in (*settings, "data_fingerprint", "release") if name not in drawing.SEEDS
    ]
    figures = [prefix + name for prefix in _PREFIXES for name in _FIGURES]
    rows = drawing.averaged(runs, drawing.combinations(runs, keys), [*figures, *_REFERENCES])
    rows["data"] = data_sets(rows)
    rows["where"] = _where(rows)
    ax = drawing.axes(ax)

    points = _points(rows)
    shapes = {True: itertools.cycle("o^v<>"), False: itertools.cycle("sDPX*")}
    for where, own in drawing.groups(points, ["where"]):
        is_exact = where.endswith(_NOISELESS)
        style: drawing.Style = {"marker": next(shapes[is_exact]), "linestyle": "none"}
        style["markerfacecolor"] = "white" if is_exact else None
        ax.plot([], color=drawing.MUTED, label=drawing.plain(where, 72), **style)
        for method, each in drawing.groups(own, ["method"]):
            x, y, _, x_error, y_error, _ = each[_COLUMNS].to_numpy().T
            color = _METHODS[method][0]
            ax.errorbar(x, y, y_error, x_error, c=color, lw=1, label=f"_{method}", **style)
    _draw_references(ax, rows)

    # Linear up to one gate, so that zero has a place too.
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    least, most = points["gates_per_decode"].agg(["min", "max"])
    ax.set_xlim(least / 3 if least > 3 else -0.5, 8 * most + 1)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.margins(y=0.1)
    ax.autoscale_view()
    for method, each in drawing.groups(points, ["method"]):
        _name_method(ax, each, method)
    error = drawing.ERROR if len(rows) == len(runs) else f"mean over seeds {drawing.ERROR}"
    drawing.finish(ax, "gates_per_decode", "fidelity", ["×n: input copies", error, *notes])
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
        ncols=2 if rows["data"].nunique() == 1 else 1,
        columnspacing=1,
        fontsize="small",
        frameon=False,
    )
    return ax


def data_sets(runs: pd.DataFrame) -> pd.Series:
    """A name for each run's data and output size. Fidelities compare only under one name."""
    columns = runs.reindex(columns=[*_DATA_OPTIONS, "n_qubits", "n_qubits_out", "data_fingerprint"])
    names = columns.pop("data").map(drawing.name_of)
    fingerprints = columns.pop("data_fingerprint")
    was_edited = fingerprints.groupby(names).transform("nunique") > 1
    columns["version"] = fingerprints.astype(str).str[:8].where(was_edited)
    sizes = [columns.pop(name).map(drawing.name_of) for name in ("n_qubits", "n_qubits_out")]
    names += (", " + sizes[0] + " → " + sizes[1] + " qubits").where(sizes[0] != "none", "")
    return (names + ", " + drawing.assignments(columns)).str.removesuffix(", ")


def _where(rows: pd.DataFrame) -> pd.Series:
    """Each row's backend and how it bears on a fidelity, and its data if there are several."""
    is_mitigated = rows.reindex(columns=["raw_fidelity"]).notna().any(axis=1)
    where = rows["backend"].map(drawing.name_of).replace("exact", "exact" + _NOISELESS)
    where = where.mask(is_mitigated, where + " (noisy, mitigated)")
    return rows["data"] + ": " + where if rows["data"].nunique() > 1 else where


def _points(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each method that each of these rows measured."""
    own = rows.reindex(columns=["method", "fitted_fold"]).astype(object)
    method = own["method"].where(own["method"] == "autoencoder", "fold")
    methods = {
        "": method.mask(own["fitted_fold"] == "per-sample", "per-sample fold"),
        "no_encoder_": method + ", no encoder",
    }
    parts = []
    for prefix, name in _PREFIXES.items():
        part = rows[[prefix + column for column in _COLUMNS]].set_axis(_COLUMNS, axis=1)
        parts.append(part.assign(method=methods.get(prefix, name), where=rows["where"]))
    # The runs of a sweep often have the very same control.
    return pd.concat(parts).dropna(subset=_FIGURES[:2]).drop_duplicates()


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


def _draw_references(ax: Axes, rows: pd.DataFrame) -> None:
    for data, own in drawing.groups(rows, ["data"]):
        suffix = _NOISELESS if (own["backend"] != "exact").any() else ""
        prefix = f"{drawing.plain(data)}: " if len(own) < len(rows) else ""
        for name, (title, dashes) in _REFERENCES.items():
            # They depend only on the data and its split, so the row with most seeds serves all.
            level = own[name].iloc[own[f"{name}_count"].argmax()]
            if pd.notna(level):
                label = f"{prefix}{title}, {level:.3f}{suffix}"
                ax.axhline(level, color=drawing.MUTED, ls=dashes, lw=1, zorder=1, label=label)
