"""Which values the settings may take, and which of them have an effect together."""

import difflib
import functools
import math
import re

from cirq_subpure.runs.settings import Settings

_FROM_ZERO = ("depth", "classifier_depth", "seed")
_POSITIVE = (
    *("n_samples", "test_size", "resize", "n_a", "blocks", "restarts", "max_steps"),
    *("learning_rate", "batch_size", "repetitions", "max_repetitions"),
)
_BACKEND = re.compile(r"exact|shots|qvm:.+|engine:.+/.+")


def check_values(chosen: Settings) -> None:
    """Refuses a value that no data and no other setting could make right."""
    settings = chosen.to_mapping()
    for name, choices in _choices().items():
        if isinstance(value := settings[name], str) and value not in choices:
            nearest = difflib.get_close_matches(value, choices, n=1, cutoff=0)[0]
            raise ValueError(f"{name} cannot be {value!r}. Did you mean {nearest!r}?")
    for name in (*_FROM_ZERO, *_POSITIVE):
        value, zero_allowed = settings[name], name in _FROM_ZERO
        if isinstance(value, str | None) or (value == 0 and zero_allowed):
            continue
        if not 0 < value < math.inf:
            least = "0 or more" if zero_allowed else "more than 0"
            raise ValueError(f"{name} must be {least}, got {value!r}.")
    if not _BACKEND.fullmatch(backend := chosen.backend):
        raise ValueError(
            f"backend must be exact, shots, qvm:NAME or engine:PROJECT/NAME, got {backend!r}."
        )


def without_effect(chosen: Settings, *, has_labels: bool) -> list[str]:
    """The settings that were changed from their defaults, and that this run makes no use of."""
    kind = chosen.backend.partition(":")[0]
    is_lbfgs = kind == "exact" and chosen.optimizer in ("auto", "lbfgs")
    unused = {
        "repetitions max_repetitions": kind == "exact",
        "mitigate": kind in ("exact", "shots"),
        "device_config": kind != "engine",
        "depth": chosen.ansatz == "dense",
        "learning_rate": is_lbfgs or chosen.optimizer == "rotosolve",
        "readout observable classifier_depth classifier_optimizer": not has_labels,
    }
    names = [name for names, is_unused in unused.items() if is_unused for name in names.split()]
    return [name for name in names if getattr(chosen, name) != getattr(Settings, name)]


@functools.cache
def _choices() -> dict[str, list[str]]:
    # Imported late, so that a sweep with nothing left to do never loads Cirq.
    from cirq_subpure.circuits.ansatz import NAMED_ANSATZES
    from cirq_subpure.circuits.readouts import READOUTS
    from cirq_subpure.training.classification import OBSERVABLES
    from cirq_subpure.training.objectives import COSTS
    from cirq_subpure.training.optimizers import OPTIMIZERS

    return {
        "ansatz": [*NAMED_ANSATZES, "dense"],
        "depth": ["auto"],
        "cost": [*COSTS],
        "optimizer": ["auto", *OPTIMIZERS],
        "readout": [*READOUTS],
        "observable": [*OBSERVABLES],
        "classifier_optimizer": ["auto", *OPTIMIZERS],
    }
