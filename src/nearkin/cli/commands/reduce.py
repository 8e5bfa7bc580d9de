"""`nearkin reduce`."""

from typing import Annotated, Literal, cast

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    OutputOption,
    PassthroughTargetOption,
    ReadFlags,
    TrainOption,
)
lazy from nearkin.checks import parse_option_value
lazy from nearkin.cli.output import Output
lazy from nearkin.prepare.conversion import build_reduction_steps, convert_table, infer_training_schema
lazy from nearkin.prepare.scaling import ScaleMethod


def run_reduce(
    data: DataArgument,
    keep: Annotated[
        str | None,
        Option(
            metavar="N",
            help="The number of columns or, below 1, the fraction of variance.",
            show_default="auto",
        ),
    ] = None,
    method: Annotated[
        str,
        Option(metavar="NAME", help="pca or svd, each with LSA for text; or select, which needs --target."),
    ] = "pca",
    scale: Annotated[
        str | None,
        Option(metavar="NAME", help="minmax, zscore, robust, rank or none.", show_default="zscore for pca"),
    ] = None,
    target: PassthroughTargetOption = None,
    train: TrainOption = None,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    read_flags: ReadFlags,
) -> None:
    """Replace many columns with a few, or keep only those that predict a target.

    Identifiers, and columns named in --drop, are left unchanged. To reduce inside a model, with no leakage
    from the rows that are scored, give --reduce to fit or evaluate.

    \b
    Example:
      nearkin reduce penguins.csv --keep 2 --target species
      nearkin reduce penguins.csv --method select --target species
    """
    output, overrides = Output(output_path, data, train), column_flags.build_overrides()
    training_table = None if train is None else read_flags.read_table(train, overrides)
    schema = infer_training_schema(training_table, overrides)
    table = read_flags.read_table(data, overrides if schema is None else None, like=schema)
    steps = build_reduction_steps(  # It validates `keep` and `scale`.
        table if training_table is None else training_table,
        method,
        None if keep is None else cast("float", parse_option_value(keep)),
        cast("ScaleMethod | Literal['none'] | None", scale),
        column_flags.build_overrides(target),
    )
    output.write_frame(convert_table(output.select_cells(table), steps, target, overrides, training_table))
