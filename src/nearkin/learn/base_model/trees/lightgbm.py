"""Train trees through LightGBM's C API.

The Python package imports scikit-learn, SciPy and pandas, which takes longer than most fits. Only its shared
library is loaded here.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import CDLL, byref, c_char_p, c_double, c_int, c_int64, c_void_p, create_string_buffer
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearkin.learn.base_model.trees.forest import Forest

FLOAT32_TYPE = 0  # C_API_DTYPE_FLOAT32
# One thread for each booster makes the trees independent of the thread count.
FIXED_PARAMETERS = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}

type Parameters = Mapping[str, str | float]


class BoostingRows(NamedTuple):
    inputs: np.ndarray  # float32 inputs x rows
    labels: np.ndarray
    weights: np.ndarray


class Booster(NamedTuple):
    """A handle, which is valid inside `open_booster`."""

    handle: c_void_p

    def add_round(self) -> None:
        """Add a tree for each output, unless no split is possible."""
        _call_function("LGBM_BoosterUpdateOneIter", self.handle, byref(c_int()))

    def compute_validation_loss(self) -> float:
        loss, metric_count = c_double(), c_int()
        _call_function("LGBM_BoosterGetEval", self.handle, 1, byref(metric_count), byref(loss))
        return loss.value

    def export_model(self) -> str:
        """Return the trees in LightGBM's text format."""
        length, buffer = c_int64(1 << 21), create_string_buffer(0)
        while length.value > len(buffer):
            buffer = create_string_buffer(length.value)
            arguments = 0, -1, 0, c_int64(len(buffer)), byref(length), buffer
            _call_function("LGBM_BoosterSaveModelToString", self.handle, *arguments)
        return buffer.value.decode()


@cache
def load_library() -> CDLL:
    """Return LightGBM's shared library. Raise OSError if the system lacks an OpenMP runtime."""
    spec = find_spec("lightgbm")
    paths = sorted(Path(spec.origin).parent.glob("*/lib_lightgbm.*")) if spec and spec.origin else []
    library = CDLL(str(paths[0]) if paths else "lib_lightgbm.so")
    library.LGBM_GetLastError.restype = c_char_p
    return library


@contextmanager
def open_booster(
    parameters: Parameters, training: BoostingRows, validation: BoostingRows | None
) -> Iterator[Booster]:
    """Yield a booster without trees. Use it in this thread, since the log level is thread-local."""
    text = " ".join(f"{name}={value}" for name, value in {**parameters, **FIXED_PARAMETERS}.items()).encode()
    with ExitStack() as stack:
        training_set, handle = _create_dataset(training, text, None, stack), c_void_p()
        validation_set = validation and _create_dataset(validation, text, training_set, stack)
        _call_function("LGBM_BoosterCreate", training_set, text, byref(handle))
        stack.callback(_call_function, "LGBM_BoosterFree", handle)
        if validation_set:
            _call_function("LGBM_BoosterAddValidData", handle, validation_set)
        yield Booster(handle)


def parse_forest(model_text: str, output_count: int, round_count: int) -> Forest:
    """Return the first `round_count` rounds of a result of `Booster.export_model`."""

    def parse_field(name: str) -> np.ndarray:
        lines = re.findall(f"\n{name}=(.*)", model_text)[: round_count * output_count]
        return np.array(" ".join(lines).split(), np.float64)

    def pad_field(values: np.ndarray, counts: np.ndarray, width: int, padding: float = 0) -> np.ndarray:
        padded = np.full((len(counts), width), padding, np.float64)
        padded[np.arange(width) < counts[:, None]] = values
        return padded

    leaf_counts = parse_field("num_leaves")
    split_count = max(1, int(leaf_counts.max()) - 1)
    split_inputs, thresholds, left, right = (
        pad_field(parse_field(name), leaf_counts - 1, split_count, -1 if name.endswith("child") else 0)
        for name in ("split_feature", "threshold", "left_child", "right_child")
    )
    children = np.stack([left, right], axis=2).astype(np.intp)
    return Forest.from_leaves(
        split_inputs,
        thresholds,
        np.where(children < 0, split_count + ~children, children),  # LightGBM writes leaf n as ~n.
        pad_field(parse_field("leaf_value"), leaf_counts, split_count + 1),
        pad_field(parse_field("leaf_count"), leaf_counts, split_count + 1),
        output_count,
    )


def _create_dataset(
    rows: BoostingRows, parameters: bytes, reference: c_void_p | None, stack: ExitStack
) -> c_void_p:
    inputs, handle, is_row_major = np.ascontiguousarray(rows.inputs, np.float32), c_void_p(), False
    layout = FLOAT32_TYPE, *inputs.shape[::-1], is_row_major
    _call_function("LGBM_DatasetCreateFromMat", inputs.ctypes, *layout, parameters, reference, byref(handle))
    stack.callback(_call_function, "LGBM_DatasetFree", handle)
    fields = {b"label": rows.labels} | ({b"weight": rows.weights} if np.ptp(rows.weights) else {})
    for name, values in fields.items():
        values = np.ascontiguousarray(values, np.float32)
        _call_function("LGBM_DatasetSetField", handle, name, values.ctypes, len(values), FLOAT32_TYPE)
    return handle


def _call_function(name: str, *arguments: object) -> None:
    library = load_library()
    if getattr(library, name)(*arguments):
        raise RuntimeError(f"{name} failed: {library.LGBM_GetLastError().decode()}")
