"""What simulating a circuit would take, known from its wiring before anything is compiled."""

import functools

import cirq

from cirq_subpure import checks
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.sampler import terminal
from cirq_subpure.simulation.sampler.outcomes import Group
from cirq_subpure.simulation.sampler.structure import independent_parts

# A figure of one core, fixed so that a request is refused on every machine or on none.
_MULTIPLICATIONS_A_SECOND = 3e10
_MOST_SECONDS, _MOST_SECONDS_A_POINT = 4 * 3600, 60
# Circuits of up to so many qubits are quick at any practical length.
_QUICK_NOISY, _QUICK_PURE = 9, 20


def check_practical(
    circuit: cirq.FrozenCircuit, n_points: int, what: str, *, is_noisy: bool
) -> None:
    """Refuses a simulation that would take hours, or that is too wide to follow under noise.

    Args:
        circuit: Ends in its measurements.
        n_points: How many it would be run at.
        what: The request, as the subject of a sentence.
        is_noisy: Whether noise will leave no qubit pure.

    Raises:
        LimitError: With the time or the memory that it would need.
    """
    seconds = _multiplications(circuit, is_noisy) / _MULTIPLICATIONS_A_SECOND
    if seconds <= _MOST_SECONDS_A_POINT and n_points * seconds <= _MOST_SECONDS:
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


@functools.lru_cache(maxsize=32)
def _multiplications(circuit: cirq.FrozenCircuit, is_noisy: bool) -> float:
    if len(circuit.all_qubits()) <= (_QUICK_NOISY if is_noisy else _QUICK_PURE):
        return 0
    try:
        gates, measurements = terminal.split_measurements(terminal.unroll(circuit))
    except terminal.NeedsValues:
        return 0
    measured = {qubit for each in measurements for qubit in each.qubits}
    parts = independent_parts(measured, gates)
    return sum(Group(part, measured).multiplications(is_noisy=is_noisy) for part in parts)
