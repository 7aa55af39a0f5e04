"""From a run's settings to its backend."""

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.sampler.simulator import SweepSimulator


def make_backend(settings: Settings) -> Backend:
    """The backend that `settings.backend` names."""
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
    )
    if kind == "qvm":
        return google.virtual(name, repetitions, settings.seed, max_repetitions=budget, **options)
    project, _, processor = name.partition("/")
    engine, config = google.connect(project), settings.device_config
    return google.processor(
        engine, processor, repetitions, budget, device_config_name=config, **options
    )
