"""Sparse vectors, such as the rows of a libsvm file. They are never made dense."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.sparse_rows import SPARSE_DTYPE, convert_to_csr
lazy from nearkin.columns.features.terms import fit_term_features
lazy from nearkin.distances import Metric
lazy from nearkin.distances.bag_metric import BagDistance, is_bag_distance
lazy from nearkin.distances.sparse import SparseMetric

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DISTANCE_LABELS: dict[BagDistance, str] = {
    "cosine": "cosine",
    "euclidean": "Euclidean",
    "manhattan": "Manhattan",
}
_JSON_CELL = r'^\{"indices": ?\[[^\]]*\], ?"values": ?\['


class SparseKind(StructuredKind):
    name = "sparse"
    expected_cells = "structs of the equally long lists indices and values"
    has_sparse_features = True

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.dtype == "text":
            is_sparse = (
                column.min_value[:1] == "{"
                and column.distinct_sample.alias("").str.contains(_JSON_CELL).all()
            )
        else:
            is_sparse = _has_sparse_fields(column.values.dtype)
        return "the indices and values of sparse vectors" if is_sparse else None

    def normalize_values(self, values: pl.Series, **_: object) -> pl.Series:
        cells = values.alias("")
        if cells.dtype != pl.String and not _has_sparse_fields(cells.dtype):
            raise self.build_mismatch_error(values)
        try:
            cells = (
                cells.str.json_decode(SPARSE_DTYPE) if cells.dtype == pl.String else cells.cast(SPARSE_DTYPE)
            )
        except pl.exceptions.PolarsError:
            raise self.build_mismatch_error(values, "its cells are not lists of numbers") from None
        indices, weights = cells.struct.field("indices"), cells.struct.field("values")
        lengths = [indices.list.len(), indices.list.drop_nulls().list.len(), weights.list.len()]
        is_invalid = lengths[0].ne_missing(lengths[1]) | lengths[0].ne_missing(lengths[2]) | indices.is_null()
        is_invalid = (is_invalid | (indices.list.min() < 0).fill_null(False)) & cells.is_not_null()
        if is_invalid.any():
            raise self.build_mismatch_error(
                values, f"row {is_invalid.arg_max()} lacks a non-negative index for each value"
            )
        return cells.alias(values.name)

    def compute_sizes(self, values: pl.Series) -> pl.Series:
        return values.struct.field("indices").list.len()

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        for distance, label in _DISTANCE_LABELS.items():
            yield MetricCandidate(label, SparseMetric(distance))

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        yield fit_term_features(self, values, budget, uses_tfidf=False)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        return [[SparseMetric("cosine").extract_bags(convert_to_csr(values), f"column {values.name!r}")]]

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        name = metric.canonical_name
        return MetricCandidate(name, SparseMetric(name)) if is_bag_distance(name) else None

    def extract_items(self, values: pl.Series, **_: object) -> csr_array:
        return convert_to_csr(values)


def _has_sparse_fields(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and [field.name for field in dtype.fields] == ["indices", "values"]
