"""A `cirq.Sampler` that compiles a circuit once and runs a whole sweep as a batch."""

import contextlib
import functools
import hashlib
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence

import cirq
import numpy as np
from numpy.typing import NDArray

from cirq_subpure import checks, limits, seeds
from cirq_subpure.arrays import Reals
from cirq_subpure.circuits.cirq_internals import ResultDict
from cirq_subpure.circuits.loader import leading_loaders, opened
from cirq_subpure.circuits.table import (
    Table,
    TableSweep,
    is_plain_point,
    natural_order,
    symbol_names,
)
from cirq_subpure.circuits.written import is_wait
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.sampler import noise, shots
from cirq_subpure.simulation.sampler.outcomes import Group, Trajectories
from cirq_subpure.simulation.sampler.structure import (
    NeedsValues,
    independent_parts,
    split_measurements,
    unroll,
    with_plain_rotations,
)
from cirq_subpure.simulation.sampler.wide import MPSOutcomes
from cirq_subpure.simulation.threads import single_threaded_blas

_LOG = logging.getLogger(__name__)
Bits = NDArray[np.int8]
# Each key's shots as Cirq records them: (repetitions, instances of the key, qubits).
Records = dict[str, Bits]
_BATCH_NUMBERS = 2**21
_CACHED_CIRCUITS = 32
# The density matrices of this many qubits take half a gigabyte.
_ALWAYS_FITS = 12

# A figure of one core, fixed so that a request is refused on every machine or on none.
_MULTIPLICATIONS_A_SECOND = 3e10
_MOST_SECONDS, _MOST_SECONDS_A_POINT = 4 * 3600, 60
# Circuits of up to so many qubits are quick at any practical length.
_QUICK_NOISY, _QUICK_PURE = 9, 20


