"""Encode queries for a table that measures one column of vectors, without converting them to a table.

The conversion takes longer than a search of 100,000 rows. The features are the same either way.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin.columns.structured_parts import StructuredPart
from nearkin.data import InputLike
from nearkin.distances.composite import CompositeItems
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.fixed_metric import FixedMetricEncoder
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.table_index.queries import find_vector_column


class VectorQueryEncoder(NamedTuple):
    name: str
    width: int
    part: StructuredPart

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self | None:
        """Return None unless `encoder` measures only a named column of vectors."""
        schema, column = encoder.schema, find_vector_column(encoder.schema)
        if not (schema and column and schema.has_names and len(schema.used_columns) == 1):
            return None
        assert isinstance(encoder, WeightedEncoder | FixedMetricEncoder)
        parts = (encoder.scaler if isinstance(encoder, WeightedEncoder) else encoder).structured_parts
        assert parts is not None
        return cls(column.name, column.options["width"], parts.parts[0])

    def extract_features(self, queries: InputLike) -> FeatureMatrix | None:
        """Return None unless `queries` are an array of finite floats, or a dict with one such vector."""
        vectors = queries
        if isinstance(queries, dict):
            vectors = queries.get(self.name)
            if (
                isinstance(vectors, list)
                and len(vectors) == self.width
                and set(map(type, vectors)) == {float}
            ):
                vectors = np.array(vectors)
            if not isinstance(vectors, np.ndarray) or vectors.ndim != 1:
                return None
        if type(vectors) is not np.ndarray or vectors.dtype not in (np.float32, np.float64):
            return None
        vectors = np.atleast_2d(vectors)
        if vectors.shape[1:] != (self.width,) or not len(vectors) or not np.isfinite(vectors).all():
            return None
        items = self.part.metric.encode_items(vectors, f"column {self.name!r}")
        is_missing = np.zeros((len(vectors), 1), bool)
        numbers = np.empty((len(vectors), 0), np.float32)
        return FeatureMatrix(numbers, CompositeItems((items,), is_missing), blank_part_mask=is_missing)
