"""Compile a kernel with Numba into self-contained object code. Imported only on a cache miss."""

from collections.abc import Callable
from functools import cache

from llvmlite import binding
from numba import extending
from numba.core import compiler
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nearkin.kernels.arguments import TupleType
from nearkin.kernels.cache import ObjectCode
from nearkin.kernels.cpu import create_target_machine
from nearkin.kernels.entry_point import build_entry_point_module, to_numba_type
from nearkin.kernels.lazy_numba import declared_overloads
from nearkin.kernels.linker import METHOD_DEFINITION_SYMBOL

# Numba's wrappers of C library functions. Calling the originals spares a later process importing Numba.
C_LIBRARY_WRAPPERS = {"numba_nextafter", "numba_nextafterf", "numba_ldexp", "numba_ldexpf"}


@global_compiler_lock
def compile_object_code(
    function: Callable[..., object], signature: TupleType, options: dict[str, object]
) -> ObjectCode:
    """Compile `function` for the elements of `signature`, with the `numba.njit` keywords in `options`."""
    for index in range(len(declared_overloads)):
        _register_overload(index)
    context, flags = cpu_target.target_context, compiler.Flags()
    cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
    flags.no_compile = True  # leaves the library open for the entry point
    library = _ObjectLibrary(context.codegen(), function.__name__)
    argument_types = tuple(map(to_numba_type, signature.elements))
    result = compiler.compile_extra(
        cpu_target.typing_context, context, function, argument_types, None, flags, {}, library=library
    )
    library.add_ir_module(build_entry_point_module(result.target_context, result.fndesc, signature))
    library.finalize()
    return library.emit_object_code()


@cache
def _register_overload(index: int) -> None:
    target, implementation, options = declared_overloads[index]
    extending.overload(target, **options)(implementation)


class _ObjectLibrary(CPUCodeLibrary):
    """A library that is linked and optimized as usual, but not loaded into Numba's execution engine."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def emit_object_code(self) -> ObjectCode:
        """Generate machine code for the entry point and what it uses. Nothing else is exported."""
        module, target_machine = self._final_module, create_target_machine()
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != METHOD_DEFINITION_SYMBOL:
                symbol.linkage = "internal"
            elif symbol.name in C_LIBRARY_WRAPPERS:
                symbol.name = symbol.name.removeprefix("numba_")
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, binding.create_pass_builder(target_machine, binding.PipelineTuningOptions()))
        external_symbols = [
            symbol.name
            for symbol in (*module.functions, *module.global_variables)
            if symbol.is_declaration and not symbol.name.startswith("llvm.")
        ]
        return ObjectCode(target_machine.emit_object(module), external_symbols, not self.has_dynamic_globals)
