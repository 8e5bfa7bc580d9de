"""Save an object to a file, and load it."""

__lazy_modules__ = ["tempfile"]

import os
import shutil
import tempfile
from typing import BinaryIO

from nearkin.errors import InputError
from nearkin.storage.archive import ArchiveReader, has_archive_signature, write_archive
from nearkin.storage.atomic import open_atomic
from nearkin.storage.codec import Encoder, decode_value
from nearkin.storage.migrations import FORMAT_VERSION, migrate_content, migrate_tag
from nearkin.storage.registry import construct_object
from nearkin.storage.saved_object import map_saved_objects
from nearkin.version import __version__

MIN_MAPPED_BYTES = 1 << 29
INDEX_TAG = "index"


def save_object(path: str | os.PathLike[str], value: object) -> None:
    """Write `value` to `path` atomically."""
    encoder = Encoder()
    document = {"version": FORMAT_VERSION, "written_by": __version__, "content": encoder.encode(value)}
    with open_atomic(path) as file:
        write_archive(file, document, encoder.arrays)


def is_saved_object(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a regular file that starts as `save_object` writes it."""
    if not os.path.isfile(path):  # Reading would consume a pipe.
        return False
    with open(path, "rb") as file:
        return has_archive_signature(file)


def load_object(path: str | os.PathLike[str], *, mmap: bool | None = False) -> object:
    """Read what `save_object` wrote, in any released format version.

    With `mmap=True` the arrays are views of the file, and changes to them never reach it. Otherwise they are
    independent of the file. With `mmap=None`, an index of at least `MIN_MAPPED_BYTES` maps a private copy.
    """
    try:
        with open(path, "rb") as file:
            if not has_archive_signature(file):
                raise InputError(
                    f"{path} is not a nearkin model or index. "
                    "Give a file that `nearkin fit` or `.save()` wrote."
                )
            try:
                return _read_content(file, mmap)
            except InputError as error:
                raise InputError(f"Cannot load {path}: {str(error).rstrip('.')}.") from None
            except (MemoryError, ImportError):
                raise
            except Exception as error:  # Corrupt data can fail in any step, with any exception type.
                raise InputError(f"{path} is damaged or incomplete. Copy or create it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read_content(file: BinaryIO, mmap: bool | None) -> object:
    is_large = os.fstat(file.fileno()).st_size >= MIN_MAPPED_BYTES
    archive = ArchiveReader(file, mmap=is_large if mmap is None else mmap)
    document = archive.read_document()
    version, content = document["version"], document["content"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and nearkin {__version__} reads up to version "
            f"{FORMAT_VERSION}. Upgrade nearkin"
        )
    if is_large and mmap is None:
        is_index = migrate_tag(content.get("$"), version) == INDEX_TAG
        archive = _map_private_copy(file) if is_index else ArchiveReader(file, mmap=False)
    saved = migrate_content(decode_value(content, archive.read_array), version)
    return map_saved_objects(saved, construct_object)


def _map_private_copy(file: BinaryIO) -> ArchiveReader:
    """Map an unnamed copy. A mapping follows writes to its file, and on Windows prevents replacing it."""
    with tempfile.TemporaryFile() as copy:
        file.seek(0)
        try:
            shutil.copyfileobj(file, copy)
            copy.flush()
        except OSError as error:
            raise InputError(
                f"copying it to {tempfile.gettempdir()} failed ({error.strerror}). Set TMPDIR to a larger "
                "directory, or pass mmap=True to map the file itself"
            ) from None
        return ArchiveReader(copy, mmap=True)
