"""Convert the scalar columns of a table to a matrix."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from nearkin.columns.column import Column
from nearkin.data import Table
lazy from nearkin.kernels.threads import map_slices

STRIP_WIDTH = 16  # Columns that are written together fill a cache line.
MIN_PARALLEL_CELLS = 1 << 18

type ColumnTransform = Callable[[int, np.ndarray], np.ndarray]


def build_matrix(
    columns: Sequence[Column],
    table: Table,
    dtype: npt.DTypeLike = np.float64,
    transform: ColumnTransform | None = None,
    thread_count: int = 1,
    *,
    warn: bool = True,
) -> np.ndarray:
    """Return `Column.encode_cells` of each of `columns` of the aligned `table`, as a row-major matrix.

    `transform(index, values)` is applied to each column in float64, before the conversion to `dtype`.
    `warn` says whether invalid cells are reported.
    """
    matrix = np.empty((len(table), len(columns)), dtype)

    def fill_strip(strip: slice) -> None:
        transposed = np.empty((strip.stop - strip.start, len(table)), dtype)
        for out, index in zip(transposed, range(strip.start, strip.stop), strict=True):
            values = columns[index].encode_cells(table.get_column(columns[index].name), warn=warn)
            out[:] = values if transform is None else transform(index, values)
        matrix[:, strip] = transposed.T

    if matrix.size < MIN_PARALLEL_CELLS:
        fill_strip(slice(0, len(columns)))
    else:
        strip_width = min(STRIP_WIDTH, -(-len(columns) // thread_count))
        map_slices(fill_strip, len(columns), strip_width, thread_count, "Encoding the columns")
    return matrix
