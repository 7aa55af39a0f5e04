"""Checks on arguments, and the wording that their errors share."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import TypeGuard


def whole_number(name: str, value: object, least: int | None = 1) -> int:
    """`value` as a Python int, which cannot overflow in `2**value`. A whole float will do.

    Args:
        name: What the error calls it.
        value: The argument.
        least: The smallest that it may be, if there is a bound.
    """
    if not _is_finite(value) or value != int(value) or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"{name} must be a whole number{bound}, got {value!r}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    """`value` as a finite float above 0. The error calls it `name`."""
    if not _is_finite(value) or value <= 0:
        raise ValueError(f"{name} must be a positive number, got {value!r}.")
    return float(value)


def _is_finite(value: object) -> TypeGuard[float]:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return isinstance(value, numbers.Integral) or math.isfinite(value)


def did_you_mean(given: object, known: Iterable[str]) -> str:
    """A space and a sentence that offers the nearest of `known` in any case; "" if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(str(given).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listed(items: Iterable[object], most: int = 12) -> str:
    """Items for a one-line message, with the middle of a long list left out."""
    shown = [repr(item) for item in items]
    return ", ".join(shown if len(shown) <= most else [*shown[: most - 2], "...", shown[-1]])


def counted(count: int, noun: str) -> str:
    """For example "1 row" and "1,599 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dimensions(shape: Iterable[int]) -> str:
    """For example "8×8"."""
    return "×".join(map(str, shape))


def clipped(text: str, width: int) -> str:
    """`text`, or both its ends if it is longer than `width`, since paths differ at either."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"


def valid_unicode(text: str) -> str:
    """`text` with any lone surrogate spelt out, since neither pandas nor a file can hold one."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: object) -> str:
    """`text` with control characters spelt out, so that a terminal shows and never obeys them."""
    return "".join(
        char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(text)
    )
