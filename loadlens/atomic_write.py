"""Atomic file output."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO


@contextmanager
def open_atomic(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield a temporary read/write file whose content goes to `path` if the block succeeds.

    A regular file is replaced by a rename. Other targets, and standard output if `path` is None,
    receive a copy. If the block raises, nothing is written.
    """
    if path and _is_replaceable(path):
        with tempfile.TemporaryDirectory(prefix=".loadlens-", dir=path.parent) as directory:
            temporary_path = Path(directory, path.name)
            with temporary_path.open("w+b") as file:
                yield file
            if path.exists():
                shutil.copymode(path, temporary_path)
            shutil.move(temporary_path, path)
        return
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with path.open("wb") if path else nullcontext(sys.stdout.buffer) as output:
            shutil.copyfileobj(file, output)
            output.flush()


def _is_replaceable(path: Path) -> bool:
    """Return whether `path` can be renamed over. Pipes, devices and symbolic links cannot."""
    is_regular_file = not path.is_symlink() and (path.is_file() or not path.exists())
    return is_regular_file and os.access(path.parent, os.W_OK)
