"""Stage 1's costs: the paper's purity (Eq. 2) and entropy (Eq. 1), and any other of a probe."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.exact import Window, as_backend, rows_of, windows
from cirq_subpure.backends.protocol import (
    Backend,
    Batch,
    Probe,
    PurityProbe,
    SampledProbe,
    SampledPurityProbe,
)
from cirq_subpure.backends.states import Data, States
from cirq_subpure.checks import counted, listed
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.table import Table
from cirq_subpure.cost import Prices
from cirq_subpure.estimates.summary import shot_error
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program

# Takes encoded vectors to a loss and its derivative by them.
VectorLoss = Callable[[Amplitudes], tuple[float, Amplitudes]]
# When the whole register is less pure than this, noise may hide the loss of a poor start.
_LEAST_TELLING_PURITY = 0.6


@dataclasses.dataclass(frozen=True)
class Score:
    """A measured loss.

    Attributes:
        loss: With the noise in it.
        floor: What noise alone would make it; None if that cannot be told.
        chance: What it would be if nothing had been learnt, roughly.
    """

    loss: float
    floor: float | None = None
    chance: float = 1.0


class Objective(abc.ABC):
    """What an optimiser minimises. The best possible loss is 0.

    Attributes:
        least_batch: The fewest samples that `point_losses` should be given.
    """

    backend: Backend
    n_samples: int
    n_angles: int
    least_batch = 1
    # What it offers depends on the backend.
    _probe: Any

    def __repr__(self) -> str:
        sizes = f"{counted(self.n_angles, 'angle')} and {counted(self.n_samples, 'sample')}"
        return f"<{type(self).__name__} of {sizes}, on {self.backend!r}>"

    @property
    def is_sinusoidal(self) -> bool:
        """Whether the loss is a trigonometric polynomial of degree 2 in each angle."""
        return False

    @abc.abstractmethod
    def losses(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        """The loss at each row of `angle_sets`."""

    @abc.abstractmethod
    def loss_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        """The loss and its gradient."""

    def score(self, angles: Reals, batch: Batch, repetitions: int | None) -> Score:
        """The loss by which starts are compared, from shots."""
        return Score(float(self.losses(angles[None], batch, repetitions)[0]))

    def prices(self) -> Prices:
        """What measuring from shots costs."""
        return cast(Prices, self._probe.prices())

    def point_losses(self, points: Reals, samples: Integers, repetitions: int | None) -> Reals:
        """Each sample's loss at angles of its own, from one request for shots.

        Args:
            points: Angles by start and by sample.
            samples: Positions, which may repeat.
            repetitions: The shots a point.
        """
        raise NotImplementedError


def as_ansatz(ansatz: Ansatz | cirq.AbstractCircuit, n_qubits: int) -> Ansatz:
    """The ansatz that an argument stands for, checked against the size of the data."""
    if isinstance(ansatz, cirq.AbstractCircuit):
        ansatz = Ansatz(ansatz)
    if not isinstance(ansatz, Ansatz):
        raise ValueError(f"ansatz must be an Ansatz or a cirq.Circuit, got {ansatz!r}.")
    if ansatz.n_qubits > n_qubits or (ansatz.is_sized and ansatz.n_qubits != n_qubits):
        raise ValueError(
            f"The ansatz has {ansatz.n_qubits} qubits ({2**ansatz.n_qubits} amplitudes), and the "
            f"data has {n_qubits} ({2**n_qubits}). To leave a qubit idle, put cirq.I on it."
        )
    return ansatz


class ProbeObjective(Objective):
    """1 less the figure of a backend's probe."""

    _probe: Probe

    def __init__(self, probe: Probe, ansatz: Ansatz, n_samples: int, backend: Backend) -> None:
        self._probe, self.ansatz, self.backend = probe, ansatz, backend
        self.n_samples, self.n_angles = n_samples, len(ansatz.names)

    @property
    def is_sinusoidal(self) -> bool:
        return self.ansatz.has_plain_angles

    def losses(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        return 1 - self._probe.values(angle_sets, batch, repetitions)

    def loss_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        value, gradient = self._probe.value_and_gradient(angles, batch, repetitions)
        return 1 - value, -gradient

    def point_losses(self, points: Reals, samples: Integers, repetitions: int | None) -> Reals:
        probe, every = cast(SampledProbe, self._probe), np.tile(samples, len(points))
        values = probe.point_values(np.concatenate(points), every, repetitions)
        return 1 - values.reshape(len(points), -1)


class PurityObjective(ProbeObjective):
    """The mean purity Tr ρ_A² of a data set after an ansatz. Optimisers minimise 1 − purity.

    Args:
        ansatz: An `Ansatz`, or a symbolic circuit.
        X: Anything that `amplitude_encode` takes, or `PreparedStates`.
        n_a: The qubits in A; half by default, rounded down.
        blocks: Purify more than two blocks, as `Cut.blocks` describes. The purity is their mean.
        backend: Exact by default.
    """

    _probe: PurityProbe

    def __init__(
        self,
        ansatz: Ansatz | cirq.AbstractCircuit,
        X: Data,
        *,
        n_a: int | None = None,
        blocks: int | Sequence[int] | None = None,
        backend: Backend | None = None,
    ) -> None:
        states, backend = States.of(X), as_backend(backend)
        ansatz = as_ansatz(ansatz, states.n_qubits)
        runs = Cut.of(states.n_qubits, n_a).blocks(blocks)
        super().__init__(backend.purity_probe(states, ansatz, runs), ansatz, len(states), backend)
        self._sizes = 2.0 ** np.array([len(run) for run in runs])

    def value(self, angles: ArrayLike) -> float:
        """The mean purity, with no mitigation."""
        return float(self._probe.values(self.ansatz.check_angles(angles)[None], None, None)[0])

    def value_and_gradient(self, angles: ArrayLike) -> tuple[float, Reals]:
        """The mean purity and its gradient in the order of `ansatz.symbols`, with no mitigation."""
        return self._probe.value_and_gradient(self.ansatz.check_angles(angles), None, None)

    def estimate(self, angles: ArrayLike) -> pd.DataFrame:
        """A row a sample: `purity` and `stderr`, and the same for B and for the whole register."""
        return self._probe.estimate(self.ansatz.check_angles(angles))

    def score(self, angles: Reals, batch: Batch, repetitions: int | None) -> Score:
        purity, whole = cast(SampledPurityProbe, self._probe).value_and_whole(
            angles, batch, repetitions
        )
        if whole < _LEAST_TELLING_PURITY:
            return Score(1 - purity)
        # Noise that stays inside each block leaves a product. White noise takes every purity the
        # same part of the way to a mixed state's. A processor's lies between the two.
        local = 1 - whole ** (1 / len(self._sizes))
        white = (1 - whole) / (1 - 1 / self._sizes.prod()) * np.mean(1 - 1 / self._sizes)
        return Score(1 - purity, floor=float(local + white) / 2)


class VectorObjective(Objective):
    """Any loss of the encoded state vectors, on the exact backend."""

    def __init__(
        self, program: Program, vectors: Amplitudes, loss: VectorLoss, backend: Backend
    ) -> None:
        self.backend, self.n_samples, self.n_angles = backend, len(vectors), len(program.names)
        self._program, self._vectors, self._loss = program, vectors, loss

    def losses(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        vectors = rows_of(self._vectors, batch)
        return np.array([self._loss(self._program.apply(vectors, a))[0] for a in angle_sets])

    def loss_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        return self._program.value_and_gradient(rows_of(self._vectors, batch), angles, self._loss)


class EntropyObjective(VectorObjective):
    """The mean entropy −Tr ρ_A log ρ_A, in nats. The arguments are those of `PurityObjective`.

    Raises:
        ValueError: On a sampled backend.
    """

    def __init__(
        self,
        ansatz: Ansatz | cirq.AbstractCircuit,
        X: Data,
        *,
        n_a: int | None = None,
        blocks: int | Sequence[int] | None = None,
        backend: Backend | None = None,
    ) -> None:
        states, backend = States.of(X), as_backend(backend)
        backend.require_state_vectors("The entropy cost")
        self.ansatz = as_ansatz(ansatz, states.n_qubits)
        runs = Cut.of(states.n_qubits, n_a).blocks(blocks)
        if len(runs) == 2:
            (window,) = windows(states, self.ansatz, runs)
        else:
            window = Window.whole(states, self.ansatz, runs)
        loss = stage_1_loss("entropy", window.blocks)
        super().__init__(window.program, window.vectors, loss, backend)

    def value_and_gradient(self, angles: ArrayLike) -> tuple[float, Reals]:
        """The mean entropy and its gradient, in the order of `ansatz.symbols`."""
        return self.loss_and_gradient(self.ansatz.check_angles(angles), None, None)


COSTS: dict[str, type[PurityObjective | EntropyObjective]] = {
    "purity": PurityObjective,
    "entropy": EntropyObjective,
}


def stage_1_loss(cost: str, blocks: Sequence[range]) -> VectorLoss:
    """1 − purity or the entropy, averaged over samples and blocks."""

    def impurity(matrices: Amplitudes) -> tuple[Reals, Amplitudes]:
        values, derivative = halves.purity(matrices)
        return 1 - values, np.negative(derivative, out=derivative)

    functional = halves.entropy if cost == "entropy" else impurity
    return functools.partial(halves.block_mean, functional, blocks)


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
    columns = [*names, "purity", "stderr"]
    return pd.DataFrame(np.hstack([values, np.reshape(rows, (-1, 2))]), columns=columns)
