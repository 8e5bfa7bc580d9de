"""Generate the function through which Python calls a compiled kernel.

It is a `METH_FASTCALL` built-in whose `self` is the tuple of `arguments.list_guards`. It returns
`NotImplemented` if an argument has another type than the kernel was compiled for. Otherwise it reads arrays
and tuples directly from their C structures, and runs the kernel without the GIL. Numba's own wrapper needs
Numba's C extensions, and leaves the type check to a dispatcher that is slow for named tuples.
"""

import ctypes
import sys
from itertools import count

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.funcdesc import FunctionDescriptor

from nearkin.kernels.arguments import ArgumentType, ArrayType, ScalarType, TupleType
from nearkin.kernels.emitter import I1, I8, I32, I64
from nearkin.kernels.linker import METHOD_DEFINITION_SYMBOL
from nearkin.kernels.numba_types import StaticType

POINTER = I8.as_pointer()
POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
METH_FASTCALL = 0x80
NPY_ARRAY_C_CONTIGUOUS = 1
SWAPPED_BYTE_ORDER = ">" if sys.byteorder == "little" else "<"

# Byte offsets in CPython's objects, and in the public structures of NumPy 2's ABI.
HEADER_BYTES = object.__basicsize__
OBJECT_CLASS = HEADER_BYTES - POINTER_BYTES
TUPLE_LENGTH, TUPLE_ITEMS = HEADER_BYTES, tuple.__basicsize__
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, _ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = (
    HEADER_BYTES + field * POINTER_BYTES for field in range(7)
)
DTYPE_KIND, DTYPE_BYTE_ORDER, DTYPE_ITEMSIZE = (HEADER_BYTES + offset for offset in (8, 10, 24))


def to_numba_type(argument_type: ArgumentType) -> types.Type:
    match argument_type:
        case ArrayType(dtype, ndim):
            return types.Array(from_dtype(dtype), ndim, "C")
        case ScalarType(_, dtype):
            return types.none if dtype is None else from_dtype(dtype)
        case TupleType(python_class, elements):
            return types.BaseTuple.from_types(list(map(to_numba_type, elements)), python_class)
    return StaticType(argument_type.value)


def build_entry_point_module(
    context: BaseContext, kernel: FunctionDescriptor, signature: TupleType
) -> ir.Module:
    """Return a module that exports the `PyMethodDef` of an entry point to `kernel`."""
    module = context.create_module("entry_point")
    function = ir.Function(module, ir.FunctionType(POINTER, [POINTER, POINTER, I64]), "entry_point")
    _EntryPointEmitter(context, function).emit_body(kernel, signature)
    name = context.insert_const_string(module, kernel.qualname)
    fields = ir.Constant.literal_struct([name, function, I32(METH_FASTCALL), POINTER(None)])
    ir.GlobalVariable(module, fields.type, METHOD_DEFINITION_SYMBOL).initializer = fields
    return module


def _load_field(builder: ir.IRBuilder, address: ir.Value, offset: int, field_type: ir.Type) -> ir.Value:
    return builder.load(builder.bitcast(builder.gep(address, [I64(offset)]), field_type.as_pointer()))


def _define_array_check(module: ir.Module) -> ir.Function:
    """Define `is_matching_array(value, ndarray, ndim, kind, itemsize)`, which every array calls."""
    function = ir.Function(module, ir.FunctionType(I1, [POINTER, POINTER, I32, I8, I64]), "is_matching_array")
    function.attributes.add("noinline")
    builder, (value, array_class, ndim, kind, itemsize) = (
        ir.IRBuilder(function.append_basic_block()),
        function.args,
    )
    is_subtype = cgutils.get_or_insert_function(
        module, ir.FunctionType(I32, [POINTER] * 2), "PyType_IsSubtype"
    )
    is_array = builder.call(is_subtype, [_load_field(builder, value, OBJECT_CLASS, POINTER), array_class])
    with builder.if_then(cgutils.is_null(builder, is_array)):
        builder.ret(I1(0))
    dtype, flags = (
        _load_field(builder, value, ARRAY_DTYPE, POINTER),
        _load_field(builder, value, ARRAY_FLAGS, I32),
    )
    is_match = builder.icmp_signed("!=", builder.and_(flags, I32(NPY_ARRAY_C_CONTIGUOUS)), I32(0))
    for address, offset, predicate, expected in (
        (value, ARRAY_NDIM, "==", ndim),
        (dtype, DTYPE_KIND, "==", kind),
        (dtype, DTYPE_ITEMSIZE, "==", itemsize),
        (dtype, DTYPE_BYTE_ORDER, "!=", I8(ord(SWAPPED_BYTE_ORDER))),
    ):
        actual = _load_field(builder, address, offset, expected.type)
        is_match = builder.and_(is_match, builder.icmp_signed(predicate, actual, expected))
    builder.ret(is_match)
    return function


