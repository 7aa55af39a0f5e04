"""A worker's line to its `Clerk`."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

import cloudpickle

from cirq_subpure.errors import StoreError
from cirq_subpure.store.writer import BATCH_SECONDS
from cirq_subpure.sweeps.cluster.clerk import Reply, Request


class Line:
    """Sends requests in order, and in batches where it may.

    Args:
        exchange: Delivers pickled requests, and waits for the reply.
    """

    def __init__(self, exchange: Callable[[list[bytes]], Reply]) -> None:
        self._exchange = exchange
        self._batch: list[bytes] = []
        self._sent_at = time.monotonic()
        self._mutex = threading.RLock()
        self._process_id = os.getpid()
        self._fault: Exception | None = None

    def tell(self, method: str, *args: object) -> None:
        """Adds a request to the batch. An error in it is raised by whichever call sends that."""
        with self._mutex:
            self._add(method, args)
            if time.monotonic() - self._sent_at > BATCH_SECONDS:
                self._send()

    def ask(self, method: str, *args: object) -> Any:
        """The result of a request, once it and all before it have been carried out."""
        with self._mutex:
            self._add(method, args)
            return self._send()

    def _add(self, method: str, args: tuple[object, ...]) -> None:
        if os.getpid() != self._process_id:
            raise ValueError("On a cluster, a forked process cannot record in a run. Use threads.")
        # Pickled now, since the caller may go on to change what it passed.
        self._batch.append(cloudpickle.dumps(Request(method, args)))

    def _send(self) -> object:
        batch, self._batch = self._batch, []
        # A late reply would pass for that of a later request, so one failure ends the line.
        if self._fault is None:
            try:
                reply = self._exchange(batch)
            except Exception as error:
                self._fault = error
        if self._fault is not None:
            raise StoreError(
                f"A worker lost touch with its sweep ({self._fault!r}), so it stopped. Run the "
                "sweep again to carry on."
            ) from self._fault
        self._sent_at = time.monotonic()
        if reply.error is not None:
            raise reply.error
        return reply.result
