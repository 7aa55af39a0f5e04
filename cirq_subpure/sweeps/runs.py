"""The points of a sweep over the settings of `subpure run`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cirq_subpure.options.settings import BUDGETS, Settings, setting_name
from cirq_subpure.recording.journal import open_run
from cirq_subpure.recording.naming import RunName
from cirq_subpure.runs.data import load_split
from cirq_subpure.runs.run import identify, perform
from cirq_subpure.store import Store, run_id_of


@dataclasses.dataclass(frozen=True)
class RunPoint:
    """One whole experiment. `swept` are the settings that the grid varies."""

    settings: Settings
    swept: tuple[str, ...] = ()

    def identify(self, store: Store) -> RunName:
        """What names the run. Data that cannot be read have an empty fingerprint."""
        budgets = [name for name in self.swept if name in BUDGETS]
        try:
            return identify(self.settings, store, also=budgets)
        except OSError:
            # Running the point meets the same error, which is then recorded under this name.
            settings = self.settings.to_mapping()
            return RunName(run_id_of(settings, ""), settings, "")

    def run(self, store: Store, name: RunName) -> None:
        """Does what is left of the run."""
        with open_run(store, name) as journal:
            if not journal.record.done:
                perform(self.settings, load_split(self.settings), journal)


def run_points(grid: Sequence[Mapping[str, Any]]) -> list[RunPoint]:
    """A point for each set of settings, once all their names and types are known to be right."""
    names = [setting_name(key) for key in grid[0]]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"The setting `{name}` is given in two spellings. Keep one of them.")
    points = [Settings.from_mapping(settings) for settings in grid]
    swept = tuple(name for name in names if len({getattr(each, name) for each in points}) > 1)
    return [RunPoint(settings, swept) for settings in points]
