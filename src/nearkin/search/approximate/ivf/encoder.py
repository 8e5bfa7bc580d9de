"""Fit the quantizer that suits a metric, and encode rows and queries with it."""

from typing import Self

import numpy as np

from nearkin.distances import TermMetric
from nearkin.distances.term_metric import ClosedForm, ClosedFormKind
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import select_product_tile
from nearkin.search.approximate.ivf.query_codes import PackedRows, QueryCodes, QueryGroup
from nearkin.search.approximate.ivf.scaled_codes import Encoding, EstimateQuantizer
from nearkin.search.exact.dense.int8.panels import compute_initial_scores, pack_panels
from nearkin.search.exact.dense.int8.quantizers import MAX_CODE_SIZE, Normalizer, Quantizer, fit_quantizer
from nearkin.search.exact.dense.int8.scan import trace_threshold
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

PRODUCT_FORMS = (ClosedFormKind.L2, ClosedFormKind.INNER_PRODUCT)
SAMPLE_ROWS = 256


class QueryEncoder:
    """A quantizer, with its tile and threshold as kernel arguments.

    Of the threshold (A, B, C) for a distance, A is the query's weight, and C is the estimate that a row at
    that distance should have.

    Attributes
    ----------
    kernel_quantizer
        The quantizer, if the search kernel can apply it to queries by itself.
    """

    def __init__(self, metric: TermMetric, quantizer: Quantizer) -> None:
        self._metric, self.quantizer = metric, quantizer
        self.tile, self.threshold = StaticValue(quantizer.tile), trace_threshold(metric, quantizer)
        self.kernel_quantizer = quantizer if isinstance(quantizer, EstimateQuantizer) else None

    @classmethod
    def fit(cls, space: VectorSpace, rows: np.ndarray, form: ClosedForm) -> Self | None:
        """Fit on a sample of `rows`. Return None if they cannot be quantized."""
        metric, column_count = space.metric, space.column_count
        has_known_embedding = metric.has_unit_norm_embedding or not metric.has_embedding
        is_plain = has_known_embedding and not form.nominal_mask.any() and column_count <= MAX_CODE_SIZE
        if not (form.kind in PRODUCT_FORMS and is_plain):
            quantizer = fit_quantizer(space, rows)
            return cls(metric, quantizer) if quantizer else None
        normalizer = Normalizer(form, space.embed_rows(sample_rows(rows, SAMPLE_ROWS)))
        encoding = Encoding(
            normalizer.center, normalizer.column_scales, normalizer.unit, metric.has_unit_norm_embedding
        )
        tile, is_l2 = select_product_tile(column_count), form.kind == ClosedFormKind.L2
        return cls(metric, EstimateQuantizer(tile, encoding, column_count, is_l2))

    def with_encoding(self, encoding: Encoding, dimension: int) -> Self:
        """Return the encoder of the same tile and metric for other coordinates."""
        assert self.kernel_quantizer
        tile, is_l2 = self.kernel_quantizer.tile, self.kernel_quantizer.is_l2
        return type(self)(self._metric, EstimateQuantizer(tile, encoding, dimension, is_l2))

    def encode_queries(self, points: np.ndarray) -> QueryCodes:
        """`points` are embedded rows."""
        if self.kernel_quantizer:
            return self.kernel_quantizer.encode_queries(points)
        codes, stats = self.quantizer.quantize_queries(points)
        initial_scores = compute_initial_scores(self.quantizer.tile, codes)
        return QueryCodes(codes, initial_scores, np.ascontiguousarray(stats, np.float64))

    def pack_rows(self, space: VectorSpace, rows: np.ndarray) -> PackedRows:
        """Quantize all `rows`, which are in the coordinates of `space` but are not its items."""
        panels = pack_panels(space._replace(items=rows, thread_count=1), self.quantizer, np.arange(len(rows)))
        return PackedRows(panels.codes, panels.stats)

    def allocate_group(self) -> QueryGroup:
        return QueryGroup.allocate(self.quantizer.tile, self.quantizer.code_size)
