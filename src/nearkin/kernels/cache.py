"""The kernel cache: one file of machine code for each key, written atomically and verified when read."""

import os
import sys
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

CHECKSUM_BYTES = 16


class ObjectCode(NamedTuple):
    """An object file, and the names of the external symbols that it refers to."""

    content: bytes
    external_symbols: list[str]
    is_cacheable: bool = True  # False if it contains addresses in the process that compiled it


def get_cache_directory() -> Path:
    """Return a subdirectory of `NUMBA_CACHE_DIR`, or else of the user's cache directory."""
    default = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or default
    return Path(os.path.expanduser(root), "nearkin", "kernels")


def read_object_code(key: str) -> ObjectCode | None:
    """Return the cached code, or None if its file is missing, unreadable or damaged."""
    try:
        content = (get_cache_directory() / key).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    if checksum != _compute_checksum(key, payload):
        return None
    symbols, _, object_file = payload.partition(b"\n")
    return ObjectCode(object_file, symbols.decode().split())


def write_object_code(key: str, code: ObjectCode) -> None:
    """Cache `code`, unless the directory is read-only or full. Concurrent writers store equivalent code."""
    payload = " ".join(code.external_symbols).encode() + b"\n" + code.content
    directory = get_cache_directory()
    temporary_path = directory / f"{key}.{os.urandom(8).hex()}.tmp"
    with suppress(OSError):
        create_cache_directory()
        try:
            temporary_path.write_bytes(_compute_checksum(key, payload) + payload)
            temporary_path.replace(directory / key)
        finally:
            temporary_path.unlink(missing_ok=True)


def create_cache_directory() -> Path:
    """Create the directory if it is missing. Its files are executed, so only the user may write to it."""
    directory = get_cache_directory()
    directory.mkdir(mode=0o755, parents=True, exist_ok=True)
    return directory


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return blake2b(key.encode() + payload, digest_size=CHECKSUM_BYTES).digest()
