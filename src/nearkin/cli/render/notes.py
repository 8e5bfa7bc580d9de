"""Showing the library's log records and progress while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nearkin.cli.render.terminal import print_message
from nearkin.log import LOGGER
from nearkin.progress import is_progress_enabled, use_progress_display
lazy from nearkin.cli.render.progress_bars import ProgressBars


@contextmanager
def show_notes_and_progress() -> Iterator[None]:
    """Print log records as notes and, on a terminal, show progress bars."""
    handler = _NoteHandler()
    with ExitStack() as stack:
        stack.callback(LOGGER.setLevel, LOGGER.level)
        stack.callback(LOGGER.removeHandler, handler)
        LOGGER.setLevel(logging.INFO)
        LOGGER.addHandler(handler)
        if sys.stderr.isatty() and is_progress_enabled():
            stack.enter_context(use_progress_display(ProgressBars().show_task))
        yield


class _NoteHandler(logging.Handler):
    """Prints each distinct message once, since two stages may log the same one."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed_messages:
            self._printed_messages.add(message)
            print_message(f"Note: {message}")
