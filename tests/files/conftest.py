import pytest

import nearkin as nk
from nearkin.files import source
from nearkin.files.layout import splitting


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file, exactly as given, and returns its path."""

    def write_content(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_columns(write_file):
    """A function that returns the columns that `nk.read` finds in a file's content, as lists."""

    def read_content(content, name="table.csv", **options):
        return nk.read(write_file(content, name), **options).to_dict(as_series=False)

    return read_content


@pytest.fixture
def small_blocks(monkeypatch):
    """Scale the size thresholds down, so that a file of some kilobytes is read as a large one."""
    monkeypatch.setattr(source, "SAMPLE_BYTES", 2**13)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(splitting, "MIN_BYTES_FOR_CONVERSION", 2**13)
