"""Purity along chosen symbols of an ansatz."""

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.checks import listed
from cirq_subpure.circuits.table import Table
from cirq_subpure.estimates.summary import shot_error
from cirq_subpure.training.objectives import PurityObjective


def landscape(objective: PurityObjective, angles: ArrayLike, sweep: cirq.Sweep) -> pd.DataFrame:
    """Scans the mean purity over some symbols, with the others held at `angles`.

    Args:
        objective: The ansatz, data and backend.
        angles: A value for every symbol, such as a fitted encoder's `angles_`.
        sweep: Such as `cirq.Linspace("theta_0_0", 0, np.pi, 21)`, or a product of several.

    Returns:
        A row a point: a column for each swept symbol, `purity`, and the `stderr` due to shots.
    """
    ansatz, names = objective.ansatz, [str(key) for key in sweep.keys]
    unknown = [name for name in names if name not in ansatz.names]
    if unknown:
        raise ValueError(f"The ansatz has no symbol {unknown[0]}. It has {listed(ansatz.names)}.")
    values = Table.from_sweep(sweep, names).values
    points = np.tile(ansatz.check_angles(angles), (len(values), 1))
    points[:, [ansatz.names.index(name) for name in names]] = values
    frames = map(objective.estimate, points)
    rows = [(frame["purity"].mean(), shot_error(frame)) for frame in frames]
    figures = pd.DataFrame(rows, columns=["purity", "stderr"])
    return pd.concat([pd.DataFrame(values, columns=names), figures], axis=1)
