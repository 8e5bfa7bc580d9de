"""Messages that accompany a result: the decisions that nearkin made, and warnings about the input.

They go to the "nearkin" logger. Python shows the warnings by default, and the command line shows both levels.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LOGGER = logging.getLogger("nearkin")

_is_muted = ContextVar("is_muted", default=False)
LOGGER.addFilter(lambda record: not _is_muted.get())


@contextmanager
def mute_messages() -> Iterator[None]:
    """Drop this thread's messages, for auxiliary work whose decisions do not apply to the result."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def log_info(message: str) -> None:
    LOGGER.info(message, stacklevel=2)


def log_warning(message: str) -> None:
    LOGGER.warning(message, stacklevel=2)


def log_warnings(messages: Iterable[object]) -> None:
    for message in messages:
        LOGGER.warning(str(message), stacklevel=2)
