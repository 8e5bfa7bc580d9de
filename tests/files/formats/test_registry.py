from contextlib import contextmanager

import polars as pl
import pytest

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command


@contextmanager
def open_feather_writer(sink):
    frames = []
    yield frames.append
    sink.write(pl.concat(frames).write_ipc(None).getvalue())


FEATHER = files.Format(
    "feather",
    detect=lambda source: source.head.startswith(b"ARROW1"),
    read=lambda source, options: pl.read_ipc(source.open_seekable()),
    writers={".feather": files.TableWriter(open_feather_writer)},
)


@pytest.fixture
def feather_format():
    files.register_format(FEATHER)
    yield
    files.unregister_format("feather")


@pytest.mark.parametrize("options", [{}, {"format": "feather"}, {"separator": ";"}])
def test_register_format_reads_and_parses_new_format(feather_format, tmp_path, options):
    pl.DataFrame({"price": ["$1,200.50", "$3"]}).write_ipc(tmp_path / "prices")
    assert nk.read(tmp_path / "prices", **options)["price"].to_list() == [1200.5, 3]


def test_register_format_with_writer_is_used_by_commands(feather_format, write_file, tmp_path):
    output_path = tmp_path / "prices.feather"
    assert run_command(["convert", str(write_file("price,kg,n\n$2.50,2.5,1\n")), "-o", str(output_path)]) == 0
    assert pl.read_ipc(output_path).rows() == [("$2.50", 2.5, 1)]


def test_register_format_duplicate_name_raises(feather_format):
    with pytest.raises(nk.InputError, match="'feather' is already registered"):
        files.register_format(FEATHER)


def test_unregister_format_unknown_name_raises():
    with pytest.raises(nk.InputError, match="got 'feather'"):
        files.unregister_format("feather")
