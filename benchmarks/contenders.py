"""The searches that several topics share. Each `use_*` returns a function of the items and the queries."""

from functools import partial

import numpy as np

import nearkin as nk
from benchmarks.environment import get_thread_count
from benchmarks.harness import WithSetup
from benchmarks.legacy.client import call_in_worker
from benchmarks.legacy.peers import search_intelex


def use_nearkin(k, metric="euclidean", **options):
    return lambda items, queries: nk.Index(items, metric, **options).search(queries, k)


def use_scikit_learn(k, **options):
    def search(items, queries):
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=k, n_jobs=-1, **options).fit(items).kneighbors(queries)

    return search


def use_intelex(k):
    return lambda items, queries: call_in_worker(search_intelex, items, queries, k)


def build_faiss_flat(items, metric="L2", metric_argument=0):
    import faiss

    index = faiss.IndexFlat(items.shape[1], getattr(faiss, f"METRIC_{metric}"))
    index.metric_arg = metric_argument
    index.add(np.asarray(items, np.float32))
    return index


def use_faiss_flat(k, metric="L2", metric_argument=0):
    def search(items, queries):
        return build_faiss_flat(items, metric, metric_argument).search(np.asarray(queries, np.float32), k)

    return search


def list_tree_peers(k):
    def search_pykdtree(items, queries):
        from pykdtree.kdtree import KDTree

        return KDTree(items).query(queries, k=k)

    def search_nanoflann(items, queries):
        from pynanoflann import KDTree

        tree = KDTree(n_neighbors=k)
        tree.fit(items)
        return tree.kneighbors(queries, n_jobs=get_thread_count())

    def search_scipy(items, queries):
        from scipy.spatial import KDTree

        return KDTree(items, balanced_tree=False).query(queries, k=k, workers=-1)

    return {"pykdtree": search_pykdtree, "pynanoflann": search_nanoflann, "SciPy": search_scipy}


def use_single_queries(build_search):
    """Time one call for each query to the function that `build_search(items)` returns."""

    def set_up(items, queries):
        search = build_search(items)
        for query in queries:  # The index is built and warm before the clock starts.
            search(query[None])
        return lambda: tuple(map(np.vstack, zip(*[search(query[None]) for query in queries], strict=True)))

    return WithSetup(set_up)


def build_nearkin_search(items):
    return partial(nk.Index(items).search, k=10)
