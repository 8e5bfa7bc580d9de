"""An index that was saved on this CPU works on others, whose tiles have another memory layout."""

import os
import subprocess
import sys
from pathlib import Path

import nearkin as nk
from nearkin.kernels import cpu, tiles
from tests.search.approximate.helpers import (
    assert_batch_independent,
    compute_reference_distances,
    make_approximate_index,
    make_low_rank_rows,
    measure_recall,
)

ITEMS, QUERIES = make_low_rank_rows(column_count=150)


def test_saved_index_on_a_cpu_with_fewer_features_keeps_its_recall(tmp_path):
    has_avx2 = "avx2" in cpu.get_cpu_features()
    expected_tile, features = ("avx2", "+avx,+avx2,+fma") if has_avx2 else ("portable", "")
    make_approximate_index(ITEMS, method="ivf+graph").save(tmp_path / "index.nk")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "tests.search.approximate.test_cpus", tmp_path / "index.nk"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], env=environment, text=True)
    assert output.strip() == expected_tile


if __name__ == "__main__":
    index = nk.load(sys.argv[1])
    assert measure_recall(index.search(QUERIES), compute_reference_distances(QUERIES, ITEMS)) >= 0.89
    assert_batch_independent(index, QUERIES)
    print(tiles.select_product_tile(ITEMS.shape[1]).name)
