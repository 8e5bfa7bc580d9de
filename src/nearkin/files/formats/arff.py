"""Weka's ARFF. Each column gets the type that its attribute declares."""

import re
from collections.abc import Generator, Iterator, Sequence
from itertools import batched

import numpy as np
import polars as pl

from nearkin.data.parsing.lists import group_into_lists
from nearkin.data.sample_weights import SAMPLE_WEIGHT_COLUMN
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.arff_syntax import (
    Attribute,
    AttributeType,
    DenseRow,
    MalformedLineError,
    SparseRow,
    parse_attributes,
    parse_row,
    split_weight,
    strip_comment,
)
from nearkin.files.formats.base import Format
from nearkin.files.layout.detection import make_unique_names
from nearkin.files.limits import CELL_BYTES
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_rows_per_batch
from nearkin.files.typed_frames import measure_decoded_size
from nearkin.formatting import quote_value

_DATE_TOKEN = re.compile(r"'([^']*)'|\.S+|([A-Za-z])\2*|%")
# From Java's SimpleDateFormat to strptime. A run of letters that is not listed counts as one letter.
_DATE_DIRECTIVES = {
    "y": "%Y",
    "yy": "%y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "EEEE": "%A",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%3f",
    ".": "%.f",
    "a": "%p",
    "Z": "%#z",
    "X": "%#z",
    "%": "%%",
}
_TEXT_TYPES = (AttributeType.NOMINAL, AttributeType.STRING)


def detect_arff(source: Source) -> bool:
    lines = (line for line in map(str.strip, source.sample_lines) if line and not line.startswith("%"))
    return source.suffix == ".arff" or next(lines, "").lower().startswith("@relation")


