"""Workbooks: Excel's formats and OpenDocument."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
lazy from xml.etree import ElementTree

import numpy as np
import polars as pl
lazy import fastexcel

from nearkin.data.read_advice import format_read_option
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.flattening import flatten_frame
from nearkin.files.formats.base import Format, TableWriter
from nearkin.files.formats.excel_writer import open_excel_writer
from nearkin.files.formats.xlsx_package import CellRange, XlsxPackage
from nearkin.files.layout.body import extract_body
from nearkin.files.layout.detection import LAYOUT_SAMPLE_ROWS, detect_layout
from nearkin.files.layout.grid import Grid
from nearkin.files.limits import ZIP_ERRORS
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.files.typed_frames import measure_decoded_size
from nearkin.formatting import format_list
from nearkin.log import log_warning

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBER_NAMES = (b"[Content_Types].xml", b"xl/", b"opendocument.spreadsheet")
# Only a text cell can hold 007, 1.10, +5, 12E3 or more digits than a float.
_TEXT_NUMERAL = r"^-?0[0-9]|\.[0-9]*0$|^\+|[eE]|^-?[0-9]{16}|[1-9][0-9.]{18}"
_DATETIME = r"^\d{4}-\d\d-\d\d \d\d:"
_DATETIME_NEAR_EPOCH = r"^(?:1899|190\d)-\d\d-\d\d \d\d:"


class _Sheet(NamedTuple):
    """One sheet's cells, read in several types. Every frame starts at the sheet's first row."""

    texts: pl.DataFrame
    numbers: pl.DataFrame
    durations: dict[str, pl.Series]  # By the column's name in `texts`.
    merged_ranges: list[CellRange]  # Their columns are indices in `texts`.


def detect_excel(source: Source) -> bool:
    if source.head.startswith(_ZIP_MAGIC):
        return source.suffix == ".xlsx" or any(name in source.head for name in _WORKBOOK_MEMBER_NAMES)
    return source.head.startswith(_XLS_MAGIC)


def read_excel(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    try:
        sheet = _Workbook(source).load_sheet(options.sheet)
    except InputError:
        raise
    except (fastexcel.FastExcelError, ElementTree.ParseError, KeyError, *ZIP_ERRORS) as error:
        raise InputError(
            f"{source.name} is corrupt, has a password, or is not a spreadsheet. Save it as .xlsx or CSV."
        ) from error
    first_rows = sheet.texts.slice(options.first_line_number - 1, LAYOUT_SAMPLE_ROWS).rows()
    sample = [[cell or "" for cell in row] for row in first_rows]
    layout = detect_layout(list(enumerate(sample, options.first_line_number)), source, options)
    body = slice(layout.first_line_number - 1, None)
    sheet = _fill_merged_cells(sheet, body.start)
    source.limits.check_decoded_size(measure_decoded_size(sheet.texts))
    cells = pl.DataFrame(
        list(map(_choose_representation, sheet.texts[body], sheet.numbers[body], strict=True))
    )
    grid = Grid(cells, layout.first_line_number + np.arange(cells.height), np.zeros(cells.height, bool))
    return (_restore_durations(batch, sheet) for batch in extract_body(iter([grid]), layout, source))


class _Workbook:
    """fastexcel's reader, with the size checks and the declarations that need the XML of an .xlsx file."""

    def __init__(self, source: Source) -> None:
        file = source.open_seekable()
        content = file.read_bytes() if isinstance(file, Path) else file.getvalue()
        self._source_name = source.name
        self._package = XlsxPackage(content, source.limits) if content.startswith(_ZIP_MAGIC) else None
        self._reader = fastexcel.read_excel(content)
        self._merged_ranges: dict[str, list[CellRange]] = {}

    def load_sheet(self, requested_sheet: str | int | None) -> _Sheet:
        """Return the requested sheet, or else the first that contains a table."""
        names = self._reader.sheet_names
        if requested_sheet is None:
            sheet = _find_table_sheet(map(self._load_strings, names))
        else:
            sheet = self._load_strings(_resolve_sheet_name(requested_sheet, names, self._source_name))
        if sheet is None or not sheet.height:
            return _Sheet(pl.DataFrame(), pl.DataFrame(), {}, [])
        if requested_sheet is None and len(names) > 1:
            log_warning(
                f"Read sheet {sheet.name!r} of {self._source_name}, which has {format_list(names)}. "
                f"To read another, use {format_read_option('sheet')}."
            )
        strings = pl.DataFrame({f"x{index}": column for index, column in enumerate(sheet.to_polars())})
        numbers = self._load_cells(sheet.name, "float").to_polars()
        durations = self._load_durations(sheet.name, strings)
        if durations:
            duration_texts = flatten_frame(pl.DataFrame(durations))
            strings = strings.with_columns(
                column.fill_null(strings[column.name]) for column in duration_texts
            )
        texts = map(_restore_text, strings, numbers, strict=True)
        margin_width = sheet.selected_columns[0].absolute_index
        merged_ranges = [
            cell_range._replace(column=cell_range.column - margin_width)
            for cell_range in self._merged_ranges.get(sheet.name, [])
        ]
        return _Sheet(
            pl.DataFrame(dict(zip(strings.columns, texts, strict=True))), numbers, durations, merged_ranges
        )

    def _load_cells(self, name: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    def _load_strings(self, name: str) -> fastexcel.ExcelSheet:
        if self._package:
            self._merged_ranges[name] = self._package.inspect_sheet(name)
        try:
            return self._load_cells(name, "string")
        except fastexcel.FastExcelError:
            if not (content := self._package and self._package.convert_errors_to_text(name)):
                raise
        self._reader = fastexcel.read_excel(content)
        return self._load_cells(name, "string")

    def _load_durations(self, name: str, strings: pl.DataFrame) -> dict[str, pl.Series]:
        """As strings, durations look like dates. Only an inferred dtype shows a cell's number format."""
        if self._package and self._package.is_xlsx:
            if not self._package.has_duration_format():
                return {}
            pattern = _DATETIME
        else:
            pattern = _DATETIME_NEAR_EPOCH
        first_rows = [column.str.contains(pattern).arg_true().first() for column in strings]
        duration_indices = []
        for row in {row for row in first_rows if isinstance(row, int)}:
            columns = self._reader.load_sheet(name, header_row=None, skip_rows=row, n_rows=1).selected_columns
            duration_indices += [
                index
                for index, column in enumerate(columns)
                if first_rows[index] == row and column.dtype == "duration"
            ]
        if not duration_indices:
            return {}
        durations = self._load_cells(name, "duration").to_polars()
        return {strings.columns[index]: durations.to_series(index).alias("") for index in duration_indices}


def _resolve_sheet_name(sheet: str | int, names: list[str], source_name: str) -> str:
    if str(sheet) in names:
        return str(sheet)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise InputError(
        f"{source_name} has no sheet {sheet!r}. Choose {format_list(names, 'or', max_count=20)}."
    )


def _find_table_sheet(sheets: Iterator[fastexcel.ExcelSheet]) -> fastexcel.ExcelSheet | None:
    candidates = (sheet for sheet in sheets if sheet.height and sheet.visible == "visible")
    first_sheet = next(candidates, None)
    if first_sheet is not None and first_sheet.width < 2:  # It may be a cover page.
        return next((sheet for sheet in candidates if sheet.width > 1), first_sheet)
    return first_sheet


def _restore_text(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undo fastexcel's conversion to strings, which rounds numbers and pads dates and times."""
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    texts = numbers.cast(pl.String).zip_with(is_rounded, texts).str.replace(r"^1899-12-3[01] (\d\d:)", "$1")
    datetimes = texts.filter(texts.str.contains(_DATETIME))
    if len(datetimes) and datetimes.str.starts_with("1904-01-01").all():  # Day 0 of the 1904 date system.
        return texts.str.strip_prefix("1904-01-01 ")
    if len(datetimes) and datetimes.str.ends_with(" 00:00:00").all():
        texts = texts.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return texts


def _fill_merged_cells(sheet: _Sheet, first_body_row: int) -> _Sheet:
    """Repeat a merged cell's value on each of its rows. Titles and headings are left as they are."""
    source_rows: dict[int, np.ndarray] = {}
    for column, first_row, last_row in sheet.merged_ranges:
        if first_body_row <= first_row < last_row and 0 <= column < sheet.texts.width:
            if column not in source_rows:
                source_rows[column] = np.arange(sheet.texts.height)
            source_rows[column][first_row : last_row + 1] = first_row
    for column, rows in source_rows.items():
        for frame in (sheet.texts, sheet.numbers):
            frame.replace_column(column, frame.to_series(column).gather(rows))
        if (name := sheet.texts.columns[column]) in sheet.durations:
            sheet.durations[name] = sheet.durations[name].gather(rows)
    return sheet


def _restore_durations(batch: RawBatch, sheet: _Sheet) -> RawBatch:
    """Type the columns that hold only durations. As text, 5:00:00 could be a time of day."""
    assert batch.line_numbers is not None
    cells, rows = batch.cells, batch.line_numbers - 1
    for name, all_durations in sheet.durations.items():
        texts, durations = sheet.texts[name].gather(rows), all_durations.gather(rows)
        if durations.count() == texts.count():
            cells = cells.with_columns(
                durations.alias(column.name) for column in cells if column.equals(texts, check_dtypes=True)
            )
    return batch._replace(cells=cells)


def _choose_representation(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Keep a column of fractions as floats: as text, 1.234 could be read with a thousands separator."""
    is_numeric = texts.cast(pl.Float64, strict=False).count() == numbers.count() == texts.count()
    is_text = (texts.str.contains(_TEXT_NUMERAL) & (texts != numbers.cast(pl.String))).any()
    return numbers.alias(texts.name) if is_numeric and not is_text and (numbers % 1 != 0).any() else texts


EXCEL = Format("excel", detect_excel, read_excel, writers={".xlsx": TableWriter(open_excel_writer)})
