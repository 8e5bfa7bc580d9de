"""The coverage of 90% intervals and label sets, on complete queries and with a third of the columns blank.

    python -m benchmarks.calibration [--directory DIRECTORY] [TABLE...]

The directory holds `index.csv`, with the columns `name` and `task`, and a Parquet file for each table, whose
target is `y`. Each table is split 70 to 30. The error is the RMSE or the log loss, and the error ratio
compares the blanked queries with a fit on the remaining columns.
"""

import argparse
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import nearkin as nk

DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "benchmark"
COVERAGE = 0.9
MIN_CLASS_ROWS = 50


class Scores(NamedTuple):
    error: float
    coverage: float
    min_class_coverage: float  # among the classes with `MIN_CLASS_ROWS` test rows; NaN in regression


def compute_scores(model: nk.Classifier | nk.Regressor, X: pl.DataFrame, y: pl.Series) -> Scores:
    result, y_true = model.predict_table(X, COVERAGE), y.to_numpy()
    if isinstance(model, nk.Regressor):
        predictions, lower, upper = result.to_numpy().T
        is_covered = (lower <= y_true) & (y_true <= upper)
        return Scores(np.sqrt(np.mean((predictions - y_true) ** 2)), is_covered.mean(), np.nan)
    is_covered = np.array(
        [label in labels for label, labels in zip(y, result["labels"].to_list(), strict=True)]
    )
    is_class = y_true[:, None] == model.classes_
    probabilities = (result.drop("prediction", "labels").to_numpy() * is_class).sum(axis=1)
    class_coverages = [is_covered[rows].mean() for rows in is_class.T if rows.sum() >= MIN_CLASS_ROWS]
    return Scores(-np.log(probabilities.clip(1e-15)).mean(), is_covered.mean(), min(class_coverages))


def measure_table(table: pl.DataFrame, is_regression: bool) -> list[float]:
    rng, estimator = np.random.default_rng(0), nk.Regressor if is_regression else nk.Classifier
    train, test = (table[rows] for rows in np.split(rng.permutation(len(table)), [len(table) * 7 // 10]))
    X, queries = train.drop("y"), test.drop("y")
    blank_names = rng.choice(X.columns, X.width // 3, replace=False).tolist()
    model = estimator().fit(X, train["y"])
    complete = compute_scores(model, queries, test["y"])
    blanked_queries = queries.with_columns(pl.lit(None, X[name].dtype).alias(name) for name in blank_names)
    blanked = compute_scores(model, blanked_queries, test["y"])
    refitted = compute_scores(estimator().fit(X.drop(blank_names), train["y"]), queries, test["y"])
    return [*complete, *blanked[1:], blanked.error / refitted.error]


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    arguments = parser.parse_args()
    if not (index_path := arguments.directory / "index.csv").exists():
        print(f"Skipped: {index_path} does not exist.")
        return
    logging.getLogger("nearkin").setLevel(logging.ERROR)
    print("| Table | Error | Coverage | Worst class | Blanked: coverage | Worst class | Error ratio |")
    print("|---" * 7 + "|")
    for name, task in pl.read_csv(index_path).select("name", "task").iter_rows():
        if name in arguments.tables or not arguments.tables:
            figures = measure_table(pl.read_parquet(arguments.directory / f"{name}.parquet"), task == "reg")
            cells = ("" if np.isnan(figure) else f"{figure:.3f}" for figure in figures)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_benchmark()
