"""The form of the data that a model was fitted on, which later data must share."""

import dataclasses
import math
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.datasets.column_names import check_columns
from cirq_subpure.datasets.encoding import as_numbers, padded_shape


@dataclasses.dataclass(frozen=True)
class InputForm:
    """A sample's shape before padding and its columns' names, where the data has them."""

    n_qubits: int
    shape: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def of(cls, X: ArrayLike, n_qubits: int) -> "InputForm":
        """The form of samples that encode to `n_qubits`."""
        shape = as_numbers(X).shape[1:]
        if shape == padded_shape(shape):
            # An image that needs no padding has the same state as its flattened pixels.
            shape = (math.prod(shape),)
        if isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex):
            return cls(n_qubits, shape, tuple(map(str, X.columns)))
        return cls(n_qubits, shape)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "InputForm":
        """The form whose `vars` were stored as JSON."""
        shape, columns = state["shape"], state["columns"]
        return cls(state["n_qubits"], shape and tuple(shape), columns and tuple(columns))

    @property
    def n_features(self) -> int:
        return 1 << self.n_qubits if self.shape is None else math.prod(self.shape)

    def check(self, other: "InputForm", model: object) -> None:
        """Raises a ValueError that names both forms, unless `other` encodes as this one does."""
        if self.n_qubits != other.n_qubits or (
            self.shape and other.shape and self.shape != other.shape
        ):
            raise ValueError(
                f"X has {other._size()} features, but {type(model).__name__} is expecting "
                f"{self._size()} features as input, as it was fitted."
            )
        check_columns(self.columns or (), other.columns or ())

    def _size(self) -> str:
        return "×".join(map(str, self.shape or [self.n_features]))
