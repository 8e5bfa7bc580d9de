"""The types of a kernel's arguments, described without Numba."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.static import StaticValue


class ArrayType(NamedTuple):
    """A C-contiguous array. Read-only and memory-mapped arrays share the machine code of ordinary ones."""

    dtype: np.dtype
    ndim: int


class ScalarType(NamedTuple):
    """A number, or None if `dtype` is None."""

    python_class: type
    dtype: np.dtype | None


class TupleType(NamedTuple):
    python_class: type
    elements: tuple["ArgumentType", ...]


type ArgumentType = ArrayType | ScalarType | TupleType | StaticValue

_DTYPES_BY_CLASS = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64)}


def describe_argument(value: object) -> ArgumentType:
    """Return the type of `value`, or raise `TypeError` if no kernel can take it."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.dtype.kind in "biuf" and value.dtype.isnative):
            raise TypeError(
                "A kernel's arrays must be C-contiguous and hold numbers in native byte order; "
                f"got dtype {value.dtype}, shape {value.shape} and strides {value.strides}."
            )
        return ArrayType(value.dtype, value.ndim)
    if isinstance(value, StaticValue):
        return value
    if isinstance(value, tuple):
        return TupleType(type(value), tuple(map(describe_argument, value)))
    if isinstance(value, np.bool | np.integer | np.floating):
        return ScalarType(type(value), value.dtype)
    if value is None:
        return ScalarType(type(None), None)
    for python_class, dtype in _DTYPES_BY_CLASS.items():
        if isinstance(value, python_class):
            return ScalarType(type(value), dtype)
    raise TypeError(
        f"A kernel takes arrays, numbers, None, static values and tuples; got {type(value).__name__}."
    )


def list_guards(argument_type: ArgumentType) -> list[object]:
    """Return what an entry point compares an argument and its elements with, in depth-first order.

    That is the argument's class, or for a static value the object itself.
    """
    match argument_type:
        case TupleType(python_class, elements):
            return [python_class, *(guard for element in elements for guard in list_guards(element))]
        case ScalarType(python_class):
            return [python_class]
        case ArrayType():
            return [np.ndarray]
    return [argument_type]
