"""Search a model's training rows as those of a table, under the distance that the model learned."""

from functools import partial

import numpy as np
import polars as pl

from nearkin.data import InputLike, ingest_input
from nearkin.errors import InputError
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.voting import get_filterable_rows
from nearkin.learn.incomplete import extract_queries, iter_query_groups
from nearkin.learn.model import Model
from nearkin.learn.query_checks import check_queries
from nearkin.learn.table_index.matches import PointSearcher, SearchLimits
from nearkin.learn.table_index.queries import fill_omitted_columns
from nearkin.learn.table_index.results import RowLabels, merge_matches
from nearkin.learn.table_index.searcher import ALLOW_ALL
from nearkin.search import Index


def search_model(
    model: Model,
    queries: InputLike | None,
    limits: SearchLimits,
    cells: bool | None,
    row_filter: RowFilter | None,
) -> pl.DataFrame:
    """Return the table that `nearkin.neighbors` documents. The neighbors' cells include their targets."""
    training_set, stored = model.training_set, get_filterable_rows(model)
    ids = training_set.ids.frame.to_series() if training_set.ids else None
    if queries is not None:
        data = ingest_input(queries, id_column=model.settings.id, is_query=True)
        complete_data = check_queries(model, fill_omitted_columns(data, model.schema))
        if row_filter:
            stored.check_matched_columns(row_filter, data)
        extracted = extract_queries(model, complete_data)
        selection, query_ids = (
            row_filter and stored.select_rows(row_filter, complete_data, extracted.features),
            data.ids,
        )
    elif training_set.items is None:
        raise InputError("The model file does not hold its training items, so they cannot be the queries.")
    else:
        extracted = extract_queries(model, training_set.get_rows())
        selection, query_ids = stored.select_own_rows(row_filter or ALLOW_ALL), ids
    results = []
    for group_model, members, _, embedding in iter_query_groups(model, extracted):
        searcher = PointSearcher(group_model.encoder, _index_each_row(group_model), model.settings)
        matches = searcher.search_points(
            embedding.points, None, limits, selection and selection.take_queries(members)
        )
        results.append(matches._replace(query_indices=members[matches.query_indices]))
    get_cells = partial(_get_cells, model)
    labels = RowLabels(ids, get_cells, get_cells(np.zeros(1, np.int64)).width, training_set.row_numbers)
    return labels.build_result(merge_matches(results), query_ids, cells)


def _index_each_row(model: Model) -> Index:
    """Return an index with a point for each training row. The model's own merges equal rows."""
    points = model.voting_index
    if len(points) == len(points.member_rows):
        return points.index
    point_of_row = np.repeat(np.arange(len(points)), points.member_counts)[np.argsort(points.member_rows)]
    return points.index.rebuild_exact(point_of_row, points.index.metric)


def _get_cells(model: Model, rows: np.ndarray) -> pl.DataFrame:
    schema, training_set = model.target_schema, model.training_set
    targets = schema.build_columns("", training_set.target_values[rows]).values()
    return pl.DataFrame(
        dict(zip(schema.names, targets, strict=True)) | training_set.get_cells(rows).to_dict()
    )
