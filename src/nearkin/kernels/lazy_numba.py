"""The parts of Numba's interface that kernel modules use, without importing Numba until a kernel compiles.

Importing Numba's compiler takes longer than most searches, and a cached kernel does not need it. A module
that defines intrinsics or overloads must not evaluate `types.<name>` on import, so it postpones its
annotations with `from __future__ import annotations`.
"""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

__all__ = ["Context", "cgutils", "intrinsic", "njit", "overload", "types"]

type _Function = Callable[..., object]


class LazyModule:
    """A module that is imported when one of its attributes is first read."""

    def __init__(self, module_name: str) -> None:
        self.module_name = module_name

    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.module_name), name)


if TYPE_CHECKING:
    from numba import types
    from numba.core import cgutils
    from numba.core.typing import Context
else:
    types, cgutils = LazyModule("numba.core.types"), LazyModule("numba.core.cgutils")
    Context = object  # only annotations use it


class LazyFunction:
    """A function that only kernels can call. The named decorator of Numba is applied when one compiles.

    Numba reads `py_func` and `targetoptions` to inline a function, and `_numba_type_` to call it.
    """

    def __init__(self, decorator_name: str, options: dict[str, object], function: _Function) -> None:
        self.decorator_name, self.targetoptions, self.py_func = decorator_name, options, function
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> object:
        raise TypeError(f"{self.py_func.__name__} can only be called from a kernel")

    @cached_property
    def _numba_type_(self) -> object:
        from numba.core.registry import cpu_target

        module_name, _, name = self.decorator_name.rpartition(".")
        decorator = getattr(import_module(module_name), name)
        if self.targetoptions:
            decorator = decorator(**self.targetoptions)
        self._decorated = decorator(self.py_func)  # Numba holds only a weak reference.
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._decorated)


def njit(**options: object) -> Callable[[_Function], Any]:
    """`numba.njit`, for a function that only kernels call."""
    return partial(LazyFunction, "numba.njit", options)


def intrinsic(function: _Function | None = None, **options: object) -> Any:
    """`numba.extending.intrinsic`."""
    decorator = partial(LazyFunction, "numba.extending.intrinsic", options)
    return decorator(function) if function else decorator


class Overload(NamedTuple):
    target: _Function
    implementation: _Function
    options: dict[str, object]


declared_overloads: list[Overload] = []


def overload[Function: _Function](target: _Function, **options: object) -> Callable[[Function], Function]:
    """`numba.extending.overload`."""

    def declare_overload(implementation: Function) -> Function:
        declared_overloads.append(Overload(target, implementation, options))
        return implementation

    return declare_overload
