"""The encoder for `metric="precomputed"`, whose input is a matrix of distances to the training rows.

A fit drops, shuffles and holds out rows, so each must know its own column. `attach_own_columns` records that
before anything else sees the rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.arrays.hashing import combine_hashes, fold_to_words, hash_matrix_rows, mix_bits
from nearkin.arrays.rows import is_sparse, split_into_blocks
from nearkin.arrays.runs import enumerate_runs
from nearkin.data import Dataset, Items, Table, find_column
from nearkin.distances import ItemFamily, Metric, resolve_metric
from nearkin.distances.precomputed import DistanceRows, Precomputed
from nearkin.distances.ragged import RaggedArray
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.settings import Settings
from nearkin.search.exact.precomputed import check_column_count, copy_shared_matrix

COLUMN_SETTINGS = ("scale", "prepare", "reduce", "keep_columns", "embedding_columns", "time_column")


@dataclass(frozen=True, eq=False, kw_only=True)
class DistanceFeatures(DistanceRows):
    """Rows of distances, with what the fit recorded about their columns."""

    column_seeds: np.ndarray  # They move with the columns, so reordering the training rows changes no hash.
    source_names: tuple[str, ...] | None

    def compute_row_hashes(self) -> np.ndarray:
        matrix = self.gather_rows()
        if isinstance(matrix, np.ndarray):
            return hash_matrix_rows(matrix.astype(np.float64, copy=False), self.column_seeds)
        graph = csr_array((matrix.weights, matrix.values, matrix.offsets), (len(self), self.column_count))
        return hash_matrix_rows(graph, self.column_seeds)


@dataclass(frozen=True, eq=False)
class PrecomputedEncoder(Encoder[DistanceFeatures]):
    """Validates rows of distances. The columns of a table are matched by name."""

    column_seeds: np.ndarray
    source_names: tuple[str, ...] | None
    schema = None

    @classmethod
    def fit(cls, data: Dataset, settings: Settings) -> tuple[Self, DistanceFeatures]:
        """Also returns the features of `data`, which may be a selection of `attach_own_columns`' result."""
        features = attach_own_columns(data, settings).to_items().values
        assert isinstance(features, DistanceFeatures)
        return cls(features.column_seeds, features.source_names), features

    @property
    def metric(self) -> Metric:  # type: ignore[override]
        return Precomputed()

    @property
    def column_names(self) -> tuple[str, ...]:
        return ()  # No column contributes to a distance.

    @property
    def feature_count(self) -> int:
        return len(self.column_seeds)

    def extract_features(self, data: Dataset, thread_count: int = 1) -> DistanceFeatures:
        if self.source_names and isinstance(data, Table) and data.has_names:
            names = data.column_names
            if tuple(names) != self.source_names:
                known_names = set(names)
                data = data.select_columns(
                    {
                        name: name if name in known_names else find_column(names, name)
                        for name in self.source_names
                    }
                )
        rows = Precomputed().encode_items(_get_matrix(data), "queries")
        if isinstance(rows, DistanceFeatures):
            return rows
        check_column_count(rows, self.feature_count, "queries")
        return DistanceFeatures(**vars(rows), column_seeds=self.column_seeds, source_names=self.source_names)

    def embed_rows(self, features: DistanceFeatures, thread_count: int = 1) -> Embedding:
        return Embedding(features)

    def compute_column_distances(self, first: DistanceFeatures, second: DistanceFeatures) -> np.ndarray:
        return np.empty((len(first), 0))


def is_precomputed(settings: Settings) -> bool:
    """Return whether `settings.metric` makes the input a matrix of distances."""
    return (
        not settings.learns_metric and resolve_metric(settings.metric).item_family == ItemFamily.PRECOMPUTED
    )


