"""Dense rows that a GPU stores and searches. PyTorch is imported only after the options are validated."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.errors import InputError, require_extra
from nearkin.search.backends.disk import BLOCK_BYTES, DiskCollection
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest, Selection
from nearkin.search.core.results import Neighbors, RaggedNeighbors, ResultT
from nearkin.search.exact.dense.collection import DenseCollection

if TYPE_CHECKING:
    from torch import Tensor

    from nearkin.search.backends.gpu.device import Device
    from nearkin.search.backends.gpu.engine import GpuEngine


@dataclass(frozen=True)
class DeviceRows:
    """Encoded rows on the GPU. Queries that came from the host get their results as NumPy arrays."""

    tensor: "Tensor"
    is_from_host: bool

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, selection: Selection) -> "DeviceRows":
        return DeviceRows(self.tensor[selection], self.is_from_host)


class GpuCollection(Collection):
    """The GPU holds the only copy of the rows. Queries and new rows are arrays or `DeviceRows`."""

    items: DeviceRows
    metric: TermMetric

    def __init__(self, items: np.ndarray | DeviceRows, metric: Metric, options: IndexOptions) -> None:
        _check_support(metric, options)
        self._device = _open_device(options)
        rows = self._to_device_rows(items)
        first_row = self._device.download_tensor(rows.tensor[:1])
        self._validator = DenseCollection(first_row, metric, options)  # checks queries as the CPU would
        self._engine: GpuEngine | None = None
        super().__init__(rows, metric, options)

    @classmethod
    def from_items(  # type: ignore[override]
        cls, items: object, metric: Metric, options: IndexOptions, copy: bool
    ) -> "GpuCollection | DiskCollection":
        """Store the items on the GPU or, if they do not fit, return a collection that streams them to it."""
        metric, device = _check_support(metric, options), _open_device(options)
        is_from_host = not device.is_gpu_tensor(items)
        items = device.to_host_items(items) if is_from_host else items
        if isinstance(items, np.ndarray) and _must_stream(items, metric, device):
            return DiskCollection.from_items(items, metric, options, copy)
        tensor = device.try_encode_rows(items, metric, copy)
        if tensor is None:
            metric, rows = metric.fit_and_encode(device.to_host_items(items))
            if _must_stream(rows, metric, device):
                return DiskCollection(rows.copy() if copy else rows, metric, options)
            tensor = device.upload_array(rows)
        return cls(DeviceRows(tensor, is_from_host), metric, options)

    def encode_items(self, items: object, role: str) -> np.ndarray | DeviceRows:
        device = self._device
        if not device.is_gpu_tensor(items):
            return self._validator.encode_items(device.to_host_items(items), role)
        tensor = device.try_encode_rows(items, self.metric, copy=False)
        if tensor is None or tensor.shape[1] != self.items.tensor.shape[1]:
            tensor = device.upload_array(self._validator.encode_items(device.to_host_items(items), role))
        return DeviceRows(tensor, is_from_host=False)

    def append_items(self, new_items: np.ndarray | DeviceRows) -> None:
        import torch

        self._engine = None
        tensor = torch.cat([self.items.tensor, self._to_device_rows(new_items).tensor])
        self.items = DeviceRows(tensor, self.items.is_from_host)

    def search(self, request: SearchRequest, criterion: Criterion[ResultT]) -> ResultT:
        from nearkin.search.backends.gpu.engine import GpuEngine

        engine = self._engine = self._engine or GpuEngine(self.items.tensor, self.metric)
        queries, self.last_method = self._to_device_rows(request.queries), "scan"
        request = request._replace(queries=queries.tensor)

        def export_result(tensor: "Tensor") -> Any:
            """Results for GPU queries stay tensors, which callers handle like arrays."""
            return self._device.download_tensor(tensor) if queries.is_from_host else tensor

        if isinstance(criterion, TopK):
            return Neighbors(*map(export_result, engine.search_top_k(request, criterion.k)))
        assert isinstance(criterion, Radius)
        distances, rows, counts, query_indices = engine.search_radius(request, criterion.radii)
        neighbors = RaggedNeighbors.from_counts(
            export_result(distances), export_result(rows), self._device.download_tensor(counts)
        )
        return neighbors.reorder_queries(self._device.download_tensor(query_indices))

    def export_items(self, items: DeviceRows) -> np.ndarray:
        return self._device.download_tensor(items.tensor)

    def _to_device_rows(self, rows: np.ndarray | DeviceRows) -> DeviceRows:
        if isinstance(rows, DeviceRows):
            return rows
        return DeviceRows(self._device.upload_array(rows), is_from_host=True)


def _check_support(metric: Metric, options: IndexOptions) -> TermMetric:
    """Return `metric`, or raise `InputError` if a GPU cannot serve it with these options."""
    if not isinstance(metric, TermMetric):
        raise InputError(
            f"device={options.device!r} searches only dense rows under a term-wise distance, and cannot "
            f'serve {metric.name} on these items. Use device="cpu".'
        )
    if options.method not in ("auto", "scan"):
        raise InputError(
            f'device={options.device!r} does not support method={options.method!r}. Use method="auto", '
            'or device="cpu".'
        )
    return metric


def _open_device(options: IndexOptions) -> "Device":
    with require_extra("gpu", "Searching on a GPU"):
        from nearkin.search.backends.gpu.device import Device
    return Device.from_name(str(options.device))


def _must_stream(rows: np.ndarray, metric: TermMetric, device: "Device") -> bool:
    return rows.nbytes > BLOCK_BYTES["cuda"] and not device.can_hold_rows(rows, metric)
