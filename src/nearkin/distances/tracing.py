"""Record a function of operators and NumPy ufuncs as an expression tree.

A distance is written once, for arrays. Called on `Symbol`s, the same code yields the expressions from which
the CPU and GPU kernels are generated.
"""

from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nearkin.errors import InputError

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "minimum", "maximum", "absolute"}
)
FUNCTIONS = frozenset({"sqrt", "power", "exp", "log", "sin", "cos", "arcsin"})
MAX_UNROLLED_EXPONENT = 1024

# An argument or result of traceable code: a float64 array, for which a `Symbol` stands in during tracing.
type Operand = np.ndarray


class Expression(NamedTuple):
    """A node of an expression tree.

    `operation` is "input" (the operand is an argument index), "constant" (a float), or "where" or the name of
    a ufunc (the operands are expressions). Every value is a float64: a comparison gives 0 or 1, and "where"
    treats any nonzero condition as true.
    """

    operation: str
    operands: tuple[Any, ...]


def compute_power(base: Operand, exponent: float) -> Operand:
    """Return `base ** exponent`, by products and a square root where possible: `pow` is 100 times slower."""
    if not (0 < exponent <= MAX_UNROLLED_EXPONENT and 2 * exponent % 1 == 0):
        return np.float_power(base, exponent)
    if exponent == 1:
        return base
    if exponent % 1:
        return np.sqrt(base) if exponent < 1 else compute_power(base, exponent - 0.5) * np.sqrt(base)
    half_power = compute_power(base, exponent // 2)
    return half_power * half_power * base if exponent % 2 else half_power * half_power


# Ufuncs that are rewritten in terms of the primitive operations.
_DERIVED_UFUNCS: dict[str, Callable[..., object]] = {
    "square": lambda x: x * x,
    "fabs": np.absolute,
    "isnan": lambda x: x != x,
    "sign": lambda x: (x > 0) - (x < 0),
    "invert": lambda x: x == 0,
    "bitwise_and": np.minimum,
    "bitwise_or": np.maximum,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
}


class Symbol(NDArrayOperatorsMixin):
    """A placeholder for a number, which records the operations applied to it."""

    def __init__(self, operation: str, *operands: Expression | int) -> None:
        self.expression = Expression(operation, operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: object) -> object:
        name = ufunc.__name__
        if method != "__call__" or options:
            raise _make_unsupported_error(f"{name} in place or as a reduction")
        if name in _DERIVED_UFUNCS:
            return _DERIVED_UFUNCS[name](*operands)
        if name == "power" and isinstance(operands[1], Real):
            return compute_power(operands[0], float(operands[1]))
        name = "power" if name == "float_power" else name
        if name not in COMPARISONS | ARITHMETIC | FUNCTIONS:
            raise _make_unsupported_error(f"np.{name}")
        return Symbol(name, *map(_to_expression, operands))

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        operands: tuple[object, ...],
        options: Mapping[str, object],
    ) -> "Symbol":
        if function is not np.where:
            raise _make_unsupported_error(f"np.{function.__name__}")
        return Symbol("where", *map(_to_expression, operands))

    def __bool__(self) -> bool:
        raise _make_unsupported_error("if, and, or, min or max")

    def __float__(self) -> float:
        raise _make_unsupported_error("the math module")


def trace_function(function: Callable[..., object], argument_count: int) -> tuple[Expression, ...]:
    """Call `function` on `argument_count` symbols, and return an expression for each result."""
    results = function(*(Symbol("input", index) for index in range(argument_count)))
    return tuple(map(_to_expression, results if isinstance(results, tuple) else (results,)))


def find_max_input_index(expression: Expression) -> int:
    """Return the highest index of an argument that `expression` reads, or 0 if it reads none."""
    operation, operands = expression
    if operation in ("input", "constant"):
        return operands[0] if operation == "input" else 0
    return max(map(find_max_input_index, operands))


def _to_expression(value: object) -> Expression:
    if isinstance(value, Symbol):
        return value.expression
    constant = np.asarray(value)
    if constant.ndim:
        raise _make_unsupported_error(f"an array constant (shape {constant.shape})")
    return Expression("constant", (float(constant),))


def _make_unsupported_error(feature: str) -> InputError:
    functions = ", ".join(sorted(FUNCTIONS | {"abs", "minimum", "maximum", "sign", "where"}))
    return InputError(
        f"A term cannot use {feature}. Write it with arithmetic, comparisons and NumPy's {functions}, "
        "or pass the whole distance as a function of two rows."
    )
