"""Inner products of 32 queries with 32 rows, in Intel's AMX tile registers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from llvmlite import ir

from nearkin.kernels.emitter import I8, I32, I64, ArrayAccessor, Emitter
from nearkin.kernels.lazy_numba import cgutils

REGISTER_ROWS, ROW_BYTES, STEP_BYTES = 16, 64, 4
BLOCK_SIZE = 2 * REGISTER_ROWS  # queries, and rows
SUM_REGISTERS, QUERY_REGISTERS, ROW_REGISTERS = ((0, 1), (2, 3)), (4, 5), (6, 7)

# The operand of `ldtilecfg`: palette 1, then each register's bytes per row (16 bits), then each one's row
# count.
_CONFIGURATION = [1] + [0] * 15 + [ROW_BYTES, 0] * 8 + [0] * 16 + [REGISTER_ROWS] * 8 + [0] * 8


def _emit_instruction(emitter: Emitter, name: str, *operands: ir.Value | int) -> None:
    """Emit an AMX instruction. An `int` operand is a register number."""
    arguments = [I8(operand) if isinstance(operand, int) else operand for operand in operands]
    emitter.call_function(f"llvm.x86.{name}", ir.VoidType(), *arguments)


def emit_register_configuration(emitter: Emitter, is_enabled: ir.Value) -> None:
    """Configure this thread's tile registers if `is_enabled`, and otherwise release them."""
    with emitter.builder.if_else(is_enabled) as (if_enabled, otherwise):
        with if_enabled:
            configuration = emitter.create_variable(ir.Constant(ir.VectorType(I8, 64), _CONFIGURATION))
            _emit_instruction(emitter, "ldtilecfg", emitter.to_byte_pointer(configuration))
        with otherwise:
            _emit_instruction(emitter, "tilerelease")


def emit_scores(emitter: Emitter, panel: ArrayAccessor, queries: ArrayAccessor) -> Iterator[ir.Value]:
    """Return, for each query, a vector of its inner products with the panel's rows."""
    builder, quadrants = emitter.builder, list(product(range(2), repeat=2))
    for i, j in quadrants:
        _emit_instruction(emitter, "tilezero", SUM_REGISTERS[i][j])
    with emitter.loop_over_range(0, queries.shape[1], ROW_BYTES) as column:
        for half in range(2):
            query_address = queries.get_address(half * REGISTER_ROWS, column)
            row_address = panel.get_address(builder.mul(column, I64(BLOCK_SIZE)))
            row_address = emitter.offset_pointer(row_address, half * ROW_BYTES)
            _emit_instruction(
                emitter, "tileloadd64", QUERY_REGISTERS[half], query_address, queries.strides[0]
            )
            _emit_instruction(
                emitter, "tileloadd64", ROW_REGISTERS[half], row_address, I64(BLOCK_SIZE * STEP_BYTES)
            )
        for i, j in quadrants:
            _emit_instruction(emitter, "tdpbssd", SUM_REGISTERS[i][j], QUERY_REGISTERS[i], ROW_REGISTERS[j])
    sums = cgutils.alloca_once(builder, I32, size=BLOCK_SIZE * BLOCK_SIZE)
    sums.align = ROW_BYTES
    for i, j in quadrants:
        address = emitter.to_byte_pointer(emitter.offset_pointer(sums, (i * BLOCK_SIZE + j) * REGISTER_ROWS))
        _emit_instruction(emitter, "tilestored64", SUM_REGISTERS[i][j], address, I64(BLOCK_SIZE * 4))
    return (
        emitter.load_unaligned(
            emitter.offset_pointer(sums, query * BLOCK_SIZE), ir.VectorType(I32, BLOCK_SIZE)
        )
        for query in range(BLOCK_SIZE)
    )
