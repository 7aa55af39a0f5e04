"""Data: generators, file readers, splits and amplitude encoding."""

from typing import TYPE_CHECKING, Any

from cirq_subpure.datasets.dataset import Dataset, fingerprint
from cirq_subpure.datasets.encoding import amplitude_encode
from cirq_subpure.datasets.files.reading import load, read
from cirq_subpure.datasets.generators import (
    bars_and_stripes,
    digits,
    ising_ground_states,
    nested_products,
    scrambled_products,
)
from cirq_subpure.datasets.images import resize
from cirq_subpure.datasets.sources import resolve, source_fingerprint
from cirq_subpure.datasets.splitting import split

if TYPE_CHECKING:
    from cirq_subpure.datasets.scaling import Scaler

__all__ = [
    "Dataset",
    "Scaler",
    "amplitude_encode",
    "bars_and_stripes",
    "digits",
    "fingerprint",
    "ising_ground_states",
    "load",
    "nested_products",
    "read",
    "resize",
    "resolve",
    "scrambled_products",
    "source_fingerprint",
    "split",
]


def __getattr__(name: str) -> Any:
    # Scaler's base classes come from scikit-learn, which takes a second to import.
    if name == "Scaler":
        from cirq_subpure.datasets.scaling import Scaler

        return Scaler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
