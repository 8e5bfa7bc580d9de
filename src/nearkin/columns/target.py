"""The column to predict: whether it holds classes or numbers, and its encoding."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl

from nearkin.arrays.runs import mark_run_starts
from nearkin.columns.categories import UNSEEN_CODE, format_labels, has_case_sensitive_classes
from nearkin.columns.column import USER_SPECIFIED_REASON, Column
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.interval import IntervalKind
from nearkin.columns.kinds.nominal import NominalKind
from nearkin.columns.sentinels import add_certain_sentinels, describe_sentinels
from nearkin.data import ColumnLike, Notation, TableColumn, ingest_column
from nearkin.data.name_hints import suggests_class, suggests_quantity
from nearkin.data.parsing.cells import NUMERIC_DTYPES, TEMPORAL_DTYPES, DtypeName, ParsedColumn
from nearkin.data.parsing.notation import MISSING_TEXT_MARKERS
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list, quote_value

type Task = Literal["classification", "regression"]

TASKS = ("classification", "regression")
_MAX_CONSECUTIVE_CLASSES = 20
_MAX_SCATTERED_CLASSES = 5
_MAX_BALANCED_CLASSES = 100


@dataclass(frozen=True, eq=False)
class Target:
    """A fitted target.

    Attributes
    ----------
    name : str
        The name of `y`, or "" if it had none.
    task : {"classification", "regression"}
    reason : str
        Why `task` was chosen.
    column : Column
        Nominal for classification, and interval for regression.
    classes : numpy.ndarray
        The sorted labels, in the dtype in which they were given. Empty for regression.
    notes : tuple of str
        Messages on invalid cells and merged spellings.

    Examples
    --------
    >>> target = Target.infer(["spam", "ham", "Ham", "ham", None])
    >>> target.task, target.classes.tolist(), target.encode_values(["HAM", "spam", "", "egg"]).tolist()
    ('classification', ['ham', 'spam'], [0.0, 1.0, nan, -1.0])
    """

    column: Column
    classes: np.ndarray = field(repr=False)
    notes: tuple[str, ...] = ()

    @classmethod
    def infer(cls, y: ColumnLike, task: str | None = None) -> Target:
        """Fit the target. Without `task`, the dtype, values and name of `y` determine it."""
        if task not in (None, *TASKS):
            raise InputError(f"The task cannot be {task!r}. Choose {format_list(TASKS, 'or')}.")
        if (
            task == "classification"
            and type(y) is np.ndarray
            and y.ndim == 1
            and y.size
            and y.dtype.kind in "iub"
        ):
            return cls._from_integers(y)
        cells = ingest_column(y)
        name = cells.name
        cells = cells.with_name(name or "target")
        if cells.values.dtype == pl.Boolean and cells.cells.dtype == pl.String:  # True keeps its spelling.
            cells = TableColumn(cells.cells, None, cells.notation)
        parsed = _parse_target(cells, task, _get_label_notation(cells, is_array=not name))
        notation = parsed.notation
        if (
            parsed.values.dtype == pl.String
            and notation.merges_spellings is None
            and has_case_sensitive_classes(parsed.values)
        ):
            notation = replace(notation, merges_spellings=False)
        evidence = ColumnEvidence(name, parsed.values, cells.values.dtype, notation=notation)
        if not evidence.present_count:
            raise InputError(f"The target {cells.name!r} has no values. Give at least one row a target.")
        if evidence.dtype == "other" or (evidence.dtype in TEMPORAL_DTYPES and task != "classification"):
            raise InputError(
                f"The target {cells.name!r} holds values of type {parsed.values.dtype.base_type()}. "
                "Pass one class or one number for each row."
            )
        is_user_specified = task is not None
        task, reason = (task, USER_SPECIFIED_REASON) if task else _infer_task(evidence)
        notes = [parsed.describe_invalid_cells(cells.name, cells.values)] if len(parsed.invalid_rows) else []
        if task == "regression":
            if (notation := add_certain_sentinels(evidence)) is not evidence.notation:
                values = cells.parse_values(notation, evidence.dtype).values
                evidence = replace(evidence, values=values, notation=notation)
            notes += map(str, describe_sentinels(cells.name, evidence))
        column = Column(
            name,
            IntervalKind.name,
            reason,
            evidence.dtype,
            missing_count=evidence.values.null_count(),
            notation=notation,
            is_user_specified=is_user_specified,
        )
        if task == "regression":
            return cls(column, np.empty(0), tuple(notes))
        if evidence.dtype == "text" and evidence.levels.merged_spellings:
            notes.append(str(evidence.levels.describe_merges(cells.name)))
        labels, classes = _find_classes(cells.values, evidence)
        if isinstance(y, np.ndarray) and y.dtype.kind == "U":
            classes = classes.astype(y.dtype)
        notation = replace(notation, na_is_value="NA" in labels)
        return cls(
            replace(column, kind=NominalKind.name, levels=labels, notation=notation), classes, tuple(notes)
        )

    @classmethod
    def _from_integers(cls, y: np.ndarray) -> Target:
        """Fit classes that need no parsing, without the calls of Polars that would dominate a small fit."""
        candidates = np.array([y.min(), y.max()])
        if int(candidates[1]) - int(candidates[0]) > 1:  # Sorting is several times faster than `np.unique`.
            candidates = np.sort(y, kind="stable" if y.itemsize <= 2 else None)
        classes = candidates[mark_run_starts(candidates)]
        dtype: DtypeName = "boolean" if y.dtype == bool else "integer"
        levels = tuple(str(label).lower() for label in classes.tolist())
        notation = Notation(na_is_value=False)
        column = Column(
            "",
            NominalKind.name,
            USER_SPECIFIED_REASON,
            dtype,
            levels,
            notation=notation,
            is_user_specified=True,
        )
        return cls(column, classes)

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def task(self) -> Task:
        return "classification" if self.column.traits.is_nominal else "regression"

    @property
    def reason(self) -> str:
        """Why `task` was chosen, for display."""
        return self.column.reason

    def encode_values(self, y: ColumnLike) -> np.ndarray:
        """Return each row's class code or number: NaN if missing, and `UNSEEN_CODE` for a new label."""
        if type(y) is np.ndarray and y.ndim == 1 and y.dtype == self.classes.dtype and y.dtype.kind in "iub":
            codes = np.searchsorted(self.classes[:-1], y)  # Integers have no alternative spellings.
            if np.array_equal(self.classes[codes], y):
                return codes.astype(np.float64)
        return self.column.encode_cells(y)

    def filter_classes(self, keep_mask: np.ndarray) -> Target:
        """Return this target with only the classes that `keep_mask` marks, so with other codes."""
        column = replace(self.column, levels=tuple(compress(self.column.levels, keep_mask)))
        return replace(self, column=column, classes=self.classes[keep_mask])

    def check_test_labels(self, y: ColumnLike) -> list[str]:
        """Return notes on labels that the fit did not have. Raise InputError if most rows have one."""
        if self.task == "regression":
            return []
        cells, notes = ingest_column(y), []
        codes = self.encode_values(cells)
        known_mask, unseen_mask = codes >= 0, codes == UNSEEN_CODE
        matched_but_for_period = [
            f"{quote_value(label)} as {quote_value(level)}"
            for label in dict.fromkeys(_list_labels(cells, known_mask).str.strip_chars())
            if (code := self.column.codebook.encode_label(label)) != UNSEEN_CODE
            and label.endswith(".") != (level := self.column.levels[code]).endswith(".")
        ]
        if matched_but_for_period:
            examples = ", ".join(matched_but_for_period[:5])
            notes.append(
                f"Some test labels differ from training labels only by a final period. Read {examples}."
            )
        if unseen_mask.any():
            problem = (
                f"The test labels {format_list(_list_labels(cells, unseen_mask))} "
                f"({format_count(int(unseen_mask.sum()), 'row')}) never occur in training, "
                f"where the labels are {format_list(self.column.levels)}."
            )
            if unseen_mask.sum() > known_mask.sum():  # No score would be meaningful.
                raise InputError(f"{problem} Use the same spelling in both.")
            notes.append(f"{problem} Those rows count as wrong.")
        return notes


