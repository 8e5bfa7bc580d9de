"""The decisions of a fit that depend on the size of the training set, made once and shown by `settings_`."""

from dataclasses import dataclass
from typing import Literal, Self

MEDIUM_ROW_COUNT = 2000
LARGE_ROW_COUNT = 100_000
WIDE_COLUMN_COUNT = 100


@dataclass(frozen=True)
class FitPlan:
    """Trade-offs between accuracy and fit time. `fit_model(..., plan=...)` accepts any values.

    Attributes
    ----------
    fold_count : int
        The number of folds for cross-fitting.
    tuning_query_count : int
        The number of held-out rows on which the voting rule is tuned and calibrated.
    max_neighbors : int
        The largest k that tuning considers.
    minkowski_p : {1, 2}
        The exponent of the learned metric. 1 is slightly more accurate; 2 is several times faster to search
        in a large or wide table.
    shares_column_weights : bool
        Whether columns share their weights in tiers, since thousands of free weights would overfit.
    metric_learning_rows : int
        The maximum number of rows from which the metric is learned. Every row is searched afterwards.
    metric_learning_rounds : int
        The number of alternations between neighbor search and weight optimization.
    tries_vector_metrics : bool
        Whether plain Euclidean and cosine distances are validated too, as pixels and embeddings require.
    validates_structured_columns : bool
        Whether a column that forces a linear scan is dropped unless it lowers the validation loss.
    """

    fold_count: int
    tuning_query_count: int
    max_neighbors: int
    minkowski_p: Literal[1, 2]
    shares_column_weights: bool
    metric_learning_rows: int
    metric_learning_rounds: int
    tries_vector_metrics: bool
    validates_structured_columns: bool

    @classmethod
    def from_size(cls, row_count: int, feature_count: int) -> Self:
        """Return the default plan for `row_count` deduplicated rows of `feature_count` scalar features."""
        is_large, is_wide = row_count > LARGE_ROW_COUNT, feature_count > WIDE_COLUMN_COUNT
        tuning_query_count, max_neighbors = min(5000, max(2000, row_count // 5)), 100 if is_large else 200
        if is_wide and row_count * feature_count > 10_000_000:
            tuning_query_count, max_neighbors = 2000, 30

        metric_learning_rows = min(60_000, max(2000, 4_000_000 // max(1, feature_count)))
        sample_size = min(row_count, metric_learning_rows)
        round_count = 3 if sample_size >= 8000 else 2
        if is_wide and sample_size * feature_count > 3_000_000:
            round_count = 1  # The few shared weights nearly converge in one round.

        return cls(
            fold_count=10 if row_count < MEDIUM_ROW_COUNT else 5,
            tuning_query_count=tuning_query_count,
            max_neighbors=max_neighbors,
            minkowski_p=2 if is_large or is_wide else 1,
            shares_column_weights=is_wide,
            metric_learning_rows=metric_learning_rows,
            metric_learning_rounds=round_count,
            tries_vector_metrics=feature_count >= 32,
            validates_structured_columns=sample_size > 12_000,
        )
