"""Radius votes, graphs, multilabel targets and imputation, against `sklearn.neighbors` and `KNNImputer`."""

import warnings
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.impute import KNNImputer

import nearkin as nk
from benchmarks.harness import Case
from nearkin.log import mute_messages

MAX_SERIAL_ROW_COUNT = 1000  # Starting threads takes scikit-learn longer than such a job.


def make_clusters(row_count: int, column_count: int, query_count: int, neighbor_count: int = 30):
    """Return rows, queries, and the radius that holds `neighbor_count` rows around a median query."""
    rng = np.random.default_rng(0)
    centers = 2 * rng.standard_normal((10, column_count))
    points = centers[rng.integers(10, size=row_count + query_count)]
    points += rng.standard_normal(points.shape)
    X, queries = points[:row_count], points[row_count:]
    return X, queries, float(np.median(np.sort(cdist(queries[:20], X))[:, neighbor_count]))


def get_job_count(X: np.ndarray) -> int:
    return 1 if len(X) <= MAX_SERIAL_ROW_COUNT else -1


def check_equal(actual, reference, *_):
    np.testing.assert_allclose(actual, reference, atol=1e-7)


def check_graph(actual, reference, *_):
    assert actual.nnz == reference.nnz and abs(actual - reference).max() < 1e-6


def make_radius_case(task: str, row_count: int, column_count: int, query_count: int) -> Case:
    """A classifier returns probabilities, since the two libraries break a tied vote differently."""
    options = {"outlier_label": "most_frequent"} if task == "Classifier" else {}

    def predict_within(estimator, X, queries):
        y = X[:, :3].sum(axis=1)
        if task == "Classifier":
            return estimator.fit(X, np.digitize(y, [-2, 2])).predict_proba(queries)
        with warnings.catch_warnings(action="ignore"), mute_messages():  # Both warn of empty neighborhoods.
            return estimator.fit(X, y).predict(queries)

    peer_class = getattr(neighbors, f"RadiusNeighbors{task}")
    return Case(
        f"radius {task}, {row_count:,} x {column_count}, fit and predict {query_count:,}",
        partial(make_clusters, row_count, column_count, query_count, min(30, row_count // 20)),
        lambda X, queries, radius: predict_within(getattr(nk, task)(radius=radius, **options), X, queries),
        {
            "scikit-learn": lambda X, queries, radius: predict_within(
                peer_class(radius, n_jobs=get_job_count(X), **options), X, queries
            )
        },
        check_equal,
        target=2,
        rounds=2,
    )


def make_graph_case(method: str, row_count: int, column_count: int) -> Case:
    def build_graph(estimator_class, X, _, radius):
        estimator = estimator_class(n_neighbors=15, radius=radius, n_jobs=get_job_count(X))
        return getattr(estimator.fit(X), method)(mode="distance")

    return Case(
        f"{method}, {row_count:,} x {column_count}",
        partial(make_clusters, row_count, column_count, 20, 15),
        partial(build_graph, nk.NeighborsTransformer),
        {"scikit-learn": partial(build_graph, neighbors.NearestNeighbors)},
        check_graph,
        target=2,
        rounds=2,
    )


def make_multilabel_case(row_count: int, column_count: int, label_count: int, query_count: int) -> Case:
    def make_data():
        X, queries, _ = make_clusters(row_count, column_count, query_count)
        scores = X @ np.random.default_rng(1).standard_normal((column_count, label_count))
        return X, (scores > np.quantile(scores, 0.8, axis=0)).astype(int), queries

    return Case(
        f"{label_count} labels, {row_count:,} x {column_count}, fit and predict {query_count:,}",
        make_data,
        lambda X, y, queries: (
            nk.Classifier(5, metric="euclidean", weights="uniform").fit(X, y).predict(queries)
        ),
        {
            "scikit-learn": lambda X, y, queries: (
                neighbors.KNeighborsClassifier(n_jobs=get_job_count(X)).fit(X, y).predict(queries)
            )
        },
        check_equal,
        target=2,
        rounds=2,
    )


def make_imputer_case(row_count: int, column_count: int) -> Case:
    def make_data():
        X = make_clusters(row_count, column_count, 20)[0]
        return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)

    return Case(
        f"Imputer under nan_euclidean, {row_count:,} x {column_count}",
        make_data,
        lambda X: nk.Imputer(5, metric="nan_euclidean").fit_transform(X),
        {"KNNImputer": lambda X: KNNImputer().fit_transform(X)},
        check_equal,
        target=2,
        rounds=1,
    )


CASES = [
    make_radius_case("Classifier", 100, 4, 100),
    make_radius_case("Classifier", 100_000, 4, 20_000),
    make_radius_case("Regressor", 20_000, 50, 5000),
    make_graph_case("kneighbors_graph", 200, 4),
    make_graph_case("kneighbors_graph", 15_000, 50),
    make_graph_case("radius_neighbors_graph", 200, 4),
    make_graph_case("radius_neighbors_graph", 50_000, 3),
    make_multilabel_case(200, 10, 5, 100),
    make_multilabel_case(20_000, 50, 50, 5000),
    make_imputer_case(200, 10),
    make_imputer_case(5000, 20),
]
