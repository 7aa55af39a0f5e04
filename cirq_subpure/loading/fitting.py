"""Fits a brick wall's angles to one state by Levenberg–Marquardt."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.loader import Wall
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector import lanes
from cirq_subpure.simulation.statevector.lanes import LANES

# Vectors are real. Rotation k pairs each entry i with entry `i ^ flips[k]`, and turns the one in
# which the lowest bit of `flips[k]` is 0 towards the other, by half its angle. It turns the
# opposite way where `i & signs[k]` has an odd number of ones.

_MOST_STEPS = 300
# A descent has stalled when this many steps leave it with this share of its error.
_STALL_STEPS, _STALL_SHARE = 5, 0.95
# Past the goal, a descent that has not stalled goes on to this share of it.
_POLISHED_SHARE = 0.1
# The damping is a factor times the residual's norm, so the last steps converge quadratically.
_FIRST_DAMPING_FACTOR, _MOST_DAMPING_FACTOR = 0.1, 1e6
# More than rounding can take from an eigenvalue, so the damped matrix is positive definite.
_LEAST_DAMPING = 1e-11
# How far along a step the state is probed, to learn how its path bends.
_PROBE = 0.1


@kernel
def levenberg_marquardt(
    flips: Integers, signs: Integers, target: Reals, angles: Reals, goal: float
) -> tuple[Reals, Reals]:
    """The angles at which a descent ends, and the state that they make.

    Args:
        flips: See the module.
        signs: See the module.
        target: A unit vector, whose sign does not matter.
        angles: The start.
        goal: The infidelity that is good enough.
    """
    size, n_angles = len(target), len(angles)
    state, probed, residual = np.empty(size), np.empty(size), np.empty(size)
    tangents = np.empty((n_angles, size))
    block = lanes.aligned_zeros(size * LANES)
    jacobian = np.empty((size, (n_angles + LANES - 1) // LANES * LANES))
    errors = np.empty(_MOST_STEPS)
    factor = _FIRST_DAMPING_FACTOR

    _prepare(flips, signs, angles, state, tangents)
    error = _compare(state, target, residual)
    for step in range(_MOST_STEPS):
        errors[step] = error
        has_stalled = step >= _STALL_STEPS and error > errors[step - _STALL_STEPS] * _STALL_SHARE
        if has_stalled or error < goal * _POLISHED_SHARE:
            break
        _fill_jacobian(flips, signs, angles, tangents, block, jacobian)
        curvature, slope = jacobian.T @ jacobian, residual @ jacobian
        distance = math.sqrt(np.sum(residual * residual))
        while factor < _MOST_DAMPING_FACTOR:
            damped = curvature.copy()
            for k in range(len(damped)):
                damped[k, k] += max(factor * distance, _LEAST_DAMPING)
            cholesky: Reals = np.linalg.cholesky(damped)  # type: ignore[assignment]
            velocity = _solve(cholesky, slope)
            # Valleys are long and curved, so the step bends with them (geodesic acceleration).
            _prepare(flips, signs, angles + _PROBE * velocity[:n_angles], probed, tangents)
            bend = (jacobian @ velocity - (probed - state) / _PROBE) / _PROBE
            trial = angles + (velocity + _solve(cholesky, bend @ jacobian))[:n_angles]
            _prepare(flips, signs, trial, probed, tangents)
            error = _compare(probed, target, residual)
            if error < errors[step]:
                break
            factor *= 4
        else:
            break
        angles, state, probed = trial, probed, state
        factor /= 2
    return angles, state


@kernel
def _solve(lower: Reals, right: Reals) -> Reals:
    """The x for which `lower @ lower.T @ x` is `right`. Numba has no triangular solver."""
    x = right.copy()
    for i in range(len(x)):
        rest = x[i]
        for j in range(i):
            rest -= lower[i, j] * x[j]
        x[i] = rest / lower[i, i]
    for i in range(len(x) - 1, -1, -1):
        solved = x[i] / lower[i, i]
        x[i] = solved
        for j in range(i):
            x[j] -= lower[i, j] * solved
    return x


@routine
def _compare(state: Reals, target: Reals, residual: Reals) -> float:
    """Fills in the residual, and returns the error: the infidelity over the fidelity.

    Unlike the infidelity, that ratio also shows progress while the overlap is still tiny.
    """
    overlap = 0.0
    for i in range(len(state)):
        overlap += state[i] * target[i]
    sign = -1.0 if overlap < 0 else 1.0
    infidelity = 0.0
    for i in range(len(state)):
        residual[i] = sign * target[i] - state[i]
        infidelity += (state[i] - overlap * target[i]) ** 2
    return infidelity / overlap**2


@routine
def _pair(number: int, flip: int, sign: int) -> tuple[int, int, float]:
    """The two entries of one of a rotation's pairs, and the way that they turn."""
    lowest = flip & -flip
    first = number + (number & -lowest)
    return first, first ^ flip, 1.0 - 2.0 * (lanes.count_ones(first & sign) & 1)


