"""`profile`: each column's kind and statistics, and the properties of the table that matter before a fit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from nearkin.columns import Column, ColumnOverrides, Schema, Target, Task
from nearkin.columns.overrides import ColumnOverride, resolve_overrides
from nearkin.data import Table, TableColumn, TableLike, find_column, ingest_table
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.skipped_rows import SkippedRows
from nearkin.display.summary import Summary, SummaryBlock, SummaryTable
from nearkin.formatting import format_count, format_number, quote_value
from nearkin.prepare.profiling.associations import Association, find_associations
from nearkin.prepare.profiling.decisions import list_decisions
from nearkin.prepare.profiling.leakage import TargetLeak, find_target_leaks
from nearkin.prepare.profiling.nearness import NearnessDiagnostics
from nearkin.prepare.profiling.statistics import (
    Statistics,
    count_duplicate_rows,
    summarize_scalar_column,
    summarize_structured_column,
)
from nearkin.progress import track_calls
lazy from nearkin.display.html import render_html
lazy from nearkin.display.text import render_text

MAX_PRINTED_ASSOCIATIONS = 10


@dataclass(frozen=True)
class ColumnProfile:
    """The profile of one column.

    Attributes
    ----------
    name, kind : str
        The column's name and its kind, such as "nominal".
    reason : str
        Why the column has that kind.
    missing : int
        The number of missing values.
    statistics : dict
        The statistics that are meaningful for the kind. Categories have "distinct", "mode", "mode_share" and
        "entropy" (in bits), and ordered ones also "min", "p25", "median", "p75" and "max". Numbers have
        "distinct", those percentiles, "mean" and the sample standard "deviation" (in days for dates). The
        kind "ratio" adds the coefficient of "variation" and, without zeros, "geometric_mean" and
        "harmonic_mean". Structured cells have "distinct", "smallest", "mean_size" and "largest".
    is_ignored, is_dropped_by_user : bool
        Whether a fit would ignore the column, and whether that is because `columns=` says so.
    """

    name: str
    kind: str
    reason: str
    missing: int
    statistics: Statistics = field(default_factory=dict)
    is_ignored: bool = field(default=False, repr=False)
    is_dropped_by_user: bool = field(default=False, repr=False)

    @property
    def summary(self) -> str:
        """The statistics as one line of text."""
        texts = {name: format_number(value) for name, value in self.statistics.items()}
        if "mode" in texts:
            texts |= {
                "mode": quote_value(texts["mode"]),
                "mode_share": f"{self.statistics['mode_share']:.0%}",
            }
        is_temporal = isinstance(self.statistics.get("mean"), str)
        templates = {
            "mode": "{distinct} levels, mode {mode} ({mode_share}), entropy {entropy} bits",
            "median": "{min} to {max}, median {median}, quartiles {p25} and {p75}",
            "mean": "mean {mean}, deviation {deviation}" + (" days" if is_temporal else ""),
            "largest": "{distinct} different, of size {smallest} to {largest}, mean {mean_size}",
            "variation": "variation {variation}",
            "geometric_mean": "geometric mean {geometric_mean}, harmonic {harmonic_mean}",
        }
        return "; ".join(template.format_map(texts) for name, template in templates.items() if name in texts)

    def to_dict(self) -> Statistics:
        """Return `name`, `kind`, `reason`, `missing` and the statistics in one flat mapping."""
        return {
            "name": self.name,
            "kind": self.kind,
            "reason": self.reason,
            "missing": self.missing,
            **self.statistics,
        }


@dataclass(frozen=True, repr=False)
class Profile:
    """The result of `profile`. Printing it gives a report, and `result[name]` is a `ColumnProfile`.

    `frame` has the columns' statistics as a table, and `to_dict` returns everything.

    Attributes
    ----------
    rows : int
        The number of rows.
    columns : tuple of ColumnProfile
        Each column's kind and statistics.
    missing : int
        The number of missing values in all columns.
    duplicates : int
        The number of rows that equal an earlier row.
    lookalikes : int
        The number of rows that equal an earlier row in all columns that are not ignored.
    sparsity : float
        The fraction of zeros among numbers and flags.
    related : tuple of Association
        The strongly associated pairs of columns, strongest first.
    target : Target or None
        The target's `name`, `task` and the `reason` for that task.
    leaks : tuple of TargetLeak
        The columns that almost determine the target.
    notes : tuple of str
        Messages on invalid cells and merged spellings.
    nearness : NearnessDiagnostics or None
        Whether nearest neighbors are meaningful. None if there are too few distinct rows to tell.
    decisions : tuple of ParsingDecision
        How cells were interpreted, each with the values of `columns=` that override it.
    skipped_rows : tuple of SkippedRows
        The rows of the file that were not read as data.
    """

    rows: int
    columns: tuple[ColumnProfile, ...]
    duplicates: int
    lookalikes: int
    sparsity: float
    related: tuple[Association, ...]
    target: Target | None
    leaks: tuple[TargetLeak, ...]
    notes: tuple[str, ...]
    nearness: NearnessDiagnostics | None
    decisions: tuple[ParsingDecision, ...] = ()
    skipped_rows: tuple[SkippedRows, ...] = ()

    @property
    def missing(self) -> int:
        """The number of missing values in all columns."""
        return sum(column.missing for column in self.columns)

    @property
    def frame(self) -> pl.DataFrame:
        """One row for each column. A statistic that is a label or a date in any column is text in all."""
        return ingest_table([column.to_dict() for column in self.columns]).cells

    @property
    def findings(self) -> list[str]:
        """The results that concern the whole table, as sentences."""
        missing_fraction = self.missing / (self.rows * len(self.columns))
        duplicates = format_count(self.duplicates, "duplicate row")
        if self.lookalikes > self.duplicates:
            duplicates += f", or {self.lookalikes:,} without the ignored columns"
        sentences = [
            f"{format_count(self.rows, 'row')} and {format_count(len(self.columns), 'column')}, with "
            f"{format_count(self.missing, 'missing value')} ({missing_fraction:.1%}) and {duplicates}. "
            f"Of the numbers and flags, {self.sparsity:.1%} are zero."
        ]
        if self.target:
            sentences.append(f"Predicting {self.target.name!r} is {self.target.task}: {self.target.reason}.")
        sentences += map(str, self.leaks)
        for first, second, measure, strength in self.related[:MAX_PRINTED_ASSOCIATIONS]:
            sentences.append(f"{first!r} and {second!r} are strongly related: {measure} {strength:.2f}.")
        if len(self.related) > MAX_PRINTED_ASSOCIATIONS:
            sentences.append("More pairs are strongly related; --json (in Python, .related) lists them.")
        return sentences + (self.nearness.advice if self.nearness else [])

    @property
    def decision_messages(self) -> list[str]:
        """`skipped_rows` and `decisions`, as sentences."""
        return [*map(str, self.skipped_rows), *map(str, self.decisions)]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name as JSON-compatible data, as `nearkin profile --json` prints them."""
        target, nearness = self.target, self.nearness
        return {
            "rows": self.rows,
            "columns": [column.to_dict() for column in self.columns],
            "missing": self.missing,
            "duplicates": self.duplicates,
            "lookalikes": self.lookalikes,
            "sparsity": self.sparsity,
            "related": [association._asdict() for association in self.related],
            "target": target and {"name": target.name, "task": target.task, "reason": target.reason},
            "leaks": [leak._asdict() for leak in self.leaks],
            "nearness": nearness and asdict(nearness) | {"advice": nearness.advice},
            "notes": list(self.notes),
            "decisions": [
                decision._asdict() | {"overrides": list(decision.overrides)} for decision in self.decisions
            ],
            "skipped_rows": [rows.to_dict() for rows in self.skipped_rows],
        }

    def __getitem__(self, name: str) -> ColumnProfile:
        names = [column.name for column in self.columns]
        return self.columns[names.index(find_column(names, name))]

    def __str__(self) -> str:
        return "\n".join([*self._describe_columns(), "", *self.findings, *self._messages])

    def __repr__(self) -> str:
        return render_text(self._build_summary(self._describe_columns()))

    def _repr_html_(self) -> str:
        return render_html(self._build_summary(build_column_table(self)))

    def _build_summary(self, columns: SummaryBlock) -> Summary:
        footer = "print() gives the whole report, and .frame has a row for each column."
        return Summary("Profile", [self.findings, columns, self._messages], footer)

    def _describe_columns(self) -> list[str]:
        return [
            f"{c.name!r}: {c.kind} ({c.reason}), {c.missing:,} missing. {c.summary}".rstrip()
            for c in self.columns
        ]

    @property
    def _messages(self) -> list[str]:
        return list(dict.fromkeys([*self.decision_messages, *self.notes]))


