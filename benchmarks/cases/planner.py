"""The planner against each method that it could have chosen. The limit is 1.3 times the best."""

from functools import partial

import numpy as np

from benchmarks.checks import expect_exact_neighbors
from benchmarks.contenders import use_nearkin
from benchmarks.dense_data import make_clustered, make_gaussian, make_repeated, make_uniform
from benchmarks.harness import Case


def make_manifold(row_count, column_count, query_count):
    """Many columns, with an intrinsic dimension of four."""
    mixing = np.random.default_rng(7).standard_normal((4, column_count))
    return tuple(np.sin(points @ mixing) for points in make_uniform(row_count, 4, query_count))


def make_case(make_data, row_count, column_count, query_count, k=10, metric="euclidean") -> Case:
    distribution = make_data.__name__.removeprefix("make_")
    return Case(
        f"{metric}, {distribution} {row_count:,} x {column_count}, {query_count:,} queries, k={k}",
        partial(make_data, row_count, column_count, query_count),
        use_nearkin(k, metric),
        {method: use_nearkin(k, metric, method=method) for method in ("scan", "kdtree")},
        expect_exact_neighbors(metric.replace("manhattan", "cityblock")),
        target=1 / 1.3,
        rounds=2,
    )


CASES = [
    make_case(make_uniform, 200_000, 3, 20),
    make_case(make_uniform, 200_000, 3, 1000),
    make_case(make_uniform, 2000, 3, 50_000),
    make_case(make_uniform, 200_000, 8, 10_000, k=1),
    make_case(make_uniform, 200_000, 8, 3000, k=100),
    make_case(make_uniform, 10_000, 8, 20_000),
    make_case(make_gaussian, 100_000, 12, 5000),
    make_case(make_gaussian, 100_000, 12, 5000, k=1),
    make_case(make_gaussian, 50_000, 24, 1000),
    make_case(make_clustered, 100_000, 16, 10_000),
    make_case(make_clustered, 100_000, 64, 5000),
    make_case(make_repeated, 200_000, 8, 10_000),
    make_case(make_manifold, 100_000, 64, 10_000),
    make_case(make_uniform, 100_000, 6, 10_000, metric="manhattan"),
    make_case(make_uniform, 100_000, 12, 3000, metric="chebyshev"),
    make_case(make_gaussian, 100_000, 8, 10_000, metric="cosine"),
]
