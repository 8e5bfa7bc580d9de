"""Each prediction as a sum: a baseline, a contribution for each column, and one for the neighbors.

The base model's scores are a sum over the columns. Relative to the training rows, and converted to the unit
of the prediction, those summands lead from the mean target to the base model's estimate. What the vote adds
to that estimate is the contribution of the neighbors.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from nearkin.arrays.rows import BLOCK_VALUE_COUNT, count_rows, split_into_blocks
from nearkin.data import InputLike, Table, TableLike, ingest_table
from nearkin.kernels.threads import map_slices
from nearkin.learn.attribution import (
    compute_logarithmic_mean,
    get_base_model,
    get_inner_encoder,
    map_to_input_columns,
    split_scores,
)
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.link import FREQUENCY_SHARE, Link
from nearkin.learn.base_model.ridge import apply_sigmoid
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.incomplete import QueryGroup, extract_queries, iter_query_groups
from nearkin.learn.model import Model
from nearkin.learn.predict import (
    append_new_columns,
    clip_estimates,
    predict_rows,
    process_votes,
    tabulate_prediction,
)
from nearkin.learn.training.training_set import TrainingSet
from nearkin.learn.voting.rule import VoteResult
from nearkin.progress import track_calls

REFERENCE_ROW_COUNT = 1000
MIN_THREAD_ROWS = 256
QUADRATURE_NODE_COUNT = 5
MIN_PROBABILITY = 1e-12
MIN_SECANT_WIDTH = 1e-6


class Contributions(NamedTuple):
    """A row for each query. The last axis has each target, or one class."""

    baselines: np.ndarray
    column_amounts: np.ndarray  # queries x the encoder's `column_names` x targets
    neighbor_amounts: np.ndarray
    class_codes: np.ndarray | None  # the class whose probability they sum to


class _Reference(NamedTuple):
    """The training rows' weighted moments, under one base model."""

    scores: np.ndarray  # the mean of each score
    column_means: np.ndarray  # columns x scores
    column_fractions: np.ndarray  # columns x outputs: each column's fraction of the summands' variance


class _ReferenceSample(NamedTuple):
    features: FeatureMatrix
    weights: np.ndarray
    references: WeakKeyDictionary[BaseModel[FeatureMatrix], _Reference]


_samples: WeakKeyDictionary[TrainingSet, _ReferenceSample] = WeakKeyDictionary()


class _ContributionBuilder:
    """Collects the estimates and the columns' contributions of `query_count` queries, in any order."""

    def __init__(self, model: Model, query_count: int) -> None:
        self._model, is_regression = model, model.class_frequencies is None
        self._totals = np.empty((query_count, len(model.target_mean) if is_regression else 1))
        self._amounts = np.zeros((query_count, len(model.encoder.column_names), self._totals.shape[1]))
        self._codes = None if is_regression else np.empty(query_count, np.intp)

    def add_estimates(self, rows: np.ndarray, estimates: np.ndarray) -> None:
        if (codes := self._codes) is not None:
            positive_code = self._model.positive_code
            codes[rows] = estimates.argmax(axis=1) if positive_code is None else positive_code
            estimates = np.take_along_axis(estimates, codes[rows, None], 1)
        self._totals[rows] = estimates

    def add_column_amounts(self, group: QueryGroup) -> None:
        """The estimates of `group` must have been added, since they select the class."""
        _fill_column_amounts(group, self._codes, self._amounts)

    def build_contributions(self) -> Contributions:
        means, codes, amounts = self._model.target_mean, self._codes, self._amounts
        baselines = np.tile(means, (len(amounts), 1)) if codes is None else means[codes, None]
        return Contributions(baselines, amounts, self._totals - baselines - amounts.sum(axis=1), codes)


@track_calls("Computing contributions")
def compute_contributions(model: Model, X: InputLike, row_filter: RowFilter | None = None) -> Contributions:
    """Decompose the prediction of each row of `X`, or the probability of the positive or predicted class.

    Only a block of rows has the probabilities of all classes at a time.
    """
    queries = extract_queries(model, X, row_filter)
    builder = _ContributionBuilder(model, count_rows(queries.features))

    def add_votes(group: QueryGroup, votes: VoteResult) -> None:
        rows = group.query_indices[votes.neighborhoods.query_indices]
        builder.add_estimates(rows, clip_estimates(group.model, votes.estimates))

    for group in iter_query_groups(model, queries):
        process_votes(group.model, group.embedding, partial(add_votes, group))
        builder.add_column_amounts(group)
    return builder.build_contributions()


