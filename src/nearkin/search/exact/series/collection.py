"""The collection of series."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.distances.dtw import DTW
from nearkin.distances.ragged import RaggedArray
from nearkin.search.exact.ragged.collection import RaggedCollection

if TYPE_CHECKING:
    from nearkin.search.exact.series.scan import SeriesScan


class SeriesCollection(RaggedCollection):
    """The values have a row for each time step and a column for each channel."""

    metric: DTW
    value_dtypes = (np.float64,)

    def build_method(self, items: RaggedArray) -> "SeriesScan":
        from nearkin.search.exact.series.scan import SeriesScan

        return SeriesScan(items, self.metric)

    def estimate_numpy_cost(self, query_length: float, item_length: float) -> float:
        antidiagonal_count = query_length + item_length
        return 20_000 * antidiagonal_count + 50 * self.estimate_kernel_cost(query_length, item_length)

    def estimate_kernel_cost(self, query_length: float, item_length: float) -> float:
        window, channel_count = self.metric.window, self.items.values.shape[1]
        band_width = item_length if window is None else min(item_length, 2 * window + 1)
        return 20 + query_length * (8 + band_width) * channel_count / 10

    def compute_lower_bounds(self, queries: RaggedArray) -> np.ndarray:
        return self.build_method(self.items).compute_lower_bounds(queries)

    def has_valid_values(self, items: RaggedArray) -> bool:
        return items.values.ndim == 2 and bool(items.lengths.all())
