"""Exact search in few columns, where trees do best: building and searching together."""

from functools import partial

import numpy as np

import nearkin as nk
from benchmarks.checks import expect_exact_neighbors
from benchmarks.contenders import (
    build_faiss_flat,
    build_nearkin_search,
    list_tree_peers,
    use_faiss_flat,
    use_intelex,
    use_nearkin,
    use_scikit_learn,
    use_single_queries,
)
from benchmarks.dense_data import make_clustered, make_gaussian, make_repeated, make_uniform
from benchmarks.environment import get_thread_count
from benchmarks.harness import Case


def make_locations():
    rng = np.random.default_rng(5)
    latitudes = np.degrees(np.arcsin(rng.uniform(-1, 1, 1_100_000)))
    points = np.column_stack([latitudes, rng.uniform(-180, 180, 1_100_000)])
    return points[:1_000_000], points[1_000_000:]


def compute_kilometers(queries, items):
    from sklearn.metrics.pairwise import haversine_distances

    return 6371.0088 * haversine_distances(np.radians(queries), np.radians(items))


def search_ball_tree(items, queries):
    return use_scikit_learn(10, algorithm="ball_tree", metric="haversine")(
        np.radians(items), np.radians(queries)
    )


def search_nearkin_radius(items, queries, radius):
    return nk.Index(items).within(queries, radius)[1]


def search_scipy_radius(items, queries, radius):
    from scipy.spatial import KDTree

    return KDTree(items, balanced_tree=False).query_ball_point(queries, radius, workers=-1)


def search_nanoflann_radius(items, queries, radius):
    from pynanoflann import KDTree

    tree = KDTree(radius=radius)
    tree.fit(items)
    return tree.radius_neighbors(queries, n_jobs=get_thread_count())[1]


def search_faiss_radius(items, queries, radius):
    offsets, _, rows = build_faiss_flat(items).range_search(queries, radius**2)
    return np.split(rows, offsets[1:-1].astype(int))


def check_radius_rows(actual_rows, reference_rows, items, queries, radius):
    for query in range(0, len(queries), len(queries) // 20):
        distances = np.linalg.norm(items - queries[query].astype(np.float64), axis=1)
        assert sorted(actual_rows[query]) == np.flatnonzero(distances <= radius).tolist()
    assert abs(sum(map(len, reference_rows)) / sum(map(len, actual_rows)) - 1) < 1e-3


def build_nearkin_graph(items, _):
    return nk.Index(items).search(k=10)


def check_graph(actual, reference, items, _):
    """The peers find eleven rows, of which the first is the query's own row."""
    assert (actual[1] == reference[1][:, 1:].astype(np.int64)).mean() > 0.999


def build_scipy_search(items):
    from scipy.spatial import KDTree

    return partial(KDTree(items).query, k=10)


def use_items_as_queries(make_data, row_count, column_count):
    items, _ = make_data(row_count, column_count, 0)
    return items, items


SHAPES = {
    "1M x 3, 1M queries": (1_000_000, 3, 1_000_000),
    "200,000 x 8, 50,000 queries": (200_000, 8, 50_000),
}
CASES = [
    *(
        Case(
            f"{kind} {name}, k={k}",
            partial(make_data, *shape),
            use_nearkin(k),
            list_tree_peers(k),
            expect_exact_neighbors(),
            3,
            rounds=1,
        )
        for name, shape in SHAPES.items()
        for kind, make_data in {
            "uniform": make_uniform,
            "clustered": make_clustered,
            "repeated": make_repeated,
        }.items()
        for k in (1, 10)
    ),
    Case(
        "Gaussian 100,000 x 7, 30,000 queries, k=10",
        partial(make_gaussian, 100_000, 7, 30_000),
        use_nearkin(10),
        list_tree_peers(10),
        expect_exact_neighbors(),
        3,
        rounds=1,
    ),
    *(
        Case(
            f"uniform 200,000 x 3, {query_count:,} queries, k={k}",
            partial(make_uniform, 200_000, 3, query_count),
            use_nearkin(k),
            list_tree_peers(k),
            expect_exact_neighbors(),
            2,
        )
        for k, query_count in [(100, 100_000), (1000, 10_000)]
    ),
    *(
        Case(
            f"Gaussian 100,000 x {column_count}, 5,000 queries, k=10",
            partial(make_gaussian, 100_000, column_count, 5000),
            use_nearkin(10),
            {"intelex": use_intelex(10), "Faiss": use_faiss_flat(10)}
            | (list_tree_peers(10) if column_count < 16 else {}),
            expect_exact_neighbors(),
            2,
        )
        for column_count in (12, 16, 24)
    ),
    Case(
        "haversine, 1M locations",
        make_locations,
        use_nearkin(10, "haversine"),
        {"ball tree": search_ball_tree},
        expect_exact_neighbors(compute_kilometers),
        10,
    ),
    Case(
        "radius 500,000 x 3",
        lambda: (*make_uniform(500_000, 3, 200_000), 0.025),
        search_nearkin_radius,
        {"SciPy": search_scipy_radius, "pynanoflann": search_nanoflann_radius},
        check_radius_rows,
        2,
    ),
    Case(
        "radius 100,000 x 64",
        lambda: (*make_gaussian(100_000, 64, 5000), 7.8),
        search_nearkin_radius,
        {"Faiss": search_faiss_radius},
        check_radius_rows,
        2,
    ),
    Case(
        "graph of 500,000 x 3",
        partial(use_items_as_queries, make_uniform, 500_000, 3),
        build_nearkin_graph,
        list_tree_peers(11),
        check_graph,
        2,
    ),
    Case(
        "graph of 30,000 x 64",
        partial(use_items_as_queries, make_gaussian, 30_000, 64),
        build_nearkin_graph,
        {"intelex": use_intelex(11), "Faiss": use_faiss_flat(11)},
        check_graph,
        2,
    ),
    Case(
        "uniform 1M x 3, 10,000 queries singly, built index",
        partial(make_uniform, 1_000_000, 3, 10_000),
        use_single_queries(build_nearkin_search),
        {"SciPy": use_single_queries(build_scipy_search)},
        expect_exact_neighbors(),
        1,
    ),
]
