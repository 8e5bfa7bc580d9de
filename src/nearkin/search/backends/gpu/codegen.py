"""Generate Triton functions from traced expressions, which kernels then take as `constexpr` arguments."""

import linecache
from collections.abc import Sequence
from functools import cache
from hashlib import blake2b

import triton
import triton.language as tl
from triton.language.extra import libdevice

from nearkin.distances.tracing import Expression
from nearkin.kernels.formula import Formula, Reduction
from nearkin.search.backends.gpu.reductions import (
    combine_by_maximum,
    combine_by_sum,
    compute_distances,
    compute_distances_with_rescaling,
)

_COMPARISON_OPERATORS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_SOURCE_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "absolute": "tl.abs({0})",
    "minimum": "tl.where({0} < {1}, {0}, {1})",
    "maximum": "tl.where({0} > {1}, {0}, {1})",
    "where": "tl.where({0} != 0, {1}, {2})",
    "power": "libdevice.pow(*tl.broadcast({0}, {1}))",
    "arcsin": "libdevice.asin({0})",
    **{name: f"tl.{name}({{0}})" for name in ("sqrt", "exp", "log", "sin", "cos")},
    **{name: f"({{0}} {operator} {{1}}).to(tl.float64)" for name, operator in _COMPARISON_OPERATORS.items()},
}


@cache
def generate_distance_function(formula: Formula) -> triton.JITFunction:
    """Return `distance(reduce, operands)`, where `reduce` is one of the two traversals in `reductions`."""
    sources = _format_reduction("exact", formula.exact)
    if formula.needs_rescaling:
        sources += _format_reduction("max_difference", formula.max_difference)
        sources += _format_reduction("rescaled", formula.rescaled, extras=["extra"])
        call = "compute_distances_with_rescaling(reduce, operands, exact, max_difference, rescaled)"
    else:
        call = "compute_distances(reduce, operands, exact)"
    sources.append(_format_function("distance", ["reduce: tl.constexpr", "operands"], [f"return {call}"]))
    return _load_function("distance", sources)


@cache
def generate_scalar_function(expression: Expression, argument_count: int) -> triton.JITFunction:
    """Return `expression` as a function of float64 values."""
    inputs = [f"x{index}" for index in range(argument_count)]
    return _load_function(
        "evaluate", [_format_function("evaluate", inputs, _format_body(expression, inputs))]
    )


def _format_reduction(name: str, reduction: Reduction, extras: Sequence[str] = ()) -> list[str]:
    """Return the source of a function for each term, and of `name`, which reduces and finalizes them."""
    parameters = [f"tl.load(parameters + {row} * column_count)" for row in range(reduction.parameter_count)]
    sources, totals = [], []
    for index, term in enumerate(reduction.terms):
        body = _format_body(term, ["a", "b", *extras, *parameters])
        sources.append(
            _format_function(f"{name}_{index}", ["a", "b", "extra", "parameters", "column_count"], body)
        )
        totals.append(
            f"reduce({name}_{index}, {reduction.combine}, {reduction.accumulator_count}, operands, extra)"
        )
    body = _format_body(reduction.finalize, [*totals, *extras])
    return [*sources, _format_function(name, ["reduce: tl.constexpr", "operands", "extra"], body)]


def _format_body(result: Expression, inputs: Sequence[str]) -> list[str]:
    """Return one assignment for each distinct subexpression, and a return statement."""
    statements: list[str] = []

    @cache
    def assign_variable(expression: Expression) -> str:
        operation, operands = expression
        if operation == "input":
            value = inputs[operands[0]]
        elif operation == "constant":  # a bare literal would be a float32
            value = f'tl.full((), float("{operands[0]!r}"), tl.float64)'
        else:
            value = _SOURCE_TEMPLATES[operation].format(*map(assign_variable, operands))
        variable = f"v{len(statements)}"
        statements.append(f"{variable} = {value}")
        return variable

    result_variable = assign_variable(result)
    return [*statements, f"return {result_variable}"]


def _format_function(name: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    return "\n    ".join([f"@triton.jit\ndef {name}({', '.join(parameters)}):", *body]) + "\n"


def _load_function(name: str, sources: Sequence[str]) -> triton.JITFunction:
    """Execute `sources`, and return the function `name`. Triton reads its source through `linecache`."""
    source = "\n".join(sources)
    module_name = "formula_" + blake2b(source.encode(), digest_size=8).hexdigest()
    linecache.cache[module_name] = (len(source), None, source.splitlines(keepends=True), module_name)
    namespace = {  # every global name that the generated source uses
        "__name__": module_name,
        "triton": triton,
        "tl": tl,
        "libdevice": libdevice,
        "add": combine_by_sum,
        "maximum": combine_by_maximum,
        "compute_distances": compute_distances,
        "compute_distances_with_rescaling": compute_distances_with_rescaling,
    }
    exec(compile(source, module_name, "exec"), namespace)
    return namespace[name]
