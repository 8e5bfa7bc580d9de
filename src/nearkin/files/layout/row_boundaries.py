"""Finding where the rows of a block of delimited text end, without splitting it.

Quotes are tracked in bitmaps with one bit per byte of text, which
is three times as fast as listing their offsets.
"""

from typing import NamedTuple

import numpy as np

from nearkin.files.layout.dialect import Dialect

CACHE_WINDOW_BYTES = 2**20  # Text is scanned in windows whose temporary arrays stay in a core's cache.
_WORD = np.dtype("<u8")  # Bit i of word j stands for byte 64 * j + i.


class CompleteRows(NamedTuple):
    """The rows of a block, except a last one whose quoted cell continues in the next block."""

    text: bytes
    line_counts: np.ndarray  # The number of lines up to and including each row.
    row_ends: np.ndarray  # A bitmap of the rows' terminating newlines.
    has_quotes: bool

    def find_end_offsets(self) -> np.ndarray:
        """Return the offset of each row's terminating newline."""
        return _find_set_bits(self.row_ends)


def find_complete_rows(block: bytes, dialect: Dialect) -> CompleteRows | None:
    """Return the complete rows of `block`, or None if its quoting does not follow RFC 4180.

    Lines may end in LF, CRLF or CR. A CR that ends a row becomes LF, and quoted cells are not changed.
    """
    if dialect.escape or dialect.is_padded:
        return None
    has_quotes = bool(dialect.quote) and dialect.quote.encode() in block
    characters = "\n" + "\r" * (b"\r" in block) + (dialect.quote + dialect.separator) * has_quotes
    bitmaps = dict(zip(characters, _build_bitmaps(block, characters), strict=True))
    line_ends = terminators = bitmaps["\n"]
    bare_returns = quoted_bytes = np.zeros_like(line_ends)
    if "\r" in bitmaps:
        bare_returns = bitmaps["\r"] & ~_mark_preceding_bits(line_ends)
        line_ends, terminators = line_ends | bare_returns, line_ends | bitmaps["\r"]
    if has_quotes:
        quotes = bitmaps[dialect.quote]
        quoted_bytes = _accumulate_xor(quotes)  # Opening and closing quotes alternate.
        unquoted_content = ~(quoted_bytes | quotes | terminators | bitmaps[dialect.separator])
        if (unquoted_content & _mark_adjacent_bits(quotes)).any():  # A quote is not at the edge of its cell.
            return None
    row_ends = line_ends & ~quoted_bytes
    if (bare_returns & row_ends).any():
        data = np.frombuffer(block, np.uint8).copy()
        data[_find_set_bits(bare_returns & row_ends)] = ord("\n")
        block = data.tobytes()
    if not (line_ends & quoted_bytes).any():
        return CompleteRows(
            block, np.arange(1, int(np.bitwise_count(row_ends).sum()) + 1), row_ends, has_quotes
        )
    offsets = _find_set_bits(row_ends)
    line_counts = np.searchsorted(_find_set_bits(line_ends), offsets) + 1
    return CompleteRows(block[: offsets.max(initial=-1) + 1], line_counts, row_ends, has_quotes)


def _find_set_bits(bits: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool))


def _build_bitmaps(text: bytes, characters: str) -> np.ndarray:
    """Return one bitmap per character, which marks its occurrences in `text`."""
    data = np.frombuffer(text, np.uint8)
    bitmaps = np.zeros((len(characters), len(data) // 64 + 1), _WORD)
    for start in range(0, len(data), CACHE_WINDOW_BYTES):
        window = data[start : start + CACHE_WINDOW_BYTES]
        for bitmap, character in zip(bitmaps.view(np.uint8), characters, strict=True):
            bits = np.packbits(window == ord(character), bitorder="little")
            bitmap[start // 8 :][: len(bits)] = bits
    return bitmaps


def _accumulate_xor(bits: np.ndarray) -> np.ndarray:
    """Set each bit to the parity of the bits up to and including it."""
    parities = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parities ^= parities << shift
    carries = np.bitwise_xor.accumulate(parities >> 63)
    parities[1:] ^= -carries[:-1]  # Negation turns a carry of 1 into a word of all ones.
    return parities


def _mark_preceding_bits(bits: np.ndarray) -> np.ndarray:
    preceding = bits >> 1
    preceding[:-1] |= bits[1:] << 63
    return preceding


def _mark_adjacent_bits(bits: np.ndarray) -> np.ndarray:
    adjacent = (bits << 1) | _mark_preceding_bits(bits)
    adjacent[1:] |= bits[:-1] >> 63
    return adjacent
