import os
from pathlib import Path

from cirq_subpure.digests import cached_until_changed


def test_a_file_is_read_once_for_each_version(tmp_path):
    calls = []

    @cached_until_changed
    def read(path):
        calls.append(path)
        return path.read_text()

    path = tmp_path / "data"
    for text in ("a", "bb"):
        path.write_text(text)
        assert read(path) == read(path) == text
    assert len(calls) == 2


def test_one_relative_path_in_two_folders_is_two_files(tmp_path, monkeypatch):
    read = cached_until_changed(Path.read_text)
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        path = (tmp_path / name / "data").relative_to(tmp_path / name)
        path.write_text(name)
        os.utime(path, (0, 0))
        assert read(path) == name


def test_what_is_not_a_file_is_never_kept(tmp_path):
    calls = []
    note = cached_until_changed(calls.append)
    names = [str(tmp_path), "bas:4", "x" * 5000] * 2
    for name in names:
        note(name)
    assert calls == names
