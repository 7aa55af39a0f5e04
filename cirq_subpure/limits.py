"""The stated limits, checked before anything is allocated."""

import psutil

from cirq_subpure.errors import LimitError

MAX_QUBITS = 30
MAX_SAMPLES = 10_000_000
MEMORY_SHARE = 0.8


def check_memory(n_bytes: float, what: str) -> None:
    """Refuses `what` if it needs more than `MEMORY_SHARE` of this machine's memory.

    Raises:
        LimitError: With the size that it would need.
    """
    allowed = MEMORY_SHARE * psutil.virtual_memory().total
    if n_bytes > allowed:
        raise LimitError(
            f"{what} would need {_gigabytes(n_bytes)} of memory, and the limit on this machine is "
            f"{_gigabytes(allowed)}. Use fewer samples or fewer qubits."
        )


def check_states(n_samples: int, n_qubits: int, bytes_per_amplitude: float = 8) -> None:
    """Refuses a batch of state vectors that is past any limit.

    Args:
        n_samples: The number of states.
        n_qubits: The qubits in each.
        bytes_per_amplitude: 8 for real and 16 for complex, times the copies held at once.

    Raises:
        LimitError: Naming the limit and the size that the batch would need.
    """
    what = f"{n_samples:,} state{'s' * (n_samples != 1)} of {n_qubits} qubits"
    # A float cannot hold 2**1024; any such size is refused all the same.
    n_bytes = min(n_samples * 2**n_qubits, 10**300) * bytes_per_amplitude
    check_memory(n_bytes, what)
    if n_qubits > MAX_QUBITS or n_samples > MAX_SAMPLES:
        raise LimitError(
            f"{what} ({_gigabytes(n_bytes)}) are past the limits of {MAX_SAMPLES:,} states and "
            f"{MAX_QUBITS} qubits."
        )


def _gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes < 1e18 else f"{n_bytes / 1e9:.1e} GB"
