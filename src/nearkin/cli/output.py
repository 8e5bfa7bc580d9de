"""The destination of a result: a file in the format of its extension, a terminal table, or CSV in a pipe."""

import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TextIO

import polars as pl

from nearkin.cli.render.terminal import print_message
from nearkin.data import Table
from nearkin.errors import InputError
from nearkin.files.stored_cells import convert_lossless_columns
from nearkin.files.write import check_output_path, find_writer, open_table_writer
from nearkin.formatting import format_count
lazy from nearkin.cli.render.tables import print_frame


class Output:
    """Where a command writes its result. Create it first, so that an invalid `path` fails before the work.

    Parameters
    ----------
    path : str or None
        The value of `--output`. None and "-" mean standard output.
    *input_paths : str or None
        The command's inputs, which must not be overwritten.
    """

    def __init__(self, path: str | None, *input_paths: str | None) -> None:
        self._path, self._input_paths = path or "-", input_paths
        if input_paths.count("-") > 1:
            raise InputError("Standard input can be read only once. Replace one '-' with a file name.")
        check_output_path(self._path, input_paths)
        self.stores_dtypes = find_writer(self._path).stores_dtypes
        self._is_file = self._path != "-"
        self.is_terminal = not self._is_file and sys.stdout.isatty()

    def select_cells(self, table: Table) -> Table:
        """Return `table` with the cells for a result to copy: typed only where the format loses nothing."""
        return convert_lossless_columns(table) if self.stores_dtypes else table

    def write_frame(self, frame: pl.DataFrame, priority_columns: Collection[str] = ()) -> None:
        """Write a whole result. A terminal that is too narrow shows `priority_columns` first."""
        if self.is_terminal:
            print_frame(frame, sys.stdout, priority_columns)
        else:
            self.write_batches([frame])

    def write_batches(self, frames: Iterable[pl.DataFrame]) -> None:
        """Write consecutive rows of one result, as they are computed."""
        row_count = 0
        with open_table_writer(self._path, inputs=self._input_paths) as append_rows:
            for frame in frames:
                append_rows(frame)
                row_count += frame.height
        if self._is_file:
            print_message(f"Wrote {format_count(row_count, 'row')} to {self._path}.")

    def write_summary(self, frame: pl.DataFrame, print_summary: Callable[[TextIO], None]) -> None:
        """Print a readable summary, and write `frame` to a file or a pipe."""
        print_summary(sys.stdout if self.is_terminal or self._is_file else sys.stderr)
        if not self.is_terminal:
            self.write_batches([frame])

    def write_json(self, frame: pl.DataFrame, content: Mapping[str, object]) -> None:
        """Print `content` as JSON, and write `frame` to a file."""
        print(json.dumps(_replace_non_finite(content), indent=2, default=str))
        if self._is_file:
            self.write_batches([frame])


def _replace_non_finite(value: object) -> object:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