def predict_with_contributions(
    model: Model, table: Table, coverage: float | None, far: bool, row_filter: RowFilter | None
) -> tuple[pl.DataFrame, Contributions]:
    """Return the results of `build_prediction_table` and `compute_contributions`, from one search."""
    builder = _ContributionBuilder(model, len(table))

    def add_group(group: QueryGroup, estimates: np.ndarray) -> None:
        builder.add_estimates(group.query_indices, estimates)
        builder.add_column_amounts(group)

    prediction = predict_rows(model, table, coverage, far, row_filter, on_group=add_group)
    return tabulate_prediction(model, prediction), builder.build_contributions()


def build_contribution_table(model: Model, X: InputLike, row_filter: RowFilter | None = None) -> pl.DataFrame:
    """Return the table that `nearkin.Classifier.predict_contributions` documents."""
    return _tabulate_contributions(model, compute_contributions(model, X, row_filter))


def _tabulate_contributions(model: Model, contributions: Contributions) -> pl.DataFrame:
    baselines, amounts, neighbor_amounts, _ = contributions
    indices = {name: index for index, name in enumerate(model.encoder.column_names)}
    names = model.schema.names if model.schema else ()
    suffixes = model.target_schema.column_suffixes
    amounts = np.ascontiguousarray(amounts.T)
    columns: dict[str, np.ndarray] = {}
    for target, suffix in enumerate(suffixes):
        columns[_find_free_name("baseline", names) + suffix] = baselines[:, target]
        for name in names:
            columns[name + suffix] = (
                amounts[target, indices[name]] if name in indices else np.zeros(len(baselines))
            )
        columns[_find_free_name("neighbors", names) + suffix] = neighbor_amounts[:, target]
    return pl.DataFrame(columns)


def append_contributions(
    model: Model,
    batches: Iterable[TableLike],
    prefix: str = "",
    coverage: float | None = None,
    far: bool = False,
    row_filter: RowFilter | None = None,
) -> Iterator[pl.DataFrame]:
    """Like `append_predictions`, followed by a `contribution.<name>` for each summand."""
    for batch in batches:
        table = ingest_table(batch, is_query=True)
        predictions, contributions = predict_with_contributions(model, table, coverage, far, row_filter)
        summands = _tabulate_contributions(model, contributions).rename("contribution.{}".format)
        yield append_new_columns(table, predictions.hstack(summands), prefix)


def _find_free_name(name: str, input_names: tuple[str, ...]) -> str:
    return _find_free_name(name + "_", input_names) if name in input_names else name


