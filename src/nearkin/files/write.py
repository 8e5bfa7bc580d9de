"""Writing a table atomically, in the format that the path's extension names."""

import gzip
import io
import os
import stat
import sys
from collections.abc import Buffer, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from nearkin.data import TableLike, ingest_table
from nearkin.errors import InputError
from nearkin.files.flattening import flatten_frame
from nearkin.files.formats.base import ByteSink, TableWriter
from nearkin.files.formats.registry import collect_writers
from nearkin.files.formula_guard import escape_formulas
from nearkin.files.source import FilePath, get_format_suffix
from nearkin.files.stored_cells import convert_lossless_columns
from nearkin.formatting import format_list
from nearkin.log import log_warning
from nearkin.storage.atomic import open_atomic, report_os_errors

_READ_ONLY_TABLE_SUFFIXES = (".xls", ".ods", ".arff", ".data")


def write_table(table: TableLike, path: FilePath, *, inputs: Iterable[FilePath | None] = ()) -> None:
    """Write a table to a file, atomically.

    Parameters
    ----------
    table : table-like
        The rows to write. Of a `Table`, its cells as they were written: a format with types stores a column
        as numbers or dates only where that loses nothing.
    path : str or path-like
        The extension selects the format, and ".gz" adds compression. "-" writes CSV to standard output.
    inputs : iterable of paths
        Files that must not be overwritten.
    """
    with open_table_writer(path, inputs=inputs) as append_rows:
        append_rows(table)


@contextmanager
def open_table_writer(
    path: FilePath, *, inputs: Iterable[FilePath | None] = ()
) -> Iterator[Callable[[TableLike], None]]:
    """Yield a function that appends rows. The file appears only if the block ends without an exception.

    The parameters are those of `write_table`.
    """
    check_output_path(path, inputs)
    writer = find_writer(path)
    column_names: list[str] = []
    with ExitStack() as stack:
        sink: ByteSink
        sink = (
            _StandardOutput() if path == "-" else stack.enter_context(open_atomic(os.path.expanduser(path)))
        )
        if str(path).lower().endswith(".gz"):
            sink = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=sink, mtime=0))
        writer_stack = stack.enter_context(ExitStack())
        append_frame = writer_stack.enter_context(writer.open(sink))

        def append_rows(table: TableLike) -> None:
            table = ingest_table(table)
            frame = (convert_lossless_columns(table) if writer.stores_dtypes else table).cells
            column_names[:] = column_names or frame.columns
            if mismatched_names := sorted(set(column_names) ^ set(frame.columns)):
                raise InputError(
                    f"Only some of the rows have {format_list(mismatched_names)}. Give all the same columns."
                )
            frame = pl.DataFrame([frame.get_column(name) for name in column_names])
            with _report_write_errors(path):
                append_frame(_guard_formulas(frame, path) if writer.needs_formula_escaping else frame)

        yield append_rows
        with _report_write_errors(path):
            writer_stack.close()


def find_writer(path: FilePath) -> TableWriter:
    """Return the writer for the extension of `path`. Pipes and devices get CSV."""
    is_stream = path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not Path(path).suffix)
    suffix = ".csv" if is_stream else get_format_suffix(path)
    writers = collect_writers()
    if suffix not in writers:
        choices = format_list(sorted(writers), "or", max_count=len(writers))
        raise InputError(f"Cannot tell which format to write {path} in. End its name with {choices}.")
    return writers[suffix]


def check_output_path(path: FilePath, inputs: Iterable[FilePath | None] = ()) -> None:
    """Raise `InputError` if a table cannot be written to `path`. Call it before computing the table."""
    find_writer(path)
    check_not_input(path, inputs)


def check_not_input(path: FilePath, inputs: Iterable[FilePath | None]) -> None:
    """Raise `InputError` if `path` is one of `inputs`, under any name or link, or has no parent directory."""
    if path == "-":
        return
    output_path = Path(os.path.expanduser(path))
    if output_path.is_dir() or not output_path.absolute().parent.is_dir():
        raise InputError(
            f"Cannot write {path}: it is a directory, or its directory does not exist. Choose another path."
        )
    if not output_path.is_file():
        return
    for input_path in filter(None, inputs):
        try:
            input_status = os.stat(
                sys.stdin.fileno() if input_path == "-" else os.path.expanduser(input_path)
            )
        except OSError, ValueError:
            continue
        if os.path.samestat(input_status, output_path.stat()):
            raise InputError(
                f"{path} is also an input, which would be overwritten. Choose another output path."
            )


def has_table_suffix(path: FilePath) -> bool:
    """Return whether the extension of `path` is that of a data file."""
    return get_format_suffix(path) in (*collect_writers(), *_READ_ONLY_TABLE_SUFFIXES)


@contextmanager
def _report_write_errors(path: FilePath) -> Iterator[None]:
    """Polars reports a full disk as an error of its own."""
    try:
        with report_os_errors("standard output" if path == "-" else path):
            yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another path or format.") from error


def _guard_formulas(frame: pl.DataFrame, path: FilePath) -> pl.DataFrame:
    frame = flatten_frame(frame)
    if _is_pipe(path):  # A program reads it, not a spreadsheet.
        return escape_formulas(frame, only_escaped=True)
    escaped_frame = escape_formulas(frame)
    if escaped_frame is not frame:
        log_warning(
            "Put an apostrophe before text that a spreadsheet would evaluate as a formula. nearkin removes "
            "it on reading. A pipe, .xlsx, .parquet or .jsonl needs none."
        )
    return escaped_frame


def _is_pipe(path: FilePath) -> bool:
    """Return whether `path` is not a regular file. Standard output may be redirected to one."""
    try:
        return not stat.S_ISREG(os.stat(sys.stdout.fileno() if path == "-" else path).st_mode)
    except OSError, ValueError:
        return path == "-"


class _StandardOutput(io.RawIOBase):
    """Writes bytes to standard output, in order with the text that was printed to it."""

    def write(self, data: Buffer, /) -> int:
        sys.stdout.flush()
        byte_count = sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return byte_count
