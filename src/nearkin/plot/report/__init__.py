"""A self-contained HTML page about a table and its target.

`analysis` fits and evaluates, `context` and `charts` convert the results to plain values, and the template
renders them. The page has no scripts, and Jinja escapes every value.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

lazy from jinja2 import Template

from nearkin.display.html import render_aside, wrap_output
from nearkin.display.summary import Summary
from nearkin.display.text import render_text
from nearkin.errors import require_extra
from nearkin.formatting import quote_value
from nearkin.progress import track_calls
from nearkin.storage import open_atomic
from nearkin.version import __version__
lazy from nearkin.columns import Task
lazy from nearkin.data import TableLike
lazy from nearkin.plot.report.analysis import analyze_table
lazy from nearkin.plot.report.context import build_context, describe_headline

SAVE_HINT = 'To write the whole page to a file, call .save("report.html").'
FRAME_STYLE = (
    "box-sizing:border-box;width:100%;height:48em;resize:vertical;border:1px solid rgba(128,128,128,0.4)"
)


@dataclass(frozen=True, repr=False)
class Report:
    """A self-contained page, which quotes rows of the table. A notebook shows it in a frame.

    `save` writes it to a file.

    Attributes
    ----------
    html : str
        The whole page, including its styles and charts.
    """

    html: str
    _summary: Summary = field(default=Summary("Report", [], SAVE_HINT), compare=False)

    def __repr__(self) -> str:
        return render_text(self._summary)

    def _repr_html_(self) -> str:
        """The frame isolates the page's styles. Without the base URL, its links would load the notebook."""
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        page = escape(page.encode(errors="replace").decode())
        frame = f'<iframe sandbox title="Report" style="{FRAME_STYLE}" srcdoc="{page}"></iframe>'
        return wrap_output(frame + render_aside(SAVE_HINT))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`, atomically."""
        with open_atomic(os.path.expanduser(path)) as file:
            file.write(self.html.encode(errors="replace"))


@track_calls("Building the report")
def report(
    table: TableLike,
    target: str,
    *,
    rows: Sequence[int] | None = None,
    title: str | None = None,
    task: Task | None = None,
    group: str | None = None,
    time: str | None = None,
    most_rows: int = 50_000,
    **settings: Any,
) -> Report:
    """Describe a table, how well `target` can be predicted, from which columns, and where that fails.

    Parameters
    ----------
    table : table
        Any table that holds the target.
    target : str
        The column to predict.
    rows : sequence of int, optional
        Up to 20 row numbers to show with their neighbors. By default, two typical rows and the worst error.
    title : str, optional
        The name of the data.
    task, group, time
        As in `evaluate`.
    most_rows : int, default=50_000
        A larger table is described in full, but modeled on a random sample of this size.
    **settings
        Parameters of `Classifier`. No cell of a column that `columns=` ignores is shown.

    Returns
    -------
    Report

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.report(nk.read("penguins.csv"), "species").save("report.html")
    """
    template = load_template("report/page.html")
    data = analyze_table(table, target, rows, task, group, time, most_rows, settings)
    summary = Summary(f"Report on {quote_value(data.target)}", [describe_headline(data)], SAVE_HINT)
    return Report(template.render(build_context(data), title=title, version=__version__), summary)


def load_template(name: str) -> Template:
    """Load the template at the path `name` within `nearkin.plot`. It escapes every value."""
    with require_extra("plot", "The report"):
        import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.plot", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)
