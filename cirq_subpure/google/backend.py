"""A Google processor as a backend, on any sampler or on its noise model."""

import copy
import dataclasses
import datetime
import functools
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self, TypedDict, Unpack, cast

import cirq
import cirq_google
import numpy as np
import pandas as pd
from cirq_google.engine import virtual_engine_factory as factory

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.sampled.backend import PendingFrame, Sampled
from cirq_subpure.backends.sampled.fold import PendingColumns, ShareCircuit
from cirq_subpure.backends.sampled.purity import SwapTest
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import NO_COMPILE, OURS, homes_in, without_channels
from cirq_subpure.errors import BudgetError, SamplerError
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.details import JobDetail
from cirq_subpure.execution.executor import Flight
from cirq_subpure.execution.target import Collect, Job, Target
from cirq_subpure.google import health, mitigated
from cirq_subpure.google.chip import (
    Chip,
    Figures,
    QubitLike,
    QubitOrCoupler,
    check_circuit,
    check_waits,
    estimated_seconds,
    points_that_fit,
)
from cirq_subpure.google.compiler.native import with_spin_echoes
from cirq_subpure.google.compiler.pipeline import compile_for, for_noise_model, is_accepted
from cirq_subpure.google.compiler.placement import has_two_lines
from cirq_subpure.google.health import Health
from cirq_subpure.google.mitigated import FigureCircuit
from cirq_subpure.options.option import spell_qubits
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.simulation.sampler.simulator import SweepSimulator

LOADER_INFIDELITY = 1e-9
_CHECK = "check"
# Each check that finds a fault moves a circuit to parts that need another.
_MOST_BAD_ROUNDS = 4


class ProcessorOptions(TypedDict, total=False):
    """The arguments of `Processor` that `virtual` and `processor` pass on."""

    mitigate: bool
    twirl: bool
    spin_echoes: bool | None
    check: bool | None
    calibration_seconds: float
    optimize: bool
    max_seconds: float | None
    loader_infidelity: float | None
    light_cone: bool
    qubits: Iterable[QubitLike] | None
    exclude: Iterable[QubitOrCoupler]


