"""Geographic locations: a latitude column with a longitude column, or one column of such pairs."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, KindOptions
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind, set_null_rows
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.name_hints import ends_with_keyword, split_name
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.data.parsing.lists import detect_separator, get_leaf_dtype, parse_lists, parse_number_lists
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.log import log_warning
lazy from nearkin.distances import Metric
lazy from nearkin.distances.haversine import Haversine

_DEGREE_RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}
_AXES_BY_WORD = {
    **dict.fromkeys(("lat", "latitude", "latitud"), "latitude"),
    **dict.fromkeys(("lon", "lng", "long", "longitude", "longitud"), "longitude"),
}
# A name with one of these words denotes a difference of coordinates, not a position.
_DIFFERENCE_WORDS = {
    "delta",
    "diff",
    "change",
    "error",
    "err",
    "std",
    "sd",
    "speed",
    "velocity",
    "accel",
    "acc",
}
_PAIR_KEYWORDS = "location geolocation coordinate coord latlon latlng gps"
_COORDINATE_PAIR = r"^[\[(]?\s*-?[0-8]?\d\.\d+\s*[,; ]\s*-?1?\d?\d\.\d+\s*[\])]?$"


class LocationKind(StructuredKind):
    """The options of a numeric column name its partner: a latitude column has the key "longitude"."""

    name = "location"
    parse_dtype = None
    expected_cells = (
        "degrees, in a column of latitudes and one of longitudes, or as pairs such as '51.5, -0.13'"
    )
    is_geographic = True
    has_variable_size = False
    primary_metric = "haversine"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.dtype == "text" and ends_with_keyword(column.name, _PAIR_KEYWORDS):
            are_pairs = column.distinct_sample.alias("").str.contains(_COORDINATE_PAIR).all()
            return "pairs of degrees" if are_pairs else None
        if column.dtype not in NUMERIC_DTYPES or column.keep_numeric:
            return None
        if not (partner := _find_partner_by_name(column)) or _DIFFERENCE_WORDS & set(split_name(column.name)):
            return None
        are_in_range = all(_is_in_range(member, _get_axis(member)) for member in (column, partner))
        if are_in_range and any(member.min_value != member.max_value for member in (column, partner)):
            return f"degrees of {_get_axis(column)}, which go with {partner.name!r}"
        return None

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        if column.dtype not in NUMERIC_DTYPES:
            return {"separator": detect_separator(column.distinct_sample)}
        axis, partner = _find_axis_and_partner(column)
        if not _is_in_range(column, axis):
            cause = f"its range, {column.min_value:g} to {column.max_value:g}, is not valid for a {axis}"
            raise self.build_mismatch_error(column.distinct_sample, cause)
        return {"longitude": partner.name} if axis == "latitude" else {"latitude": partner.name}

    def group_columns[C: FittedColumn](self, columns: Sequence[C]) -> list[list[C]]:
        return [
            [column, *(other for other in columns if other.name == column.options.get("longitude"))]
            for column in columns
            if "latitude" not in column.options
        ]

    def combine_columns(self, columns: Sequence[FittedColumn], values: list[pl.Series]) -> pl.Series:
        if len(values) == 1:
            degrees = self._parse_pairs(values[0], columns[0].options["separator"])
        else:
            degrees = np.column_stack(list(map(self.encode_values, columns, values, strict=True)))
        name = ", ".join(coordinates.name for coordinates in values)
        min_degrees, max_degrees = np.transpose(list(_DEGREE_RANGES.values()))
        invalid_mask = ((degrees < min_degrees) | (degrees > max_degrees)).any(axis=1)
        if invalid_mask.any():
            log_warning(
                f"Found {format_count(int(invalid_mask.sum()), 'location')} with coordinates out of range "
                f"in {name!r}, taken as missing. The first is in row {invalid_mask.argmax()}. Give degrees, "
                "with the latitude first."
            )
        return set_null_rows(pl.Series(name, degrees), invalid_mask | np.isnan(degrees).any(axis=1))

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        if values.count() and not values.dtype.is_numeric():
            raise self.build_mismatch_error(values)
        return values.alias("").cast(pl.Float64).to_numpy()

    def decode_values(self, column: FittedColumn, numbers: pl.Series) -> pl.Series:
        return numbers

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("great circle", Haversine())

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        return next(self.propose_metrics(values, None)) if metric.name == self.primary_metric else None

    def extract_items(self, values: pl.Series, **_: object) -> np.ndarray:
        return values.to_numpy()

    def _parse_pairs(self, values: pl.Series, separator: str) -> np.ndarray:
        lists = parse_lists(parse_number_lists(values, separator), separator).alias("")
        leaf_dtype, depth = get_leaf_dtype(lists.dtype)
        if depth != 1 or not leaf_dtype.is_numeric():
            raise self.build_mismatch_error(values)
        if len(mismatched_rows := (lists.list.len() != 2).arg_true()):
            raise self.build_mismatch_error(values, f"row {mismatched_rows[0]} is not two numbers")
        return lists.cast(pl.Array(pl.Float64, 2)).to_numpy()


def _get_axis(column: ColumnEvidence) -> str:
    """Return "latitude" or "longitude" if the name has exactly one word for either, or else ""."""
    axes = [_AXES_BY_WORD[word] for word in split_name(column.name) if word in _AXES_BY_WORD]
    return axes[0] if len(axes) == 1 else ""


def _get_name_stem(column: ColumnEvidence) -> list[str]:
    return [word for word in split_name(column.name) if word not in _AXES_BY_WORD]


def _find_partner_by_name(column: ColumnEvidence) -> ColumnEvidence | None:
    """For `pickup_lat`, return `pickup_lon`, provided that no third column could be either."""
    if not (axis := _get_axis(column)):
        return None
    stem = _get_name_stem(column)
    candidates = [
        other
        for other in column.table_columns
        if other.specified_kind in (None, LocationKind.name)
        and other.dtype in NUMERIC_DTYPES
        and other.present_count
        if _get_axis(other) and _get_name_stem(other) == stem
    ]
    partners = [other for other in candidates if _get_axis(other) != axis]
    return partners[0] if len(candidates) == 2 and len(partners) == 1 else None


def _find_axis_and_partner(column: ColumnEvidence) -> tuple[str, ColumnEvidence]:
    """Pair columns by name, or else in table order. Then "y", or else the first, is the latitude."""
    if partner := _find_partner_by_name(column):
        return _get_axis(column), partner
    unpaired = [
        other
        for other in column.table_columns
        if other.specified_kind == LocationKind.name
        and other.dtype in NUMERIC_DTYPES
        and not _find_partner_by_name(other)
    ]
    index = unpaired.index(column)
    pair = unpaired[index - index % 2 :][:2]
    if len(pair) < 2:
        raise InputError(
            f"Column {column.name!r} is only one coordinate of a location. Give the kind location to a "
            "column of latitudes and to one of longitudes."
        )
    pair.sort(key=lambda member: not (_get_axis(member) == "latitude" or "y" in split_name(member.name)))
    pair.sort(key=lambda member: _get_axis(member) == "longitude")
    return ("latitude", pair[1]) if pair[0] is column else ("longitude", pair[0])


def _is_in_range(column: ColumnEvidence, axis: str) -> bool:
    min_degrees, max_degrees = _DEGREE_RANGES[axis]
    return not column.present_count or min_degrees <= column.min_value <= column.max_value <= max_degrees
