"""Make predictions: embed the queries, search the voting index, and count each query's vote."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.arrays.rows import count_rows, split_into_blocks, take_rows
from nearkin.checks import is_integer_at_least
from nearkin.data import InputLike, Table, TableLike, ingest_table
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.kernels.threads import map_slices
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.precomputed import require_stored_neighbors
from nearkin.learn.filtering.calibration import calibrate_filtered_model
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.voting import FilteredVotingIndex
from nearkin.learn.incomplete import QueryGroup, extract_queries, iter_query_groups
from nearkin.learn.model import Model
from nearkin.learn.multi_output import MultiOutputSchema
from nearkin.learn.tuning.calibration import validate_coverage
from nearkin.learn.voting.radius import MIN_WIDTH_EXPONENT, iter_radius_neighbors, search_rows_within
from nearkin.learn.voting.rule import Neighborhoods, VoteResult
from nearkin.learn.voting.ties import TiedNeighbors, search_with_ties
from nearkin.log import log_warning
from nearkin.progress import track_calls
from nearkin.search.core.criteria import Radius
from nearkin.search.core.results import RaggedNeighbors
from nearkin.search.index import check_radius

VOTE_BLOCK_SIZE = 1 << 17  # neighbors. Fewer waste time on the GIL, and more on cache misses.


class Prediction(NamedTuple):
    """A row for each query. Fields that were not requested are None."""

    estimates: np.ndarray  # a probability for each class, or a number for each target
    intervals: np.ndarray | None = None  # in regression, the lower limits stacked on the upper limits
    label_sets: np.ndarray | None = None  # in classification, a mask of the classes in each set
    is_far: np.ndarray | None = None


@track_calls("Predicting")
def predict_rows(
    model: Model,
    X: InputLike | None,
    coverage: float | None = None,
    far: bool = False,
    row_filter: RowFilter | None = None,
    on_group: Callable[[QueryGroup, np.ndarray], None] | None = None,
) -> Prediction:
    """Predict each row of `X`. `coverage` adds intervals or label sets, and `far` adds the far flag.

    `on_group` is called with each group of queries and its estimates.
    """
    if coverage is not None:
        validate_coverage(coverage)
        model.target_schema.check_single_output(f"coverage={coverage}")
        if (
            model.settings.radius is not None
            and row_filter
            and (row_filter.where is not None or row_filter.match_columns)
        ):
            raise InputError(
                f"coverage={coverage} is not calibrated for a `radius` with `where` or `match_columns`. "
                "Use `n_neighbors`, or fit on the selected rows."
            )
    rows = extract_queries(model, X, row_filter)
    groups = iter_query_groups(model, rows, calibrates=bool(coverage or far))

    def predict_group(group: QueryGroup) -> Prediction:
        result = _predict_group(group, coverage, far)
        if on_group:
            on_group(group, result.estimates)
        return result

    if rows.masks is None:
        return predict_group(next(groups))
    shape, is_regression = (len(rows.masks), len(model.target_mean)), model.class_frequencies is None
    estimates = np.empty(shape)
    intervals = np.empty((2, *shape)) if coverage and is_regression else None
    label_sets = np.empty(shape, bool) if coverage and not is_regression else None
    is_far = np.empty(shape[0], bool) if far else None
    for group in groups:
        queries, result = group.query_indices, predict_group(group)
        estimates[queries] = result.estimates
        if intervals is not None:
            intervals[:, queries] = result.intervals
        if label_sets is not None:
            label_sets[queries] = result.label_sets
        if is_far is not None:
            is_far[queries] = result.is_far
    return Prediction(estimates, intervals, label_sets, is_far)


def predict_targets(model: Model, X: InputLike | None, row_filter: RowFilter | None = None) -> np.ndarray:
    """Return the label or the numbers of each row. Only a block of rows has probabilities at a time."""
    if model.class_frequencies is None:
        return model.decode_estimates(predict_rows(model, X, row_filter=row_filter).estimates)
    return _predict_labels(model, X, row_filter)


@track_calls("Predicting")
def _predict_labels(model: Model, X: InputLike, row_filter: RowFilter | None) -> np.ndarray:
    queries = extract_queries(model, X, row_filter)
    codes = np.empty(count_rows(queries.features), np.intp)

    def store_codes(group: QueryGroup, votes: VoteResult) -> None:
        codes[group.query_indices[votes.neighborhoods.query_indices]] = model.decide_classes(votes.estimates)

    for group in iter_query_groups(model, queries):
        process_votes(group.model, group.embedding, partial(store_codes, group))
    return model.prediction_schema.classes[codes]


def flag_far_rows(model: Model, X: InputLike, row_filter: RowFilter | None = None) -> np.ndarray:
    """Return the far flag of each row. With a radius, it marks the rows that have no neighbor to vote."""
    if (radius := model.settings.radius) is None:
        return np.asarray(predict_rows(model, X, far=True, row_filter=row_filter).is_far)
    return find_nearest_rows(model, X, 1, row_filter)[0][:, 0] > radius


def _predict_group(group: QueryGroup, coverage: float | None, far: bool) -> Prediction:
    model, query_count = group.model, len(group.query_indices)
    radius = model.settings.radius
    if (coverage or (far and radius is None)) and isinstance(
        points := model.voting_index, FilteredVotingIndex
    ):
        calibration = (
            calibrate_filtered_model(points, iter_votes) if coverage else points.source.get_calibration()
        )
        model = replace(model, calibration=calibration)
    estimates, nearest_distances = np.empty((query_count, len(model.target_mean))), np.empty(query_count)
    margins = np.empty_like(estimates) if coverage and model.class_frequencies is None else None
    if margins is not None:
        model.get_calibration()  # If it was deferred, run it once, before several threads need it.

    def store_votes(votes: VoteResult) -> None:
        queries = votes.neighborhoods.query_indices
        estimates[queries] = clip_estimates(model, votes.estimates)
        if far or radius is not None:
            nearest_distances[queries] = votes.neighborhoods.distances[:, 0]
        if coverage and margins is not None:
            margins[queries] = (
                np.nan if votes.is_empty else model.get_calibration().compute_margins(votes, coverage)
            )

    process_votes(model, group.embedding, store_votes)
    intervals = label_sets = is_far = None
    if margins is not None:
        trends = model.encoder.extrapolate_trends(group.features)
        intervals = model.get_calibration().compute_intervals(estimates, margins, trends)
    elif coverage:
        label_sets = model.get_calibration().compute_label_sets(estimates, coverage)
        if radius is not None:
            label_sets[nearest_distances > radius] = True
    if far and radius is not None:
        is_far = nearest_distances > radius
    elif far:
        is_far = nearest_distances > model.get_calibration().far_distance
        is_far |= model.encoder.flag_out_of_range(group.features)
    return Prediction(estimates, intervals, label_sets, is_far)


def clip_estimates(model: Model, estimates: np.ndarray) -> np.ndarray:
    """Keep numbers within the targets' bounds, which only the base model can take them out of."""
    bounds = model.calibration.bounds if model.link and model.calibration else None
    if bounds is None:
        return estimates
    return np.minimum(np.maximum(estimates, bounds.interpolation[0]), bounds.interpolation[1])


