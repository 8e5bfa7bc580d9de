"""The `nearkin` command.

- `app` assembles the Typer application from `commands`, which has one module per command.
- `options` declares the options that commands share.
- `output` sends a result to a file, a pipe or the terminal, and `render` formats it for the terminal.
- `cluster` implements `--scheduler`.

A command reads its files, calls the Python function of the same name and passes the result to `output`; it
makes no decisions itself. The rest of nearkin is imported with `lazy`, so that `--help` and usage errors load
neither NumPy nor Polars. Nothing here imports scikit-learn.
"""

import errno
import io
import os
import signal
import sys
from typing import TextIO

from nearkin.errors import InputError, is_closed_pipe
lazy from nearkin.cli.app import build_app
lazy from nearkin.cli.render.terminal import print_error

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it.
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE.


def main() -> None:
    """Run the command line, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops a local cluster too.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = EXIT_FAILURE
    try:
        status = run_command(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except OSError as error:
        if is_closed_pipe(error):
            _discard_output(sys.stdout, sys.stderr)
            sys.exit(EXIT_BROKEN_PIPE)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output(sys.stdout)
        if status != EXIT_INVALID_INPUT:  # Otherwise the command has reported it.
            print_error(f"Cannot write the output: {error.strerror}. Choose another path.")
        status = EXIT_INVALID_INPUT
    sys.exit(status)


def _discard_output(*streams: TextIO) -> None:
    """Redirect `streams` that have failed, since Python flushes them again at exit."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def run_command(arguments: list[str]) -> int:
    """Run one command line, given without the program name, and return its exit status."""
    try:
        build_app(arguments)(arguments or ["--help"], prog_name="nearkin")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except InputError as error:
        print_error(str(error))
        return EXIT_INVALID_INPUT
    except MemoryError:
        print_error("Out of memory. Try fewer rows, columns or neighbors.")
        return EXIT_FAILURE
    return 0
