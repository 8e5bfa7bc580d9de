"""Nearest-neighbor search.

    Index -> Collection -> driver -> Searcher, once per batch of queries

`Index` validates its input and assigns row ids. A `Collection` stores the encoded items, and `catalog` lists
which one serves which metric and options:

    core/           the driver, and all else that does not depend on the type of the items
    exact/          a collection for each item family
    approximate/    wraps an exact collection, to search it at a requested recall
    backends/       items on disk, on a Dask cluster or on a GPU

`pairs` computes distances without a search, and `axioms` tests a metric.
"""

from nearkin.search.axioms import Violation, check_metric
from nearkin.search.catalog import register_builtin_collections
from nearkin.search.index import Index
from nearkin.search.pairs import distance, pairwise, similarity

__all__ = ["Index", "Violation", "check_metric", "distance", "pairwise", "similarity"]

register_builtin_collections()
