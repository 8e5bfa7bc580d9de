import datetime as dt
import errno
import math
import os
import signal
import subprocess
import sys
import tempfile

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command

TABLE = pl.DataFrame(
    {
        "zip": ["01234", "1234", None],
        "^note$": ['a, "b"', "two\nlines", "é"],
        "kg": [0.1, None, -2.5e-9],
        "n": [1, 2, 3],
        "day": [dt.date(2024, 3, 4), None, dt.date(1999, 12, 31)],
        "paid": [True, False, None],
    }
)
FORMULAS = ["=1+1", '=HYPERLINK("x")', "@SUM(A1)", "+cmd|' /c x'!A0", "-2+ABS(1)"]
FORMULAS += [
    "+1+1",
    "-2+3",
    "+A1",
    "@A1",
    "==1+1",
    "+SUM (1,2)",
    "=1",
    " =A1",
    "\t-A1",
    "-1-1",
    "-2^3",
    "-1/4",
]
NON_FORMULAS = [
    "-5",
    "+5",
    "-1.5e-3",
    "-$1,200.50",
    "-2,5",
    "-12%",
    "-3 kg",
    "-inf",
    "<=50K",
    "=",
    "-",
    "'a'",
]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".parquet", ".jsonl", ".xlsx"])
def test_writer_any_format_round_trips(tmp_path, suffix):
    with files.open_table_writer(path := tmp_path / f"out{suffix}") as append_rows:
        append_rows(TABLE.head(1))
        append_rows(TABLE.tail(2))
    assert nk.read(path).to_dict(as_series=False) == TABLE.to_dict(as_series=False)


def test_write_table_single_column_keeps_missing_rows(tmp_path):
    table = pl.DataFrame({"kg": [1, None, 3]})
    files.write_table(table, tmp_path / "out.csv")
    assert_frame_equal(nk.read(tmp_path / "out.csv"), table)


def test_write_table_xlsx_stores_formulas_as_text(tmp_path):
    texts = [*FORMULAS, "http://example.com", "9007199254740993"]
    files.write_table({"=name": texts}, tmp_path / "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in ["=name", *texts]
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_write_table_escapes_formulas_in_csv_but_not_in_pipe(tmp_path, capsysbinary, caplog, name):
    table = {"=name": FORMULAS + NON_FORMULAS}
    files.write_table(table, tmp_path / name)
    expected = {"'=name": [f"'{text}" for text in FORMULAS] + NON_FORMULAS}
    assert pl.read_csv(tmp_path / name).to_dict(as_series=False) == expected
    assert files.read_table(tmp_path / name).cells.to_dict(as_series=False) == table
    assert "apostrophe" in caplog.text
    files.write_table(table, "-")
    assert pl.read_csv(capsysbinary.readouterr().out).to_dict(as_series=False) == table


def test_writer_interrupted_leaves_old_file_only(write_file, tmp_path):
    path = write_file("old", "out.csv")
    with pytest.raises(KeyboardInterrupt), files.open_table_writer(path) as append_rows:
        append_rows(TABLE)
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out.csv"])


def test_write_table_input_under_any_name_raises(write_file, tmp_path):
    path = write_file("a\n1\n")
    (tmp_path / "symlink.csv").symlink_to(path)
    (tmp_path / "hardlink.csv").hardlink_to(path)
    for name in ["table.csv", f"../{tmp_path.name}/table.csv", "symlink.csv", "hardlink.csv"]:
        with pytest.raises(nk.InputError, match="also an input"):
            files.write_table(TABLE, tmp_path / name, inputs=[path])
    assert path.read_text() == "a\n1\n"


@pytest.mark.parametrize(("name", "message"), [("out.doc", "which format"), ("no/out.csv", "does not exist")])
def test_check_output_path_invalid_path_raises(tmp_path, name, message):
    with pytest.raises(nk.InputError, match=message):
        files.check_output_path(tmp_path / name)


def test_write_table_xlsx_too_long_cell_raises(tmp_path):
    with pytest.raises(nk.InputError, match="Excel holds at most"):
        files.write_table({"text": ["x" * 40_000]}, tmp_path / "out.xlsx")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([dt.date(1899, 12, 31), dt.date(2024, 3, 4)], ["1899-12-31", "2024-03-04"]),
        ([dt.date(1900, 2, 28)], ["1900-02-28"]),
        ([dt.date(1900, 3, 1)], [dt.datetime(1900, 3, 1)]),
        ([dt.datetime(2024, 3, 4, 5, tzinfo=dt.UTC)], ["2024-03-04 05:00:00.000000+00:00"]),
        ([dt.datetime(2024, 3, 4, 5, 6, 7, 8)], ["2024-03-04 05:06:07.000008"]),
        ([math.inf, -math.inf, 0.1 + 0.2], ["inf", "-inf", 0.1 + 0.2]),
        ([2**53 + 1, 1], ["9007199254740993", "1"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["0.12345678901234567890", "1"], ["0.12345678901234567890", "1"]),
        (["1.5", "-2"], [1.5, -2]),
        (["<r><t>a</t></r>"], ["<r><t>a</t></r>"]),
    ],
)
def test_write_table_xlsx_keeps_each_value(tmp_path, values, expected):
    files.write_table(pl.DataFrame({"a": values}), tmp_path / "out.xlsx")
    assert [row[0].value for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active][1:] == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        *((cells, cells) for cells in (["12B", "4K"], ["3.10", "3.9"], ["$1,200", "$5"], ["12%", "5%"])),
        *((cells, cells) for cells in (["18", "18.0"], ["+5", "6"], ["1", "2", "3", "4", "refused"])),
        *((cells, cells) for cells in (["0.12345678901234567890", "1.5"], ["2024-03-04T05:06:07+02:00"] * 2)),
        (["3.10", "NA"], ["3.10", None]),
        (["18", "39.1", "NA", "1e-05"], [18.0, 39.1, None, 0.00001]),
        (["2,5", "3,25"], [2.5, 3.25]),
        (["25/02/2024", "01/03/2024"], [dt.date(2024, 2, 25), dt.date(2024, 3, 1)]),
        (["TRUE", "FALSE"], [True, False]),
    ],
)
def test_convert_to_parquet_types_column_only_if_lossless(write_file, tmp_path, cells, expected):
    path = write_file(pl.DataFrame({"n": range(len(cells)), "value": cells}).write_csv())
    assert run_command(["convert", str(path), "-o", str(tmp_path / "command.parquet")]) == 0
    files.write_table(files.read_table(path), tmp_path / "python.parquet")
    for name in ("command.parquet", "python.parquet"):
        assert pl.read_parquet(tmp_path / name)["value"].to_list() == expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".jsonl", ".parquet", ".xlsx"])
