"""The queries of one search, and the rows that it may return."""

from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

type Selection = slice | np.ndarray


class ItemSequence(Protocol):
    """Encoded items. In memory they take any `Selection`; on disk or on a cluster, sorted row indices."""

    def __len__(self) -> int: ...

    def __getitem__(self, selection: Any, /) -> Self: ...


class SearchRequest[Encoded: ItemSequence](NamedTuple):
    """Validated, encoded queries. The caller guarantees one query or more, and k <= `allowed_count`."""

    queries: Encoded
    allowed_mask: np.ndarray | None  # None allows every row. Never modified in place: caches test identity.
    allowed_count: int

    def select_queries(self, selection: Selection) -> "SearchRequest[Encoded]":
        """Return the request for the queries at a slice or at integer indices."""
        queries = self.queries
        if isinstance(queries, np.ndarray) and isinstance(selection, np.ndarray):
            selected = cast("Encoded", queries.take(selection, axis=0))  # faster than indexing
        else:
            selected = queries[selection]
        return SearchRequest(selected, self.allowed_mask, self.allowed_count)