class Processor(Sampled):
    """A backend that compiles each circuit for a device, and mitigates the figures it reports.

    `virtual` and `processor` make one; call this for any other sampler of a Google device.

    Args:
        sampler: Runs circuits on the device.
        device: Its qubits, couplers and gates.
        calibration: Its error rates, which choose the two-qubit gate and the placement. Metrics may
            be missing. With None, all qubits count as equally good.
        repetitions: The shots at each point behind a reported figure.
        name: What the processor is called in a store. With one its shots count as paid, as those of
            a named `Sampled` do.
        check: Whether each run does `check` on qubits and couplers before it first uses them; by
            default if shots are paid. Circuits then avoid what failed. If that was among `qubits`,
            or in a circuit or data on the chip's own qubits, `SamplerError` names it.
        mitigate: Correct reported figures, and keep the raw ones in `raw_` columns. That adds 104
            points and 56 times `repetitions` shots to a purity estimate, and 8 points and 8 times
            to a circuit of Stage 2, but at most a tenth of what is left of a budget.
        calibration_seconds: For how long the measurements of one experiment share a circuit's
            calibration, in processor time or, if shots are paid, by the clock. With 0, each has
            its own. A plan counts each in full.
        twirl: Put random Pauli frames round each CZ behind a reported figure. A sample gets about
            one for each 1000 shots, and at most 64. They share `repetitions`, and a remainder of
            under 1% is not taken.
        spin_echoes: Put pulses on idle qubits, to undo slow dephasing; on by default. None goes
            inside a wait, or into a circuit that you run if it is sent as written or has a gate
            tagged "no_compile".
        optimize: Merge and cancel the gates of your own circuits and preparations, even if the
            device accepts them. Waits and gates tagged "no_compile" are still kept.
        max_repetitions: A budget for all shots, calibration included. See `Sampled`.
        max_seconds: A budget of processor time, by Google's estimator.
        loader_infidelity: What the fitted loader may lose of each state; None for the closed form.
        light_cone: Leave out of swap tests what cannot change the purity. See `Sampled`.
        qubits: Use only these, each a `cirq.GridQubit` or a (row, column).
        exclude: Qubits to avoid, and couplers to avoid as pairs of qubits.

    Attributes:
        chip: The usable qubits and couplers, with their errors.
    """

    mitigate: bool
    twirl: bool
    optimize: bool
    calibration_seconds: float

    def __init__(
        self,
        sampler: cirq.Sampler,
        device: cirq_google.GridDevice,
        calibration: cirq_google.Calibration | None,
        repetitions: int = 1000,
        *,
        name: str | None = None,
        check: bool | None = None,
        mitigate: bool = True,
        calibration_seconds: float = 600,
        twirl: bool = True,
        spin_echoes: bool | None = None,
        optimize: bool = False,
        max_repetitions: int | None = None,
        max_seconds: float | None = None,
        loader_infidelity: float | None = LOADER_INFIDELITY,
        light_cone: bool = True,
        qubits: Iterable[QubitLike] | None = None,
        exclude: Iterable[QubitOrCoupler] = (),
    ) -> None:
        self._set_options(locals())
        if not (isinstance(calibration_seconds, numbers.Real) and calibration_seconds >= 0):
            raise ValueError(f"calibration_seconds must be 0 or more, got {calibration_seconds!r}.")
        self.calibration_seconds = calibration_seconds
        self._connect(ChipTarget(sampler, name, device, calibration, self.options))

    @property
    def target(self) -> "ChipTarget":
        return cast(ChipTarget, self.executor.target)

    @property
    def chip(self) -> Chip:
        return self.target.chip

    @property
    def calibration(self) -> cirq_google.Calibration | None:
        return self.target.calibration

    @property
    def calibration_age(self) -> datetime.timedelta | None:
        """On the Quantum Engine, the age of the calibration that new jobs run under."""
        return self.target.calibration_age

    @property
    def gate_error(self) -> float:
        errors = self.chip.coupler_error[np.isfinite(self.chip.coupler_error)]
        return float(np.median(errors)) if len(errors) else 0.0

    def check(self, qubits: Iterable[QubitLike] | None = None) -> pd.DataFrame:
        """Measures each qubit's readout and pulses, and each coupler's gate, in up to six jobs.

        Later circuits avoid what fails, until a later check passes it. By Google's estimator that
        takes 14 s for 14 qubits, and a minute for 100.

        Args:
            qubits: By default all that this backend may use.

        Returns:
            Two rows a qubit and one a coupler: the `part` as `exclude` spells it, its `qubits`, the
            `kind` of error, the measured `error` and its `stderr`, the `calibrated_error`, and
            whether it is `ok`. A readout error is the chance of a wrong bit, and the others are
            Pauli errors of one gate, to first order. A part fails if its error is clearly past
            three times the calibrated one, plus 5%, 0.5% or 3% by kind.
        """
        chip = self.target.calibrated_chip
        if qubits is not None:
            chip = chip.restricted(spell_qubits("qubits", qubits))
        frame = self._measure_health(chip.qubits)
        self.target.health.failed -= set(frame["part"])
        self._note(frame)
        return frame

    def _measure_health(self, qubits: Collection[cirq.GridQubit]) -> pd.DataFrame:
        # Only the budget itself may refuse it, and what failed before is measured where it is.
        target = self.target.with_health(Health())
        flight = self.executor.flight or Flight(target.jobs_in_flight)
        view = self._with(
            self.executor, target=target, flight=flight, is_minimal=True, evaluation={}
        )
        start = functools.partial(view.start, purpose=_CHECK, repetitions=health.REPETITIONS)
        frame = health.measure(target.chip, qubits, start)
        return frame.assign(ok=True) if self.is_dry_run else frame

    def _note(self, frame: pd.DataFrame) -> None:
        found = health.faults(frame)
        self.target.health.checked.update(frame["part"])
        self.target.health.failed.update(found)
        if found:
            some = "; ".join(list(found.values())[:6]) + "; and more" * (len(found) > 6)
            message = f"The check of the chip found that {some}. Circuits avoid what failed."
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def check_parts(
        self, circuit: cirq.FrozenCircuit, compiled: Callable[[], cirq.FrozenCircuit]
    ) -> None:
        """Checks what a circuit would be placed on, until that is all known to work.

        Args:
            circuit: As it was written.
            compiled: Places it on the chip, as that then stands.
        """
        known, n_bad_rounds = self.target.health, 0
        while n_bad_rounds < _MOST_BAD_ROUNDS:
            self.target.refuse_failed(circuit)
            used = health.parts_in(compiled()) if self.target.checks else {}
            new = {qubit for name in used.keys() - known.checked for qubit in used[name]}
            if not new:
                return
            try:
                frame = self._measure_health(new)
            except BudgetError as error:
                hint = "That is for the check of the chip, which check=False leaves out."
                raise type(error)(f"{error} {hint}") from None
            self._note(frame)
            n_bad_rounds += not frame["ok"].all()
        raise SamplerError(
            f"The chip is far worse than its calibration: {len(known.failed)} parts failed its "
            f"check, in {n_bad_rounds} places. See backend.check(), or set check=False."
        )

    def _before_sending(self, circuit: cirq.FrozenCircuit, purpose: str) -> None:
        if purpose != _CHECK:
            self.check_parts(circuit, lambda: self.target.compiled(circuit).circuit)

    def compile(self, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        """The circuit as it is sent, its symbols and bits kept. It must end in one measurement.

        One that the device accepts is left as it is. Any other is put on the best qubits and in
        calibrated gates, and keeps every wait and every two-qubit gate.

        A circuit on the device's own grid qubits, with its gates on couplers, stays there unless
        they are excluded. One whose pattern of gates fits the grid is placed with no SWAP, though
        the search is bounded and may miss a pattern that nearly fills the chip. A swap test goes on
        two parallel lines or, past 10 qubits a copy, in one register if that saves gates. Anything
        else is routed, with no extra qubit.

        Raises:
            LimitError: If it needs more connected qubits than there are, or passes 40 µs before
                the measurement, 10,000 moments or 5 MB.
        """
        return self.target.compile(circuit)

    def figures(self, circuit: cirq.AbstractCircuit) -> Figures:
        """The qubits, two-qubit gates, moments, duration and bytes of a circuit once compiled."""
        return check_circuit(self.chip, self.target.native(circuit))

    def can_pair(self, n_qubits: int) -> bool:
        return super().can_pair(n_qubits) and has_two_lines(self.chip, n_qubits)

    def start_purity(self, test: SwapTest, angles: Reals, purpose: str) -> PendingFrame:
        return mitigated.start_purity(self, test, angles, purpose)

    def share_starter(self, job: ShareCircuit) -> Callable[[], PendingColumns]:
        FigureCircuit.of(self, job.circuit)
        # It is placed anew when it is sent, since the check for a later circuit may move it.
        return functools.partial(mitigated.start_share, self, job)

    def two_qubit_gates(self, gates: cirq.OP_TREE) -> int:
        circuit = cirq.Circuit(gates)
        qubits = sorted(circuit.all_qubits())
        return self.figures(measured(circuit, qubits).with_tags(OURS)).two_qubit_gates

    def measure_reported(
        self,
        circuit: cirq.FrozenCircuit,
        data: Table,
        settings: Table,
        *,
        purpose: str,
        detail: JobDetail,
    ) -> Counts:
        if not self.twirl:
            return super().measure_reported(circuit, data, settings, purpose=purpose, detail=detail)
        detail = detail.of_rows(np.repeat(np.arange(len(data)), len(settings)))
        figure, table = FigureCircuit.of(self, circuit), data.times(settings)
        return figure.start(table, purpose, detail, with_scatter=False)().counts

    def describe(self) -> dict[str, object]:
        # Among a run's settings, None stands for the default and not for the closed form.
        return super().describe() | {"loader_infidelity": self.loader_infidelity or 0.0}

    def defaults(self) -> dict[str, object]:
        return {"loader_infidelity": LOADER_INFIDELITY}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, repetitions={self.repetitions})"


