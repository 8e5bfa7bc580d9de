"""A thin layer over llvmlite, for writing vector code inside Numba intrinsics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from llvmlite import ir

from nearkin.distances.tracing import COMPARISONS, Expression
from nearkin.kernels.lazy_numba import cgutils, types

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

_BUILDER_METHODS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "negative": "fneg",
}
_LLVM_INTRINSICS = {"absolute": "fabs", "power": "pow"} | {
    name: name for name in ("sqrt", "exp", "log", "sin", "cos")
}
_PREDICATES = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "=="}

type Offset = int | ir.Value  # counted in elements: a Python int, or an i64 value
type Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
# What an intrinsic returns when Numba calls it with argument types. None rejects the types.
type TypedIntrinsic = tuple[Signature, Lowering] | None


def make_constant(value_type: ir.Type, value: float) -> ir.Constant:
    """Return `value` as a constant, in every lane if `value_type` is a vector type."""
    return ir.Constant(
        value_type, [value] * value_type.count if isinstance(value_type, ir.VectorType) else value
    )


def _to_i64(offset: Offset) -> ir.Value:
    return I64(offset) if isinstance(offset, int) else offset


class Emitter:
    """Emits the body of one intrinsic, whose argument values are `arguments`."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        self.context, self.builder, self.signature, self.arguments = context, builder, signature, arguments

    def get_array_argument(self, index: int) -> ArrayAccessor:
        return ArrayAccessor(self, self.signature.args[index], self.arguments[index])

    def get_tuple_argument(self, index: int) -> list[ir.Value]:
        return cgutils.unpack_tuple(self.builder, self.arguments[index], len(self.signature.args[index]))

    def make_result_tuple(self, values: Sequence[ir.Value]) -> ir.Value:
        return self.context.make_tuple(self.builder, self.signature.return_type, values)

    def call_function(self, name: str, result_type: ir.Type, *operands: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, function_type, name), operands
        )

    def call_intrinsic(self, name: str, *operands: ir.Value) -> ir.Value:
        """Call one of LLVM's portable intrinsics whose result has the type of the first operand."""
        value_type = operands[0].type
        if isinstance(value_type, ir.VectorType):
            suffix = f"v{value_type.count}{value_type.element.intrinsic_name}"
        else:
            suffix = value_type.intrinsic_name
        return self.call_function(f"llvm.{name}.{suffix}", value_type, *operands)

    def offset_pointer(self, pointer: ir.Value, offset: Offset) -> ir.Value:
        return self.builder.gep(pointer, [_to_i64(offset)])

    def to_byte_pointer(self, pointer: ir.Value) -> ir.Value:
        return self.builder.bitcast(pointer, I8.as_pointer())

    def load_unaligned(self, pointer: ir.Value, value_type: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, value_type.as_pointer()), align=1)

    def store_unaligned(self, value: ir.Value, pointer: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def broadcast_scalar(self, scalar: ir.Value, lane_count: int) -> ir.Value:
        single_lane = self.builder.insert_element(
            ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0)
        )
        return self.shuffle_lanes(single_lane, [0] * lane_count)

    def shuffle_lanes(
        self, first: ir.Value, lanes: Sequence[int], second: ir.Value | None = None
    ) -> ir.Value:
        """Return the listed lanes of `first`, or of the concatenation of `first` and `second`."""
        indices = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, second or first, indices)

    def concatenate_vectors(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """Concatenate a power-of-two number of vectors of one type."""
        if len(vectors) == 1:
            return vectors[0]
        middle = len(vectors) // 2
        low, high = self.concatenate_vectors(vectors[:middle]), self.concatenate_vectors(vectors[middle:])
        return self.shuffle_lanes(low, range(2 * low.type.count), high)

    def pack_mask(self, flags: ir.Value) -> ir.Value:
        """Return a vector of comparison results as the low bits of an i64."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def create_variable(self, initial_value: ir.Value) -> ir.Value:
        """Return a stack slot, which LLVM promotes to a register."""
        return cgutils.alloca_once_value(self.builder, initial_value)

    def update_variable(
        self, variable: ir.Value, operation: Callable[..., ir.Value], *operands: ir.Value
    ) -> None:
        """Emit `variable = operation(variable, *operands)`."""
        self.builder.store(operation(self.builder.load(variable), *operands), variable)

    @contextmanager
    def loop_over_range(self, start: Offset, stop: Offset, step: int = 1) -> Iterator[ir.Value]:
        """Emit the `with` block as the body of a loop, and yield the loop's index."""
        with cgutils.for_range_slice(self.builder, _to_i64(start), _to_i64(stop), I64(step)) as (index, _):
            yield index

    def evaluate_expressions(
        self, expressions: Sequence[Expression], inputs: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """Emit traced expressions on float64 scalars or vectors. No operation is fused or reordered."""
        value_type = inputs[0].type
        emitted: dict[Expression, ir.Value] = {}

        def emit_expression(expression: Expression) -> ir.Value:
            operation, operands = expression
            if operation == "input":
                return inputs[operands[0]]
            if operation == "constant":
                return make_constant(value_type, operands[0])
            if expression not in emitted:
                emitted[expression] = self.apply_operation(operation, *map(emit_expression, operands))
            return emitted[expression]

        return [emit_expression(expression) for expression in expressions]

    def apply_operation(self, operation: str, *operands: ir.Value) -> ir.Value:
        """Emit one operation of a traced expression."""
        builder = self.builder
        if operation in _BUILDER_METHODS:
            return getattr(builder, _BUILDER_METHODS[operation])(*operands)
        if operation in _LLVM_INTRINSICS:
            return self.call_intrinsic(_LLVM_INTRINSICS[operation], *operands)
        zero, one = (make_constant(operands[0].type, value) for value in (0.0, 1.0))
        if operation in COMPARISONS:
            return builder.select(self._compare_floats(operation, *operands), one, zero)
        if operation == "where":
            return builder.select(self._compare_floats("not_equal", operands[0], zero), *operands[1:])
        if operation == "arcsin":
            return self._call_per_lane("asin", operands[0])
        # This form compiles to one instruction, which returns the second operand if either is NaN.
        comparison = {"minimum": "less", "maximum": "greater"}[operation]
        return builder.select(self._compare_floats(comparison, *operands), *operands)

    def _compare_floats(self, operation: str, left: ir.Value, right: ir.Value) -> ir.Value:
        if operation == "not_equal":
            return self.builder.fcmp_unordered("!=", left, right)
        return self.builder.fcmp_ordered(_PREDICATES[operation], left, right)

    def _call_per_lane(self, function_name: str, operand: ir.Value) -> ir.Value:
        if not isinstance(operand.type, ir.VectorType):
            return self.call_function(function_name, F64, operand)
        for lane in map(I32, range(operand.type.count)):
            result = self.call_function(function_name, F64, self.builder.extract_element(operand, lane))
            operand = self.builder.insert_element(operand, result, lane)
        return operand


class ArrayAccessor:
    """Emits accesses to a Numba array whose last axis is contiguous."""

    def __init__(self, emitter: Emitter, array_type: types.Array, value: ir.Value) -> None:
        fields = emitter.context.make_array(array_type)(emitter.context, emitter.builder, value)
        self._emitter, self.data = emitter, fields.data
        self._element_type = emitter.context.get_data_type(array_type.dtype)
        self.shape = cgutils.unpack_tuple(emitter.builder, fields.shape)
        self.strides = cgutils.unpack_tuple(emitter.builder, fields.strides)

    def get_address(self, *indices: Offset) -> ir.Value:
        """Return the address of an element. Omitted trailing indices are zero."""
        emitter, builder = self._emitter, self._emitter.builder
        address = emitter.to_byte_pointer(self.data)
        for index, stride in zip(indices, self.strides[:-1], strict=False):
            address = emitter.offset_pointer(address, builder.mul(_to_i64(index), stride))
        address = builder.bitcast(address, self._element_type.as_pointer())
        return emitter.offset_pointer(address, indices[-1]) if len(indices) == len(self.shape) else address

    def load_element(self, *indices: Offset) -> ir.Value:
        return self._emitter.builder.load(self.get_address(*indices))

    def load_vector(self, *indices: Offset, lane_count: int) -> ir.Value:
        """Load `lane_count` consecutive elements, starting at `indices`."""
        vector_type = ir.VectorType(self._element_type, lane_count)
        return self._emitter.load_unaligned(self.get_address(*indices), vector_type)

    def load_as_float64(self, *indices: Offset, lane_count: int | None = None) -> ir.Value:
        """Load one uint8, float32 or float64 element as a float64, or `lane_count` of them as a vector."""
        source_type, target_type = (
            scalar_type if lane_count is None else ir.VectorType(scalar_type, lane_count)
            for scalar_type in (self._element_type, F64)
        )
        builder, value = (
            self._emitter.builder,
            self._emitter.load_unaligned(self.get_address(*indices), source_type),
        )
        if self._element_type == F64:
            return value
        return (builder.fpext if self._element_type == F32 else builder.uitofp)(value, target_type)


def make_lowering(emit_body: Callable[[Emitter], ir.Value | None]) -> Lowering:
    """Adapt a function of an `Emitter` to the four arguments with which Numba calls a lowering."""
    return lambda context, builder, signature, arguments: emit_body(
        Emitter(context, builder, signature, arguments)
    )
