"""What work on a sampler costs."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class Cost:
    """An amount that was used, is needed or is left. Costs add up.

    Attributes:
        shots: The repetitions, over all points.
        seconds: Processor time by Google's estimator; 0 on a sampler that states none.
        jobs: The requests to the sampler.
        points: The resolvers, over all jobs.
    """

    shots: float = 0
    seconds: float = 0
    jobs: float = 0
    points: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.shots + other.shots,
            self.seconds + other.seconds,
            self.jobs + other.jobs,
            self.points + other.points,
        )

    def __mul__(self, times: float) -> "Cost":
        return Cost(
            self.shots * times, self.seconds * times, self.jobs * times, self.points * times
        )

    def __sub__(self, other: "Cost") -> "Cost":
        return self + other * -1

    @property
    def is_limited(self) -> bool:
        """Whether it is finite in shots or in seconds."""
        return math.isfinite(min(self.shots, self.seconds))

    def at_least(self, other: "Cost") -> "Cost":
        """The greater of each amount."""
        return Cost(*map(max, vars(self).values(), vars(other).values()))

    def at_most(self, other: "Cost") -> "Cost":
        """The lesser of each amount."""
        return Cost(*map(min, vars(self).values(), vars(other).values()))

    def share_of(self, allowance: "Cost") -> float:
        """How much of an allowance this is, in shots or in seconds, whichever is more."""
        pairs = (self.shots, allowance.shots), (self.seconds, allowance.seconds)
        shares = [own / most if most > 0 else math.inf for own, most in pairs if own > 0]
        return max(shares, default=0.0)


NOTHING = Cost()
UNLIMITED = Cost(math.inf, math.inf, math.inf, math.inf)


@dataclasses.dataclass(frozen=True)
class Prices:
    """The processor seconds of one job, of each point in it, and of each shot at a point."""

    job: float = 0
    point: float = 0
    shot: float = 0

    def cost(self, points: float, repetitions: float, jobs: float = 1) -> Cost:
        """Of some points in all, each with some repetitions, in some jobs."""
        shots = points * repetitions
        return Cost(shots, jobs * self.job + points * self.point + shots * self.shot, jobs, points)

    def affordable(
        self, left: Cost, n_samples: int, points_each: int, repetitions: int, fewest: int
    ) -> tuple[int, int]:
        """As many of the samples and repetitions wanted as fit what is left, and 1 at least.

        Args:
            left: The allowance.
            n_samples: The samples wanted.
            points_each: The points that each takes.
            repetitions: The shots wanted at each point.
            fewest: Fewer shots do less harm than fewer samples, down to this many.
        """
        most_shots = left.shots / points_each
        repetitions = int(min(repetitions, max(fewest, most_shots / n_samples)))
        each = self.cost(points_each, repetitions, jobs=0)
        # A large request is cut into a few jobs.
        share = each.share_of(left - Cost(seconds=2 * self.job))
        return int(max(1, min(n_samples, 1 / share if share else n_samples))), repetitions


@dataclasses.dataclass
class Pace:
    """The seconds of the jobs that a processor has timed, as estimated and by its clock."""

    estimated: float = 0
    real: float = 0
    _counted: set[str] = dataclasses.field(default_factory=set)

    def add(self, name: str, estimated: float, real: float) -> None:
        """Counts a job, unless it has been counted."""
        if name not in self._counted:
            self._counted.add(name)
            self.estimated, self.real = self.estimated + estimated, self.real + real

    @property
    def slowness(self) -> float:
        """What to multiply an estimate by. Short jobs that were quick say little of long ones."""
        return max(1, self.real / self.estimated) if self.estimated else 1

    def worth(self, seconds: float) -> float:
        """The estimated seconds, those timed so far included, that fit in so many real ones."""
        return self.estimated + (seconds - self.real) / self.slowness


def limit_of(max_repetitions: int | None, max_seconds: float | None) -> Cost:
    """What the two budget options allow. None is no limit."""
    return Cost(max_repetitions or math.inf, max_seconds or math.inf, math.inf, math.inf)
