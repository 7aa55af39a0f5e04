"""Facts about states, worked out without the package."""

from pathlib import Path

import numpy as np

INPUTS = Path(__file__).parent / "inputs"
CLEAN_X = np.array([[1, 0, 0, 1], [1.5, 1.5, 1.5, 1.5], [1, 2, 3, 4], [1, 1, 1, -1]])
CLEAN_Y = ["bell", "flat", "flat", "bell"]


def purities(states):
    """Tr rho^2 across the middle cut, from the singular values."""
    n_qubits = states.shape[1].bit_length() - 1
    matrices = states.reshape(len(states), 2 ** (n_qubits // 2), -1)
    return (np.linalg.svd(matrices, compute_uv=False) ** 4).sum(axis=1)
