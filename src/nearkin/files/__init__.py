"""Reading tables from files, and writing them.

    path -> Source -> Format.read -> RawBatch -> Table

- `source` opens a file, directory or pipe, and provides its decompressed bytes or decoded text.
- `formats` has one module per format. The first `Format` that detects the source yields `RawBatch`es, which
  hold the cells as written. `register_format` adds a format.
- `layout` holds the heuristics for formats that do not declare where their table is: dialect, preamble,
  header and footer.
- `parsing` wraps the cells in a `Table`, and decides the notation of each column when it is first needed.
- `limits` holds every size limit.

`read` and `write` are the entry points.
"""

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format, TableWriter
from nearkin.files.formats.registry import register_format, unregister_format
from nearkin.files.options import ReadOptions
from nearkin.files.read import batches, read_table
from nearkin.files.source import Source
from nearkin.files.write import (
    check_not_input,
    check_output_path,
    has_table_suffix,
    open_table_writer,
    write_table,
)

__all__ = [
    "Format",
    "RawBatch",
    "ReadOptions",
    "Source",
    "TableWriter",
    "batches",
    "check_not_input",
    "check_output_path",
    "has_table_suffix",
    "open_table_writer",
    "read_table",
    "register_format",
    "unregister_format",
    "write_table",
]
