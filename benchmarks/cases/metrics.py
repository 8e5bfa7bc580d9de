"""Exact search and distance matrices under the other metrics."""

from functools import partial
from unittest import mock

import numpy as np
from scipy.spatial.distance import cdist

import nearkin as nk
from benchmarks.checks import expect_exact_neighbors
from benchmarks.contenders import use_faiss_flat, use_nearkin, use_scikit_learn
from benchmarks.dense_data import make_gaussian
from benchmarks.environment import get_shared_path
from benchmarks.harness import Case
from nearkin.search.core import compilation

ADULT_NUMERIC_COLUMNS = [0, 2, 4, 10, 11, 12]


def use_brute_force(metric, **options):
    return use_scikit_learn(10, algorithm="brute", metric=metric, **options)


def make_bits():
    return tuple(rows > 0 for rows in make_gaussian(100_000, 256, 5000))


def make_categories():
    return tuple(np.floor(2 * np.abs(rows)).astype(np.uint8) for rows in make_gaussian(50_000, 64, 500))


def search_faiss_binary(items, queries):
    import faiss

    index = faiss.IndexBinaryFlat(items.shape[1])
    index.add(np.packbits(items, axis=1))
    return index.search(np.packbits(queries, axis=1), 10)


def make_correlated():
    mixing = np.random.default_rng(6).standard_normal((64, 64), np.float32) + 8 * np.eye(64, dtype=np.float32)
    return tuple(rows @ mixing for rows in make_gaussian(50_000, 64, 10_000))


def search_whitened(search, items, queries):
    """Both peers are slow with their own Mahalanobis, so each gets whitened rows."""
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(items, rowvar=False))).astype(np.float32)
    return search(items @ whitening, queries @ whitening)


def compute_mahalanobis(queries, items):
    return cdist(queries, items, "mahalanobis", VI=np.linalg.inv(np.cov(items, rowvar=False)))


def load_adult():
    """Numbers are scaled to 0-1 and categories are negative codes, which is the form that Faiss takes."""
    import pandas as pd

    paths = [get_shared_path(f"tables/adult.{part}.gz") for part in ("data", "test")]
    parts = [pd.read_csv(path, header=None, comment="|") for path in paths]
    table = pd.concat(parts).iloc[:, :14]
    for name, cells in table.items():
        is_numeric = name in ADULT_NUMERIC_COLUMNS
        table[name] = (cells - cells.min()) / np.ptp(cells) if is_numeric else -1.0 - pd.factorize(cells)[0]
    return tuple(np.split(table.to_numpy(np.float32), [len(parts[0])]))


def search_gower(items, queries):
    return use_nearkin(10, nk.Gower(nominal=np.flatnonzero(items[0] < 0)))(items, queries)


def search_one_hot(items, queries):
    table = np.vstack([items, queries])
    columns = [
        cells[:, None] if cells[0] >= 0 else (cells[:, None] == np.unique(cells)) / 2 for cells in table.T
    ]
    return use_brute_force("manhattan")(*np.split(np.hstack(columns, dtype=np.float32), [len(items)]))


def compute_gower(queries, items):
    items = items.astype(np.float64)
    differences = np.abs(queries[:, None] - items)
    return np.where(items[0] < 0, differences > 0, differences / np.ptp(items, axis=0)).mean(axis=2)


def make_abundances():
    return tuple(np.abs(rows) for rows in make_gaussian(50_000, 64, 300))


def make_incomplete_rows():
    rng = np.random.default_rng(0)
    return tuple(
        np.where(rng.random(rows.shape) < 0.1, np.nan, rows) for rows in make_gaussian(20_000, 32, 500)
    )


def compute_nan_euclidean(queries, items):
    return np.sqrt(np.nanmean((queries[:, None] - items.astype(np.float64)) ** 2, axis=2) * items.shape[1])


def search_standardized(search, items, queries):
    """Both peers are faster on scaled rows than with a metric of their own."""
    deviations = items.std(axis=0, ddof=1)
    return search(items / deviations, queries / deviations)


def compute_seuclidean(queries, items):
    return cdist(queries, items, "seuclidean", V=items.var(axis=0, ddof=1, dtype=np.float64))


def make_fingerprints():
    return tuple(rows > 0.8 for rows in make_gaussian(20_000, 256, 100))


def make_distance_matrices():
    items, queries = make_gaussian(3000, 16, 3000)
    return cdist(items, items), cdist(queries, items)


def make_boolean_case(metric: str) -> Case:
    return Case(
        f"{metric} 20,000 x 256",
        make_fingerprints,
        use_nearkin(10, metric),
        {"scikit-learn": use_brute_force(metric)},
        expect_exact_neighbors(metric),
        target=2,
        rounds=1,
    )


def search_without_kernels(items, queries):
    """As a process's first small job runs. Repeated rounds would otherwise add up and load the kernels."""
    with mock.patch.object(compilation, "MAX_CUMULATIVE_TERMS", np.inf):
        return nk.Index(items).search(queries, 10)


