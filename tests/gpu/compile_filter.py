"""Print the shared memory, in bytes, that the filter needs at a compute capability such as 75."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nearkin.distances.tracing import trace_function
from nearkin.search.backends.gpu.codegen import generate_scalar_function
from nearkin.search.backends.gpu.tensor_core_filter import BLOCK_ROWS, _filter_rows, select_filter_tile

ARGUMENTS_BY_TYPE = {
    "*fp16": "query_codes row_codes",
    "*fp32": "query_half_squared_norms offsets max_half_squared_norm",
    "*fp64": "bound_distances scale",
    "*i64": "entries",
    "*i32": "counts",
    "i32": "query_count prefix_length rows_per_program capacity",
}


def get_shared_bytes(capability, column_count, block_columns):
    tile = select_filter_tile(divmod(capability, 10))
    (threshold,) = trace_function(lambda bound, *_: -bound, 4)
    constants = {
        "compute_threshold": generate_scalar_function(threshold, 4),
        "BLOCK_QUERIES": tile.query_count,
        "BLOCK_ROWS": BLOCK_ROWS,
        "COLUMN_COUNT": column_count,
        "BLOCK_COLUMNS": min(block_columns, tile.max_column_count),
    }
    types = {name: type_name for type_name, names in ARGUMENTS_BY_TYPE.items() for name in names.split()}
    signature = {name: types.get(name, "constexpr") for name in _filter_rows.arg_names}
    alignments = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, type_name) in enumerate(signature.items())
        if type_name.startswith("*") or name == "rows_per_program"
    }
    options = {"num_warps": tile.warp_count, "num_stages": tile.stage_count, "enable_fp_fusion": False}
    source = ASTSource(_filter_rows, signature, constants, alignments)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options).metadata.shared


if __name__ == "__main__":
    shapes = [(128, 128), (768, 64)]
    print(max(get_shared_bytes(int(sys.argv[1]), *shape) for shape in shapes))
