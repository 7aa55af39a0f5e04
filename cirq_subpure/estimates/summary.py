"""Means over samples with standard errors, and whether two of them differ."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.estimates.counts import ERRORS_IN_INTERVAL, share_with_error
from cirq_subpure.figures import FIGURES, RAW, Figure

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How far our figure is above a rival's.

    Attributes:
        lead: Ours minus theirs.
        stderr: Its standard error, with the two figures taken as independent.
    """

    lead: float
    stderr: float

    @classmethod
    def of(
        cls, ours: float, our_stderr: float | None, theirs: float, their_stderr: float | None
    ) -> "Comparison":
        """Compares two figures. An error that is not known, None or NaN, counts as 0."""
        known = [error for error in (our_stderr, their_stderr) if error and math.isfinite(error)]
        return cls(ours - theirs, math.hypot(*known))

    @property
    def wins(self) -> bool:
        return self.lead > _ROUNDING

    @property
    def loses(self) -> bool:
        return self.lead < -_ROUNDING

    @property
    def is_within_error(self) -> bool:
        """Whether the 95% interval of the lead includes 0."""
        return abs(self.lead) < ERRORS_IN_INTERVAL * self.stderr


_MEANS = dict.fromkeys([*RAW, *(name for name, spec in FIGURES.items() if spec.per_sample)])


def shot_error(samples: pd.DataFrame, name: str = "purity") -> float:
    """The error that shots leave in the mean of a column over these very samples."""
    return _shot_error(*_errors(samples, name))


def mean_with_error(
    values: ArrayLike, stderr: ArrayLike = 0.0, common_stderr: ArrayLike = 0.0
) -> Figure:
    """The mean over samples, and its standard error as an estimate for data like them.

    The scatter of the values already holds their own shot noise, but with few samples it can come
    out too small by chance, so the error that shots leave is its floor.

    Args:
        values: Each sample's figure.
        stderr: Its error.
        common_stderr: The part of that which all share, such as a calibration's, and which
            therefore does not average away.
    """
    figures, each, common = np.broadcast_arrays(values, stderr, common_stderr)
    if figures.size == 1:
        return Figure(float(figures.item()), None)
    scatter = figures.var(ddof=1) / figures.size
    error = max(np.sqrt(scatter + common.mean() ** 2), _shot_error(each, common))
    return Figure(float(figures.mean()), float(error))


def accuracy(predicted: ArrayLike, truth: ArrayLike) -> Figure:
    """The share of right predictions. Several rows of them, for the same samples, are averaged."""
    is_right = np.asarray(truth) == np.asarray(predicted)
    n_samples = is_right.shape[-1]
    return Figure(*share_with_error(float(is_right.sum() * n_samples / is_right.size), n_samples))


def figures_of(samples: pd.DataFrame) -> dict[str, Any]:
    """What `summarize` gives, before it is spread over columns."""
    figures: dict[str, Any] = {}
    for name in (*_MEANS, *(f"raw_{name}" for name in _MEANS)):
        if name not in samples:
            continue
        is_measured = samples[name].notna().all()
        mean = mean_with_error(samples[name], *_errors(samples, name))
        figures[name] = mean if is_measured else Figure()
        if is_measured and (shared := f"{error_prefix(name)}shared_stderr") in samples:
            figures[f"{name}_shared_stderr"] = float(samples[shared].mean())
    if "predicted" in samples and "label" in samples:
        figures["accuracy"] = accuracy(samples["predicted"], samples["label"])
    return figures


def summarize(samples: pd.DataFrame) -> dict[str, float | None]:
    """Each figure in the result of `SubsystemEncoder.evaluate`, raw ones too, with its error.

    A figure that was not measured is None. Columns `predicted` and `label` give an `accuracy`.
    A mitigated purity also has `<name>_shared_stderr`, which no mean over seeds removes.
    """
    columns: dict[str, float | None] = {}
    for name, figure in figures_of(samples).items():
        if isinstance(figure, Figure):
            columns[name], columns[f"{name}_stderr"] = figure
        else:
            columns[name] = figure
    return columns


def error_prefix(name: str) -> str:
    """What comes before `stderr` in the name of a sample's error. The purity's is bare."""
    return {"purity": "", "raw_purity": "raw_"}.get(name, f"{name}_")


def _errors(samples: pd.DataFrame, name: str) -> tuple[ArrayLike, ArrayLike]:
    prefix = error_prefix(name)
    return samples.get(f"{prefix}stderr", 0.0), samples.get(f"{prefix}common_stderr", 0.0)


def _shot_error(stderr: ArrayLike, common_stderr: ArrayLike) -> float:
    each, common = np.broadcast_arrays(stderr, common_stderr)
    return float(np.sqrt(np.mean(each**2 - common**2) / each.size + common.mean() ** 2))
