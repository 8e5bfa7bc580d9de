"""Transform rows into the sparse graph of their neighbors."""

from typing import NamedTuple

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.columns import ColumnOverrides, Schema
from nearkin.data import Dataset, InputLike
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.estimators.neighbor_search import Graph, GraphMode, check_graph_mode
from nearkin.estimators.unsupervised import SearchableEstimator
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.settings import Settings
from nearkin.prepare.scaling import ScaleMethod
from nearkin.search import Index
from nearkin.search.core.options import SearchMethod


class NeighborGraphModel(NamedTuple):
    """The fitted encoder, and an index of the embedded rows."""

    encoder: Encoder
    row_index: Index

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema


class NeighborsTransformer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SearchableEstimator[NeighborGraphModel]
):
    """Transforms rows into a sparse graph of their nearest fitted rows, for `metric="precomputed"`.

    It replaces scikit-learn's `KNeighborsTransformer` or, with `radius`, `RadiusNeighborsTransformer`. With
    `kneighbors`, `radius_neighbors` and their graphs, it also replaces `NearestNeighbors`.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors per row. A fitted row finds itself, so mode "distance" stores one more.
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    radius : float, optional
        Find all rows within this distance instead, as DBSCAN requires.
    metric : str, Metric or callable, default="euclidean"
        Any metric that `Index` accepts, or "auto" to weight all columns of a table equally.
    scale, columns, method, recall, device, n_jobs
        As in `Classifier`.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of fitted rows.
    schema_, n_features_in_, feature_names_in_
        As in `Classifier`.

    Examples
    --------
    >>> import nearkin as nk
    >>> from sklearn.cluster import DBSCAN
    >>> graph = nk.NeighborsTransformer(radius=1, metric="levenshtein").fit_transform(["cat", "cot", "horse"])
    >>> DBSCAN(eps=1, min_samples=2, metric="precomputed").fit_predict(graph).tolist()
    [0, 0, -1]
    """

    _extra_parameters = ("mode", "radius")

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: GraphMode = "distance",
        radius: float | None = None,
        metric: MetricLike = "euclidean",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        method: SearchMethod = "auto",
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.radius = radius
        self.metric = metric
        self.scale = scale
        self.columns = columns
        self.method = method
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs

    def transform(self, X: InputLike) -> Graph:
        """Compute the graph from the rows of `X` to their nearest fitted rows.

        Parameters
        ----------
        X : table or items
            The rows.

        Returns
        -------
        sparse CSR matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are stored nearest first.
        """
        if self.radius is None:
            return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
        return self.radius_neighbors_graph(X, self.radius, self.mode)

    @property
    def n_samples_fit_(self) -> int:
        """The number of fitted rows."""
        return len(self._fitted_model.row_index)

    @property
    def _row_index(self) -> Index:
        return self._fitted_model.row_index

    @property
    def _default_k(self) -> int:
        return self.n_neighbors

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _fit_model(self, data: Dataset, settings: Settings) -> NeighborGraphModel:
        check_graph_mode(self.mode)
        if settings.fixed_k is None:
            raise InputError(
                'n_neighbors cannot be "auto", because there is no target to tune it on. Pass a number.'
            )
        encoder, features = fit_unsupervised_encoder(data, settings)
        points = encoder.embed_rows(features, settings.thread_count).points
        return NeighborGraphModel(encoder, Index(points, encoder.metric, **settings.search_options))
