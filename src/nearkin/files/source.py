"""A file, directory or pipe, as decompressed bytes or as text."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

lazy import charset_normalizer

from nearkin.data.read_advice import format_read_option
from nearkin.errors import InputError
from nearkin.files.limits import Limits
from nearkin.log import log_warning

type FilePath = str | os.PathLike[str]

BLOCK_BYTES = 2**24  # The unit of streaming.
SAMPLE_BYTES = 2**20  # The prefix from which the format and the layout are detected.
_HEAD_BYTES = 2**16
_MIN_SAMPLE_LINES = 4
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # In order of preference.
_GZIP_MAGIC = b"\x1f\x8b"
_DOS_END_OF_FILE = b"\x1a"
_LINE_TERMINATOR = re.compile(rb"\r\n?|\n")
_BINARY_DATA = re.compile(rb"[\x01-\x08\x0e-\x1a]|\0[^\0]\0[^\0]\0[^\0]\0|\0{512}")


class ReadHints(NamedTuple):
    """How the caller will use the rows, which can save a reader work or resolve an ambiguity."""

    expected_names: tuple[str, ...] = ()  # The column names of a fitted model.
    is_streaming: bool = False  # Memory must not grow with the file.
    needs_raw_cells: bool = True  # If False, a reader may convert numbers while it splits the rows.


class Source:
    """The input of a format's `detect` and `read`. As a context manager, it closes the file.

    gzip is decompressed transparently. A pipe can be read in full only once, but `head` and `sample_lines`
    are always available.

    Parameters
    ----------
    path : str or path-like
        A file or directory, or "-" for standard input.
    encoding : str, optional
        The text encoding. By default it is detected.
    hints : ReadHints, optional
        How the caller will use the rows.
    limit_factor : float, default=1
        The multiplier of every size limit.

    Attributes
    ----------
    path : pathlib.Path or None
        None for standard input.
    name : str
        The name to use in messages.
    suffix : str
        The file extension, in lower case and without ".gz".
    is_directory : bool
    limits : Limits
        The size limits, which a reader checks before it allocates memory.
    """

    def __init__(
        self,
        path: FilePath,
        encoding: str | None = None,
        hints: ReadHints | None = None,
        limit_factor: float = 1,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"`path` must be a file name; got a {type(path).__name__}.")
        self.path = None if path == "-" else Path(os.path.expanduser(path))
        self.name = str(path) if self.path else "standard input"
        self.suffix = get_format_suffix(self.name)
        self.is_directory = bool(self.path and os.path.isdir(self.path))
        self.encoding = encoding
        self.hints = hints or ReadHints()
        self.limits = Limits(self.name, limit_factor, self._get_stored_size)
        self._file: BinaryIO | None = None
        self._reader: _CountingReader | None = None
        self._is_compressed = False
        self._is_past_sample = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._file and self.path:
            self._file.close()

    @property
    def head(self) -> bytes:
        """The first 64 KB of decompressed bytes."""
        return self._sample[:_HEAD_BYTES]

    @cached_property
    def sample_lines(self) -> list[str]:
        """The first lines, without line terminators. Empty if the file is not text."""
        try:
            sample = b"".join(self._convert_to_utf8([_drop_partial_line(self._sample)], is_quiet=True))
        except InputError:
            return []
        text = _normalize_newlines(sample).decode()
        return text.removesuffix("\n").split("\n") if text else []

    @property
    def uncompressed_path(self) -> Path | None:
        """The absolute path, if the source is a non-empty regular file that is not gzipped."""
        if self.path and self.head and self.path.is_file() and not self._is_compressed:
            return self.path.absolute()
        return None

    def open_related(self, path: FilePath) -> Source:
        """Return another file of the same dataset, with the same encoding, hints and limit factor."""
        return Source(path, self.encoding, self.hints, self.limits.factor)

    def read_bytes(self) -> bytes:
        """Return the whole file, decompressed."""
        return b"".join(self._iter_chunks())

    def read_text(self) -> str:
        """Return the whole file as text, with "\\n" for every line terminator."""
        return _normalize_newlines(b"".join(self._convert_to_utf8(self._iter_chunks()))).decode()

    def open_seekable(self) -> Path | io.BytesIO:
        """Return a path or a buffer, for a library that needs random access."""
        return self.uncompressed_path or io.BytesIO(self.read_bytes())

    def iter_blocks(self, first_line_number: int = 1, max_block_bytes: int | None = None) -> Iterator[bytes]:
        """Yield the text from `first_line_number` on, as UTF-8 blocks of whole lines that end in "\\n"."""
        return map(_normalize_newlines, self.iter_raw_blocks(first_line_number, max_block_bytes))

    def iter_raw_blocks(
        self, first_line_number: int = 1, max_block_bytes: int | None = None
    ) -> Iterator[bytes]:
        """Like `iter_blocks`, but each line keeps its own terminator: LF, CRLF or CR."""
        partial_line, lines_to_skip = b"", first_line_number - 1
        for chunk in self._convert_to_utf8(self._iter_chunks(max_block_bytes)):
            end = chunk.rfind(b"\n") + 1
            end = max(end, chunk.rfind(b"\r", end, -1) + 1)  # A final CR may be half of a CRLF.
            first_terminator = _LINE_TERMINATOR.search(chunk) if end else None
            self.limits.check_row_size(
                len(partial_line) + (first_terminator.start() if first_terminator else len(chunk))
            )
            if not end:
                partial_line += chunk
                continue
            block = partial_line + memoryview(chunk)[:end] if partial_line else chunk[:end]
            partial_line = chunk[end:]
            block, lines_to_skip = _skip_lines(block, lines_to_skip)
            if block:
                yield block
        if partial_line not in (b"", _DOS_END_OF_FILE) and (
            block := _skip_lines(partial_line + b"\n", lines_to_skip)[0]
        ):
            yield block

    @cached_property
    def _stream(self) -> io.BufferedIOBase | _CountingReader:
        """The decompressed bytes."""
        if not self.path and sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Pipe a table in, or name a file.")
        self._file = open(self.path, "rb") if self.path else sys.stdin.buffer  # noqa: SIM115
        magic = self._file.read(len(_GZIP_MAGIC))
        self._reader, self._is_compressed = _CountingReader(magic, self._file), magic == _GZIP_MAGIC
        return gzip.GzipFile(fileobj=self._reader) if self._is_compressed else self._reader

    def _get_stored_size(self) -> int:
        """Return the file's size or, for gzip or a pipe, the number of its bytes decoded so far."""
        if path := self.uncompressed_path:
            return path.stat().st_size
        if not self._reader:
            return 0
        # gzip reads ahead, and may not have used its last read yet.
        return self._reader.byte_count - (self._reader.last_read_size if self._is_compressed else 0)

    @cached_property
    def _sample(self) -> bytes:
        """The first `SAMPLE_BYTES`, extended if they hold fewer than `_MIN_SAMPLE_LINES` lines."""
        if self.is_directory:
            return b""
        with self._translate_errors():
            sample = self._stream.read(SAMPLE_BYTES)
            while (spare_bytes := self.limits.max_row_bytes - len(sample)) > 0 and _has_few_lines(sample):
                if not (extension := self._stream.read(min(len(sample), spare_bytes))):
                    break
                sample += extension
            return sample

    def _iter_chunks(self, max_chunk_bytes: int | None = None) -> Iterator[bytes]:
        if self.is_directory:
            raise InputError(f"{self.name} is a directory with no supported layout. Name a file in it.")
        chunk_bytes = min(BLOCK_BYTES, max_chunk_bytes or BLOCK_BYTES)
        chunk, decompressed_size = self._sample, 0
        with self._translate_errors():
            if self._is_past_sample:
                self._stream.seek(len(chunk))
            self._is_past_sample = True
            read_chunk = self._read_whole_lines if self.uncompressed_path else self._stream.read
            chunk += read_chunk(max(0, chunk_bytes - len(chunk)))
            # Parsing multiplies the size of text, so chunks that are heading for the limit are held back.
            pending_chunks: list[bytes] = []
            while chunk:
                decompressed_size += len(chunk)
                self.limits.check_decoded_size(decompressed_size)
                pending_chunks.append(chunk)
                if not self.limits.exceeds_expansion_ratio(decompressed_size):
                    yield from pending_chunks
                    pending_chunks.clear()
                chunk = read_chunk(chunk_bytes)
            yield from pending_chunks

    def _read_whole_lines(self, byte_count: int, /) -> bytes:
        """Read `byte_count` bytes and on to a nearby line end, so that no copy must realign the chunk."""
        assert self._file is not None
        start = self._file.tell()
        self._file.seek(start + byte_count)
        byte_count += len(self._file.readline(_HEAD_BYTES))
        self._file.seek(start)
        return self._file.read(byte_count)

    def _convert_to_utf8(self, chunks: Iterable[bytes], *, is_quiet: bool = False) -> Iterator[bytes]:
        """Convert `chunks` to UTF-8."""
        decoder = None
        try:
            for chunk in chunks:
                # ASCII is valid in both UTF-8 and Windows-1252, so detection waits for a non-ASCII chunk.
                if not decoder and (self.encoding or not chunk.isascii()):
                    encoding = self.encoding or _detect_encoding(_drop_partial_line(chunk))
                    if encoding == "cp1252" and not (is_quiet or self.encoding):
                        log_warning(
                            f"Read {self.name} as Windows-1252 text. If letters look wrong, name the "
                            f"encoding, as in {format_read_option('encoding', 'cp1251')}."
                        )
                    decoder = codecs.getincrementaldecoder(encoding)()
                if decoder:
                    chunk = decoder.decode(chunk).encode().removeprefix(codecs.BOM_UTF8)
                yield _remove_null_padding(chunk)
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError:
            raise InputError(
                f"{self.name} is not text in {self.encoding or 'Unicode or Windows-1252'}, nor in "
                "another supported format. If it is an archive, extract it. If it is text, name its "
                f"encoding, as in {format_read_option('encoding', 'utf-16-le')}."
            ) from None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise InputError(f"{self.name} is corrupt or truncated. Copy it again.") from None
        except OSError as error:
            advice = "Download it first." if "://" in self.name else "Check the path."
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}. {advice}") from None


