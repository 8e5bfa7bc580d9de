"""`nearkin duplicates`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    DistanceFlags,
    JobsOption,
    OutputOption,
    ReadFlags,
    ReviewOption,
    collect_keywords,
)
lazy from nearkin.cleaning import duplicates
lazy from nearkin.cli.output import Output


def run_duplicates(
    data: DataArgument,
    radius: Annotated[
        float | None,
        Option(
            metavar="DISTANCE",
            help="The maximum distance of a duplicate. 0 finds only equal rows.",
            show_default="auto",
        ),
    ] = None,
    remove: Annotated[
        bool, Option("--remove", help="Output the table without exact or, with --radius, near duplicates.")
    ] = False,
    review: ReviewOption = False,
    recall: Annotated[
        float | None,
        Option(metavar="FRACTION", help="The fraction of near pairs to find.", show_default="auto"),
    ] = None,
    output_path: OutputOption = None,
    n_jobs: JobsOption = None,
    *,
    column_flags: ColumnFlags,
    distance_flags: DistanceFlags,
    read_flags: ReadFlags,
) -> None:
    """Find groups of rows that are equal, nearly equal, or records of one entity.

    A group is identified by its first row, and `distance` is from that row. Rows count from 0.

    \b
    Example:
      nearkin duplicates customers.csv
      nearkin duplicates customers.csv --remove -o distinct.csv
    """
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    table = output.select_cells(read_flags.read_table(data, overrides))
    keywords = collect_keywords(distance_flags, recall=recall, columns=overrides, n_jobs=n_jobs)
    output.write_frame(duplicates(table, radius, remove=remove, review=review, **keywords))
