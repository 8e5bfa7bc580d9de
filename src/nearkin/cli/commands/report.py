"""`nearkin report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    DistanceFlags,
    IdOption,
    ModelFlags,
    ReadFlags,
    SearchFlags,
    TargetOption,
    TaskOption,
    collect_keywords,
)
from nearkin.errors import InputError
lazy from nearkin.cli.render.terminal import print_message
lazy from nearkin.files import check_not_input
lazy from nearkin.plot.report import report


def run_report(
    data: DataArgument,
    target: TargetOption,
    output_path: Annotated[str, Option("--output", "-o", metavar="PAGE", help="The .html file to write.")],
    rows: Annotated[
        list[int] | None,
        Option("--row", metavar="N", help="A row to show with its neighbors, from 0. Repeat it for more."),
    ] = None,
    task: TaskOption = None,
    id_column: IdOption = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep rows with the same value in this column in one fold.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Predict each row from earlier rows only.")
    ] = None,
    max_rows: Annotated[
        int, Option("--most-rows", metavar="N", help="Fit a larger table on a sample of this size.")
    ] = 50_000,
    *,
    column_flags: ColumnFlags,
    model_flags: ModelFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """Write a self-contained HTML report on the data and its target.

    It shows the columns, how well the target can be predicted and from which columns, the largest errors, and
    rows with their neighbors. It quotes training rows, but no cell of a column named in --drop.

    \b
    Example:
      nearkin report penguins.csv --target species -o report.html
    """
    if not output_path.lower().endswith((".html", ".htm")):
        raise InputError(f"The report is a web page, so --output must end in .html; got {output_path}.")
    check_not_input(output_path, [data])
    page = report(
        read_flags.read_table(data, column_flags.build_overrides(id_column)),
        target,
        rows=rows,
        title=None if data == "-" else Path(data).name,
        group=group,
        time=time,
        most_rows=max_rows,
        columns=column_flags.build_overrides(),
        **collect_keywords(model_flags, distance_flags, search_flags, task=task, id=id_column),
    )
    page.save(output_path)
    print_message(f"Wrote the report, which quotes training rows, to {output_path}.")
