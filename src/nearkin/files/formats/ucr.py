"""The text format of the UCR time series archive: on each line, a class label and then a series."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_MIN_SERIES_LENGTH = 8
_SAMPLE_LINES = 20
_SEPARATOR = re.compile(r"\s*[,;\t]\s*| +")
_ARCHIVE_FILE_NAME = re.compile(r"_(TRAIN|TEST)(\.\w+)*$")


def detect_ucr(source: Source) -> bool:
    """Rows of numbers are series only if the model, the file name or their z-normalization says so."""
    try:
        rows = [
            np.array([token or "nan" for token in _SEPARATOR.split(line)], float)
            for line in sample_content_lines(source, _SAMPLE_LINES)
        ]
    except ValueError:
        return False
    if not rows or min(map(len, rows)) <= _MIN_SERIES_LENGTH or _has_decimal_commas(source.sample_lines[0]):
        return False
    if source.hints.expected_names:
        return set(source.hints.expected_names) - {"label"} == {"series"}
    has_numbered_header = (np.diff(rows[0][1:]) == 1).all()
    if has_numbered_header or not all(row[0].is_integer() for row in rows):
        return False
    return bool(_ARCHIVE_FILE_NAME.search(source.name)) or all(_is_z_normalized(row[1:]) for row in rows)


def read_ucr(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number)
    lines.require_non_empty("a class and then numbers on each line")
    separator = next((separator for separator in "\t;," if separator in lines.texts[0]), None)
    rows = lines.texts.str.split(separator) if separator else lines.texts.str.extract_all(r"\S+")
    lines.reject_lines(rows.list.len() < 2, "has no numbers after its class. Give it a series, or delete it.")
    labels = rows.list.first().str.strip_chars()
    numeric_labels = labels.cast(pl.Float64, strict=False)
    if (numeric_labels == numeric_labels.floor()).all():
        if not numeric_labels.has_nulls() and (numeric_labels.abs() < 1e15).all():
            labels = numeric_labels.cast(pl.Int64)
        columns = {"label": labels, "series": lines.parse_number_lists(rows.list.slice(1))}
    else:  # The first values are fractions, so these are queries without a class.
        columns = {"series": lines.parse_number_lists(rows)}
    yield RawBatch(pl.DataFrame(columns), lines.line_numbers)


def _has_decimal_commas(line: str) -> bool:
    return bool(re.search(r"\d,\d", line) and re.search(r"\d[;\s]+-?\d", line))


def _is_z_normalized(series: np.ndarray) -> bool:
    values = series[np.abs(series) < 1e6]  # Also removes NaN.
    if len(values) <= _MIN_SERIES_LENGTH:
        return False
    # The lower bound admits normalization by the sample standard deviation.
    return bool(1 - 1 / len(values) < values.std() < 1.001 and abs(values.mean()) < 1e-3)


UCR = Format("ucr", detect_ucr, read_ucr, is_text=True)
