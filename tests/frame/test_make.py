import os
import subprocess
import sys

import pytest

from cmbnb.storage import project_root


@pytest.mark.parametrize(
    ("version", "system", "machine", "refusal"),
    [
        ((3, 14, 0), "Linux", "x86_64", ""),
        ((3, 14, 9), "Darwin", "arm64", ""),
        ((3, 13, 9), "Linux", "x86_64", "Python 3.14"),
        ((3, 15, 0), "Linux", "aarch64", "Python 3.14"),
        ((3, 14, 0), "Darwin", "x86_64", "Intel Mac"),
        ((3, 14, 0), "Windows", "AMD64", "WSL"),
    ],
)
def test_make_refuses_a_python_without_wheels(tmp_path, version, system, machine, refusal):
    (tmp_path / "sitecustomize.py").write_text(
        f"import platform, sys; sys.version_info = {version}\n"
        f"platform.system, platform.machine = lambda: {system!r}, lambda: {machine!r}\n"
    )
    # An environment with an old stamp of the same pins, so that make checks but installs nothing.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pip").touch(0o755)
    stamp = tmp_path / ".ready"
    stamp.write_bytes((project_root() / "requirements.txt").read_bytes())
    os.utime(stamp, (0, 0))
    run = subprocess.run(
        ["make", f"PYTHON={sys.executable}", f"VENV={tmp_path}", stamp],
        cwd=project_root(),
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == (2 if refusal else 0) and refusal in run.stderr