def build_column_table(result: Profile) -> SummaryTable:
    """Return a row for each column of `result`, for a notebook or a terminal."""
    columns: dict[str, list[object]] = {
        "column": [column.name for column in result.columns],
        "kind": [column.kind for column in result.columns],
        "missing": [column.missing for column in result.columns],
        "reason": [column.reason for column in result.columns],
        "statistics": [column.summary for column in result.columns],
    }
    missing_fractions = [column.missing / result.rows for column in result.columns]
    return SummaryTable(
        columns, wrapped_columns=["reason", "statistics"], bar_fractions={"missing": missing_fractions}
    )


@track_calls("Profiling")
def profile(
    table: TableLike,
    target: str | None = None,
    *,
    columns: ColumnOverrides | None = None,
    task: Task | None = None,
) -> Profile:
    """Describe a table: column kinds and statistics, missing values, duplicates and associated columns.

    Parameters
    ----------
    table : table
        A Polars, pandas or Arrow table, a mapping of columns, or an array.
    target : str, optional
        A column to predict. The profile then also lists the columns that leak it.
    columns : mapping, optional
        Kinds by column name, overriding the inferred ones.
    task : {"classification", "regression"}, optional
        Overrides the task that is inferred from `target`.

    Returns
    -------
    Profile
        Print it, or use its attributes, `frame` or `to_dict()`.

    Examples
    --------
    >>> result = profile({"size": ["S", "L", "M", "M"], "kg": [1, 4, 2, None]})
    >>> result["size"].kind, result["size"].statistics["median"], result["kg"].statistics["geometric_mean"]
    ('ordinal', 'M', 2.0)
    """
    table = ingest_table(table)
    schema = Schema.describe_table(table, columns)
    encoded = {
        column: column.encode_cells(table.get_column(column.name), warn=False)
        for column in schema.scalar_columns
    }
    associations, skipped_column_count = find_associations(encoded)
    notes = list(schema.cell_notes)
    if skipped_column_count:
        notes.append(
            f"The search for related pairs skipped the last {format_count(skipped_column_count, 'column')}."
        )
    target_name = None if target is None else find_column(table.column_names, str(target))
    features = tuple(column for column in schema.used_columns if column.name != target_name)
    fitted_target, leaks = None, []
    if target_name is not None:
        y = table.get_column(target_name)
        fitted_target = Target.infer(y, task)
        if any(column.traits.is_scalar for column in features):
            leaks = find_target_leaks(Schema(features), table.drop_columns([target_name]), fitted_target, y)
    duplicate_count = count_duplicate_rows([column.values for column in table])
    has_ignored_columns = 0 < len(schema.used_columns) < table.column_count
    overrides = resolve_overrides(columns, table.column_names)
    decisions = [
        decision
        for column in schema.columns
        for decision in list_decisions(
            fitted_target.column if fitted_target and column.name == target_name else column,
            table.get_column(column.name),
            overrides.get(column.name, ColumnOverride()),
        )
    ]
    return Profile(
        rows=len(table),
        columns=tuple(
            _profile_column(column, table.get_column(column.name), encoded.get(column))
            for column in schema.columns
        ),
        duplicates=duplicate_count,
        lookalikes=_count_duplicates_in_used_columns(schema, table)
        if has_ignored_columns
        else duplicate_count,
        sparsity=_compute_sparsity(encoded),
        related=tuple(associations),
        target=fitted_target,
        leaks=tuple(leaks),
        notes=tuple(notes),
        nearness=NearnessDiagnostics.from_table(features, table, encoded),
        decisions=tuple(decisions),
        skipped_rows=table.skipped_rows,
    )


