"""The .fvecs, .ivecs and .bvecs files of vector search benchmarks. Each vector follows its length."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.formats.npy import convert_array
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_rows_per_batch


def _define_format(name: str, dtype: str) -> Format:
    """The content has no signature and no dtype, so the file extension or `format` must give them."""
    return Format(
        name,
        detect=lambda source: source.suffix == f".{name}",
        read=lambda source, options: _read_vectors(source, options, np.dtype(dtype)),
    )


def _read_vectors(source: Source, options: ReadOptions, dtype: np.dtype) -> Iterator[RawBatch]:
    if not source.head:
        return
    file = source.open_seekable()
    content = (
        np.memmap(file, mode="r") if isinstance(file, Path) else np.frombuffer(file.getbuffer(), np.uint8)
    )
    dimension = int.from_bytes(source.head[:4], "little")
    if not dimension or len(content) % (4 + dimension * dtype.itemsize):
        raise InputError(
            f"{source.name} has {len(content):,} bytes, which is not a whole number of {dtype.name} "
            f"vectors of its first length, {dimension:,}. Check its format, or copy it again."
        )
    source.limits.check_column_count(dimension)
    records = content.view([("dimension", "<i4"), ("values", dtype, (dimension,))])
    batch_size = get_rows_per_batch(dimension)
    for start in range(0, len(records), batch_size):
        batch = records[start : start + batch_size]
        if len(mismatches := np.flatnonzero(batch["dimension"] != dimension)):
            raise InputError(
                f"Vector {start + mismatches[0]:,} of {source.name} has length "
                f"{batch['dimension'][mismatches[0]]:,}, but the first has {dimension:,}. "
                "Save vectors of one length."
            )
        yield RawBatch(convert_array(batch["values"]), has_header=False)


VECS_FORMATS = (_define_format("fvecs", "<f4"), _define_format("ivecs", "<i4"), _define_format("bvecs", "u1"))
