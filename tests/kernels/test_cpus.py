"""Each instruction set that this machine can run gives exact results."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.kernels import cpu
from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.tiles import select_product_tile

ROOT = Path(__file__).parents[2]
AVX2 = ["avx", "avx2", "fma"]
BYTE_METRICS = ["manhattan", "chebyshev", "hamming"]
CHECK_TARGET_CPU = ["-m", "tests.kernels.check_target_cpu", "euclidean"]

ASSEMBLE_AMX_SCRIPT = """
import numba
from numba import types
from nearkin.kernels.numba_types import StaticType
from nearkin.kernels.tiles import AMX, configure_tile_registers, filter_tile

@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def run_tile(tile, panel, row_statistics, queries, initial_scores, thresholds):
    configure_tile_registers(tile, True)
    words = filter_tile(tile, panel, row_statistics, queries, initial_scores, thresholds)
    configure_tile_registers(tile, False)
    return words

matrices = [dtype[:, ::1] for dtype in (types.float32, types.uint8, types.int32, types.float32)]
signature = StaticType(AMX), types.uint8[::1], *matrices
run_tile.compile(signature)
print(run_tile.inspect_asm(signature))
"""


def run_with_cpu_features(arguments, features, **variables):
    """Run Python with Numba targeting a generic CPU that has `features`, and return its output."""
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features)}
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | target | variables,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


@pytest.mark.parametrize(
    ("features", "metrics", "expected_tiles"),
    [
        ([], BYTE_METRICS, "portable l1 linf bits"),
        (AVX2, BYTE_METRICS, "avx2 sad linf bits"),
        ([*AVX2, "avxvnni"], [], "vnni sad linf bits"),
        ([*AVX2, "avx512f", "avx512bw", "avx512vl", "avx512vnni"], ["hamming"], "vnni sad linf bits"),
    ],
    ids=["generic", "avx2", "avx-vnni", "avx512-vnni"],
)
def test_int8_filter_on_a_subset_of_cpu_features_is_exact(features, metrics, expected_tiles):
    if not set(features) <= get_cpu_features():
        pytest.skip("this CPU lacks those instructions")
    assert run_with_cpu_features([*CHECK_TARGET_CPU, *metrics], features).strip() == expected_tiles


@pytest.mark.parametrize(
    ("has_dot_product", "requested_features", "expected_tile"),
    [(True, None, "arm"), (False, None, "portable"), (True, "+neon", "portable")],
)
def test_select_product_tile_on_arm_uses_the_dot_product_that_llvm_omits(
    has_dot_product, requested_features, expected_tile, monkeypatch
):
    monkeypatch.setattr(cpu, "get_target_description", lambda: ("aarch64-linux-gnu", "generic", "+neon,+crc"))
    monkeypatch.setattr(cpu, "__cpu_features__", {"ASIMDDP": has_dot_product})
    monkeypatch.setattr(cpu, "_get_requested_features", lambda: requested_features)
    for name in ("get_cpu_features", "can_use_amx"):
        monkeypatch.setattr(cpu, name, getattr(cpu, name).__wrapped__)
    assert select_product_tile(128).name == expected_tile


def test_int8_filter_on_emulated_amx_is_exact(tmp_path):
    output = run_with_cpu_features([*CHECK_TARGET_CPU, "--emulate-amx"], [], NUMBA_CACHE_DIR=str(tmp_path))
    assert output.startswith("amx")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is an x86 extension")
def test_amx_tile_compiles_to_every_amx_instruction():
    assembly = run_with_cpu_features(["-c", ASSEMBLE_AMX_SCRIPT], [*AVX2, "avx512f", "amx-tile", "amx-int8"])
    for instruction in ("ldtilecfg", "tilezero", "tileloadd", "tdpbssd", "tilestored", "tilerelease"):
        assert instruction in assembly
