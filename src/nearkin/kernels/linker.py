"""Link a kernel's object code into this process, with llvmlite alone."""

import ctypes
from collections.abc import Callable

from llvmlite import binding

from nearkin.kernels.cache import ObjectCode
from nearkin.kernels.cpu import create_target_machine

METHOD_DEFINITION_SYMBOL = "nearkin_method_definition"  # the `PyMethodDef` of the object's entry point

_create_builtin_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def link_entry_point(code: ObjectCode, guards: tuple[object, ...]) -> Callable[..., object]:
    """Return the entry point of `code` as a built-in function that checks arguments against `guards`."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), create_target_machine())
    _resolve_symbols(code.external_symbols)
    engine.add_object_file(binding.ObjectFileRef.from_data(code.content))
    engine.finalize_object()
    address = engine.get_global_value_address(METHOD_DEFINITION_SYMBOL)
    engine.detach()  # The code is never unloaded, since a daemon thread may still run it at exit.
    return _create_builtin_function(address, guards, None)


def _resolve_symbols(names: list[str]) -> None:
    """Load Numba's run-time library if a symbol is missing. LLVM would abort the process."""
    if all(map(binding.address_of_symbol, names)):
        return
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()
    if missing_names := [name for name in names if not binding.address_of_symbol(name)]:
        raise RuntimeError(f"A kernel refers to undefined symbols: {', '.join(missing_names)}.")
