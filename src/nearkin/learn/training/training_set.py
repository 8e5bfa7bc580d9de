"""The training rows: `TrainingSet` is what a model stores, and `LabeledRows` is the input of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.arrays.rows import is_matrix, take_rows
from nearkin.columns import Schema
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX
from nearkin.data import Dataset, ItemValues, ingest_input
from nearkin.data.hashing import compute_row_keys
from nearkin.errors import InputError
from nearkin.learn.training.groups import NO_GROUP
from nearkin.learn.training.ids import concatenate_ids
from nearkin.learn.training.stored_rows import (
    StoredFrame,
    StoredItems,
    concatenate_items,
    filter_items,
    select_stored_items,
    take_cells,
)
from nearkin.search.core.row_labels import LabelDigest
from nearkin.validation.targets import WeightedTargets


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """One entry for each row that has a target and a positive weight."""

    row_numbers: np.ndarray  # positions in the user's input
    target_values: np.ndarray
    weights: np.ndarray  # sample weights times class weights
    items: StoredItems | None  # None if they were not saved
    ids: StoredFrame | None
    input_row_count: int  # including the rows that were left out
    group_hashes: np.ndarray | None = None
    label_digest: LabelDigest | None = None  # None after a removal, since it would still cover those rows

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_rows(self, rows: np.ndarray | None = None) -> pl.DataFrame | ItemValues:
        """Return the stored `rows`, or all of them, in a form that the model's encoder accepts."""
        assert self.items is not None
        items = self.items.frame if isinstance(self.items, StoredFrame) else self.items
        return items if rows is None else take_rows(items, rows)

    def get_cells(self, rows: np.ndarray) -> pl.DataFrame:
        """Return the cells of `rows` for display."""
        cells = take_cells(None if self.items is None else self.get_rows(), rows)
        return pl.DataFrame([column for column in cells if not column.name.endswith(STORED_VALUES_SUFFIX)])

    def shuffle_rows(self) -> np.ndarray:
        """Return the row indices in a pseudo-random order. For a local table, it follows from the content."""
        if isinstance(self.items, StoredFrame) or is_matrix(self.items):
            return shuffle_by_content(compute_row_keys(self.get_rows()))
        return np.random.default_rng(0).permutation(len(self))

    def compute_sample_weights(self, class_weights: np.ndarray | None) -> np.ndarray:
        """Return `weights` without the factor `class_weights`."""
        return self.weights if class_weights is None else self.weights / class_weights[self.target_values]

    def append_rows(self, new: TrainingSet, schema: Schema | None) -> TrainingSet:
        """Return a training set that also has the rows `new`, numbered on from these."""
        new = replace(new, row_numbers=self.input_row_count + new.row_numbers)
        items = ids = group_hashes = None
        if self.items is not None and new.items is not None:
            items = concatenate_items(self.items, new.items, schema)
        if self.ids or new.ids:
            ids = StoredFrame(concatenate_ids(self.get_ids(), new.get_ids()).to_frame("id"))
        if self.group_hashes is not None or new.group_hashes is not None:
            group_hashes = np.concatenate([self._get_group_hashes(), new._get_group_hashes()])
        return TrainingSet(
            np.concatenate([self.row_numbers, new.row_numbers]),
            np.concatenate([self.target_values, new.target_values]),
            np.concatenate([self.weights, new.weights]),
            items,
            ids,
            self.input_row_count + new.input_row_count,
            group_hashes,
        )

    def filter_rows(self, keep_mask: np.ndarray) -> TrainingSet:
        """Return the rows of `keep_mask`. They keep their numbers, and no number is used again."""
        ids = self.get_ids().filter(keep_mask) if self.ids else None
        if ids is not None and ids.dtype == pl.Enum:  # The dtype lists the removed ids too.
            ids = ids.cast(pl.String)
        return TrainingSet(
            self.row_numbers[keep_mask],
            np.compress(keep_mask, self.target_values, axis=0),
            self.weights[keep_mask],
            None if self.items is None else filter_items(self.items, keep_mask),
            None if ids is None else StoredFrame(ids.to_frame()),
            self.input_row_count,
            None if self.group_hashes is None else self.group_hashes[keep_mask],
        )

    def get_ids(self) -> pl.Series:
        """Return each row's id or, if the rows have none, its number."""
        return self.ids.frame.to_series() if self.ids else pl.Series("row number", self.row_numbers)

    def check_local_rows(self, method_name: str) -> None:
        """Raise InputError if the rows are not in this process, where an update needs them."""

    def _get_group_hashes(self) -> np.ndarray:
        return np.full(len(self), NO_GROUP) if self.group_hashes is None else self.group_hashes


