"""A summary as the plain text that `repr` returns."""

from unicodedata import combining, east_asian_width

from nearkin.display.cells import are_numbers, escape_control_characters, format_column
from nearkin.display.summary import Summary, SummaryTable, limit_sentences, truncate_text

MAX_ROWS, MAX_LINE_WIDTH, MAX_CELL_LENGTH, MAX_WRAPPED_LENGTH = 30, 120, 28, 120
COLUMN_GAP = "  "


def render_text(summary: Summary) -> str:
    paragraphs = [[summary.title]]
    for block in summary.blocks:
        if not isinstance(block, SummaryTable):
            paragraphs.append(limit_sentences(block))
        elif not block.is_collapsed:
            paragraphs.append(_render_table(block))
    paragraphs.append([summary.footer])
    texts = ("\n".join(map(escape_control_characters, filter(None, lines))) for lines in paragraphs)
    return "\n\n".join(filter(None, texts))


def _render_table(table: SummaryTable) -> list[str]:
    """Return the lines of the first rows, and of the columns that fit `MAX_LINE_WIDTH`."""
    columns: list[list[str]] = []
    line_width = 0
    for name, values in table.columns.items():
        cells = format_column(values[:MAX_ROWS])
        max_length = MAX_WRAPPED_LENGTH if name in table.wrapped_columns else MAX_CELL_LENGTH
        texts = [truncate_text(text, max_length) for text in (escape_control_characters(name), *cells)]
        width = max(map(_measure_width, texts))
        if line_width + width > MAX_LINE_WIDTH and name not in table.wrapped_columns:
            break
        line_width += width + len(COLUMN_GAP)
        is_numeric = are_numbers(cells)
        columns.append([_pad_text(text, width, is_numeric) for text in texts])
    lines = [COLUMN_GAP.join(row).rstrip() for row in zip(*columns, strict=True)]
    title = truncate_text(table.title, MAX_LINE_WIDTH)
    return [title, *lines, table.describe_omissions(MAX_ROWS, len(columns))]


def _measure_width(text: str) -> int:
    return sum(1 + (east_asian_width(character) in "WF") for character in text if not combining(character))


def _pad_text(text: str, width: int, aligns_right: bool) -> str:
    padding = " " * (width - _measure_width(text))
    return padding + text if aligns_right else text + padding
