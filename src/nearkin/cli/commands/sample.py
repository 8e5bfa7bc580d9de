"""`nearkin sample`."""

from itertools import chain
from typing import Annotated

from typer import Option

from nearkin.cli.options import DataArgument, OutputOption, ReadFlags
lazy from nearkin.cli.output import Output
lazy from nearkin.files.stored_cells import parse_like
lazy from nearkin.prepare.sampling import sample


def run_sample(
    data: DataArgument,
    size: Annotated[
        float, Option("--size", "-n", metavar="N", help="The number of rows or, below 1, their fraction.")
    ],
    by: Annotated[str | None, Option(metavar="COL", help="Stratify by this column, in proportion.")] = None,
    balanced: Annotated[
        bool, Option("--balanced", help="Draw equally many rows for each value of --by.")
    ] = False,
    weight: Annotated[
        str | None, Option(metavar="COL", help="Draw rows in proportion to this column.")
    ] = None,
    half_life: Annotated[
        float | None,
        Option(metavar="AGE", help="Favor recent rows: the weight halves at this difference in age."),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COL", help="Dates or numbers that give the ages.", show_default="row order"),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    output_path: OutputOption = None,
    *,
    read_flags: ReadFlags,
) -> None:
    """Draw random rows, in their original order and as they were written.

    Given a number of rows, it makes one pass, and memory follows the sample and not the file.

    \b
    Example:
      nearkin sample penguins.csv -n 30 --by species
      nearkin sample penguins.csv -n 0.1 --time year --half-life 1
    """
    output = Output(output_path, data)
    is_fraction = 0 < size < 1
    batches = iter([read_flags.read_table(data)]) if is_fraction else read_flags.read_batches(data)
    first_batch = next(batches)
    sampled_cells = sample(
        first_batch if is_fraction else chain([first_batch], batches),
        int(size) if size.is_integer() else size,
        by=by,
        balanced=balanced,
        weight=weight,
        half_life=half_life,
        time=time,
        random_state=seed,
    )
    if output.stores_dtypes:  # The sample alone would not show the file's declared types or its notation.
        sampled_cells = output.select_cells(parse_like(sampled_cells, first_batch)).cells
    output.write_frame(sampled_cells)