class CompiledCircuit:
    """A circuit as independent groups of qubits.

    Raises:
        NeedsValues: If the circuit cannot be compiled with the symbols in place.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, model: cirq.NoiseModel) -> None:
        gates, measurements = split_measurements(unroll(circuit))
        loaders = leading_loaders(circuit)
        # About how many angles of each point are spelt out. A loader's are read once a sample.
        self._n_values = sum(cirq.is_parameterized(gate) for gate in gates)
        if model is not cirq.NO_NOISE:
            order = {each.qubits[0]: i for i, each in enumerate(measurements)}
            noisy = unroll(circuit.unfreeze(copy=False).with_noise(model))
            gates, measurements = split_measurements(noisy)
            # Models may reorder the measurements within a moment.
            measurements.sort(key=lambda each: order.get(each.qubits[0], len(order)))

        measured = [qubit for each in measurements for qubit in each.qubits]
        self._column = {qubit: i for i, qubit in enumerate(measured)}
        self._keys = _columns_by_key(measurements, self._column)
        parts = independent_parts(measured, with_plain_rotations(gates, loaders))
        self._groups = [Group(part, self._column) for part in parts]

    def check(self) -> None:
        """Raises the `LimitError` that `sample` would, if a group is too wide."""
        for group in self._groups:
            _ = group.outcomes

    def sample(self, points: Table, repetitions: int, rng: np.random.Generator) -> list[Records]:
        """The shots of each point."""
        n_points, n_bits = len(points), len(self._column)
        _check_shots_fit(repetitions, n_points, n_bits)
        bits = np.empty((n_points, repetitions, n_bits), np.int8)
        for outcomes in [group.outcomes for group in self._groups if repetitions]:
            read = np.flatnonzero([qubit in self._column for qubit in outcomes.qubits])
            columns = np.array([self._column[outcomes.qubits[i]] for i in read])
            if isinstance(outcomes, Trajectories):
                _warn_of(outcomes, n_points * repetitions)
            if isinstance(outcomes, MPSOutcomes | Trajectories):
                for rows in _batches(n_points, repetitions * len(outcomes.qubits) // 8 + 1):
                    bits[rows, :, columns] = outcomes.draw(points[rows], repetitions, rng)[
                        ..., read
                    ]
                continue
            shifts = len(outcomes.qubits) - 1 - read
            for rows in _batches(n_points, outcomes.size + 4 * repetitions + self._n_values):
                drawn = outcomes.draw(points[rows], repetitions, rng)
                shots.write_bits(drawn.ravel(), shifts, columns, bits[rows].reshape(-1, n_bits))
        if len(self._keys) == 1:
            by_key = [
                bits.reshape(n_points, repetitions, *each.shape) for each in self._keys.values()
            ]
        else:
            by_key = [bits.take(each, axis=2) for each in self._keys.values()]
        return [dict(zip(self._keys, point, strict=True)) for point in zip(*by_key, strict=True)]

    def probabilities(self, points: Table) -> Reals:
        """Shape (points, 2**measured)."""
        n_points, n_bits = len(points), len(self._column)
        limits.check_memory(
            min(24 * max(n_points, 1) * 2**n_bits, 1e300),
            f"The probabilities of {n_bits} measured qubits at {n_points:,} points",
        )
        out = np.ones((n_points, *[2] * n_bits))
        for distribution in [group.distribution for group in self._groups]:
            qubits = distribution.qubits
            hidden = tuple(1 + i for i, qubit in enumerate(qubits) if qubit not in self._column)
            columns = [self._column[qubit] for qubit in qubits if qubit in self._column]
            shape = [2 if column in columns else 1 for column in range(n_bits)]
            for rows in _batches(n_points, distribution.size + self._n_values):
                table, where = distribution.probabilities(points[rows])
                shots.check_probabilities(table)
                table = table.reshape(-1, *[2] * len(qubits)).sum(axis=hidden)
                in_order = table.transpose(0, *(1 + np.argsort(columns)))
                out[rows] *= in_order.reshape(-1, *shape)[where]
        return np.maximum(out, 0, out=out).reshape(n_points, 2**n_bits)


class CompiledEachPoint:
    """The slow way that is always right: resolve `names`, add noise and compile, as they change."""

    def __init__(
        self, circuit: cirq.AbstractCircuit, model: cirq.NoiseModel, names: Sequence[str]
    ) -> None:
        self._circuit, self._model, self._names = circuit, model, names
        self._is_checked = False

    def check(self) -> None:
        if not self._is_checked:
            self._at(np.ones(len(self._names))).check()
        self._is_checked = True

    def sample(self, points: Table, repetitions: int, rng: np.random.Generator) -> list[Records]:
        runs = self._runs(points)
        return [
            point for compiled, some in runs for point in compiled.sample(some, repetitions, rng)
        ]

    def probabilities(self, points: Table) -> Reals:
        if not len(points):
            return self._at(np.ones(len(self._names))).probabilities(points)
        return np.vstack([compiled.probabilities(some) for compiled, some in self._runs(points)])

    def _runs(self, points: Table) -> Iterator[tuple[CompiledCircuit, Table]]:
        values = points.select(self._names).values
        for row, run in itertools.groupby(range(len(points)), lambda i: values[i].tolist()):
            yield self._at(np.array(row)), points[np.array(list(run))]

    def _at(self, row: Reals) -> CompiledCircuit:
        resolver = cirq.ParamResolver(dict(zip(self._names, row.tolist(), strict=True)))
        return CompiledCircuit(cirq.resolve_parameters(self._circuit, resolver), self._model)


AnyCompiledCircuit = CompiledCircuit | CompiledEachPoint


def compile_circuit(
    circuit: cirq.FrozenCircuit, model: cirq.NoiseModel
) -> tuple[list[str], AnyCompiledCircuit]:
    """The names of the circuit's symbols, and the circuit compiled to take values in that order."""
    noise.check_qubits(model, circuit.all_qubits())
    model = noise.on_qubits(model, circuit.all_qubits())
    circuit = circuit if model is cirq.NO_NOISE else opened(circuit)
    names = natural_order(symbol_names(circuit))
    waits = sorted(cirq.parameter_names(list(filter(is_wait, circuit.all_operations()))))
    with contextlib.suppress(NeedsValues):
        if model is cirq.NO_NOISE or (noise.ignores_angles(model) and not waits):
            return names, CompiledCircuit(circuit, model)
        if noise.ignores_angles(model):
            # This raises if a symbol is neither an angle nor a wait's.
            with_plain_rotations(unroll(circuit))
            return names, CompiledEachPoint(circuit, model, waits)
    return names, CompiledEachPoint(circuit, model, names)


