import errno
import os
import signal
import subprocess
import sys

import pytest

from cmbnb.cli import data, main
from cmbnb.storage import output_folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required: COMMAND"),
        (["plot"], "invalid choice"),
        (["book", "--out"], "see 'cmbnb book --help'"),
        (["data", "vsa", "cobe"], "no data set 'cobe'"),
    ],
)
def test_an_error_is_one_line_and_status_2(arguments, cause, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_a_full_disk_is_one_line(monkeypatch, capsys):
    def run(args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "chain.txt")

    monkeypatch.setattr(data, "run", run)
    assert main(["data"]) == 2
    assert capsys.readouterr().err.startswith("cmbnb: No space left on device: chain.txt;")


def test_a_terminated_run_cleans_up(monkeypatch, tmp_path):
    def run(args):
        with output_folder(tmp_path / "out") as folder:
            (folder / "half").touch()
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(data, "run", run)
    assert main(["data"]) == 130
    assert os.listdir(tmp_path) == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cmbnb", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "book" in run.stdout
    assert "argparse" in run.stderr and "numpy" not in run.stderr


def test_a_closed_pipe_is_named_in_one_line(tmp_path):
    (tmp_path / "pk.txt").write_text("1e-5 2.1e-9\n10 2.1e-9\n")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cmbnb", "project", tmp_path / "pk.txt"]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "closed the pipe" in run.stderr
