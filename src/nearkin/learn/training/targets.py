"""What a model predicts: one column of classes, or one or more columns of numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import polars as pl

from nearkin.arrays.rows import is_sparse
from nearkin.columns import Target, Task
from nearkin.data import ColumnLike, Table, TableColumn, TableLike, ingest_column, ingest_table
from nearkin.data.conversion import is_pandas_object
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.settings import ClassWeight
from nearkin.log import log_warning, log_warnings
from nearkin.validation.targets import WeightedTargets

type TargetsLike = ColumnLike | TableLike
type IngestedTargets = np.ndarray | TableColumn | Table  # A vector stays an array, to keep its dtype.
type SampleWeightLike = ColumnLike | float


class DensifiedTargets(Table):
    """Targets that were given as a sparse matrix."""


@dataclass(frozen=True, eq=False)
class TargetSchema:
    """The fitted target columns, which encode `y` and decode predictions."""

    columns: tuple[Target, ...]
    is_one_dimensional: bool  # whether `y` was a vector, so that predictions are one too

    @classmethod
    def infer(cls, y: TargetsLike, task: Task | None) -> Self:
        """Fit the targets. Without `task`, their values determine it."""
        y = ingest_targets(y)
        columns = _list_columns(y)
        if len(columns) > 1 and task == "classification":
            raise InputError(
                f"`y` has {len(columns)} columns, but classes are predicted one column at a time. "
                "Fit a model for each."
            )
        targets = tuple(
            Target.infer(column, task if len(columns) == 1 else "regression") for column in columns
        )
        log_warnings(note for target in targets for note in target.notes)
        return cls(targets, targets[0].task == "classification" or not isinstance(y, Table))

    @property
    def task(self) -> Task:
        return self.columns[0].task

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels. Empty in regression."""
        return self.columns[0].classes

    @property
    def labels(self) -> pl.Series:
        """`classes` as a series."""
        return ingest_column(self.classes).values

    @property
    def output_names(self) -> list[str]:
        """The name of each column of `y`."""
        return [target.name or "target" for target in self.columns]

    @property
    def names(self) -> list[str]:
        """The name of each column of the encoded targets."""
        return self.output_names

    @property
    def column_suffixes(self) -> list[str]:
        """For each target, the suffix of its result columns."""
        return [""] if len(self.columns) == 1 else [f"_{name}" for name in self.names]

    def check_single_output(self, option: str) -> None:
        """Raise an InputError that names `option` if the target is several columns of classes."""

    def encode_targets(
        self, y: TargetsLike, row_count: int, sample_weight: SampleWeightLike | None = None
    ) -> WeightedTargets:
        """Return a class code or a row of numbers for each row. A row with a missing target has weight 0."""
        values, is_labeled = self.encode_values(y, row_count)
        weights = validate_sample_weights(sample_weight, row_count) * is_labeled
        return WeightedTargets(values, weights, len(self.classes))

    def encode_values(self, y: TargetsLike, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded targets, and a mask of the rows that have one. The others are reported."""
        columns = _list_columns(ingest_targets(y))
        if len(columns) != len(self.columns):
            raise InputError(
                f"`y` has {format_count(len(columns), 'column')}, but the fit had {len(self.columns)}. "
                "Pass the same targets."
            )
        values = np.column_stack(
            [target.encode_values(column) for target, column in zip(self.columns, columns, strict=True)]
        )
        if len(values) != row_count:
            raise InputError(
                f"The data has {format_count(row_count, 'row')}, but the target has {len(values):,}. "
                "Pass one target for each row."
            )
        is_labeled = np.isfinite(values).all(axis=1)
        self.report_unlabeled_rows(int((~is_labeled).sum()))
        return np.nan_to_num(values[:, 0]).astype(np.int64) if len(self.classes) else values, is_labeled

    def report_unlabeled_rows(self, row_count: int) -> None:
        if row_count:
            names = format_list(self.output_names, "or")
            log_warning(f"Left out {format_count(row_count, 'row')} with no value for {names}.")

    def build_columns(self, name: str, values: np.ndarray) -> dict[str, pl.Series]:
        """Convert class codes to the result column `name`, or rows of numbers to a column for each target."""
        if len(self.classes):
            return {name: self.labels.gather(values)}
        pairs = zip(self.column_suffixes, values.T, strict=True)
        return {name + suffix: pl.Series(column) for suffix, column in pairs}

    def compute_class_weights(
        self, class_weight: ClassWeight | None, codes: np.ndarray, sample_weights: np.ndarray
    ) -> np.ndarray | None:
        """Return the weight of each class, given the class code and the sample weight of each row."""
        if class_weight is None:
            return None
        if not (class_count := len(self.classes)):
            raise InputError(
                f"class_weight={class_weight!r} needs classes, but the target is a number. Omit it."
            )
        class_weights = np.ones(class_count)
        if not isinstance(class_weight, Mapping):
            totals = np.bincount(codes, sample_weights, class_count)
            mean_total = totals.sum() / max(1, int(np.count_nonzero(totals)))
            return np.divide(mean_total, totals, out=class_weights, where=totals > 0)
        named_codes = self.columns[0].encode_values(list(class_weight)) if class_weight else np.empty(0)
        is_known = named_codes >= 0
        # A fold may lack a named class, but a misspelled name also leaves some class unnamed.
        if not is_known.all() and is_known.sum() < class_count:
            unknown = [label for label, known in zip(class_weight, is_known, strict=True) if not known]
            raise InputError(
                f"class_weight names {format_list(unknown)}, but the classes are {format_list(self.classes)}."
            )
        named_weights = validate_sample_weights(
            list(class_weight.values()), len(class_weight), "class_weight"
        )
        class_weights[named_codes[is_known].astype(int)] = named_weights[is_known]
        return class_weights


def ingest_targets(y: TargetsLike | None) -> IngestedTargets:
    """Wrap `y` so that it is parsed once: as a `Table` if it is two-dimensional. Idempotent."""
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None. Pass the targets.")
    if isinstance(y, str):
        raise InputError(
            f"y must have a value for each row; got the name {y!r}. Pass the column itself: table[{y!r}]."
        )
    if isinstance(y, TableColumn | Table):
        return y
    if is_sparse(y):
        dense = y.toarray()
        return DensifiedTargets.from_source(dense, has_names=False) if dense.ndim == 2 else dense
    if not hasattr(y, "shape") and hasattr(y, "__array__"):
        y = np.asarray(y)
    if _is_two_dimensional(y):
        return ingest_table(y)
    if isinstance(y, np.ndarray) and y.ndim == 1 and not y.dtype.hasobject:
        return y
    if is_pandas_object(y) and y.dtype.name == "category" and y.dtype.categories.dtype.kind in "biuf":
        return ingest_column(y.astype(object))  # Numeric categories would otherwise become text.
    return ingest_column(cast("ColumnLike", y))


def validate_sample_weights(
    sample_weight: SampleWeightLike | None, row_count: int, parameter: str = "sample_weight"
) -> np.ndarray:
    """Return a finite, non-negative weight for each of `row_count` rows."""
    if sample_weight is None:
        return np.ones(row_count)
    try:
        values = sample_weight.values if isinstance(sample_weight, TableColumn) else sample_weight
        weights = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers of at least 0, but in `{parameter}`: {error}.") from None
    if weights.shape not in ((), (row_count,)):
        raise InputError(
            f"`{parameter}` has shape {weights.shape}. Pass one weight for each of the {row_count:,} rows."
        )
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise InputError(
            f"Some weights are negative, infinite or missing: `{parameter}` holds {weights[is_invalid][0]}. "
            "Pass numbers of at least 0."
        )
    return np.full(row_count, weights)


def _is_two_dimensional(y: TargetsLike) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | np.ndarray)
    return isinstance(y, Mapping) or len(getattr(y, "shape", ())) == 2


def _list_columns(y: IngestedTargets) -> list[np.ndarray | TableColumn]:
    return list(y) if isinstance(y, Table) else [y]
