"""Run the benchmarks, and print their tables as Markdown.

    python benchmarks/run.py [PART ...]

The peers live in .venv-bench, which this script makes. Each part runs there in a process of its
own, on every core, and fails if its answers disagree with the peer's.
"""

import importlib
import json
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".venv-bench"
PARTS = ("likelihood", "posterior", "fisher", "inflation", "vsa", "fits", "width", "sky", "book")


def peers_python() -> Path:
    python, ready = ENVIRONMENT / "bin" / "python", ENVIRONMENT / ".ready"
    pins, peers = HERE.parent / "requirements.txt", HERE / "requirements.txt"
    wanted = pins.read_text() + peers.read_text()
    if not ready.exists() or ready.read_text() != wanted:
        venv.create(ENVIRONMENT, with_pip=True)
        install = ["-m", "pip", "install", "-q", "-c", pins, "-r", peers]
        # primpy's solver, pyoscode, still calls this by the name that Python 3.13 removed.
        env = os.environ | {"CPPFLAGS": "-DPyEval_CallObject=PyObject_CallObject"}
        subprocess.run([python, *install, "-e", f"{HERE.parent}[book]"], check=True, env=env)
        ready.write_text(wanted)
    return python


def duration(seconds: float) -> str:
    for unit, size in ("h", 3600), ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}" if seconds / size < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e6:.3g} µs"


def print_tables(rows: list[dict]) -> None:
    if races := [row for row in rows if "peer" in row]:
        print(
            "\n| Job | Peer | cmbnb | Peer's time | Ratio | Target | Agreement |\n"
            + "|---" * 7
            + "|"
        )
    for row in races:
        ours, theirs = row["ours_seconds"], row["peer_seconds"]
        times = f"{duration(ours)} | {duration(theirs)} | {theirs / ours:,.1f}×"
        target = f"{row['target']:,}×" if row["target"] else "–"
        print(f"| {row['job']} | {row['peer']} | {times} | {target} | {row['agreement']} |")
    if solo := [row for row in rows if "peer" not in row]:
        print("\n| Job | Time | Cached | Peak memory |\n|---|---|---|---|")
    for row in solo:
        memory = f"{row['peak_mb']:,.0f} MB" if "peak_mb" in row else ""
        cached = duration(row["cached_seconds"]) if "cached_seconds" in row else ""
        print(f"| {row['job']} | {duration(row['seconds'])} | {cached} | {memory} |", flush=True)


def main(names: list[str]) -> None:
    if names[:1] == ["--here"]:
        print(json.dumps(importlib.import_module(names[1]).run()))
        return
    if unknown := set(names) - set(PARTS):
        sys.exit(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    python = peers_python()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or PARTS:
        command = [python, __file__, "--here", name]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print_tables(json.loads(output.splitlines()[-1]))
        sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
