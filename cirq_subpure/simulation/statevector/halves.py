"""State vectors seen as matrices, whose rows are one block and columns the rest."""

from collections.abc import Callable, Sequence

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation.statevector.program import Program

# Takes matrices to a figure for each, and the derivative of their sum.
Functional = Callable[[Amplitudes], tuple[Reals, Amplitudes]]


def evolve(circuit: cirq.AbstractCircuit, vectors: Amplitudes, *, back: bool = False) -> Amplitudes:
    """Applies a circuit without symbols, or its inverse, to vectors on line qubits.

    Args:
        circuit: The circuit.
        vectors: A state a row.
        back: Apply the inverse.
    """
    qubits = cirq.LineQubit.range(vectors.shape[1].bit_length() - 1)
    program = Program(circuit, qubits, ())
    return (program.apply_inverse if back else program.apply)(vectors, np.zeros(0))


def as_matrices(vectors: Amplitudes, block: range) -> Amplitudes:
    """For each vector the matrix M with the block's reduced state M M†."""
    tensor = vectors.reshape(len(vectors), 2**block.start, 2 ** len(block), -1)
    return tensor.swapaxes(1, 2).reshape(len(vectors), 2 ** len(block), -1)


def as_vectors(matrices: Amplitudes, block: range) -> Amplitudes:
    """The inverse of `as_matrices`."""
    tensor = matrices.reshape(len(matrices), 2 ** len(block), 2**block.start, -1)
    return tensor.swapaxes(1, 2).reshape(len(matrices), -1)


def side_by_side(matrices: Amplitudes) -> Amplitudes:
    """All the matrices' columns in one matrix, for a single large product."""
    return matrices.swapaxes(0, 1).reshape(matrices.shape[1], -1)


def dagger(matrices: Amplitudes) -> Amplitudes:
    """The conjugate transpose of each matrix."""
    return matrices.conj().swapaxes(-1, -2)


def squared(amplitudes: Amplitudes) -> Reals:
    """Squared magnitudes."""
    result: Reals = (amplitudes * amplitudes.conj()).real
    return result


def purity(matrices: Amplitudes) -> tuple[Reals, Amplitudes]:
    """Tr ρ² as a `Functional`."""
    if matrices.shape[1] > matrices.shape[2]:
        return _transposed(purity, matrices)
    rho = matrices @ dagger(matrices)
    return squared(rho).sum(axis=(1, 2)), (4 * rho) @ matrices


def entropy(matrices: Amplitudes) -> tuple[Reals, Amplitudes]:
    """−Tr ρ log ρ as a `Functional`."""
    if matrices.shape[1] > matrices.shape[2]:
        return _transposed(entropy, matrices)
    weights, basis = np.linalg.eigh(matrices @ dagger(matrices))
    # Smaller weights are rounding error, and x log x has already reached 0 there.
    logs = np.log(np.maximum(weights, 1e-18))
    slope = -2 * (basis * (logs + 1)[:, None, :]) @ dagger(basis)
    return -(np.maximum(weights, 0) * logs).sum(axis=1), slope @ matrices


def _transposed(functional: Functional, matrices: Amplitudes) -> tuple[Reals, Amplitudes]:
    # A pure state's two sides have one spectrum, and the smaller side is cheaper.
    values, derivative = functional(matrices.swapaxes(1, 2))
    return values, derivative.swapaxes(1, 2)


def block_mean(
    functional: Functional, blocks: Sequence[range], vectors: Amplitudes
) -> tuple[float, Amplitudes]:
    """The mean of a functional over samples and blocks, and its derivative by the vectors.

    Args:
        functional: `purity` or `entropy`.
        blocks: Runs of qubits that together are the whole register.
        vectors: A state a row.
    """
    # Two blocks of a pure state have one spectrum.
    distinct = blocks[:1] if len(blocks) == 2 else blocks
    count = len(vectors) * len(distinct)
    total, cotangent = 0.0, np.zeros_like(vectors)
    for block in distinct:
        values, derivative = functional(as_matrices(vectors, block))
        total += values.sum()
        cotangent += as_vectors(derivative, block)
    cotangent /= count
    return total / count, cotangent
