"""Small files that decode to huge tables are refused with the name of the limit, which one option raises."""

import gzip
import io
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import nearkin as nk
from nearkin.cli import run_command
from nearkin.files import limits


def save_parquet(column, **options):
    file = io.BytesIO()
    pq.write_table(pa.table({"a": column}), file, compression="zstd", write_statistics=False, **options)
    return file.getvalue()


def make_repeated_string(size):
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), ["x" * 2**14])


def save_arrow(column, open_writer):
    table, file = pa.table({"a": column}), io.BytesIO()
    with open_writer(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return file.getvalue()


def make_shared_string_workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["text", *["x" * 32_000] * 400])
    return file.getvalue()


def make_sparse_arff():
    attributes = "".join(f"@attribute a{index} real\n" for index in range(1000))
    return f"@relation r\n{attributes}@data\n" + "{}\n" * 4000


EXPANDING_FILES = {
    "dictionary.parquet": lambda: save_parquet(make_repeated_string(400)),
    "strings.parquet": lambda: save_parquet(make_repeated_string(400), store_schema=False),
    "plain.parquet": lambda: save_parquet(["x" * 2**22], use_dictionary=False),
    "lists.parquet": lambda: save_parquet(pa.ListArray.from_arrays([0, 2**19], np.zeros(2**19))),
    "file.arrow": lambda: save_arrow(np.zeros(2**19), pa.ipc.new_file),
    "stream.arrow": lambda: save_arrow(["x" * 2**22], pa.ipc.new_stream),
    "shared.xlsx": make_shared_string_workbook,
    "text.csv.gz": lambda: gzip.compress(b"a,b\n" + (b"1," + b"1" * 2**12 + b"\n") * 2**10),
    "sparse.arff": make_sparse_arff,
}


@pytest.mark.parametrize("name", EXPANDING_FILES)
def test_read_expanding_file_raises_unless_limits_are_raised(write_file, monkeypatch, capsys, name):
    monkeypatch.setattr(limits, "DECODED_BYTES_ALLOWANCE", 2**20)
    path = write_file(EXPANDING_FILES[name](), name)
    with pytest.raises(nk.InputError, match=r"limit on decoded size .* limit_factor="):
        nk.read(path)
    assert run_command(["profile", str(path)]) != 0
    assert "--limit-factor" in capsys.readouterr().err
    assert nk.read(path, limit_factor=math.inf).height


@pytest.mark.parametrize("row", ['{"k%d": 1}', '{"a": {"k%d": 1}}', '{"k%d": NaN}', '{"a": [{"k%d": NaN}]}'])
@pytest.mark.parametrize("layout", ["%s", "[%s]"])
def test_read_json_new_key_in_each_row_raises(read_columns, row, layout):
    rows = ("\n" if layout == "%s" else ",").join(row % index for index in range(30_000))
    with pytest.raises(nk.InputError, match="limit on decoded size"):
        read_columns(layout % rows, "a.jsonl")


@pytest.mark.parametrize("row_count", [1, 3])
def test_read_json_deep_nesting_raises(read_columns, row_count):
    with pytest.raises(nk.InputError, match="nested 900 levels deep, and the nesting limit is 32"):
        read_columns(('{"a\\"]":' * 900 + "1" + "}" * 900 + "\n") * row_count, "a.json")


def test_limit_factor_option_applies_to_commands(write_file, tmp_path):
    path = write_file(('{"a":' * 34 + "1" + "}" * 34 + "\n") * 2, "a.jsonl")
    arguments = ["sample", str(path), "-n", "1", "-o", str(tmp_path / "sample.jsonl")]
    assert run_command(arguments) != 0
    assert run_command([*arguments, "--limit-factor", "2"]) == 0


@pytest.mark.parametrize("limit_factor", [0, -1, math.nan, "2"])
def test_read_invalid_limit_factor_raises(read_columns, limit_factor):
    with pytest.raises(nk.InputError, match="`limit_factor` must be a number > 0"):
        read_columns("a\n1\n", limit_factor=limit_factor)
