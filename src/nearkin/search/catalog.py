"""The built-in collections. Each is imported on first use, since most need Numba, Dask or PyTorch."""

import numpy as np

from nearkin.distances import ItemFamily, Metric
from nearkin.search.core.collection import Collection, is_memory_mapped
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import register_backend, register_family

MAX_IN_MEMORY_BYTES = 1 << 29  # A larger memory-mapped array is searched block by block.


def register_builtin_collections() -> None:
    register_family(ItemFamily.DENSE, _load_dense, approximate=_wrap_with_inverted_file)
    register_family(ItemFamily.STRINGS, _load_strings)
    register_family(ItemFamily.SERIES, _load_series)
    register_family(ItemFamily.SPARSE, _load_sparse, approximate=_wrap_with_minhash)
    register_family(ItemFamily.SPARSE_CALLABLE, _load_sparse_callable)
    register_family(ItemFamily.PRECOMPUTED, _load_precomputed)
    # A composite collection passes the recall on to its parts.
    register_family(ItemFamily.COMPOSITE, _load_composite, approximate=lambda collection: collection)
    register_backend(lambda items, metric, options: hasattr(items, "__dask_graph__"), _load_dask)
    register_backend(lambda items, metric, options: options.device != "cpu", _load_gpu)
    register_backend(_should_stay_on_disk, _load_disk)


def _should_stay_on_disk(items: object, metric: Metric, options: IndexOptions) -> bool:
    is_large_file = (
        isinstance(items, np.ndarray) and items.nbytes > MAX_IN_MEMORY_BYTES and is_memory_mapped(items)
    )
    return is_large_file and metric.item_family == ItemFamily.DENSE and not options.is_approximate


def _load_dense() -> type[Collection]:
    from nearkin.search.exact.dense.collection import DenseCollection

    return DenseCollection


def _load_strings() -> type[Collection]:
    from nearkin.search.exact.strings.collection import StringCollection

    return StringCollection


def _load_series() -> type[Collection]:
    from nearkin.search.exact.series.collection import SeriesCollection

    return SeriesCollection


def _load_sparse() -> type[Collection]:
    from nearkin.search.exact.sparse.collection import SparseCollection

    return SparseCollection


def _load_sparse_callable() -> type[Collection]:
    from nearkin.search.exact.ragged.callable_collection import CallableCollection

    return CallableCollection


def _load_precomputed() -> type[Collection]:
    from nearkin.search.exact.precomputed import PrecomputedCollection

    return PrecomputedCollection


def _load_composite() -> type[Collection]:
    from nearkin.search.exact.composite.collection import CompositeCollection

    return CompositeCollection


def _load_dask() -> type[Collection]:
    from nearkin.search.backends.dask.collection import DaskCollection

    return DaskCollection


def _load_gpu() -> type[Collection]:
    from nearkin.search.backends.gpu.collection import GpuCollection

    return GpuCollection


def _load_disk() -> type[Collection]:
    from nearkin.search.backends.disk import DiskCollection

    return DiskCollection


def _wrap_with_inverted_file(exact: Collection) -> Collection:
    from nearkin.search.approximate.collection import ApproximateCollection
    from nearkin.search.approximate.ivf.builder import InvertedFileBuilder

    return ApproximateCollection(exact, InvertedFileBuilder(exact.items, exact.metric, exact.options))


def _wrap_with_minhash(exact: Collection) -> Collection:
    from nearkin.distances.bag_metric import BagMetric
    from nearkin.search.approximate.collection import ApproximateCollection
    from nearkin.search.approximate.minhash.builder import MinHashBuilder

    assert isinstance(exact.metric, BagMetric)
    return ApproximateCollection(exact, MinHashBuilder(exact.items, exact.metric, exact.options))