def test_convert_to_full_device_prints_one_message(write_file, tmp_path, capsys, suffix):
    (output_path := tmp_path / f"out{suffix}").symlink_to("/dev/full")
    assert run_command(["convert", str(write_file("a,b\n1,x\n")), "-o", str(output_path)]) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert message.count("Cannot write") == 1 and os.strerror(errno.ENOSPC) in message


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("options", [["convert"], ["profile", "--json"]])
def test_command_with_full_standard_output_prints_one_message(write_file, options):
    command = [sys.executable, "-m", "nearkin", *options, write_file("a,b\n1,x\n")]
    with open("/dev/full", "wb") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, result.stderr.count(os.strerror(errno.ENOSPC))) == (2, 1)
    assert "Traceback" not in result.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_write_table_past_file_size_limit_raises_and_leaves_nothing(tmp_path, monkeypatch, suffix):
    """The limit applies to the temporary files too, as a full disk does."""
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = pl.DataFrame({"a": pl.int_range(200_000 if suffix != ".xlsx" else 10_000, eager=True).hash()})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, limits[1]))
    try:
        with pytest.raises(nk.InputError, match="Cannot write"):
            files.write_table(table, tmp_path / f"out{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGTERM"])
def test_save_terminated_by_signal_leaves_old_file_only(write_file, tmp_path, signal_name):
    program = f"""
import os, signal, sys
import nearkin as nk
signal.signal(signal.{signal_name}, signal.SIG_DFL)
os.fsync = lambda descriptor: signal.raise_signal(signal.{signal_name})
nk.Index([[0.0]]).save(sys.argv[1])
"""
    path = write_file("old", "index.nk")
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (-signal.Signals[signal_name], b"")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["index.nk"])


@pytest.mark.parametrize("command", [["convert"], ["sample", "-n", "2"]])
def test_command_on_parquet_keeps_declared_strings(tmp_path, command):
    table = pl.DataFrame({"price": ["1", "2"], "day": ["2024-03-04", "2024-03-05"], "note": ["", "NA"]})
    table.write_parquet(tmp_path / "in.parquet")
    assert run_command([*command, str(tmp_path / "in.parquet"), "-o", str(tmp_path / "out.parquet")]) == 0
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), table)
