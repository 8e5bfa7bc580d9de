"""A field is one column over the rows of all lists. It gives two rows a similarity from 0 to 1."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.arrays.distinct import DistinctRows
from nearkin.columns.kinds.structured import StructuredKind
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances.strings import Levenshtein
from nearkin.kernels.threads import map_slices
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_collection

PAIRS_PER_BATCH = 20_000
MAX_EDITED_LENGTH = 25  # the mean characters per value. In longer ones, words change places.
MIN_LONG_LENGTH = 100  # the mean characters of a description, which is compared by words
MAX_CHANCE_AGREEMENT = 0.02
GEOCODING_ERROR_DEGREES, MIN_SPREAD_DEGREES = 0.001, 0.1  # about 100 m and 10 km


class Field(ABC):
    """`value_indices` numbers the distinct `values`, and is -1 where a row has none."""

    def __init__(self, name: str, values: pl.Series, indices: np.ndarray) -> None:
        """Row i has `values[indices[i]]`, where `values` may repeat and be null."""
        hashes, (present,) = compute_row_hashes(values), np.nonzero(values.is_not_null().to_numpy())
        distinct, new_indices = DistinctRows.from_hashes(hashes[present]), np.full(len(values), -1, np.int32)
        new_indices[present] = distinct.inverse
        self.name, self.values = name, values.gather(present[distinct.first_indices])
        self.row_hashes, self.value_indices = hashes[indices], new_indices[indices]
        self.value_counts = np.bincount(self.value_indices + 1)[1:]

    @cached_property
    def is_identifying(self) -> bool:
        """Whether random rows seldom agree. In a short list, a few duplicates must not prevent that."""
        total = int(self.value_counts.sum())
        return total > 1 and float(np.square(self.value_counts / total).sum()) <= max(
            MAX_CHANCE_AGREEMENT, 2.5 / total
        )

    def compare_rows(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        """Return the similarity of each pair of rows, or NaN if either lacks the value."""
        a, b = self.value_indices[first], self.value_indices[second]
        is_present = (a >= 0) & (b >= 0)
        similarities = np.where(is_present, np.float32(1), np.float32(np.nan))
        if len(pairs := np.flatnonzero(is_present & (a != b))):
            a, b = a[pairs].astype(np.int64), b[pairs].astype(np.int64)
            distinct = DistinctRows.from_hashes(np.minimum(a, b) << 32 | np.maximum(a, b))
            values = self.compare_values(a[distinct.first_indices], b[distinct.first_indices], thread_count)
            similarities[pairs] = values.clip(0, 1)[distinct.inverse]
        return similarities

    @abstractmethod
    def compare_values(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        """Return the similarities of pairs of different `values`, given by index."""


class TextField(Field):
    """Normalized text. `Records` sets `vectors`, since all text fields share one vocabulary."""

    vectors: csr_array  # the TF-IDF of each distinct value

    @cached_property
    def mean_length(self) -> float:
        lengths = self.values.str.len_chars().to_numpy()
        return float(np.average(lengths, weights=self.value_counts))

    @property
    def is_long(self) -> bool:
        return self.mean_length > MIN_LONG_LENGTH

    @cached_property
    def has_words(self) -> bool:
        return 2 * self.values.str.contains(r"\p{L}{2}").sum() > len(self.values)

    def compare_values(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        similarities = compute_pair_cosines(self.vectors.__getitem__, first, second, thread_count)
        if self.mean_length > MAX_EDITED_LENGTH:
            return similarities
        # One typing error destroys most n-grams of a short value.
        indices, (first, second) = np.unique(np.stack([first, second]), return_inverse=True)
        texts = self.values.gather(indices)
        strings = create_collection(texts.to_list(), Levenshtein(), IndexOptions(n_jobs=thread_count))
        edit_counts = strings.compute_paired_distances(strings.items, first, second)
        lengths = texts.str.len_chars().to_numpy()
        return np.maximum(similarities, (1 - edit_counts / np.maximum(lengths[first], lengths[second])) ** 2)


class QuantityField(Field):
    def compare_values(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        """The gap is relative to the values, or to their spread if that is less."""
        numbers = self.values.to_numpy() / 2  # Halving prevents an overflow.
        a, b, (low, high) = numbers[first], numbers[second], np.quantile(numbers, [0.1, 0.9])
        return 1 - np.abs(a - b) / np.minimum(np.abs(a) / 2 + np.abs(b) / 2, high - low)


class CoordinateField(Field):
    """A latitude or a longitude."""

    def compare_values(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        """The scale is logarithmic: in a national list, places 100 km apart are near, but are different."""
        degrees = self.values.to_numpy()
        low, high = np.quantile(degrees, [0.1, 0.9])
        differences = np.abs(degrees[first] - degrees[second])
        differences = np.minimum(differences, np.abs(360 - differences))
        spread = max(high - low, MIN_SPREAD_DEGREES)
        return 1 - np.log1p(differences / GEOCODING_ERROR_DEGREES) / np.log1p(
            spread / GEOCODING_ERROR_DEGREES
        )


class StructuredField(Field):
    """Values such as images or embeddings, under the first metric that their kind proposes."""

    def __init__(self, name: str, values: pl.Series, indices: np.ndarray, kind: StructuredKind) -> None:
        super().__init__(name, values, indices)
        candidate = next(kind.propose_metrics(self.values, None))
        self.metric, self.items = candidate.metric, kind.extract_items(self.values, **candidate.item_options)

    def compare_values(self, first: np.ndarray, second: np.ndarray, thread_count: int) -> np.ndarray:
        collection = create_collection(self.items, self.metric, IndexOptions(n_jobs=thread_count))
        indices = np.arange(min(len(self.values), 1000))  # The values are ordered by hash, so this is random.
        mean_distance = collection.compute_paired_distances(
            collection.items, indices, np.roll(indices, 1)
        ).mean()
        return 1 - collection.compute_paired_distances(collection.items, first, second) / (mean_distance or 1)


def compute_pair_cosines(
    get_vectors: Callable[[np.ndarray], csr_array], first: np.ndarray, second: np.ndarray, thread_count: int
) -> np.ndarray:
    """Return the cosine of each pair of sparse vectors, or 0 if either is empty."""

    def compute_batch(batch: slice) -> np.ndarray:
        a, b = get_vectors(first[batch]), get_vectors(second[batch])
        return a.multiply(b).sum(axis=1) / np.maximum(compute_row_norms(a) * compute_row_norms(b), 1e-30)

    return np.concatenate(map_slices(compute_batch, len(first), PAIRS_PER_BATCH, thread_count))


def compute_row_norms(matrix: csr_array) -> np.ndarray:
    squares = csr_array((np.square(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return np.sqrt(squares @ np.ones(matrix.shape[1], matrix.dtype))
