"""`nearkin evaluate`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import (
    ColumnFlags,
    DistanceFlags,
    IdOption,
    JsonOption,
    ModelFlags,
    OutputOption,
    ReadFlags,
    RowWeightOption,
    SchedulerOption,
    SearchFlags,
    TaskOption,
    collect_keywords,
)
from nearkin.errors import InputError
lazy from nearkin.cli.dask_scheduler import ParquetSource, connect_to_scheduler
lazy from nearkin.cli.output import Output
lazy from nearkin.cli.render.summaries import print_evaluation
lazy from nearkin.evaluation.cross_validation import evaluate
lazy from nearkin.learn.model import load_model
lazy from nearkin.storage import is_saved_object


def run_evaluate(
    data: Annotated[
        str, Argument(metavar="DATA", help="A table, - for standard input, or a model to score on --test.")
    ],
    target: Annotated[
        list[str] | None,
        Option("--target", "-t", metavar="COL", help="The column to predict. Repeat it for several numbers."),
    ] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Score these rows instead of folds.")] = None,
    folds: Annotated[int | None, Option(metavar="N", help="The number of folds.", show_default="5")] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep rows with the same value in this column in one fold.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Predict each row from earlier rows only.")
    ] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Also measure the intervals or label sets for this coverage."),
    ] = None,
    task: TaskOption = None,
    id_column: IdOption = None,
    row_weight: RowWeightOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
    output_path: OutputOption = None,
    *,
    column_flags: ColumnFlags,
    model_flags: ModelFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """Estimate how well a column can be predicted.

    Every score is on rows that no part of the fit or its tuning has seen. Beside it is the baseline, which
    always predicts the majority class or the mean.

    \b
    Example:
      nearkin evaluate penguins.csv --target species
      nearkin evaluate penguins.csv --target body_mass_g --group island
      nearkin evaluate penguins.csv --target species --test later.csv -k 1 --metric euclidean
      nearkin evaluate penguins.nk --test later.csv --coverage 0.9
    """
    output, overrides = Output(output_path, data, test), column_flags.build_overrides(id_column)
    settings = collect_keywords(model_flags, distance_flags, search_flags, task=task, columns=overrides)
    read_test_table = None if test is None else partial(read_flags.read_table, test)
    evaluate_table = partial(
        evaluate, target=target, folds=folds, group=group, time=time, row_weight=row_weight, coverage=coverage
    )
    if is_saved_object(data):
        if test is None:
            raise InputError(
                f"{data} is a model, so it needs --test FILE. To cross-validate, give the table instead."
            )
        if scheduler:
            raise InputError(f"{data} is a model, which is scored locally. Omit --scheduler {scheduler}.")
        model = load_model(data).with_search_options(device=search_flags.device, n_jobs=search_flags.n_jobs)
        defaults = collect_keywords(ModelFlags(), DistanceFlags(), SearchFlags(), columns={})
        defaults |= {"device": search_flags.device, "n_jobs": search_flags.n_jobs}
        given = {name: value for name, value in settings.items() if value != defaults.get(name)}
        result = evaluate_table(table=model, test=read_test_table, **given)  # It rejects any that are given.
    elif scheduler:
        table, test_table = (
            None if path is None else ParquetSource(path, read_flags, output_path).make_table_task()
            for path in (data, test)
        )
        with connect_to_scheduler(scheduler, search_flags.n_jobs):
            settings["n_jobs"] = 1  # --jobs counts the workers
            result = evaluate_table(table=table, test=test_table, **settings)
    else:
        result = evaluate_table(
            table=read_flags.read_table(data, overrides), test=read_test_table, **settings
        )
    if as_json:
        output.write_json(result.table(), result.as_dict())
    else:
        output.write_summary(result.table(), partial(print_evaluation, result))
