"""Map every character, token and n-gram to a 63-bit key that depends on nothing else.

So there is no vocabulary to fit, and tokens that occur only in a query still count. A character's key is its
code point. Other keys are hashes: among a million distinct tokens, a collision has odds of 1 in 18 million.

Saved indexes and models contain these keys, so they must never change.
"""

__lazy_modules__ = ["scipy.sparse"]

from array import array
from collections.abc import Collection, Sequence, Set
from itertools import chain
from numbers import Real

import numpy as np
from scipy.sparse import csr_array

from nearkin.distances.ragged import (
    RaggedArray,
    check_item_types,
    encode_in_chunks,
    get_lengths,
    to_item_list,
)
from nearkin.errors import InputError

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment: 2 ** 64 divided by the golden ratio
MIN_LENGTH_FOR_NUMPY_SORT = 20  # from this mean length, one NumPy sort per item is faster than SciPy's loop
MAX_PADDING_RATIO = 2.5
_LOW_BYTE_MASKS = np.array([(1 << 8 * byte_count) - 1 for byte_count in range(9)], np.uint64)
_INTEGER_SALT = np.uint64(0xD1B54A32D192ED03)


def apply_splitmix64(values: np.ndarray) -> np.ndarray:
    """Apply SplitMix64: a bijection on 64-bit integers, after which their sums are effectively random."""
    hashes = values.astype(np.uint64)
    hashes += GOLDEN_GAMMA
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    hashes ^= hashes >> np.uint64(31)
    return hashes


def hashes_to_keys(hashes: np.ndarray) -> np.ndarray:
    """Convert uint64 hashes to non-negative int64 keys."""
    return (hashes >> np.uint64(1)).view(np.int64)


def encode_code_points(texts: Sequence[str]) -> RaggedArray:
    """Return each text's code points: as uint8 if all fit, and otherwise as uint32."""
    joined = "".join(texts)
    try:
        code_points = np.frombuffer(bytearray(joined, "latin-1"), np.uint8)
    except UnicodeEncodeError:
        code_points = np.frombuffer(bytearray(joined, "utf-32-le", "surrogatepass"), "<u4")
    return RaggedArray.from_lengths(get_lengths(texts), code_points)


