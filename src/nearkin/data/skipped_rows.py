"""The record of a file's rows that were not read as data."""

from enum import Enum
from typing import NamedTuple

from nearkin.data.read_advice import format_read_flag, format_read_option
from nearkin.formatting import format_line_numbers, quote_value


class SkipReason(Enum):
    """Why rows are not data, and the option that makes them data."""

    PREAMBLE = "titles or comments above the table", "skip", 0
    HEADING = "units or further headings", "header_rows", 1
    ITEM_HEADER = "a header", "header", False
    EMPTY = "empty rows", "keep_rows", True
    COMMENT = "comments", "keep_rows", True
    REPEATED_HEADER = "repeats of the header", "keep_rows", True
    TOTAL = "totals", "keep_rows", True
    FOOTNOTE = "footnotes", "keep_rows", True

    def __init__(self, description: str, option_name: str, option_value: int | bool) -> None:
        self.description, self.option = description, format_read_flag(option_name, option_value)
        self.advice = format_read_option(option_name, option_value)


class SkippedRows(NamedTuple):
    """The rows of one file that were skipped for one reason. `str` gives a sentence.

    Attributes
    ----------
    source_name : str
    reason : SkipReason
    line_numbers : tuple of int
        The line on which each row starts, counted from 1.
    example : str
        The first non-empty cell of these rows, or "".
    """

    source_name: str
    reason: SkipReason
    line_numbers: tuple[int, ...]
    example: str = ""

    def __str__(self) -> str:
        example = f", from {quote_value(self.example)}," if self.example else ""
        return (
            f"Skipped {self.reason.description}{example} {format_line_numbers(self.line_numbers)} of "
            f"{self.source_name}. To keep such rows, use {self.reason.advice}."
        )

    def to_dict(self) -> dict[str, str | list[int]]:
        """Return `reason`, `line_numbers`, `example` and the overriding `option` as JSON-compatible data."""
        return {
            "reason": self.reason.name.lower(),
            "line_numbers": list(self.line_numbers),
            "example": self.example,
            "option": self.reason.option,
        }