def read_arff(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    reader = _ArffReader(source)
    try:
        yield from reader.iter_batches()
    except MalformedLineError as error:
        raise InputError(f"Line {reader.line_number:,} of {source.name} {error}. Correct it.") from None


class _ArffReader:
    """Reads one file. `line_number` is that of the line being parsed."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.line_number = 0
        self._cell_count = 0

    def iter_batches(self) -> Iterator[RawBatch]:
        lines = self._iter_lines()
        if not (attributes := parse_attributes(lines)):
            raise InputError(
                f"{self._source.name} has no @attribute lines followed by @data. Give a complete ARFF file."
            )
        self._source.limits.check_column_count(len(attributes))
        names = self._make_names(attributes)
        declared_text = frozenset(
            name for name, attribute in zip(names, attributes, strict=True) if attribute.type in _TEXT_TYPES
        )
        numbered_lines = ((self.line_number, *split_weight(line)) for line in lines)
        groups: Iterator[tuple[tuple[int, str, float | None], ...]]
        if self._source.hints.is_streaming:
            groups = batched(numbered_lines, get_rows_per_batch(len(attributes)), strict=False)
        else:
            groups = iter([tuple(numbered_lines)])
        has_weights = None
        group: tuple[tuple[int, str, float | None], ...] | None = next(groups, ())
        while group is not None:
            cells = self._build_frame([(number, text) for number, text, _ in group], attributes, names)
            weights = pl.Series(SAMPLE_WEIGHT_COLUMN, [weight for _, _, weight in group], pl.Float64)
            if has_weights is None:  # Every batch has the columns of the first.
                has_weights = bool(weights.count())
            if has_weights:
                cells = cells.with_columns(weights.fill_null(1))
            yield RawBatch(
                cells, np.array([number for number, _, _ in group], np.int64), declared_text=declared_text
            )
            group = next(groups, None)

    def _iter_lines(self) -> Iterator[str]:
        lines = (line for block in self._source.iter_blocks() for line in block.decode().split("\n")[:-1])
        for line_number, line in enumerate(map(strip_comment, lines), 1):
            if line:
                self.line_number = line_number
                yield line

    def _make_names(self, attributes: Sequence[Attribute]) -> list[str]:
        return make_unique_names([attribute.name for attribute in attributes], self._source.name)

    def _build_frame(
        self, lines: list[tuple[int, str]], attributes: Sequence[Attribute], names: list[str]
    ) -> pl.DataFrame:
        self._cell_count += len(lines) * len(attributes)
        self._source.limits.check_decoded_size(
            self._cell_count * CELL_BYTES, "Sparse rows are stored as dense ones."
        )
        frames = [
            self._convert_lines(group, attributes, names)
            for group in [*batched(lines, get_rows_per_batch(len(attributes)), strict=False)] or [()]
        ]
        frame = pl.concat(frames, how="vertical_relaxed")
        self._source.limits.check_decoded_size(measure_decoded_size(frame))
        return frame

    def _convert_lines(
        self, lines: Sequence[tuple[int, str]], attributes: Sequence[Attribute], names: list[str]
    ) -> pl.DataFrame:
        rows = []
        for self.line_number, text in lines:
            rows.append(parse_row(text, len(attributes)))
        line_numbers = np.array([number for number, _ in lines], np.int64)
        if all(isinstance(row, list) for row in rows):
            texts = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
            columns = (
                self._convert_cells(cells.alias(""), attribute, line_numbers)
                for cells, attribute in zip(texts, attributes, strict=True)
            )
        else:
            columns = self._convert_sparse_rows(rows, attributes, line_numbers)
        return pl.DataFrame(dict(zip(names, columns, strict=True)))

    def _convert_sparse_rows(
        self, rows: list[DenseRow | SparseRow], attributes: Sequence[Attribute], line_numbers: np.ndarray
    ) -> Generator[pl.Series]:
        """Convert only the cells that are written, and the default once."""
        written_cells: list[dict[int, str | None]] = [{} for _ in attributes]
        for row_index, row in enumerate(rows):
            for column_index, cell in row.items() if isinstance(row, dict) else enumerate(row):
                written_cells[column_index][row_index] = cell
        for attribute, cells in zip(attributes, written_cells, strict=True):
            texts = pl.Series([attribute.sparse_default, *cells.values()], dtype=pl.String)
            value_indices = np.zeros(len(rows), np.uint32)
            value_indices[list(cells)] = np.arange(1, len(texts))
            yield self._convert_cells(texts, attribute, line_numbers[[0, *cells]]).gather(value_indices)

    def _convert_cells(self, cells: pl.Series, attribute: Attribute, line_numbers: np.ndarray) -> pl.Series:
        match attribute.type:
            case AttributeType.NOMINAL:
                return cells.cast(pl.Categorical)
            case AttributeType.NUMERIC:
                return _parse_numbers(cells)
            case AttributeType.RELATIONAL:
                return self._parse_relations(cells, attribute.children, line_numbers)
            case AttributeType.DATE if attribute.date_format:
                dates = _parse_dates(cells, attribute.date_format)
                if len(invalid_rows := (dates.is_null() & (cells != "")).arg_true()):
                    self.line_number = int(line_numbers[invalid_rows[0]])
                    raise MalformedLineError(
                        f"has the date {quote_value(cells[invalid_rows[0]])}, which is not in the "
                        f"declared format {attribute.date_format!r}"
                    )
                return dates
        return cells

    def _parse_relations(
        self, cells: pl.Series, attributes: Sequence[Attribute], line_numbers: np.ndarray
    ) -> pl.Series:
        """Return a list of rows for each cell. Rows of numbers are a series, with a channel per attribute."""
        relations = [list(filter(None, map(str.strip, (cell or "").split("\n")))) for cell in cells]
        lines = [
            (number, split_weight(line)[0])
            for number, rows in zip(line_numbers.tolist(), relations, strict=True)
            for line in rows
        ]
        if not lines:
            return pl.repeat(None, len(cells), eager=True)
        frame = self._build_frame(lines, attributes, self._make_names(attributes))
        if not all(dtype.is_numeric() for dtype in frame.dtypes):
            elements = frame.to_struct()
        else:
            matrix = frame.cast(pl.Float64).to_numpy(order="c")
            elements = pl.Series(matrix if frame.width > 1 else matrix[:, 0])
        lengths = np.array(list(map(len, relations)))
        list_indices = pl.Series(np.cumsum(lengths > 0) - 1).set(pl.Series(lengths == 0), None)
        return group_into_lists(elements, lengths).gather(list_indices)


def _parse_numbers(cells: pl.Series) -> pl.Series:
    """If some cells are not numbers, return text, so that the general parser reports their lines."""
    numbers = cells.cast(pl.Int64, strict=False)
    if numbers.null_count() > cells.null_count():
        floats = cells.cast(pl.Float64, strict=False)
        numbers = floats if floats.count() > numbers.count() else numbers
    return numbers if numbers.null_count() == cells.null_count() else numbers.cast(pl.String).fill_null(cells)


def _parse_dates(cells: pl.Series, java_format: str) -> pl.Series:
    """Return dates, datetimes or times, with null for the cells that do not match `java_format`."""

    def translate_token(token: re.Match[str]) -> str:
        if token[1] is not None:
            return token[1].replace("%", "%%") or "'"
        if directive := _DATE_DIRECTIVES.get(token[0]) or _DATE_DIRECTIVES.get(token[0][0]):
            return directive
        raise KeyError(token[0])

    try:
        pattern = _DATE_TOKEN.sub(translate_token, java_format)
    except KeyError:  # Time zone names, week numbers and eras are left to the general parser.
        return cells
    has_date, has_time = (bool(re.search(f"%[{letters}]", pattern)) for letters in ("YymbBdj", "HIMS"))
    # strptime needs every field, so those that the format omits get Java's defaults.
    defaults = {"Yy": "1970", "mbBj": "1", "dj": "1"} if has_date else {}
    defaults |= {"HI": "0", "M": "0"} if has_time else {}
    for letters, default in defaults.items():
        if not re.search(f"%[{letters}]", pattern):
            pattern, cells = f"{pattern}|%{letters[0]}", cells + f"|{default}"
    dtype = pl.Time if not has_date else pl.Datetime if has_time else pl.Date
    try:
        return cells.str.strptime(dtype, pattern, strict=False)
    except pl.exceptions.PolarsError:
        return pl.repeat(None, len(cells), dtype=dtype, eager=True)


ARFF = Format("arff", detect_arff, read_arff, is_text=True)
