"""`nearkin profile`."""

from typing import Annotated, TextIO

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    JsonOption,
    OutputOption,
    ReadFlags,
    TaskOption,
    collect_keywords,
)
lazy from nearkin.cli.output import Output
lazy from nearkin.cli.render.tables import print_blocks
lazy from nearkin.cli.render.terminal import print_message
lazy from nearkin.log import log_warnings
lazy from nearkin.prepare.profiling.table_profile import build_column_table, profile


def run_profile(
    data: DataArgument,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="COL", help="Check for columns that leak this target.")
    ] = None,
    task: TaskOption = None,
    as_json: JsonOption = False,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    read_flags: ReadFlags,
) -> None:
    """Describe each column, and what to check before a fit.

    Gives each column's kind and the reason for it, with the statistics for that kind. Then it lists missing
    values, duplicate rows and strongly associated columns, and each parsing decision with its override.

    \b
    Example:
      nearkin profile penguins.csv
      nearkin profile penguins.csv --target species --json
    """
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    result = profile(
        read_flags.read_table(data, overrides), target, **collect_keywords(task=task, columns=overrides)
    )
    log_warnings(note for note in result.notes if note not in result.decision_messages)

    def print_profile(file: TextIO) -> None:
        if output.is_terminal:  # Otherwise the table that is written has these columns.
            print_blocks([build_column_table(result)], file)
            print(file=file)
        for finding in [*result.findings, *result.decision_messages]:
            print_message(finding, file)

    if as_json:
        output.write_json(result.frame, result.to_dict())
    else:
        output.write_summary(result.frame, print_profile)
