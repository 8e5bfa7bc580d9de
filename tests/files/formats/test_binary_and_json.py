"""Parquet directories, Arrow, vector files, JSON documents, and the formats that are refused by name."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import zipfile
from compression import zstd
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearkin as nk
from nearkin.cli import run_command
from nearkin.files.formats.parquet_footer import read_declared_size

COLUMNS = {"kg": [1.5, 2.5, None], "tree": ["oak", "elm", "fir"], "n": [3, 1, 2]}


@pytest.fixture
def assert_reads(tmp_path):
    """A function that checks a file's columns, through `nk.read` and through `nearkin convert`."""

    def assert_columns(path, expected):
        assert nk.read(path).to_dict(as_series=False) == expected
        assert run_command(["convert", str(path), "-o", str(tmp_path / "converted.parquet")]) == 0
        assert pl.read_parquet(tmp_path / "converted.parquet").to_dict(as_series=False) == expected

    return assert_columns


def assert_refused(path, message, capsys):
    with pytest.raises(nk.InputError, match=message):
        nk.read(path)
    assert run_command(["profile", str(path)]) != 0
    assert message in " ".join(capsys.readouterr().err.split())


def test_read_parquet_directory_stacks_files_in_natural_order(write_file, assert_reads, capsys):
    directory = write_file("", "table.parquet/_SUCCESS").parent
    for index in range(12):
        pl.DataFrame({"n": [index]}).write_parquet(directory / f"part.{index}.parquet")
    assert_reads(directory, {"n": list(range(12))})
    pl.DataFrame({"other": [1]}).write_parquet(directory / "unrelated.parquet")
    assert_refused(directory, "differ in the columns", capsys)


def test_read_partitioned_parquet_adds_partition_columns(tmp_path, assert_reads):
    columns = {"n": [1, 2, 3], "year": [2023, 2024, 2024], "zip": ["01234", "0 1/2", None]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "run=1" / "table", ["year", "zip"])
    assert_reads(tmp_path / "run=1" / "table", columns)


def test_read_unreadable_parquet_reports_decoder_reason(tmp_path, capsys):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_arrays([pa.array([1]), pa.array([2])], ["twin", "twin"]), path)
    assert_refused(path, "twin", capsys)
    path.write_bytes(path.read_bytes()[:-5])
    assert_refused(path, "as Parquet", capsys)


def test_read_declared_size_equals_pyarrow_metadata():
    file = io.BytesIO()
    columns = {f"x{index}": [[0.5] * index] * 40 for index in range(20)} | {"text": ["word" * 99] * 40}
    pq.write_table(pa.table(columns), file, row_group_size=2)
    groups = map(pq.read_metadata(file).row_group, range(20))
    chunks = [group.column(index) for group in groups for index in range(21)]
    assert read_declared_size(file) == sum(
        max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks
    )


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_read_arrow_returns_table(write_file, assert_reads, open_writer, compression):
    table, file = pa.table(COLUMNS | {"tree": pa.array(COLUMNS["tree"]).dictionary_encode()}), io.BytesIO()
    with open_writer(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=2)
    assert_reads(write_file(file.getvalue(), "a[1].arrow"), COLUMNS)
    assert_reads(write_file(gzip.compress(file.getvalue()), "a.gz"), COLUMNS)
    with pytest.raises(nk.InputError, match="as Arrow"):
        nk.read(write_file(file.getvalue()[:-20], "a.arrow"))


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")])
def test_read_vecs_returns_one_row_per_vector(write_file, assert_reads, capsys, suffix, dtype):
    content = b"".join(
        b"\2\0\0\0" + np.array(vector, dtype).tobytes() for vector in ([1, 2], [3, 250], [0, 9])
    )
    assert_reads(write_file(content, f"a.{suffix}"), {"x0": [1, 3, 0], "x1": [2, 250, 9]})
    assert_refused(write_file(content[:-1], f"a.{suffix}"), "not a whole number", capsys)


