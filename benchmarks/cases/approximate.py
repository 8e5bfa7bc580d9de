"""Approximate search at k=10. Each peer gets the smallest budget that reaches the recall on the queries.

nearkin is told only the recall, and checks it on sampled queries. On Fashion-MNIST and the embeddings,
the settings of Faiss's fast scan and of ScaNN come from a sweep over their lists, codes and reranking,
and so do those of LoRANN and SymphonyQG. The latter builds ten times slower than LoRANN, so its build is
not timed.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import nearkin as nk
from benchmarks.dense_data import load_fashion, make_clustered, make_gaussian, make_repeated, make_uniform
from benchmarks.embeddings import load_sentence_embeddings
from benchmarks.environment import get_thread_count
from benchmarks.harness import Case, WithSetup
from benchmarks.legacy import peers as legacy_peers
from benchmarks.legacy.client import call_in_worker
from nearkin.search.approximate.drift import DriftDetector
from nearkin.search.approximate.monitor import RecallMonitor

K = 10
SINGLE_QUERY_COUNT = 1000
SLOW_QUERY_COUNT = 2000
FAISS_BATCH_SIZE = 2000  # Its lookup tables for more queries outgrow the cache.
BUDGETS = np.unique(np.ceil(1.06 ** np.arange(130)).astype(int)).tolist()


def split_embeddings():
    return np.split(load_sentence_embeddings(), [100_000])


def make_topics():
    """Return a million rows in topics of uneven size, each spread over 16 directions, with a little noise."""
    rng = np.random.default_rng(5)
    sizes = rng.multinomial(1_010_000, rng.dirichlet(np.full(200, 2)))
    draw = partial(rng.standard_normal, dtype=np.float32)
    topics = [draw(96) + draw((size, 16)) @ draw((16, 96)) / 4 + draw((size, 96)) / 8 for size in sizes]
    return np.split(rng.permutation(np.vstack(topics)), [1_000_000])


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def make_near_duplicates():
    """Return embeddings that are each stored twice, equal to 7 digits, and unseen queries."""
    items, queries = split_embeddings()
    noise = 1e-7 * np.random.default_rng(0).standard_normal(items[:50_000].shape)
    return np.vstack([items[:50_000], items[:50_000] * (1 + noise)]), queries[:SLOW_QUERY_COUNT].astype(float)


def make_shifted_queries():
    """Return embeddings, and queries that each mix four others, and so lie between the clusters."""
    items, queries = split_embeddings()
    return items, normalize_rows(queries[: 4 * SLOW_QUERY_COUNT].reshape(4, SLOW_QUERY_COUNT, -1).sum(axis=0))


def make_unseen_clusters():
    """Return rows in 200 clusters, and queries from 50 others."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((250, 64), np.float32)
    clusters = np.append(rng.integers(200, size=100_000), rng.integers(200, 250, SLOW_QUERY_COUNT))
    return np.split(centers[clusters] + rng.standard_normal((len(clusters), 64), np.float32) / 3, [100_000])


class Dataset(NamedTuple):
    """Rows to search, and the peers' settings for them."""

    name: str
    make_data: Callable
    metric: str = "euclidean"  # cosine only on unit vectors, where the peers can use the inner product
    fast_scan_factory: str = ""
    rerank_factors: tuple[int, int] = (3, 6)  # times k, at recall 0.95 and 0.99
    scann_settings: tuple[int, int] = (0, 0)  # leaves, and dimensions for each code
    graph_degree: int = 16
    lorann_settings: tuple[int, int] = (0, 0)  # clusters, and dimensions
    lorann_rerank_counts: tuple[int, int] = (0, 0)  # at recall 0.95 and 0.99
    symphony_bits: int = 32


FASHION = Dataset(
    "Fashion-MNIST",
    load_fashion,
    "euclidean",
    "IVF256,PQ196x4fs",
    scann_settings=(300, 4),
    lorann_settings=(256, 96),
    lorann_rerank_counts=(60, 200),
)
SENTENCES = Dataset(
    "100,000 embeddings",
    split_embeddings,
    "cosine",
    "IVF512,PQ192x4fs",
    scann_settings=(600, 2),
    graph_degree=24,
    lorann_settings=(512, 256),
    lorann_rerank_counts=(200, 800),
    symphony_bits=8,
)
TOPICS = Dataset("1,000,000 x 96", make_topics, "euclidean", "IVF2048,PQ48x4fsr", rerank_factors=(6, 12))


