"""The step that converts geographic locations to Cartesian coordinates."""

from dataclasses import dataclass

import numpy as np

from nearkin.columns import Column, Schema
from nearkin.data import ColumnLike, Table
from nearkin.distances.haversine import EARTH_RADIUS_KM, Haversine
from nearkin.errors import InputError
from nearkin.prepare.steps.base import NUMERIC_KINDS, Origins, OutputColumns, Step
from nearkin.prepare.steps.per_column import split_matrix_columns

type LocationColumns = list[list[str]]  # for each location: latitude and longitude, or one column of pairs


@dataclass(eq=False, repr=False)
class Coordinates(Step[LocationColumns]):
    """Convert a latitude and a longitude to `x`, `y` and `z`, in kilometers from the Earth's center.

    Euclidean distance then orders locations as the great-circle distance does, also across the date line and
    the poles. If the table has several locations, each output is prefixed with its latitude's name.

    Parameters
    ----------
    on : sequence of str, optional
        The latitude column and then the longitude column, or one column of pairs. By default, all locations.
    columns
        See `Step`.

    Examples
    --------
    >>> Coordinates(on=["a", "b"]).fit_transform({"a": [0.0], "b": [90.0]}).to_numpy().round().tolist()
    [[0.0, 6371.0, 0.0]]
    """

    default_kinds = ("location",)
    explicit_kinds = NUMERIC_KINDS

    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> LocationColumns:
        columns = list(schema.used_columns)
        holds_pairs = len(columns) == 1 and "separator" in columns[0].options
        if self.on is None or holds_pairs:
            groups = columns[0].structured_kind.group_columns(columns)
            return [[column.name for column in group] for group in groups]
        if len(columns) != 2:
            raise InputError(
                f"Coordinates takes two columns, the latitude and then the longitude; got on={self.on!r}."
            )
        return [[schema[str(name)].name for name in self.on]]

    def _compute_outputs(self, schema: Schema, table: Table, locations: LocationColumns) -> OutputColumns:
        outputs = {}
        for names in locations:
            degrees = _extract_degrees([schema[name] for name in names], table)
            is_present = ~np.isnan(degrees).any(axis=1)
            # Missing rows are encoded as (0, 0), so that an error reports the right row number.
            unit_vectors = Haversine().encode_items(np.where(is_present[:, None], degrees, 0), "locations")
            prefix = f"{names[0]}_" if len(locations) > 1 else ""
            outputs[names[0]] = split_matrix_columns(
                (prefix + axis for axis in "xyz"), EARTH_RADIUS_KM * unit_vectors[is_present], is_present
            )
        return outputs

    def _compute_origins(self, locations: LocationColumns, outputs: OutputColumns) -> Origins:
        return {
            output.name: dict.fromkeys(names, 1 / len(names))
            for names in locations
            for output in outputs[names[0]]
        }


def _extract_degrees(columns: list[Column], table: Table) -> np.ndarray:
    """Return a (latitude, longitude) row for each row of `table`, with NaN for missing values."""
    if len(columns) == 2:
        return np.column_stack([column.encode_cells(table.get_column(column.name)) for column in columns])
    (column,) = columns
    values = column.parse_values(table.get_column(column.name))
    return column.structured_kind.combine_columns(columns, [values]).to_numpy()
