"""A summary as HTML for a notebook.

There is no style sheet, since its rules would apply to the whole notebook. Text and tables inherit the
notebook's theme, and the only color is translucent, so that it suits a light and a dark background.
"""

from html import escape
from itertools import islice

from nearkin.display.cells import are_numbers, escape_control_characters, format_column
from nearkin.display.summary import (
    MAX_SENTENCE_LENGTH,
    Summary,
    SummaryTable,
    limit_sentences,
    truncate_text,
)

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH, MAX_UNWRAPPED_LENGTH = 100, 14, 200, 30
MAX_UNSCROLLED_ROWS = 25
BAR_COLOR = "rgba(66,139,221,0.35)"


def render_html(summary: Summary) -> str:
    parts = [_render_line(summary.title, "font-weight:600;font-size:1.1em")]
    for block in summary.blocks:
        if isinstance(block, SummaryTable):
            parts.append(_render_table(block))
        elif block:
            parts.append(
                f'<div style="margin:0.4em 0">{"".join(map(_render_line, limit_sentences(block)))}</div>'
            )
    return wrap_output("".join(parts) + render_aside(summary.footer))


def wrap_output(content: str) -> str:
    """Enclose `content` in an element that MathJax 2 and its successors do not typeset."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.5">{content}</div>'


def escape_html(text: str) -> str:
    """Return markup that shows `text` literally.

    TeX delimiters get elements of their own, for the front ends that disregard the classes of `wrap_output`.
    """
    escaped = escape(escape_control_characters(text))
    return escaped.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def render_aside(text: str) -> str:
    return _render_line(text, "opacity:0.75;font-size:0.9em;margin:0.3em 0")


def _render_line(text: str, style: str = "") -> str:
    content = escape_html(truncate_text(text, MAX_SENTENCE_LENGTH))
    return f'<div style="white-space:pre-wrap;{style}">{content}</div>' if text else ""


def _render_table(table: SummaryTable) -> str:
    headings, *rows = zip(
        *(_render_column(table, name) for name in islice(table.columns, MAX_COLUMNS)), strict=True
    )
    first_tag = '<tr style="font-weight:600">' if table.has_reference_row else "<tr>"
    body = "".join(f"{'<tr>' if index else first_tag}{''.join(row)}</tr>" for index, row in enumerate(rows))
    aside, height = table.describe_omissions(MAX_ROWS, MAX_COLUMNS), "none"
    if len(rows) > MAX_UNSCROLLED_ROWS:  # Some systems hide the scroll bar.
        aside, height = f"{aside} Scroll the table for its {len(rows)} rows.".strip(), "36em"
    content = (
        f'<div style="overflow:auto;max-height:{height}">'
        '<table style="margin:0;width:auto;table-layout:auto;font-variant-numeric:tabular-nums">'
        f"<thead><tr>{''.join(headings)}</tr></thead><tbody>{body}</tbody></table></div>"
    ) + render_aside(aside)
    if table.is_collapsed:
        title = f'<summary style="font-weight:600;cursor:pointer">{escape_html(table.title)}</summary>'
        return f'<details style="margin:0.8em 0">{title}{content}</details>'
    return f'<div style="margin:0.8em 0 0.4em">{_render_line(table.title, "font-weight:600")}{content}</div>'


def _render_column(table: SummaryTable, name: str) -> list[str]:
    """Return the heading and the first cells of a column."""
    texts = format_column(table.columns[name][:MAX_ROWS])
    alignment = f"text-align:{'right' if are_numbers(texts) else 'left'}"
    is_long = any(len(text) > MAX_UNWRAPPED_LENGTH for text in texts)
    wrapping = (
        "white-space:pre-wrap;min-width:18em;max-width:44em;overflow-wrap:anywhere"
        if is_long
        else "white-space:pre"
    )
    fractions = (table.bar_fractions or {}).get(name)
    cells = [f'<th style="{alignment}">{escape_html(truncate_text(name, MAX_CELL_LENGTH))}</th>']
    for index, text in enumerate(texts):
        style = f"{alignment};{wrapping}"
        if fractions and (fraction := fractions[index]):
            style += (
                f";min-width:4em;background:linear-gradient(90deg,{BAR_COLOR} {fraction:.0%},transparent 0)"
            )
        cells.append(f'<td style="{style}">{escape_html(truncate_text(text, MAX_CELL_LENGTH))}</td>')
    return cells
