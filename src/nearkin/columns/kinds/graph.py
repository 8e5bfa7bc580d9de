"""Graphs, such as molecules and networks."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.arrays.runs import enumerate_runs
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import KindOptions
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.objects import DIRECTED_GRAPH_DTYPE, GRAPH_DTYPE
lazy from nearkin.columns.features.terms import fit_term_features
lazy from nearkin.distances import Metric
lazy from nearkin.distances.bag_metric import BagDistance, is_bag_distance
lazy from nearkin.distances.khop import KHop
lazy from nearkin.distances.ragged import RaggedArray

_HOP_COUNTS = (2, 1, 3)  # The default first.
_DISTANCE_LABELS: dict[BagDistance, str] = {"manhattan": "Manhattan", "cosine": "cosine"}
_REQUIRED_FIELDS = ("nodes", "sources", "targets")


class GraphKind(StructuredKind):
    name = "graph"
    expected_cells = "NetworkX graphs, or structs of the lists nodes, sources and targets"
    cell_view = "graph"
    primary_metric = "khop"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.dtype == "text":
            is_graph = column.min_value[:1] == "{" and all(
                column.distinct_sample.alias("").str.contains(rf'"{field}": ?\[').all()
                for field in _REQUIRED_FIELDS
            )
        else:
            is_graph = _has_graph_fields(column.values.dtype)
        return "nodes and the edges between them" if is_graph else None

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        values = column.values.alias("")
        if values.dtype == pl.String:
            return {"is_directed": values.str.contains(r'"directed": ?true').any()}
        return {"is_directed": _has_direction_field(values.dtype) and values.struct.field("directed").any()}

    def normalize_values(self, values: pl.Series, is_directed: bool = False, **_: object) -> pl.Series:
        """Directions count only if some graph of the fit had them."""
        if values.dtype == pl.String:
            dtype = DIRECTED_GRAPH_DTYPE if is_directed else GRAPH_DTYPE
            try:
                return values.alias("").str.json_decode(dtype).alias(values.name)
            except pl.exceptions.PolarsError:
                raise self.build_mismatch_error(values, "its text is not the JSON of graphs") from None
        if not _has_graph_fields(values.dtype):
            raise self.build_mismatch_error(values)
        if not is_directed and _has_direction_field(values.dtype):
            return pl.select(pl.lit(values).struct.with_fields(directed=False)).to_series()
        return values

    def compute_sizes(self, values: pl.Series) -> pl.Series:
        return values.struct.field("nodes").list.len()

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        for distance, label in _DISTANCE_LABELS.items():
            for hops in _HOP_COUNTS:
                yield MetricCandidate(
                    f"{label} on {hops}-hop neighbourhoods", KHop(hops=hops, distance=distance)
                )

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        yield fit_term_features(self, values, budget, uses_tfidf=False)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        """Return the labeled neighborhoods, and the nodes' degrees."""
        metrics = KHop(hops=2), KHop(hops=1, node_label=None, edge_label=None)
        return [
            [_number_occurrences(metric.extract_bags(values, f"column {values.name!r}"))]
            for metric in metrics
        ]

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        if is_bag_distance(metric.name):
            return MetricCandidate(f"{metric.name} on 2-hop neighbourhoods", KHop(distance=metric.name))
        return MetricCandidate(metric.name, metric) if metric.name == self.primary_metric else None


def _number_occurrences(bags: RaggedArray) -> RaggedArray:
    """Give each occurrence of a key its own key. An inner product is then the overlap of two histograms."""
    assert bags.weights is not None
    counts = bags.weights.astype(np.int64)
    keys = np.repeat(bags.values, counts) + enumerate_runs(counts)
    return RaggedArray(np.append(0, np.cumsum(counts))[bags.offsets], keys)


def _has_direction_field(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and pl.Field("directed", pl.Boolean) in dtype.fields


def _has_graph_fields(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and set(_REQUIRED_FIELDS) <= {field.name for field in dtype.fields}
