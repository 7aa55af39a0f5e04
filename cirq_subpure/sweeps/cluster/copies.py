"""How a task and its data reach a worker, which fetches each file or large array only once."""

import dataclasses
import hashlib
import pickle
import shutil
import threading
from pathlib import Path

from cirq_subpure.sweeps.cluster.line import Line
from cirq_subpure.sweeps.inputs import InputFile
from cirq_subpure.sweeps.task import Task

_LARGE_BYTES = 2**16
# A worker's threads share its copies.
_copying = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A pickled task, and the hashes of the large arrays that were left out of it."""

    pickled: bytes
    digests: list[str]


def pack(task: Task) -> tuple[Parcel, dict[str, memoryview]]:
    """A task's parcel, and the memory of its large arrays by their hashes."""
    large: list[memoryview] = []

    def goes_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    pickled = task.pickled(goes_inside)
    digests = [hashlib.sha256(array).hexdigest() for array in large]
    return Parcel(pickled, digests), dict(zip(digests, large, strict=True))


class Copies:
    """What a worker has fetched, kept in `folder` under the hash of its content."""

    def __init__(self, line: Line, folder: Path) -> None:
        self._line, self._folder = line, folder

    def unpack(self, parcel: Parcel) -> Task:
        """The task, with arrays of its own that it is free to change."""
        task: Task = pickle.loads(parcel.pickled, buffers=map(self._array, parcel.digests))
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
            self._line.tell("open_file", file)
            self._receive(self._folder / key)
        return copy.checked()

    def _array(self, digest: str) -> bytearray:
        path = self._folder / digest / digest
        with _copying:
            if not path.exists():
                self._line.tell("open_array", digest)
                self._receive(path.parent)
        content = bytearray(path.stat().st_size)
        with path.open("rb") as stream:
            stream.readinto(content)
        return content

    def _receive(self, folder: Path) -> None:
        """Makes `folder` from what the clerk has opened. It appears only once it is whole."""
        partial = folder.with_suffix(".partial")
        for stale in (folder, partial):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir(parents=True)
        while pieces := self._line.ask("read"):
            for piece in pieces:
                path = partial / piece.path
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as stream:
                    stream.write(piece.content)
        partial.rename(folder)
