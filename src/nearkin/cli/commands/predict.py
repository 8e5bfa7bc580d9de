"""`nearkin predict`."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import (
    DataArgument,
    DeviceOption,
    FilterFlags,
    IdOption,
    JobsOption,
    OutputOption,
    ReadFlags,
    SchedulerOption,
)
from nearkin.errors import InputError
from nearkin.formatting import format_count
lazy from nearkin.cli.dask_scheduler import ParquetSource, stream_predictions
lazy from nearkin.cli.output import Output
lazy from nearkin.cli.render.explanations import print_explanations
lazy from nearkin.cli.render.terminal import print_message
lazy from nearkin.files.write import check_not_input
lazy from nearkin.learn.contributions import append_contributions
lazy from nearkin.learn.explain import iter_explanations
lazy from nearkin.learn.model import load_model
lazy from nearkin.learn.predict import append_predictions
lazy from nearkin.learn.query_checks import check_queries
lazy from nearkin.plot.subjects.content import ReportOptions
lazy from nearkin.plot.subjects.document import write_subject_report

PAGE_SUFFIXES = (".html", ".xlsx")


def run_predict(
    model_path: Annotated[str, Argument(metavar="MODEL", help="A file that `nearkin fit` wrote.")],
    data: DataArgument,
    output_path: OutputOption = None,
    explain: Annotated[
        bool, Option("--explain", help="List the training rows behind each prediction instead.")
    ] = False,
    contributions: Annotated[
        bool, Option("--contributions", help="Add each column's contribution to the prediction.")
    ] = False,
    top: Annotated[
        int, Option(metavar="N", help="The number of neighbors to list per row, or 0 for all.")
    ] = 5,
    coverage: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Add prediction intervals or label sets with this coverage."),
    ] = None,
    far: Annotated[bool, Option("--far", help="Flag the rows that are far from all training rows.")] = False,
    prefix: Annotated[str, Option(metavar="TEXT", help="A prefix for the names of the new columns.")] = "",
    id_column: IdOption = None,
    recall: Annotated[
        float | None,
        Option(metavar="FRACTION", help="The fraction of true neighbors to find.", show_default="as fitted"),
    ] = None,
    device: DeviceOption = "cpu",
    n_jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    *,
    filter_flags: FilterFlags,
    read_flags: ReadFlags,
) -> None:
    """Predict with a saved model.

    Writes the input's columns, then `prediction` and, for classes, a `p_<label>` for each. Columns are
    matched by name. The input may be larger than memory.

    With --explain, -o FILE.html or FILE.xlsx writes a printable page for each row: the prediction, the
    nearest training rows with their adjustments, and the contributions.

    \b
    Example:
      nearkin predict penguins.nk new.csv -o predictions.csv
      nearkin predict penguins.nk new.csv --explain --top 3
      nearkin predict penguins.nk new.csv --coverage 0.9 --far
      nearkin predict penguins.nk new.csv --explain --coverage 0.9 -o explanations.html
    """
    suffix = Path(output_path or "").suffix.lower()
    writes_pages = explain and suffix in PAGE_SUFFIXES
    if writes_pages and (prefix or scheduler):
        raise InputError(f"--explain -o {output_path} cannot be combined with --prefix or --scheduler.")
    if explain and not writes_pages and (coverage is not None or far or prefix or contributions):
        raise InputError(
            "--explain cannot be combined with --coverage, --far, --contributions or --prefix in a plain "
            "table. Run it separately, or write a page for each row with -o FILE.html or -o FILE.xlsx."
        )
    if suffix == ".html" and not explain:
        raise InputError(f"-o {output_path} writes a page of explanations for each row. Add --explain.")
    row_filter = filter_flags.build_filter()
    output = Output(None if writes_pages else output_path, model_path, data)
    model = load_model(model_path)
    recall = model.settings.recall if recall is None else recall
    model = model.with_search_options(recall=recall, device=device, n_jobs=n_jobs)
    if writes_pages and output_path:
        check_not_input(output_path, [model_path, data])
        subjects = map(partial(check_queries, model), read_flags.read_batches(data, like=model.schema))
        options = ReportOptions(top or None, coverage, id_column, row_filter, filter_flags.where)
        page_count = write_subject_report(
            model, subjects, options, output_path, as_workbook=suffix == ".xlsx"
        )
        print_message(f"Wrote {format_count(page_count, 'page')} to {output_path}.")
        return
    predict_batches = (
        partial(iter_explanations, top=top or None, id=id_column, row_filter=row_filter)
        if explain
        else partial(
            append_contributions if contributions else append_predictions,
            prefix=prefix,
            coverage=coverage,
            far=far,
            row_filter=row_filter,
        )
    )
    first_batch = None
    if scheduler:
        parquet_source = ParquetSource(data, read_flags, output_path)
        frames = stream_predictions(
            scheduler, model, parquet_source, predict_batches, "query" if explain else None
        )
    else:
        tables = map(partial(check_queries, model), read_flags.read_batches(data, like=model.schema))
        batches = map(output.select_cells, tables)
        first_batch = next(batches) if output.is_terminal else None
        frames = predict_batches(model, batches if first_batch is None else chain([first_batch], batches))

    if not output.is_terminal:
        output.write_batches(frames)
    elif explain:
        print_explanations(model, next(frames), first_batch)
    else:
        frame = next(frames)
        start = next(
            index for index, name in enumerate(frame.columns) if name.startswith(f"{prefix}prediction")
        )
        output.write_frame(frame, priority_columns=frame.columns[start:])
        if next(frames, None) is not None:
            print_message("Only the first batch of the data was predicted.")
