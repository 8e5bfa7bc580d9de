"""A kernel's entry point passes each kind of argument and result, and never runs on another type."""

import pickle
import sys
from typing import NamedTuple

import numpy as np
import pytest

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.static import StaticValue


class Operands(NamedTuple):
    values: np.ndarray
    factor: float


class SwappedOperands(NamedTuple):
    factor: float
    values: np.ndarray


class Options(NamedTuple):
    offset: int


@Kernel
def scale_last_value(operands, options):
    return operands.values.flat[operands.values.size - 1] * operands.factor + options.offset


@Kernel
def return_argument(value):
    return value


@jit_inline
def add_one(value):
    return value + 1


def test_kernel_with_alternating_argument_types_matches_python():
    values, options = np.arange(200, 206), StaticValue(Options(1))
    calls = [
        *((Operands(values.astype(dtype), 2), options) for dtype in ("i8", "f8", "f4", "u1", "i1")),
        (Operands(values.reshape(2, 3), 2), options),
        (Operands(values, 0.5), options),
        (SwappedOperands(2, values), options),
        (Operands(values, 2), StaticValue(Options(7))),
        pickle.loads(pickle.dumps((Operands(values, 2), options))),
    ]
    for operands, options in calls * 2:
        expected = operands.values.ravel()[-1].item() * operands.factor + options.value.offset
        assert scale_last_value(operands, options) == expected


@pytest.mark.parametrize(
    "value", [None, True, -(2**63), 0.1, np.float32(0.1), np.uint64(2**64 - 1), (), (1, 2), (1, (0.5, False))]
)
def test_kernel_returning_its_argument_preserves_the_value(value):
    assert return_argument(value) == value


def test_kernel_with_a_read_only_memory_map_reads_it(tmp_path):
    np.save(tmp_path / "values.npy", np.arange(6))
    values = np.load(tmp_path / "values.npy", mmap_mode="r")
    assert scale_last_value(Operands(values, 2), StaticValue(Options(1))) == 11


@pytest.mark.parametrize(
    "values", [np.arange(6)[::2], np.arange(6).astype(np.dtype(np.int64).newbyteorder()), [1], "text"]
)
def test_kernel_with_an_unsupported_argument_raises_type_error(values):
    options = StaticValue(Options(1))
    scale_last_value(Operands(np.arange(6), 2), options)
    with pytest.raises(TypeError, match="kernel"):
        scale_last_value(Operands(values, 2), options)


def test_kernel_with_an_integer_above_int64_raises_overflow_error():
    with pytest.raises(OverflowError):
        return_argument(2**64)


def test_kernel_returning_an_array_raises_type_error():
    with pytest.raises(TypeError, match="must return None or numbers"):
        return_argument(np.zeros(1))


def test_kernel_that_raises_reports_its_name():
    @Kernel
    def check_positive(value):
        if value <= 0:
            raise ValueError

    check_positive(1)
    with pytest.raises(RuntimeError, match="check_positive"):
        check_positive(0)


def test_kernel_calls_leave_reference_counts_unchanged():
    values, options = np.arange(6), StaticValue(Options(1))
    operands = Operands(values, 2)
    scale_last_value(operands, options)
    expected = [sys.getrefcount(value) for value in (values, operands, options)]
    for _ in range(10):
        scale_last_value(operands, options)
    assert [sys.getrefcount(value) for value in (values, operands, options)] == expected


def test_jit_function_called_from_python_raises_type_error():
    with pytest.raises(TypeError, match="add_one can only be called from a kernel"):
        add_one(1)
