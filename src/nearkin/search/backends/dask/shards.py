"""The worker's side of a search: some encoded rows and their index."""

from collections.abc import Callable

import numpy as np
from dask.sizeof import sizeof

from nearkin.distances import Metric
from nearkin.search.backends.blocked_rows import offset_row_errors
from nearkin.search.core.blocks import Block
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_encoded_collection
from nearkin.search.core.request import ItemSequence
from nearkin.search.core.results import ResultT


class Shard:
    """When Dask moves a shard or spills it to disk, only its rows are serialized: the index is rebuilt."""

    def __init__(self, items: ItemSequence, metric: Metric, options: IndexOptions) -> None:
        self._collection = create_encoded_collection(items, metric, options)
        self._byte_count = sizeof(items)

    @classmethod
    def from_pieces(
        cls, metric: Metric, options: IndexOptions, role: str, piece_starts: list[int], pieces: list[object]
    ) -> "Shard":
        """Encode consecutive `pieces` of the user's items. Error messages call them `role`."""
        encoded = []
        for piece, start in zip(pieces, piece_starts, strict=True):
            with offset_row_errors(start):
                encoded.append(metric.encode_items(piece, role))
        if len(encoded) > 1 and isinstance(encoded[0], np.ndarray):
            encoded = [np.concatenate(encoded)]
        shard = cls(encoded[0], metric, options)
        for new_items in encoded[1:]:
            shard._collection.append_items(new_items)
        shard._byte_count = sum(map(sizeof, pieces))
        return shard

    def __sizeof__(self) -> int:
        """Count the index too. Dask sends tasks to large results, and small results to tasks."""
        return 2 * self._byte_count

    def __reduce__(self) -> tuple[Callable[..., "Shard"], tuple[ItemSequence, Metric, IndexOptions]]:
        collection = self._collection
        return Shard, (collection.export_items(collection.items), collection.metric, collection.options)

    def select_rows(self, rows: slice | np.ndarray) -> ItemSequence:
        """Return encoded rows in a form that any worker can take as queries."""
        items = self._collection.items[rows]
        return items if self._collection.options.device == "cpu" else self._collection.export_items(items)

    def with_selected_rows(self, rows: np.ndarray) -> "Shard":
        """Return a shard of the ascending `rows`."""
        collection = self._collection
        if len(rows) == len(collection.items):
            return self
        return Shard(self.select_rows(rows), collection.metric, collection.options)

    def get_dtype(self) -> np.dtype | None:
        """Return the dtype of dense rows, or None for other items."""
        return getattr(self.select_rows(slice(1)), "dtype", None)

    def search_rows(
        self,
        start: int,
        allowed_mask: np.ndarray | None,
        queries: ItemSequence,
        criterion: Criterion[ResultT],
    ) -> ResultT:
        """Return the neighbors in this shard, whose first row has the id `start`."""
        return Block(self._collection, start, allowed_mask).search(queries, criterion)
