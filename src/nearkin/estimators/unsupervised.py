"""What the estimators without a target share."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.checks import is_integer_at_least
from nearkin.data import Dataset, InputLike, ingest_input
from nearkin.errors import InputError
from nearkin.estimators.base import FittedModel, NeighborsEstimator
from nearkin.estimators.neighbor_search import NeighborSearchMixin
from nearkin.kernels.threads import resolve_thread_count
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.settings import Settings
from nearkin.learn.voting.index import Points
from nearkin.search import Index
from nearkin.search.core.results import RaggedNeighbors
from nearkin.storage import save_object

MACHINE_PARAMETERS = ("device", "n_jobs")  # A file does not hold them.


class UnsupervisedEstimator[ModelType: FittedModel](NeighborsEstimator[ModelType]):
    """The base class of `Imputer`, `OutlierDetector` and `NeighborsTransformer`."""

    _extra_parameters: ClassVar[tuple[str, ...]] = ()  # those that are not fields of `Settings`

    def fit(self, X: InputLike, y: object = None) -> Self:
        """Fit the metric, and store the rows.

        Parameters
        ----------
        X : table or items
            The rows.
        y : ignored

        Returns
        -------
        self
        """
        self.model_ = self._fit_model(ingest_input(X), self._build_settings())
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimator, including its fitted rows, for `nearkin.load`.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace atomically.
        """
        save_object(path, self)

    def get_state(self) -> dict[str, object]:
        """Return what a file holds."""
        return {"parameters": self._get_parameters_except(MACHINE_PARAMETERS), "model": self._fitted_model}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert `get_state`."""
        estimator = cls(**state["parameters"])
        estimator.model_ = state["model"]
        return estimator

    def _fit_model(self, data: Dataset, settings: Settings) -> ModelType:
        raise NotImplementedError

    def _build_settings(self) -> Settings:
        return Settings.from_kwargs(self._get_parameters_except(self._extra_parameters))

    def _get_parameters_except(self, names: tuple[str, ...]) -> dict[str, object]:
        return {name: value for name, value in self.get_params().items() if name not in names}


class SearchableModel(FittedModel, Protocol):
    """A model that embeds rows for a search."""

    @property
    def encoder(self) -> Encoder: ...


class SearchableEstimator[ModelType: SearchableModel](NeighborSearchMixin, UnsupervisedEstimator[ModelType]):
    """The base class of the estimators without a target that have `kneighbors` and the like."""

    @property
    def _row_index(self) -> Index:
        """The embedded rows, in their fitted order."""
        raise NotImplementedError

    @property
    def _default_k(self) -> int:
        raise NotImplementedError

    def _find_nearest_rows(self, X: InputLike | None, k: int | None) -> tuple[np.ndarray, np.ndarray]:
        index = self._row_index
        max_k = len(index) - (X is None)
        k = min(self._default_k, max(1, max_k)) if k is None else k
        if not is_integer_at_least(k, 1) or k > max_k:
            raise InputError(
                f"n_neighbors is {k!r}, but must be a whole number from 1 to {max_k:,} here, "
                f"with n_samples = {len(index)}."
            )
        return index.search(self._embed_queries(X), k)

    def _find_rows_within(self, X: InputLike | None, radius: ArrayLike | None) -> RaggedNeighbors:
        return self._row_index.search_ragged(self._embed_queries(X), self._resolve_radius(radius))

    def _embed_queries(self, X: InputLike | None) -> Points | None:
        if X is None:
            return None
        return self._fitted_model.encoder.encode_table(
            self._ingest_queries(X), resolve_thread_count(self.n_jobs)
        ).points
