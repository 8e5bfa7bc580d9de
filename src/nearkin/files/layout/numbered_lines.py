"""Lines with their line numbers, for the formats that have one record per line."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from nearkin.data.skipped_rows import SkippedRows, SkipReason
from nearkin.errors import InputError
from nearkin.files.source import Source
from nearkin.formatting import quote_value

_MISSING_NUMBER_MARKERS = ["", "?", "NA"]
_MAX_IGNORED_SAMPLE_LINES = 1000
# What a spreadsheet or a Markdown document adds around rows: bare separators, `sep=;` and code fences.
_DECORATION = r'^([,;|\s]*|"?sep=.*|```\w*)$'


@dataclass(frozen=True)
class NumberedLines:
    """The lines of a file, stripped."""

    source_name: str
    texts: pl.Series
    line_numbers: np.ndarray
    skipped_rows: tuple[SkippedRows, ...] = ()

    @classmethod
    def from_source(cls, source: Source, first_line_number: int = 1, comment_characters: str = "") -> Self:
        """Read the lines that are not blank and do not start with one of `comment_characters`."""
        lines = cls.read_all(source, first_line_number)
        return lines.filter_lines(~lines.texts.str.head(1).is_in(["", *comment_characters]))

    @classmethod
    def read_all(cls, source: Source, first_line_number: int) -> Self:
        blocks = [
            pl.Series([block.decode()]).str.split("\n").explode()[:-1]
            for block in source.iter_blocks(first_line_number)
        ]
        texts = pl.concat(blocks or [pl.Series(dtype=pl.String)]).str.strip_chars()
        return cls(source.name, texts, first_line_number + np.arange(len(texts)))

    def filter_lines(self, mask: pl.Series) -> Self:
        return replace(self, texts=self.texts.filter(mask), line_numbers=self.line_numbers[mask.to_numpy()])

    def drop_decoration(self) -> Self:
        return self.filter_lines(~self.texts.str.contains(_DECORATION))

    def drop_first(self, count: int) -> Self:
        return replace(self, texts=self.texts[count:], line_numbers=self.line_numbers[count:])

    def skip_preamble(self, count: int, reason: SkipReason = SkipReason.PREAMBLE) -> Self:
        """Drop the first `count` lines, and record them in `skipped_rows`."""
        if not count:
            return self
        record = SkippedRows(
            self.source_name, reason, tuple(self.line_numbers[:count].tolist()), self.texts[0]
        )
        return replace(self.drop_first(count), skipped_rows=(*self.skipped_rows, record))

    def require_non_empty(self, expected_content: str) -> Self:
        if not len(self.texts):
            raise InputError(f"{self.source_name} is empty. Give a file that contains {expected_content}.")
        return self

    def reject_lines(self, is_invalid: pl.Series | np.ndarray, problem: str) -> None:
        """Raise "Line N of FILE `problem`" for the first line that `is_invalid` marks, if any."""
        if is_invalid.any():
            line_number = self.line_numbers[np.argmax(np.asarray(is_invalid))]
            raise InputError(f"Line {line_number:,} of {self.source_name} {problem}")

    def parse_number_lists(self, token_lists: pl.Series) -> pl.Series:
        """Convert one list of strings per line to a list of floats, with null for a missing value."""
        numbers = token_lists.cast(pl.List(pl.Float64), strict=False)
        if not numbers.explode().has_nulls():
            return numbers
        token = pl.element()
        token_lists = token_lists.list.eval(token.str.strip_chars())
        is_invalid = token.cast(pl.Float64, strict=False).is_null() & ~token.is_in(_MISSING_NUMBER_MARKERS)
        first_invalid_tokens = token_lists.list.eval(token.filter(is_invalid)).list.first()
        if first_invalid_tokens.count():
            example = quote_value(first_invalid_tokens.drop_nulls()[0])
            self.reject_lines(
                first_invalid_tokens.is_not_null(), f"contains {example}, which is not a number. Correct it."
            )
        return token_lists.cast(pl.List(pl.Float64), strict=False)


def check_sample_size(source: Source) -> None:
    """Reject a line beyond the row limit before any heuristic scans it."""
    source.limits.check_row_size(1 + max(map(len, source.sample_lines), default=0))


def sample_content_lines(source: Source, count: int, comment_characters: str = "") -> list[str]:
    """Return the first `count` lines that are neither blank nor comments, stripped, for format detection."""
    check_sample_size(source)
    lines = (line.strip() for line in source.sample_lines[: count + _MAX_IGNORED_SAMPLE_LINES])
    return [line for line in lines if line and line[0] not in comment_characters][:count]
