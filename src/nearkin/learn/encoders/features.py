"""A table's features, and the scaler that makes them independent of units, names and column order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from nearkin.arrays.canonical import find_canonical_order
from nearkin.arrays.hashing import combine_hashes, hash_matrix_rows, shuffle_by_content
from nearkin.arrays.runs import has_duplicates
from nearkin.columns import Column, Schema
from nearkin.columns.categories import UNSEEN_CODE
from nearkin.columns.matrix import build_matrix
from nearkin.data import Dataset, Table
from nearkin.data.conversion import ItemValues
from nearkin.data.hashing import add_target_context, compute_row_keys, hash_canonical_rows
from nearkin.distances import Metric
from nearkin.distances.composite import CompositeItems
from nearkin.prepare.scaling import Scaler
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.columns.kinds.structured import mark_null_rows
lazy from nearkin.columns.structured_parts import ColumnGroup, StructuredParts, group_columns, hash_group_rows
lazy from nearkin.learn.base_model.structured_scores import StructuredScores
lazy from nearkin.learn.encoders.part_selection import select_part_metric

MAX_SCALED_VALUE = 1e15  # Its square fits float32.
ANTIMERIDIAN_LONGITUDE = 175  # Longitudes beyond this, on both sides, straddle the antimeridian.


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Rows of a table: the scalar columns as a matrix, and the structured columns as encoded items."""

    numbers: np.ndarray
    structured_items: CompositeItems | None = None
    structured_hashes: np.ndarray | None = None
    # Set if the columns and codes are still in the schema's order, which must not affect the row hashes.
    unordered_category_mask: np.ndarray | None = None
    blank_part_mask: np.ndarray | None = None  # Unlike `missing_mask`, it includes text, which is then empty.
    structured_scores: StructuredScores | None = None
    column_groups: tuple[
        ColumnGroup, ...
    ] = ()  # the cells that linear models are fitted on; indexing drops them
    blank_scalar_mask: np.ndarray | None = None  # the rows whose `numbers` all are fill values

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> FeatureMatrix:
        items, hashes = self.structured_items, self.structured_hashes
        return FeatureMatrix(
            self.numbers[rows],
            None if items is None else items[rows],
            None if hashes is None else hashes[rows],
            self.unordered_category_mask,
            None if self.blank_part_mask is None else self.blank_part_mask[rows],
            None if self.structured_scores is None else self.structured_scores[rows],
            blank_scalar_mask=None if self.blank_scalar_mask is None else self.blank_scalar_mask[rows],
        )

    @property
    def scalar_matrix(self) -> np.ndarray | None:
        """`numbers`, unless there are structured columns too."""
        return self.numbers if self.structured_items is None else None

    def compute_row_hashes(self) -> np.ndarray:
        context = np.zeros(len(self), np.uint64) if self.structured_hashes is None else self.structured_hashes
        if self.unordered_category_mask is None:
            return combine_hashes(context, hash_matrix_rows(self.numbers))
        return hash_canonical_rows(self.numbers.copy(), self.unordered_category_mask, context)

    def compute_bounds(self) -> np.ndarray:
        """Return the minimum and the maximum of each column, ignoring missing values."""
        return np.stack([extremum.reduce(self.numbers, initial=0) for extremum in (np.fmin, np.fmax)])

    def join_structured_items(self, points: np.ndarray) -> np.ndarray | CompositeItems:
        """Return the items that a metric on `points` and the structured parts compares."""
        if self.structured_items is None:
            return points
        return self.structured_items.prepend_dense_part(points) if points.shape[1] else self.structured_items


type Features = FeatureMatrix | ItemValues


