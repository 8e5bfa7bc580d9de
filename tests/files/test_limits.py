"""Input beyond a size limit is rejected with the name of the limit."""

import gzip
import io
import zipfile

import numpy as np
import pytest

import nearkin as nk
from nearkin.files import limits


def test_read_too_many_columns_raises(read_columns):
    with pytest.raises(nk.InputError, match="limit is 100,000"):
        read_columns("1," * 200_000 + "1\n")


def test_read_too_long_cell_raises(read_columns, small_blocks, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 2**20)
    for cell in ["x" * 2**21, '"' + "x\n" * 2**20]:
        with pytest.raises(nk.InputError, match="longer than the limit of 1 MB"):
            read_columns(f'a,b\n1,"x"\n2,"y"\n3,"z"\n4,{cell}\n', quote='"')


def test_read_decompression_bomb_raises(read_columns, monkeypatch):
    monkeypatch.setattr(limits, "DECODED_BYTES_ALLOWANCE", 2**20)
    archive, arrays = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings.xml", " " * 2**22)
    np.savez_compressed(arrays, X=np.zeros(2**19))
    for content in (gzip.compress(b"1,1\n" * 2**20), archive.getvalue(), arrays.getvalue()):
        with pytest.raises(nk.InputError, match="limit on decoded size"):
            read_columns(content)