class ChipTarget(Target):
    """A sampler of a Google device. The arguments are those of `Processor`, with its `options`.

    Attributes:
        calibrated_chip: What the calibration and the options leave usable.
        health: What checks have found of that. Each run does its own.
        is_as_in_0_2: Whether its run was begun by a release that sent no check, no echoes and
            other readout calibrations. It goes on so, or its paid jobs would not be found.
    """

    kind = "qvm"
    has_limits = True

    def __init__(
        self,
        sampler: cirq.Sampler,
        name: str | None,
        device: cirq_google.GridDevice,
        calibration: cirq_google.Calibration | None,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(sampler, name)
        self._options, self.health, self.is_as_in_0_2 = options, Health(), False
        self.calibrate(device, calibration)

    def calibrate(
        self, device: cirq_google.GridDevice, calibration: cirq_google.Calibration | None
    ) -> None:
        """Sets the figures that circuits are placed by."""
        qubits, exclude = self._options["qubits"], self._options["exclude"]
        self.calibration = calibration
        self.calibrated_chip = Chip.of(device, calibration).restricted(qubits, exclude)

    @property
    def chip(self) -> Chip:
        """The calibrated one, without what has failed."""
        return _without(self.calibrated_chip, frozenset(self.health.failed))

    @property
    def layout(self) -> object:
        return self.chip, self._has_echoes

    @property
    def checks(self) -> bool:
        """Whether parts are checked before they are used."""
        wanted = self._options["check"]
        return self.is_paid and not self.is_as_in_0_2 if wanted is None else bool(wanted)

    @property
    def _has_echoes(self) -> bool:
        wanted = self._options["spin_echoes"]
        return not self.is_as_in_0_2 if wanted is None else bool(wanted)

    def with_health(self, health: Health) -> Self:
        """A view that knows only this of the chip."""
        view = copy.copy(self)
        view.health = health
        return view

    def for_dry_run(self) -> Self:
        return self.with_health(copy.deepcopy(self.health))

    def in_run(self, run: OpenRun) -> Self:
        # What another run had checked would not be known when this one is resumed.
        own = super().in_run(run)
        own.health = run.joined.setdefault(self.health, Health(failed=set(self.health.failed)))
        own.is_as_in_0_2 = self.name in run.jobs.of_earlier_releases
        if own.is_as_in_0_2:
            own.detail = self.detail | {"as_in_0_2": True}
        return own

    def findings(self) -> dict[str, list[str]]:
        return {name: sorted(parts) for name, parts in vars(self.health).items()}

    def take_on(self, findings: Mapping[str, list[str]]) -> None:
        for name, parts in findings.items():
            getattr(self.health, name).update(parts)

    def refuse_failed(self, circuit: cirq.FrozenCircuit) -> None:
        """Raises a `SamplerError` if the user has tied a circuit to a part that has failed."""
        failed = self.health.failed
        if failed and not self._options["qubits"]:
            homes = homes_in(circuit)
            at_home = circuit.unfreeze().transform_qubits(lambda qubit: homes.get(qubit, qubit))
            failed = failed & health.parts_in(at_home).keys()
        if failed:
            raise SamplerError(
                f"The check of the chip failed {', '.join(sorted(failed))}, which you have chosen "
                "to use. Choose other qubits, or exclude what failed, or set check=False."
            )

    def describe(self) -> dict[str, object]:
        return super().describe() | {"chip": self.calibrated_chip.fingerprint}

    def error_free(self, circuit: cirq.FrozenCircuit) -> float:
        return self.chip.error_free(circuit)

    def compile(self, circuit: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        compiled = self.native(circuit)
        # A simulator adds the channels to what the device can run.
        is_simulated = self.simulator is not None
        check_circuit(self.chip, without_channels(compiled) if is_simulated else compiled)
        return compiled

    def check_simulable(
        self,
        circuit: cirq.FrozenCircuit,
        n_points: int = 1,
        what: str = "This measurement",
        repetitions: int = 1000,
    ) -> None:
        # One that does not fit the chip is refused for that.
        if len(circuit.all_qubits()) <= len(self.chip.qubits):
            super().check_simulable(circuit, n_points, what, repetitions)

    def points_per_job(self, job: Job) -> int:
        check_waits(self.chip, job)
        return points_that_fit(job, super().points_per_job(job))

    def seconds(self, circuit: cirq.FrozenCircuit, n_points: int, repetitions: int) -> float:
        return estimated_seconds(circuit, n_points, repetitions)

    def submit(self, job: Job) -> Collect:
        if self._is_modelled:
            job = dataclasses.replace(job, circuit=for_noise_model(self.chip, job.circuit))
        return super().submit(job)

    @property
    def _is_modelled(self) -> bool:
        """Whether the sampler is a simulator, or that of one of Google's virtual engines."""
        kinds = SweepSimulator, cirq.SimulatesSamples, cirq_google.engine.SimulatedLocalProcessor
        return isinstance(getattr(self.sampler, "processor", self.sampler), kinds)

    def native(self, circuit: cirq.AbstractCircuit) -> cirq.FrozenCircuit:
        """`compile`, without its checks."""
        is_users, optimize = OURS not in circuit.tags, self._options["optimize"]
        as_written = is_users and not optimize
        if as_written and is_accepted(self.chip, circuit, is_modelled=self._is_modelled):
            return circuit.freeze().untagged
        compiled = compile_for(self.chip, circuit, is_users=is_users, optimize=optimize)
        tags = set(circuit.tags).union(*(op.tags for op in circuit.all_operations()))
        if not self._has_echoes or NO_COMPILE in tags:
            return compiled
        return with_spin_echoes(compiled)


@functools.lru_cache(maxsize=16)
def _without(chip: Chip, failed: frozenset[str]) -> Chip:
    # A newer calibration may be of a device that no longer has them.
    failed &= frozenset(chip.parts)
    if not failed:
        return chip
    try:
        return chip.restricted(None, ",".join(failed))
    except ValueError:
        raise SamplerError("Every usable qubit has failed the check of the chip.") from None


def virtual(
    name: str = "willow_pink",
    repetitions: int = 1000,
    seed: int | None = None,
    *,
    max_repetitions: int | None = None,
    cross_check: bool = False,
    **options: Unpack[ProcessorOptions],
) -> Processor:
    """A backend with Google's noise model of a processor. It needs no account and no network.

    Args:
        name: "willow_pink", "weber" or "rainbow".
        repetitions: The shots at each point behind a reported figure.
        seed: Makes the shots repeatable.
        max_repetitions: A budget for all shots, calibration included. See `Sampled`.
        cross_check: Sample on Google's own virtual engine in place of `SweepSimulator`. It is far
            slower, and slower still without qsimcirq.
        **options: Those of `Processor`, such as `mitigate`, `loader_infidelity` and `qubits`.

    Raises:
        ValueError: If there is no such processor, or it lacks a pinned or excluded qubit.
    """
    if name not in (names := factory.list_virtual_processors()):
        raise ValueError(f"There is no virtual processor {name!r}. Choose from {', '.join(names)}.")
    device, calibration, noise = _load(name)
    sampler: cirq.Sampler
    if cross_check:
        engine = factory.create_default_noisy_quantum_virtual_machine(name, seed=seed)
        sampler = engine.get_sampler(name)
    else:
        sampler = SweepSimulator(seed, noise)
    backend = Processor(
        sampler,
        device,
        calibration,
        repetitions,
        name=f"qvm:{name}",
        max_repetitions=max_repetitions,
        **options,
    )
    # It has a name, but its shots cost nothing.
    backend.target.is_paid = False
    return backend


@functools.cache
def _load(name: str) -> tuple[cirq_google.GridDevice, cirq_google.Calibration, cirq.NoiseModel]:
    return (
        factory.create_device_from_processor_id(name),
        factory.load_median_device_calibration(name),
        cirq_google.NoiseModelFromGoogleNoiseProperties(factory.load_device_noise_properties(name)),
    )
