"""The step that makes a sparse matrix one column of a table, so that its entries feed the base model."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.arrays.rows import is_sparse
from nearkin.data import Dataset, Items, Table, TableColumn
from nearkin.data.conversion import ItemValues
from nearkin.data.sparse_rows import convert_from_csr
from nearkin.learn.settings import Settings
lazy from nearkin.distances.sparse import SparseMetric

COLUMN_NAME = "sparse matrix"
MAX_FEATURE_COUNT = np.iinfo(np.int32).max  # of the kind `sparse`


@dataclass(frozen=True)
class SparseColumnStep:
    feature_count: int

    @classmethod
    def propose_step(cls, data: Dataset, settings: Settings) -> SparseColumnStep | None:
        """Return the step if `data` is a sparse matrix, and `settings` leave its distance to be learned."""
        if not (
            isinstance(data, Items) and is_sparse(data.values) and data.values.shape[1] <= MAX_FEATURE_COUNT
        ):
            return None
        is_learned = settings.learns_metric and settings.allows_scan and not settings.scale
        return cls(data.values.shape[1]) if is_learned else None

    def transform(self, matrix: ItemValues) -> Table:
        """Convert a sparse or dense matrix. The metric validates and sorts its entries."""
        bags = SparseMetric("cosine").extract_bags(matrix, "data")
        cells = convert_from_csr(
            csr_array((bags.weights, bags.values, bags.offsets), (len(bags), self.feature_count))
        )
        return Table.from_columns([TableColumn(cells.alias(COLUMN_NAME))], len(cells))
