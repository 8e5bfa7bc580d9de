"""Arrow's IPC formats: the file, which is also called Feather, and the stream."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.arrow_messages import CONTINUATION_MARKER, FILE_MAGIC, read_declared_size
from nearkin.files.formats.base import Format
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_rows_per_batch
from nearkin.files.typed_frames import (
    build_typed_batch,
    check_schema,
    measure_decoded_size,
    report_decoding_errors,
)


def detect_arrow(source: Source) -> bool:
    return source.head.startswith((FILE_MAGIC, CONTINUATION_MARKER))


def read_arrow(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    file = source.open_seekable()
    with report_decoding_errors(source.name, "Arrow"):
        content = np.memmap(file, mode="r").data if isinstance(file, Path) else file.getbuffer()
        source.limits.check_decoded_size(read_declared_size(content))
        read_frame = pl.read_ipc if source.head.startswith(FILE_MAGIC) else pl.read_ipc_stream
        with (
            file.open("rb") if isinstance(file, Path) else file as stream
        ):  # A path could be taken for a glob.
            del content
            frame = read_frame(stream)
    field_count = check_schema(frame.schema, source.limits)
    source.limits.check_decoded_size(measure_decoded_size(frame))
    batch_size = get_rows_per_batch(field_count) if source.hints.is_streaming else max(frame.height, 1)
    for start in range(0, max(frame.height, 1), batch_size):
        yield build_typed_batch(frame.slice(start, batch_size))


ARROW = Format("arrow", detect_arrow, read_arrow)