@dataclass(frozen=True, eq=False)
class FeatureScaler:
    """Converts a table to float32 features.

    A number is measured in interquartile ranges from its median, and is NaN if missing. A category is a code
    from 0, as is a missing one, and an unseen one is -1. The order of the columns and of the codes follows
    from the training rows' content.
    """

    schema: Schema
    column_order: tuple[str, ...]
    centers: np.ndarray
    scales: np.ndarray
    code_maps: tuple[np.ndarray | None, ...]  # the code of each level, and last of a missing value
    structured_parts: StructuredParts | None = None

    @classmethod
    def fit(
        cls, schema: Schema, data: Dataset, targets: WeightedTargets | None, thread_count: int
    ) -> tuple[Self, FeatureMatrix]:
        """Fit the scales and the structured parts. Also returns the features of `data`."""
        table = schema.align_table(data)
        if targets is not None:
            schema = _flatten_locations(schema, table)
        # Names only order the columns whose content is interchangeable.
        columns = sorted(schema.scalar_columns, key=lambda column: column.name)
        centers, scales = np.zeros(len(columns)), np.ones(len(columns))
        distinct_rows = _find_distinct_rows(columns, table)  # Duplicating a row must not change a scale.

        def fit_column(index: int, values: np.ndarray) -> np.ndarray:
            if columns[index].traits.is_nominal:
                return np.where(np.isnan(values), len(columns[index].levels), values)
            scaler = Scaler.fit(values[distinct_rows, None], "robust")
            centers[index], scales[index] = scaler.centers[0], scaler.scales[0]
            return _scale_values(values, centers[index], scales[index])

        numbers = build_matrix(columns, table, np.float32, fit_column, thread_count)
        parts, features = fit_structured_parts(schema, table, FeatureMatrix(numbers), targets, thread_count)
        context = (
            np.zeros(len(table), np.uint64)
            if features.structured_hashes is None
            else features.structured_hashes
        )
        y, is_classification = (
            (None, False) if targets is None else (targets.values, bool(targets.class_count))
        )
        canonical = find_canonical_order(
            numbers, _count_categories(columns), *add_target_context(context, y, is_classification)
        )
        canonical.apply_in_place(numbers)
        order = canonical.column_order
        names, code_maps = (
            tuple(columns[i].name for i in order),
            tuple(map(canonical.code_maps.get, order.tolist())),
        )
        return cls(schema, names, centers[order], scales[order], code_maps, parts), features

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The columns of `FeatureMatrix.numbers`."""
        return tuple(self.schema[name] for name in self.column_order)

    @cached_property
    def category_counts(self) -> np.ndarray:
        """The number of codes in each of `columns`, or 0 for numbers."""
        return _count_categories(self.columns)

    @cached_property
    def missing_counts(self) -> np.ndarray:
        """The number of missing training values in each of `columns`, and then in each structured part."""
        groups: list[tuple[str, ...]] = [(name,) for name in self.column_order]
        groups += [part.columns for part in self.structured_parts.parts] if self.structured_parts else []
        return np.array([max(self.schema[name].missing_count for name in names) for names in groups])

    def mark_missing_values(self, features: FeatureMatrix) -> np.ndarray:
        """Return a mask with a row for each row of `features`, and the columns of `missing_counts`."""
        is_missing = np.isnan(features.numbers)
        is_missing |= features.numbers == self._missing_codes
        blank_parts = features.blank_part_mask
        return is_missing if blank_parts is None else np.hstack([is_missing, blank_parts])

    @cached_property
    def _missing_codes(self) -> np.ndarray:
        """The feature of a missing value in each of `columns`."""
        return self._transform_values(slice(None), np.full(len(self.columns), np.nan)).astype(np.float32)

    @cached_property
    def unseen_codes(self) -> np.ndarray:
        """The feature of an unseen category in each of `columns`. For numbers it is NaN."""
        return np.where(self.category_counts, UNSEEN_CODE, np.nan).astype(np.float32)

    @property
    def has_single_part(self) -> bool:
        """Whether the table is one structured part and nothing else."""
        return not self.columns and len(self.structured_parts or ()) == 1

    @property
    def is_all_numeric(self) -> bool:
        return self.structured_parts is None and not self.category_counts.any()

    @property
    def is_all_presence(self) -> bool:
        return all(column.traits.is_asymmetric_binary for column in self.schema.used_columns)

    def extract_features(self, data: Dataset, thread_count: int) -> FeatureMatrix:
        if lookup := self.schema.look_up_cells(data):
            values = lookup.build_matrix().take(self._schema_positions, axis=1)
            numbers = self._transform_values(slice(None), values).astype(np.float32, order="C")
        else:
            table = self.schema.align_table(data)
            numbers = build_matrix(self.columns, table, np.float32, self._transform_values, thread_count)
        if (parts := self.structured_parts) is None:
            return FeatureMatrix(numbers)
        return add_structured_items(
            FeatureMatrix(numbers), parts, self.schema.align_table(data), data, thread_count
        )

    @cached_property
    def _schema_positions(self) -> np.ndarray:
        """The index of each of `columns` in `schema.scalar_columns`."""
        positions = {column.name: index for index, column in enumerate(self.schema.scalar_columns)}
        return np.array([positions[name] for name in self.column_order])

    @cached_property
    def _code_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's code map, preceded by the code of an unseen category, and the start of each map."""
        code_maps = [
            np.append(UNSEEN_CODE, np.arange(count) if code_map is None else code_map)
            for count, code_map in zip(self.category_counts, self.code_maps, strict=True)
        ]
        sizes = np.array([len(code_map) for code_map in code_maps], np.intp)
        return np.concatenate([np.empty(0), *code_maps]), np.cumsum(sizes) - sizes + 1

    def _transform_values(self, columns: int | slice, values: np.ndarray) -> np.ndarray:
        """Convert the encoded cells of one column, or a matrix of several, to features."""
        scaled = _scale_values(values, self.centers[columns], self.scales[columns])
        if not np.count_nonzero(category_counts := self.category_counts[columns]):
            return scaled
        codes, starts = self._code_table
        levels = np.fmin(scaled, category_counts - 1).astype(np.intp)  # A missing value is the last level.
        return np.where(category_counts, codes.take(starts[columns] + levels, mode="clip"), scaled)


