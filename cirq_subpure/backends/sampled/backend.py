"""The sampled backend: every figure is an estimate from the counts of a symbolic circuit."""

import collections
import contextlib
import copy
import dataclasses
import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import cirq
import numpy as np
import pandas as pd

from cirq_subpure import checks
from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import Backend, purity_tests
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.sampled.fold import (
    PendingColumns,
    SampledReadout,
    SampledStage2,
    ShareCircuit,
    measure_alignment,
    measure_marginals,
    pauli_bases,
)
from cirq_subpure.backends.sampled.purity import SampledTrash, SwapTest
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import written
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cirq_internals import hashable
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import ALWAYS_WHOLE
from cirq_subpure.circuits.loader import Preparation
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.circuits.measuring import KEY, measured, require_qubits
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.circuits.table import ONE_POINT, Table, natural_order, symbol_names
from cirq_subpure.cost import Cost, Prices, limit_of
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.details import JobDetail, Purpose
from cirq_subpure.estimates.mitigation import Shots
from cirq_subpure.execution.executor import Budget, Executor, Flight, Frames, Pending
from cirq_subpure.execution.target import Job, Target
from cirq_subpure.options.settings import BACKEND_OPTIONS, BUDGETS, OPTIONS
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.simulation.sampler.simulator import SweepSimulator


@dataclasses.dataclass(frozen=True, eq=False)
class OwnCircuit:
    """A circuit whose terminal measurements are joined into one.

    Attributes:
        circuit: The joined circuit. Its moments are otherwise the user's.
        keys: Each measurement's key and number of bits, in the order that they were joined.
    """

    circuit: cirq.FrozenCircuit
    keys: list[tuple[str, int]]

    @classmethod
    def of(cls, program: cirq.AbstractCircuit, *, feels_waits: bool) -> "OwnCircuit":
        """Joins the measurements.

        Args:
            program: The user's circuit.
            feels_waits: Whether a wait may change what the sampler reads.

        Raises:
            ValueError: If there is none, or one is not a plain terminal measurement of qubits, or
                would have to be put off past a wait that is felt.
        """
        unrolled = written.unrolled(program)
        measurements = [op for op in unrolled.all_operations() if cirq.is_measurement(op)]
        if not measurements:
            raise ValueError("The circuit has no measurement, so there is nothing to sample.")
        has_control = any(map(cirq.control_keys, unrolled.all_operations()))
        if has_control or not unrolled.are_all_measurements_terminal():
            raise ValueError(
                "Every measurement must be the last operation on its qubits, with nothing "
                "controlled by it. cirq.defer_measurements moves them to the end."
            )
        first = next(i for i, moment in enumerate(unrolled) if cirq.is_measurement(moment))
        if feels_waits and written.has_waits(unrolled[first:]):
            raise ValueError(
                f"The measurement in moment {first} does not come after every wait. All qubits are "
                "read together at the end, so its qubits would decay for longer than was written. "
                "If that is meant, apply cirq.synchronize_terminal_measurements."
            )
        mask: list[bool] = []
        for operation in measurements:
            gate = operation.gate
            if not isinstance(gate, cirq.MeasurementGate) or gate.confusion_map:
                raise ValueError(
                    f"Only cirq.measure with no confusion map will do, got {operation}."
                )
            mask += gate.full_invert_mask()
        gates = [[hashable(op) for op in each if not cirq.is_measurement(op)] for each in unrolled]
        # A moment that was written empty stays, since a noise model may act in it.
        moments = [own for own, moment in zip(gates, unrolled, strict=True) if own or not moment]
        qubits = [qubit for operation in measurements for qubit in operation.qubits]
        require_qubits(qubits)
        ending = cirq.measure(*qubits, key=KEY, invert_mask=tuple(mask) if any(mask) else ())
        circuit = cirq.FrozenCircuit.from_moments(*moments, ending).with_tags(written.USERS)
        keys = [(cirq.measurement_key_name(op), len(op.qubits)) for op in measurements]
        return cls(circuit, keys)

    def results(self, counts: Counts, resolvers: Sequence[cirq.ParamResolver]) -> list[cirq.Result]:
        """A result for each point, with its shots in a random order that the counts decide."""
        by_entry = np.array([counts.bits(i, i + 1) for i in range(counts.n_bits)], np.int8).T
        entries = np.repeat(np.arange(len(by_entry)), counts.count).reshape(counts.n_points, -1)
        rng = np.random.default_rng(zlib.crc32(counts.count.tobytes()))
        bits = by_entry[rng.permuted(entries, axis=1)]
        columns, places = collections.defaultdict(list), itertools.count()
        for key, size in self.keys:
            columns[key].append(list(itertools.islice(places, size)))
        return [
            cirq.ResultDict(
                params=resolver, records={key: shots[:, columns[key]] for key in columns}
            )
            for resolver, shots in zip(resolvers, bits, strict=True)
        ]


