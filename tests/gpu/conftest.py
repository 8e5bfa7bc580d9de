"""These tests run on a GPU where there is one, and otherwise in Triton's interpreter: `make test-gpu`."""

import os
from types import SimpleNamespace

import numpy as np
import pytest


def pytest_ignore_collect(collection_path):
    return None if os.environ.get("NEARKIN_TEST_GPU") else True


def wrap_for_interpreter(function):
    """Adapt a NumPy function to the interpreter's tensors, since it lacks CUDA's libdevice."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def call_function(*operands):
        values = function(*(operand.handle.data for operand in operands))
        return tl.tensor(TensorHandle(values, tl.float64), operands[0].type)

    return call_function


@pytest.fixture(scope="session", autouse=True)
def device():
    """The device type whose tensors count as GPU tensors."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    os.environ["TRITON_INTERPRET"] = "1"
    from nearkin.search.backends.gpu import codegen

    codegen.libdevice = SimpleNamespace(
        pow=wrap_for_interpreter(np.power), asin=wrap_for_interpreter(np.arcsin)
    )
    del torch.Tensor.__array__  # NumPy cannot read a GPU's tensors, so nearkin must not rely on it
    return "cpu"


@pytest.fixture(scope="session")
def sizes(device):
    """The row count and the query count. Both leave a partial last tile."""
    return (60_011, 301) if device == "cuda" else (701, 3)
