"""Steps that project many columns onto a few components: PCA, SVD and LSA."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array
lazy from sklearn import decomposition

from nearkin.columns import Column, Schema
from nearkin.data import ColumnLike, Table
from nearkin.distances.bag_metric import BagMetric
from nearkin.distances.tfidf import TfIdf
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.log import log_info
from nearkin.prepare.scaling import SCALE_METHODS, ScaleMethod
from nearkin.prepare.steps.base import NUMERIC_KINDS, Origins, OutputColumns, Step
from nearkin.prepare.steps.chunked_matrix import ChunkedMatrix
from nearkin.prepare.steps.counting import Vocabulary, VocabularyStep
from nearkin.prepare.steps.matrix_layout import MatrixLayout
from nearkin.prepare.steps.per_column import split_matrix_columns

# To reach a fraction of the variance, a truncated SVD doubles its component count from this value.
INITIAL_COMPONENT_COUNT = 64
MAX_SPARSE_COMPONENTS = 512
MAX_GRAM_COLUMNS = 2000


class Projection(NamedTuple):
    """An orthogonal projection onto the leading components of a matrix."""

    center: np.ndarray | None
    components: np.ndarray  # orthonormal rows
    explained_variance_ratio: np.ndarray

    @classmethod
    def fit(cls, matrix: ChunkedMatrix | csr_array, keep: float, centered: bool) -> Projection:
        """`keep` is a component count or a variance fraction. `centered` keeps a dense matrix's center."""
        keep, max_rank, center = check_keep(keep), min(matrix.shape), None
        if isinstance(matrix, ChunkedMatrix):
            center = matrix.center if centered else None
            matrix = matrix._replace(center=center)
        if keep >= 1:
            components, ratios = _decompose_matrix(matrix, min(max_rank, int(keep)))
            return cls(center, np.ascontiguousarray(components), ratios)
        max_count = max_rank if isinstance(matrix, ChunkedMatrix) else min(max_rank, MAX_SPARSE_COMPONENTS)
        count = max_count if centered else min(max_count, INITIAL_COMPONENT_COUNT)
        components, ratios = _decompose_matrix(matrix, count)
        while ratios.sum() < keep and count < max_count:
            count = min(max_count, 2 * count)
            components, ratios = _decompose_matrix(matrix, count)
        count = int(np.searchsorted(np.cumsum(ratios), keep - 1e-12)) + 1
        return cls(center, np.ascontiguousarray(components[:count]), ratios[:count])

    @property
    def feature_count(self) -> int:
        return self.components.shape[1]

    def transform(self, matrix: ChunkedMatrix | csr_array) -> np.ndarray:
        """Return the coordinates of the rows of `matrix`."""
        if isinstance(matrix, ChunkedMatrix):
            matrix = matrix._replace(center=self.center)
        return matrix @ self.components.T

    def log_summary(self, input_description: str) -> None:
        log_info(
            f"Reduced {input_description} to {format_count(len(self.components), 'component')}, "
            f"with {self.explained_variance_ratio.sum():.1%} of the variance."
        )


class TableProjection(NamedTuple):
    """The fitted state of `PCA` and `SVD`."""

    layout: MatrixLayout
    projection: Projection


class TextProjection(NamedTuple):
    """The fitted state of `LSA` for one column."""

    vocabulary: Vocabulary
    projection: Projection


