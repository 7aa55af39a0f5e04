"""Training unitary matrices directly: the dense ansatz, and fine-tuning on the round trip."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.training.lbfgs import minimize
from cirq_subpure.training.objectives import VectorLoss
from cirq_subpure.training.trace import Trace

# The chart is moved to the current matrices after this many steps, which is also how often a
# resumable run saves them.
STEPS_PER_ROUND = 25
_LEAST_BAND, _MOST_BANDS = 128, 8
_MULTIPLICATIONS_A_UNIT_OF_WORK = 8


class MatrixCircuit:
    """An optional symbolic circuit, followed by a free unitary on each of some blocks.

    Attributes:
        angles: The values of the circuit's symbols.
        unitaries: The matrix on each block.
    """

    def __init__(
        self,
        program: Program | None,
        angles: Reals,
        blocks: Sequence[range],
        unitaries: Sequence[Amplitudes],
    ) -> None:
        self._program, self._blocks = program, blocks
        self.angles, self.unitaries = angles, list(unitaries)

    @classmethod
    def of(cls, unitary: Amplitudes) -> "MatrixCircuit":
        """One matrix on the whole register."""
        return cls(None, np.zeros(0), [range(len(unitary).bit_length() - 1)], [unitary])

    def apply(self, vectors: Amplitudes) -> Amplitudes:
        """The encoded vectors."""
        if self._program is not None:
            vectors = self._program.apply(vectors, self.angles)
        for block, unitary in zip(self._blocks, self.unitaries, strict=True):
            vectors = _on_block(unitary, block, vectors)
        return vectors

    def improved(
        self, vectors: Amplitudes, loss: VectorLoss, trace: Trace
    ) -> tuple["MatrixCircuit", float]:
        """A copy after one round of L-BFGS, and its loss.

        Args:
            vectors: The samples.
            loss: A function of the encoded samples.
            trace: Receives each step.
        """
        size = len(self.angles) + sum(unitary.size for unitary in self.unitaries)
        key = np.concatenate([self.angles, *(u.real.ravel() for u in self.unitaries)])
        # NumPy's and SciPy's BLAS threads would take turns to spin on each other's cores.
        with threads.single_threaded_blas():
            descent = trace.backend.remember(key, lambda: self._descend(vectors, loss, size))
            move, steps = np.split(descent, [size])
            moved, _ = self._moved(move)
        for value, movement in steps.reshape(-1, 2).tolist():
            trace.add(value, movement)
        return moved, float(steps[-2])

    def _descend(self, vectors: Amplitudes, loss: VectorLoss, size: int) -> Reals:
        """In one array that a store can keep: the whole move, then each step's loss and length."""
        steps: list[float] = []
        latest = np.zeros(size)

        def on_step(value: float, move: Reals) -> None:
            steps.extend([value, np.abs(move - latest).sum()])
            latest[:] = move

        function = functools.partial(self.loss_and_gradient, vectors, loss)
        minimize(
            function, latest.copy(), on_step, steps=STEPS_PER_ROUND, tolerance=1e-16, memory=10
        )
        return np.concatenate([latest, steps])

    def _moved(self, move: Reals) -> tuple["MatrixCircuit", list[Callable[[Amplitudes], Reals]]]:
        sizes = np.cumsum([len(self.angles), *(unitary.size for unitary in self.unitaries)])
        turn, *generators = np.split(move, sizes[:-1])
        charts = list(map(_cayley, self.unitaries, generators))
        moved = MatrixCircuit(
            self._program, self.angles + turn, self._blocks, [u for u, _ in charts]
        )
        return moved, [pullback for _, pullback in charts]

    def loss_and_gradient(
        self, vectors: Amplitudes, loss: VectorLoss, move: Reals
    ) -> tuple[float, Reals]:
        moved, pullbacks = self._moved(move)
        gradients: list[Reals] = []

        def through_blocks(state: Amplitudes) -> tuple[float, Amplitudes]:
            inputs = []
            for block, unitary in zip(self._blocks, moved.unitaries, strict=True):
                inputs.append(state)
                state = _on_block(unitary, block, state)
            value, cotangent = loss(state)
            for i, block in reversed(list(enumerate(self._blocks))):
                outer = _product(
                    _block_rows(cotangent, block).T, _block_rows(inputs[i], block).conj()
                )
                gradients.insert(0, pullbacks[i](outer))
                if i or self._program is not None:
                    cotangent = _on_block(halves.dagger(moved.unitaries[i]), block, cotangent)
            return value, cotangent

        if self._program is None:
            return through_blocks(vectors)[0], np.concatenate(gradients)
        value, by_angle = self._program.value_and_gradient(vectors, moved.angles, through_blocks)
        return value, np.concatenate([by_angle, *gradients])


def _product(left: Amplitudes, right: Amplitudes) -> Amplitudes:
    """left @ right on the kernels' threads, in bands that do not depend on how many there are."""
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    work = left.size * right.shape[1] // _MULTIPLICATIONS_A_UNIT_OF_WORK
    height = max(_LEAST_BAND, -(-len(left) // _MOST_BANDS))
    bands = [slice(start, start + height) for start in range(0, len(left), height)]
    threads.share_map(lambda band: np.matmul(left[band], right, out=out[band]), bands, work)
    return out


def _block_rows(vectors: Amplitudes, block: range) -> Amplitudes:
    return halves.as_matrices(vectors, block).swapaxes(1, 2).reshape(-1, 2 ** len(block))


def _on_block(unitary: Amplitudes, block: range, vectors: Amplitudes) -> Amplitudes:
    rows = _product(_block_rows(vectors, block), unitary.T).reshape(len(vectors), -1, len(unitary))
    return halves.as_vectors(rows.swapaxes(1, 2), block)


def _cayley(base: Amplitudes, generator: Reals) -> tuple[Amplitudes, Callable[[Amplitudes], Reals]]:
    """(1 − K)⁻¹ (1 + K) times `base`, and the map from its derivative to that by `generator`.

    The generator's antisymmetric part is the real part of K and, if `base` is complex, its
    symmetric part is the imaginary part.
    """
    square = generator.reshape(base.shape)
    skew = square - square.T
    if np.iscomplexobj(base):
        skew = skew + 1j * (square + square.T)
    inverse = scipy.linalg.inv(np.eye(len(base)) - skew / 4, check_finite=False)
    half_way = inverse @ base

    def pullback(derivative: Amplitudes) -> Reals:
        by_skew = halves.dagger(inverse) @ derivative @ halves.dagger(half_way) / 2
        gradient: Reals = by_skew.real - by_skew.real.T + by_skew.imag + by_skew.imag.T
        return gradient.ravel()

    return 2 * half_way - base, pullback
