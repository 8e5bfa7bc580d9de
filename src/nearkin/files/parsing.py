"""From a file's raw cells to a `Table`: which notation each column is parsed with.

`nearkin.data.parsing` parses one column. This module adds what only a file provides: the read options, the
fitted columns of `like=`, the evidence of the other columns, and line numbers for messages.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from nearkin.columns import Column, Schema, Target
from nearkin.columns.overrides import ColumnOverride, ColumnOverrides, parse_with_override, resolve_overrides
from nearkin.data import Table, match_columns
from nearkin.data.parsing.cells import ParsedColumn
from nearkin.data.parsing.notation import Notation
from nearkin.data.read_advice import format_read_option, format_read_options
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.options import ReadOptions
from nearkin.formatting import format_count, quote_value
from nearkin.log import log_warning

_MIN_ROWS_FOR_THREADS = 20_000


def build_table(
    batch: RawBatch,
    options: ReadOptions,
    columns: ColumnOverrides | None = None,
    schema: Schema | None = None,
    target: Target | None = None,
    first_row_index: int = 0,
) -> Table:
    """Wrap `batch` in a `Table` that parses it on first use.

    With `schema`, only the columns that it uses and the `target` are parsed. `first_row_index` is the index
    of the batch's first row in the file.
    """
    if schema and not batch.has_header:
        batch = batch._replace(cells=_assign_fitted_names(batch.cells, schema))
    overrides = resolve_overrides(columns, batch.cells.columns)
    parser = _BatchParser(batch, options, overrides, schema, target, first_row_index)
    table = Table(batch.cells, parser=parser.parse_columns)
    table.skipped_rows = batch.skipped_rows
    return table


def _assign_fitted_names(cells: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Match the columns of a file without a header to those of the fit."""
    if cells.width == len(schema.names):
        return pl.DataFrame(dict(zip(schema.names, cells, strict=True)))
    if len(match_columns(cells.columns, schema.names)) < len(schema.used_columns):
        raise InputError(
            f"The data has no header, and {format_count(cells.width, 'column')} where the fit had "
            f"{len(schema.names):,}. Add a header, or give the same columns in the same order."
        )
    return cells


