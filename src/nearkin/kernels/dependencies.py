"""Compute the digest of everything that a kernel is compiled from.

The walk follows objects, not import statements, so it is independent of how a name was imported. From the
kernel's function and argument types it reaches:

- the globals, closure variables and default arguments of each function, and the attributes that the function
  reads from a module or a class;
- the Python function inside each jitted function, intrinsic and decorator;
- the `@overload`s of each function, and the lowerings of each Numba type, which only Numba's registries refer
  to.

The digest covers the bytecode and constant values as they are in memory, and also the source file of each
function and class, since a module can register code with Numba when it is imported. The walk stops at the
standard library and at `LIBRARIES`.
"""

import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache, cached_property, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.kernels.arguments import ArgumentType, ScalarType, TupleType
from nearkin.kernels.lazy_numba import LazyFunction, LazyModule, declared_overloads
from nearkin.kernels.static import StaticValue

LIBRARIES = frozenset({"llvmlite", "numba", "numpy", "scipy"})
NUMBA_TYPE_CLASS = "numba.core.types.abstract.Type"
_UNTRACKED_PACKAGES = LIBRARIES | sys.stdlib_module_names
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, range, slice, Enum, np.generic, np.dtype)

type _Names = tuple[str, ...]  # the global and attribute names that a function uses


def compute_dependency_digest(function: Callable[..., object], signature: ArgumentType) -> str:
    """Return a digest that changes whenever the code or a constant that `function` uses changes.

    Lazy imports that the reached functions use are resolved, which Numba also requires.

    Parameters
    ----------
    function
        The kernel's Python function.
    signature
        The argument types for which it is compiled.
    """
    walker = _DependencyWalker()
    walker.visit_value(function)
    walker.visit_argument_type(signature)
    walker.visit_class_members()
    return blake2b("\n".join(walker.records).encode(errors="surrogatepass"), digest_size=16).hexdigest()


