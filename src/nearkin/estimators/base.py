"""What all estimators share: a fitted model, scikit-learn's fitted attributes, and the check of new input."""

from functools import cache
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays.rows import is_matrix, is_sparse
from nearkin.columns import Schema
from nearkin.data import Dataset, InputLike, ingest_input
from nearkin.data.conversion import get_pandas_index, is_pandas_object
from nearkin.distances import ItemFamily, resolve_metric
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.precomputed import PrecomputedEncoder
from nearkin.learn.query_checks import check_units
lazy from nearkin.display.html import render_html, wrap_output
lazy from nearkin.learn.model import Model
lazy from nearkin.learn.summaries import summarize_model

if TYPE_CHECKING:
    import pandas as pd


class FittedModel(Protocol):
    """What an estimator reads from its `model_`."""

    @property
    def schema(self) -> Schema | None: ...


class EncodingModel(Protocol):
    """A model that may have no schema, since its encoder passes items directly to a named metric."""

    @property
    def encoder(self) -> Encoder: ...


class NeighborsEstimator[ModelType: FittedModel](BaseEstimator):
    """The base class of nearkin's estimators."""

    model_: ModelType

    @property
    def schema_(self) -> Schema | None:
        """Each column's kind and the reason for it. None if a named metric measures the items directly."""
        return self._fitted_model.schema

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        model = self._fitted_model
        if model.schema:
            return len(model.schema.names)
        encoder = cast("EncodingModel", model).encoder
        column_count = (
            encoder.feature_count if isinstance(encoder, PrecomputedEncoder) else len(encoder.column_names)
        )
        if not column_count:
            raise AttributeError("n_features_in_ is undefined, because the fitted items have no columns.")
        return column_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns seen in `fit`."""
        if not (self.schema_ and self.schema_.has_names):
            raise AttributeError("feature_names_in_ is undefined, because the fitted columns had no names.")
        return np.array(self.schema_.names, object)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Inspecting the signature at each fit would be a tenth of a small one."""
        return super()._get_param_names()

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            metric = resolve_metric(self.metric)
        except InputError:  # "auto", or an invalid metric, which `fit` reports
            tags.input_tags.allow_nan = tags.input_tags.sparse = self.metric == "auto" and not self.scale
        else:
            is_precomputed = metric.item_family == ItemFamily.PRECOMPUTED
            tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
            tags.input_tags.allow_nan = metric.accepts_missing_values
            tags.input_tags.sparse = metric.accepts_sparse_matrices and not self.scale
        tags.input_tags.string = True
        return tags

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        """In a notebook, follow scikit-learn's diagram with what a supervised fit learned."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            model = vars(self).get("model_")
            summary = render_html(summarize_model(model)) if isinstance(model, Model) else ""
            bundle["text/html"] = wrap_output(bundle["text/html"]) + summary
        return bundle

    @property
    def _fitted_model(self) -> ModelType:
        if not self.__sklearn_is_fitted__():  # `check_is_fitted` builds the tags, which is slow.
            check_is_fitted(self)
        return self.model_

    def _ingest_queries(self, X: InputLike) -> Dataset:
        """Ingest `X`, and compare its columns with those of the fit."""
        check_units(self.schema_, data := self._ingest_new_rows(X))
        return data

    def _ingest_new_rows(self, X: InputLike) -> Dataset:
        """Ingest `X`, and check an array's column count in the wording that scikit-learn requires."""
        if is_pandas_object(X) and X.ndim == 1:
            X = self._convert_row_to_frame(X)
        data = ingest_input(X, is_query=True)
        if not (is_matrix(X) or is_sparse(X)):
            return data
        if (expected_count := getattr(self, "n_features_in_", None)) and X.shape[1] != expected_count:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {expected_count} "
                "features as input. Pass the same columns in the same order."
            )
        return data

    def _convert_row_to_frame(self, values: InputLike) -> InputLike:
        """A pandas Series whose index has every used column, such as `frame.iloc[0]`, is one row."""
        schema, index = self.schema_, get_pandas_index(values)
        if index is None or not (schema and schema.has_names):
            return values
        is_row = all(column.name in index for column in schema.used_columns)
        return cast("pd.Series", values).to_frame().T.infer_objects() if is_row else values
