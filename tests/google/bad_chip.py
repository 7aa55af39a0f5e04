"""Willow on a bad day: Google's noise model, and the faults that it lacks.

A chip takes faults as noise models. Each sees the circuit as it was sent, a moment at a time.
"""

import dataclasses
import functools
import itertools

import cirq
import numpy as np
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.table import Table, TableSweep, natural_order
from cirq_subpure.simulation.sampler.noise import on_qubits


@functools.cache
def willow():
    return sp.google.virtual()


def is_measurement(moment):
    return any(map(cirq.is_measurement, moment))


def neighbours(qubits):
    return [(a, b) for a, b in itertools.combinations(sorted(qubits), 2) if a.is_adjacent(b)]


@dataclasses.dataclass(frozen=True)
class Stuck(cirq.NoiseModel):
    """A qubit that is always found in one state."""

    qubit: cirq.GridQubit
    bit: int = 0

    def noisy_moment(self, moment, system_qubits):
        if self.qubit not in moment.qubits:
            return []
        return [cirq.amplitude_damp(1).on(self.qubit), *[cirq.X(self.qubit)] * self.bit]


@dataclasses.dataclass(frozen=True)
class DeadCoupler(cirq.NoiseModel):
    """Its CZ does nothing, which a second one stands for."""

    a: cirq.GridQubit
    b: cirq.GridQubit

    def noisy_moment(self, moment, system_qubits):
        gate = cirq.CZ(self.a, self.b)
        return [gate for op in moment if op.untagged == gate]


@dataclasses.dataclass(frozen=True)
class SlowDephasing(cirq.NoiseModel):
    """Each qubit is detuned by a normal amount that holds for a shot, as echoes can undo."""

    t2_star_nanos: float = 2000

    def noisy_moment(self, moment, system_qubits):
        if is_measurement(moment):
            return []
        nanos = max(willow().chip.nanos(op.untagged) for op in moment)
        radians = np.sqrt(2) * nanos / self.t2_star_nanos
        return [cirq.rz(radians * sympy.Symbol(f"detuning {q}")).on(q) for q in system_qubits]


@dataclasses.dataclass
class Drift(cirq.NoiseModel):
    """Gates and readout worsen with every million shots, by these errors."""

    gate: float = 0.01
    readout: float = 0.02
    shots: int = 0

    def noisy_moment(self, moment, system_qubits):
        millions = self.shots / 1e6
        if is_measurement(moment):
            return cirq.amplitude_damp(min(1, self.readout * millions)).on_each(moment.qubits)
        channel = cirq.depolarize(min(1, self.gate * millions), 2)
        return [channel.on(*op.qubits) for op in moment if len(op.qubits) == 2]


@dataclasses.dataclass(frozen=True)
class Crosstalk(cirq.NoiseModel):
    """A small ZZ phase between neighbours that are in different CZs at once."""

    half_turns: float = 0.02

    def noisy_moment(self, moment, system_qubits):
        gate_of = {q: op for op in moment if op.gate == cirq.CZ for q in op.qubits}
        apart = [(a, b) for a, b in neighbours(gate_of) if gate_of[a] != gate_of[b]]
        return [cirq.ZZ(a, b) ** self.half_turns for a, b in apart]


@dataclasses.dataclass(frozen=True)
class CorrelatedReadout(cirq.NoiseModel):
    """A qubit at 1 makes its neighbour read wrongly."""

    chance: float = 0.02

    def noisy_moment(self, moment, system_qubits):
        pairs = neighbours(moment.qubits) if is_measurement(moment) else []
        return [cirq.CNOT.with_probability(self.chance).on(*pair) for pair in pairs]


class BadChip(cirq.Sampler):
    """Counts the shots that it is asked for, in `shots`."""

    N_DETUNINGS = 4

    def __init__(self, *faults, seed=0):
        self.faults, self.shots = faults, 0
        self._simulator, self._rng = sp.SweepSimulator(seed), np.random.default_rng(seed)
        self._noisy = functools.lru_cache(32)(self._with_faults)

    def _with_faults(self, circuit, shots):
        qubits = sorted(circuit.all_qubits())
        model, operations = on_qubits(willow().sampler.noise, set(qubits)), []
        for moment in circuit:
            usual = list(model.noisy_moments([moment], qubits))
            extra = [fault.noisy_moment(moment, qubits) for fault in self.faults]
            operations += [extra, usual] if is_measurement(moment) else [usual, extra]
        gates = [op for op in cirq.flatten_to_ops(operations) if not cirq.is_measurement(op)]
        return cirq.FrozenCircuit.from_moments(*cirq.Circuit(gates), circuit[-1])

    def run_sweep(self, program, params, repetitions=1):
        drifts = [fault for fault in self.faults if isinstance(fault, Drift)]
        resolvers = list(cirq.to_resolvers(params))
        for drift in drifts:
            drift.shots = self.shots + len(resolvers) * repetitions // 2
        circuit = self._noisy(program.freeze(), self.shots if drifts else 0)
        self.shots += len(resolvers) * repetitions
        own = natural_order(cirq.parameter_names(program))
        table = Table.from_sweep(resolvers, own)
        detunings = tuple(sorted(cirq.parameter_names(circuit) - set(own)))
        n_draws = self.N_DETUNINGS if detunings else 1
        drawn = Table(detunings, self._rng.normal(size=(len(table) * n_draws, len(detunings))))
        table = table[np.repeat(np.arange(len(table)), n_draws)]
        sweep = TableSweep(table.beside(drawn) if detunings else table)
        results = self._simulator.run_sweep(circuit, sweep, -(-repetitions // n_draws))
        bits = np.array([result.measurements["m"] for result in results])
        by_point = bits.reshape(len(resolvers), -1, bits.shape[2])[:, :repetitions]
        pairs = zip(resolvers, by_point, strict=True)
        return [cirq.ResultDict(params=each, measurements={"m": own}) for each, own in pairs]


def backend_with(*faults, seed=0, repetitions=1000, **options):
    """A paid processor with these faults, whose calibration knows nothing of them."""
    device, calibration = willow().chip.device, willow().calibration
    sampler = BadChip(*faults, seed=seed)
    return sp.google.Processor(sampler, device, calibration, repetitions, name="lab", **options)
