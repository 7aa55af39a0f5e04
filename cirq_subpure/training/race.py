"""The default optimiser from shots: several starts descend in lockstep, a job a step."""

import itertools
import math

import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.training.descent import Descent
from cirq_subpure.training.objectives import as_sampled

# How much of a start's standing, and of its gradient's usual size, outlasts a step.
_MEMORY = 0.7
# With more angles than this, each moves less, so that all together go no further.
_FEW_ANGLES = 16


def race(descent: Descent) -> None:
    """Simultaneous perturbation, with a direction for each sample and the worse starts dropped.

    A sample costs two points, however many angles there are. The steps that are reported are
    those of the start that leads at the time.
    """
    objective, phase = as_sampled(descent.objective), descent.phase
    starts = np.vstack([descent.angles, *descent.rivals])
    n_starts, n_angles = starts.shape
    n_pairs = phase.batch_size or objective.n_samples
    reach = math.sqrt(min(1, _FEW_ANGLES / n_angles))
    standing, power, weight = np.zeros(n_starts), np.zeros(n_starts), 0.0
    for rate in descent.rates():
        kept = np.argsort(standing, kind="stable")[: survivors(n_starts, descent.progress)]
        starts, standing, power = starts[kept], standing[kept], power[kept]

        # All starts get the same samples, so that luck with those does not rank them.
        samples = _samples(objective.n_samples, n_pairs, descent.rng)
        directions = _directions(n_angles, n_pairs, descent.rng)
        nudges = reach * phase.nudge * (1 - descent.progress / 2) * directions
        points = starts[:, None, :] + np.vstack([nudges, -nudges])
        losses = objective.point_losses(points, np.tile(samples, 2), descent.repetitions())
        gradients = (losses[:, :n_pairs] - losses[:, n_pairs:]) @ directions

        # The step has a set length, so it does not matter how far noise scales the loss.
        weight = _MEMORY * weight + 1
        power = _MEMORY * power + np.mean(gradients**2, axis=1)
        steps = reach * rate * gradients / (np.sqrt(power / weight)[:, None] + 1e-12)
        standing = _MEMORY * standing + losses.mean(axis=1)
        leader = standing.argmin()
        descent.angles = starts[leader]
        starts = starts - steps
        descent.report(losses[leader].mean(), starts[leader])


def heat_sizes(n_starts: int) -> list[int]:
    """The starts in each race. The first runs alone, since much data needs no other."""
    sizes: list[int] = []
    for size in itertools.chain([1, 4], itertools.repeat(8)):
        sizes.append(min(size, n_starts - sum(sizes)))
        if sum(sizes) == n_starts:
            break
    return sizes


def survivors(n_starts: int, progress: float) -> int:
    """How many starts are left when a fraction of the race is run. They halve at even intervals."""
    n_halvings = (n_starts - 1).bit_length()
    return math.ceil(n_starts / (1 << int(progress * (n_halvings + 1))))


def _samples(n_samples: int, count: int, rng: np.random.Generator) -> Integers:
    """Random positions. None comes again before all have come."""
    return np.resize(rng.choice(n_samples, min(count, n_samples), replace=False), count)


def _directions(n_angles: int, count: int, rng: np.random.Generator) -> Reals:
    """Random rows of mean square 1. Orthogonal ones give a better gradient than independent."""
    n_bases = math.ceil(count / n_angles)
    bases = np.linalg.qr(rng.normal(size=(n_bases, n_angles, min(count, n_angles)))).Q
    directions: Reals = math.sqrt(n_angles) * np.hstack(list(bases)).T[:count]
    return directions
