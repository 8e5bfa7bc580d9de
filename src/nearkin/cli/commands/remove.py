"""`nearkin remove`."""

from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import ReadFlags
from nearkin.errors import InputError
lazy from nearkin.cli.updates import remove_from_file


def run_remove(
    path: Annotated[str, Argument(metavar="FILE", help="A saved model or table index, updated in place.")],
    ids: Annotated[
        list[str] | None,
        Argument(metavar="ID", help="Values of the --id column or, if there is none, row numbers."),
    ] = None,
    ids_path: Annotated[
        str | None,
        Option(
            "--from",
            metavar="FILE",
            help="A table that has the id column, or a list of ids, one on each line. - is standard input.",
        ),
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Fit again on the remaining rows, so that no trace is left.")
    ] = False,
    *,
    read_flags: ReadFlags,
) -> None:
    """Remove rows from a saved model or table index, by id.

    Their cells and ids leave the file, as do the categories and words that only they had. What was learned
    from all rows, such as scales and coefficients, stays unless you pass --refit. If an id is not stored, no
    row is removed.

    The file is replaced atomically, and keeps its metadata and permissions. Commands on one file take turns,
    through an empty file .NAME.lock beside it.

    \b
    Example:
      nearkin remove customers.nk C-1042 C-2077
      nearkin remove customers.nk --from erasure_requests.csv --refit
    """
    if not ids and ids_path is None:
        raise InputError("Give the ids to remove: as arguments, or in a file with --from FILE.")
    remove_from_file(path, ids or [], ids_path, read_flags, refit)
