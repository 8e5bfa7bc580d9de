"""Correct cells that are invalid or inconsistent for their column, and log each change."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns import Column, ColumnOverrides, Schema
from nearkin.data import ColumnLike, Table, TableLike, find_column, ingest_table, match_columns
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.log import log_info
from nearkin.prepare.steps.base import NUMERIC_KINDS, OutputColumns, Step

# Values that surveys and instruments write for "unknown". One counts as such only if it lies outside the
# column's other values by more than MIN_SENTINEL_DISTANCE times their range.
SENTINELS = (-99999, -9999, -999, -99, 99999, 9999, 999, 99)
MIN_SENTINEL_DISTANCE = 3

CHANGE_LOG_SCHEMA = pl.Schema(
    {"row": pl.Int64} | dict.fromkeys(("column", "was", "now", "reason"), pl.String)
)
# Values of the change log's `reason` column.
WHITESPACE_REASON = "stray spaces"
SPELLING_REASON = "another spelling"
UNPARSABLE_REASON = "unreadable"
SENTINEL_REASON = "a code for unknown"
NEGATIVE_REASON = "a negative amount"
MISSING_REASON = "missing value"

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
_RULE_PATTERN = re.compile(r"(.+?)\s*(<=|>=|!=|<|>|\sin\s)\s*(.+)")

type EncodedColumns = Mapping[str, np.ndarray]


class CleanResult(NamedTuple):
    """The result of `clean`.

    Attributes
    ----------
    table : polars.DataFrame
        The corrected table.
    changes : polars.DataFrame
        A row for each change: `row`, `column`, `was`, `now` and `reason`.
    """

    table: pl.DataFrame
    changes: pl.DataFrame


class ColumnCorrection(NamedTuple):
    """The fitted state of `Clean` for one column, in encoded values."""

    sentinels: list[float]
    fill_value: float | None


class _CorrectedColumn(NamedTuple):
    values: pl.Series
    changes: pl.DataFrame
    is_replaced: np.ndarray  # for each change: whether the value changed, and not only its spelling

    def get_replaced_cells(self) -> pl.Series:
        """Return the original text of each replaced cell, and null in all other rows."""
        changes = self.changes.filter(self.is_replaced)
        cells = pl.repeat(None, len(self.values), dtype=pl.String, eager=True)
        return cells.scatter(changes["row"], changes["was"].fill_null(""))


class _Rule(NamedTuple):
    """A constraint on a column. The operand is a value, a column name or, for "in", a list of values."""

    text: str
    column_name: str
    operator: str
    operand: str

    @classmethod
    def from_text(cls, text: str, schema: Schema) -> _Rule:
        if not (match := _RULE_PATTERN.fullmatch(text.strip())):
            raise InputError(f"Cannot read the rule {text!r}. Write it like 'age >= 0' or 'size in S, M'.")
        name = find_column(schema.names, match[1])
        if schema[name].is_ignored:
            raise InputError(
                f"The rule {text!r} needs a column of numbers or categories. Set the kind of {name!r} with "
                "--kind (in Python, columns=)."
            )
        return cls(text, name, match[2].strip(), match[3])

    def find_violations(self, column: Column, encoded: EncodedColumns) -> np.ndarray:
        """Return a mask of the non-missing values of `column` that violate the rule."""
        return ~self._evaluate_condition(column, encoded) & ~np.isnan(encoded[column.name])

    def _evaluate_condition(self, column: Column, encoded: EncodedColumns) -> np.ndarray:
        values = encoded[column.name]
        if self.operator == "in":
            allowed = column.encode_cells(
                pl.Series([item.strip() for item in self.operand.split(",")]), warn=False
            )
            return np.isin(values, allowed[allowed >= 0] if column.levels else allowed)
        compare = _COMPARISONS[self.operator]
        if matches := match_columns(encoded, [self.operand]):
            if column.levels:
                raise InputError(
                    f"The rule {self.text!r} compares two columns, which needs numbers or dates, but "
                    f"{column.name!r} is {column.kind}."
                )
            bounds = encoded[matches[self.operand]]
            return compare(values, bounds) | np.isnan(bounds)
        (bound,) = column.encode_cells(pl.Series([self.operand]), warn=False)
        if np.isnan(bound) or (column.traits.is_nominal and self.operator != "!="):
            raise InputError(
                f"Cannot evaluate {column.name!r} {self.operator} {self.operand!r} on a column of kind "
                f"{column.kind}. Compare it with another column, or with a value of its own type."
            )
        return compare(values, bound)


@dataclass(eq=False, repr=False)
class Clean(Step[dict[str, ColumnCorrection]]):
    """Give each category one spelling, and replace invalid values with missing values.

    These values are invalid:

    - text or infinity among numbers or dates;
    - ±99, ±999, ±9999 or ±99999, if it lies outside the other values by three times their range;
    - a negative number in a column that `columns` declares as "ratio";
    - a value that violates a rule.

    Parameters
    ----------
    rules : sequence of str, default=()
        Constraints such as "age >= 0", "end >= start" or "size in S, M". The comparisons are <, <=, >, >=
        and !=. On a violation, the cell of the left-hand column becomes missing.
    fill : bool, default=False
        Whether to fill missing values with the fit's median or mode. `nearkin.Imputer` is more accurate.
    on, columns
        See `Step`.

    Examples
    --------
    >>> step = Clean(["kg > 0"]).fit(table := {"kg": [2.5, -1, 3.5], "tree": ["Oak", "Oak", "oak "]})
    >>> step.changes(table).rows()
    [(1, 'kg', '-1.0', None, 'breaks kg > 0'), (2, 'tree', 'oak ', 'Oak', 'another spelling')]
    """

    default_kinds = (*NUMERIC_KINDS, "nominal", "ordinal", "presence")
    output_kind = None
    keep_numeric = True

    rules: Sequence[str] = ()
    fill: bool = False

    def changes(self, X: TableLike) -> pl.DataFrame:
        """List the cells of `X` that `transform` changes.

        Parameters
        ----------
        X : table
            Rows with the fit's input columns.

        Returns
        -------
        polars.DataFrame
            A row for each change: `row` (counted from 0), `column`, `was`, `now` and `reason`.
        """
        self._require_fit()
        table = self.schema_.align_table(ingest_table(X, is_query=True))
        corrected_columns = self._correct_columns(self.schema_, table, self.fitted_state_)
        return _merge_change_logs([corrected.changes for corrected in corrected_columns])

    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> dict[str, ColumnCorrection]:
        encoded, rules, state = _encode_columns(schema, table), self._parse_rules(schema), {}
        for column in schema.used_columns:
            values = encoded[column.name]
            sentinels, fill_value = _find_sentinels(column, values), None
            if self.fill:
                is_valid = np.isfinite(values)
                for is_invalid, _ in _find_invalid_values(column, encoded, sentinels, rules):
                    is_valid &= ~is_invalid
                fill_value = _compute_fill_value(column, values[is_valid])
            state[column.name] = ColumnCorrection(sentinels, fill_value)
        return state

    def _compute_outputs(
        self, schema: Schema, table: Table, state: dict[str, ColumnCorrection]
    ) -> OutputColumns:
        return _collect_outputs(self._correct_columns(schema, table.with_typed_cells(), state))

    def _parse_rules(self, schema: Schema) -> list[_Rule]:
        texts = [self.rules] if isinstance(self.rules, str) else self.rules
        return [_Rule.from_text(text, schema) for text in texts]

    def _correct_columns(
        self, schema: Schema, table: Table, state: dict[str, ColumnCorrection]
    ) -> list[_CorrectedColumn]:
        encoded, rules = _encode_columns(schema, table), self._parse_rules(schema)
        return [
            _correct_column(column, table.get_column(column.name).cells, encoded, state[column.name], rules)
            for column in schema.used_columns
        ]


def clean(
    table: TableLike,
    rules: Sequence[str] = (),
    *,
    fill: bool = False,
    duplicates: bool = True,
    columns: ColumnOverrides | None = None,
) -> CleanResult:
    """Correct cells as `Clean` does, drop duplicate rows, and list every change.

    Parameters
    ----------
    table : table
        A Polars, pandas or Arrow table, a mapping of columns, or an array.
    rules : sequence of str, default=()
        Constraints such as "age >= 0". See `Clean`.
    fill : bool, default=False
        Whether to fill missing values with the median or mode.
    duplicates : bool, default=True
        Whether to drop each row that equals an earlier one apart from spelling. `nearkin.duplicates` also
        finds near-duplicates.
    columns : mapping, optional
        Kinds by column name, overriding the inferred ones.

    Returns
    -------
    table : polars.DataFrame
        The corrected table.
    changes : polars.DataFrame
        A row for each change: `row`, `column`, `was`, `now` and `reason`.

    Examples
    --------
    >>> corrected, changes = clean({"tree": ["oak", "elm", "Oak", "oak"], "kg": [1.5, 2, 1.5, 4]})
    >>> corrected.height, changes["reason"].to_list()
    (3, ['another spelling', 'repeats row 0'])
    """
    table = ingest_table(table)
    step = Clean(rules, fill, columns=columns).fit(table)
    corrected_columns = step._correct_columns(
        step.schema_, step.schema_.align_table(table), step.fitted_state_
    )
    result = step._replace_inputs(table, _collect_outputs(corrected_columns)).cells
    change_logs = [corrected.changes for corrected in corrected_columns]
    if duplicates:
        # Rows that differed in a cell that was then nulled or filled are not duplicates.
        replaced_cells = [corrected.get_replaced_cells() for corrected in corrected_columns]
        first_rows = _find_first_occurrences([*result, *replaced_cells])
        is_duplicate = first_rows != pl.int_range(result.height, eager=True)
        reasons = "repeats row " + first_rows.filter(is_duplicate).cast(pl.String)
        change_logs.append(pl.DataFrame({"row": is_duplicate.arg_true().cast(pl.Int64), "reason": reasons}))
        result = result.filter(~is_duplicate)
    changes = _merge_change_logs(change_logs)
    _log_changes(changes)
    return CleanResult(result, changes)


def _encode_columns(schema: Schema, table: Table) -> EncodedColumns:
    """Unparsable cells raise no warning here, since the change log reports them."""
    return {
        column.name: column.encode_cells(table.get_column(column.name), warn=False)
        for column in schema.used_columns
    }


def _collect_outputs(corrected_columns: list[_CorrectedColumn]) -> OutputColumns:
    return {corrected.values.name: [corrected.values] for corrected in corrected_columns}


def _correct_column(
    column: Column, cells: pl.Series, encoded: EncodedColumns, state: ColumnCorrection, rules: list[_Rule]
) -> _CorrectedColumn:
    """If several reasons apply to a cell, the last one is logged."""
    cells = cells.alias("")  # Polars would treat a name such as "^a$" as a pattern.
    parsed = column.parse_cells(cells)
    values, reasons = parsed.values.alias(""), pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    is_replaced = np.zeros(len(cells), bool)

    def record_replacement(rows: np.ndarray, reason: str) -> None:
        reasons.scatter(rows, reason)
        is_replaced[rows] = True

    if column.levels and values.dtype == pl.String and not column.traits.is_asymmetric_binary:
        levels = column.decode_values(encoded[column.name]).alias("").cast(pl.String)
        values, text = levels.fill_null(values), cells.cast(pl.String)  # An unseen category is unchanged.
        reasons.scatter((values != text).arg_true(), WHITESPACE_REASON)
        reasons.scatter((values != text.str.strip_chars()).arg_true(), SPELLING_REASON)
    record_replacement(np.asarray(parsed.invalid_rows, np.int64), UNPARSABLE_REASON)
    for is_invalid, reason in _find_invalid_values(column, encoded, state.sentinels, rules):
        rows = np.flatnonzero(is_invalid)
        values = values.clone().scatter(rows, None)
        record_replacement(rows, reason)
    if state.fill_value is not None and values.has_nulls():
        record_replacement((values.is_null() & reasons.is_null()).arg_true().to_numpy(), MISSING_REASON)
        values = values.fill_null(column.decode_values(np.array([state.fill_value]))[0])
    changed_rows = reasons.is_not_null().arg_true()
    changes = {
        "row": changed_rows,
        "column": [column.name] * len(changed_rows),
        "was": _format_cells(cells[changed_rows]),
        "now": _format_cells(values[changed_rows]),
        "reason": reasons[changed_rows],
    }
    return _CorrectedColumn(
        values.alias(column.name),
        pl.DataFrame(changes, CHANGE_LOG_SCHEMA),
        is_replaced[changed_rows.to_numpy()],
    )


def _find_invalid_values(
    column: Column, encoded: EncodedColumns, sentinels: list[float], rules: list[_Rule]
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield masks of invalid values, each with its reason."""
    values = encoded[column.name]
    if sentinels:
        yield np.isin(values, sentinels), SENTINEL_REASON
    if column.traits.has_true_zero and column.is_user_specified:
        yield values < 0, NEGATIVE_REASON
    for rule in rules:
        if rule.column_name == column.name:
            yield rule.find_violations(column, encoded), f"breaks {rule.text}"


