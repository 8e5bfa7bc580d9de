"""An explanation for a reader: for each query, a table of its own cells above those of its neighbors."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nearkin.data import Dataset
from nearkin.display.cells import format_cell
from nearkin.display.summary import Summary, SummaryBlock, SummaryTable
from nearkin.formatting import format_count
from nearkin.learn.model import Model
from nearkin.learn.summaries import rank_columns
from nearkin.learn.training.stored_rows import take_cells

MAX_QUERIES, MAX_NEIGHBORS = 8, 30
MIN_REPORTED_WEIGHT = 0.0005


class ExplanationLayout(NamedTuple):
    """What a summary needs besides the table of `explain`. It does not keep the model in memory."""

    feature_names: list[str]  # by decreasing importance
    suffixes: dict[str, str]  # of each target's columns
    is_classifier: bool
    is_adjusted: bool
    query_cells: pl.DataFrame  # of the first queries; empty if they are not available

    @classmethod
    def from_model(cls, model: Model, queries: Dataset | None) -> Self:
        query_cells, targets = pl.DataFrame(), model.target_schema
        if queries is not None:
            if len(queries) > MAX_QUERIES:
                queries = queries.select_rows(np.arange(MAX_QUERIES))
            query_cells = (
                model.schema.align_table(queries).frame
                if model.schema
                else take_cells(queries.to_items().values, np.arange(len(queries)))
            )
        return cls(
            list(rank_columns(model)),
            dict(zip(targets.names, targets.column_suffixes, strict=True)),
            model.class_frequencies is not None,
            bool(model.adjustment),
            query_cells,
        )

    def summarize_explanations(self, explanations: pl.DataFrame) -> Summary:
        """Summarize the first `MAX_QUERIES` queries. The footer is empty unless there are more."""
        blocks: list[SummaryBlock] = []
        for explanation in explanations.filter(pl.col("query") < MAX_QUERIES).partition_by("query"):
            neighbors = explanation.drop_nulls("row").head(MAX_NEIGHBORS)
            table = self._build_table(explanation.row(0, named=True), neighbors)
            blocks += [table, self._describe_remainder(explanation, neighbors)]
        query_count = explanations["query"][-1] + 1
        footer = f"Showing the first {MAX_QUERIES} of {query_count:,} queries." * (query_count > MAX_QUERIES)
        return Summary("Predictions and their nearest training rows", blocks, footer)

    def _build_table(self, first_row: Mapping[str, object], neighbor_rows: pl.DataFrame) -> SummaryTable:
        neighbors, query_index = neighbor_rows.to_dict(as_series=False), first_row["query"]
        assert isinstance(query_index, int)
        query = self.query_cells.row(query_index, named=True) if self.query_cells.width else {}
        columns: dict[str, list[object]] = {
            "row": ["query", *map(str, neighbors.get("id", neighbors["row"]))],
            "weight": ["", *(f"{weight:6.1%}" for weight in neighbors["weight"])],
        }

        def add_column(name: str, query_cell: object, source: str) -> None:
            while name in columns:  # A target or a feature may be named "row" or "weight".
                name += " "
            columns[name] = [query_cell, *neighbors[source]]

        for target, suffix in self.suffixes.items():
            add_column(target, None, f"value{suffix}" if self.is_classifier else f"neighbor.{target}")
            if self.is_adjusted and not self.is_classifier:
                add_column(f"adjusted{suffix}", None, f"value{suffix}")
        quoted_names = (name.removeprefix("neighbor.") for name in neighbors if name.startswith("neighbor."))
        other_names = [name for name in quoted_names if name not in self.suffixes]  # kept columns, or items
        for name in dict.fromkeys([*self.feature_names, *other_names]):
            add_column(name, query.get(name), f"neighbor.{name}")
        title = (
            f"Row {first_row.get('query_id', query_index)}: {self._format_targets(first_row, 'prediction')}"
        )
        return SummaryTable(
            columns, title, bar_fractions={"weight": [None, *neighbors["weight"]]}, has_reference_row=True
        )

    def _describe_remainder(self, explanation: pl.DataFrame, neighbors: pl.DataFrame) -> list[str]:
        if neighbors.is_empty():
            return [f"{explanation['note'][-1].capitalize()}."]
        shown_weight = float(neighbors["weight"].sum())
        if 1 - shown_weight < MIN_REPORTED_WEIGHT:
            return []
        last_row, remainder = explanation.row(-1, named=True), "is not shown"
        if last_row["row"] is None and explanation.height == neighbors.height + 1:  # It sums all the rest.
            remainder = f"predicts {self._format_targets(last_row, 'value')} ({last_row['note']})"
        row_count = format_count(neighbors.height, "row")
        return [f"{shown_weight:.0%} of the weight is in {row_count}. The rest {remainder}."]

    def _format_targets(self, row: Mapping[str, object], prefix: str) -> str:
        return ", ".join(format_cell(row[prefix + suffix]) for suffix in self.suffixes.values())
