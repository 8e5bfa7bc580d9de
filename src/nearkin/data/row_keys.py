"""The keys by which a user joins rows: a pandas index, or an id column."""

from collections.abc import Collection

import numpy as np
import polars as pl

from nearkin.data.conversion import convert_to_series, get_pandas_index
from nearkin.data.dataset import Dataset
from nearkin.data.ingest import ingest_input
from nearkin.errors import InputError


def check_index_alignment(**arguments: object) -> None:
    """Reject pandas arguments whose indexes hold the same labels in different orders.

    Rows are paired by position, whereas pandas would pair them by label, and either may be intended.
    """
    indexes = [
        (name, index) for name, value in arguments.items() if (index := get_pandas_index(value)) is not None
    ]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        is_comparable = len(index) == len(first_index) and index.nlevels == first_index.nlevels
        if is_comparable and not index.equals(first_index) and first_index.isin(index).all():
            raise InputError(
                f"`{first_name}` and `{name}` have the same index labels in different orders. To pair their "
                f"rows by label, pass {name}.loc[{first_name}.index]; by position, {name}.to_numpy()."
            )


def append_row_keys(
    result: pl.DataFrame, data: Dataset, id_column: str | None, rows: np.ndarray | None = None
) -> pl.DataFrame:
    """Append the keys of `data`, or of its `rows`: `id_column` as "id", and each level of a pandas index.

    The levels are named as by pandas' `reset_index`.
    """
    keys = []
    if (identified := ingest_input(data, id_column=id_column, is_query=True)).id_column is not None:
        assert identified.ids is not None
        keys.append(identified.ids)
    if (index := get_pandas_index(data.source)) is not None:
        for level, name in enumerate(index.names):
            default_name = "index" if index.nlevels == 1 else f"level_{level}"
            used_names = [*result.columns, *(key.name for key in keys)]
            key_name = _make_name_unique(default_name if name is None else str(name), used_names)
            keys.append(convert_to_series(index.get_level_values(level)).alias(key_name))
    return result.hstack([key if rows is None else key.gather(rows) for key in keys])


def _make_name_unique(name: str, used_names: Collection[str]) -> str:
    return _make_name_unique(f"index_{name}", used_names) if name in used_names else name
