"""Each optimiser's default settings, with and without shot noise."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.cost import Prices
from cirq_subpure.options.settings import Settings
from cirq_subpure.training import optimizers
from cirq_subpure.training.hooks import OwnOptimizer
from cirq_subpure.training.objectives import Objective
from cirq_subpure.training.optimizers import Descent, Phase, race, run_own

Optimizer = Callable[[Descent], None]
# Of an exact search's last phase. A plan takes a user's optimiser to ask for as many.
DEFAULT_STEPS = 1000
# At this many shots a point, they add as much noise to a gradient as the choice of samples does.
_EVEN_SHOTS = 128
_MOST_ANGLES_THAT_ADD_NOISE = 32


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How to search: screen several starts cheaply, then train the best to the end.

    Attributes:
        screen: The cheap phase.
        final: The last phase.
        score: The batch and the shots that compare starts, on fresh measurements.
        max_starts: How many starts may be tried.
        promising: A loss after screening at which a start is trained to the end at once.
        solved: A final loss that ends the search.
        screens: If not, every start is trained to the end.
        polish: For `race`, a long phase for a start that the last one does not solve.
        max_starts_on_processor: Replaces `max_starts` where points take processor time.
        skip_below: For `race`, there is no search if angles of 0 leave less than this part of the
            loss of guessing.
    """

    screen: Phase
    final: Phase
    score: Phase
    max_starts: int
    promising: float
    solved: float
    screens: bool = True
    polish: Phase | None = None
    max_starts_on_processor: int | None = None
    skip_below: float | None = None

    def priced(self, prices: Prices, objective: Objective) -> "Schedule":
        """This schedule, with the shots and the samples that suit what a backend charges."""
        max_starts, score, polish = self.max_starts, self.score, self.polish
        if prices.point:
            # Do less of the work that gains least for its points.
            max_starts = self.max_starts_on_processor or max_starts
            score = dataclasses.replace(score, batch_size=32)
            polish = polish and dataclasses.replace(polish, batch_factor=polish.batch_factor / 3)
        suit = functools.partial(_priced, prices, objective)
        return dataclasses.replace(
            self,
            screen=suit(self.screen),
            final=suit(self.final),
            score=suit(score),
            polish=polish and suit(polish),
            max_starts=max_starts,
        )

    def for_comparison(self) -> "Schedule":
        """This schedule for a result that is only compared, so need not gain the last digits."""
        return dataclasses.replace(
            self, final=dataclasses.replace(self.final, stall=self.screen.stall)
        )


def _priced(prices: Prices, objective: Objective, phase: Phase) -> Phase:
    wanted = max(phase.repetitions or 1, _best_shots(prices))
    shots, size = round(min(wanted, objective.backend.repetitions or 1)), phase.batch_size
    if phase.optimizer is race:
        size = size or _pairs_per_step(phase.batch_factor, objective.n_angles, shots, prices)
        size = max(size, objective.least_batch)
    return dataclasses.replace(phase, repetitions=shots, batch_size=size)


def _best_shots(prices: Prices) -> float:
    """The shots that make least of a point's price times its variance, 1 + _EVEN_SHOTS / shots."""
    if not prices.shot:
        return math.inf if prices.point else 0
    return math.sqrt(_EVEN_SHOTS * max(prices.point, 0) / prices.shot)


def _pairs_per_step(factor: float, n_angles: int, shots: int, prices: Prices) -> int:
    # Each angle needs samples, and each further angle adds noise to what a sample says of it.
    wanted = max(4, factor * n_angles * min(n_angles, _MOST_ANGLES_THAT_ADD_NOISE))
    wanted *= 1 + _EVEN_SHOTS / max(shots, 16)
    # No more than half of a step's time should go on its job.
    seconds = prices.cost(2, shots, jobs=0).seconds
    return round(max(wanted, prices.job / seconds if seconds else 0))