def search_without_threads(items, queries):
    """For a small job, starting scikit-learn's threads costs more than they save."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=10).fit(items).kneighbors(queries)


def compute_own_distances(items, _):
    from sklearn.metrics import pairwise_distances

    return pairwise_distances(items)


def check_matrix(actual, reference, *_):
    np.testing.assert_allclose(actual[::50], reference[::50], rtol=1e-9, atol=1e-12)


def make_matrix_case(metric: str, scipy_name: str, column_count: int) -> Case:
    def run_scikit_learn(n_jobs, items, queries):
        from sklearn.metrics import pairwise_distances

        return pairwise_distances(queries, items, scipy_name, n_jobs=n_jobs)

    peers = {
        "scikit-learn": partial(run_scikit_learn, None),
        "scikit-learn, threads": partial(run_scikit_learn, -1),
    }
    is_wide = column_count > 100
    if not is_wide:  # On wide rows, SciPy is many times slower than a matrix product.
        peers["SciPy"] = lambda items, queries: cdist(queries, items, scipy_name)
    return Case(
        f"pairwise {metric}, 4,000 x 4,000 x {column_count}",
        partial(make_gaussian, 4000, column_count, 4000, np.float64),
        lambda items, queries: nk.pairwise(queries, items, metric),
        peers,
        check_matrix,
        target=1 if is_wide else 2,
    )


def make_search_case(metric, query_count, faiss_metric, target, scipy_name=None, **options) -> Case:
    scipy_name = scipy_name or metric
    peers = {
        "Faiss": use_faiss_flat(10, faiss_metric, options.get("p", 0)),
        "scikit-learn": use_brute_force(scipy_name, **options),
    }
    return Case(
        f"{metric} 50,000 x 64",
        partial(make_gaussian, 50_000, 64, query_count),
        use_nearkin(10, metric),
        peers,
        expect_exact_neighbors(scipy_name, **options),
        target,
        rounds=1,
    )


CASES = [
    make_search_case("manhattan", 2000, "L1", 3, "cityblock"),
    make_search_case("chebyshev", 2000, "Linf", 4),
    make_search_case("canberra", 500, "Canberra", 4),
    make_search_case("minkowski:p=3", 200, "Lp", 4, "minkowski", p=3),
    Case(
        "hamming on categories, 50,000 x 64",
        make_categories,
        use_nearkin(10, "hamming"),
        {"scikit-learn": use_brute_force("hamming")},
        expect_exact_neighbors("hamming"),
        target=4,
    ),
    Case(
        "hamming on bits, 100,000 x 256",
        make_bits,
        use_nearkin(10, "hamming"),
        {"Faiss": search_faiss_binary},
        expect_exact_neighbors("hamming"),
        target=4,
    ),
    Case(
        "mahalanobis 50,000 x 64",
        make_correlated,
        use_nearkin(10, "mahalanobis"),
        {
            "Faiss": partial(search_whitened, use_faiss_flat(10)),
            "scikit-learn": partial(search_whitened, use_brute_force("euclidean")),
        },
        expect_exact_neighbors(compute_mahalanobis),
        target=4,
    ),
    Case(
        "gower on Adult",
        load_adult,
        search_gower,
        {"Faiss": use_faiss_flat(10, "GOWER"), "scikit-learn, one-hot": search_one_hot},
        expect_exact_neighbors(compute_gower),
        target=4,
        rounds=1,
    ),
    Case(
        "braycurtis 50,000 x 64",
        make_abundances,
        use_nearkin(10, "braycurtis"),
        {"Faiss": use_faiss_flat(10, "BrayCurtis"), "scikit-learn": use_brute_force("braycurtis")},
        expect_exact_neighbors("braycurtis"),
        target=2,
        rounds=1,
    ),
    Case(
        "seuclidean 50,000 x 64",
        partial(make_gaussian, 50_000, 64, 3000),
        use_nearkin(10, "seuclidean"),
        {
            "Faiss": partial(search_standardized, use_faiss_flat(10)),
            "scikit-learn": partial(search_standardized, use_brute_force("euclidean")),
        },
        expect_exact_neighbors(compute_seuclidean),
        target=2,
        rounds=1,
    ),
    Case(
        "nan_euclidean 20,000 x 32",
        make_incomplete_rows,
        use_nearkin(10, "nan_euclidean"),
        {"Faiss": use_faiss_flat(10, "NaNEuclidean"), "scikit-learn": use_brute_force("nan_euclidean")},
        expect_exact_neighbors(compute_nan_euclidean),
        target=2,
        rounds=1,
    ),
    Case(
        "small job before kernels load, 4,000 x 4,000 x 3",
        partial(make_gaussian, 4000, 3, 4000),
        search_without_kernels,
        {"scikit-learn": search_without_threads, "scikit-learn, threads": use_scikit_learn(10)},
        expect_exact_neighbors(),
        target=1,
    ),
    make_boolean_case("dice"),
    make_boolean_case("yule"),
    Case(
        "precomputed 3,000 x 3,000, neither copying it",
        make_distance_matrices,
        use_nearkin(10, "precomputed", copy=False),
        {"scikit-learn": use_brute_force("precomputed")},
        expect_exact_neighbors(lambda queries, items: queries),
        target=2,
    ),
    make_matrix_case("euclidean", "euclidean", 8),
    make_matrix_case("euclidean", "euclidean", 64),
    make_matrix_case("cosine", "cosine", 64),
    make_matrix_case("euclidean", "euclidean", 384),
    Case(
        "pairwise euclidean among 4,000 x 384",
        partial(make_gaussian, 4000, 384, 1, np.float64),
        lambda items, _: nk.pairwise(items),
        {"scikit-learn": compute_own_distances},
        check_matrix,
        target=1,
    ),
    make_matrix_case("cosine", "cosine", 384),
    make_matrix_case("manhattan", "cityblock", 64),
]
