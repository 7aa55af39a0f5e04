"""Standardising features and keeping norms, ahead of amplitude encoding."""

from typing import Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.checks import dimensions
from cirq_subpure.datasets.encoding import (
    as_numbers,
    check_columns,
    check_finite,
    describe_row,
    double_type,
    normalize_rows,
    real_if_possible,
)

# A column that varies by less than this share of its mean holds only rounding error.
_CONSTANT = 1e-14


class ScalerState(TypedDict):
    """A fitted `Scaler` as a store holds it: numeric arrays and JSON values."""

    standardize: bool
    mean: Amplitudes
    scale: Reals
    offset: float
    columns: list[str]


class Scaler(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Prepares rows or images for amplitude encoding, from statistics of the training data.

    Args:
        standardize: Give each feature mean 0 and variance 1, so that units do not decide which
            features dominate the state. A constant feature becomes 0 and is not scaled.
        keep_norm: Append a constant amplitude c, the median norm in training. The state
            (x, c) / ‖(x, c)‖ then determines x, however large or small. Images get an extra row
            of pixels that starts with c.

    Attributes:
        mean_: What is subtracted from each feature, in the shape of a sample.
        scale_: What each feature is then divided by.
        offset_: c, or 0 without `keep_norm`.
    """

    def __init__(self, *, standardize: bool = False, keep_norm: bool = False) -> None:
        self.standardize = standardize
        self.keep_norm = keep_norm

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learns the means, the scales and the typical norm. `y` is ignored."""
        samples = _finite(X)
        if len(samples) == 1 and np.ndim(X) == 1:
            raise ValueError(
                f"X is one vector of {samples.size:,} values, and a scaler is fitted on rows. Pass "
                "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one sample."
            )
        self.mean_ = np.zeros(samples.shape[1:])
        self.scale_ = np.ones(samples.shape[1:])
        if self.standardize:
            # Measuring from one of the rows makes a constant feature exactly zero.
            self.mean_ = samples[0] + ((samples - samples[0]) / len(samples)).sum(axis=0)
            deviations = _norms((samples - self.mean_).reshape(len(samples), -1).T)
            spread = deviations.reshape(self.mean_.shape) / np.sqrt(len(samples))
            self.scale_ = np.where(spread > _CONSTANT * np.abs(self.mean_), spread, 1.0)
        self.offset_ = 0.0
        if self.keep_norm:
            norms = _norms((samples - self.mean_) / self.scale_)
            self.offset_ = float(np.median(norms[norms > 0])) if norms.any() else 1.0
        self._columns = _columns(X)
        self.n_features_in_ = self.mean_.size
        return self

    def transform(self, X: ArrayLike) -> Amplitudes:
        """The scaled samples, ready for `amplitude_encode`.

        Raises:
            ValueError: If the shape or the columns are not those of `fit`.
        """
        check_is_fitted(self)
        samples = _finite(X)
        if samples.shape[1:] != self.mean_.shape:
            raise ValueError(
                f"X has {dimensions(samples.shape[1:])} features, but {type(self).__name__} is "
                f"expecting {dimensions(self.mean_.shape)} features as input, as it was fitted."
            )
        check_columns(self._columns, _columns(X))
        scaled: Amplitudes = (samples - self.mean_) / self.scale_
        if self.offset_:
            extra = np.zeros_like(scaled[:, :1])
            extra.reshape(len(extra), -1)[:, 0] = self.offset_
            return np.concatenate([scaled, extra], axis=1)
        occupied = scaled.reshape(len(scaled), -1).any(axis=1)
        if self.standardize and not occupied.all():
            raise ValueError(
                f"{describe_row(int(np.argmin(occupied)), None)} equals the training mean, so "
                "standardising makes it all zeros, which has no amplitude encoding. Add keep_norm."
            )
        return scaled

    def to_dict(self) -> ScalerState:
        """The fitted state, which `from_dict` reads."""
        check_is_fitted(self)
        return {
            "standardize": bool(self.standardize),
            "mean": self.mean_,
            "scale": self.scale_,
            "offset": self.offset_,
            "columns": self._columns,
        }

    @classmethod
    def from_dict(cls, state: ScalerState) -> Self:
        """The fitted scaler whose `to_dict` gave `state`."""
        scaler = cls(standardize=bool(state["standardize"]), keep_norm=bool(state["offset"]))
        scaler.mean_ = np.asarray(state["mean"])
        scaler.scale_ = np.asarray(state["scale"])
        scaler.offset_ = float(state["offset"])
        scaler._columns = list(state["columns"])
        scaler.n_features_in_ = scaler.mean_.size
        return scaler


def _finite(X: ArrayLike) -> Amplitudes:
    samples = real_if_possible(as_numbers(X))
    check_finite(samples, X)
    return samples.astype(double_type(samples), copy=False)


def _norms(samples: Amplitudes) -> Reals:
    return normalize_rows(np.array(samples.reshape(len(samples), -1), order="C"))


def _columns(X: object) -> list[str]:
    return list(map(str, X.columns)) if isinstance(X, pd.DataFrame) else []