@dataclass(eq=False, repr=False)
class PCA(Step[TableProjection]):
    """Replace numbers, categories, vectors and images with their principal components: `pc1`, `pc2`, ...

    A missing value counts as its column's mean, and two different categories are at distance 1. Each
    column's 200 most frequent categories are used.

    Parameters
    ----------
    keep : int or float, default=0.95
        The number of components or, if below 1, the fraction of the variance to retain.
    scale : {"minmax", "zscore", "robust", "rank"} or None, default="zscore"
        How numbers are scaled first. See `Scale`.
    on, columns
        See `Step`.

    Attributes
    ----------
    shares_ : numpy.ndarray
        The fraction of the variance that each component explains.
    loadings_ : polars.DataFrame
        A row for each input `column` or category, with its weight in each component.

    Examples
    --------
    >>> step = PCA(1).fit({"cm": [10, 20, 30.5], "inches": [4, 8, 12.2]})
    >>> step.shares_.round(3).tolist(), step.loadings_["pc1"].round(3).to_list()
    ([1.0], [0.707, 0.707])
    """

    default_kinds = (*NUMERIC_KINDS, "ordinal", "nominal", "presence", "vector", "image")
    keep_numeric = True
    _output_prefix: ClassVar[str] = "pc"
    _is_centered: ClassVar[bool] = True

    keep: float = 0.95
    scale: ScaleMethod | None = "zscore"

    @property
    def shares_(self) -> np.ndarray:
        """The fraction of the variance that each component explains."""
        return self.fitted_state_.projection.explained_variance_ratio

    @property
    def loadings_(self) -> pl.DataFrame:
        """A row for each input column or category, with its weight in each component."""
        layout, projection = self.fitted_state_
        weights = split_matrix_columns(self.origins_, projection.components.T)
        return pl.DataFrame([pl.Series("column", layout.feature_names), *weights])

    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> TableProjection:
        return self._fit_projection(schema, table)[0]

    def _fit_and_compute_outputs(
        self, schema: Schema, table: Table, y: ColumnLike | None
    ) -> tuple[TableProjection, OutputColumns]:
        state, matrix = self._fit_projection(schema, table)
        return state, self._name_components(schema, state.projection.transform(matrix))

    def _compute_outputs(self, schema: Schema, table: Table, state: TableProjection) -> OutputColumns:
        matrix = state.layout.build_matrix(table)
        return self._name_components(schema, state.projection.transform(matrix))

    def _compute_origins(self, state: TableProjection, outputs: OutputColumns) -> Origins:
        (components,) = outputs.values()
        squared_loadings = state.projection.components**2
        fractions = np.add.reduceat(squared_loadings, state.layout.column_offsets[:-1], axis=1).tolist()
        input_names = [column.name for column in state.layout.columns]
        return {
            component.name: dict(zip(input_names, component_fractions, strict=True))
            for component, component_fractions in zip(components, fractions, strict=True)
        }

    def _fit_projection(self, schema: Schema, table: Table) -> tuple[TableProjection, ChunkedMatrix]:
        """Return the state, and the matrix of `table`."""
        if self.scale:
            self._check_choice("scale", SCALE_METHODS)
        layout, matrix = MatrixLayout.fit(schema.used_columns, table, self.scale)
        projection = Projection.fit(matrix, self.keep, self._is_centered)
        projection.log_summary(format_count(table.column_count, "column"))
        return TableProjection(layout, projection), matrix

    def _name_components(self, schema: Schema, coordinates: np.ndarray) -> OutputColumns:
        """All components go to the position of the first input column."""
        return {schema.used_columns[0].name: _build_numbered_columns(self._output_prefix, coordinates)}


@dataclass(eq=False, repr=False)
class SVD(PCA):
    """Like `PCA`, but without centering and by default without scaling, as for counts: `sv1`, `sv2`, ...

    Parameters
    ----------
    keep : int or float, default=0.95
        The number of components or, if below 1, the fraction of the variance to retain.
    scale : {"minmax", "zscore", "robust", "rank"} or None, default=None
        How numbers are scaled first. See `Scale`.
    on, columns
        See `Step`.

    Attributes
    ----------
    shares_, loadings_
        See `PCA`.
    """

    _output_prefix = "sv"
    _is_centered = False

    scale: ScaleMethod | None = None


