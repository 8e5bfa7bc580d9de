"""The container: a zip archive of one JSON document and uncompressed, aligned `.npy` arrays."""

import io
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

DOCUMENT_NAME = "nearkin.json"
ALIGNMENT = 64  # bytes: a cache line, and the widest vector load

_LOCAL_HEADER = struct.Struct("<26xHH")  # A zip member's header ends with the sizes of its name and extras.
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_FIELD_ID = 0xD935
_MAX_NPY_HEADER_BYTES = 2**16 + 10


def write_archive(file: BinaryIO, document: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> None:
    """Write `document`, then each of `arrays` as a member of that name."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(
                _create_aligned_member(name, archive.start_dir), "w", force_zip64=True
            ) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def has_archive_signature(file: BinaryIO) -> bool:
    """Whether the first member is the document. This tells a truncated nearkin file from any other file."""
    file.seek(0)
    header = file.read(_LOCAL_HEADER.size + len(DOCUMENT_NAME))
    return header[_LOCAL_HEADER.size :] == DOCUMENT_NAME.encode()


class ArchiveReader:
    """Reads members as views of one buffer: a copy-on-write memory map of the file, or a copy of it."""

    def __init__(self, file: BinaryIO, *, mmap: bool) -> None:
        with zipfile.ZipFile(file) as archive:
            self._members = {member.filename: member for member in archive.infolist()}
        self._buffer = np.memmap(file, mode="c") if mmap else _read_aligned(file)
        self._arrays: dict[str, np.ndarray] = {}

    def read_document(self) -> dict[str, Any]:
        return json.loads(self._read_member(DOCUMENT_NAME).tobytes())

    def read_array(self, name: str) -> np.ndarray:
        """Return the same object for each request, so that an array which was shared stays shared."""
        if name not in self._arrays:
            self._arrays[name] = _parse_array(self._read_member(name))
        return self._arrays[name]

    def _read_member(self, name: str) -> np.ndarray:
        """Return the member's bytes in place. Nothing is inflated: a compressed member fails the checksum."""
        member = self._members[name]
        name_size, extra_size = _LOCAL_HEADER.unpack_from(self._buffer.data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        content = self._buffer[start : start + member.file_size]
        if zlib.crc32(content.data) != member.CRC:
            raise ValueError(f"member {name} fails its checksum")
        return content


def _create_aligned_member(name: str, offset: int) -> zipfile.ZipInfo:
    """Describe a member that starts at `offset`, with its header padded so that its content is aligned."""
    member = zipfile.ZipInfo(name)
    member.CRC = 0
    padding = -(offset + len(member.FileHeader(zip64=True)) + _PADDING_FIELD.size) % ALIGNMENT
    member.extra = _PADDING_FIELD.pack(_PADDING_FIELD_ID, padding) + bytes(padding)
    return member


def _read_aligned(file: BinaryIO) -> np.ndarray:
    size = file.seek(0, os.SEEK_END)
    allocation = np.empty(size + ALIGNMENT, np.uint8)
    buffer = allocation[-allocation.ctypes.data % ALIGNMENT :][:size]
    file.seek(0)
    file.readinto(buffer)  # type: ignore[attr-defined]
    return buffer


def _parse_array(content: np.ndarray) -> np.ndarray:
    header = io.BytesIO(content[:_MAX_NPY_HEADER_BYTES].tobytes())
    npy.read_magic(header)
    shape, is_fortran_order, dtype = npy.read_array_header_1_0(header)
    if dtype.hasobject:
        raise ValueError(f"an array has dtype {dtype}, which needs pickle")
    return np.ndarray(shape, dtype, content.data, header.tell(), order="F" if is_fortran_order else "C")
