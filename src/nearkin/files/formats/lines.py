"""One item per line, such as a word, a name or a sentence. Commas and quotes are part of the item."""

import re
from collections import Counter
from collections.abc import Iterator

from nearkin.files.batch import RawBatch
from nearkin.files.formats.aligned import detect_aligned
from nearkin.files.formats.base import Format
from nearkin.files.layout.dialect import SEPARATORS
from nearkin.files.layout.header import is_word
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_COLUMN_NAME = "line"
_SAMPLE_LINES = 300
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")


def detect_lines(source: Source) -> bool:
    """Detect lines of words that no separator splits into rows of equal width."""
    lines = sample_content_lines(source, _SAMPLE_LINES)
    if not lines:
        return False
    if source.hints.expected_names:
        has_header = _COLUMN_NAME in re.split(f"[{SEPARATORS}]", lines[0])
        return set(source.hints.expected_names) == {_COLUMN_NAME} and not has_header
    if source.suffix in _DELIMITED_SUFFIXES or 2 * sum(map(is_word, lines)) <= len(lines):
        return False
    # Not stripped: a tab at either end of a line separates a missing value.
    unquoted_lines = [
        re.sub('"[^"]*"', "", line) for line in source.sample_lines[:_SAMPLE_LINES] if line.strip()
    ]
    is_delimited = any(_is_delimited_by(unquoted_lines, separator) for separator in SEPARATORS)
    return not is_delimited and not detect_aligned(source)


def read_lines(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number).require_non_empty(
        "an item on each line"
    )
    name = _COLUMN_NAME
    if options.header:
        name, lines = lines.texts[0], lines.drop_first(1)
    yield RawBatch(lines.texts.to_frame(name), lines.line_numbers, is_verbatim=True)


def _is_delimited_by(lines: list[str], separator: str) -> bool:
    line_counts = Counter(line.count(separator) for line in lines if separator in line)
    if max(line_counts.values(), default=0) > 0.8 * len(lines):
        return True
    # In prose, a space or a digit follows a comma.
    is_prose = separator == "," and not any(re.search(r",[^\s\d]", line) for line in lines)
    return line_counts.total() > 0.5 * len(lines) and not is_prose


LINES = Format("lines", detect_lines, read_lines, is_text=True)