def _find_sentinels(column: Column, values: np.ndarray) -> list[float]:
    if column.levels or column.dtype not in NUMERIC_DTYPES:
        return []
    candidates = sorted({np.fmin.reduce(values), np.fmax.reduce(values)} & set(SENTINELS))
    if not candidates:
        return []
    others = values[np.isfinite(values) & ~np.isin(values, candidates)]
    if len(np.unique(others)) < 3:
        return []
    return [
        float(candidate)
        for candidate in candidates
        if max(candidate - others.max(), others.min() - candidate) > MIN_SENTINEL_DISTANCE * np.ptp(others)
    ]


def _compute_fill_value(column: Column, values: np.ndarray) -> float | None:
    """Return the mode of unordered categories, and otherwise the median."""
    if not len(values):
        return None
    if column.traits.is_unordered:
        return float(np.bincount(values.astype(np.int64)).argmax())
    return float(np.quantile(values, 0.5, method="linear" if column.dtype == "float" else "lower"))


def _format_cells(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:  # Polars cannot cast a duration to text.
        return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    return cells.cast(pl.String)


def _find_first_occurrences(columns: list[pl.Series]) -> pl.Series:
    """Return, for each row, the index of the first row that equals it in all `columns`."""
    frame = pl.DataFrame({str(index): cells for index, cells in enumerate(columns)})
    return frame.with_row_index().select(pl.first("index").over(frame.columns)).to_series()


def _merge_change_logs(change_logs: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(change_logs, how="diagonal").sort("row", maintain_order=True)


def _log_changes(changes: pl.DataFrame) -> None:
    for (reason,), group in changes.drop_nulls("column").group_by("reason", maintain_order=True):
        column_names = format_list(group["column"].unique(maintain_order=True))
        log_info(f"Changed {format_count(group.height, 'cell')} in {column_names}: {reason}.")
    if duplicate_count := changes["column"].null_count():
        log_info(f"Dropped {format_count(duplicate_count, 'duplicate row')}.")
    if changes.is_empty():
        log_info("Found nothing to change.")
