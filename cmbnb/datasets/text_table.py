"""Read columns of numbers from a text file, however a person or a spreadsheet saved it."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cmbnb.errors import CmbnbError

_COMMENT = re.compile(r"#|!|%|//")
# A spreadsheet's failed cell must not pass for a comment.
_FAILED_CELL = re.compile(r"#(DIV/0!|N/A|NAME\?|NUM!|REF!|VALUE!)")
# Fortran exponents and typeset minus signs; quotes and semicolons part fields as spaces do.
_SPELLINGS = str.maketrans("dD−\"';", "ee-   ")

type Rows = dict[int, list[str]]
"""The fields of a table's rows, by line number."""


def is_number(field: str) -> bool:
    """Whether `field` spells a number, NaN and infinity included."""
    try:
        float(field)
    except ValueError:
        return False
    return True


def _fields(line: str) -> list[str]:
    """Split a line. A comma between digits parts its fields only if nothing else does."""
    line = _COMMENT.split(_FAILED_CELL.sub("nan", line), maxsplit=1)[0].translate(_SPELLINGS)
    pieces = [stripped for piece in line.split() if (stripped := piece.strip(","))]
    return pieces[0].replace(",", " ").split() if len(pieces) == 1 else pieces


def read_text(path: str | Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, refusing one that is larger than `max_bytes`."""
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise CmbnbError(f"{error.strerror}; check the path") from None
    if len(text) > max_bytes:
        raise CmbnbError(f"larger than {max_bytes // 10**6} MB; keep fewer rows")
    if "\0" in text:
        raise CmbnbError("this is not plain text; save it as UTF-8 text or CSV")
    return text


def find_rows(lines: list[str], is_row: Callable[[list[str]], bool], fix: str) -> Rows:
    """Split every line that is not blank or a comment, from the first that `is_row` accepts."""
    rows = {number: fields for number, line in enumerate(lines, 1) if (fields := _fields(line))}
    start = next((n for n, row in rows.items() if is_row(re.split("[ ,]+", " ".join(row)))), None)
    if start is None:
        raise CmbnbError(f"no rows of numbers; {fix}")
    return {number: fields for number, fields in rows.items() if number >= start}


def usual_width(rows: Rows) -> int:
    """Return the number of fields that most rows have."""
    return int(np.bincount([len(fields) for fields in rows.values()]).argmax())


def to_numbers(
    rows: Rows, lines: list[str], *, width: int, columns: slice, fix: str, decimal_commas: bool
) -> np.ndarray:
    """Return these `columns` of each row, or name the first line that cannot be read.

    Every row must have `width` fields, or an empty cell would let the next slip into its place.
    """
    table = []
    for number, fields in rows.items():
        try:
            table.append([float(field.replace(",", ".")) for field in fields[columns]])
            problem = f"has {len(fields)} column(s), not {width}" if len(fields) != width else ""
        except ValueError:
            problem = "is not all numbers"
        if not decimal_commas and "," in "".join(fields[columns]):
            problem = "has a comma inside a number"
        if problem:
            raise CmbnbError(
                f"line {number} ({lines[number - 1].strip()[:40]!r}) {problem}; "
                f"{fix}, and start comments with #"
            )
    return np.array(table)
