"""Texts or images, measured by the vectors of a pretrained model. This kind is never inferred."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.features.base import FeatureBudget, FittedFeatures, TermBlocks
from nearkin.columns.kinds.base import FittedColumn, KindOptions
from nearkin.columns.kinds.image import ImageKind
from nearkin.columns.kinds.structured import (
    MetricCandidate,
    StructuredKind,
    expand_to_all_rows,
    set_null_rows,
)
from nearkin.columns.kinds.text import TextKind
from nearkin.columns.kinds.vector import VectorKind
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.images import IMAGE_SUFFIXES
lazy from nearkin.columns.features.coordinates import fit_coordinate_features
lazy from nearkin.data.pretrained.model import CachedFunction, EmbeddingModel
lazy from nearkin.distances import Metric
lazy from nearkin.distances.cosine import Cosine


@dataclass(frozen=True)
class EmbeddingOverride:
    """A value of `columns=` that names this kind and its model. None is the default model."""

    source: str | CachedFunction | None


class EmbeddingKind(StructuredKind):
    """Normalized values are structs with a `vector` and, unless they are images, the `text`."""

    name = "embedding"
    expected_cells = "text, the paths of image files, or arrays of pixels"
    has_variable_size = False

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        values, pixel_range = column.distinct_sample, {}
        if isinstance(values.dtype, pl.Struct) and "vector" in values.struct.fields:  # A model's stored rows.
            is_image = "text" not in values.struct.fields
        elif values.dtype.is_nested():
            is_image, pixel_range = True, ImageKind().find_pixel_range(column.values.drop_nulls())
        else:
            paths = self.convert_to_text(values).to_list()
            is_image = 2 * sum(path.lower().endswith(IMAGE_SUFFIXES) for path in paths) > len(paths)
        model = EmbeddingModel.from_source(column.embedding_source, "image" if is_image else "text")
        return {"model": model, **pixel_range}

    def normalize_values(
        self, values: pl.Series, model: EmbeddingModel | None = None, **pixel_range: float
    ) -> pl.Series:
        assert model is not None
        if isinstance(values.dtype, pl.Struct):
            return values
        has_arrays = model.modality == "image" and values.dtype.is_nested()
        if not has_arrays:
            values = self.convert_to_text(values)
            values = set_null_rows(values, values.alias("").str.strip_chars() == "")
        present, present_mask = values.drop_nulls(), values.is_not_null().to_numpy()
        if not len(present):
            return values
        cells = ImageKind().convert_arrays(present, **pixel_range) if has_arrays else present.to_list()
        fields: dict[str, np.ndarray | pl.Series] = {
            "vector": expand_to_all_rows(model.encode_cells(cells, values.name), present_mask)
        }
        if model.modality == "text":
            fields["text"] = values
        return set_null_rows(pl.DataFrame(fields).to_struct(values.name), ~present_mask)

    def stores_values(self, column: FittedColumn) -> bool:
        return True

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("cosine on pretrained vectors", Cosine())

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        yield fit_coordinate_features(self, values)
        if "text" in values.struct.fields:
            yield from TextKind().fit_features(values.struct.field("text"), budget)

    def extract_coordinates(self, values: pl.Series) -> np.ndarray:
        """Return unit vectors, since the distance too ignores their lengths."""
        vectors = self.extract_items(values).astype(np.float64)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(float).tiny)

    def extract_terms(self, values: pl.Series, term_options: dict[str, int]) -> TermBlocks:
        return TextKind().extract_terms(values.struct.field("text"), term_options)

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        return VectorKind().adapt_metric(metric, values)

    def extract_items(self, values: pl.Series, **_: object) -> np.ndarray:
        return values.struct.field("vector").to_numpy()
