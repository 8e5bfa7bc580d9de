"""The 8-bit inner loops: a few queries against a panel of rows, in registers.

A tile computes an integer score for each pair, and immediately applies the test

    scale * score + threshold[0] * norm + threshold[1] * error + threshold[2] >= 0

in float32, where `scale`, `norm` and `error` belong to the row and `threshold` to the query. NaN passes.
`search.exact.dense.int8.quantizers` defines these numbers for each distance. The result has a bit for each
pair that passes: bit `query * tile.row_count + row` of a tuple of 64-bit words.

A panel holds `tile.step_bytes` bytes of each of its rows, then the next `step_bytes` bytes of each, and so
on. Queries are plain rows of bytes.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from llvmlite import ir

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels import amx, cpu
from nearkin.kernels.emitter import (
    I8,
    I16,
    I32,
    I64,
    ArrayAccessor,
    Emitter,
    TypedIntrinsic,
    make_constant,
    make_lowering,
)
from nearkin.kernels.lazy_numba import Context, intrinsic, types
from nearkin.kernels.tile_arithmetic import ARITHMETIC_BY_TILE_NAME, reinterpret_lanes

if TYPE_CHECKING:
    from nearkin.kernels.numba_types import StaticType

NEVER_WIDEN = 1 << 30
MIN_AMX_COLUMNS = 48  # narrower rows would be mostly padding
_THROUGHPUTS = {"amx": 1200, "vnni": 400, "avx2": 160, "arm": 200, "sad": 200, "popcount": 150, "linf": 100}
_TEST_NANOSECONDS = {16: 0.3, 32: 0.17, 64: 0.05}  # of one pair, by the bytes in a register


class Tile(NamedTuple):
    """One way to compute a score, and the block of pairs that fills the registers."""

    name: str
    row_count: int
    query_count: int
    register_bytes: int = 32
    step_bytes: int = 4  # of each row, consumed by one instruction
    widening_interval: int = NEVER_WIDEN  # steps after which narrow accumulators are added to 32-bit scores
    row_byte_offset: int = 0  # added to the rows' bytes, for instructions that take them unsigned
    max_row_code: int = 127
    wraps_int16: bool = False  # sums are modulo 2 ** 16, for bytes 0 and 1 of a step separately from 2 and 3

    @property
    def mask_word_count(self) -> int:
        return -(-self.row_count * self.query_count // 64)

    @property
    def wrapping_bytes(self) -> int:
        """The bytes of a row that share two sums modulo 2 ** 16, or 0 if sums do not wrap."""
        return self.wraps_int16 * self.widening_interval * self.step_bytes

    @property
    def bytes_per_nanosecond(self) -> int:
        """The approximate throughput on one core, in bytes of rows compared with one query."""
        return _THROUGHPUTS.get(self.name, 50)

    @property
    def row_alignment(self) -> int:
        """The length of a row of codes must be a multiple of this."""
        return amx.ROW_BYTES if self.name == "amx" else self.step_bytes

    def estimate_pair_nanoseconds(self, code_size: int, query_count: float) -> float:
        """Return the cost of testing one pair, if `query_count` queries share a pass over the rows."""
        padded_size = code_size + -code_size % self.row_alignment
        pair_cost = _TEST_NANOSECONDS[self.register_bytes] + padded_size / self.bytes_per_nanosecond
        return pair_cost * max(1, self.query_count / query_count)


AMX = Tile("amx", row_count=32, query_count=32, register_bytes=64)
VNNI_512 = Tile("vnni", row_count=32, query_count=8, register_bytes=64, row_byte_offset=128)
VNNI_256 = Tile("vnni", row_count=16, query_count=6, row_byte_offset=128)
# Not widening after each product doubles AVX2's throughput. 7-bit rows keep its pair sums from saturating.
AVX2 = Tile(
    "avx2",
    row_count=16,
    query_count=6,
    widening_interval=32,
    row_byte_offset=64,
    max_row_code=63,
    wraps_int16=True,
)
ARM_DOT = Tile("arm", row_count=16, query_count=4, register_bytes=16)
PORTABLE = Tile(
    "portable", row_count=8, query_count=4, register_bytes=16, widening_interval=32, wraps_int16=True
)


def select_product_tile(column_count: int) -> Tile:
    """Return the fastest tile whose score is the inner product of signed bytes."""
    if column_count >= MIN_AMX_COLUMNS and cpu.can_use_amx():
        return AMX
    tiles_by_feature = {"avx512vnni": VNNI_512, "avxvnni": VNNI_256, "avx2": AVX2, "dotprod": ARM_DOT}
    return next(
        (tile for feature, tile in tiles_by_feature.items() if feature in cpu.get_cpu_features()), PORTABLE
    )


def select_byte_tile(kind: ClosedFormKind) -> Tile:
    """Return the tile that scores unsigned bytes by L1 or L-infinity distance, or else by common bits."""
    features = cpu.get_cpu_features()
    register_bytes = 64 if "avx512bw" in features else 32 if "avx2" in features else 16
    if kind == ClosedFormKind.L1:
        if register_bytes > 16:
            return Tile(
                "sad", register_bytes // 4, query_count=6, register_bytes=register_bytes, step_bytes=8
            )
        name, widening_interval = "l1", 64
    elif kind == ClosedFormKind.LINF:
        name, widening_interval = "linf", NEVER_WIDEN
    elif "avx512vpopcntdq" in features:
        return Tile("popcount", row_count=32, query_count=8, register_bytes=64)
    else:
        name, widening_interval = "bits", 31
    return Tile(
        name,
        register_bytes // 2,
        query_count=4,
        register_bytes=register_bytes,
        widening_interval=widening_interval,
    )


def emit_scores(
    emitter: Emitter, tile: Tile, panel: ArrayAccessor, queries: ArrayAccessor, initial_scores: ArrayAccessor
) -> Iterable[ir.Value]:
    """Return, for each query, a vector of its scores with the panel's rows.

    `initial_scores[query, interval]` cancels what `tile.row_byte_offset` adds in that widening interval.
    """
    if tile == AMX:
        return amx.emit_scores(emitter, panel, queries)
    builder, (accumulator_type, accumulate, widen) = emitter.builder, ARITHMETIC_BY_TILE_NAME[tile.name]
    rows_per_register = tile.register_bytes // tile.step_bytes
    register_count = tile.row_count // rows_per_register
    accumulator_vector = ir.VectorType(accumulator_type, 8 * tile.register_bytes // accumulator_type.width)
    byte_vector, column_count = ir.VectorType(I8, tile.register_bytes), queries.shape[1]

    def emit_interval(interval: ir.Value, start: ir.Value, stop: ir.Value) -> list[ir.Value]:
        accumulators = []
        for query in range(tile.query_count):
            initial = make_constant(accumulator_vector, 0)
            if tile.row_byte_offset:
                initial = emitter.broadcast_scalar(
                    initial_scores.load_element(query, interval), rows_per_register
                )
                initial = builder.bitcast(initial, accumulator_vector)
            accumulators.append([emitter.create_variable(initial) for _ in range(register_count)])
        with emitter.loop_over_range(start, stop, tile.step_bytes) as column:
            address = panel.get_address(builder.mul(column, I64(tile.row_count)))
            row_vectors = [
                emitter.load_unaligned(
                    emitter.offset_pointer(address, register * tile.register_bytes), byte_vector
                )
                for register in range(register_count)
            ]
            for query, variables in enumerate(accumulators):
                step = emitter.load_unaligned(
                    queries.get_address(query, column), ir.IntType(8 * tile.step_bytes)
                )
                query_vector = reinterpret_lanes(
                    emitter, emitter.broadcast_scalar(step, rows_per_register), I8
                )
                for variable, row_vector in zip(variables, row_vectors, strict=True):
                    builder.store(
                        accumulate(emitter, builder.load(variable), row_vector, query_vector), variable
                    )
        return [
            emitter.concatenate_vectors([widen(emitter, builder.load(variable)) for variable in variables])
            for variables in accumulators
        ]

    if tile.widening_interval == NEVER_WIDEN:
        return emit_interval(I64(0), I64(0), column_count)
    interval_bytes = tile.widening_interval * tile.step_bytes
    zeros = make_constant(ir.VectorType(I32, tile.row_count), 0)
    totals = [emitter.create_variable(zeros) for _ in range(tile.query_count)]
    with emitter.loop_over_range(0, column_count, interval_bytes) as start:
        stop = emitter.call_intrinsic("smin", builder.add(start, I64(interval_bytes)), column_count)
        subtotals = emit_interval(builder.udiv(start, I64(interval_bytes)), start, stop)
        for total, subtotal in zip(totals, subtotals, strict=True):
            emitter.update_variable(total, builder.add, subtotal)
    return [builder.load(total) for total in totals]


def _test_margins(emitter: Emitter, margins: ir.Value) -> ir.Value:
    return emitter.builder.fcmp_unordered(">=", margins, make_constant(margins.type, 0.0))


def _pack_passing_bits(emitter: Emitter, margins: list[ir.Value]) -> list[ir.Value]:
    """Return 64-bit words with a bit for each lane of `margins` that is not negative."""
    builder, features, bit_count = emitter.builder, cpu.get_cpu_features(), margins[0].type.count
    if "avx2" in features and "avx512f" not in features:
        masks, bit_count = _pack_passing_bits_avx2(emitter, margins), 32
    else:
        masks = [emitter.pack_mask(_test_margins(emitter, vector)) for vector in margins]
    words = [I64(0)] * -(-len(masks) * bit_count // 64)
    for index, mask in enumerate(masks):
        word, shift = divmod(index * bit_count, 64)
        words[word] = builder.or_(words[word], builder.shl(mask, I64(shift)))
    return words


def _pack_passing_bits_avx2(emitter: Emitter, margins: list[ir.Value]) -> list[ir.Value]:
    """Return 32 bits at a time, with one permutation across the register's halves where LLVM takes three."""
    builder, lanes = emitter.builder, ir.VectorType(I32, 8)
    registers = [
        builder.sext(_test_margins(emitter, emitter.shuffle_lanes(vector, range(start, start + 8))), lanes)
        for vector in margins
        for start in range(0, vector.type.count, 8)
    ]
    registers += [make_constant(lanes, 0)] * (-len(registers) % 4)
    for name, result_type in (("packssdw", ir.VectorType(I16, 16)), ("packsswb", ir.VectorType(I8, 32))):
        registers = [
            emitter.call_function(f"llvm.x86.avx2.{name}", result_type, *pair)
            for pair in batched(registers, 2)
        ]
    masks = []
    for register in registers:
        ordered = emitter.shuffle_lanes(reinterpret_lanes(emitter, register, I32), [0, 4, 1, 5, 2, 6, 3, 7])
        signs = reinterpret_lanes(emitter, ordered, I8)
        masks.append(emitter.pack_mask(builder.icmp_signed("<", signs, make_constant(signs.type, 0))))
    return masks


