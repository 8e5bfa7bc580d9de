"""The errors for a GPU request that cannot be served. The tests that use a GPU are in tests/gpu."""

import os
import subprocess
import sys

import pytest

import nearkin as nk


def test_index_without_a_gpu_names_what_is_missing():
    script = "import nearkin as nk; nk.Index([[1.0]], device='cuda')"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    message = process.stderr.splitlines()[-1]
    assert "InputError" in message
    assert 'pip install ".[gpu]"' in message or "There is no GPU" in message


@pytest.mark.parametrize("options", [{"metric": lambda a, b: 0}, {"method": "kdtree"}])
def test_index_with_options_that_a_gpu_lacks_suggests_the_cpu(options):
    with pytest.raises(nk.InputError, match='device="cpu"'):
        nk.Index([[1.0]], device="cuda", **options)
