"""One point of a sweep, the files that it reads, and what a worker does with it."""

import contextlib
import dataclasses
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import cloudpickle

from cirq_subpure import datasets, limits
from cirq_subpure.datasets.files.reading import files_under, locate
from cirq_subpure.digests import cached_until_changed
from cirq_subpure.errors import StoreError
from cirq_subpure.recording.naming import RunName, RunSpec
from cirq_subpure.recording.open_run import OpenRun, open_run
from cirq_subpure.store import Store
from cirq_subpure.store.packing import error_line

CHUNK_BYTES = 2**23
_fingerprint = cached_until_changed(datasets.source_fingerprint)

# The next bytes of the file at a relative path.
Chunk = tuple[str, bytes]


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A file or a folder of images, as it was when the sweep began.

    Attributes:
        path: Where it is, with any sheet or array after a colon.
        name: The same without the folders above it.
        fingerprint: A hash of its content.
    """

    path: Path
    name: str
    fingerprint: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "InputFile":
        """What is at `path` now."""
        file, part = locate(path)
        name = _name_of(file) if part is None else f"{_name_of(file)}:{part}"
        return cls(Path(path), name, _fingerprint(Path(path)))

    def is_here(self) -> bool:
        """Whether this machine has that content at that path."""
        try:
            return _fingerprint(self.path) == self.fingerprint
        except OSError:
            return False

    def checked(self) -> "InputFile":
        """Itself, if it is here. A result from other content would be kept under the wrong name."""
        if not self.is_here():
            raise ValueError(f"{self.name} changed during the sweep. Run the sweep again.")
        return self

    def chunks(self) -> Iterator[Chunk]:
        """All that is read of it."""
        top, _ = locate(self.path)
        for file in files_under(top) if top.is_dir() else [top]:
            path = Path(_name_of(top), file.relative_to(top)).as_posix()
            # An empty file counts too.
            yield path, b""
            with file.open("rb") as stream:
                while content := stream.read(CHUNK_BYTES):
                    yield path, content


# Gives a file's content on the machine that calls it: in its own place if it is there.
Fetch = Callable[[InputFile], InputFile]
# Does what is left of a point, and finishes its record.
Work = Callable[[OpenRun, Fetch], None]
Point = tuple[RunSpec, Work]


def is_built_in(data: str) -> bool:
    """Whether a `data` setting names a built-in data set, and no file.

    Raises:
        FileNotFoundError: If it names neither.
    """
    return datasets.source_fingerprint(data) == data


def _name_of(file: Path) -> str:
    # Not resolved: a link's own name gives the format, and is the one that the notes use.
    return Path(os.path.normpath(file.absolute())).name


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One point of a sweep.

    Attributes:
        name: What named its run when the sweep began.
        work: What it does.
        modules: The user's modules whose code is part of that name.
    """

    name: RunName
    work: Work
    modules: set[str]

    def pickled(
        self, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None
    ) -> bytes:
        """The task with the code of its `modules`. By name, a worker could run another version.

        Args:
            buffer_callback: As for `pickle.dumps`.
        """
        with contextlib.ExitStack() as stack:
            for name in self.modules - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            return bytes(cloudpickle.dumps(self, protocol=5, buffer_callback=buffer_callback))

    def attempt(self, store: Store, share: limits.Share, fetch: Fetch = InputFile.checked) -> bool:
        """Leaves the point done or failed, and says whether it is done.

        Args:
            store: Keeps its run.
            share: The memory that it may count on.
            fetch: Gives it its files.

        Raises:
            StoreError: Going on would spend work, and perhaps shots, that cannot be kept.
            SharedMemoryError: It should be tried again with fewer points beside it.
        """
        try:
            with limits.within(share), open_run(store, self.name) as opened:
                if not opened.record.done:
                    self.work(opened, fetch)
        except (StoreError, limits.SharedMemoryError):
            raise
        except Exception as error:
            return self.note_failure(store, error)
        return True

    def note_failure(self, store: Store, error: BaseException) -> bool:
        """Marks its run as failed unless it is done, and says whether it is."""
        with open_run(store, self.name) as opened:
            opened.record.attach("traceback", "".join(traceback.format_exception(error)))
            opened.record.fail(error_line(error))
            return opened.record.done
