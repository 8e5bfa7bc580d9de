"""Predict the queries that lack columns from the columns that they have.

The columns that a query lacks form its mask, and each mask gets a model of its own. A learned metric of the
user's columns gets it from `masked_models`. Any other encoder fills missing values itself, so there the
masked columns are blanked in the training rows too: equal on both sides, they are no evidence. All of it
follows from the fit and the mask, and never from other queries.

Under a learned metric, an unseen category is masked too, unless the calibration rows often had one. So is a
date that is later than the stored rows by more than its maximum lead time.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from nearkin.arrays.rows import count_rows, take_rows
from nearkin.columns import Column, Schema
from nearkin.columns.categories import UNSEEN_CODE, Codebook, format_labels
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX
from nearkin.data import Dataset, InputLike, ingest_input
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix, Features, FeatureScaler, iter_mask_groups
from nearkin.learn.encoders.scaled import ScaledEncoder
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.selection import RowKeys, RowSelection, RowSubset
from nearkin.learn.filtering.voting import filter_model, select_voting_rows
from nearkin.learn.fit import compute_voting_targets
from nearkin.learn.masked_models import MaskedModelFactory, get_maskable_encoder
from nearkin.learn.model import Model
from nearkin.learn.time_feature import describe_lead_limit
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.voting.index import VotingIndex
from nearkin.log import log_warning

# A column counts as complete if its training rows have fewer missing values than both of these.
MIN_MISSING_COUNT, MIN_MISSING_FRACTION = 8, 0.02
MIN_EVIDENCE_ODDS = 4  # that a missing value has the cause that it had in training
MIN_SINGLETON_FRACTION = 0.02  # of the training rows, from which calibration covers unseen categories
MAX_CACHED_MASKS, MAX_CACHED_CELLS = 64, 1 << 23


class Queries(NamedTuple):
    """The features of some queries, and a mask for each unless none has one."""

    features: Features
    masks: np.ndarray | None
    selection: RowSelection | None = None  # the training rows that may vote, unless all may

    def take_rows(self, rows: np.ndarray) -> Queries:
        masks = None if self.masks is None else self.masks[rows]
        return Queries(
            take_rows(self.features, rows), masks, self.selection and self.selection.take_queries(rows)
        )


class QueryGroup(NamedTuple):
    """Queries that share a mask, and the model of their unmasked columns."""

    model: Model
    query_indices: np.ndarray
    features: Features
    embedding: Embedding


def extract_queries(model: Model, X: InputLike | None, row_filter: RowFilter | None = None) -> Queries:
    """Convert the rows of `X`, and mark their missing values and unseen categories that are no evidence.

    With None, each training row is a query that excludes itself.
    """
    if X is None:
        return _extract_training_queries(model, row_filter)
    data = ingest_input(X, is_query=True)
    features, encoder = model.extract_features(data), model.encoder
    selection = row_filter and select_voting_rows(model, row_filter, data, features)
    if isinstance(encoder, ScaledEncoder):
        assert isinstance(features, FeatureMatrix)
        is_missing, missing_counts = (
            encoder.scaler.mark_missing_values(features),
            encoder.scaler.missing_counts,
        )
    elif encoder.schema:
        is_missing = _mark_missing_cells(encoder.schema, data)
        missing_counts = np.array([column.missing_count for column in encoder.schema.used_columns])
    else:
        return Queries(features, None, selection)
    masks = _find_masks(model, is_missing, missing_counts) if np.count_nonzero(is_missing) else None
    if isinstance(encoder, ScaledEncoder):
        masks = _mask_unseen_categories(model, encoder.scaler, data, features, masks)
        masks = _mask_late_dates(model, encoder, features, masks)
    return Queries(features, masks, selection)


def iter_query_groups(model: Model, queries: Queries, calibrates: bool = False) -> Iterator[QueryGroup]:
    """Partition the queries by their masks. A masked model is calibrated only with `calibrates`."""
    for group in _iter_masked_groups(model, queries.features, queries.masks, calibrates):
        if selection := queries.selection:
            yield group._replace(model=filter_model(group.model, selection.take_queries(group.query_indices)))
        else:
            yield group


def _extract_training_queries(model: Model, row_filter: RowFilter | None) -> Queries:
    if row_filter:
        raise InputError("`where`, `match_columns` and `exclude_self` need the queries `X`; got X=None.")
    if model.settings.learns_metric or model.settings.prepare:
        raise InputError(
            'X=None predicts each training row from the others, but metric="auto" and `prepare` may learn '
            "from all targets, which would bias the result. Use nk.evaluate or cross_val_predict."
        )
    if (
        (row_count := len(model.training_set)) < 2
        or model.training_set.items is None
        or not isinstance(model.voting_index.weights, np.ndarray)
    ):
        raise InputError(
            "X=None needs at least two training rows in this process, and a model file lacks sets, graphs "
            "and sparse rows. Pass the rows as X, with exclude_self=True."
        )
    keys = np.arange(row_count, dtype=np.uint64)
    selection = RowSelection(row_count, RowSubset.from_count(row_count), identities=RowKeys(keys, keys))
    return extract_queries(model, _ingest_training_rows(model).data)._replace(selection=selection)


def _iter_masked_groups(
    model: Model, features: Features, masks: np.ndarray | None, calibrates: bool
) -> Iterator[QueryGroup]:
    if masks is None or not _can_mask(model, masks, calibrates):
        yield QueryGroup(model, np.arange(count_rows(features)), features, model.embed_rows(features))
        return
    for mask, members in iter_mask_groups(masks):
        group_model = _get_cache(model).get_model(mask, calibrates) if mask.any() else model
        group_features = take_rows(features, members)
        yield QueryGroup(group_model, members, group_features, group_model.embed_rows(group_features))


def _mark_missing_cells(schema: Schema, data: Dataset) -> np.ndarray:
    """Return a mask of rows x used columns. An empty flag means false."""
    if not schema.structured_columns and (lookup := schema.look_up_cells(data)):
        return np.isnan(lookup.build_matrix(warn=False))
    is_missing = np.zeros((len(data), len(schema.used_columns)), bool)
    for index, (column, cells) in enumerate(zip(schema.used_columns, schema.align_table(data), strict=True)):
        if (values := column.parse_cells(cells).values).has_nulls():
            is_missing[:, index] = (
                np.isnan(column.encode_cells(cells, warn=False))
                if column.traits.is_scalar
                else values.is_null()
            )
    return is_missing


def _find_masks(model: Model, is_missing: np.ndarray, missing_counts: np.ndarray) -> np.ndarray | None:
    """Mark the missing values that are no evidence, or return None if there are none.

    Where training rows lack a column, its absence may be informative. That holds only for queries that are
    like them: the more of the complete columns a query lacks, the likelier that it is just not filled in.
    """
    row_count = len(model.training_set)
    is_complete = missing_counts < min(MIN_MISSING_COUNT, MIN_MISSING_FRACTION * row_count)
    fractions = np.where(is_complete, 0, np.minimum(missing_counts / row_count, 1))
    omission_rates = is_missing[:, is_complete].sum(axis=1, keepdims=True) / max(1, is_complete.sum())
    masks = is_missing & (fractions <= MIN_EVIDENCE_ODDS * omission_rates * (1 - fractions))
    query_counts = is_missing.sum(axis=1)
    if (is_sparse := query_counts > is_missing.shape[1] / 2).any() and _has_local_rows(model):
        is_sparse &= query_counts > _get_cache(model).max_missing_count
        masks[is_sparse] = is_missing[is_sparse]
    return masks if masks.any() else None


def _mask_unseen_categories(
    model: Model, scaler: FeatureScaler, data: Dataset, features: Features, masks: np.ndarray | None
) -> np.ndarray | None:
    """Return `masks` with the categories that no stored row has, in the columns where those are rare."""
    assert isinstance(features, FeatureMatrix)
    is_unseen = features.numbers == scaler.unseen_codes
    if not (np.count_nonzero(is_unseen) and _has_local_rows(model)):
        return masks
    for index in np.flatnonzero(is_unseen.any(axis=0)):
        column = scaler.columns[index]
        singleton_fraction, added_labels = _get_cache(model).get_category_summary(column)
        if singleton_fraction >= MIN_SINGLETON_FRACTION:
            is_unseen[:, index] = False
        elif added_labels:
            values = column.parse_cells(scaler.schema.align_table(data).get_column(column.name)).values
            is_unseen[:, index] &= added_labels.encode_values(values) == UNSEEN_CODE
    if not is_unseen.any():
        return masks
    is_unseen = np.pad(is_unseen, ((0, 0), (0, len(scaler.missing_counts) - len(scaler.columns))))
    return is_unseen if masks is None else masks | is_unseen


def _mask_late_dates(
    model: Model, encoder: ScaledEncoder, features: Features, masks: np.ndarray | None
) -> np.ndarray | None:
    """Return `masks` with the dates beyond their column's maximum lead time."""
    assert isinstance(features, FeatureMatrix)
    scaler = encoder.scaler
    for index, lead in encoder.max_leads.items():
        dates = features.numbers[:, index]
        if not ((dates > encoder.bounds[1, index] + lead).any() and _has_local_rows(model)):
            continue
        cache, column = _get_cache(model), scaler.columns[index]
        last_date = np.float32((cache.get_last_date(column) - scaler.centers[index]) / scaler.scales[index])
        if (is_late := dates > last_date + lead).any():
            cache.warn_of_late_dates(column)
            masks = np.zeros((len(dates), len(scaler.missing_counts)), bool) if masks is None else masks
            masks[:, index] |= is_late
    return masks


