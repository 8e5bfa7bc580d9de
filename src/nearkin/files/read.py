"""Reading a file, whole or in batches."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Unpack

import polars as pl

from nearkin.columns import Schema, Target
from nearkin.columns.overrides import ColumnOverrides
from nearkin.data import Table
from nearkin.data.forks import check_thread_pool
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch, concatenate_batches
from nearkin.files.formats.registry import detect_format
from nearkin.files.image_paths import resolve_image_paths
from nearkin.files.limits import CELL_BYTES
from nearkin.files.options import DecimalSeparator, ReadKeywords, ReadOptions
from nearkin.files.parsing import build_table
from nearkin.files.source import FilePath, ReadHints, Source
from nearkin.log import log_warnings
from nearkin.progress import track_progress


class FittedEstimator(Protocol):
    """An estimator or preparation step that was fitted on a table."""

    @property
    def schema_(self) -> Schema | None: ...


def read(
    path: FilePath,
    *,
    like: FittedEstimator | Schema | None = None,
    columns: ColumnOverrides | None = None,
    format: str | None = None,
    separator: str | None = None,
    quote: str | None = None,
    header: bool | None = None,
    header_rows: int | None = None,
    skip: int | None = None,
    keep_rows: bool = False,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: DecimalSeparator | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] | None = None,
    limit_factor: float = 1,
) -> pl.DataFrame:
    """Read a table from a file in any supported format.

    Every option that is not given is detected from the file.

    Parameters
    ----------
    path : str or path-like
        A file or directory, or "-" for standard input.
    like : fitted estimator, optional
        The columns that it uses are parsed as they were for the fit. The others stay as written.
    columns : mapping, optional
        Kinds by column name, as in `{"zip": "nominal"}`, which keeps those cells as text.
    format : str, optional
        The name of a format, such as "csv", "aligned", "excel", "parquet", "jsonl", "arff" or "numpy".
    separator : str, optional
        One character, "tab", "space" for runs of spaces, or "none" for a single column.
    quote : str, optional
        The character around cells that contain the separator, or "none" if quotes are literal text.
    header : bool, optional
        Whether the table's first row holds the column names. Without one, they are x0, x1, ...
    header_rows : int, optional
        The number of rows that hold headings or units, and are not data.
    skip : int, optional
        The number of lines above the table.
    keep_rows : bool, default=False
        Whether every row below the header is data, even a total, a footnote, a comment or an empty row.
    encoding : str, optional
        Any text encoding that Python supports.
    sheet : str or int, optional
        The name of a workbook's sheet, or its position counted from 1.
    decimal : {".", ","}, optional
        The decimal separator.
    dayfirst : bool, optional
        Whether 03/04/2024 is in April.
    missing : sequence of str, optional
        Additional markers of a missing value, such as `["-999"]`.
    limit_factor : float, default=1
        Multiplies every limit on the decoded size of the file. `math.inf` removes them.

    Returns
    -------
    polars.DataFrame
        The table, with numbers and dates parsed, and null for missing values.

    Raises
    ------
    InputError
        If the file cannot be read, or is ambiguous. The message names the option that resolves it.
    """
    options = ReadOptions(
        format,
        separator,
        quote,
        header,
        skip,
        encoding,
        sheet,
        decimal,
        dayfirst,
        missing,
        limit_factor,
        header_rows,
        keep_rows,
    )
    needs_raw_cells = like is not None or bool(columns or decimal or options.missing)
    return _read_whole_table(path, options, like, columns, needs_raw_cells).frame


def read_table(
    path: FilePath,
    *,
    like: FittedEstimator | Schema | None = None,
    columns: ColumnOverrides | None = None,
    **options: Unpack[ReadKeywords],
) -> Table:
    """Read a file into a `Table`, which keeps the cells as written and parses them on first use.

    The parameters are those of `nearkin.read`.
    """
    return _read_whole_table(path, ReadOptions(**options), like, columns, needs_raw_cells=True)


def batches(
    path: FilePath,
    *,
    like: FittedEstimator | Schema | None = None,
    columns: ColumnOverrides | None = None,
    **options: Unpack[ReadKeywords],
) -> Iterator[Table]:
    """Read a file in one or more batches, so that memory does not grow with its size.

    Parameters
    ----------
    path : str or path-like
        A file or directory, or "-" for standard input.
    like : fitted estimator, optional
        Parses every batch as for the fit. Without it, each batch is parsed from its own cells alone.
    columns, **options
        As for `nearkin.read`.

    Yields
    ------
    Table
        Consecutive rows, which every estimator accepts. `frame` holds the parsed values, and `cells` the
        cells as written.
    """
    read_options = ReadOptions(**options)
    schema, target = _get_schema_and_target(like)
    hints = ReadHints(schema.names if schema else (), is_streaming=True)
    first_row_index = 0
    for batch in _iter_raw_batches(path, read_options, hints):
        yield build_table(batch, read_options, columns, schema, target, first_row_index)
        first_row_index += batch.cells.height


def _read_whole_table(
    path: FilePath,
    options: ReadOptions,
    like: FittedEstimator | Schema | None,
    columns: ColumnOverrides | None,
    needs_raw_cells: bool,
) -> Table:
    schema, target = _get_schema_and_target(like)
    hints = ReadHints(schema.names if schema else (), needs_raw_cells=needs_raw_cells)
    with track_progress("Reading"):
        raw_batches = list(_iter_raw_batches(path, options, hints))
    return build_table(concatenate_batches(raw_batches), options, columns, schema, target)


def _iter_raw_batches(path: FilePath, options: ReadOptions, hints: ReadHints) -> Iterator[RawBatch]:
    check_thread_pool()
    with Source(path, options.encoding, hints, options.limit_factor) as source:
        is_empty, cell_count = True, 0
        for batch in detect_format(source, options).iter_batches(source, options):
            if is_empty and not batch.cells.width:
                break
            is_empty = False
            log_warnings(batch.skipped_rows)
            if not (hints.is_streaming or source.is_directory):  # A directory's files have their own limits.
                cell_count += batch.cells.height * batch.cells.width
                source.limits.check_decoded_size(cell_count * CELL_BYTES)
            yield batch._replace(cells=resolve_image_paths(batch.cells, source))
        if is_empty:
            raise InputError(f"{source.name} is empty. Give a file that contains a table.")


def _get_schema_and_target(like: FittedEstimator | Schema | None) -> tuple[Schema | None, Target | None]:
    if like is None or isinstance(like, Schema):
        return like, None
    schema, target = getattr(like, "schema_", None), getattr(like, "target_", None)
    if not isinstance(schema, Schema):
        raise InputError(
            f"`like` must be a model that was fitted on a table; got {type(like).__name__}. Fit it first."
        )
    return schema, target if isinstance(target, Target) else None
