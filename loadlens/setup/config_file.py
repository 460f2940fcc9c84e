"""Reading and durable writing of the config file that the page edits."""

import errno
import os
import secrets
import tomllib
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo

lazy import tzlocal

from loadlens.config.settings import Config, load_config, parse_config, read_config_text
from loadlens.store.database import sync_directory
lazy from loadlens.setup.config_writer import render_base_config
lazy from loadlens.setup.toml_editing import update_toml

PREVIOUS_FILE_NAME = "previous-config.toml"  # in the state directory


def load_draft_config(path: Path) -> Config:
    """Like `load_config`, but accept a file without sites, or a missing one that can be created."""
    if path.exists() or is_writable(path):
        return parse_config(read_draft_text(path), path, require_sites=False)
    return load_config(path)


def read_draft_text(path: Path) -> str:
    """Return the text at `path`. If it has no site, add the keys that the set-up page needs."""
    text = read_config_text(path) if path.exists() else ""
    try:
        tables = tomllib.loads(text)
    except ValueError, RecursionError:
        return text  # parse_config reports the error
    if tables.get("home") or tables.get("building"):
        return text
    if not tables:
        return f"{text}\n{render_base_config(get_machine_timezone())}".lstrip()
    return update_toml(text, {"timezone": get_machine_timezone(), "web": {}} | tables)


def is_blank(path: Path) -> bool:
    """Return whether the file at `path` has only comments, like the one from the installer."""
    try:
        return not tomllib.loads(read_config_text(path))
    except ValueError, RecursionError:
        return False


def is_writable(path: Path) -> bool:
    """Return whether this process can write to `path`, or create it."""
    return os.access(path if path.exists() else path.absolute().parent, os.W_OK)


def get_machine_timezone() -> str:
    """Return the name of this machine's time zone, or UTC if it has no valid one."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC").key
    return "UTC"


def write_config_text(path: Path, text: str, state_dir: Path) -> None:
    """Replace the content of `path`, whose previous text is kept in `state_dir`.

    A file that cannot be renamed over with its owner unchanged is overwritten in place: under the
    shipped unit, its directory belongs to root.
    """
    path = path.resolve()
    if path.exists():
        write_synced(state_dir / PREVIOUS_FILE_NAME, path.read_bytes())
    temporary_path = path.with_name(f".loadlens-{secrets.token_hex(4)}")
    try:
        write_synced(temporary_path, text.encode(), 0o666)
        if path.exists():
            stat, temporary_stat = path.stat(), temporary_path.stat()
            if (stat.st_uid, stat.st_gid) != (temporary_stat.st_uid, temporary_stat.st_gid):
                raise PermissionError
            temporary_path.chmod(stat.st_mode)
        temporary_path.rename(path)
        sync_directory(path.parent)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        write_synced(path, text.encode())


def write_synced(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write `content` to `path` and sync it. A new file gets `mode`; an old one is never empty."""
    with os.fdopen(
        os.open(path, os.O_WRONLY | (0 if path.exists() else os.O_CREAT), mode), "wb"
    ) as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())
    sync_directory(path.parent)
