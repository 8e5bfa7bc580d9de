"""Fitting and predicting, by default and with fixed settings. `benchmarks.accuracy` compares the scores."""

import sys
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from sklearn import neighbors
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import nearkin as nk
from benchmarks.accuracy import fit_grid_search, fit_nearkin, score_model
from benchmarks.dense_data import load_fashion, read_fashion_file
from benchmarks.environment import (
    NEARKIN_COMMAND,
    get_shared_path,
    get_thread_count,
    make_temporary_directory,
    run_command,
)
from benchmarks.harness import Case, WithSetup
from benchmarks.legacy import catboost_peer
from benchmarks.legacy.client import call_in_worker
from benchmarks.public_tables import DESIGN, from_rdatasets
from benchmarks.tables_data import make_labeled_table

# Of shared/data/benchmark: numbers alone, mostly numbers, and mostly categories.
SERVING_TABLES = {"protein": False, "credit_default": True, "used_cars_india": False}  # is_classification
SINGLE_QUERY_COUNT, BATCH_QUERY_COUNT = 300, 20_000
ROW_CONVERTERS = {
    "dict": lambda rows: rows.to_dict("records"),
    "pandas": lambda rows: [rows.iloc[[row]] for row in range(len(rows))],
    "Polars": lambda rows: list(pl.from_pandas(rows).iter_slices(1)),
}
# Numbers only, since CatBoost's statistics of categories would make the case take minutes.
FLIGHT_COLUMNS = ["month", "day", "sched_dep_time", "sched_arr_time", "flight", "distance"]
FLIGHT_COUNT, TEST_FLIGHT_COUNT, LATE_MINUTES = 100_000, 10_000, 15
BOOSTING_SCRIPT = """
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

train, new = (pd.read_csv(name) for name in sys.argv[1:3])
y = train.pop("outcome")
dtypes = {name: train[name].astype("category").dtype for name in train.select_dtypes(exclude="number")}
model = HistGradientBoostingClassifier().fit(train.astype(dtypes), y)
new["p_yes"] = model.predict_proba(new[train.columns].astype(dtypes))[:, 1]
new.to_csv(sys.argv[3], index=False)
"""


def split_public_table(name: str, row_count: int):
    dataset = next(dataset for dataset in DESIGN if dataset.name == name)
    X, y = dataset.load_xy()
    order = np.random.default_rng(0).permutation(len(X))
    train, test = order[:row_count], order[row_count : row_count + 3000]
    return X.iloc[train], y.iloc[train], dataset.is_classification, X.iloc[test], y.iloc[test]


def check_scores(actual, reference, X, y, is_classification, X_test, y_test):
    score, reference_score = (
        score_model(model, X_test, y_test, is_classification) for model in (actual, reference)
    )
    assert score > reference_score - 0.01 if is_classification else score < 1.02 * reference_score
    return f"{'AUC' if is_classification else 'RMSE'} {score:.5g} against {reference_score:.5g}"


def make_tuning_case(name: str, row_count: int) -> Case:
    return Case(
        f"fit {name}, {row_count:,} rows",
        partial(split_public_table, name, row_count),
        lambda X, y, is_classification, *_: fit_nearkin(X, y, is_classification),
        {"GridSearchCV": lambda X, y, is_classification, *_: fit_grid_search(X, y, is_classification, 5, -1)},
        check_scores,
        target=10,
        rounds=1,
    )


def split_flights():
    X, delays = from_rdatasets("nycflights13/flights", "arr_delay", False).load_xy()
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [FLIGHT_COUNT])
    test, X, is_late = test[:TEST_FLIGHT_COUNT], X[FLIGHT_COLUMNS], (delays > LATE_MINUTES).to_numpy(int)
    return X.iloc[train], is_late[train], X.iloc[test], is_late[test]


def fit_catboost_on_flights(X, y, *_):
    """Return the model's `predict_proba`, as the other contenders do."""
    call_in_worker(catboost_peer.fit_catboost, "flights", X, y, True, get_thread_count())
    return lambda rows: call_in_worker(catboost_peer.predict_catboost, "flights", rows, get_thread_count())


def check_log_losses(actual, reference, X, y, X_test, y_test):
    loss, reference_loss = (log_loss(y_test, predict_proba(X_test)) for predict_proba in (actual, reference))
    assert loss < 1.02 * reference_loss
    return f"log loss {loss:.4f} against {reference_loss:.4f}"


