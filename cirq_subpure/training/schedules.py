"""Each optimiser's default settings, with and without shot noise."""

import dataclasses
import functools
from collections.abc import Callable

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.options.settings import Settings
from cirq_subpure.training import optimizers
from cirq_subpure.training.descent import Descent, Phase
from cirq_subpure.training.search import Restarts

Optimizer = Callable[[Descent], None]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How to search: screen several starts cheaply, then train the best to the end.

    Attributes:
        restarts: How many starts there are, and when to stop trying them.
        screen: The cheap phase.
        final: The last phase.
        score: The batch and the shots that compare starts, on fresh measurements.
    """

    restarts: Restarts
    screen: Phase
    final: Phase
    score: Phase


def _exact(
    optimizer: Optimizer, steps: int, rate: float = 0.1, *, anneal: bool = False
) -> tuple[Phase, Phase]:
    return (
        Phase(optimizer, steps // 5, 128, rate, target=1e-4, tolerance=1e-6),
        Phase(optimizer, steps, None, rate, target=1e-15, tolerance=1e-15, anneal=anneal),
    )


def _sampled(
    optimizer: Optimizer, steps: int, *, batch: int, rate: float, shots: tuple[int, int]
) -> tuple[Phase, Phase]:
    # Screening anneals too: at a steady rate, noise keeps a good start from looking good.
    return (
        Phase(optimizer, steps, batch, rate, shots[0], target=0.1, anneal=True),
        Phase(optimizer, 2 * steps, batch, rate / 3, shots[1], anneal=True),
    )


_adaptive = functools.partial(optimizers.adam, adapt_shots=True)
# The screening and the last phase of each optimiser.
EXACT = {
    "lbfgs": _exact(optimizers.lbfgs, 1000),
    "gd": _exact(optimizers.gradient_descent, 800, 0.6),
    "adam": _exact(optimizers.adam, 500, anneal=True),
    "adaptive": _exact(_adaptive, 500, anneal=True),
    "spsa": _exact(optimizers.spsa, 2000, 0.3, anneal=True),
    "rotosolve": _exact(optimizers.rotosolve, 50),
}
SAMPLED = {
    "gd": _sampled(optimizers.gradient_descent, 35, batch=4, rate=2.0, shots=(25, 80)),
    "adam": _sampled(optimizers.adam, 35, batch=4, rate=0.35, shots=(25, 80)),
    "adaptive": _sampled(_adaptive, 35, batch=4, rate=0.3, shots=(16, 30)),
    "spsa": _sampled(optimizers.spsa, 300, batch=8, rate=1.0, shots=(25, 80)),
    "rotosolve": _sampled(optimizers.rotosolve, 3, batch=16, rate=0, shots=(25, 150)),
}


def schedule_for(backend: Backend, settings: Settings, *, is_sinusoidal: bool = False) -> Schedule:
    """Stage 1's schedule.

    Args:
        backend: Where it trains.
        settings: The optimiser, and what replaces its defaults.
        is_sinusoidal: Whether "auto" may use Rotosolve.

    Raises:
        ValueError: For an optimiser that cannot work on that backend.
    """
    return _overridden(_default(backend, settings.optimizer, is_sinusoidal), settings)


def classifier_schedule(backend: Backend, settings: Settings) -> Schedule:
    """Less effort than Stage 1's: a label needs a sign, and not a loss of 0."""
    default = _default(backend, settings.classifier_optimizer, is_sinusoidal=False)
    screen, final = default.screen, default.final
    screen = dataclasses.replace(screen, steps=-(-screen.steps // 4), target=0.02, tolerance=1e-4)
    final = dataclasses.replace(final, steps=final.steps // 3, target=0.005, tolerance=1e-6)
    # This loss curves more sharply than purity, and its batches scatter even at the optimum.
    sizes = (8, 8) if backend.takes_shots else (512, None)
    screen, final = (
        dataclasses.replace(phase, batch_size=size, learning_rate=phase.learning_rate / 3)
        for phase, size in zip((screen, final), sizes, strict=True)
    )
    restarts = Restarts(4, promising=0.02, solved=0.02)
    return _overridden(Schedule(restarts, screen, final, default.score), settings)


def _default(backend: Backend, optimizer: str, is_sinusoidal: bool) -> Schedule:
    if not backend.takes_shots:
        screen, final = EXACT["lbfgs" if optimizer == "auto" else optimizer]
        score = dataclasses.replace(final, batch_size=2048)
        return Schedule(Restarts(24, screen.target, solved=1e-9), screen, final, score)
    if optimizer not in ("auto", *SAMPLED):
        raise ValueError(
            f"On a sampled backend optimizer must be one of auto, {', '.join(SAMPLED)}, "
            f"got {optimizer!r}."
        )
    screen, final = SAMPLED["adaptive" if optimizer == "auto" else optimizer]
    if optimizer == "auto" and is_sinusoidal:
        # Rotosolve finds the right basin in the fewest shots, but cannot average noise away in it.
        screen, _ = SAMPLED["rotosolve"]
    score = dataclasses.replace(final, batch_size=64, repetitions=200)
    return Schedule(Restarts(20, screen.target, solved=0.01), screen, final, score)


def _overridden(default: Schedule, settings: Settings) -> Schedule:
    screen, final = (
        dataclasses.replace(
            phase,
            learning_rate=settings.learning_rate or phase.learning_rate,
            batch_size=settings.batch_size or phase.batch_size,
        )
        for phase in (default.screen, default.final)
    )
    if final.optimizer is optimizers.lbfgs:
        # It keeps to one batch, so ending on a small one would fit those samples alone.
        final = dataclasses.replace(final, batch_size=None)
    if settings.max_steps is not None:
        screen = dataclasses.replace(screen, steps=min(screen.steps, settings.max_steps))
        final = dataclasses.replace(final, steps=settings.max_steps)
    restarts = dataclasses.replace(
        default.restarts, most=settings.restarts or default.restarts.most
    )
    return Schedule(restarts, screen, final, default.score)
