"""Find items on which a distance violates one of the metric axioms."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import cast

import numpy as np

from nearkin.distances import ItemFamily, MetricLike, resolve_metric
from nearkin.distances.row_validation import is_missing_cell, to_cell_matrix
from nearkin.errors import InputError
from nearkin.search.core.collection import Collection
from nearkin.search.core.registry import create_collection, create_encoded_collection

# Rounding must not count as a violation.
RELATIVE_TOLERANCE = 1e-9  # of the distances that are compared
ABSOLUTE_TOLERANCE = 1e-12  # of the largest finite distance


@dataclass(frozen=True)
class Violation:
    """A counterexample to one axiom.

    Attributes
    ----------
    axiom : {"non-negativity", "identity", "symmetry", "triangle"}
    rows : tuple of int
        The rows that violate it.
    detail : str
        Their distances, as text.
    """

    axiom: str
    rows: tuple[int, ...]
    detail: str

    def __str__(self) -> str:
        return f"{self.axiom} fails: {self.detail}"


def check_metric(
    items: object, metric: MetricLike, *, sample: int = 300, random_state: int = 0
) -> list[Violation]:
    """Test the metric axioms on a sample of the items.

    Parameters
    ----------
    items : array, frame, sparse matrix or list
        Items of any type that `Index` accepts.
    metric : str, Metric or callable
        A name, a metric object, or a function of two rows.
    sample : int, default=300
        The maximum number of items to test. The time is cubic in it.
    random_state : int, default=0
        The seed of the sample.

    Returns
    -------
    violations : list of Violation
        One counterexample for each axiom that fails. An empty list is not a proof.

    Examples
    --------
    >>> import nearkin as nk
    >>> print(*nk.check_metric([[0, 0], [1, 0], [1, 1]], nk.Minkowski(p=0.5)))
    triangle fails: d(0, 2) = 4, but d(0, 1) + d(1, 2) = 2
    """
    collection = create_collection(items, resolve_metric(metric, items))
    row_count = len(collection.items)
    if not row_count or sample < 1:
        raise InputError(
            f"There are no rows to check: items must be non-empty and sample >= 1; "
            f"got len(items)={row_count}, sample={sample}."
        )
    rows = np.sort(np.random.default_rng(random_state).permutation(row_count)[:sample])
    sampled_items = collection.items[rows]
    distances = create_encoded_collection(sampled_items, collection.metric).compute_distance_matrix(
        sampled_items
    )
    distances = collection.metric.check_distances(distances)
    return list(_find_violations(distances, _compare_items(items, collection, rows), rows.tolist()))


def _find_violations(distances: np.ndarray, is_equal: np.ndarray, rows: list[int]) -> Iterator[Violation]:
    """Yield the first counterexample to each axiom. Both matrices are indexed by position in `rows`."""
    tolerance = ABSOLUTE_TOLERANCE * np.abs(distances[np.isfinite(distances)]).max(initial=0)

    def format_distance(i: int, j: int) -> str:
        return f"d({rows[i]}, {rows[j]}) = {distances[i, j]:.6g}"

    for i, j in np.argwhere(distances < -tolerance)[:1]:
        yield Violation("non-negativity", (rows[i], rows[j]), format_distance(i, j))
    for i, j in np.argwhere(np.where(is_equal, np.abs(distances) > tolerance, distances == 0))[:1]:
        detail = f"{format_distance(i, j)}, but the rows {'are equal' if is_equal[i, j] else 'differ'}"
        yield Violation("identity", (rows[i], rows[j]), detail)
    for i, j in np.argwhere(~np.isclose(distances, distances.T, rtol=RELATIVE_TOLERANCE, atol=tolerance))[:1]:
        yield Violation(
            "symmetry", (rows[i], rows[j]), f"{format_distance(i, j)}, but {format_distance(j, i)}"
        )
    for via in range(len(rows)):
        sums = distances[:, via, None] + distances[via]
        for i, j in np.argwhere(distances > sums + RELATIVE_TOLERANCE * np.abs(sums) + tolerance)[:1]:
            path = f"d({rows[i]}, {rows[via]}) + d({rows[via]}, {rows[j]}) = {sums[i, j]:.6g}"
            yield Violation("triangle", (rows[i], rows[via], rows[j]), f"{format_distance(i, j)}, but {path}")
            return


def _compare_items(items: object, collection: Collection, rows: np.ndarray) -> np.ndarray:
    """Return a matrix that marks the pairs of `rows` whose items are equal, as the user passed them."""
    if collection.metric.has_canonical_encoding:  # such as longitudes 180 and -180
        items = collection.items
    sampled_items: list[object]
    if hasattr(items, "tocsr"):
        sparse_rows = items.tocsr()[rows].sorted_indices()
        sampled_items = [(row.indices[row.data != 0], row.data[row.data != 0]) for row in sparse_rows]
    else:
        is_dense = collection.metric.item_family == ItemFamily.DENSE
        all_items = to_cell_matrix(items, "items") if is_dense else list(cast("Iterable[object]", items))
        sampled_items = [all_items[row] for row in rows]
    ids_by_item: dict[Hashable, int] = {}
    item_ids = np.array(
        [ids_by_item.setdefault(_to_hashable(item), len(ids_by_item)) for item in sampled_items]
    )
    return item_ids[:, None] == item_ids


def _to_hashable(item: object) -> Hashable:
    if hasattr(item, "adj") and hasattr(item, "nodes"):  # a NetworkX graph
        return _to_hashable([item.nodes, item.adj])
    if isinstance(item, Mapping):
        return frozenset((key, _to_hashable(value)) for key, value in item.items())
    if isinstance(item, Set):
        return frozenset(item)
    if isinstance(item, Iterable) and not isinstance(item, str):
        return tuple(map(_to_hashable, item))
    return None if is_missing_cell(item) else item