def _list_labels(cells: TableColumn, mask: np.ndarray) -> pl.Series:
    return format_labels(cells.values.alias("").filter(pl.Series(mask))).unique().sort()


def _get_label_notation(cells: TableColumn, is_array: bool) -> Notation:
    """Make classes of the markers that are words: in memory, a missing label would be None."""
    notation = cells.notation
    if cells.values.dtype != pl.String or notation.verbatim or notation.is_declared_text:
        return notation
    words = {"null", "NULL", "NA"} if is_array else {"null"}
    if not cells.values.alias("").is_in(words).any():
        return notation
    return replace(
        notation, verbatim=True, missing=(*notation.missing, *sorted(MISSING_TEXT_MARKERS - words))
    )


def _parse_target(cells: TableColumn, task: str | None, label_notation: Notation) -> ParsedColumn:
    if task == "classification":
        parsed = cells.parse_values(label_notation, "text")
        if parsed.values.dtype == pl.String and label_notation.merges_spellings is None:
            numerals = parsed.values.unique().drop_nulls()
            if numerals.str.contains(r"^[0-9]+\.[0-9]+$").all():  # The versions 1.0 and 1.00.
                return replace(parsed, notation=replace(parsed.notation, merges_spellings=False))
        return parsed
    parsed = cells.parse_values(cells.notation)
    if task is None:
        # Labels such as "True" keep their spelling.
        is_label = parsed.values.dtype == pl.Boolean or (
            parsed.values.dtype == pl.String and label_notation is not cells.notation
        )
        return cells.parse_values(label_notation, "text") if is_label else parsed
    if not parsed.values.dtype.is_numeric():
        parsed = cells.parse_values(cells.notation, "float")
    if len(parsed.invalid_rows) > parsed.values.count():
        invalid_cells = cells.values.alias("").gather(parsed.invalid_rows).unique(maintain_order=True)
        raise InputError(
            f"The target {cells.name!r} holds {format_list(invalid_cells, max_count=3)}, which are not "
            "numbers. Predict it as classes: use nk.Classifier, or --task classification."
        )
    return parsed


