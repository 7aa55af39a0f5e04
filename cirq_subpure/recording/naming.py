"""What names a run, and which stored runs it may take up or take paid jobs from.

A run's id is a hash of its data, its release and the settings that were changed from their
defaults. So a free run is found only if nothing has changed. A paid one is also looked for among
the stored runs, whatever their release or code.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import cirq_subpure
from cirq_subpure.options.settings import BACKEND_OPTIONS, BUDGETS, OPTIONS
from cirq_subpure.recording import earlier_releases
from cirq_subpure.store import Store
from cirq_subpure.store.store import RunSummary, run_id_of

Kind = Literal["run", "fit", "measurement", "experiment", "function"]
# By the name of a setting.
Values = Mapping[str, Any]

# These change a run's figures, and need not be part of its name.
UNNAMED_SETTINGS = (*BUDGETS, "baselines", "check")
_UNNAMED = frozenset(name for name, option in OPTIONS.items() if not option.names_run)
# Earlier releases did not store these.
_OPTIONAL = ("column_names", "fitted")
_OF_A_SAMPLER = {"backend", "sampler", "chip"}
_OF_A_BACKEND = {*_OF_A_SAMPLER, *BACKEND_OPTIONS, "device_config_revision"}
# These stand for a value that depends on the data, which another run may have written out.
_LEFT_OPEN = (None, "auto")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """A run that is asked for, which a store may hold already.

    Attributes:
        kind: How it is asked for.
        settings: All its settings, as JSON values.
        fingerprint: A hash of its data or, for a swept function, of its code and arguments.
        is_paid: Whether its shots are known to cost more than this machine's time.
        defaults: Of the settings that are not options, or whose default is not the option's.
        also: Settings that name it whatever they are, such as a swept budget.
        ignored: Settings that do not, beside paths and budgets.
        parent_run_id: The run of the model that it measures, if it does.
        code: Settings that hold a function's name and then a hash of its code.
        has_callback: Whether it is a fit that a callback may stop.
        has_own_circuits: Whether it runs circuits that earlier releases may have shortened.
        unrounded: Its hashes as release 0.1 made them, by setting or "fingerprint".
    """

    kind: Kind
    settings: Values
    fingerprint: str
    is_paid: bool = False
    defaults: Values = dataclasses.field(default_factory=dict)
    also: Collection[str] = ()
    ignored: Collection[str] = ()
    parent_run_id: str | None = None
    code: Collection[str] = ("optimizer", "classifier_optimizer")
    has_callback: bool = False
    has_own_circuits: bool = False
    unrounded: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_scripted(self) -> bool:
        """Whether its code is a user's, and so may have been edited since it last ran."""
        return self.kind in ("experiment", "function")

    def chosen(self, settings: Values, **defaults: object) -> dict[str, Any]:
        """The settings that differ from `defaults`, or else from today's, in order of name."""
        of_options = {name: option.default for name, option in OPTIONS.items()}
        defaults = {**of_options, **self.defaults, **defaults}
        unnamed = _UNNAMED.union(self.ignored)
        return {
            name: value
            for name, value in sorted(settings.items())
            if name in self.also or (name not in unnamed and value != defaults.get(name))
        }


@dataclasses.dataclass(frozen=True)
class RunName:
    """Where a `RunSpec` stands in a store.

    Attributes:
        spec: The run, with its `version` among the settings if it has one.
        run_id: Its id.
        chosen: The settings that name it.
        stream: Seeds its simulators, if they are not to go on from their own seeds.
        sources: The earlier runs whose paid jobs it may use.
        versions: The finished runs of its settings, which an experiment may turn out to repeat.
    """

    spec: RunSpec
    run_id: str
    chosen: list[str]
    stream: str | None
    sources: list[str]
    versions: list[str]


def name_runs(specs: Sequence[RunSpec], store: Store) -> list[RunName]:
    """The name of each run. Those that are named together never share a job."""
    runs_on = functools.cache(store.runs_on)
    names = []
    for spec in specs:
        if spec.kind == "function":
            # Its fingerprint changes with its code.
            stored = runs_on(None)
        elif spec.is_paid or spec.kind in ("experiment", "fit"):
            fingerprints = {spec.fingerprint, spec.unrounded.get("fingerprint", spec.fingerprint)}
            stored = [run for each in sorted(fingerprints) for run in runs_on(each)]
        else:
            stored = []
        names.append(_name(spec, stored))
    # A source goes to one run only: itself, or else one of the same settings, or else the first.
    owners = {name.run_id: name.run_id for name in names}
    for field in ("versions", "sources"):
        for name in names:
            for each in getattr(name, field):
                owners.setdefault(each, name.run_id)
    for name in names:
        name.sources[:] = [each for each in name.sources if owners[each] == name.run_id != each]
    return names


