"""Find candidate pairs in long lists, by one sort: rows that share their rarest words, from any columns."""

from itertools import combinations

import numpy as np

from nearkin.arrays.hashing import mix_bits
from nearkin.arrays.runs import enumerate_runs, mark_run_starts
from nearkin.cleaning.linkage.fields import TextField
from nearkin.cleaning.linkage.records import Records, RowVectors
from nearkin.cleaning.linkage.terms import count_term_rows, count_terms, extract_words
from nearkin.kernels.threads import map_items, map_slices

MIN_MEAN_WORDS = 3  # With fewer words in a row, one typing error leaves no two in common.
RARE_WORD_COUNT = 7
MAX_CHANCE_ROWS = 1  # Two words are a key if, by chance, fewer other rows than this have both.
MIN_SKETCH_SIMILARITY = 0.25  # Unrelated words have about 0.1, and a typing error leaves about 0.4.
MAX_KEY_ROWS = 20
ROWS_PER_BATCH = 50_000
PARTITION_BITS = 3

type Pairs = tuple[np.ndarray, np.ndarray]


def join_on_rare_words(records: Records, rows: np.ndarray) -> Pairs | None:
    """Pair the positions in `rows` that share two rare words and more. None if rows have few words."""
    fields, thread_count = records.short_fields or records.text_fields, records.thread_count
    matrices = count_terms(fields, extract_words, thread_count)
    frequencies = count_term_rows(fields, matrices).astype(np.int64)
    if frequencies.sum() < MIN_MEAN_WORDS * records.row_count:
        return None
    vectors, position_bits = RowVectors.from_matrices(fields, matrices), len(rows).bit_length()

    def partition_entries(batch: slice) -> list[np.ndarray]:
        """An entry is a key's hash, with the row's position in its low bits."""
        keys, positions = _compute_keys(vectors, frequencies, rows[batch], records.row_count)
        entries = np.sort(
            keys >> position_bits << position_bits | (batch.start + positions).astype(np.uint64)
        )
        starts = np.arange(1, 1 << PARTITION_BITS, dtype=np.uint64) << 64 - PARTITION_BITS
        return np.split(entries, np.searchsorted(entries, starts))

    batches = map_slices(
        partition_entries, len(rows), ROWS_PER_BATCH, thread_count, "Finding candidate pairs"
    )
    partitions = list(zip(*batches, strict=True))
    packed = np.concatenate(
        map_items(lambda parts: _pair_entries(parts, position_bits), partitions, thread_count)
    )
    packed.sort()
    (starts,) = np.nonzero(mark_run_starts(packed))
    first, second = packed[starts] >> 32, packed[starts] & 0xFFFFFFFF
    is_kept = np.diff(starts, append=len(packed)) > 2  # Three shared words give three keys.
    is_kept[~is_kept] = _are_otherwise_alike(records, rows[first[~is_kept]], rows[second[~is_kept]])
    return first[is_kept], second[is_kept]


def _compute_keys(
    vectors: RowVectors, frequencies: np.ndarray, rows: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of each key of `rows`, and the index of its row."""
    words = vectors.get_vectors(rows).tocoo()
    is_shared = frequencies[words.col] > 1
    owners, terms = words.row[is_shared].astype(np.int64), words.col[is_shared].astype(np.int64)
    # One sort orders the words by row, then frequency. A term index has at most 24 bits.
    packed = np.sort(owners << 44 | np.minimum(frequencies[terms], (1 << 20) - 1) << 24 | terms)
    owners, terms = packed >> 44, packed & (1 << 24) - 1
    ranks = enumerate_runs(np.bincount(owners))
    is_rare, shape = ranks < RARE_WORD_COUNT, (RARE_WORD_COUNT, len(rows))
    slots, terms = (ranks[is_rare], owners[is_rare]), terms[is_rare]
    hashes, counts = np.zeros(shape, np.uint64), np.full(shape, np.inf)
    hashes[slots], counts[slots] = mix_bits(terms + 1), frequencies[terms]
    keys, indices = [], []
    for rarer, commoner in combinations(range(RARE_WORD_COUNT), 2):
        indices.append(np.flatnonzero(counts[rarer] * counts[commoner] <= MAX_CHANCE_ROWS * row_count))
        keys.append((hashes[rarer] + hashes[commoner])[indices[-1]])
    return np.concatenate(keys), np.concatenate(indices)


def _pair_entries(parts: tuple[np.ndarray, ...], position_bits: int) -> np.ndarray:
    """Return each pair of positions that share a key, packed in one integer."""
    entries = np.sort(np.concatenate(parts))
    is_start = mark_run_starts(entries >> position_bits)
    is_shared = ~(is_start & np.append(is_start[1:], True))[: len(entries)]
    entries = entries[is_shared]
    lengths = np.diff(np.flatnonzero(is_start[is_shared]), append=len(entries))
    earlier_counts = enumerate_runs(lengths) * np.repeat(lengths <= MAX_KEY_ROWS, lengths)
    later = np.repeat(np.arange(len(entries)), earlier_counts)
    positions = (entries & (1 << position_bits) - 1).astype(np.int64)
    first, second = positions[later - 1 - enumerate_runs(earlier_counts)], positions[later]
    return (first << 32 | second)[first != second]


def _are_otherwise_alike(records: Records, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare the fields that differ, on 64-bit sketches of their n-grams. Most chance pairs end here."""

    def compare_field(field: TextField) -> tuple[np.ndarray, np.ndarray]:
        bits = np.uint64(1) << (field.vectors.indices % 64).astype(np.uint64)
        sketches = np.append(np.bitwise_or.reduceat(bits, field.vectors.indptr[:-1]), np.uint64(0))
        a, b = sketches[field.value_indices[first]], sketches[field.value_indices[second]]
        differs = (a != b) & (a != 0) & (b != 0)
        return np.bitwise_count(a & b) / np.maximum(np.bitwise_count(a | b), np.float32(1)) * differs, differs

    similarities, differences = zip(
        *map_items(compare_field, records.text_fields, records.thread_count), strict=True
    )
    return np.sum(similarities, axis=0) >= MIN_SKETCH_SIMILARITY * np.sum(differences, axis=0)
