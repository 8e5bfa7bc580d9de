"""Documents, compared by TF-IDF weights of their word or character n-grams."""

import unicodedata
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import numpy as np

from nearkin.checks import check_integer
from nearkin.distances.bag_metric import EMPTY_BAG_KEY, BagDistance, BagMetric, check_bag_distance
from nearkin.distances.ragged import (
    RaggedArray,
    check_item_types,
    encode_in_chunks,
    get_lengths,
    to_item_list,
)
from nearkin.distances.token_hashing import count_keys, encode_code_points, hash_ngrams, hash_null_separated
from nearkin.errors import InputError

DEFAULT_NGRAM_SIZES = {"words": 1, "characters": 3}


@dataclass(frozen=True)
class TfIdf(BagMetric):
    """The cosine distance between term counts, each weighted by `1 + log((1 + n) / (1 + df))`.

    Here `n` is the number of stored texts, and `df` the number that contain the term.

    Parameters
    ----------
    terms : {"words", "characters"}, default "words"
        A word is a maximal sequence of letters and digits. Case and repeated whitespace are ignored.
    size : int, optional
        The number of consecutive words or characters in a term. By default one word, or three characters.
    idf : bool, default True
        With False, the counts are not weighted.
    distance : {"cosine", "jaccard", "dot", "euclidean", "manhattan"}, default "cosine"
        How the weighted counts are compared. "jaccard" compares the sets of terms.

    Attributes
    ----------
    term_keys, idf_weights : ndarray or None
        Set by `fit`: the terms' keys in ascending order, and their weights. Entry 0 stands for unseen terms.

    Examples
    --------
    >>> import nearkin as nk
    >>> index = nk.Index(["red oak table", "pine shelf", "oak chair"], metric=nk.TfIdf())
    >>> index.search(["A table of oak"], k=2)[1]
    array([[0, 2]])
    """

    name: ClassVar[str] = "tfidf"
    terms: Literal["words", "characters"] = "words"
    size: int | None = None
    idf: bool = True
    distance: BagDistance = "cosine"
    term_keys: np.ndarray | None = field(default=None, repr=False, compare=False)
    idf_weights: np.ndarray | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.terms not in DEFAULT_NGRAM_SIZES:
            raise InputError(f'TfIdf\'s terms must be "words" or "characters"; got {self.terms!r}.')
        if self.idf not in (True, False):
            raise InputError(f"TfIdf's idf must be True or False; got {self.idf!r}.")
        size = DEFAULT_NGRAM_SIZES[self.terms] if self.size is None else self.size
        object.__setattr__(self, "size", check_integer(size, 1, "TfIdf's size"))
        check_bag_distance(self, self.distance)

    @property
    def bag_distance(self) -> BagDistance:
        return self.distance

    @property
    def _needs_fit(self) -> bool:
        return self.term_keys is None and self.idf and self.distance != "jaccard"

    def fit(self, items: object) -> Self:
        return self._fit_idf(self._count_terms(items, "items")) if self._needs_fit else self

    def fit_and_encode(self, items: object) -> tuple[Self, RaggedArray]:
        counts = self._count_terms(items, "items")
        fitted = self._fit_idf(counts) if self._needs_fit else self
        return fitted, fitted.finalize_bags(fitted._apply_idf(counts))

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        return self._apply_idf(self._count_terms(items, role))

    def _fit_idf(self, counts: RaggedArray) -> Self:
        keys, document_counts = np.unique(np.append(counts.values, EMPTY_BAG_KEY), return_counts=True)
        document_counts[0] = 0
        return replace(
            self, term_keys=keys, idf_weights=1 + np.log((1 + len(counts)) / (1 + document_counts))
        )

    def _apply_idf(self, counts: RaggedArray) -> RaggedArray:
        if self.term_keys is None or self.idf_weights is None:
            return counts
        idf_weights = self.idf_weights[look_up_keys(self.term_keys, counts.values)]
        return replace(counts, weights=counts.weights * idf_weights)

    def _count_terms(self, items: object, role: str) -> RaggedArray:
        texts = to_item_list(items, role, "texts")
        check_item_types(texts, str, role, "text")
        tokenize = tokenize_words if self.terms == "words" else tokenize_characters
        return encode_in_chunks(
            lambda chunk: count_keys(hash_ngrams(tokenize(normalize_texts(chunk)), self.size or 1)),
            texts,
            get_lengths(texts),
        )


def normalize_texts(texts: list[str]) -> list[str]:
    """Apply NFKC normalization and case folding."""
    return [(text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold() for text in texts]


def tokenize_characters(texts: list[str]) -> RaggedArray:
    """Pad each text with spaces, so that its first and last words give the same n-grams as other words."""
    return encode_code_points([f" {' '.join(words)} " if words else "" for words in map(str.split, texts)])


def tokenize_words(texts: list[str]) -> RaggedArray:
    """Return the key of each word: a maximal sequence of Unicode letters, combining marks and numbers."""
    characters = encode_code_points([text + " " for text in texts])
    is_word_code = np.bincount(characters.values) > 0
    is_word_code[is_word_code] = [
        unicodedata.category(chr(code))[0] in "LMN" for code in np.flatnonzero(is_word_code)
    ]
    is_in_word = is_word_code.take(characters.values)
    # Every other character becomes a null, which ends a token. The non-empty tokens are the words.
    codes = characters.values * is_in_word
    null_separated = codes.tobytes().decode("latin-1" if codes.itemsize == 1 else "utf-32-le")
    keys, _, byte_lengths = hash_null_separated(null_separated)
    offsets = np.searchsorted(np.flatnonzero(~is_in_word), characters.offsets)
    return RaggedArray(offsets, keys).filter_values(byte_lengths > 0)


def look_up_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` in `sorted_keys`, or 0 if it is absent."""
    if len(keys) < len(sorted_keys):
        indices = np.searchsorted(sorted_keys, keys)
    else:  # Most keys are hashes, so a table indexed by their top bits is usually right, and much faster.
        shift = 61 - len(sorted_keys).bit_length()
        indices = np.searchsorted(sorted_keys >> shift, np.arange(1 << 63 - shift))[keys >> shift]
        (collisions,) = np.nonzero(sorted_keys.take(indices, mode="clip") < keys)
        indices[collisions] = np.searchsorted(sorted_keys, keys[collisions])
    return np.where(sorted_keys.take(indices, mode="clip") == keys, indices, 0)
