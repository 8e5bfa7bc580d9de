"""A table's structured columns, such as text and series, as the parts of a composite metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from nearkin.arrays.hashing import combine_hashes, shuffle_by_content
from nearkin.columns.column import Column
from nearkin.columns.features.scorer import LinearScorer
from nearkin.columns.kinds.registry import get_kind
from nearkin.columns.kinds.structured import (
    MetricCandidate,
    StructuredKind,
    expand_to_all_rows,
    mark_null_rows,
)
from nearkin.columns.schema import Schema
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX
from nearkin.data import Dataset, Table, TableLike
from nearkin.data.column_names import rename_series
from nearkin.data.hashing import compute_row_hashes, hash_distinct_values
from nearkin.distances import Metric
from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.errors import InputError
from nearkin.log import log_warning
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_encoded_collection
from nearkin.search.exact.composite.collection import CompositeCollection
from nearkin.search.exact.ragged.collection import RaggedCollection

SAMPLE_PAIR_COUNT = 256

type PartItems = np.ndarray | RaggedArray


class ColumnGroup(NamedTuple):
    """The columns that form one item, such as a latitude and a longitude, with their non-null values."""

    columns: list[Column]
    present_mask: np.ndarray
    values: pl.Series
    value_hashes: np.ndarray

    @classmethod
    def from_table(cls, columns: list[Column], table: Table) -> Self:
        values = _normalize_group(columns, table)
        if not values.count():
            raise InputError(
                f"There is no {columns[0].kind} to measure in {values.name!r}. Fill it in, or drop it."
            )
        present_values = values.drop_nulls()
        return cls(
            columns, values.is_not_null().to_numpy(), present_values, compute_row_hashes(present_values)
        )

    @property
    def kind(self) -> StructuredKind:
        return self.columns[0].structured_kind

    def to_unit_invariant(self) -> Self:
        """Hash measurements by their lexicographic ranks, so that no sample or fold depends on their unit."""
        if not self.kind.has_unit:
            return self
        return self._replace(value_hashes=compute_row_hashes(self.values.alias("").rank("dense")))


@dataclass(frozen=True, eq=False)
class StructuredPart:
    """A group of columns, with the metric that was chosen for it."""

    columns: tuple[str, ...]
    kind: str
    description: str
    metric: Metric
    item_options: dict[str, Any]
    mean_distance: float  # between random rows, and so also between a missing value and any other
    scale: float  # the distance that counts as 1
    pair_cost: float  # approximate nanoseconds for one pair, or 0 if that is negligible
    placeholder: PartItems  # one encoded item, for a column that has only missing values

    @classmethod
    def fit(cls, group: ColumnGroup, candidate: MetricCandidate, is_scaled: bool) -> tuple[Self, PartItems]:
        """Fit the candidate's metric. Also returns the encoded item of each row."""
        metric, items = candidate.metric.fit_and_encode(
            group.kind.extract_items(group.values, **candidate.item_options)
        )
        sample = items[shuffle_by_content(group.value_hashes, distinct=True)[:SAMPLE_PAIR_COUNT]]
        mean_distance, pair_cost = _estimate_distance_and_cost(metric, sample)
        part = cls(
            columns=tuple(column.name for column in group.columns),
            kind=group.kind.name,
            description=candidate.description,
            metric=metric,
            item_options=dict(candidate.item_options),
            mean_distance=mean_distance,
            scale=mean_distance if is_scaled else 1.0,
            pair_cost=pair_cost,
            placeholder=items[np.zeros(1, np.int64)],
        )
        return part, expand_to_all_rows(items, group.present_mask)

    @property
    def requires_scan(self) -> bool:
        """Whether a search with this part must visit every row. A tree can bound locations."""
        return not get_kind(self.kind).is_geographic

    def encode_values(self, kind: StructuredKind, values: pl.Series) -> PartItems:
        """Encode normalized values, with a placeholder for each null."""
        if values.null_count() == len(values):
            return self.placeholder[np.zeros(len(values), np.int64)]
        items = kind.extract_items(values.drop_nulls() if values.has_nulls() else values, **self.item_options)
        encoded = self.metric.encode_items(items, f"column {values.name!r}")
        return expand_to_all_rows(encoded, ~mark_null_rows(values))


