"""`detect_drift`: which columns of new rows differ from the training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.arrays.rows import is_matrix
from nearkin.columns import Column, IgnoreReason, Schema
from nearkin.data import Dataset, InputLike, TableColumn, ingest_input
from nearkin.data.hashing import compute_row_hashes
from nearkin.data.name_hints import suggests_birth_date
from nearkin.data.parsing.cells import TEMPORAL_DTYPES
from nearkin.errors import InputError
from nearkin.learn.drift.joint import compare_neighbor_distances
from nearkin.learn.drift.two_sample import Finding, compare_categories, compare_numbers, compare_rates
from nearkin.learn.model import Model
from nearkin.learn.training.training_set import LabeledRows
from nearkin.progress import track_calls

DEFAULT_SIGNIFICANCE = 0.02
JOINT_ROW_NAME = "(all columns)"
RECENT_QUANTILE = 0.75
MAX_SAMPLE_SIZE = 10_000  # More rows would only detect changes too small to matter.


@track_calls("Testing for drift")
def detect_drift(model: Model, X: InputLike, significance: float = DEFAULT_SIGNIFICANCE) -> pl.DataFrame:
    """Return the table that `Classifier.detect_drift` documents."""
    if not (isinstance(significance, float | np.floating) and 0 < significance < 1):
        raise InputError(f"significance must be above 0 and below 1, such as 0.01; got {significance!r}.")
    if model.training_set.items is None:
        raise InputError(
            "This model's file holds no training rows to compare with. Use the model that was fitted."
        )
    if not len(new := ingest_input(X, is_query=True)):
        raise InputError("The data has no rows to compare with the training rows. Add some.")
    old = LabeledRows.from_training_set(model.training_set, 0, None).data
    schema = model.schema
    if schema is None and is_matrix(model.training_set.items):
        schema = Schema.infer(old.to_table(), keep_numeric=True)
    old_rows = _sample_rows(old, schema)
    old, new = old.select_rows(old_rows), new.select_rows(_sample_rows(new, schema))
    schema = schema and schema.extend_levels(old)  # `add` may have stored categories that the fit lacked.

    findings: dict[str, list[Finding]] = {}
    joint_schema = schema
    if schema is not None:
        later_names = set()
        for column, old_cells, new_cells in zip(
            schema.used_columns, schema.align_table(old), schema.align_table(new), strict=True
        ):
            if is_later := _are_later_dates(column, old_cells, new_cells):
                later_names.add(column.name)
            findings[column.name] = list(_compare_column(column, old_cells, new_cells, is_later))
        columns = (
            c.to_ignored(IgnoreReason.NOT_SELECTED) if c.name in later_names else c for c in schema.columns
        )
        joint_schema = replace(schema, columns=tuple(columns))
    if joint_schema is None or joint_schema.used_columns:
        groups = model.training_set.group_hashes
        findings[JOINT_ROW_NAME] = list(
            compare_neighbor_distances(
                old,
                new,
                model.schema and joint_schema,
                model.settings,
                None if groups is None else groups[old_rows],
            )
        )
    importances = dict(zip(schema.names if schema else (), model.importances, strict=False))
    return _build_table(findings, importances, significance)


def _sample_rows(data: Dataset, schema: Schema | None) -> np.ndarray:
    if len(data) <= MAX_SAMPLE_SIZE:
        return np.arange(len(data))
    rows = schema.align_table(data).cells if schema else data.to_items().values
    return np.sort(shuffle_by_content(compute_row_hashes(rows))[:MAX_SAMPLE_SIZE])


def _are_later_dates(column: Column, old_cells: TableColumn, new_cells: TableColumn) -> bool:
    """New rows are expected to be newer. Reporting that would raise an alarm every day."""
    if (
        column.dtype not in ("date", "datetime")
        or not column.traits.is_quantitative
        or suggests_birth_date(column.name)
    ):
        return False
    old, new = (column.encode_cells(cells, warn=False) for cells in (old_cells, new_cells))
    recent = np.nanquantile(old, RECENT_QUANTILE) if np.isfinite(old).any() else np.inf
    return bool(2 * (new >= recent).sum() > np.isfinite(new).sum())


def _compare_column(
    column: Column, old_cells: TableColumn, new_cells: TableColumn, is_later: bool
) -> Iterator[Finding]:
    old, new = (_convert_to_numbers(column, cells) for cells in (old_cells, new_cells))
    yield from compare_rates(np.isnan(old), np.isnan(new), "missing")
    old, new, kind = old[~np.isnan(old)], new[~np.isnan(new)], column.traits

    def format_value(number: float) -> str:
        is_plain = kind.is_structured or not (column.levels or column.dtype in TEMPORAL_DTYPES)
        pattern = ",.6g" if abs(number) >= 10_000 else ".6g"  # 2024 may be a year.
        return format(number, pattern) if is_plain else str(column.decode_values(np.array([number]))[0])

    if kind.is_unordered:
        yield from compare_categories(old.astype(np.int64), new.astype(np.int64), column.levels)
    elif not is_later:
        prefix = "size: " if kind.is_structured and not column.is_coordinate else ""
        yield from compare_numbers(old, new, format_value, prefix)


def _convert_to_numbers(column: Column, cells: TableColumn) -> np.ndarray:
    """Return codes, quantities or, for a structured column, sizes. A missing value is NaN."""
    if column.traits.is_scalar:
        return column.encode_cells(cells, warn=False)
    if column.is_coordinate:
        return column.parse_cells(cells).values.cast(pl.Float64).to_numpy()
    values, kind = column.normalize_cells(cells).alias(""), column.structured_kind
    has_sizes = kind.has_variable_size and values.count()
    sizes = kind.compute_sizes(values).cast(pl.Float64).to_numpy() if has_sizes else np.ones(len(values))
    return np.where(values.is_null().to_numpy() | (sizes == 0), np.nan, sizes)


def _build_table(
    findings: dict[str, list[Finding]], importances: dict[str, float], significance: float
) -> pl.DataFrame:
    """Report each column's strongest finding. Bonferroni's correction holds for dependent tests too."""
    test_count, rows = sum(map(len, findings.values())), []
    for name, column_findings in findings.items():
        strongest = min(column_findings, key=lambda finding: finding.p_value, default=Finding(0, 1, ""))
        p_value = min(1.0, float(strongest.p_value) * max(1, test_count))
        change = strongest.change if p_value <= significance else None
        rows.append(
            (
                name,
                float(strongest.statistic),
                p_value,
                p_value <= significance,
                importances.get(name),
                change,
            )
        )
    schema = {
        "column": pl.String,
        "statistic": pl.Float64,
        "p_value": pl.Float64,
        "is_drifted": pl.Boolean,
        "importance": pl.Float64,
        "change": pl.String,
    }
    table = pl.DataFrame(rows, schema, orient="row")
    return table.sort("is_drifted", "importance", descending=True, nulls_last=True, maintain_order=True)
