"""Kernels survive edits, parallel first runs, corrupt files, read-only installs, threads and forks."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nearkin as nk
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.methods import force_method

PRINT_DISTANCES_SCRIPT = """
import sys, nearkin as nk
from nearkin.search.core import compilation
compilation.MAX_CUMULATIVE_TERMS = 0
print(*(nk.pairwise([[0, 0.0]], [[3, 4.0]], metric)[0, 0] for metric in sys.argv[1:] if metric[0] != '-'))
if '--forbid-numba' in sys.argv:
    print(*{'numba'} & set(sys.modules))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of nearkin, whose kernel cache is the sibling directory `cache`."""
    return shutil.copytree(Path(nk.__file__).parent, tmp_path / "nearkin", ignore=lambda *_: ["__pycache__"])


def start_process(package, *metrics):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", PRINT_DISTANCES_SCRIPT, *metrics]
    return subprocess.Popen(command, cwd=package.parent, env=environment, stdout=subprocess.PIPE, text=True)


def read_distances(process):
    return [float(word) for word in process.communicate()[0].split()]


def replace_in_file(path, old, new):
    source = path.read_text(encoding="utf-8")
    assert old in source
    path.write_text(source.replace(old, new), encoding="utf-8")


def test_cache_after_parallel_first_runs_corruption_and_edits_gives_current_results(package):
    expected = {"manhattan": 7, "chebyshev": 4}
    orders = [list(expected), list(expected)[::-1], list(expected)]
    for order, process in [(order, start_process(package, *order)) for order in orders]:
        assert read_distances(process) == [expected[metric] for metric in order]
    cache_files = [path for path in (package.parent / "cache").rglob("*") if path.is_file()]
    assert len(cache_files) == 2
    assert read_distances(start_process(package, *expected, "--forbid-numba")) == [7, 4]

    cache_files[0].write_bytes(cache_files[1].read_bytes())  # intact, but the code of another kernel
    cache_files[1].write_bytes(cache_files[1].read_bytes()[:-40])
    assert read_distances(start_process(package, *expected)) == [7, 4]
    assert read_distances(start_process(package, *expected, "--forbid-numba")) == [7, 4]

    # Neither edit touches the file that defines the kernel.
    replace_in_file(package / "distances/minkowski.py", "return abs(a - b) if", "return 2 * abs(a - b) if")
    assert read_distances(start_process(package, "manhattan")) == [14]
    replace_in_file(package / "kernels/emitter.py", '"subtract": "fsub"', '"subtract": "fmul"')
    assert read_distances(start_process(package, "manhattan")) == [0]


def test_kernel_without_a_writable_cache_directory_still_runs(package):
    # Permissions do not stop the superuser, but a file in place of a directory stops everyone.
    (package.parent / "cache").touch()
    assert read_distances(start_process(package, "manhattan")) == [7]


def test_kernel_modules_do_not_import_numba():
    root = Path(nk.__file__).parent
    module_names = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*.py")
        if "from nearkin.kernels.compiler import" in path.read_text(encoding="utf-8")
    ]
    script = f"import sys, {', '.join(module_names)}; assert 'numba' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_small_search_does_not_import_numba():
    script = (
        "import sys, nearkin as nk; nk.Index([[1, 2]] * 999).search(k=3); assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("method", ["filter", "kdtree"])
def test_first_search_from_four_threads_is_exact(method):
    items, queries = make_hard_rows("gaussian", 3000, 3, query_count=200)
    with force_method(method) as make_index, ThreadPoolExecutor(4) as pool:
        for result in pool.map(make_index(items).search, [queries] * 8):
            oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, "euclidean"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_search_in_a_forked_child_matches_the_parent():
    items, queries = make_hard_rows("gaussian", 5000, 3, query_count=5000)
    with force_method("kdtree") as make_index:
        index = make_index(items, n_jobs=2)
        expected = index.search(queries)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_array_equal(index.search(queries), expected)
        )
        child.start()
        child.join(120)
    assert child.exitcode == 0