class _EntryPointEmitter:
    def __init__(self, context: BaseContext, function: ir.Function) -> None:
        self._context, self._builder = context, ir.IRBuilder(function.append_basic_block())
        self._guards, self._arguments, self._argument_count = function.args
        self._guard_indices = count(1)  # The first guard is the class of the argument tuple.
        self._api = context.get_python_api(self._builder)
        self._is_matching_array = _define_array_check(function.module)
        self._mismatch_block = function.append_basic_block()
        with self._builder.goto_block(self._mismatch_block):
            not_implemented = self._api.get_c_object("_Py_NotImplementedStruct")
            self._api.incref(not_implemented)
            self._builder.ret(not_implemented)

    def emit_body(self, kernel: FunctionDescriptor, signature: TupleType) -> None:
        context, builder, api = self._context, self._builder, self._api
        values = self._unpack_elements(self._arguments, 0, self._argument_count, signature)
        callee_type = context.call_conv.get_function_type(kernel.restype, kernel.argtypes)
        callee = ir.Function(builder.module, callee_type, kernel.llvm_func_name)
        thread_state = api.save_thread()
        status, result = context.call_conv.call_function(
            builder, callee, kernel.restype, kernel.argtypes, values, attrs=("noinline",)
        )
        api.restore_thread(thread_state)
        with builder.if_then(status.is_error, likely=False):
            api.err_set_string("PyExc_RuntimeError", f"The kernel {kernel.qualname} raised an exception.")
            builder.ret(api.get_null_object())
        with builder.if_then(status.is_none):
            api.return_none()
        result_type = kernel.restype.type if isinstance(kernel.restype, types.Optional) else kernel.restype
        if not _is_plain_result(result_type):
            raise TypeError(f"{kernel.qualname} must return None or numbers; got {result_type}.")
        builder.ret(api.from_native_value(result_type, result))

    def _require_match(self, is_match: ir.Value) -> None:
        next_block = self._builder.append_basic_block()
        self._builder.cbranch(is_match, next_block, self._mismatch_block)
        self._builder.position_at_end(next_block)

    def _unpack_elements(
        self, address: ir.Value, offset: int, length: ir.Value, tuple_type: TupleType
    ) -> list[ir.Value]:
        self._require_match(self._builder.icmp_signed("==", length, I64(len(tuple_type.elements))))
        return [
            self._unpack_value(
                _load_field(self._builder, address, offset + index * POINTER_BYTES, POINTER), element
            )
            for index, element in enumerate(tuple_type.elements)
        ]

    def _unpack_value(self, value: ir.Value, argument_type: ArgumentType) -> ir.Value:
        """Check the Python object `value` against its guard, and return it in Numba's representation."""
        context, builder, numba_type = self._context, self._builder, to_numba_type(argument_type)
        guard = _load_field(
            builder, self._guards, TUPLE_ITEMS + next(self._guard_indices) * POINTER_BYTES, POINTER
        )
        if isinstance(argument_type, ArrayType):
            dtype, ndim = argument_type
            expected = [guard, I32(ndim), I8(ord(dtype.kind)), I64(dtype.itemsize)]
            self._require_match(builder.call(self._is_matching_array, [value, *expected]))
            return self._unpack_array(value, dtype, numba_type)
        is_static = isinstance(numba_type, StaticType)
        actual = value if is_static else _load_field(builder, value, OBJECT_CLASS, POINTER)
        self._require_match(builder.icmp_unsigned("==", actual, guard))
        if isinstance(argument_type, TupleType):
            length = _load_field(builder, value, TUPLE_LENGTH, I64)
            elements = self._unpack_elements(value, TUPLE_ITEMS, length, argument_type)
            return context.make_tuple(builder, numba_type, elements)
        if is_static or numba_type == types.none:
            return context.get_dummy_value()
        number = self._api.to_native_value(numba_type, value)
        with builder.if_then(number.is_error, likely=False):
            builder.ret(self._api.get_null_object())
        return number.value

    def _unpack_array(self, value: ir.Value, dtype: np.dtype, array_type: types.Array) -> ir.Value:
        builder = self._builder
        array = self._context.make_array(array_type)(self._context, builder)
        shape, strides = (
            [
                _load_field(builder, _load_field(builder, value, field, POINTER), axis * POINTER_BYTES, I64)
                for axis in range(array_type.ndim)
            ]
            for field in (ARRAY_SHAPE, ARRAY_STRIDES)
        )
        data = _load_field(builder, value, ARRAY_DATA, array.data.type)
        self._context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=dtype.itemsize, meminfo=None
        )
        return array._getvalue()


def _is_plain_result(result_type: types.Type) -> bool:
    if isinstance(result_type, types.BaseAnonymousTuple):
        return all(map(_is_plain_result, result_type.types))
    return isinstance(result_type, types.Number | types.Boolean | types.NoneType)
