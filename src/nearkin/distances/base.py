"""The base class of all metrics, and the metric that wraps a user's function."""

__lazy_modules__ = ["pickle"]

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, Protocol, Self

import numpy as np

from nearkin.distances.row_validation import FLOAT64_MAX, to_numeric_rows
from nearkin.errors import InputError

# "identity": the distance is zero between equal items, and only between them.
AXIOMS = frozenset({"non-negativity", "identity", "symmetry", "triangle"})


class ItemFamily(StrEnum):
    """The form of a metric's encoded items, which determines how they are stored and searched."""

    DENSE = "dense"
    STRINGS = "strings"
    SERIES = "series"
    SPARSE = "sparse"
    SPARSE_CALLABLE = "sparse_callable"
    COMPOSITE = "composite"
    PRECOMPUTED = "precomputed"


class BlockMapper(Protocol):
    """Applies a function to each non-empty block of a large dataset, and returns the results in order."""

    def __call__[Result](self, function: Callable[[object], Result], /) -> Sequence[Result]: ...


@dataclass(frozen=True)
class Metric[Encoded]:
    """A distance function and its options. Metrics are immutable: `fit` returns a new one.

    `Encoded` is the type that `encode_items` returns and `compute_distances` takes.

    Attributes
    ----------
    name : str
        The name in `metric=` arguments and in messages.
    item_family : ItemFamily
        The form of the encoded items.
    accepts_missing_values : bool
        Whether rows may contain NaN.
    accepts_category_codes : bool
        Whether a column may hold category codes, declared by `with_column_types`. If not, callers must
        one-hot encode categories.
    has_canonical_encoding : bool
        Whether two items count as equal when their encodings are, even if they were written differently.
    chord_scale : float or None
        A factor by which the Euclidean distance of encoded rows is a cheaper lower bound of this distance.
    """

    name: ClassVar[str]
    item_family: ClassVar[ItemFamily] = ItemFamily.DENSE
    accepts_missing_values: ClassVar[bool] = False
    accepts_category_codes: ClassVar[bool] = False
    has_canonical_encoding: ClassVar[bool] = False
    chord_scale: ClassVar[float | None] = None

    @property
    def axioms(self) -> frozenset[str]:
        """Those of non-negativity, identity, symmetry and the triangle inequality that always hold."""
        return AXIOMS

    @property
    def is_metric(self) -> bool:
        """Whether all four axioms hold."""
        return self.axioms == AXIOMS

    @property
    def canonical_name(self) -> str:
        """The most specific name of this distance, such as "manhattan" for `Minkowski(p=1)`."""
        return self.name

    @property
    def accepts_sparse_matrices(self) -> bool:
        """Whether the items may be a SciPy sparse matrix."""
        return False

    @property
    def norm_order(self) -> float | None:
        """The order p, if the distance is a weighted p-norm of the difference of encoded rows."""
        return None

    def fit(self, items: object) -> Self:
        """Learn what the distance needs from the stored items, such as their covariance.

        Parameters
        ----------
        items : array-like
            The items that will be searched.

        Returns
        -------
        Metric
            A fitted copy, or the metric itself if it is fitted already or has nothing to learn.
        """
        return self

    def fit_blocks(self, head: object, map_blocks: BlockMapper) -> Self:
        """Return what `fit` would, for items that are only available block by block.

        Parameters
        ----------
        head : array-like
            The first few items.
        map_blocks : callable
            `map_blocks(function)` returns `function(block)` for each non-empty block.
        """
        if self.fit(head) is self:
            return self
        # Some metrics learn only the column count, so all blocks agree. `==` would ignore the fitted fields.
        fitted_metrics = map_blocks(self.fit)
        if len(set(map(pickle.dumps, fitted_metrics))) > 1:
            raise InputError(
                f"metric={self.name!r} learns from the items, and cannot be fitted block by block. "
                "Fit it on a sample first, and pass metric=metric.fit(sample)."
            )
        return fitted_metrics[0]

    def encode_items(self, items: object, role: str = "items") -> Encoded:
        """Validate `items` and convert them to the form that `compute_distances` takes.

        Parameters
        ----------
        items : array-like
            The user's items.
        role : str
            What error messages call them, such as "queries".
        """
        raise NotImplementedError

    def fit_and_encode(self, items: object) -> tuple[Self, Encoded]:
        """Return the fitted metric and the encoded items. Some metrics do both in one pass."""
        fitted = self.fit(items)
        return fitted, fitted.encode_items(items)

    def compute_distances(self, a: Encoded, b: Encoded) -> np.ndarray:
        """Return the float64 distance between each encoded item of `a` and the corresponding one of `b`.

        For dense rows, all axes but the last are broadcast.
        """
        raise NotImplementedError

    def check_distances(self, distances: np.ndarray) -> np.ndarray:
        """Return the distances that a search computed, or raise `InputError` if any is invalid."""
        return distances

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        """Convert distances to similarities, or raise `InputError` if the metric defines none."""
        raise InputError(
            f"metric={self.name!r} has no similarity. Use its distance, or one of cosine, correlation, dot, "
            "hamming, jaccard, dice, braycurtis and gower."
        )

    def stack_pair(self, a: object, b: object) -> object:
        """Return two single items as one collection, which `encode_items` accepts."""
        first, second = (np.atleast_1d(np.asarray(item, dtype=object)) for item in (a, b))
        check_pair_shapes(first.shape, second.shape, is_single_row=first.ndim == 1)
        return np.stack([first, second])

    def with_column_types(self, nominal: Sequence[int], presence: Sequence[int]) -> Self:
        """Return the metric for a table whose columns have these types, as far as it distinguishes them.

        Parameters
        ----------
        nominal : sequence of int
            The indices of the columns that hold category codes.
        presence : sequence of int
            The indices of the asymmetric binary columns, in which two zeros are not a match.
        """
        return self

    def with_appended_columns(self, column_count: int, extra_count: int) -> "Metric":
        """Return the same norm on encoded rows of `column_count` columns, plus `extra_count` of weight 1.

        Only metrics with a `norm_order` implement this.
        """
        raise NotImplementedError

    def compute_column_differences(
        self, a: np.ndarray, b: np.ndarray, nominal_mask: np.ndarray
    ) -> np.ndarray:
        """Return each column's difference between paired rows, scaled as the metric scales it.

        Explanations rank columns by this. A missing value gives 0, and a column in `nominal_mask` 0 or 1.
        """
        differences = np.nan_to_num(np.abs(np.subtract(a, b, dtype=np.float64)))
        return np.where(nominal_mask, differences > 0, differences)


