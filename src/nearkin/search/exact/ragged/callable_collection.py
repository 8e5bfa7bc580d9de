"""The collection of sparse rows under a user's function."""

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.search.exact.ragged.collection import RaggedCollection


class CallableCollection(RaggedCollection):
    """Measures every pair in Python, since no kernel can call the function."""

    value_dtypes = (np.int64,)

    def _should_use_kernels(self, queries: RaggedArray, pair_count: int) -> bool:
        return False