@routine
def _prepare(
    flips: Integers, signs: Integers, angles: Reals, state: Reals, tangents: Reals
) -> None:
    """Fills in the state, and its derivative by each angle just after that rotation."""
    state.fill(0.0)
    state[0] = 1.0
    for k in range(len(angles)):
        flip, sign = flips[k], signs[k]
        cos, sin = np.cos(angles[k] / 2), np.sin(angles[k] / 2)
        for number in range(len(state) // 2):
            i, j, way = _pair(number, flip, sign)
            first = cos * state[i] - way * sin * state[j]
            second = cos * state[j] + way * sin * state[i]
            state[i], state[j] = first, second
            tangents[k, i], tangents[k, j] = -way * second / 2, way * first / 2


@routine
def _fill_jacobian(
    flips: Integers, signs: Integers, angles: Reals, tangents: Reals, block: Reals, jacobian: Reals
) -> None:
    """Takes each tangent through the rotations after it, into its column of the Jacobian.

    A block of them travels together, one in each lane, and stays in the fastest cache.
    """
    n_angles, size = tangents.shape
    for start in range(0, n_angles, LANES):
        block.fill(0.0)
        for k in range(start, n_angles):
            _rotate(block, flips[k], signs[k], angles[k])
            if k < start + LANES:
                for i in range(size):
                    block[i * LANES + k - start] = tangents[k, i]
        for i in range(size):
            lanes.store(jacobian, i * jacobian.shape[1] + start, lanes.load(block, i * LANES))


@routine
def _rotate(block: Reals, flip: int, sign: int, angle: float) -> None:
    cos, sin = lanes.splat(np.cos(angle / 2)), np.sin(angle / 2)
    for number in range(len(block) // (2 * LANES)):
        i, j, way = _pair(number, flip, sign)
        turn = lanes.splat(way * sin)
        first, second = lanes.load(block, i * LANES), lanes.load(block, j * LANES)
        turned = lanes.subtract(lanes.multiply(cos, first), lanes.multiply(turn, second))
        lanes.store(block, i * LANES, turned)
        lanes.store(block, j * LANES, lanes.fma(turn, first, lanes.multiply(cos, second)))


# The spread of a fresh start's angles. A wall with angles to spare converges soonest from large
# ones, and a shorter wall mostly reaches better minima from small ones.
_WIDE_START, _NARROW_START = 3.0, 0.4
# Every other try draws this share of the best angles again, and keeps the rest.
_REDRAWN_SHARE = 0.2
# A fit within this factor of its goal gets this many times the tries.
_NEAR_MISS, _NEAR_MISS_TRIES = 2, 4


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A wall's angles, and the infidelity of the state that they make to the one wanted."""

    angles: Reals
    infidelity: float


def fit(wall: Wall, state: Amplitudes, goal: float, tries: int) -> Fit:
    """The first fit that reaches the goal, or else the best.

    Args:
        wall: The circuit.
        state: A unit vector.
        goal: The infidelity that is good enough.
        tries: The descents after which it gives up, unless it is close.
    """
    rng = np.random.default_rng(0)
    has_spare = len(wall.bonds) >= lower_bound(wall.n_qubits)
    spreads = itertools.cycle([_WIDE_START] if has_spare else [_NARROW_START, _WIDE_START])
    best = Fit(np.zeros(wall.n_angles), np.inf)
    for attempt in range(tries * _NEAR_MISS_TRIES):
        if attempt % 2 == 0:
            start = rng.normal(0, next(spreads), wall.n_angles)
        else:
            is_redrawn = rng.random(wall.n_angles) < _REDRAWN_SHARE
            start = np.where(is_redrawn, rng.uniform(-np.pi, np.pi, wall.n_angles), best.angles)
        found, _ = descend(wall, state, start, goal)
        if found.infidelity < best.infidelity:
            best = found
        is_hopeless = attempt + 1 >= tries and best.infidelity > _NEAR_MISS * goal
        if best.infidelity <= goal or is_hopeless:
            break
    return best


def descend(wall: Wall, state: Amplitudes, start: Reals, goal: float) -> tuple[Fit, Amplitudes]:
    """One descent towards `state` from the angles `start`, and the state that it ends on."""
    flips, signs = _rotations(wall)
    made: Amplitudes
    if wall.is_complex:
        # The kernel's Rx turns the right way on the conjugate. Its first angle is the global phase.
        target = np.conj(state, dtype=np.complex128).view(np.float64)
        start = np.append(0.0, start)
        angles, made = levenberg_marquardt(flips, signs, target, start, goal)
        angles, made = angles[1:], made.view(np.complex128).conj()
    else:
        target = np.array(state, np.float64)
        angles, made = levenberg_marquardt(flips, signs, target, start, goal)
    # Unlike 1 - |overlap|², this keeps its digits when it is small.
    apart = made - np.vdot(state, made) * state
    # A whole turn changes only the global sign.
    angles = (angles + np.pi) % (2 * np.pi) - np.pi
    return Fit(angles, float(np.vdot(apart, apart).real)), made


def lower_bound(n_qubits: int) -> int:
    """The CZs at which a wall has as many angles as a state has degrees of freedom."""
    return int(2**n_qubits - n_qubits) // 2


def step_work(wall: Wall) -> int:
    """Roughly the multiplications in one step of a descent."""
    size = 2 ** (wall.n_qubits + wall.is_complex)
    return int(size * wall.n_angles**2)


@functools.lru_cache(maxsize=256)
def _rotations(wall: Wall) -> tuple[Integers, Integers]:
    """The wall as the kernel's flips and signs.

    Every CZ is moved to the start, where it does nothing to |0⟩. Each rotation that it passes on
    one of its qubits then turns the opposite way where the other qubit is 1. The lowest bit of an
    index into a complex vector tells the real part from the imaginary.
    """
    imaginary = int(wall.is_complex)
    bits = [1 << (position + imaginary) for position in reversed(range(wall.n_qubits))]
    controls = [0] * wall.n_qubits
    masks = []
    for gate, (qubit, *others) in reversed(list(wall.steps())):
        if gate == "cz":
            controls[qubit] ^= bits[others[0]]
            controls[others[0]] ^= bits[qubit]
        else:
            flip = bits[qubit] if gate == "ry" else bits[qubit] | imaginary
            masks.append((flip, controls[qubit]))
    if wall.is_complex:
        masks.append((imaginary, 0))
    flips, signs = np.array(masks[::-1], np.int64).T.copy()
    return flips, signs
