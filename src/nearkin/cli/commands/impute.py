"""`nearkin impute`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    JobsOption,
    OutputOption,
    ReadFlags,
    collect_keywords,
)
from nearkin.errors import InputError
lazy from nearkin.cleaning import impute
lazy from nearkin.cli.output import Output


def run_impute(
    data: DataArgument,
    targets: Annotated[
        list[str] | None,
        Option("--target", "-t", metavar="COL", help="A column to predict later, neither used nor filled."),
    ] = None,
    has_no_target: Annotated[
        bool, Option("--no-target", help="Use every column, even one that looks like a label.")
    ] = False,
    n_neighbors: Annotated[
        int | None,
        Option(
            "--neighbors", "-k", metavar="N", help="The number of donor rows per value.", show_default="auto"
        ),
    ] = None,
    metric: Annotated[
        str,
        Option(metavar="NAME", help="A distance. nan_euclidean imputes as scikit-learn's KNNImputer does."),
    ] = "auto",
    add_indicator: Annotated[
        bool, Option("--add-indicator", help="Append a flag for each column that has missing values.")
    ] = False,
    output_path: OutputOption = None,
    n_jobs: JobsOption = None,
    *,
    column_flags: ColumnFlags,
    read_flags: ReadFlags,
) -> None:
    """Impute each missing value from the nearest rows that have one.

    A number gets their mean, and a category their vote. A column named in --target or --drop is left
    unchanged and is not used. Without --target, a likely label is not used to fill the other columns.

    \b
    Example:
      nearkin impute penguins.csv --target species -o filled.csv
    """
    if targets and has_no_target:
        raise InputError(f"--no-target cannot be combined with --target; got --target {targets[0]}.")
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    table = output.select_cells(read_flags.read_table(data, overrides))
    keywords = collect_keywords(n_neighbors=n_neighbors, metric=metric, columns=overrides, n_jobs=n_jobs)
    output.write_frame(
        impute(table, target=() if has_no_target else targets, add_indicator=add_indicator, **keywords)
    )
