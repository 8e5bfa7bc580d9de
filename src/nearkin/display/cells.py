"""The text of cells and columns. No character of it is interpreted by a terminal or reorders a line."""

import math
import re
from collections.abc import Sequence

from nearkin.formatting import format_number, summarize_cell

# Control codes, line separators, bidirectional overrides and lone surrogates.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMATTED_NUMBER = re.compile(r"[-+\d.,e% ]*")


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with an escape sequence such as `\\x1b`."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_cell(value: object) -> str:
    """Return a short text for `value`, or "" if it is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    text = summarize_cell(value) if isinstance(value, list | tuple | dict) else format_number(value)
    return escape_control_characters(text)


def format_column(values: Sequence[object]) -> list[str]:
    """Format the cells. Floats of moderate magnitude get the same precision, unless all are whole."""
    magnitudes = [abs(value) for value in values if isinstance(value, float) and math.isfinite(value)]
    if all(map(float.is_integer, magnitudes)) or not 0.01 <= max(magnitudes) < 100:
        return list(map(format_cell, values))
    precision = 3 if max(magnitudes) < 10 else 2
    return [
        f"{value:.{precision}f}" if isinstance(value, float) and math.isfinite(value) else format_cell(value)
        for value in values
    ]


def are_numbers(texts: Sequence[str]) -> bool:
    """Whether the formatted cells of a column are numbers, which are aligned to the right."""
    return any(texts) and all(map(_FORMATTED_NUMBER.fullmatch, texts))
