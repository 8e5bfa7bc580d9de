"""Updating 100 rows of a model of 1M, against fitting it again. Each update may take 5% of the fit.

The time in Python includes the next prediction. The commands are whole processes that rewrite the file.
"""

import os
import shutil
import time
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.cases.growth import make_rows, measure_command
from benchmarks.environment import make_temporary_directory
from benchmarks.harness import Case, WithSetup, excluded_seconds

ROW_COUNT, UPDATED_COUNT, MAX_TIME_FRACTION = 1_000_000, 100, 0.05
TEXTBOOK_OPTIONS = {"n_neighbors": 5, "metric": "euclidean", "weights": "uniform"}


class Fit(NamedTuple):
    model: object
    seconds: float
    stored_rows: object
    new_rows: object


@cache
def fit_model(is_textbook):
    """Fit once for all cases, with warm kernels."""
    import polars as pl

    import nearkin as nk

    rows = pl.DataFrame(make_rows(ROW_COUNT + UPDATED_COUNT)).with_row_index("key")
    options = TEXTBOOK_OPTIONS if is_textbook else {}
    nk.Classifier(id="key", **options).fit(rows[:5000].drop("y"), rows["y"][:5000])
    start = time.perf_counter()
    model = nk.Classifier(id="key", **options).fit(rows[:ROW_COUNT].drop("y"), rows["y"][:ROW_COUNT])
    seconds = time.perf_counter() - start
    model.predict(rows[:UPDATED_COUNT])  # A model in use has built its search structure.
    return (Fit(model, seconds, rows[: ROW_COUNT : ROW_COUNT // UPDATED_COUNT], rows[ROW_COUNT:]),)


def report_fit_time(fit):
    """Charge the peer with the time of the one fit."""
    excluded_seconds.append(-fit.seconds)


def update_in_python(operation, fit):
    model, rows = type(fit.model).from_model(fit.model.model_), get_rows(operation, fit)
    if operation == "remove":
        model.remove(rows["key"])
    else:
        model.add(rows.drop("y"), rows["y"], replace=operation == "replace")
    model.predict(rows[:1])
    return model


def prepare_command(operation, fit):
    directory = make_temporary_directory()
    fit.model.save(directory / "fitted.nk")
    get_rows(operation, fit).write_csv(directory / "rows.csv")
    arguments = (
        "remove model.nk --from rows.csv" if operation == "remove" else "add model.nk rows.csv --replace"
    )

    def run_command():
        start = time.perf_counter()
        shutil.copy(directory / "fitted.nk", directory / "model.nk")
        os.sync()  # Otherwise the command's fsync may wait for the copy too.
        excluded_seconds.append(time.perf_counter() - start)
        measure_command(arguments, directory)
        return directory / "model.nk"

    return run_command


def get_rows(operation, fit):
    return fit.new_rows if operation == "add" else fit.stored_rows


def check_update(operation, result, _, fit):
    """Each updated row is its own nearest neighbor under a new number, or is no longer a neighbor."""
    import nearkin as nk

    model, rows = result if isinstance(result, nk.Classifier) else nk.load(result), get_rows(operation, fit)
    nearest = model.kneighbors(rows, 1, return_distance=False)[:, 0]
    if operation == "remove":
        assert not np.isin(nearest, rows["key"]).any()
    else:
        assert nearest.tolist() == list(range(ROW_COUNT, ROW_COUNT + UPDATED_COUNT))


def make_case(operation, is_command, is_textbook=False):
    return Case(
        f"{'nearkin ' * is_command}{operation}, {UPDATED_COUNT} of {ROW_COUNT:,} rows"
        + ", textbook model" * is_textbook,
        partial(fit_model, is_textbook),
        WithSetup(partial(prepare_command, operation))
        if is_command
        else partial(update_in_python, operation),
        {"a new fit": report_fit_time},
        partial(check_update, operation),
        target=None if is_command else 1 / MAX_TIME_FRACTION,
        rounds=1 if is_command else 3,
    )


CASES = [
    *(make_case(operation, False) for operation in ("add", "replace", "remove")),
    *(make_case(operation, True) for operation in ("add", "remove")),
    *(make_case(operation, False, is_textbook=True) for operation in ("add", "remove")),
]
