"""Calls to the Quantum Engine, repeated with back-off until a deadline.

Every call here may be repeated without running anything twice.
"""

import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import ParamSpec, TypeVar

from google.api_core import exceptions as statuses
from google.api_core import retry

from cirq_subpure.errors import SamplerError
from cirq_subpure.google.engine import internals
from cirq_subpure.google.engine.credentials import SIGN_IN

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LOG = logging.getLogger(__name__)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
# Cirq repeats a call after a 500 or 503, and on a stream after UNKNOWN too. DEADLINE_EXCEEDED is
# how its client ends a minute of silence.
_PASSING = (statuses.ServiceUnavailable, statuses.Unknown, statuses.DeadlineExceeded)


class NotFoundError(SamplerError):
    """The Engine has nothing of that name."""


class AlreadyExistsError(SamplerError):
    """The Engine has something of that name already."""


class NotYetError(Exception):
    """The next try may find otherwise. The message says what this one found."""


class Calls:
    """The calls of one task, which share a deadline.

    Args:
        seconds: How long the whole task may take.
        task: What the calls are for, as in "while `task`".
        advice: What to do if time runs out.
    """

    def __init__(self, seconds: float, task: str, advice: str) -> None:
        self._seconds, self._task, self._advice = seconds, task, advice
        self._end = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def allow(self, seconds: float) -> None:
        """Moves the deadline to `seconds` from now."""
        self._end = time.monotonic() + seconds

    def send(self, request: Callable[_P, Awaitable[_T]], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Makes a request of a `Client` until it gets a lasting answer.

        Raises:
            SamplerError: If the Engine refuses, or time runs out.
        """
        has_warned = False

        def once() -> _T:
            nonlocal has_warned
            try:
                return internals.attempt(lambda: request(*args, **kwargs), self.seconds_left)
            except _PASSING as status:
                if not has_warned:
                    _LOG.warning(
                        "Quantum Engine: %s. Retrying while %s.", status.message, self._task
                    )
                has_warned = True
                raise NotYetError(status.message) from None
            except statuses.GoogleAPICallError as status:
                refusal = self._refusal(status)
            # Raised out here, so that it does not carry what Google said of the credentials.
            raise refusal

        return self.repeat(once)

    def repeat(self, step: Callable[[], _T], *, growth: float = 2) -> _T:
        """Calls `step` until it no longer raises `NotYetError`. Pauses grow by `growth`.

        Raises:
            SamplerError: If the next try would come after the deadline.
        """
        is_passing = retry.if_exception_type(NotYetError)
        try:
            result: _T = retry.retry_target(step, is_passing, _pauses(growth), self.seconds_left)
        except statuses.RetryError as error:
            raise SamplerError(
                f"Gave up on the Quantum Engine after {self._seconds:g} s while {self._task} "
                f"({error.cause}). {self._advice}"
            ) from None
        return result

    def _refusal(self, status: statuses.GoogleAPICallError) -> SamplerError:
        if isinstance(status, statuses.Unauthorized):
            return SamplerError(
                f"Google did not accept the credentials while {self._task}. {SIGN_IN}"
            )
        text = f"The Quantum Engine refused a request while {self._task}: {status.message}."
        if isinstance(status, statuses.NotFound):
            return NotFoundError(text)
        if isinstance(status, statuses.AlreadyExists):
            return AlreadyExistsError(text)
        if isinstance(status, statuses.Forbidden):
            text += " Check that the project has the Quantum Engine API and this processor enabled."
        if isinstance(status, statuses.TooManyRequests):
            text += " If a quota is used up, run again once it is renewed."
        return SamplerError(text)


def _pauses(growth: float) -> Iterator[float]:
    # `retry.exponential_sleep_generator` would draw on the global random state, the user's.
    pause = _FIRST_PAUSE
    while True:
        # Spread out, so that the workers of a sweep do not all come back at once.
        yield pause * random.SystemRandom().uniform(0.75, 1)
        pause = min(growth * pause, _LONGEST_PAUSE)
