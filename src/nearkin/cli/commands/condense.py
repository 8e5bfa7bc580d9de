"""`nearkin condense`."""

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
lazy from nearkin.cleaning import condense
lazy from nearkin.cli.output import Output


def run_condense(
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
    """Keep only the rows that are needed to predict a column.

    The kept rows lie mostly along the class boundaries. They preserve a model's decisions, but not its
    probabilities, so evaluate it on other rows.

    \b
    Example:
      nearkin condense penguins.csv --target species -o few.csv
    """
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    table = output.select_cells(read_flags.read_table(data, overrides))
    keywords = collect_keywords(distance_flags, search_flags, task=task, columns=overrides)
    output.write_frame(condense(table, target, **keywords))
