"""Reading a user's file."""

import os
from pathlib import Path

import pandas as pd

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.datasets.dataset import Dataset, Labels


def load(
    path: str | os.PathLike[str], label: str | int | None = None
) -> tuple[Amplitudes, Labels | None]:
    """Reads a table's features and labels."""
    dataset = read(path, label)
    return dataset.X, dataset.y


def read(path: str | os.PathLike[str], label: str | int | None = None) -> Dataset:
    """Reads a comma-separated table."""
    frame = pd.read_csv(path)
    y = None if label is None else frame.pop(label).to_numpy()
    return Dataset(frame.to_numpy(float), y, Path(path).name)


def files_under(folder: Path) -> list[Path]:
    """Every file below `folder`, in a fixed order."""
    return sorted(path for path in folder.rglob("*") if path.is_file())
