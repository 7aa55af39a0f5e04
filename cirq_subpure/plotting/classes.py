"""The confusion matrix."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cirq_subpure.plotting import columns, drawing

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
    columns.require(samples, "label", "predicted", None if split is None else "split")
    if not columns.is_measured(samples, "label", "predicted"):
        raise ValueError("No row has both a `label` and a `predicted` value. Plot a labelled run.")
    rows = samples.dropna(subset=["label", "predicted"])
    splits = list(rows["split"].unique()) if "split" in rows else []
    if split is None and "test" in splits:
        split = "test"
    if split is not None:
        if split not in splits:
            raise ValueError(f"No prediction is of the split {split!r}. Choose one of {splits}.")
        rows, splits = rows[rows["split"] == split], [split]
    both = pd.concat([rows["label"].astype(object), rows["predicted"].astype(object)])
    codes, names = columns.categories(both)
    if len(names) > MOST_CLASSES:
        raise ValueError(
            f"These labels have {len(names):,} classes, and a confusion matrix shows at most "
            f"{MOST_CLASSES:,}. Check that `label` holds classes, not measurements."
        )
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (codes[: len(rows)], codes[len(rows) :]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    ax = drawing.axes(ax)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if len(names) <= _MOST_CLASSES_WITH_COUNTS:
        size = min(12, 210 / len(names) / max(2.5, len(str(counts.max()))))
        for row, column in np.argwhere((counts > 0) | (len(names) <= 4)):
            color = "white" if shares[row, column] > 0.55 else "black"
            count = str(counts[row, column])
            ax.text(column, row, count, ha="center", va="center", color=color, fontsize=size)
    drawing.name_ticks(ax.xaxis, names, room=32)
    drawing.name_ticks(ax.yaxis, names)
    ax.set_xlabel("predicted label")
    ax.set_ylabel("true label")
    noun = f"{drawing.plain(' and '.join(map(str, splits)))} sample".strip()
    notes = [f"{counts.trace() / len(rows):.1%} of {drawing.counted(len(rows), noun)} right"]
    if "run_id" in rows and (n_runs := rows["run_id"].nunique()) > 1:
        notes.append(f"{n_runs:,} runs added up")
    drawing.annotate(ax, notes)
    return ax
