"""The filter fits GPUs other than the one that runs the tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("capability", "max_shared_bytes"), [(75, 65_536), (86, 101_376)], ids=["T4", "A10"])
def test_filter_compiled_for_a_small_gpu_fits_its_shared_memory(capability, max_shared_bytes):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.gpu.compile_filter", str(capability)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    assert 0 < int(output) <= max_shared_bytes
