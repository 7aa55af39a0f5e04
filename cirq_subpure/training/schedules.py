"""Each optimiser's default settings, with and without shot noise."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.training.descent import Phase
from cirq_subpure.training.optimizers import OPTIMIZERS, Optimizer


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How to search: screen several starts cheaply, then train the best to the end.

    Attributes:
        screener: The optimiser of the cheap phase.
        finisher: That of the last.
        restarts: The most starts.
        screen: The cheap phase. A start that reaches its target is trained to the end at once.
        final: The last phase.
        score: The batch and the shots that compare starts, on fresh measurements.
        solved: A final loss that ends the search.
    """

    screener: Optimizer
    finisher: Optimizer
    restarts: int
    screen: Phase
    final: Phase
    score: Phase
    solved: float


def _exact(steps: int, rate: float = 0.1, *, anneal: bool = False) -> tuple[Phase, Phase]:
    return (
        Phase(steps // 5, 128, rate, target=1e-4, tolerance=1e-6),
        Phase(steps, None, rate, target=1e-15, tolerance=1e-15, anneal=anneal),
    )


_EXACT = {
    "lbfgs": _exact(1000),
    "gd": _exact(800, 0.6),
    "adam": _exact(500, anneal=True),
    "adaptive": _exact(500, anneal=True),
    "spsa": _exact(2000, 0.3, anneal=True),
    "rotosolve": _exact(50),
}


def _sampled(
    steps: int, batch_size: int, rate: float, shots: int, final_shots: int
) -> tuple[Phase, Phase]:
    # Screening anneals too: at a steady rate, noise keeps a good start from looking good.
    return (
        Phase(steps, batch_size, rate, shots, target=0.1, anneal=True),
        Phase(2 * steps, batch_size, rate / 3, final_shots, anneal=True),
    )


_SAMPLED = {
    "gd": _sampled(35, 4, 2.0, 25, 80),
    "adam": _sampled(35, 4, 0.35, 25, 80),
    "adaptive": _sampled(35, 4, 0.3, 16, 30),
    "spsa": _sampled(300, 8, 1.0, 25, 80),
    "rotosolve": _sampled(3, 16, 0, 25, 150),
}


def schedule_for(
    backend: Backend,
    optimizer: str = "auto",
    *,
    is_sinusoidal: bool = False,
    adjust: Callable[[Schedule], Schedule] | None = None,
    restarts: int | None = None,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
) -> Schedule:
    """The default schedule of an optimiser, with the settings that are not None in its place.

    `is_sinusoidal` says that "auto" may use Rotosolve. `adjust` changes the defaults first.

    Raises:
        ValueError: For an unknown optimiser, L-BFGS on shots, or a setting that is not positive.
    """
    noisy = backend.repetitions is not None
    presets = _SAMPLED if noisy else _EXACT
    # Rotosolve finds the right basin in the fewest shots, but cannot average noise away in it.
    screener = "rotosolve" if optimizer == "auto" and noisy and is_sinusoidal else None
    if optimizer == "auto":
        optimizer = "adaptive" if noisy else "lbfgs"
    if not isinstance(optimizer, str) or optimizer not in presets:
        where = "a sampled" if noisy else "the exact"
        raise ValueError(
            f"On {where} backend optimizer must be one of auto, {', '.join(presets)}, "
            f"got {optimizer!r}."
        )
    _check_positive(numbers.Integral, restarts=restarts, max_steps=max_steps, batch_size=batch_size)
    _check_positive(numbers.Real, learning_rate=learning_rate)
    score = Phase(0, 64, repetitions=200) if noisy else Phase(0, 2048)
    screener = screener or optimizer
    default = Schedule(
        screener=OPTIMIZERS[screener],
        finisher=OPTIMIZERS[optimizer],
        restarts=20 if noisy else 24,
        screen=presets[screener][0],
        final=presets[optimizer][1],
        score=score,
        solved=0.01 if noisy else 1e-9,
    )
    default = default if adjust is None else adjust(default)
    screen, final = (
        dataclasses.replace(
            phase,
            learning_rate=learning_rate or phase.learning_rate,
            batch_size=batch_size or phase.batch_size,
        )
        for phase in (default.screen, default.final)
    )
    if optimizer == "lbfgs":
        # It keeps to one batch, so ending on a small one would fit those samples alone.
        final = dataclasses.replace(final, batch_size=None)
    if max_steps is not None:
        screen = dataclasses.replace(screen, steps=min(screen.steps, max_steps))
        final = dataclasses.replace(final, steps=max_steps)
    return dataclasses.replace(
        default, restarts=restarts or default.restarts, screen=screen, final=final
    )


def for_classifier(schedule: Schedule) -> Schedule:
    """Less effort than Stage 1's: a label needs a sign, and not a loss of 0."""
    screen, final = schedule.screen, schedule.final
    screen = dataclasses.replace(screen, steps=-(-screen.steps // 4), target=0.02, tolerance=1e-4)
    final = dataclasses.replace(final, steps=final.steps // 3, target=0.005, tolerance=1e-6)
    # This loss curves more sharply than purity, and its batches scatter even at the optimum.
    sizes = (512, None) if screen.repetitions is None else (8, 8)
    screen, final = (
        dataclasses.replace(phase, batch_size=size, learning_rate=phase.learning_rate / 3)
        for phase, size in zip((screen, final), sizes, strict=True)
    )
    return dataclasses.replace(schedule, restarts=4, screen=screen, final=final, solved=0.02)


def _check_positive(kind: type, **settings: Any) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, kind) and 0 < float(value) < float("inf")):  # type: ignore[arg-type]
            noun = "whole number" if kind is numbers.Integral else "number"
            raise ValueError(f"{name} must be a positive {noun}, got {value!r}.")