def process_votes(model: Model, queries: Embedding, on_votes: Callable[[VoteResult], None]) -> None:
    """Call `on_votes` with the results of `iter_votes`, in smaller blocks and on several threads."""
    rule = model.voting_rule
    # A user's kernel may not be thread-safe, and targets on a cluster are best fetched in large blocks.
    if (
        rule.radius is not None
        or callable(rule.kernel)
        or not isinstance(model.voting_index.weights, np.ndarray)
    ):
        for votes in iter_votes(model, queries):
            on_votes(votes)
        return

    def process_block(neighbors: TiedNeighbors, block: slice) -> None:
        on_votes(_count_votes(model, queries, TiedNeighbors(*(values[block] for values in neighbors))))

    for neighbors in _iter_nearest_neighbors(model, queries, rule.k):
        query_count, search_k = neighbors.rows.shape
        block_size = 1 + VOTE_BLOCK_SIZE // max(search_k, len(model.target_mean))
        if query_count <= block_size:
            on_votes(_count_votes(model, queries, neighbors))
        else:
            map_slices(
                partial(process_block, neighbors), query_count, block_size, model.settings.thread_count
            )


def iter_votes(model: Model, queries: Embedding) -> Iterator[VoteResult]:
    """Yield the counted vote of every query, in blocks and in no particular order."""
    rule, has_votes = model.voting_rule, np.zeros(count_rows(queries.points), bool)
    if rule.radius is None:
        blocks = _iter_nearest_neighbors(model, queries, rule.k)
    else:
        blocks = _iter_neighbors_within(model, queries, rule.radius)
    for neighbors in blocks:
        has_votes[neighbors.query_indices] = True
        yield _count_votes(model, queries, neighbors)
    if rule.radius is not None and not has_votes.all():
        yield from _iter_empty_votes(model, np.flatnonzero(~has_votes))


