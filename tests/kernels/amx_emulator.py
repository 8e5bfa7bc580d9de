"""AMX's tile instructions in NumPy, so that the code around them can be tested on any CPU."""

import ctypes
import threading

import numpy as np
from llvmlite import ir

from nearkin.kernels import amx, cpu

I64 = ir.IntType(64)
_thread_state = threading.local()


def _view_memory(address, row_count, stride):
    flat = np.ctypeslib.as_array((ctypes.c_int8 * ((row_count - 1) * stride + 64)).from_address(address))
    return np.lib.stride_tricks.as_strided(flat, (row_count, 64), (stride, 1))


def _load_configuration(address, *_):
    (table,) = _view_memory(address, 1, 0)
    assert table[0] == 1 and not table[1:16].any() and not table[32:48].any() and not table[56:].any()
    row_counts, row_bytes = table[48:56], table[16:32].view(np.uint16)
    _thread_state.tiles = [np.zeros(shape, np.int8) for shape in zip(row_counts, row_bytes, strict=True)]


def _release_tiles(*_):
    del _thread_state.tiles


def _clear_tile(tile, *_):
    _thread_state.tiles[tile][:] = 0


def _load_tile(tile, address, stride):
    _thread_state.tiles[tile][:] = _view_memory(address, 16, stride)


def _store_tile(tile, address, stride):
    _view_memory(address, 16, stride)[:] = _thread_state.tiles[tile]


def _accumulate_products(sums, first, second):
    assert len({sums, first, second}) == 3
    a, b = (_thread_state.tiles[tile].astype(np.int32).reshape(16, 16, 4) for tile in (first, second))
    _thread_state.tiles[sums].view(np.int32)[:] += np.einsum("mkb,knb->mn", a, b)


_make_callback = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
_CALLBACKS = {
    "ldtilecfg": _make_callback(_load_configuration),
    "tilerelease": _make_callback(_release_tiles),
    "tilezero": _make_callback(_clear_tile),
    "tileloadd64": _make_callback(_load_tile),
    "tilestored64": _make_callback(_store_tile),
    "tdpbssd": _make_callback(_accumulate_products),
}


def _emit_callback(emitter, name, *operands):
    def to_i64(operand):
        if isinstance(operand, int):
            return I64(operand)
        return emitter.builder.ptrtoint(operand, I64) if operand.type.is_pointer else operand

    address = I64(ctypes.cast(_CALLBACKS[name], ctypes.c_void_p).value)
    function = emitter.builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer())
    emitter.builder.call(function, [to_i64(operand) for operand in (*operands, 0, 0, 0)[:3]])


def install_emulator():
    """The kernels then contain this process's addresses, so the process needs its own cache directory."""
    amx._emit_instruction, cpu.can_use_amx = _emit_callback, lambda: True
