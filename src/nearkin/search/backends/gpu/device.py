"""Find the GPU, and move rows between it and the host."""

from typing import NamedTuple, Self

import numpy as np
import torch
import triton

from nearkin.distances import TermMetric
from nearkin.errors import InputError
from nearkin.kernels.threads import map_slices, resolve_thread_count

# Triton's interpreter runs the kernels on the CPU, for tests.
DEVICE_TYPE = "cpu" if triton.knobs.runtime.interpret else "cuda"
INTERPRETER_CAPABILITY = (9, 0)
USABLE_MEMORY_FRACTION = 0.7  # of the free memory; the rest is for queries and candidates
STAGING_BUFFER_BYTES = 1 << 23
STAGING_THREAD_COUNT = 8
MAX_UNCHECKED_MAGNITUDE = 1e38  # and its reciprocal: see `TermMetric.encodes_rows_unchanged`

_TORCH_DTYPES = {"|u1": torch.uint8, "<f2": torch.float16, "<f4": torch.float32, "<f8": torch.float64}
_STORAGE_DTYPES = {dtype: dtype for dtype in _TORCH_DTYPES.values()} | dict.fromkeys(
    [torch.float16, torch.bfloat16], torch.float32
)


class Device(NamedTuple):
    """One GPU."""

    torch_device: torch.device

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Return the GPU called "cuda" or "cuda:<index>", or raise `InputError` if there is none."""
        if DEVICE_TYPE == "cpu":
            return cls(torch.device("cpu"))
        if not torch.cuda.is_available():
            reason = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
            raise InputError(f'There is no GPU for device={name!r}: PyTorch {reason}. Use device="cpu".')
        index, gpu_count = (
            name.partition(":")[2] or str(torch.cuda.current_device()),
            torch.cuda.device_count(),
        )
        if not (index.isdecimal() and int(index) < gpu_count):
            raise InputError(f"There is no device {name}. The GPUs here are cuda:0 to cuda:{gpu_count - 1}.")
        return cls(torch.device("cuda", int(index)))

    def get_compute_capability(self) -> tuple[int, int]:
        return (
            INTERPRETER_CAPABILITY
            if DEVICE_TYPE == "cpu"
            else torch.cuda.get_device_capability(self.torch_device)
        )

    def synchronize_stream(self) -> None:
        if DEVICE_TYPE != "cpu":
            torch.cuda.current_stream(self.torch_device).synchronize()

    def get_free_bytes(self) -> float:
        if DEVICE_TYPE == "cpu":
            return np.inf
        device = self.torch_device
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes

    def can_hold_rows(self, rows: np.ndarray, metric: TermMetric) -> bool:
        """Return whether the encoded rows fit, together with the copy that each of the two filters makes."""
        keeps_dtype = metric.encodes_rows_unchanged and rows.dtype.str in _TORCH_DTYPES
        value_bytes = max(4, rows.itemsize) if keeps_dtype else 8
        required_bytes = (2 * value_bytes + 2) * rows.size + 64 * len(rows)
        return required_bytes < USABLE_MEMORY_FRACTION * self.get_free_bytes()

    def upload_array(self, array: np.ndarray) -> torch.Tensor:
        """Copy to the GPU. Threads stage a large array in pinned buffers, faster than the driver does."""
        if array.nbytes <= STAGING_BUFFER_BYTES or array.dtype.str not in _TORCH_DTYPES:
            return torch.from_numpy(np.array(array, order="C")).to(self.torch_device)
        tensor = torch.empty(array.shape, dtype=_TORCH_DTYPES[array.dtype.str], device=self.torch_device)
        stream = torch.cuda.current_stream(self.torch_device) if tensor.is_cuda else None

        def upload_rows(rows: slice) -> None:
            # Streams and inference mode are thread-local. In that mode, any tensor may be written.
            with torch.cuda.stream(stream), torch.inference_mode():
                buffer = torch.empty(
                    tensor[rows].shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
                )
                buffer.numpy()[:] = array[rows]
                tensor[rows].copy_(buffer, non_blocking=True)

        rows_per_buffer = max(1, STAGING_BUFFER_BYTES // array[:1].nbytes)
        map_slices(
            upload_rows, len(array), rows_per_buffer, min(STAGING_THREAD_COUNT, resolve_thread_count(None))
        )
        return tensor

    def try_encode_rows(self, items: object, metric: TermMetric, copy: bool) -> torch.Tensor | None:
        """Return `metric.encode_items(items)` on the GPU, or None if the host must convert or reject them."""
        if not metric.encodes_rows_unchanged:
            return None
        is_plain_array = type(items) in (np.ndarray, np.memmap)
        if (
            isinstance(items, np.ndarray)
            and is_plain_array
            and items.ndim == 2
            and items.dtype.str in _TORCH_DTYPES
        ):
            items, copy = self.upload_array(items), False
        if not (
            isinstance(items, torch.Tensor)
            and items.ndim == 2
            and items.numel()
            and items.dtype in _STORAGE_DTYPES
        ):
            return None
        rows = items.detach().to(self.torch_device, _STORAGE_DTYPES[items.dtype], copy=copy).contiguous()
        if rows.is_floating_point():
            magnitudes = torch.linalg.vector_norm(rows, ord=np.inf, dim=1)
            is_in_range = torch.maximum(magnitudes, 1 / magnitudes) < MAX_UNCHECKED_MAGNITUDE
            if not (is_in_range | (magnitudes == 0)).all():
                return None
        return rows

    @staticmethod
    def is_gpu_tensor(items: object) -> bool:
        return isinstance(items, torch.Tensor) and items.device.type == DEVICE_TYPE

    @staticmethod
    def download_tensor(tensor: torch.Tensor) -> np.ndarray:
        return tensor.detach().to("cpu", _STORAGE_DTYPES.get(tensor.dtype, tensor.dtype)).numpy()

    @classmethod
    def to_host_items(cls, items: object) -> object:
        """Return a tensor as an array, and any other items unchanged."""
        return cls.download_tensor(items) if isinstance(items, torch.Tensor) else items