def _infer_task(column: ColumnEvidence) -> tuple[Task, str]:
    """Return the task and the reason for it."""
    if column.dtype not in NUMERIC_DTYPES:
        return "classification", "its values are labels"
    distinct_count = column.distinct_count
    if distinct_count <= 2 and column.present_count > 2:
        return "classification", f"it has only {format_count(distinct_count, 'value')}"
    if not column.is_integral:
        return "regression", "its numbers have fractions"
    if suggests_class(column.name):
        return "classification", "its name says that its numbers are labels"
    if suggests_quantity(column.name):
        return "regression", "its name says that it is a quantity"
    is_consecutive = column.max_value - column.min_value < 1.5 * distinct_count
    max_class_count = _MAX_CONSECUTIVE_CLASSES if is_consecutive else _MAX_SCATTERED_CLASSES
    if distinct_count <= max_class_count and column.present_count >= 3 * distinct_count:
        return "classification", f"it has only {distinct_count} integer values"
    if distinct_count <= _MAX_BALANCED_CLASSES and column.min_value in (0, 1) and is_consecutive:
        class_sizes = column.values.drop_nulls().value_counts()["count"].to_numpy()
        if class_sizes.min() >= max(10, class_sizes.max() / 1.5):
            return "classification", f"its {distinct_count} integer values are about equally frequent"
    return "regression", f"it has {format_count(distinct_count, 'distinct number')}"


def _find_classes(cells: pl.Series, column: ColumnEvidence) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the levels as text, and as the caller would compare them with `y`: same dtype and padding."""
    if column.dtype != "text":
        distinct = column.values.drop_nulls().unique().sort()
        return tuple(format_labels(distinct)), distinct.to_numpy(writable=True)
    spellings = cells.alias("").cast(pl.String).drop_nulls().value_counts().sort("count", "")[""]
    modal_spellings = {cell.strip(): cell for cell in spellings}  # The last entry wins.
    classes = sorted(modal_spellings.get(label, label) for label in column.levels.labels)
    return tuple(label.strip() for label in classes), np.array(classes, object)