def _warn_of(trajectories: Trajectories, n_shots: int) -> None:
    seconds = math.ceil(n_shots * trajectories.size / _MULTIPLICATIONS_A_SECOND)
    _LOG.warning(
        f"{len(trajectories.qubits)} noisy qubits are too many for a density matrix, so qsim "
        f"simulates each of {n_shots:,} shots. That takes about {seconds:,} s."
    )


def _check_shots_fit(repetitions: int, n_points: int, n_bits: int) -> None:
    n_bytes = repetitions * (2 * n_points * n_bits + 64)
    what = f"{repetitions:,} repetitions of {checks.counted(n_points, 'point')}"
    limits.check_memory(min(n_bytes, 1e300), what, "Ask for fewer repetitions.")


def _columns_by_key(
    measurements: Sequence[cirq.Operation], column: dict[cirq.Qid, int]
) -> dict[str, NDArray[np.int64]]:
    keys: dict[str, list[list[int]]] = {}
    for measurement in measurements:
        key = cirq.measurement_key_name(measurement)
        instances = keys.setdefault(key, [])
        instances.append([column[qubit] for qubit in measurement.qubits])
        if len(instances[0]) != len(instances[-1]):
            raise ValueError(
                f"The key '{key}' measures {len(instances[0])} qubits in one place and "
                f"{len(instances[-1])} in another. Give each measurement its own key."
            )
    return {key: np.array(instances) for key, instances in keys.items()}


