"""Represent a row with text as one set of keys, so that rows that differ by a typo share most keys.

A text contributes its character n-grams, and a set its members. Any other cell contributes one key for each
bit of its value's self-information: a shared account number is stronger evidence than a shared sex.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.hashing import mix_bits
from nearkin.arrays.runs import enumerate_runs
from nearkin.columns import Column
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances.bag_metric import BagDistance, BagMetric
from nearkin.distances.ragged import RaggedArray, encode_in_chunks
from nearkin.distances.token_hashing import (
    count_keys,
    encode_code_points,
    hash_ngrams,
    hash_token_lists,
    hashes_to_keys,
)

SHORT_NGRAM_SIZE, LONG_NGRAM_SIZE = 3, 5
MIN_LONG_TEXT_LENGTH = 100  # characters. Longer texts share many short n-grams by chance.
MAX_RELATIVE_INFORMATION = 1.5  # times the log2(row count) bits that identify one row


@dataclass(frozen=True)
class ShingleJaccard(BagMetric):
    """The Jaccard distance between the key sets of `shingle_rows`."""

    name: ClassVar[str] = "jaccard"
    bag_distance: ClassVar[BagDistance] = "jaccard"

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        assert isinstance(items, RaggedArray)
        return replace(items, weights=np.ones(len(items.values)))


def shingle_rows(values: Mapping[Column, pl.Series]) -> RaggedArray:
    """Return the sorted keys of each row. `values` holds each column's parsed values."""
    row_count = len(next(iter(values.values())))
    bits = {
        column: _compute_self_information(column_values)
        for column, column_values in values.items()
        if not column.traits.supports_shingling
    }
    # Correlated cells, such as a family's ticket, fare and town, must not outweigh a different name.
    mean_row_bits = sum(column_bits.mean() for column_bits in bits.values())
    bit_scale = min(1, MAX_RELATIVE_INFORMATION * np.log2(row_count) / max(1, mean_row_bits))
    column_keys = [
        _repeat_value_keys(column_values, bit_scale * bits[column])
        if column in bits
        else _shingle_column(column, column_values)
        for column, column_values in values.items()
    ]
    if len(column_keys) == 1:
        return column_keys[0]
    lengths = np.sum([keys.lengths for keys in column_keys], axis=0)
    salts = hashes_to_keys(mix_bits(np.arange(len(column_keys))))  # Keys of different columns must not match.

    def merge_columns(rows: np.ndarray) -> RaggedArray:
        chunks = [keys[rows[0] : rows[-1] + 1] for keys in column_keys]
        order = np.argsort(np.concatenate([chunk.item_indices for chunk in chunks]), kind="stable")
        salted_keys = np.concatenate([chunk.values ^ salt for chunk, salt in zip(chunks, salts, strict=True)])
        return count_keys(RaggedArray.from_lengths(lengths[rows], salted_keys[order]))

    return encode_in_chunks(merge_columns, np.arange(row_count), lengths)


def _shingle_column(column: Column, values: pl.Series) -> RaggedArray:
    normalized = column.structured_kind.normalize_values(values.alias(column.name), **column.options).alias(
        ""
    )
    if column.traits.is_token_set:
        return count_keys(hash_token_lists([members or [] for members in normalized.to_list()]))
    texts = normalized.str.to_lowercase().str.replace_all(r"[\s\p{P}]+", " ").str.strip_chars()
    texts = texts.zip_with(texts != "", normalized)  # Texts of only punctuation must not all be equal.
    is_long = texts.str.len_chars().sum() >= MIN_LONG_TEXT_LENGTH * max(1, texts.count())
    ngram_size = LONG_NGRAM_SIZE if is_long else SHORT_NGRAM_SIZE
    padding = " " * (ngram_size // 2)
    code_points = encode_code_points((padding + texts + padding).to_list())
    return encode_in_chunks(
        lambda chunk: count_keys(hash_ngrams(chunk, ngram_size)), code_points, code_points.lengths
    )


def _compute_self_information(values: pl.Series) -> np.ndarray:
    """Return `-log2(frequency)` of each value, and 0 for a missing value."""
    distinct = DistinctRows.from_hashes(compute_row_hashes(values))
    return np.log2(len(values) / distinct.counts)[distinct.inverse] * values.is_not_null().to_numpy()


def _repeat_value_keys(values: pl.Series, bits: np.ndarray) -> RaggedArray:
    """Derive `ceil(bits)` distinct keys from each value."""
    key_counts = np.ceil(bits).astype(np.int64)
    hashes = np.repeat(compute_row_hashes(values), key_counts) + enumerate_runs(key_counts).astype(np.uint64)
    return RaggedArray.from_lengths(key_counts, hashes_to_keys(mix_bits(hashes)))
