"""The format of LIBSVM and SVMlight: on each line, a label and then index:value pairs."""

import io
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
lazy from sklearn.datasets import load_svmlight_file

from nearkin.data.read_advice import format_read_option
from nearkin.data.sparse_rows import convert_from_csr
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COLUMN_NAME = "features"
_SUFFIXES = (".libsvm", ".svmlight")
_SAMPLE_LINES = 50
# Leading zeros, as in 09:30 and 10:05, mean clock times.
_PAIR = re.compile(r"(0|[1-9]\d*+):[-+]?(?!0\d)[\d.]++([eE][-+]?\d++)?|qid:\d++")
_NUMERIC_LABEL = re.compile(r"[-+]?[\d.][-+\d.,eE]*")
_LINE = r"^(?:(?<label>[^\s:#]+)(?:\s+|$))?(?:qid:(?<qid>\d+)\s*)?(?<pairs>[^#]*)"


def detect_libsvm(source: Source) -> bool:
    rows = [line.partition("#")[0].split() for line in sample_content_lines(source, _SAMPLE_LINES, "#")]
    label_count = pair_count = 0
    for tokens in rows:
        has_label = bool(_NUMERIC_LABEL.fullmatch(tokens[0]))
        if not all(map(_PAIR.fullmatch, tokens[has_label:])):
            return source.suffix in _SUFFIXES
        label_count, pair_count = label_count + has_label, pair_count + len(tokens) - has_label
    is_expected = _COLUMN_NAME in source.hints.expected_names  # Queries need no label.
    return source.suffix in _SUFFIXES or (pair_count > 0 and (2 * label_count > len(rows) or is_expected))


def read_libsvm(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number, "#")
    lines.require_non_empty("a label and then index:value pairs on each line")
    fields = lines.texts.str.extract_groups(_LINE).struct.unnest()
    pairs = fields["pairs"]
    if (matrix := _parse_pairs(pairs)) is None:
        is_invalid = np.zeros(len(pairs), bool)
        is_invalid[
            bisect_left(range(len(pairs)), True, key=lambda last: _parse_pairs(pairs[: last + 1]) is None)
        ] = True
        lines.reject_lines(
            is_invalid,
            "is not a label followed by index:value pairs, with finite values and ascending indices below "
            "2**31. Correct it or, if the file is not in libsvm's format, set "
            f"{format_read_option('format')}.",
        )
    assert matrix is not None
    columns = [column for column in fields.select("label", "qid") if column.count()]
    yield RawBatch(pl.DataFrame([*columns, convert_from_csr(matrix).alias(_COLUMN_NAME)]), lines.line_numbers)


def _parse_pairs(pairs: pl.Series) -> csr_array | None:
    """Return one row per string, with the indices as written, or None if any string is malformed."""
    text = ("0 " + pairs).str.join("\n").item()  # The labels stay as written, so the library gets dummies.
    try:
        matrix: csr_array = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0]
    except ValueError, OverflowError:
        return None
    return matrix if np.isfinite(matrix.data).all() else None


LIBSVM = Format("libsvm", detect_libsvm, read_libsvm, is_text=True)
