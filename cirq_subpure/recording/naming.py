"""What names a run: its data's content, and what was chosen among the things that decide it.

A default is no part of a name, so a paid run is still found after a release has changed one or
added another. A free run is named with the release too, and so is done again by a newer one.
"""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cirq_subpure
from cirq_subpure.options.settings import BUDGETS, OPTIONS
from cirq_subpure.store import Recorder, RunSummary, run_id_of

# Format 1 does not say which settings were chosen, so they are told from its release's defaults.
_DEFAULTS_OF_0_1 = {"standardize": False, "ansatz": "ladder", "depth": 3, "readout": "split"}
# These change a run's figures, and need not be part of its name.
UNNAMED_TERMS = (*BUDGETS, "baselines")
_UNNAMED = frozenset(name for name, option in OPTIONS.items() if not option.names_run)


@dataclasses.dataclass(frozen=True)
class RunName:
    """What a `Recorder` needs to begin a run or take it up.

    Attributes:
        run_id: Its id.
        settings: All its settings, as JSON values.
        fingerprint: A hash of its data.
        chosen: The settings that name it.
        parent_run_id: The run of the model that it measures, if it does.
    """

    run_id: str
    settings: Mapping[str, object]
    fingerprint: str
    chosen: Sequence[str] = ()
    parent_run_id: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """A run that is asked for, which a store may hold already.

    Attributes:
        settings: All its settings, as JSON values.
        fingerprint: A hash of its data.
        is_paid: Whether its shots cost more than this machine's time.
        defaults: Of the settings that are not options, or whose default is not the option's.
        also: Settings that name it whatever they are, such as a swept budget.
        ignored: Settings that do not, beside paths and budgets.
        parent_run_id: The run of the model that it measures, if it does.
        as_in_0_1: The hashes that release 0.1 would have made, by setting or "fingerprint".
    """

    settings: Mapping[str, object]
    fingerprint: str
    is_paid: bool = False
    defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    also: Collection[str] = ()
    ignored: Collection[str] = ()
    parent_run_id: str | None = None
    as_in_0_1: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def name_in(self, recorder: Recorder) -> RunName:
        """The run's name. That of a paid run is the one under which `recorder` has it, if any."""
        chosen = self._chosen(self.settings, {})
        named = {name: self.settings[name] for name in chosen}
        release = None if self.is_paid else cirq_subpure.__version__
        parts = {"chosen": named, "parent": self.parent_run_id, "release": release}
        run_id = run_id_of(parts, self.fingerprint)
        if self.is_paid and self.parent_run_id is None:
            run_id = self._earlier_id(recorder, run_id, chosen) or run_id
        return RunName(run_id, self.settings, self.fingerprint, chosen, self.parent_run_id)

    def runs_on_its_data(self, recorder: Recorder) -> list[RunSummary]:
        """Under either release's hash of it."""
        fingerprints = {self.fingerprint, self.as_in_0_1.get("fingerprint", self.fingerprint)}
        return [run for each in sorted(fingerprints) for run in recorder.runs_on(each)]

    def _chosen(self, settings: Mapping[str, object], defaults: Mapping[str, object]) -> list[str]:
        of_options = {name: option.default for name, option in OPTIONS.items()}
        defaults = {**of_options, **self.defaults, **defaults}
        unnamed = _UNNAMED.union(self.ignored)
        return sorted(
            name
            for name, value in settings.items()
            if name in self.also or (name not in unnamed and value != defaults.get(name))
        )

    def _earlier_id(self, recorder: Recorder, own_id: str, chosen: list[str]) -> str | None:
        same = [run for run in self.runs_on_its_data(recorder) if self._is_same(run, chosen)]
        same.sort(key=lambda run: (run.run_id != own_id, run.status != "done"))
        return same[0].run_id if same else None

    def _is_same(self, run: RunSummary, chosen: list[str]) -> bool:
        """Whether the two agree on every setting that was chosen for either."""
        own, theirs = self.settings, run.chosen
        if theirs is None:
            own = {**own, **self.as_in_0_1}
            # A classifier's depth is another setting, whose default has stayed.
            kept = {"depth": None} if own.get("model") == "CompressedClassifier" else {}
            theirs = self._chosen(run.settings, _DEFAULTS_OF_0_1 | kept)
        return all(run.settings.get(name) == own.get(name) for name in {*chosen, *theirs})


def refuse_hiding(settings: Mapping[str, object], own: Mapping[str, object]) -> None:
    """Refuses a user's setting that contradicts one of the run's `own`, such as its backend's."""
    for key, value in settings.items():
        if key in own and value != own[key]:
            raise ValueError(
                f"{key}={value!r} would hide the run's own {key}, which is {own[key]!r}. Give the "
                "setting another name."
            )


def warn_if_not_as_asked(
    stored: Mapping[Any, object], asked: Mapping[str, object], remedy: str
) -> bool:
    """A finished run is shown whatever its budget was, and a paid one whatever its release.

    Args:
        stored: Its settings, `run_id` and `release`.
        asked: The settings that it is asked for with now.
        remedy: How to begin a new run.

    Returns:
        Whether it warned.
    """
    reasons = [
        f"{name}={stored.get(name)}"
        for name in UNNAMED_TERMS
        if stored.get(name) != asked.get(name)
    ]
    if stored["release"] != cirq_subpure.__version__:
        reasons.append(f"release {stored['release']} and its defaults")
    if reasons:
        warnings.warn(
            f"Run {stored['run_id']} had already finished, with {' and '.join(reasons)}. "
            f"{remedy} to do it again as now asked.",
            stacklevel=3,
        )
    return bool(reasons)
