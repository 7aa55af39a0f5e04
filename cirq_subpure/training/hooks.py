"""What a user may put into training, and the history that it leaves."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.checks import counted, did_you_mean, listed
from cirq_subpure.training import progress

Angles = ArrayLike | Mapping[Any, float] | cirq.ParamResolver


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """What a `callback` is given: a row of `history_`, with its angles.

    Attributes:
        stage: What is being trained, such as "encoder" or "classifier".
        step: Its number in the fit, from 0.
        restart: The start that it belongs to.
        final: False while starts are being screened.
        loss: On the step's own batch. For an encoder it is 1 − purity, 1 − fidelity or the entropy.
        movement: The sum of the absolute changes that it made to the angles.
        total_repetitions: The shots that the fit has used so far.
        angles: Where it ended, in the order of `angles_`. None where more than those is trained:
            for the dense ansatz, and in the encoder's fine-tuning.
    """

    stage: str
    step: int
    restart: int
    final: bool
    loss: float
    movement: float
    total_repetitions: int
    angles: Reals | None = dataclasses.field(repr=False)


class Loss(Protocol):
    """What a user's optimiser is given to minimise. Each call is a step of training."""

    def value(self, angles: ArrayLike) -> float:
        """The loss."""

    def value_and_gradient(self, angles: ArrayLike) -> tuple[float, Reals]:
        """The loss and its gradient."""


Callback = Callable[[Step], object]
OwnOptimizer = Callable[[Loss, Reals], ArrayLike]


@dataclasses.dataclass(frozen=True, eq=False)
class Hooks:
    """The arguments of an estimator that no option can express."""

    initial_angles: Angles | None = None
    optimizer: OwnOptimizer | None = None
    callback: Callback | None = None

    @property
    def steers_search(self) -> bool:
        """Whether the user has taken the search in hand, so that by default it has one start."""
        return self.initial_angles is not None or self.optimizer is not None

    def first_angles(self, names: Sequence[str]) -> Reals | None:
        """`initial_angles` in the order of a circuit's symbols, if there are any."""
        given = self.initial_angles
        if given is None:
            return None
        if isinstance(given, Mapping | cirq.ParamResolver):
            given = _in_order(by_name(given), names)
        return checked_angles("initial_angles", given, len(names))


def by_name(angles: Mapping[Any, float] | cirq.ParamResolver) -> dict[str, Any]:
    """Values whose keys are symbols or their names."""
    values = angles.param_dict if isinstance(angles, cirq.ParamResolver) else angles
    return {str(symbol): value for symbol, value in values.items()}


def checked_angles(what: str, angles: Any, n_angles: int) -> Reals:
    """A flat copy of a user's angles.

    Args:
        what: What an error calls them.
        angles: The values.
        n_angles: How many there must be.
    """
    try:
        if angles is None or np.iscomplexobj(angles):
            raise TypeError
        flat = np.array(angles, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be an array of real numbers, got {angles!r:.80}.") from None
    if len(flat) != n_angles:
        raise ValueError(
            f"{what} must have a value for each of the circuit's {counted(n_angles, 'symbol')}, "
            f"got {len(flat):,}. A named circuit's symbols depend on its depth."
        )
    if not np.isfinite(flat).all():
        raise ValueError(f"{what} must be finite, got {flat[~np.isfinite(flat)][0]}.")
    return flat


def _in_order(values: Mapping[str, float], names: Sequence[str]) -> list[float]:
    for name in values:
        if name not in names:
            raise ValueError(
                f"initial_angles has {name!r}, and the circuit has no such symbol."
                f"{did_you_mean(name, names)} It has [{listed(names, 6)}]."
            )
    missing = [name for name in names if name not in values]
    if missing:
        raise ValueError(f"initial_angles has no value for {listed(missing)}. Give every symbol.")
    return [values[name] for name in names]


_COLUMNS: dict[str, type] = {
    "stage": str,
    "step": int,
    "restart": int,
    "final": bool,
    "loss": float,
    "movement": float,
    "total_repetitions": int,
}


class Trace:
    """Collects a row a step, and passes each to the backend and a user's callback.

    Attributes:
        stage: What is being trained.
        backend: Where.
        restart: The start that steps now belong to.
        next_restart: A number that no start has had yet.
        final: Whether they are those of the last phase, rather than of screening.
        is_cut_short: Whether the budget ended training before its schedule did.
        is_stopped: Whether the callback has ended training.
        depths: With `depth="auto"`, the held-out purity at each depth tried.
        all_angles: Takes the angles that are being trained to all those of their circuit.
    """

    def __init__(self, stage: str, backend: Backend, callback: Callback | None = None) -> None:
        self.stage, self.restart, self.final = stage, 0, False
        self.is_cut_short = self.is_stopped = False
        self.backend, self._callback = backend, callback
        self.all_angles: Callable[[Reals], Reals] = np.copy
        self.depths: pd.DataFrame | None = None
        self._model = stage
        self._spent_before = backend.spent
        self._rows: list[tuple[str, Mapping[str, float]]] = []
        self.next_restart = 0

    @property
    def spent(self) -> int:
        """The shots used since this began."""
        return self.backend.spent - self._spent_before

    def add(self, loss: float, movement: float, angles: Reals | None = None) -> None:
        """Adds a step. The arguments are as in `Step`."""
        number, spent = len(self._rows), self.spent
        row = {"step": number, "restart": self.restart, "final": int(self.final)}
        figures = {**row, "loss": loss, "movement": movement, "total_repetitions": spent}
        self.next_restart = max(self.next_restart, self.restart + 1)
        self._rows.append((self.stage, figures))
        progress.describe(f"Training the {self.stage}: step {number}, loss {max(loss, 0):.2g}")
        self.backend.add_step(self.stage, figures)
        if self._callback is None or self.is_stopped:
            return
        shown = None if angles is None else self.all_angles(angles)
        step = Step(self.stage, number, self.restart, self.final, loss, movement, spent, shown)
        try:
            self._callback(step)
        except StopIteration:
            self.is_stopped = True

    @property
    def warning(self) -> str | None:
        """What the caller of `fit` is told if its result depends on the shots that were left."""
        if not self.is_cut_short:
            return None
        return (
            f"The {self._model}'s share of the budget ended its training early, after "
            f"{self.spent:,} shots. A larger max_repetitions or max_seconds may train it better."
        )

    def to_frame(self) -> pd.DataFrame:
        """A row a step."""
        return history(self._rows)


def history(steps: Iterable[tuple[str, Mapping[str, float]]]) -> pd.DataFrame:
    """The frame of some steps, each a stage and a row."""
    rows = [{"stage": stage, **row} for stage, row in steps]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
