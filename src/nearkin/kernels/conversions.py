"""Intrinsics that convert the lanes of a SIMD vector."""

from __future__ import annotations

from llvmlite import ir

from nearkin.kernels.emitter import F32, Emitter, TypedIntrinsic, make_lowering
from nearkin.kernels.lazy_numba import Context, intrinsic, types
from nearkin.kernels.simd import numba_types


@intrinsic
def convert_to_float32(context: Context, vector: numba_types.SimdVectorType) -> TypedIntrinsic:
    """Convert a vector of unsigned integers."""

    def emit_body(emitter: Emitter) -> ir.Value:
        return emitter.builder.uitofp(emitter.arguments[0], ir.VectorType(F32, vector.lane_count))

    return numba_types.SimdVectorType(types.float32, vector.lane_count)(vector), make_lowering(emit_body)
