"""A `TermMetric` as expression trees: all that a CPU or GPU code generator needs to know about it."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.distances.term_metric import TermMetric, get_accumulator_count
from nearkin.distances.tracing import Expression, trace_function

# Relative to an addition.
_OPERATION_COSTS = {"divide": 14, "sqrt": 24} | dict.fromkeys(
    ["power", "exp", "log", "sin", "cos", "arcsin"], 400
)


class Reduction(NamedTuple):
    """`finalize(*totals, *extras)`, where each total reduces one of `terms(a, b, *extras, *parameters)`."""

    terms: tuple[Expression, ...]
    combine: str  # "add" or "maximum"
    finalize: Expression
    parameter_count: int
    accumulator_count: int

    @property
    def cost(self) -> int:
        """The approximate number of vector instructions for one column."""
        return len(self.terms) + sum(
            _OPERATION_COSTS.get(operation, 1) for operation in self._list_operations()
        )

    @property
    def is_limited_by_additions(self) -> bool:
        """Whether one column takes more additions and subtractions than multiplications."""
        counts = Counter(self._list_operations())
        return (
            self.combine == "add"
            and len(self.terms) + counts["add"] + counts["subtract"] > counts["multiply"]
        )

    def _list_operations(self) -> list[str]:
        visited: set[Expression] = set()
        pending = list(self.terms)
        while pending:
            expression = pending.pop()
            if expression.operation not in ("input", "constant") and expression not in visited:
                visited.add(expression)
                pending += expression.operands
        return [expression.operation for expression in visited]


class Prefilter(NamedTuple):
    """A row is too far if `reduction` exceeds `to_reduced_bound(bound)`.

    Otherwise `recover_distance(reduction)` is its exact distance, or NaN if that must be computed in full.
    """

    reduction: Reduction
    to_reduced_bound: tuple[Expression, ...]
    recover_distance: tuple[Expression, ...]


class Formula(NamedTuple):
    """The distance is `exact`. If that is NaN and `needs_rescaling`, it is `rescaled` instead.

    The one extra argument of `rescaled` is the result of `max_difference`. `row_prefilter` applies to encoded
    rows, and `embedding_prefilter` to the result of `TermMetric.embed_rows`.
    """

    exact: Reduction
    needs_rescaling: bool
    max_difference: Reduction
    rescaled: Reduction
    row_prefilter: Prefilter
    embedding_prefilter: Prefilter


def trace_formula(metric: TermMetric, column_count: int) -> Formula:
    """Trace `metric`. Its column parameters remain arguments, so that new weights need no new kernel."""
    parameter_count = len(metric.get_column_parameters(column_count))

    def trace_reduction(
        compute_term: Callable[..., object],
        combine: np.ufunc,
        finalize: Callable[..., object],
        extra_count: int = 0,
    ) -> Reduction:
        terms = trace_function(compute_term, 2 + extra_count + parameter_count)
        (result,) = trace_function(finalize, len(terms) + extra_count)
        return Reduction(
            terms, combine.__name__, result, parameter_count, get_accumulator_count(column_count)
        )

    exact = trace_reduction(metric.compute_term, metric.combine_ufunc, metric.finalize_distance)
    reduced = trace_reduction(
        metric.compute_reduced_term, metric.combine_ufunc, metric.finalize_reduced_distance
    )
    identity = trace_function(lambda value: value, 1)
    embedding_prefilter = Prefilter(
        reduced,
        trace_function(metric.to_reduced_bound, 1),
        identity if reduced == exact else trace_function(metric.recover_distance, 1),
    )
    row_prefilter = Prefilter(exact, identity, identity) if metric.has_embedding else embedding_prefilter
    if rescaling := metric.get_rescaling():
        max_difference = trace_reduction(rescaling.compute_difference, np.maximum, lambda total: total)
        rescaled = trace_reduction(rescaling.compute_term, np.add, rescaling.finalize_distance, extra_count=1)
    else:  # kernels never run these, but must still compile them
        max_difference = rescaled = trace_reduction(lambda *_: 0, np.add, lambda *_: 0)
    return Formula(exact, rescaling is not None, max_difference, rescaled, row_prefilter, embedding_prefilter)
