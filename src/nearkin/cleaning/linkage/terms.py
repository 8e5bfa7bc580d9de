"""Count the terms of text fields in one shared vocabulary, so that a value matches from any column."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array, vstack

from nearkin.cleaning.linkage.fields import TextField
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances.ragged import RaggedArray
from nearkin.distances.token_hashing import encode_code_points, hash_ngrams
from nearkin.kernels.threads import map_slices

NGRAM_SIZES = (3, 4)
HASH_BUCKET_COUNT = 1 << 24  # Among 100,000 terms, one in 170 shares its bucket.
VALUES_PER_BATCH = 10_000

type TermExtractor = Callable[[TextField, pl.Series], list[RaggedArray]]


def extract_ngrams(field: TextField, texts: pl.Series) -> list[RaggedArray]:
    """Character n-grams tolerate typing errors. Long texts share too many by chance, and get words."""
    if field.is_long:
        return extract_words(field, texts)
    code_points = encode_code_points((" " + texts + " ").to_list())
    return [hash_ngrams(code_points, size) for size in NGRAM_SIZES]


def extract_words(field: TextField, texts: pl.Series) -> list[RaggedArray]:
    return [_hash_tokens(texts.str.split(" "))]


def extract_codes(field: TextField, texts: pl.Series) -> list[RaggedArray]:
    """Words with a digit, such as model and house numbers, tell apart rows that are otherwise alike."""
    return [_hash_tokens(texts.str.extract_all("[a-z]*[0-9][a-z0-9]*"))]


def count_terms(
    fields: Sequence[TextField], extract_terms: TermExtractor, thread_count: int
) -> list[csr_array]:
    """Return the term counts of each field's distinct values. The matrices share their columns."""

    def count_field(field: TextField) -> csr_array:
        def count_batch(batch: slice) -> csr_array:
            first, *others = map(_count_keys, extract_terms(field, field.values[batch]))
            return sum(others, first)

        return vstack(
            map_slices(count_batch, len(field.values), VALUES_PER_BATCH, thread_count), format="csr"
        )

    matrices, is_used = list(map(count_field, fields)), np.zeros(HASH_BUCKET_COUNT, bool)
    for matrix in matrices:
        is_used[matrix.indices] = True
    buckets, term_indices = np.flatnonzero(is_used), np.empty(HASH_BUCKET_COUNT, np.int32)
    term_indices[buckets] = np.arange(len(buckets))
    return [
        csr_array((m.data, term_indices[m.indices], m.indptr), (m.shape[0], len(buckets) + 1))
        for m in matrices
    ]


def count_term_rows(fields: Sequence[TextField], matrices: Sequence[csr_array]) -> np.ndarray:
    """Return the number of cells in which each term occurs."""
    counts = [
        np.bincount(matrix.indices, np.repeat(field.value_counts, np.diff(matrix.indptr)), matrix.shape[1])
        for field, matrix in zip(fields, matrices, strict=True)
    ]
    return np.sum(counts, axis=0)


def weight_terms(fields: Sequence[TextField], matrices: Sequence[csr_array]) -> None:
    """Convert counts to TF-IDF, in place."""
    row_count = len(fields[0].value_indices)
    term_rows = np.minimum(count_term_rows(fields, matrices), row_count)
    weights = (0.5 + np.log((row_count + 1) / (term_rows + 0.5))).astype(np.float32)
    for matrix in matrices:
        matrix.data = (1 + np.log(matrix.data)) * weights[matrix.indices]


def _hash_tokens(token_lists: pl.Series) -> RaggedArray:
    lengths = token_lists.list.len().to_numpy()
    return RaggedArray.from_lengths(lengths, compute_row_hashes(token_lists.explode().drop_nulls()))


def _count_keys(keys: RaggedArray) -> csr_array:
    buckets = (keys.values % HASH_BUCKET_COUNT).astype(np.int32)
    shape, offsets = (len(keys), HASH_BUCKET_COUNT), keys.offsets.astype(np.int32)
    matrix = csr_array((np.ones(len(buckets), np.float32), buckets, offsets), shape)
    matrix.sum_duplicates()
    return matrix