def make_linear_task(task: str, row_count: int, column_count: int, query_count: int):
    points = np.random.default_rng(0).standard_normal((row_count + query_count, column_count))
    y = points[:row_count, :3].sum(axis=1)
    return points[:row_count], (y > 0).astype(int) if task == "Classifier" else y, points[row_count:]


def make_textbook_case(task: str, row_count: int, column_count: int, query_count: int, singly=False) -> Case:
    """A uniform vote of five neighbors. Queries that come `singly` go to a model that is already fitted."""

    def make_contender(make_estimator):
        def set_up(X, y, queries):
            model = make_estimator().fit(X, y)
            return lambda: np.concatenate([model.predict(row[None]) for row in queries])

        return (
            WithSetup(set_up) if singly else lambda X, y, queries: make_estimator().fit(X, y).predict(queries)
        )

    workload = f"predict {query_count:,} singly" if singly else f"fit and predict {query_count:,}"
    n_jobs = -1 if query_count > 1000 else 1  # Starting threads takes scikit-learn longer than a small job.
    return Case(
        f"textbook {task}, {row_count:,} x {column_count}, {workload}",
        partial(make_linear_task, task, row_count, column_count, query_count),
        make_contender(lambda: getattr(nk, task)(5, metric="euclidean", weights="uniform")),
        {"scikit-learn": make_contender(partial(getattr(neighbors, f"KNeighbors{task}"), 5, n_jobs=n_jobs))},
        lambda actual, reference, *_: np.testing.assert_allclose(actual, reference, atol=1e-12),
        target=2 if row_count > 1000 else 1,
        rounds=2,
    )


class ServingTask(NamedTuple):
    """A default model of 70% of a table, and the other rows. CatBoost's model is in the worker, by `name`."""

    name: str
    model: nk.Classifier | nk.Regressor
    queries: pd.DataFrame
    y_true: np.ndarray

    @property
    def predict(self):
        return getattr(self.model, "predict_proba", self.model.predict)


@cache
def fit_serving_models(name: str) -> ServingTask:
    X = pd.read_parquet(get_shared_path(f"benchmark/{name}.parquet")).sample(frac=1, random_state=0)
    y, train_count, is_classification = X.pop("y").to_numpy(), len(X) * 7 // 10, SERVING_TABLES[name]
    train = catboost_peer.convert_categories(X[:train_count]), y[:train_count]
    call_in_worker(catboost_peer.fit_catboost, name, *train, is_classification, get_thread_count())
    model = fit_nearkin(X[:train_count], y[:train_count], is_classification)
    return ServingTask(name, model, X[train_count:].reset_index(drop=True), y[train_count:])


def select_serving_queries(name: str, query_count: int) -> tuple[ServingTask]:
    task = fit_serving_models(name)
    rows = np.arange(query_count) % len(task.queries)
    return (task._replace(queries=task.queries.iloc[rows].reset_index(drop=True), y_true=task.y_true[rows]),)


def check_predictions(actual, reference, task):
    """The rows of a batch must get the same predictions, and the error must be near CatBoost's."""
    np.testing.assert_array_equal(
        actual[:SINGLE_QUERY_COUNT], task.predict(task.queries[:SINGLE_QUERY_COUNT])
    )
    compute_error = log_loss if SERVING_TABLES[task.name] else root_mean_squared_error
    error, reference_error = compute_error(task.y_true, actual), compute_error(task.y_true, reference)
    assert error < 1.2 * reference_error
    return f"error {error:.4g} against {reference_error:.4g}"


def make_latency_case(name: str, container: str) -> Case:
    def set_up(task):
        predict, rows = task.predict, ROW_CONVERTERS[container](task.queries)
        return lambda: np.concatenate([predict(row) for row in rows])

    def set_up_catboost(task):
        convert = ROW_CONVERTERS["dict" if container == "dict" else "pandas"]
        rows = convert(catboost_peer.convert_categories(task.queries))
        return partial(call_in_worker, catboost_peer.predict_catboost_singly, name, rows)

    return Case(
        f"predict {name}, {SINGLE_QUERY_COUNT} rows singly from {container}",
        partial(select_serving_queries, name, SINGLE_QUERY_COUNT),
        WithSetup(set_up),
        {"CatBoost": WithSetup(set_up_catboost)},
        check_predictions,
        target=1,
        rounds=2,
    )