# Waits for jobs that were sent, and returns a row a sample.
PendingFrame = Callable[[], pd.DataFrame]
# Takes a loader to the whole circuit that is measured.
AfterLoader = Callable[[cirq.FrozenCircuit], cirq.FrozenCircuit]
# The outcomes of one more pair would take 50 GB to simulate under noise.
_MOST_NOISY_PAIRS = 9
_NO_DETAIL = JobDetail()

Result = TypeVar("Result")


class Sampled(Backend, cirq.Sampler):
    """A backend on any `cirq.Sampler`. Nothing that it reports comes from a state vector.

    It is a sampler itself, so a circuit of your own is compiled, budgeted and recorded too.

    Args:
        sampler: A simulator or a processor.
        repetitions: The shots at each point behind a reported figure. Training may use fewer.
        name: Stands for the sampler in a store, so that a later process uses its stored shots and
            does not pay for them again. Its passing failures are then retried too.
        max_repetitions: A budget for all the shots that this backend will ever send, shared with
            the estimators that scikit-learn clones. With a `name`, it also counts those that a
            store holds under that name, unless the backend is made inside its run. Training fits
            itself into what is left; a measurement that does not fit raises `BudgetError` before
            it sends anything.
        max_seconds: A budget of processor time. Only a Google processor has an estimate of that.
        loader_infidelity: Load amplitudes with a fitted circuit that loses at most this much of
            each state, in place of the exact closed form.
        light_cone: Leave out of swap tests the gates that cannot change the purity, and past 8
            qubits a copy also the qubits that only such gates act on.

    Attributes:
        jobs: The latest 200 MB of finished jobs that no store has, each with its `Counts`.
        executor: Budgets, records and sends its jobs.
        undo: In a dry run, what is called when that ends.
        is_tight: Whether the measurement in progress takes over half of what is left.
    """

    takes_shots = True
    has_state_vectors = False
    repetitions: int
    max_repetitions: int | None
    max_seconds: float | None
    loader_infidelity: float | None
    light_cone: bool

    def __init__(
        self,
        sampler: cirq.Sampler,
        repetitions: int = 1000,
        *,
        name: str | None = None,
        max_repetitions: int | None = None,
        max_seconds: float | None = None,
        loader_infidelity: float | None = None,
        light_cone: bool = True,
    ) -> None:
        if max_seconds is not None:
            raise ValueError(
                f"max_seconds={max_seconds!r} could not be kept, since a sampler does not say "
                "how long its jobs take. Give max_repetitions, or use sp.google.Processor."
            )
        self._set_options(locals())
        self._connect(Target(sampler, name))

    def _set_options(self, arguments: Mapping[str, object]) -> None:
        """Checks the arguments that are options of a run, and makes each an attribute."""
        checks.whole_number("repetitions", arguments["repetitions"])
        names = [name for name in BACKEND_OPTIONS if name in arguments]
        self._options = {name: OPTIONS[name].check(arguments[name]) for name in names}
        # `check` is a method too.
        vars(self).update({name: self._options[name] for name in names if name != "check"})

    def _connect(self, target: Target) -> None:
        self.executor = Executor(target, Budget(limit_of(self.max_repetitions, self.max_seconds)))
        self.undo = contextlib.ExitStack()
        self.is_tight = self.assumes_longest = False

    def _with(self, executor: Executor, **changes: Any) -> Self:
        view = copy.copy(self)
        view.executor = dataclasses.replace(executor, **changes)
        return view

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # scikit-learn's clones must draw on one budget, and must not repeat each other's shots.
        return self._with(self.executor, is_clone=True)

    def __repr__(self) -> str:
        sampler = type(self.sampler).__name__
        return f"{type(self).__name__}({sampler}, repetitions={self.repetitions})"

    @property
    def target(self) -> Target:
        return self.executor.target

    @property
    def sampler(self) -> cirq.Sampler:
        return self.target.sampler

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def jobs(self) -> list[tuple[Job, Counts]]:
        return self.executor.kept

    @property
    def options(self) -> dict[str, object]:
        """Those of a run that it was made with."""
        return {name: vars(self).get(name, value) for name, value in self._options.items()}

    def describe(self) -> dict[str, object]:
        return self.target.describe() | self.options

    def as_argument(self) -> dict[str, object]:
        """What names a function that refers to it. Paid shots do not depend on the budget."""
        return self.describe() | dict.fromkeys(BUDGETS if self.is_paid else ())

    @property
    def open_run(self) -> OpenRun | None:
        return self.executor.run

    def in_run(self, run: OpenRun) -> Self:
        return self._with(self.executor.in_run(run))

    @property
    def is_paid(self) -> bool:
        return self.target.is_paid

    @property
    def is_dry_run(self) -> bool:
        return self.executor.planned is not None

    def for_plan(self) -> Self:
        view = self.dry_run()
        view.target.refuses_slow_work = False
        return view

    def dry_run(self, *, unlimited: bool = False) -> Self:
        view = self._with(self.executor.dry_run(unlimited=unlimited))
        view.undo = contextlib.ExitStack()
        return view

    @property
    def used(self) -> Cost:
        return self.executor.used

    @property
    def left(self) -> Cost:
        return self.executor.left

    def limited(self, allowance: Cost, repetitions: int | None = None) -> Self:
        view = self._with(self.executor.limited(allowance))
        view.repetitions = min(self.repetitions, repetitions or self.repetitions)
        return view

    def keeping(self, reserve: Cost) -> Self:
        return self._with(self.executor.keeping(reserve))

    def minimal(self) -> Self:
        return self._with(self.executor, is_minimal=True)

    def atomic(self, measurement: Callable[[Self], Result]) -> Result:
        if self.executor.flight is not None:
            return measurement(self)
        view = self._with(self.executor, flight=Flight(self.target.jobs_in_flight))
        if self.may_refuse and not self.is_dry_run:
            trial = self.dry_run()
            before = trial.used
            trial.atomic(measurement)
            view.is_tight = (trial.used - before).share_of(self.left) > 1 / 2
        return measurement(view)

    def start(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table = ONE_POINT,
        *,
        purpose: str,
        repetitions: int | None = None,
        detail: JobDetail = _NO_DETAIL,
        frames: Frames | None = None,
    ) -> Pending:
        """Sends a circuit at every pair of a row of `data` and a row of `settings`.

        Inside `atomic`, the jobs of several calls are in flight together.

        Args:
            circuit: Ends in one measurement, as `circuits.measuring.measured` makes it.
            data: The outer loop.
            settings: The inner loop.
            purpose: A label for the record.
            repetitions: The shots a point, if not the backend's own figure.
            detail: What to record with the jobs.
            frames: For a twirled circuit, gives the rows to send in place of `data`.

        Returns:
            A function that waits for the counts.

        Raises:
            ValueError: If the circuit has a symbol that neither table has.
            BudgetError: If the shots would pass the budget. None of them is sent.
            SamplerError: If a job fails or comes back incomplete. Earlier jobs are kept.
        """
        self._before_sending(circuit, purpose)
        shots = int(repetitions or self.repetitions)
        request = Job("", str(purpose), circuit, data, settings, shots, detail)
        return self.executor.start(request, frames)

    def _before_sending(self, circuit: cirq.FrozenCircuit, purpose: str) -> None:
        """A processor checks here the parts of its chip that a circuit will use."""

    def run_sweep(
        self, program: cirq.AbstractCircuit, params: cirq.Sweepable, repetitions: int = 1
    ) -> Sequence[cirq.Result]:
        """Samples any circuit whose measurements are terminal, with no mitigation.

        Args:
            program: The circuit, on any qubits and with any keys.
            params: The values of its symbols.
            repetitions: The shots at each point. They come back in a random order.

        Raises:
            ValueError: If a measurement is not terminal, or a symbol has no value.
            BudgetError: If the shots would pass the budget. None of them is sent.
            LimitError: If the circuit does not fit the device.
        """
        repetitions = checks.whole_number("repetitions", repetitions)
        own = OwnCircuit.of(program, feels_waits=self.feels_waits)
        resolvers = list(cirq.to_resolvers(params))
        if not resolvers:
            return []
        names = natural_order(symbol_names(own.circuit))
        counts = self.start(
            own.circuit,
            Table.from_sweep(resolvers, names),
            purpose="own circuit",
            repetitions=repetitions,
            detail=JobDetail(keys=own.keys),
        )()
        return own.results(counts, resolvers)

    @property
    def may_refuse(self) -> bool:
        """Whether there is a budget to pass, or a limit that a circuit may not fit."""
        return self.left.is_limited or self.target.has_limits or self.simulates_noise

    @property
    def simulates_noise(self) -> bool:
        return self.target.simulates_noise

    @property
    def feels_waits(self) -> bool:
        """Whether a wait may change a state, as it does on all but a simulator with no noise."""
        is_cirqs = isinstance(self.sampler, cirq.SimulatorBase | SweepSimulator)
        return not is_cirqs or getattr(self.sampler, "noise", None) is not cirq.NO_NOISE

    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> SwapTest:
        return SwapTest(self, states, ansatz, blocks)

    def block_purities(self, states: States, encoder: FittedEncoder) -> pd.DataFrame:
        test = SwapTest(self, states, encoder.ansatz, encoder.blocks, by_block=True)
        return test.estimate(encoder.angles)

    def trash_probe(self, states: States, ansatz: Ansatz, trash: Trash) -> SampledTrash:
        return SampledTrash(self, states, ansatz, trash)

    def qubits_run(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> int:
        if states.n_qubits <= ALWAYS_WHOLE:
            return 2 * states.n_qubits
        return 2 * SwapTest(self, states, ansatz, blocks).loaded(np.arange(1)).n_qubits

    def can_pair(self, n_qubits: int) -> bool:
        """Whether a swap test of copies of this size can measure every pair of qubits."""
        return not self.simulates_noise or n_qubits <= _MOST_NOISY_PAIRS

    alignment, marginals = measure_alignment, measure_marginals

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> SampledReadout:
        return SampledReadout(self, states, encoder, readout)

    def readout_prices(self, states: States, encoder: cirq.Circuit, readout: Readout) -> Prices:
        folding = readout.stage_2.gates if readout.is_joint else []
        v = RotationForm(readout.circuit, readout.names, "v").circuit
        return self.prices(
            states, lambda loader: measured([loader, encoder, folding, v], readout.qubits)
        )

    def evaluate(self, states: States, encoder: FittedEncoder, request: Request) -> pd.DataFrame:
        if request.figures & {"amplified", "fidelity"}:
            states.require_pure("Running the preparation backwards")
        tests = {
            purpose: (SwapTest(self, *arguments), angles)
            for purpose, (arguments, angles) in purity_tests(states, encoder, request).items()
        }
        n_circuits = dict.fromkeys(tests, 1)
        if "acceptance" in request.figures:
            n_circuits[Purpose.FOLD] = bool(encoder.stage_2.heralds)
        if "fidelity" in request.figures:
            n_circuits[Purpose.ROUND_TRIP] = 1
        if request.observables:
            n_circuits[Purpose.OBSERVABLE] = len(pauli_bases(request.observables))
        expects = {str(purpose): n * len(states) for purpose, n in n_circuits.items()}

        def both_stages(backend: Self) -> pd.DataFrame:
            labels = {"evaluation": backend.executor.new_label(), "expects": expects}
            backend = backend._with(backend.executor, evaluation=labels)
            pending = {}
            if request.observables or len(request.figures) > len(tests):
                # Stage 2 goes first: its circuits may be known only after a pilot, and not fit.
                stage_2 = SampledStage2(backend, states, encoder.circuit, encoder.stage_2)
                pending["stage 2"] = stage_2.start(request)
            for purpose, (test, angles) in tests.items():
                pending[purpose] = backend.start_purity(test, angles, purpose)
            return request.frame(states, {each: pending[each]() for each in reversed(pending)})

        return self.atomic(both_stages).assign(loader_fidelity=self.preparation(states).fidelities)

    def preparation(self, states: States) -> Preparation:
        """How this backend loads the samples."""
        return states.preparation(self.loader_infidelity)

    def prices(self, states: States, after: AfterLoader) -> Prices:
        """About what `measure` costs, by the first sample's loader."""
        return self.target.prices(after(self.preparation(states[0]).circuit))

    def measure(
        self,
        states: States,
        after: AfterLoader,
        purpose: str,
        repetitions: int | None = None,
        settings: Table = ONE_POINT,
        own: Table | None = None,
    ) -> Counts:
        """The counts of each sample at each of the settings. `own` has more symbols a sample."""
        loaded, detail = self.preparation(states), JobDetail(sample=states.rows.tolist())
        sweep = after(loaded.circuit), loaded.table.beside(own) if own else loaded.table, settings
        return self.start(*sweep, purpose=purpose, repetitions=repetitions, detail=detail)()

    def start_purity(self, test: SwapTest, angles: Reals, purpose: str) -> PendingFrame:
        """Sends the jobs behind reported purities. A processor overrides this to mitigate them.

        Args:
            test: The samples and the ansatz.
            angles: The values of the ansatz's symbols.
            purpose: A label for the record.
        """
        loaded = test.loaded()
        counts = loaded.start(self, test.alike(angles[None]), purpose)
        return lambda: loaded.frame(Shots(counts()))

    def share_starter(self, job: ShareCircuit) -> Callable[[], PendingColumns]:
        """Compiles a circuit of Stage 2, and returns what sends it. A processor mitigates it."""
        self.target.compiled(job.circuit)

        def start() -> PendingColumns:
            counts = job.counts(self)
            return lambda: job.columns(Shots(counts()))

        return start

    def measure_reported(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table,
        *,
        purpose: str,
        detail: JobDetail,
    ) -> Counts:
        """Counts that are reported, and not trained on. A processor twirls them."""
        return self.start(circuit, data, settings, purpose=purpose, detail=detail)()
