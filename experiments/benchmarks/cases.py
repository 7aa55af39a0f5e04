"""What a case of the benchmark is, and how it is timed.

A case is a function under `@case` in a module of `topics`, whose `TOPIC` heads its table. It
prepares its input in the working folder. Then it returns a call for the runner to time, or the
`Figures` that it measured itself.
"""

import collections
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable

SECONDS_A_CASE = 1.5
# A first call this long is reported as it is. A shorter one may be mostly compiling kernels.
LONG_SECONDS = 30
# The bytes in a unit of `ru_maxrss`.
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclasses.dataclass(frozen=True)
class Figures:
    """A row's time and remark. Its memory is the process's peak if None, and left blank if 0."""

    seconds: float
    beside: str = ""
    peak_bytes: float | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    function: Callable[..., Figures | Callable[[], object]]
    arguments: tuple[object, ...]
    target: str
    is_slow: bool

    @property
    def topic(self) -> str:
        return sys.modules[self.function.__module__].TOPIC

    @property
    def name(self) -> str:
        return f"{self.topic}: {self.title}"


CASES: dict[str, list[Case]] = collections.defaultdict(list)


def case(title, *variants, target="", slow=False):
    """Registers a function as rows of its module's table. Stacked, they keep their written order.

    Args:
        title: Of a row, to be filled in with the arguments.
        *variants: A tuple of arguments for each row.
        target: What the rows should reach, printed beside them.
        slow: Whether they take minutes, and so run only with --slow.
    """

    def register(function):
        rows = [Case(title.format(*own), function, own, target, slow) for own in variants or [()]]
        table = CASES[function.__module__]
        others = sum(row.function is not function for row in table)
        table[others:others] = rows
        return function

    return register


def seconds(call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call) -> float:
    """The median call after a first that is not counted, unless that one is long."""
    first, later = seconds(call), []
    if first > LONG_SECONDS:
        return first
    while not later or sum(later) < SECONDS_A_CASE:
        later.append(seconds(call))
    return statistics.median(later)


def beside(ratios: dict[str, float]) -> str:
    """How many times as fast we are as each tool."""
    return ", ".join(f"{ratio:,.{int(ratio < 20)}f}× {name}" for name, ratio in ratios.items())