def _batches(n_points: int, numbers_per_point: int) -> Iterator[slice]:
    size = max(_BATCH_NUMBERS // numbers_per_point, 1)
    return (slice(start, start + size) for start in range(0, n_points, size))


def to_results(
    params: cirq.Sweepable, table: Table, records: Sequence[Records]
) -> list[cirq.Result]:
    """A result for each point of `params`, whose values for the circuit's symbols are `table`."""
    if isinstance(params, TableSweep):
        return _lazy_results(params.table, records)
    if isinstance(params, cirq.Product | cirq.Zip) and set(params.keys) == set(table.names):
        return _lazy_results(table, records)
    points = zip(_resolvers(params), records, strict=True)
    return [cirq.ResultDict(params=resolver, records=own) for resolver, own in points]


def _lazy_results(table: Table, records: Sequence[Records]) -> list[cirq.Result]:
    return [
        ResultDict(functools.partial(_resolver_at, table, point), own)
        for point, own in enumerate(records)
    ]


def _resolver_at(table: Table, point: int) -> cirq.ParamResolver:
    values = table[point : point + 1].values[0].tolist()
    return cirq.ParamResolver(dict(zip(table.names, values, strict=True)))


def _resolvers(params: cirq.Sweepable) -> Iterator[cirq.ParamResolver]:
    """`cirq.to_resolvers`, without its detour from each plain dictionary through a sweep."""
    for part in params if isinstance(params, list | tuple) else [params]:
        if is_plain_point(part):
            yield cirq.ParamResolver(dict(part))
        else:
            yield from cirq.to_resolvers(part)


_Entry = tuple[cirq.FrozenCircuit, list[str], AnyCompiledCircuit]


class SweepSimulator(cirq.Sampler):
    """Samples any circuit of qubits whose measurements are terminal, with or without noise.

    Groups of qubits that never interact are simulated apart. So are two groups that meet only in
    the last gates, pair by pair, as the two copies in a swap test do, and under noise two that meet
    once most of their qubits are done with, as in a round trip. Without noise, a group
    too wide for a state vector is held as a matrix product state. Under noise, one too wide
    for a density matrix goes to qsim's trajectories, on up to 24 qubits, if that is installed. Pass
    the same circuit object again, and it is not compiled again.

    Cirq's and Google's own noise models are applied once, to the symbolic circuit. Any other model
    might read the angles, so each point is compiled apart. If yours does not, send
    `circuit.with_noise(model)` and give no `noise`. Symbols that are not angles also compile each
    point. As in Cirq, a model does not look inside a `CircuitOperation`, and Google's models skip
    gates that they have no data for.

    Args:
        seed: A non-negative integer, or a NumPy generator to draw one from. The shots of a call
            depend only on this and on how many calls came before it.
        noise: Anything that `cirq.Circuit.with_noise` takes. Channels in the circuit work too.

    Raises:
        ValueError: If the seed is neither of those.
    """

    def __init__(self, seed: seeds.RandomState = None, noise: cirq.NOISE_MODEL_LIKE = None) -> None:
        self._entropy = seeds.seed_of(seed, "seed")
        self._noise = cirq.NoiseModel.from_noise_model_like(noise)
        self._n_calls = 0
        self._description: dict[str, object] = {}
        self._cache: dict[tuple[int, ...], _Entry] = {}

    def __repr__(self) -> str:
        # A processor's noise model would print its whole calibration.
        noise = "" if self._noise is cirq.NO_NOISE else f", noise=<{type(self._noise).__name__}>"
        return f"SweepSimulator(seed={self._entropy}{noise})"

    @property
    def noise(self) -> cirq.NoiseModel:
        """The noise model, which is `cirq.NO_NOISE` if none was given."""
        return self._noise

    @property
    def seed(self) -> int:
        """The integer that its shots are drawn from."""
        return self._entropy

    @property
    def n_calls(self) -> int:
        """How many calls it has answered or skipped."""
        return self._n_calls

    def spawn(self, key: str) -> "SweepSimulator":
        """A simulator with the same noise, whose shots depend only on this one's seed and `key`."""
        digest = hashlib.sha256(f"{self._entropy} {key}".encode()).hexdigest()
        other = SweepSimulator(int(digest[:13], 16), self._noise)
        other._description, other._cache = self._description, self._cache
        return other

    def run_sweep(
        self, program: cirq.AbstractCircuit, params: cirq.Sweepable, repetitions: int = 1
    ) -> Sequence[cirq.Result]:
        """Samples the circuit at each point of a sweep.

        Args:
            program: The circuit.
            params: The values of its symbols.
            repetitions: Shots for each point.

        Returns:
            A result for each point, holding independent shots as int8 bits.

        Raises:
            ValueError: If a symbol is missing or not finite, or the circuit has a mid-circuit
                measurement, classical control or qudits.
            LimitError: If the circuit or the shots would not fit in memory, or a wide state is too
                entangled for a matrix product state.
        """
        repetitions = checks.whole_number("repetitions", repetitions, least=0)
        params = list(params) if isinstance(params, Iterator) else params
        compiled, table = self._prepare(program, params)
        rng = np.random.default_rng(
            np.random.SeedSequence(self._entropy, spawn_key=[self._n_calls])
        )
        self.skip_call()
        with single_threaded_blas():
            records = compiled.sample(table, repetitions, rng)
        return to_results(params, table, records)

    async def run_batch_async(
        self,
        programs: Sequence[cirq.AbstractCircuit],
        params_list: Sequence[cirq.Sweepable] | None = None,
        repetitions: int | Sequence[int] = 1,
    ) -> Sequence[Sequence[cirq.Result]]:
        """As for any `cirq.Sampler`, whose `run_batch` calls this."""
        # Cirq would take a NumPy integer for a sequence.
        if not isinstance(repetitions, Iterable):
            repetitions = checks.whole_number("repetitions", repetitions, least=0)
        return await super().run_batch_async(programs, params_list, repetitions)

    def probabilities(self, circuit: cirq.AbstractCircuit, params: cirq.Sweepable = None) -> Reals:
        """The exact distributions that `run_sweep` samples from, as (points, 2**measured).

        The bits of an outcome follow the measurements and their qubits, most significant first.

        Raises:
            ValueError: As `run_sweep` does.
        """
        compiled, table = self._prepare(circuit, params)
        with single_threaded_blas():
            return compiled.probabilities(table)

    def check(self, circuit: cirq.AbstractCircuit) -> None:
        """Refuses a circuit that is too wide to sample, without sampling it.

        Raises:
            LimitError: With the memory that it would need.
        """
        if len(circuit.all_qubits()) > _ALWAYS_FITS:
            self._entry(circuit)[2].check()

    def skip_call(self) -> None:
        """Uses up one call's random numbers, in place of a call whose shots are already stored."""
        self._n_calls += 1

    def describe(self) -> dict[str, object]:
        """What decides the shots, as JSON: the seed, and a fingerprint of the noise."""
        if not self._description:
            self._description["noise"] = noise.fingerprint(self._noise)
        return {"seed": self._entropy, **self._description}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        # It is known by its identity, which a copy has lost.
        if isinstance(self._noise, type(cirq.NO_NOISE)):
            self._noise = cirq.NO_NOISE

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_cache": {}}

    def _prepare(
        self, circuit: cirq.AbstractCircuit, params: cirq.Sweepable
    ) -> tuple[AnyCompiledCircuit, Table]:
        _, names, compiled = self._entry(circuit)
        return compiled, Table.from_sweep(params, names)

    def _entry(self, circuit: cirq.AbstractCircuit) -> _Entry:
        # Moments are immutable, and the entry keeps them alive, so their identities name a circuit.
        # Equality would not do: it is approximate for channels and blind to the order of keys.
        key = tuple(map(id, circuit.moments))
        entry = self._cache.pop(key, None)
        if entry is None:
            frozen = cirq.FrozenCircuit.from_moments(*circuit.moments)
            entry = frozen, *compile_circuit(frozen, self._noise)
        self._cache[key] = entry
        for oldest in list(self._cache)[:-_CACHED_CIRCUITS]:
            self._cache.pop(oldest, None)
        return entry


def check_practical(
    circuit: cirq.FrozenCircuit, n_points: int, what: str, repetitions: int, *, is_noisy: bool
) -> None:
    """Refuses a simulation that would take hours, or that is too wide to follow under noise.

    Args:
        circuit: Ends in its measurements.
        n_points: How many it would be run at.
        what: The request, as the subject of a sentence.
        repetitions: The shots at each point.
        is_noisy: Whether noise will leave no qubit pure.

    Raises:
        LimitError: With the time or the memory that it would need.
    """
    seconds = seconds_a_point(circuit, is_noisy, repetitions)
    # One shot of a state vector or a density matrix takes as long as all.
    if (
        seconds_a_point(circuit, is_noisy, 1) <= _MOST_SECONDS_A_POINT
        and n_points * seconds <= _MOST_SECONDS
    ):
        return
    fix = "Use fewer qubits or samples, or a shallower circuit"
    if is_noisy:
        fix += ", such as a loader with loader_infidelity. Or simulate without noise"
    raise LimitError(
        f"{what} is too slow to simulate{' under noise' * is_noisy}: a circuit of "
        f"{len(circuit.all_qubits())} qubits takes about {seconds:,.1f} s a point, at "
        f"{checks.counted(n_points, 'point')}. The limits are {_MOST_SECONDS_A_POINT} s a point "
        f"and {_MOST_SECONDS // 3600} hours in all. {fix}."
    )


def seconds_a_point(circuit: cirq.FrozenCircuit, is_noisy: bool, repetitions: int) -> float:
    """Roughly how long a point takes. The arguments are those of `check_practical`."""
    counts = _multiplications(circuit, is_noisy)
    return sum(once + repetitions * each for once, each in counts) / _MULTIPLICATIONS_A_SECOND


@functools.lru_cache(maxsize=32)
def _multiplications(circuit: cirq.FrozenCircuit, is_noisy: bool) -> list[tuple[float, float]]:
    if len(circuit.all_qubits()) <= (_QUICK_NOISY if is_noisy else _QUICK_PURE):
        return []
    try:
        gates, measurements = split_measurements(unroll(circuit))
    except NeedsValues:
        return []
    measured = {qubit for each in measurements for qubit in each.qubits}
    parts = independent_parts(measured, gates)
    return [Group(part, measured).work(is_noisy=is_noisy) for part in parts]
