"""Progress bars, which appear only for slow tasks and disappear when they end."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from nearkin.display.cells import escape_control_characters
from nearkin.display.progress_bars import DISPLAY_DELAY_SECONDS
from nearkin.progress import AdvanceProgress


class ProgressBars(Progress):
    def __init__(self) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=False,
        )

    def get_renderables(self) -> Iterator[RenderableType]:
        yield self.make_tasks_table(
            task for task in self.tasks if (task.elapsed or 0) > DISPLAY_DELAY_SECONDS
        )

    @contextmanager
    def show_task(self, label: str, total: int | None) -> Iterator[AdvanceProgress]:
        task_id = self.add_task(escape_control_characters(label), total=total)
        try:
            self.start()
            yield lambda step_count: self.advance(task_id, step_count)
        finally:
            self.remove_task(task_id)
            if not self.tasks:
                self.stop()
