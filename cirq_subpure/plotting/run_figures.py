"""The plots of one stored run."""

import os
import re
from functools import partial
from pathlib import Path

from cirq_subpure.plotting import curves, drawing, samples
from cirq_subpure.plotting.drawing import Plot
from cirq_subpure.store import Store


def run_figures(store: Store, run_id: str) -> dict[str, Plot]:
    """Each plot that the run has the data for, by the name of its file."""
    plots = {}
    for index, (key, steps) in enumerate(store.steps(run_id).groupby("stage", sort=False)):
        stage = str(key)
        if drawing.is_measured(steps, "loss"):
            # A stage is named by the user, so only a simple name is trusted in a file's.
            is_simple = re.fullmatch(r"[a-z][a-z _-]{0,40}", stage)
            name = stage.replace(" ", "_") if is_simple else f"stage{index}"
            draw = partial(curves.training_curves, steps)
            plots[f"training_{name}"] = Plot(f"Training: {stage}", draw)
    rows = store.samples(run_id)
    if drawing.is_measured(rows, "input_purity", "purity"):
        draw = partial(samples.purity_before_and_after, rows)
        plots["purity"] = Plot("Purity before and after the encoder", draw)
    if drawing.is_measured(rows, "acceptance"):
        plots["acceptance"] = Plot("Shots kept by postselection", partial(samples.acceptance, rows))
    if "pictures" in store.attachments(run_id):
        attached = store.attachment(run_id, "pictures")
        draw = partial(samples.reconstructions, attached["original"], attached["decoded"])
        plots["reconstructions"] = Plot("Originals and their round trips", draw)
    labelled = rows.dropna(subset=["label", "predicted"])
    if 0 < len(samples.classes(labelled)[1]) <= samples.MOST_CLASSES:
        plots["confusion"] = Plot("Confusion matrix", partial(samples.confusion_matrix, rows))
    return plots


def save_run_figures(
    store: Store | str | os.PathLike[str], run_id: str, folder: str | os.PathLike[str]
) -> list[Path]:
    """Writes a PNG file for each plot that a run has the data for.

    Args:
        store: The store, or its path.
        run_id: The run, or a unique prefix of its id.
        folder: Made if missing. Files of the same names are replaced, so give each run its own.

    Returns:
        The files written: of `training_<stage>`, `purity`, `acceptance`, `reconstructions` and
        `confusion`, those that apply.
    """
    paths = []
    for name, plot in run_figures(Store(store), run_id).items():
        path = Path(folder, f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(plot.png())
        paths.append(path)
    return paths
