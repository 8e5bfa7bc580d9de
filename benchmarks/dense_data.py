"""Dense rows to search. Each function returns the items and the queries."""

import gzip

import numpy as np

from benchmarks.environment import get_system_path


def read_fashion_file(name, header_bytes):
    directory = get_system_path("/usr/share/datasets/fashion-mnist", "dataset-fashion-mnist")
    return np.frombuffer(gzip.decompress((directory / name).read_bytes()), np.uint8, offset=header_bytes)


def load_fashion(dtype=np.float32, query_count=10_000):
    """Return Fashion-MNIST's 60,000 training images, and `query_count` of its test images."""
    files = (read_fashion_file(f"{part}-images-idx3-ubyte.gz", 16) for part in ("train", "t10k"))
    items, queries = (pixels.reshape(-1, 784).astype(dtype) for pixels in files)
    return items, queries[:query_count]


def make_gaussian(row_count, column_count, query_count, dtype=np.float32):
    shape = row_count + query_count, column_count
    points = np.random.default_rng(1).standard_normal(shape, np.float32).astype(dtype)
    return points[:row_count], points[row_count:]


def make_uniform(row_count, column_count, query_count, dtype=np.float64):
    points = np.random.default_rng(2).random((row_count + query_count, column_count)).astype(dtype)
    return points[:row_count], points[row_count:]


def make_clustered(row_count, column_count, query_count, dtype=np.float64, cluster_count=100, spread=0.02):
    rng = np.random.default_rng(3)
    centers = rng.random((cluster_count, column_count))[
        rng.integers(cluster_count, size=row_count + query_count)
    ]
    points = (centers + spread * rng.standard_normal(centers.shape)).astype(dtype)
    return points[:row_count], points[row_count:]


def make_repeated(row_count, column_count, query_count, dtype=np.float64):
    """Each row has about twenty copies."""
    distinct_rows, queries = make_uniform(row_count // 20, column_count, query_count, dtype)
    return distinct_rows[np.random.default_rng(4).integers(len(distinct_rows), size=row_count)], queries
