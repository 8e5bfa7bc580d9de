"""Compile a kernel so that Ctrl-C is safe.

A `KeyboardInterrupt` inside llvmlite can be lost, or can crash the process. Python raises it only on the main
thread, so another thread compiles, and stops between two of Numba's passes.
"""

from collections.abc import Callable
from concurrent.futures import CancelledError

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from nearkin.kernels.arguments import TupleType
from nearkin.kernels.cache import ObjectCode
from nearkin.kernels.codegen import compile_object_code
from nearkin.kernels.threads import is_cancelled, run_on_worker


class _CompilationCancelled(BaseException):
    """Numba would take an `Exception` for a failure of the function that it is compiling."""


class _CancellationListener(event.Listener):
    def on_start(self, pass_event: event.Event) -> None:
        if is_cancelled():
            raise _CompilationCancelled

    def on_end(self, pass_event: event.Event) -> None:
        """The next pass checks."""


def compile_interruptibly(
    function: Callable[..., object], signature: TupleType, options: dict[str, object]
) -> ObjectCode:
    """Return the result of `compile_object_code`, unless the caller is interrupted or cancelled first."""

    def compile_until_cancelled() -> ObjectCode:
        try:
            with global_compiler_lock, event.install_listener("numba:run_pass", _CancellationListener()):
                return compile_object_code(function, signature, options)
        except _CompilationCancelled:
            raise CancelledError from None

    return run_on_worker(compile_until_cancelled)