@dataclass(eq=False, repr=False)
class LSA(VocabularyStep[TextProjection]):
    """Latent semantic analysis: replace text with the truncated SVD of its TF-IDF: `column_lsa1`, ...

    Parameters
    ----------
    keep : int or float, default=100
        The number of components or, if below 1, the fraction of the variance to retain in at most 512.
    most : int or None, default=50_000
        The maximum number of words for each input column, as in `Terms`.
    on, columns
        See `Step`.
    """

    default_kinds = ("text",)

    keep: float = 100
    most: int | None = 50_000

    def _build_metric(self) -> BagMetric:
        return TfIdf(distance="dot")

    def _fit_column(self, column: Column, values: pl.Series) -> TextProjection:
        return self._fit_transform_column(column, values)[0]

    def _fit_transform_column(
        self, column: Column, values: pl.Series
    ) -> tuple[TextProjection, list[pl.Series]]:
        vocabulary, bags = self._fit_vocabulary(values, unit_length=True)
        matrix = vocabulary.build_matrix(values, bags)
        projection = Projection.fit(matrix, self.keep, centered=False)
        projection.log_summary(f"the {format_count(matrix.shape[1], 'word')} of {column.name!r}")
        outputs = _build_numbered_columns(f"{column.name}_lsa", projection.transform(matrix))
        return TextProjection(vocabulary, projection), outputs

    def _transform_column(self, column: Column, values: pl.Series, state: TextProjection) -> list[pl.Series]:
        coordinates = state.projection.transform(state.vocabulary.build_matrix(values))
        return _build_numbered_columns(f"{column.name}_lsa", coordinates)


def build_projection_steps(
    schema: Schema, keep: float | None, scale: ScaleMethod | None, step_class: type[PCA] = PCA
) -> list[Step]:
    """Return one `step_class` step for all the columns that it supports, and `LSA` for the text columns."""
    kinds = {column.kind for column in schema.used_columns}
    steps: list[Step] = []
    if not kinds.isdisjoint(step_class.default_kinds):
        steps.append(step_class(step_class.keep if keep is None else keep, scale))
    if text_names := [column.name for column in schema.used_columns if column.kind in LSA.default_kinds]:
        steps.append(LSA(LSA.keep if keep is None else keep, on=text_names))
    if not steps:
        raise InputError(
            f"Columns of kind {format_list(sorted(kinds))} cannot be reduced directly. Convert them to "
            "numbers first, with a step such as spectra, fourier or neighborhoods."
        )
    return steps


def check_keep(keep: object) -> float:
    """Return `keep`, which must be a component count or a variance fraction."""
    value = float(keep) if isinstance(keep, Real) and not isinstance(keep, bool) else 0.0
    if not (0 < value < 1 or (value >= 1 and value.is_integer())):
        raise InputError(
            f"Cannot reduce to {keep!r}. Pass an integer number of components, such as 10, or a fraction of "
            "the variance below 1, such as 0.95."
        )
    return value


def _build_numbered_columns(prefix: str, coordinates: np.ndarray) -> list[pl.Series]:
    return split_matrix_columns(
        (f"{prefix}{index + 1}" for index in range(coordinates.shape[1])), coordinates
    )


def _decompose_matrix(matrix: ChunkedMatrix | csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` components, each with its largest weight positive, and their variance ratios."""
    row_count, column_count = matrix.shape
    if isinstance(matrix, ChunkedMatrix):
        if column_count <= min(row_count, MAX_GRAM_COLUMNS):
            return _decompose_gram_matrix(matrix, count)
        # Already centered, because in scikit-learn a large offset would cancel the significant digits.
        values, is_centered = matrix.to_array(), matrix.center is not None
    elif column_count == 1:
        return _decompose_gram_matrix(ChunkedMatrix([matrix.toarray().T]), count)
    else:
        values, is_centered = matrix, False
    estimator_class = decomposition.PCA if is_centered else decomposition.TruncatedSVD
    with np.errstate(invalid="ignore", divide="ignore"):  # One row, or equal rows, have no variance.
        estimator = estimator_class(count, random_state=0).fit(values)
    return estimator.components_, np.nan_to_num(estimator.explained_variance_ratio_)


def _decompose_gram_matrix(matrix: ChunkedMatrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For a tall matrix this is exact, and takes less time than importing scikit-learn."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram, means = matrix.compute_moments()
    if not 1e-200 < gram.diagonal().max() < 1e200:  # Overflow or underflow.
        values = matrix.to_array()
        values /= np.abs(values).max() or 1
        gram, means = ChunkedMatrix([values.T]).compute_moments()
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    components = eigenvectors.T[::-1]
    largest_weights = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], 1)
    components = components * np.sign(largest_weights)
    variances = (eigenvalues[::-1] - (components @ means) ** 2).clip(0)
    return components[:count], variances[:count] / (variances.sum() or 1)