def iter_neighborhoods(model: Model, queries: Embedding, k: int) -> Iterator[Neighborhoods]:
    """Yield each query's k nearest points with their ties, targets and weights, and the query's prior."""
    return map(partial(_attach_targets, model, queries), _iter_nearest_neighbors(model, queries, k))


def _iter_nearest_neighbors(model: Model, queries: Embedding, k: int) -> Iterator[TiedNeighbors]:
    points = model.voting_index
    if isinstance(points, FilteredVotingIndex):
        return points.iter_neighbors(queries.points, k, points.slot_counts, len(model.target_mean))
    query_points = require_stored_neighbors(queries.points, k)
    return search_with_ties(
        points.index.search, query_points, k, len(points), points.slot_counts, len(model.target_mean)
    )


def _iter_neighbors_within(model: Model, queries: Embedding, radius: float) -> Iterator[TiedNeighbors]:
    points, query_count = model.voting_index, count_rows(queries.points)
    value_count = len(model.target_mean)
    if model.class_frequencies is not None:  # A neighbor has one code, and a query a probability per class.
        value_count = 1 + (value_count >> MIN_WIDTH_EXPONENT)
    if isinstance(points, FilteredVotingIndex):
        return points.iter_neighbors_within(queries.points, radius, value_count)

    def search_block(block: np.ndarray) -> RaggedNeighbors:
        return points.index.search_ragged(
            queries.points if len(block) == query_count else take_rows(queries.points, block), radius
        )

    return iter_radius_neighbors(search_block, np.arange(query_count), len(points), value_count)


def _iter_empty_votes(model: Model, query_indices: np.ndarray) -> Iterator[VoteResult]:
    """Yield the result for queries with no point within the radius: NaN, or `outlier_label` for certain."""
    problem = (
        f"No training row is within radius={model.settings.radius:g} of "
        f"{format_count(len(query_indices), 'row')} to predict"
    )
    estimate = np.full(len(model.target_mean), np.nan)
    if model.target_schema.task == "regression":
        log_warning(f"{problem}, for which the prediction is NaN.")
    elif model.outlier_labels is None:
        raise InputError(
            f"{problem}. Increase the radius, or fit with `outlier_label` (--outlier-label): a label for "
            'such rows, or "most_frequent". `is_far` finds them.'
        )
    elif model.class_frequencies is not None:
        estimate = (model.target_schema.classes == model.outlier_labels[0]).astype(np.float64)
    for block in split_into_blocks(len(query_indices), len(estimate)):
        shape = len(query_indices[block]), 1
        point_indices, weights, estimates = (
            np.zeros(shape, np.int64),
            np.zeros(shape),
            np.tile(estimate, shape),
        )
        values = model.voting_index.values[point_indices]
        neighborhoods = Neighborhoods(
            query_indices[block], np.full(shape, np.inf), point_indices, weights, values, estimates
        )
        yield VoteResult(neighborhoods, weights, weights, estimates)


def _count_votes(model: Model, queries: Embedding, neighbors: TiedNeighbors) -> VoteResult:
    votes = model.voting_rule.count_votes(_attach_targets(model, queries, neighbors), model.class_frequencies)
    if isinstance(model.target_schema, MultiOutputSchema):
        model.target_schema.break_ties(votes, model.target_mean)
    return votes


def _attach_targets(model: Model, queries: Embedding, neighbors: TiedNeighbors) -> Neighborhoods:
    points, link = model.voting_index, model.link
    values = points.values[neighbors.rows]
    target_std = 0.0 if points.target_std is None else points.target_std[neighbors.rows]
    if link is None or queries.scores is None:
        priors = np.broadcast_to(model.target_mean, (len(values), len(model.target_mean)))
    else:
        scores = queries.scores.take(neighbors.query_indices, axis=0)
        priors = link.predict_targets(scores)
        if model.class_frequencies is None:  # Shift the stored targets from score 0 to the query's.
            shifts = model.adjustment * scores[:, None]
            values = link.shift_targets(values, shifts)
            target_std = target_std * np.exp(shifts) if link.is_multiplicative else target_std
    weights = points.weights[neighbors.rows] * neighbors.vote_fractions
    return Neighborhoods(
        neighbors.query_indices, neighbors.distances, neighbors.rows, weights, values, priors, target_std
    )


