"""Progress bars in a Jupyter kernel, as plain HTML that is updated in place. They need no extension.

Starting a task only records it. A background thread draws the tasks that have become slow, so a short call
sends nothing to the notebook. The thread that ends the last drawn task erases the output before it returns.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import cache
from threading import RLock, Thread, get_ident
from time import monotonic, sleep
from typing import TYPE_CHECKING
from uuid import uuid4

from nearkin.display.html import escape_html, render_aside, wrap_output
from nearkin.formatting import format_count

if TYPE_CHECKING:
    from ipykernel.zmqshell import ZMQInteractiveShell

DISPLAY_DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.25
MAX_BARS = 6


@dataclass(eq=False)
class _Task:
    label: str
    total: int | None
    completed_count: int = 0
    start_time: float = field(default_factory=monotonic)
    thread_id: int = field(default_factory=get_ident)
    context: Context = field(default_factory=copy_context)  # The kernel finds the calling cell in it.

    def advance(self, step_count: int) -> None:
        self.completed_count += step_count


class NotebookProgressBars:
    """Shows the slow tasks of all threads in one output."""

    def __init__(self, shell: "ZMQInteractiveShell") -> None:
        self._shell = shell
        self._lock = RLock()  # The garbage collector may end an abandoned generator's task at any point.
        self._tasks: list[_Task] = []
        self._is_refreshing = False
        self._html = ""
        self._display_id = ""
        self._request_id: str | None = None  # of the cell execution that holds the output
        shell.events.register("post_run_cell", self._discard_abandoned_tasks)

    @contextmanager
    def show_task(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        task = _Task(label, total)
        try:
            with self._lock:
                self._tasks.append(task)
                if not self._is_refreshing:
                    Thread(target=self._refresh_until_idle, name="nearkin-progress", daemon=True).start()
                    self._is_refreshing = True
            yield task.advance
        finally:
            self._remove_tasks(lambda other: other is task)

    def _discard_abandoned_tasks(self, result: object) -> None:
        """A traceback keeps a suspended generator alive, and with it any task that it had started."""
        self._remove_tasks(lambda task: task.thread_id == get_ident())

    def _remove_tasks(self, is_finished: Callable[[_Task], bool]) -> None:
        with self._lock:
            self._tasks = [task for task in self._tasks if not is_finished(task)]
            if self._html and not self._select_slow_tasks():
                self._publish_html("")

    def _select_slow_tasks(self) -> list[_Task]:
        return [task for task in self._tasks if monotonic() - task.start_time >= DISPLAY_DELAY_SECONDS]

    def _refresh_until_idle(self) -> None:
        while True:
            sleep(REFRESH_SECONDS)
            with self._lock:
                if tasks := self._select_slow_tasks():
                    tasks[0].context.run(self._publish_html, _render_tasks(tasks))
                else:
                    self._publish_html("")
                if not self._tasks:
                    self._is_refreshing = False
                    return

    def _publish_html(self, html: str) -> None:
        """An output cannot be deleted, only emptied, so the calls in one cell share theirs."""
        if html == self._html:
            return
        request_id = self._shell.get_parent().get("header", {}).get("msg_id")
        is_update = bool(self._html) or (bool(self._display_id) and request_id == self._request_id)
        if not is_update:
            self._display_id, self._request_id = uuid4().hex, request_id
        # With no plain text, a console that cannot update an output shows nothing.
        self._shell.display_pub.publish(
            {"text/html": html}, transient={"display_id": self._display_id}, update=is_update
        )
        self._html = html


def find_notebook_progress_bars() -> NotebookProgressBars | None:
    """Return the bars of this process's Jupyter kernel. A script, or a fork of a kernel, has none."""
    ipython = sys.modules.get("IPython")
    shell = getattr(ipython, "get_ipython", lambda: None)()
    session = getattr(getattr(shell, "kernel", None), "session", None)
    return _create_progress_bars(shell) if getattr(session, "pid", None) == os.getpid() else None


_create_progress_bars = cache(NotebookProgressBars)


def _render_tasks(tasks: list[_Task]) -> str:
    """Keep each thread's tasks together, from the outermost to the innermost."""
    thread_ids = [task.thread_id for task in tasks]
    shown_tasks = sorted(tasks, key=lambda task: thread_ids.index(task.thread_id))[:MAX_BARS]
    omitted_count = len(tasks) - len(shown_tasks)
    aside = render_aside(f"… and {format_count(omitted_count, 'more task')}" if omitted_count else "")
    return wrap_output("".join(map(_render_task, shown_tasks)) + aside)


def _render_task(task: _Task) -> str:
    minutes, seconds = divmod(int(monotonic() - task.start_time), 60)
    value, status = "", f"{minutes}:{seconds:02}"
    if task.total:
        percent = min(100, 100 * task.completed_count // task.total)
        value, status = f' max="100" value="{percent}"', f"{percent}% · {status}"
    return (
        f'<div><progress{value} style="width:12em;vertical-align:middle;margin-right:0.8em"></progress>'
        f'{escape_html(task.label)} <span style="opacity:0.75;margin-left:0.5em">{status}</span></div>'
    )
