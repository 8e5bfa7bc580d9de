"""The table of findings that `outliers`, `duplicates` and `suspects` return."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from nearkin.data import Dataset, Table
from nearkin.learn.table_index.results import MAX_QUOTED_COLUMNS
from nearkin.learn.training.stored_rows import take_cells


def build_findings_table(
    data: Dataset, rows: np.ndarray, findings: Mapping[str, np.ndarray | pl.Series]
) -> pl.DataFrame:
    """Return the columns `row`, `id` (if `data` has ids), `findings`, and then the raw cells of `rows`.

    An input column whose name is already in use gets the prefix "input.". A wide matrix is not quoted.
    """
    columns = {"row": rows, **({} if data.ids is None else {"id": data.ids.gather(rows)}), **findings}
    if isinstance(data, Table):
        input_cells = data.cells[rows]
    elif take_cells(data.values, rows[:0]).width <= MAX_QUOTED_COLUMNS:
        input_cells = take_cells(data.values, rows)
    else:
        return pl.DataFrame(columns)
    for cells in input_cells:
        name = cells.name
        if name == data.id_column == "id":
            continue
        while name in columns or (name != cells.name and name in input_cells.columns):
            name = f"input.{name}"
        columns[name] = cells
    return pl.DataFrame(columns)
