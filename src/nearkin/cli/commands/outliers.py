"""`nearkin outliers`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    DistanceFlags,
    OutputOption,
    ReadFlags,
    SearchFlags,
    collect_keywords,
)
lazy from nearkin.cleaning import outliers
lazy from nearkin.cli.output import Output


def run_outliers(
    data: DataArgument,
    score: Annotated[
        str, Option(metavar="NAME", help="lof (local outlier factor) or distance (to the neighbors).")
    ] = "lof",
    n_neighbors: Annotated[
        int | None,
        Option("--neighbors", "-k", metavar="N", help="The number of neighbors to use.", show_default="20"),
    ] = None,
    contamination: Annotated[
        float | None, Option(metavar="FRACTION", help="The fraction of rows to flag.", show_default="auto")
    ] = None,
    top: Annotated[int | None, Option(metavar="N", help="Output only the N highest scores.", min=1)] = None,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """Rank the rows by how much they differ from their neighbors.

    The highest scores come first. `outlier` flags those above the threshold, and `differs` names the columns
    that contribute most.

    \b
    Example:
      nearkin outliers penguins.csv --top 10
    """
    output, overrides = Output(output_path, data), column_flags.build_overrides()
    table = output.select_cells(read_flags.read_table(data, overrides))
    keywords = collect_keywords(
        distance_flags, search_flags, scoring=score, n_neighbors=n_neighbors, contamination=contamination
    )
    output.write_frame(outliers(table, columns=overrides, **keywords)[:top])