def _fill_column_amounts(group: QueryGroup, class_codes: np.ndarray | None, out: np.ndarray) -> None:
    """Write the columns' contributions to the group's rows of `out`. Without a base model they stay 0."""
    model, features = group.model, group.features
    if (base_model := get_base_model(model)) is None or model.training_set.items is None:
        return
    assert isinstance(features, FeatureMatrix)
    reference = _get_reference(model, base_model)

    def fill_block(block: slice) -> None:
        rows = group.query_indices[block]
        summands = split_scores(base_model, features[block], len(reference.column_means))
        summands -= reference.column_means
        if class_codes is None:
            amounts = _convert_to_targets(base_model, summands, reference, model.target_mean)
        else:
            amounts = _convert_to_probabilities(
                base_model.link, summands, reference, class_codes[rows], model.target_mean
            )
        out[rows] = map_to_input_columns(model.encoder, amounts)

    thread_count, max_block_size = (
        model.settings.thread_count,
        1 + BLOCK_VALUE_COUNT // reference.column_means.size,
    )
    block_size = min(max_block_size, max(MIN_THREAD_ROWS, -(-len(features) // thread_count)))
    if len(features):
        map_slices(fill_block, len(features), block_size, thread_count)


def _convert_to_targets(
    base_model: BaseModel[FeatureMatrix], summands: np.ndarray, reference: _Reference, target_mean: np.ndarray
) -> np.ndarray:
    """Scale the centered `summands`, so that they sum to the base model's estimate minus `target_mean`."""
    origin = base_model.link.transform_targets(target_mean)
    # The mean score is not the score of the mean. The gap is due to the variance, so it is divided like that.
    summands += reference.column_fractions * (reference.scores - origin)
    totals = summands.sum(axis=1)
    changes = totals.clip(*(base_model.score_limits - origin))
    rates = np.divide(changes, totals, out=np.ones_like(totals), where=totals != 0)
    if base_model.link.is_multiplicative:
        rates *= compute_logarithmic_mean(target_mean, changes)
    return summands * rates[:, None]


def _convert_to_probabilities(
    link: Link, summands: np.ndarray, reference: _Reference, codes: np.ndarray, frequencies: np.ndarray
) -> np.ndarray:
    """Like `_convert_to_targets`, for the probability of each row's class, by way of its log-odds."""
    mean_log_odds = _compute_log_odds(link, np.tile(reference.scores, (len(codes), 1)), codes)[0]
    if link.class_centers is None:
        amounts = summands[:, :, 0] * (2 * codes - 1)[:, None]
    else:  # Integrate the gradient along the line from the mean scores to the row's.
        changes = summands.sum(axis=1)
        gradients = sum(
            weight * _compute_log_odds(link, reference.scores + node * changes, codes)[1]
            for node, weight in _list_quadrature_nodes()
        )
        amounts = np.einsum("rcs,rs->rc", summands, gradients)
    baselines = frequencies[codes].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    origins = np.log(baselines / (1 - baselines))
    amounts += reference.column_fractions[:, 0] * (mean_log_odds - origins)[:, None]
    totals = amounts.sum(axis=1)
    totals[np.abs(totals) < MIN_SECANT_WIDTH] = MIN_SECANT_WIDTH
    rates = (1 - FREQUENCY_SHARE) * (apply_sigmoid(origins + totals) - baselines) / totals
    return (amounts * rates[:, None])[:, :, None]


def _compute_log_odds(link: Link, scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-odds of each row's class against all others, and their gradient in the scores."""
    logits, rows = link.compute_logits(scores), np.arange(len(codes))
    own_logits = logits[rows, codes]
    logits[rows, codes] = -np.inf
    max_logits = logits.max(axis=1)
    others = np.exp(logits - max_logits[:, None])
    totals = others.sum(axis=1)
    centers = np.array([[-0.5], [0.5]]) if link.class_centers is None else link.class_centers
    gradients = centers[codes] - np.einsum("rk,ks->rs", others, centers) / totals[:, None]
    return own_logits - max_logits - np.log(totals), gradients


@cache
def _list_quadrature_nodes() -> list[tuple[float, float]]:
    """Return the Gauss-Legendre nodes and weights for the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
    return list(zip((nodes + 1) / 2, weights / 2, strict=True))


def _get_reference(model: Model, base_model: BaseModel[FeatureMatrix]) -> _Reference:
    training_set = model.training_set
    if (sample := _samples.get(training_set)) is None:
        rows = np.sort(training_set.shuffle_rows()[:REFERENCE_ROW_COUNT])
        features, weights = model.extract_features(training_set.get_rows(rows)), training_set.weights[rows]
        assert isinstance(features, FeatureMatrix)
        sample = _ReferenceSample(features, weights / weights.sum(), WeakKeyDictionary())
        _samples[training_set] = sample
    if (reference := sample.references.get(base_model)) is None:
        column_count = len(get_inner_encoder(model.encoder).column_names)
        reference = sample.references[base_model] = _compute_reference(base_model, sample, column_count)
    return reference


def _compute_reference(
    base_model: BaseModel[FeatureMatrix], sample: _ReferenceSample, column_count: int
) -> _Reference:
    scores = base_model.compute_scores(sample.features)
    unit = np.abs(scores).max(axis=0) + np.finfo(float).tiny  # The square of the target's unit may overflow.
    if is_discriminant := base_model.link.name == "discriminant":
        unit[:] = 1
    means, squares = np.zeros((2, column_count, base_model.score_count))
    for block in split_into_blocks(len(scores), means.size):
        summands = split_scores(base_model, sample.features[block], column_count) / unit
        means += np.einsum("r,rcs->cs", sample.weights[block], summands)
        squares += np.einsum("r,rcs->cs", sample.weights[block], summands**2)
    variances = np.maximum(squares - means**2, 0)
    if is_discriminant:
        variances = variances.sum(axis=1, keepdims=True)
    fractions = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
    return _Reference(sample.weights @ scores, means * unit, fractions)
