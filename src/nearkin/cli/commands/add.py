"""`nearkin add`."""

from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import DataArgument, ReadFlags, RowWeightOption
lazy from nearkin.cli.updates import RoleColumns, add_to_file


def run_add(
    path: Annotated[str, Argument(metavar="FILE", help="A saved model or table index, updated in place.")],
    data: DataArgument,
    replace: Annotated[
        bool, Option("--replace", help="Replace the stored rows that have the id of a new row.")
    ] = False,
    target: Annotated[
        list[str] | None,
        Option(
            "--target",
            "-t",
            metavar="COL",
            help="The column that the model predicts. Repeat it for several.",
            show_default="as at the fit",
        ),
    ] = None,
    row_weight: RowWeightOption = None,
    group: Annotated[str | None, Option(metavar="COL", help="The column of groups, as in fit.")] = None,
    *,
    read_flags: ReadFlags,
) -> None:
    """Add rows to a saved model or table index.

    If the file was made with --id, an id that it already has is an error. With --replace the new row takes
    its place, so that repeating the command changes nothing.

    The file is replaced atomically, and keeps its metadata and permissions. Commands on one file take turns,
    through an empty file .NAME.lock beside it.

    \b
    Example:
      nearkin add customers.nk today.csv --replace
    """
    add_to_file(path, data, read_flags, RoleColumns(target, row_weight, group), replace)
