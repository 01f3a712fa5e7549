"""Build the book from its source: execute the chapters, render the pages and publish them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from cmbnb.book import execution
from cmbnb.book.execution import Say, chapters
from cmbnb.book.wheel import build_wheel
from cmbnb.book.workspace import check_folder, update_notebooks
from cmbnb.errors import CmbnbError
from cmbnb.progress import progress
from cmbnb.storage import is_vacant, output_folder, project_root, scratch_beside

_MANIFEST = ".cmbnb-book-v1"
# Sphinx makes millions of small objects, and would spend a fifth of its time collecting them.
_RENDER = "import gc; gc.set_threshold(500_000); import sphinx.__main__"


def refresh(names: Sequence[str] = (), *, say: Say = print) -> None:
    """Execute a checkout's notebooks in place: those named, or all of them."""
    root = project_root()
    for line in execution.execute(root, [root / name for name in names] or chapters(root), say):
        say(line)


@progress("Rendering")
def _render(source: Path, builder: str, say: Say) -> None:
    folders = [source, source / "_build" / builder, "--conf-dir", source / "docs"]
    flags = ["--builder", builder, "--fresh-env", "--fail-on-warning", "--nitpicky", "--quiet"]
    flags += ["--doctree-dir", str(source / "_build" / "doctrees")]
    command = [sys.executable, "-c", _RENDER, *map(str, folders), *flags]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        report = re.sub(r"\x1b\[[\d;]*m", "", run.stderr).replace(f"{source}{os.sep}", "")
        problems = re.findall(r"^.*(?:WARNING|ERROR|CRITICAL).*$", report, flags=re.MULTILINE)
        say("\n".join(problems) or report)
        raise CmbnbError("the book did not render cleanly; mend what is listed above")


@progress("Typesetting")
def _typeset(source: Path, say: Say) -> Path:
    _render(source, "latex", say)
    folder = source / "_build" / "latex"
    command = ["latexmk", "-pdfxe", "-interaction=nonstopmode", "-halt-on-error", "cmbnb.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if run.returncode:
        cause = re.search(r"^! (.*\n.*\n.*)", run.stdout, flags=re.MULTILINE)
        raise CmbnbError(f"XeLaTeX failed: {cause[1] if cause else run.stderr[-300:]}")
    return folder / "cmbnb.pdf"


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _publish(html: Path, out: Path) -> None:
    """Put the pages in `out`. Of an earlier book, only the files that it lists are removed."""
    files = _files(html)
    (html / _MANIFEST).write_text("\n".join(sorted(files)), encoding="utf-8")
    if not (out / _MANIFEST).exists():
        shutil.copytree(html, out, dirs_exist_ok=True)
        return
    stale = set((out / _MANIFEST).read_text(encoding="utf-8").splitlines()) & _files(out) - files
    scratch = scratch_beside(out / "book")
    try:
        shutil.copytree(html, scratch)  # A full disk fails here, with the earlier book intact.
        for file in [*files, _MANIFEST]:
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file).replace(out / file)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for file in stale:
        (out / file).unlink(missing_ok=True)


def build(
    out: str | Path,
    *,
    execute: bool = True,
    pdf: bool = False,
    notebooks: str | Path | None = None,
    root: Path | None = None,
    say: Say = print,
) -> Path:
    """Build the book from a copy of its source, and return the path of its front page.

    Parameters
    ----------
    out
        A new or empty folder, or one that holds an earlier book.
    execute
        Run the chapters. One whose data cannot be had keeps its stored outputs.
    pdf
        Also typeset ``cmbnb.pdf``, which needs XeLaTeX and latexmk.
    notebooks
        A folder to keep supplied with the pages as plain notebooks. Edited ones are left alone.
    root
        The source, by default the project's own.
    say
        Receives each line of progress.
    """
    root, start, is_new = root or project_root(), time.perf_counter(), is_vacant(Path(out))
    if not (is_new or Path(out, _MANIFEST).exists()):
        raise CmbnbError(f"{out} holds something other than an earlier book; choose another folder")
    if notebooks is not None:
        check_folder(out, notebooks)
    if pdf and not (shutil.which("xelatex") and shutil.which("latexmk")):
        raise CmbnbError("the PDF needs xelatex and latexmk; install TeX Live")
    with (
        output_folder(out) if is_new else nullcontext(Path(out)) as target,
        tempfile.TemporaryDirectory(prefix="cmbnb-") as temporary,
    ):
        source = Path(temporary).resolve()
        for folder in "chapters", "docs", "data":
            shutil.copytree(root / folder, source / folder, copy_function=shutil.copyfile)
        shutil.copyfile(root / "_toc.yml", source / "_toc.yml")
        kept = execution.execute(source, chapters(source), say) if execute else []
        say("Rendering")
        _render(source, "html", say)
        if pdf:
            say("Typesetting")
            shutil.copyfile(_typeset(source, say), source / "_build" / "html" / "cmbnb.pdf")
        build_wheel(source, source / "_build" / "html")
        _publish(source / "_build" / "html", target)
    if notebooks is not None:
        update_notebooks(out, notebooks, say)
    for line in kept:
        say(line)
    front_page = Path(out, "index.html")
    say(f"Built in {time.perf_counter() - start:.0f} s: {front_page}")
    return front_page
