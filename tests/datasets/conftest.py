import pytest

from cirq_subpure.datasets import read


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, label=None, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read(tmp_path / "t.csv", label, **options)

    return write_and_read
