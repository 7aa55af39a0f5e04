"""The files that a point reads, which are named by their content and can travel in pieces."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cirq_subpure import datasets
from cirq_subpure.datasets.files.folders import files_under
from cirq_subpure.datasets.files.reading import locate
from cirq_subpure.digests import cached_until_changed

PIECE_BYTES = 2**23
_fingerprint = cached_until_changed(datasets.source_fingerprint)


class Piece(NamedTuple):
    """The next bytes of the file at a relative path."""

    path: str
    content: bytes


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

    def copied_to(self, folder: Path) -> "InputFile":
        """The copy that writing its pieces in `folder` makes."""
        return dataclasses.replace(self, path=folder / self.name)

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

    def pieces(self) -> Iterator[Piece]:
        """All that is read of it."""
        top, _ = locate(self.path)
        for file in files_under(top) if top.is_dir() else [top]:
            path = Path(_name_of(top), file.relative_to(top)).as_posix()
            # An empty file counts too.
            yield Piece(path, b"")
            with file.open("rb") as stream:
                while content := stream.read(PIECE_BYTES):
                    yield Piece(path, content)


# Gives a file's content on the machine that calls it: in its own place if it is there.
Fetch = Callable[[InputFile], InputFile]


def is_built_in(data: str) -> bool:
    """Whether a `data` setting names a built-in data set, and no file.

    Raises:
        FileNotFoundError: If it names neither.
    """
    return datasets.source_fingerprint(data) == data


def _name_of(file: Path) -> str:
    # Not resolved: a link's own name gives the format, and is the one that the notes use.
    return Path(os.path.normpath(file.absolute())).name
