"""A loaded index does not depend on its file."""

import errno
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.core.collection import is_memory_mapped
from nearkin.storage import file as storage_file

ITEMS = np.arange(1_280_000.0).reshape(-1, 4)  # 10 MB


@pytest.fixture(params=["read whole", "private copy"])
def path(request, tmp_path, monkeypatch):
    if request.param == "private copy":
        monkeypatch.setattr(storage_file, "MIN_MAPPED_BYTES", ITEMS.nbytes)
    nk.Index(ITEMS).save(tmp_path / "index.nk")
    return tmp_path / "index.nk"


def test_load_by_default_maps_only_a_large_index(path):
    is_large = path.stat().st_size >= storage_file.MIN_MAPPED_BYTES
    assert is_memory_mapped(nk.load(path)._collection.items) == is_large


@pytest.mark.parametrize("other_items", [-ITEMS, ITEMS[:5]], ids=["same size", "shorter"])
def test_search_after_the_file_is_overwritten_returns_the_loaded_rows(path, other_items):
    index = nk.load(path)
    nk.Index(other_items).save(path.with_name("other.nk"))
    shutil.copyfile(path.with_name("other.nk"), path)
    assert index.search(ITEMS[-1:], 1) == (0, len(ITEMS) - 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_save_to_the_loaded_path_under_windows_locking_succeeds(path, monkeypatch):
    replace_file = Path.replace

    def replace_unless_mapped(source, target):
        if str(target) in Path("/proc/self/maps").read_text():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace_file(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_mapped)
    index = nk.load(path)
    index.add([[-1, -1, -1, -1]])
    index.save(path)
    mapped_index = nk.load(path, mmap=True)
    assert mapped_index.search([[-1, -1, -1, -1]], 1) == (0, len(ITEMS))
    with pytest.raises(nk.InputError, match="Access is denied"):
        mapped_index.save(path)


def test_load_with_a_full_temporary_directory_names_the_alternatives(tmp_path, monkeypatch):
    nk.Index(ITEMS[:5]).save(tmp_path / "index.nk")
    monkeypatch.setattr(storage_file, "MIN_MAPPED_BYTES", 0)
    monkeypatch.setattr(shutil, "copyfileobj", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(nk.InputError, match=r"No space left.*TMPDIR.*mmap=True"):
        nk.load(tmp_path / "index.nk")