def make_throughput_case(name: str) -> Case:
    def set_up_catboost(task):
        queries = catboost_peer.convert_categories(task.queries)
        return partial(call_in_worker, catboost_peer.predict_catboost, name, queries, get_thread_count())

    return Case(
        f"predict {name}, batch of {BATCH_QUERY_COUNT:,}",
        partial(select_serving_queries, name, BATCH_QUERY_COUNT),
        lambda task: task.predict(task.queries),
        {"CatBoost": WithSetup(set_up_catboost)},
        check_predictions,
        target=0.5,
        rounds=2,
    )


def load_labeled_fashion():
    labels = (read_fashion_file(f"{part}-labels-idx1-ubyte.gz", 8) for part in ("train", "t10k"))
    return *load_fashion(np.uint8), *labels


def predict_with_scikit_learn(X_train, X_test, y_train, _):
    model = neighbors.KNeighborsClassifier().fit(X_train.astype(np.float32), y_train)
    return model.predict(X_test.astype(np.float32))


def check_accuracy(actual, reference, X_train, X_test, y_train, y_test):
    accuracy, reference_accuracy = (actual == y_test).mean(), (reference == y_test).mean()
    assert accuracy >= reference_accuracy
    return f"accuracy {accuracy:.4f} against {reference_accuracy:.4f}"


def write_million_rows():
    directory = make_temporary_directory()
    make_labeled_table(1_000_000, 0).write_csv(directory / "train.csv")
    make_labeled_table(100_000, 1).write_csv(directory / "new.csv")
    return directory


def run_nearkin_commands(directory):
    model_path, output_path = directory / "model.nk", directory / "nearkin.csv"
    run_command(*NEARKIN_COMMAND, "fit", directory / "train.csv", "--target", "outcome", "-o", model_path)
    run_command(*NEARKIN_COMMAND, "predict", model_path, directory / "new.csv", "-o", output_path)
    return output_path


def run_boosting_script(directory):
    paths = [directory / name for name in ("train.csv", "new.csv", "boosting.csv")]
    run_command(sys.executable, "-c", BOOSTING_SCRIPT, *paths)
    return paths[-1]


def check_prediction_files(actual_path, reference_path, directory):
    tables = map(pl.read_csv, (actual_path, reference_path))
    auc, reference_auc = (roc_auc_score(table["outcome"] == "yes", table["p_yes"]) for table in tables)
    assert auc > reference_auc - 0.02
    return f"AUC {auc:.4f} against {reference_auc:.4f}"


CASES = [
    make_textbook_case("Classifier", 100, 4, 100),
    make_textbook_case("Classifier", 10_000, 300, 5000),
    make_textbook_case("Regressor", 10_000, 30, 10_000),
    make_textbook_case("Regressor", 200_000, 4, 20_000),
    make_textbook_case("Classifier", 10_000, 4, 300, singly=True),
    make_textbook_case("Regressor", 10_000, 300, 300, singly=True),
    *(make_latency_case(name, container) for name in SERVING_TABLES for container in ROW_CONVERTERS),
    *(make_throughput_case(name) for name in SERVING_TABLES),
    make_tuning_case("adult", 5_000),
    make_tuning_case("california_housing", 5_000),
    make_tuning_case("california_housing", 17_000),
    Case(
        f"fit flights, {FLIGHT_COUNT:,} rows",
        split_flights,
        lambda X, y, *_: nk.Classifier().fit(X, y).predict_proba,
        {
            "histogram boosting": lambda X, y, *_: (
                HistGradientBoostingClassifier(random_state=0).fit(X, y).predict_proba
            ),
            "CatBoost": fit_catboost_on_flights,
        },
        check_log_losses,
        target=1 / 5,
        rounds=1,
    ),
    Case(
        "Fashion-MNIST, fit and predict",
        load_labeled_fashion,
        lambda X_train, X_test, y_train, _: nk.Classifier().fit(X_train, y_train).predict(X_test),
        {"scikit-learn": predict_with_scikit_learn},
        check_accuracy,
        target=1,
        rounds=1,
    ),
    Case(
        "nearkin fit on 1M x 20, predict 100,000",
        write_million_rows,
        run_nearkin_commands,
        {"histogram boosting": run_boosting_script},
        check_prediction_files,
        target=1 / 5,
        memory_limit=2000,
        rounds=0,
    ),
]
