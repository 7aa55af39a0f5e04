"""Checks and wording that the data functions share."""

import numbers
from collections.abc import Iterable, Sequence

import numpy as np

RandomState = int | np.random.Generator | np.random.RandomState | None


def whole_number(name: str, value: object, least: int) -> int:
    """`value` as a Python int, which cannot overflow in `2**value`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def generator(random_state: RandomState) -> np.random.Generator:
    """A generator from anything that scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(whole_number("The seed", random_state, 0))


def listed(items: Iterable[object], most: int = 12) -> str:
    """Items for a one-line message, with the middle of a long list left out."""
    shown = [repr(item) for item in items]
    return ", ".join(shown if len(shown) <= most else [*shown[: most - 2], "...", shown[-1]])


def counted(count: int, noun: str) -> str:
    """For example "1 row" and "1,599 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_columns(fitted: Sequence[str], given: Sequence[str]) -> None:
    """Refuses equally many columns under other names, or in another order, than were fitted.

    Case and surrounding spaces do not count, and data without names is taken on trust.
    """
    for at, (wanted, found) in enumerate(zip(fitted, given, strict=False)):
        if wanted.strip().casefold() != found.strip().casefold():
            raise ValueError(
                f"The model was fitted on the columns {listed(fitted)}, and these are "
                f"{listed(given)}: column {at} is {found!r} instead of {wanted!r}. Pass the same "
                "columns in the same order."
            )
