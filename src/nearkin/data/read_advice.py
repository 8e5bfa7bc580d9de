"""How messages spell an option of `nearkin.read`: for the command line, and for Python.

Both are given, since a message can reach either kind of user, in a report or from a worker's log.
"""

import shlex
from types import EllipsisType

type OptionValue = str | int | bool | EllipsisType


def format_read_option(name: str, value: OptionValue = ...) -> str:
    """Spell the option `name`, with `value` if one is given.

    >>> format_read_option("header_rows", 1)
    '--header-rows 1 (in Python, nk.read(..., header_rows=1))'
    >>> format_read_option("sheet")
    '--sheet (in Python, nk.read(..., sheet=))'
    """
    return format_read_options((name, value))


def format_read_options(*alternatives: tuple[str, OptionValue]) -> str:
    """Spell several options, each a name and a value, of which the user is to choose one."""
    flags = " or ".join(format_read_flag(name, value) for name, value in alternatives)
    keywords = " or ".join(f"{name}={'' if value is ... else repr(value)}" for name, value in alternatives)
    return f"{flags} (in Python, nk.read(..., {keywords}))"


def format_read_flag(name: str, value: OptionValue) -> str:
    """Spell an option for the command line only."""
    flag = name.replace("_", "-")
    if value is False:
        return "--monthfirst" if name == "dayfirst" else f"--no-{flag}"
    return f"--{flag}" if value is True or value is ... else f"--{flag} {shlex.quote(str(value))}"


LIMIT_ADVICE = f"If you trust the file, raise the limits, as with {format_read_option('limit_factor', 10)}."