def _define_filter(tile: StaticType, arrays: tuple[types.Array, ...], stores_scores: bool) -> TypedIntrinsic:
    row_count = tile.value.row_count

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, margins = emitter.builder, []
        row_codes, statistics, query_codes, initial, coefficients = map(
            emitter.get_array_argument, range(1, 6)
        )
        for query, score in enumerate(emit_scores(emitter, tile.value, row_codes, query_codes, initial)):
            if stores_scores:
                emitter.store_unaligned(score, emitter.get_array_argument(6).get_address(query))
            scale, norm, error = (statistics.load_vector(row, lane_count=row_count) for row in range(3))
            norm_factor, error_factor, margin = (
                emitter.broadcast_scalar(coefficients.load_element(query, i), row_count) for i in range(3)
            )
            # The score comes first. LLVM would hoist what does not depend on it, and run out of registers.
            products = (builder.sitofp(score, scale.type), scale), (norm_factor, norm), (error_factor, error)
            for left, right in products:
                margin = emitter.call_intrinsic("fmuladd", left, right, margin)
            margins.append(margin)
        return emitter.make_result_tuple(_pack_passing_bits(emitter, margins))

    return types.UniTuple(types.int64, tile.value.mask_word_count)(tile, *arrays), make_lowering(emit_body)


