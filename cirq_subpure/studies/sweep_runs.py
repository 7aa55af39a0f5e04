"""The points of a sweep over the settings of `subpure run`."""

import dataclasses
import difflib
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cirq_subpure.store import Store
from cirq_subpure.studies.run import identify, run
from cirq_subpure.studies.settings import Settings, setting_name

_FROM_ZERO = ("depth", "classifier_depth", "seed")
_POSITIVE = (
    *("n_samples", "test_size", "resize", "n_a", "blocks", "restarts", "max_steps"),
    *("learning_rate", "batch_size", "repetitions", "max_repetitions"),
)
_BACKEND = re.compile(r"exact|shots|qvm:.+|engine:.+/.+")


@dataclasses.dataclass(frozen=True)
class RunPoint:
    """One whole experiment."""

    settings: Settings

    def identify(self) -> tuple[Mapping[str, Any], str]:
        """What names the run. Data that cannot be read have an empty fingerprint."""
        try:
            return identify(self.settings)
        except OSError:
            # Running the point meets the same error, which is then recorded under this name.
            return self.settings.to_mapping(), ""

    def check(self) -> None:
        """Refuses a value that no data and no other setting could make right."""
        settings = self.settings.to_mapping()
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
        if not _BACKEND.fullmatch(backend := self.settings.backend):
            raise ValueError(
                f"backend must be exact, shots, qvm:NAME or engine:PROJECT/NAME, got {backend!r}."
            )

    def run(self, store: Store) -> None:
        """Does what is left of the run."""
        run(self.settings, store)


def run_points(grid: Sequence[Mapping[str, Any]]) -> list[RunPoint]:
    """A point for each set of settings, once all their names and types are known to be right."""
    names = [setting_name(key) for key in grid[0]]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"The setting `{name}` is given in two spellings. Keep one of them.")
    return [RunPoint(Settings.from_mapping(settings)) for settings in grid]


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
