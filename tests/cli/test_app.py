"""The behavior that all commands share, tested through `profile`."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest

from nearkin.cli import run_command
from nearkin.cli.app import COMMANDS
from nearkin.cli.render import tables

TABLE = "id,size,kg,zip\n1,S,1.5,10001\n2,L,?,94105\n3,S,2.5,10001\n"


@pytest.fixture
def table_path(tmp_path):
    (path := tmp_path / "table.csv").write_text(TABLE)
    return str(path)


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=False, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_of_each_command_has_example(command, capsys):
    assert run_command([command, "--help"]) == 0
    assert f"nearkin {command} " in capsys.readouterr().out.partition("Example:")[2]


def test_help_loads_no_large_library():
    imports = run_python("-X", "importtime", "-m", "nearkin", "--help", text=True).stderr
    module_names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in module_names
    assert not module_names & {"numpy", "polars", "numba", "sklearn", "rich"}


def test_profile_json_reflects_kind_and_drop(table_path, capsys):
    assert run_command(["profile", table_path, "--json", "--kind", "size=S<M<L", "--drop", "zip,id"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["rows"] == 3
    assert [(column["name"], column["kind"], column["missing"]) for column in profile["columns"]] == [
        ("id", "ignore", 0),
        ("size", "ordinal", 0),
        ("kg", "ratio", 1),
        ("zip", "ignore", 0),
    ]


def test_profile_piped_input_writes_csv():
    process = run_python("-m", "nearkin", "profile", "-", input=TABLE.encode("utf-16"))
    assert pl.read_csv(process.stdout)["kind"].to_list() == ["ignore", "nominal", "ratio", "nominal"]
    assert b"3 rows and 4 columns" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "sise"], "Did you mean 'size'?"),
        (["--kind", "size"], "COL=KIND"),
        (["--drop", "nothing"], "no column 'nothing'"),
        (["--target", "size", "--task", "sorting"], "Choose 'classification' or 'regression'"),
        (["-o", "out.doc"], "which format"),
    ],
)
def test_command_invalid_input_exits_2_with_one_message(table_path, capsys, arguments, message):
    assert run_command(["profile", table_path, *arguments]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert errors.startswith("Error: ")
    assert message in errors


def test_command_output_equal_to_input_exits_2(table_path):
    assert run_command(["profile", table_path, "-o", table_path]) == 2
    with open(table_path) as file:
        assert file.read() == TABLE


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_terminal_markup_and_escape_codes_are_printed_literally(tmp_path, monkeypatch):
    (path := tmp_path / "a\x1b[2J.csv").write_text(
        "Title\n[red]a[/],\x1b]0;title\x07\n:smile:,1\n\u202ex,2\n", "utf-8"
    )
    monkeypatch.setenv("COLUMNS", "200")
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, FakeTerminal())
    assert run_command(["profile", str(path)]) == 0
    printed = sys.stdout.getvalue() + sys.stderr.getvalue()
    assert all(text in printed for text in ["[red]a[/]", r"\x1b]0;title\x07", ":smile:", r"a\x1b[2J.csv"])
    assert not any(code in printed for code in ["\x1b]", "\x1b[2J", "\u202e"])


def test_print_frame_too_large_reports_omitted_rows_and_columns(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    frame = pl.DataFrame({f"column{index}": range(60) for index in range(10)})
    tables.print_frame(frame, terminal := FakeTerminal(), priority_columns=["column9"])
    assert "column9" in terminal.getvalue()
    assert "50 of 60 rows and 4 of 10 columns" in capsys.readouterr().err
