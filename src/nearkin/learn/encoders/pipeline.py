"""The encoder that first applies `prepare=` and `reduce=`, and still explains in the user's own columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.columns import ColumnOverrides, KindOverride, Schema
from nearkin.data import Dataset, Items, Table, TableColumn, find_column
from nearkin.distances import Metric
from nearkin.errors import InputError
from nearkin.learn.base_model.link import Link
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.factory import infer_schema
from nearkin.learn.encoders.features import Features
from nearkin.learn.encoders.sparse_column import COLUMN_NAME, SparseColumnStep
from nearkin.learn.encoders.vector import has_bounded_intensities
from nearkin.learn.settings import Settings
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.prepare.steps.chain import StepChain
lazy from nearkin.prepare.steps.decomposition import Projection, build_projection_steps


@dataclass(frozen=True, eq=False)
class PipelineEncoder(Encoder[Features]):
    """Sends a table through a chain of steps, or a sparse matrix through one step, to `inner_encoder`."""

    schema: Schema | None
    steps: StepChain | Projection | SparseColumnStep
    inner_encoder: Encoder

    @property
    def metric(self) -> Metric:  # type: ignore[override]
        return self.inner_encoder.metric

    @property
    def link(self) -> Link | None:
        return self.inner_encoder.link

    @property
    def metric_description(self) -> str:
        if isinstance(self.steps, SparseColumnStep):
            return self.inner_encoder.metric_description
        names = (
            [type(step).__name__ for step in self.steps.steps]
            if isinstance(self.steps, StepChain)
            else ["SVD"]
        )
        return f"{self.inner_encoder.metric_description}; after {' and '.join(names)}"

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.schema.used_columns) if self.schema else ()

    def extract_features(self, data: Dataset, thread_count: int = 1) -> Features:
        if isinstance(self.steps, StepChain):
            assert self.schema is not None
            table = self.steps.transform(self.schema.align_table(data))
            return self.inner_encoder.extract_features(table, thread_count)
        items, feature_count = data.to_items(), self.steps.feature_count
        if items.feature_count != feature_count:
            raise InputError(
                f"The fit had a matrix of {feature_count:,} columns, but the data has "
                f"{items.feature_count or 'none'}. Pass the same columns."
            )
        output = self.steps.transform(items.values)
        return self.inner_encoder.extract_features(
            output if isinstance(output, Table) else Items(output), thread_count
        )

    def embed_rows(self, features: Features, thread_count: int = 1) -> Embedding:
        return self.inner_encoder.embed_rows(features, thread_count)

    def flag_out_of_range(self, features: Features) -> np.ndarray | bool:
        return self.inner_encoder.flag_out_of_range(features)

    def extrapolate_trends(self, features: Features) -> np.ndarray | float:
        return self.inner_encoder.extrapolate_trends(features)

    def compute_column_distances(self, first: Features, second: Features) -> np.ndarray:
        return self.inner_encoder.compute_column_distances(first, second) @ self.attribution_matrix

    def compute_importances(self, first: Features, second: Features) -> np.ndarray:
        return self.inner_encoder.compute_importances(first, second) @ self.attribution_matrix

    @cached_property
    def attribution_matrix(self) -> np.ndarray:
        """The fraction of each transformed column (rows) that comes from each input column (columns)."""
        indices = {name: index for index, name in enumerate(self.column_names)}
        fractions = np.zeros((len(self.inner_encoder.column_names), len(indices)))
        if isinstance(self.steps, StepChain):
            for row, name in zip(fractions, self.inner_encoder.column_names, strict=True):
                origins = self.steps.trace_origins(name)
                row[[indices[origin] for origin in origins]] = list(origins.values())
        return fractions


class Preprocessing(NamedTuple):
    """The fitted steps, with their output and the settings under which to encode it."""

    data: Dataset
    settings: Settings
    schema: Schema | None  # of the steps' input
    steps: StepChain | Projection | SparseColumnStep | None

    @classmethod
    def fit(
        cls, data: Dataset, targets: WeightedTargets, settings: Settings, schema: Schema | None = None
    ) -> Self:
        """Fit the steps of `settings`, if there are any. A given `schema` replaces inference."""
        if not settings.prepare and settings.reduce is None:
            if step := SparseColumnStep.propose_step(data, settings):
                column_settings = replace(
                    settings, columns={COLUMN_NAME: "sparse"}, id=None, embedding_columns=None
                )
                return cls(step.transform(data.to_items().values), column_settings, None, step)
            return cls(data, settings, None, None)
        inner_settings = replace(settings, prepare=None, reduce=None, id=None, embedding_columns=None)
        if isinstance(data, Items) and data.is_sparse:
            if settings.prepare or settings.reduce is None:
                raise InputError("A sparse matrix cannot go through prepare=. Use reduce=, or make it dense.")
            projection = Projection.fit(data.values, settings.reduce, centered=False)
            return cls(Items(projection.transform(data.values)), inner_settings, None, projection)

        table, overrides = data.to_table(), settings.column_overrides
        if schema is None:
            schema = infer_schema(data, settings)
            overrides |= {column.name: "ignore" for column in schema.columns if column.is_ignored}
        else:
            table, overrides = _restore_typed_table(schema, data, overrides)
        y = targets.values.astype(str) if targets.class_count else targets.values[:, 0]
        chain, output = StepChain.fit(settings.prepare or (), table, y, overrides)
        if settings.reduce is not None:
            chain, output = _append_projection(chain, output, settings)
            if settings.scale:  # It was applied before the projection. Applying it again would undo that.
                metric = "euclidean" if settings.learns_metric else settings.metric
                inner_settings = replace(inner_settings, scale=None, metric=metric)
        inner_settings = replace(inner_settings, columns=chain.kinds)
        return cls(output, inner_settings, _adopt_step_columns(schema, chain), chain)

    def wrap_encoder(self, encoder: Encoder) -> Encoder:
        """Turn an encoder of the steps' output into one of their input."""
        return encoder if self.steps is None else PipelineEncoder(self.schema, self.steps, encoder)