@track_calls("Finding the nearest rows")
def find_nearest_rows(
    model: Model, X: InputLike | None, k: int | None, row_filter: RowFilter | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and numbers of the k nearest training rows. With None, each excludes itself."""
    if X is None and row_filter:
        raise InputError("`where`, `match_columns` and `exclude_self` need the queries `X`; got X=None.")
    max_k = len(model.training_set) - (X is None)
    k = min(model.voting_rule.k, max(1, max_k)) if k is None else k
    if not is_integer_at_least(k, 1) or k > max_k:
        raise InputError(f"n_neighbors is {k!r}, but must be a whole number from 1 to {max_k:,} here.")
    if X is None:
        distances, rows = model.voting_index.search_rows(None, int(k))
    else:
        queries = extract_queries(model, X, row_filter)
        shape = count_rows(queries.features), k
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        for group_model, members, _, embedding in iter_query_groups(model, queries):
            distances[members], rows[members] = group_model.voting_index.search_rows(embedding.points, int(k))
    return distances, model.training_set.row_numbers[rows]


def find_rows_within(model: Model, X: InputLike | None, radius: ArrayLike) -> RaggedNeighbors:
    """Return the distances and numbers of the rows within `radius`. With None, each excludes itself."""
    queries = None if X is None else extract_queries(model, X)
    if queries is None or queries.masks is None:
        points = None if queries is None else model.embed_rows(queries.features).points
        neighbors = search_rows_within(model.voting_index, points, radius)
    else:
        radii = check_radius(radius, len(queries.masks), model.encoder.metric)
        buffer = Radius(radii).create_buffer(len(radii))
        for group_model, members, _, embedding in iter_query_groups(model, queries):
            buffer.write(
                members, search_rows_within(group_model.voting_index, embedding.points, radii[members])
            )
        neighbors = buffer.get_result()
    training_set = model.training_set
    if len(training_set) == training_set.input_row_count:
        return neighbors
    return neighbors._replace(rows=training_set.row_numbers[neighbors.rows])


def build_prediction_table(
    model: Model,
    X: InputLike,
    coverage: float | None = None,
    far: bool = False,
    row_filter: RowFilter | None = None,
) -> pl.DataFrame:
    """Return `prediction`, and `p_<label>` for classes. `coverage` adds `labels`, or `lower` and `upper`."""
    return tabulate_prediction(model, predict_rows(model, X, coverage, far, row_filter))


def tabulate_prediction(model: Model, prediction: Prediction) -> pl.DataFrame:
    """Convert `prediction` to the table of `build_prediction_table`."""
    estimates, intervals, label_sets, is_far = prediction
    columns: dict[str, np.ndarray | pl.Series] = {}
    if isinstance(model.target_schema, MultiOutputSchema):
        columns |= model.target_schema.tabulate_estimates(estimates, model.outlier_labels)
    elif model.class_frequencies is None:
        for index, suffix in enumerate(model.target_schema.column_suffixes):
            columns[f"prediction{suffix}"] = estimates[:, index]
            if intervals is not None:
                columns[f"lower{suffix}"], columns[f"upper{suffix}"] = intervals[:, :, index]
    else:
        labels = model.prediction_schema.labels
        columns["prediction"] = labels.gather(model.decide_classes(estimates))
        for level, probabilities in zip(model.target.column.levels, estimates.T, strict=True):
            columns[f"p_{level}"] = probabilities
        if label_sets is not None:
            queries, codes = np.nonzero(label_sets)
            order = np.lexsort((-estimates[queries, codes], queries))  # The most probable label comes first.
            members = pl.DataFrame({"query": queries, "labels": labels.gather(codes[order])})
            columns["labels"] = members.group_by("query", maintain_order=True).agg("labels")["labels"]
    if is_far is not None:
        columns["far"] = is_far
    return pl.DataFrame(columns)


def append_predictions(
    model: Model,
    batches: Iterable[TableLike],
    prefix: str = "",
    coverage: float | None = None,
    far: bool = False,
    row_filter: RowFilter | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield each batch's cells as they were written, followed by its prediction columns."""
    for batch in batches:
        table = ingest_table(batch, is_query=True)
        yield append_new_columns(
            table, build_prediction_table(model, table, coverage, far, row_filter), prefix
        )


def append_new_columns(table: Table, columns: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """Return the cells of `table`, followed by `columns` with `prefix` before their names."""
    columns = columns.rename(lambda name: prefix + name)
    if conflicts := [name for name in columns.columns if name in table.column_names]:
        raise InputError(
            f"The data already has {format_list(conflicts)}, which would be overwritten. "
            f"Give the new columns other names, as with --prefix new_{prefix}"
        )
    return table.cells.hstack(columns)
