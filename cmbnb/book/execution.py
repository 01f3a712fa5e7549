"""Execute notebooks in place, two at a time."""

import functools
import json
import os
import signal
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from sphinx_external_toc.parsing import parse_toc_yaml
from tqdm import tqdm

from cmbnb.datasets import fetch
from cmbnb.errors import CmbnbError, MissingDataError
from cmbnb.notebook import STRICT
from cmbnb.parallel import cores, thread_settings
from cmbnb.progress import Task, progress
from cmbnb.storage import output_file

type Say = Callable[[str], object]

# One for each paper. More would repeat the runs of CAMB that neighbouring chapters share.
_MOST_AT_ONCE = 2
_QUOTING_THE_OTHERS = ("index", "ledger")


def chapters(root: Path) -> list[Path]:
    """Return the book's notebooks in reading order, but last those that quote the others."""
    paths = [(root / page).with_suffix(".ipynb") for page in parse_toc_yaml(root / "_toc.yml")]
    return sorted(filter(Path.exists, paths), key=lambda path: path.stem in _QUOTING_THE_OTHERS)


def _why_missing(name: str) -> str:
    try:
        fetch(name)
    except MissingDataError as error:
        return str(error)
    return ""


def _metadata(chapter: Path) -> dict[str, Any]:
    return json.loads(chapter.read_bytes())["metadata"].get("cmbnb", {})


def missing_data(chapter: Path, why_missing: Callable[[str], str] = _why_missing) -> str:
    """Fetch the data sets in a notebook's ``cmbnb.data`` metadata; say why, if one is not had."""
    names = _metadata(chapter).get("data", [])
    return next(filter(None, map(why_missing, names)), "")


class _Lanes:
    """Kernels that run side by side. Each takes one part of the book in reading order.

    Neighbouring chapters share their runs of CAMB through the cache, so they should not run at
    once. For the same reason, a lane that has finished its own part starts from another's end,
    but first takes any chapter marked ``long``, which would otherwise be left to finish alone.
    """

    def __init__(self, root: Path, paths: Sequence[Path], report: Say, task: Task) -> None:
        parts: dict[Path, deque[Path]] = defaultdict(deque)
        for path in paths:
            parts[path.parent].append(path)
        self.root, self.report, self.task = root, report, task
        self.parts = sorted(parts.values(), key=len, reverse=True)
        self.count = min(_MOST_AT_ONCE, cores(), len(paths))
        self.running: set[AsyncKernelManager] = set()
        self.choosing, self.stopped = Lock(), Event()

    def _next(self, lane: int) -> Path | None:
        with self.choosing:
            own, longest = self.parts[lane % len(self.parts)], max(self.parts, key=len)
            if self.stopped.is_set() or not longest:
                return None
            if own:
                return own.popleft()
            chosen = max(reversed(longest), key=lambda path: _metadata(path).get("long", False))
            longest.remove(chosen)
            return chosen

    def _run_cells(self, client: NotebookClient, name: str) -> None:
        for index, cell in enumerate(client.nb.cells):
            if self.stopped.is_set():
                raise CmbnbError(f"{name} was stopped")
            try:
                client.execute_cell(cell, index, execution_count=client.code_cells_executed + 1)
            except CellExecutionError as error:
                raise CmbnbError(
                    f"{name} failed in cell {index + 1}: {error.ename}: {error.evalue[:400]}; "
                    "run the notebook in Jupyter for the traceback"
                ) from error
            except DeadKernelError as error:
                raise CmbnbError(f"the kernel died in {name}; it may need more memory") from error

    def _execute(self, chapter: Path, name: str) -> None:
        client = NotebookClient(
            nbformat.read(chapter, 4),
            timeout=None,
            record_timing=False,
            coalesce_streams=True,
            shutdown_kernel="immediate",
            resources={"metadata": {"path": chapter.parent}},
        )
        # With no folders to search, the kernel is this Python, whatever the user has registered.
        kernel = client.km = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[])
        )
        settings = thread_settings(cores() // self.count) | {STRICT: "1", "TQDM_DISABLE": "1"}
        with client.setup_kernel(stderr=subprocess.DEVNULL, env=os.environ | settings):
            self.running.add(kernel)
            try:
                self._run_cells(client, name)
            finally:
                self.running.remove(kernel)
        with output_file(chapter) as scratch:
            nbformat.write(client.nb, scratch)

    def _work(self, lane: int) -> None:
        while chapter := self._next(lane):
            name, start = chapter.relative_to(self.root).as_posix(), time.perf_counter()
            self._execute(chapter, name)
            self.task.advance()
            self.report(f"{name}: {time.perf_counter() - start:.1f} s")

    def run(self) -> None:
        """Run every chapter. A failure or an interrupt stops the other kernel at once."""
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            try:
                for lane in as_completed(pool.submit(self._work, n) for n in range(self.count)):
                    lane.result()
            finally:
                self.stopped.set()
                for kernel in self.running.copy():
                    with suppress(RuntimeError):  # It may have ended meanwhile.
                        run_sync(kernel.signal_kernel)(signal.SIGKILL)


def execute(root: Path, paths: Sequence[Path], say: Say) -> list[str]:
    """Execute notebooks in place, and return a line for each that lacks its data."""
    why_missing = functools.cache(_why_missing)  # An absent network is tried once per data set.
    reasons = {path: missing_data(path, why_missing) for path in paths}
    ready = [path for path in paths if not reasons[path]]
    last = [path for path in ready if path.stem in _QUOTING_THE_OTHERS]
    with progress("Chapters", len(ready)) as task:

        def report(line: str) -> None:
            with tqdm.external_write_mode():
                say(f"[{task.done}/{task.total}] {line}")

        for group in [path for path in ready if path not in last], last:
            _Lanes(root, group, report, task).run()
    return [
        f"Not executed, stored outputs kept: {path.relative_to(root).as_posix()}: {reason}"
        for path, reason in reasons.items()
        if reason
    ]
