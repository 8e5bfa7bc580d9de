"""Parquet files, and directories of them."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import AppendFrame, ByteSink, Format, TableWriter
from nearkin.files.formats.parquet_footer import read_declared_size
from nearkin.files.limits import CELL_BYTES, Limits
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_rows_per_batch
from nearkin.files.typed_frames import (
    build_typed_batch,
    check_schema,
    measure_decoded_size,
    report_decoding_errors,
)
from nearkin.formatting import format_list

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def detect_parquet(source: Source) -> bool:
    return source.head.startswith((b"PAR1\x15", b"PARE")) or (
        source.suffix in PARQUET_SUFFIXES and not source.is_directory
    )


def read_parquet(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    return _ParquetReader(source.limits).iter_batches(source)


def read_parquet_directory(source: Source, root: Path, relative_paths: list[Path]) -> Iterator[RawBatch]:
    """Read the files as one table. Each directory named `key=value` adds a column."""
    total_size = sum((root / path).stat().st_size for path in relative_paths if (root / path).exists())
    reader = _ParquetReader(replace(source.limits, get_file_size=lambda: total_size))
    names: list[str] = []
    for path in sorted(relative_paths, key=_get_natural_sort_key):
        with source.open_related(root / path) as file:
            for batch in reader.iter_batches(file):
                cells = _add_partition_columns(batch.cells, path)
                names = names or cells.columns
                if different_names := sorted(set(names) ^ set(cells.columns)):
                    raise InputError(
                        f"{file.name} and the files before it differ in the columns "
                        f"{format_list(different_names)}. Name one file, or a directory of one table."
                    )
                yield batch._replace(cells=cells[names])


class _ParquetReader:
    """Reads the files of one table, and limits their total decoded size."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._decoded_size = limits, 0

    def iter_batches(self, source: Source) -> Iterator[RawBatch]:
        file = source.open_seekable()
        with report_decoding_errors(source.name, "Parquet"):
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            schema = scan.collect_schema()
            field_count, row_count = (
                check_schema(schema, self._limits),
                scan.select(pl.len()).collect().item(),
            )
            declared_size = row_count * field_count * CELL_BYTES
            if not all(dtype.is_numeric() or dtype.is_temporal() for dtype in schema.dtypes()):
                with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
                    declared_size = max(declared_size, read_declared_size(stream))
                    stream.seek(0)
            self._limits.check_decoded_size(self._decoded_size + declared_size)
            batch_size = get_rows_per_batch(field_count) if source.hints.is_streaming else max(row_count, 1)
            for start in range(0, max(row_count, 1), batch_size):
                frame = scan.slice(start, batch_size).collect()
                self._decoded_size += measure_decoded_size(frame)
                self._limits.check_decoded_size(self._decoded_size)
                yield build_typed_batch(frame)


def _get_natural_sort_key(path: Path) -> str:
    """Order part.2.parquet before part.10.parquet."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


def _add_partition_columns(cells: pl.DataFrame, relative_path: Path) -> pl.DataFrame:
    """The values stay text, to be parsed like a CSV file's cells. Polars would read zip=01234 as 1234."""
    for directory_name in relative_path.parent.parts:
        key, equals_sign, value = map(unquote, directory_name.partition("="))
        if equals_sign and key not in cells.columns:
            cells = cells.with_columns(
                pl.lit(None if value == _NULL_PARTITION else value, pl.String).alias(key)
            )
    return cells


@contextmanager
def open_parquet_writer(sink: ByteSink) -> Iterator[AppendFrame]:
    """Spool the frames to disk, because a column's dtype is known only after the last of them."""
    with tempfile.TemporaryDirectory() as directory:
        scans: list[pl.LazyFrame] = []

        def append_frame(frame: pl.DataFrame) -> None:
            path = Path(directory, str(len(scans)))
            frame.write_parquet(path, compression="lz4")
            scans.append(pl.scan_parquet(path, glob=False))

        yield append_frame
        merged_path = Path(directory, "merged")
        pl.concat(scans or [pl.LazyFrame()], how="vertical_relaxed").sink_parquet(merged_path)
        with merged_path.open("rb") as merged_file:
            shutil.copyfileobj(merged_file, sink)


PARQUET = Format(
    "parquet", detect_parquet, read_parquet, writers={".parquet": TableWriter(open_parquet_writer)}
)
