"""A few qubits' density matrix from measurements in every Pauli basis."""

import itertools

import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# What one qubit's outcome (axis 1) in one basis (axis 0) adds to its density matrix.
_DUALS = np.eye(2) / 6 + np.array([1, -1])[:, None, None] * _PAULIS[:, None] / 2


def pauli_settings(n_qubits: int) -> list[str]:
    """Every basis, such as "XZ", in the order that `density_matrix` expects."""
    return ["".join(letters) for letters in itertools.product("XYZ", repeat=n_qubits)]


def density_matrix(shots: Reals) -> Amplitudes:
    """Linear inversion of shots by setting and outcome, an array of shape (3**n, 2**n)."""
    n_qubits = shots.shape[1].bit_length() - 1
    tensor = (shots / shots.sum(axis=1, keepdims=True)).reshape([3] * n_qubits + [2] * n_qubits)
    for left in range(n_qubits, 0, -1):
        tensor = np.tensordot(tensor, _DUALS, ([0, left], [0, 1]))
    rows_then_columns = [*range(0, 2 * n_qubits, 2), *range(1, 2 * n_qubits, 2)]
    rho: Amplitudes = tensor.transpose(rows_then_columns).reshape(2**n_qubits, 2**n_qubits)
    return rho