def _profile_column(column: Column, cells: TableColumn, encoded: np.ndarray | None) -> ColumnProfile:
    if encoded is not None:
        statistics = summarize_scalar_column(column, encoded)
    else:
        statistics = {} if column.is_ignored else summarize_structured_column(column, cells)
    return ColumnProfile(
        column.name,
        column.kind,
        column.reason,
        column.missing_count,
        statistics,
        column.is_ignored,
        column.is_dropped_by_user,
    )


def _count_duplicates_in_used_columns(schema: Schema, table: Table) -> int:
    """Scalar columns are compared by their parsed values."""
    scalars = [column.parse_cells(table.get_column(column.name)).values for column in schema.scalar_columns]
    structured = [table.get_column(column.name).values for column in schema.structured_columns]
    return count_duplicate_rows(scalars + structured)


def _compute_sparsity(encoded: Mapping[Column, np.ndarray]) -> float:
    zero_count = value_count = 0
    for column, values in encoded.items():
        is_flag = column.traits.is_asymmetric_binary or column.levels in (("0", "1"), ("false", "true"))
        if is_flag or (not column.levels and column.dtype in NUMERIC_DTYPES):
            zero_count += int(np.count_nonzero(values == 0))
            value_count += len(values) - int(np.count_nonzero(np.isnan(values)))
    return zero_count / max(value_count, 1)
