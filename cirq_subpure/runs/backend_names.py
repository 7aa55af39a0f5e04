"""From a run's settings to its backend."""

from typing import Any

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.runs.choices import check_values
from cirq_subpure.runs.settings import Settings
from cirq_subpure.simulation.sampler.simulator import SweepSimulator


def make_backend(settings: Settings) -> Backend:
    """The backend that `settings.backend` names."""
    check_values(settings)
    kind, _, name = settings.backend.partition(":")
    project, _, processor = name.partition("/")
    shots: dict[str, Any] = {
        "repetitions": settings.repetitions,
        "max_repetitions": settings.max_repetitions,
    }
    if settings.backend == "exact":
        return Exact()
    if settings.backend == "shots":
        return Sampled(SweepSimulator(seed=settings.seed), **shots)
    from cirq_subpure import google

    if kind == "qvm":
        return google.virtual(name, seed=settings.seed, mitigate=settings.mitigate, **shots)
    if settings.max_repetitions is None:
        raise ValueError(
            "A processor needs a shot budget. Set max_repetitions (--max-repetitions)."
        )
    return google.processor(
        google.connect(project),
        processor,
        device_config_name=settings.device_config,
        mitigate=settings.mitigate,
        **shots,
    )
