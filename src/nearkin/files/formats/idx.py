"""IDX, the format of MNIST. Labels come from the file with the matching name, if there is one."""

import re
import struct
from math import prod
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.files.formats.base import Format
from nearkin.files.formats.npy import convert_array
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.log import log_info

_DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def detect_idx(source: Source) -> bool:
    """The header is two zero bytes, a dtype code, the number of dimensions, and then their sizes."""
    head = source.head
    return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _DTYPE_BY_CODE and 1 <= head[3] <= 4


def read_idx(source: Source, options: ReadOptions) -> pl.DataFrame:
    array = _read_array(source)
    if array.ndim == 1:
        return pl.DataFrame({"label": array})
    table = convert_array(array)
    if array.ndim > 2:
        table.columns = ["image"]
    if source.path is None or (labels_path := _find_labels_file(source.path)) is None:
        return table
    with source.open_related(labels_path) as labels_source:
        labels = _read_array(labels_source)
    if labels.shape != (len(array),):
        raise InputError(
            f"{labels_path} must have one label for each of {len(array):,} images, but its shape is "
            f"{labels.shape}. Replace it."
        )
    log_info(f"Read the labels from {labels_path}.")
    return table.with_columns(label=labels)


def _find_labels_file(images_path: Path) -> Path | None:
    if "image" not in images_path.name:
        return None
    name = re.sub(r"idx\d", "idx1", re.sub("images?", "labels", images_path.name))
    candidates = map(images_path.with_name, (name, name + ".gz", name.removesuffix(".gz")))
    return next(filter(Path.is_file, candidates), None)


def _read_array(source: Source) -> np.ndarray:
    content = source.read_bytes() if detect_idx(source) else b""
    if not content or len(content) < (header_size := 4 + 4 * content[3]):
        raise InputError(f"{source.name} has no valid IDX header. Check its format, or copy it again.")
    dtype = np.dtype(_DTYPE_BY_CODE[content[2]])
    shape = struct.unpack(f">{content[3]}I", content[4:header_size])
    data_size = len(content) - header_size
    if not prod(shape) or data_size != prod(shape) * dtype.itemsize:
        raise InputError(
            f"{source.name} declares {' × '.join(map(str, shape))} values, but contains "
            f"{data_size // dtype.itemsize:,}. Copy it again."
        )
    array = np.frombuffer(content, dtype, offset=header_size).reshape(shape)
    return array.astype(dtype.newbyteorder("="), copy=False)


IDX = Format("idx", detect_idx, read_idx)
