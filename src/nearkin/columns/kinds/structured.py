"""The base class of kinds whose cells are more than one number, such as text or series."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import FittedColumn, Kind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.parsing.cells import DtypeName
from nearkin.data.parsing.lists import get_leaf_dtype, parse_lists
from nearkin.errors import InputError
lazy from nearkin.columns.features.coordinates import fit_coordinate_features
lazy from nearkin.distances import Metric

type MetricItems = pl.Series | np.ndarray | list[np.ndarray] | csr_array


class _RowIndexable(Protocol):
    def __getitem__(self, indices: np.ndarray, /) -> Self: ...


class MetricCandidate(NamedTuple):
    """One way to measure a column.

    Attributes
    ----------
    description : str
        The name shown in `settings_`. It is unique among a kind's candidates.
    metric : Metric
    item_options : mapping
        Keyword arguments of `StructuredKind.extract_items`.
    uses_target : bool
        Whether it was fitted to the target, and so must be validated on other rows.
    """

    description: str
    metric: Metric
    item_options: Mapping[str, Any] = MappingProxyType({})
    uses_target: bool = False


class StructuredKind(Kind):
    """A kind whose cells are measured as a whole, by a metric that the kind proposes.

    A subclass sets `name` and `expected_cells`, and implements `propose_metrics`. Parsed cells go through
    `normalize_values`, then `extract_items`, and then to the metric. `fit_features` gives the base model
    its features.
    """

    parse_dtype: ClassVar[DtypeName | None] = "text"
    is_scalar = False
    is_structured = True
    has_variable_size = True
    has_unit: ClassVar[bool] = False  # Whether the cells hold measurements, whose unit must not matter.
    expected_cells: ClassVar[str]  # What the cells must be, for error messages.

    def group_columns[C: FittedColumn](self, columns: Sequence[C]) -> list[list[C]]:
        """Partition a table's columns of this kind into groups that each form one item."""
        return [[column] for column in columns]

    def combine_columns(self, columns: Sequence[FittedColumn], values: list[pl.Series]) -> pl.Series:
        """Return the normalized values of one group, from the parsed `values` of its columns."""
        return self.normalize_values(values[0], **columns[0].options)

    def normalize_values(self, values: pl.Series, **options: Any) -> pl.Series:
        """Convert parsed values to the one dtype that the other methods take, with null where missing."""
        return values

    def stores_values(self, column: FittedColumn) -> bool:
        """Return whether a model stores the normalized values. `normalize_values` must then accept them."""
        return False

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        """Yield the metrics to try on non-null `values`. Without a `target`, the first is used."""
        raise NotImplementedError

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        """Apply a metric that the user named. Return None if it is undefined for this kind."""
        return None

    def extract_items(self, values: pl.Series, **item_options: Any) -> MetricItems:
        """Convert non-null normalized values to the items that a candidate's metric encodes."""
        return values

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        """Yield each block of features for the base model, fitted on shuffled non-null `values`."""
        if self.is_dense_array:
            yield fit_coordinate_features(self, values)

    def extract_coordinates(self, values: pl.Series) -> np.ndarray:
        """For a kind with coordinates as features, return a row of them for each non-null value."""
        return np.asarray(self.extract_items(values))

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        """For a kind with term counts as features, return 1 or 2 blocks of terms of non-null `values`."""
        raise NotImplementedError

    def compute_sizes(self, values: pl.Series) -> pl.Series:
        """Count the characters, elements, steps or nodes of each normalized value."""
        if values.dtype == pl.String:
            return values.str.len_chars()
        return values.arr.len() if isinstance(values.dtype, pl.Array) else values.list.len()

    def get_cell_shape(self, column: FittedColumn, values: pl.Series) -> tuple[int, ...]:
        """For a kind of numeric arrays, return the typical shape of one of `values`, channels last."""
        raise NotImplementedError

    def get_max_trial_rows(self, values: pl.Series) -> int:
        """Return the number of rows on which all candidates can be evaluated in about a second."""
        return 4000

    def build_mismatch_error(self, values: pl.Series, cause: str | None = None) -> InputError:
        """Return the error for `values` that cannot be of this kind."""
        cause = cause or f"it holds values of type {values.dtype}"
        return InputError(
            f"Column {values.name!r} cannot be of kind {self.name}: {cause}. "
            f"Give it {self.expected_cells}, or another kind."
        )

    def convert_to_text(self, values: pl.Series) -> pl.Series:
        """Return `values` as NFC text, in which a missing value is the empty string."""
        if values.dtype.is_nested() or values.dtype == pl.Object:
            raise self.build_mismatch_error(values)
        if (
            len(values) == 1
            and isinstance(text := values[0], str)
            and text.isascii()
            and values.dtype == pl.String
        ):
            return values  # The expressions below would take a third of the time of one prediction.
        return values.alias("").cast(pl.String).fill_null("").str.normalize("NFC").alias(values.name)

    def convert_to_tokens(self, values: pl.Series, separator: str) -> pl.Series:
        """Return `values` as lists of text, in which a missing value is the empty list.

        The code 7 is then the same token whether it came from a frame or from a file.
        """
        lists = parse_lists(values if values.dtype.is_nested() else values.cast(pl.String), separator).alias(
            ""
        )
        leaf_dtype, depth = get_leaf_dtype(lists.dtype)
        if depth != 1 or leaf_dtype.is_nested():
            raise self.build_mismatch_error(values)
        token = pl.element().drop_nulls().cast(pl.String)
        tokens = lists.list.eval(token.str.strip_suffix(".0") if leaf_dtype.is_float() else token)
        return tokens.fill_null([]).alias(values.name)


def set_null_rows(values: pl.Series, mask: pl.Series | np.ndarray) -> pl.Series:
    """Replace the masked rows with null. Unlike `Series.set`, this supports nested dtypes."""
    mask = pl.Series(mask).fill_null(False)
    if not mask.any():
        return values
    return values.alias("").gather(pl.int_range(len(values), eager=True).set(mask, None)).alias(values.name)


def mark_null_rows(values: pl.Series) -> np.ndarray:
    """Like `is_null`, but without the overhead of a Polars query if there is no null."""
    return values.alias("").is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), bool)


def expand_to_all_rows[T: _RowIndexable](items: T, present_mask: np.ndarray) -> T:
    """Expand one item per present row to one per row. Other rows repeat an adjacent item as a placeholder."""
    if present_mask.all():
        return items
    return items[np.maximum(np.cumsum(present_mask, dtype=np.int64) - 1, 0)]
