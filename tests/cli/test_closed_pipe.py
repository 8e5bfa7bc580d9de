"""Windows reports a closed pipe as EINVAL."""

import errno
import io
import os
import signal
import sys
from unittest.mock import Mock

import pytest

from nearkin import cli, errors


class ClosedWindowsPipe(io.FileIO):
    is_failing = True

    def write(self, data):
        if self.is_failing:
            raise OSError(errno.EINVAL, "Invalid argument")
        return super().write(data)


@pytest.fixture
def run_main_on_windows(monkeypatch):
    def run_main(*arguments):
        pipe = ClosedWindowsPipe(os.devnull, "w")
        with io.TextIOWrapper(io.BufferedWriter(pipe)) as stdout, monkeypatch.context() as patch:
            patch.setattr(signal, "signal", Mock())
            patch.setattr(os, "dup2", Mock())
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", Mock(wraps=sys.stderr, fileno=Mock()))
            patch.setattr(sys, "argv", ["nearkin", *arguments])
            patch.setattr(errors, "sys", Mock(platform="win32"))
            try:
                cli.main()
            finally:
                pipe.is_failing = False

    return run_main


@pytest.mark.parametrize("command", [["sample", "-n", "9"], ["profile"], ["convert"], ["sample", "--help"]])
def test_main_with_a_closed_windows_pipe_exits_quietly(run_main_on_windows, command, penguins_csv, capsys):
    with pytest.raises(SystemExit, match=str(cli.EXIT_BROKEN_PIPE)):
        run_main_on_windows(*command, str(penguins_csv))
    assert "Invalid argument" not in capsys.readouterr().err


def test_main_with_einval_for_a_path_does_not_hide_it(run_main_on_windows, monkeypatch):
    monkeypatch.setattr(
        cli, "run_command", Mock(side_effect=OSError(errno.EINVAL, "Invalid argument", "a?b"))
    )
    with pytest.raises(OSError, match="Invalid argument"):
        run_main_on_windows()
