"""The Numba types of static values and SIMD vectors, and their operators. Imported only to compile."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

from nearkin.kernels.emitter import Emitter, make_lowering
from nearkin.kernels.static import StaticValue

# The builder method for each operator.
_FLOAT_OPERATORS = {"add": "fadd", "sub": "fsub", "mul": "fmul"}
_INTEGER_OPERATORS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "rshift": "lshr",
}
_PREDICATES = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}


class StaticType(types.Dummy):
    """The Numba type of a `StaticValue`."""

    def __init__(self, value: Any) -> None:
        self.value, self._static_value = value, StaticValue(value)
        super().__init__(self._static_value.name)

    @property
    def key(self) -> StaticValue:
        return self._static_value


register_model(StaticType)(models.OpaqueModel)
typeof_impl.register(StaticValue, lambda static_value, context: StaticType(static_value.value))


@infer_getattr
class _StaticAttributeTemplate(AttributeTemplate):
    key = StaticType

    def generic_resolve(self, static_type: StaticType, name: str) -> types.Type:
        value = getattr(static_type.value, name)
        return types.int64 if isinstance(value, int) else StaticType(value)


@lower_getattr_generic(StaticType)
def _lower_static_attribute(
    context: BaseContext, builder: ir.IRBuilder, static_type: StaticType, dummy: ir.Value, name: str
) -> ir.Value:
    value = getattr(static_type.value, name)
    return (
        context.get_constant(types.int64, int(value)) if isinstance(value, int) else context.get_dummy_value()
    )


class SimdVectorType(types.Type):
    def __init__(self, dtype: types.Number, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"{lane_count} lanes of {dtype}")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: SimdVectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def are_compatible(left: types.Type, right: types.Type) -> bool:
    return isinstance(left, SimdVectorType) and (right == left or isinstance(right, types.Number))


def get_vector_argument(emitter: Emitter, index: int, vector_type: SimdVectorType) -> ir.Value:
    """Return an argument, which is cast and broadcast to `vector_type` if it is a scalar."""
    value, value_type = emitter.arguments[index], emitter.signature.args[index]
    if isinstance(value_type, SimdVectorType):
        return value
    scalar = emitter.context.cast(emitter.builder, value, value_type, vector_type.dtype)
    return emitter.broadcast_scalar(scalar, vector_type.lane_count)


def get_operands(emitter: Emitter) -> tuple[ir.Value, ir.Value]:
    return emitter.arguments[0], get_vector_argument(emitter, 1, emitter.signature.args[0])


def compare_lanes(emitter: Emitter, predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    builder, dtype = emitter.builder, emitter.signature.args[0].dtype
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(predicate, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(predicate, left, right)


def _register_operator(name: str) -> None:
    def infer_result_type(left: types.Type, right: types.Type) -> types.Type | None:
        return (types.int64 if name in _PREDICATES else left) if are_compatible(left, right) else None

    def emit_body(emitter: Emitter) -> ir.Value:
        if name in _PREDICATES:
            return emitter.pack_mask(compare_lanes(emitter, _PREDICATES[name], *get_operands(emitter)))
        is_float = isinstance(emitter.signature.args[0].dtype, types.Float)
        method_name = (_FLOAT_OPERATORS if is_float else _INTEGER_OPERATORS)[name]
        return getattr(emitter.builder, method_name)(*get_operands(emitter))

    for operator_name in [name] if name in _PREDICATES else [name, "i" + name]:
        function = getattr(operator, f"__{operator_name}__")
        type_callable(function)(lambda context: infer_result_type)
        lower_builtin(function, SimdVectorType, types.Any)(make_lowering(emit_body))


for _name in (*_INTEGER_OPERATORS, *_PREDICATES):
    _register_operator(_name)

type_callable(operator.invert)(
    lambda context: lambda value: value if isinstance(value, SimdVectorType) else None
)
lower_builtin(operator.invert, SimdVectorType)(
    make_lowering(lambda emitter: emitter.builder.not_(*emitter.arguments))
)