def _exact(
    optimizer: Optimizer, steps: int, rate: float = 0.1, *, anneal: bool = False
) -> tuple[Phase, Phase]:
    return (
        Phase(optimizer, steps // 5, 128, rate, target=1e-4, tolerance=1e-6, stall=1e-3),
        Phase(
            optimizer, steps, None, rate, target=1e-15, tolerance=1e-15, stall=1e-4, anneal=anneal
        ),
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
    "lbfgs": _exact(optimizers.lbfgs, DEFAULT_STEPS),
    "gd": _exact(optimizers.gradient_descent, 800, 0.6),
    "adam": _exact(optimizers.adam, 500, anneal=True),
    "adaptive": _exact(_adaptive, 500, anneal=True),
    "spsa": _exact(optimizers.spsa, 2000, 0.3, anneal=True),
    "rotosolve": _exact(optimizers.rotosolve, 50),
}
SAMPLED = {
    "auto": (
        Phase(race, 24, None, 0.4, 64, anneal=True, perturbation=0.3, batch_factor=1 / 18),
        Phase(race, 16, None, 0.15, 64, anneal=True, perturbation=0.18, batch_factor=1 / 12),
    ),
    "gd": _sampled(optimizers.gradient_descent, 35, batch=4, rate=2.0, shots=(25, 80)),
    "adam": _sampled(optimizers.adam, 35, batch=4, rate=0.35, shots=(25, 80)),
    "adaptive": _sampled(_adaptive, 35, batch=4, rate=0.3, shots=(16, 30)),
    "spsa": _sampled(optimizers.spsa, 300, batch=8, rate=1.0, shots=(25, 80)),
    "rotosolve": _sampled(optimizers.rotosolve, 3, batch=16, rate=0, shots=(25, 150)),
}
_POLISH = Phase(race, 48, None, 0.15, 64, anneal=True, perturbation=0.18, batch_factor=0.36)


def schedule_for(backend: Backend, settings: Settings, own: OwnOptimizer | None = None) -> Schedule:
    """Stage 1's schedule.

    Args:
        backend: Where it trains.
        settings: Name the optimiser, and replace its defaults.
        own: A user's optimiser, in place of that one.

    Raises:
        ValueError: For an optimiser that cannot work on that backend.
    """
    if own is not None:
        return _of_own(backend, settings, own)
    return _overridden(_default(backend, settings.optimizer), settings)


def for_wide_registers(settings: Settings) -> Settings:
    """A shorter exact search, since a light cone has few angles and its samples are slow."""
    settings = dataclasses.replace(settings, restarts=settings.restarts or 8)
    if settings.optimizer not in ("auto", "lbfgs"):
        return settings
    batch_size, max_steps = settings.batch_size or 8, settings.max_steps or 200
    return dataclasses.replace(settings, batch_size=batch_size, max_steps=max_steps)


def classifier_schedule(
    backend: Backend, settings: Settings, own: OwnOptimizer | None = None
) -> Schedule:
    """As `schedule_for`, with less effort: a label needs a sign, and not a loss of 0."""
    if own is not None:
        return _of_own(backend, settings, own)
    default = _default(backend, settings.classifier_optimizer)
    screen, final = default.screen, default.final
    if screen.optimizer is race:
        return _overridden(_classifier_race(default, settings.observable), settings)
    screen = dataclasses.replace(screen, steps=-(-screen.steps // 4), target=0.02, tolerance=1e-4)
    final = dataclasses.replace(final, steps=final.steps // 3, target=0.005, tolerance=1e-6)
    # This loss curves more sharply than purity, and its batches scatter even at the optimum.
    sizes = (8, 8) if backend.takes_shots else (512, None)
    screen, final = (
        dataclasses.replace(phase, batch_size=size, learning_rate=phase.learning_rate / 3)
        for phase, size in zip((screen, final), sizes, strict=True)
    )
    schedule = Schedule(screen, final, default.score, max_starts=4, promising=0.02, solved=0.02)
    return _overridden(schedule, settings)


def _of_own(backend: Backend, settings: Settings, own: OwnOptimizer) -> Schedule:
    """Each start is one call, whose evaluations take all the samples at the backend's shots."""
    if settings.learning_rate is not None:
        raise ValueError(
            f"learning_rate={settings.learning_rate} would have no effect, since an optimizer that "
            "is a function chooses its own steps. Leave it out."
        )
    default = _default(backend, "auto")
    phase = Phase(functools.partial(run_own, own), sys.maxsize, repetitions=backend.repetitions)
    schedule = Schedule(
        phase, phase, default.score, 1, default.promising, default.solved, screens=False
    )
    return _overridden(schedule, settings)


def _classifier_race(default: Schedule, observable: str) -> Schedule:
    screen = dataclasses.replace(default.screen, steps=16)
    final = dataclasses.replace(default.final, steps=10)
    polish = dataclasses.replace(default.final, batch_factor=2 * final.batch_factor)
    schedule = Schedule(
        screen, final, default.score, max_starts=3, promising=0.4, solved=0.3, polish=polish
    )
    if observable == "z":
        return schedule
    # A fitted observable makes up for much of what V leaves undone, and may need no V at all.
    return dataclasses.replace(schedule, max_starts=1, solved=0.2, skip_below=0.05)


def _default(backend: Backend, optimizer: str) -> Schedule:
    if not backend.takes_shots:
        screen, final = EXACT["lbfgs" if optimizer == "auto" else optimizer]
        score = dataclasses.replace(final, batch_size=2048)
        return Schedule(screen, final, score, max_starts=24, promising=screen.target, solved=1e-9)
    if optimizer not in SAMPLED:
        raise ValueError(
            f"On a sampled backend optimizer must be one of {', '.join(SAMPLED)}, "
            f"got {optimizer!r}."
        )
    screen, final = SAMPLED[optimizer]
    score = dataclasses.replace(final, batch_size=64, repetitions=200)
    schedule = Schedule(screen, final, score, max_starts=20, promising=0.1, solved=0.01)
    if optimizer != "auto":
        return schedule
    return dataclasses.replace(schedule, polish=_POLISH, max_starts_on_processor=13)


def _overridden(default: Schedule, settings: Settings) -> Schedule:
    def chosen(phase: Phase) -> Phase:
        return dataclasses.replace(
            phase,
            learning_rate=settings.learning_rate or phase.learning_rate,
            batch_size=settings.batch_size or phase.batch_size,
        )

    screen, final = chosen(default.screen), chosen(default.final)
    polish = default.polish and chosen(default.polish)
    if final.optimizer is optimizers.lbfgs:
        # It keeps to one batch, so ending on a small one would fit those samples alone.
        final = dataclasses.replace(final, batch_size=None)
    if settings.max_steps is not None:
        screen = dataclasses.replace(screen, steps=min(screen.steps, settings.max_steps))
        final, polish = dataclasses.replace(final, steps=settings.max_steps), None
    schedule = dataclasses.replace(default, screen=screen, final=final, polish=polish)
    if settings.restarts is None:
        return schedule
    return dataclasses.replace(schedule, max_starts=settings.restarts, max_starts_on_processor=None)
