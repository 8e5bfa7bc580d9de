"""Hash the rows of any container to 64 bits.

`compute_row_hashes` hashes values, so it finds equal rows, also across tables. `compute_invariant_row_hashes`
ignores names, column order and units, so it may decide the order of rows in folds and samples. Neither uses
Polars' own hash, which changes between releases.
"""

import hashlib
from collections.abc import Iterable, Sequence, Set
from typing import Protocol, runtime_checkable

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.arrays.canonical import find_canonical_order, rank_codes_by_content
from nearkin.arrays.hashing import (
    GOLDEN_GAMMA,
    combine_hashes,
    fold_to_words,
    hash_matrix_rows,
    hash_segments,
    mix_bits,
)
from nearkin.arrays.rows import is_matrix, is_sparse, split_into_blocks
from nearkin.arrays.runs import enumerate_runs, has_duplicates, mark_run_starts

KEY_COLUMN_COUNT = 8
NULL_HASH = np.uint64(0xD1B54A32D192ED03)


@runtime_checkable
class SupportsRowHashes(Protocol):
    def compute_row_hashes(self) -> np.ndarray: ...


type HashableRows = SupportsRowHashes | np.ndarray | csr_array | pl.Series | pl.DataFrame | Iterable[object]


def compute_row_hashes(rows: HashableRows) -> np.ndarray:
    """Return a uint64 hash of each row's values. The columns of a frame count by position, not by name.

    >>> hashes = compute_row_hashes(pl.DataFrame({"tree": ["oak", "elm", "oak"], "age": [3, 3, 3]}))
    >>> (hashes == hashes[0]).tolist()
    [True, False, True]
    """
    if is_matrix(rows) or is_sparse(rows):
        return hash_matrix_rows(rows)
    if isinstance(rows, pl.Series):
        return mix_bits(_hash_series(rows))
    if isinstance(rows, pl.DataFrame):
        return _hash_columns(rows.get_columns(), rows.height)
    if isinstance(rows, SupportsRowHashes):
        return rows.compute_row_hashes()
    return _hash_objects(rows)


def compute_row_keys(rows: HashableRows) -> np.ndarray:
    """Like `compute_row_hashes`, but from the first columns of a wide table if they distinguish all rows."""
    if (isinstance(rows, pl.DataFrame) or is_matrix(rows)) and rows.shape[1] > 4 * KEY_COLUMN_COUNT:
        keys = compute_row_hashes(rows[:, :KEY_COLUMN_COUNT])
        if not has_duplicates(keys):
            return keys
    return compute_row_hashes(rows)


def compute_invariant_row_hashes(
    matrix: np.ndarray,
    is_categorical: Sequence[bool] | np.ndarray,
    structured: Iterable[pl.Series] = (),
    targets: np.ndarray | None = None,
    is_classification: bool = False,
) -> np.ndarray:
    """Hash each row, independently of column order, units and the numbering of categories and classes.

    `matrix` holds the scalar columns, with NaN for missing values, and `structured` the other columns.
    `targets` only orders columns and categories that are otherwise alike. Numbers are rounded to float32, and
    hashes are comparable only within one call.
    """
    is_numeric = ~np.asarray(is_categorical, bool)
    finite = np.isfinite(matrix) & is_numeric
    # Halving first keeps the range from overflowing.
    low = matrix.min(axis=0, where=finite, initial=np.inf) / 2
    high = matrix.max(axis=0, where=finite, initial=-np.inf) / 2
    varies = high > low
    origins, spans = np.where(high >= low, low, 0), np.where(varies, high - low, 0.5)
    scaled = np.empty(matrix.shape, np.float32)
    for block in split_into_blocks(*matrix.shape):
        scaled[block] = (matrix[block] / 2 - origins) / spans + 0.0
    scaled[np.isnan(scaled)] = np.nan  # One bit pattern for all NaNs.
    context = hash_unordered_columns(structured, len(matrix))
    return hash_canonical_rows(scaled, ~is_numeric, context, targets, is_classification)


def hash_canonical_rows(
    matrix: np.ndarray,
    is_categorical: np.ndarray,
    context: np.ndarray,
    targets: np.ndarray | None = None,
    is_classification: bool = False,
) -> np.ndarray:
    """Hash each row and its `context` hash, after putting `matrix` in canonical order in place."""
    category_counts = np.zeros(matrix.shape[1], np.int64)
    for column in np.flatnonzero(is_categorical):
        codes = matrix[:, column]
        codes -= np.fmin.reduce(codes, initial=0) - 1  # Code 0 is left for missing values.
        codes[np.isnan(codes)] = 0
        category_counts[column] = codes.max(initial=0) + 1
    order = find_canonical_order(
        matrix, category_counts, *add_target_context(context, targets, is_classification)
    )
    order.apply_in_place(matrix)
    return combine_hashes(context, hash_matrix_rows(matrix))


