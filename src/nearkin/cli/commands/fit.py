"""`nearkin fit`."""

from typing import Annotated, cast

from typer import Option

from nearkin.cli.options import (
    ColumnFlags,
    DataArgument,
    DistanceFlags,
    IdOption,
    ModelFlags,
    ReadFlags,
    RowWeightOption,
    SchedulerOption,
    SearchFlags,
    TargetsOption,
    TaskOption,
    collect_keywords,
    parse_assignments,
)
from nearkin.errors import InputError
lazy from nearkin.cli.dask_scheduler import ParquetSource, connect_to_scheduler, fit_from_parquet
lazy from nearkin.cli.file_lock import lock_saved_file
lazy from nearkin.cli.render.summaries import print_model_summary
lazy from nearkin.columns import Task
lazy from nearkin.files import check_not_input, has_table_suffix
lazy from nearkin.learn.metadata import Provenance
lazy from nearkin.learn.model import Model
lazy from nearkin.learn.problem import PredictionProblem
lazy from nearkin.learn.settings import Settings
lazy from nearkin.storage import save_object


def run_fit(
    data: DataArgument,
    target: TargetsOption,
    output_path: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    task: TaskOption = None,
    id_column: IdOption = None,
    keep_columns: Annotated[
        list[str] | None,
        Option(
            "--keep-column", metavar="COL", help="Store an unused column, for --explain. Repeat it for more."
        ),
    ] = None,
    row_weight: RowWeightOption = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COL", help="During tuning, keep rows with the same value in this column in one fold."
        ),
    ] = None,
    metadata_assignments: Annotated[
        list[str] | None,
        Option("--metadata", metavar="KEY=TEXT", help="An entry for `nearkin info`. Repeat it for more."),
    ] = None,
    scheduler: SchedulerOption = None,
    *,
    column_flags: ColumnFlags,
    model_flags: ModelFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """Fit a model that predicts a column, and save it.

    The model file contains the used columns of the training rows, so share it only with those who may see
    them.

    \b
    Example:
      nearkin fit penguins.csv --target species -o penguins.nk
    """
    if output_path == "-":
        raise InputError(
            "A model cannot be written to standard output. Give -o a file name, such as model.nk."
        )
    check_not_input(output_path, [data])
    parquet_source = ParquetSource(data, read_flags, output_path) if scheduler else None
    if has_table_suffix(output_path):
        raise InputError(
            f"{output_path} has the extension of a table, but `fit` writes a model. Use a name such as "
            "model.nk, and get predictions from it with `nearkin predict`."
        )
    metadata = parse_assignments(metadata_assignments, "--metadata", "owner=risk")
    Provenance().add_user_metadata(metadata)  # It fails before the work.
    keywords = collect_keywords(model_flags, distance_flags, search_flags)
    settings = Settings(
        id=id_column, keep_columns=keep_columns, columns=column_flags.build_overrides(), **keywords
    )
    task = cast("Task | None", task)  # The library validates it.
    if scheduler and parquet_source:
        with connect_to_scheduler(scheduler, search_flags.n_jobs):
            model = fit_from_parquet(parquet_source, target, settings, task, row_weight, group).to_storable()
            _save_model(output_path, model, metadata)  # The workers still hold the indexed rows.
    else:
        table = read_flags.read_table(data, column_flags.build_overrides(id_column))
        problem = PredictionProblem.from_table(table, target, settings, task, row_weight, group)
        model = problem.fit().to_storable()
        _save_model(output_path, model, metadata)
    print_model_summary(model, output_path)


def _save_model(path: str, model: Model, metadata: dict[str, str]) -> None:
    with lock_saved_file(path):  # An update in progress would overwrite the new model.
        save_object(path, model.with_user_metadata(metadata))
