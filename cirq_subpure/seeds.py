"""Seeds, in any form that scikit-learn or NumPy takes."""

import numpy as np

from cirq_subpure.checks import whole_number

RandomState = int | np.random.Generator | np.random.RandomState | None


def generator(random_state: RandomState, name: str = "The seed") -> np.random.Generator:
    """A generator from anything that scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(whole_number(name, random_state, 0))


def seed_of(random_state: RandomState, name: str = "random_state") -> int:
    """The integer that a seed stands for: a new one for None or a generator."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        # As many bits as survive any JSON reader.
        return int(generator(random_state).integers(2**53))
    return whole_number(name, random_state, 0)
