"""Printing messages. Text from a file is displayed literally, and never interpreted by the terminal."""

import shutil
import sys
import textwrap
from typing import TextIO

from nearkin.display.cells import escape_control_characters


def print_message(message: str, file: TextIO | None = None) -> None:
    """Print `message` to `file`, by default standard error. On a terminal, it is wrapped."""
    text, file = escape_control_characters(message), file or sys.stderr
    if file.isatty():
        width = shutil.get_terminal_size().columns
        text = textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)
    print(text, file=file)


def print_error(message: str) -> None:
    print_message(f"Error: {message}")
