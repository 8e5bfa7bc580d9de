"""Formatting of values, lists and counts for messages and reports."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

MAX_QUOTE_LENGTH = 40
_MAX_LISTED_LINES = 3


def quote_value(value: object) -> str:
    """Quote `value`, truncated to `MAX_QUOTE_LENGTH` and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= MAX_QUOTE_LENGTH else text[: MAX_QUOTE_LENGTH - 3] + "...")


def format_list(values: Iterable[object], conjunction: str = "and", max_count: int = 5) -> str:
    """Quote the first `max_count` values and count the rest.

    >>> format_list("abc", max_count=2)
    "'a', 'b' and 1 more"
    """
    remaining = iter(values)
    entries = [quote_value(value) for value in islice(remaining, max_count)]
    if omitted_count := sum(1 for _ in remaining):
        entries.append(f"{omitted_count:,} more")
    return f"{', '.join(entries[:-1])} {conjunction} {entries[-1]}" if len(entries) > 1 else "".join(entries)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun: "1 row", "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: object) -> str:
    """Format a float with four significant digits and its whole integer part; apply `str` to other values.

    >>> format_number(0.123456), format_number(12345.6)
    ('0.1235', '12,346')
    """
    if not isinstance(value, float):
        return str(value)
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"  # 2024 may be a year.
    return f"{value:.4g}"


def summarize_cell(cell: Sequence[object] | Mapping[str, Sequence[object] | None]) -> str:
    """Summarize a list, image or graph cell, which may be too large to display.

    >>> summarize_cell([0.5] * 150), summarize_cell(["milk", "bread"])
    ('150 numbers', 'milk, bread')
    >>> summarize_cell({"nodes": "CCO", "sources": [0, 1]})
    '3 nodes, 2 edges'
    """
    if isinstance(cell, Mapping):
        if "nodes" not in cell or "sources" not in cell:
            return str(cell)
        node_count, edge_count = len(cell["nodes"] or ()), len(cell["sources"] or ())
        return f"{format_count(node_count, 'node')}, {format_count(edge_count, 'edge')}"
    if cell and isinstance(first_row := cell[0], list):
        return f"{len(cell):,} × {len(first_row):,} values"
    if len(cell) > 4 and any(isinstance(element, float) for element in cell):
        return f"{len(cell):,} numbers"
    return ", ".join("" if element is None else format_number(element) for element in cell)


def format_line_numbers(line_numbers: Sequence[int]) -> str:
    """Format line numbers for a message.

    >>> format_line_numbers([3, 5, 8, 13, 21])
    'on lines 3, 5, 8 and 2 more'
    """
    listed = ", ".join(map(str, line_numbers[:_MAX_LISTED_LINES]))
    omitted_count = len(line_numbers) - _MAX_LISTED_LINES
    noun = "lines" if len(line_numbers) > 1 else "line"
    return f"on {noun} {listed}" + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
