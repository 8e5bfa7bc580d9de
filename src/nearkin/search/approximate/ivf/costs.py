"""The cost model of an inverted-file search, in the planner's unit: nanoseconds on one core.

Costs are computed from operation counts, not read from a clock, so the same rows always give the same index.
"""

from typing import NamedTuple

import numpy as np

from nearkin.search.exact.dense.int8.quantizers import Quantizer
from nearkin.search.exact.dense.method import Workload
from nearkin.search.exact.dense.planner import (
    HIGH_DIMENSION,
    choose_plan,
    plan_bit_sliced_scan,
    plan_direct_scan,
    plan_int8_scan,
)
from nearkin.search.exact.dense.space import VectorSpace

REFERENCE_WORKLOAD = Workload(query_count=1 << 20, k=10, queries_per_call=1 << 12)


def estimate_exact_cost(space: VectorSpace, rows: np.ndarray) -> float:
    """Return the cost of one exact query in the `REFERENCE_WORKLOAD`.

    On wide rows only the plain scans count. There a tree seldom prunes as well as the planner's probe
    suggests, and whatever speeds up the projected filter speeds up an inverted file more.
    """
    if space.column_count <= HIGH_DIMENSION:
        return choose_plan(space, rows, REFERENCE_WORKLOAD).query_nanoseconds
    plans = [
        planner(space, rows, REFERENCE_WORKLOAD, np.inf) for planner in (plan_int8_scan, plan_bit_sliced_scan)
    ]
    plans.append(plan_direct_scan(space, rows, REFERENCE_WORKLOAD))
    return min(plan.query_nanoseconds for plan in plans if plan)


class CostModel(NamedTuple):
    per_query: float
    per_scanned_row: float
    per_graph_row: float
    per_reranked_row: float
    exact_query: float  # from `estimate_exact_cost`

    @classmethod
    def from_quantizer(
        cls, quantizer: Quantizer, column_count: int, coarse_bytes: int, exact_query: float
    ) -> "CostModel":
        """`coarse_bytes` is the work of ranking the lists for one query, in bytes of scanned codes."""
        rate, code_size = quantizer.tile.bytes_per_nanosecond, quantizer.code_size
        return cls(
            per_query=600 + column_count + coarse_bytes / rate,
            per_scanned_row=1.3 * (0.04 + code_size / rate),
            per_graph_row=15 + code_size / 15,
            per_reranked_row=60 + column_count / 4,
            exact_query=exact_query,
        )

    def estimate_query(
        self, shortlist_size: int, scanned_rows: float, graph_rows: float, reranked_rows: float
    ) -> float:
        """The last term is for the shortlist, each of whose slots is rewritten a few times."""
        row_costs = (
            scanned_rows * self.per_scanned_row
            + graph_rows * self.per_graph_row
            + reranked_rows * self.per_reranked_row
        )
        return self.per_query + row_costs + shortlist_size**2 / 12

    def estimate_exact_query(self, k: int) -> float:
        """Exact search measures about two rows for each further neighbor."""
        return self.exact_query + 2 * max(0, k - REFERENCE_WORKLOAD.k) * self.per_reranked_row
