"""The base class of all kinds."""

from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import polars as pl

from nearkin.columns.categories import Codebook
from nearkin.columns.evidence import ColumnEvidence
from nearkin.data.parsing.cells import DtypeName

type KindOptions = dict[str, Any]  # Each kind defines its own keys. The values must be storable.
type CellView = Literal["words", "characters", "symbols", "curve", "image", "graph"]


class FittedColumn(Protocol):
    """What a kind reads of a `nearkin.columns.Column`."""

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DtypeName: ...

    @property
    def polars_dtype(self) -> pl.DataType: ...

    @property
    def levels(self) -> tuple[str, ...]: ...

    @property
    def codebook(self) -> Codebook: ...

    @property
    def options(self) -> KindOptions: ...

    def cast_levels(self) -> pl.Series: ...


class Kind:
    """A kind of column: how to detect it, how to encode its values as numbers, and what it supports.

    Subclass this for a kind whose cells are one number each, or else `StructuredKind`, and pass an
    instance to `register_kind`. Other packages read the attributes below, and never compare `name`.
    """

    name: ClassVar[str]  # As written in `columns=` and `--kind`, in lowercase.
    parse_dtype: ClassVar[DtypeName | None] = None  # For text, if the user names this kind. None detects it.

    is_ignored: ClassVar[bool] = False
    is_scalar: ClassVar[bool] = True  # A cell is encoded as one number.
    is_structured: ClassVar[bool] = False  # A cell is measured as a whole, by a metric of its own.

    # Capabilities of scalar kinds.
    is_nominal: ClassVar[bool] = False  # Codes are compared for equality; a new label gets `UNSEEN_CODE`.
    is_asymmetric_binary: ClassVar[bool] = False  # Shared zeros are no evidence of similarity.
    is_ranked: ClassVar[bool] = False  # Values are ranks: ordered, with no meaningful differences.
    is_quantitative: ClassVar[bool] = False  # Differences are meaningful.
    has_true_zero: ClassVar[bool] = False  # Ratios are meaningful.

    # Capabilities of structured kinds.
    is_geographic: ClassVar[bool] = False  # Items are (latitude, longitude) in degrees.
    is_dense_array: ClassVar[bool] = False  # All cells are numeric arrays of one shape.
    is_vector: ClassVar[bool] = False  # The cells are flat arrays of `options["width"]` numbers.
    is_image: ClassVar[bool] = False
    is_time_series: ClassVar[bool] = False
    is_natural_language: ClassVar[bool] = False
    is_short_string: ClassVar[bool] = False  # Suits edit distance; only an empty cell is missing.
    is_token_set: ClassVar[bool] = False  # Neither the order nor the repetition of elements matters.
    has_characters: ClassVar[bool] = False  # Text cells are measured by their characters.
    has_sparse_features: ClassVar[bool] = False  # Most pairs of cells share no feature.
    has_variable_size: ClassVar[bool] = False  # `compute_sizes` is informative.
    supports_shingling: ClassVar[bool] = False  # Near-duplicates can be found from shingles.
    cell_view: ClassVar[CellView | None] = None  # How a figure draws a cell.
    primary_metric: ClassVar[str | None] = None  # The item metric for which this is the preferred kind.
    secondary_metrics: ClassVar[tuple[str, ...]] = ()  # Other item metrics that select columns of this kind.

    @property
    def is_unordered(self) -> bool:
        """Whether the encoded values are categories without an order."""
        return self.is_nominal or self.is_asymmetric_binary

    @property
    def display_name(self) -> str:
        """The name in a report for non-technical readers."""
        return self.name

    def detect_column(self, column: ColumnEvidence) -> str | None:
        """Return the reason why `column` is of this kind, or None. By default, the kind is never inferred."""
        return None

    def fit_levels(self, column: ColumnEvidence) -> tuple[str, ...]:
        """Return the labels to store. Raise InputError if the column cannot be of this kind."""
        return ()

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        """Return any other fitted state. Raise InputError if the column cannot be of this kind."""
        return {}

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        """Convert parsed values to float64, with NaN for a missing value."""
        raise NotImplementedError

    def decode_values(self, column: FittedColumn, numbers: pl.Series) -> pl.Series:
        """Invert `encode_values`. By default, the numbers are indices of `column.levels`."""
        codes = numbers.round().cast(pl.Int64)
        known_mask = codes.is_between(0, len(column.levels) - 1).fill_null(False)
        return column.cast_levels().gather(codes.set(~known_mask, None))
