"""Embeddings, and other lists of numbers of one length."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, KindOptions
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind, set_null_rows
from nearkin.columns.list_evidence import ListType, detect_list_type
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.parsing.lists import detect_separator, get_leaf_dtype, parse_lists, parse_number_lists
from nearkin.formatting import format_count
from nearkin.log import log_warning
lazy from nearkin.distances import ItemFamily, Metric
lazy from nearkin.distances.cosine import Cosine
lazy from nearkin.distances.minkowski import Euclidean


class VectorKind(StructuredKind):
    name = "vector"
    expected_cells = "lists of numbers of one length"
    is_dense_array = True
    is_vector = True
    has_unit = True
    secondary_metrics = ("dtw",)

    def detect_column(self, column: ColumnEvidence) -> str | None:
        return detect_list_type(column, ListType.VECTOR)

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        separator = detect_separator(column.distinct_sample)
        lengths = self._parse_lists(column.distinct_sample, separator).alias("").list.len()
        return {"separator": separator, "width": lengths.filter(lengths > 0).mode().max() or 1}

    def normalize_values(
        self, values: pl.Series, separator: str = ",", width: int = 1, **_: object
    ) -> pl.Series:
        if (vectors := _cast_complete_vectors(values, width)) is not None:
            return vectors
        lists = self._parse_lists(values, separator).alias("")
        lengths = lists.list.len()
        if len(mismatched_rows := ((lengths != width) & (lengths > 0)).arg_true()):
            row = mismatched_rows[0]
            raise self.build_mismatch_error(
                values, f"row {row} has {format_count(lengths[row], 'number')}, not {width:,}"
            )
        element_dtype = pl.Float32 if get_leaf_dtype(lists.dtype)[0] == pl.Float32 else pl.Float64
        vectors = set_null_rows(lists, lengths == 0).cast(pl.Array(element_dtype, width))
        invalid_mask = ~np.isfinite(vectors.to_numpy()).all(axis=1) & vectors.is_not_null().to_numpy()
        if invalid_mask.any():
            log_warning(
                f"Column {values.name!r} has {format_count(int(invalid_mask.sum()), 'vector')} with a "
                f"missing or infinite number, taken as missing. The first is in row {invalid_mask.argmax()}."
            )
        return set_null_rows(vectors, invalid_mask).alias(values.name)

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("Euclidean", Euclidean())
        yield MetricCandidate("cosine", Cosine())

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        return MetricCandidate(metric.name, metric) if metric.item_family == ItemFamily.DENSE else None

    def extract_items(self, values: pl.Series, **_: object) -> np.ndarray:
        return values.to_numpy()

    def get_cell_shape(self, column: FittedColumn, values: pl.Series) -> tuple[int, ...]:
        return column.options["width"], 1

    def _parse_lists(self, values: pl.Series, separator: str) -> pl.Series:
        lists = parse_lists(parse_number_lists(values, separator), separator)
        leaf_dtype, depth = get_leaf_dtype(lists.dtype)
        if depth != 1 or not (leaf_dtype.is_numeric() or leaf_dtype in (pl.Boolean, pl.Null)):
            raise self.build_mismatch_error(values)
        return lists


def _cast_complete_vectors(values: pl.Series, width: int) -> pl.Series | None:
    """Normalize lists of `width` finite floats, or return None. Each Polars query outlasts a row's search."""
    dtype = values.dtype
    if not isinstance(dtype, pl.List | pl.Array) or dtype.inner not in (pl.Float32, pl.Float64):
        return None
    try:
        vectors = values.cast(pl.Array(dtype.inner, width))
    except pl.exceptions.PolarsError:  # A list has another length.
        return None
    return vectors if not vectors.has_nulls() and np.isfinite(vectors.to_numpy()).all() else None
