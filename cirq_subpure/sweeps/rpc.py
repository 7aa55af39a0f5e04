"""Remote calls, by which a worker on another machine records its run and fetches its data."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from cirq_subpure.errors import StoreError
from cirq_subpure.store import Record, Store, packing
from cirq_subpure.store.record import BATCH_SECONDS
from cirq_subpure.sweeps.task import CHUNK_BYTES, Chunk, InputFile, Task

_LARGE_BYTES = 2**16
# Some come by the thousand, and none need wait. Any call with `durable` waits as that says.
_BATCHED = "add_step", "add_evaluation", "attach", "open_file", "open_array"
# A worker's threads share its copies.
_copying = threading.Lock()


class Server:
    """The sweep's end. It writes the store and reads the files for one task.

    Args:
        task: The task.
        store: Where its run goes.

    Attributes:
        pickled: The task without its large arrays.
        digests: The hashes of those, in order.
    """

    def __init__(self, task: Task, store: Store) -> None:
        self._store = store
        self._arrays: list[memoryview] = []
        self.pickled = task.pickled(self._goes_inside)
        self.digests = [hashlib.sha256(array).hexdigest() for array in self._arrays]
        self._record: Record | None = None
        self._hold = contextlib.ExitStack()
        self._chunks: Iterator[Chunk] = iter(())

    def answer(self, calls: list[bytes]) -> object:
        """Makes pickled calls of its own methods or the open record's, in order.

        Returns:
            The result of the last, or the error of the first that failed.
        """
        try:
            for method, args, kwargs in map(pickle.loads, calls):
                owner = self if hasattr(self, method) else self._record
                result = getattr(owner, method)(*args, **kwargs)
        except Exception as error:
            return error
        return result

    def open_record(self, *args: Any, **kwargs: Any) -> dict[str, object]:
        # The run may be held for a worker that has died, and this would then wait for itself.
        self.close()
        self._record = self._hold.enter_context(self._store.record(*args, **kwargs))
        return {name: value for name, value in vars(self._record).items() if name[0] != "_"}

    def close(self) -> None:
        """Lets go of the run, which is interrupted unless it is done or has failed."""
        self._hold.close()

    def open_file(self, file: InputFile) -> None:
        self._chunks = file.chunks()

    def open_array(self, digest: str) -> None:
        array = self._arrays[self.digests.index(digest)]
        starts = range(0, len(array), CHUNK_BYTES)
        self._chunks = ((digest, bytes(array[at : at + CHUNK_BYTES])) for at in starts)

    def read(self) -> list[Chunk]:
        """Some more of what was opened last. Small files go many at a time."""
        chunks, size = [], 0
        while size < CHUNK_BYTES and (chunk := next(self._chunks, None)):
            chunks.append(chunk)
            size += len(chunk[1])
        return chunks

    def _goes_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        self._arrays.append(buffer.raw())
        return False


class Connection:
    """The worker's end, which stands for the store. It sends calls in order, and some in batches.

    Args:
        exchange: Delivers pickled calls, and waits for the server's answer.
        folder: Where the worker keeps what it has fetched, under the hash of its content.
    """

    def __init__(self, exchange: Callable[[list[bytes]], object], folder: Path) -> None:
        self._exchange, self._folder = exchange, folder
        self._batch: list[bytes] = []
        self._sent_at = time.monotonic()
        self._mutex = threading.RLock()
        self._process_id = os.getpid()
        self._fault: Exception | None = None

    def call(self, method: str, /, *args: object, **kwargs: object) -> Any:
        """Makes a call. The error of one that is batched is raised by the one that sends it."""
        if os.getpid() != self._process_id:
            raise ValueError("On a cluster, a forked process cannot record in a run. Use threads.")
        with self._mutex:
            # Pickled now, since the caller may go on to change what it passed.
            self._batch.append(cloudpickle.dumps((method, args, kwargs)))
            is_due = time.monotonic() - self._sent_at > BATCH_SECONDS
            return self._send() if kwargs.get("durable", method not in _BATCHED) or is_due else None

    @contextlib.contextmanager
    def record(self, *args: object, **kwargs: object) -> Iterator["RemoteRecord"]:
        """As `Store.record`."""
        record = RemoteRecord(self, self.call("open_record", *args, **kwargs))
        try:
            yield record
        except Exception as error:
            self.call("fail", packing.error_line(error))
            raise
        finally:
            self.call("close")

    def fetch(self, file: InputFile) -> InputFile:
        """The file if this machine has it, and otherwise a copy of the same name."""
        if file.is_here():
            return file
        folder = self._folder / packing.digest(repr((file.name, file.fingerprint)).encode())
        copy = dataclasses.replace(file, path=folder / file.name)
        with _copying:
            if copy.is_here():
                return copy
            self.call("open_file", file)
            self._receive(folder)
        return copy.checked()

    def fetch_array(self, digest: str) -> bytearray:
        """The memory of one of the task's large arrays, which the task is free to change."""
        path = self._folder / digest / digest
        with _copying:
            if not path.exists():
                self.call("open_array", digest)
                self._receive(path.parent)
        content = bytearray(path.stat().st_size)
        with path.open("rb") as stream:
            stream.readinto(content)
        return content

    def _receive(self, folder: Path) -> None:
        """Makes `folder` from what the server has opened. It appears only once it is whole."""
        partial = folder.with_suffix(".partial")
        for stale in (folder, partial):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir(parents=True)
        while chunks := self.call("read"):
            for name, content in chunks:
                path = partial / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as stream:
                    stream.write(content)
        partial.rename(folder)

    def _send(self) -> object:
        batch, self._batch = self._batch, []
        # A late answer would pass for that of a later call, so one failure ends the connection.
        if self._fault is None:
            try:
                answer = self._exchange(batch)
            except Exception as error:
                self._fault = error
        if self._fault is not None:
            raise StoreError(
                f"A worker lost touch with its sweep ({self._fault!r}), so it stopped. Run the "
                "sweep again to carry on."
            ) from self._fault
        self._sent_at = time.monotonic()
        if isinstance(answer, Exception):
            raise answer
        return answer


class RemoteRecord:
    """The server's `Record`, with the attributes that it had when its run was taken up."""

    def __init__(self, connection: Connection, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        self._call, self._is_replaying = connection.call, True

    def __getattr__(self, method: str) -> object:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def evaluation(self, key: str) -> object:
        stored = self._call("evaluation", key) if self._is_replaying else None
        # Evaluations are stored in order, so none is found after the first that is missing.
        self._is_replaying = stored is not None
        return stored
