"""`nearkin convert`."""

from typing import Annotated

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    OutputOption,
    PassthroughTargetOption,
    ReadFlags,
    TrainOption,
    collect_keywords,
)
from nearkin.errors import InputError
lazy from nearkin.cli.output import Output
lazy from nearkin.files.stored_cells import parse_like
lazy from nearkin.prepare.conversion import convert_network, convert_table, infer_training_schema
lazy from nearkin.prepare.steps.correction import clean
lazy from nearkin.prepare.steps.registry import parse_step_parameters, resolve_step


def run_convert(
    data: DataArgument,
    steps: Annotated[
        list[str] | None,
        Option("--to", metavar="STEP", help="A step, such as zscore or depth:count=4. Repeat it for more."),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column for the first step.", show_default="all that it accepts"),
    ] = None,
    target: PassthroughTargetOption = None,
    train: TrainOption = None,
    drop_duplicates: Annotated[
        bool, Option("--clean", help="First correct invalid cells and drop duplicate rows.")
    ] = False,
    rules: Annotated[
        list[str] | None,
        Option(
            "--rule",
            metavar="TEXT",
            help="Also correct cells that break a rule such as 'age >= 0' or 'end >= start'.",
        ),
    ] = None,
    fill: Annotated[
        bool, Option("--fill", help="Correct cells, and replace missing values with a typical value.")
    ] = False,
    changes_path: Annotated[
        str | None,
        Option("--changes", metavar="FILE", help="Correct cells, and list every change in this file."),
    ] = None,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    read_flags: ReadFlags,
) -> None:
    """Clean a table, transform its columns, or only change its format.

    Each step transforms the columns of the kinds that it accepts. Those named in --drop are left unchanged.

    \b
    Steps:
      numbers      minmax, zscore, robust, rank; bins: width, log (equal log-width), depth (equal counts)
      categories   onehot
      text         counts, tfidf, lsa
      series       sax, fourier, wavelets (also for images)
      sequences    spectra
      locations    coordinates
      graphs       neighborhoods; for the edge list of one network, spectral
      any          pca, svd, select (needs --target), clean

    \b
    Example:
      nearkin convert penguins.csv --to zscore --to onehot --target species
      nearkin convert penguins.csv --to depth:count=4 --on body_mass_g
      nearkin convert penguins.csv --rule 'body_mass_g < 6000' --changes changes.csv -o clean.parquet
    """
    output, overrides = Output(output_path, data, train), column_flags.build_overrides()
    changes_output = None if changes_path is None else Output(changes_path, data, train)
    needs_cleaning = drop_duplicates or rules or fill or changes_output
    if changes_path == (output_path or "-"):
        raise InputError(f"--changes and --output must differ; got {changes_path} for both.")
    if needs_cleaning and train:
        raise InputError(
            "Cleaning cannot be combined with --train. Clean each file first, or use --to clean."
        )
    if on and not steps:
        raise InputError("--on needs a step. Name one with --to, as in --to zscore.")
    if column_flags.drop and not (steps or needs_cleaning):
        raise InputError("--drop only excludes a column from steps and cleaning. It does not delete one.")

    training_table = None if train is None else read_flags.read_table(train, overrides)
    schema = infer_training_schema(training_table, overrides)
    table = read_flags.read_table(data, overrides if schema is None else None, like=schema)
    if needs_cleaning:
        cleaning_overrides = column_flags.build_overrides(target)
        cells, changes = clean(
            table, rules or (), fill=fill, duplicates=drop_duplicates, columns=cleaning_overrides
        )
        table = parse_like(cells, table)
    table = output.select_cells(table)
    if not steps:
        output.write_frame(table.cells)
    elif [step.partition(":")[0] for step in steps] == ["spectral"]:  # Its output has a row per node.
        output.write_frame(convert_network(table, parse_step_parameters(steps[0])))
    else:
        first_step = resolve_step(steps[0]).set_params(**collect_keywords(on=on))
        output.write_frame(convert_table(table, [first_step, *steps[1:]], target, overrides, training_table))
    if changes_output:
        changes_output.write_frame(changes)
