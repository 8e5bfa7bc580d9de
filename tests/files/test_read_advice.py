"""A message names an option of `nk.read` as the command line spells it, and as Python does."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import nearkin as nk
from nearkin.cli import run_command
from nearkin.cli.options import ReadFlags

ADVICE = re.compile(r"(--[^(]+) \(in Python, nk\.read\(\.\.\., ([^)]+)\)\)")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"Sales report,,\na,b,c\n1,2,3\n4,5,6\n", id="skip"),
        pytest.param(b"name,size\nx,1\n,\ny,2\n", id="keep_rows"),
        pytest.param(b"name,size\n,(cm)\nx,1\ny,2\nz,3\n", id="header_rows"),
        pytest.param("letter,size\nЖ,1\nЯ,2\n".encode("cp1251"), id="encoding"),
        pytest.param(b"a;b\n1.234;x\n2.500;y\n", id="decimal"),
        pytest.param(b"day,size\n03/04/2024,1\n05/06/2024,2\n", id="dayfirst"),
    ],
)
def test_read_advice_followed_in_either_interface_resolves_message(tmp_path, caplog, capsys, content):
    path, output_path = tmp_path / "input.csv", tmp_path / "output.parquet"
    path.write_bytes(content)
    try:
        nk.read(path)
        message = caplog.text
    except nk.InputError as error:
        message = str(error)
    all_flags, all_keywords = ADVICE.search(message).groups()
    for flags, keyword in zip(all_flags.split(" or "), all_keywords.split(" or "), strict=True):
        name, value = keyword.split("=")
        caplog.clear()
        expected = nk.read(path, **{name: ast.literal_eval(value)})
        assert run_command(["convert", str(path), "-o", str(output_path), *shlex.split(flags)]) == 0
        assert nk.read(output_path).shape == expected.shape
        assert all_flags not in caplog.text + capsys.readouterr().err


def test_library_messages_never_spell_a_read_flag_literally():
    names = "|".join(name.replace("_", "-") for name in ReadFlags.__dataclass_fields__)
    flag_pattern, package = re.compile(rf"--(no-)?({names})\b"), Path(nk.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("cli/**/*.py")):
        if flag_pattern.search(source := path.read_text(encoding="utf-8")):
            nodes = list(ast.walk(ast.parse(source)))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            literals = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
            assert not [node.value for node in literals if flag_pattern.search(str(node.value))], path
