"""Counts of terms, such as n-grams or the members of a set, as sparse features."""

from dataclasses import dataclass

import numpy as np
import polars as pl
lazy from scipy.sparse import coo_array, csr_array, vstack

from nearkin.columns.features.base import MAX_SCALED_VALUE, FeatureBudget, FeatureSource, FittedFeatures
from nearkin.distances.ragged import RaggedArray
from nearkin.distances.tfidf import look_up_keys

BLOCK_BITS = 1  # The lowest bits of a key hold the index of its block.
KEY_MASK = 2**63 - 1
CHUNK_BYTES = 1 << 16  # of the cells that are counted at once
MAX_ENTRIES = 30_000_000  # of the training rows' features


@dataclass(frozen=True, eq=False)
class TermExtractor:
    """A feature for each term of a vocabulary.

    With `idf_weights`, it is `(1 + log(count)) * idf`, and each block of a row has unit length. Otherwise
    it is `count / scale`.
    """

    term_options: dict[str, int]  # for the kind's `extract_terms`
    term_keys: np.ndarray  # ascending; entry 0 stands for all other terms, and has no feature
    idf_weights: np.ndarray | None
    scale: float

    def extract_features(self, source: FeatureSource, values: pl.Series, thread_count: int) -> csr_array:
        blocks = [
            self.weight_counts(count_terms(source, chunk, self.term_options))
            for chunk in _split_into_chunks(values)
        ]
        return blocks[0] if len(blocks) == 1 else vstack(blocks, format="csr")

    def weight_counts(self, counts: RaggedArray) -> csr_array:
        """Convert bags of term counts to features."""
        assert counts.weights is not None
        indices = look_up_keys(self.term_keys, counts.values)
        if self.idf_weights is None:
            weights = (counts.weights / self.scale).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        else:  # Unknown terms count toward the length, as a held-out row's own rare terms do.
            weights = (1 + np.log(counts.weights)) * self.idf_weights[indices]
            blocks = (counts.item_indices << BLOCK_BITS) + (counts.values & (1 << BLOCK_BITS) - 1)
            weights /= np.sqrt(np.bincount(blocks, weights**2))[blocks]
        (known,) = np.nonzero(indices)
        arrays = (
            weights[known].astype(np.float32),
            (indices[known] - 1).astype(np.int32),
            np.searchsorted(known, counts.offsets).astype(np.int32),
        )
        return csr_array(arrays, shape=(len(counts), len(self.term_keys) - 1))


def fit_term_features(
    source: FeatureSource,
    values: pl.Series,
    budget: FeatureBudget,
    term_options: dict[str, int] | None = None,
    *,
    uses_tfidf: bool,
) -> FittedFeatures:
    """Keep the terms that occur in the most of the shuffled `values`."""
    chunks, entry_count, term_options = [], 0, term_options or {}
    for chunk in _split_into_chunks(values):
        chunks.append(count_terms(source, chunk, term_options))
        if (entry_count := entry_count + len(chunks[-1].values)) > MAX_ENTRIES:
            break
    keys, row_counts = np.unique(np.concatenate([chunk.values for chunk in chunks]), return_counts=True)
    if (
        excess := len(keys) - budget.max_term_count
    ) > 0:  # Ties are dropped together, whatever their spelling.
        keep_mask = row_counts > np.partition(row_counts, excess - 1)[excess - 1]
        keys, row_counts = keys[keep_mask], row_counts[keep_mask]
    idf_weights = 1 + np.log((1 + sum(map(len, chunks))) / (1 + np.append(1, row_counts)), dtype=np.float32)
    scale = max(np.abs(chunk.weights).max(initial=0) for chunk in chunks if chunk.weights is not None)
    extractor = TermExtractor(
        term_options, np.append(-1, keys), idf_weights if uses_tfidf else None, float(scale) or 1.0
    )
    return FittedFeatures(extractor, vstack(list(map(extractor.weight_counts, chunks)), format="csr"))


def _split_into_chunks(values: pl.Series) -> list[pl.Series]:
    """Small chunks keep the temporary arrays in the CPU cache."""
    if len(values) == 1:
        return [values]
    row_count = max(1, int(CHUNK_BYTES * len(values) / (1 + values.estimated_size())))
    return [values.slice(start, row_count) for start in range(0, len(values), row_count)]


def count_terms(source: FeatureSource, values: pl.Series, term_options: dict[str, int]) -> RaggedArray:
    """Return one bag for each value, with the terms of all blocks."""
    rows, keys, counts = [], [], []
    for block_index, block in enumerate(source.extract_terms(values, term_options)):
        for terms in block:
            rows.append(terms.item_indices)
            keys.append((terms.values.astype(np.int64) << BLOCK_BITS | block_index) & KEY_MASK)
            counts.append(np.ones(len(terms.values)) if terms.weights is None else terms.weights)
    entries = np.concatenate(counts), (np.concatenate(rows), np.concatenate(keys))
    matrix = coo_array(entries, shape=(len(values), KEY_MASK)).tocsr()
    return RaggedArray(matrix.indptr, matrix.indices, matrix.data)
