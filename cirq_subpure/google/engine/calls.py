"""Calls to the Quantum Engine, with bounded back-off, a deadline and errors safe to store.

Only unary calls are made, whatever mode the Engine is in: its streaming path retries without a
pause and ignores timeouts. Every call here may be repeated without running anything twice.
"""

import copy
import logging
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar, cast

import cirq_google
from cirq_google.engine.engine_client import EngineException
from duet.api import run, timeout_scope
from google.api_core import exceptions as statuses
from google.auth.exceptions import GoogleAuthError

from cirq_subpure.errors import SamplerError
from cirq_subpure.google.engine.credentials import SIGN_IN

_T = TypeVar("_T")
_LOG = logging.getLogger(__name__)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_PASSING = (
    statuses.Aborted,
    statuses.BadGateway,
    statuses.Cancelled,
    statuses.GatewayTimeout,
    statuses.TooManyRequests,
    statuses.Unknown,
)
# gRPC reports a failure to get a token as an outage, and appends whatever the failure said.
_NO_TOKEN = "metadata from plugin"
_EXPIRED = re.compile(r"invalid_grant|invalid_client|unauthorized_client|Reauthentication")
_TOKEN = re.compile(r"(?i:bearer) \S+|ya29\.\S+|eyJ[\w-]+\.\S+")


class NotFoundError(SamplerError):
    """The Engine has nothing of that name."""


class AlreadyExistsError(SamplerError):
    """The Engine has something of that name already."""


class _PassingError(Exception):
    """A fault that may be gone at the next try."""


class Calls:
    """The calls of one task, which share a deadline.

    Args:
        engine: Supplies the connection. It is not changed.
        seconds: How long the whole task may take.
        task: What the calls are for, as in "while `task`".
        advice: What to do if time runs out.
    """

    def __init__(self, engine: cirq_google.Engine, seconds: float, task: str, advice: str) -> None:
        self._seconds, self._task, self._advice = seconds, task, advice
        self._end = time.monotonic() + seconds
        self._state = "no reply"
        try:
            # Opened before copying, so that every copy shares one connection.
            _ = engine.context.client.grpc_client
        except GoogleAuthError:
            raise ValueError(f"This Engine has no Google credentials. {SIGN_IN}") from None
        self.client = copy.copy(engine.context.client)
        # The client's own retries print, and pause for up to an hour.
        self.client.max_retry_delay_seconds = 0

    def send(self, method: Callable[..., Awaitable[_T]], *args: Any, **kwargs: Any) -> _T:
        """Calls an asynchronous method of `client` until it gives a lasting answer.

        Raises:
            SamplerError: If the Engine refuses, or time runs out.
        """
        for tries in self.tries():
            try:
                return cast(_T, run(self._once, lambda: method(*args, **kwargs)))
            except _PassingError as fault:
                self._state = str(fault)
                if tries == 1:
                    _LOG.warning("Quantum Engine: %s. Retrying while %s.", fault, self._task)
        raise self.overdue(self._state)

    def tries(self) -> Iterator[int]:
        """Counts from 1 until the deadline, with pauses that double up to a limit."""
        pause, tries = _FIRST_PAUSE, 0
        while time.monotonic() < self._end:
            yield (tries := tries + 1)
            # Spread out, so that the workers of a sweep do not all come back at once.
            jittered = pause * random.SystemRandom().uniform(0.75, 1)
            time.sleep(max(0, min(jittered, self._end - time.monotonic())))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def overdue(self, state: str) -> SamplerError:
        """The error for a task that ran out of time in `state`."""
        return SamplerError(
            f"Gave up on the Quantum Engine after {self._seconds:g} s while {self._task} "
            f"({state}). {self._advice}"
        )

    async def _once(self, call: Callable[[], Awaitable[_T]]) -> _T:
        failure: Exception
        try:
            async with timeout_scope(self._end - time.monotonic()):
                return await call()
        except TimeoutError as error:
            # The client's word for a 500 or 503, and duet's for a call that outlasts the task.
            message = str(error).partition("error: ")[2]
            failure = self._passing(message or self._state)
        except EngineException as error:
            failure = self._refusal(error)
        # Raised out here, so that no traceback shows the client's error with its text unfiltered.
        raise failure

    def _passing(self, message: str) -> Exception:
        if _NO_TOKEN not in message:
            return _PassingError(printable(message))
        if _EXPIRED.search(message):
            return self._unauthenticated()
        return _PassingError("no access token could be fetched")

    def _refusal(self, error: EngineException) -> Exception:
        status = error.__cause__
        if isinstance(status, statuses.Unauthorized):
            return self._unauthenticated()
        if isinstance(status, _PASSING):
            return self._passing(str(error))
        text = f"The Quantum Engine refused a request while {self._task}: {printable(str(error))}."
        if isinstance(status, statuses.NotFound):
            return NotFoundError(text)
        if isinstance(status, statuses.AlreadyExists):
            return AlreadyExistsError(text)
        if isinstance(status, statuses.Forbidden):
            text += " Check that the project has the Quantum Engine API and this processor enabled."
        return SamplerError(text)

    def _unauthenticated(self) -> SamplerError:
        return SamplerError(f"Google did not accept the credentials while {self._task}. {SIGN_IN}")


def printable(message: str) -> str:
    """A message from the service as part of one line, without anything shaped like a token."""
    return _TOKEN.sub("[token]", " ".join(message.split())).rstrip(".")
