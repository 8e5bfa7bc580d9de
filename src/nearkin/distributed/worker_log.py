"""Capture what a task logs. Nobody reads a worker's log, so the client reports or drops the messages."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nearkin.log import LOGGER

_lock = threading.Lock()
_capture_count = 0
_original_level = logging.NOTSET


class LogMessage(NamedTuple):
    level: int
    text: str


@contextmanager
def capture_log() -> Iterator[list[LogMessage]]:
    """Divert the current thread's log messages to the yielded list."""
    messages: list[LogMessage] = []
    thread_id = threading.get_ident()

    def divert_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            messages.append(LogMessage(record.levelno, record.getMessage()))
        return record.thread != thread_id

    LOGGER.addFilter(divert_record)
    try:
        with _enable_info_level():
            yield messages
    finally:
        LOGGER.removeFilter(divert_record)


@contextmanager
def _enable_info_level() -> Iterator[None]:
    """A worker may share the user's process, so the last of several overlapping tasks restores the level."""
    global _capture_count, _original_level
    with _lock:
        if not _capture_count:
            _original_level = LOGGER.level
            LOGGER.setLevel(_original_level or logging.INFO)
        _capture_count += 1
    try:
        yield
    finally:
        with _lock:
            _capture_count -= 1
            if not _capture_count:
                LOGGER.setLevel(_original_level)
