"""Whether new data has the columns that a model was fitted on."""

from collections.abc import Sequence

from cirq_subpure.checks import listed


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