class _CountingReader:
    """Reads `prefix`, which was already taken from `file`, and then the rest of `file`. Counts the bytes."""

    def __init__(self, prefix: bytes, file: BinaryIO) -> None:
        self._prefix, self._file = prefix, file
        self.byte_count = self.last_read_size = 0

    def read(self, size: int, /) -> bytes:
        data, self._prefix = self._prefix[:size], self._prefix[size:]
        data += self._file.read(size - len(data))
        self.byte_count += len(data)
        self.last_read_size = len(data)
        return data

    def seek(self, offset: int, /) -> int:
        return self._file.seek(offset)


def get_format_suffix(path: FilePath) -> str:
    """Return the extension that names the format: ".csv" for "DATA.CSV.gz"."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def get_rows_per_batch(column_count: int) -> int:
    """Return the batch size for a binary format: the most rows that a block of delimited text could hold."""
    return max(1, BLOCK_BYTES // max(1, 2 * column_count))


def _normalize_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _skip_lines(block: bytes, line_count: int) -> tuple[bytes, int]:
    """Remove up to `line_count` lines from the start of `block`. Also return the count that remains."""
    *skipped_lines, rest = _LINE_TERMINATOR.split(block, line_count) if line_count else [block]
    return rest, line_count - len(skipped_lines)


def _has_few_lines(data: bytes) -> bool:
    return data.count(b"\n") < _MIN_SAMPLE_LINES and data.count(b"\r") < _MIN_SAMPLE_LINES


def _drop_partial_line(chunk: bytes) -> bytes:
    """Remove the last line if the chunk may end within it. The result has an even length, for UTF-16."""
    end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
    return chunk if len(chunk) < SAMPLE_BYTES or end < 1 else chunk[: end + end % 2]


def _remove_null_padding(chunk: bytes) -> bytes:
    """Remove the NULs with which some exports pad cells. With other control codes, they mean binary data."""
    if b"\0" not in chunk:
        return chunk
    if _BINARY_DATA.search(chunk):
        raise UnicodeError
    return chunk.replace(b"\0", b"")


def _detect_encoding(sample: bytes) -> str:
    # A table is not prose, so the library's plausibility score neither excludes nor ranks the encodings:
    # `best()` takes the UTF-8 of "½,€" for Windows-1252.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError
    return min((match.encoding for match in matches), key=_ENCODINGS.index)
