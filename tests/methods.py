"""Force a search of any size to use a given method, as otherwise only a large one would."""

from contextlib import contextmanager
from math import inf
from unittest import mock

import nearkin as nk
from nearkin.search.core import compilation
from nearkin.search.exact.dense import planner, segments

METHODS = ("numpy", "direct", *planner.METHOD_PLANNERS)
SCAN_METHODS = tuple(method for method in METHODS if method != "kdtree")  # These need no monotone metric.


@contextmanager
def force_method(method):
    """Yield an `Index` factory. Inside the block, its indexes use `method` wherever that applies."""

    def choose_forced_plan(space, rows, workload):
        plan = method != "direct" and planner.METHOD_PLANNERS[method](space, rows, workload, inf)
        return plan or planner.plan_direct_scan(space, rows, workload)

    max_terms = inf if method == "numpy" else 0
    choose_plan = planner.choose_plan if method in ("numpy", "kdtree") else choose_forced_plan
    with (
        mock.patch.multiple(compilation, MAX_CUMULATIVE_TERMS=max_terms, MAX_NUMPY_TERMS=max_terms),
        mock.patch.object(segments, "choose_plan", choose_plan),
    ):
        method_option = "kdtree" if method == "kdtree" else "auto"
        yield lambda *arguments, **options: nk.Index(*arguments, method=method_option, **options)
