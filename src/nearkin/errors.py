"""The exceptions for a mistake in the user's data, options or installation."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The `ValueError` that nearkin raises for invalid data or options.

    The message says what is wrong and what to do. The command line prints it, and exits with status 2.
    """


class RowError(InputError):
    """Invalid input in one row. The message is "Row", the row's index, and then `detail`."""

    def __init__(self, row: int, detail: str) -> None:
        super().__init__(row, detail)
        self.row, self.detail = row, detail

    def __str__(self) -> str:
        return f"Row {self.row}{self.detail}"

    def with_offset(self, start: int) -> "RowError":
        """Return the error for the whole input, given that its row was counted in a block at `start`."""
        return RowError(start + self.row, self.detail)


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of the optional `extra`, so that a missing package gives install advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. "
            f'In nearkin\'s source directory, run: pip install ".[{extra}]"'
        ) from None


def is_closed_pipe(error: OSError) -> bool:
    """Windows reports a closed pipe as EINVAL, as it does an invalid path, but without a file name."""
    is_windows_pipe = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return is_windows_pipe or isinstance(error, BrokenPipeError)