def add_target_context(
    context: np.ndarray, targets: np.ndarray | None, is_classification: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the `context` and `class_codes` arguments of `find_canonical_order`."""
    if targets is None:
        return context, None
    if is_classification:
        return context, np.unique(targets.ravel(), return_inverse=True)[1]
    return combine_hashes(context, hash_value_ranks(targets)), None


def hash_value_ranks(values: np.ndarray) -> np.ndarray:
    """Hash each row of a vector or matrix by its ranks within the columns, which no unit changes."""
    columns = values.T if values.ndim == 2 else [values]
    return mix_bits(combine_hashes(*(np.unique(column, return_inverse=True)[1] for column in columns)))


def hash_groups(row_hashes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Hash each row's non-negative group code, independently of how the groups are numbered."""
    return mix_bits(rank_codes_by_content(row_hashes, codes, weights))[codes]


def hash_unordered_columns(columns: Iterable[pl.Series], row_count: int) -> np.ndarray:
    """Hash each row of `columns`, independently of their order and names."""
    column_hashes = sorted(map(compute_row_hashes, columns), key=hash_distinct_values)
    return combine_hashes(np.zeros(row_count, np.uint64), *column_hashes)


def hash_distinct_values(cell_hashes: np.ndarray) -> int:
    """Hash a whole column, independently of the order and multiplicity of its cells."""
    sorted_hashes = np.sort(cell_hashes)  # several times faster than `np.unique`
    return int(sorted_hashes[mark_run_starts(sorted_hashes)].sum())


def _hash_columns(columns: Iterable[pl.Series], row_count: int) -> np.ndarray:
    hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        hashes += _hash_series(column)
        hashes *= GOLDEN_GAMMA
        hashes ^= hashes >> 29
    return hashes


def _hash_series(values: pl.Series) -> np.ndarray:
    values = values.alias("")  # Polars would treat a name such as "*" as a pattern.
    if values.dtype == pl.Object:
        return _hash_objects(values)
    if not values.null_count() and len(values):
        return _hash_non_null(values)
    hashes = np.full(len(values), NULL_HASH)
    if values.null_count() < len(values):
        hashes[values.is_not_null().to_numpy()] = _hash_non_null(values.drop_nulls())
    return hashes


def _hash_non_null(values: pl.Series) -> np.ndarray:
    dtype = values.dtype
    if dtype.is_float():
        numbers = values.cast(pl.Float64).to_numpy() + 0.0  # Adding zero turns -0.0 into 0.0.
        numbers[np.isnan(numbers)] = np.nan
        return fold_to_words(numbers)
    if (
        dtype.is_temporal()
        or dtype == pl.Boolean
        or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))
    ):
        return values.to_physical().to_numpy().astype(np.uint64)
    if isinstance(dtype, pl.Struct):
        return _hash_columns(values.struct.unnest().get_columns(), len(values))
    if isinstance(dtype, pl.Array):
        matrix = values.to_numpy().reshape(len(values), -1)
        if is_matrix(matrix):
            return hash_matrix_rows(matrix + 0 if matrix.dtype.kind == "f" else matrix)
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        lengths = values.list.len().to_numpy().astype(np.int64)
        elements = values.filter(pl.Series(lengths > 0)).explode() if lengths.any() else pl.Series()
        return hash_segments(mix_bits(_hash_series(elements)), lengths)
    return _hash_strings(values.bin.encode("hex") if dtype == pl.Binary else values.cast(pl.String))


def _hash_strings(strings: pl.Series) -> np.ndarray:
    """Hash the UTF-8 bytes of each string, eight at a time."""
    all_lengths = strings.str.len_bytes().to_numpy().astype(np.int64)
    hashes = np.empty(len(strings), np.uint64)
    for block in split_into_blocks(len(strings), int(all_lengths.mean()) // 2 + 4):
        lengths = all_lengths[block]
        text = strings[block].str.join("").cast(pl.Binary).item() + bytes(8)
        word_at_byte = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
        word_counts = lengths // 8 + 1  # The last word holds 0 to 7 of the string's bytes.
        offsets = np.repeat(np.cumsum(lengths) - lengths, word_counts) + 8 * enumerate_runs(word_counts)
        words = word_at_byte[offsets]
        last_words, end_bits = np.cumsum(word_counts) - 1, 1 << (8 * (lengths % 8)).astype(np.uint64)
        words[last_words] = words[last_words] & (end_bits - 1) | end_bits
        hashes[block] = hash_segments(words, word_counts)
    return hashes


def _hash_objects(items: Iterable[object]) -> np.ndarray:
    digests = (hashlib.blake2b(_serialize_item(item), digest_size=8).digest() for item in items)
    return np.frombuffer(bytearray().join(digests), "<u8")


def _serialize_item(item: object) -> bytes:
    if hasattr(item, "nodes") and hasattr(item, "edges"):  # a NetworkX graph
        item = list(item.nodes(data=True)), list(item.edges(data=True))
    elif isinstance(item, Set):
        item = sorted(map(repr, item))
    elif isinstance(item, np.ndarray):
        item = item.tolist()
    return repr(item).encode(errors="surrogatepass")
