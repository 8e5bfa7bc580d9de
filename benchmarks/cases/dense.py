"""Exact Euclidean and cosine search among wide rows: building and searching together."""

from functools import partial

import numpy as np

import nearkin as nk
from benchmarks.checks import expect_exact_neighbors
from benchmarks.contenders import (
    build_faiss_flat,
    build_nearkin_search,
    use_faiss_flat,
    use_intelex,
    use_nearkin,
    use_scikit_learn,
    use_single_queries,
)
from benchmarks.dense_data import load_fashion, make_clustered, make_gaussian
from benchmarks.embeddings import load_sentence_embeddings
from benchmarks.harness import Case


def get_cpu_target(targets_by_tile: dict[str, float], default: float) -> float:
    from nearkin.kernels.tiles import select_product_tile

    return targets_by_tile.get(select_product_tile(128).name, default)


def make_euclidean_case(name, make_data, k=10, target=2, memory_limit=None) -> Case:
    peers = {
        "intelex": use_intelex(k),
        "Faiss": use_faiss_flat(k),
        "scikit-learn": use_scikit_learn(k, algorithm="brute"),
    }
    return Case(
        f"{name}, k={k}", make_data, use_nearkin(k), peers, expect_exact_neighbors(), target, memory_limit
    )


def search_faiss_cosine(items, queries):
    import faiss

    items, queries = items.copy(), queries.copy()
    faiss.normalize_L2(items)
    faiss.normalize_L2(queries)
    return build_faiss_flat(items, "INNER_PRODUCT").search(queries, 10)


def search_intelex_cosine(items, queries):
    return use_intelex(10)(*(rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (items, queries)))


def search_without_filter(items, queries):
    """The direct scan alone: a user-defined term has no int8 filter."""
    euclidean = nk.Termwise(lambda a, b: (a - b) * (a - b), finish=np.sqrt)
    return nk.Index(items, euclidean).search(queries, 10)


def make_tiny_differences():
    """One column in the millions, so that int8 codes cannot resolve the differences in the others."""
    items, queries = make_gaussian(50_000, 64, 2000, np.float64)
    for rows in (items, queries):
        rows[:, 0] = 1e6 * np.sign(rows[:, 0])
    return items, queries


def compute_memory_limit(row_count: int, column_count: int) -> float:
    """Return one and a half times the float32 input, plus the results, in MB."""
    return (1.5 * 4 * row_count * column_count + 10_000 * 10 * 16) / 1e6


def split_sentence_embeddings():
    return tuple(np.split(load_sentence_embeddings(), [100_000]))


def make_real_data_case(name, make_data, metric, memory_limit) -> Case:
    """Real rows lie near few directions, which the projected scan exploits."""
    peers = (
        {"intelex": search_intelex_cosine, "Faiss": search_faiss_cosine}
        if metric == "cosine"
        else {"intelex": use_intelex(10), "Faiss": use_faiss_flat(10)}
    )
    return Case(
        f"{name}, {metric}, 10,000 queries, k=10",
        make_data,
        use_nearkin(10, metric),
        peers,
        expect_exact_neighbors(metric),
        get_cpu_target({"amx": 12, "vnni": 12}, 8),
        memory_limit,
        rounds=2,
    )


CPU_TARGET = get_cpu_target({"amx": 5, "vnni": 3}, 2)
CASES = [
    make_real_data_case(
        "Fashion-MNIST 60,000 x 784", load_fashion, "euclidean", compute_memory_limit(60_000, 784)
    ),
    make_real_data_case(
        "MiniLM 100,000 x 384", split_sentence_embeddings, "cosine", compute_memory_limit(100_000, 384)
    ),
    *(
        make_euclidean_case(
            f"Gaussian {row_count:,} x {column_count}, 10,000 queries",
            partial(make_gaussian, row_count, column_count, 10_000),
            target=target,
            memory_limit=compute_memory_limit(row_count, column_count) if column_count > 32 else None,
        )
        for row_count, column_count, target in [
            (200_000, 128, CPU_TARGET),
            (100_000, 384, CPU_TARGET),
            (200_000, 32, 2.5),
        ]
    ),
    Case(
        "cosine 100,000 x 384, k=10",
        partial(make_gaussian, 100_000, 384, 5000),
        use_nearkin(10, "cosine"),
        {"intelex": search_intelex_cosine, "Faiss": search_faiss_cosine},
        expect_exact_neighbors("cosine"),
        CPU_TARGET,
    ),
    make_euclidean_case(
        "Gaussian 100,000 x 128, 5,000 queries", partial(make_gaussian, 100_000, 128, 5000), k=100
    ),
    make_euclidean_case(
        "Gaussian 100,000 x 128, 5,000 queries", partial(make_gaussian, 100_000, 128, 5000), k=1000
    ),
    make_euclidean_case("float64 100,000 x 128", partial(make_gaussian, 100_000, 128, 5000, np.float64)),
    make_euclidean_case("uint8 Fashion-MNIST", partial(load_fashion, np.uint8, 3000)),
    make_euclidean_case(
        "clustered 100,000 x 128, 5,000 queries", partial(make_clustered, 100_000, 128, 5000, np.float32)
    ),
    Case(
        "filter defeated, 50,000 x 64",
        make_tiny_differences,
        use_nearkin(10, method="scan"),
        {"direct scan": search_without_filter},
        expect_exact_neighbors(),
        0.8,
    ),
    Case(
        "Gaussian 100,000 x 128, 300 queries singly, built index",
        partial(make_gaussian, 100_000, 128, 300),
        use_single_queries(build_nearkin_search),
        {"Faiss": use_single_queries(lambda items: partial(build_faiss_flat(items).search, k=10))},
        expect_exact_neighbors(),
        2,
    ),
]
