"""A table as a matrix without missing values, on whose rows Euclidean distance is meaningful."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nearkin.columns import Column
from nearkin.data import Table
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.log import log_info
from nearkin.prepare.scaling import ScaleMethod, Scaler
from nearkin.prepare.steps.chunked_matrix import ChunkedMatrix
from nearkin.prepare.steps.per_column import extract_column_values, map_columns
from nearkin.prepare.steps.scalar import has_variation, select_frequent_levels

MAX_CATEGORIES = 200
MAX_CELLS = 1_000_000_000

type ColumnValues = np.ndarray | pl.Series


class ColumnBlock(NamedTuple):
    """The adjacent features that one column becomes.

    A number is scaled. A category is one-hot, with any two at distance 1. A vector or image is flattened.
    """

    column: Column
    category_codes: np.ndarray | None = None  # the categories that get a feature
    mean: np.ndarray | None = None  # replaces missing values; None for a constant, which becomes 0
    scaler: Scaler | None = None

    @classmethod
    def fit(cls, column: Column, values: ColumnValues, scale: ScaleMethod | None) -> Self:
        if isinstance(values, pl.Series):
            return cls(column, mean=_flatten_arrays(values).mean(axis=0))
        if column.traits.is_nominal:
            return cls(column, category_codes=select_frequent_levels(column, values, MAX_CATEGORIES))
        if not has_variation(values):
            return cls(column)
        scaler = (
            Scaler.fit(values[:, None], scale) if scale and not column.traits.is_asymmetric_binary else None
        )
        return cls(
            column,
            mean=np.array([np.nanmean(values) if column.missing_count else values.mean()]),
            scaler=scaler,
        )

    @property
    def feature_count(self) -> int:
        if self.category_codes is not None:
            return len(self.category_codes)
        return 1 if self.mean is None else len(self.mean)

    @property
    def feature_names(self) -> list[str]:
        name = self.column.name
        if self.category_codes is not None:
            return [f"{name}={self.column.levels[code]}" for code in self.category_codes]
        return (
            [f"{name}[{i}]" for i in range(self.feature_count)]
            if self.column.traits.is_dense_array
            else [name]
        )

    def compute_features(self, values: ColumnValues, is_complete: bool = False) -> np.ndarray:
        """Return a row for each feature, which may be a view of `values`.

        `is_complete` asserts that no value is missing, which spares a pass over them.
        """
        if self.category_codes is not None:
            return (values == self.category_codes[:, None]) * np.sqrt(0.5)
        if self.mean is None:
            return np.zeros((1, len(values)))
        if isinstance(values, pl.Series):
            features = np.repeat(self.mean[:, None].astype(np.float64), len(values), axis=1)
            if values.count():
                features[:, values.is_not_null().to_numpy()] = _flatten_arrays(values).T
            return features
        if not (is_complete or np.isfinite(values.sum())):
            values = np.where(np.isfinite(values), values, self.mean[0])
        return self.scaler.transform(values[:, None]).T if self.scaler else values[None]

    def compute_feature_means(self, fitted_features: np.ndarray) -> np.ndarray:
        is_unscaled_number = self.scaler is None and not self.column.traits.is_dense_array
        return self.mean if is_unscaled_number and self.mean is not None else fitted_features.mean(axis=1)


@dataclass(frozen=True, eq=False)
class MatrixLayout:
    """The blocks of features that a table's columns become, in order."""

    blocks: tuple[ColumnBlock, ...]

    @classmethod
    def fit(
        cls, columns: Sequence[Column], table: Table, scale: ScaleMethod | None
    ) -> tuple[Self, ChunkedMatrix]:
        """Fit a block for each of `columns`. Also returns the matrix of `table`, centered."""
        values = [extract_column_values(column, table) for column in columns]
        blocks = map_columns(
            lambda i: ColumnBlock.fit(columns[i], values[i], scale), range(len(columns)), len(table)
        )
        if names := [
            column.name for column in columns if column.missing_count and not column.traits.is_nominal
        ]:
            log_info(f"The missing values in {format_list(names)} count as the mean.")
        layout = cls(tuple(blocks))
        features = layout._compute_features(values, len(table), is_fitted_table=True)
        means = map(ColumnBlock.compute_feature_means, blocks, features, strict=True)
        return layout, ChunkedMatrix(features, np.concatenate(list(means)))

    @property
    def columns(self) -> list[Column]:
        return [block.column for block in self.blocks]

    @property
    def column_offsets(self) -> list[int]:
        """The index of each block's first feature, and last the feature count."""
        return [0, *accumulate(block.feature_count for block in self.blocks)]

    @property
    def feature_names(self) -> list[str]:
        return [name for block in self.blocks for name in block.feature_names]

    def build_matrix(self, table: Table) -> ChunkedMatrix:
        values = [extract_column_values(column, table) for column in self.columns]
        return ChunkedMatrix(self._compute_features(values, len(table), is_fitted_table=False))

    def _compute_features(
        self, values: list[ColumnValues], row_count: int, is_fitted_table: bool
    ) -> list[np.ndarray]:
        feature_count = self.column_offsets[-1]
        if row_count * feature_count > MAX_CELLS:
            raise InputError(
                f"{row_count:,} rows of {feature_count:,} numbers and categories are too many to hold at "
                "once. Take a sample, or drop the columns with the most categories."
            )

        def compute_block(index: int) -> np.ndarray:
            block = self.blocks[index]
            return block.compute_features(values[index], is_fitted_table and not block.column.missing_count)

        return map_columns(compute_block, range(len(values)), row_count)


def _flatten_arrays(values: pl.Series) -> np.ndarray:
    return values.drop_nulls().to_numpy().reshape(values.count(), -1)
