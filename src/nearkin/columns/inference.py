"""Kind inference: parse each column, compare it with the others, and ask the kinds in order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from nearkin.columns.column import USER_SPECIFIED_REASON, Column
from nearkin.columns.constants import CONSTANT_DIGEST_OPTION, compute_value_digests
from nearkin.columns.evidence import MAX_FEW_CATEGORIES, ColumnEvidence
from nearkin.columns.kinds.base import Kind
from nearkin.columns.kinds.ignore import IgnoreKind, IgnoreReason
from nearkin.columns.kinds.presence import MAX_RARE_FRACTION
from nearkin.columns.kinds.registry import get_kind, list_kinds
from nearkin.columns.overrides import ColumnOverride, parse_with_override
from nearkin.columns.sentinels import add_certain_sentinels, describe_sentinels
from nearkin.data import Table
from nearkin.data.name_hints import get_name_pattern
from nearkin.data.parsing.cells import NUMERIC_DTYPES, is_na_a_label
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.errors import InputError

_MIN_RARE_FLAG_COUNT = 5


class _KindChoice(NamedTuple):
    kind: Kind
    reason: str
    ignore_reason: IgnoreReason | None = None


def infer_columns(
    table: Table, overrides: Mapping[str, ColumnOverride], keep_numeric: bool
) -> tuple[list[Column], list[str]]:
    """Fit every column of `table`. Also return the notes on invalid cells and notable decisions."""
    parsed_columns = []
    evidence: list[ColumnEvidence] = []
    for cells in table:
        name, input_dtype = cells.name, cells.values.dtype
        override = overrides.get(name, ColumnOverride())
        parsed = parse_with_override(cells, override, cells.notation).require_unambiguous_dates(name)
        declared_order = tuple(input_dtype.categories) if isinstance(input_dtype, pl.Enum) else None
        column = ColumnEvidence(
            name,
            parsed.values,
            input_dtype,
            level_order=override.level_order or declared_order,
            keep_numeric=keep_numeric,
            specified_kind=override.kind,
            table_columns=evidence,
            notation=parsed.notation,
            embedding_source=override.embedding_source,
        )
        if (notation := add_certain_sentinels(column)) is not column.notation:
            column = replace(
                column, values=cells.parse_values(notation, column.dtype).values, notation=notation
            )
        evidence.append(column)
        parsed_columns.append(parsed)
    _mark_flag_context(evidence)
    choices = [_choose_kind(column) for column in evidence]
    if all(choice.kind.is_ignored for choice in choices):
        choices = [
            _choose_kind(column, allow_ignore=False) if _is_usable_as_last_resort(column) else choice
            for column, choice in zip(evidence, choices, strict=True)
        ]
    columns, notes = list(map(_fit_column, evidence, choices, strict=True)), []
    for index, (cells, fitted, parsed) in enumerate(zip(table, columns, parsed_columns, strict=True)):
        if not fitted.is_ignored:  # Notes are saved with a model, so they quote no cell of an ignored column.
            if len(parsed.invalid_rows):
                notes.append(parsed.describe_invalid_cells(cells.name, cells.values))
            notes += map(str, list_notable_decisions(fitted, evidence[index], parsed.ambiguity))
        elif (ambiguity := parsed.ambiguity) and not fitted.is_user_specified:
            description = "the cells stay text, because they may be numbers or labels"
            notes.append(str(ambiguity._replace(column=cells.name, description=description)))
    return columns, notes


def list_notable_decisions(
    column: Column, evidence: ColumnEvidence, ambiguity: ParsingDecision | None
) -> list[ParsingDecision]:
    """Return the decisions that a fit reports too: cells that stay text, sentinels and merged spellings."""
    decisions = [ambiguity._replace(column=column.name)] if ambiguity else []
    if column.traits.is_quantitative:
        decisions += describe_sentinels(column.name, evidence)
    if (
        column.levels
        and column.dtype == "text"
        and not evidence.level_order
        and evidence.levels.merged_spellings
    ):
        decisions.append(evidence.levels.describe_merges(column.name))
    return decisions


def _mark_flag_context(evidence: list[ColumnEvidence]) -> None:
    """Set `is_among_measurements` and `is_among_rare_flags` on each boolean column."""
    flags = [column for column in evidence if column.true_fraction is not None]
    if not flags:
        return
    measurement_patterns = {
        get_name_pattern(column.name)
        for column in evidence
        if column.dtype in NUMERIC_DTYPES
        and column.true_fraction is None
        and column.min_value != column.max_value
    }
    for column in flags:
        column.is_among_measurements = get_name_pattern(column.name) in measurement_patterns
    rare_count = sum(
        (column.true_fraction or 0) < MAX_RARE_FRACTION and not column.is_among_measurements
        for column in flags
    )
    for column in flags:
        column.is_among_rare_flags = rare_count >= _MIN_RARE_FLAG_COUNT


def _choose_kind(column: ColumnEvidence, allow_ignore: bool = True) -> _KindChoice:
    if column.specified_kind:
        kind = get_kind(column.specified_kind)
        return _KindChoice(kind, USER_SPECIFIED_REASON, IgnoreReason.USER if kind.is_ignored else None)
    if not column.present_count:
        return _KindChoice(get_kind(IgnoreKind.name), "it has no values", IgnoreReason.EMPTY)
    for kind in list_kinds():
        if isinstance(kind, IgnoreKind):
            if allow_ignore and (cause := kind.find_ignore_cause(column)):
                return _KindChoice(kind, cause.description, cause.reason)
        elif reason := kind.detect_column(column):
            return _KindChoice(kind, reason)
    raise AssertionError("the last kind accepts every column")


def _is_usable_as_last_resort(column: ColumnEvidence) -> bool:
    """Return whether an ignored column is better than none. With unique labels, all rows would tie."""
    if not column.present_count or column.dtype == "other":
        return False
    return column.dtype != "text" or column.distinct_count <= MAX_FEW_CATEGORIES


def _fit_column(column: ColumnEvidence, choice: _KindChoice) -> Column:
    kind, notation = choice.kind, column.notation
    if kind.is_scalar and column.dtype == "other":
        raise InputError(
            f"Column {column.name!r} cannot be of kind {kind.name}: it holds values of type "
            f"{column.input_dtype.base_type()}. Convert them to numbers or text."
        )
    levels = kind.fit_levels(column)
    if levels and column.dtype == "text":
        notation = replace(notation, na_is_value="NA" in levels or is_na_a_label(pl.Series(levels)))
    options = kind.fit_options(column)
    if choice.ignore_reason is IgnoreReason.CONSTANT:
        options[CONSTANT_DIGEST_OPTION] = int(compute_value_digests(column.values[:1])[0])
    return Column(
        column.name,
        kind.name,
        choice.reason,
        column.dtype,
        levels,
        missing_count=column.values.null_count(),
        notation=notation,
        options=options,
        is_user_specified=column.specified_kind is not None,
        ignore_reason=choice.ignore_reason,
    )