def _append_projection(chain: StepChain, table: Table, settings: Settings) -> tuple[StepChain, Table]:
    schema, scale = Schema.infer(table, chain.kinds, keep_numeric=True), settings.scale
    if scale is None and settings.learns_metric:
        is_numeric = all(column.traits.is_quantitative for column in schema.used_columns)
        scale = "minmax" if is_numeric and has_bounded_intensities(schema.encode_matrix(table)) else "zscore"
    projection, output = StepChain.fit(
        build_projection_steps(schema, settings.reduce, scale), table, None, chain.kinds
    )
    return StepChain(chain.steps + projection.steps, projection.kinds), output


def _restore_typed_table(
    schema: Schema, data: Dataset, overrides: ColumnOverrides
) -> tuple[Table, dict[str, KindOverride]]:
    """Return the used columns with their fitted notations, and the overrides that apply to them.

    Stored rows lack the ignored columns, and the options with which their file was read.
    """
    aligned = schema.align_table(data)
    table = Table.from_columns(
        (TableColumn(aligned.get_column(c.name).values, None, c.notation) for c in schema.used_columns),
        len(aligned),
    )
    overrides = {find_column(schema.names, str(name)): kind for name, kind in overrides.items()}
    return table, {name: kind for name, kind in overrides.items() if not schema[name].is_ignored}


def _adopt_step_columns(schema: Schema, chain: StepChain) -> Schema:
    """Describe each column as the first step that uses it does, which may be as another kind."""
    step_columns = {
        column.name: column for step in reversed(chain.steps) for column in step.schema_.used_columns
    }
    return replace(schema, columns=tuple(step_columns.get(column.name, column) for column in schema.columns))
