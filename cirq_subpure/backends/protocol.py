"""What training and the models ask of a backend.

A `batch` is an array of positions in the states, or None for all of them. `repetitions` asks for
fewer shots a point than the backend's own figure; an exact backend ignores it.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self, TypeVar

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States, reordered
from cirq_subpure.circuits.ansatz import Ansatz, reordered_ansatz
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut, Order
from cirq_subpure.circuits.lowering import most_two_qubit_gates
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.cost import UNLIMITED, Cost, Prices
from cirq_subpure.errors import AllowanceError
from cirq_subpure.estimates.details import Purpose
from cirq_subpure.estimates.postselection import Marginals
from cirq_subpure.recording.open_run import OpenRun

Batch = Integers | None
Result = TypeVar("Result")
_PurityTest = tuple[tuple[States, Ansatz, Sequence[range]], Reals]


class Probe(Protocol):
    """A figure of some states after an ansatz, which Stage 1 raises towards 1."""

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        """Its mean at each row of `angle_sets`."""

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        """Its mean and that one's gradient, both unbiased."""


class PurityProbe(Probe, Protocol):
    """The purity, averaged over blocks."""

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        """A row a sample: purity, stderr, and the same for B and for the whole register."""


class SampledProbe(Probe, Protocol):
    """What the probe of a backend that takes shots offers besides."""

    def prices(self) -> Prices:
        """What measuring costs."""

    def point_values(self, angles: Reals, samples: Integers, repetitions: int | None) -> Reals:
        """Each sample's figure at its own row of `angles`, without the shots known to be wrong."""


class SampledPurityProbe(SampledProbe, Protocol):
    """The same, for a purity."""

    def value_and_whole(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, float]:
        """The mean purity of all blocks, and the whole register's, which only noise lowers."""


class ReadoutProbe(Protocol):
    """The outcome distribution of a classifier's circuit on some encoded states."""

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        """Probabilities of shape (angle sets, samples, outcomes)."""

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        """The gradient of sum(weights * distribution), from shots of its own."""


class SampledReadoutProbe(ReadoutProbe, Protocol):
    """What the probe of a backend that takes shots offers besides."""

    def prices(self) -> Prices:
        """What measuring costs."""

    def point_distributions(
        self, angles: Reals, samples: Integers, repetitions: int | None
    ) -> Reals:
        """The probabilities of each sample at its own row of `angles`."""


