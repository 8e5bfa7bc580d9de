"""Accuracy and fit time with default settings, beside default CatBoost.

    python -m benchmarks.accuracy [--recorded] [benchmark | design | unseen | TABLE...]

Each table is cut to 12,000 rows and split 70 to 30. The error is 1 - AUC for two classes, the log loss for
more, and the RMSE for numbers. A ratio is nearkin's error over CatBoost's, with 0.01 added to both for
classes. `--recorded` takes CatBoost's errors from the benchmark's index, and so measures no speedup.
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nearkin as nk
from benchmarks.environment import UnavailableError, get_shared_path
from benchmarks.harness import excluded_seconds
from benchmarks.legacy import catboost_peer
from benchmarks.legacy.client import call_in_worker
from benchmarks.public_tables import DESIGN, UNSEEN, Dataset
from nearkin.kernels.threads import resolve_thread_count

MAX_ROW_COUNT = 12_000
CLASS_ERROR_OFFSET = 0.01  # Without it, tables that are almost solved would dominate the ratios.
KNN_GRID = {"n_neighbors": [1, 3, 5, 9, 15, 31, 61], "weights": ["uniform", "distance"], "p": [1, 2]}


def fit_nearkin(X, y, is_classification):
    return (nk.Classifier() if is_classification else nk.Regressor()).fit(X, y)


def fit_grid_search(X, y, is_classification, cv=3, n_jobs=None):
    numeric_pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numeric_pipeline, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model = KNeighborsClassifier() if is_classification else KNeighborsRegressor()
    scoring = "roc_auc_ovr" if is_classification else "neg_mean_squared_error"
    search = GridSearchCV(model, KNN_GRID, scoring=scoring, cv=cv, n_jobs=n_jobs)
    return make_pipeline(encoder, search).fit(X, y)


def score_model(model, X, y, is_classification) -> float:
    if not is_classification:
        return root_mean_squared_error(y, model.predict(X))
    columns = zip(model.classes_, model.predict_proba(X).T, strict=True)
    return np.mean([roc_auc_score(y == label, probabilities) for label, probabilities in columns])


def read_benchmark_index() -> pd.DataFrame:
    return pd.read_csv(get_shared_path("benchmark/index.csv"), index_col="name")


def list_datasets(name: str) -> list[Dataset]:
    """Return the tables of a suite, or the one table of that name."""
    suites = {"design": DESIGN, "unseen": UNSEEN} | {dataset.name: [dataset] for dataset in DESIGN + UNSEEN}
    if name in suites:
        return suites[name]
    tasks = read_benchmark_index()["task"]
    return [
        Dataset(
            table, partial(pd.read_parquet, get_shared_path(f"benchmark/{table}.parquet")), "y", task != "reg"
        )
        for table, task in (tasks if name == "benchmark" else tasks[[name]]).items()
    ]


def split_dataset(dataset: Dataset) -> list:
    X, y = dataset.load_xy()
    if len(X) > MAX_ROW_COUNT:
        X, _, y, _ = train_test_split(X, y, train_size=MAX_ROW_COUNT, random_state=0)
    return train_test_split(
        X, y, test_size=0.3, random_state=0, stratify=y if dataset.is_classification else None
    )


def compute_error(y_true: pd.Series, estimates: np.ndarray) -> float:
    """`estimates` are numbers, or the probabilities of the sorted classes."""
    if estimates.ndim == 1:
        return root_mean_squared_error(y_true, estimates)
    return (
        1 - roc_auc_score(y_true, estimates[:, 1]) if estimates.shape[1] == 2 else log_loss(y_true, estimates)
    )


def time_call[Result](function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """Return the result and the seconds, without those spent passing data to the worker."""
    excluded_seconds.clear()
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start - sum(excluded_seconds)


def compare_learners(dataset: Dataset, is_recorded: bool) -> dict[str, float]:
    X_train, X_test, y_train, y_test = split_dataset(dataset)
    name, is_classification = dataset.name, dataset.is_classification
    model, seconds = time_call(fit_nearkin, X_train, y_train, is_classification)
    if is_classification:
        y_train, y_test = (pd.Index(model.classes_).get_indexer(y) for y in (y_train, y_test))
    error = compute_error(y_test, getattr(model, "predict_proba", model.predict)(X_test))
    if is_recorded:
        peer_error, peer_seconds = read_benchmark_index()["catboost"][name], np.nan
    else:
        X_train, X_test = map(catboost_peer.convert_categories, (X_train, X_test))
        threads = resolve_thread_count(None)
        arguments = name, X_train, y_train, is_classification, threads
        _, peer_seconds = time_call(call_in_worker, catboost_peer.fit_catboost, *arguments)
        peer_error = compute_error(
            y_test, call_in_worker(catboost_peer.predict_catboost, name, X_test, threads)
        )
    offset = CLASS_ERROR_OFFSET * is_classification
    return {
        "error": error,
        "peer_error": peer_error,
        "ratio": (error + offset) / (peer_error + offset),
        "seconds": seconds,
        "peer_seconds": peer_seconds,
        "class_count": len(model.classes_) if is_classification else 0,
    }


def print_summary(results: pd.DataFrame) -> None:
    ratios, binary = results["ratio"], results[results["class_count"] == 2]
    print(f"Geometric mean of the error ratios: {np.exp(np.log(ratios).mean()):.4f}")
    print(f"Wins: {(ratios < 1).sum()} of {len(ratios)}. Worst: {ratios.max():.3f}, on {ratios.idxmax()}")
    if len(binary):
        auc, peer_auc = 1 - binary[["error", "peer_error"]].mean()
        print(f"Mean binary AUC: {auc:.4f}. CatBoost's: {peer_auc:.4f}")
    if results["peer_seconds"].notna().all():
        speedups = results["peer_seconds"] / results["seconds"]
        total, mean = (
            results["peer_seconds"].sum() / results["seconds"].sum(),
            np.exp(np.log(speedups).mean()),
        )
        print(f"Fit speedup: {total:.1f}x in total, {mean:.1f}x typically, {speedups.min():.1f}x at worst")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["benchmark"])
    parser.add_argument("--recorded", action="store_true")
    options, results = parser.parse_args(), {}
    logging.disable(logging.WARNING)
    print(f"{'':20}", *map("{:>10}".format, ("nearkin", "CatBoost", "ratio", "seconds", "CatBoost")))
    for dataset in (dataset for name in options.names for dataset in list_datasets(name)):
        try:
            results[dataset.name] = compare_learners(dataset, options.recorded)
        except (UnavailableError, ImportError) as error:
            print(f"{dataset.name:20} skipped: {error}")
            continue
        print(
            f"{dataset.name:20}",
            *map("{:10.4g}".format, list(results[dataset.name].values())[:-1]),
            flush=True,
        )
    if results:
        print_summary(pd.DataFrame.from_dict(results, orient="index"))


if __name__ == "__main__":
    main()
