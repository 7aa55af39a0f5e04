"""From a run's settings to its backend."""

from typing import TypeGuard, cast

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.options import grid_qubits
from cirq_subpure.options.option import Given
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.cost import limit_of
from cirq_subpure.recording.journal import Journal
from cirq_subpure.simulation.sampler.simulator import SweepSimulator


def make_backend(settings: Settings) -> Backend:
    """The backend that `settings.backend` names, or is."""
    if isinstance(settings.backend, Given):
        given: Backend = settings.backend.value
        return given
    kind, _, name = settings.backend.partition(":")
    repetitions, budget = settings.repetitions, settings.max_repetitions
    if kind == "exact":
        return Exact()
    if kind == "shots":
        return Sampled(
            SweepSimulator(seed=settings.seed),
            repetitions,
            max_repetitions=budget,
            loader_infidelity=settings.loader_infidelity,
            light_cone=settings.light_cone,
        )
    # Imported late, since cirq_google takes long to load and most runs do without it.
    from cirq_subpure import google
    from cirq_subpure.google.backend import LOADER_INFIDELITY, ProcessorOptions

    options = ProcessorOptions(
        mitigate=settings.mitigate,
        twirl=settings.twirl,
        spin_echoes=settings.spin_echoes,
        max_seconds=settings.max_seconds,
        loader_infidelity=settings.loader_infidelity or LOADER_INFIDELITY,
        light_cone=settings.light_cone,
        qubits=None if settings.qubits is None else grid_qubits.qubits_in(settings.qubits),
        exclude=grid_qubits.entries_in(settings.exclude or ""),
    )
    if kind == "qvm":
        return google.virtual(name, repetitions, settings.seed, max_repetitions=budget, **options)
    project, _, processor = name.partition("/")
    engine, config = google.connect(project), settings.device_config
    return google.processor(
        engine, processor, repetitions, budget, device_config_name=config, **options
    )


def within_run(backend: Backend, settings: Settings, journal: Journal) -> Backend:
    """A user's backend object as one run sees it, with that run's part of the budget.

    A seeded simulator gives each run a stream of its own. No two runs then repeat each other's
    shots, and none depends on which ran before it or in which process.
    """
    limit = limit_of(settings.max_repetitions, settings.max_seconds)
    view = backend.recording(journal).limited(limit)
    if has_a_stream_for_each_run(view):
        # A run's id is a hash of its settings, which include the simulator's seed.
        seed, noise = int(journal.record.run_id, 16), cast(SweepSimulator, view.sampler).noise
        view.sampler = SweepSimulator(seed, noise)
    return view


def has_a_stream_for_each_run(backend: Backend | None) -> TypeGuard[Sampled]:
    """Whether `within_run` can seed a backend's shots."""
    return isinstance(backend, Sampled) and type(backend.sampler) is SweepSimulator