class Backend(abc.ABC):
    """Exact simulation or sampling. Circuits are on `cirq.LineQubit.range(n)`.

    Its methods that return a backend give views of it, which share its sampler and its budget.
    The defaults are those of a backend whose work is free.

    Attributes:
        takes_shots: Whether its figures have shot noise, and draw on a budget.
        has_state_vectors: Whether work on it may use the samples' state vectors.
        repetitions: The shots a point behind a reported figure, if it takes shots.
        assumes_longest: Whether, in a dry run, each circuit that depends on shots is as long as it
            could be.
    """

    takes_shots: bool
    has_state_vectors: bool
    repetitions: int | None = None
    assumes_longest = False

    @property
    @abc.abstractmethod
    def open_run(self) -> OpenRun | None:
        """The run that its work is written to and replayed from."""

    @abc.abstractmethod
    def in_run(self, run: OpenRun) -> Self:
        """This backend, with its work written to and replayed from `run`."""

    @abc.abstractmethod
    def describe(self) -> dict[str, object]:
        """Settings that identify the results, as JSON values."""

    def defaults(self) -> dict[str, object]:
        """What `describe` has when nothing is chosen, where that is not the option's default."""
        return {}

    @property
    def gate_error(self) -> float:
        """The typical error of a two-qubit gate, if it is known."""
        return 0.0

    @property
    def simulates_noise(self) -> bool:
        """Whether its sampler is a `SweepSimulator` with a noise model."""
        return False

    @property
    def is_paid(self) -> bool:
        """Whether its shots cost more than this machine's time."""
        return False

    @property
    def is_dry_run(self) -> bool:
        """Whether its replies are made up, so that nothing done on it may be kept."""
        return False

    def for_plan(self) -> Self:
        """A `dry_run` that also takes circuits too wide to simulate."""
        return self

    def dry_run(self, *, unlimited: bool = False) -> Self:
        """This backend, sending nothing. If `unlimited`, it has no budget either."""
        return self

    @abc.abstractmethod
    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> PurityProbe:
        """Stage 1's measurement.

        Args:
            states: The samples.
            ansatz: What follows their preparation.
            blocks: The runs of qubits whose mean purity is meant.
        """

    @abc.abstractmethod
    def block_purities(self, states: States, encoder: FittedEncoder) -> pd.DataFrame:
        """A row a sample: `purity` and `stderr`, and `block_<i>` and `block_<i>_stderr` of each."""

    @abc.abstractmethod
    def trash_probe(self, states: States, ansatz: Ansatz, trash: Trash) -> Probe:
        """An autoencoder's measurement: the chance that its trash reads 0.

        In a wide register that chance starts too near 0 to learn from, so it is the mean chance
        that one trash qubit does.
        """

    def qubits_run(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> int:
        """The most qubits that `purity_probe` runs at once, with the same arguments."""
        return 2 * states.n_qubits

    @abc.abstractmethod
    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        """Gates local to each block that turn its commonest state into |0⟩.

        Args:
            states: The samples.
            encoder: What follows their preparation, without symbols.
            blocks: The runs of qubits.
            rng: Chooses samples, where not all are used.
        """

    @abc.abstractmethod
    def marginals(
        self, states: States, encoder: cirq.Circuit, cut: Cut, rng: np.random.Generator
    ) -> Marginals:
        """What a fold for every sample is fitted to. The arguments are as for `alignment`."""

    @abc.abstractmethod
    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> ReadoutProbe:
        """The classifier's measurement.

        Args:
            states: The samples.
            encoder: What follows their preparation, without symbols.
            readout: What follows that.
        """

    def readout_prices(self, states: States, encoder: cirq.Circuit, readout: Readout) -> Prices:
        """About what the jobs of `readout_probe` cost, with the same arguments."""
        return Prices()

    @abc.abstractmethod
    def evaluate(self, states: States, encoder: FittedEncoder, request: Request) -> pd.DataFrame:
        """Both stages, as `SubsystemEncoder.evaluate` describes."""

    def two_qubit_gates(self, gates: cirq.OP_TREE) -> int:
        """The most that a circuit takes here, with the routing if this is a processor."""
        return most_two_qubit_gates(cirq.Circuit(gates))

    def atomic(self, measurement: Callable[[Self], Result]) -> Result:
        """Makes a measurement of several requests, none of which is sent unless all will fit.

        Raises:
            BudgetError: If they would pass the budget.
            LimitError: If a circuit does not fit the device.
        """
        return measurement(self)

    @property
    def used(self) -> Cost:
        """The work so far."""
        return Cost()

    @property
    def left(self) -> Cost:
        """What may still be used."""
        return UNLIMITED

    @property
    def spent(self) -> int:
        """The shots sent so far, those of failed and of replayed jobs included."""
        return int(self.used.shots)

    @property
    def remaining(self) -> float:
        """The shots left of the budget."""
        return self.left.shots

    def limited(self, allowance: Cost, repetitions: int | None = None) -> Self:
        """This backend, held to a further `allowance` and if given to `repetitions` a point."""
        return self

    def share(self, fraction: float) -> Self:
        """This backend, held to a fraction of what is left."""
        return self.limited(self.left * fraction)

    def keeping(self, reserve: Cost) -> Self:
        """This backend, held to what leaves a `reserve` for later work."""
        return self

    def minimal(self) -> Self:
        """This backend with nothing to spare. Only the budget itself refuses what must be done."""
        return self

    def within_share(self, fraction: float, work: Callable[[Self], Result]) -> Result:
        """Does work in a fraction of what is left or, if that is too little, as small as it can be.

        A run sets the cost of the second aside before it starts, so that it never runs out.
        """
        try:
            return work(self.share(fraction))
        except AllowanceError:
            return work(self.minimal())

    def add_step(self, stage: str, row: Mapping[str, float]) -> None:
        """Reports a step of training."""
        if (run := self.open_run) is not None:
            run.steps.add(stage, row, run.stage.attempt)

    def remember(self, angles: Reals, compute: Callable[[], Reals]) -> Reals:
        """`compute()`, which a resumed run does not repeat."""
        # Shots are replayed job by job, and the arithmetic on them is cheap.
        if self.open_run is None or self.takes_shots:
            return compute()
        return self.open_run.remember(angles, compute)

    def resumable(self, search: Callable[[Reals | None], Result]) -> Result:
        """`search(None)`, or if an interrupted one cannot be replayed, `search` from its angles."""
        if self.open_run is None or not self.takes_shots:
            return search(None)
        return self.open_run.search(search)

    def keep_angles(self, angles: Reals, loss: float) -> None:
        """Offers angles for `resumable` to begin from."""
        if self.open_run is not None:
            self.open_run.keep_angles(angles, loss)

    def require_state_vectors(self, what: str) -> None:
        """Refuses `what` on a backend that has none."""
        if not self.has_state_vectors:
            raise ValueError(
                f"{what} needs state vectors, which a sampler cannot give. Fit on the exact "
                "backend; the fitted model can then be evaluated on any other."
            )


def purity_tests(
    states: States, encoder: FittedEncoder, request: Request
) -> dict[str, _PurityTest]:
    """The arguments of `purity_probe` and the angles, by purpose, of the purities asked for.

    An autoencoder's are those of its compact qubits.
    """
    ansatz, blocks, stage_2 = encoder.ansatz, encoder.blocks, encoder.stage_2
    if (
        isinstance(stage_2, Trash)
        and stage_2.qubits
        and request.figures & {"input_purity", "purity"}
    ):
        order = Order.of([qubit.x for qubit in stage_2.compact], states.n_qubits)
        states, ansatz = reordered(states, order), reordered_ansatz(order, ansatz)
        blocks = Cut(states.n_qubits, len(stage_2.compact)).halves
    tests: dict[str, _PurityTest] = {}
    if "input_purity" in request.figures:
        tests[Purpose.INPUT_PURITY] = (states, Ansatz(cirq.Circuit()), blocks), np.zeros(0)
    if "purity" in request.figures:
        tests[Purpose.PURITY] = (states, ansatz, blocks), encoder.angles
    return tests
