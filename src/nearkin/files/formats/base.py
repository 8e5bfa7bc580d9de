"""The interface of a file format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from io import IOBase
from typing import BinaryIO

import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formula_guard import unescape_formulas
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

type ByteSink = BinaryIO | IOBase
type AppendFrame = Callable[[pl.DataFrame], None]


@dataclass(frozen=True)
class TableWriter:
    """How to write one kind of file.

    Attributes
    ----------
    open : callable
        Takes a binary file, and returns a context manager that yields a function to append a
        `polars.DataFrame`. All the frames have the same columns. The file may not be seekable.
    stores_dtypes : bool
        Whether the format has types. If so, it gets parsed values in the columns where they lose nothing.
    needs_formula_escaping : bool
        Whether a spreadsheet that opens the file would evaluate text such as "=1+1". If so, such text gets
        a leading apostrophe, which is removed from what the format reads.
    """

    open: Callable[[ByteSink], AbstractContextManager[AppendFrame]]
    _: KW_ONLY
    stores_dtypes: bool = True
    needs_formula_escaping: bool = False


@dataclass(frozen=True)
class Format:
    """A file format. Pass it to `register_format` to use it in `nearkin.read` and every command.

    Attributes
    ----------
    name : str
        The value of `format=` and `--format` that selects it.
    detect : callable
        Takes a `Source`, and returns whether it is in this format. It may use the source's `head`,
        `sample_lines` and `suffix`, but must not read further.
    read : callable
        Takes a `Source` and the `ReadOptions`. Returns a `polars.DataFrame`, or yields `RawBatch`es so that
        a large file can be streamed. String columns are parsed afterwards.
    is_text : bool
        If True, an explicit `separator` takes precedence over `detect`, and selects delimited text.
    writers : mapping of str to TableWriter
        The writer for each file extension, such as ".csv".

    Examples
    --------
    >>> feather = Format(
    ...     "feather",
    ...     detect=lambda source: source.head.startswith(b"ARROW1"),
    ...     read=lambda source, options: pl.read_ipc(source.open_seekable()),
    ... )
    """

    name: str
    detect: Callable[[Source], bool]
    read: Callable[[Source, ReadOptions], pl.DataFrame | Iterator[RawBatch]]
    _: KW_ONLY
    is_text: bool = False
    writers: Mapping[str, TableWriter] = field(default_factory=dict)

    def iter_batches(self, source: Source, options: ReadOptions) -> Iterator[RawBatch]:
        """Call `read`, and return its result as batches."""
        result = self.read(source, options)
        batches = iter([RawBatch(result)]) if isinstance(result, pl.DataFrame) else result
        if any(writer.needs_formula_escaping for writer in self.writers.values()):
            return (batch._replace(cells=unescape_formulas(batch.cells)) for batch in batches)
        return batches
