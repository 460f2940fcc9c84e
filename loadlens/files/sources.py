"""Expansion of the paths that a user gives, including zip archives, to a list of tables."""

import atexit
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from loadlens.errors import InputError
from loadlens.files import limits
from loadlens.files.diagnostics import logger, quote_values
from loadlens.files.grid import Grid, Source
from loadlens.files.header_patterns import normalize_header

type Sources = Source | str | Sequence[Source | str]

TABLE_NAME_PATTERN = re.compile(r"(?i)(?!\.).*\.((csv|tsv|txt)(\.gz)?|xls[xm]|xml|parquet)")
# Members that utilities add to the electricity readings. They are read only if there is no other.
OTHER_CONTENT_PATTERN = re.compile(
    r"\b(gas|water(?! heat)|1day|daily|monthly|billing|readme|license|metadata)\b"
)


def list_sources(sources: Sources) -> list[Source]:
    """Return one or several `sources` as a list, with each archive replaced by its tables."""
    items = [sources] if isinstance(sources, str | Path | Grid) else sources
    expanded: list[Source] = []
    for source in (Path(item) if isinstance(item, str) else item for item in items):
        if isinstance(source, Path) and source.suffix.lower() == ".zip" and source.is_file():
            expanded += _extract_tables(source.absolute(), source.stat().st_mtime_ns)
        else:
            expanded.append(source)
    return expanded


@cache
def _extract_tables(path: Path, _modified_ns: int) -> list[Path]:
    """Extract the tables in `path` to a directory of the same name, which is deleted at exit."""
    directory = Path(tempfile.mkdtemp(prefix="loadlens-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    try:
        with zipfile.ZipFile(path) as archive:
            names = sorted(
                n for n in archive.namelist() if TABLE_NAME_PATTERN.fullmatch(Path(n).name)
            )
            others = [
                n for n in names if OTHER_CONTENT_PATTERN.search(normalize_header(Path(n).name))
            ]
            if 0 < len(others) < len(names):
                logger.warning("%s: %s not read.", path, quote_values(others))
                names = [name for name in names if name not in others]
            if not 0 < len(names) <= limits.MAX_ARCHIVE_TABLES:
                problem = f"{len(names)} CSV, Excel, XML or Parquet files"
                raise InputError(
                    f"{path}: {problem}, not 1 to {limits.MAX_ARCHIVE_TABLES}. Unpack it."
                )
            if (
                sum(archive.getinfo(name).file_size for name in names)
                > limits.MAX_UNCOMPRESSED_BYTES
            ):
                raise InputError(f"{path}: over {limits.MAX_UNCOMPRESSED_BYTES} bytes. Unpack it.")
            return [Path(archive.extract(name, directory / path.name)) for name in names]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path}: this is not a readable zip archive ({error}). Unpack it."
        ) from None
