"""A streaming estimate of the memory that loading a workbook would need.

The workbook reader allocates a sheet as a dense rectangle up to its last value, and copies a shared
string into every cell that refers to it. Neither the file's size nor its `<dimension>` shows that.
"""

import zipfile
from array import array
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from loadlens.errors import InputError
from loadlens.files import limits

MIN_SPARSE_CELLS = 1_000_000  # a smaller rectangle is loaded however empty it is
MAX_CELLS_PER_VALUE = 10
STRING_OVERHEAD_CHARS = 24


def check_workbook_size(path: Path) -> None:
    """Raise InputError if the workbook at `path` has too many cells or too much text."""
    scanner = WorkbookScanner(path)
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.MAX_UNCOMPRESSED_BYTES:
            scanner.reject(f"over {limits.MAX_UNCOMPRESSED_BYTES} bytes uncompressed")
        names = [name for name in archive.namelist() if name.lower().endswith(".xml")]
        for name in sorted(names, key=lambda name: "sharedstrings" not in name.lower()):
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler = scanner.start_element
            parser.CharacterDataHandler = scanner.add_text
            with archive.open(name) as part:
                while chunk := part.read(1 << 20):
                    parser.Parse(chunk)
            scanner.finish_part()


class WorkbookScanner:
    """Counts the cells and characters in the XML parts of a workbook."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._string_lengths = array("q")
        self._char_count = self._cell_count = 0
        self._row = self._column = self._max_row = self._max_column = self._value_count = 0
        self._tag, self._cell = "", {"": ""}

    def reject(self, problem: str) -> NoReturn:
        raise InputError(
            f"{self._path}: this workbook is too large: {problem}. Save the table alone as CSV."
        )

    def start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        if tag == "c":
            self._cell = attributes
            letters = attributes.get("r", "").rstrip("0123456789")
            self._column = _parse_column(letters) if letters else self._column + 1
        elif tag in ("v", "is"):
            row = self._cell.get("r", "").lstrip("$ABCDEFGHIJKLMNOPQRSTUVWXYZ")
            self._max_row = max(self._max_row, int(row or self._row))
            self._max_column = max(self._max_column, self._column)
            self._value_count += 1
            if self._cell_count + self._max_row * self._max_column > limits.MAX_WORKBOOK_CELLS:
                self.reject(f"its values span over {limits.MAX_WORKBOOK_CELLS} cells")
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif tag == "si":
            self._string_lengths.append(0)
            self._add_chars(STRING_OVERHEAD_CHARS)

    def add_text(self, text: str) -> None:
        if self._tag == "v" and self._cell.get("t") == "s":
            index = int(text) if text.strip() else -1
            self._add_chars(
                self._string_lengths[index] if 0 <= index < len(self._string_lengths) else 0
            )
        elif self._tag == "t" or len(text) > STRING_OVERHEAD_CHARS:
            self._add_chars(len(text))
            if self._string_lengths and not self._max_row:
                self._string_lengths[-1] += len(text)

    def finish_part(self) -> None:
        cell_count = self._max_row * self._max_column
        if cell_count > max(MIN_SPARSE_CELLS, MAX_CELLS_PER_VALUE * self._value_count):
            self.reject(
                f"a sheet has stray values up to row {self._max_row}, column {self._max_column}"
            )
        self._cell_count += cell_count
        self._row = self._column = self._max_row = self._max_column = self._value_count = 0
        self._cell = {}
        self._string_lengths.append(0)  # the text of later parts is not in a shared string

    def _add_chars(self, count: int) -> None:
        self._char_count += count
        if self._char_count > limits.MAX_WORKBOOK_CHARS:
            self.reject(f"its cells hold over {limits.MAX_WORKBOOK_CHARS} characters")


@lru_cache(maxsize=16384)
def _parse_column(letters: str) -> int:
    """Return the number of the column `letters`, from 1 for A."""
    digits = reversed(letters.strip("$").upper()[:7])
    return sum((ord(letter) - 64) * 26**position for position, letter in enumerate(digits))
