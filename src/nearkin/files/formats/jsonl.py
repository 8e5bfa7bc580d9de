"""JSON Lines, with one object per row, and JSON documents that hold a table."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice

import numpy as np
import polars as pl

from nearkin.data.conversion import convert_to_series
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.flattening import flatten_frame, iter_row_slices
from nearkin.files.formats.base import AppendFrame, ByteSink, Format, TableWriter
from nearkin.files.formats.json_layouts import JsonObject, JsonValue, extract_table
from nearkin.files.limits import CELL_BYTES, Limits
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.files.typed_frames import check_schema

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_OBJECT_START = re.compile(r'[\s\[]*\{\s*"[^"]*"\s*:')
_WHITESPACE = re.compile(r"\s*")
# Blocks with such an integer are not given to Polars, which could round it.
_LONG_INTEGER = re.compile(rb"[0-9]{16}(?<![.0-9][0-9]{16})")
_KEY = re.compile(rb'"([^"]*+)"\s*+:')
_MAX_SAMPLE_LINES = 512
_MAX_RARE_KEYS = 1000
_DECODER = json.JSONDecoder()
_SPARSE_KEYS = "Each distinct key becomes a column."
_ALL_BYTES = bytes(range(256))
_NOT_OPENING_BRACKETS = _ALL_BYTES.translate(None, b"[{\n")
_NOT_BRACKETS_OR_QUOTES = _ALL_BYTES.translate(None, b'[]{}"')


def detect_json(source: Source) -> bool:
    prefix = "".join(line[:100] for line in source.sample_lines[:5])
    return source.suffix in (*_LINES_SUFFIXES, ".json") or bool(_OBJECT_START.match(prefix))


def read_json(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    if _has_one_object_per_line(source, options):
        return _iter_line_batches(source, options)
    text = source.read_text().split("\n", options.first_line_number - 1)[-1]
    source.limits.check_nesting_depth(_measure_depth(text.encode()))
    values = _parse_json(text, options.first_line_number, source.name)
    table = extract_table(values[0] if len(values) == 1 else values, source.name)
    cells, non_text_names = _build_frame(table.rows, source.limits)
    declared_text = _get_string_names(cells) - non_text_names
    return iter([RawBatch(cells, has_header=table.has_header, declared_text=declared_text)])


@contextmanager
def open_json_lines_writer(sink: ByteSink) -> Iterator[AppendFrame]:
    def append_frame(frame: pl.DataFrame) -> None:
        for rows in iter_row_slices(flatten_frame(frame, dtypes=(pl.Object, pl.Binary))):
            sink.write(rows.write_ndjson().encode())

    yield append_frame


def _has_one_object_per_line(source: Source, options: ReadOptions) -> bool:
    """A file of one line is a document, unless its extension says that it is a row."""
    lines = list(
        islice(filter(None, map(str.strip, source.sample_lines[options.first_line_number - 1 :])), 2)
    )
    if not lines or not (lines[0].startswith("{") and lines[0].endswith("}")):
        return not lines
    return len(lines) > 1 or source.suffix in _LINES_SUFFIXES


def _iter_line_batches(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    line_number, known_columns, row_count = options.first_line_number, pl.DataFrame(), 0
    non_text_names = set[str]()
    for block in source.iter_blocks(line_number):
        line_count = block.count(b"\n")
        if not block.isspace():
            block_cells, block_non_text_names = _parse_block(block, line_number, source)
            non_text_names |= block_non_text_names
            row_count += block_cells.height
            # A key from an earlier block is a column of this one too.
            known_columns = pl.concat([known_columns, block_cells.clear()], how="diagonal_relaxed")
            field_count = check_schema(known_columns.schema, source.limits)
            source.limits.check_decoded_size(row_count * field_count * CELL_BYTES)
            cells = pl.concat([known_columns, block_cells], how="diagonal_relaxed")
            line_offsets = (
                np.arange(line_count) if line_count == cells.height else _find_non_blank_lines(block)
            )
            declared_text = _get_string_names(cells) - non_text_names
            yield RawBatch(cells, line_number + line_offsets, declared_text=declared_text)
        line_number += line_count


def _find_non_blank_lines(block: bytes) -> np.ndarray:
    return np.flatnonzero([bool(line.strip()) for line in block.decode().split("\n")])


def _get_string_names(cells: pl.DataFrame) -> frozenset[str]:
    return frozenset(name for name, dtype in cells.schema.items() if dtype == pl.String)


def _parse_block(block: bytes, first_line_number: int, source: Source) -> tuple[pl.DataFrame, set[str]]:
    """Return the rows, and the keys with values other than strings.

    Try Polars, which is faster. `json` also accepts NaN and mixed types, and can name a faulty line.
    """
    brackets = block.translate(None, _NOT_OPENING_BRACKETS)
    if max(map(len, brackets.split(b"\n"))) > source.limits.max_nesting_depth:
        source.limits.check_nesting_depth(_measure_depth(block))
    if not _LONG_INTEGER.search(block[: 2**16]) and not _has_many_rare_keys(block, brackets.count(b"\n")):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
            # Every object gets a cell for each key that any object at its position has.
            cell_count = check_schema(schema, source.limits) * brackets.count(b"{")
            source.limits.check_decoded_size(cell_count * CELL_BYTES, _SPARSE_KEYS)
            cells = pl.read_ndjson(block, schema=schema)
            return cells, {column.name for column in cells if _has_non_strings(column, block)}
    rows = [
        _parse_row(line, line_number, source.name)
        for line_number, line in enumerate(block.decode().split("\n"), first_line_number)
        if line.strip()
    ]
    return _build_frame(rows, source.limits)


def _has_many_rare_keys(block: bytes, line_count: int) -> bool:
    """Polars infers a schema in time quadratic in the rare keys. Estimate their number from a sample."""
    sample_size = min(_MAX_SAMPLE_LINES, max(2, line_count // 32))
    starts = {block.rfind(b"\n", 0, len(block) * index // sample_size) + 1 for index in range(sample_size)}
    key_counts = Counter(
        key for start in starts for key in _KEY.findall(block, start, block.index(b"\n", start))
    )
    singleton_count = sum(count == 1 for count in key_counts.values())
    return singleton_count * line_count / len(starts) > _MAX_RARE_KEYS


def _has_non_strings(column: pl.Series, block: bytes) -> bool:
    """Polars converts the numbers of a mixed column to strings, so only `block` shows that they were not."""
    if column.dtype != pl.String:
        return column.dtype != pl.Null
    if not column.alias("").cast(pl.Float64, strict=False).count():
        return False
    keys = {json.dumps(column.name, ensure_ascii=is_ascii).encode() for is_ascii in (True, False)}
    return any(re.search(re.escape(key) + rb"\s*:\s*[-0-9]", block) for key in keys)


def _measure_depth(content: bytes) -> int:
    """Return the greatest nesting depth, without parsing. Brackets in strings do not count."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in content else content
    # Removing two adjacent quotes changes no bracket's side of a string's boundary.
    codes = np.frombuffer(unescaped.translate(None, _NOT_BRACKETS_OR_QUOTES).replace(b'""', b""), np.uint8)
    is_quote = codes == ord('"')
    brackets = codes[~(is_quote | np.logical_xor.accumulate(is_quote))]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _parse_json(text: str, line_number: int, source_name: str) -> list[JsonValue]:
    """Parse consecutive values, such as the indented objects that jq writes."""
    values, offset = [], 0
    try:
        while (whitespace := _WHITESPACE.match(text, offset)) and whitespace.end() < len(text):
            value, offset = _DECODER.raw_decode(text, whitespace.end())
            values.append(value)
    except json.JSONDecodeError as error:
        line_number, problem = line_number + error.lineno - 1, error.msg
    except RecursionError:
        problem = "nested too deeply"
    except ValueError:
        problem = "an integer has too many digits"
    else:
        return values
    raise InputError(f"Line {line_number:,} of {source_name} is not valid JSON ({problem}). Correct it.")


