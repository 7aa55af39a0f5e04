"""Initial angles as a setting of a run."""

import hashlib
from collections.abc import Mapping

from cirq_subpure.options.option import Given


def named_angles(name: str, value: object) -> Given:
    """Angles under a short name, which is the same on any CPU.

    Args:
        name: What an error calls the option.
        value: Numbers with commas between them, or whatever an estimator takes. It checks those.
    """
    # Imported late, so that --help does not wait for NumPy.
    import numpy as np

    from cirq_subpure.digests import to_hash

    if isinstance(value, str):
        try:
            value = [float(word) for word in value.split(",")]
        except ValueError:
            raise ValueError(f"{name} must be numbers, such as 0.1,-2, got {value!r}.") from None
    numbers, symbols = getattr(value, "param_dict", value), []
    if isinstance(numbers, Mapping):
        symbols = sorted(numbers, key=str)
        numbers = [numbers[symbol] for symbol in symbols]
    try:
        content = to_hash(np.array(numbers, dtype=complex).ravel(), coarse=True).tobytes()
    except (TypeError, ValueError):
        content = repr(numbers).encode()
    digest = hashlib.sha256(repr(list(map(str, symbols))).encode() + content)
    return Given.of(f"angles:{digest.hexdigest()[:16]}", value)