@intrinsic
def filter_tile(
    context: Context,
    tile: StaticType,
    panel: types.Array,
    row_statistics: types.Array,
    queries: types.Array,
    initial_scores: types.Array,
    thresholds: types.Array,
) -> TypedIntrinsic:
    """Return the mask of the pairs that pass. `row_statistics` has rows of scales, norms and errors."""
    return _define_filter(tile, (panel, row_statistics, queries, initial_scores, thresholds), False)


@intrinsic
def filter_and_score_tile(
    context: Context,
    tile: StaticType,
    panel: types.Array,
    row_statistics: types.Array,
    queries: types.Array,
    initial_scores: types.Array,
    thresholds: types.Array,
    scores: types.Array,
) -> TypedIntrinsic:
    """Like `filter_tile`, but also write each int32 score to `scores[query, row]`."""
    return _define_filter(tile, (panel, row_statistics, queries, initial_scores, thresholds, scores), True)


@intrinsic
def configure_tile_registers(context: Context, tile: StaticType, is_enabled: types.Boolean) -> TypedIntrinsic:
    """Call with True before a thread's first `filter_tile`, and with False after its last."""

    def emit_body(emitter: Emitter) -> None:
        if tile.value == AMX:
            amx.emit_register_configuration(emitter, emitter.arguments[1])

    return types.none(tile, types.boolean), make_lowering(emit_body)