def _parse_row(line: str, line_number: int, source_name: str) -> JsonObject:
    match _parse_json(line, line_number, source_name):
        case [dict(row)]:
            return row
    raise InputError(
        f'Line {line_number:,} of {source_name} is not an object. Write each row as {{"name": value}}.'
    )


def _build_frame(rows: list[JsonObject], limits: Limits) -> tuple[pl.DataFrame, set[str]]:
    """Return the rows as a frame, and the keys with values other than strings."""
    names = dict.fromkeys(name for row in rows for name in row)
    limits.check_column_count(len(names))
    cell_count = len(rows) * len(names)
    limits.check_decoded_size(cell_count * CELL_BYTES, _SPARSE_KEYS)
    columns: dict[str, pl.Series] = {}
    non_text_names = set()
    for name in names:
        values = [row.get(name) for row in rows]
        types = set(map(type, values)) - {type(None)}
        if types & {dict, list}:
            cell_count += _count_nested_cells(values)
            limits.check_decoded_size(cell_count * CELL_BYTES, _SPARSE_KEYS)
        # NaN is how pandas and Python write a missing string.
        if types - {str, float} or any(isinstance(value, float) and value == value for value in values):
            non_text_names.add(name)
        columns[name] = _convert_values(values, types)
    return pl.DataFrame(columns), non_text_names


def _convert_values(values: list[JsonValue], types: set[type]) -> pl.Series:
    if types == {float}:
        return pl.Series(values, dtype=pl.Float64).fill_nan(None)
    try:
        return convert_to_series(values)
    except TypeError:  # Arrays of objects have no distance, so they stay JSON text.
        return pl.Series(
            [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
        )


def _count_nested_cells(values: list[JsonValue]) -> int:
    """Count the cells of nested objects, once each has every key of the objects at its depth."""
    cell_count = 0
    while values:
        objects = [value for value in values if isinstance(value, dict)]
        cell_count += len(values) * len({key for value in objects for key in value})
        arrays = (
            value
            for value in values
            if isinstance(value, list) and value and isinstance(value[0], dict | list)
        )
        values = [*(child for value in objects for child in value.values()), *chain.from_iterable(arrays)]
    return cell_count


JSON_LINES = Format(
    "jsonl",
    detect_json,
    read_json,
    is_text=True,
    writers=dict.fromkeys(_LINES_SUFFIXES, TableWriter(open_json_lines_writer)),
)
