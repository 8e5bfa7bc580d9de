"""Size limits on input. They apply to the decoded data, and `limit_factor` multiplies them all.

A reader checks them before it allocates, or after each block. The limit on an image's pixels is in
`nearkin.data.images`, since images are decoded by the fit.
"""

import sys
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from nearkin.data.read_advice import LIMIT_ADVICE
from nearkin.errors import InputError

MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 32 * 2**20  # Also bounds the size of a cell.
MAX_NESTING_DEPTH = 32
# Decoded data may take the larger of a fixed size and a multiple of the file's size.
DECODED_BYTES_ALLOWANCE = 256 * 2**20
MAX_EXPANSION_RATIO = 500
CELL_BYTES = 8  # The decoded size of a cell, even a missing one, without its text.

# The exceptions that reading a corrupt or encrypted zip archive may raise.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)


@dataclass(frozen=True)
class Limits:
    """The limits on one source. `get_file_size` returns its size as stored, or the bytes read so far."""

    source_name: str
    factor: float
    get_file_size: Callable[[], int]

    @property
    def max_columns(self) -> int:
        return self._scale_limit(MAX_COLUMNS)

    @property
    def max_row_bytes(self) -> int:
        return self._scale_limit(MAX_ROW_BYTES)

    @property
    def max_nesting_depth(self) -> int:
        return self._scale_limit(MAX_NESTING_DEPTH)

    @property
    def max_decoded_bytes(self) -> int:
        return self._scale_limit(max(DECODED_BYTES_ALLOWANCE, MAX_EXPANSION_RATIO * self.get_file_size()))

    def exceeds_expansion_ratio(self, byte_count: int) -> bool:
        """Return whether only the fixed allowance can admit `byte_count` decoded bytes."""
        return byte_count > self._scale_limit(MAX_EXPANSION_RATIO * self.get_file_size())

    def check_column_count(self, column_count: int) -> None:
        if column_count > self.max_columns:
            raise InputError(
                f"{self.source_name} has {column_count:,} columns, and the column limit is "
                f"{self.max_columns:,}. If each column is a sample, transpose the table. {LIMIT_ADVICE}"
            )

    def check_row_size(self, byte_count: int) -> None:
        if byte_count > self.max_row_bytes:
            raise InputError(
                f"{self.source_name} has a row or cell longer than the limit of "
                f"{_format_megabytes(self.max_row_bytes)} on row size. Check for an unclosed quote. "
                f"{LIMIT_ADVICE}"
            )

    def check_nesting_depth(self, depth: int) -> None:
        if depth > self.max_nesting_depth:
            raise InputError(
                f"{self.source_name} has values nested {depth:,} levels deep, and the nesting limit is "
                f"{self.max_nesting_depth:,}. {LIMIT_ADVICE}"
            )

    def check_decoded_size(self, byte_count: int, cause: str = "") -> None:
        """Check the size of decompressed data or of a table in memory. `cause` is a whole sentence."""
        if byte_count > self.max_decoded_bytes:
            sentences = (
                f"{self.source_name} decodes to at least {_format_megabytes(byte_count)}, and the limit on "
                f"decoded size for this file is {_format_megabytes(self.max_decoded_bytes)}.",
                cause,
                LIMIT_ADVICE,
            )
            raise InputError(" ".join(filter(None, sentences)))

    def _scale_limit(self, limit: int) -> int:
        return int(min(limit * self.factor, sys.maxsize))


def _format_megabytes(byte_count: int) -> str:
    return f"{round(byte_count / 2**20, 1):,} MB".replace(".0 ", " ")
