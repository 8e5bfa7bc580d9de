"""scikit-learn's methods that return neighbors, as arrays and as sparse graphs."""

from typing import Literal, get_args, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config

from nearkin.checks import check_choice
from nearkin.data import InputLike
from nearkin.errors import InputError
from nearkin.search.core.results import RaggedNeighbors

type GraphMode = Literal["distance", "connectivity"]
type Graph = csr_matrix | csr_array  # as scikit-learn's `sparse_interface` selects


class NeighborSearchMixin:
    """A subclass implements `n_samples_fit_`, `_find_nearest_rows` and `_find_rows_within`."""

    @property
    def n_samples_fit_(self) -> int:
        """The number of rows that the estimator was given."""
        raise NotImplementedError

    @overload
    def kneighbors(
        self,
        X: InputLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[np.ndarray, np.ndarray]: ...

    @overload
    def kneighbors(
        self, X: InputLike | None = None, n_neighbors: int | None = None, *, return_distance: Literal[False]
    ) -> np.ndarray: ...

    def kneighbors(
        self, X: InputLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find the nearest fitted rows.

        Parameters
        ----------
        X : table or items, optional
            The queries. By default, each fitted row is a query that excludes itself.
        n_neighbors : int, optional
            The number of neighbors. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return `distances`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the fitted input, nearest first.
        """
        distances, rows = self._find_nearest_rows(X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def radius_neighbors(
        self,
        X: InputLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find the fitted rows at a distance of at most `radius`.

        Parameters
        ----------
        X : table or items, optional
            The queries. By default, each fitted row is a query that excludes itself.
        radius : float or array-like of shape (n_queries,), optional
            One radius for all queries, or one for each. The default is the estimator's `radius`.
        return_distance : bool, default=True
            Whether to return `distances`.
        sort_results : bool, default=False
            Has no effect: the neighbors are always nearest first.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array for each query.
        rows : ndarray of shape (n_queries,)
            For each query, an array of positions in the fitted input.
        """
        neighbors = self._find_rows_within(X, radius)
        ranges = list(map(slice, neighbors.starts.tolist(), neighbors.stops.tolist(), strict=True))

        def split_values(values: np.ndarray) -> np.ndarray:
            return np.fromiter(map(values.__getitem__, ranges), object, len(ranges))

        rows = split_values(neighbors.rows)
        return (split_values(neighbors.distances), rows) if return_distance else rows

    def kneighbors_graph(
        self, X: InputLike | None = None, n_neighbors: int | None = None, mode: GraphMode = "connectivity"
    ) -> Graph:
        """Compute the graph from each query to its nearest fitted rows.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        sparse CSR matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are stored nearest first. Without `X` it is square, and a row that the fit
            left out has no entries.
        """
        check_graph_mode(mode)
        distances, rows = self._find_nearest_rows(X, n_neighbors)
        return self._build_graph(X, distances.ravel(), rows.ravel(), np.full(len(rows), rows.shape[1]), mode)

    def radius_neighbors_graph(
        self,
        X: InputLike | None = None,
        radius: ArrayLike | None = None,
        mode: GraphMode = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """Compute the graph from each query to the fitted rows within `radius`.

        Parameters
        ----------
        X, radius, sort_results
            As in `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        sparse CSR matrix of shape (n_queries, n_samples_fit_)
            As in `kneighbors_graph`.
        """
        check_graph_mode(mode)
        distances, rows, starts, stops = self._find_rows_within(X, radius).compact_ranges()
        return self._build_graph(X, distances, rows, stops - starts, mode)

    def _find_nearest_rows(self, X: InputLike | None, k: int | None) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _find_rows_within(self, X: InputLike | None, radius: ArrayLike | None) -> RaggedNeighbors:
        raise NotImplementedError

    def _get_stored_row_numbers(self) -> np.ndarray | slice:
        """Return the positions of the rows that are the queries if `X` is None."""
        return slice(None)

    def _resolve_radius(self, radius: ArrayLike | None) -> ArrayLike:
        if radius is None and (radius := getattr(self, "radius", None)) is None:
            raise InputError(f"`radius` is None, and this {type(self).__name__} has none. Pass a radius.")
        return radius

    def _build_graph(
        self,
        X: InputLike | None,
        distances: np.ndarray,
        rows: np.ndarray,
        counts: np.ndarray,
        mode: GraphMode,
    ) -> Graph:
        indptr = np.zeros(1 + (self.n_samples_fit_ if X is None else len(counts)), np.int64)
        indptr[1:][self._get_stored_row_numbers() if X is None else slice(None)] = counts
        # A sparse matrix narrows its indices to 32 bits where it can, as compiled consumers require.
        graph = csr_matrix(
            (distances if mode == "distance" else np.ones(len(rows)), rows, np.cumsum(indptr)),
            shape=(len(indptr) - 1, self.n_samples_fit_),
        )
        return csr_array(graph) if get_config()["sparse_interface"] == "sparray" else graph


def check_graph_mode(mode: GraphMode) -> None:
    check_choice("mode", mode, get_args(GraphMode.__value__))
