"""GPU results equal CPU results, bit for bit."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import nearkin as nk
from nearkin import storage
from nearkin.distances import TermMetric, register_metric, unregister_metric
from nearkin.search.backends import disk
from tests import oracle
from tests.search.backends.assertions import assert_results_equal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def make_gaussian_rows(sizes, column_count=40, dtype=np.float32):
    rows = np.random.default_rng(0).standard_normal((sum(sizes), column_count)).astype(dtype)
    return rows[: sizes[0]], rows[sizes[0] :]


def make_gpu_and_cpu_indexes(items, metric="euclidean"):
    return nk.Index(items, metric, device="cuda"), nk.Index(items, metric)


@pytest.mark.parametrize("metric", oracle.DISTANCES)
def test_search_under_each_metric_matches_the_oracle_and_the_cpu(metric, sizes):
    items, queries = make_gaussian_rows(sizes, 2 if metric == "haversine" else 35)
    if metric in ("hamming", "mismatches", "jaccard"):
        items, queries = np.rint(items), np.rint(queries)
    actual, expected = (index.search(queries, 7) for index in make_gpu_and_cpu_indexes(items, metric))
    oracle.assert_nearest(
        [part[:3] for part in actual], oracle.compute_distance_matrix(queries[:3], items, metric), atol=1e-9
    )
    if metric not in ("haversine", "minkowski:p=3"):  # a GPU's arcsine and power may differ in the last bit
        assert_results_equal(actual, expected)


@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "seuclidean", "nan_euclidean", "braycurtis", "dice", "russellrao", "yule"]
)
def test_search_under_a_scikit_learn_metric_matches_the_cpu(metric, sizes):
    items, queries = (np.rint(rows) for rows in make_gaussian_rows(sizes, 35))
    if metric == "nan_euclidean":
        items[items > 1] = queries[0] = np.nan
    assert_results_equal(*(index.search(queries, 7) for index in make_gpu_and_cpu_indexes(items, metric)))


@pytest.mark.parametrize(
    "metric",
    [
        "mahalanobis",
        nk.Gower(nominal=[1]),
        nk.Euclidean(weights=[1, 0, 1e-6, 9, 2]),
        nk.Manhattan(weights=[1, 2, 0, 1, 3], nominal=[1]),
        nk.Termwise(lambda a, b: np.sqrt(abs(a - b)) * 0.1),
    ],
    ids=["mahalanobis", "gower", "weights", "nominal", "termwise"],
)
def test_search_under_metrics_with_options_matches_the_cpu(metric, sizes):
    items, queries = make_gaussian_rows(sizes, 5, np.float64)
    for rows in (items, queries):
        rows[:, 1] = np.rint(rows[:, 1])
        rows[::2, 3] = np.nan if isinstance(metric, nk.Gower) else 1
    assert_results_equal(*(index.search(queries, 5) for index in make_gpu_and_cpu_indexes(items, metric)))


def test_search_under_a_registered_metric_matches_the_cpu(sizes):
    @register_metric
    @dataclass(frozen=True)
    class Clipped(TermMetric):
        name = "clipped"
        limit: float = 1.0

        def compute_term(self, a, b, *parameters):
            return np.minimum(abs(a - b), self.limit)

    items, queries = make_gaussian_rows(sizes)
    try:
        indexes = make_gpu_and_cpu_indexes(items, "clipped:limit=0.5")
    finally:
        unregister_metric("clipped")
    assert_results_equal(*(index.search(queries, 5) for index in indexes))


def add_outliers(rows):
    rows[::50] *= 1e9
    return rows


HARD_TRANSFORMS = {
    "offset": lambda rows: rows + 1.7e9,
    "huge": lambda rows: rows * 1e200,
    "large": lambda rows: rows * 1e20,
    "tiny": lambda rows: rows * 1e-200,
    "one large column": lambda rows: np.column_stack([1e6 * np.rint(rows[:, 0]), rows[:, 1:]]),
    "duplicates": lambda rows: rows[np.arange(len(rows)) % 3],
    "zeros": lambda rows: rows * (rows[:, :1] > 1),
    "grid": np.sign,
    "outliers": add_outliers,
    "heavy tails": lambda rows: rows / rows[::-1] ** 2,
    "sorted": lambda rows: rows + np.linspace(300, 0, len(rows))[:, None],
    "thin shell": lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True) * (rows[:, :1] > -1),
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("case", HARD_TRANSFORMS)
def test_search_on_hard_data_matches_the_cpu(case, metric, sizes):
    if (case, metric) == ("huge", "dot"):
        case = "large"  # dot refuses values whose products could overflow
    rows = HARD_TRANSFORMS[case](np.vstack(make_gaussian_rows(sizes, 12, np.float64)))
    assert_results_equal(
        *(index.search(rows[sizes[0] :], 6) for index in make_gpu_and_cpu_indexes(rows[: sizes[0]], metric))
    )


@pytest.mark.parametrize(
    ("column_count", "dtype"), [(1, "f4"), (16, "u1"), (128, "f2"), (129, "f8"), (300, "i4")]
)
def test_search_at_any_column_count_and_dtype_matches_the_cpu(column_count, dtype, sizes):
    items, queries = (np.abs(30 * rows).astype(dtype) for rows in make_gaussian_rows(sizes, column_count))
    assert_results_equal(*(index.search(queries, 4) for index in make_gpu_and_cpu_indexes(items)))


@pytest.mark.parametrize(("row_count", "k"), [(1, 1), (128, 128), (129, 1), (300, 100)])
def test_search_with_few_rows_or_large_k_matches_the_cpu(row_count, k):
    items, queries = make_gaussian_rows((row_count, 2))
    assert_results_equal(*(index.search(queries, k) for index in make_gpu_and_cpu_indexes(items)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot", "manhattan"])
def test_within_includes_rows_exactly_at_the_radius(metric, sizes):
    items, queries = make_gaussian_rows(sizes)
    gpu, cpu = make_gpu_and_cpu_indexes(items, metric)
    radii = cpu.search(queries, 9)[0][:, -1]
    radii[0], radii[1] = np.inf, 0
    assert_results_equal(gpu.within(queries, radii), cpu.within(queries, radii))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_search_after_updates_with_masks_or_self_exclusion_matches_the_cpu(metric, sizes):
    items, queries = make_gaussian_rows((10 * sizes[1], sizes[1]), 9)
    results = []
    for index in make_gpu_and_cpu_indexes(items, metric):
        index.search(queries, 1)
        index.add(np.vstack([items[:2], queries.astype(np.float64) / 3]))
        index.remove(np.arange(1, len(items), 2))
        mask = np.arange(len(index) + len(items) // 2) % 3 != 1
        results.append([*index.search(queries, 4, where=mask), *index.search(k=2), *index.within(radius=1.5)])
    assert_results_equal(*results)


def test_search_with_tensor_queries_returns_tensors(device, sizes):
    items, queries = make_gaussian_rows(sizes)
    stored = torch.tensor(items, device=device, requires_grad=True)
    index = nk.Index(stored, "cosine", device="cuda")
    stored.data.zero_()  # the index has its own copy
    result = index.search(torch.tensor(queries, device=device), 3)
    assert [part.device.type for part in result] == [device, device]
    assert_results_equal(
        [part.cpu().numpy() for part in result], nk.Index(items, "cosine").search(queries, 3)
    )
    assert_results_equal(index.search(queries, 3), nk.Index(items, "cosine").search(queries, 3))
    distances, rows = index.within(torch.tensor(items[:2], device=device), 1e-9)
    assert [part.tolist() for part in rows] == [[0], [1]] and distances[0].device.type == device


def test_self_search_of_tensor_rows_with_duplicates_matches_the_cpu(device, sizes):
    items = np.rint(make_gaussian_rows((10 * sizes[1], 0), 2)[0])
    gpu, cpu = nk.Index(torch.tensor(items, device=device), device="cuda"), nk.Index(items)
    assert_results_equal([part.cpu().numpy() for part in gpu.search(k=3)], cpu.search(k=3))
    within_radius = [[values.cpu().numpy() for values in part] for part in gpu.within(radius=0)]
    assert_results_equal(within_radius, cpu.within(radius=0))


def test_invalid_tensors_raise_specific_errors(device):
    items = torch.ones((9, 4), device=device)
    index = nk.Index(items, device="cuda")
    with pytest.raises(nk.InputError, match="have 3 columns"):
        index.search(items[:, :3], 1)
    items[7, 2] = np.nan
    with pytest.raises(nk.InputError, match="Row 7, column 2 of the items is NaN"):
        nk.Index(items, device="cuda")
    with pytest.raises(nk.InputError, match="NaN for some pair"):
        nk.Index(items[:5], nk.Termwise(lambda a, b: np.sqrt(a - 2 * b)), device="cuda").search(items[:1], 1)


def test_saved_or_pickled_index_matches_the_cpu(tmp_path):
    items, queries = make_gaussian_rows((50, 2))
    gpu, cpu = make_gpu_and_cpu_indexes(items)
    gpu.save(tmp_path / "index.nk")
    for copy in (storage.load_object(tmp_path / "index.nk"), pickle.loads(pickle.dumps(gpu))):
        assert_results_equal(copy.search(queries, 3), cpu.search(queries, 3))


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_rows_that_exceed_gpu_memory_are_streamed(metric, sizes, monkeypatch):
    from nearkin.search.backends.gpu import device as device_module

    items, queries = make_gaussian_rows(sizes, 8, np.float64)
    items[-5:] = items[:5] = queries[0]
    monkeypatch.setattr(device_module.Device, "get_free_bytes", lambda self: items.nbytes)
    monkeypatch.setattr(device_module, "STAGING_BUFFER_BYTES", items.nbytes // 20)
    monkeypatch.setitem(disk.BLOCK_BYTES, "cuda", items.nbytes - 1)
    gpu, cpu = make_gpu_and_cpu_indexes(items, metric)
    assert isinstance(gpu._collection, disk.DiskCollection)
    assert_results_equal(gpu.search(queries, 7), cpu.search(queries, 7))
    assert_results_equal(gpu.within(queries, 0.3), cpu.within(queries, 0.3))


def test_search_with_too_tight_a_sampled_bound_is_retried(sizes, monkeypatch):
    """The first prefix is made to hold the nearest rows, so that its bound admits fewer than k."""
    items, queries = make_gaussian_rows(sizes)
    items = items[np.argsort(np.linalg.norm(items - queries[0], axis=1))]
    monkeypatch.setattr(torch, "randperm", lambda size, generator, **options: torch.arange(size, **options))
    assert_results_equal(*(index.search(queries, 40) for index in make_gpu_and_cpu_indexes(items)))


@contextmanager
def use_deterministic_algorithms(device):
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


TORCH_MODES = {
    "inference": lambda device: torch.inference_mode(),
    "autocast": torch.autocast,
    "default device": torch.device,
    "deterministic": use_deterministic_algorithms,
}


@pytest.mark.parametrize("mode", TORCH_MODES)
def test_index_built_under_a_torch_mode_works_inside_and_outside_it(mode, device, sizes, monkeypatch):
    from nearkin.search.backends.gpu import device as device_module

    items, queries = make_gaussian_rows(sizes)
    monkeypatch.setattr(device_module, "STAGING_BUFFER_BYTES", items.nbytes // 5)
    with TORCH_MODES[mode](device):
        gpu, cpu = make_gpu_and_cpu_indexes(items)
        assert_results_equal(gpu.search(queries, 3), cpu.search(queries, 3))
        assert_results_equal(gpu.within(queries, 6), cpu.within(queries, 6))
    assert_results_equal(gpu.search(queries[::-1], 3), cpu.search(queries[::-1], 3))


def test_tensors_as_where_radius_and_removed_rows_match_arrays(device, sizes):
    items, queries = make_gaussian_rows(sizes, 4)
    gpu, cpu = make_gpu_and_cpu_indexes(items)
    mask, radii, removed_rows = items[:, 0] > 0, np.linspace(0.1, 0.9, len(queries)), np.arange(0, 600, 3)
    to_tensor = partial(torch.tensor, device=device)
    gpu.remove(to_tensor(removed_rows))
    cpu.remove(removed_rows)
    assert_results_equal(gpu.search(queries, 3, where=to_tensor(mask)), cpu.search(queries, 3, where=mask))
    assert_results_equal(
        gpu.within(queries, to_tensor(radii, requires_grad=True)), cpu.within(queries, radii)
    )
    assert_results_equal(gpu.within(queries, to_tensor(0.5, dtype=torch.bfloat16)), cpu.within(queries, 0.5))


@pytest.mark.parametrize("column_count", [9, 128, 130])
def test_search_with_the_tile_for_older_gpus_matches_the_cpu(column_count, sizes, monkeypatch):
    from nearkin.search.backends.gpu.device import Device

    monkeypatch.setattr(Device, "get_compute_capability", lambda self: (7, 5))
    items, queries = make_gaussian_rows(sizes, column_count)
    assert_results_equal(*(index.search(queries, 4) for index in make_gpu_and_cpu_indexes(items)))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="models need Python 3.15")
def test_model_with_a_learned_metric_predicts_as_on_the_cpu(sizes):
    pytest.importorskip("polars")
    from nearkin.learn.predict import predict_rows

    rng = np.random.default_rng(0)
    table = {"size": rng.normal(size=200), "wood": rng.choice(["oak", "elm", "yew"], 200)}
    model = nk.Regressor(5).fit(table, table["size"] * (table["wood"] == "oak")).model_
    queries = {name: cells[: sizes[1]] for name, cells in table.items()}
    result = predict_rows(model.with_search_options(device="cuda"), queries).estimates
    np.testing.assert_array_equal(result, predict_rows(model, queries).estimates)


def test_search_with_tensor_queries_after_removing_half_the_rows_matches_the_cpu(device, sizes):
    items, queries = make_gaussian_rows(sizes, 4)
    gpu, cpu = nk.Index(torch.tensor(items, device=device), device="cuda"), nk.Index(items)
    for index in (gpu, cpu):
        index.remove(np.arange(0, len(items), 2))  # enough to compact the stored rows
    tensor = torch.tensor(queries, device=device)
    assert_results_equal([part.cpu().numpy() for part in gpu.search(tensor, 3)], cpu.search(queries, 3))
    within_radius = [[values.cpu().numpy() for values in part] for part in gpu.within(tensor, 0.8)]
    assert_results_equal(within_radius, cpu.within(queries, 0.8))


def test_search_from_concurrent_threads_and_streams_matches_the_cpu(device, sizes):
    if device != "cuda":
        pytest.skip("the interpreter is not thread-safe")
    items, queries = make_gaussian_rows(sizes)
    gpu, cpu = make_gpu_and_cpu_indexes(items)

    def search_query(query):
        with torch.cuda.stream(torch.cuda.Stream()):
            return gpu.search(query[None], 3)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(search_query, queries))
    assert_results_equal([np.vstack(parts) for parts in zip(*results, strict=True)], cpu.search(queries, 3))


def test_search_beyond_the_gpu_resources_raises_input_error(monkeypatch):
    from triton import OutOfResources

    failing_launch = Mock(side_effect=OutOfResources(131072, 65536, "shared memory"))
    monkeypatch.setattr("nearkin.search.backends.gpu.engine.TensorCoreFilter.find_candidates", failing_launch)
    items, queries = make_gaussian_rows((200, 1))
    with pytest.raises(nk.InputError, match="shared memory for the search: it needs 131,072 and has 65,536"):
        nk.Index(items, device="cuda").search(queries, 1)


def test_index_of_integer_tensor_beyond_float64_is_refused(device):
    items = torch.tensor([[0], [100], [1]], device=device) + 1_700_000_000_000_000_001
    with pytest.raises(nk.InputError, match="float64"):
        nk.Index(items, device="cuda")