def _name(spec: RunSpec, stored: list[RunSummary]) -> RunName:
    named = spec.chosen(spec.settings)
    chosen = list(named)
    release, is_experiment = cirq_subpure.__version__, spec.kind == "experiment"
    paid, same = [], []
    for run in stored:
        is_paid = run.is_paid or spec.is_paid
        if is_paid or (is_experiment and run.release == release):
            differences = _differences(spec, chosen, run)
            if is_paid and _may_share_jobs(spec, differences, is_upgrade=run.release != release):
                paid.append(run)
            if not differences:
                same.append(run)
    versions = [run for run in same if run.is_done]

    by_id = {run.run_id: run for run in stored}
    first = 1 + max((run.settings["version"] for run in versions if is_experiment), default=0)
    for version in itertools.count(first):
        run_id = run_id_of([named, spec.parent_run_id, release, version], spec.fingerprint)
        if run_id not in by_id or _will_do(spec, by_id[run_id]):
            break
    # An unfinished experiment may have paid jobs in flight, which only it can collect.
    usable = [run for run in same + (paid if is_experiment else []) if _will_do(spec, run)]
    if usable:
        run_id = max(usable, key=lambda run: run.is_done).run_id
    if is_experiment or (spec.kind == "fit" and version > 1):
        spec = dataclasses.replace(spec, settings={**spec.settings, "version": version})

    stream = None
    if spec.kind in ("run", "function") or spec.settings.get("repeat"):
        # Neither the code, the release nor the baselines should change a run's shots.
        named.pop("baselines", None)
        stream = run_id_of(named, "" if spec.kind == "function" else spec.fingerprint)
    sources = [run.run_id for run in paid]
    return RunName(spec, run_id, chosen, stream, sources, [run.run_id for run in versions])


def _will_do(spec: RunSpec, run: RunSummary) -> bool:
    """Whether a stored run of the same settings can be taken up or, if finished, be the answer."""
    if not run.is_done:
        return True
    if spec.is_scripted:
        return spec.kind == "function" and run.fingerprint == spec.fingerprint
    if spec.has_own_circuits and earlier_releases.may_have_lost_gates(run):
        return False
    # A callback might not stop it at the same step again, but running again must not pay again.
    return not run.was_stopped or (spec.is_paid and spec.has_callback)


def _differences(spec: RunSpec, chosen: list[str], run: RunSummary) -> Values:
    """Our value and theirs, of each setting that was chosen for either run and is not the same."""
    own, theirs, their_chosen = spec.settings, earlier_releases.stored_settings(run), run.chosen
    if their_chosen is None:
        own = {**own, **spec.unrounded}
        their_chosen = list(spec.chosen(theirs, **earlier_releases.defaults_of_0_1(own)))
    unnamed = {*BUDGETS, "version", "after_stopped"}.difference(spec.also)
    unnamed |= earlier_releases.unstored(run)
    pairs = {name: (own.get(name), theirs.get(name)) for name in {*chosen, *their_chosen} - unnamed}
    if spec.kind == "measurement" and "fitted" not in theirs:
        # Only its parent says which model release 0.2 applied.
        pairs["parent_run_id"] = spec.parent_run_id, run.parent_run_id
    return {
        name: pair
        for name, pair in pairs.items()
        if pair[0] != pair[1] and not (name in _OPTIONAL and None in pair)
    }


def _may_share_jobs(spec: RunSpec, differences: Values, *, is_upgrade: bool) -> bool:
    """Whether a run that differs so is the same work, written otherwise."""
    # Under a new release, the same script may fit another model for free, and then measure that.
    ignored = {"column_names", "parent_run_id", *["fitted"] * is_upgrade}
    if spec.is_scripted and "backend" in differences:
        # A job names its own backend, which may have come in by `using`.
        ignored |= _OF_A_BACKEND
    elif spec.is_scripted and not spec.is_paid:
        ignored |= _OF_A_SAMPLER

    def is_same(name: str, pair: tuple[object, object]) -> bool:
        if name in spec.code and all(":" in str(value) for value in pair):
            return len({str(value).rpartition(":")[0] for value in pair}) == 1
        if spec.is_scripted:
            return None in pair and name in spec.defaults and spec.defaults[name] in pair
        return name not in _OF_A_BACKEND - {"loader_infidelity"} and any(
            value in _LEFT_OPEN for value in pair
        )

    return all(name in ignored or is_same(name, pair) for name, pair in differences.items())


def refuse_hiding(settings: Values, own: Values) -> None:
    """Refuses a user's setting that contradicts one of the run's `own`, such as its backend's."""
    for key, value in settings.items():
        if key in own and value != own[key]:
            raise ValueError(
                f"{key}={value!r} would hide the run's own {key}, which is {own[key]!r}. Give the "
                "setting another name."
            )


def warn_if_not_as_asked(stored: Mapping[Any, object], asked: Values, remedy: str) -> bool:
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
        for name in UNNAMED_SETTINGS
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
