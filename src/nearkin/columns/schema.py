"""The fitted columns of a table, which align, parse and encode new rows as the training rows were."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import numpy.typing as npt

from nearkin.columns.categories import UNSEEN_CODE, find_levels
from nearkin.columns.cell_lookup import ColumnLookup, LookupResult, look_up_cells
from nearkin.columns.column import Column
from nearkin.columns.inference import infer_columns
from nearkin.columns.kinds.ignore import IgnoreReason
from nearkin.columns.matrix import build_matrix
from nearkin.columns.overrides import ColumnOverrides, resolve_overrides
from nearkin.data import Items, Table, TableLike, find_column, ingest_column, ingest_table, match_columns
from nearkin.data.dataset import MAX_SHORT_ROWS, Dataset
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
lazy from nearkin.display.html import render_html
lazy from nearkin.display.summary import Summary, SummaryTable
lazy from nearkin.display.text import render_text

_LIST_TYPES = (list, tuple, np.ndarray)


@dataclass(frozen=True, repr=False)
class Schema:
    """The kind of each column of a table, and the reason for it. `schema[name]` is a `Column`.

    Attributes
    ----------
    columns : tuple of Column
        All columns, including ignored ones, in the table's order.
    has_names : bool
        False if the table had no column names, so that new columns are matched by position.
    notes : tuple of str
        Messages on the ignored columns, invalid cells and merged spellings.

    Examples
    --------
    >>> schema = Schema.infer({"id": [7, 8, 9], "risk": ["low", "High", "medium"], "fee": ["$5", "?", "$1K"]})
    >>> [column.kind for column in schema.columns]
    ['ignore', 'ordinal', 'ratio']
    >>> schema.encode_matrix({"fee": ["$20"], "risk": ["HIGH "]}).tolist()
    [[2.0, 20.0]]
    """

    columns: tuple[Column, ...]
    has_names: bool = True
    notes: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls, table: TableLike, columns: ColumnOverrides | None = None, keep_numeric: bool = False
    ) -> Schema:
        """Fit a schema that has at least one usable column.

        Parameters
        ----------
        table : table
            A `Table` keeps the parsed columns, so that encoding it does not parse them again.
        columns : mapping, optional
            For some column names, a kind, or the levels from low to high.
        keep_numeric : bool, default=False
            Whether constant columns are used, and columns of 0 and 1 stay numbers.
        """
        schema = cls.describe_table(table, columns, keep_numeric)
        if not schema.used_columns:
            reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in schema.columns[:5])
            raise InputError(
                f"No column is left to measure distances with ({reasons}). Add a column of numbers or "
                "categories, or set a column's kind with --kind COLUMN=nominal (in Python, columns=)."
            )
        return schema

    @classmethod
    def describe_table(
        cls, table: TableLike, columns: ColumnOverrides | None = None, keep_numeric: bool = False
    ) -> Schema:
        """Like `infer`, but accept a table whose columns are all ignored."""
        table = ingest_table(table)
        if not table.column_count or not len(table):
            raise InputError(
                f"The table has no {'rows' if table.column_count else 'columns to learn from'}. Add some."
            )
        overrides = resolve_overrides(columns, table.column_names)
        fitted_columns, cell_notes = infer_columns(table, overrides, keep_numeric)
        schema = cls(tuple(fitted_columns), table.has_names)
        return replace(schema, notes=(*schema.ignored_column_notes, *cell_notes))

    @cached_property
    def used_columns(self) -> tuple[Column, ...]:
        """The columns that contribute to the distance."""
        return tuple(column for column in self.columns if not column.is_ignored)

    @cached_property
    def scalar_columns(self) -> tuple[Column, ...]:
        """The used columns whose cells are encoded as one number: quantities, ranks, categories and flags."""
        return tuple(column for column in self.columns if column.traits.is_scalar)

    @cached_property
    def structured_columns(self) -> tuple[Column, ...]:
        """The used columns that have metrics of their own, such as text."""
        return tuple(column for column in self.columns if column.traits.is_structured)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def ignored_column_notes(self) -> tuple[str, ...]:
        """One message for each reason for which inference ignored columns."""
        names_by_reason: dict[str, list[str]] = {}
        for column in self.columns:
            if column.is_ignored and column.ignore_reason not in (
                IgnoreReason.USER,
                IgnoreReason.NOT_SELECTED,
            ):
                names_by_reason.setdefault(column.reason, []).append(column.name)
        return tuple(
            f"Left out {format_list(names, max_count=10)}: {reason}."
            for reason, names in names_by_reason.items()
        )

    @property
    def cell_notes(self) -> tuple[str, ...]:
        """The messages on invalid cells and merged spellings."""
        return tuple(note for note in self.notes if note not in self.ignored_column_notes)

    def __getitem__(self, name: str) -> Column:
        return self._columns_by_name.get(name) or self._columns_by_name[find_column(self.names, name)]

    def __repr__(self) -> str:
        return render_text(self._build_summary())

    def _repr_html_(self) -> str:
        return render_html(self._build_summary())

    def locate_columns(self, table: Table) -> dict[str, str]:
        """Map each fitted name to the name of that column in `table`. Only ignored columns may be absent."""
        names = table.column_names
        if not (table.has_names or table.has_integer_labels):
            return self._match_by_position(names)
        if not self.has_names and table.has_integer_labels:
            positions = [str(position) for position in range(len(self.columns))]
            names = positions if set(names) == set(positions) else names
        matches = match_columns(names, self.names)
        if len(matches) == len(self.names):
            return matches
        absent_names = [column.name for column in self.used_columns if column.name not in matches]
        if not absent_names:
            return matches
        if not (self.has_names and table.has_names):
            return self._match_by_position(names)
        raise InputError(
            f"The data lacks {'the column' if len(absent_names) == 1 else 'the columns'} "
            f"{format_list(absent_names)}, which the fit used. It has {format_list(names, max_count=10)}. "
            "Add or rename columns to match; their cells may be empty."
        )

    def align_table(self, data: TableLike) -> Table:
        """Return the used columns of `data`, under their fitted names and in their fitted order."""
        table = self._wrap_list_rows(data) or ingest_table(data)
        locations = self.locate_columns(table)
        return table.select_columns({column.name: locations[column.name] for column in self.used_columns})

    def look_up_cells(self, data: Dataset) -> LookupResult | None:
        """Encode the `scalar_columns` of a caller's short table that need no parsing.

        Return None for other data. Rows of a file, and selected rows, have their parses already.
        """
        if data.source is None or not (0 < len(data) <= MAX_SHORT_ROWS and self.scalar_columns):
            return None
        table = data.to_table()
        if table.lookup_cache is None or table.lookup_cache[0] is not self:
            table.lookup_cache = self, look_up_cells(self._lookups, table, self.locate_columns(table))
        return cast("LookupResult", table.lookup_cache[1])

    def encode_matrix(
        self, data: TableLike, dtype: npt.DTypeLike = np.float64, *, warn: bool = True
    ) -> np.ndarray:
        """Return the encoded `scalar_columns` as a matrix with a row for each row of `data`."""
        return build_matrix(self.scalar_columns, self.align_table(data), dtype, warn=warn)

    def replace_columns(self, new_columns: Iterable[Column]) -> Schema:
        """Return a schema with `new_columns` in place of those of the same names, and notes to match."""
        by_name = {column.name: column for column in new_columns}
        schema = Schema(tuple(by_name.get(column.name, column) for column in self.columns), self.has_names)
        return replace(schema, notes=(*schema.ignored_column_notes, *self.cell_notes))

    def extend_levels(self, data: TableLike) -> Schema:
        """Return a schema whose nominal columns also have codes for the new categories in `data`."""
        table, columns = self.align_table(data), list(self.columns)
        for index, column in enumerate(columns):
            if column.traits.is_nominal:
                cells = table.get_column(column.name)
                unseen = column.parse_cells(cells).values.filter(column.encode_cells(cells) == UNSEEN_CODE)
                columns[index] = replace(
                    column,
                    levels=column.levels + find_levels(unseen, column.notation.merges_spellings).labels,
                )
        return replace(self, columns=tuple(columns))

    def _build_summary(self) -> Summary:
        columns: dict[str, list[object]] = {
            "column": list(self.names),
            "kind": [column.kind for column in self.columns],
            "missing": [column.missing_count for column in self.columns],
            "levels": [len(column.levels) or None for column in self.columns],
            "reason": [column.reason for column in self.columns],
        }
        return Summary(
            f"Schema: {len(self.used_columns):,} of {format_count(len(self.columns), 'column')} used",
            [SummaryTable(columns, wrapped_columns=["reason"]), list(self.cell_notes)],
            "Index it by name for a column's details. To override a kind, pass columns={name: kind}.",
        )

    @cached_property
    def _lookups(self) -> list[ColumnLookup]:
        return [ColumnLookup(column) for column in self.scalar_columns]

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        return dict(zip(self.names, self.columns, strict=True))

    def _match_by_position(self, names: list[str]) -> dict[str, str]:
        if len(names) != len(self.names):
            raise InputError(
                f"The data has {format_count(len(names), 'column')}, but the fit had {len(self.names)}. "
                "Without column names, pass the same columns in the same order."
            )
        return dict(zip(self.names, names, strict=True))

    def _wrap_list_rows(self, data: TableLike) -> Table | None:
        """Under a fit on one unnamed structured column, lists of one length are its cells, not a matrix."""
        if self.has_names or not len(self.columns) == len(self.structured_columns) == 1:
            return None
        rows = data.source if isinstance(data, Table | Items) else data
        if rows is None and isinstance(data, Items):
            rows = data.values
        if not isinstance(rows, _LIST_TYPES) or not len(rows):
            return None
        if not all(isinstance(row, _LIST_TYPES) for row in rows) or len(rows[0]) == 1:
            return None
        return Table.from_columns([ingest_column(list(rows)).with_name(self.names[0])], len(rows))
