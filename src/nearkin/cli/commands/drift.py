"""`nearkin drift`."""

from functools import partial
from typing import Annotated

from typer import Exit, Option

from nearkin.cli.options import (
    DataArgument,
    JobsOption,
    ModelArgument,
    OutputOption,
    ReadFlags,
    collect_keywords,
)
lazy from nearkin.cli.output import Output
lazy from nearkin.cli.render.summaries import print_drift
lazy from nearkin.learn.drift.detection import detect_drift
lazy from nearkin.learn.model import load_model

DRIFT_EXIT_STATUS = 3


def run_drift(
    model_path: ModelArgument,
    data: DataArgument,
    significance: Annotated[
        float | None,
        Option(metavar="FRACTION", help="The probability of any false alarm.", show_default="0.02"),
    ] = None,
    output_path: OutputOption = None,
    n_jobs: JobsOption = None,
    *,
    read_flags: ReadFlags,
) -> None:
    """Compare new rows with a model's training rows, column by column.

    The columns that have drifted come first, the most important on top. The exit status is 3 if there is one.

    \b
    Example:
      nearkin drift penguins.nk later.csv
    """
    output, model = Output(output_path, model_path, data), load_model(model_path)
    table = read_flags.read_table(data, like=model.schema)
    model = model.with_search_options(n_jobs=n_jobs)
    result = detect_drift(model, table, **collect_keywords(significance=significance))
    output.write_summary(result, partial(print_drift, result))
    if result["is_drifted"].any():
        raise Exit(DRIFT_EXIT_STATUS)