@dataclass(frozen=True)
class _BatchParser:
    """Parses the columns of one batch, and logs the cells that it cannot parse."""

    batch: RawBatch
    options: ReadOptions
    overrides: Mapping[str, ColumnOverride]
    schema: Schema | None
    target: Target | None
    first_row_index: int

    def parse_columns(self) -> dict[str, ParsedColumn]:
        """Parse each column alone, and then resolve its ambiguities from the other columns."""
        columns = [
            cells for cells in self.batch.cells if not self.schema or cells.name in self._fitted_columns
        ]
        if self.batch.cells.height >= _MIN_ROWS_FOR_THREADS:
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                first_results = list(pool.map(self._parse_column, columns))
        else:
            first_results = list(map(self._parse_column, columns))

        # Only what the cells themselves showed is evidence, not what the options or the fit supplied.
        decimals, date_orders = set[str](), set[bool]()
        for cells, parsed in zip(columns, first_results, strict=True):
            observed, declared = parsed.notation, self._get_declared_notation(cells.name)
            if observed.decimal is not None and observed.decimal != declared.decimal:
                decimals.add(observed.decimal)
            if observed.dayfirst is not None and observed.dayfirst != declared.dayfirst:
                date_orders.add(observed.dayfirst)
        file_decimal = decimals.pop() if len(decimals) == 1 else None
        file_dayfirst = date_orders.pop() if len(date_orders) == 1 else None

        results = {}
        for cells, parsed in zip(columns, first_results, strict=True):
            if parsed.values.dtype.is_temporal():
                parsed = self._resolve_date_order(cells, parsed, file_dayfirst)
            else:
                parsed = self._resolve_decimal(cells, parsed, file_decimal)
            results[cells.name] = parsed.require_unambiguous_dates(cells.name)
            if len(parsed.invalid_rows):
                log_warning(parsed.describe_invalid_cells(cells.name, cells, self._format_location))
        return results

    @cached_property
    def _fitted_columns(self) -> dict[str, Column]:
        """The fitted columns, by their names in this batch. A feature takes precedence over the target."""
        fitted = [*(self.schema.used_columns if self.schema else ())]
        fitted += [self.target.column] if self.target else []
        names = match_columns(self.batch.cells.columns, [column.name for column in fitted])
        return {names[column.name]: column for column in reversed(fitted) if column.name in names}

    def _get_declared_notation(self, name: str) -> Notation:
        """Combine the read options with the fitted notation, which they override."""
        fitted = self._fitted_columns[name].notation if name in self._fitted_columns else Notation()
        return replace(
            fitted,
            decimal=self.options.decimal or fitted.decimal,
            dayfirst=fitted.dayfirst if self.options.dayfirst is None else self.options.dayfirst,
            missing=(*fitted.missing, *(self.options.missing or ())),
            verbatim=fitted.verbatim or self.batch.is_verbatim,
            is_declared_text=fitted.is_declared_text
            if name in self._fitted_columns
            else name in self.batch.declared_text,
        )

    def _parse_column(self, cells: pl.Series, notation: Notation | None = None) -> ParsedColumn:
        notation = notation or self._get_declared_notation(cells.name)
        if fitted := self._fitted_columns.get(cells.name):
            try:
                return fitted.parse_cells(cells, notation)
            except InputError:
                if self.target and fitted is self.target.column:  # Query rows may hold any target value.
                    return ParsedColumn(cells, notation)
                raise
        parsed = parse_with_override(cells, self.overrides.get(cells.name, ColumnOverride()), notation)
        if cells.name not in self.overrides:
            parsed = parsed.restore_declared_numerals(cells)
        elif self.overrides[cells.name].is_ignored:
            parsed = replace(parsed, is_unexamined=True)
        if cells.dtype == pl.Float64 and self.batch.converted_decimal:
            return replace(parsed, notation=replace(parsed.notation, decimal=self.batch.converted_decimal))
        if cells.dtype in (pl.Categorical, pl.Enum) and parsed.values.dtype == pl.String:
            # The file declared categories, and for an Enum their order.
            categories = cells if cells.dtype == pl.Enum else parsed.values.cast(pl.Categorical)
            return replace(parsed, values=categories)
        return parsed

    def _parse_with_decimal(self, cells: pl.Series, decimal: str | None) -> ParsedColumn:
        return self._parse_column(cells, replace(self._get_declared_notation(cells.name), decimal=decimal))

    def _resolve_date_order(
        self, cells: pl.Series, parsed: ParsedColumn, file_dayfirst: bool | None
    ) -> ParsedColumn:
        if not parsed.ambiguous_cell or file_dayfirst is None:
            return parsed
        notation = replace(self._get_declared_notation(cells.name), dayfirst=file_dayfirst)
        return self._parse_column(cells, notation)

    def _resolve_decimal(
        self, cells: pl.Series, parsed: ParsedColumn, file_decimal: str | None
    ) -> ParsedColumn:
        """Decide whether a cell such as 1,200 has a thousands separator or a decimal separator."""
        if parsed.ambiguous_cell:
            decimal = file_decimal or self._get_default_decimal(cells.name, parsed.ambiguous_cell)
            return self._parse_with_decimal(cells, decimal)
        if self.schema and file_decimal and parsed.notation.decimal not in (None, file_decimal):
            return self._parse_with_decimal(cells, file_decimal)  # Saved in another locale than for the fit.
        if self.schema and not self.options.decimal:
            self._warn_if_locale_differs(cells, parsed.notation.decimal)
        return parsed

    def _get_default_decimal(self, name: str, ambiguous_cell: str) -> str:
        if not self.batch.default_decimal:
            raise InputError(
                f"The numbers in column {name!r} are ambiguous: {quote_value(ambiguous_cell)} may have a "
                "thousands separator or a decimal separator. Name the decimal separator with "
                f"{format_read_options(('decimal', ','), ('decimal', '.'))}."
            )
        if "," in ambiguous_cell:
            log_warning(
                f"In column {name!r}, read the comma in {quote_value(ambiguous_cell)} as a thousands "
                f"separator. If it is the decimal separator, use {format_read_option('decimal', ',')}."
            )
        return self.batch.default_decimal

    def _warn_if_locale_differs(self, cells: pl.Series, fitted_decimal: str | None) -> None:
        """Warn if `fitted_decimal` resolved an ambiguous cell against this file's convention."""
        conventional_decimal = self.batch.default_decimal or ","
        if fitted_decimal in (None, conventional_decimal):
            return
        ambiguous_cell = self._parse_with_decimal(cells, None).ambiguous_cell
        if ambiguous_cell and conventional_decimal in ambiguous_cell:
            log_warning(
                f"In column {cells.name!r}, read {conventional_decimal!r} in {quote_value(ambiguous_cell)} "
                "as a thousands separator, as for the fit. If it is the decimal separator, use "
                f"{format_read_option('decimal', conventional_decimal)}."
            )

    def _format_location(self, row_index: int) -> str:
        if self.batch.line_numbers is None:
            return f"row {self.first_row_index + row_index}"
        return f"line {self.batch.line_numbers[row_index]}"
