"""Settings for the processes that this package owns: the command, and a sweep's local workers."""

import atexit
import gc


def collect_garbage_seldom() -> None:
    """Spares a short run about a quarter of its time.

    Cirq and its dependencies make millions of lasting objects, which Python would otherwise search
    for garbage again and again while they load, and once more at exit.
    """
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