@dataclass(frozen=True, eq=False)
class StructuredParts:
    """All structured parts of a table, in an order that follows from their content.

    >>> table = {"tags": [["red", "oak"], ["red", "elm"], None], "price": [3, 5, 4]}
    >>> parts, items = StructuredParts.fit(Schema.infer(table), table)
    >>> [(part.columns, part.kind, part.description) for part in parts.parts]
    [(('tags',), 'set', 'Jaccard')]
    >>> parts.compute_part_distances(items, np.array([0, 0]), items, np.array([0, 1])).tolist()
    [[0.0], [0.75]]
    """

    schema: Schema
    parts: tuple[StructuredPart, ...]
    scorers: tuple[
        LinearScorer | None, ...
    ] = ()  # the base model's linear models; None for one that it dropped

    @classmethod
    def fit(cls, schema: Schema, data: TableLike) -> tuple[Self, CompositeItems]:
        """Fit each part under its kind's default metric. Also returns the encoded rows."""
        return cls.from_groups(schema, group_columns(schema, schema.align_table(data)))

    @classmethod
    def from_groups(
        cls,
        schema: Schema,
        groups: Sequence[ColumnGroup],
        select_metric: Callable[[ColumnGroup], MetricCandidate] | None = None,
        named_metric: Metric | None = None,
    ) -> tuple[Self, CompositeItems]:
        """Choose and fit each part's metric. Also returns the encoded rows.

        `named_metric` serves the parts that it can measure, unscaled. `select_metric` chooses for the others;
        by default they get their kind's first proposal.
        """
        is_only_part = len(groups) == 1 and not schema.scalar_columns
        parts, items = [], []
        for group in groups:
            adapted = None if named_metric is None else _adapt_named_metric(group, named_metric, is_only_part)
            candidate = adapted or (select_metric or propose_default_metric)(group)
            part, part_items = StructuredPart.fit(group, candidate, is_scaled=not (adapted or is_only_part))
            parts.append(part)
            items.append(part_items)
        missing_mask = ~np.column_stack([group.present_mask for group in groups])
        return cls(schema, tuple(parts)), CompositeItems(tuple(items), missing_mask)

    def __len__(self) -> int:
        return len(self.parts)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.columns)

    @property
    def pair_cost(self) -> float:
        return sum(part.pair_cost for part in self.parts)

    def with_scorers(self, scorers: Sequence[LinearScorer | None]) -> Self:
        """Replace the scorers. A table's only part then has a distance beside it, so it is scaled too."""
        parts = tuple(replace(part, scale=part.mean_distance) for part in self.parts)
        return replace(self, parts=parts, scorers=tuple(scorers))

    def normalize_rows(self, table: Table, source: Dataset) -> list[pl.Series]:
        """Return each part's normalized values in `table`, which is `source` aligned to the schema.

        A `source` of stored training rows has the values of `iter_stored_values` too.
        """
        part_values = []
        for part in self.parts:
            stored_name = part.columns[0] + STORED_VALUES_SUFFIX
            if isinstance(source, Table) and stored_name in source.column_names:
                part_values.append(source.get_column(stored_name).values)
            else:
                part_values.append(_normalize_group([self.schema[name] for name in part.columns], table))
        return part_values

    def encode_rows(self, part_values: Sequence[pl.Series]) -> CompositeItems:
        """Encode the result of `normalize_rows`."""
        items = map(StructuredPart.encode_values, self.parts, self._kinds, part_values, strict=True)
        return CompositeItems(tuple(items), np.column_stack(list(map(mark_null_rows, part_values))))

    def score_rows(self, part_values: Sequence[pl.Series], thread_count: int) -> np.ndarray | None:
        """Score the result of `normalize_rows`, by row, scorer and output. None means no scorers."""
        scores = None
        for index, scorer in enumerate(self.scorers):
            if scorer:
                kind, values = self._kinds[scorer.part_index], part_values[scorer.part_index]
                if scores is None:
                    scores = np.zeros((len(values), len(self.scorers), len(scorer.intercept)), np.float32)
                scores[:, index] = scorer.score_values(kind, values, thread_count)
        return scores

    @cached_property
    def _kinds(self) -> list[StructuredKind]:
        return [self.schema[part.columns[0]].structured_kind for part in self.parts]

    def hash_rows(self, table: Table) -> np.ndarray:
        """Hash the structured cells of each row of the aligned `table`, to order and compare its rows."""
        if len(table) == 1:
            return np.zeros(1, np.uint64)
        return compute_row_hashes(pl.DataFrame([table.get_column(name).values for name in self.column_names]))

    def build_metric(
        self, weights: Sequence[float] | np.ndarray, scalar_metric: Metric | None = None
    ) -> CompositeMetric:
        """Build the metric `compute_part_distances(...) @ weights`, with `scalar_metric` as a first part."""
        metrics = [part.metric for part in self.parts]
        missing_distances = [part.mean_distance for part in self.parts]
        scaled_weights = [weight / part.scale for weight, part in zip(weights, self.parts, strict=True)]
        if scalar_metric is None:
            return CompositeMetric(metrics, scaled_weights, missing_distances)
        return CompositeMetric([scalar_metric, *metrics], [1.0, *scaled_weights], [0.0, *missing_distances])

    def compute_part_distances(
        self, queries: CompositeItems, query_rows: np.ndarray, items: CompositeItems, item_rows: np.ndarray
    ) -> np.ndarray:
        """Return the distance of each pair of rows in each part, divided by the part's `scale`."""
        distances = np.empty((len(query_rows), len(self)))
        if distances.size:
            collection = CompositeCollection(items, self.build_metric(np.ones(len(self))), IndexOptions())
            for index, part in enumerate(self.parts):
                unscaled = collection.compute_part_paired_distances(index, queries, query_rows, item_rows)
                distances[:, index] = unscaled / part.scale
        return distances

    def compute_column_distances(
        self, first: CompositeItems, second: CompositeItems, weights: np.ndarray | float = 1
    ) -> np.ndarray:
        """Return the distance of corresponding rows in each of `column_names`. A part's columns share it."""
        rows, column_counts = np.arange(len(first)), [len(part.columns) for part in self.parts]
        distances = self.compute_part_distances(first, rows, second, rows) * weights
        return np.repeat(distances / column_counts, column_counts, axis=1)


