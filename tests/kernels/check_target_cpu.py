"""Check the int8 filter on the CPU that Numba's environment variables specify, and print its tiles' names.

The arguments are metric names, and optionally `--emulate-amx`.
"""

import sys

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels.tiles import select_byte_tile, select_product_tile
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.kernels.amx_emulator import install_emulator
from tests.methods import force_method

ROW_KINDS = ["gaussian", "one large column", "mixed scales", "heavy tails", "outliers", "signs", "sorted"]


def assert_filter_is_exact(metric, column_count):
    for kind in ROW_KINDS:
        items, queries = make_hard_rows(kind, 600, column_count, query_count=40)
        if metric == "hamming":
            items, queries = (items > 0) * 1.0, (queries > 0) * 1.0
        expected_distances = oracle.compute_distance_matrix(queries, items, metric)
        for method in ("filter", "projection") if metric == "euclidean" else ("filter",):
            with force_method(method) as make_index:
                oracle.assert_nearest(make_index(items, metric).search(queries, 3), expected_distances)


if __name__ == "__main__":
    if "--emulate-amx" in sys.argv:
        install_emulator()
    for metric in sorted(oracle.DISTANCES.keys() & sys.argv):
        for column_count in (50, 1100 if metric == "hamming" else 300):
            assert_filter_is_exact(metric, column_count)
    byte_tiles = map(select_byte_tile, (ClosedFormKind.L1, ClosedFormKind.LINF, ClosedFormKind.MISMATCHES))
    print(*(tile.name for tile in (select_product_tile(128), *byte_tiles)))
