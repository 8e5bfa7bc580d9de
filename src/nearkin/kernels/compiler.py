"""The decorators that define kernels, which are loaded from the cache or compiled on first use.

Each specialization is cached as object code, under a digest of its argument types, the CPU, and all the code
and constants that it is compiled from. Only a cache miss imports Numba.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, update_wrapper
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from threading import RLock
from typing import Any

import llvmlite
import numpy as np

from nearkin.kernels.arguments import TupleType, describe_argument, list_guards
from nearkin.kernels.cache import read_object_code, write_object_code
from nearkin.kernels.cpu import get_target_description
from nearkin.kernels.dependencies import compute_dependency_digest, hash_file
from nearkin.kernels.lazy_numba import njit
from nearkin.kernels.linker import link_entry_point
from nearkin.progress import track_progress

# Kernels allocate nothing, so they can do without Numba's reference counts, which are atomic and slow.
JIT_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}

# Decorators for the functions that kernels call. Reassociation changes rounding, so it suits only bounds.
jit_inline = njit(**JIT_OPTIONS, forceinline=True)
jit_subroutine = njit(**JIT_OPTIONS)
jit_reassociate = njit(**JIT_OPTIONS, fastmath={"reassoc"})
jit_macro = njit(**JIT_OPTIONS, inline="always")  # expanded before typing, so it can return a view

# Every kernel depends on these modules, which the walk from its function does not reach.
COMPILER_MODULES = (
    "arguments",
    "codegen",
    "cpu",
    "emitter",
    "entry_point",
    "lazy_numba",
    "linker",
    "numba_types",
)
_RUNTIME_VARIABLES = {"NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER"}

_lock = RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a thread that is compiling.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


_is_compilation_forbidden = ContextVar("is_compilation_forbidden", default=False)


class KernelNotCachedError(Exception):
    """A kernel would have to be compiled inside `forbid_compilation`."""


@contextmanager
def forbid_compilation() -> Iterator[None]:
    """Raise `KernelNotCachedError` on a cache miss in this block, or in its `map_slices` workers."""
    token = _is_compilation_forbidden.set(True)
    try:
        yield
    finally:
        _is_compilation_forbidden.reset(token)


class Kernel:
    """A decorator for a function that Python calls. It is compiled once for each tuple of argument types.

    Its arguments are C-contiguous arrays, numbers, None, `StaticValue`s and (named) tuples of those, and it
    returns None or numbers. It runs without the GIL, and cannot allocate.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._entry_points: dict[TupleType, Callable[..., object]] = {}  # replaced, never modified
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> Any:
        # Each entry point checks the argument types in machine code, far faster than a lookup by type would.
        for entry_point in self._entry_points.values():
            if (result := entry_point(*arguments)) is not NotImplemented:
                return result
        return self._get_entry_point(arguments)(*arguments)

    def bind_arguments(self, *arguments: object) -> Callable[[], Any]:
        """Load or compile the kernel now, and return the call with these arguments."""
        return partial(self._get_entry_point(arguments), *arguments)

    def _get_entry_point(self, arguments: tuple[object, ...]) -> Callable[..., object]:
        signature = TupleType(tuple, tuple(map(describe_argument, arguments)))
        if signature not in self._entry_points:
            with _lock:
                if signature not in self._entry_points:
                    self._entry_points = self._entry_points | {signature: self._load_entry_point(signature)}
        return self._entry_points[signature]

    def _load_entry_point(self, signature: TupleType) -> Callable[..., object]:
        inputs = compute_dependency_digest(self._function, signature), _describe_compiler()
        digest = blake2b(repr(inputs).encode(), digest_size=16).hexdigest()
        key = f"{self._function.__name__.strip('_<>')}-{digest}"
        code = read_object_code(key)
        if code is None:
            if _is_compilation_forbidden.get():
                raise KernelNotCachedError(key)
            with track_progress("Preparing a kernel (slow only the first time)"):
                from nearkin.kernels.interruptible import compile_interruptibly

                code = compile_interruptibly(self._function, signature, JIT_OPTIONS)
            if code.is_cacheable:
                write_object_code(key, code)
        return link_entry_point(code, tuple(list_guards(signature)))


@cache
def _describe_compiler() -> tuple[object, ...]:
    """Return everything besides a kernel's own dependencies that affects its machine code."""
    numba_spec = find_spec("numba")
    assert numba_spec and numba_spec.origin, "Numba is not installed"
    source_paths = [Path(__file__).with_name(f"{name}.py") for name in COMPILER_MODULES]
    source_paths.append(Path(numba_spec.origin).with_name("_version.py"))
    variables = {name for name in os.environ if name.startswith("NUMBA_")} - _RUNTIME_VARIABLES
    return (
        [hash_file(str(path)) for path in source_paths],
        [(name, os.environ[name]) for name in sorted(variables)],
        (sys.version, llvmlite.__version__, np.__version__),
        get_target_description(),
        JIT_OPTIONS,
    )