@dataclass(frozen=True)
class DenseMetric(Metric[np.ndarray]):
    """A metric on rows of numbers.

    Attributes
    ----------
    max_abs_value : float
        The largest magnitude that the rows may contain.
    """

    max_abs_value: ClassVar[float] = FLOAT64_MAX

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return to_numeric_rows(items, role, self.name, max_abs=self.max_abs_value)


@dataclass(frozen=True)
class CallableMetric(DenseMetric):
    """A user's `function(a, b)` of two float64 rows, called once for each pair."""

    name: ClassVar[str] = "a distance function"
    function: Callable[[np.ndarray, np.ndarray], float]

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset()

    @property
    def accepts_sparse_matrices(self) -> bool:
        return True

    def compute_distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.broadcast_arrays(a.astype(np.float64), b.astype(np.float64))
        a.flags.writeable = b.flags.writeable = False
        shape = a.shape[:-1]
        distances = (self.function(a[index], b[index]) for index in np.ndindex(shape))
        return check_no_nan(np.fromiter(distances, np.float64).reshape(shape))


def check_pair_shapes(first: tuple[int, ...], second: tuple[int, ...], *, is_single_row: bool) -> None:
    """Raise `InputError` unless these are the shapes of two single rows of equal length."""
    if first != second or not is_single_row:
        raise InputError(
            f"a and b must be two rows of the same length; got shapes {first} and {second}. "
            "For many rows, use nk.pairwise."
        )


def check_no_nan(distances: np.ndarray) -> np.ndarray:
    """Return the distances from a user's metric, or raise `InputError` if any is NaN and so has no rank."""
    if np.isnan(distances).any():
        raise InputError("metric returned NaN for some pair of rows. It must return a number for every pair.")
    return distances
