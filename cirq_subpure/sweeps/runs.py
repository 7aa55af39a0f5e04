"""The points of a sweep over the settings of `subpure run`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cirq_subpure.options.settings import Settings, setting_name
from cirq_subpure.runs.run import identify, run
from cirq_subpure.store import Store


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
