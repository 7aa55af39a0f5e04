"""quimb, which is optional and slow to import."""

from types import ModuleType


def quimb_tensor() -> ModuleType:
    """The module `quimb.tensor`.

    Raises:
        ValueError: If it is not installed.
    """
    try:
        import quimb.tensor
    except ImportError:
        raise ValueError(
            "States that are too wide or too many for state vectors, and the xxz data, are held "
            "as matrix product states, which need quimb. Run: pip install 'cirq-subpure[mps]'"
        ) from None
    module: ModuleType = quimb.tensor
    return module
