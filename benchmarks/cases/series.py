"""Search under dynamic time warping: building and searching together."""

from functools import partial

import numpy as np

from benchmarks.checks import expect_peer_distances, select_smallest
from benchmarks.contenders import use_nearkin
from benchmarks.environment import get_thread_count
from benchmarks.harness import Case, WithSetup

K = 5


def make_series(item_count, query_count, length, is_walk):
    """Return standardized random walks, or white noise, on which lower bounds prune nothing."""
    series = np.random.default_rng(0).normal(size=(item_count + query_count, length))
    series = series.cumsum(axis=1) if is_walk else series
    series = (series - series.mean(axis=1, keepdims=True)) / series.std(axis=1, keepdims=True)
    return series[:item_count], series[item_count:]


def search_dtaidistance_matrix(window, items, queries):
    from dtaidistance import dtw

    block = (0, len(queries)), (len(queries), len(queries) + len(items))
    options = {"window": window and window + 1, "use_pruning": True}  # Its window counts the diagonal too.
    distances = dtw.distance_matrix_fast(np.vstack([queries, items]), block=block, compact=True, **options)
    return select_smallest(np.reshape(distances, (len(queries), -1)), K)


def search_dtaidistance(window, items, queries):
    """Its own search, with Keogh's bound and early abandoning, which runs on one thread."""
    from dtaidistance.subsequence.dtw import subsequence_search

    options = {"window": window + 1} if window else {}
    searches = (subsequence_search(query, items, dict(options), use_c=True) for query in queries)
    return [[match.distance for match in search.kbest_matches(K)] for search in searches]


def set_up_aeon(window, items, queries):
    from aeon.distances import dtw_pairwise_distance

    window_fraction = window and (window + 0.5) / items.shape[1]
    compute_matrix = partial(dtw_pairwise_distance, window=window_fraction, n_jobs=get_thread_count())
    compute_matrix(queries[:2], items[:2])  # compiles
    return lambda: np.sqrt(select_smallest(compute_matrix(queries, items), K))


def make_case(item_count, query_count, length, window, is_walk=True):
    peers = {
        "dtaidistance": partial(search_dtaidistance_matrix, window),
        "dtaidistance search": partial(search_dtaidistance, window),
        "aeon": WithSetup(partial(set_up_aeon, window)),
    }
    kind = "walks" if is_walk else "noise series"
    return Case(
        f"{query_count} among {item_count:,} {kind} of {length:,} steps, window {window}, k={K}",
        partial(make_series, item_count, query_count, length, is_walk),
        use_nearkin(K, f"dtw:window={window}"),
        peers,
        expect_peer_distances(),
        target=15,
        rounds=1,
    )


CASES = [
    make_case(1000, 24, 256, 25),
    make_case(1000, 8, 256, None),
    make_case(400, 4, 1000, 100),
    make_case(200, 2, 1000, None),
    make_case(1000, 24, 256, 25, is_walk=False),
    make_case(200, 2, 1000, None, is_walk=False),
]
