"""The rows of a sparse matrix as the cells of one column, so that a table can hold them beside a label."""

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.data.parsing.lists import flatten_lists, group_into_lists

SPARSE_DTYPE = pl.Struct({"indices": pl.List(pl.Int32), "values": pl.List(pl.Float64)})
# A file does not declare its width, and a query may use an index that no training row has.
_COLUMN_COUNT = 2**31


def convert_from_csr(matrix: csr_array) -> pl.Series:
    """Return a `SPARSE_DTYPE` cell for each row of `matrix`."""
    lengths = np.diff(matrix.indptr)
    fields = {"indices": matrix.indices, "values": matrix.data}
    lists = pl.DataFrame(
        {name: group_into_lists(pl.Series(array), lengths) for name, array in fields.items()}
    )
    list_indices = pl.Series(np.cumsum(lengths > 0) - 1).set(pl.Series(lengths == 0), None)
    return lists.select(pl.all().gather(list_indices).fill_null([])).to_struct().cast(SPARSE_DTYPE)


def convert_to_csr(cells: pl.Series) -> csr_array:
    """Invert `convert_from_csr` for non-null `cells`. All results have the same number of columns."""
    indices, values = cells.struct.field("indices"), cells.struct.field("values")
    offsets = np.concatenate([[0], np.cumsum(indices.list.len().to_numpy(), dtype=np.int64)])
    arrays = (flatten_lists(values).to_numpy(), flatten_lists(indices).to_numpy(), offsets)
    return csr_array(arrays, shape=(len(cells), _COLUMN_COUNT))
