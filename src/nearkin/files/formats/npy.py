"""NumPy's .npy and .npz files. Nothing in them is unpickled."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np
import polars as pl

from nearkin.data.conversion import convert_to_frame
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.limits import ZIP_ERRORS
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source, get_rows_per_batch


def detect_numpy(source: Source) -> bool:
    is_archive = source.head.startswith(b"PK\x03\x04") and b".npy" in source.head[:300]
    return is_archive or source.head.startswith(b"\x93NUMPY") or source.suffix in (".npy", ".npz")


def read_numpy(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    arrays = _load_arrays(source)
    leading_shapes = {array.shape[:1] for array in arrays.values()}
    if len(leading_shapes) != 1 or leading_shapes == {()}:
        contents = ", ".join(f"{name or 'an array'} of shape {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{source.name} is not one table: it contains {contents}. Save arrays of one length."
        )
    (row_count,) = leading_shapes.pop()
    column_count = sum(prod(array.shape[1:]) for array in arrays.values())
    source.limits.check_column_count(column_count)
    has_several_arrays = len(arrays) > 1
    has_header = has_several_arrays or any(array.dtype.names for array in arrays.values())
    batch_size = get_rows_per_batch(column_count)
    for start in range(0, max(row_count, 1), batch_size):
        frames = [
            _convert_member(array[start : start + batch_size], name if has_several_arrays else None)
            for name, array in arrays.items()
        ]
        cells = convert_to_frame({column.name: column for frame in frames for column in frame})
        yield RawBatch(cells, has_header=has_header)


def convert_array(array: np.ndarray) -> pl.DataFrame:
    """Convert a matrix to one column per matrix column, and a stack of images or series to one column."""
    if array.ndim <= 2 or not all(array.shape[1:]) or array.dtype.kind not in "biuf":
        return convert_to_frame(np.array(array.reshape(len(array), prod(array.shape[1:])), order="F"))
    return convert_to_frame(np.array(array, array.dtype.newbyteorder("=")))


def _load_arrays(source: Source) -> dict[str, np.ndarray]:
    file = source.open_seekable()
    try:
        content = np.load(file, mmap_mode="r" if isinstance(file, Path) else None, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            source.limits.check_decoded_size(sum(member.file_size for member in content.zip.infolist()))
            return {name: np.asarray(content[name]) for name in content.files}
    except InputError:
        raise
    except (SyntaxError, TypeError, MemoryError, TokenError, *ZIP_ERRORS):
        raise InputError(
            f"{source.name} is corrupt, or contains Python objects, which are not safe to load. "
            "Save an array of numbers or text."
        ) from None


def _convert_member(array: np.ndarray, name_prefix: str | None) -> pl.DataFrame:
    if array.dtype.names:
        return convert_to_frame({field: np.array(array[field]) for field in array.dtype.names})
    frame = convert_array(array)
    if name_prefix is not None:
        is_one_column = frame.width == 1 and array.ndim != 2
        numbered_names = [f"{name_prefix}_{index}" for index in range(frame.width)]
        frame.columns = [name_prefix] if is_one_column else numbered_names
    return frame


NUMPY = Format("numpy", detect_numpy, read_numpy)