class _DependencyWalker:
    """A depth-first walk that appends a description of each value to `records`, in a deterministic order."""

    def __init__(self) -> None:
        self.records: list[str] = []
        # By id. The values are stored too, so that no id is reused during the walk.
        self._visited: dict[int, tuple[int, object]] = {}
        self._visited_globals: set[tuple[int, str, _Names]] = set()  # ends cycles between modules
        self._used_names: set[str] = set()
        self._unvisited_members: list[dict[str, object]] = []

    def visit_value(self, value: object, names: _Names = ()) -> None:
        """Record `value`. If it is a module, only its attributes listed in `names` are dependencies."""
        if isinstance(value, _SCALAR_TYPES):
            self.records.append(repr(value))
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, names)
        elif isinstance(
            value, tuple
        ):  # before the identity test, since equal tuples may or may not be shared
            self.visit_value(type(value))
            self._visit_sequence(value)
        elif isinstance(value, set | frozenset):
            self._visit_sequence(sorted(value, key=_describe_without_address))
        elif isinstance(value, StaticValue):
            self.visit_argument_type(value)
        elif _is_subclass(type(value), NUMBA_TYPE_CLASS):
            self._visit_sequence([str(value), type(value)])
        elif id(value) in self._visited:
            self.records.append(f"#{self._visited[id(value)][0]}")
        else:
            self._visited[id(value)] = len(self._visited), value
            self._visit_new_object(value)
            for implementation in self._overloads_by_id.get(id(value), ()):
                self.visit_value(implementation)

    def visit_argument_type(self, argument_type: ArgumentType) -> None:
        """Record what determines the Numba type. An `int` and a `np.int64` share their machine code."""
        match argument_type:
            case TupleType(python_class, elements):
                self._visit_sequence([python_class, len(elements)])
                for element in elements:
                    self.visit_argument_type(element)
            case ScalarType(_, dtype):
                self.visit_value(dtype)
            case StaticValue():  # Its name identifies its value, but not the code of the value's properties.
                self.records.append(argument_type.name)
                self._visit_classes_of(argument_type.value)
            case _:
                self.records.append(repr(argument_type))

    def visit_class_members(self) -> None:
        """Record each member of a visited class whose name some visited code uses, until none is left."""
        while members := [
            members.pop(name)
            for members in self._unvisited_members
            for name in sorted(members.keys() & self._used_names)
        ]:
            self._visit_sequence(members)

    def _visit_sequence(self, values: Iterable[object]) -> None:
        self.records.append("(")
        for value in values:
            self.visit_value(value)
        self.records.append(")")

    def _visit_new_object(self, value: Any) -> None:
        match value:
            case types.FunctionType() if _is_tracked(value.__globals__.get("__name__")):
                self._visit_function(value)
            case type():
                self._visit_class(value)
            case LazyModule():
                self.records.append(value.module_name)
            case LazyFunction():
                self._visit_sequence([value.decorator_name, value.py_func, value.targetoptions])
            case _ if _is_subclass(type(value), "numba.core.dispatcher.Dispatcher"):
                self._visit_sequence([value.py_func, value.targetoptions, value.locals])
            case _ if _is_subclass(type(value), "numba.core.extending._Intrinsic"):
                self.visit_value(value._defn)
            case dict():
                self._visit_sequence(value.items())
            case list():
                self._visit_sequence(value)
            case np.ndarray() if not value.dtype.hasobject:
                self._visit_sequence([value.dtype, value.shape, blake2b(value.tobytes()).hexdigest()])
            case partial():
                self._visit_sequence([value.func, value.args, value.keywords])
            case property():
                self.visit_value(value.fget)
            case cached_property():
                self.visit_value(value.func)
            case types.MethodType():
                self._visit_sequence([value.__func__, value.__self__])
            case _ if hasattr(value, "__wrapped__"):  # `cache`, `contextmanager`, `classmethod` and the like
                self.visit_value(value.__wrapped__)
            case _ if _is_tracked(type(value).__module__):
                self._visit_sequence([type(value), getattr(value, "__dict__", None)])
            case _:
                self.records.append(_describe_without_address(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        code_digest, names = _summarize_code(function.__code__)
        self.records += [code_digest, hash_file(function.__code__.co_filename)]
        self._used_names.update(names)
        self._visit_namespace(function.__globals__, names)
        for cell in function.__closure__ or ():
            try:
                content = cell.cell_contents
            except ValueError:  # the enclosing function never assigned this variable
                continue
            self.visit_value(content, names)
        self._visit_sequence([function.__defaults__, function.__kwdefaults__])

    def _visit_module(self, module: types.ModuleType, names: _Names) -> None:
        self.records.append(module.__name__)
        if _is_tracked(module.__name__):
            self._visit_namespace(vars(module), names)

    def _visit_namespace(self, namespace: dict[str, object], names: _Names) -> None:
        for name in names:
            if name not in namespace or (id(namespace), name, names) in self._visited_globals:
                continue
            self._visited_globals.add((id(namespace), name, names))
            if type(namespace[name]) is getattr(types, "LazyImportType", None):
                namespace[name] = namespace[name].resolve()  # type: ignore[attr-defined]
            self.records.append(name)
            self.visit_value(namespace[name], names)

    def _visit_class(self, cls: type) -> None:
        self.records.append(f"{cls.__module__}.{cls.__qualname__}")
        if not _is_tracked(cls.__module__):
            return
        source_file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        self.records += [hash_file(source_file), repr(getattr(cls, "_fields", None))]
        self._unvisited_members.append(dict(vars(cls)))
        self._used_names.update(
            name for name, member in vars(cls).items() if _is_special_method(name, member)
        )
        self._visit_sequence(cls.__bases__)
        if _is_subclass(cls, NUMBA_TYPE_CLASS):
            self._visit_sequence(_find_lowerings(cls))

    def _visit_classes_of(self, value: object) -> None:
        if isinstance(value, tuple):
            if id(type(value)) not in self._visited:
                self.visit_value(type(value))
            for element in value:
                self._visit_classes_of(element)

    @cached_property
    def _overloads_by_id(self) -> dict[int, list[object]]:
        """The implementations that tracked modules registered with `@overload`, by the id of their target."""
        overloads: dict[int, list[object]] = defaultdict(list)
        for target, implementation, options in declared_overloads:
            overloads[id(target)].append((implementation, options))
        declared = {overload.implementation for overload in declared_overloads}
        for template in _get_numba_registry("numba.core.typing.templates"):
            function = getattr(template, "_overload_func", None)
            if function and function not in declared and _is_tracked(function.__module__):
                overloads[id(template.key)].append((function, template._jit_options))
        return overloads


def _get_numba_registry(module_name: str) -> list[Any]:
    """Return the functions in a registry of Numba's. If it is not imported, no module has registered any."""
    return sys.modules[module_name].builtin_registry.functions if module_name in sys.modules else []


def _find_lowerings(type_class: type) -> list[object]:
    """Return the functions registered with `lower_builtin` for arguments of `type_class`."""
    return [
        implementation
        for implementation, _, signature in _get_numba_registry("numba.core.imputils")
        if any(argument is type_class for argument in signature)
    ]


def _is_special_method(name: str, member: object) -> bool:
    """Return whether Python can call `member` without its name appearing in the caller's code."""
    is_function = isinstance(member, types.FunctionType | staticmethod)
    return is_function and name.endswith("__") and not name.startswith("__annotate")


def _is_subclass(cls: type, base_name: str) -> bool:
    """`issubclass`, for a base class whose module need not be imported."""
    module_name, _, name = base_name.rpartition(".")
    return any(base.__name__ == name and base.__module__ == module_name for base in cls.__mro__)


@cache
def _is_tracked(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in _UNTRACKED_PACKAGES


@cache
def _summarize_code(code: types.CodeType) -> tuple[str, _Names]:
    """Return a digest of `code`, and the global and attribute names that it uses, nested code included."""
    parts, names = [code.co_code.hex(), repr(code.co_names)], set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, frozenset):  # its order depends on the process's hash seed
            parts += sorted(map(repr, constant))
        elif not isinstance(constant, types.CodeType):
            parts.append(repr(constant))
        elif constant.co_name != "__annotate__":  # annotations are never evaluated
            nested_digest, nested_names = _summarize_code(constant)
            parts.append(nested_digest)
            names.update(nested_names)
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest(), tuple(sorted(names))


@cache
def hash_file(path: str | None) -> str:
    """Return a digest of the file as it was when this process first hashed it."""
    try:
        return blake2b(Path(path or "").read_bytes(), digest_size=16).hexdigest()
    except OSError:  # defined interactively, or installed without source
        return ""


def _describe_without_address(value: object) -> str:
    return repr(value).partition(" at 0x")[0]