def attach_own_columns(data: Dataset, settings: Settings) -> Dataset:
    """Convert a square matrix of precomputed distances to `DistanceFeatures`. Other data passes through."""
    if not is_precomputed(settings) or (isinstance(data, Items) and isinstance(data.values, DistanceRows)):
        return data
    for name in COLUMN_SETTINGS:
        if (value := getattr(settings, name)) is not None:
            raise InputError(f'{name}={value!r} does not apply under metric="precomputed". Omit it.')
    distances = _drop_other_columns(data, settings)
    rows = copy_shared_matrix(Precomputed().fit_and_encode(_get_matrix(distances))[1])
    features = DistanceFeatures(
        **vars(replace(rows, required_count=0)),  # Tuning searches deeper than the neighbors that it needs.
        column_seeds=_compute_column_seeds(rows.matrix),
        source_names=tuple(distances.column_names)
        if isinstance(distances, Table) and data.has_names
        else None,
    )
    return Items(features).with_ids(data.ids, data.id_column)


def require_stored_neighbors[Points](points: Points, k: int) -> Points:
    """Let a search of precomputed `points` go past `k` for ties, where a sparse graph may store no more."""
    return replace(points, required_count=k) if isinstance(points, DistanceRows) else points


def limit_to_stored_neighbors(features: Features, k: int) -> int:
    """Lower `k` to the number of other rows that every training row stores, if they are a sparse graph."""
    if not (isinstance(features, DistanceFeatures) and isinstance(features.matrix, RaggedArray)):
        return k
    graph, own_columns = features.matrix[features.rows], features.own_columns
    assert own_columns is not None
    is_other = np.isin(graph.values, own_columns) & (graph.values != own_columns[graph.item_indices])
    return int(np.clip(graph.filter_values(is_other).lengths.min(), 1, k))


def store_diagonal(features: DistanceFeatures) -> DistanceFeatures:
    """Return the training rows of a sparse graph, each with an entry for itself: 0 if it had none."""
    graph, own_columns = features.gather_rows(), features.own_columns
    assert isinstance(graph, RaggedArray) and graph.weights is not None and own_columns is not None
    is_absent = graph.filter_values(graph.values == own_columns[graph.item_indices]).lengths == 0
    starts = graph.offsets[:-1][is_absent]
    graph = RaggedArray.from_lengths(
        graph.lengths + is_absent,
        np.insert(graph.values, starts, own_columns[is_absent]),
        np.insert(graph.weights, starts, 0),
    )
    return replace(features, matrix=graph, rows=np.arange(len(graph)))


def _get_matrix(data: Dataset) -> object:
    """A sparse matrix keeps the caller's format, which tells whether its zeros are explicit."""
    return data.source if is_sparse(data.source) else data.to_items().values


def _drop_other_columns(data: Dataset, settings: Settings) -> Dataset:
    """Drop the column `id`, and those that `columns` ignores."""
    overrides = settings.column_overrides | ({} if settings.id is None else {settings.id: "ignore"})
    if any(kind != "ignore" for kind in overrides.values()):
        raise InputError(
            f'Under metric="precomputed", columns can only ignore a column; got columns={settings.columns!r}.'
        )
    if not overrides:
        return data
    table = data.to_table()
    return table.drop_columns([find_column(table.column_names, str(name)) for name in overrides])


def _compute_column_seeds(matrix: np.ndarray | RaggedArray) -> np.ndarray:
    """Return a distinct seed for each item, from its distances in any order and its rank among equals."""
    if isinstance(matrix, RaggedArray):
        assert matrix.weights is not None
        totals = np.zeros(len(matrix), np.uint64)
        np.add.at(totals, matrix.item_indices, mix_bits(fold_to_words(matrix.weights)))
    else:
        blocks = split_into_blocks(*matrix.shape)
        totals = np.concatenate([fold_to_words(matrix[block]).sum(axis=1) for block in blocks])
    ranks = np.empty(len(totals), np.int64)
    ranks[np.argsort(totals, kind="stable")] = enumerate_runs(np.unique(totals, return_counts=True)[1])
    return combine_hashes(mix_bits(totals), ranks)
