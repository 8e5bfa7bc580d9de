"""Kernel arguments that are known at compile time.

A `StaticValue` carries a Python value in its Numba type, and nothing at run time. Intrinsics read the value
to decide what code to emit. Inside a kernel its attributes are constants: integers, or static values in turn.
"""

from collections.abc import Hashable
from hashlib import blake2b

from nearkin.distances.term_metric import TermMetric, get_accumulator_count
from nearkin.kernels.formula import Formula, trace_formula

_instances: dict[tuple[type, str], "StaticValue"] = {}


class StaticValue[Value]:
    """Wraps a value that its `repr` fully identifies, such as a named tuple of numbers and strings.

    Equal values share one instance, which a kernel recognizes by its address.
    """

    value: Value
    name: str

    def __new__(cls, value: Value) -> "StaticValue[Value]":
        instance = super().__new__(cls)
        instance.value = value
        instance.name = "static_" + blake2b(repr(value).encode(), digest_size=10).hexdigest()
        return _instances.setdefault((type(value), instance.name), instance)

    def __reduce__(self) -> tuple[type, tuple[Value]]:
        return StaticValue, (self.value,)


_formulas_by_key: dict[Hashable, StaticValue[Formula]] = {}


def get_static_formula(metric: TermMetric, column_count: int) -> StaticValue[Formula]:
    """Return the traced metric as a kernel argument. Metrics with equal formula keys are traced only once."""
    if (formula_key := metric.get_formula_key()) is None:
        return StaticValue(trace_formula(metric, column_count))
    key = formula_key, len(metric.get_column_parameters(column_count)), get_accumulator_count(column_count)
    if key not in _formulas_by_key:
        _formulas_by_key[key] = StaticValue(trace_formula(metric, column_count))
    return _formulas_by_key[key]
