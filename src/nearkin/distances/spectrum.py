"""The p-spectrum kernel: sequences compared by their counts of contiguous p-grams."""

from dataclasses import dataclass
from typing import ClassVar

from nearkin.checks import check_integer
from nearkin.distances.bag_metric import BagDistance, BagMetric, check_bag_distance
from nearkin.distances.ragged import RaggedArray, encode_in_chunks
from nearkin.distances.token_hashing import count_keys, encode_sequences, hash_ngrams
from nearkin.errors import InputError


@dataclass(frozen=True)
class Spectrum(BagMetric):
    """The cosine distance between the counts of every `p` consecutive characters or tokens.

    Parameters
    ----------
    p : int, default 3
        The length of a p-gram.
    normalize : bool, default True
        With False, the similarity is the inner product of the counts, and the distance is its negation.
    distance : {"cosine", "jaccard", "dot", "euclidean", "manhattan"}, default "cosine"
        How the counts are compared. "jaccard" compares the sets of p-grams.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.similarity("statistics", "computation", metric=nk.Spectrum(p=3, normalize=False))
    2.0
    >>> nk.distance("GATTACA", "GATTAGA", metric=nk.Spectrum(p=4, distance="jaccard"))
    0.6666666666666666
    """

    name: ClassVar[str] = "spectrum"
    p: int = 3
    normalize: bool = True
    distance: BagDistance = "cosine"

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", check_integer(self.p, 1, "Spectrum's p"))
        check_bag_distance(self, self.distance)
        if self.normalize not in (True, False) or not (self.normalize or self.distance in ("cosine", "dot")):
            raise InputError(
                "normalize must be True, or False for the raw inner product, which takes no distance option; "
                f"got normalize={self.normalize!r}, distance={self.distance!r}."
            )

    @property
    def bag_distance(self) -> BagDistance:
        return self.distance if self.normalize else "dot"

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        sequences = encode_sequences(items, role)
        return encode_in_chunks(
            lambda chunk: count_keys(hash_ngrams(chunk, self.p), weighted=not self.is_binary),
            sequences,
            sequences.lengths,
        )
