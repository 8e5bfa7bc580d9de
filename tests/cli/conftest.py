"""Fixtures of the command-line tests."""

from pathlib import Path

import pytest

from nearkin import cli


@pytest.fixture
def run_nearkin(capsys, tmp_path, monkeypatch, penguins_csv):
    """A function that runs a command line in a directory with penguins.csv, and returns its output."""
    monkeypatch.chdir(tmp_path)
    Path("penguins.csv").write_bytes(penguins_csv.read_bytes())

    def run_line(line, expected_status=0):
        status, printed = cli.run_command(line.split()), capsys.readouterr()
        assert status == expected_status, printed.err
        return printed

    return run_line
