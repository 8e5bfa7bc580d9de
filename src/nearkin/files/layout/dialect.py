"""Detecting how a text file separates and quotes its cells."""

import csv
import inspect
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nearkin.files.layout.header import is_word
from nearkin.files.options import ReadOptions

# In order of preference. Commas also occur in numbers and sentences, so they lose a tie.
SEPARATORS = "\t;|,"
NO_SEPARATOR = "\x1f"  # A character that does not occur in text, for files with a single column.
_RARE_SEPARATORS = "\x01~"
_MAX_FIELD_SIZE = 2**31 - 1  # Lifts the `csv` module's limit. Callers check their own.
_SAMPLE_LINES = 1000
_PADDING_SAMPLE_LINES = 100
_DECIMAL_COMMA_OR_NO_COMMA = re.compile(r"[-+]?[0-9.]+(,[0-9]+)?|[^,]*")


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'  # Empty if quotes are literal text.
    escape: str = ""  # Precedes a quote within a cell. If empty, the quote is doubled.
    is_padded: bool = False  # Spaces may precede an opening quote.


class Record(NamedTuple):
    """One row of delimited text. A quoted cell may span lines."""

    line_number: int
    line_count: int
    cells: list[str]
    is_malformed: bool = False  # Its quotes are unbalanced, and were read as literal text.


class _Consistency(NamedTuple):
    """The rows that have the most common width. Compares as a tuple, and higher is better."""

    fraction: float = 0
    row_count: int = 0


