"""The Levenshtein and Hamming distances between strings, or between lists of tokens."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.base import ItemFamily, Metric
from nearkin.distances.ragged import RaggedArray, RaggedMetric
from nearkin.distances.token_hashing import encode_sequences
from nearkin.errors import InputError


@dataclass(frozen=True)
class StringMetric(RaggedMetric):
    """An edit count between two sequences of symbols.

    Attributes
    ----------
    allows_indels : bool
        Whether symbols may be inserted and deleted. Otherwise equal positions are compared.
    is_length_normalized : bool
        Whether the count is divided by the length of the longer sequence.
    """

    item_family: ClassVar[ItemFamily] = ItemFamily.STRINGS
    allows_indels: ClassVar[bool] = False
    is_length_normalized: ClassVar[bool] = False

    def encode_items(self, items: object, role: str = "items") -> RaggedArray:
        return encode_sequences(items, role)

    def compute_distances(self, a: RaggedArray, b: RaggedArray) -> np.ndarray:
        return np.fromiter(map(self.compute_pair_distance, a, b), np.float64, len(a))

    def compute_pair_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        """Return the distance between two arrays of symbol keys."""
        raise NotImplementedError


@dataclass(frozen=True)
class Levenshtein(StringMetric):
    """The fewest insertions, deletions and substitutions that turn one string or token list into another.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance("kitten", "sitting", metric="levenshtein")
    3.0
    >>> nk.distance(["open", "read", "close"], ["open", "close"], metric=nk.Levenshtein())
    1.0
    """

    name: ClassVar[str] = "levenshtein"
    allows_indels: ClassVar[bool] = True

    def compute_pair_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        shorter, longer = sorted((a, b), key=len)
        # A row of the edit matrix minus its column indices, so that insertions become a running minimum.
        row = np.zeros(len(longer) + 1, np.int64)
        for symbol in shorter:
            row[1:] = np.minimum(row[1:] + 1, row[:-1] - (longer == symbol))
            row[0] += 1
            np.minimum.accumulate(row, out=row)
        return row[-1] + len(longer)


@dataclass(frozen=True)
class StringMismatches(StringMetric):
    """The number of positions at which two strings differ, including those that only the longer one has."""

    name: ClassVar[str] = "mismatches"

    def compute_pair_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        return max(len(a), len(b)) - int(np.count_nonzero(a[: len(b)] == b[: len(a)]))


@dataclass(frozen=True)
class StringHamming(StringMismatches):
    """The fraction of the longer string's positions at which two strings differ."""

    name: ClassVar[str] = "hamming"
    is_length_normalized: ClassVar[bool] = True

    def compute_pair_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        return super().compute_pair_distance(a, b) / max(len(a), len(b), 1)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances


def to_string_metric(metric: Metric) -> StringMetric:
    """Return the variant of the Hamming or mismatches metric for strings of any length."""
    if weights := getattr(metric, "weights", None):
        raise InputError(
            f"{metric.name} with weights={weights} needs rows of equal length. "
            "Pass list(text) for each string."
        )
    return StringHamming() if metric.name == "hamming" else StringMismatches()