@dataclass(frozen=True, eq=False)
class LabeledRows:
    """A training set together with its ingested rows."""

    data: Dataset
    training_set: TrainingSet  # New rows have no `items` yet, since the fitted schema selects those.
    class_count: int
    class_weights: np.ndarray | None

    @classmethod
    def from_input(
        cls,
        data: Dataset,
        targets: WeightedTargets,
        class_weights: np.ndarray | None = None,
        group_hashes: np.ndarray | None = None,
    ) -> LabeledRows:
        """Apply `class_weights`, and leave out the rows of weight 0."""
        weights = (
            targets.weights if class_weights is None else targets.weights * class_weights[targets.values]
        )
        rows, label_digest = find_weighted_rows(weights), LabelDigest().with_rows(data.source)
        if len(rows) < len(weights):
            data = data.select_rows(rows)
        training_set = TrainingSet(
            row_numbers=rows,
            target_values=targets.values[rows],
            weights=weights[rows],
            items=None,
            ids=None if data.ids is None else StoredFrame(data.ids.to_frame()),
            input_row_count=len(weights),
            group_hashes=None if group_hashes is None else group_hashes[rows],
            label_digest=label_digest,
        )
        return cls(data, training_set, targets.class_count, class_weights)

    @classmethod
    def from_training_set(
        cls, training_set: TrainingSet, class_count: int, class_weights: np.ndarray | None
    ) -> LabeledRows:
        """Ingest the rows that a model stores. Stored values, such as pixels, replace their cells."""
        rows = training_set.get_rows()
        if isinstance(rows, pl.DataFrame):  # Stored values follow their cells, and so overwrite them.
            rows = pl.DataFrame({column.name.removesuffix(STORED_VALUES_SUFFIX): column for column in rows})
        return cls(ingest_input(rows), training_set, class_count, class_weights)

    @property
    def targets(self) -> WeightedTargets:
        return WeightedTargets(self.training_set.target_values, self.training_set.weights, self.class_count)

    @cached_property
    def repeat_counts(self) -> np.ndarray:
        """How many of a given k's slots each row fills: its sample weight if all are integers, or else 1."""
        weights = self.training_set.compute_sample_weights(self.class_weights)
        counts = np.rint(weights)
        # Dividing by the class weights may have rounded.
        are_integers = np.array_equal(weights, counts) or np.allclose(weights, counts, rtol=1e-14, atol=0)
        return counts if are_integers else np.ones(len(counts))

    def to_training_set(self, schema: Schema | None, kept_names: Sequence[str] = ()) -> TrainingSet:
        """Return the training set with its items, of which the fitted `schema` selects the used columns."""
        if self.training_set.items is not None:
            return self.training_set
        return replace(self.training_set, items=select_stored_items(self.data, schema, kept_names))


def find_weighted_rows(weights: np.ndarray) -> np.ndarray:
    """Return the indices of the rows with a positive weight. There must be at least one."""
    (rows,) = np.nonzero(weights)
    if not len(rows):
        raise InputError(
            f"All {len(weights):,} rows have a weight of zero or no target. Give at least one row both."
        )
    return rows
