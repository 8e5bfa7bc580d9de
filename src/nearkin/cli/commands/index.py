"""`nearkin index`."""

from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import (
    ColumnFlags,
    DistanceFlags,
    IdOption,
    ReadFlags,
    SearchFlags,
    collect_keywords,
    parse_assignments,
)
from nearkin.errors import InputError
lazy from nearkin.cli.file_lock import lock_saved_file
lazy from nearkin.cli.render.terminal import print_message
lazy from nearkin.files import check_not_input, has_table_suffix
lazy from nearkin.formatting import format_count, format_list
lazy from nearkin.learn.metadata import Provenance
lazy from nearkin.table_search import TableIndex


def run_index(
    output_path: Annotated[str, Option("--output", "-o", metavar="INDEX", help="The index file to write.")],
    data: Annotated[
        str | None,
        Argument(metavar="DATA", help="A file in any supported format, or -. By default, start empty."),
    ] = None,
    id_column: IdOption = None,
    filter_columns: Annotated[
        list[str] | None,
        Option(
            "--filter-column",
            metavar="COL",
            help="Store a column for filters and results, but do not measure it. Repeat it for more.",
        ),
    ] = None,
    keep_columns: Annotated[
        list[str] | None,
        Option(
            "--keep-column", metavar="COL", help="Store a column even if it is unused. Repeat it for more."
        ),
    ] = None,
    metadata_assignments: Annotated[
        list[str] | None,
        Option("--metadata", metavar="KEY=TEXT", help="An entry for `nearkin info`. Repeat it for more."),
    ] = None,
    *,
    column_flags: ColumnFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """Index a table for `nearkin neighbors`, and save it.

    The file contains the id, the measured columns, and those of --filter-column and --keep-column. Update it
    with `nearkin add` and `nearkin remove`.

    \b
    Example:
      nearkin index penguins.csv --filter-column island -o similar.nk
      nearkin neighbors similar.nk new.csv --match-column island
    """
    if output_path == "-" or has_table_suffix(output_path):
        raise InputError(
            f"`index` writes an index, not a table; got -o {output_path}. Use a name such as products.nk, "
            "and search it with `nearkin neighbors`."
        )
    check_not_input(output_path, [data])
    metadata = parse_assignments(metadata_assignments, "--metadata", "owner=search")
    Provenance().add_user_metadata(metadata)  # It fails before the work.
    index = TableIndex(
        id=id_column,
        filter_columns=filter_columns,
        keep_columns=keep_columns,
        columns=column_flags.build_overrides(),
        **collect_keywords(distance_flags, search_flags),
    )
    if data is not None:
        index.add(read_flags.read_table(data, column_flags.build_overrides(id_column)))
    with lock_saved_file(output_path):  # An update in progress would overwrite the new index.
        index.save(output_path, metadata)
    names = [column.name for column in index.schema_.used_columns] if index.schema_ else []
    measured = f" by {format_list(names, max_count=10)}" if names else ""
    print_message(f"Indexed {format_count(len(index), 'row')}{measured}.")
    print_message(f"Wrote the index, with its rows, to {output_path}.")
