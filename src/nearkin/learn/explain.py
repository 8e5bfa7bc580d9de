"""The training rows behind each prediction, as a table with a row for each query and neighbor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from nearkin.arrays.rows import count_rows, split_into_blocks
from nearkin.arrays.runs import enumerate_runs
from nearkin.checks import is_integer_at_least
from nearkin.data import InputLike, ingest_input
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.learn.attribution import FeaturePairs, itemize_adjustments
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.incomplete import QueryGroup, extract_queries, iter_query_groups
from nearkin.learn.model import Model
from nearkin.learn.predict import clip_estimates, iter_votes
from nearkin.learn.training.training_set import TrainingSet
from nearkin.learn.voting.rule import VoteResult
from nearkin.progress import track_calls

MAX_DIFFERING_COLUMNS = 3
BATCH_ROW_COUNT = 100_000


@track_calls("Explaining")
def explain_predictions(
    model: Model, X: InputLike, top: int | None = 5, row_filter: RowFilter | None = None
) -> pl.DataFrame:
    """Return the table that `nearkin.Classifier.explain` documents."""
    return pl.concat(iter_explanations(model, [X], top, row_filter=row_filter), how="vertical_relaxed")


def iter_explanations(
    model: Model,
    batches: Iterable[InputLike],
    top: int | None,
    id: str | None = None,
    row_filter: RowFilter | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the explanations of `batches` in order, in frames of bounded size. `id` is their id column."""
    if top is not None and not is_integer_at_least(top, 1):
        raise InputError(
            f"top must be a whole number of at least 1, or None for every neighbor, not {top!r}."
        )
    batch_offset, block_size = 0, max(1, BATCH_ROW_COUNT // (top or model.voting_rule.k))
    for batch in batches:
        data = ingest_input(batch, id_column=id or model.settings.id, is_query=not id)
        queries = extract_queries(model, data, row_filter)
        query_count = count_rows(queries.features)
        if not (batch_offset or query_count):
            raise InputError("There are no rows to explain. Pass at least one.")
        for start in range(0, query_count, block_size):
            block = queries.take_rows(np.arange(start, min(start + block_size, query_count)))
            frames = [
                _explain_votes(group, votes, top, model.training_set)
                for group in iter_query_groups(model, block)
                for votes in iter_votes(group.model, group.embedding)
            ]
            frame = pl.concat(frames, how="vertical_relaxed").sort("query", maintain_order=True)
            if data.ids is not None:
                frame.insert_column(1, data.ids.gather(frame["query"] + start).alias("query_id"))
            yield frame.with_columns(pl.col("query") + batch_offset + start)
        batch_offset += query_count


def name_most_different_columns(
    column_names: Sequence[str], differences: np.ndarray, min_difference: np.ndarray | float = 0
) -> pl.Series:
    """For each row of `differences`, list the columns with the largest ones above `min_difference`.

    >>> name_most_different_columns("abc", np.array([[1, 0, 3], [0, 0, 0]])).to_list()
    ['c, a', '']
    """
    largest = np.argsort(-differences, axis=1, kind="stable")[:, :MAX_DIFFERING_COLUMNS]
    largest[np.take_along_axis(differences, largest, 1) <= min_difference] = len(column_names)
    keys = largest @ (len(column_names) + 1) ** np.arange(largest.shape[1])
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    rankings = ((i for i in indices if i < len(column_names)) for indices in largest[first_rows].tolist())
    return pl.Series([", ".join(column_names[i] for i in ranking) for ranking in rankings], dtype=pl.String)[
        inverse
    ]


def _explain_votes(
    group: QueryGroup, votes: VoteResult, top: int | None, training_set: TrainingSet
) -> pl.DataFrame:
    """Explain one block of votes. Until the last step, "query" counts from the start of that block.

    `training_set` has the cells to quote, which the group's model may have blanked.
    """
    model, query_indices = group.model, group.query_indices
    neighborhoods, target_schema = votes.neighborhoods, model.target_schema
    is_regression = model.class_frequencies is None
    queries, ranks, rows = model.voting_index.expand_to_rows(
        neighborhoods.point_indices, neighborhoods.distances, top, (votes.weights > 0) | votes.is_empty
    )
    point_indices = neighborhoods.point_indices[queries, ranks]
    point_weights, values = model.voting_index.weights[point_indices], training_set.target_values[rows]
    weights = votes.weights[queries, ranks] * (training_set.weights[rows] / model.unit_weight / point_weights)
    pairs = _pair_features(group, neighborhoods.query_indices[queries], rows)
    differs = _find_differing_columns(group, pairs, point_indices)
    if is_regression:  # Clipping an estimate shifts all its terms alike, so that they still sum to it.
        estimates = clip_estimates(model, votes.estimates)
        corrections = estimates - votes.estimates
        values = _compute_row_values(model, rows, point_indices, neighborhoods.values[queries, ranks])
        values = values + corrections[queries]
        neighborhoods = neighborhoods._replace(priors=neighborhoods.priors + corrections)
        votes = votes._replace(neighborhoods=neighborhoods, estimates=estimates)

    vote_columns: dict[str, np.ndarray | pl.Series] = {
        "query": queries,
        "row": training_set.row_numbers[rows],
    }
    if training_set.ids:
        vote_columns["id"] = training_set.ids[rows].to_series()
    vote_columns |= {"distance": neighborhoods.distances[queries, ranks], "weight": weights}
    vote_columns |= target_schema.build_columns("value", values)

    targets = training_set.target_values[rows]
    neighbor_columns = target_schema.build_columns("adjustment", values - targets) if is_regression else {}
    neighbor_columns["differs"] = differs
    neighbor_columns |= {f"neighbor.{cells.name}": cells for cells in training_set.get_cells(rows)}
    if is_regression:
        for name, column in zip(target_schema.names, targets.T, strict=True):
            neighbor_columns[f"neighbor.{name}"] = pl.Series(column)
        if model.adjustment and pairs:
            neighbor_columns |= _build_adjustment_columns(model, pairs, targets, values)

    listed = _build_frame(vote_columns | neighbor_columns)
    if votes.is_empty:  # Its placeholders gave the columns their types.
        listed, shown_weights = listed.clear(), np.zeros(len(votes.weights))
        summary = pl.DataFrame({"query": np.arange(len(shown_weights))}).with_columns(
            weight=0.0, note=pl.lit("no training row is within the radius")
        )
    elif top is None:
        shown_weights, summary = np.ones(len(votes.weights)), _describe_priors(model, votes)
    else:
        shown_weights = np.bincount(queries, weights, len(votes.weights))
        summary = _summarize_remainder(model, votes, queries, weights, values, shown_weights)
    frame = pl.concat([listed, summary], how="diagonal_relaxed")

    queries = frame["query"].to_numpy()
    predictions = votes.estimates if is_regression else model.decide_classes(votes.estimates)
    query_columns = model.prediction_schema.build_columns("prediction", predictions[queries])
    query_columns["shown"] = pl.Series(shown_weights[queries].clip(0, 1))
    query_numbers = pl.Series(query_indices[neighborhoods.query_indices[queries]])
    columns = frame.to_dict() | query_columns | {"query": query_numbers}
    names = [*vote_columns, *query_columns, "note", *neighbor_columns]
    return _build_frame({name: columns[name] for name in names})


def _build_frame(columns: Mapping[str, np.ndarray | pl.Series]) -> pl.DataFrame:
    """Polars takes a list of series in half the time of a dict, which matters for a single query."""
    return pl.DataFrame(
        [v.alias(name) if isinstance(v, pl.Series) else pl.Series(name, v) for name, v in columns.items()]
    )


def _pair_features(group: QueryGroup, queries: np.ndarray, rows: np.ndarray) -> FeaturePairs | None:
    """Pair each of `queries` with its entry of the training `rows`. None if they have no columns."""
    model = group.model
    if model.training_set.items is None or not model.encoder.column_names:
        return None
    distinct_rows, inverse = np.unique(rows, return_inverse=True)
    row_features = model.extract_features(model.training_set.get_rows(distinct_rows))
    return FeaturePairs(group.features, queries, row_features, inverse)


def _build_adjustment_columns(
    model: Model, pairs: FeaturePairs, targets: np.ndarray, values: np.ndarray
) -> dict[str, pl.Series]:
    """Return `adjusted_fraction`, and each column's part of the adjustment from `targets` to `values`."""
    assert model.schema is not None
    amounts, names = itemize_adjustments(model, pairs, targets, values), model.encoder.column_names
    indices = {name: index for index, name in enumerate(names)}
    columns = {"adjusted_fraction": pl.Series(np.full(len(values), float(model.adjustment)))}
    for suffix, target_amounts in zip(model.target_schema.column_suffixes, amounts.T, strict=True):
        for name in filter(indices.__contains__, model.schema.names):
            columns[f"adjustment{suffix}.{name}"] = pl.Series(target_amounts[indices[name]])
    return columns


def _find_differing_columns(
    group: QueryGroup, pairs: FeaturePairs | None, point_indices: np.ndarray
) -> pl.Series:
    """For each pair of a query and a training row, whose point is given, name the most different columns."""
    model, encoder = group.model, group.model.encoder
    if pairs is None:
        return pl.Series([None] * len(point_indices), dtype=pl.String)
    queries, differs = pairs.query_indices, []
    for block in split_into_blocks(len(queries), (len(encoder.column_names) + 1) // 8):
        first, second = pairs.take_block(block)
        if (
            isinstance(encoder, WeightedEncoder)
            and encoder.axis_count
            and (points := model.voting_index.get_local_points(point_indices[block])) is not None
        ):
            assert isinstance(first, FeatureMatrix) and isinstance(second, FeatureMatrix)
            coordinates = (
                encoder.get_coordinates(group.embedding)[queries[block]],
                encoder.get_coordinates(Embedding(points)),
            )
            differences = encoder.compute_column_distances(first, second, coordinates)
        else:
            differences = encoder.compute_column_distances(first, second)
        differs.append(name_most_different_columns(encoder.column_names, differences))
    return pl.concat(differs)


def _compute_row_values(
    model: Model, rows: np.ndarray, point_indices: np.ndarray, point_values: np.ndarray
) -> np.ndarray:
    """Return the adjusted target of each of `rows`, given the value with which its point voted.

    The rows that a point merges are all adjusted as their mean is.
    """
    training_set, points = model.training_set, model.voting_index
    targets = training_set.target_values[rows]
    if not (model.link and model.adjustment):
        return targets
    distinct, inverse = np.unique(point_indices, return_inverse=True)
    counts = points.member_counts[distinct]
    members = points.member_rows[np.repeat(points.member_starts[distinct], counts) + enumerate_runs(counts)]
    weights, starts = training_set.weights[members][:, None], np.cumsum(counts) - counts
    weights = weights / np.repeat(np.add.reduceat(weights, starts), counts, axis=0)
    means = np.add.reduceat(weights * training_set.target_values[members], starts)[inverse]
    return (
        point_values * (targets / means) if model.link.is_multiplicative else point_values + (targets - means)
    )


def _describe_priors(model: Model, votes: VoteResult) -> pl.DataFrame:
    """Return each query's prior as one row, or in classification as a row for each class."""
    priors = votes.neighborhoods.priors
    if model.class_frequencies is None:
        (queries,) = np.nonzero(votes.prior_weights[:, 0])
        weights, values = votes.prior_weights[queries, 0], priors[queries]
    else:
        class_weights = votes.prior_weights * priors
        queries, values = np.nonzero(class_weights)
        weights = class_weights[queries, values]
    frame = pl.DataFrame(
        {"query": queries, "weight": weights, **model.target_schema.build_columns("value", values)}
    )
    return frame.with_columns(note=pl.lit(_name_prior(model)))


def _name_prior(model: Model) -> str:
    """Return what a note calls the estimate toward which the vote is shrunk."""
    if model.link:
        return "the base model"
    return "the overall mean" if model.class_frequencies is None else "the class frequencies"


def _summarize_remainder(
    model: Model,
    votes: VoteResult,
    queries: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    shown_weights: np.ndarray,
) -> pl.DataFrame:
    """Return a row for each query's unlisted votes: their weight, and their mean or the class they predict.

    `queries`, `weights` and `values` describe the listed neighbors.
    """
    query_count = len(shown_weights)
    member_counts = model.voting_index.member_counts[votes.neighborhoods.point_indices]
    hidden_counts = (member_counts * (votes.weights > 0)).sum(axis=1) - np.bincount(
        queries, minlength=query_count
    )
    has_prior = votes.prior_weights[:, 0] > 0
    (incomplete,) = np.nonzero(((hidden_counts > 0) | has_prior) & (shown_weights < 1 - 1e-9))
    notes = [
        " and ".join([format_count(count, "more row")] * (count > 0) + [_name_prior(model)] * includes_prior)
        for count, includes_prior in zip(
            hidden_counts[incomplete].tolist(), has_prior[incomplete].tolist(), strict=True
        )
    ]
    if model.class_frequencies is None:
        shown_sums = np.stack([np.bincount(queries, weights * y, query_count) for y in values.T], axis=1)
    else:
        shown_sums = np.zeros_like(votes.estimates)
        np.add.at(shown_sums, (queries, values), weights)
    hidden_weights = 1 - shown_weights[incomplete]
    remainders = (votes.estimates - shown_sums)[incomplete] / hidden_weights[:, None]
    if model.class_frequencies is not None:
        codes = model.decide_classes(remainders)
        agreements = remainders[np.arange(len(codes)), codes].clip(0, 1).tolist()
        notes = [f"{note}, {agreement:.0%} agreed" for note, agreement in zip(notes, agreements, strict=True)]
        remainders = codes
    value_columns = model.target_schema.build_columns("value", remainders)
    return pl.DataFrame(
        {
            "query": incomplete,
            "weight": hidden_weights,
            **value_columns,
            "note": pl.Series(notes, dtype=pl.String),
        }
    )
