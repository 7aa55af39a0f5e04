"""A data set's figures from its samples'."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.estimates.means import share_with_error

_FIGURES = ("input_purity", "purity", "acceptance", "fidelity", "amplified")


def shot_error(stderr: ArrayLike, common_stderr: ArrayLike = 0.0) -> float:
    """The error that shots leave in a mean over these very samples.

    Args:
        stderr: The error of each sample's figure.
        common_stderr: The part of that which all share, such as a calibration's, and which
            therefore does not average away.
    """
    each, common = np.broadcast_arrays(stderr, common_stderr)
    return float(np.sqrt(np.mean(each**2 - common**2) / each.size + common.mean() ** 2))


def mean_with_error(
    values: ArrayLike, stderr: ArrayLike = 0.0, common_stderr: ArrayLike = 0.0
) -> tuple[float, float | None]:
    """The mean over samples, and its standard error as an estimate for data like them.

    The scatter of the values already holds their own shot noise, but with few samples it can come
    out too small by chance, so `shot_error` is its floor. One sample has no scatter to go by, and
    its error is None.
    """
    figures, each, common = np.broadcast_arrays(values, stderr, common_stderr)
    if figures.size == 1:
        return float(figures.item()), None
    scatter = figures.var(ddof=1) / figures.size
    error = max(np.sqrt(scatter + common.mean() ** 2), shot_error(each, common))
    return float(figures.mean()), float(error)


def summarize(samples: pd.DataFrame) -> dict[str, float | None]:
    """Each figure in the result of `SubsystemEncoder.evaluate`, raw ones too, with its error.

    A figure that was not measured is None. Columns `predicted` and `label` give an `accuracy`.
    """
    summary: dict[str, float | None] = {}
    for name in (*_FIGURES, *(f"raw_{name}" for name in _FIGURES)):
        if name not in samples:
            continue
        prefix = {"purity": "", "raw_purity": "raw_"}.get(name, f"{name}_")
        errors = [samples.get(prefix + kind, 0.0) for kind in ("stderr", "common_stderr")]
        measured = samples[name].notna().all()
        pair = mean_with_error(samples[name], *errors) if measured else (None, None)
        summary[name], summary[f"{name}_stderr"] = pair
    if "predicted" in samples and "label" in samples:
        summary |= accuracy("accuracy", samples["predicted"], samples["label"])
    return summary


def accuracy(name: str, predicted: Any, truth: Any) -> dict[str, float]:
    """The share of right predictions under `name`, and its error under `<name>_stderr`."""
    share, stderr = share_with_error(int(np.sum(predicted == truth)), len(truth))
    return {name: share, f"{name}_stderr": stderr}
