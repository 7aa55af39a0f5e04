"""The figures of one stored run."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from cirq_subpure.plotting import classes, columns, pictures, rendering, samples, training
from cirq_subpure.store import Store


@dataclass(frozen=True)
class RunFigure:
    """A figure that a run has the data for, not yet drawn."""

    name: str
    title: str
    draw: Callable[[Axes], Axes]

    def png(self) -> bytes:
        """Draws it."""
        return rendering.png(self.draw, self.title)


def run_figures(store: Store, run_id: str) -> Iterator[RunFigure]:
    """Each figure that the run has the data for."""
    all_steps = store.steps(run_id)
    for index, stage in enumerate(all_steps["stage"].unique()):
        steps = all_steps[all_steps["stage"] == stage]
        if columns.is_measured(steps, "loss"):
            # A stage is named by the user, so only a simple name is trusted in a file's.
            name = stage if re.fullmatch(r"[a-z][a-z_-]{0,40}", stage) else f"stage{index}"
            draw = partial(training.training_curves, steps)
            yield RunFigure(f"training_{name}", f"Training: {stage}", draw)
    rows = store.samples(run_id)
    if columns.is_measured(rows, "input_purity", "purity"):
        draw = partial(samples.purity_before_and_after, rows)
        yield RunFigure("purity", "Purity before and after the encoder", draw)
    if columns.is_measured(rows, "acceptance"):
        yield RunFigure(
            "acceptance", "Shots kept by postselection", partial(samples.acceptance, rows)
        )
    if "pictures" in store.attachments(run_id):
        attached = store.attachment(run_id, "pictures")
        draw = partial(pictures.reconstructions, attached["original"], attached["decoded"])
        yield RunFigure("reconstructions", "Originals and their round trips", draw)
    if columns.is_measured(rows, "label", "predicted"):
        labels = {*rows["label"].dropna().unique(), *rows["predicted"].dropna().unique()}
        if len(labels) <= classes.MOST_CLASSES:
            draw = partial(classes.confusion_matrix, rows)
            yield RunFigure("confusion", "Confusion matrix", draw)


def save_run_figures(
    store: Store | str | os.PathLike[str], run_id: str, folder: str | os.PathLike[str]
) -> list[Path]:
    """Writes a PNG file for each figure that a run has the data for.

    Args:
        store: The store, or its path.
        run_id: The run, or a unique prefix of its id.
        folder: Made if missing. Files of the same names are replaced, so give each run its own.

    Returns:
        The files written: of `training_<stage>`, `purity`, `acceptance`, `reconstructions` and
        `confusion`, those that apply.
    """
    paths = []
    for figure in run_figures(Store(store), run_id):
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths.append(Path(folder, f"{figure.name}.png"))
        paths[-1].write_bytes(figure.png())
    return paths
