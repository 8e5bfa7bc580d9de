"""A result's sentences and tables. The HTML, plain-text and terminal renderers all take these."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nearkin.formatting import format_count

MAX_SENTENCES, MAX_SENTENCE_LENGTH = 20, 600


class SummaryTable(NamedTuple):
    columns: Mapping[str, Sequence[object]]
    title: str = ""
    wrapped_columns: Collection[str] = ()  # They hold sentences, which wrap instead of being truncated.
    bar_fractions: Mapping[str, Sequence[float | None]] | None = None  # HTML draws a bar in these cells.
    has_reference_row: bool = False  # whether the other rows are compared with the first
    is_collapsed: bool = False  # HTML shows it on a click, and `repr` leaves it to the footer.

    @property
    def row_count(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def describe_omissions(self, row_count: int, column_count: int) -> str:
        """Say what is left out if at most these numbers of rows and columns are shown, or return ""."""
        sizes = (row_count, self.row_count, "rows"), (column_count, len(self.columns), "columns")
        parts = [f"{shown:,} of {total:,} {noun}" for shown, total, noun in sizes if shown < total]
        return f"Showing {' and '.join(parts)}." if parts else ""


type SummaryBlock = SummaryTable | list[str]  # a table, or consecutive sentences


class Summary(NamedTuple):
    """The command line prints only `blocks`, since the other fields describe a Python object."""

    title: str
    blocks: Sequence[SummaryBlock]
    footer: str = ""  # where the rest of the result is


def limit_sentences(sentences: Sequence[str]) -> list[str]:
    """Return the first `MAX_SENTENCES`, each of bounded length, and then the number of the others."""
    shown = [truncate_text(sentence, MAX_SENTENCE_LENGTH) for sentence in sentences[:MAX_SENTENCES]]
    omitted_count = len(sentences) - len(shown)
    return [*shown, f"… and {format_count(omitted_count, 'more message')}."] if omitted_count else shown


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