def iter_mask_groups(masks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each distinct row of `masks`, with the indices of the rows that equal it."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    for members in np.split(np.argsort(inverse, kind="stable"), np.cumsum(counts)[:-1]):
        yield masks[members[0]], members


def fit_structured_parts(
    schema: Schema,
    table: Table,
    features: FeatureMatrix,
    targets: WeightedTargets | None,
    thread_count: int,
    named_metric: Metric | None = None,
) -> tuple[StructuredParts | None, FeatureMatrix]:
    """Fit the structured columns of `schema`, if it has any, and add their items to `features`."""
    if not schema.structured_columns:
        return None, features
    select_metric = (
        None if targets is None else partial(select_part_metric, targets=targets, thread_count=thread_count)
    )
    groups = group_columns(schema, table)
    is_learned = targets is not None and named_metric is None
    if is_learned:
        groups = [group.to_unit_invariant() for group in groups]
        features = replace(features, column_groups=tuple(groups))
    parts, items = StructuredParts.from_groups(schema, groups, select_metric, named_metric)
    hashes = hash_group_rows(groups) if is_learned else parts.hash_rows(table)
    return parts, _attach_items(features, parts, items, hashes, table)


def add_structured_items(
    features: FeatureMatrix, parts: StructuredParts | None, table: Table, data: Dataset, thread_count: int = 1
) -> FeatureMatrix:
    """Add the items of `table`, which is `data` aligned to the schema, to `features`."""
    if parts is None:
        return features
    part_values = parts.normalize_rows(table, data)
    if (scores := parts.score_rows(part_values, thread_count)) is not None:
        features = replace(features, structured_scores=StructuredScores(scores))
    return _attach_items(features, parts, parts.encode_rows(part_values), parts.hash_rows(table), table)


def _attach_items(
    features: FeatureMatrix, parts: StructuredParts, items: CompositeItems, hashes: np.ndarray, table: Table
) -> FeatureMatrix:
    is_blank = items.missing_mask.copy()
    for index, part in enumerate(parts.parts):
        if len(part.columns) == 1:
            cells = table.get_column(part.columns[0]).values.alias("")  # Polars takes "^a$" for a regex.
            is_blank[:, index] |= mark_null_rows(cells)
            if cells.dtype == pl.String:
                is_blank[:, index] |= ((cells.fill_null("") if cells.has_nulls() else cells) == "").to_numpy()
    return replace(features, structured_items=items, structured_hashes=hashes, blank_part_mask=is_blank)


def _scale_values(values: np.ndarray, center: np.ndarray | float, scale: np.ndarray | float) -> np.ndarray:
    with np.errstate(over="ignore"):
        scaled = (values - center) / scale
    return np.minimum(np.maximum(scaled, -MAX_SCALED_VALUE, out=scaled), MAX_SCALED_VALUE, out=scaled)


def _count_categories(columns: list[Column] | tuple[Column, ...]) -> np.ndarray:
    return np.array(
        [len(column.levels) + 1 if column.traits.is_nominal else 0 for column in columns], np.int64
    )


def _find_distinct_rows(columns: list[Column], table: Table) -> np.ndarray | slice:
    keys = compute_row_keys(pl.DataFrame([table.get_column(column.name).values for column in columns]))
    return np.sort(shuffle_by_content(keys, distinct=True)) if has_duplicates(keys) else slice(None)


def _flatten_locations(schema: Schema, table: Table) -> Schema:
    """Treat a latitude and a longitude as two numbers, which get effects, weights and a faster search.

    Locations that straddle the antimeridian, or whose kind the user set, keep the great-circle distance.
    """
    names: set[str] = set()
    for column in schema.structured_columns:
        if column.traits.is_geographic and "latitude" in column.options and not column.is_user_specified:
            longitudes = column.encode_cells(table.get_column(column.name))
            if not (
                (longitudes < -ANTIMERIDIAN_LONGITUDE).any() and (longitudes > ANTIMERIDIAN_LONGITUDE).any()
            ):
                names |= {column.name, column.options["latitude"]}
    columns = (replace(c, kind="interval", options={}) if c.name in names else c for c in schema.columns)
    return replace(schema, columns=tuple(columns))