def _has_local_rows(model: Model) -> bool:
    return isinstance(model.training_set.items, StoredFrame)


def _can_mask(model: Model, masks: np.ndarray, calibrates: bool) -> bool:
    if _has_local_rows(model):
        return not isinstance(model.encoder, ScaledEncoder) or _get_cache(model).factory.can_hold_out_rows
    if calibrates:
        rows = format_count(int(masks.any(axis=1).sum()), "row")
        log_warning(
            f"Values that the training rows had are missing in {rows}. "
            "A model on a cluster is calibrated only for complete rows, so their intervals, label sets and "
            "far flags are unreliable. Save and load the model to calibrate it for missing columns."
        )
    return False


class _CategorySummary(NamedTuple):
    """The stored cells of one nominal column."""

    singleton_fraction: float  # the Good-Turing estimate of the rate of unseen categories, at the fit
    added_labels: Codebook | None  # the categories that `add` stored without a refit


class _MaskedModel(NamedTuple):
    model: Model
    factory: MaskedModelFactory | None  # None if `model` calibrates itself on demand
    mask: np.ndarray  # in the layout of `factory`


class _MaskedModelCache:
    """The latest masked models of one model."""

    def __init__(self, model: Model) -> None:
        self._model = replace(model)  # A copy, since the original is this cache's weak key.
        cell_count = len(model.training_set) * len(model.encoder.column_names)
        capacity = min(MAX_CACHED_MASKS, 1 + MAX_CACHED_CELLS // cell_count)
        self._get_masked_model = lru_cache(capacity)(self._build_masked_model)
        self._get_calibrated_model = lru_cache(capacity)(self._calibrate_masked_model)
        self.get_category_summary = cache(self._summarize_categories)
        self.get_last_date, self.warn_of_late_dates = cache(self._find_last_date), cache(self._log_lead_limit)

    @cached_property
    def factory(self) -> MaskedModelFactory:
        return MaskedModelFactory(self._model)

    @cached_property
    def max_missing_count(self) -> int:
        """The most columns that any training row lacks."""
        model = self._model
        if isinstance(model.encoder, ScaledEncoder):
            return self.factory.max_missing_count
        assert model.schema is not None
        return _mark_missing_cells(model.schema, _ingest_training_rows(model).data).sum(axis=1).max()

    def get_model(self, mask: np.ndarray, calibrates: bool) -> Model:
        key = mask.tobytes()
        return self._get_calibrated_model(key) if calibrates else self._get_masked_model(key).model

    def _calibrate_masked_model(self, mask_bytes: bytes) -> Model:
        model, factory, mask = self._get_masked_model(mask_bytes)
        if factory:
            model = replace(model, calibration=factory.calibrate_mask(mask, model))
        if model.settings.time_column is not None:  # Masks are calibrated on random folds.
            model = replace(
                model, calibration=model.get_calibration().widen_to(self._model.get_calibration())
            )
        return model

    def _summarize_categories(self, column: Column) -> _CategorySummary:
        frame = self._model.training_set.get_rows()
        assert isinstance(frame, pl.DataFrame)
        cells = frame[column.name]
        codes = column.encode_cells(cells, warn=False)
        singleton_count = np.count_nonzero(np.bincount(codes[codes >= 0].astype(np.intp)) == 1)
        labels = format_labels(column.parse_cells(cells).values.filter(codes == UNSEEN_CODE)).unique()
        return _CategorySummary(
            float(singleton_count / len(codes)), Codebook(sorted(labels)) if len(labels) else None
        )

    def _find_last_date(self, column: Column) -> float:
        """`add` may have stored later rows than the fit saw."""
        frame = self._model.training_set.get_rows()
        assert isinstance(frame, pl.DataFrame)
        return float(np.fmax.reduce(column.encode_cells(frame[column.name], warn=False), initial=-np.inf))

    def _log_lead_limit(self, column: Column) -> None:
        log_warning(describe_lead_limit(column, self._model.settings))

    def _build_masked_model(self, mask_bytes: bytes) -> _MaskedModel:
        model, mask = self._model, np.frombuffer(mask_bytes, bool)
        if isinstance(model.encoder, ScaledEncoder):
            return _MaskedModel(self.factory.build_model(mask), self.factory, mask)
        model = _blank_training_columns(model, mask)
        if get_maskable_encoder(
            model.encoder
        ):  # Its base model has seen the rows, so calibration needs folds.
            factory = MaskedModelFactory(model, shares_tuning=False)
            if factory.can_hold_out_rows:
                mask = factory.empty_column_mask
                return _MaskedModel(factory.build_model(mask), factory, mask)
        return _MaskedModel(
            replace(model, voting_index=_index_training_rows(model), calibration=None), None, mask
        )


def _blank_training_columns(model: Model, mask: np.ndarray) -> Model:
    """Return `model` with no values in the used columns of `mask`. Its voting index is outdated."""
    frame, schema = model.training_set.get_rows(), model.schema
    assert isinstance(frame, pl.DataFrame) and schema is not None
    names = {column.name for column, is_masked in zip(schema.used_columns, mask, strict=True) if is_masked}
    columns = [
        cells.clear(len(cells)) if cells.name.removesuffix(STORED_VALUES_SUFFIX) in names else cells
        for cells in frame
    ]
    return replace(model, training_set=replace(model.training_set, items=StoredFrame(pl.DataFrame(columns))))


def _ingest_training_rows(model: Model) -> LabeledRows:
    class_count = len(model.target_schema.classes)
    return LabeledRows.from_training_set(model.training_set, class_count, model.class_weights)


def _index_training_rows(model: Model) -> VotingIndex:
    rows, encoder, thread_count = _ingest_training_rows(model), model.encoder, model.settings.thread_count
    embedding = encoder.encode_table(rows.data, thread_count)
    targets = compute_voting_targets(rows.targets, embedding, encoder, model.adjustment, model.unit_weight)
    slot_counts = rows.repeat_counts if model.settings.fixed_k else np.ones(len(rows.training_set))
    return VotingIndex.from_points(
        embedding.points, targets, slot_counts, encoder.metric, {"n_jobs": thread_count}
    )


_caches: WeakKeyDictionary[Model, _MaskedModelCache] = WeakKeyDictionary()


def _get_cache(model: Model) -> _MaskedModelCache:
    return _caches.get(model) or _caches.setdefault(model, _MaskedModelCache(model))
