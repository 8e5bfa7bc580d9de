"""Detect rows that are unlike their neighbors."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import OutlierMixin

from nearkin.cleaning.outlier_detection.density import Scoring
from nearkin.cleaning.outlier_detection.model import Contamination, OutlierModel
from nearkin.columns import ColumnOverrides
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import Dataset, InputLike
from nearkin.distances import MetricLike
from nearkin.estimators.unsupervised import SearchableEstimator
from nearkin.learn.settings import NeighborCount, Settings
from nearkin.log import log_warning
from nearkin.prepare.scaling import ScaleMethod
from nearkin.search import Index
from nearkin.search.core.options import SearchMethod

# A model indexes only its distinct rows, so an index of all is built when a search first needs it.
_row_indexes: WeakKeyDictionary[OutlierModel, Index] = WeakKeyDictionary()


class OutlierDetector(OutlierMixin, SearchableEstimator[OutlierModel]):
    """Detects rows that are unlike their neighbors, among the fitted rows or new ones.

    A row is never its own neighbor, so a fitted row gets the same score when it is queried again.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of neighbors to compare a row with. "auto" is 20, or half of a smaller table. A number
        that is too large for the table means all other rows.
    scoring : {"lof", "distance"}, default="lof"
        The local outlier factor, or the mean distance to the neighbors.
    contamination : float or "auto", default="auto"
        The fraction of the fitted rows to flag. "auto" flags those with extreme scores.
    metric : str, Metric or callable, default="auto"
        "auto" weights all columns equally, whatever their units. A named metric measures the data as given.
    scale, columns, embedding_columns, method, recall, device, n_jobs
        As in `Classifier`.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The score of each fitted row. Higher is more anomalous.
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        `-scores_`, under scikit-learn's name.
    offset_ : float
        The negative of the score above which a row is an outlier.
    n_neighbors_ : int
        The number of neighbors in effect.
    n_samples_fit_ : int
        The number of fitted rows.
    schema_, n_features_in_, feature_names_in_
        As in `Classifier`.

    Examples
    --------
    >>> import nearkin as nk
    >>> detector = nk.OutlierDetector().fit({"kg": [3.1, 3.3, 3.4, 3.0, 3.2, 2.9, 3.5]})
    >>> detector.predict({"kg": [3.25, 31.0]}).tolist()
    [1, -1]
    """

    _extra_parameters = ("scoring", "contamination")

    def __init__(
        self,
        n_neighbors: NeighborCount = "auto",
        *,
        scoring: Scoring = "lof",
        contamination: Contamination = "auto",
        metric: MetricLike = "auto",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        embedding_columns: EmbeddingColumns | None = None,
        method: SearchMethod = "auto",
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.scoring = scoring
        self.contamination = contamination
        self.metric = metric
        self.scale = scale
        self.columns = columns
        self.embedding_columns = embedding_columns
        self.method = method
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs

    def fit_predict(self, X: InputLike, y: object = None) -> np.ndarray:
        """Fit, and label the fitted rows.

        Parameters
        ----------
        X : table or items
            The rows.
        y : ignored

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for an inlier.
        """
        return np.where(self.fit(X).scores_ > -self.offset_, -1, 1)

    def predict(self, X: InputLike) -> np.ndarray:
        """Label each row as an outlier or an inlier.

        Parameters
        ----------
        X : table or items
            The rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for an outlier, and 1 for an inlier.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: InputLike) -> np.ndarray:
        """Compute `score_samples(X) - offset_`.

        Parameters
        ----------
        X : table or items
            The rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for an outlier.
        """
        return self.score_samples(X) - self.offset_

    def score_samples(self, X: InputLike) -> np.ndarray:
        """Compute the negative of each row's outlier score.

        Parameters
        ----------
        X : table or items
            The rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            As in scikit-learn, lower is more anomalous.
        """
        return -self._fitted_model.score_rows(self._ingest_queries(X), self._build_settings().thread_count)

    @property
    def scores_(self) -> np.ndarray:
        """The score of each fitted row. Higher is more anomalous."""
        return self._fitted_model.scores

    @property
    def negative_outlier_factor_(self) -> np.ndarray:
        """`-scores_`, under scikit-learn's name."""
        return -self.scores_

    @property
    def offset_(self) -> float:
        """The negative of the score above which a row is an outlier."""
        return -self._fitted_model.threshold

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbors that a row is compared with."""
        return self._fitted_model.density.k

    @property
    def n_samples_fit_(self) -> int:
        """The number of fitted rows."""
        return len(self._fitted_model.point_indices)

    @property
    def _row_index(self) -> Index:
        if (model := self._fitted_model) not in _row_indexes:
            _row_indexes[model] = model.density.index.take_rows(model.point_indices)
        return _row_indexes[model]

    @property
    def _default_k(self) -> int:
        return self.n_neighbors_

    def _fit_model(self, data: Dataset, settings: Settings) -> OutlierModel:
        if settings.fixed_k and settings.fixed_k >= len(data) > 1:
            log_warning(
                f"n_neighbors is {settings.fixed_k}, but there are only {len(data):,} rows, so each is "
                "compared with all others."
            )
            settings = replace(settings, n_neighbors=len(data) - 1)
        return OutlierModel.fit(data, settings, self.scoring, self.contamination)[0]
