"""The features of the CPU that kernels are compiled for: the host's, unless Numba's variables name others.

Compiling an instruction that the target lacks aborts the process, so kernels check here first.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache

from llvmlite import binding
from numpy._core._multiarray_umath import __cpu_features__

# Linux's numbers for the system call `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`.
SYS_ARCH_PRCTL, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA = 158, 0x1023, 18


@cache
def get_target_description() -> tuple[str, str, str]:
    """Return the target's triple, CPU name and feature string."""
    cpu_name = os.environ.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
    features = _get_requested_features()
    return binding.get_process_triple(), cpu_name, _detect_host_features() if features is None else features


def _get_requested_features() -> str | None:
    is_generic = os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic"
    return os.environ.get("NUMBA_CPU_FEATURES", "" if is_generic else None)


def _detect_host_features() -> str:
    with suppress(RuntimeError):  # LLVM cannot detect them on this platform
        features = binding.get_host_cpu_features()
        if os.environ.get("NUMBA_ENABLE_AVX") == "0":
            features.update({name: False for name in features if name.startswith("avx")})
        return features.flatten()
    return ""


def create_target_machine() -> binding.TargetMachine:
    """Return LLVM's code generator for the target, with the relocation model that its JIT linker supports."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, cpu_name, features = get_target_description()
    target = binding.Target.from_triple(triple)
    relocation_model = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(cpu_name, features, opt=3, reloc=relocation_model, jit=True)


@cache
def get_cpu_features() -> frozenset[str]:
    """Return LLVM's feature names. Its CPU name is often wrong on virtual machines, so never use that."""
    features = {flag[1:] for flag in get_target_description()[2].split(",") if flag.startswith("+")}
    # LLVM does not report Arm's dot product for the host. NumPy asks the operating system.
    if _get_requested_features() is None and __cpu_features__.get("ASIMDDP"):
        features.add("dotprod")
    return frozenset(features)


@cache
def can_use_amx() -> bool:
    """Return whether AMX is usable, after requesting the permission that Linux requires for its registers."""
    if not ({"amx-tile", "amx-int8", "avx512f"} <= get_cpu_features() and sys.platform == "linux"):
        return False
    arguments = map(ctypes.c_long, (SYS_ARCH_PRCTL, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA))
    return ctypes.CDLL(None).syscall(*arguments) == 0
