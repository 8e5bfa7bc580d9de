"""Writing .xlsx. A value that Excel's numbers cannot hold exactly is written as text."""

import datetime as dt
import io
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import polars as pl
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError
lazy from xlsxwriter.format import Format
lazy from xlsxwriter.worksheet import Worksheet

from nearkin.errors import InputError
from nearkin.files.flattening import flatten_frame
from nearkin.files.formats.base import AppendFrame, ByteSink

# Excel's own limits.
MAX_ROWS = 2**20
_MAX_COLUMNS = 2**14
MAX_CELL_LENGTH = 2**15 - 1
MAX_DIGITS = 15
_MIN_DATE, _MAX_DATE = dt.date(1900, 3, 1), dt.date(9999, 12, 31)  # Excel counts a 29 February 1900.
_NUMBER_FORMATS = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}


class _ExactFloat(float):
    """XlsxWriter formats a number with 16 digits, and a float64 may need 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0")


@contextmanager
def open_excel_writer(sink: ByteSink) -> Iterator[AppendFrame]:
    """Collect the frames, and write them as one sheet."""
    frames: list[pl.DataFrame] = []

    def append_frame(frame: pl.DataFrame) -> None:
        frames.append(flatten_frame(frame))
        text_columns = (
            column.alias("").cast(pl.String)
            for column in (pl.Series(frame.columns, dtype=pl.String), *frames[-1])
            if column.dtype in (pl.String, pl.Categorical, pl.Enum)
        )
        has_long_cell = any((column.str.len_chars() > MAX_CELL_LENGTH).any() for column in text_columns)
        if sum(map(len, frames)) >= MAX_ROWS or frame.width > _MAX_COLUMNS or has_long_cell:
            raise InputError(
                f"Excel holds at most {MAX_ROWS:,} rows, {_MAX_COLUMNS:,} columns and {MAX_CELL_LENGTH:,} "
                "characters in a cell, and this table has more. Write .csv or .parquet."
            )

    yield append_frame
    with open_workbook(sink) as workbook:
        _write_sheet(workbook, pl.concat(frames or [pl.DataFrame()], how="vertical_relaxed"))


@contextmanager
def open_workbook(sink: ByteSink) -> Iterator[Workbook]:
    """Yield a workbook, each sheet of which takes its rows in order, and then write it to `sink`."""
    # After a failed write to `sink`, XlsxWriter would leave its archive open and its temporary files behind.
    buffer = io.BytesIO()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        workbook = Workbook(buffer, {"constant_memory": True, "tmpdir": directory})
        yield workbook
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError
    sink.write(buffer.getvalue())


def write_text_cell(
    sheet: Worksheet, row: int, column: int, text: str, cell_format: Format | None = None
) -> None:
    """Write `text` as a string, where `Worksheet.write` might make it a formula or a link."""
    if text.startswith("<r>") and text.endswith("</r>"):
        # `write_string` would insert this as XML. A rich string needs three fragments.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], *filter(None, [cell_format]))
    else:
        sheet.write_string(row, column, text, cell_format)


def _write_sheet(workbook: Workbook, frame: pl.DataFrame) -> None:
    sheet, columns = workbook.add_worksheet(), [_convert_for_excel(column) for column in frame]
    cell_formats = [
        workbook.add_format({"num_format": _NUMBER_FORMATS.get(column.dtype.base_type(), "General")})
        for column in columns
    ]
    for row_index, row in enumerate(chain([frame.columns], pl.DataFrame(columns).iter_rows())):
        if row and all(cell is None for cell in row):  # Readers skip an empty row.
            sheet.write_string(row_index, 0, "#N/A")
        for column_index, cell in enumerate(row):
            if isinstance(cell, float) and math.isfinite(cell):
                sheet.write_number(row_index, column_index, _ExactFloat(cell))
            elif isinstance(cell, str | float):
                write_text_cell(sheet, row_index, column_index, str(cell))
            elif cell is not None:
                sheet.write(row_index, column_index, cell, cell_formats[column_index])


def _convert_for_excel(column: pl.Series) -> pl.Series:
    """Store numbers as numbers, even if they came as text, and anything that Excel would change as text."""
    values = column.alias("")
    if values.dtype == pl.Float32 or values.dtype.is_decimal():
        values = values.cast(pl.String)  # Widened, the float32 0.1 would show as 0.100000001.
    if column.dtype == pl.Float32 or (values.dtype == pl.String and _are_exact_numbers(values)):
        values = values.cast(pl.Float64)
    elif _exceeds_excel_types(values):
        values = values.cast(pl.String) if values.dtype != pl.Time else values.dt.to_string()
    return (values.fill_nan(None) if values.dtype.is_float() else values).alias(column.name)


def _are_exact_numbers(text: pl.Series) -> bool:
    """Return whether Excel would show each cell, as a number, just as it is written."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count() or not (numbers.abs() < 10**MAX_DIGITS).all():
        return False
    return (numbers.cast(pl.String).str.strip_suffix(".0") == text).all() and not (text == "-0").any()


def _exceeds_excel_types(values: pl.Series) -> bool:
    if values.dtype.is_integer():
        return (values.cast(pl.Float64).abs() >= 10**MAX_DIGITS).any()
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return True
    if values.dtype in (pl.Datetime, pl.Time) and (values.dt.nanosecond() != 0).any():
        return True
    return values.dtype in (pl.Date, pl.Datetime) and not (
        values.cast(pl.Date).is_between(_MIN_DATE, _MAX_DATE).all()
    )