def iter_records(
    lines: Sequence[str], dialect: Dialect, first_line_number: int = 1, *, is_partial: bool = False
) -> Iterator[Record]:
    """Split `lines`, with or without their terminators, into records.

    If `is_partial`, stop before a record whose quote is open at the end.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_SIZE))
    line_index = 0
    while line_index < len(lines):
        start = line_index
        remaining_lines = (_terminate_line(lines[index]) for index in range(start, len(lines)))
        reader = csv.reader(
            remaining_lines,
            delimiter=dialect.separator,
            quotechar=dialect.quote or None,
            quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
            escapechar=dialect.escape or None,
            skipinitialspace=dialect.is_padded,
            strict=True,
        )
        try:
            for cells in reader:
                end = start + reader.line_num
                yield Record(first_line_number + line_index, end - line_index, cells)
                line_index = end
        except csv.Error:
            is_input_exhausted = inspect.getgeneratorstate(remaining_lines) == inspect.GEN_CLOSED
            if is_partial and is_input_exhausted:
                return
            cells = lines[line_index].rstrip("\r\n").split(dialect.separator)
            yield Record(first_line_number + line_index, 1, cells, is_malformed=True)
            line_index += 1


def detect_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """Return the candidate dialect under which the most rows have the same width.

    `csv.Sniffer` is not used, because titles, footnotes and decimal commas mislead it.
    """
    lines = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    candidates = [
        Dialect(separator, is_padded=_has_space_before_quotes(lines, separator))
        for separator in _list_separators(lines, options)
    ]
    if options.quote is not None:
        candidates = [candidate._replace(quote=options.quote) for candidate in candidates]
    elif candidates and _is_standard_csv(lines, candidates[0]):
        return candidates[0]
    else:
        candidates = _add_quoting_variants(lines, candidates)
    scores = {candidate: _measure_consistency(lines, candidate) for candidate in candidates}
    best = max(scores, key=scores.__getitem__, default=None)
    if best and options.separator is not None:
        return best
    if best and scores[best].row_count and not _is_column_of_decimal_commas(lines):
        return best
    return Dialect(NO_SEPARATOR, '"' if options.quote is None else options.quote)


def _terminate_line(line: str) -> str:
    return line if line.endswith(("\r", "\n")) else line + "\n"


def _list_separators(lines: list[str], options: ReadOptions) -> list[str]:
    if options.separator is not None:
        return [options.separator or NO_SEPARATOR]
    separators = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    if separators or not lines or options.quote is not None:
        return separators
    return [separator for separator in _RARE_SEPARATORS if all(separator in line for line in lines)]


def _add_quoting_variants(lines: list[str], standard: list[Dialect]) -> list[Dialect]:
    """Add single quotes, backslash escapes and no quoting where `lines` suggest them, best guess first."""
    text = "\n".join(lines)
    preferred, fallbacks = list[Dialect](), list[Dialect]()
    # One stray quote must not turn the quotes on every other line into literal text.
    has_few_quotes = sum('"' in line for line in lines) * 2 < len(lines)
    for dialect in standard:
        if _has_quoted_cell(text, dialect.separator, "'"):
            # Unless they enclose all text, apostrophes are quotes only if the rows need them to split evenly.
            variants = preferred if _is_all_text_quoted(lines, dialect.separator, "'") else fallbacks
            variants.append(Dialect(dialect.separator, "'"))
            if "\\'" in text:
                variants.append(Dialect(dialect.separator, "'", escape="\\"))
        if '\\"' in text:
            fallbacks.append(dialect._replace(escape="\\"))
        if '"' in text and (has_few_quotes or dialect.separator == "\t"):
            fallbacks.append(Dialect(dialect.separator, quote=""))
    return [*preferred, *standard, *fallbacks]


def _has_quoted_cell(text: str, separator: str, quote: str) -> bool:
    return text.startswith(quote) or f"\n{quote}" in text or separator + quote in text


def _is_all_text_quoted(lines: list[str], separator: str, quote: str) -> bool:
    cells = (cell for line in lines for cell in re.sub(f"{quote}.*?{quote}", "", line).split(separator))
    return not any(is_word(cell.strip()) for cell in cells)


def _split_sample(lines: list[str], dialect: Dialect) -> list[Record]:
    return list(iter_records(lines, dialect, is_partial=len(lines) >= _SAMPLE_LINES))


def _is_standard_csv(lines: list[str], dialect: Dialect) -> bool:
    """Return whether all rows have the same width, with no sign of another quoting convention."""
    text = "\n".join(lines)
    if _has_quoted_cell(text, dialect.separator, "'") or '\\"' in text:
        return False
    records = _split_sample(lines, dialect)
    widths = {len(record.cells) for record in records}
    return len(widths) == 1 and min(widths) > 1 and not any(record.is_malformed for record in records)


def _measure_consistency(lines: list[str], dialect: Dialect) -> _Consistency:
    """Score `dialect`. The score is zero if it does not split `lines` into a table."""
    records = _split_sample(lines, dialect)
    widths = [len(record.cells) for record in records]
    width_counts = Counter(
        len(record.cells) for record in records if len(record.cells) > 1 and not record.is_malformed
    )
    if not width_counts:
        return _Consistency()
    [(modal_width, row_count)] = width_counts.most_common(1)
    # Lines above the table do not count against it, but a comma in some lines of prose is not a separator.
    table_widths = widths[min(widths.index(modal_width), len(widths) // 2 + 3) :]
    split_count = sum(width > 1 for width in table_widths)
    if split_count < 0.6 * len(table_widths) or len(table_widths) == 1 < len(records):
        return _Consistency()
    return _Consistency(row_count / len(records), row_count)


def _has_space_before_quotes(lines: list[str], separator: str) -> bool:
    outlines = (re.sub('"[^"]*"', '"', line) for line in lines[:_PADDING_SAMPLE_LINES])
    return separator != " " and any(f'{separator} "' in outline for outline in outlines)


def _is_column_of_decimal_commas(lines: list[str]) -> bool:
    """Return whether `lines` are one column name above numbers such as 1,5."""
    if "," in lines[0] or any(separator in line for line in lines for separator in "\t;|"):
        return False
    return all(map(_DECIMAL_COMMA_OR_NO_COMMA.fullmatch, lines))
