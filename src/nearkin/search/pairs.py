"""Distances between given items, without a search."""

__lazy_modules__ = ["nearkin.distances.ragged"]

import numpy as np

from nearkin.distances import Metric, MetricLike, resolve_metric
from nearkin.distances.ragged import RaggedMetric
from nearkin.search.core.column_names import align_columns, get_column_names
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_collection


def pairwise(
    first: object, second: object = None, metric: MetricLike = "euclidean", *, n_jobs: int | None = None
) -> np.ndarray:
    """Compute the distance from each item of `first` to each item of `second`.

    Parameters
    ----------
    first : array, frame, sparse matrix or list
        Items of any type that `Index` accepts, including a Series of vectors.
    second : same types as `first`, optional
        By default, `first`. A metric that needs fitting is fitted on these items, as in an index.
    metric : str, Metric or callable, default="euclidean"
        A name, a metric object, or a function of two rows.
    n_jobs : int, optional
        The number of threads. By default, one for each core that the process may use.

    Returns
    -------
    distances : ndarray of shape (len(first), len(second))

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.pairwise([[0, 0], [3, 4]], metric="manhattan")
    array([[0., 7.],
           [7., 0.]])
    """
    items, options = first if second is None else second, IndexOptions(n_jobs=n_jobs)
    collection = create_collection(items, resolve_metric(metric, items), options)
    if second is None:
        queries = collection.items
    else:
        queries = collection.encode_items(
            align_columns(first, get_column_names(second), "queries"), "queries"
        )
    return collection.metric.check_distances(collection.compute_distance_matrix(queries))


def distance(a: object, b: object, metric: MetricLike = "euclidean") -> float:
    """Compute the distance between two items.

    Parameters
    ----------
    a, b : row of numbers, string, set, series or graph
        The two items, of a type that `metric` accepts.
    metric : str, Metric or callable, default="euclidean"
        A metric that needs fitting is fitted on the two items.

    Returns
    -------
    distance : float

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 1], [0, 3], metric="canberra")
    0.5
    """
    return float(_compute_pair_distance(_resolve_pair_metric(metric, a, b), a, b))


def similarity(a: object, b: object, metric: MetricLike = "cosine") -> float:
    """Compute the similarity of two items.

    Parameters
    ----------
    a, b : row of numbers, string, set, series or graph
        The two items, of a type that `metric` accepts.
    metric : str or Metric, default="cosine"
        A metric that defines a similarity, such as "cosine", "correlation", "jaccard" or "gower".

    Returns
    -------
    similarity : float

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.similarity([1, 0, 1, 1], [1, 1, 0, 1], metric="jaccard")
    0.5
    """
    resolved_metric = _resolve_pair_metric(metric, a, b)
    return float(resolved_metric.to_similarity(_compute_pair_distance(resolved_metric, a, b)))


def _resolve_pair_metric(metric: MetricLike, a: object, b: object) -> Metric:
    """A metric is resolved against a collection of items. A row of a sparse matrix is one already."""
    return resolve_metric(metric, next((item for item in (a, b) if hasattr(item, "tocsr")), [a, b]))


def _compute_pair_distance(metric: Metric, a: object, b: object) -> np.ndarray:
    pair = metric.stack_pair(a, b)
    if isinstance(metric, RaggedMetric):  # Even one pair of long sequences can justify a kernel.
        collection = create_collection(pair, metric)
        return collection.compute_paired_distances(collection.items, np.array([0]), np.array([1]))[0]
    fitted_metric, encoded = metric.fit_and_encode(pair)
    return fitted_metric.check_distances(fitted_metric.compute_distances(encoded[:1], encoded[1:]))[0]
