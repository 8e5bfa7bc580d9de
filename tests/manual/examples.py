"""Running the examples of a page, and comparing the output that it shows with the actual output.

The blocks of a page run in order, in one namespace and one temporary directory. `python` and `sh` blocks must
succeed. `pycon` (`>>> `) and `console` (`$ `) blocks also show their output. `<!-- not run -->` on the line
above a block skips it, and `<!-- requires MODULE -->` skips it where that module is not installed.

`python -m tests.manual.examples PAGE...` writes the actual output into the pages.
"""

import contextlib
import doctest
import io
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from nearkin import cli
from nearkin.cli.render import notes
from tests.manual.inputs import INPUT_WRITERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(
    r"(?:<!-- (not run|requires \w+) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE
)
COMMAND = r"(?:.*\\\n)*.*\n"  # With its continuation lines.
DECIMAL_NUMBER = re.compile(r"(-?\d[\d,]*\.\d+|\d+(?=%)|\d{1,3}(?:,\d{3})+)")
TERMINAL_COLUMNS = 100
RELATIVE_TOLERANCE = 0.02


class Example(NamedTuple):
    source: str  # With its prompts.
    shown_output: str
    actual_output: str


class TerminalStream(io.TextIOWrapper):
    def isatty(self) -> bool:
        return True


def run_command(command: str) -> str:
    """Run a shell command, and return what a terminal would show. A comment can give another exit status."""
    status_comment = re.search(r"#.*\bstatus (\d+)", command)
    expected_status = int(status_comment[1]) if status_comment else 0
    lexer = shlex.shlex(command.replace("\\\n", " "), punctuation_chars=True)
    needs_shell = any(token[0] in "();<>|&$*" for token in lexer)
    if command.startswith("nearkin ") and not needs_shell:
        status, output = run_in_process(shlex.split(command.replace("\\\n", " "), comments=True)[1:])
    else:
        script = f'nearkin() {{ "$0" -m nearkin "$@"; }}; python() {{ "$0" "$@"; }}\n{command}'
        arguments = ["bash", "-o", "pipefail", "-c", script, sys.executable]
        process = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        status, output = process.returncode, process.stdout
    assert status == expected_status, f"{command}exited with status {status}:\n{output}"
    return output


def run_in_process(arguments: list[str]) -> tuple[int, str]:
    buffer = io.BytesIO()
    terminal = TerminalStream(buffer, encoding="utf-8", write_through=True)
    with (
        mock.patch.dict(os.environ, COLUMNS=str(TERMINAL_COLUMNS), TERM="xterm"),
        mock.patch.object(notes, "use_progress_display", contextlib.nullcontext),
        contextlib.redirect_stdout(terminal),
        contextlib.redirect_stderr(terminal),
    ):
        status = cli.run_command(arguments)
    return status, re.sub(r"\x1b\[[\d;]*m", "", buffer.getvalue().decode())


def run_block(language: str, code: str, namespace: dict[str, object]) -> Iterator[Example]:
    """Run a block, and yield each of its examples that show output."""
    if language == "python":
        exec(compile(code, "<example>", "exec"), namespace)
    elif language == "sh":
        for command in re.findall(COMMAND, code):
            if command.strip() and not command.startswith("#"):
                run_command(command)
    elif language == "console":
        for command, output in re.findall(rf"^\$ ({COMMAND})((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
            yield Example(f"$ {command}", output, run_command(command))
    elif language == "pycon":
        for example in doctest.DocTestParser().get_examples(code):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(example.source, "<example>", "single"), namespace)
            source = textwrap.indent(example.source, "... ").replace("...", ">>>", 1)
            yield Example(source, example.want, output.getvalue().replace("\n\n", "\n<BLANKLINE>\n"))


def run_page(page: Path) -> dict[str, list[Example]]:
    """Run a page in the working directory, and return the examples of each block, by the block's code."""
    blocks = [
        (language, code)
        for marker, language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
        if not marker or (marker != "not run" and find_spec(marker.removeprefix("requires ")))
    ]
    for name, write_input in INPUT_WRITERS.items():
        if any(name in code for _, code in blocks):
            write_input(Path(name))
    namespace: dict[str, object] = {"__name__": "example"}
    return {code: list(run_block(language, code, namespace)) for language, code in blocks}


def matches_output(example: Example) -> bool:
    """Ignore spacing, and allow for the rounding of another CPU. A line of `...` stands for any lines."""
    shown, actual = (
        " ".join(re.sub("([─═-])\\1+", "\\1", output).split())
        for output in (re.sub(r"(?m)^\.\.\.$", "\0", example.shown_output), example.actual_output)
    )
    parts = DECIMAL_NUMBER.split(shown)
    pattern = DECIMAL_NUMBER.pattern.join(map(re.escape, parts[::2]))
    match = re.fullmatch(re.sub(r"(\\ )?\x00(\\ )?", ".*?", pattern), actual)
    return bool(match) and all(map(is_close, parts[1::2], match.groups(), strict=True))


def is_close(shown: str, actual: str) -> bool:
    last_digit = 10.0 ** -len(shown.partition(".")[2])
    values = (float(number.replace(",", "")) for number in (shown, actual))
    return math.isclose(*values, rel_tol=RELATIVE_TOLERANCE, abs_tol=1.5 * last_digit)


def update_page(page: Path) -> None:
    """Replace the shown output with the actual, except where a line of `...` abridges it correctly."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        examples_by_code = run_page(page)
    text = page.read_text(encoding="utf-8")
    for code, examples in examples_by_code.items():
        lines = []
        for example in examples:
            is_abridged = "..." in example.shown_output.splitlines() and matches_output(example)
            output = example.shown_output if is_abridged else example.actual_output
            lines += [line.rstrip() for line in (example.source + output).splitlines()]
        if lines:
            text = text.replace(f"\n{code}```", "\n".join(["", *lines, "```"]))
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        update_page(Path(path).resolve())