@cache
def load_dataset(dataset):
    """Return the items, the queries, and each query's k-th distance."""
    items, queries = dataset.make_data()
    return items, queries, nk.Index(items, dataset.metric).search(queries, K)[0][:, -1:]


def compute_recall(dataset, rows):
    """A row that ties with the k-th neighbor counts as a hit."""
    items, queries, kth_distances = load_dataset(dataset)
    differences = items[rows.astype(np.int64)] - queries[: len(rows), None]
    norms = np.linalg.norm(differences, ord=1 if dataset.metric == "manhattan" else 2, axis=2)
    distances = norms**2 / 2 if dataset.metric == "cosine" else norms
    return float(((distances <= kth_distances[: len(rows)] * (1 + 1e-5)) & (rows >= 0)).mean())


def build_faiss_index(dataset, factory):
    import faiss

    items = load_dataset(dataset)[0]
    metric = faiss.METRIC_INNER_PRODUCT if dataset.metric == "cosine" else faiss.METRIC_L2
    index = faiss.index_factory(items.shape[1], factory, metric)
    index.train(items)
    index.add(items)
    return index


# Each peer is built once for a dataset, and returns `search(queries, budget, recall)`.
@cache
def build_fast_scan(dataset):
    import faiss

    index = build_faiss_index(dataset, f"{dataset.fast_scan_factory},RFlat")

    def search(queries, budget, recall):
        faiss.extract_index_ivf(index).nprobe, index.k_factor = budget, dataset.rerank_factors[recall > 0.95]
        batches = np.array_split(queries, -(-len(queries) // FAISS_BATCH_SIZE))
        return np.vstack([index.search(batch, K)[1] for batch in batches])

    return search


@cache
def build_faiss_hnsw(dataset):
    index = build_faiss_index(dataset, f"HNSW{dataset.graph_degree}")

    def search(queries, budget, recall):
        index.hnsw.efSearch = budget
        return index.search(queries, K)[1]

    return search


@cache
def build_faiss_lsh(dataset, bit_count):
    import faiss

    items = load_dataset(dataset)[0]
    index = faiss.IndexRefineFlat(faiss.IndexLSH(items.shape[1], bit_count, True, True))
    index.train(items)
    index.add(items)

    def search(queries, budget, recall):
        index.k_factor = budget
        return index.search(queries, K)[1]

    return search


@cache
def build_hnswlib(dataset):
    import hnswlib

    items = load_dataset(dataset)[0]
    index = hnswlib.Index("ip" if dataset.metric == "cosine" else "l2", items.shape[1])
    index.set_num_threads(get_thread_count())
    index.init_index(len(items), M=dataset.graph_degree, ef_construction=150)
    index.add_items(items)

    def search(queries, budget, recall):
        index.set_ef(budget)
        return index.knn_query(queries, K)[0]

    return search


@cache
def build_scann(dataset):
    items, is_cosine = load_dataset(dataset)[0], dataset.metric == "cosine"
    settings = is_cosine, *dataset.scann_settings, get_thread_count()
    call_in_worker(legacy_peers.build_scann, dataset.name, items, K, *settings)

    def search(queries, budget, recall):
        rerank_count = K * dataset.scann_settings[1] * (1 + (recall > 0.95))
        return call_in_worker(legacy_peers.search_scann, dataset.name, queries, K, rerank_count, budget)

    return search


def build_lorann_index(dataset):
    import lorann

    distance = lorann.IP if dataset.metric == "cosine" else lorann.L2
    index = lorann.LorannIndex(load_dataset(dataset)[0], *dataset.lorann_settings, distance=distance)
    index.build(n_threads=get_thread_count())
    return index


@cache
def build_lorann(dataset):
    index, thread_count = build_lorann_index(dataset), get_thread_count()

    def search(queries, budget, recall):
        rerank_count = dataset.lorann_rerank_counts[recall > 0.95]
        rows = queries[0] if len(queries) == 1 else queries  # A vector starts no threads.
        return index.search(rows, K, min(budget, index.n_clusters), rerank_count, n_threads=thread_count)

    return search


@cache
def build_symphony(dataset):
    from rabitqlib import SymqgIndex

    items, thread_count = load_dataset(dataset)[0], get_thread_count()
    metric = "ip" if dataset.metric == "cosine" else "l2"
    index = SymqgIndex(items.shape[1], nbits=dataset.symphony_bits, metric=metric, seed=0)
    index.add(items, num_threads=thread_count)

    def search(queries, budget, recall):
        return index.search(queries, K, max(K, budget), num_threads=1 if len(queries) == 1 else thread_count)[
            0
        ]

    return search


def build_exact_index(dataset):
    index = nk.Index(load_dataset(dataset)[0], dataset.metric)
    return lambda queries, budget, recall: index.search(queries, K)[1]


@cache
def tune_peer(build_peer, dataset, recall):
    """Return the peer's search at the smallest budget that reaches `recall`."""
    search, queries = build_peer(dataset), load_dataset(dataset)[1][:SINGLE_QUERY_COUNT]

    def is_sufficient(budget):
        return compute_recall(dataset, search(queries, budget, recall)) >= recall

    coarse_indices = range(0, len(BUDGETS), 8)
    high = next((index for index in coarse_indices if is_sufficient(BUDGETS[index])), len(BUDGETS) - 1)
    budget = BUDGETS[bisect_left(BUDGETS, True, max(0, high - 7), high, key=is_sufficient)]
    return partial(search, budget=budget, recall=recall)


def build_nearkin(dataset, recall, method="auto"):
    index = nk.Index(load_dataset(dataset)[0], dataset.metric, recall=recall, method=method)

    def search(queries):
        rows = index.search(queries, K)[1]
        assert method == "auto" or method == index.method_
        return rows

    return search


def check_recall(dataset, recall, actual_rows, reference_rows, *_):
    actual_recall = compute_recall(dataset, actual_rows)
    assert actual_recall >= recall - 0.01, f"recall {actual_recall:.3f}"
    return f"recall {compute_recall(dataset, reference_rows):.3f} (nearkin {actual_recall:.3f})"


def make_search_case(title, dataset, recall, peers, run_queries, target, method="auto"):
    """`run_queries(search, queries)` is timed, with every index built beforehand."""

    def with_setup(build_search):
        return WithSetup(lambda items, queries, _: partial(run_queries, build_search(), queries))

    return Case(
        f"{dataset.name}, recall {recall}, {title}",
        partial(load_dataset, dataset),
        with_setup(partial(build_nearkin, dataset, recall, method)),
        {name: with_setup(partial(tune_peer, peer, dataset, recall)) for name, peer in peers.items()},
        partial(check_recall, dataset, recall),
        target,
    )


def run_batch(search, queries):
    return search(queries)


def run_short_batch(search, queries):
    return search(queries[:SLOW_QUERY_COUNT])


def run_singly(search, queries):
    return np.array([search(queries[row : row + 1]) for row in range(SINGLE_QUERY_COUNT)]).reshape(
        SINGLE_QUERY_COUNT, -1
    )


def build_fast_scan_index(dataset):
    return build_faiss_index(dataset, f"{dataset.fast_scan_factory},RFlat")


def make_build_case(title, dataset, recall, peers, target):
    """nearkin's index is built and calibrated by its first search. The peer's time excludes its tuning."""

    def run_first_search(items, queries, _):
        return build_nearkin(dataset, recall)(queries[:SINGLE_QUERY_COUNT])

    def run_peer(build_peer, *_):
        build_peer(dataset)

    def check_first_search(rows, *_):
        assert compute_recall(dataset, rows) >= recall - 0.01

    return Case(
        f"{dataset.name}, recall {recall}, {title}",
        partial(load_dataset, dataset),
        run_first_search,
        {name: partial(run_peer, peer) for name, peer in peers.items()},
        check_first_search,
        target,
        rounds=2,
    )


def make_drift_case(dataset, k, method, run_queries):
    """The recall must hold on queries unlike the rows. The time, with recalibration, has no target."""

    def with_setup(**options):
        def prepare_search(items, queries, _):
            index = nk.Index(items, dataset.metric, **options)
            index.search(items[:1], k)
            return partial(run_queries, lambda batch: index.search(batch, k)[0], queries)

        return WithSetup(prepare_search)

    def check_distances(distances, exact_distances, *_):
        actual_recall = (distances <= exact_distances[:, -1:]).mean()
        assert actual_recall >= 0.93, f"recall {actual_recall:.3f}"
        return f"recall 1 (nearkin {actual_recall:.3f})"

    return Case(
        f"{dataset.name}, k={k}, {method} at recall 0.95{', one at a time' * (run_queries is run_singly)}",
        partial(load_dataset, dataset),
        with_setup(method=method, recall=0.95),
        {"nearkin, exact": with_setup()},
        check_distances,
    )


def build_unmonitored_search(dataset):
    search = build_nearkin(dataset, 0.95)

    def search_without_checks(queries):
        with (
            patch.object(DriftDetector, "detect_drift", lambda *_: False),
            patch.object(RecallMonitor, "_verify_profile", lambda _, profile, *__: profile),
        ):
            return search(queries)

    return search_without_checks


def make_monitoring_case(dataset):
    """Checking the recall may take 15% more time on ordinary queries."""

    def with_setup(build_search):
        def prepare_search(items, queries, _):
            search = build_search()
            search(queries)
            return partial(search, queries)

        return WithSetup(prepare_search)

    return Case(
        f"{dataset.name}, recall 0.95, cost of monitoring",
        partial(load_dataset, dataset),
        with_setup(partial(build_nearkin, dataset, 0.95)),
        {"nearkin, unmonitored": with_setup(partial(build_unmonitored_search, dataset))},
        partial(check_recall, dataset, 0.95),
        target=1 / 1.15,
    )


BATCH_PEERS = {
    "Faiss fast scan": build_fast_scan,
    "Faiss HNSW": build_faiss_hnsw,
    "hnswlib": build_hnswlib,
    "ScaNN": build_scann,
}
FASTEST_PEERS = {"LoRANN": build_lorann, "SymphonyQG": build_symphony}
LSH_PEERS = {f"Faiss LSH, {bits} bits": partial(build_faiss_lsh, bit_count=bits) for bits in (512, 1024)}
HARD_DATASETS = [
    Dataset("clustered 100,000 x 128", partial(make_clustered, 100_000, 128, 5000, np.float32)),
    Dataset("20 copies of each, 200,000 x 64", partial(make_repeated, 200_000, 64, 5000, np.float32)),
    Dataset("uniform 100,000 x 32", partial(make_uniform, 100_000, 32, 5000, np.float32)),
    Dataset("Gaussian 100,000 x 128", partial(make_gaussian, 100_000, 128, 5000)),
    Dataset("Manhattan on Fashion-MNIST", partial(load_fashion, query_count=SLOW_QUERY_COUNT), "manhattan"),
]
DRIFT_WORKLOADS = [
    (Dataset("near-duplicate embeddings", make_near_duplicates, "cosine"), 1),
    (Dataset("shifted queries on embeddings", make_shifted_queries, "cosine"), K),
    (Dataset("unseen clusters 100,000 x 64", make_unseen_clusters), K),
]

CASES = [
    *(
        case
        for dataset in (FASHION, SENTENCES)
        for recall in (0.95, 0.99)
        for case in (
            make_search_case("graphs and fast scans", dataset, recall, BATCH_PEERS, run_batch, 2),
            make_build_case("Faiss build", dataset, recall, {"Faiss fast scan": build_fast_scan_index}, 2),
            make_search_case("10,000 queries", dataset, recall, FASTEST_PEERS, run_batch, 2),
            make_search_case("1,000 one at a time", dataset, recall, FASTEST_PEERS, run_singly, 1),
            make_build_case("build", dataset, recall, {"LoRANN": build_lorann_index}, 1),
        )
    ),
    *(
        make_search_case("LSH", dataset, 0.95, LSH_PEERS, run_short_batch, 2, "lsh")
        for dataset in (FASHION, SENTENCES)
    ),
    make_search_case("10,000 queries", TOPICS, 0.95, {"Faiss fast scan": build_fast_scan}, run_batch, 2),
    *(
        make_search_case(
            "against exact", dataset, 0.95, {"nearkin, exact": build_exact_index}, run_batch, 0.9
        )
        for dataset in HARD_DATASETS
    ),
    *(
        make_drift_case(dataset, k, method, run_queries)
        for dataset, k in DRIFT_WORKLOADS
        for method in ("ivf", "lsh")
        for run_queries in (run_batch, run_singly)
    ),
    *map(make_monitoring_case, (FASHION, SENTENCES)),
]