def hash_null_separated(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split `text` at null characters. Return each token's key, first UTF-8 byte, and length in bytes."""
    data = np.frombuffer((text + "\0" * 8).encode("utf-8", "surrogatepass"), np.uint8)
    stops = np.flatnonzero(data[:-7] == 0)
    starts = np.append(0, stops[:-1] + 1)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the 64-bit word at every byte offset
    lengths = stops - starts
    hashes = apply_splitmix64(words[starts] & _LOW_BYTE_MASKS.take(lengths, mode="clip"))
    unfinished, hashed_bytes = np.flatnonzero(lengths > 8), 8
    while len(unfinished):
        remaining_bytes = lengths.take(unfinished) - hashed_bytes
        next_words = words[hashed_bytes:][starts.take(unfinished)]
        next_words &= _LOW_BYTE_MASKS.take(remaining_bytes, mode="clip")
        next_words ^= hashes.take(unfinished)
        hashes[unfinished] = apply_splitmix64(next_words)
        unfinished, hashed_bytes = unfinished.take(np.flatnonzero(remaining_bytes > 8)), hashed_bytes + 8
    return hashes_to_keys(hashes), data.take(starts), lengths


def _hash_string_tokens(items: Sequence[Collection], token_count: int) -> np.ndarray:
    """Raise `TypeError` unless all tokens are strings. Joining item by item reads each from memory once."""
    text = "\0".join(map("\0".join, filter(len, items)))
    keys, first_bytes, byte_lengths = hash_null_separated(text)
    if len(keys) > max(1, token_count):  # some token contains a null character
        text = "\0".join(token.replace("\0", "\udcff") for token in chain.from_iterable(items))
        keys, first_bytes, byte_lengths = hash_null_separated(text)
    # A token of one character has its code point as key. In UTF-8, that is one byte, or 2 to 4 from 0xC0.
    (candidates,) = np.nonzero((byte_lengths == 1) | (first_bytes >= 0xC0) & (byte_lengths <= 4))
    keys[candidates] = np.where(byte_lengths[candidates] == 1, first_bytes[candidates], keys[candidates])
    if multibyte_indices := candidates[byte_lengths[candidates] > 1].tolist():
        tokens = list(chain.from_iterable(items))
        for index in multibyte_indices:
            if len(tokens[index]) == 1:
                keys[index] = ord(tokens[index])
    return keys[:token_count]


def hash_tokens(tokens: list) -> np.ndarray:
    """Return each token's key. Equal tokens, such as 1 and 1.0, get the same key; the string "1" another."""
    try:
        return _hash_string_tokens([tokens], len(tokens))
    except TypeError:
        pass
    try:
        return hashes_to_keys(apply_splitmix64(np.frombuffer(array("q", tokens), np.uint64) ^ _INTEGER_SALT))
    except (TypeError, OverflowError):
        pass
    canonical = list(map(_canonicalize_token, tokens))
    is_int64 = np.array([type(token) is int and -(2**63) <= token < 2**63 for token in canonical])
    keys = hash_tokens([token if isinstance(token, str) else f"\udcfe{token!r}" for token in canonical])
    keys[is_int64] = hash_tokens([canonical[index] for index in np.flatnonzero(is_int64)])
    return keys


def _canonicalize_token(token: object) -> object:
    """Return the token in a form whose `repr` is the same in every process."""
    token = token.item() if isinstance(token, np.generic) else token
    if isinstance(token, tuple):
        return tuple(map(_canonicalize_token, token))
    if isinstance(token, float) and token.is_integer():
        return int(token)
    if isinstance(token, Real):
        return token + 0  # turns a bool into an int
    if isinstance(token, list | Set | dict) or type(token).__repr__ is object.__repr__:
        raise InputError(
            f"Type {type(token).__name__} cannot be a token. Use strings, numbers or tuples of them."
        )
    return token


def hash_token_lists(items: Sequence[Collection[object]]) -> RaggedArray:
    """Return the keys of each item's tokens, in iteration order."""
    lengths = get_lengths(items)
    try:
        keys = _hash_string_tokens(items, int(lengths.sum()))
    except TypeError:
        keys = hash_tokens(list(chain.from_iterable(items)))
    return RaggedArray.from_lengths(lengths, keys)


def encode_sequences(items: object, role: str) -> RaggedArray:
    """Return the keys of strings or of token lists. A string equals the list of its characters."""
    sequences = to_item_list(items, role, "strings")
    try:
        return encode_code_points(sequences)
    except TypeError:
        sequence_types = (str, bytes, list, tuple, range, np.ndarray)
        check_item_types(sequences, sequence_types, role, "a string or a list of tokens")
    sequences = [item.decode("latin-1") if isinstance(item, bytes) else item for item in sequences]
    return encode_in_chunks(hash_token_lists, sequences, get_lengths(sequences))


def hash_ngrams(sequences: RaggedArray, size: int) -> RaggedArray:
    """Return a key for every `size` consecutive values of each sequence."""
    values = sequences.values
    if size == 1:
        return RaggedArray(sequences.offsets, values.astype(np.int64))
    is_bytes = values.dtype == np.uint8
    hashes = apply_splitmix64(np.arange(256)).take(values) if is_bytes else apply_splitmix64(values)
    window = 1
    while window < size:  # Each pass combines two windows, which may overlap, into one up to twice as long.
        step = min(window, size - window)
        combined = hashes >> np.uint64(29)
        combined ^= hashes
        combined *= GOLDEN_GAMMA + np.uint64(2 * window)
        combined[:-step] += hashes[step:]
        hashes, window = combined, window + step
    counts = np.maximum(sequences.lengths - size + 1, 0)
    return RaggedArray.from_lengths(counts, hashes_to_keys(hashes[_mark_prefixes(counts, sequences.lengths)]))


def _mark_prefixes(prefix_lengths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a flat mask of the first `prefix_lengths[i]` of the `lengths[i]` values of each item."""
    run_lengths = np.column_stack([prefix_lengths, lengths - prefix_lengths])
    return np.repeat(np.tile([True, False], len(lengths)), run_lengths.ravel())


def count_keys(sequences: RaggedArray, weighted: bool = True) -> RaggedArray:
    """Return bags: each sequence's distinct keys in ascending order and, if `weighted`, their counts."""
    keys, lengths = sequences.values, sequences.lengths
    if (
        len(keys)
        and len(lengths) * lengths.max() <= MAX_PADDING_RATIO * len(keys)
        and sequences.mean_length >= MIN_LENGTH_FOR_NUMPY_SORT
    ):
        return _count_padded_keys(keys, lengths, weighted)
    keys = keys.astype(np.int64)
    if sequences.mean_length >= MIN_LENGTH_FOR_NUMPY_SORT:
        for item_keys in RaggedArray(sequences.offsets, keys):
            item_keys.sort()
    matrix = csr_array(
        (np.ones(len(keys), float if weighted else bool), keys, sequences.offsets.copy()),
        shape=(len(sequences), 2**63 - 1),
    )
    matrix.sum_duplicates()
    return RaggedArray(matrix.indptr, matrix.indices, matrix.data if weighted else None)


def _count_padded_keys(keys: np.ndarray, lengths: np.ndarray, weighted: bool) -> RaggedArray:
    """Sort the items as the rows of one matrix. Threads that sort one by one mostly wait for the GIL."""
    matrix = np.full((len(lengths), lengths.max()), np.iinfo(np.int64).max)
    values, is_key = matrix.ravel(), _mark_prefixes(lengths, np.full_like(lengths, lengths.max()))
    values[is_key] = keys
    matrix.sort()
    is_first = is_key.copy().reshape(matrix.shape)
    is_first[:, 1:] &= matrix[:, 1:] != matrix[:, :-1]
    counts = (
        np.diff(np.flatnonzero(is_first.ravel()[is_key]), append=len(keys)).astype(float)
        if weighted
        else None
    )
    return RaggedArray.from_lengths(is_first.sum(axis=1, dtype=np.int32), values[is_first.ravel()], counts)
