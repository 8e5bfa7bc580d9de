"""Printing tables that fit the width of the terminal."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TextIO

import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearkin.cli.render.terminal import print_message
from nearkin.display.cells import escape_control_characters, format_column
from nearkin.display.summary import SummaryBlock, SummaryTable

_MAX_ROWS = 50
_MAX_CELL_WIDTH = 32
_COLUMN_GAP = 2
_NON_TERMINAL_WIDTH = 160


def print_blocks(blocks: Iterable[SummaryBlock], file: TextIO) -> None:
    """Print the sentences and tables of a summary."""
    for block in blocks:
        if isinstance(block, SummaryTable):
            print_table(block.columns, file, title=block.title, wrapped_columns=block.wrapped_columns)
        else:
            for sentence in block:
                print_message(sentence, file)


def print_frame(frame: pl.DataFrame, file: TextIO, priority_columns: Collection[str] = ()) -> None:
    """Print the first rows of `frame`, and a message if any rows or columns are omitted."""
    columns = frame.head(_MAX_ROWS).to_dict(as_series=False)
    printed_count = print_table(columns, file, priority_columns=priority_columns)
    truncations = []
    if frame.height > _MAX_ROWS:
        truncations.append(f"{_MAX_ROWS} of {frame.height:,} rows")
    if printed_count < frame.width:
        truncations.append(f"{printed_count} of {frame.width} columns")
    if truncations:
        print_message(f"Showing {' and '.join(truncations)}. For the whole result, use -o FILE or a pipe.")


def print_table(
    columns: Mapping[str, Sequence[object]],
    file: TextIO,
    *,
    title: str = "",
    priority_columns: Collection[str] = (),
    wrapped_columns: Collection[str] = (),
) -> int:
    """Print the columns that fit, and return their number.

    `priority_columns` get space first. `wrapped_columns` are always printed, and wrap instead of truncating.
    """
    width = None if file.isatty() else _NON_TERMINAL_WIDTH
    console = _Console(file=file, width=width, markup=False, emoji=False, highlight=False)
    headings = {name: escape_control_characters(name) for name in columns}
    cells = {name: format_column(values) for name, values in columns.items()}
    widths = {
        name: min(max(map(cell_len, [headings[name], *cells[name]])), _MAX_CELL_WIDTH) for name in columns
    }
    selected_names = _select_fitting_columns(widths, priority_columns, console.width) | set(wrapped_columns)
    names = [name for name in columns if name in selected_names]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in names:
        is_numeric = all(isinstance(value, int | float | None) for value in columns[name])
        table.add_column(
            Text(headings[name]),
            justify="right" if is_numeric else "left",
            no_wrap=name not in wrapped_columns,
            max_width=None if name in wrapped_columns else _MAX_CELL_WIDTH,
        )
    for row in zip(*(cells[name] for name in names), strict=True):
        table.add_row(*map(Text, row))
    if title:
        console.print(Text(f"\n{escape_control_characters(title)}", style="bold"))
    console.print(table)
    return len(names)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with its own status.


def _select_fitting_columns(
    widths: dict[str, int], priority_columns: Collection[str], max_width: int
) -> set[str]:
    """Select columns in order until `max_width` is used up, and at least one."""
    selected_names: set[str] = set()
    total_width = -_COLUMN_GAP
    for name in dict.fromkeys([*priority_columns, *widths]):
        total_width += _COLUMN_GAP + widths[name]
        if total_width > max_width and selected_names:
            break
        selected_names.add(name)
    return selected_names