@pytest.mark.parametrize("encoding", ["utf-32-le", "utf-32-be"])
def test_read_utf32_with_byte_order_mark_returns_table(write_file, assert_reads, encoding):
    path = write_file("\ufeffcity,n\nMálaga,1\n上海,2\n".encode(encoding))
    assert_reads(path, {"city": ["Málaga", "上海"], "n": [1, 2]})


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_read_pandas_json_returns_table(write_file, assert_reads, read_columns, orient, indent):
    assert_reads(write_file(pd.DataFrame(COLUMNS).to_json(orient=orient, indent=indent), "a.json"), COLUMNS)
    content = pd.DataFrame(COLUMNS, index=list("pqr")).to_json(orient=orient, indent=indent)
    index_column = {} if orient == "records" else {"Unnamed: 0": list("pqr")}
    assert read_columns(content, "a") == index_column | COLUMNS


ROWS = pl.DataFrame(COLUMNS).rows(named=True)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"data": ROWS}, indent=2),
        json.dumps({"count": 3, "result": {"records": ROWS}}),
        json.dumps(COLUMNS),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_read_json_document_finds_rows(write_file, assert_reads, content):
    assert_reads(write_file(content, "a.json"), COLUMNS)


def test_read_json_without_single_table_returns_one_row_or_raises(read_columns):
    assert read_columns('{"a": [1, 2], "b": [3, 4]}', "a.jsonl") == {"a": [[1, 2]], "b": [[3, 4]]}
    assert read_columns('{\n"a": 1,\n"b": "' + "[" * 99 + '"}', "a.json") == {"a": [1], "b": ["[" * 99]}
    with pytest.raises(nk.InputError, match="rows under 'train' and 'test'"):
        read_columns(json.dumps({"train": ROWS, "test": ROWS}), "a.json")


def test_read_json_array_of_objects_in_cell_keeps_its_text(read_columns):
    content = '[{"n": 1, "items": [{"sku": 7}]}, {"n": 2}]'
    assert read_columns(content, "a.json") == {"n": [1, 2], "items": ['[{"sku": 7}]', None]}


def make_zip_archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
    return file.getvalue()


def make_sqlite_database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (a)")
        return connection.serialize()


def make_stata_file(version):
    file = io.BytesIO()
    pd.DataFrame({"a": [1]}).to_stata(file, version=version)
    return file.getvalue()


UNSUPPORTED_FILES = {
    "an HDF5 file": lambda: b"\x89HDF\r\n\x1a\n" + bytes(99),
    "an SQLite database": make_sqlite_database,
    "a Python pickle": lambda: pickle.dumps(COLUMNS),
    "Python pickle": lambda: pickle.dumps(COLUMNS, 0),
    "an SPSS file": lambda: b"$FL2@(#) IBM SPSS STATISTICS",
    "a Stata file": lambda: make_stata_file(114),
    "Stata file": lambda: make_stata_file(118),
    "a PDF document": lambda: b"%PDF-1.7\n1 0 obj\n<< /Type /Catalog >>\nendobj\n",
    "an HTML document": lambda: b"<!DOCTYPE html>\n<html><body>Not found</body></html>\n",
    "a zip archive": make_zip_archive,
    "an xz file": lambda: lzma.compress(b"a,b\n1,2\n"),
    "a zstd file": lambda: zstd.compress(b"a,b\n1,2\n"),
    "a bzip2 file": lambda: bz2.compress(b"a,b\n1,2\n"),
}


@pytest.mark.parametrize("description", UNSUPPORTED_FILES)
def test_read_unsupported_format_raises_with_its_name(write_file, capsys, description):
    assert_refused(write_file(UNSUPPORTED_FILES[description]()), description, capsys)


@pytest.mark.parametrize("name", ["ORC", "PK", "CDF", "BZh", "X", "Obj"])
def test_read_header_resembling_signature_returns_table(read_columns, name):
    assert read_columns(f"{name}\tb\n1\t2\n") == {name: [1], "b": [2]}


def test_read_model_file_raises_with_its_kind(tmp_path, capsys):
    nk.Index(np.eye(3)).save(tmp_path / "a.nk")
    assert_refused(tmp_path / "a.nk", "is a nearkin model", capsys)
