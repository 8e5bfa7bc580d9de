"""The decoded size that the messages of an Arrow file or stream declare, which Polars does not expose.

Each message is a FlatBuffers table, followed by a body of buffers that may be compressed.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nearkin.files.limits import CELL_BYTES

FILE_MAGIC = b"ARROW1\0\0"
CONTINUATION_MARKER = b"\xff\xff\xff\xff"

# Field indices and union tags from Arrow's File.fbs and Message.fbs.
_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES = 2, 3
_MESSAGE_HEADER_TYPE, _MESSAGE_HEADER, _MESSAGE_BODY_LENGTH = 1, 2, 3
_DICTIONARY_DATA = 1
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = 1, 2, 3
_DICTIONARY_BATCH_TAG, _RECORD_BATCH_TAG = 2, 3
_FILE_TRAILER_BYTES = 10  # The footer's length, and the signature.


class _Table(NamedTuple):
    """A FlatBuffers table that starts at `offset` in `content`."""

    content: memoryview
    offset: int

    def find_field(self, index: int) -> int:
        """Return the field's offset in `content`, or 0 if it is absent."""
        vtable = self.offset - _read_integer(self.content, self.offset, "i")
        entry = 4 + 2 * index
        is_listed = entry < _read_integer(self.content, vtable, "H")
        relative_offset = _read_integer(self.content, vtable + entry, "H") if is_listed else 0
        return relative_offset and self.offset + relative_offset

    def read_scalar(self, index: int, format_code: str) -> int:
        offset = self.find_field(index)
        return offset and _read_integer(self.content, offset, format_code)

    def read_table(self, index: int) -> _Table:
        return _follow_reference(self.content, self.find_field(index))

    def read_structs(self, index: int, format_codes: str) -> list[tuple[int, ...]]:
        if not self.find_field(index):
            return []
        start, layout = self.read_table(index).offset, struct.Struct("<" + format_codes)
        size = layout.size * _read_integer(self.content, start, "I")
        return list(layout.iter_unpack(self.content[start + 4 : start + 4 + size]))


def read_declared_size(content: memoryview) -> int:
    """Return the decoded size, counting a dictionary's strings once. Raise `ValueError` if malformed."""
    try:
        return sum(_measure_message(*message) for message in _iter_messages(content))
    except struct.error:
        raise ValueError("it is truncated or malformed") from None


def _iter_messages(content: memoryview) -> Iterator[tuple[_Table, int]]:
    """Yield each message, and the offset of its body."""
    if content[: len(FILE_MAGIC)] == FILE_MAGIC:
        footer_end = len(content) - _FILE_TRAILER_BYTES
        footer = _follow_reference(content, footer_end - _read_integer(content, footer_end, "I"))
        for index in (_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES):
            for offset, metadata_size, _ in footer.read_structs(index, "QI4xQ"):
                prefix_size = 8 if content[offset : offset + 4] == CONTINUATION_MARKER else 4
                yield _follow_reference(content, offset + prefix_size), offset + metadata_size
        return
    offset = 0
    while offset < len(content) and (metadata_size := _read_integer(content, offset + 4, "I")):
        message, body_offset = _follow_reference(content, offset + 8), offset + 8 + metadata_size
        yield message, body_offset
        offset = body_offset + message.read_scalar(_MESSAGE_BODY_LENGTH, "Q")


def _measure_message(message: _Table, body_offset: int) -> int:
    tag = message.read_scalar(_MESSAGE_HEADER_TYPE, "B")
    if tag not in (_DICTIONARY_BATCH_TAG, _RECORD_BATCH_TAG):
        return 0
    batch = message.read_table(_MESSAGE_HEADER)
    if tag == _DICTIONARY_BATCH_TAG:
        batch = batch.read_table(_DICTIONARY_DATA)
    cell_count = sum(length for length, _ in batch.read_structs(_BATCH_NODES, "QQ"))
    buffers = batch.read_structs(_BATCH_BUFFERS, "QQ")
    if any(body_offset + start + size > len(batch.content) for start, size in buffers):
        raise ValueError("a buffer ends beyond the end of the file")
    if batch.find_field(_BATCH_COMPRESSION):  # Each buffer then starts with its decompressed size.
        sizes = [
            size and max(size, _read_integer(batch.content, body_offset + start, "q"))
            for start, size in buffers
        ]
    else:
        sizes = [size for _, size in buffers]
    return max(cell_count * CELL_BYTES, sum(sizes))


def _follow_reference(content: memoryview, offset: int) -> _Table:
    return _Table(content, offset + _read_integer(content, offset, "I"))


def _read_integer(content: memoryview, offset: int, format_code: str) -> int:
    if not 0 <= offset < len(content):
        raise struct.error
    return struct.unpack_from("<" + format_code, content, offset)[0]
