"""`nearkin suspects`."""

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    DistanceFlags,
    OutputOption,
    ReadFlags,
    SearchFlags,
    TargetOption,
    TaskOption,
    collect_keywords,
)
lazy from nearkin.cleaning import suspects
lazy from nearkin.cli.output import Output


def run_suspects(
    data: DataArgument,
    target: TargetOption,
    task: TaskOption = None,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """List the rows whose label their neighbors contradict.

    The likeliest label errors come first, each with the value that its neighbors predict.

    \b
    Example:
      nearkin suspects penguins.csv --target sex
    """
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    table = output.select_cells(read_flags.read_table(data, overrides))
    keywords = collect_keywords(distance_flags, search_flags, task=task, columns=overrides)
    output.write_frame(suspects(table, target, **keywords))
