"""The stated limits, checked before anything is allocated."""

import contextlib
import contextvars
import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from cirq_subpure.checks import counted
from cirq_subpure.errors import LimitError

MAX_QUBITS = 30
MAX_SAMPLES = 10_000_000
# Rotations of one amplitude in an exact search. Two cores do this many in about a day.
MAX_SEARCH_WORK = 2e14
MEMORY_SHARE = 0.8
# Of what is free. The rest is for the small things that no estimate counts.
_FREE_SHARE = 0.9
# Finding what is free would take a good part of the time of work that is this small.
_SMALL_BYTES = 2**24
_ROOT = Path("/")
WITHOUT_BASELINES = "Use fewer samples or fewer qubits, or pass --no-baselines."
# The data, its layout for the kernels, the encoded states and their temporaries.
_COPIES_IN_TRAINING = 6
# Of matrix product states: the largest bond that a gate leaves, and the most that truncation may
# have moved a state, as a distance between vectors.
MAX_BOND = 1024
MAX_TRUNCATION = 1e-5


def is_wide(n_qubits: int) -> bool:
    """Whether a register has no state vector on any machine."""
    return n_qubits > MAX_QUBITS


class SharedMemoryError(LimitError):
    """A request is past one worker's share of the memory, and would fit with fewer at work."""


@dataclasses.dataclass(frozen=True)
class Share:
    """A sweep worker's claim on memory.

    Attributes:
        n_sharers: How many points may be running on its machine at once.
        most_resident: The bytes past which its process would be killed.
    """

    n_sharers: int = 1
    most_resident: float = math.inf


_ALONE = Share()
_share = contextvars.ContextVar("share", default=_ALONE)


@contextlib.contextmanager
def within(share: Share) -> Iterator[None]:
    """Holds the checks made in the block to `share`."""
    token = _share.set(share)
    try:
        yield
    finally:
        _share.reset(token)


def check_memory(
    n_bytes: float, what: str, advice: str = "Use fewer samples or fewer qubits."
) -> None:
    """Refuses a request that would not fit in memory.

    Args:
        n_bytes: What it needs at its peak, on top of what is held already.
        what: The request, as the subject of a sentence.
        advice: A sentence on how to need less.

    Raises:
        LimitError: With the size that it would need, and the limit that it is past.
    """

    def check(room: float, name: str, error: type[LimitError] = LimitError) -> None:
        if n_bytes > room:
            raise error(
                f"{what} would need {_size(n_bytes)} of memory, and {name} is "
                f"{_size(max(room, 0))}. {advice}"
            )

    check(MEMORY_SHARE * _installed(), "the limit on this machine")
    if n_bytes <= _SMALL_BYTES:
        return
    for free, name in _free_to_this_process():
        check(_FREE_SHARE * free, f"what is left of {name}")
    free, place = min(_free_to_all())
    name, error = f"what is free {place}", LimitError
    n_sharers = _share.get().n_sharers
    if n_sharers > 1:
        # The others may be asking at this very moment, and see the same memory free.
        name, error = f"{name} for each of {n_sharers} workers", SharedMemoryError
    check(_FREE_SHARE * free / n_sharers, name, error)


def check_states(n_samples: int, n_qubits: int, bytes_per_amplitude: float = 8) -> None:
    """Refuses a batch of state vectors that is past any limit.

    Args:
        n_samples: The number of states.
        n_qubits: The qubits in each.
        bytes_per_amplitude: 8 for real and 16 for complex, times the copies to be made.

    Raises:
        LimitError: Naming the limit and the size that the batch would need.
    """
    what = f"{counted(n_samples, 'state')} of {n_qubits} qubits"
    # A float cannot hold 2**1024; any such size is refused all the same.
    n_bytes = min(n_samples * 2**n_qubits, 10**300) * bytes_per_amplitude
    check_memory(n_bytes, what)
    if n_qubits > MAX_QUBITS or n_samples > MAX_SAMPLES:
        raise LimitError(
            f"{what} ({_size(n_bytes)}) are past the limits of {MAX_SAMPLES:,} states and "
            f"{MAX_QUBITS} qubits."
        )


def could_train_on_vectors(n_samples: int, n_qubits: int, *, is_real: bool) -> bool:
    """Whether this machine is large enough. What is free just now does not change the answer."""
    n_bytes = _COPIES_IN_TRAINING * itemsize(is_real) * n_samples * 2**n_qubits
    return not is_wide(n_qubits) and n_bytes <= MEMORY_SHARE * _installed()


def check_training(n_samples: int, n_qubits: int, *, is_real: bool) -> None:
    """Refuses state vectors that there is no room to train on."""
    check_states(n_samples, n_qubits, _COPIES_IN_TRAINING * itemsize(is_real))


def is_practical(n_passes: int, n_qubits: int) -> bool:
    """Whether that many rotations of a state vector are within `MAX_SEARCH_WORK`."""
    return bool(n_passes * 2**n_qubits <= MAX_SEARCH_WORK)


def check_search(n_passes: int, n_qubits: int) -> None:
    """Refuses an exact search that could take days."""
    if not is_practical(n_passes, n_qubits):
        raise LimitError(
            f"Training on {n_qubits} qubits could take {n_passes * 2**n_qubits:.0e} rotations of "
            f"an amplitude. The limit is {MAX_SEARCH_WORK:.0e}, about a day's work. Give a small "
            "depth, or use fewer restarts, max_steps, samples or qubits."
        )


def itemsize(is_real: bool) -> int:
    """The bytes of an amplitude."""
    return 8 if is_real else 16


@functools.cache
def _installed() -> int:
    return int(psutil.virtual_memory().total)


def _free_to_this_process() -> Iterator[tuple[float, str]]:
    process = psutil.Process()
    used = process.memory_info()
    yield _share.get().most_resident - used.rss, "this worker's --memory-limit"
    if psutil.LINUX:
        for kind, held, name in (
            (psutil.RLIMIT_AS, used.vms, "this process's address space (ulimit -v)"),
            (psutil.RLIMIT_DATA, used.data, "this process's data limit (ulimit -d)"),
        ):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield limit - held, name


# The mount, the files of the limit and the usage, and the prefix in memory.stat, in each version of
# Linux's control groups.
_VERSION_1 = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_VERSION_2 = "sys/fs/cgroup", "memory.max", "memory.current", ""


def _free_to_all() -> Iterator[tuple[float, str]]:
    yield psutil.virtual_memory().available, "on this machine"
    memberships = _ROOT / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, *files, prefix = _VERSION_1 if controllers else _VERSION_2
        own = Path(path.lstrip("/"))
        # A group is bound by those above it too. A container may see only its own, at the top.
        for group in (own, *own.parents):
            # A group that is not there has no limit, and nor has one whose limit reads "max".
            with contextlib.suppress(OSError, ValueError):
                limit, usage, statistics = (
                    (_ROOT / mount / group / name).read_text() for name in (*files, "memory.stat")
                )
                # The kernel drops cached files before it kills a process.
                cached = re.findall(rf"(?m)^{prefix}(?:in)?active_file (\d+)", statistics)
                yield int(limit) - int(usage) + sum(map(int, cached)), "in this container"


def _size(n_bytes: float) -> str:
    if n_bytes < 1e8:
        return f"{n_bytes / 1e6:.0f} MB"
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes < 1e18 else f"{n_bytes / 1e9:.1e} GB"
