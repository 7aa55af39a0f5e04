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
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import cloudpickle

from cirq_subpure.arrays import Reals
from cirq_subpure.errors import StoreError
from cirq_subpure.store import Record, Store, StoredJob
from cirq_subpure.store.record import BATCH_SECONDS
from cirq_subpure.sweeps.task import CHUNK_BYTES, FileChunk, InputFile, Task

_LARGE_BYTES = 2**16
# A worker's threads share its copies.
_copying = threading.Lock()


class RemoteCall(NamedTuple):
    """A call of one of `Server`'s methods."""

    method: str
    args: tuple[object, ...]


class Reply(NamedTuple):
    """The result of the last of some calls, or the error of the first that failed."""

    result: object = None
    error: Exception | None = None


class Server:
    """The sweep's end. It writes the store and reads the files for one worker at one task.

    Args:
        store: Where the task's runs go.
        arrays: The memory of its large arrays, by their hashes.
    """

    def __init__(self, store: Store, arrays: Mapping[str, memoryview]) -> None:
        self._store, self._arrays = store, arrays
        self._record: Record | None = None
        self._hold = contextlib.ExitStack()
        self._chunks: Iterator[FileChunk] = iter(())

    def answer(self, calls: Sequence[bytes]) -> Reply:
        """Carries out pickled calls in order."""
        result = None
        try:
            for call in map(pickle.loads, calls):
                result = getattr(self, call.method)(*call.args)
        except Exception as error:
            return Reply(error=error)
        return Reply(result)

    def close(self) -> None:
        """Lets go of the run if it is still held, which leaves it interrupted."""
        self._hold.close()

    def call_record(self, method: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        return getattr(self._record, method)(*args, **kwargs)

    def open_record(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, object]:
        # A `close_record` is lost if a call before it fails, and this would then wait for itself.
        self.close()
        record = self._record = self._hold.enter_context(self._store.record(*args, **kwargs))
        return {name: value for name, value in vars(record).items() if not name.startswith("_")}

    def close_record(self, error: BaseException | None) -> None:
        self._hold.__exit__(None if error is None else type(error), error, None)

    def open_file(self, file: InputFile) -> None:
        self._chunks = file.chunks()

    def open_array(self, digest: str) -> None:
        array = self._arrays[digest]
        starts = range(0, len(array), CHUNK_BYTES)
        self._chunks = (FileChunk(digest, bytes(array[at : at + CHUNK_BYTES])) for at in starts)

    def read(self) -> list[FileChunk]:
        """Some more of what was opened last. Small files go many at a time."""
        chunks, size = [], 0
        for chunk in self._chunks:
            chunks.append(chunk)
            size += len(chunk.content)
            if size >= CHUNK_BYTES:
                break
        return chunks


class Connection:
    """The worker's end. It sends calls in order, and in batches where it may.

    Args:
        exchange: Delivers pickled calls, and waits for the reply.
    """

    def __init__(self, exchange: Callable[[list[bytes]], Reply]) -> None:
        self._exchange = exchange
        self._batch: list[bytes] = []
        self._sent_at = time.monotonic()
        self._mutex = threading.RLock()
        self._process_id = os.getpid()
        self._fault: Exception | None = None

    def notify(self, method: str, *args: object) -> None:
        """Adds a call to the batch. An error in it is raised by whichever method sends that."""
        with self._mutex:
            self._add(method, args)
            if time.monotonic() - self._sent_at > BATCH_SECONDS:
                self._send()

    def call(self, method: str, *args: object) -> Any:
        """The result of a call, once it and all before it have been carried out."""
        with self._mutex:
            self._add(method, args)
            return self._send()

    def _add(self, method: str, args: tuple[object, ...]) -> None:
        if os.getpid() != self._process_id:
            raise ValueError("On a cluster, a forked process cannot record in a run. Use threads.")
        # Pickled now, since the caller may go on to change what it passed.
        self._batch.append(cloudpickle.dumps(RemoteCall(method, args)))

    def _send(self) -> object:
        batch, self._batch = self._batch, []
        # A late reply would pass for that of a later call, so one failure ends the connection.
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


class RemoteRecorder:
    """A worker's `Recorder`: the store at the other end of its connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @contextlib.contextmanager
    def record(self, *args: object, **kwargs: object) -> Iterator[Record]:
        record = RemoteRecord(self._connection, self._connection.call("open_record", args, kwargs))
        try:
            yield cast(Record, record)
        except BaseException as error:
            self._connection.call("close_record", _stand_in(error))
            raise
        self._connection.call("close_record", None)


class RemoteRecord:
    """A `Record` whose calls return once the store's own have, so durable ones stay durable.

    The methods written out here are those that come by the thousand, and that need not wait.
    """

    def __init__(self, connection: Connection, attributes: Mapping[str, object]) -> None:
        vars(self).update(attributes)
        self._connection, self._is_replaying = connection, True

    def __getattr__(self, method: str) -> Callable[..., object]:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def add_step(self, *args: object, **kwargs: object) -> None:
        self._notify("add_step", *args, **kwargs)

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        send = self._call if durable else self._notify
        send("attach", name, value, durable=durable)

    def evaluation(self, key: str) -> Reals | None:
        stored: Reals | None = self._call("evaluation", key) if self._is_replaying else None
        # Evaluations are stored in order, so none is found after the first that is missing.
        self._is_replaying = stored is not None
        return stored

    def add_evaluation(self, key: str, value: Reals) -> None:
        self._notify("add_evaluation", key, value)

    def save_job(self, job: StoredJob, *, durable: bool = True) -> None:
        (self._call if durable else self._notify)("save_job", job, durable=durable)

    def end_job(self, *args: object, durable: bool = True, **kwargs: object) -> None:
        (self._call if durable else self._notify)("end_job", *args, durable=durable, **kwargs)

    def finish(self, *args: object) -> None:
        self._call("finish", *args)
        self.done = True

    def _call(self, method: str, /, *args: object, **kwargs: object) -> Any:
        return self._connection.call("call_record", method, args, kwargs)

    def _notify(self, method: str, /, *args: object, **kwargs: object) -> None:
        self._connection.notify("call_record", method, args, kwargs)


def _stand_in(error: BaseException) -> BaseException:
    """An error with the same name and message. Many a real one does not survive pickling."""
    base = Exception if isinstance(error, Exception) else BaseException
    stand_in: BaseException = type(type(error).__name__, (base,), {})(str(error))
    return stand_in


@dataclasses.dataclass(frozen=True)
class PickledTask:
    """A pickled task, and the hashes of the large arrays that were left out of it."""

    pickled: bytes
    digests: list[str]


def pack(task: Task) -> tuple[PickledTask, dict[str, memoryview]]:
    """A task to send, and the memory of its large arrays by their hashes."""
    large: list[memoryview] = []

    def goes_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    pickled = task.pickled(goes_inside)
    digests = [hashlib.sha256(array).hexdigest() for array in large]
    return PickledTask(pickled, digests), dict(zip(digests, large, strict=True))


class FileCache:
    """What a worker has fetched, kept in `folder` under the hash of its content."""

    def __init__(self, connection: Connection, folder: Path) -> None:
        self._connection, self._folder = connection, folder

    def unpack(self, packed: PickledTask) -> Task:
        """The task, with arrays of its own that it is free to change."""
        task: Task = pickle.loads(packed.pickled, buffers=map(self._array, packed.digests))
        return task

    def fetch(self, file: InputFile) -> InputFile:
        """The file if this machine has it, and otherwise a copy of the same name."""
        if file.is_here():
            return file
        key = hashlib.sha256(repr((file.name, file.fingerprint)).encode()).hexdigest()
        copy = file.copied_to(self._folder / key)
        with _copying:
            if copy.is_here():
                return copy
            self._connection.notify("open_file", file)
            self._receive(self._folder / key)
        return copy.checked()

    def _array(self, digest: str) -> bytearray:
        path = self._folder / digest / digest
        with _copying:
            if not path.exists():
                self._connection.notify("open_array", digest)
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
        while chunks := self._connection.call("read"):
            for chunk in chunks:
                path = partial / chunk.path
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as stream:
                    stream.write(chunk.content)
        partial.rename(folder)
