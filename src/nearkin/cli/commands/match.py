"""`nearkin match`."""

from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import (
    ColumnFlags,
    EmbeddingOption,
    JobsOption,
    OutputOption,
    ReadFlags,
    ReviewOption,
    collect_keywords,
    parse_assignments,
)
lazy from nearkin.cleaning import match_records
lazy from nearkin.cli.output import Output


def run_match(
    left: Annotated[str, Argument(metavar="LEFT", help="The records to find, in any supported format.")],
    right: Annotated[str, Argument(metavar="RIGHT", help="The list to find them in.")],
    assignments: Annotated[
        list[str] | None,
        Option(
            "--map", metavar="COL=COL", help="A column of LEFT, and its name in RIGHT. Repeat it for more."
        ),
    ] = None,
    many_to_one: Annotated[
        bool, Option("--many-to-one", help="Let several rows of LEFT match the same row of RIGHT.")
    ] = False,
    review: ReviewOption = False,
    output_path: OutputOption = None,
    embedding_columns: EmbeddingOption = None,
    n_jobs: JobsOption = None,
    *,
    column_flags: ColumnFlags,
    read_flags: ReadFlags,
) -> None:
    """Find the record in RIGHT that denotes the same entity as each record in LEFT.

    The output has a row for each row of LEFT, with the match's probability, each column's similarity, and the
    cells of both. Rows count from 0.

    \b
    Example:
      nearkin match customers.csv crm.xlsx -o merged.csv
      nearkin match customers.csv crm.xlsx --map first=given_name --review
    """
    column_mapping = parse_assignments(assignments, "--map", "first=given_name")
    output = Output(output_path, left, right)
    tables = [output.select_cells(read_flags.read_table(path)) for path in (left, right)]
    keywords = collect_keywords(
        columns=column_flags.build_overrides(), embedding_columns=embedding_columns, n_jobs=n_jobs
    )
    result = match_records(
        *tables, column_mapping=column_mapping, many_to_one=many_to_one, review=review, **keywords
    )
    output.write_frame(result, [name for name in result.columns if not name.startswith("similarity.")])
