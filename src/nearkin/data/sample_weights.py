"""The column in which a reader passes on the sample weights that a file declares."""

from nearkin.data.dataset import Dataset, Table
from nearkin.data.table_column import TableColumn

# A reserved name, unlike metadata, survives every frame operation and every output format.
SAMPLE_WEIGHT_COLUMN = "__sample_weight__"


def get_declared_weights(data: Dataset) -> TableColumn | None:
    has_weights = isinstance(data, Table) and SAMPLE_WEIGHT_COLUMN in data.column_names
    return data.to_table().get_column(SAMPLE_WEIGHT_COLUMN) if has_weights else None
