"""Progress reporting. A long task reports its steps, and the caller decides how to display them.

By default a Jupyter kernel shows them, and a script does not.
"""

__lazy_modules__ = ["nearkin.display.progress_bars"]

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps

from nearkin.display.progress_bars import find_notebook_progress_bars

type AdvanceProgress = Callable[[int], None]
type ProgressDisplay = Callable[[str, int | None], AbstractContextManager[AdvanceProgress]]

DISABLING_VARIABLE = "NEARKIN_NO_PROGRESS"

_IGNORED_TASK: AbstractContextManager[AdvanceProgress] = nullcontext(lambda step_count: None)


def is_progress_enabled() -> bool:
    return not os.environ.get(DISABLING_VARIABLE)


def _show_in_notebook(label: str, total: int | None) -> AbstractContextManager[AdvanceProgress]:
    if "ipykernel" in sys.modules and is_progress_enabled() and (bars := find_notebook_progress_bars()):
        return bars.show_task(label, total)
    return _IGNORED_TASK


_display: ContextVar[ProgressDisplay] = ContextVar("progress_display", default=_show_in_notebook)


def track_progress(label: str, total: int | None = None) -> AbstractContextManager[AdvanceProgress]:
    """Start a task of `total` steps. Call the yielded function with the number of steps just completed."""
    return _display.get()(label, total)


def track_calls[**Parameters, Result](
    label: str,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that makes each call a task, so that a long series of short stages is shown too."""

    def decorate_function(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with track_progress(label):
                return function(*args, **kwargs)

        return call_function

    return decorate_function


@contextmanager
def use_progress_display(display: ProgressDisplay) -> Iterator[None]:
    """Send the tasks that start in this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
