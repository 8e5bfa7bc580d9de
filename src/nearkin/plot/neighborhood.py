"""The figure of a query beside its neighbors."""

from numbers import Integral
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from nearkin.columns import Schema
from nearkin.data import Dataset, InputLike, ingest_input, ingest_table
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.plot.panels import RowTitle, draw_structured_column, get_panel_figure_size
from nearkin.plot.style import (
    COLORS,
    HIGHLIGHT_COLOR,
    TEXT_COLOR,
    escape_text,
    format_cell,
    prepare_axes,
    set_labels,
)
lazy from nearkin.learn.model import Model
lazy from nearkin.learn.predict import find_nearest_rows, predict_rows
lazy from nearkin.learn.settings import Settings
lazy from nearkin.learn.table_index.searcher import TableSearcher

MAX_COLUMNS = 8
CELL_COLOR = "#f3f5f7"


@runtime_checkable
class FittedEstimator(Protocol):
    model_: Model


class Neighborhood(NamedTuple):
    """A query and then its neighbors: their cells, and a title for each."""

    schema: Schema
    frame: pl.DataFrame
    titles: list[RowTitle]


def neighbors(
    source: FittedEstimator | InputLike,
    query: InputLike | int,
    k: int = 4,
    *,
    column: str | None = None,
    ax: Axes | None = None,
    **settings: Any,
) -> Axes:
    """Draw a row beside its nearest rows: as images, aligned series, highlighted text, graphs or a table.

    Parameters
    ----------
    source : Classifier, Regressor or table
        A fitted model, or the rows to search.
    query : table or int
        A table of one row or, if `source` is a table, one of its row numbers.
    k : int, default=4
        The number of neighbors.
    column : str, optional
        The column to draw. By default, the first that is more than a number or a category.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    **settings
        If `source` is a table, parameters of `nearkin.neighbors`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(source, FittedEstimator):
        schema, frame, titles = _search_model(source.model_, _ingest_query(query), k)
    else:
        schema, frame, titles = _search_table(ingest_input(source), query, k, settings)
    for candidate in schema.used_columns if column is None else [schema[column]]:
        if size := get_panel_figure_size(candidate, len(titles)):
            ax = prepare_axes(ax, size)
            draw_structured_column(ax, candidate, frame.get_column(candidate.name), titles)
            break
    else:
        ax = prepare_axes(ax, (2.2 + 1.15 * len(titles), 1 + 0.32 * min(MAX_COLUMNS, frame.width)))
        _draw_table(ax, frame, titles)
    ax.set_axis_off()
    return set_labels(ax, f"A query and its {format_count(len(titles) - 1, 'nearest neighbor')}")


def _search_model(model: Model, query: Dataset, k: int) -> Neighborhood:
    """Search the training rows, and order the columns by importance."""
    (distances,), (row_numbers,) = find_nearest_rows(model, query, k)
    rows = np.asarray(np.searchsorted(model.training_set.row_numbers, row_numbers))
    values = model.training_set.target_values[rows]
    targets = (
        values[:, 0].tolist()
        if model.class_frequencies is None
        else model.target_schema.labels.gather(values)
    )
    prediction = np.ravel(model.decode_estimates(predict_rows(model, query).estimates)).tolist()[0]
    titles = [RowTitle("query", None, f"{format_cell(prediction, 16)}?")]
    titles += [
        RowTitle(f"row {row:,}", distance, format_cell(target, 16))
        for row, distance, target in zip(row_numbers, distances, targets, strict=True)
    ]
    schema, frame, _ = _build_neighborhood(model.schema, query, model.training_set.get_rows(rows), titles)
    importances = dict(zip(schema.names, model.importances, strict=False))
    return Neighborhood(
        schema, pl.DataFrame(sorted(frame, key=lambda cells: -importances.get(cells.name, 0))), titles
    )


def _search_table(data: Dataset, query: InputLike | int, k: int, settings: dict[str, Any]) -> Neighborhood:
    index, query_row = TableSearcher.from_table(data, Settings.from_kwargs(settings)), None
    if isinstance(query, int | Integral):
        if not 0 <= (query_row := int(query)) < len(data):
            raise InputError(f"There is no row {query}. Rows count from 0 to {len(data) - 1:,}.")
        query = data.select_rows([query_row])
    query = _ingest_query(query)
    result = index.search(query, k + (query_row is not None), cells=False)
    result = result.filter(pl.col("row").ne_missing(query_row)).head(k)
    titles = [RowTitle("query" if query_row is None else f"row {query_row:,}")]
    titles += [
        RowTitle(f"row {row:,}", distance) for row, distance in result.select("row", "distance").rows()
    ]
    return _build_neighborhood(index.schema, query, data.select_rows(result["row"].to_numpy()), titles)


def _ingest_query(query: InputLike | int) -> Dataset:
    if isinstance(query, int | Integral):
        raise InputError(f"For a model, query must be a table of one row, such as table[3:4]; got {query}.")
    if len(data := ingest_input(query, is_query=True)) != 1:
        raise InputError(
            f"query must be a table of one row, such as table[3:4]; got {format_count(len(data), 'row')}."
        )
    return data


def _build_neighborhood(
    schema: Schema | None, query: Dataset, rows: InputLike, titles: list[RowTitle]
) -> Neighborhood:
    schema = schema or Schema.describe_table(ingest_table(rows), keep_numeric=True)
    frames = [pl.DataFrame([column.values for column in schema.align_table(part)]) for part in (query, rows)]
    return Neighborhood(schema, pl.concat(frames, how="vertical_relaxed"), titles)


def _draw_table(ax: Axes, frame: pl.DataFrame, titles: list[RowTitle]) -> None:
    """Draw a line for each column, highlighted where a neighbor equals the query."""
    lines = [
        [
            escape_text(format_cell(column.name, 22)),
            *(escape_text(format_cell(cell, 14)) for cell in column.to_list()),
        ]
        for column in frame.get_columns()[:MAX_COLUMNS]
    ]
    table = ax.table(
        lines,
        colLabels=["", *(title.format_lines() for title in titles)],
        colWidths=[1.8] + [1] * len(titles),
        cellLoc="center",
        bbox=(0, 0, 1, 1),  # type: ignore[arg-type]
    )
    table.auto_set_font_size(False)
    for (line, position), cell in table.get_celld().items():
        is_header, is_name, is_query = line == 0, position == 0, position == 1
        if is_header or is_name:
            background = "white"
        else:
            is_match = not is_query and lines[line - 1][position] == lines[line - 1][1]
            background = HIGHLIGHT_COLOR if is_match else CELL_COLOR
        cell.set(
            edgecolor="white", facecolor=background, height=cell.get_height() * (2.2 if is_header else 1)
        )
        cell.set_text_props(
            fontsize=9, color=COLORS[0] if is_query else TEXT_COLOR, ha="right" if is_name else "center"
        )
