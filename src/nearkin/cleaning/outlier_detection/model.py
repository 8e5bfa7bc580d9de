"""`outliers`, and the model that it shares with `OutlierDetector`."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, Self, Unpack

import numpy as np
import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.rows import count_rows, split_into_blocks, take_rows
from nearkin.checks import check_choice
from nearkin.cleaning.options import OutlierSettings, parse_settings
from nearkin.cleaning.outlier_detection.density import SCORINGS, DensityModel, Scoring
from nearkin.cleaning.outlier_detection.scaling import expose_extreme_values
from nearkin.cleaning.results import build_findings_table
from nearkin.columns import Schema
from nearkin.data import Dataset, InputLike, ingest_input
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances.ragged import RaggedArray
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.encoders.features import FeatureMatrix, Features
from nearkin.learn.encoders.precomputed import DistanceFeatures, limit_to_stored_neighbors, store_diagonal
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.explain import name_most_different_columns
from nearkin.learn.settings import Settings
from nearkin.log import log_info
from nearkin.progress import track_calls
from nearkin.search import Index

type Contamination = float | Literal["auto"]

DEFAULT_NEIGHBOR_COUNT = 20
TUKEY_FENCE = 3  # interquartile ranges above the upper quartile
MIN_SCORE_RATIO = 1.5  # of an outlier's score to an inlier's
MIN_EXPLAINED_ROWS = 100
EXPLANATION_NEIGHBOR_COUNT = 5
MIN_RELATIVE_DIFFERENCE = 0.25  # for a column to be named, relative to the most different column


def outliers(
    table: InputLike,
    *,
    scoring: Scoring = "lof",
    contamination: Contamination = "auto",
    **settings: Unpack[OutlierSettings],
) -> pl.DataFrame:
    """Rank all rows by how much they differ from their neighbors.

    Parameters
    ----------
    table : table or items
        Any table, or items as `Index` takes them.
    scoring : {"lof", "distance"}, default="lof"
        The local outlier factor, which is about 1 for an inlier, or the mean distance to the neighbors.
    contamination : float or "auto", default="auto"
        The fraction of rows to flag, in (0, 0.5]. "auto" flags the scores that are more than three
        interquartile ranges above the upper quartile, and more than 1.5 times an inlier's score.
    **settings
        `n_neighbors` (by default 20, or half of a smaller table), and `metric`, `scale`, `columns`,
        `embedding_columns`, `id`, `method`, `recall`, `device` and `n_jobs`, as in `neighbors`.

    Returns
    -------
    polars.DataFrame
        All rows, by descending `score`: `row`, `score`, the flag `outlier`, `differs`, and the row's cells.
        For outliers and the first 100 rows, `differs` names the columns that differ most from the neighbors.

    Examples
    --------
    >>> import nearkin as nk
    >>> result = nk.outliers({"kg": [3.1, 3.3, 31.0, 3.4, 3.0, 3.2, 2.9, 3.5]})
    >>> result.filter("outlier").select("row", "differs").rows()
    [(2, 'kg')]
    """
    parsed_settings = parse_settings(settings, OutlierSettings)
    data = ingest_input(table, id_column=parsed_settings.id)
    model, features = OutlierModel.fit(data, parsed_settings, scoring, contamination)
    rows = np.argsort(-model.scores, kind="stable")
    scores = model.scores[rows]
    is_outlier = scores > model.threshold
    outlier_count = int(is_outlier.sum())
    log_info(
        f"Flagged {outlier_count:,} of {format_count(len(rows), 'row')}: scores above {model.threshold:.3g}."
    )
    explanations = model.explain_rows(features, rows[: max(MIN_EXPLAINED_ROWS, outlier_count)])
    explanations = explanations.extend_constant(None, len(rows) - len(explanations))
    return build_findings_table(data, rows, {"score": scores, "outlier": is_outlier, "differs": explanations})


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """An encoder and a density model of its points. A row whose score exceeds `threshold` is an outlier."""

    encoder: Encoder
    density: DensityModel
    point_indices: np.ndarray  # for each fitted row, its distinct point in `density`
    threshold: float

    @classmethod
    @track_calls("Finding outliers")
    def fit(
        cls, data: Dataset, settings: Settings, scoring: Scoring, contamination: Contamination
    ) -> tuple[Self, Features]:
        """Return the model, and the features of its distinct points."""
        check_choice("score", scoring, SCORINGS)
        if contamination != "auto" and not (
            isinstance(contamination, Real) and 0 < float(contamination) <= 0.5
        ):
            raise InputError(
                f'contamination must be "auto" or a fraction above 0, up to 0.5; got {contamination!r}.'
            )
        encoder, features = fit_unsupervised_encoder(data, settings)
        if isinstance(encoder, WeightedEncoder) and isinstance(features, FeatureMatrix):
            encoder, features = expose_extreme_values(encoder, features)
        row_count = count_rows(features)
        k = settings.fixed_k or limit_to_stored_neighbors(
            features, max(1, min(DEFAULT_NEIGHBOR_COUNT, row_count // 2))
        )
        if k >= row_count:
            raise InputError(
                f"Each row is compared with {format_count(k, 'other row')}, but n_samples = {row_count}. "
                "Pass more rows, or a smaller n_neighbors."
            )
        if isinstance(features, DistanceFeatures) and isinstance(features.matrix, RaggedArray):
            # Copies are not merged, since a row of a graph may store one of them and not the other.
            features, row_hashes = store_diagonal(features), np.arange(row_count)
        else:
            row_hashes = compute_row_hashes(features)
        distinct = DistinctRows.from_hashes(row_hashes)
        features = take_rows(features, distinct.first_indices)
        points = encoder.embed_rows(features, settings.thread_count).points
        index = Index(points, encoder.metric, copy=False, **settings.search_options)
        density = DensityModel.fit(index, points, distinct.counts, k, scoring, settings.thread_count)
        threshold = _compute_threshold(density.scores[distinct.inverse], scoring, contamination)
        return cls(encoder, density, distinct.inverse, threshold), features

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema

    @property
    def scores(self) -> np.ndarray:
        """The scores of the fitted rows."""
        return self.density.scores[self.point_indices]

    @track_calls("Scoring outliers")
    def score_rows(self, data: Dataset, thread_count: int) -> np.ndarray:
        return self.density.score_points(self.encoder.encode_table(data, thread_count).points)

    def explain_rows(self, features: Features, rows: np.ndarray) -> pl.Series:
        """Name the columns in which each fitted row in `rows` differs most from its nearest inliers.

        Other outliers may share the cause, so they are not compared. `features` is from `fit`.
        """
        names, index, explanations = self.encoder.column_names, self.density.index, pl.Series(dtype=pl.String)
        is_inlier = self.density.scores <= self.threshold
        k = min(EXPLANATION_NEIGHBOR_COUNT + 1, int(is_inlier.sum()))  # An inlier's nearest point is itself.
        for block in split_into_blocks(len(rows), k * len(names)) if len(names) else ():
            queries = self.point_indices[rows[block]]
            points = self.encoder.embed_rows(take_rows(features, queries)).points
            neighbors = index.search(points, k, where=is_inlier)[1]
            pair_differences = self.encoder.compute_column_distances(
                take_rows(features, np.repeat(queries, k)), take_rows(features, neighbors.ravel())
            )
            differences = pair_differences.reshape(len(queries), k, -1).sum(axis=1)
            min_differences = MIN_RELATIVE_DIFFERENCE * differences.max(axis=1, initial=0, keepdims=True)
            explanations.append(name_most_different_columns(names, differences, min_differences))
        return explanations.replace("", None)


def _compute_threshold(scores: np.ndarray, scoring: Scoring, contamination: Contamination) -> float:
    if contamination != "auto":
        return float(np.quantile(scores, 1 - contamination))
    lower_quartile, median, upper_quartile = np.quantile(scores, [0.25, 0.5, 0.75])
    fence = upper_quartile + TUKEY_FENCE * (upper_quartile - lower_quartile)
    inlier_score = 1 if scoring == "lof" else median
    return float(max(fence, MIN_SCORE_RATIO * inlier_score))
