"""The decoded size that a Parquet file's footer declares, which Polars does not expose.

The footer is a `FileMetaData` struct in Thrift's compact protocol. Only integers and containers are kept.
"""

import os
from typing import BinaryIO

from nearkin.files.limits import CELL_BYTES

type _ThriftValue = int | list[_ThriftValue] | dict[int, _ThriftValue]

# Type codes of the compact protocol.
_STOP, _TRUE, _FALSE, _BYTE, _INT16, _INT32, _INT64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(13)
# Field ids from parquet.thrift.
_COLUMN_METADATA_PATH = (4, 1, 3)  # row_groups, columns, meta_data
_NUM_VALUES, _TOTAL_UNCOMPRESSED_SIZE = 5, 6
_TRAILER_BYTES = 8  # The footer's length, and the signature.


def read_declared_size(file: BinaryIO) -> int:
    """Return the decoded size of all columns, counting a dictionary's strings once.

    Raise `ValueError` if the footer is malformed.
    """
    file.seek(-_TRAILER_BYTES, os.SEEK_END)
    footer_size = int.from_bytes(file.read(4), "little")
    file.seek(-_TRAILER_BYTES - footer_size, os.SEEK_END)
    try:
        structs = [_ThriftReader(file.read(footer_size)).read_value(_STRUCT)]
    except IndexError, RecursionError:
        raise ValueError("its footer is malformed") from None
    for field_id in _COLUMN_METADATA_PATH:
        structs = [child for parent in structs for child in _get_children(parent, field_id)]
    return sum(
        max(CELL_BYTES * _get_integer(chunk, _NUM_VALUES), _get_integer(chunk, _TOTAL_UNCOMPRESSED_SIZE))
        for chunk in structs
    )


def _get_children(struct: _ThriftValue, field_id: int) -> list[_ThriftValue]:
    field = struct.get(field_id, []) if isinstance(struct, dict) else []
    return field if isinstance(field, list) else [field]


def _get_integer(struct: _ThriftValue, field_id: int) -> int:
    return sum(value for value in _get_children(struct, field_id) if isinstance(value, int))


class _ThriftReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def read_value(self, type_code: int) -> _ThriftValue:
        """Integers are assumed to be non-negative. Other scalars are skipped, and returned as 0."""
        if _INT16 <= type_code <= _INT64:
            return self._read_varint() >> 1
        if type_code == _STRUCT:
            return self._read_struct()
        if type_code in (_LIST, _SET):
            length, element_type = divmod(self._read_byte(), 16)
            length = self._read_varint() if length == 15 else length
            return [self.read_value(element_type) for _ in range(length)]
        if type_code in (_BINARY, _DOUBLE):
            size = self._read_varint() if type_code == _BINARY else 8
            self._offset += size - 1
        elif type_code not in (_TRUE, _FALSE, _BYTE):
            raise ValueError(f"its footer has the unknown type code {type_code}")
        self._offset += 1
        if self._offset > len(self._data):
            raise ValueError("its footer is truncated")
        return 0

    def _read_struct(self) -> dict[int, _ThriftValue]:
        fields, field_id = {}, 0
        while header := self._read_byte():
            id_delta, type_code = divmod(header, 16)
            field_id = field_id + id_delta if id_delta else self._read_varint() >> 1
            if type_code not in (_TRUE, _FALSE):  # A boolean field has no bytes of its own.
                fields[field_id] = self.read_value(type_code)
        return fields

    def _read_byte(self) -> int:
        self._offset += 1
        return self._data[self._offset - 1]

    def _read_varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._read_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("its footer has an integer of more than 64 bits")
