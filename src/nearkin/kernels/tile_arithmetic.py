"""Each tile's instructions: how one step adds to its accumulators, and how those become 32-bit scores."""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding, ir

from nearkin.kernels.emitter import I8, I16, I32, I64, Emitter, make_constant


def reinterpret_lanes(emitter: Emitter, vector: ir.Value, element_type: ir.IntType) -> ir.Value:
    lane_count = vector.type.count * vector.type.element.width // element_type.width
    return emitter.builder.bitcast(vector, ir.VectorType(element_type, lane_count))


def _split_lanes(
    emitter: Emitter, vector: ir.Value, element_type: ir.IntType, signed: bool = False
) -> tuple[ir.Value, ir.Value]:
    """Return the low and the high half of each `element_type` lane, each extended to the full lane."""
    builder, vector = emitter.builder, reinterpret_lanes(emitter, vector, element_type)
    half_width = make_constant(vector.type, element_type.width // 2)
    shift_right = builder.ashr if signed else builder.lshr
    return shift_right(builder.shl(vector, half_width), half_width), shift_right(vector, half_width)


def _compute_abs_differences(emitter: Emitter, rows: ir.Value, query: ir.Value) -> ir.Value:
    return emitter.builder.sub(
        emitter.call_intrinsic("umax", rows, query), emitter.call_intrinsic("umin", rows, query)
    )


def _accumulate_vnni(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    if binding.llvm_version_info < (22,):
        rows, query = reinterpret_lanes(emitter, rows, I32), reinterpret_lanes(emitter, query, I32)
    return emitter.call_function(
        f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, rows, query
    )


def _accumulate_avx2(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    return emitter.builder.add(
        total, emitter.call_function("llvm.x86.avx2.pmadd.ub.sw", total.type, rows, query)
    )


def _widen_avx2(emitter: Emitter, total: ir.Value) -> ir.Value:
    return emitter.call_function(
        "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), total, make_constant(total.type, 1)
    )


def _accumulate_arm(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    """Use inline assembly: LLVM aborts on the intrinsic unless its own features include `dotprod`."""
    binding.initialize_native_asmparser()
    signature = ir.FunctionType(total.type, [total.type, rows.type, query.type])
    assembly = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"
    return emitter.builder.asm(signature, assembly, "=w,0,w,w", [total, rows, query], side_effect=False)


def _accumulate_portable(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    row_halves, query_halves = (_split_lanes(emitter, vector, I16, signed=True) for vector in (rows, query))
    return emitter.builder.add(
        total, emitter.builder.add(*map(emitter.builder.mul, row_halves, query_halves))
    )


def _accumulate_sad(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    name = "llvm.x86.avx2.psad.bw" if rows.type.count == 32 else "llvm.x86.avx512.psad.bw.512"
    return emitter.builder.add(total, emitter.call_function(name, total.type, rows, query))


def _accumulate_l1(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    halves = _split_lanes(emitter, _compute_abs_differences(emitter, rows, query), I16)
    return emitter.builder.add(total, emitter.builder.add(*halves))


def _accumulate_linf(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    return emitter.call_intrinsic("umax", total, _compute_abs_differences(emitter, rows, query))


def _widen_linf(emitter: Emitter, total: ir.Value) -> ir.Value:
    pair_maxima = emitter.call_intrinsic("umax", *_split_lanes(emitter, total, I16))
    return emitter.call_intrinsic("umax", *_split_lanes(emitter, pair_maxima, I32))


def _accumulate_common_bits(emitter: Emitter, total: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    common_bits = reinterpret_lanes(emitter, emitter.builder.and_(rows, query), total.type.element)
    return emitter.builder.add(total, emitter.call_intrinsic("ctpop", common_bits))


def _widen_by_sum(emitter: Emitter, total: ir.Value) -> ir.Value:
    """Sum each row's accumulators: four unsigned bytes, two signed 16-bit integers, or one wider integer."""
    if total.type.element == I8:
        total = emitter.builder.add(*_split_lanes(emitter, total, I16))
    if total.type.element == I16:
        return emitter.builder.add(*_split_lanes(emitter, total, I32, signed=True))
    return emitter.builder.trunc(total, ir.VectorType(I32, total.type.count))


class TileArithmetic(NamedTuple):
    accumulator_type: ir.IntType
    accumulate: Callable[[Emitter, ir.Value, ir.Value, ir.Value], ir.Value]
    widen: Callable[[Emitter, ir.Value], ir.Value] = _widen_by_sum  # to one 32-bit score for each row


ARITHMETIC_BY_TILE_NAME = {
    "vnni": TileArithmetic(I32, _accumulate_vnni),
    "avx2": TileArithmetic(I16, _accumulate_avx2, _widen_avx2),
    "arm": TileArithmetic(I32, _accumulate_arm),
    "portable": TileArithmetic(I16, _accumulate_portable),
    "sad": TileArithmetic(I64, _accumulate_sad),
    "l1": TileArithmetic(I16, _accumulate_l1),
    "linf": TileArithmetic(I8, _accumulate_linf, _widen_linf),
    "bits": TileArithmetic(I8, _accumulate_common_bits),
    "popcount": TileArithmetic(I32, _accumulate_common_bits),
}