def propose_default_metric(group: ColumnGroup) -> MetricCandidate:
    return next(group.kind.propose_metrics(group.values, None))


def group_columns(schema: Schema, table: Table) -> list[ColumnGroup]:
    """Return the group of each part of the aligned `table`, in an order that follows from their content."""
    columns_by_kind: dict[str, list[Column]] = {}
    for column in schema.structured_columns:
        columns_by_kind.setdefault(column.kind, []).append(column)
    groups = [
        ColumnGroup.from_table(group, table)
        for columns in columns_by_kind.values()
        for group in columns[0].structured_kind.group_columns(columns)
    ]
    if len(groups) > 1:
        groups.sort(key=lambda group: (hash_distinct_values(group.value_hashes), group.columns[0].name))
    return groups


def hash_group_rows(groups: Sequence[ColumnGroup]) -> np.ndarray:
    """Hash each row by its `value_hashes`. A missing value counts as 0."""
    hashes = np.zeros((len(groups), len(groups[0].present_mask)), np.uint64)
    for group_hashes, group in zip(hashes, groups, strict=True):
        group_hashes[group.present_mask] = group.value_hashes
    return combine_hashes(*hashes)


def _normalize_group(columns: list[Column], table: Table) -> pl.Series:
    values = [
        rename_series(column.parse_values(table.get_column(column.name)), column.name) for column in columns
    ]
    return columns[0].structured_kind.combine_columns(columns, values)


def _adapt_named_metric(group: ColumnGroup, metric: Metric, is_only_part: bool) -> MetricCandidate | None:
    if candidate := group.kind.adapt_metric(metric, group.values):
        return candidate
    problem = f"Column {group.values.name!r} is of kind {group.kind.name}, which {metric.name} cannot measure"
    if is_only_part:
        raise InputError(f"{problem}. Omit `metric`, or give the column another kind.")
    log_warning(f"{problem}. It keeps a distance of its own.")
    return None


def _estimate_distance_and_cost(metric: Metric, sample: PartItems) -> tuple[float, float]:
    """Return the mean distance between consecutive items of a shuffled `sample`, and the cost of one pair."""
    collection, rows = create_encoded_collection(sample, metric), np.arange(len(sample))
    mean_distance = float(np.abs(collection.compute_paired_distances(sample, rows, np.roll(rows, 1))).mean())
    pair_cost = 0.0
    if isinstance(collection, RaggedCollection) and isinstance(sample, RaggedArray):
        pair_cost = float(collection.estimate_kernel_cost(sample.mean_length, sample.mean_length))
    return mean_distance if 0 < mean_distance < np.inf else 1.0, pair_cost
