"""Atomic file replacement."""

import os
import shutil
import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from nearkin.errors import InputError, is_closed_pipe

_TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block exits without an exception."""
    with report_os_errors(path):
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device must not be replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: the file is read-only. Choose another path.")
        temporary_path = target.with_name(f"{_get_temporary_prefix(target)}{os.urandom(6).hex()}.part")
        with _unwind_before_termination():
            try:
                with open(temporary_path, "xb") as file:
                    if target.exists():
                        _copy_permissions(target, temporary_path)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                temporary_path.replace(target)
            finally:
                with suppress(OSError):
                    temporary_path.unlink()


def remove_temporary_files(path: str | os.PathLike[str]) -> None:
    """Remove what killed processes had written of `path`. No other process may be writing it."""
    target = Path(os.path.realpath(path))
    with report_os_errors(path):
        for temporary_path in target.parent.glob(f"{_get_temporary_prefix(target)}*.part"):
            temporary_path.unlink(missing_ok=True)


@contextmanager
def report_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert a failure to write `path` to `InputError`. A closed pipe is not a failure."""
    try:
        yield
    except OSError as error:
        if is_closed_pipe(error):
            raise
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from None


def _get_temporary_prefix(target: Path) -> str:
    """A checksum, since the name itself may be too long to extend."""
    return f".nearkin-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _copy_permissions(source: Path, destination: Path) -> None:
    """Keep a private file private, and a shared one shared. Only root may give a file to another user."""
    if hasattr(os, "chown"):
        status = source.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, *owner)
    shutil.copystat(source, destination)  # Its extended attributes include any access control list.
    os.utime(destination)


@contextmanager
def _unwind_before_termination() -> Iterator[None]:
    """Let SIGTERM or SIGHUP end the process only after the block has unwound and removed its files.

    A signal that the program handles or ignores is left alone. Only the main thread can set a handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    fatal_signals = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    received_signals: list[int] = []

    def start_unwinding(number: int, frame: FrameType | None) -> None:
        received_signals.append(number)
        if len(received_signals) == 1:  # A second exception would interrupt the removal.
            raise SystemExit(128 + number)

    try:
        for number in fatal_signals:
            signal.signal(number, start_unwinding)
        yield
    finally:
        for number in fatal_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])
